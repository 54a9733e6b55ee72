//! With less than root, and with programs that have more.

use crate::support::*;

fn assert_paranoid() {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    assert_eq!(level.trim(), "2", "this test needs: sysctl kernel.perf_event_paranoid=2");
}

#[test]
fn launching_works_in_full_without_root() {
    let user = unprivileged();
    assert_paranoid();
    let folder = public_folder();
    for flags in ["", "-static"] {
        folder.build("fork_workers", flags);
        folder.run(&format!(
            "{user} prlimit --memlock=65536 arcprof record -o run.arcprof sh -c ./fork_workers"
        ));
        let report = folder.report("run.arcprof");
        report
            .expect_calls(&[("prepare", 10), ("crunch", 30)])
            .expect_seconds(&[("crunch", 0.3), ("main", 0.4)]);
    }
}

#[test]
fn without_root_system_time_and_short_threads_show_as_unsampled() {
    let user = unprivileged();
    assert_paranoid();
    let folder = public_folder();
    for program in ["system_time", "short_threads"] {
        folder
            .build(program, "")
            .run(&format!("{user} arcprof record -F 200 -o run.arcprof ./{program}"));
        let report = folder.report("run.arcprof");
        assert!(report.number("cpu_seconds") > 0.25);
        assert!(report.number("unsampled_seconds") > 0.8 * report.number("cpu_seconds"));
        assert_says(&report.notes(), "Without root");
    }
}

#[test]
fn where_perf_and_timers_are_forbidden_calls_are_counted_and_the_report_says_why_it_has_no_time() {
    let folder = folder();
    folder.build("fork_workers", "").run("gcc -O2 src/sandbox.c -o sandbox");
    folder.run("./sandbox perf ./sandbox timers arcprof record -o run.arcprof sh -c './fork_workers; true'");
    let report = folder.report("run.arcprof");
    report.expect_calls(&[("prepare", 10), ("crunch", 30)]);
    assert_near(report.number("unsampled_seconds"), 0.4, 0.06);
    assert_says(&report.notes(), "perf_event_open failed: Operation not permitted");
    assert_eq!(folder.gprof("fork_workers")["crunch"].calls, 30);
}

#[test]
fn the_uprobe_engine_says_that_it_needs_root() {
    let user = unprivileged();
    let folder = public_folder();
    let ran = folder.attempt(&format!("{user} arcprof record --engine uprobe touch ran"));
    assert_eq!(ran.status, 125);
    assert_says(&ran.err, "uprobes need root, or CAP_BPF and CAP_PERFMON");
    assert!(!folder.path("ran").exists());
}

#[test]
fn auto_counts_a_set_user_id_program_with_uprobes() {
    needs_root();
    let folder = folder();
    folder.build("fork_workers", "").run("chown 65534 fork_workers && chmod u+s fork_workers");
    for command in ["./fork_workers", "sh -c './fork_workers; true'"] {
        let report = folder.record(command);
        report.expect_calls(&[("prepare", 10), ("crunch", 30)]).expect_seconds(&[("crunch", 0.3)]);
        assert!(report.json["runs"][0]["engines"].as_array().unwrap().contains(&"uprobe".into()));
    }
}

#[test]
fn without_root_a_set_user_id_program_keeps_its_privilege_and_is_reported_as_not_counted() {
    needs_root();
    let folder = public_folder();
    folder
        .build("calls", "")
        .run("cp $(command -v id) id && chown 4321 id calls && chmod u+s id calls");
    let ran = folder
        .run(&format!("{AS_NOBODY} arcprof record -o run.arcprof sh -c './id -u; ./calls 9'"));
    assert_eq!(ran.out, "4321\n");
    assert_says(&ran.err, "Calls in calls were not all counted");
    assert_says(&ran.err, "id changes its privileges");

    let ran = folder.run(&format!(
        "chmod 711 calls && {AS_NOBODY} arcprof record -o run.arcprof sh -c './calls 9'"
    ));
    assert_says(&ran.err, "could be executed but not read");
}

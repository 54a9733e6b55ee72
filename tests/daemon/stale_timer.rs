//! glibc's timer, which outlives an exec and would kill the next program.

use nix::sys::signal::Signal;

use super::*;

/// One with `hand_on`, and another with `report`, which says whether it has the timer and matches no daemon.
fn with_report() -> (Folder, Folder, String) {
    let (folder, elsewhere) = (folder(), folder());
    folder.build("hand_on", "").run("gcc -O2 src/sandbox.c -o sandbox");
    elsewhere.run("gcc -O2 -pthread src/hand_on.c -o report");
    let report = elsewhere.path("report").display().to_string();
    (folder, elsewhere, report)
}

/// A line that has the exec come at each phase of the timer. It prints the statuses that are not 0.
fn at_each_phase(before: &str, after: &str) -> String {
    format!("for us in $(seq 8000 250 18000); do {before} ./hand_on $us {after} || echo $?; done")
}

#[test]
fn the_timer_of_a_probed_process_ends_with_its_exec() {
    let (folder, elsewhere, report) = with_report();
    elsewhere.run("gcc -O2 -static -pthread src/hand_on.c -o static");
    let alone = folder.attempt(&format!("./hand_on 0 {report}"));
    assert!(alone.out == "running\n" || alone.status == 128 + libc::SIGPROF, "{alone:?}");
    let daemon = start(&folder, "");
    let static_report = elsewhere.path("static").display().to_string();
    for command in [report.clone(), format!("thread {report}"), static_report] {
        assert_eq!(folder.run(&at_each_phase("", &command)).out, "stopped\n".repeat(41));
    }
    stop(&folder, daemon).expect_calls(&[("main", 3 * 41)]);
}

#[test]
fn under_a_seccomp_filter_the_signals_are_dropped_and_no_call_is_made() {
    let (folder, _elsewhere, report) = with_report();
    let mut daemon = start(&folder, "");
    let ran = folder.run(&at_each_phase("./sandbox timers", &report));
    assert_eq!(ran.out, "running\n".repeat(41));
    // A program that runs long would have been killed with no arcprof too, and is not traced for ever.
    let long = folder.attempt("./sandbox timers ./hand_on 0 sh -c 'while :; do :; done'");
    assert_eq!(long.status, 128 + libc::SIGPROF);
    daemon.interrupt();
}

#[test]
fn a_stopped_recorder_holds_up_no_exec_and_a_killed_one_leaves_no_guard() {
    let (folder, _elsewhere, report) = with_report();
    let mut target = Talk::start(&folder, &format!("./hand_on 9500 wait {report}"));
    assert_eq!(target.hear(), "ok");
    needs_root();
    let recorder = attach(&folder, "arcprof record --engine uprobe", target.pid());
    let guard = folder.run(&format!("cat /proc/{}/task/*/children", recorder.pid())).out;
    recorder.signal(Signal::SIGSTOP);
    assert_eq!(target.ask(""), "stopped");
    drop(recorder);
    let command_line = format!("/proc/{}/cmdline", guard.trim());
    wait_until(|| std::fs::read(&command_line).unwrap_or_default().is_empty());
}

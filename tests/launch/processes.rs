//! Forks, execs, scripts and daemons.

use crate::support::*;

#[test]
fn each_process_has_only_its_own_calls() {
    needs_root();
    let folder = folder();
    folder.build("fork_workers", "");
    for engine in ENGINES {
        let report = folder.record(&format!("--engine {engine} ./fork_workers"));
        report.expect_calls(&[("prepare", 10), ("crunch", 30)]);
        report.expect_seconds(&[("prepare", 0.1), ("crunch", 0.3)]);

        let split = folder.report("--split process run.arcprof");
        assert_eq!(split.calls_by_part(), [11, 10, 10, 10]);
        let child =
            folder.report(&format!("--process {} run.arcprof", split.json["parts"][2]["pid"]));
        child.expect_absent(&["prepare"]);
        child.expect_calls(&[("crunch", 10)]).expect_seconds(&[("crunch", 0.1)]);
    }
}

#[test]
fn the_inline_engine_counts_by_thread() {
    let folder = folder();
    folder.build("many_threads", "").record("./many_threads 20");
    folder
        .report("--thread t7 --thread t11 run.arcprof")
        .expect_calls(&[("step", 18), ("task", 2)]);
    let calls = folder.report("--split thread run.arcprof").calls_by_part();
    assert_eq!(calls, Vec::from_iter(1..=21));
}

fn every_way_to_start_a_program(flags: &str) {
    needs_root();
    let folder = folder();
    folder.build("spawner", flags);
    let ways = [
        "exec",
        "empty_environment",
        "fexecve",
        "thread",
        "system",
        "posix_spawn",
        "fork",
        "vfork",
    ];
    for engine in ENGINES {
        for how in ways {
            let report = folder.record(&format!("--engine {engine} ./spawner {how}"));
            report.expect_calls(&[("before", 10), ("after", 7), ("main", 2)]);
            match how {
                "vfork" => report.expect_calls(&[("in_child", 1)]),
                _ => report.expect_absent(&["in_child"]),
            };
            report.expect_seconds(&[("after", 0.07)]);
        }
        let calls = folder.report("--split process run.arcprof").calls_by_part();
        assert_eq!(calls, [11, 10], "a vfork child's calls are its own, by {engine}");
    }
}

#[test]
fn a_dynamic_program_is_counted_however_it_is_started() {
    every_way_to_start_a_program("");
}

#[test]
fn a_static_program_is_counted_however_it_is_started() {
    every_way_to_start_a_program("-static");
}

#[test]
fn programs_behind_a_script_and_make_are_counted() {
    needs_root();
    let folder = folder();
    folder.build("calls", "-static -o fixed").build("calls", "");
    folder.write("Makefile", "all: a b\na:\n\t./calls 100\nb:\n\tenv -i ./fixed 20 | cat\n");
    folder.write("script", "#!/bin/sh\nmake -s -j2 && (cd / && \"$OLDPWD/calls\" 3)\n");
    folder.run("chmod +x script");
    for engine in ENGINES {
        folder.record(&format!("--engine {engine} ./script")).expect_calls(&[("leaf", 123)]);
    }
}

#[test]
fn a_daemon_is_followed_after_its_command_has_ended() {
    needs_root();
    let folder = folder();
    folder.build("daemonize", "");
    for engine in ENGINES {
        folder.record(&format!("--engine {engine} ./daemonize")).expect_calls(&[("serve", 25)]);
        assert_eq!(folder.gprof("daemonize")["serve"].calls, 25);
    }
}

#[test]
fn threads_are_counted_after_the_main_thread_has_ended() {
    needs_root();
    let folder = folder();
    folder.build("main_leaves", "");
    for engine in ENGINES {
        folder.record(&format!("--engine {engine} ./main_leaves")).expect_calls(&[("step", 500)]);
    }
}

#[test]
fn a_clone_without_its_own_thread_storage_is_counted() {
    folder().build("raw_clone", "").record("./raw_clone").expect_calls(&[("step", 4_000_000)]);
}

#[test]
fn an_auditor_with_a_glibc_of_its_own_changes_no_count() {
    let folder = folder();
    folder.write(
        "audit.c",
        "int getpid(void);\nint la_version(int version) { return getpid() ? version : 0; }",
    );
    folder.build("fork_workers", "").run("gcc -shared -fPIC audit.c -o audit.so");
    for options in ["", "--patch-code", "--sampler timer"] {
        let report = folder.record(&format!("{options} env LD_AUDIT=./audit.so ./fork_workers"));
        report.expect_calls(&[("prepare", 10), ("crunch", 30)]).expect_seconds(&[("crunch", 0.3)]);
    }
}

#[test]
fn a_program_in_a_new_pid_namespace_is_counted() {
    needs_root();
    let folder = folder();
    folder.build("fork_workers", "");
    for engine in ENGINES {
        let report = folder
            .record(&format!("--engine {engine} unshare --pid --fork --mount-proc ./fork_workers"));
        report.expect_calls(&[("prepare", 10), ("crunch", 30)]).expect_seconds(&[("crunch", 0.3)]);
        assert_eq!(report.notes().contains("listed under its parent"), engine == "inline");
    }
}

#[test]
fn calls_that_are_harvested_during_an_exec_belong_to_the_program_before_it() {
    needs_root();
    let folder = folder();
    folder.build("late_exec", "");
    // The first collection begins after 200 ms, and takes about ten.
    for milliseconds in (196..226).step_by(3) {
        let report = folder.record(&format!("--engine uprobe ./late_exec {milliseconds}"));
        report.expect_calls(&[("before", 10)]);
    }
}

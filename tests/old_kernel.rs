//! Linux 4.18, imitated by refusing all that is newer. `cargo xtask matrix` boots the later ones.

use crate::support::*;

fn with_old_kernel() -> Folder {
    let folder = public_folder();
    folder.run("gcc -O2 src/linux_4_18.c -o linux_4_18");
    folder
}

#[test]
fn launching_and_sampling_need_nothing_newer_than_linux_4_18() {
    needs_root();
    let folder = with_old_kernel();
    for (flags, user) in [("", ""), ("", AS_NOBODY), ("-static", AS_NOBODY)] {
        folder.build("spawner", flags).build("fork_workers", flags);
        let command = "sh -c './fork_workers; ./spawner fexecve; ./spawner thread'";
        folder.run(&format!("./linux_4_18 {user} arcprof record -o run.arcprof {command}"));
        let report = folder.report("run.arcprof");
        report.expect_calls(&[("crunch", 30), ("before", 20), ("after", 14)]);
        report.expect_seconds(&[("crunch", 0.3), ("after", 0.14)]);
    }
    let refused = folder.run("sort -u refused").out;
    assert!(refused.contains("bpf") && refused.contains("perf_event_open"), "{refused}");
}

#[test]
fn nor_does_attaching_with_the_inline_engine() {
    let folder = with_old_kernel();
    let mut puppet = Puppet::start(folder.build("puppet", ""), "./puppet");
    let mut recorder = attach(&folder, "./linux_4_18 arcprof record", puppet.pid);
    puppet.obey("threads 100; fork 10; spin 30");
    drop(puppet);
    recorder.hear_until("Next:");
    assert_eq!(recorder.finish(), Some(0));
    folder.report("run.arcprof").expect_calls(&[("step", 520)]).expect_seconds(&[("burn", 0.3)]);
}

#[test]
fn uprobes_and_the_daemon_say_which_kernel_they_need() {
    needs_root();
    let folder = with_old_kernel();
    for command in ["arcprof record --engine uprobe true", DAEMON] {
        let ran = folder.attempt(&format!("./linux_4_18 {command}"));
        assert_ne!(ran.status, 0);
        assert_says(&ran.err, "Linux 5.10");
        assert!(!ran.err.contains("needs root"), "{}", ran.err);
    }
}

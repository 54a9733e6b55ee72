//! Processes that sleep as they get their orders for stubs, and then can't or don't carry those out.

use nix::sys::signal::Signal;

use super::*;

fn sleeper(folder: &Folder, how: &str) -> Talk {
    if !folder.path("sleeper").exists() {
        folder.run("gcc -O2 src/sleeper.c -o sleeper");
    }
    let mut target = Talk::start(folder, &format!("./sleeper {how}"));
    target.hear();
    wait_until_asleep(target.pid());
    target
}

#[track_caller]
fn assert_exact_or_admitted(report: &Report, calls: u64) {
    if report.json["calls_exact"] == true {
        report.expect_calls(&[("work", calls)]);
    } else {
        assert_says(&report.notes(), "Calls");
    }
}

#[test]
fn a_process_that_may_not_write_to_its_code_lives_and_gets_uprobes() {
    needs_root();
    let folder = public_folder();
    let mut target = sleeper(&folder, "sealed");
    let mut recorder = attach(&folder, "arcprof record --latency work", target.pid());
    assert_eq!(target.ask(""), "ok");
    recorder.hear_until("Uprobes count instead");
    assert_eq!(target.ask(""), "ok");
    recorder.interrupt();
    let report = folder.report("run.arcprof");
    assert_says(&report.notes(), "may not change its own code");
    assert_eq!(report.json["calls_exact"], false);
    assert!(report.function("work")["latency"]["calls"].as_u64() >= Some(100));
    assert_eq!(target.ask(""), "ok");
}

#[test]
fn a_process_that_may_not_take_its_patches_out_lives_on_with_them() {
    let folder = public_folder();
    for how in ["sealed", "sealing"] {
        let mut target = sleeper(&folder, how);
        let mut recorder =
            attach(&folder, "arcprof record --engine inline --count-all", target.pid());
        assert_eq!(target.ask(""), "ok");
        recorder.interrupt();
        assert_exact_or_admitted(&folder.report("run.arcprof"), 100);
        for _ in 0..2 {
            assert_eq!(target.ask(""), "ok", "{how}");
        }
    }
}

#[test]
fn a_process_that_ends_before_it_has_its_stubs_is_not_said_to_have_made_no_call() {
    let folder = public_folder();
    for how in ["handler", "exit", "exec"] {
        let mut target = sleeper(&folder, how);
        let mut recorder = attach(&folder, "arcprof record --count work", target.pid());
        if how == "handler" {
            target.signal(Signal::SIGTERM);
        } else {
            assert_eq!(target.ask(""), "ok");
        }
        if how == "exec" {
            let program = format!("/proc/{}/exe", target.pid());
            wait_until(|| std::fs::read_link(&program).is_ok_and(|path| path.ends_with("sleep")));
            recorder.interrupt();
        } else {
            assert_eq!(target.finish(), Some(0));
            recorder.finish();
        }
        assert_exact_or_admitted(&folder.report("run.arcprof"), 100);
    }
}

#[test]
fn a_process_that_is_killed_in_its_sleep_has_lost_no_call() {
    let folder = public_folder();
    let target = sleeper(&folder, "plainly");
    let mut recorder = attach(&folder, "arcprof record --count work", target.pid());
    target.signal(Signal::SIGKILL);
    drop(target);
    recorder.finish();
    assert_eq!(folder.report("run.arcprof").json["calls_exact"], true);
}

#[test]
fn patches_that_a_process_discards_are_missed() {
    let folder = public_folder();
    let mut target = sleeper(&folder, "discard");
    let mut recorder = attach(&folder, "arcprof record --count work", target.pid());
    for _ in 0..2 {
        assert_eq!(target.ask(""), "ok");
    }
    recorder.interrupt();
    let report = folder.report("run.arcprof");
    assert_eq!(report.json["calls_exact"], false);
    assert_says(&report.notes(), "discarded its code");
}

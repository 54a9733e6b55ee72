//! On each kernel, before any of its settings is changed.

use super::*;

fn stock_machine() -> Folder {
    let folder = machine("arcprof.test");
    let paranoia = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    assert_eq!(paranoia.trim(), "3", "Debian's kernels refuse perf to users");
    folder
}

#[test]
fn an_ordinary_user_gets_calls_and_time_and_so_does_gprof() {
    let folder = stock_machine();
    folder.build("caller_share", "");
    folder.run(&format!("{AS_NOBODY} arcprof record --waits -o run.arcprof ./caller_share"));
    let report = folder.report("run.arcprof");
    report.expect_calls(&[("bulk", 1)]).expect_seconds(&[("bulk", 0.4)]);
    assert_eq!(report.json["runs"][0]["sampler"], "timer");
    assert!(folder.gprof("caller_share")["scan"].seconds > 0.1);
}

#[test]
fn an_ordinary_users_doctor_finds_that_timers_work() {
    let text = stock_machine().run(&format!("TMPDIR=$PWD {AS_NOBODY} arcprof doctor")).out;
    assert_says(&text, "ok Timers sample a launched program");
    assert_says(&text, "sudo sysctl kernel.perf_event_paranoid=2");
}

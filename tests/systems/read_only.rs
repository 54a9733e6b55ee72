//! On a kernel that forbids writing to the code of a process that runs.

use super::*;

const NEVER: &str = "proc_mem.force_override=never";

#[test]
fn root_attaches_by_uprobes_and_is_told_why() {
    let folder = machine(NEVER);
    let report = window(&folder, "-F 100", &mut Puppet::start(&folder, "./solo"), "f; e");
    assert_says(&report.expect_calls(&FAMILY).notes(), NEVER);
}

#[test]
fn a_user_gets_time_alone_and_is_told_why() {
    let folder = machine(NEVER);
    let mut puppet = Puppet::start(folder.build("puppet", ""), &format!("{AS_NOBODY} ./puppet"));
    puppet.obey("allow");
    let mut recorder = attach(&folder, &format!("{AS_NOBODY} arcprof record -F 200"), puppet.pid);
    puppet.obey("call 10; spin 50");
    recorder.interrupt();
    let report = folder.report("run.arcprof");
    assert_eq!(report.json["calls_exact"], false);
    assert!(report.seconds("burn", "total_seconds") > 0.0);
    assert_says(&report.notes(), NEVER);
}

#[test]
fn the_daemon_keeps_a_busy_process_on_uprobes_and_says_why() {
    let folder = machine(NEVER);
    let daemon = start_as(folder.build("puppet", ""), &format!("{DAEMON} -F 100"));
    let mut puppet = Puppet::start(&folder, "./puppet");
    puppet.obey("call 20000; run sleep 1; call 1");
    assert_says(&stop(&folder, daemon).expect_calls(&[("step", 20_001)]).notes(), NEVER);
}

#[test]
fn a_program_that_may_not_change_its_own_code_either_is_not_called_exact() {
    let folder = machine(NEVER);
    folder.run("gcc -O2 src/sandbox.c -o sandbox");
    let ran = folder.run("./sandbox code arcprof record -F 100 -o run.arcprof ./solo < orders");
    assert_eq!(ran.out, "ok\n".repeat(3));
    let report = folder.report("run.arcprof");
    assert_eq!((report.calls("step"), &report.json["calls_exact"]), (2000, &false.into()));
    assert_says(&report.notes(), "it may not change its own: Permission denied");
}

#[test]
fn doctor_finds_that_only_attaching_is_limited() {
    let text = machine(NEVER).run("arcprof doctor").out;
    assert_eq!(text.matches("limited").count(), 1, "{text}");
    assert_says(&text, "limited It can't attach");
    assert_says(&text, NEVER);
}

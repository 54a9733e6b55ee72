//! On each kernel, in a virtual machine whose settings may be changed.

use arcprof_testkit::kilobytes;

use super::*;

const VIRTUAL: &str = "arcprof.test";

/// Runs a test with one of the kernel's settings changed.
fn with_setting(name: &str, value: &str, test: impl FnOnce()) {
    let path = format!("/proc/sys/{name}");
    let before = std::fs::read_to_string(&path).unwrap();
    std::fs::write(&path, value).unwrap();
    test();
    std::fs::write(&path, before).unwrap();
}

fn committed_kilobytes() -> u64 {
    let text = std::fs::read_to_string("/proc/meminfo").unwrap();
    let mut words = text.split_whitespace().skip_while(|&word| word != "Committed_AS:");
    words.nth(1).unwrap().parse().unwrap()
}

#[test]
fn the_children_of_a_running_process_are_counted_by_uprobes_and_by_the_daemon() {
    let folder = machine(VIRTUAL);
    let mut solo = Puppet::start(&folder, "./solo");
    window(&folder, "-F 100 --engine uprobe", &mut solo, "f; e").expect_calls(&FAMILY);
    drop(solo);
    let daemon = start_as(&folder, &format!("{DAEMON} -F 100"));
    folder.run("./solo < orders");
    stop(&folder, daemon).expect_calls(&FAMILY);
}

#[test]
fn grandchildren_that_take_turns_on_one_cpu_are_counted_or_admitted_to_be_missed() {
    let folder = machine(VIRTUAL);
    let mut puppet = Puppet::start(folder.build("puppet", ""), "taskset 1 ./puppet");
    for calls in [1, 300, 3000] {
        let report =
            window(&folder, "-F 100 --engine uprobe", &mut puppet, &format!("fork {calls}"));
        if report.json["calls_exact"].as_bool().unwrap() {
            report.expect_calls(&[("step", 12 * calls)]);
        } else {
            assert_says(&report.notes(), "may have lost its uprobes");
        }
    }
}

#[test]
fn under_strict_overcommit_an_attach_commits_little() {
    let folder = machine(VIRTUAL);
    with_setting("vm/overcommit_ratio", "10000", || {
        with_setting("vm/overcommit_memory", "2", || {
            let (mut solo, before) = (Puppet::start(&folder, "./solo"), committed_kilobytes());
            window(&folder, "--engine inline", &mut solo, "f").expect_calls(&[("step", 1000)]);
            assert!(committed_kilobytes() < before + (80 << 10));
            assert!(kilobytes(solo.pid, "VmRSS:") < 16 << 10);
        });
    });
}

#[test]
fn a_user_who_may_trace_nothing_still_has_a_launched_program_followed() {
    let folder = machine(VIRTUAL);
    with_setting("kernel/yama/ptrace_scope", "2", || {
        folder.run(&format!("{AS_NOBODY} arcprof record -F 100 -o run.arcprof ./solo < orders"));
        folder.report("run.arcprof").expect_calls(&FAMILY);
        let text = folder.run(&format!("TMPDIR=$PWD {AS_NOBODY} arcprof doctor")).out;
        assert_says(&text, "ok It tells apart plugins");
        assert_says(&text, "kernel.yama.ptrace_scope is 2");
    });
}

#[test]
fn a_program_under_another_tracer_is_followed() {
    let folder = machine(VIRTUAL);
    folder
        .record("-F 100 strace -f -e trace=none -o /dev/null ./solo < orders")
        .expect_calls(&FAMILY);
}

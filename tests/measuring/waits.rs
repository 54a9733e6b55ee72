//! `--waits`.

use std::time::Duration;

use arcprof_testkit::is_emulated;

use super::*;

fn wall(report: &Report, name: &str) -> f64 {
    report.seconds(name, "wait_seconds") + report.seconds(name, "total_seconds")
}

#[track_caller]
fn assert_close(found: f64, truth: f64) {
    let share = if is_emulated() { 0.5 } else { 0.1 };
    assert_near(found, truth, 0.03 + share * truth);
}

/// The CPU time and the waiting of the thread with this id.
fn life(report: &Report, tid: u64) -> f64 {
    let thread = report.rows("threads").find(|thread| thread["tid"] == tid).unwrap();
    thread["cpu_seconds"].as_f64().unwrap() + thread["wait_seconds"].as_f64().unwrap()
}

fn first_thread(report: &Report) -> u64 {
    report.rows("threads").next().unwrap()["pid"].as_u64().unwrap()
}

#[test]
fn short_waits_count_as_much_as_long_ones_with_or_without_frame_pointers() {
    needs_root();
    let folder = folder();
    // One emulated CPU can't both run the program and take in 2,000 stacks a second.
    let frequency = if is_emulated() { 200 } else { 1000 };
    for flags in ["-pg", ""] {
        folder.run(&format!("gcc -O2 -g {flags} -pthread src/sleepy.c -o sleepy"));
        let report = folder.record(&format!("-F {frequency} --waits ./sleepy"));
        let truths = numbers(&report.out);
        for (name, &truth) in ["nap", "doze", "contend", "breathe"].iter().zip(&truths) {
            assert_close(wall(&report, name), truth);
        }
        assert_close(wall(&report, "main"), truths[4]);
        assert!(life(&report, first_thread(&report)) > 0.95 * truths[4]);
        assert!(report.seconds("nap", "preempted_seconds") < 0.1);
        assert!(!report.notes().contains("wait"), "{}", report.notes());
    }
}

#[test]
fn waits_keep_their_stacks_while_the_recorder_is_busy_elsewhere() {
    needs_root();
    let folder = folder();
    let report = folder.build("holds_parent", "").record("--waits ./holds_parent");
    assert_close(wall(&report, "doze"), numbers(&report.out)[0]);
    assert!(!report.notes().contains("wait"), "{}", report.notes());
}

#[test]
fn no_sleep_of_thousands_of_threads_is_lost() {
    needs_root();
    let folder = folder();
    let report = folder
        .also("gcc -O2 -pthread src/sleepers.c -o sleepers")
        .record("--waits ./sleepers 2500");
    for thread in report.rows("threads").filter(|thread| thread["tid"] != thread["pid"]) {
        let [all, preempted] =
            ["wait_seconds", "preempted_seconds"].map(|field| thread[field].as_f64().unwrap());
        assert!(all - preempted > 0.95, "{thread}");
    }
    let has_stacks = report.seconds("sleeper", "wait_seconds") > 0.95 * 2500.0;
    assert!(has_stacks || report.notes().contains("too many threads or waits"));
}

#[test]
fn waiting_for_a_cpu_is_told_from_blocking() {
    let folder = public_folder();
    folder.build("busy_pair", "");
    for user in ["", unprivileged()] {
        let cpu = "$(cut -d, -f1 /sys/devices/system/cpu/online | cut -d- -f1)";
        folder.run(&format!(
            "{user} arcprof record --waits --no-gmon -o run.arcprof taskset -c {cpu} ./busy_pair"
        ));
        let report = folder.report("run.arcprof");
        // Each computes for 0.3 s while the other waits, and the main thread is blocked throughout.
        let preempted = report.number("preempted_seconds");
        assert!(preempted > 0.45, "{preempted}");
        assert!(report.number("wait_seconds") - preempted > 0.5);
    }
}

#[test]
fn a_user_gets_each_threads_total_and_the_stacks_of_long_sleeps() {
    let folder = public_folder();
    folder.build("sleepy", "");
    let ran =
        folder.run(&format!("{} arcprof record --waits -o run.arcprof ./sleepy", unprivileged()));
    let (report, truths) = (folder.report("run.arcprof"), numbers(&ran.out));
    assert_says(&report.notes(), "Root would add");
    assert_close(wall(&report, "nap"), truths[0]);
    assert_close(wall(&report, "contend"), truths[2]);
    assert!(report.seconds("main", "wait_seconds") >= report.seconds("nap", "wait_seconds"));
    let is_whole = life(&report, first_thread(&report)) > 0.9 * truths[4];
    assert!(is_whole || report.notes().contains("some waits are missing"));
}

#[test]
fn a_thread_that_sleeps_throughout_is_shown_where_it_sleeps() {
    let folder = public_folder();
    folder.build("puppet", "");
    for user in ["", unprivileged()] {
        let mut puppet = Puppet::start(&folder, &format!("{user} ./puppet"));
        puppet.obey("allow; idle 3");
        wait_until_asleep(puppet.pid);
        folder.run(&format!(
            "{user} arcprof record --waits --no-gmon -d 1s -o run.arcprof -p {}",
            puppet.pid
        ));
        let report = folder.report("run.arcprof");
        let length = report.json["runs"][0]["wall_seconds"].as_f64().unwrap();
        assert_close(life(&report, puppet.pid.into()), length);
        assert_close(report.seconds("idle", "wait_seconds"), 3.0 * length);
        assert_close(report.seconds("main", "wait_seconds"), length);
    }
}

#[test]
fn the_daemon_shares_a_long_sleep_among_its_intervals() {
    let folder = public_folder();
    let mut puppet = Puppet::start(folder.build("puppet", ""), "./puppet");
    let daemon = start_as(&folder, &format!("{DAEMON} --waits --interval 500ms"));
    for _ in 0..2 {
        std::thread::sleep(Duration::from_millis(1100));
        puppet.obey("call 1");
    }
    let report = stop(&folder, daemon);
    let length: f64 = report.rows("runs").map(|run| run["wall_seconds"].as_f64().unwrap()).sum();
    assert!(length > 2.2);
    assert_close(report.seconds("main", "wait_seconds"), length);
    assert_close(life(&report, puppet.pid.into()), length);
}

#[test]
fn the_daemon_gives_a_program_no_wait_from_before_its_exec() {
    let folder = public_folder();
    folder.build("calls", "").run("cp /bin/sh shell");
    let daemon = start_as(&folder, &format!("{DAEMON} --waits"));
    folder.run("./shell -c 'sleep 3; exec ./calls 10'");
    let report = stop(&folder, daemon);
    assert!(report.expect_calls(&[("leaf", 10)]).number("wait_seconds") < 2.0, "{}", report.json);
}

#[test]
fn a_thread_that_is_kept_from_the_cpu_throughout_is_not_blocked() {
    needs_root();
    let folder = folder();
    folder.build("puppet", "");
    let cpu = "taskset -c $(cut -d, -f1 /sys/devices/system/cpu/online | cut -d- -f1)";
    let mut puppets = ["", "chrt --idle 0"]
        .map(|policy| Puppet::start(&folder, &format!("{cpu} {policy} ./puppet")));
    puppets.iter_mut().rev().for_each(|puppet| puppet.talk.say("spin 1000\n"));
    folder.run(&format!(
        "arcprof record --waits --engine none -d 1s -o run.arcprof -p {}",
        puppets[1].pid
    ));
    let report = folder.report("run.arcprof");
    assert!(report.number("preempted_seconds") > 0.5);
    assert_near(report.number("preempted_seconds"), report.number("wait_seconds"), 0.02);
}

#[test]
fn without_the_option_waits_are_not_known() {
    let folder = folder();
    folder.build("calls", "");
    assert!(folder.record("./calls 1").function("leaf")["wait_seconds"].is_null());
}

#[test]
fn in_a_container_a_child_in_a_further_pid_namespace_has_its_waits_or_the_reason_why_not() {
    needs_root();
    let folder = folder();
    let container = "unshare --pid --fork --mount --mount-proc";
    let record = "arcprof record --waits -o run.arcprof unshare --pid --fork sleep 0.5";
    let of_sleep = |report: &Report| -> f64 {
        let threads = report.rows("threads").filter(|thread| thread["name"] == "sleep");
        threads.filter_map(|thread| thread["wait_seconds"].as_f64()).sum()
    };
    let mut hide_types = "";
    if std::path::Path::new("/sys/kernel/btf/vmlinux").exists() {
        let report = folder.also(&format!("{container} {record}")).report("run.arcprof");
        assert!(of_sleep(&report) > 0.4, "{}", report.json["threads"]);
        assert!(!report.notes().contains("waiting is missing"), "{}", report.notes());
        hide_types = "mount -t tmpfs none /sys/kernel/btf &&";
    }
    folder.run(&format!("{container} sh -c '{hide_types} {record}'"));
    let notes = folder.report("run.arcprof").notes();
    assert_says(&notes, "of threads in a pid namespace below arcprof's");
    assert!(!notes.contains("too many threads"), "{notes}");
}

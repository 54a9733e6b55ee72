//! What a service meets.

use super::*;

#[test]
fn a_reused_pid_is_another_process() {
    let folder = with_programs();
    let daemon = start(&folder, "");
    let next_pid_again = "echo $((pid - 1)) > /proc/sys/kernel/ns_last_pid";
    let pair = format!(
        "./calls 100 & pid=$!; wait; {next_pid_again}; echo call 20 > orders; ./puppet < orders & wait; test $! = $pid"
    );
    let mut pairs = 0;
    wait_until(|| {
        pairs += 1;
        folder.attempt(&pair).status == 0
    });
    stop(&folder, daemon);
    folder.report("out/calls-*").expect_calls(&[("leaf", 100 * pairs)]).expect_absent(&["step"]);
    folder.report("out/puppet-*").expect_calls(&[("step", 20 * pairs)]).expect_absent(&["leaf"]);
}

#[test]
fn a_program_that_is_rebuilt_or_overwritten_has_its_new_names() {
    for flags in ["", "-static"] {
        let folder = with_programs();
        for name in ["first", "second", "third"] {
            let padding = format!("-falign-functions={}", 16 << (name.len() % 2));
            folder.run(&format!(
                "gcc -O2 -g -pg -pthread {flags} {padding} -Dleaf={name} src/calls.c -o {name}"
            ));
        }
        let daemon = start(&folder, "");
        folder.run(
            "cp first app && ./app 1 && mv second app && ./app 20 && cp third app && ./app 300",
        );
        stop(&folder, daemon).expect_calls(&[("first", 1), ("second", 20), ("third", 300)]);
        assert_eq!(count(&folder, "ls out/app-*/*.arcprof"), 3);
    }
}

#[test]
fn a_full_disk_loses_no_count() {
    let folder = with_programs();
    let mount = format!(
        "mkdir disk && mount -t tmpfs -o size=1m,mode=755 none disk && ln -s disk out && exec {DAEMON}"
    );
    let mut daemon = start_as(&folder, &format!("unshare --mount sh -c '{mount}'"));
    let disk = format!("/proc/{}/cwd/disk", daemon.pid());
    folder.attempt(&format!("cat /dev/zero > {disk}/filler"));
    for _ in 0..2 {
        let failed = folder.attempt("./calls 100; arcprof ctl snapshot --socket sock");
        assert_says(&failed.err, "No space left on device");
    }
    assert_eq!(status(&folder)["pending_profiles"], 1);
    assert_says(&folder.run("arcprof ctl status --socket sock").out, "FAILING");
    folder.run(&format!("rm {disk}/filler && ./calls 3 && arcprof ctl snapshot --socket sock"));
    folder.report(&disk).expect_calls(&[("leaf", 203)]);
    assert_eq!(count(&folder, &format!("find {disk} -type f")), 2);
    daemon.interrupt();
}

#[test]
fn a_killed_daemon_loses_only_its_open_interval_and_harms_nobody() {
    let folder = with_programs();
    let mut puppet = Puppet::start(&folder, "./puppet");
    let daemon = start(&folder, "");
    puppet.obey("threads 5000000");
    snapshot(&folder);
    puppet.obey("call 777");
    daemon.signal(nix::sys::signal::Signal::SIGSTOP);
    let mut held = Talk::start(&folder, "./calls 1");
    drop(daemon);
    assert_eq!(held.finish(), Some(0));
    puppet.obey("threads 1000");

    let daemon = start(&folder, "");
    puppet.obey("call 1; threads 10000000");
    stop(&folder, daemon).expect_calls(&[("step", 60_000_001)]);
    assert!(puppet.is_untouched());
}

#[test]
fn what_ended_processes_held_is_freed() {
    let folder = with_programs();
    let mut daemon = start(&folder, "--interval 200ms");
    let descriptors = format!("ls /proc/{}/fd", daemon.pid());
    let settled = || {
        wait_until(|| status(&folder)["processes"] == 0);
        folder.run("sleep 1");
        count(&folder, &descriptors)
    };
    folder.run("./calls 1");
    let before = settled();
    let rebuilt = "gcc -O2 -pg -static -pthread src/calls.c -o alone && ./alone 1 && rm alone";
    folder.run(&format!(
        "for i in $(seq 100); do ./calls 1; done; ./calls 20000000; {rebuilt}; {rebuilt}"
    ));
    wait_until(|| settled() <= before);
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", daemon.pid())).unwrap();
    assert!(!maps.contains("SYSV"), "{maps}");
    daemon.interrupt();
}

#[test]
fn old_and_surplus_intervals_are_deleted_and_nothing_else() {
    let folder = with_programs();
    let daemon = start(&folder, "--max-age 1h");
    folder.run("./calls 1");
    let first = snapshot(&folder);
    folder.run(&format!("echo mine > $(dirname {first})/notes.arcprof && touch -d '2 hours ago' out/*/* && ./calls 20"));
    snapshot(&folder);
    folder.run("rm out/*/notes.arcprof && ./calls 300");
    stop(&folder, daemon).expect_calls(&[("leaf", 320)]);

    let daemon = start(&folder, "--max-size 100B");
    folder.run("./calls 4000");
    stop(&folder, daemon).expect_calls(&[("leaf", 4000)]);
    assert_eq!(count(&folder, "ls out/*/*"), 2);
}

#[test]
fn a_recorder_and_the_daemon_never_take_calls_from_each_other() {
    let folder = with_programs();
    let daemon = start(&folder, "");
    let mut puppet = Puppet::start(&folder, "./puppet");
    let mut recorder =
        Talk::start(&folder, &format!("arcprof record -o run.arcprof -p {} 2>&1", puppet.pid));
    recorder.hear_until("recording");
    puppet.obey("call 100000; run sleep 0.2; call 1");
    recorder.interrupt();
    folder.report("run.arcprof").expect_calls(&[("step", 100_001)]);
    puppet.obey("call 20000000");
    assert_says(
        &folder.attempt(&format!("arcprof record -p {}", puppet.pid)).err,
        "another arcprof is counting",
    );
    folder.record("./calls 50").expect_calls(&[("leaf", 50)]);
    stop(&folder, daemon);
    folder.report("out/puppet-*").expect_calls(&[("step", 20_100_001)]);
    assert_eq!(folder.report("out/calls-*").json["calls_exact"], false);
}

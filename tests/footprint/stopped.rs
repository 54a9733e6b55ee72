//! A recorder that is stopped holds nothing up.

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};

use super::*;

#[test]
fn a_launched_program_goes_on_while_its_recorder_is_stopped() {
    let folder = with_program("puppet", "");
    build_quick_plugins(folder.build("calls", ""));
    let mut puppet = Puppet::start(&folder, "arcprof record -q -o run.arcprof ./puppet");
    puppet.talk.signal(SIGSTOP);
    // With a wait for each, these would take minutes.
    puppet.obey("flip 300; run ./calls 5; call 7");
    resume(&puppet.talk);
    puppet.obey("run ./calls 20");
    assert_eq!(puppet.talk.finish(), Some(0));
    let report = folder.report("run.arcprof");
    assert_eq!([report.calls("step"), report.calls("leaf")], [7, 20]);
    assert_eq!(report.json["calls_exact"], false);
    assert_says(&report.notes(), "arcprof was stopped");
}

/// `halt.so` stops a recorder before the write whose number is in `AT`. Writes count once there is a file `armed`.
fn build_halt(folder: &Folder) {
    folder.write(
        "halt.c",
        "#include <signal.h>
        #include <stdlib.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        ssize_t pwrite64(int file, const void *bytes, size_t size, off_t at) {
          static int made;
          if (!access(\"armed\", F_OK) && ++made == atoi(getenv(\"AT\"))) raise(SIGSTOP);
          return syscall(SYS_pwrite64, file, bytes, size, at); }",
    );
    folder.run("gcc -shared -fPIC halt.c -o halt.so");
}

fn is_stopped(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("(stopped)")
}

#[test]
fn a_write_that_comes_after_the_agent_has_given_up_does_not_reach_the_program() {
    let folder = with_program("churn", "");
    build_halt(&folder);
    folder.write("armed", "");
    let sum = "while read -r range access _; do case $access in r-xp) start=$((0x${range%-*} / 4096)); \
               dd if=mem bs=4096 skip=$start count=$((0x${range#*-} / 4096 - start));; esac; done < maps";
    // The first writes are the hooks, and the last ones lead to the stubs.
    for at in (1..).step_by(3) {
        let recorder = format!("env AT={at} LD_PRELOAD=./halt.so arcprof record -q -o run.arcprof");
        let mut target =
            Puppet::start(&folder, &format!("{recorder} --patch-code ./churn threads 40 wait"));
        if !is_stopped(target.talk.pid()) {
            return assert!(at > 20, "there were only {at} writes");
        }
        assert_eq!(target.proc("comm"), "churn\n");
        let code = format!("cd /proc/{} && {sum} | md5sum", target.pid);
        let before = folder.run(&code).out;
        target.talk.signal(SIGCONT);
        wait_until_asleep(target.talk.pid());
        assert_eq!(folder.run(&code).out, before, "write {at}");
        target.talk.ask("");
        assert_eq!(target.talk.finish(), Some(0));
        let report = folder.report("run.arcprof");
        assert_eq!(report.json["calls_exact"] == true, report.calls_if_counted("work") == Some(40));
    }
}

#[test]
fn no_write_comes_late_to_a_program_with_no_descriptor_to_spare() {
    for is_killed in [false, true] {
        let folder = folder();
        folder.run("gcc src/last_descriptor.c -o last -ldl");
        build_halt(&folder);
        let recorder = "env AT=1 LD_PRELOAD=./halt.so arcprof record -q -o run.arcprof";
        let mut target = Puppet::start(&folder, &format!("{recorder} ./last"));
        folder.write("armed", "");
        target.talk.say("\n");
        wait_until(|| is_stopped(target.talk.pid()));
        // The agent looks for the recorder's file in the first pause. In the second, it can see that the recorder is stopped.
        folder.run(&format!("sleep 0.5 && kill -USR1 {} && sleep 0.5", target.pid));
        if is_killed {
            target.talk.signal(SIGKILL);
        } else {
            resume(&target.talk);
        }
        assert_eq!(target.talk.ask(""), "same");
        target.talk.say("\n");
        target.talk.finish();
    }
}

#[test]
fn programs_start_while_the_daemon_is_stopped() {
    let folder = with_program("calls", "");
    let daemon = start_as(&folder, DAEMON);
    daemon.signal(SIGSTOP);
    folder.run("for i in $(seq 20); do timeout 20 ./calls 5 || exit; done");
    resume(&daemon);
    folder.run("./calls 300");
    let report = stop(&folder, daemon);
    assert_eq!((report.calls("leaf"), &report.json["calls_exact"]), (300, &false.into()));
}

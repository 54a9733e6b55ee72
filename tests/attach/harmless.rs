//! The target is none the worse.

use std::time::Duration;

use arcprof_testkit::kilobytes;

use super::*;

/// `ARCPROF_CYCLES=1000 cargo xtask test killed_at_any` is the long form.
#[test]
fn a_busy_target_outlives_recorders_that_are_stopped_or_killed_at_any_instant() {
    needs_root();
    let cycles = std::env::var("ARCPROF_CYCLES").map_or(60, |cycles| cycles.parse().unwrap());
    for flags in ["", "-static"] {
        let folder = folder();
        let mut target = Talk::start(folder.build("busy", flags), "./busy");
        assert_eq!(target.hear(), "0");
        let (pid, mut chance) = (target.pid(), 1_u64);
        let before = kilobytes(pid, "VmRSS:");
        for cycle in 0..cycles {
            chance = chance.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let engine = ["inline", "auto", "inline", "inline", "uprobe", "inline"][cycle % 6];
            let command = format!("arcprof record -q --engine {engine}");
            if cycle % 5 == 0 {
                attach(&folder, &command, pid).interrupt();
            } else {
                let _killed = Talk::start(&folder, &format!("{command} -p {pid} 2>&1"));
                std::thread::sleep(Duration::from_micros(((chance >> 33) % 400).pow(2)));
            }
            assert_eq!(target.ask(""), "0", "after cycle {cycle}");
        }
        let mut recorder = attach(&folder, "arcprof record", pid);
        std::thread::sleep(Duration::from_millis(300));
        recorder.interrupt();
        let report = folder.report("run.arcprof");
        assert!(
            report.calls("mix") > 0 && report.json["calls_exact"] == true,
            "{}",
            report.notes()
        );
        let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        assert!(maps.matches("SYSV").count() <= 5, "{maps}");
        assert!(kilobytes(pid, "VmRSS:") < before + 4096);
        assert_eq!(target.finish(), Some(0));
    }
}

#[test]
fn a_later_recorder_adds_nothing_to_the_process() {
    let folder = with_puppet("");
    let mut puppet = Puppet::start(&folder, "./puppet");
    let descriptors = format!("ls /proc/{}/fd", puppet.pid);
    let before = folder.run(&descriptors).out;
    let maps = [(); 4].map(|()| {
        window(&folder, "", &mut puppet, "threads 10").expect_calls(&[("step", 40)]);
        puppet.proc("maps")
    });
    assert!(maps.iter().all(|later| *later == maps[0]), "{maps:#?}");
    assert_eq!(folder.run(&descriptors).out, before);
}

#[test]
fn a_recorder_that_was_killed_before_any_call_leaves_a_working_process() {
    needs_root();
    let folder = with_puppet("");
    let mut puppet = Puppet::start(&folder, "./puppet");
    for engine in ENGINES {
        drop(attach(&folder, "arcprof record --engine inline", puppet.pid));
        puppet.obey("threads 100");
        window(&folder, &format!("--engine {engine}"), &mut puppet, "call 5")
            .expect_calls(&[("step", 5)]);
        assert!(puppet.is_untouched());
    }
}

#[test]
fn registers_survive_the_agents_arrival_and_nested_functions_have_their_callers() {
    needs_root();
    let folder = folder();
    folder.write("wait.c", "#include <unistd.h>\n__attribute__((constructor, no_instrument_function)) \
        static void hold(void) { char go; if (write(1, \"ok\\n\", 3) + read(0, &go, 1) != 4) _exit(9); }");
    for flags in ["", "-mfentry", "-mavx2", "-static -mfentry"] {
        folder.build("live_regs", &format!("wait.c {flags}"));
        for options in ["--engine inline", "--count '*'"] {
            let mut target = Puppet::start(&folder, "./live_regs");
            let mut recorder = attach(&folder, &format!("arcprof record {options}"), target.pid);
            target.talk.say("\n");
            assert_eq!((target.talk.finish(), recorder.finish()), (Some(0), Some(0)));
            let report = folder.report("run.arcprof");
            report.expect_calls(&[("realigned", 1000), ("eight", 1000), ("varargs", 1000)]);
            let inner = report
                .rows("arcs")
                .find(|arc| arc["callee"].as_str().unwrap().starts_with("inner"));
            assert_eq!(
                (&inner.unwrap()["caller"], &inner.unwrap()["calls"]),
                (&"outer".into(), &1000.into())
            );
            assert_eq!(report.arc("main", "realigned")["calls"], 1000, "{flags} {options}");
        }
    }
}

#[test]
fn a_process_that_locks_or_limits_its_memory_is_not_given_a_huge_mapping() {
    let folder = with_puppet("");
    for (line, first) in [("./puppet", "lock"), ("prlimit --as=500000000 ./puppet", "call 1")] {
        let mut puppet = Puppet::start(&folder, line);
        puppet.obey(first);
        window(&folder, "--engine inline", &mut puppet, "call 50").expect_calls(&[("step", 50)]);
        assert!(kilobytes(puppet.pid, "VmHWM:") < 64 << 10);
    }
}

#[test]
fn a_sandboxed_or_traced_process_gets_uprobes_and_is_told_their_cost() {
    let folder = with_puppet("");
    folder.run("gcc -O2 src/sandbox.c -o sandbox");
    for (line, why) in
        [("./sandbox socket ./puppet", "seccomp"), ("./sandbox trace ./puppet", "traced")]
    {
        let mut puppet = Puppet::start(&folder, line);
        let report = window(&folder, "", &mut puppet, "threads 50");
        report.expect_calls(&[("step", 200)]);
        assert_says(&report.notes(), why);
        assert_says(&report.notes(), "a microsecond a call");
        assert!(!puppet.proc("maps").contains("SYSV"));
        let refused = folder.attempt(&format!("arcprof record --engine inline -p {}", puppet.pid));
        assert_eq!(refused.status, 125);
        assert_says(&refused.err, why);
    }
}

#[test]
fn a_program_that_will_add_a_filter_gets_no_agent() {
    needs_root();
    let folder = folder();
    for (flags, way) in [("", "prctl"), ("-fno-plt", "syscall"), ("-static", "prctl")] {
        folder.build("confined", flags);
        let mut target = Talk::start(&folder, &format!("./confined {way} wait"));
        assert_eq!(target.hear(), "ok");
        let refused =
            folder.attempt(&format!("arcprof record --engine inline -p {}", target.pid()));
        assert_says(&refused.err, "confined may yet add a seccomp filter");
        let mut recorder = attach(&folder, "arcprof record", target.pid());
        assert_eq!(target.ask(""), "done");
        assert_eq!((target.finish(), recorder.finish()), (Some(0), Some(0)));
        assert!(folder.report("run.arcprof").calls("work") >= 3);
    }
}

#[test]
fn a_child_that_confines_itself_is_not_provoked() {
    let folder = with_puppet("");
    let mut puppet = Puppet::start(&folder, "./puppet");
    window(&folder, "", &mut puppet, "call 1; confined-fork 20").expect_calls(&[("step", 21)]);
    folder.write("orders", "call 1\nconfined-fork 20\n");
    assert_eq!(
        folder.record("./puppet < orders").expect_calls(&[("step", 21)]).out,
        "ok\n".repeat(3)
    );
}

#[test]
fn a_users_process_can_still_lock_its_memory_afterwards() {
    let user = unprivileged();
    let folder = with_puppet("");
    let mut puppet = Puppet::start(&folder, &format!("prlimit --memlock=8388608 {user} ./puppet"));
    window(&folder, "", &mut puppet, "call 1").expect_calls(&[("step", 1)]);
    puppet.obey("lock");
}

#[test]
fn glibcs_own_gmon_file_lacks_the_calls_that_the_inline_engine_took() {
    needs_root();
    let folder = folder();
    folder.build("puppet", "");
    let mut puppet = Puppet::start(&folder, "./puppet");
    puppet.obey("call 100");
    window(&folder, "--no-gmon --engine inline", &mut puppet, "call 20");
    window(&folder, "--no-gmon --engine uprobe", &mut puppet, "call 3000");
    puppet.obey("call 4");
    assert_eq!(puppet.talk.finish(), Some(0));
    assert_eq!(folder.gprof("puppet")["step"].calls, 3104);
}

#[test]
fn without_uprobes_a_static_programs_unwinder_is_patched_only_on_request() {
    needs_root();
    let folder = with_puppet("-static");
    let mut puppet = Puppet::start(&folder, &format!("{AS_NOBODY} ./puppet"));
    for (options, calls) in [("", None), ("--engine inline", Some(7))] {
        let command = format!("{AS_NOBODY} arcprof record --no-gmon {options}");
        let mut recorder = attach(&folder, &command, puppet.pid);
        puppet.obey("call 7; spin 5");
        recorder.interrupt();
        let report = folder.report("run.arcprof");
        match calls {
            Some(calls) => _ = report.expect_calls(&[("step", calls)]),
            None => assert_says(&report.notes(), "only root can patch safely"),
        }
    }
}

//! Stack, memory, descriptors, errno, system calls and `/proc`.

use std::collections::BTreeSet;

use super::*;

#[test]
fn no_hook_takes_more_than_a_kibibyte_of_stack_or_leaves_a_trace() {
    for flags in ["-Wl,-z,now", "-static"] {
        let folder = with_program("traces", flags);
        let alone: u32 = folder.run("./traces").out.trim().parse().unwrap();
        for way in [Way::Launched, Way::Patched, Way::Sampled, Way::Attached] {
            let out = run(&folder, way, "./traces").out;
            assert!(
                out.parse().is_ok_and(|bytes: u32| bytes <= alone + 1024),
                "{flags} {way:?}: {out}"
            );
        }
    }
}

#[test]
fn spawning_with_a_large_environment_leaks_nothing() {
    let grown = run(&with_program("churn", ""), Way::Launched, "./churn spawn 100").out;
    assert_eq!(grown, "0");
}

#[test]
fn threads_that_have_ended_keep_no_memory_and_do_keep_their_own_counts() {
    let folder = with_program("churn", "");
    for way in [Way::Launched, Way::Patched, Way::Sampled, Way::Attached] {
        assert_eq!(
            run(&folder, way, "./churn threads 10000").expect_calls(&[("work", 10_000)]).out,
            "0"
        );
        let parts = folder.report("--split thread run.arcprof");
        let singles = parts.rows("parts").filter(|part| part["calls"] == 1).count();
        assert!((4000..=4096).contains(&singles), "{way:?}: {singles}");
    }
}

#[test]
fn a_child_does_not_pay_for_those_that_have_ended() {
    let folder = with_program("churn", "");
    for way in [Way::Launched, Way::Patched, Way::Attached] {
        let report = run(&folder, way, "./churn forks 5000");
        // Their tables would take 20 MiB.
        assert!(
            report.expect_calls(&[("work", 5000)]).out.parse::<u32>().unwrap() <= 8192,
            "{}",
            report.out
        );
        let parts = folder.report("--split process run.arcprof");
        assert_eq!(parts.rows("parts").filter(|part| part["calls"] == 1).count(), 5000);
    }
}

#[test]
fn a_program_that_locks_its_memory_or_has_little_gives_up_less_than_a_mebibyte() {
    for (flags, limit) in [("-DLOCK", ""), ("-DLOCK -static", ""), ("", "prlimit --as=100000000")] {
        let (folder, command) = (with_program("churn", flags), format!("{limit} ./churn lock 0"));
        let alone: u32 = folder.run(&command).out.trim().parse().unwrap();
        let recorded: u32 = run(&folder, Way::Launched, &command).out.parse().unwrap();
        assert!(recorded < alone + 1024, "{flags} {limit}: {recorded} KiB, and {alone} alone");
    }
}

#[test]
fn five_hundred_threads_with_stubs_take_little_of_a_limited_address_space() {
    let folder = folder();
    folder.run("gcc -O2 -pthread src/crowd.c -o crowd -ldl");
    let alone: u64 = folder.run("./crowd").out.trim().parse().unwrap();
    let tight = ((alone + 330_000) << 10).to_string();
    // The tables are large by then, so the later threads get none.
    let late = folder.record(&format!("--count-all ./crowd {tight}"));
    assert_says(&late.notes(), "no counters of its own");
    for limit in [&tight, "unlimited"] {
        let report = folder.record(&format!("--count-all prlimit --as={limit} ./crowd"));
        report.expect_calls(&[("work", 500)]);
    }
}

#[test]
fn a_child_maps_none_of_its_siblings_tables() {
    let folder = folder();
    folder.run("gcc -O2 src/brood.c -o brood");
    let alone: u64 = folder.run("./brood").out.trim().parse().unwrap();
    let report = folder.record("--count-all ./brood");
    let largest: u64 = report.expect_calls(&[("work", 600)]).out.trim().parse().unwrap();
    // All the tables take over 150 MiB, and a view that a child keeps after a lost race takes 9 MiB.
    assert!(largest < alone + 29_000, "{largest} KiB, and {alone} alone");
}

#[test]
fn with_stubs_a_program_that_locks_its_memory_gives_up_little_more_than_those() {
    let folder = with_program("churn", "-DLOCK");
    let alone: u32 = folder.run("./churn lock 0").out.trim().parse().unwrap();
    let recorded: u32 = folder.record("--count-all ./churn lock 0").out.trim().parse().unwrap();
    assert!(recorded < alone + 3500, "{recorded} KiB, and {alone} alone");
}

#[test]
fn the_loader_lists_no_library_of_ours() {
    let folder = folder();
    for command in ["ldd /bin/true", "sh -c '/lib64/ld-linux-x86-64.so.2 --list /bin/true'"] {
        let names = |out: &str| {
            Vec::from_iter(out.lines().map(|line| line.split(" (").next().map(String::from)))
        };
        assert_eq!(names(&folder.record(command).out), names(&folder.run(command).out));
    }
}

#[test]
fn the_manual_lists_every_system_call_that_the_agent_makes() {
    let folder = with_program("traces", "");
    let calls = || {
        let log = std::fs::read_to_string(folder.path("log")).unwrap();
        BTreeSet::from_iter(log.lines().filter_map(|line| Some(line.split_once('(')?.0.to_owned())))
    };
    folder.run("strace -o log ./traces");
    let (alone, manual) = (calls(), include_str!("../../docs/footprint.md"));
    let check = |least| {
        let added = &calls() - &alone;
        let missing =
            Vec::from_iter(added.iter().filter(|name| !manual.contains(&format!("`{name}`"))));
        assert!(added.len() >= least && missing.is_empty(), "{missing:?} of {added:?}");
    };
    for options in ["", "--patch-code"] {
        folder.record(&format!("{options} strace -o log ./traces"));
        check(9);
    }

    let mut target = Puppet::start(&folder, "./traces wait");
    let _recorder = attach(&folder, "arcprof record", target.pid);
    let mut tracer = Talk::start(&folder, &format!("strace -o log -p {} 2>&1", target.pid));
    tracer.hear_until("attached");
    target.talk.ask("");
    tracer.finish();
    check(3);
}

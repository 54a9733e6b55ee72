//! Calls and samples land in the slices in which they happened.

use std::time::Duration;

use super::*;

/// The calls and the CPU seconds of each stretch of slices that has calls.
fn bursts(report: &Report) -> Vec<(u64, f64)> {
    let slices =
        Vec::from_iter(report.rows("timeline").map(|slice| {
            (slice["calls"].as_u64().unwrap(), slice["cpu_seconds"].as_f64().unwrap())
        }));
    let bursts = slices.chunk_by(|one, next| (one.0 == 0) == (next.0 == 0));
    let sum = |burst: &[(u64, f64)]| {
        burst.iter().fold((0, 0.0), |(all_calls, all_seconds), (calls, seconds)| {
            (all_calls + calls, all_seconds + seconds)
        })
    };
    bursts.map(sum).filter(|&(calls, _)| calls > 0).collect()
}

/// Makes 101, 2,001 and 31 calls, with a quiet time around each.
fn three_bursts(puppet: &mut Puppet) {
    for calls in [100, 2000, 30] {
        std::thread::sleep(Duration::from_millis(700));
        puppet.obey(&format!("call {calls}"));
    }
}

fn calls(report: &Report) -> Vec<u64> {
    bursts(report).iter().map(|&(calls, _)| calls).collect()
}

#[test]
fn a_launched_programs_bursts_of_calls_stay_apart() {
    needs_root();
    let folder = public_folder();
    folder.build("puppet", "");
    for engine in ENGINES {
        let mut puppet = Puppet::start(
            &folder,
            &format!("arcprof record -q -o run.arcprof --engine {engine} ./puppet"),
        );
        three_bursts(&mut puppet);
        std::thread::sleep(Duration::from_millis(700));
        puppet.talk.finish();
        let found = calls(&folder.report("run.arcprof"));
        assert!(found.windows(3).any(|three| three == [101, 2001, 31]), "{engine}: {found:?}");
    }
}

#[test]
fn a_running_programs_bursts_of_calls_stay_apart() {
    needs_root();
    let folder = public_folder();
    let mut puppet = Puppet::start(folder.build("puppet", ""), "./puppet");
    for engine in ["uprobe", "inline"] {
        let mut recorder =
            attach(&folder, &format!("arcprof record --engine {engine}"), puppet.pid);
        three_bursts(&mut puppet);
        recorder.interrupt();
        assert_eq!(calls(&folder.report("run.arcprof")), [101, 2001, 31], "{engine}");
    }
}

#[test]
fn the_daemons_intervals_are_one_line_of_time() {
    let folder = public_folder();
    folder.build("puppet", "");
    let daemon = start_as(&folder, &format!("{DAEMON} --interval 1s"));
    let mut puppet = Puppet::start(&folder, "./puppet");
    three_bursts(&mut puppet);
    let found = calls(&stop(&folder, daemon));
    assert!(found.ends_with(&[101, 2001, 31]), "{found:?}");
}

#[test]
fn a_window_says_so_if_the_counters_were_read_late_at_its_edge() {
    let folder = public_folder();
    let mut puppet = Puppet::start(folder.build("puppet", ""), "./puppet");
    let mut recorder = attach(&folder, "arcprof record", puppet.pid);
    recorder.signal(nix::sys::signal::SIGSTOP);
    three_bursts(&mut puppet);
    resume(&recorder);
    recorder.interrupt();
    assert_says(&folder.report("--from 1s run.arcprof").notes(), "counters were read");
    assert!(!folder.report("run.arcprof").notes().contains("counters were read"));
}

#[test]
fn system_time_that_no_sample_saw_is_not_piled_on_the_samples() {
    let folder = public_folder();
    folder.build("user_then_system", "");
    for options in ["", "--waits"] {
        let user = unprivileged();
        folder.run(&format!("{user} arcprof record {options} -o run.arcprof ./user_then_system"));
        let first = folder.report("--to 300ms run.arcprof").number("cpu_seconds");
        assert!(first < 0.33, "{options}: one thread used {first} s in 0.3 s");
        assert!(folder.report("--from 300ms run.arcprof").number("cpu_seconds") > 0.85);
    }
}

#[test]
fn no_slice_or_window_holds_more_than_its_threads_can_have_used() {
    let folder = folder();
    folder.build("short_threads", "").build("caller_share", "");
    let cpus: f64 = folder.run("getconf _NPROCESSORS_ONLN").out.trim().parse().unwrap();
    // At this rate a sample stands for most of a slice.
    for (command, most) in [("-F 15 ./caller_share", 1.0), ("./short_threads", cpus)] {
        let report = folder.record(command);
        let (mut sum, mut last_start) = (0.0, 0.0);
        for slice in report.rows("timeline") {
            let [start, end, cpu] = ["start_seconds", "end_seconds", "cpu_seconds"]
                .map(|field| slice[field].as_f64().unwrap());
            assert!(cpu <= most * (end - start) + 0.001, "{command}: {slice}");
            (sum, last_start) = (sum + cpu, start);
        }
        assert_near(sum, report.number("cpu_seconds"), 1e-6);
        let window = folder.report(&format!("--from {last_start} run.arcprof"));
        let length = window.json["window"]["end_seconds"].as_f64().unwrap() - last_start;
        assert!(window.number("cpu_seconds") <= most * length + 0.001);
    }
}

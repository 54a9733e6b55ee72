//! What people report against gprof and glibc.

use crate::support::*;

#[test]
fn calls_from_threads_and_signal_handlers_are_counted() {
    needs_root();
    let folder = folder();
    folder.build("threads_and_signals", "");
    for (engine, calls) in [("inline", 5_000_000), ("uprobe", 50_000)] {
        let report = folder.record(&format!("--engine {engine} ./threads_and_signals {calls}"));
        let ticks: u64 = report.out.trim().parse().unwrap();
        assert!(ticks > 0);
        report.expect_calls(&[("worker", 8), ("on_tick", ticks), ("step", 8 * calls + ticks)]);
        assert_eq!(report.arc("on_tick", "step")["calls"], ticks);
        assert_eq!(report.arc("[signal]", "on_tick")["calls"], ticks);
    }
}

#[test]
fn threads_that_block_signals_have_their_time_and_their_names() {
    let report = folder().build("thread_time", "").record("./thread_time");
    let truth = [("mixer", 0.2), ("physics", 0.4), ("render", 0.6)];
    report.expect_seconds(&truth);
    for (name, seconds) in truth {
        let thread = report.rows("threads").find(|thread| thread["name"] == name).unwrap();
        assert_near(thread["cpu_seconds"].as_f64().unwrap(), seconds, 0.05);
    }
}

#[test]
fn a_program_with_70_000_functions_gets_a_profile() {
    needs_root();
    let folder = folder();
    folder.build_many(70_000, 1);
    for engine in ENGINES {
        let report = folder.record(&format!("--engine {engine} ./many"));
        let numbered =
            report.rows("functions").filter(|row| row["name"].as_str().unwrap().starts_with('f'));
        assert_eq!(numbered.filter(|row| row["calls"] == 1).count(), 70_000);
    }
}

#[test]
fn gprof_shows_a_hot_instruction_past_16_bits() {
    let folder = folder();
    let report = folder.build("hot_spot", "").record("-F 10000 ./hot_spot 8000");
    let seconds = report.seconds("stuck", "self_seconds");
    assert!(seconds * 10_000.0 > 65_536.0, "{seconds} s are too few to overflow a bin");
    assert_near(folder.gprof("hot_spot")["stuck"].seconds, seconds, 0.01);
}

#[test]
fn seconds_are_true_at_any_rate() {
    let folder = folder();
    folder.build("caller_share", "");
    for (rate, within) in [(250, 0.1), (1000, 0.05), (4000, 0.05)] {
        let report = folder.record(&format!("-F {rate} ./caller_share"));
        assert_near(report.seconds("scan", "self_seconds"), 0.4, within);
        assert_near(folder.gprof("caller_share")["scan"].seconds, 0.4, within);
    }
}

#[test]
fn a_count_past_32_bits_does_not_wrap() {
    let (folder, calls) = (folder(), (1 << 32) + 12_345);
    let report = folder.build("calls", "").record(&format!("./calls {calls}"));
    report.expect_calls(&[("leaf", calls)]);
    assert!(report.seconds("loop", "total_seconds") <= report.number("cpu_seconds"));
    assert_eq!(folder.gprof("calls")["leaf"].calls, calls);
}

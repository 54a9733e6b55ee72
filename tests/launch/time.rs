//! Whose time it is.

use crate::support::*;

#[test]
fn a_caller_is_charged_what_it_caused() {
    let report = folder().build("caller_share", "").record("./caller_share");
    report.expect_seconds(&[("bulk", 0.4), ("probe", 0.0)]);
    assert_eq!(report.arc("probe", "scan")["calls"], 99);
    assert_near(report.arc("bulk", "scan")["seconds"].as_f64().unwrap(), 0.4, 0.06);
}

#[test]
fn time_in_libc_reaches_the_function_that_called_it() {
    let folder = folder();
    for flags in ["-fno-builtin", "-fno-builtin -static"] {
        let report = folder.build("libc_time", flags).record("./libc_time");
        report.expect_seconds(&[("via_memset", 0.2), ("via_snprintf", 0.2), ("via_clock", 0.2)]);
        // Some of the time under qsort goes to counting the calls of compare.
        assert_near(
            report.seconds("via_qsort", "total_seconds") + report.number("overhead_seconds"),
            0.2,
            0.06,
        );
        assert!(report.seconds("via_snprintf", "self_seconds") < 0.03);
        assert!(report.number("truncated_seconds") < 0.02);
    }
}

#[test]
fn recursion_counts_a_sample_once() {
    let report = folder().build("recursion", "").record("./recursion");
    report.expect_calls(&[("even", 20 * 51), ("odd", 20 * 50)]);
    report.expect_seconds(&[("main", 0.3), ("even", 0.2), ("odd", 0.2), ("tail", 0.1)]);
}

#[test]
fn a_deep_stack_is_followed_or_reported_as_cut() {
    let folder = folder();
    folder.build("deep", "").record("./deep 100").expect_seconds(&[("main", 0.2)]);
    // Only main calls the recursion, as the counts show.
    folder.record("./deep 1000").expect_seconds(&[("main", 0.2)]);
    let cut = folder.record("--engine none ./deep 1000");
    cut.expect_seconds(&[("descend", 0.2)]);
    assert_near(cut.number("truncated_seconds"), 0.2, 0.06);
    let text = folder.run("arcprof report").out;
    assert_says(&text, "could not be followed to their start");
    assert_says(&text, "raising kernel.perf_event_max_stack");
    folder.build("deep", "-mfentry").record("--engine none ./deep 1000");
    assert_says(&folder.run("arcprof report").out, "Build with -fno-omit-frame-pointer");
}

#[test]
fn counting_has_a_row_of_its_own() {
    needs_root();
    let folder = folder();
    for flags in ["", "-static"] {
        folder.build("calls", flags);
        for (engine, calls) in [("inline", 100_000_000), ("uprobe", 400_000), ("none", 30_000_000)]
        {
            let report = folder.record(&format!("--engine {engine} ./calls {calls}"));
            // A recorder that gets no CPU loses samples, which says nothing of how the others are sorted.
            let sampled = report.number("cpu_seconds") - report.number("unsampled_seconds");
            let overhead = report.number("overhead_seconds");
            assert!(overhead > 0.2 * sampled, "{engine} {flags}: {overhead} s of {sampled}");
            let is_counter =
                |row: &&serde_json::Value| row["name"].as_str().unwrap().contains("mcount");
            assert_eq!(report.rows("functions").find(is_counter), None);
            assert_says(&folder.run("arcprof report").out, "[counting calls]");
        }
    }
}

#[test]
fn root_sees_system_time() {
    needs_root();
    let report =
        arcprof_testkit::undisturbed(|| folder().build("system_time", "").record("./system_time"));
    report.expect_seconds(&[("reader", 0.3)]);
    assert_near(report.number("system_seconds"), 0.3, 0.07);
}

#[test]
fn root_sees_threads_shorter_than_a_period() {
    needs_root();
    let report = folder().build("short_threads", "").record("./short_threads");
    let cpu: f64 = report.out.trim().parse().unwrap();
    report.expect_calls(&[("task", 2000)]);
    assert_near(report.number("cpu_seconds"), cpu, cpu / 10.0);
    assert!(report.seconds("task", "self_seconds") > cpu / 2.0);
    assert_eq!(report.json["lost"]["samples"], 0);
}

#[test]
fn a_thread_that_executes_a_program_has_its_time_once() {
    needs_root();
    let folder = folder();
    folder.build("puppet", "").build("caller_share", "");
    folder.write("orders", "leave\nspin 40\nexec ./caller_share\n");
    for engine in ENGINES {
        let report = folder.record(&format!("--engine {engine} ./puppet < orders"));
        report.expect_seconds(&[("burn", 0.4), ("bulk", 0.4)]);
        assert_near(report.number("cpu_seconds"), 0.8, 0.15);
    }
}

#[test]
fn a_shifted_clock_loses_no_sample() {
    needs_root();
    let folder = folder();
    folder.build("caller_share", "");
    for shift in [-5, 100_000] {
        folder.run(&format!(
            "unshare --time --monotonic {shift} arcprof record -o run.arcprof ./caller_share"
        ));
        folder.report("run.arcprof").expect_seconds(&[("bulk", 0.4)]);
    }
}

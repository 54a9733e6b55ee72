//! Many arcs and many threads, and what happens past the limits.

use crate::support::*;

#[test]
fn each_engine_holds_a_million_arcs() {
    needs_root();
    let folder = folder();
    folder.build_many(1000, 1000);
    for engine in ENGINES {
        let report = folder.record(&format!("--engine {engine} --no-gmon ./many"));
        report.expect_calls(&[("f0", 1000), ("f999", 1000)]);
        assert_eq!(report.json["calls"], 1_000_000 + 1000 + 1);
    }
}

#[test]
fn calls_that_find_no_room_are_reported_as_lost() {
    needs_root();
    let folder = folder();
    // The limit on file size also limits the inline engine's memory.
    for (functions, limit, engine) in
        [(300, "--fsize=4000000", "inline"), (2200, "--fsize=unlimited", "uprobe")]
    {
        folder.build_many(functions, 1000);
        let ran = folder.run(&format!(
            "prlimit {limit} arcprof record -o run.arcprof --no-gmon --engine {engine} ./many"
        ));
        assert_says(&ran.err, "some were NOT counted");
        let report = folder.report("run.arcprof");
        let lost = report.json["lost"]["calls"].as_u64().unwrap();
        assert!(lost > 0);
        assert_eq!(report.json["calls"].as_u64().unwrap() + lost, functions as u64 * 1001 + 1);
    }
}

#[test]
fn threads_past_the_last_row_are_still_counted() {
    let folder = folder();
    let report = folder.build("many_threads", "").record("./many_threads 5000");
    report.expect_calls(&[("task", 5000), ("step", 5000 * 5001 / 2)]);
    folder.report("--thread t4000 run.arcprof").expect_calls(&[("step", 4000)]);
    let late = folder.report("--thread t4999 run.arcprof");
    assert!(late.json["calls"].is_null());
    assert_says(&late.notes(), "known only by process");
}

#[test]
fn samples_that_are_lost_are_reported() {
    let folder = folder();
    folder.build("caller_share", "");
    // While arcprof is stopped, nobody empties the rings.
    let script = "kill -STOP $PPID; ./caller_share; kill -CONT $PPID";
    let report = folder.record(&format!("--engine none -F 10000 sh -c '{script}'"));
    assert!(report.json["lost"]["samples"].as_u64().unwrap() > 0);
    assert!(report.number("cpu_seconds") > 0.39);
    assert_says(&folder.run("arcprof report").out, "too slow to read");
}

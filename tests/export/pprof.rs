//! By `go tool pprof`.

use std::collections::BTreeMap;

use super::*;

/// What pprof prints for `out`.
fn pprof(folder: &Folder, options: &str) -> Option<String> {
    let ran = folder.run(&format!("{} -nodefraction=0 {options} out", conda_tool("pprof")?));
    assert!(!ran.err.contains("symboliz"), "{}", ran.err);
    Some(ran.out)
}

/// Each function's flat and cumulative value.
fn top(folder: &Folder, options: &str) -> Option<BTreeMap<String, [f64; 2]>> {
    let row = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let number = |at: usize| words.get(at)?.trim_end_matches("ns").parse().ok();
        Some((words.get(5..)?.join(" "), [number(0)?, number(3)?]))
    };
    Some(pprof(folder, &format!("-top {options}"))?.lines().filter_map(row).collect())
}

#[test]
fn pprof_shows_the_reports_times_and_calls() {
    let (folder, report) = exported("recursion", "pprof");
    folder.run("rm recursion");
    let Some(times) = top(&folder, "-unit=ns") else { return };
    for name in ["main", "even", "odd", "bottom", "tail"] {
        assert_near(times[name][0] / 1e9, report.seconds(name, "self_seconds"), 1e-6);
        assert_near(times[name][1] / 1e9, report.seconds(name, "total_seconds"), 1e-6);
    }
    let all: f64 = times.values().map(|time| time[0] / 1e9).sum();
    assert_near(all, report.number("cpu_seconds"), 1e-6);

    let calls = top(&folder, "-sample_index=calls").unwrap();
    assert_eq!(
        ["even", "odd", "fib", "tail"].map(|name| calls[name][0]),
        [1020.0, 1000.0, 21891.0, 1.0]
    );
}

#[test]
fn pprof_shows_inlined_code_and_source_lines() {
    let (folder, _) = exported("parts", "pprof");
    let Some(times) = top(&folder, "-unit=ns") else { return };
    assert_near(times["kernel (inline)"][1] / 1e9, 0.2, 0.06);
    assert_says(&pprof(&folder, "-list=kernel").unwrap(), "SPIN(");
}

#[test]
fn pprof_tells_threads_apart_by_their_labels() {
    let folder = folder();
    let report = folder.build("calls", "").record("./calls 1000 3");
    folder.run("arcprof export --format pprof > out");
    let tid = &report.rows("threads").find(|row| row["calls"] == 1001).unwrap()["tid"];
    let Some(calls) = top(&folder, &format!("-sample_index=calls -tagfocus='tid=^{tid}$'")) else {
        return;
    };
    assert_eq!(calls["leaf"][0], 1000.0);
}

#[test]
fn pprof_has_waits_as_sample_types_and_starts_with_the_metric() {
    needs_root();
    let folder = folder();
    let report = folder.build("burst", "").record("--waits ./burst");
    folder.run("arcprof export --format pprof --metric wait -o out");
    let Some(waits) = top(&folder, "-unit=ns") else { return };
    assert_near(waits["rest"][1] / 1e9, report.seconds("rest", "wait_seconds"), 1e-6);
    let wall = top(&folder, "-unit=ns -sample_index=wall").unwrap()["main"][1] / 1e9;
    assert_near(
        wall,
        report.seconds("main", "wait_seconds") + report.seconds("main", "total_seconds"),
        1e-6,
    );
}

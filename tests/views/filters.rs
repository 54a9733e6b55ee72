//! The options that every view shares.

use arcprof_testkit::Report;

use crate::support::*;

fn names(report: &Report) -> Vec<&str> {
    report.rows("functions").filter_map(|row| row["name"].as_str()).collect()
}

#[test]
fn a_filter_chooses_rows_and_changes_no_figure() {
    let folder = folder();
    let whole = folder.build("caller_share", "").record("./caller_share");
    let some = folder.report("--function 'b*k' --function probe");
    assert_eq!(names(&some), ["bulk", "probe"]);
    assert_eq!(some.function("bulk"), whole.function("bulk"));
    assert_eq!(some.arc("probe", "scan")["calls"], 99);
    assert_eq!(names(&folder.report("--top 1")), ["scan"]);

    let libc = folder.report("--module libc");
    assert!(names(&libc).contains(&"__libc_start_main"));
    assert!(libc.rows("functions").all(|row| row["module"] == "libc.so.6"));
}

#[test]
fn a_filter_that_matches_nothing_is_an_error() {
    let folder = folder();
    folder.build("calls", "").record("./calls 5");
    for (filter, words) in [
        ("--function lea", "no function lea"),
        ("--module libz", "no module libz It has calls"),
        ("--thread none", "no such process or thread"),
    ] {
        let ran = folder.attempt(&format!("arcprof report {filter}"));
        assert_eq!((ran.status, &*ran.out), (1, ""));
        assert_says(&ran.err, words);
    }
}

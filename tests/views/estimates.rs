//! A gmon file has no stacks, and every view says what that means for callers' times.

use super::browser::in_browsers;
use super::{entry, json};
use crate::support::*;

#[test]
fn callers_share_by_their_calls_and_every_view_marks_that_as_an_estimate() {
    let folder = folder();
    folder
        .build("caller_share", "")
        .run("./caller_share && arcprof merge -o old --exe caller_share gmon.out");
    let report = folder.report("old");
    assert_eq!([&report.json["estimated"], &report.json["calls_exact"]], [true, false]);
    // bulk causes all of scan's time, but makes only one of its 100 calls.
    let scan = report.seconds("scan", "self_seconds");
    assert!(scan > 0.1);
    assert_near(report.seconds("bulk", "total_seconds"), 0.01 * scan, 1e-6);
    assert_near(report.seconds("main", "total_seconds"), scan, 1e-6);
    assert!(report.function("main")["calls"].is_null());
    let probe = &json(&folder, "annotate probe old")["functions"][0];
    let site = &entry(&probe["lines"], "text", "scan(0)")["calls"][0];
    assert_near(site["seconds"].as_f64().unwrap(), 0.99 * scan, 1e-6);

    folder.record("--no-gmon ./caller_share");
    assert_eq!(json(&folder, "diff old run.arcprof")["estimated"], true);
    for (view, mark) in [
        ("report", "~0."),
        ("report run.arcprof", "~0."),
        ("report --format dot", "total ~0."),
        ("report --format flamegraph", "probe: ~0."),
        ("annotate probe", "total ~0."),
        ("diff run.arcprof", "~+0."),
    ] {
        let text = folder.run(&format!("arcprof {view} old")).out;
        assert_says(&text, mark);
        assert_says(&text, "Times marked ~ are estimates");
    }

    folder.run("arcprof report -o page.html old");
    in_browsers(&folder, "page.html", |page| {
        assert_says(&page.text("#warnings"), "Times marked ~ are estimates");
        let caller = &page.texts("#callers tbody tr")[0];
        assert!(caller.starts_with('~') && caller.ends_with("99 probe"), "{caller}");
    });
}

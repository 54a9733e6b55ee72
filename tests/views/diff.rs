//! `arcprof diff`.

use serde_json::json;

use super::{entry, json};
use crate::support::*;

fn record(folder: &Folder, name: &str, arguments: &str) {
    folder.run(&format!("arcprof record -o {name} {arguments}"));
}

#[test]
fn functions_are_matched_by_name_in_another_build_of_another_name() {
    let folder = folder();
    record(folder.build("workloads", ""), "old", "./workloads 1000 10");
    // The compiler may give a function such a suffix in one build and not in the next.
    folder
        .build("workloads", "-DEXTRA")
        .run("objcopy --redefine-sym step=step.isra.0 workloads renamed");
    record(&folder, "new", "./renamed 3000 50");

    let functions = &json(&folder, "diff old new")["functions"];
    let calls = |name| &entry(functions, "name", name)["calls"];
    assert_eq!(calls("step"), &json!({"old": 1000, "new": 3000, "change": 2000}));
    assert_eq!(calls("extra"), &json!({"old": 0, "new": 3, "change": 3}));
    assert_eq!(calls("steady")["change"], 0);
    assert_eq!(
        (&functions[0]["name"], &functions[0]["self_seconds"]["within_error"]),
        (&"grows".into(), &false.into())
    );
    assert_near(functions[0]["self_seconds"]["change"].as_f64().unwrap(), 0.4, 0.1);
    assert_eq!(entry(functions, "name", "steady")["self_seconds"]["within_error"], true);

    let text = folder.run("arcprof diff old new").out;
    assert_says(&text, "1,000 3,000 +2,000 +200.0% step 1,000 3,000 +2,000 +200.0% <- main");
    let row = |name| text.lines().find(|line| line.ends_with(name)).unwrap();
    assert!(row("steady").contains('(') && !row("grows").contains('('), "{text}");
    assert_says(&folder.run("arcprof diff new old").out, "3 0 -3 -100.0% extra (gone)");
}

#[test]
fn the_check_fails_only_when_calls_grow_past_the_limit() {
    let folder = folder();
    folder.build("calls", "");
    for (name, calls) in [("old", 1000), ("same", 1000), ("new", 1050)] {
        record(&folder, name, &format!("./calls {calls}"));
    }
    for (arguments, status) in [
        ("old same --fail-on-calls 0", 0),
        ("new old --fail-on-calls 0", 0),
        ("old new --fail-on-calls 5", 0),
        ("old new --fail-on-calls 4.9%", 3),
        ("old new --fail-on-calls 1 --allow-calls 50", 0),
        ("old new --fail-on-calls 1 --allow-calls 49", 3),
        ("old new --fail-on-calls 1 --function loop", 0),
        ("old new --fail-on-calls 1 --function lief", 1),
        ("old new --fail-on-calls nan", 2),
        ("old new", 0),
    ] {
        assert_eq!(
            folder.attempt(&format!("arcprof diff {arguments}")).status,
            status,
            "{arguments}"
        );
    }
    let ran = folder
        .attempt("{ arcprof diff old new --fail-on-calls 1 --top 1; echo status $? >&2; } | true");
    assert_says(&ran.err, "leaf: 1,000 -> 1,050 (+5.0%) status 3");
}

#[test]
fn a_function_that_was_not_called_before_fails_any_percentage() {
    let folder = folder();
    record(folder.build("calls", ""), "old", "./calls 0");
    record(&folder, "new", "./calls 1");
    let ran = folder.attempt("arcprof diff old new --fail-on-calls 1000 --format json");
    let report: serde_json::Value = serde_json::from_str(&ran.out).unwrap();
    assert_eq!((ran.status, &report["regressions"]), (3, &json!(["leaf"])));
}

#[test]
fn calls_that_were_not_counted_are_no_change_and_pass_no_check() {
    let folder = folder();
    record(folder.build("calls", ""), "old", "./calls 1000");
    record(&folder, "new", "--engine none ./calls 2000");
    let report = json(&folder, "diff old new");
    assert_eq!(
        entry(&report["functions"], "name", "leaf")["calls"],
        json!({"old": 1000, "new": null, "change": null})
    );
    let ran = folder.attempt("arcprof diff old new --fail-on-calls 5");
    assert_eq!(ran.status, 1);
    assert_says(&ran.err, "the new profile did not count them");
}

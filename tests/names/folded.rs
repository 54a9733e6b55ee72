//! Functions that the linker has folded into one keep every name.

use std::collections::BTreeSet;

use crate::support::*;

fn with_twins() -> Folder {
    let folder = folder();
    folder.run(
        "gcc -O2 -ffunction-sections -fuse-ld=lld -Wl,--icf=all,--build-id src/twins.c -o twins",
    );
    folder
}

/// Asserts that either name finds one row, which has both names and all the calls.
#[track_caller]
fn expect_one_row(folder: &Folder, profile: &str) {
    for name in ["leaf", "twin"] {
        let report = folder.report(&format!("--function {name} {profile}"));
        let [row] = Vec::from_iter(report.rows("functions"))[..] else { panic!("{}", report.json) };
        let symbols = row["aliases"].as_array().unwrap().iter().chain([&row["symbol"]]);
        let symbols = BTreeSet::from_iter(symbols.map(|symbol| symbol.as_str().unwrap()));
        assert_eq!((symbols, row["calls"].as_u64()), (["leaf", "twin"].into(), Some(600)));
    }
}

#[test]
fn either_name_finds_a_folded_function_and_its_row_shows_both() {
    let folder = with_twins();
    let report = folder.record("--count-in twins ./twins");
    expect_one_row(&folder, "run.arcprof");
    assert_eq!(report.function("caller")["aliases"], serde_json::json!([]));

    let text = folder.run("arcprof report run.arcprof").out;
    assert!(text.contains("leaf (or twin)") || text.contains("twin (or leaf)"), "{text}");
    assert_says(&text, "folded identical code");
    for name in ["leaf", "twin"] {
        folder.report(&format!("--hide {name} run.arcprof")).expect_absent(&["leaf", "twin"]);
    }
}

#[test]
fn either_name_chooses_a_folded_function_to_count_or_time() {
    needs_root();
    let folder = with_twins();
    for options in ["--count leaf", "--count twin", "--latency leaf", "--latency twin"] {
        folder.record(&format!("{options} ./twins"));
        expect_one_row(&folder, "run.arcprof");
    }
}

#[test]
fn symbolize_adds_every_name_of_a_folded_function() {
    let folder = with_twins();
    folder.run("strip -o stripped twins && mkdir kept && mv twins kept");
    folder.record("--count-in stripped ./stripped").expect_absent(&["leaf", "twin"]);
    folder.run("arcprof symbolize --debug-file kept/twins run.arcprof");
    expect_one_row(&folder, "run.arcprof");
}

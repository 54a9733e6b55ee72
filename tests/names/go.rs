//! A Go program has its names, stripped or not.

use super::sectionless::drop_section_headers;
use super::with_go;
use crate::support::*;

/// Nearly all its time is in `main.leaf`.
const SOURCE: &str = "package main
var sink int
//go:noinline
func leaf(turns int) { for i := 0; i < turns; i++ { sink += i } }
func main() { for i := 0; i < 200; i++ { leaf(1000000) } }
";

/// Asserts that the program's time is in a function of the right name, which starts where `nm` says.
#[track_caller]
fn expect_leaf(folder: &Folder, symbols: &str) -> Report {
    let report = folder.record("./work");
    let start = symbols.lines().find_map(|line| line.strip_suffix(" T main.leaf")).unwrap();
    assert_eq!(report.function("main.leaf")["address"], u64::from_str_radix(start, 16).unwrap());
    assert!(report.seconds("main.leaf", "self_seconds") > 0.3 * report.number("cpu_seconds"));
    report
}

#[test]
fn a_go_program_has_its_names_and_is_never_told_to_keep_its_symbols() {
    let Some(go) = conda_tool("go") else { return };
    let folder = with_go(&go, SOURCE, "");
    let symbols = folder.run("nm work").out;
    let expect_names = || {
        let notes = expect_leaf(&folder, &symbols).notes();
        assert_says(&notes, "work is written in Go");
        assert!(!notes.contains("stripped"), "{notes}");
    };
    expect_names();
    let notes = folder.record("--count-in work ./work").notes();
    assert!(notes.contains("written in Go") && !notes.contains("stripped"), "{notes}");
    folder.run("strip work");
    expect_names();
    drop_section_headers(&folder, "work");
    expect_names();
}

#[test]
fn a_stripped_go_program_that_is_position_independent_has_its_names() {
    let Some(go) = conda_tool("go") else { return };
    let folder = with_go(&go, SOURCE, "-buildmode=pie");
    let symbols = folder.run("nm work").out;
    expect_leaf(folder.also("strip work"), &symbols);
}

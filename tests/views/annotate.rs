//! `arcprof annotate`.

use serde_json::Value;

use super::{entry, json};
use crate::support::*;

fn leaf_calls<'a>(function: &'a Value, words: &str) -> &'a Value {
    entry(&entry(&function["lines"], "text", words)["calls"], "callee", "leaf")
}

/// Builds and records a copy of `sites.c` that is in the folder.
fn record_copy(folder: &Folder) {
    folder.run("gcc -O2 -g -pg -Isrc sites.c -o sites");
    folder.record("./sites 100");
}

#[test]
fn each_line_has_its_exact_calls_and_its_time_with_inlining() {
    let folder = folder();
    for compiler in ["gcc -O2", "gcc -O0", "clang-19 -O2"] {
        folder.run(&format!("{compiler} -g -pg src/sites.c -o sites"));
        folder.record("./sites 100");
        let first = &json(&folder, "annotate first")["functions"][0];
        assert_eq!(leaf_calls(first, "1 time, in first")["calls"], 100, "{compiler}");
        let through = leaf_calls(first, "2 times, through twice");
        assert_eq!((&through["calls"], &through["through"]), (&200.into(), &"twice".into()));
        assert_eq!(leaf_calls(first, "4 again, in twice")["calls"], 100, "{compiler}");

        let twice = &json(&folder, "annotate twice")["functions"][0];
        for line in ["4 times, in twice", "4 again, in twice"] {
            assert_eq!(leaf_calls(twice, line)["calls"], 400, "{compiler}");
        }

        let seconds =
            |words, field| entry(&first["lines"], "text", words)[field as &str].as_f64().unwrap();
        assert_near(seconds("SPIN(20)", "self_seconds"), 0.2, 0.06);
        assert_near(seconds("SPIN(10)", "self_seconds"), 0.1, 0.045);
        assert_near(seconds("  rest();", "total_seconds"), 0.1, 0.045);
        let lines = first["lines"].as_array().unwrap().iter();
        let sum = lines.map(|line| line["self_seconds"].as_f64().unwrap()).sum();
        assert_near(sum, first["self_seconds"].as_f64().unwrap(), 1e-9);
    }
}

#[test]
fn source_as_windows_saves_it_reads_the_same() {
    let folder = folder();
    folder.run("cp src/sites.c .");
    record_copy(&folder);
    let clean = folder.run("arcprof annotate first -C 99").out;
    assert_says(&clean, "14 leaf(); /* 1 time, in first */ 100 -> leaf");

    let text = std::fs::read_to_string(folder.path("sites.c")).unwrap();
    folder.write("sites.c", format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n")));
    folder.run("touch -r sites sites.c");
    assert_eq!(folder.run("arcprof annotate first -C 99").out, clean);

    folder.write("sites.c", [b"/* caf\xe9 \x1b[2J */", text.as_bytes()].concat());
    let latin = folder.run("arcprof annotate first -C 99").out;
    assert_says(&latin, "14 leaf(); /* 1 time, in first */ 100 -> leaf");
    assert!(!latin.contains('\x1b'));
}

#[test]
fn source_that_may_not_be_what_ran_is_said_to_be_so() {
    let folder = folder();
    folder.run("cp src/sites.c . && touch -d '-1 minute' sites.c");
    record_copy(&folder);
    let after = |change: &str| folder.run(&format!("{change} && arcprof annotate first")).out;
    assert!(!after("true").contains("Warning"));
    assert_says(&after("touch sites.c"), "The source is newer than the binary");
    assert!(!after("gcc -O2 -g -pg -Isrc sites.c -o sites").contains("Warning"));
    assert_says(&after("rm sites"), "The source is newer than the recording");
    let rebuilt = after("touch -d '-1 minute' sites.c && gcc -O1 -pg -Isrc sites.c -o sites");
    assert_says(&rebuilt, "The binary has been rebuilt");

    let missing = after("mkdir moved && mv sites.c moved && mkfifo sites.c");
    assert_says(&missing, "The source is missing");
    assert_says(&missing, "14 100 -> leaf");
    assert_says(&folder.run("arcprof annotate first -I moved").out, "1 time, in first");
}

#[test]
fn a_build_without_lines_is_told_what_it_needs() {
    let folder = folder();
    folder.build("calls", "-g0").record("./calls 5");
    assert_says(&folder.run("arcprof annotate leaf").out, "Build it with -g");
    assert_says(&folder.attempt("arcprof annotate lief").err, "no function lief");
}

#[test]
fn a_method_is_found_without_its_class_and_its_types() {
    let folder = folder();
    folder.run("g++ -std=c++20 -O0 -g -pg src/shapes.cpp -o shapes");
    folder.record("./shapes");
    let found = json(&folder, "annotate resume");
    assert_says(found["functions"][0]["name"].as_str().unwrap(), "promise_type>::resume() const");
}

//! `--focus`, `--hide` and the call tree, and what makes a report readable.

use std::collections::BTreeSet;

use super::*;
use crate::support::*;

/// The words of the first row of a table that ends in this name.
#[track_caller]
fn row<'a>(text: &'a str, name: &str) -> Vec<&'a str> {
    let rows = text
        .lines()
        .filter(|line| line.contains('%'))
        .map(|line| Vec::from_iter(line.split_whitespace()));
    rows.into_iter()
        .find(|row| row.last() == Some(&name))
        .unwrap_or_else(|| panic!("no {name} in {text}"))
}

#[test]
fn a_focus_keeps_the_time_under_a_function_and_every_count() {
    let folder = folder();
    folder.build("two_commands", "").record("./two_commands");
    let report = folder.report("--focus set run.arcprof");
    report
        .expect_seconds(&[("find", 0.3), ("store", 0.1)])
        .expect_calls(&[("get", 10), ("find", 20)]);
    assert_eq!(report.seconds("get", "total_seconds"), 0.0);
    assert_says(&report.notes(), "Counts of calls stay those of the whole run");

    let text = folder.run("arcprof report --focus set run.arcprof").out;
    assert_eq!(row(&text, "find")[4..6], ["20", "-"], "a part of the time is no time per call");
    let tree = folder.run("arcprof report --format tree --focus set run.arcprof").out;
    let columns = ["set", "lookup", "find", "store"].map(|name| {
        let (number, line) = tree
            .lines()
            .enumerate()
            .find(|(_, line)| line.ends_with(&format!("  {name}")))
            .unwrap();
        (number, line.len() - name.len())
    });
    assert!(columns.is_sorted_by_key(|(number, _)| number) && !tree.contains("main"), "{tree}");
    assert_eq!(columns.map(|(_, column)| column - columns[0].1), [0, 2, 4, 2]);
    assert_eq!(row(&tree, "set")[0], "100.0%");

    let folded =
        folder.run("arcprof export --format folded --focus get --hide find run.arcprof").out;
    assert!(folded.contains("main;get;lookup ") && !folded.contains("set"), "{folded}");
    for (arguments, words) in [
        ("--focus absent run.arcprof", "--focus absent matches no function"),
        ("--hide absent run.arcprof", "--hide absent matches no function"),
        ("--focus set --exe two_commands gmon.out", "needs stacks"),
    ] {
        assert_says(&folder.attempt(&format!("arcprof report {arguments}")).err, words);
    }
}

#[test]
fn a_cpp_program_can_be_read_in_80_columns() {
    let folder = folder();
    let whole = folder.also("g++ -O0 -g -pg -pthread src/shop.cpp -o shop").record("./shop");
    let text = folder.run("COLUMNS=80 arcprof report --all run.arcprof").out;
    assert_says(&text, "--hide 'std::*'");
    let flat = text.split("Flat profile").nth(1).unwrap().split("\n\n").next().unwrap();
    let start = flat.lines().nth(1).unwrap().find("function").unwrap();
    let labels = Vec::from_iter(
        flat.lines().skip(2).map(|line| String::from_iter(line.chars().skip(start))),
    );
    assert!(labels.len() > 500 && flat.lines().all(|line| line.chars().count() <= 80));
    assert_eq!(BTreeSet::from_iter(&labels).len(), labels.len());
    // Whether there is room for the arguments' mark depends on how wide the figures are.
    assert_says(&flat.replace("<…>", ""), "_Executor::_M_dfs");
    assert!(!flat.contains("…::operator"), "{flat}");

    let own = folder.report("--hide 'std::*' --hide '__gnu_cxx::*' run.arcprof");
    assert!(own.rows("functions").all(|row| !row["symbol"].as_str().unwrap().starts_with("_ZNSt")));
    let rank = whole.seconds("shop::rank(int)", "total_seconds");
    assert_near(own.seconds("shop::rank(int)", "total_seconds"), rank, 1e-9);
    assert_near(own.seconds("shop::rank(int)", "self_seconds"), rank, 0.01 + rank / 5.0);
    own.expect_calls(&[("shop::parse(int)", 1), ("shop::index(int)", 1), ("shop::rank(int)", 1)]);
}

#[test]
fn shares_leave_out_the_time_spent_counting() {
    let folder = folder();
    let report = folder.build("calls", "").record("./calls 100000000");
    assert!(report.number("overhead_seconds") > 0.2 * report.number("cpu_seconds"));
    let text = folder.run("arcprof report --format tree run.arcprof").out;
    let share: f64 = row(&text, "main")[0].trim_end_matches('%').parse().unwrap();
    let program = report.number("cpu_seconds") - report.number("overhead_seconds");
    assert_near(share, 100.0 * report.seconds("main", "total_seconds") / program, 0.1);
}

#[test]
fn a_child_is_told_from_its_parent_and_is_not_in_its_time_per_call() {
    let folder = folder();
    let report = folder.build("helper_child", "").record("./helper_child");
    report.expect_seconds(&[("delegate", 0.25)]);
    let (child, parent) = (&report.json["threads"][0], &report.json["threads"][1]);
    assert_eq!((&child["parent_pid"], &parent["parent_pid"]), (&parent["pid"], &Value::Null));
    let text = folder.run("arcprof report run.arcprof").out;
    assert_near(row(&text, "delegate")[5].parse().unwrap(), 50.0, 25.0);
    let split = folder.run("arcprof report --split process run.arcprof").out;
    assert_says(
        &split,
        &format!("Process {} (helper_child), child of {}", child["pid"], parent["pid"]),
    );

    folder.build("calls", "").run("arcprof record -o other.arcprof ./calls 1");
    assert_says(&folder.run("arcprof report .").out, "Profile of 2 programs: calls, helper_child");
}

#[test]
fn several_runs_a_side_take_the_error_from_their_spread() {
    let folder = folder();
    folder.write(
        "work.c",
        "#include \"src/known.h\"
         #include <stdlib.h>
         KEEP void moody(int units) { SPIN(units); }
         KEEP void grows(int units) { SPIN(units); }
         int main(void) { moody(atoi(getenv(\"MOODY\"))); grows(atoi(getenv(\"GROWS\"))); }",
    );
    folder.run("gcc -O2 -pg work.c -o work && mkdir old new");
    for (side, moods, grows) in [("old", [1, 2, 10], 2), ("new", [1, 15, 16], 10)] {
        for mood in moods {
            folder.run(&format!(
                "MOODY={mood} GROWS={grows} arcprof record -o {side}/{mood}.arcprof ./work"
            ));
        }
    }
    let diff = json(&folder, "diff old new");
    let [moody, grows] = ["moody", "grows"].map(|name| entry(&diff["functions"], "name", name));
    assert_eq!([moody, grows].map(|row| &row["total_seconds"]["within_error"]), [true, false]);
    assert_near(grows["total_share"]["old"].as_f64().unwrap(), 6.0 / 19.0, 0.1);
    let text = folder.run("arcprof diff --shares old new").out;
    assert_says(
        &text,
        "Share of the time: a change in parentheses is within the spread of the runs",
    );
}

#[test]
fn gprof_gives_none_of_the_time_in_focus_to_a_caller_outside_it() {
    let folder = folder();
    folder.build("two_commands", "").record("./two_commands");
    folder.run("arcprof export --format gmon --focus set -o focused run.arcprof");
    for command in
        ["arcprof gprof -b -q --focus set run.arcprof", "gprof -b -q two_commands focused"]
    {
        let text = folder.run(command).out;
        let share = |name| {
            let entry = text.lines().find(|line| line.starts_with('[') && line.contains(name));
            entry.map_or(0.0, |line| line.split_whitespace().nth(1).unwrap().parse().unwrap())
        };
        assert!(share(" set ") > 99.0 && share(" get ") == 0.0, "{text}");
    }
}

#[test]
fn a_focus_says_that_it_does_not_narrow_latencies() {
    let folder = folder();
    folder.build("two_commands", "").record("--latency find ./two_commands");
    assert_says(&folder.report("--focus set run.arcprof").notes(), "and so do latencies");
}

#[test]
fn a_mistyped_value_beside_a_right_one_is_named() {
    let folder = folder();
    folder.build("two_commands", "").record("./two_commands");
    for (option, right) in [
        ("--focus", "set"),
        ("--hide", "set"),
        ("--function", "set"),
        ("--module", "two_commands"),
        ("--process", "two_commands"),
        ("--thread", "two_commands"),
    ] {
        let options = format!("{option} {right} {option} gte run.arcprof");
        let compared = folder.run(&format!("arcprof diff {options} run.arcprof")).out;
        for text in [folder.report(&options).notes(), compared] {
            assert_says(&text, &format!("{option} gte matches no"));
            assert!(!text.contains(&format!("{right} matches no")), "{text}");
        }
    }
}

#[test]
fn inlined_code_in_a_hidden_function_is_annotated_once() {
    let folder = folder();
    folder.build("inlined", "").record("./inlined");
    let annotated = json(&folder, "annotate --hide holder hot");
    assert_eq!(annotated["functions"].as_array().unwrap().len(), 1, "{annotated}");
}

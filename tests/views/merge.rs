//! `arcprof merge`.

use crate::support::*;

#[test]
fn a_merge_reports_as_its_files_do_in_any_order() {
    let folder = folder();
    folder.build("calls", "").build("fork_workers", "");
    for (name, command) in [("a", "calls 1000 2"), ("b", "fork_workers"), ("c", "calls 30")] {
        folder.run(&format!("arcprof record -o {name} ./{command}"));
    }
    let ran = folder.run(
        "arcprof merge -o abc a b c && arcprof merge -o /dev/stdout c a b > cab && cmp abc cab",
    );
    assert_eq!(ran.err, "");
    let sum = folder.report("--split thread abc");
    sum.expect_calls(&[("leaf", 2030), ("crunch", 30)]);
    assert_eq!(sum.json, folder.report("--split thread a b c").json);

    folder.run("arcprof merge -o b c b && arcprof merge -o b b a");
    assert_eq!(folder.report("b").function("leaf")["calls"], 2030);
}

#[test]
fn different_builds_of_one_program_are_kept_apart() {
    let folder = folder();
    folder
        .build("calls", "")
        .run("arcprof record -o a ./calls 10 && arcprof record -o b ./calls 20");
    folder
        .build("calls", "-O1")
        .run("arcprof record -o c ./calls 400 && arcprof merge -o sum a b c");
    let sum = folder.report("sum");
    let leaves: Vec<_> = sum.rows("functions").filter(|row| row["name"] == "leaf").collect();
    let mut calls: Vec<_> = leaves.iter().map(|row| row["calls"].as_u64().unwrap()).collect();
    calls.sort();
    assert_eq!(calls, [30, 400]);

    let text = folder.run("arcprof report --wide sum").out;
    assert_says(&text, "2 different builds of calls ran");
    let build = folder.run("readelf -n calls | sed -n 's/.*Build ID: //p'").out;
    assert_says(&text, &format!("leaf (calls@{}+0x", &build[..8]));
    assert!(leaves.into_iter().any(|row| row["build_id"] == build.trim()));
}

#[test]
fn a_bad_file_leaves_the_sum_as_it_was() {
    let folder = folder();
    folder.build("calls", "").record("./calls 5");
    folder.run("cp run.arcprof sum && head -c 100 sum > torn");
    let ran = folder.attempt("arcprof merge -o sum run.arcprof torn");
    assert_eq!(ran.status, 1);
    assert_says(&ran.err, "cannot read torn");
    assert_eq!(folder.run("cmp sum run.arcprof && find . -name '.arcprof-*'").out, "");
}

#[test]
fn a_recording_that_is_added_twice_is_pointed_out() {
    let folder = folder();
    folder.build("calls", "").record("./calls 5");
    let merge = || folder.run("arcprof merge -o sum.arcprof *.arcprof").err;
    assert_eq!(merge(), "");
    assert_says(&merge(), "./calls 5 is in the sum more than once");
    assert_says(&folder.report("sum.arcprof").notes(), "more than once");
}

#[test]
fn a_sum_with_a_run_that_counted_nothing_is_not_called_exact() {
    let folder = folder();
    folder.build("calls", "").record("./calls 5");
    folder.run(
        "arcprof record --engine none -o none ./calls 5 && arcprof merge -o sum none run.arcprof",
    );
    let sum = folder.report("sum");
    assert_eq!((sum.calls("leaf"), &sum.json["calls_exact"]), (5, &false.into()));
}

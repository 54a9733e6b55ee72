//! `diff --fail-on-instructions`.

use arcprof_testkit::Ran;

use super::*;

fn check(folder: &Folder, arguments: &str) -> Ran {
    folder.attempt(&format!("arcprof diff --fail-on-instructions {arguments}"))
}

#[test]
fn a_small_region_that_grows_fails_the_check_although_the_total_hardly_moves() {
    let folder = with_sieve("-O2");
    record(&folder, "same", "./sieve 4000");
    record(&folder, "new", "./sieve 4080");
    for (arguments, status) in [
        ("0 old same", 0),
        ("0 new old", 0),
        ("1 old new", 3),
        ("3 old new", 0),
        ("0 --region bench_other old new", 0),
        ("0 --function pick old new", 0),
        ("1 --top 1 --format markdown old new", 3),
    ] {
        let ran = check(&folder, arguments);
        assert_eq!(ran.status, status, "{arguments}: {}", ran.err);
    }
    let failed = check(&folder, "1 old new").err;
    assert_says(&failed, "in the region bench_scan");
    assert!(
        failed.contains("scan:") && !failed.contains("in all") && !failed.contains("pick"),
        "{failed}"
    );
    let changes: Value = check(&folder, "1 --format json old new").out.parse().unwrap();
    assert_eq!(changes["instruction_regressions"], serde_json::json!(["bench_scan"]));
}

#[test]
fn the_line_that_was_added_is_named_and_those_that_it_moved_are_not() {
    let folder = with_sieve("-O0");
    folder.run(
        "mkdir later && sed -e '1i /* A new first line. */' -e '/TURNS times/i sink -= 3; /* added */' \
         src/sieve.c > later/sieve.c && gcc -g -Isrc later/sieve.c -o later/sieve",
    );
    record(&folder, "new", "later/sieve 4000");
    let added = line_with(&folder, "later/sieve.c", "added");
    let functions = &json(&folder, "diff old new")["instructions"]["functions"];
    assert_eq!(functions.as_array().unwrap().len(), 1, "{functions}");
    let lines = functions[0]["lines"].as_array().unwrap();
    assert_eq!(Vec::from_iter(lines.iter().map(|line| &line["new_line"])), [added], "{functions}");
    assert_says(&check(&folder, "1 old new").err, &format!("sieve.c:{added}: 0 ->"));

    let markdown = check(&folder, "1 --format markdown old new").out;
    assert_says(&markdown, "- **Check:** FAILED");
    assert_says(&markdown, "| old | new | change | | function | |--:|--:|--:|--:|---|");
    assert_says(&markdown, &format!("`sieve.c:{added}`"));
}

#[test]
fn fewer_instructions_never_pass_where_they_may_stand_for_less_work() {
    let folder = with_sieve("-O2");
    folder.run("arcprof record -o timed ./sieve 4000");
    folder.attempt(&format!("arcprof record {OPTIONS} -o failed ./sieve 4 1"));
    folder.run("arcprof record --instructions --count-in sieve --region bench_other -o narrow ./sieve 4000");
    folder.run("arcprof record --instructions --count-in libc -o elsewhere ./sieve 40000000");
    folder.attempt(
        "arcprof record --instructions --count-in sieve --region scan_all -o idle ./sieve 4",
    );
    folder.run("mkdir two && cp old two/1.arcprof && cp old two/2.arcprof");
    for (arguments, words) in [
        ("old timed", "the new profile has no count of them"),
        ("timed old", "the old profile has no count of them"),
        ("old failed", "ended with status 1"),
        ("old narrow", "has no region bench_scan"),
        ("old elsewhere", "only one profile counted"),
        ("idle idle", "no function of --region was entered"),
        ("two old", "the same number"),
        ("--from 0s old old", "not kept by time"),
        ("--focus scan old old", "--focus needs stacks"),
    ] {
        let ran = check(&folder, &format!("50 {arguments}"));
        assert_eq!((ran.status, &*ran.out), (1, ""), "{arguments}");
        assert_says(&ran.err, words);
    }
    assert_says(
        &check(&folder, "0 narrow old").err,
        "warning: The old profile has no region bench_scan",
    );
}

//! By `callgrind_annotate`.

use super::*;

fn annotate(folder: &Folder, options: &str) -> String {
    let ran =
        folder.run(&format!("callgrind_annotate --threshold=100 --show-percs=no {options} out"));
    assert_eq!(ran.err, "");
    ran.out
}

/// The seconds and the calls on the first line that has these words.
#[track_caller]
fn costs(text: &str, words: &str) -> (f64, u64) {
    let line = text.lines().find(|line| line.contains(words)).unwrap_or_else(|| panic!("{text}"));
    let mut numbers =
        line.split_whitespace().map(|word| word.replace(',', "").parse().unwrap_or(0));
    (numbers.next().unwrap() as f64 / 1e9, numbers.next().unwrap())
}

#[test]
fn callgrind_annotate_shows_the_reports_times_with_recursion_counted_once() {
    let (folder, report) = exported("recursion", "callgrind");
    let own = annotate(&folder, "--auto=no");
    let inclusive = annotate(&folder, "--auto=no --inclusive=yes");
    assert_near(costs(&own, "PROGRAM TOTALS").0, report.number("cpu_seconds"), 1e-6);
    for (name, calls) in [("main", 1), ("even", 1020), ("odd", 1000), ("fib", 21891), ("tail", 1)] {
        let row = format!("recursion.c:{name} ");
        assert_eq!(costs(&own, &row).1, calls, "{name}");
        assert_near(costs(&own, &row).0, report.seconds(name, "self_seconds"), 1e-6);
        assert_near(costs(&inclusive, &row).0, report.seconds(name, "total_seconds"), 1e-6);
    }
}

#[test]
fn callgrind_annotate_puts_time_and_calls_beside_the_source() {
    let (folder, report) = exported("caller_share", "callgrind");
    let text = annotate(&folder, "--auto=yes");
    assert_near(costs(&text, "SPIN(units)").0, report.seconds("scan", "self_seconds"), 1e-6);
    assert_near(costs(&text, ":scan (1x)").0, 0.4, 0.05);
    assert!(costs(&text, ":scan (99x)").0 < 0.01);
}

#[test]
fn the_callers_in_a_gmon_file_get_estimates_that_say_so() {
    let folder = folder();
    folder.build("caller_share", "").run("./caller_share");
    let ran = folder.run("arcprof export --format callgrind --exe caller_share -o out");
    let text = annotate(&folder, "--auto=no --inclusive=yes");
    assert_near(costs(&text, ".c:probe ").0, 0.99 * costs(&text, ".c:scan ").0, 1e-6);
    assert_says(&text, "times are estimates");
    assert_says(&ran.err, "times are estimates");
}

#[test]
fn an_odd_name_stays_one_function() {
    let text = annotate(&exported_with_odd_name("callgrind"), "--auto=no --inclusive=yes");
    assert_near(costs(&text, &format!(":{} ", ODD_NAME.escape_default())).0, 0.4, 0.05);
}

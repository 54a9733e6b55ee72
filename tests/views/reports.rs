//! The files that a recording leaves, and their reports.

use crate::support::*;

#[test]
fn the_text_leads_with_the_facts_and_fits_the_terminal() {
    let folder = folder();
    folder.run("g++ -std=c++20 -O0 -pg src/shapes.cpp -o shapes");
    folder.build("caller_share", "").record("sh -c './shapes; ./caller_share'");
    for width in [72, 80, 120] {
        let text = folder.run(&format!("COLUMNS={width} arcprof report --all")).out;
        assert_eq!(text.lines().find(|line| line.chars().count() > width), None);
        let order = [
            "CPU time",
            "exact",
            "sampling error",
            "Overhead",
            "Lost",
            "Flat profile",
            "scan",
            "Call graph",
            "<- bulk",
            "Threads",
        ];
        // On a busy machine, a line about an unusual stretch names `scan` too.
        let mut rest = text.as_str();
        for word in order {
            rest = rest.split_once(word).unwrap_or_else(|| panic!("no {word} in order: {text}")).1;
        }
    }
    assert_says(
        &folder.run("arcprof report --all --wide").out,
        "std::__n4861::coroutine_handle<Task::promise_type>::resume() const",
    );
    assert_says(&folder.run("arcprof report --format tree --wide").out, "scan");
}

#[test]
fn the_default_name_replaces_nothing_and_report_takes_the_newest() {
    needs_root();
    let folder = folder();
    folder.build("calls", "");
    // In a new pid namespace, the program has the same pid each time.
    for calls in [1, 2] {
        folder.run(&format!("unshare --pid --fork --mount-proc arcprof record ./calls {calls}"));
    }
    folder.report("").expect_calls(&[("leaf", 2)]);
    folder.report("calls.*.arcprof").expect_calls(&[("leaf", 3)]);
}

#[test]
fn the_gmon_file_can_be_moved_or_left_out() {
    let folder = folder();
    folder.build("calls", "").record("--no-gmon ./calls 5");
    folder.record("--gmon other ./calls 6 4");
    assert!(!folder.path("gmon.out").exists());
    let rows = folder.gprof("calls other");
    assert_eq!((rows["leaf"].calls, rows["loop"].calls), (24, 4));
}

#[test]
fn a_profile_needs_no_binary() {
    let folder = folder();
    folder.build("calls", "").record("./calls 5");
    folder.run("rm calls && arcprof report -o text && grep leaf text");
    folder.report("run.arcprof").expect_calls(&[("leaf", 5)]);
}

#[test]
fn names_stay_text() {
    let folder = folder();
    folder
        .build("caller_share", "")
        .run("objcopy --redefine-sym \"scan=$(printf '\\033[2J\"é')\" caller_share");
    let ran = folder.run("name=$(printf 'a b\\033\\377'); mv caller_share \"$name\"; arcprof record -o run.arcprof \"./$name\"; arcprof report");
    assert!(!ran.out.contains('\x1b') && !ran.err.contains('\x1b'));
    folder.report("run.arcprof").expect_calls(&[("\x1b[2J\"é", 100)]);
}

#[test]
fn rust_is_demangled() {
    let folder = folder();
    let symbol = "_ZN6engine4scan17h0123456789abcdefE";
    folder
        .build("caller_share", "")
        .run(&format!("objcopy --redefine-sym scan={symbol} caller_share"));
    assert_eq!(folder.record("./caller_share").function("engine::scan")["symbol"], symbol);
}

#[test]
fn a_closed_pipe_is_no_error() {
    let folder = folder();
    folder.build_many(3000, 1);
    folder.record("./many");
    let ran = folder.run("{ arcprof report --all; echo status $? >&2; } | head -n 1");
    assert_eq!(ran.err, "status 0\n");
}

/// The sample is of `fork_workers.c`, whose first comment has the truth.
#[test]
fn format_version_1_opens_whole() {
    let sample = arcprof_testkit::root().join("tests/samples/version-1.arcprof");
    let report = folder().report(&format!("'{}'", sample.display()));
    report
        .expect_calls(&[("prepare", 10), ("crunch", 30)])
        .expect_seconds(&[("prepare", 0.1), ("crunch", 0.3)]);
    assert_eq!(report.rows("threads").count(), 4);
}

#[test]
fn without_samples_a_time_is_shown_as_unknown_and_not_as_zero() {
    let folder = folder();
    folder.build("calls", "");
    // A clock that ticks once a second hardly ever meets it.
    wait_until(|| folder.record("-F 1 ./calls 9").number("samples") == 0.0);
    assert_eq!(folder.report("run.arcprof").function("leaf")["self_seconds"], 0.0);
    let text = folder.run("arcprof report").out;
    assert_says(&text, "function - - - - 9 - leaf");
    assert_says(&text, "- 9 <- loop - - - 9 leaf");
    assert_says(&folder.run("arcprof report --format tree").out, "No sample was taken here");
    assert_says(&folder.run("arcprof annotate leaf").out, "9 calls, self -, total -");
    folder.run("arcprof report -o page.html");
    super::browser::in_browsers(&folder, "page.html", |page| {
        let shown = [page.text("#functions"), page.text("#detail"), page.text("#count")].concat();
        assert!(shown.contains("leaf") && !shown.contains("0.0"), "{shown}");
    });
}

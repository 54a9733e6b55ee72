//! Folders of profiles, and periods of time.

use super::*;

/// Runs that call `leaf` 1, 10 and 100 times, and the times before the second and the third.
fn three_runs() -> (Folder, [String; 2]) {
    let folder = folder();
    folder.build("calls", "").run("mkdir -p runs/a/b runs/.hidden");
    let record = |path: &str, calls: u32| {
        let now = folder.run("TZ=Asia/Kolkata date +%FT%T.%N%:z").out;
        folder.run(&format!("arcprof record -o runs/{path}.arcprof ./calls {calls}"));
        now.trim().to_owned()
    };
    record("one", 1);
    let times = [record("a/two", 10), record("a/b/three", 100)];
    (folder, times)
}

#[test]
fn a_folder_stands_for_each_profile_below_it_once() {
    let (folder, _) = three_runs();
    folder.run(
        "cd runs && cp one.arcprof .hidden/x.arcprof && echo > .draft.arcprof && echo > notes && \
         ln -s one.arcprof latest.arcprof && ln -s .. a/up",
    );
    folder.report("runs").expect_calls(&[("leaf", 111)]);
    folder.report("runs/a/b runs/one.arcprof").expect_calls(&[("leaf", 101)]);
    assert_says(&folder.attempt("arcprof report bin").err, "the folder bin has no .arcprof file");
    folder.run("echo > runs/a/bad.arcprof");
    assert_says(&folder.attempt("arcprof report runs").err, "cannot read runs/a/bad.arcprof");
}

#[test]
fn periods_that_meet_share_no_run_and_miss_none() {
    let (folder, [second, third]) = three_runs();
    folder.run("arcprof merge -o merged runs");
    for files in ["runs", "merged", ""] {
        let calls = |period: &str| folder.report(&format!("{period} {files}")).calls("leaf");
        assert_eq!(calls(&format!("--until {second}")), 1);
        assert_eq!(calls(&format!("--since {second} --until {third}")), 10);
        assert_eq!(calls(&format!("--since {third}")), 100);
        assert_eq!(calls("--since 1h"), 111);
    }
}

#[test]
fn a_run_that_starts_on_a_boundary_belongs_to_the_later_period() {
    let folder = folder();
    folder.build("calls", "").run("./calls 5 && touch -d 2020-02-02T02:02:02Z gmon.out");
    folder.run("arcprof report --exe calls --since 2020-02-02T02:02:02Z");
    let ran = folder.attempt("arcprof report --exe calls --until 2020-02-02T02:02:02Z");
    assert_says(&ran.err, "no run started in the period");
    assert_says(&ran.err, "The first started at 2020-02-02T02:02:02Z");
    assert_eq!(ran.status, 1);
    assert_says(&folder.attempt("arcprof report --since 1h --until 2h").err, "is not before");
    assert_eq!(folder.attempt("arcprof report --since yesterday").status, 2);
}

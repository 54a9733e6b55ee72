//! The callers of a function whose frame is larger than a sample's copy of the stack.

use super::*;

#[test]
fn each_caller_gets_its_own_share_with_or_without_frame_pointers_or_root() {
    let folder = public_folder();
    for (flags, user) in [("-pg", ""), ("-pg -mfentry", unprivileged()), ("", "")] {
        folder.run(&format!("gcc -O2 -g {flags} src/big_frame.c -o big_frame"));
        folder.run(&format!("{user} arcprof record -o run.arcprof ./big_frame 20"));
        let report = folder.report("run.arcprof");
        report.expect_seconds(&[("slurp", 0.8), ("main", 0.8), ("first", 0.6), ("second", 0.2)]);
        assert_says(&report.notes(), "the callers of slurp beyond a sample's copy");
    }
}

#[test]
fn the_counts_give_the_callers_in_a_process_that_has_ended() {
    let folder = folder();
    folder.build("big_frame", "-mfentry");
    let report = folder.record("sh -c 'for i in $(seq 20); do ./big_frame 0; done'");
    let slurp = report.seconds("slurp", "total_seconds");
    assert!(slurp > 0.1 && report.seconds("main", "total_seconds") >= slurp);
    assert!(!report.notes().contains("slurp"), "{}", report.notes());
}

#[test]
fn what_else_runs_at_the_same_depth_is_not_taken_for_a_caller() {
    let folder = folder();
    for flags in ["-mfentry", "-mfentry -DBY_POINTER"] {
        let report = folder.build("big_frame_threads", flags).record("./big_frame_threads");
        let under = |caller| report.arc(caller, "fill")["seconds"].as_f64().unwrap();
        let all = report.seconds("fill", "total_seconds");
        let shares = ["once", "thrice"].map(under);
        assert!(shares[0] + shares[1] > 0.85 * all && shares[0] < shares[1], "{shares:?} of {all}");
    }
}

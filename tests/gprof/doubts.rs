//! What is said about a gmon file that can be read, but not trusted.

use super::*;
use crate::support::*;

fn warnings(folder: &Folder, files: &str) -> String {
    folder.run(&format!("{OURS} -b {files}")).err
}

#[test]
fn a_sound_file_from_any_kind_of_build_gets_no_warning() {
    let folder = folder();
    for build in [
        "gcc -O0",
        "gcc -Os",
        "gcc -O2 -no-pie -fno-pie",
        "gcc -O2 -static",
        "gcc -O2 -mfentry",
        "gcc -O2 -fcf-protection=full",
        "gcc -O2 -mcmodel=large",
        "clang-19 -O2",
    ] {
        folder.run(&format!("{build} -pg src/recursion.c && ./a.out && gprof -s"));
        assert_eq!(warnings(&folder, "a.out gmon.out gmon.sum"), "", "{build}");
    }
}

#[test]
fn a_file_from_another_build_is_named() {
    let folder = folder();
    folder.build("recursion", "").record("--gmon recorded ./recursion");
    folder.run("./recursion");
    for rebuild in ["src/caller_share.c", "src/recursion.c -O1", "src/recursion.c -no-pie"] {
        folder.run(&format!("gcc -O2 -pg {rebuild}"));
        for file in ["gmon.out", "recorded"] {
            let said = warnings(&folder, &format!("a.out {file}"));
            assert_says(&said, &format!("{file} does not seem to come from this build of a.out"));
        }
    }
    // Every call is where it was, and only the end of the code has moved.
    folder.write("more.c", "void more(void) { __asm__(\".skip 64\"); }");
    folder.run("gcc -O2 -pg src/recursion.c more.c");
    assert_says(&warnings(&folder, "a.out"), "its histogram ends at");
}

#[test]
fn counts_and_bins_near_their_limits_are_pointed_out() {
    let folder = folder();
    folder.build("recursion", "").run("./recursion");
    let tail = folder.addresses("recursion")["tail"];
    for (count, ticks) in [(0, 65_535), (u32::MAX, 40_000)] {
        let mut gmon = folder.gmon("gmon.out");
        gmon.set_counts(tail, count);
        gmon.set_bin(tail + 8, ticks);
        folder.write("full", gmon.0);
        let said = warnings(&folder, "recursion full");
        assert_says(&said, "full has counts at or near the limit of 32 bits, for tail.");
        assert_says(&said, "limit of 16 bits, in tail.");
    }
}

#[test]
fn threads_and_their_uncalled_function_are_pointed_out_in_glibcs_files_alone() {
    let folder = folder();
    folder.build("calls", "").run(&format!("./calls 1000 2 && {OURS} -s calls"));
    for file in ["gmon.out", "gmon.sum"] {
        let said = warnings(&folder, &format!("calls {file}"));
        assert_says(&said, "can start threads");
        assert_says(&said, "callees for loop, but no call that leads there");
    }
    let report = folder.report("--exe calls");
    assert_says(&report.notes(), "can start threads");
    assert_eq!(report.json["calls_exact"], false);

    folder.record("./calls 1000 2");
    assert_eq!(warnings(&folder, "calls"), "");
}

#[test]
fn a_program_that_was_only_linked_with_pg_gets_a_flat_profile_and_the_cause() {
    let folder = folder();
    folder.run("gcc -O2 -c src/caller_share.c && gcc -pg caller_share.o && ./a.out");
    let ran = folder.run(&format!("{OURS} -b"));
    assert!(ran.out.contains("scan") && !ran.out.contains("Call graph"));
    assert_says(&ran.err, "must be compiled with -pg");
    assert_eq!(folder.attempt(&format!("{OURS} -q")).status, 1);
    assert!(folder.report("--exe a.out").json["calls"].is_null());
}

//! Which gmon files `record` writes, and which it leaves alone.

use crate::support::*;

/// The calls of a function in each of the files that match, according to GNU gprof.
fn calls_in(folder: &Folder, program: &str, function: &str, files: &str) -> Vec<u64> {
    let files = folder.run(&format!("ls {files}")).out;
    let rows = files.lines().map(|file| folder.gprof(&format!("{program} {file}")));
    let mut calls = Vec::from_iter(rows.map(|rows| rows.get(function).map_or(0, |row| row.calls)));
    calls.sort_unstable();
    calls
}

#[test]
fn gmon_out_prefix_gives_each_process_a_file() {
    let folder = folder();
    folder.build("calls", "").build("fork_workers", "");
    folder.run(
        "GMON_OUT_PREFIX=rank arcprof record sh -c './calls 10; ./calls 20 & echo $! > pid; wait'",
    );
    assert_eq!(calls_in(&folder, "calls", "leaf", "rank.*"), [10, 20]);
    assert_eq!(calls_in(&folder, "calls", "leaf", "rank.$(cat pid)"), [20]);

    folder.run("mkdir sub && arcprof record sh -c 'cd sub && GMON_OUT_PREFIX=own ../fork_workers'");
    assert_eq!(calls_in(&folder, "fork_workers", "crunch", "sub/own.*"), [0, 10, 10, 10]);
    assert!(!folder.path("gmon.out").exists());
}

#[test]
fn an_option_wins_over_the_prefix_and_a_bad_prefix_loses_nothing() {
    let folder = folder();
    folder.build("calls", "");
    folder.run("export GMON_OUT_PREFIX=rank; arcprof record --no-gmon ./calls 1; arcprof record --gmon own ./calls 2");
    assert_eq!(calls_in(&folder, "calls", "leaf", "own"), [2]);
    assert_ne!(folder.attempt("ls rank.*").status, 0);
    let ran = folder.run("GMON_OUT_PREFIX=gone/rank arcprof record ./calls 3");
    assert_says(&ran.err, "another place with GMON_OUT_PREFIX");
    assert_eq!(calls_in(&folder, "calls", "leaf", "gmon.out"), [3]);
}

#[test]
fn another_users_process_does_not_choose_where_root_writes() {
    needs_root();
    let folder = folder();
    folder.build("calls", "").run("mkdir -m 755 roots");
    folder.run("arcprof record --user nobody env GMON_OUT_PREFIX=roots/rank ./calls 4");
    assert_eq!(folder.run("ls roots").out, "");
    assert_eq!(calls_in(&folder, "calls", "leaf", "gmon.out"), [4]);
}

#[test]
fn a_program_that_the_loader_is_told_to_start_gets_gmon_out() {
    let folder = folder();
    folder
        .build("calls", "")
        .record("/lib64/ld-linux-x86-64.so.2 ./calls 9")
        .expect_calls(&[("leaf", 9)]);
    assert_eq!(calls_in(&folder, "calls", "leaf", "gmon.out*"), [9]);
    assert!(folder.path("gmon.out").exists());
}

#[test]
fn a_32_bit_program_is_called_that_and_keeps_its_own_file() {
    let folder = folder();
    folder.build("calls", "-m32").also("mv calls narrow").build("calls", "");
    let report = folder.record("sh -c './narrow 6; true'");
    assert_says(&report.notes(), "narrow is a 32-bit program");
    assert!(!report.notes().contains("nothing that ran") && report.json["calls_exact"] == false);
    assert_eq!(calls_in(&folder, "narrow", "leaf", "gmon.out"), [6]);

    folder.record("sh -c './narrow 7; ./calls 8'");
    assert_eq!(calls_in(&folder, "narrow", "leaf", "gmon.out"), [7]);
    assert_eq!(calls_in(&folder, "calls", "leaf", "gmon.out.calls"), [8]);
    folder.also("touch -d yesterday gmon.out").record("./calls 9");
    assert_eq!(calls_in(&folder, "calls", "leaf", "gmon.out"), [9]);
}

#[test]
fn gmon_out_leaves_out_the_processes_that_have_a_prefix() {
    let folder = folder();
    folder.build("calls", "").run("cp calls other && strip -g other");
    folder.run("arcprof record sh -c 'GMON_OUT_PREFIX=y ./other 9; ./calls 3; GMON_OUT_PREFIX=x ./calls 50'");
    assert_eq!(calls_in(&folder, "calls", "leaf", "gmon.out*"), [3]);
    assert_eq!(calls_in(&folder, "calls", "leaf", "x.*"), [50]);
    let ran = folder.run("arcprof record sh -c './calls 3; GMON_OUT_PREFIX=gone/x ./calls 4'");
    assert_says(&ran.err, "figures are in gmon.out instead");
    assert_eq!(calls_in(&folder, "calls", "leaf", "gmon.out"), [7]);
}

#[test]
fn a_program_that_sets_its_own_prefix_gets_a_warning() {
    let folder = folder();
    folder.write(
        "own.c",
        "#include <stdlib.h>\nint main() { return setenv(\"GMON_OUT_PREFIX\", \"rank\", 1); }",
    );
    folder.build("calls", "-static").run("gcc -pg own.c -o own");
    assert_says(&folder.run("arcprof record ./own").err, "own may set GMON_OUT_PREFIX itself");
    for command in ["./calls 1", "env GMON_OUT_PREFIX=rank ./own", "--gmon named ./own"] {
        let ran = folder.run(&format!("arcprof record {command}"));
        assert!(!ran.err.contains("may set"), "{ran:?}");
    }
}

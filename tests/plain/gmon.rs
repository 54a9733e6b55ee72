//! Which counted files get a file for gprof.

use super::*;

/// The gmon files that a shell leaves, which runs a plain program and then one with `-pg`.
fn written(folder: &Folder, record: &str) -> String {
    folder.run(&format!("rm -f gmon*; {record} -o run.arcprof -- sh -c './calls 5; ./own 7; :'"));
    folder.attempt("ls gmon*").out.replace('\n', " ")
}

fn with_both() -> Folder {
    let folder = with_plain("calls", "");
    folder.run("gcc -O2 -pg -pthread src/calls.c -o own");
    folder
}

#[test]
fn a_file_without_pg_gets_no_gmon_file_unasked() {
    let folder = with_both();
    for options in ["--count-all", "--count-in '*'", "--latency leaf"] {
        assert_eq!(written(&folder, &format!("arcprof record {options}")), "gmon.out ");
        assert_eq!(folder.report("--exe own gmon.out").calls("leaf"), 7);
    }
    let files = written(&folder, "GMON_OUT_PREFIX=gmon.each arcprof record --count-all");
    assert!(files.starts_with("gmon.each.") && files.split_whitespace().count() == 1, "{files}");
}

#[test]
fn a_file_without_pg_gets_a_gmon_file_if_it_is_named_or_gmon_is_given() {
    let folder = with_both();
    for options in ["--count-in calls", "--count-in 'cal*' --count-all"] {
        let files = written(&folder, &format!("arcprof record {options}"));
        assert_eq!(files, "gmon.out gmon.out.own ");
    }
    let files = written(&folder, "arcprof record --count-all --gmon gmon");
    assert!(files.starts_with("gmon gmon.calls ") && files.contains("gmon.libc"), "{files}");
}

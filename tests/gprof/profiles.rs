//! arcprof's profiles given to `arcprof gprof`, and gmon files given to the other commands.

use super::*;
use crate::support::*;

#[test]
fn a_profile_reads_as_its_gmon_file_does_even_without_the_program() {
    let folder = folder();
    folder.build("recursion", "").record("./recursion");
    assert_same_as(&folder, "gprof", "recursion");
    let truth = folder.run("gprof -b recursion").out;
    for files in ["recursion run.arcprof", "run.arcprof"] {
        let ran = folder.run(&format!("{OURS} -b {files}"));
        assert_eq!(ran.out, truth);
        assert_says(&ran.err, "callers' times are estimated");
    }

    let flat = folder.run("gprof -b -p recursion").out;
    folder.run("gcc -pg src/calls.c -o recursion");
    assert_eq!(folder.run(&format!("{OURS} -b -p run.arcprof")).out, flat);
    let ran = folder.attempt(&format!("{OURS} recursion run.arcprof"));
    assert_says(&ran.err, "nothing from this build of recursion");
}

#[test]
fn profiles_and_glibcs_files_add_up_though_their_rates_differ() {
    let folder = folder();
    folder.build("caller_share", "").record("-F 999 ./caller_share");
    folder.run("./caller_share");
    let scan = |files| folder.flat_profile(OURS, &format!("caller_share {files}"))["scan"];
    folder.run(&format!("{OURS} -s caller_share gmon.out run.arcprof"));
    let sum = folder.gprof("caller_share gmon.sum")["scan"];
    assert_eq!(sum.calls, 200);
    assert_near(sum.seconds, scan("gmon.out").seconds + scan("run.arcprof").seconds, 0.021);
}

#[test]
fn a_report_of_glibcs_file_has_gprofs_counts_and_estimates() {
    let folder = folder();
    folder.build("caller_share", "").run("./caller_share");
    let report = folder.report("--exe caller_share gmon.out");
    assert_eq!(["scan", "probe", "bulk"].map(|name| report.calls(name)), [100, 1, 1]);
    let scan = report.seconds("scan", "self_seconds");
    assert_near(scan, folder.gprof("caller_share")["scan"].seconds, 0.011);
    assert_near(report.arc("probe", "scan")["seconds"].as_f64().unwrap(), 0.99 * scan, 1e-6);
    assert_says(&folder.run("arcprof report --exe caller_share").out, "estimate");
    assert_says(&folder.attempt("arcprof report gmon.out").err, "Give its program with --exe");
}

#[test]
fn each_gmon_file_is_read_with_the_program_that_it_fits() {
    let folder = folder();
    folder.build("recursion", "").build("caller_share", "");
    folder.run("./recursion && mv gmon.out first && ./caller_share");
    let report = folder.report("--exe caller_share --exe recursion first gmon.out");
    assert_eq!(["scan", "bottom"].map(|name| report.calls(name)), [100, 20]);
}

#[test]
fn a_call_in_glibcs_file_gets_the_line_that_made_it() {
    let folder = folder();
    folder.write("a.c", "void f(void) {}\nvoid g(void) {}\nint main(void) {\nf();\ng();\n}");
    folder.run("gcc -g -pg a.c && ./a.out");
    let text = folder.run("arcprof export --format callgrind --exe a.out").out;
    assert_says(&text, "calls=1 1 4 0 1");
    assert_says(&text, "calls=1 2 5 0 1");
}

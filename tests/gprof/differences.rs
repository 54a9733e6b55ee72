//! Where GNU gprof is wrong.

use super::*;
use crate::support::*;

#[test]
fn a_clone_keeps_its_own_time_and_calls() {
    let folder = folder();
    folder.build("clone_names", "").run("./clone_names");
    let mut gmon = folder.gmon("gmon.out");
    gmon.clear_bins();
    gmon.set_bin(folder.addresses("clone_names")["fold.isra.0"] + 8, 30);
    folder.write("gmon.out", gmon.0);
    let rows = folder.flat_profile(OURS, "clone_names");
    assert_eq!((rows["fold.isra.0"].calls, rows["scale.constprop.0"].calls), (30, 20));
    assert_eq!(rows["fold.isra.0"].seconds, 0.3);
    assert!(!folder.gprof("clone_names").contains_key("fold.isra.0"));
    assert_eq!(folder.flat_profile(OURS, "-pfold clone_names").len(), 1);
}

#[test]
fn a_sum_keeps_counts_past_32_bits_and_bins_past_16() {
    let folder = folder();
    folder.build("calls", "").run("./calls 1");
    let (leaf, mut gmon) = (folder.addresses("calls")["leaf"], folder.gmon("gmon.out"));
    gmon.clear_bins();
    gmon.set_bin(leaf + 8, 30_000);
    gmon.set_counts(leaf, 2_000_000_000);
    folder.write("gmon.out", gmon.0);
    folder.run(&format!("{OURS} -s calls gmon.out gmon.out"));
    assert_eq!(folder.run(&format!("{OURS} -s calls gmon.sum gmon.out")).out, "");

    let ours = folder.flat_profile(OURS, "calls gmon.sum");
    let theirs = folder.gprof("calls gmon.sum");
    assert_eq!((ours["leaf"].calls, theirs["leaf"].calls), (6_000_000_000, 6_000_000_000));
    assert_near(theirs["leaf"].seconds, 900.0, 5.0);
    // gprof's own figure is more than the program used.
    assert_eq!(ours["leaf"].seconds, 900.0);
    let graph = folder.run(&format!("{OURS} -b -q calls gmon.sum")).out;
    assert_says(&graph, "100.0 0.00 900.00 3 loop");
}

#[test]
fn a_call_that_ends_its_function_is_not_given_to_the_next() {
    let folder = folder();
    let enter = "push %rbp\nmov %rsp,%rbp\ncall *mcount@GOTPCREL(%rip)";
    let text = format!(
        ".globl main\n.p2align 4\n.type main,@function\nmain: {enter}\nnop\ncall quit\n.size main,16\n\
         .type bystander,@function\nbystander: {enter}\nleave\nret\n.size bystander,12\n\
         .type quit,@function\nquit: {enter}\nxor %edi,%edi\ncall exit@PLT\n.size quit,.-quit\n\
         .section .note.GNU-stack,\"\",@progbits\n"
    );
    folder.write("a.s", text);
    folder.run("gcc -pg a.s && ./a.out");
    assert_says(&folder.run("gprof -b -q").out, "1/1 bystander");
    let ran = folder.run(&format!("{OURS} -b -q"));
    assert_says(&ran.out, "1/1 main");
    assert_eq!(ran.err, "");
    assert_eq!(folder.report("--exe a.out").arc("main", "quit")["calls"], 1);
}

#[test]
fn the_static_call_graph_adds_calls_that_were_never_made_and_changes_no_figure() {
    let folder = folder();
    folder.write(
        "a.c",
        "void rare(void) {}\nvoid work(int n) { if (n) rare(); }\nint main(void) { work(0); }",
    );
    folder.run("gcc -pg -static a.c && ./a.out");
    let graph = folder.run(&format!("{OURS} -b -c -qwork")).out;
    assert_says(&graph, "0.00 0.00 0/0 rare");
    assert!(!graph.contains("mcount"));
    folder.run_graph(2, 40, "");
    let flat = |options| folder.run(&format!("{OURS} -b -p {options} graph")).out;
    assert_eq!(flat("-c"), flat(""));
}

#[test]
fn a_least_count_leaves_out_rarer_functions() {
    let folder = folder();
    folder.build("calls", "").run("./calls 5");
    let counted = |least| folder.run(&format!("{OURS} -C -m {least} calls")).out.lines().count();
    assert_eq!([1, 5, 6].map(counted), [2, 1, 0]);
}

#[test]
fn an_index_past_9999_is_printed_whole() {
    let folder = folder();
    folder.build_many(10_010, 1);
    folder.record("./many");
    assert!(folder.run(&format!("{OURS} -b -q many")).out.contains("\n[10005] "));
}

#[test]
fn symbols_and_sources_do_not_steer_the_terminal() {
    let folder = folder();
    folder.write("a.c", "void f(void) {} /* \x1b[2J */\nint main(void) { f(); }");
    folder.run(
        "gcc -g -pg a.c && ./a.out && objcopy --redefine-sym \"f=$(printf 'f\\033[2J')\" a.out",
    );
    let text = folder.run(&format!("{OURS} -p -q -C -A")).out;
    assert!(text.contains("f\\u{1b}[2J") && !text.contains('\x1b'));
}

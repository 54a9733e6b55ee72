//! The command line, beyond what can be compared with GNU gprof's text.

use super::*;
use crate::support::*;

fn with_graph() -> Folder {
    let folder = folder();
    folder.run_graph(1, 20, "");
    folder
}

#[test]
fn a_link_named_gprof_stands_in_for_it() {
    let folder = with_graph();
    folder.run("cp graph a.out && ln -s bin/arcprof gprof && ln -s bin/arcprof x86_64-linux-gprof");
    let truth = folder.run("gprof -b").out;
    assert_eq!(folder.run("./gprof -b").out, truth);
    assert_eq!(folder.run("./x86_64-linux-gprof graph gmon.out --brief").out, truth);
    assert_eq!(folder.run("cat gmon.out | ./gprof -b -- graph /dev/stdin").out, truth);
    assert_says(&folder.run("./gprof -v").out, "arcprof");
    assert_says(&folder.run("./gprof --help").out, "--flat-profile");
}

#[test]
fn an_option_that_is_not_carried_out_is_refused_by_name() {
    let folder = with_graph();
    for (options, cause) in [
        ("-T", "-T is an option of GNU gprof"),
        ("-d1", "-d is"),
        ("--traditional", "--traditional is"),
        ("-Obsd", "-O bsd is not supported"),
        ("--demangle=java", "--demangle=java is not supported"),
        ("-Y", "unknown option -Y"),
        ("-1", "unknown option -1"),
        ("--colour", "unknown option --colour"),
        ("--no", "--no could be --no-static or"),
        ("--brief=yes", "--brief takes no value"),
        ("-w wide", "-w needs a number"),
        ("-k main", "-k needs CALLER/CALLEE"),
        ("-e", "-e needs a value"),
    ] {
        let ran = folder.attempt(&format!("{OURS} graph {options}"));
        assert_says(&ran.err, cause);
        assert_eq!((ran.status, &*ran.out), (2, ""), "{options}");
    }
}

#[test]
fn arguments_come_from_files_however_those_were_saved() {
    let folder = with_graph();
    folder.run("cp graph 'the graph'");
    folder.write("outer", "\u{feff}-b\r\n@inner\r\n\"the graph\"");
    folder.write("inner", "-qf7\n");
    assert_eq!(folder.run(&format!("{OURS} @outer")).out, folder.run("gprof -b -qf7 graph").out);
    folder.write("inner", "@outer");
    assert_says(&folder.attempt(&format!("{OURS} @outer")).err, "names itself");
    assert_says(&folder.attempt(&format!("{OURS} @none")).err, "cannot read none");
}

#[test]
fn a_symspec_that_matches_nothing_is_pointed_out() {
    assert_says(&with_graph().run(&format!("{OURS} -pmian graph")).err, "matches `mian`");
}

#[test]
fn moved_sources_are_found_and_read_however_they_were_saved() {
    let folder = with_graph();
    let truth = folder.run("gprof -A graph").out;
    folder.run("gprof -A -y graph && mv graph.c-ann truth && mkdir old && mv graph.c old");
    assert_says(&folder.run(&format!("{OURS} -A graph")).err, "graph.c. -I names folders");
    assert_eq!(folder.run(&format!("GPROF_PATH=old {OURS} -A graph")).out, truth);

    folder.run(r"sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/' old/graph.c && truncate -s -2 old/graph.c");
    let ran = folder.run(&format!("{OURS} -A -I none:old graph"));
    assert_eq!(ran.out, truth);
    assert_says(&ran.err, "newer than the program");
    folder.run(&format!("{OURS} -A -y -I old graph && diff truth graph.c-ann"));
}

#[test]
fn what_a_program_lacks_for_an_option_is_named() {
    let folder = with_graph();
    folder.run("strip -g graph -o plain && strip graph -o bare");
    assert_says(&folder.attempt(&format!("{OURS} -l plain")).err, "Compile it with -g");
    assert_says(&folder.attempt(&format!("{OURS} bare")).err, "no symbols");
    assert_says(&folder.attempt(&format!("{OURS} gmon.out")).err, "not an ELF file");
    folder.run("objcopy --only-keep-debug graph debug && objcopy --add-gnu-debuglink=debug bare");
    assert_eq!(folder.run(&format!("{OURS} -b bare")).out, folder.run("gprof -b graph").out);
}

#[test]
fn a_reader_that_leaves_is_no_error() {
    let folder = folder();
    folder.build_many(3000, 1);
    folder.record("./many");
    let ran = folder.run(&format!("{{ {OURS} many; echo $? >&2; }} | head -1"));
    assert_eq!((&*ran.out, &*ran.err), ("Flat profile:\n", "0\n"));
}

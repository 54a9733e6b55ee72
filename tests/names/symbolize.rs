//! `arcprof symbolize`, with files that are on this machine.

use super::*;

fn stripped_recording(flags: &str) -> (Folder, Report) {
    let folder = folder();
    strip_into(folder.build("inlined", flags), "far/away");
    let report = folder.record("./inlined");
    report.expect_absent(&["holder"]);
    (folder, report)
}

#[test]
fn names_and_lines_are_added_in_place_and_no_figure_changes() {
    let (folder, before) = stripped_recording("");
    folder.run("rm inlined && chmod 640 run.arcprof && touch -d @1000000 run.arcprof && ln -s run.arcprof link");
    let text = folder.run("arcprof symbolize link").out;
    assert_says(&text, "no debug file is here, and DEBUGINFOD_URLS is not set");

    assert_says(&folder.run("arcprof symbolize --debug-file far/away link").out, "inlined: named");
    expect_inlines(&folder, "run.arcprof");
    let after = folder.report("run.arcprof");
    for field in ["calls", "cpu_seconds", "samples"] {
        assert_eq!(after.json[field], before.json[field]);
    }
    assert_eq!(after.arc("main", "holder")["calls"], 10);
    assert_eq!(folder.run("stat -c '%a %Y' run.arcprof").out, "640 1000000\n");
    assert_says(&folder.run("arcprof annotate holder run.arcprof").out, "hot();");
    assert_says(&folder.run("arcprof symbolize --debug-file far/away link").out, "nothing to add");
}

#[test]
fn code_with_no_unwind_tables_is_divided_among_its_functions() {
    let (folder, _) = stripped_recording("-fno-asynchronous-unwind-tables");
    folder.run("mv far/away inlined.debug && arcprof symbolize .");
    folder.report("run.arcprof").expect_calls(&[("holder", 10), ("main", 1)]);
}

#[test]
fn another_build_gives_no_names() {
    let (folder, _) = stripped_recording("");
    folder.build("inlined", "-O1").run("cp inlined inlined.debug");
    let ran = folder.attempt("arcprof symbolize --debug-file inlined run.arcprof");
    assert_says(&ran.err, "inlined is not from a build that was profiled");
    assert_eq!(ran.status, 1);
    folder.report("run.arcprof").expect_absent(&["holder"]);
}

#[test]
fn a_bad_file_is_left_alone_and_the_others_are_done() {
    let (folder, _) = stripped_recording("");
    folder.run("head -c 99 run.arcprof | tee cut > before");
    let ran = folder
        .attempt("arcprof symbolize --debug-file far/away cut gmon.out /dev/null run.arcprof");
    for words in ["cannot read cut", "gmon.out is a gmon file", "it is not a regular file"] {
        assert_says(&ran.err, words);
    }
    assert_eq!(ran.status, 1);
    expect_inlines(folder.also("cmp before cut"), "run.arcprof");
}

#[test]
fn a_complete_profile_does_not_miss_a_file_that_has_gone() {
    let folder = folder();
    folder.build("inlined", "-gsplit-dwarf").record("./inlined");
    let text = folder.run("rm inlined.dwo && arcprof symbolize").out;
    assert!(!text.contains("inlined.dwo"), "{text}");
    expect_inlines(&folder, "run.arcprof");
}

#[test]
fn lines_that_need_a_build_id_are_said_to() {
    let folder = folder();
    folder.build("inlined", "-gsplit-dwarf -Wl,--build-id=none").run("mv inlined.dwo kept");
    assert_says(&folder.record("./inlined").notes(), "beside the program, and record again");
    let text = folder.run("mv kept inlined.dwo && arcprof symbolize").out;
    assert_says(&text, "can't be added without a build-id");
}

#[test]
fn a_package_is_found_beside_the_debug_file() {
    let folder = folder();
    folder.build("inlined", "-gsplit-dwarf -gdwarf-4").run(
        "dwp -e inlined && rm *.dwo && mkdir far && cp inlined far && mv inlined.dwp far && strip inlined",
    );
    folder.record("./inlined");
    expect_inlines(folder.also("arcprof symbolize --debug-file far/inlined"), "run.arcprof");
}

//! `arcprof doctor`.

use crate::support::*;

#[test]
fn root_with_a_good_binary_has_nothing_to_fix() {
    needs_root();
    let text = folder().build("caller_share", "").run("arcprof doctor caller_share").out;
    assert_says(&text, "mcount is called by 4 functions");
    assert!(!text.contains("limited") && !text.contains("FAILS"), "{text}");
}

#[test]
fn a_user_is_told_what_root_would_add() {
    let user = unprivileged();
    let text = public_folder().run(&format!("{user} arcprof doctor")).out;
    assert_says(&text, "ok The inline engine");
    assert_says(&text, "sudo arcprof record --engine uprobe");
    assert_says(&text, "Sampling misses system time");
}

#[test]
fn each_fault_comes_with_its_remedy() {
    let folder = folder();
    folder.run("gcc -O2 src/sandbox.c -o sandbox");
    folder.build("calls", "-static -s").build("clone_names", "-g0");
    for (command, status, remedy) in [
        ("arcprof doctor sandbox", 1, "--count-in sandbox"),
        ("arcprof doctor calls", 1, "Keep its symbols"),
        ("arcprof doctor clone_names", 0, "Add -g"),
        ("arcprof doctor clone_names", 0, "fold.isra.0"),
        ("./sandbox perf arcprof doctor", 0, "ok Timers sample a launched program in its place"),
        ("./sandbox perf ./sandbox timers arcprof doctor", 1, "--cap-add PERFMON"),
        ("arcprof doctor src/calls.c 2>&1", 1, "not an ELF file"),
    ] {
        let ran = folder.attempt(command);
        assert_says(&ran.out, remedy);
        assert_eq!(ran.status, status, "{command}");
    }
}

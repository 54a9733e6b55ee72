//! The man pages and the completions.

use crate::support::*;

#[test]
fn every_command_has_a_page_with_its_options() {
    let folder = folder();
    folder.run("arcprof manual man/man1");
    for (page, option) in
        [("record", "engine"), ("daemon", "output"), ("gprof", "annotated"), ("diff", "fail")]
    {
        assert_says(
            &folder.run(&format!("cat man/man1/arcprof-{page}.1")).out,
            &format!("\\-\\-{option}"),
        );
    }
}

#[test]
fn bash_completes_commands_and_values() {
    let folder = folder();
    folder.run("arcprof completions bash > script");
    for (words, completion) in [("rec", "record\n"), ("record --engine upr", "uprobe\n")] {
        folder.write(
            "try",
            format!(
                ". ./script; COMP_WORDS=(arcprof {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
                 _arcprof arcprof ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
            ),
        );
        assert_eq!(folder.run("bash try").out, completion);
    }
}

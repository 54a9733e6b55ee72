//! `arcprof export`, each format by its own reader, and the files that commands are given.

mod callgrind;
mod folded;
mod gmon;
mod inputs;
mod pprof;
mod speedscope;

use arcprof_testkit::Report;

use crate::support::*;

/// Records a program, and exports the run to `out`.
fn exported(program: &str, format: &str) -> (Folder, Report) {
    let folder = folder();
    let report = folder.build(program, "-fno-builtin").record(&format!("./{program}"));
    folder.run(&format!("arcprof export --format {format} -o out"));
    (folder, report)
}

/// A name with what each format gives a meaning to.
const ODD_NAME: &str = "(1) a;b\nfn=c";

fn exported_with_odd_name(format: &str) -> Folder {
    let folder = folder();
    folder.build("caller_share", "");
    folder.run(&format!("objcopy --redefine-sym 'bulk={ODD_NAME}' caller_share"));
    folder.record("./caller_share");
    folder.run(&format!("arcprof export --format {format} -o out"));
    folder
}

#[test]
fn an_export_never_replaces_a_profile() {
    let (folder, _) = exported("caller_share", "folded");
    folder.run("cp run.arcprof before && cp run.arcprof copy");
    for arguments in ["folded -o run.arcprof", "pprof -o ./copy copy", "gmon --symbols copy copy"] {
        let ran = folder.attempt(&format!("arcprof export --format {arguments}"));
        assert_says(&ran.err, "would replace");
    }
    folder.run("cmp before run.arcprof && cmp before copy");
}

#[test]
fn an_option_of_another_format_is_wrong_usage() {
    for arguments in ["pprof --symbols table", "callgrind --inlines", "gmon -o a --symbols a"] {
        assert_eq!(folder().attempt(&format!("arcprof export --format {arguments}")).status, 2);
    }
}

//! Programs of some size, held against callgrind and against themselves.

use super::*;

/// All but the start files' functions, which have no size, must have callgrind's count.
#[track_caller]
fn assert_agrees(folder: &Folder, program: &str, arguments: &str, least: usize) {
    let command = format!("./{program} {arguments}");
    let mut truth = folder.instructions_by_callgrind(program, &command);
    let with_rep = folder.functions_with_rep(program);
    truth.retain(|symbol, _| !symbol.starts_with("0x") && !with_rep.contains(symbol));
    let report = folder.record(&format!("--instructions --count-in {program} {command}"));
    let agreement = report.compare_instructions(program, &truth);
    // A few depend on addresses, or on what valgrind does to a program's start.
    let others = agreement.different.len() + agreement.uncounted.len();
    assert!(agreement.equal >= least && others * 50 <= agreement.equal, "{agreement:?}");
}

#[test]
fn luas_instructions_are_callgrinds_and_repeat_exactly() {
    let folder = folder();
    folder.build_lua("lua", "-O1");
    assert_agrees(&folder, "lua", "src/workload.lua 1", 250);
    let totals = [(); 3]
        .map(|()| folder.record("--instructions ./lua src/workload.lua 1").number("instructions"));
    assert_eq!(totals, [totals[0]; 3]);
}

#[test]
fn a_rust_programs_instructions_are_callgrinds() {
    let folder = folder();
    folder.run("rustc --edition 2024 -O src/ledger.rs");
    assert_agrees(&folder, "ledger", "", 50);
}

#[test]
fn debians_programs_give_their_usual_output_in_copies() {
    let folder = folder();
    for command in [
        "perl -MPOSIX -e 'eval { die floor(2.5) }; printf \"%s%5.1f\", $@, `echo 3`'",
        "sh -c 'xz -T2 -1 -c /usr/bin/xz | xz -d | md5sum'",
    ] {
        let report = folder.record(&format!("--instructions -- {command}"));
        assert_eq!(report.out, folder.run(command).out, "{command}");
        assert_eq!(report.json["instructions_exact"], true, "{command}: {}", report.notes());
    }
}

#[test]
fn a_function_with_computed_gotos_has_callgrinds_count_or_none() {
    let folder = folder();
    for build in ["gcc -O2", "gcc -Os -fno-pie -no-pie", "clang-19 -O0 -fno-pie -no-pie"] {
        let alone = folder.also(&format!("{build} src/labels.c -o labels")).run("./labels");
        let truth = folder.instructions_by_callgrind("labels", "./labels");
        let report = folder.record("--instructions --count-in labels ./labels");
        assert_eq!(report.out, alone.out, "{build}");
        report.expect_calls(&[("step", 1200)]);
        let different = report.compare_instructions("labels", &truth).different;
        assert!(different.iter().all(|row| !row.0.starts_with("by_")), "{build}: {different:?}");
    }
}

//! Debug information that has been packed, split up or damaged.

use super::*;

#[test]
fn inlined_functions_keep_their_names_after_dwz() {
    let folder = folder();
    for options in ["-m $PWD/common", "-m common", "-5 -m common"] {
        folder.build("inlined", "").run(&format!("cp inlined twin && dwz {options} inlined twin"));
        folder.record("./inlined");
        expect_inlines(&folder, "run.arcprof");
    }
}

#[test]
fn a_distributions_debug_files_are_read_wherever_they_are_unpacked() {
    let folder = folder();
    folder.build("inlined", "");
    strip_into(&folder, "debug/inlined.debug");
    folder.run(
        "cd debug && mkdir .dwz && cp inlined.debug twin &&
         dwz -m .dwz/package -M /usr/lib/debug/.dwz/package inlined.debug twin &&
         objcopy --compress-debug-sections=zlib inlined.debug &&
         objcopy --compress-debug-sections=zstd .dwz/package",
    );
    folder.run("ARCPROF_DEBUG_DIRS=debug arcprof record -o run.arcprof ./inlined");
    expect_inlines(&folder, "run.arcprof");
}

#[test]
fn split_dwarf_is_read_from_its_files_or_its_package() {
    let folder = folder();
    for build in [
        "gcc $flags",
        "gcc $flags -gdwarf-4",
        "gcc $flags -fdebug-types-section",
        "clang-19 $flags",
        "gcc $flags -gdwarf-4 && dwp -e inlined && rm *.dwo",
        "rm *.dwp && clang-19 $flags && llvm-dwp-19 -e inlined -o inlined.dwp && rm *.dwo",
    ] {
        folder.run(&format!("flags='-O2 -g -pg -gsplit-dwarf src/inlined.c -o inlined'; {build}"));
        folder.record("./inlined");
        expect_inlines(&folder, "run.arcprof");
    }
}

#[test]
fn a_missing_or_stale_part_is_named_and_can_be_added_later() {
    let folder = folder();
    for (flags, setup, part) in [
        (
            "-gsplit-dwarf",
            "mv inlined.dwo kept && gcc -g -gsplit-dwarf -c src/calls.c -o inlined.o",
            "inlined.dwo",
        ),
        (
            "",
            "cp inlined twin && dwz -m common inlined twin && mv common kept && cp twin common",
            "common",
        ),
    ] {
        folder.build("inlined", flags).run(setup);
        folder.record("./inlined");
        let report = folder.report("--inlines run.arcprof");
        report
            .expect_calls(&[("holder", 10)])
            .expect_seconds(&[("holder", 0.4)])
            .expect_absent(&[""]);
        assert_says(&report.notes(), &format!("{part} is missing or from another build"));
        assert_says(&folder.run("arcprof doctor inlined").out, "is missing or from another build");
        folder.run(&format!("mv kept {part} && arcprof symbolize run.arcprof"));
        expect_inlines(&folder, "run.arcprof");
    }
}

#[test]
fn mini_debug_info_names_the_functions() {
    let folder = folder();
    folder.build("inlined", "-g0 -Wl,--export-dynamic-symbol=main");
    folder.run(
        "objcopy --only-keep-debug inlined symbols && strip -N main symbols && xz symbols &&
         objcopy --strip-all --add-section .gnu_debugdata=symbols.xz inlined",
    );
    folder.record("./inlined").expect_calls(&[("holder", 10), ("main", 1)]);
    let rows = folder.flat_profile("arcprof gprof", "inlined");
    assert_eq!((rows["holder"].calls, rows["main"].calls), (10, 1));
}

#[test]
fn bolts_line_table_loses_nothing() {
    let folder = folder();
    folder.run(
        "gcc -E -P src/inlined.c -o flat.c && gcc -O2 -g -pg -Wl,--emit-relocs flat.c -o flat &&
         llvm-bolt-16 flat -o bolted --update-debug-sections",
    );
    let report = folder.record("./bolted");
    report.expect_calls(&[("holder", 10)]).expect_seconds(&[("holder", 0.4), ("main", 0.4)]);
    assert_says(&report.notes(), "of bolted are missing: its debug information is damaged");
    let ran = folder.run("arcprof gprof -b -l bolted");
    assert_says(&ran.out, "holder");
    assert_says(&ran.err, "its debug information is damaged");
}

#[test]
fn damage_to_any_section_costs_no_call_and_is_told() {
    let folder = folder();
    folder.build("calls", "");
    for section in ["info", "abbrev", "line", "aranges"] {
        folder.run(&format!(
            "objcopy --dump-section .debug_{section}=whole calls && head -c 20 whole > cut &&
             objcopy --update-section .debug_{section}=cut calls damaged"
        ));
        let report = folder.record("./damaged 7");
        report.expect_calls(&[("leaf", 7)]);
        assert_says(&report.notes(), "its debug information is damaged");
        assert_says(&folder.run("arcprof gprof -b -l damaged").out, "leaf");
    }
}

#[test]
fn doctor_says_why_a_debug_file_is_not_found() {
    let folder = folder();
    let no_id = "-Wl,--build-id=none";
    for (flags, file, setup, words) in [
        ("", "inlined.debug", "", "It has symbols and debug information"),
        ("", "symbols", "", "it has no debuglink to that. Run: objcopy --add-gnu-debuglink="),
        (no_id, "inlined.debug", "", "It has no build-id and no debuglink"),
        (
            "",
            "far/away",
            "cp bin/arcprof inlined.debug",
            "inlined.debug is not the debug file of this build",
        ),
        ("", "far/away", "", "Put its debug file beside it as inlined.debug"),
    ] {
        strip_into(folder.build("inlined", flags), file);
        assert_says(&folder.also(setup).run("arcprof doctor inlined").out, words);
        folder.run("rm -f inlined.debug symbols");
    }
}

#[test]
fn a_fortran_procedure_is_found_by_either_name() {
    let folder = folder();
    folder.also("gfortran -O0 -g -pg src/mesh.f90 -o mesh").record("./mesh");
    for name in ["mesh::refine", "__mesh_MOD_refine"] {
        folder
            .report(&format!("--function {name} run.arcprof"))
            .expect_calls(&[("mesh::refine", 250)]);
        let rows = folder.flat_profile("arcprof gprof", &format!("-p{name} mesh"));
        assert_eq!(Vec::from_iter(rows.keys()), ["__mesh_MOD_refine"]);
    }
}

#[test]
fn local_symbols_that_were_stripped_come_from_the_debug_file() {
    let folder = folder();
    folder.build("calls", "").run(
        "objcopy -L leaf calls && objcopy --only-keep-debug calls calls.debug && strip -g -x calls",
    );
    folder.record("./calls 7").expect_calls(&[("leaf", 7)]);
    assert_eq!(folder.flat_profile("arcprof gprof", "calls")["leaf"].calls, 7);
}

#[test]
fn debug_information_without_lines_is_not_blamed_on_a_missing_option() {
    let folder = folder();
    folder.write("bare.s", ".section .debug_info\n.long 8\n.short 4\n.long 0\n.byte 8, 1\n.section .debug_abbrev\n.byte 1, 0x11, 0, 0, 0, 0\n");
    folder.also("gcc -O2 -pg src/calls.c bare.s -Wl,-z,noexecstack -o calls").record("./calls 7");
    assert_says(&folder.attempt("arcprof gprof -l calls").err, "It is damaged or incomplete");
}

//! Every way to build a `-pg` program, with every engine.

use crate::support::*;

const VARIANTS: [&str; 16] = [
    "-O0",
    "-O1",
    "-O2",
    "-O3",
    "-O2 -flto",
    "-O2 -fno-pie -no-pie",
    "-O2 -static",
    "-O2 -fPIE -static-pie",
    "-O2 -mfentry",
    "-O2 -mfentry -fno-pie -no-pie",
    "-O2 -mfentry -static",
    "-O2 -fno-plt",
    "-O2 -fcf-protection=full",
    "-O2 -fcf-protection=full -mfentry -Wl,-z,ibtplt",
    "-O2 -Wl,-z,relro,-z,now",
    "-O2 -Wl,-z,lazy,-z,noseparate-code",
];

/// Builds a program in every variant, and checks its output and one function's calls.
fn matrix(compile: &str, run: &str, printed: &str, function: &str, calls: u64) {
    needs_root();
    let folder = folder();
    for variant in VARIANTS {
        // Debian's start file for -pg with -static-pie crashes by itself, so that is linked without.
        let linked = if variant.contains("-static-pie") { "" } else { "-pg" };
        folder.run(&format!("{compile} {variant} -pg -c -o program.o"));
        let compiler = compile.split(' ').next().unwrap();
        folder.run(&format!("{compiler} {variant} {linked} -pthread program.o -o program"));
        for engine in ENGINES {
            let report = folder.record(&format!("--engine {engine} ./program {run}"));
            let found = (report.out.trim(), report.calls(function), &report.json["calls_exact"]);
            assert_eq!(found, (printed, calls, &true.into()), "{compile} {variant}, by {engine}");
        }
    }
}

#[test]
fn gcc_builds_are_exact() {
    matrix("gcc src/calls.c", "2000 4", "", "leaf", 8000);
}

#[test]
fn clang_builds_are_exact() {
    matrix("clang-19 src/calls.c", "2000 4", "", "leaf", 8000);
}

#[test]
fn cpp_builds_are_exact() {
    matrix("g++ -std=c++20 src/shapes.cpp", "", "50", "geometry::Grid<int>::check(int)", 100);
}

#[test]
fn fortran_builds_are_exact() {
    matrix(
        "gfortran -fno-inline -fno-ipa-cp -fno-ipa-sra src/mesh.f90",
        "",
        "250",
        "mesh::refine",
        250,
    );
}

#[test]
fn a_program_linked_without_pg_is_counted() {
    needs_root();
    let folder = folder();
    folder.run("gcc -O2 -pg -c src/calls.c && gcc -pthread calls.o -o calls");
    for engine in ENGINES {
        folder.record(&format!("--engine {engine} ./calls 300")).expect_calls(&[("leaf", 300)]);
    }
}

#[test]
fn functions_compiled_without_pg_have_time_and_no_count() {
    needs_root();
    let folder = folder();
    folder.run("gcc -O2 -c -DLIB src/shared_lib.c -o plain.o");
    folder.build("shared_lib", "plain.o");
    for engine in ENGINES {
        let report = folder.record(&format!("--engine {engine} ./shared_lib"));
        report.expect_calls(&[("exe_callback", 6)]).expect_seconds(&[("lib_heavy", 0.54)]);
        assert!(report.function("lib_heavy")["calls"].is_null());
        assert_eq!(report.arc("lib_heavy", "exe_callback")["calls"], 6);
    }
}

#[test]
fn a_program_with_the_address_sanitizer_is_counted() {
    needs_root();
    let folder = folder();
    folder.build("calls", "-fsanitize=address");
    folder.record("./calls 300 2").expect_calls(&[("leaf", 600)]);
    // The leak check needs ptrace for itself, so its helper process goes uncounted.
    assert_eq!(folder.record("--engine uprobe ./calls 300 2").calls("leaf"), 600);
}

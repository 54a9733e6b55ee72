//! `--count`.

use super::*;

#[test]
fn only_the_chosen_functions_have_counts_in_every_kind_of_build() {
    needs_root();
    let folder = folder();
    for compiler in [
        "gcc",
        "gcc -O0",
        "gcc -static",
        "gcc -mfentry",
        "gcc -no-pie -fno-pie",
        "gcc -fcf-protection",
        "clang-19",
        "clang-19 -mfentry",
    ] {
        folder.run(&format!(
            "{} -pg -pthread src/calls.c -o calls",
            compiler.replacen(' ', " -O2 ", 1)
        ));
        let report = folder.record("--count 'le?f' ./calls 300 2");
        assert_eq!(
            report.expect_calls(&[("leaf", 600)]).arc("loop", "leaf")["calls"],
            600,
            "{compiler}"
        );
        assert!(report.function("loop")["calls"].is_null(), "{compiler}");
        assert_says(&report.notes(), "Only calls of le?f");
    }
}

#[test]
fn the_other_functions_pay_for_no_probe() {
    needs_root();
    let folder = with_puppet("");
    let mut puppet = Puppet::start(&folder, "./puppet");
    let report = window(
        &folder,
        "--count steps --count burn",
        &mut puppet,
        "threads 10; untouched; spin 1; fork 1",
    );
    assert!(report.expect_calls(&[("steps", 4), ("burn", 1)]).function("step")["calls"].is_null());
}

#[test]
fn a_cpp_function_is_chosen_by_the_name_that_the_report_shows() {
    needs_root();
    let folder = folder();
    folder.write("grid.cpp", "namespace grid { [[gnu::noipa]] int step(int x) { return x; } }\nint main() { return grid::step(0) + grid::step(0); }");
    folder.run("g++ -O2 -pg grid.cpp -o grid");
    for pattern in ["grid::step", "grid::*", "grid::step(int)", "_ZN4grid4stepEi"] {
        folder
            .record(&format!("--count '{pattern}' ./grid"))
            .expect_calls(&[("grid::step(int)", 2)]);
    }
}

#[test]
fn a_launched_programs_children_and_libraries_are_counted() {
    needs_root();
    let folder = folder();
    folder
        .build("fork_workers", "")
        .record("--count '*' ./fork_workers")
        .expect_calls(&[("crunch", 30)]);
    folder.run("gcc -O2 -pg -fPIC -shared -DLIB src/shared_lib.c -o libwork.so");
    folder.build("shared_lib", "-L. -lwork -Wl,-rpath,.");
    folder.record("--count 'lib_*' ./shared_lib").expect_calls(&[("lib_heavy", 6)]);
}

#[test]
fn a_plugin_that_is_probed_late_is_not_called_exact() {
    needs_root();
    let folder = with_puppet("");
    build_plugins(&folder);
    let mut puppet = Puppet::start(&folder, "./puppet");
    let attached = window(
        &folder,
        "--engine uprobe --count step --count red",
        &mut puppet,
        "plugin ./red.so 60",
    );
    let launched =
        folder.also("echo plugin ./red.so 60 > orders").record("--count red ./puppet < orders");
    for report in [attached, launched] {
        assert!(
            (1..=60).contains(&report.calls("red")) && report.json["calls_exact"] == false,
            "{}",
            report.json
        );
    }
}

#[test]
fn many_functions_take_one_link_or_are_refused() {
    needs_root();
    let folder = folder();
    folder.build_many(2000, 2);
    folder.record("--count 'f*' ./many").expect_calls(&[("f0", 2), ("f1999", 2)]);
    folder.run("gcc -O2 src/sandbox.c -o sandbox");
    let singly = "./sandbox links arcprof record -o single.arcprof --count";
    folder.run(&format!("{singly} f7 ./many"));
    folder.report("single.arcprof").expect_calls(&[("f7", 2)]);
    let refused = folder.attempt(&format!("{singly} 'f*' ./many"));
    assert_eq!(refused.status, 125);
    assert_says(&refused.err, "removing 2000 probes from many would take");
}

#[test]
fn a_pattern_that_matches_nothing_is_pointed_out() {
    needs_root();
    let folder = with_puppet("");
    assert_says(
        &folder.record("--count stpe ./puppet").notes(),
        "No function that can be counted matches",
    );
    let puppet = Puppet::start(&folder, "./puppet");
    let refused = folder.attempt(&format!("arcprof record --count stpe -p {}", puppet.pid));
    assert_says(&refused.err, "no function that can be counted matches --count stpe");
    assert_says(
        &folder.attempt("arcprof record --count step --engine inline ./puppet").err,
        "can't go with",
    );
}

//! A program that drives glibc's profiler itself.

use super::*;

#[test]
fn a_program_that_keeps_a_gmon_file_for_each_phase_gets_them_and_is_counted() {
    for flags in ["", "-static", "-mfentry -fno-plt"] {
        // An old glibc drops the calls of a `main` that lies before `_start`.
        let folder = with_program("own_phases", &format!("-fno-reorder-functions {flags}"));
        for way in [Way::Launched, Way::Attached] {
            let report = run(folder.also("rm -f phase*"), way, "./own_phases");
            assert_says(
                &report.expect_calls(&[("first", 50), ("second", 100)]).notes(),
                "calls monstartup",
            );
            if way == Way::Launched {
                report.expect_absent(&["skipped"]);
            }
            for (file, name, calls) in [("phase1.out", "first", 50), ("phase2.out", "second", 100)]
            {
                let phase = folder.report(&format!("--exe own_phases {file}"));
                assert_eq!(phase.calls(name), calls, "{flags} {way:?}");
                assert!(phase.number("calls") <= calls as f64 + 1.0, "{flags} {way:?}");
            }
        }
    }
}

#[test]
fn the_start_files_alone_are_not_taken_for_such_a_program() {
    let folder = folder();
    for flags in ["", "-static", "-no-pie -fno-pie", "-fcf-protection -Wl,-z,ibtplt -s"] {
        assert!(
            !folder.build("paused", flags).record("./paused").notes().contains("monstartup"),
            "{flags}"
        );
    }
}

#[test]
fn a_program_that_looks_up_mcleanup_gets_its_file() {
    let folder = folder();
    folder.write(
        "late.c",
        r#"#include <dlfcn.h>
        #include <stdio.h>
        __attribute__((noipa)) void step(void) { __asm__ volatile(""); }
        int main(void) {
          step();
          ((void (*)(void))dlsym(0, "_mcleanup"))();
          return rename("gmon.out", "phase.out"); }"#,
    );
    folder.run("gcc -O2 -pg -fno-reorder-functions late.c -o late -ldl");
    folder.record("./late").expect_calls(&[("step", 1)]);
    assert_eq!(folder.report("--exe late phase.out").calls("step"), 1);
}

#[test]
fn glibcs_timer_kills_no_launched_program_after_an_exec() {
    needs_root();
    let folder = folder();
    folder.write(
        "leave.c",
        "#include <unistd.h>\nint main(int count, char **words) { return execv(words[1], words + 1); }",
    );
    folder.run("gcc -O2 -pg leave.c -o leave && gcc -O2 -pthread src/thread_time.c -o thread_time");
    for engine in ENGINES {
        let report = folder.record(&format!("--engine {engine} ./leave ./thread_time"));
        report.expect_seconds(&[("render", 0.6)]);
    }
}

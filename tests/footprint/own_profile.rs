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

//! Counts are right, or else they are not called exact and the report has the true cause.

use crate::support::*;

#[test]
fn a_program_with_no_room_for_the_counter_is_not_called_exact() {
    let folder = folder();
    folder.build("calls", "");
    let mut was_missed = false;
    // In KiB. The lowest limits stop the program by themselves.
    for limit in (2000..12_000).step_by(500).chain([20_000]) {
        let script = format!("./calls 10; ulimit -v {limit}; ./calls 20000");
        if folder.attempt(&script).status == 0 {
            let report = folder.record(&format!("sh -c '{script}'"));
            let is_right = report.calls("leaf") == 20_010;
            assert_eq!(report.json["calls_exact"], is_right, "{limit}: {}", report.notes());
            assert!(is_right || limit < 20_000 && report.notes().contains("Calls in calls"));
            was_missed |= !is_right;
        }
    }
    assert!(was_missed, "no limit was tight enough");
}

#[test]
fn a_limit_on_file_size_is_named_as_the_cause() {
    let folder = folder();
    folder.build("calls", "").run("prlimit --fsize=900000 arcprof record -o run.arcprof ./calls 9");
    let report = folder.report("run.arcprof");
    assert_eq!(report.json["calls_exact"], false);
    assert_says(&report.notes(), "the limit on file size (ulimit -f) is 900000 bytes");
}

#[test]
fn the_outer_of_two_recordings_says_that_the_inner_one_has_the_calls() {
    let folder = folder();
    for flags in ["", "-static"] {
        let outer = folder.build("calls", flags).record("arcprof record -o inner ./calls 500");
        folder.report("inner").expect_calls(&[("leaf", 500)]);
        assert_eq!(outer.json["calls_exact"], false, "{flags}");
        assert_says(&outer.notes(), "that recording has all its calls");
    }
}

#[test]
fn plugins_are_kept_apart_in_a_program_that_has_cut_itself_off() {
    needs_root();
    let folder = public_folder();
    build_quick_plugins(folder.build("puppet", ""));
    for (user, how) in [("", "chroot"), ("", "network"), (AS_NOBODY, "undumpable")] {
        // The plugins are loaded once before, while their files can be found.
        folder.write("orders", format!("flip 1\nconfine {how}\nflip 49\ncall 3\n"));
        folder.run(&format!("{user} arcprof record --no-gmon -o {how} ./puppet < orders"));
        folder.report(how).expect_calls(&[("red", 50), ("blue", 100), ("step", 3)]);
    }
}

#[test]
fn a_function_whose_blocks_have_symbols_of_their_own_gets_its_calls() {
    let folder = folder();
    folder.write(
        "sum.c",
        "#include <stdarg.h>
        __attribute__((noinline)) double sum(int n, ...) {
          va_list rest; va_start(rest, n); double all = 0;
          while (n--) all += va_arg(rest, double);
          return all; }
        int main(void) { for (int i = 0; i < 10; i++) if (sum(2, 1.0, 2.0) != 3) return 1; }",
    );
    folder.run("clang-19 -O2 -pg -fbasic-block-sections=all sum.c -o sum");
    folder.record("./sum").expect_calls(&[("sum", 10)]);
}

#[test]
fn samples_reveal_calls_that_were_lost_for_no_known_reason() {
    let folder = folder();
    let report = folder.build("hidden_calls", "-Wl,-z,norelro").record("./hidden_calls");
    assert_eq!(report.json["calls_exact"], false);
    assert_says(&report.notes(), "Calls of unheard were not counted: samples show such calls");
}

#[test]
fn a_pause_just_before_the_end_is_not_taken_for_lost_calls() {
    let folder = folder();
    folder.write(
        "last.c",
        "#include \"src/known.h\"
        void moncontrol(int on);
        KEEP void unseen(void) { SPIN(3); }
        int main(void) { moncontrol(0); unseen(); }",
    );
    folder
        .also("gcc -O2 -pg last.c")
        .record("./a.out")
        .expect_calls(&[("main", 1)])
        .expect_absent(&["unseen"]);
}

#[test]
fn a_probe_is_not_charged_to_its_function() {
    needs_root();
    let folder = folder();
    for flags in ["", "-mfentry", "-fcf-protection"] {
        let report = folder.build("cheap_callee", flags).record("--count cheap ./cheap_callee");
        let [cheap, work] = ["cheap", "work"].map(|name| report.seconds(name, "total_seconds"));
        assert!(cheap < work / 20.0, "{flags}: {cheap} s beside {work} s");
        assert!(report.expect_calls(&[("cheap", 200_000)]).number("overhead_seconds") > cheap);
    }
}

#[test]
fn the_log_shows_what_was_tried_and_why_it_failed() {
    let folder = folder();
    let line = "prlimit --fsize=900000 arcprof record -q ./calls 9";
    assert!(!folder.build("calls", "").run(line).err.contains("DEBUG"));
    let log = folder.run(&format!("ARCPROF_LOG=debug {line}")).err;
    assert_says(&log, "a program has started");
    assert!(log.lines().any(|line| line.contains("DEBUG") && line.contains("ulimit -f")), "{log}");
}

#[test]
fn a_fork_in_generated_code_is_exact_by_default_and_is_reported_with_stubs() {
    let folder = folder();
    folder.build("generated_fork", "");
    folder.record("./generated_fork").expect_calls(&[("work", 200_000_000)]);
    let report = folder.record("--patch-code ./generated_fork");
    assert_eq!(report.json["calls_exact"], false);
    assert_says(&report.notes(), "generated code");
}

#[test]
fn a_thread_that_a_programs_own_instruction_makes_loses_no_call() {
    let folder = folder();
    for flags in ["", "-DCOMPUTED", "-static"] {
        folder.build("raw_clone", &format!("-DOWN_INSTRUCTION {flags}"));
        folder.record("./raw_clone").expect_calls(&[("step", 4_000_000)]);
    }
}

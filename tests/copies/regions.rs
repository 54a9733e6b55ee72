//! `--region`.

use super::*;

fn with_regions(flags: &str) -> Folder {
    let folder = folder();
    folder.run(&format!("g++ -O2 -pthread {flags} src/regions.cpp -o regions"));
    folder
}

#[test]
fn a_region_has_the_calls_under_its_function_however_that_ends() {
    for (flags, options) in
        [("", ""), ("", "--instructions --count-in regions"), ("-pg", "--count-in libc")]
    {
        let folder = with_regions(flags);
        let whole = folder.record(&format!("--no-gmon --region 'request_*' {options} ./regions"));
        whole.expect_calls(&[("inside", 22), ("outside", 14)]);
        for (region, entries, calls) in [
            ("allocating", 5, 5),
            ("recursing", 6, 6),
            ("throwing", 1, 1),
            ("jumping", 1, 1),
            ("nesting", 1, 3),
            ("forking", 1, 2),
            ("signalled", 3, 6),
        ] {
            let function = format!("request_{region}");
            let report = folder.report(&format!("--region {function} run.arcprof"));
            report.expect_calls(&[(&function, entries), ("inside", calls)]);
            assert_eq!(report.calls_if_counted("outside").unwrap_or(0), 0, "{region} {options}");
        }
        if !options.contains("--instructions") {
            folder
                .report("--region request_allocating run.arcprof")
                .expect_calls(&[("malloc", 15), ("free", 5)]);
        }
    }
}

#[test]
fn a_regions_instructions_leave_out_the_set_up() {
    let folder = with_plain("turns", "");
    let whole =
        folder.record("--instructions --count-in turns --region measured ./turns 4000 3 fork");
    assert_eq!(whole.instructions("walk"), 4 * walk(4000) + walk(400));
    let inside = folder.report("--region measured run.arcprof");
    assert_eq!(inside.instructions("walk"), 4 * walk(4000));
    assert_eq!(inside.instructions("measured"), whole.instructions("measured"));
}

#[test]
fn a_region_that_is_left_for_another_stack_is_said_to_be_inexact() {
    let folder = folder();
    folder.write(
        "yields.c",
        r#"#include <ucontext.h>
        ucontext_t home, away;
        char stack[1 << 16];
        __attribute__((noipa)) void rest(void) { swapcontext(&away, &home); stack[0]++; }
        __attribute__((noipa)) void request(void) { BODY; }
        int main(void) {
          getcontext(&away);
          away.uc_stack = (stack_t){stack, 0, sizeof stack};
          away.uc_link = &home;
          makecontext(&away, request, 0);
          for (int i = 0; i < 2; i++) swapcontext(&home, &away); }"#,
    );
    for body in ["rest(); stack[0]++", "rest()", "for (;;) rest()"] {
        folder.run(&format!("gcc -O2 '-DBODY={body}' yields.c -o yields"));
        let report = folder.record("--count-in yields --region request ./yields");
        assert_eq!(report.json["calls_exact"], false, "{body}");
        assert_says(&report.notes(), "as a coroutine does");
    }
}

#[test]
fn a_region_that_matches_no_function_is_an_error() {
    let ran = with_plain("turns", "")
        .attempt("arcprof record --count-in turns --region nothing ./turns 4 0");
    assert_ne!(ran.status, 0);
    assert_says(&ran.err, "no function matches --region nothing");
}

#[test]
fn a_region_whose_function_was_also_inlined_is_said_to_lack_that() {
    let folder = folder();
    folder.write(
        "inlined.c",
        r#"volatile int sink;
        __attribute__((noipa)) void inside(void) { sink++; }
        static inline void request(void) { inside(); sink++; }
        void (*volatile by_pointer)(void) = request;
        int main(void) { request(); by_pointer(); return 0; }"#,
    );
    folder.run("gcc -O2 -g inlined.c -o inlined");
    let report = folder.record("--count-in inlined --region request ./inlined");
    assert_says(&report.notes(), "request was inlined into a caller");
}

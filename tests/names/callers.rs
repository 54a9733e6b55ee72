//! Callers in code for which `.eh_frame` has no rule.

use super::*;

const SAMPLERS: [&str; 2] = ["perf", "timer"];

/// The share of the program's sampled time.
fn share(report: &Report, seconds: f64) -> f64 {
    let others = report.number("overhead_seconds") + report.number("unsampled_seconds");
    seconds / (report.number("cpu_seconds") - others)
}

#[track_caller]
fn expect_whole_under(report: &Report, function: &str, least_share: f64, case: &str) {
    let under = share(report, report.seconds(function, "total_seconds"));
    assert!(under > least_share, "{case}: {under} of the time is under {function}");
    let truncated = share(report, report.number("truncated_seconds"));
    assert!(truncated < 0.1, "{case}: {truncated} of the time is truncated");
}

#[test]
fn assembly_with_no_rule_is_charged_to_its_caller() {
    let folder = folder();
    for flags in ["-pg", "", "-DPUSHES -pg", "-DPUSHES"] {
        folder.run(&format!("gcc -O2 -DASM {flags} src/callers.c -o callers"));
        for sampler in SAMPLERS {
            let report = folder.record(&format!("--sampler {sampler} ./callers"));
            expect_whole_under(&report, "heavy", 0.5, &format!("{flags} {sampler}"));
            assert!(report.arc("main", "leaf").is_null(), "{flags} {sampler}");
        }
    }
}

#[test]
fn a_plt_with_no_rule_is_charged_to_its_caller() {
    let folder = folder();
    for flags in ["-fuse-ld=lld", "-fuse-ld=lld -pg", "-fuse-ld=mold"] {
        folder.run(&format!("gcc -O2 -DPLT -fno-builtin {flags} src/callers.c -o callers"));
        let report = folder.record("./callers");
        expect_whole_under(&report, "leaf", 0.9, flags);
        assert!(report.arc("heavy", "labs@plt").is_null(), "{flags}");
    }
}

#[test]
fn debug_frame_is_read_whether_plain_compressed_or_in_a_debug_file() {
    let folder = folder();
    // Only the rule shows where this function's return address is.
    folder.write(
        "leaf.s",
        ".cfi_sections .debug_frame\n.globl leaf\n.type leaf,@function\nleaf: .cfi_startproc
         mov %rsp,%rdx\n.cfi_def_cfa_register %rdx\nmov $64,%ecx\nsub %rcx,%rsp
         1: imul %rdi,%rax\ndec %rdi\njnz 1b\nadd %rcx,%rsp\nret\n.cfi_endproc\n.size leaf,.-leaf
         .section .note.GNU-stack,\"\",@progbits\n",
    );
    folder.run("gcc -O2 -c src/callers.c && objcopy --weaken-symbol leaf callers.o");
    folder.run("gcc callers.o leaf.s -o plain");
    folder.run("objcopy --compress-debug-sections=zlib plain packed");
    folder.run("objcopy --only-keep-debug plain apart.debug && strip plain -o apart");
    for program in ["plain", "packed", "apart"] {
        expect_whole_under(&folder.record(&format!("./{program}")), "heavy", 0.5, program);
    }
    folder.run("strip -g plain");
    let report = folder.record("./plain");
    assert!(share(&report, report.number("truncated_seconds")) > 0.5);
    assert_says(&report.notes(), "Stacks end in plain, where neither an unwind table nor the code");
    assert!(!report.notes().contains("frame-pointer"), "{}", report.notes());
}

#[test]
fn the_time_in_gmps_assembly_reaches_the_program() {
    let folder = folder();
    folder.write(
        "a.c",
        "#include <gmp.h>
         #include \"src/known.h\"
         KEEP void power(mpz_t a, mpz_t b) { mpz_powm(b, b, b, a); mpz_add_ui(b, b, 12345); }
         int main(void) {
           mpz_t a, b;
           mpz_inits(a, b, NULL), mpz_ui_pow_ui(a, 7, 400), mpz_ui_pow_ui(b, 3, 600);
           while (CPU_SECONDS(CLOCK_THREAD_CPUTIME_ID) < 0.4) power(a, b);
         }",
    );
    folder.run("gcc -O2 a.c -o a -lgmp");
    for sampler in SAMPLERS {
        let report = folder.record(&format!("--sampler {sampler} ./a"));
        expect_whole_under(&report, "power", 0.8, sampler);
    }
}

#[test]
fn no_frame_is_invented_past_a_handler_on_a_higher_stack() {
    let folder = folder();
    let report = folder.build("high_alt_stack", "").record("./high_alt_stack");
    report.expect_seconds(&[("handler", 0.3)]);
    let folded = folder.run("arcprof export --format folded run.arcprof").out;
    for stack in folded.lines().filter(|stack| stack.contains(";handler")) {
        let has_start = stack.contains("[truncated];") || stack.contains(";worker;");
        assert!(has_start && stack.matches(';').count() < 20, "{stack}");
    }
}

#[test]
fn a_goroutines_stack_is_whole_and_its_leaf_has_its_caller() {
    let Some(go) = conda_tool("go") else { return };
    let folder = with_go(
        &go,
        "package main\nvar sink int
         //go:noinline\nfunc leaf(turns int) { for i := 0; i < turns; i++ { sink += i } }
         //go:noinline\nfunc heavy() { leaf(900000); sink++ }
         func main() { for i := 0; i < 1000; i++ { heavy(); leaf(1000) } }\n",
        "",
    );
    expect_whole_under(&folder.record("./work"), "main.heavy", 0.5, "Go");
}

#[test]
fn a_stripped_go_program_keeps_its_callers_while_it_reads_the_clock_on_the_system_stack() {
    let Some(go) = conda_tool("go") else { return };
    let folder = with_go(
        &go,
        "package main\nimport \"time\"
         //go:noinline\nfunc work() { for i := 0; i < 5000000; i++ { time.Now() } }
         func main() { work() }\n",
        "-ldflags='-s -w'",
    );
    expect_whole_under(&folder.record("./work"), "main.work", 0.5, "Go");
}

#[test]
fn pythons_functions_keep_their_callers_through_its_trampolines() {
    let Some(python) = conda_tool("python3") else { return };
    let folder = folder();
    folder.write(
        "a.py",
        "import os, time\ndef inner(n): return n if n < 2 else inner(n - 1) + inner(n - 2)\n\
         def outer():\n  while time.process_time() < 0.6: inner(15)\nouter()\nprint(os.getpid())\n",
    );
    for sampler in SAMPLERS {
        let report = folder.record(&format!("--sampler {sampler} {python} -X perf a.py"));
        std::fs::remove_file(format!("/tmp/perf-{}.map", report.out.trim())).unwrap();
        let mut names = report.rows("functions").filter_map(|row| row["name"].as_str());
        let outer = names.find(|name| name.starts_with("py::outer:")).unwrap();
        expect_whole_under(&report, outer, 0.5, sampler);
    }
}

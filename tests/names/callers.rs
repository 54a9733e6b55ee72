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
    for flags in [
        "-fuse-ld=lld",
        "-fuse-ld=lld -pg",
        "-fuse-ld=lld -z retpolineplt",
        "-fuse-ld=lld -z retpolineplt -z now",
        "-fuse-ld=mold",
    ] {
        folder.run(&format!("gcc -O2 -DPLT -fno-builtin {flags} src/callers.c -o callers"));
        let report = folder.record("./callers");
        expect_whole_under(&report, "leaf", 0.9, flags);
        assert!(report.arc("heavy", "labs@plt").is_null(), "{flags}");
    }
}

#[test]
fn the_plt_entry_of_an_ifunc_has_its_name_and_not_its_resolvers() {
    let folder = folder();
    folder.write(
        "a.c",
        "#include \"src/known.h\"
         static void nothing(void) {}
         static void *pick(void) { return nothing; }
         void chosen_late(void) __attribute__((ifunc(\"pick\")));
         int main(void) {
           while (CPU_SECONDS(CLOCK_THREAD_CPUTIME_ID) < 0.3) for (int i = 0; i < 99999; i++) chosen_late();
         }",
    );
    for linker in ["bfd", "lld", "mold"] {
        let report = folder.also(&format!("gcc -O2 -fuse-ld={linker} a.c -o a")).record("./a");
        let names = Vec::from_iter(report.rows("functions").map(|row| row["name"].clone()));
        assert!(!names.contains(&"pick@plt".into()), "{linker}: {names:?}");
        let listing = folder.run("arcprof annotate --asm main run.arcprof").out;
        assert_says(&listing, "chosen_late@plt");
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

/// Debian 12 has Go 1.19.
#[test]
fn no_caller_is_passed_over_where_go_changes_stacks() {
    let source = "package main\nvar kept [4096][]*int
         //go:noinline\nfunc litter(i int) { kept[i%4096] = append(make([]*int, 0, 5000), new(int)) }
         func main() { for i := 0; i < 60000; i++ { litter(i) } }\n";
    for go in conda_tool("go").into_iter().chain(["/usr/bin/go".into()]) {
        let folder = with_go(&go, source, "");
        let report = folder.record("./work");
        expect_whole_under(&report, "main.litter", 0.02, &go);
        let folded =
            folder.run("arcprof export --format folded run.arcprof").out.replace(".abi0", "");
        assert!(folded.contains("runtime.gcBgMarkWorker;runtime.systemstack;"), "{go}: {folded}");
        assert!(!folded.contains("runtime.goexit;runtime.systemstack;"), "{go}: {folded}");
    }
}

#[test]
fn a_stack_of_java_has_every_caller_or_is_truncated() {
    let folder = folder();
    folder.write(
        "A.java",
        "public class A {
           static int leaf(int x) { for (int i = 0; i < 10000; i++) x = x * 31 + (i ^ x >> 3); return x; }
           static int middle(int x) { for (int i = 0; i < 10; i++) x = leaf(x); return x; }
           public static void main(String[] words) {
             int x = 1;
             for (int round = 0; round < 5000; round++) x = middle(x);
             System.out.println(x == 7 ? 0 : ProcessHandle.current().pid());
           }
         }",
    );
    folder.run("javac A.java");
    let java = "java -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:-Inline";
    for flags in ["", "-XX:TieredStopAtLevel=1", "-XX:+PreserveFramePointer"] {
        let report = folder.record(&format!("{java} {flags} A"));
        std::fs::remove_file(format!("/tmp/perf-{}.map", report.out.trim())).unwrap();
        let folded = folder.run("arcprof export --format folded run.arcprof").out;
        let (mut all, mut whole, mut wrong) = (0.0, 0.0, 0.0);
        for line in folded.lines().filter(|line| line.contains("A.leaf")) {
            let (stack, weight) = line.rsplit_once(' ').unwrap();
            let weight: f64 = weight.parse().unwrap();
            // The methods that are still interpreted have that name.
            let methods =
                stack.split(';').filter(|name| name.contains(" A.") || *name == "Interpreter");
            all += weight;
            match methods.count() {
                _ if stack.contains("[truncated]") => {}
                3 => whole += weight,
                _ => wrong += weight,
            }
        }
        assert!(wrong < 0.02 * all, "{flags}: {folded}");
        assert!(whole > 0.9 * all || !flags.contains("Preserve"), "{folded}");
    }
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

//! The stubs that count a launched program's direct calls, and the near counter that counts the rest.

use std::collections::BTreeMap;

use crate::support::*;

/// The flags that send a program's calls to a stub, and to the near counter.
const WAYS: [&str; 2] = ["", "-DBY_POINTER"];

#[test]
fn direct_calls_go_to_stubs_however_a_program_is_built() {
    let folder = folder();
    for compiler in ["gcc", "clang-19"] {
        for flags in [
            "-O0",
            "-O2 -s",
            "-O2 -static",
            "-O2 -Wl,-u,clone,-u,dl_iterate_phdr,-u,mprotect",
            "-O2 -fno-pie -no-pie",
            "-O2 -mfentry -fcf-protection=full",
            "-O2 -mstackrealign -Wl,-z,noseparate-code",
            "-O2 -Wl,--no-as-needed -lstdc++ -l:libgfortran.so.5 -l:libgomp.so.1",
        ] {
            folder.run(&format!("{compiler} -pg src/own_code.c -o own_code {flags}"));
            let report = folder.record("--patch-code ./own_code");
            let found = (&*report.out, report.number("calls"));
            assert_eq!(found, ("diverted\n", 1001.0), "{compiler} {flags}");
        }
    }
}

#[test]
fn calls_by_pointers_and_jumps_are_counted_by_the_near_counter() {
    let folder = folder();
    for (build, options, expected) in [
        ("gcc -O0", "--patch-code", "near"),
        ("gcc -O2", "--patch-code", "near"),
        ("gcc -O2 -fno-pie -no-pie -fcf-protection=full", "--patch-code", "near"),
        ("clang-19 -O2", "--patch-code", "near"),
        ("gcc -O2 -mfentry", "--patch-code", "near"),
        ("gcc -O2", "", "far"),
    ] {
        folder.run(&format!("{build} -pg src/near.c -o near"));
        for argument in ["", "paused"] {
            let report = folder.record(&format!("{options} ./near {argument}"));
            report.expect_calls(&[("target", 2000), ("jumper", 1000)]);
            assert_eq!(report.out.trim(), expected, "{build} {options}");
        }
    }
}

#[test]
fn a_program_is_counted_without_stubs_where_they_are_unwanted_or_unsafe() {
    let folder = folder();
    for (flags, options) in [
        ("", "--keep-code"),
        ("", ""),
        ("-static", ""),
        ("-fsanitize=address", "--patch-code"),
        ("-fpatchable-function-entry=5", "--patch-code"),
        ("-Wl,-u,arch_prctl", "--patch-code"),
    ] {
        let report = folder.build("own_code", flags).record(&format!("{options} ./own_code"));
        assert_eq!(report.expect_calls(&[("probe", 1000)]).out, "direct\n", "{flags} {options}");
    }
}

#[test]
fn a_library_and_a_plugin_get_stubs_too() {
    let folder = folder();
    folder.run("gcc -O2 -pg -fPIC -fno-semantic-interposition -shared -Dmain=entry src/own_code.c -o own.so");
    folder.run("gcc -O2 src/plugin_host.c -o host && echo 'int entry(); int main() { entry(); }' | gcc -xc - -xnone ./own.so");
    for command in ["./a.out", "./host plain ./own.so 1"] {
        assert!(
            folder
                .record(&format!("--patch-code {command}"))
                .expect_calls(&[("probe", 1000)])
                .out
                .starts_with("diverted"),
            "{command}"
        );
    }
}

#[test]
fn every_one_of_a_stream_of_short_programs_gets_stubs() {
    let script = "for i in $(seq 100); do ./own_code; done";
    let report = folder().build("own_code", "").record(&format!("--patch-code sh -c '{script}'"));
    assert_eq!(report.expect_calls(&[("probe", 100_000)]).out, "diverted\n".repeat(100));
}

#[test]
fn the_summary_names_patch_code_only_if_counting_without_it_has_cost_much() {
    let folder = folder();
    folder.build("calls", "");
    for (words, is_named) in [
        ("./calls 300000000", true),
        ("./calls 1000", false),
        ("--keep-code ./calls 300000000", false),
        ("--patch-code ./calls 300000000", false),
    ] {
        let summary = folder.run(&format!("arcprof record -o run.arcprof {words}")).err;
        assert_eq!(summary.contains("--patch-code"), is_named, "{words}: {summary}");
    }
}

#[test]
fn stubs_and_mcount_agree_on_every_arc_of_lua() {
    let folder = folder();
    // A tail call has its true caller only with stubs.
    folder.build_lua("lua", "-pg -fno-optimize-sibling-calls");
    let script = "print(io.open('/proc/self/maps'):read('a'))";
    folder.write("script.lua", script);
    let [by_stubs, by_mcount] = ["--patch-code", ""].map(|options| {
        let maps = folder.record(&format!("{options} ./lua script.lua")).out;
        assert_eq!(maps.contains("arcprof-stubs"), !options.is_empty());
        let report = folder.record(&format!("{options} ./lua src/workload.lua 2"));
        let counted = report.rows("arcs").filter(|arc| arc["calls"].as_u64() > Some(0));
        let ends =
            |arc: &serde_json::Value| [&arc["caller"], &arc["callee"]].map(|end| end.to_string());
        BTreeMap::from_iter(counted.map(|arc| (ends(arc), arc["calls"].as_u64())))
    });
    assert!(by_stubs.len() > 500);
    assert_eq!(by_stubs, by_mcount);
}

fn unwind_from_every_instruction(builds: &[&str]) {
    let folder = folder();
    for build in builds {
        folder.run(&format!("{build} -pg -pthread src/stepped.c -o stepped"));
        for how in ["trace", "exit"] {
            let out = folder.record(&format!("--patch-code ./stepped {how}")).out;
            let (in_stubs, failures) = out.trim().split_once(' ').unwrap();
            assert!(
                in_stubs.parse::<u32>().unwrap() >= 2 && failures == "0",
                "{build}, {how}: {out}"
            );
        }
    }
}

#[test]
fn a_signal_handler_can_unwind_from_every_instruction_of_a_stub() {
    unwind_from_every_instruction(&[
        "g++ -O0",
        "g++ -O2",
        "g++ -O2 -mfentry -static-libgcc",
        "clang++-19 -xc++ -O2",
        "g++ -O2 -DBY_POINTER",
        "clang++-19 -xc++ -O2 -DBY_POINTER -static-libgcc",
    ]);
}

/// The matrix runs this with an unwinder that reads program headers.
#[test]
fn a_c_program_can_unwind_from_every_instruction_of_a_stub() {
    unwind_from_every_instruction(&["gcc -fexceptions -O2", "gcc -fexceptions -O2 -DBY_POINTER"]);
}

#[test]
fn a_program_that_patches_its_functions_runs_the_patches() {
    let folder = folder();
    folder.run("gcc -shared -fPIC src/mocker.c -o mocker.so");
    for flags in ["", "-DBY_POINTER", "src/mocker.c -rdynamic"] {
        let report = folder.build("mock", flags).record("--patch-code ./mock");
        assert_eq!(report.expect_calls(&[("answer", 1)]).out, "1 2\n", "{flags}");
    }
}

#[test]
fn values_that_a_compiler_keeps_in_registers_over_a_call_are_unchanged() {
    let folder = folder();
    let alone = folder.build("busy_registers", "").run("./busy_registers").out;
    let report = folder.record("--patch-code ./busy_registers");
    assert_eq!(report.expect_calls(&[("middle", 1000), ("leaf", 1000)]).out, alone);
}

#[test]
fn stubs_make_no_system_call_in_a_sandboxed_child() {
    let report = folder().build("workers", "-O1").record("--patch-code ./workers 200 strict");
    assert_eq!(report.expect_calls(&[("step", 201 * 3000)]).out, "0 killed\n");
}

#[test]
fn a_table_that_passes_from_one_child_to_another_starts_empty() {
    let folder = folder();
    folder
        .build("workers", "-O1")
        .record("--patch-code ./workers 600")
        .expect_calls(&[("step", 601 * 3000)]);
    assert_eq!(folder.report("--split process run.arcprof").calls_by_part()[1..], [3001; 600]);
}

#[test]
fn a_child_never_counts_in_its_parents_table() {
    let folder = folder();
    for flags in WAYS {
        folder.build("forks", flags);
        for how in ["fork", "raw", "vfork", "thread"] {
            folder
                .record(&format!("--patch-code ./forks {how}"))
                .expect_calls(&[("step", 5_000_000)]);
            let calls = folder.report("--split process run.arcprof").calls_by_part();
            assert_eq!(calls, [2_000_001, 3_000_000 + u64::from(how == "thread")], "{how} {flags}");
        }
    }
}

#[test]
fn a_signal_handler_can_fork_at_every_instruction_of_a_first_call_or_a_pause() {
    let folder = folder();
    for (flags, handler) in WAYS.iter().flat_map(|flags| [(flags, "quiet"), (flags, "calls")]) {
        let report = folder
            .build("stepped_forks", flags)
            .record(&format!("--patch-code ./stepped_forks {handler}"));
        let (children, killed) = report.out.trim().split_once(' ').unwrap();
        let children: u64 = children.parse().unwrap();
        assert!(children > 100 && killed == "0", "{handler} {flags}: {}", report.out);
        report.expect_calls(&[("step", 1000 * children)]);
        let calls = folder.report("--split process run.arcprof").calls_by_part();
        let busy = calls.iter().filter(|&&calls| calls >= 1000).count();
        assert_eq!(busy as u64, children, "{handler} {flags}");
    }
}

#[test]
fn both_halves_of_a_fork_that_comes_before_the_stubs_are_counted() {
    let folder = folder();
    let library = "#include <unistd.h>\n#include <sys/wait.h>\n\
                   __attribute__((constructor)) void split(void) { if (fork()) wait(0); }\n";
    folder.write("split.c", library);
    folder.run("gcc -pg -shared -fPIC -Wl,-z,initfirst split.c -o split.so");
    let report =
        folder.build("calls", "-Wl,--no-as-needed ./split.so").record("--patch-code ./calls 1000");
    report.expect_calls(&[("leaf", 2000)]);
}

#[test]
fn a_sample_in_a_stub_has_the_stack_of_its_callee() {
    for flags in WAYS {
        let report = folder().build("calls", flags).record("--patch-code ./calls 200000000");
        assert!(report.number("overhead_seconds") > 0.0);
        assert_near(report.number("truncated_seconds"), 0.0, 0.01);
        assert!(report.function("[stubs]").is_null() && report.arc("main", "leaf").is_null());
    }
}

#[test]
fn a_program_runs_whichever_write_to_its_memory_is_arcprofs_last() {
    let folder = folder();
    folder.build_lua("lua", "-pg");
    folder.run("gcc -O2 src/sandbox.c -o sandbox");
    let record = "arcprof record --patch-code ./lua src/workload.lua 1";
    // In a sandbox, the agent leaves all the patches to the recorder.
    for trace in ["strace", "./sandbox rwx strace"] {
        let trace = format!("{trace} -o writes -e pwrite64");
        let printed = folder.run(&format!("{trace} {record}")).out;
        let writes: usize = folder.run("grep -c pwrite64 writes").out.trim().parse().unwrap();
        assert!(writes > 15, "there are that many hooks and births");
        for last in 1..=writes {
            let kill = format!("-e inject=pwrite64:signal=KILL:when={last}");
            let ran = folder.attempt(&format!("{trace} {kill} {record}"));
            assert_eq!((ran.status, &ran.out), (128 + libc::SIGKILL, &printed), "write {last}");
        }
    }
}

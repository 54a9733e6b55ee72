//! Code that is not where a file put it: copied, generated, or the kernel's.

use super::*;

const IN_ORDER: &str = "-fno-toplevel-reorder -fno-reorder-functions";

#[test]
fn text_that_is_moved_keeps_its_names() {
    needs_root();
    let folder = folder();
    folder.build("moved_text", IN_ORDER);
    for how in ["page", "all", "memfd", "tmpfile"] {
        for engine in ENGINES {
            let report = folder.record(&format!("--engine {engine} ./moved_text {how}"));
            report.expect_calls(&[("heavy", 30)]).expect_seconds(&[("heavy", 0.3), ("main", 0.3)]);
        }
    }
}

#[test]
fn a_program_that_copies_the_breakpoints_of_uprobes_runs_on() {
    needs_root();
    let folder = folder();
    folder.build("moved_text", IN_ORDER);
    for how in ["page", "all", "memfd", "tmpfile"] {
        for options in ["--count heavy", "--latency heavy"] {
            let report = folder.record(&format!("--engine uprobe {options} ./moved_text {how}"));
            report.expect_seconds(&[("heavy", 0.3)]);
            assert_says(&report.notes(), "a copy of the probed code");
        }
    }
}

#[test]
fn a_programs_own_breakpoint_reaches_it_under_uprobes() {
    needs_root();
    let folder = folder();
    folder.write("a.c", "int main(void) { __asm__(\"int3\"); }");
    let ran = folder.attempt("gcc -pg a.c -o a && arcprof record --engine uprobe --count main ./a");
    assert_eq!(ran.status, 128 + libc::SIGTRAP);
}

#[test]
fn text_that_was_moved_before_an_attach_has_its_names() {
    let folder = folder();
    for (flags, how) in
        [("", "page"), ("", "all"), ("-no-pie", "all"), ("", "memfd"), ("", "tmpfile")]
    {
        folder.build("moved_text", &format!("{IN_ORDER} {flags}"));
        let mut program = Talk::start(&folder, &format!("./moved_text {how} wait"));
        program.hear_until("ready");
        let mut recorder = attach(&folder, "arcprof record", program.pid());
        program.say("\n");
        assert_eq!((program.finish(), recorder.finish()), (Some(0), Some(0)));
        folder
            .report("run.arcprof")
            .expect_calls(&[("heavy", 30)])
            .expect_seconds(&[("heavy", 0.3)]);
    }
}

/// Records `jit`, and deletes the files that it has left in /tmp.
fn record_jit(folder: &Folder, arguments: &str) -> Report {
    let report = folder.record(arguments);
    folder.run(&format!("rm -f {}", report.out.replace('\n', " ")));
    report
}

#[test]
fn each_process_names_its_own_generated_code() {
    let folder = folder();
    folder.build("jit", "");
    for command in ["./jit", "env SHARED=1 ./jit"] {
        let report = record_jit(&folder, command);
        report.expect_seconds(&[("parent's code", 0.2), ("child's code", 0.1), ("main", 0.3)]);
        let calls = ["parent's code", "child's code"]
            .map(|caller| report.arc(caller, "callback")["calls"].as_u64().unwrap());
        report.expect_calls(&[("callback", calls[0] + calls[1])]).expect_absent(&["[anonymous]"]);
    }
}

#[test]
fn the_map_is_read_in_the_processs_own_root_by_its_own_pid() {
    needs_root();
    let folder = folder();
    folder.build("jit", "-static").run("mkdir -p root/tmp && mv jit root");
    let report = folder.record("unshare --pid --fork chroot root /jit");
    assert_says(&report.out, "/tmp/perf-1.map");
    report.expect_seconds(&[("parent's code", 0.2), ("child's code", 0.1)]);
}

#[test]
fn a_map_that_the_process_may_not_have_written_is_not_used() {
    needs_root();
    let folder = folder();
    folder.build("jit", "");
    for (command, words) in [
        ("chown nobody $MAP", "it belongs to another user"),
        ("touch -d yesterday $MAP", "it is older than the process"),
        ("mv $MAP map && ln -s $PWD/map $MAP", "it is a link"),
        ("rm $MAP && mkfifo $MAP", "not a regular file"),
        ("truncate -s 1G $MAP", "past the limit of 256 MiB"),
        ("rm $MAP", "run node with --perf-basic-prof"),
    ] {
        let report = record_jit(&folder, &format!("./jit '{command}'"));
        report.expect_absent(&["parent's code"]).expect_seconds(&[("[anonymous]", 0.3)]);
        assert_says(&report.notes(), words);
    }
}

#[test]
fn no_program_gets_the_names_of_another_across_an_exec() {
    let folder = folder();
    let report = record_jit(folder.build("jit", ""), "env NEXT=./jit setarch -R ./jit");
    report.expect_absent(&["parent's code", "next code"]).expect_seconds(&[("[anonymous]", 0.3)]);
    assert_says(&report.notes(), "a later program with the same pid");
    assert_says(&report.notes(), "ran before an exec");
    record_jit(&folder, "env NEXT=/bin/true ./jit").expect_seconds(&[("parent's code", 0.2)]);
}

#[test]
fn nodes_functions_are_named() {
    let folder = folder();
    folder.write(
        "a.js",
        "function crunch(x) { for (let i = 0; i < 1e6; i++) x = (x * 31 + i) | 0; return x; }
         for (let x = 0; process.cpuUsage().user < 5e5; ) x = crunch(x);
         console.log(`/tmp/perf-${process.pid}.map`);",
    );
    let report = record_jit(&folder, "node --perf-basic-prof a.js");
    let rows =
        report.rows("functions").filter(|row| row["name"].as_str().unwrap().contains("crunch"));
    assert!(rows.map(|row| row["self_seconds"].as_f64().unwrap()).sum::<f64>() > 0.2);
}

#[test]
fn each_function_has_its_user_and_its_system_time() {
    needs_root();
    let folder = folder();
    let report = folder
        .build("system_time", "")
        .build("inlined", "")
        .record("sh -c './system_time; ./inlined'");
    for (function, field, truth) in [
        ("reader", "system_seconds", 0.3),
        ("reader", "self_system_seconds", 0.0),
        ("reader", "user_seconds", 0.0),
        ("read", "self_system_seconds", 0.3),
        ("holder", "self_user_seconds", 0.4),
        ("holder", "system_seconds", 0.0),
    ] {
        assert_near(report.seconds(function, field), truth, 0.07);
    }
    let text = folder.run("arcprof report run.arcprof").out;
    assert_says(&text, "system total s calls");
    assert_says(&text, "total s system self s");
}

#[test]
fn the_kernels_frames_are_recorded_on_request() {
    needs_root();
    let folder = public_folder();
    let command = "dd if=/dev/urandom of=/dev/null bs=1M count=100";
    let is_kernels =
        |row: &&serde_json::Value| row["module"] == "[kernel]" && row["name"] != "[kernel]";
    assert_eq!(folder.record(command).rows("functions").filter(is_kernels).count(), 0);

    let report = folder.record(&format!("--kernel-stacks {command}"));
    let all = report.number("system_seconds");
    let kernels = report.rows("functions").filter(is_kernels);
    assert_near(kernels.map(|row| row["self_seconds"].as_f64().unwrap()).sum(), all, 0.1 * all);
    for function in ["do_syscall_64", "read"] {
        assert_near(report.seconds(function, "total_seconds"), all, 0.1 * all);
    }
    let ran = folder.attempt(&format!("{AS_NOBODY} arcprof record --kernel-stacks true"));
    assert_says(&ran.err, "Run arcprof with sudo");
    assert_eq!(ran.status, 125);
}

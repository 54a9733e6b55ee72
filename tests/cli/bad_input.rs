//! Each mistake gets one message that names its cause, and costs nothing.

use crate::support::*;

#[test]
fn a_command_that_cannot_run_is_explained() {
    let folder = folder();
    folder
        .build("calls", "-Wl,--dynamic-linker=/missing/ld-linux-x86-64.so.2 -o orphan")
        .build("calls", "");
    let mut program = std::fs::read(folder.path("calls")).unwrap();
    folder.write("cut", &program[..100]);
    program[18] = 183;
    folder.write("arm", &program);
    program[4] = 1;
    folder.write("narrow", &program);
    folder.write("text", "hello\n");
    folder.write("dos", "#!/bin/sh\r\necho hello\r\n");
    folder.run("chmod +x cut arm narrow text dos && cp calls locked && chmod -x locked");
    for (command, status, cause) in [
        ("", 125, "no command to profile"),
        ("no-such-command", 127, "command not found"),
        ("calls", 127, "write ./calls"),
        ("./missing", 127, "no such file"),
        ("./orphan", 127, "its loader is missing"),
        ("./dos", 127, "CRLF"),
        ("./locked", 126, "chmod +x"),
        ("./bin", 126, "it is a folder"),
        ("./text", 126, "not an ELF file"),
        ("./cut", 126, "damaged"),
        ("./arm", 126, "Aarch64"),
        ("./narrow", 126, "32-bit"),
    ] {
        let ran = folder.attempt(&format!("arcprof record -o run.arcprof -- {command}"));
        assert_says(&ran.err, cause);
        let messages = ran.err.lines().filter(|line| !line.starts_with("  ")).count();
        assert_eq!((ran.status, messages), (status, 1), "{}", ran.err);
        assert!(ran.err.contains("\n  "), "no remedy in: {}", ran.err);
        assert!(!folder.path("run.arcprof").exists());
    }
}

#[test]
fn a_bad_option_is_found_before_the_program_starts() {
    let user = unprivileged();
    let folder = public_folder();
    folder.run("mkdir -m 555 locked");
    for (options, cause) in [
        ("-o missing/run.arcprof", "cannot write missing/run.arcprof: No such file"),
        ("-o locked/run.arcprof", "cannot write locked/run.arcprof: Permission denied"),
        ("-o bin", "is a directory"),
        ("--gmon missing/gmon.out", "--no-gmon"),
        ("-o run.%q", "unknown placeholder"),
        ("-o gmon.out", "would replace gmon.out"),
        ("-F 0", "--frequency"),
        ("--engine fast", "possible values"),
    ] {
        let ran = folder.attempt(&format!("{user} arcprof record {options} -- touch ran"));
        assert_says(&ran.err, cause);
        assert_eq!(ran.status, 125);
        assert!(!folder.path("ran").exists());
    }
}

#[test]
fn a_program_without_pg_is_sampled_with_a_note() {
    needs_root();
    let folder = folder();
    folder.run("gcc -O2 src/caller_share.c -o plain");
    for engine in ENGINES {
        let report = folder.record(&format!("--engine {engine} ./plain"));
        report.expect_seconds(&[("bulk", 0.4)]);
        assert!(report.function("scan")["calls"].is_null());
        assert_says(&report.notes(), "nothing that ran was built with -pg");
        assert!(!folder.path("gmon.out").exists());
    }
}

#[test]
fn a_profile_whose_folder_has_gone_is_saved_elsewhere() {
    let folder = folder();
    let ran = folder
        .build("calls", "")
        .attempt("mkdir out; TMPDIR=. arcprof record -o out/run sh -c 'rm -r out; ./calls 8'");
    assert_eq!(ran.status, 125);
    assert_says(&ran.err, "The profile is in");
    folder.report("rescued-*").expect_calls(&[("leaf", 8)]);
}

#[test]
fn report_names_the_file_that_it_cannot_read() {
    let folder = folder();
    assert_says(&folder.attempt("arcprof report").err, "no .arcprof file");
    folder.build("calls", "").record("./calls 1");
    folder.run("head -c 100 run.arcprof > cut && : > empty");
    for (file, cause) in [
        ("cut", "cut short"),
        ("empty", "empty"),
        ("gmon.out", "gmon file"),
        ("calls", "not an arcprof profile"),
        ("none", "No such file"),
    ] {
        let ran = folder.attempt(&format!("arcprof report run.arcprof {file}"));
        assert_says(&ran.err, &format!("cannot read {file}"));
        assert_says(&ran.err, cause);
        assert_eq!(ran.status, 1);
    }
    assert_eq!(folder.attempt("arcprof report --format xml").status, 2);
}

#[test]
fn a_small_file_that_unpacks_past_a_limit_is_refused_in_little_memory() {
    use std::io::Write;
    let folder = folder();
    // Empty modules, which take two bytes each in the payload and far more in memory.
    let mut packer = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(&[2 << 3 | 2, 0].repeat(20_000_000)).unwrap();
    let packed = packer.finish().unwrap();
    for (claim, cause) in [
        (40_000_000_u64, "past the limit of 1 million modules"),
        (1000, "longer than its header says"),
        (3 << 30, "past the limit of 2 GiB"),
    ] {
        let lengths = [packed.len() as u64, claim].map(u64::to_le_bytes);
        let file = [b"ARCPROF\0\x01\0\0\0\0\0\0\0", lengths.as_flattened(), &packed].concat();
        folder.write("bomb", [&file[..], &crc32fast::hash(&file).to_le_bytes()].concat());
        let ran = folder.attempt("prlimit --data=30000000 --cpu=10 arcprof report bomb");
        assert_says(&ran.err, cause);
        assert_eq!(ran.status, 1);
    }
}

//! A file that arcprof writes is whole or as it was, and is its user's.

use crate::support::*;

const SUDO: &str = "SUDO_UID=65534 SUDO_GID=65534";
/// Each writes the file `out/kept`.
const WRITERS: [&str; 4] = [
    "record --no-gmon -o out/kept ./calls 5",
    "report --format html -o out/kept run.arcprof",
    "export --format pprof -o out/kept run.arcprof",
    "merge -o out/kept run.arcprof run.arcprof",
];

fn with_profile() -> Folder {
    let folder = public_folder();
    folder.build("calls", "").also("mkdir out").record("./calls 1");
    folder
}

#[test]
fn a_full_or_read_only_disk_leaves_the_earlier_file_and_nothing_else() {
    needs_root();
    let folder = with_profile();
    for (fault, cause) in [
        ("cat /dev/zero > out/filler 2> /dev/null", "No space left"),
        ("touch out/filler; mount -o remount,ro out", "Read-only file system"),
    ] {
        for writer in WRITERS {
            let ran = folder.run(&format!(
                "unshare --mount sh -c 'mount -t tmpfs -o size=64k none out; cp src/calls.c out/kept
                 {fault}; TMPDIR=. arcprof {writer} && exit 1; cmp src/calls.c out/kept && ls -A out'"
            ));
            assert_says(&ran.err, cause);
            assert!(
                ran.out.ends_with("filler\nkept\n") && !ran.out.contains(".kept"),
                "{}",
                ran.out
            );
        }
    }
}

#[test]
fn death_in_the_middle_of_a_write_leaves_the_earlier_file_and_nothing_else() {
    let folder = with_profile();
    folder.run("cp src/calls.c out/kept");
    // The kernel kills a process with SIGXFSZ at the byte that passes this limit.
    for writer in &WRITERS[1..] {
        let ran = folder.attempt(&format!("prlimit --fsize=200 --core=0 arcprof {writer}"));
        assert_eq!(ran.status, 128 + libc::SIGXFSZ, "{}", ran.err);
        assert_eq!(folder.run("cmp src/calls.c out/kept && ls -A out").out, "kept\n");
    }
}

#[test]
fn a_link_in_the_place_of_an_output_is_replaced_and_not_followed() {
    needs_root();
    let folder = with_profile();
    for writer in WRITERS.into_iter().chain(["record --gmon out/kept ./calls 5"]) {
        for victim in ["precious", "missing", "pipe"] {
            folder.run("rm -f pipe; echo mine > precious; mkfifo pipe");
            folder
                .run(&format!("ln -sf ../{victim} out/kept && {SUDO} timeout 20 arcprof {writer}"));
            assert_eq!(folder.run("stat -c '%F %u' out/kept").out, "regular file 65534\n");
            assert_eq!(folder.run("test ! -e missing && cat precious").out, "mine\n");
        }
    }
}

#[test]
fn root_can_run_the_program_as_another_user() {
    needs_root();
    let folder = with_profile();
    for engine in ENGINES {
        let script = "id -u; id -G; echo $USER; ./calls 30 > /dev/null; ./calls 4 > /dev/null";
        let report = folder.record(&format!("--engine {engine} --user nobody sh -c '{script}'"));
        assert_eq!(report.out, "65534\n65534\nnobody\n");
        report.expect_calls(&[("leaf", 34)]);
    }
    folder.build("calls", "-static").record("--user 65534 ./calls 9").expect_calls(&[("leaf", 9)]);

    let refusal = |line: &str| folder.attempt(&format!("{line} touch ran")).err;
    assert_says(&refusal("arcprof record --user no-such-user"), "there is no user no-such-user");
    assert_says(&refusal(&format!("{AS_NOBODY} arcprof record --user root")), "only root can");
    assert!(!folder.path("ran").exists());
}

//! What can't be attached to.

use super::*;

#[track_caller]
fn expect_refusal(folder: &Folder, command: &str, pid: u32, why: &str) {
    let ran = folder.attempt(&format!("{command} -o refused.arcprof -p {pid}"));
    assert_eq!(ran.status, 125, "{}", ran.err);
    assert_says(&ran.err, &format!("cannot attach to pid {pid}: {why}"));
    assert!(!folder.path("refused.arcprof").exists());
}

#[test]
fn each_wrong_pid_gets_its_own_reason() {
    needs_root();
    let folder = with_puppet("");
    expect_refusal(&folder, "arcprof record", 4_194_305, "there is no such process");
    let puppet = Puppet::start(&folder, "./puppet");
    expect_refusal(
        &folder,
        &format!("{AS_NOBODY} arcprof record"),
        puppet.pid,
        "it belongs to another user",
    );

    // It says "ok", and waits for a signal.
    let code = "_start: mov $4,%eax; mov $1,%ebx; mov $ok,%ecx; mov $3,%edx; int $0x80; mov $29,%eax; int $0x80";
    folder.write("old.s", format!(".globl _start\n{code}\nok: .ascii \"ok\\n\"\n"));
    let old = Puppet::start(
        folder.also("as --32 old.s -o old.o && ld -m elf_i386 old.o -o old"),
        "./old",
    );
    expect_refusal(&folder, "arcprof record", old.pid, "it is a 32-bit ELF file");

    let mut ended = Talk::start(&folder, "true");
    wait_until(|| folder.run(&format!("cat /proc/{}/status", ended.pid())).out.contains("zombie"));
    expect_refusal(&folder, "arcprof record", ended.pid(), "it has ended");
    ended.finish();
}

#[test]
fn a_kernel_thread_is_refused() {
    let folder = folder();
    assert_eq!(
        folder.run("cat /proc/2/comm").out,
        "kthreadd\n",
        "this test needs the host's pid namespace"
    );
    expect_refusal(&folder, "arcprof record", 2, "it is a kernel thread");
}

#[test]
fn a_second_recorder_is_refused_and_takes_nothing_from_the_first() {
    needs_root();
    let folder = with_puppet("");
    let mut puppet = Puppet::start(&folder, "./puppet");
    for first in ENGINES {
        let mut recorder = attach(&folder, &format!("arcprof record --engine {first}"), puppet.pid);
        for second in ENGINES {
            expect_refusal(
                &folder,
                &format!("arcprof record --engine {second}"),
                puppet.pid,
                "another arcprof is counting",
            );
        }
        puppet.obey("call 8");
        recorder.interrupt();
        folder.report("run.arcprof").expect_calls(&[("step", 8)]);
    }
}

#[test]
fn a_launched_process_whose_calls_we_could_not_see_is_refused() {
    let folder = with_puppet("");
    let mut launched = Talk::start(&folder, "arcprof record -q sh -c 'echo $$; exec ./puppet'");
    let pid = launched.hear().parse().unwrap();
    assert_eq!(launched.hear(), "ok");
    expect_refusal(&folder, "arcprof record", pid, "it was started by `arcprof record`");
    assert_eq!(launched.finish(), Some(0));
}

#[test]
fn a_program_without_pg_is_only_sampled_and_the_report_says_why() {
    let folder = folder();
    let mut puppet =
        Puppet::start(folder.also("gcc -O2 -DPLAIN -pthread src/puppet.c -o plain"), "./plain");
    let report = window(&folder, "", &mut puppet, "spin 20");
    assert!(report.expect_seconds(&[("burn", 0.2)]).json["calls"].is_null());
    assert_says(&report.notes(), "Calls were not counted");
}

//! Without perf, the counts are exact only if an agent has been in every program.

use nix::sys::signal::{SIGCONT, SIGSTOP};

use super::*;

fn with_counted_program() -> Folder {
    let folder = container();
    folder.write("once.c", "void work(void) {} int main(void) { work(); }");
    folder.run("gcc -pg once.c -o once");
    folder
}

#[track_caller]
fn assert_doubted(report: &Report, case: &str) {
    assert_eq!((report.calls("work"), &report.json["calls_exact"]), (1, &false.into()), "{case}");
    assert_says(&report.notes(), "could not enter or follow");
}

#[test]
fn without_perf_a_program_that_no_agent_enters_makes_the_counts_inexact() {
    let folder = with_counted_program();
    folder.write(
        "relay.c",
        "#include <unistd.h>\nint main(int count, char **words) { execv(words[1], words + 1); }",
    );
    folder.run("gcc -static -s relay.c -o relay");
    for way in ["./sandbox peeks", "prlimit --nofile=4", "prlimit --nofile=5 env", "./relay"] {
        assert_doubted(&record(&folder, &format!("sh -c './once; {way} ./once'")), way);
    }
}

#[test]
fn without_perf_execs_that_fail_leave_the_counts_exact() {
    let folder = with_counted_program();
    folder.run("gcc -pg -static once.c -o static");
    let script = "./none; ./once.c; env PATH=/none:. once; ./static; exec ./once";
    let report = record(&folder, &format!("sh -c '{script}'"));
    assert_eq!((report.calls("work"), &report.json["calls_exact"]), (3, &true.into()));
}

#[test]
fn without_perf_programs_that_run_while_the_recorder_is_stopped_make_the_counts_inexact() {
    let folder = with_counted_program();
    let command = "sh -c './once; echo; read line; ./once; ./once; echo'";
    let mut talk = Talk::start(
        &folder,
        &format!("arcprof record -q --sampler timer -o run.arcprof {command}"),
    );
    talk.hear();
    talk.signal(SIGSTOP);
    talk.ask("");
    talk.signal(SIGCONT);
    assert_eq!(talk.finish(), Some(0));
    assert_doubted(&folder.report("run.arcprof"), command);
}

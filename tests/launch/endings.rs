//! However the program or arcprof ends, there is a profile.

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::support::*;

#[test]
fn every_ending_keeps_its_status_and_the_whole_profile() {
    needs_root();
    let folder = folder();
    folder.build("abnormal_end", "");
    for engine in ENGINES {
        for (how, status) in [
            ("return", 0),
            ("term", 143),
            ("int", 130),
            ("kill", 137),
            ("abort", 134),
            ("_exit", 7),
        ] {
            let ran = folder.attempt(&format!(
                "arcprof record -o run.arcprof --engine {engine} ./abnormal_end {how}"
            ));
            assert_eq!(ran.status, status, "{how}: {}", ran.err);
            folder
                .report("run.arcprof")
                .expect_calls(&[("serve", 30)])
                .expect_seconds(&[("serve", 0.3)]);
        }
    }
}

fn waiter(folder: &Folder, engine: &str, catches: &str) -> Talk {
    let mut talk = Talk::start(
        folder,
        &format!("arcprof record -q -o run.arcprof --engine {engine} ./waiter {catches}"),
    );
    talk.hear().parse::<u32>().unwrap();
    talk
}

#[test]
fn a_signal_to_arcprof_ends_the_program() {
    needs_root();
    let folder = folder();
    folder.build("waiter", "");
    for engine in ENGINES {
        let mut talk = waiter(&folder, engine, "");
        talk.signal(Signal::SIGTERM);
        assert_eq!(talk.hear(), "");
        assert_eq!(talk.finish(), Some(143));
        folder.report("run.arcprof").expect_calls(&[("before", 40)]);
    }
}

#[test]
fn a_signal_reaches_the_program_once_whether_sent_to_arcprof_or_to_the_group() {
    needs_root();
    let folder = folder();
    folder.build("waiter", "");
    for engine in ENGINES {
        let mut talk = waiter(&folder, engine, &(Signal::SIGUSR1 as i32).to_string());
        talk.signal(Signal::SIGUSR1);
        assert_eq!(talk.hear(), "caught");
        killpg(Pid::from_raw(talk.child.id() as i32), Signal::SIGUSR1).unwrap();
        assert_eq!(talk.hear(), "caught");
        // The shell that this runs needs an answer from arcprof, which has by then seen the signal.
        assert_eq!(talk.ask(""), "2");
        assert_eq!(talk.finish(), Some(0));
    }
}

#[test]
fn ctrl_c_at_a_terminal_leaves_the_profile() {
    needs_root();
    let folder = folder();
    folder.build("waiter", "");
    for engine in ENGINES {
        let record = format!("exec arcprof record -o run.arcprof --engine {engine} ./waiter");
        let mut talk = Talk::start(
            &folder,
            &format!("script --quiet --return --command '{record}' /dev/null"),
        );
        talk.hear().parse::<u32>().unwrap();
        talk.say("\x03");
        assert_says(&talk.hear(), "arcprof: wrote run.arcprof");
        assert_eq!(talk.finish(), Some(130));
        folder.report("run.arcprof").expect_calls(&[("before", 40)]);
    }
}

#[test]
fn a_killed_arcprof_leaves_a_checkpoint_and_a_working_program() {
    needs_root();
    let folder = folder();
    for (engine, flags) in [("inline", ""), ("inline", "-static"), ("uprobe", "")] {
        folder.build("waiter", flags).run("rm -f run.arcprof");
        let mut talk = waiter(&folder, engine, "");
        wait_until(|| folder.path("run.arcprof").exists());
        talk.signal(Signal::SIGKILL);
        assert_eq!(talk.ask(""), "0");
        drop(talk.child.stdin.take());
        assert_eq!(talk.hear(), "done");

        let report = folder.report("run.arcprof");
        report.expect_calls(&[("before", 40)]);
        assert_says(&report.notes(), "checkpoint");
    }
}

#[test]
fn every_view_names_the_signal_or_the_status_that_ended_the_command() {
    let folder = folder();
    folder.build("calls", "");
    for (name, ending, status, words) in [
        ("crash", "kill -SEGV $$", 139, "The command was killed by SIGSEGV."),
        ("like", "exit 139", 139, "The command ended with status 139."),
        ("nameless", "kill -40 $$", 168, "The command was killed by signal 40."),
    ] {
        let command = format!("sh -c 'ulimit -c 0; ./calls 9; {ending}'");
        let ran = folder.attempt(&format!("arcprof record -o {name}.arcprof {command}"));
        assert_eq!(ran.status, status);
        assert_says(&ran.err, words);
        for view in [
            "report",
            "report --format tree",
            "report --format dot",
            "report --format flamegraph",
            "annotate leaf",
            "export --format callgrind",
        ] {
            assert_says(&folder.run(&format!("arcprof {view} {name}.arcprof")).out, words);
        }
    }
    assert_eq!(folder.report("crash.arcprof").json["runs"][0]["signal"], "SIGSEGV");
    assert!(folder.report("like.arcprof").json["runs"][0]["signal"].is_null());

    assert!(!folder.run("arcprof record -o good.arcprof ./calls 9").err.contains("Failed"));
    folder.run("arcprof merge -o sum good.arcprof crash.arcprof like.arcprof");
    assert_says(
        &folder.run("arcprof report sum").out,
        "2 of these 3 runs failed: 1 killed by SIGSEGV, 1 ended with status 139.",
    );
}

//! Counts are right, or else they are not called exact and the report has the true cause.

use super::*;

/// Records the puppet as this user while it obeys these commands, and then ends.
fn to_its_end(folder: &Folder, user: &str, mut puppet: Puppet, commands: &str) -> Report {
    let command = format!("{user} arcprof record --no-gmon");
    let mut recorder = attach(folder.also("rm -f run.arcprof"), &command, puppet.pid);
    puppet.obey(commands);
    assert_eq!(puppet.talk.finish(), Some(0));
    recorder.hear_until("Next:");
    folder.report("run.arcprof")
}

#[test]
fn a_process_with_no_room_for_the_agent_gets_uprobes_or_is_only_sampled() {
    needs_root();
    let folder = with_puppet("");
    for (limit, before, cause) in
        [("--as=6000000", "allow", "ulimit -v"), ("--memlock=8388608", "allow; lock", "ulimit -l")]
    {
        for user in ["", AS_NOBODY] {
            let mut puppet =
                Puppet::start(&folder, &format!("prlimit {limit} {AS_NOBODY} ./puppet"));
            puppet.obey(before);
            let report = to_its_end(&folder, user, puppet, "call 100");
            assert_says(&report.notes(), cause);
            match user {
                "" => _ = report.expect_calls(&[("step", 100)]),
                _ => assert_ne!(report.json["calls_exact"], true),
            }
        }
    }
}

#[test]
fn an_agent_that_fails_to_load_is_reported_even_if_its_process_ends_at_once() {
    let folder = with_puppet("");
    let puppet = Puppet::start(&folder, "./puppet");
    let commands = format!("run prlimit --pid {} --as=4000000; call 100", puppet.pid);
    let report = to_its_end(&folder, "", puppet, &commands);
    assert_eq!(report.json["calls_exact"], false);
    assert_says(&report.notes(), "could not map the inline engine's memory: Cannot allocate");
    assert!(report.rows("threads").all(|row| !row["name"].as_str().unwrap().contains("arcprof")));
}

#[test]
fn plugins_that_alternate_quickly_are_kept_apart() {
    needs_root();
    let folder = with_puppet("");
    build_quick_plugins(&folder);
    let mut puppet = Puppet::start(&folder, "./puppet");
    for engine in ENGINES {
        let report = window(&folder, &format!("--engine {engine}"), &mut puppet, "flip 300");
        report.expect_calls(&[("red", 300), ("blue", 600)]);
    }
}

#[test]
fn two_programs_at_one_address_that_execute_each_other_are_kept_apart() {
    needs_root();
    let folder = with_puppet("");
    build_red_and_blue(&folder, "-no-pie -fno-pie src/relay.c", "");
    let mut puppet = Puppet::start(&folder, "./puppet");
    for engine in ["auto", "uprobe"] {
        window(&folder, &format!("--engine {engine}"), &mut puppet, "run ./red 101 ./blue")
            .expect_calls(&[("red", 5100), ("blue", 5000)]);
    }
}

#[test]
fn plugins_with_a_glibc_of_their_own_are_counted_by_uprobes_and_admitted_otherwise() {
    needs_root();
    let folder = with_puppet("");
    build_quick_plugins(&folder);
    let mut puppet = Puppet::start(&folder, "./puppet");
    window(&folder, "--engine uprobe", &mut puppet, "apart; flip 5")
        .expect_calls(&[("red", 5), ("blue", 10)]);
    let report = window(&folder, "--engine inline", &mut puppet, "flip 5");
    assert_eq!(report.json["calls_exact"], false);
    assert_says(&report.notes(), "second glibc");
}

#[test]
fn children_that_run_already_are_pointed_out_or_recorded() {
    let folder = with_puppet("");
    let mut puppet = Puppet::start(&folder, "sh -c 'sh -c \"./puppet; true\"; true'");
    let parent = puppet.talk.pid();
    for (option, calls) in [("", None), ("--children", Some(100))] {
        let mut recorder = attach(&folder, &format!("arcprof record {option}"), parent);
        puppet.obey("call 88; fork 1");
        recorder.interrupt();
        let report = folder.report("run.arcprof");
        assert_eq!(report.calls_if_counted("step"), calls, "{}", report.notes());
        assert_eq!(report.notes().contains("add --children"), calls.is_none());
        assert_eq!(report.json["calls_exact"] == true, calls.is_some());
        assert!(puppet.is_untouched());
    }
}

#[test]
fn a_child_that_cannot_be_recorded_is_a_gap() {
    let (folder, user) = (with_puppet(""), unprivileged());
    let mut puppet = Puppet::start(&folder, &format!("{user} sh -c './puppet; true'"));
    puppet.obey("confine undumpable");
    attach(&folder, &format!("{user} arcprof record --children"), puppet.talk.pid()).interrupt();
    let notes = folder.report("run.arcprof").notes();
    assert_says(
        &notes,
        &format!("Calls may be missing: the child with pid {} is left out", puppet.pid),
    );
}

#[test]
fn a_file_that_is_rewritten_before_it_can_be_read_does_not_give_its_calls_to_the_next() {
    needs_root();
    let folder = with_puppet("");
    build_red_and_blue(&folder, "src/relay.c", "");
    let script = "cp red next && ./next 1 && sleep 0.02 && cp blue next && ./next 1";
    folder.record(&format!("sh -c '{script}'")).expect_calls(&[("red", 100), ("blue", 100)]);
    let report =
        window(&folder, "", &mut Puppet::start(&folder, "./puppet"), &format!("run {script}"));
    assert_eq!(report.calls("blue"), 100);
    assert_eq!(report.json["calls_exact"] == true, report.calls_if_counted("red") == Some(100));
}

#[test]
fn a_program_that_is_gone_before_it_can_be_read_is_not_passed_over_in_silence() {
    let folder = with_puppet("");
    let mut puppet = Puppet::start(folder.build("calls", ""), "./puppet");
    let report =
        window(&folder, "--engine inline", &mut puppet, "call 1; run ./calls 5 && rm calls");
    assert_eq!(report.json["calls_exact"], false);
}

#[test]
fn root_enters_a_process_of_another_user_that_is_in_roots_group() {
    needs_root();
    let folder = with_puppet("");
    let mut puppet = Puppet::start(&folder, "setpriv --reuid=65534 --keep-groups ./puppet");
    window(&folder, "--engine inline", &mut puppet, "call 9").expect_calls(&[("step", 9)]);
}

#[test]
fn a_patch_that_cannot_be_undone_is_reported() {
    let (folder, user) = (with_puppet(""), unprivileged());
    let mut puppet = Puppet::start(&folder, &format!("{user} ./puppet"));
    puppet.obey("allow");
    let mut recorder = attach(&folder, &format!("{user} arcprof record"), puppet.pid);
    puppet.obey("call 10; confine undumpable; call 5");
    recorder.interrupt();
    let report = folder.report("run.arcprof");
    assert_eq!(report.calls("step"), 15);
    assert_says(&report.notes(), "did not get its own mcount back");
    puppet.obey("threads 100000");
}

//! The counts and the seconds are those of the window.

use super::*;

#[test]
fn each_window_has_its_own_calls_in_every_kind_of_build() {
    needs_root();
    for flags in ["", "-static", "-no-pie -fno-pie -mfentry", "-fcf-protection -Wl,-z,now"] {
        let folder = with_puppet(flags);
        let mut puppet = Puppet::start(&folder, "./puppet");
        puppet.obey("idle 3");
        for (engine, calls) in [("inline", 500), ("uprobe", 70), ("auto", 9)] {
            puppet.obey("call 999");
            let commands = format!("call {calls}; threads {calls}; wake {calls}; vfork {calls}");
            let report = window(&folder, &format!("--engine {engine}"), &mut puppet, &commands);
            report.expect_calls(&[("step", 9 * calls), ("steps", 9)]);
            assert_eq!(report.arc("steps", "step")["calls"], 9 * calls, "{flags} {engine}");
            assert_eq!(report.json["runs"][0]["engines"][0], engine.replace("auto", "inline"));
            assert!(puppet.is_untouched(), "{flags} {engine}");
        }
        assert_eq!(folder.gprof("puppet")["step"].calls, 81);
    }
}

#[test]
fn only_the_windows_seconds_are_shown() {
    needs_root();
    let folder = with_puppet("");
    let mut puppet = Puppet::start(&folder, "./puppet");
    for engine in ["inline", "uprobe", "none"] {
        puppet.obey("spin 20; idle 2");
        let report = window(&folder, &format!("--engine {engine}"), &mut puppet, "spin 30");
        report.expect_seconds(&[("burn", 0.3)]);
        assert_near(report.number("cpu_seconds"), 0.3, 0.03);
        assert_eq!(report.rows("threads").filter(|row| row["name"] == "idler").count(), 2);
    }
}

#[test]
fn the_way_into_the_agent_is_charged_to_counting() {
    for flags in ["", "-static"] {
        let folder = with_puppet(flags);
        let mut puppet = Puppet::start(&folder, "./puppet");
        let report = window(&folder, "--engine inline", &mut puppet, "call 100000000");
        let own = report.seconds("step", "self_seconds") + report.seconds("steps", "self_seconds");
        let cpu = report.number("cpu_seconds") - report.number("unsampled_seconds");
        assert_near(own + report.number("overhead_seconds"), cpu, cpu / 50.0 + 0.003);
    }
}

#[test]
fn threads_of_a_running_process_that_share_their_storage_lose_no_call() {
    let folder = folder();
    for flags in ["", "-static", "-DCOMPUTED", "-DCOMPUTED -static", "-DOWN_INSTRUCTION"] {
        let mut target = Talk::start(folder.build("raw_clone", flags), "./raw_clone wait");
        assert_eq!(target.hear(), "ok");
        let mut recorder = attach(&folder, "arcprof record --engine inline", target.pid());
        target.say("\n");
        assert_eq!((target.finish(), recorder.finish()), (Some(0), Some(0)));
        folder.report("run.arcprof").expect_calls(&[("step", 4_000_000)]);
    }
}

#[test]
fn calls_go_straight_to_the_agent_until_the_recording_ends() {
    let folder = with_puppet("");
    let mut puppet = Puppet::start(&folder, "./puppet");
    let mut recorder = attach(&folder, "arcprof record", puppet.pid);
    puppet.obey("call 1");
    wait_until(|| puppet.talk.ask("linked") == "changed");
    puppet.obey("threads 1000; fork 10");
    recorder.interrupt();
    folder.report("run.arcprof").expect_calls(&[("step", 4121)]);
    puppet.obey("linked; untouched");
}

#[test]
fn children_and_their_children_are_counted_from_their_first_call() {
    needs_root();
    for flags in ["", "-static"] {
        let folder = with_puppet(flags);
        let mut puppet = Puppet::start(&folder, "./puppet");
        for engine in ENGINES {
            let report = window(
                &folder,
                &format!("--engine {engine}"),
                &mut puppet,
                "fork 2000; fork 1; call 5",
            );
            report.expect_calls(&[("step", 12 * 2001 + 5)]);
            let own = folder.report(&format!("--process {} run.arcprof", puppet.pid));
            own.expect_calls(&[("step", 5)]);
        }
    }
}

#[test]
fn a_vfork_child_that_makes_the_first_call_takes_none_of_its_parents() {
    let folder = with_puppet("");
    let mut puppet = Puppet::start(&folder, "./puppet");
    window(&folder, "", &mut puppet, "vfork 7; call 100; run sleep 0.2; call 20")
        .expect_calls(&[("step", 127)]);
    folder.report(&format!("--process {} run.arcprof", puppet.pid)).expect_calls(&[("step", 120)]);
}

#[test]
fn a_vfork_child_that_counts_with_its_parents_counters_is_not_taken_to_have_lost_calls() {
    let folder = with_puppet("");
    let mut puppet = Puppet::start(&folder, "./puppet");
    window(&folder, "", &mut puppet, "call 100; vfork 30000000")
        .expect_calls(&[("step", 30_000_100)]);
}

#[test]
fn programs_that_are_executed_later_are_counted_from_their_first_call() {
    needs_root();
    let folder = with_puppet("");
    folder.build("calls", "");
    for engine in ["auto", "uprobe"] {
        let mut puppet = Puppet::start(&folder, "./puppet");
        let commands = "run ./calls 50 && ./calls 3000000; call 1; exec ./puppet; call 20; thread-exec ./puppet; call 300";
        let commands =
            commands.replace("3000000", if engine == "auto" { "3000000" } else { "3000" });
        let report = window(&folder, &format!("--engine {engine}"), &mut puppet, &commands);
        report.expect_calls(&[
            ("leaf", if engine == "auto" { 3_000_050 } else { 3050 }),
            ("step", 321),
        ]);
    }
}

#[test]
fn the_inline_engine_alone_says_that_it_missed_the_start_of_a_later_program() {
    let folder = with_puppet("");
    let mut puppet = Puppet::start(&folder, "./puppet");
    let report =
        window(&folder, "--engine inline", &mut puppet, "exec ./puppet; run sleep 0.5; call 20");
    assert_eq!((report.calls("step"), &report.json["calls_exact"]), (20, &false.into()));
    assert_says(&report.notes(), "first calls are missing");
}

#[test]
fn a_later_set_user_id_program_is_not_passed_over_in_silence() {
    needs_root();
    let folder = with_puppet("");
    folder.build("calls", "").run("chmod u+s calls");
    let mut puppet = Puppet::start(&folder, &format!("{AS_NOBODY} ./puppet"));
    let report = window(&folder, "", &mut puppet, "run ./calls 5");
    assert_eq!(report.json["calls_exact"], false);
}

#[test]
fn a_child_in_a_new_pid_namespace_is_counted() {
    needs_root();
    let folder = with_puppet("");
    for engine in ENGINES {
        let mut puppet = Puppet::start(&folder, "./puppet");
        window(&folder, &format!("--engine {engine}"), &mut puppet, "call 1; nested-fork 20")
            .expect_calls(&[("step", 21)]);
    }
}

#[test]
fn a_child_that_can_no_longer_load_the_agent_is_not_passed_over_in_silence() {
    let folder = with_puppet("");
    let mut puppet = Puppet::start(&folder, "./puppet");
    let report = window(&folder, "", &mut puppet, "nobody-fork 20; call 1");
    assert_eq!(report.json["calls_exact"], false);
    assert_says(&report.notes(), "could not map the inline engine's memory");
}

#[test]
fn later_plugins_at_one_address_are_kept_apart() {
    needs_root();
    let folder = with_puppet("");
    build_plugins(&folder);
    let mut puppet = Puppet::start(&folder, "./puppet");
    // Each engine must leave the loader fit for the other.
    for engine in ["inline", "uprobe", "inline"] {
        let commands = "plugin ./red.so 3; plugin ./blue.so 20; plugin ./red.so 1";
        let report = window(&folder, &format!("--engine {engine}"), &mut puppet, commands);
        report.expect_calls(&[("red", 4), ("blue", 20)]).expect_seconds(&[("blue", 0.2)]);
    }
}

#[test]
fn uprobes_for_one_process_do_not_mix_up_the_plugins_of_another() {
    let folder = with_puppet("");
    build_plugins(folder.also("gcc -O2 src/sandbox.c -o sandbox"));
    let [mut free, mut confined] =
        ["./puppet", "./sandbox socket ./puppet"].map(|command| Puppet::start(&folder, command));
    let mut recorder = attach(&folder, &format!("arcprof record -p {}", free.pid), confined.pid);
    free.obey("plugin ./red.so 3; plugin ./blue.so 5");
    confined.obey("call 7");
    recorder.interrupt();
    folder.report("run.arcprof").expect_calls(&[("red", 3), ("blue", 5), ("step", 7)]);
}

#[test]
fn several_processes_go_into_one_profile() {
    needs_root();
    let folder = with_puppet("");
    let [mut first, mut second, mut bystander] =
        [(); 3].map(|()| Puppet::start(&folder, "./puppet"));
    for engine in ENGINES {
        let command = format!("arcprof record --engine {engine} -p {}", first.pid);
        let mut recorder = attach(&folder, &command, second.pid);
        first.obey("call 100");
        second.obey("call 20");
        bystander.obey("call 3; spin 5; untouched");
        recorder.interrupt();
        folder.report("run.arcprof").expect_calls(&[("step", 120)]).expect_absent(&["burn"]);
    }
}

#[test]
fn a_process_in_other_namespaces_is_counted_and_named() {
    needs_root();
    let folder = with_puppet("");
    let inside = "mount -t tmpfs none box && cp puppet box/boxed && exec box/boxed";
    let line = format!("unshare --mount --pid --ipc --net --kill-child sh -c '{inside}'");
    let mut puppet = Puppet::start(folder.also("mkdir box"), &line);
    for engine in ["inline", "uprobe", "inline"] {
        let report = window(
            &folder,
            &format!("--engine {engine}"),
            &mut puppet,
            "threads 50; fork 10; spin 20",
        );
        report.expect_calls(&[("step", 320)]).expect_seconds(&[("burn", 0.2)]);
        assert_eq!(report.function("step")["module"], "boxed");
    }
}

#[test]
fn a_program_whose_file_was_replaced_keeps_its_own_names() {
    needs_root();
    for flags in ["", "-static"] {
        let folder = with_puppet(flags);
        let mut puppet = Puppet::start(&folder, "./puppet");
        folder.build("calls", flags).run("mv calls puppet");
        for options in ["--engine inline", "--engine uprobe", "--count step"] {
            let report = window(&folder, options, &mut puppet, "call 40");
            assert_eq!(report.expect_calls(&[("step", 40)]).function("step")["module"], "puppet");
        }
    }
}

#[test]
fn a_main_thread_may_end_before_the_window_or_in_it() {
    needs_root();
    let folder = with_puppet("");
    for options in ["--engine inline", "--engine uprobe", "--count step"] {
        let mut puppet = Puppet::start(&folder, "./puppet");
        window(&folder, options, &mut puppet, "call 1; leave; run sleep 0.2; threads 10")
            .expect_calls(&[("step", 41)]);
        window(&folder, options, &mut puppet, "threads 100; spin 20")
            .expect_calls(&[("step", 400)])
            .expect_seconds(&[("burn", 0.2)]);
    }
}

#[test]
fn a_user_attaches_to_their_own_process_without_root() {
    let user = unprivileged();
    let folder = with_puppet("");
    // Yama lets a process be entered by whomever it names, and by its ancestors.
    let mut puppet = Puppet::start(&folder, &format!("{user} ./puppet"));
    puppet.obey("allow; idle 2");
    folder.run("rm puppet");
    for _ in 0..2 {
        let mut recorder = attach(&folder, &format!("{user} arcprof record"), puppet.pid);
        puppet.obey("wake 100; threads 10; fork 1; spin 30");
        recorder.interrupt();
        folder
            .report("run.arcprof")
            .expect_calls(&[("step", 252)])
            .expect_seconds(&[("burn", 0.3)]);
    }
}

#[test]
fn a_target_that_ends_leaves_the_profile_so_far() {
    needs_root();
    let folder = with_puppet("");
    for engine in ENGINES {
        let mut puppet = Puppet::start(&folder, "./puppet");
        let mut recorder =
            attach(&folder, &format!("arcprof record --engine {engine}"), puppet.pid);
        puppet.obey("threads 25; spin 20");
        drop(puppet);
        recorder.hear_until("Next:");
        assert_eq!(recorder.finish(), Some(0));
        let report = folder.report("run.arcprof");
        report.expect_calls(&[("step", 100)]).expect_seconds(&[("burn", 0.2)]);
        assert_says(&report.notes(), "its target ended");
    }
}

#[test]
fn without_inherited_probes_a_childs_missing_calls_are_admitted() {
    needs_root();
    let folder = with_puppet("");
    folder.run("gcc -O2 src/sandbox.c -o sandbox");
    let mut puppet = Puppet::start(&folder, "./puppet");
    for (commands, is_exact) in [
        ("threads 10", true),
        ("threads 10; fork 1", false),
        ("threads 10; thread-exec ./puppet; call 1", false),
    ] {
        let mut recorder =
            attach(&folder, "./sandbox links arcprof record --engine uprobe", puppet.pid);
        puppet.obey(commands);
        recorder.interrupt();
        let report = folder.report("run.arcprof");
        assert!(
            report.calls("step") >= 40 && report.json["calls_exact"] == is_exact,
            "{commands}: {}",
            report.json
        );
    }
}

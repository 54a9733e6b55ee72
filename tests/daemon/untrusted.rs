//! The daemon is root, and its targets are anybody's.

use super::*;

#[test]
fn a_name_steers_no_write_and_no_terminal() {
    let folder = with_programs();
    let daemon = start(&folder, "");
    let names = ["..x", "-rf", "a b\n\u{1b}[2J", "é\"<b>", &"n".repeat(255)];
    for name in names {
        std::fs::copy(folder.path("calls"), folder.path(name)).unwrap();
        wait_until(|| {
            std::process::Command::new(folder.path(name))
                .arg("10")
                .current_dir(folder.path(""))
                .status()
                .is_ok()
        });
    }
    stop(&folder, daemon).expect_calls(&[("leaf", 50)]);
    assert_eq!(count(&folder, "ls out | grep -E '^[A-Za-z0-9_][A-Za-z0-9._+-]*$'"), names.len());
    assert!(!folder.run("arcprof report out").out.contains('\u{1b}'));
}

#[test]
fn a_process_that_overwrites_its_counters_spoils_only_its_own_profile() {
    let folder = with_programs();
    folder.run("cp puppet vandal");
    let daemon = start(&folder, "--interval 200ms");
    let mut honest = Puppet::start(&folder, "./puppet");
    honest.obey("call 20000000");
    for seed in 0..4 {
        let mut vandal = Puppet::start(&folder, &format!("{AS_NOBODY} ./vandal"));
        vandal.obey(&format!("call 20000000; scribble {seed}; run sleep 0.5"));
    }
    honest.obey("call 5");
    stop(&folder, daemon);
    folder.report("out/puppet-*").expect_calls(&[("step", 20_000_005)]);
}

#[test]
fn a_damaged_or_truncated_program_costs_nobody_else_anything() {
    let folder = with_programs();
    let daemon = start(&folder, "--source-lines --interval 100ms");
    let (whole, mut chance) = (std::fs::read(folder.path("puppet")).unwrap(), 1_u64);
    let sections = u64::from_le_bytes(whole[40..48].try_into().unwrap()) as usize;
    for round in 0..60 {
        // The kernel and the loader never look at the section headers.
        let mut damaged = whole.clone();
        for _ in 0..12 {
            chance = chance.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            damaged[sections + (chance >> 33) as usize % (whole.len() - sections)] =
                (chance >> 20) as u8;
        }
        folder.write("bytes", damaged);
        folder.run(&format!(
            "install bytes bad{round} && echo call 5 | ./bad{round} && truncate -s 100 bad{round}"
        ));
    }
    folder.run("./calls 9");
    stop(&folder, daemon);
    let report = folder.report("out/calls-*");
    report.expect_calls(&[("leaf", 9)]);
}

#[test]
fn no_other_user_can_read_profiles_or_counters_or_command_the_daemon() {
    let folder = with_programs();
    let mut daemon = start(&folder, "");
    let mut puppet = Puppet::start(&folder, "./puppet");
    puppet.obey("call 20000000");
    let profile = snapshot(&folder);
    assert_says(&folder.attempt(&format!("{AS_NOBODY} cat {profile}")).err, "Permission denied");
    let maps = puppet.proc("maps");
    let arena =
        maps.lines().find(|line| line.contains("rw-s")).unwrap().split_whitespace().nth(4).unwrap();
    assert_says(
        &folder.run(&format!("ipcs -m -i {arena}")).out,
        "uid=0 gid=0 cuid=0 cgid=0 mode=01600",
    );

    for opening in ["true", "chmod 666 sock"] {
        let refused =
            folder.also(opening).attempt(&format!("{AS_NOBODY} arcprof ctl status --socket sock"));
        assert_eq!((refused.status, &*refused.out), (1, ""));
        assert_says(&refused.err, "Run arcprof ctl with sudo");
    }
    daemon.interrupt();
}

#[test]
fn an_output_folder_that_others_can_write_to_is_refused() {
    let folder = folder();
    assert_says(
        &folder.attempt(&format!("mkdir -m 777 out && {DAEMON}")).err,
        "other users can write to it",
    );
}

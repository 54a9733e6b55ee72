//! Which processes are counted, and how exactly.

use super::*;

#[test]
fn short_processes_are_counted_from_their_first_call() {
    let folder = with_programs();
    folder.run("gcc -O2 -pg -pthread -static src/calls.c -o alone");
    for engine in ["auto", "uprobe"] {
        let daemon = start(folder.also("rm -rf out"), &format!("--engine {engine}"));
        folder.run("for i in $(seq 50); do ./calls 7 & ./alone 100 2; wait; done");
        stop(&folder, daemon).expect_calls(&[("leaf", 50 * 207), ("main", 100)]);
        assert_eq!(folder.gprof("calls out/calls-*/gmon.*.out")["leaf"].calls, 350);
        folder.report("out/alone-*").expect_calls(&[("leaf", 10_000)]);
    }
}

#[test]
fn a_running_process_its_children_and_its_next_program_are_counted() {
    let folder = with_programs();
    let mut puppet = Puppet::start(&folder, "./puppet");
    puppet.obey("call 999; spin 10");
    let daemon = start(&folder, "");
    puppet.obey("threads 10; fork 100; run ./calls 5; thread-exec ./puppet; call 3; spin 20");
    let report = stop(&folder, daemon);
    report.expect_calls(&[("step", 1243), ("leaf", 5)]).expect_seconds(&[("burn", 0.2)]);
    assert!(report.rows("threads").all(|row| row["process"] != "sh"));
}

#[test]
fn a_busy_process_moves_to_the_inline_engine_with_every_call_counted_once() {
    for flags in ["", "-static"] {
        let folder = with_programs();
        let mut puppet = Puppet::start(folder.build("puppet", flags), "./puppet");
        let daemon = start(&folder, "--interval 100ms");
        puppet.obey("threads 20000000");
        assert_eq!(status(&folder)["inline_processes"], 1);
        // A new process has the kernel put probes in again, wherever they belong.
        folder.run("./calls 30000000 3");
        puppet.obey("fork 1000; threads 5000000; spin 30");
        let report = stop(&folder, daemon);
        report
            .expect_calls(&[("step", 100_012_000), ("leaf", 90_000_000)])
            .expect_seconds(&[("burn", 0.3)]);
        assert!(puppet.is_untouched() && count(&folder, "ls out/puppet-*/*.arcprof") > 2);
    }
}

#[test]
fn the_plugins_of_a_process_that_has_moved_to_the_inline_engine_are_kept_apart() {
    let folder = with_programs();
    build_plugins(&folder);
    let daemon = start(&folder, "-F 100");
    let mut puppet = Puppet::start(&folder, "./puppet");
    let mut calls = 0;
    wait_until(|| {
        puppet.obey("threads 20000");
        calls += 80_000;
        status(&folder)["inline_processes"] == 1
    });
    puppet.obey("plugin ./red.so 3; plugin ./blue.so 5; fork 10");
    stop(&folder, daemon).expect_calls(&[("step", calls + 120), ("red", 3), ("blue", 5)]);
    assert!(puppet.is_untouched());
}

#[test]
fn plugins_that_alternate_quickly_are_kept_apart_by_both_engines() {
    let folder = with_programs();
    build_quick_plugins(&folder);
    let daemon = start(&folder, "--interval 100ms");
    for _ in 0..3 {
        Puppet::start(&folder, "./puppet").obey("flip 100; call 17000; flip 300");
    }
    stop(&folder, daemon).expect_calls(&[("red", 1200), ("blue", 2400), ("step", 51_000)]);
}

#[test]
fn a_busy_process_with_no_room_for_the_agent_stays_on_uprobes() {
    let folder = with_programs();
    let daemon = start(&folder, "");
    folder.run("ulimit -v 5000; ./calls 300000");
    let mut locked =
        Puppet::start(&folder, &format!("prlimit --memlock=8388608 {AS_NOBODY} ./puppet"));
    locked.obey("lock; call 300000");
    let report = stop(&folder, daemon);
    report.expect_calls(&[("leaf", 300_000), ("step", 300_000)]);
    assert_says(&report.notes(), "(ulimit -l)");
}

#[test]
fn a_program_that_has_yet_to_load_glibc_has_missed_no_calls() {
    let folder = with_programs();
    folder.run("mkfifo pipe");
    // The loader opens this before glibc, and waits for as long as a writer has it open.
    let held = |rest| folder.run(&format!("LD_PRELOAD=./pipe ./calls 7 & exec 3> pipe; {rest}"));
    folder.run("gcc -O2 src/sandbox.c -o sandbox");
    for probes in ["", "./sandbox links"] {
        let daemon = start_as(folder.also("rm -rf out"), &format!("{probes} {DAEMON}"));
        held("arcprof ctl snapshot --socket sock; exec 3>&-; wait");
        held("kill $!; wait");
        stop(&folder, daemon).expect_calls(&[("leaf", 7)]);
    }
}

#[test]
fn a_child_that_outlives_a_short_parent_goes_on_being_counted() {
    let folder = with_programs();
    let daemon = start(&folder, "--interval 100ms");
    let mut puppet = Puppet::start(&folder, "./puppet orphan");
    puppet.obey("call 1; run sleep 1; call 20; spin 20");
    stop(&folder, daemon).expect_calls(&[("step", 21)]).expect_seconds(&[("burn", 0.2)]);
}

#[test]
fn the_uprobe_engine_keeps_our_code_out() {
    let folder = with_programs();
    let daemon = start(&folder, "--engine uprobe");
    let mut puppet = Puppet::start(&folder, "./puppet");
    puppet.obey("call 200000; run sleep 0.2; call 1");
    assert!(!puppet.proc("maps").contains("SYSV"));
    stop(&folder, daemon).expect_calls(&[("step", 200_001)]);
}

#[test]
fn a_process_that_does_not_match_has_no_probes_and_no_samples() {
    let (folder, elsewhere) = (with_programs(), with_programs());
    let daemon = start(&folder, "");
    let mut bystander = Puppet::start(&elsewhere, "./puppet");
    bystander.obey("call 100; spin 5; untouched");
    // Nor does it go on paying if it is started by one that matches.
    let mut puppet = Puppet::start(&folder, "./puppet");
    puppet.obey(&format!("call 4; exec {}; call 100; spin 5", elsewhere.path("puppet").display()));
    wait_until(|| puppet.is_untouched());
    let report = stop(&folder, daemon);
    report.expect_calls(&[("step", 4)]).expect_absent(&["burn"]);
    assert_eq!(count(&folder, "ls out"), 1);
}

#[test]
fn processes_are_chosen_by_user_and_by_cgroup() {
    let folder = with_programs();
    let daemon = start(&folder, "--user nobody");
    folder.run(&format!("./calls 100 && rm gmon.out && {AS_NOBODY} ./calls 20"));
    stop(&folder, daemon).expect_calls(&[("leaf", 20)]);

    let daemon = start(folder.also("rm -r out"), "--user root");
    Puppet::start(&folder, "./puppet").obey(&format!("call 1; run {AS_NOBODY} ./calls 20"));
    stop(&folder, daemon).expect_calls(&[("step", 1)]).expect_absent(&["leaf"]);

    let root = folder.run("findmnt -nt cgroup2 -o TARGET | head -1").out;
    let name = folder.path("").file_name().unwrap().to_string_lossy().into_owned();
    let group = format!("{}/{name}", root.trim());
    let daemon =
        start(folder.also(&format!("rm -r out && mkdir {group}")), &format!("--cgroup /{name}"));
    folder.run(&format!(
        "./calls 100; sh -c 'echo $$ > {group}/cgroup.procs; ./calls 3'; rmdir {group}"
    ));
    stop(&folder, daemon).expect_calls(&[("leaf", 3)]);
}

#[test]
fn a_program_in_a_new_folder_or_in_a_container_with_its_own_glibc_is_counted() {
    let folder = with_programs();
    let daemon = start(&folder, "");
    let libraries = "/lib/x86_64-linux-gnu/libc.so.6 /lib64/ld-linux-x86-64.so.2";
    folder.run(&format!(
        "mkdir -p a/b root/lib64 && cp calls a/b && cp calls root && cp {libraries} root/lib64"
    ));
    folder.run("sleep 0.2; a/b/calls 5");
    folder.run(
        "LD_LIBRARY_PATH=/lib64 unshare --mount --pid --ipc --fork chroot root /calls 40000000",
    );
    folder.run("LD_LIBRARY_PATH=/lib64 chroot root /calls 30");
    stop(&folder, daemon).expect_calls(&[("leaf", 40_000_035)]);
}

#[test]
fn a_first_call_that_could_not_be_caught_is_admitted() {
    let folder = with_programs();
    folder.run("gcc -O2 -pg -fPIC -shared -DWORK=red src/plugin.c -o red.so && gcc -O2 -DPLAIN -pthread src/puppet.c -o plain");
    let daemon = start(&folder, "");
    Puppet::start(&folder, "./plain").obey("plugin ./red.so 60");
    folder.run(&format!("chmod u+s calls && {AS_NOBODY} ./calls 5"));
    let report = stop(&folder, daemon);
    assert!((1..=60).contains(&report.calls("red")));
    for (program, why) in [("plain", "first calls are missing"), ("calls", "")] {
        let report = folder.report(&format!("out/{program}-*"));
        assert!(
            report.json["calls_exact"] == false && report.notes().contains(why),
            "{}",
            report.json
        );
    }
}

#[test]
fn intervals_add_up_and_can_be_chosen_by_time() {
    let folder = with_programs();
    let daemon = start(&folder, "");
    let mut puppet = Puppet::start(&folder, "./puppet");
    puppet.obey("call 100; spin 10");
    let (between, first) = (folder.run("date -u +%FT%T.%NZ").out, snapshot(&folder));
    puppet.obey("call 20; spin 20");
    stop(&folder, daemon).expect_calls(&[("step", 120)]).expect_seconds(&[("burn", 0.3)]);
    folder.report(&first).expect_calls(&[("step", 100)]);
    let between = between.trim();
    folder.report(&format!("--until {between} out")).expect_calls(&[("step", 100)]);
    let later = folder.report(&format!("--since {between} out"));
    assert_near(later.expect_calls(&[("step", 20)]).number("cpu_seconds"), 0.2, 0.02);
}

#[test]
fn the_capabilities_of_the_systemd_unit_are_enough_and_readiness_is_announced() {
    let folder = with_programs();
    let unit =
        std::fs::read_to_string(arcprof_testkit::root().join("packaging/arcprof.service")).unwrap();
    let set = unit.lines().find_map(|line| line.strip_prefix("CapabilityBoundingSet=")).unwrap();
    let limits = format!(
        "setpriv --no-new-privs --bounding-set=-all,{}",
        set.to_lowercase().replace("cap_", "+").replace(' ', ",")
    );
    let systemd = std::os::unix::net::UnixDatagram::bind(folder.path("notify")).unwrap();
    let mut puppet = Puppet::start(&folder, &format!("{AS_NOBODY} ./puppet"));
    for round in 1..=2 {
        let daemon = start_as(&folder, &format!("env NOTIFY_SOCKET=$PWD/notify {limits} {DAEMON}"));
        puppet.obey("call 20000000");
        assert_eq!(status(&folder)["inline_processes"], 1);
        folder.run(&format!("{AS_NOBODY} ./calls 5"));
        stop(&folder, daemon).expect_calls(&[("step", round * 20_000_000), ("leaf", round * 5)]);
    }
    let mut message = [0; 7];
    systemd.recv(&mut message).unwrap();
    assert_eq!(&message, b"READY=1");
}

#[test]
fn a_process_that_lasts_for_many_intervals_is_reported_once() {
    let folder = with_programs();
    let daemon = start(&folder, "--interval 100ms");
    let mut puppet = Puppet::start(&folder, "./puppet");
    for _ in 0..3 {
        puppet.obey("call 100; spin 10");
        snapshot(&folder);
    }
    let report = stop(&folder, daemon);
    assert!(report.expect_calls(&[("step", 300)]).rows("runs").count() >= 3);
    let threads = Vec::from_iter(report.rows("threads"));
    assert_eq!(threads.len(), 1, "{threads:?}");
    assert_eq!(threads[0]["tid"], puppet.pid);
    assert_near(threads[0]["cpu_seconds"].as_f64().unwrap(), 0.3, 0.05);

    for by in ["process", "thread"] {
        assert_eq!(folder.report(&format!("--split {by} out")).rows("parts").count(), 1, "{by}");
    }
    assert_says(&folder.run("arcprof report out").out, "in 1 thread, from");
    let notes = folder.run("arcprof export --format gmon -o sum out").err;
    assert!(!notes.contains("are added up"), "{notes}");
}

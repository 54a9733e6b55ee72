//! What may be done only to a machine of our own. `cargo xtask vm-test` runs these on Linux 6.1,
//! with the Debian package installed.

#[path = "../support.rs"]
#[allow(dead_code, reason = "most of it is for the other tests")]
mod support;

use support::*;

fn machine() -> Folder {
    assert_booted_with("arcprof.test");
    let folder = folder();
    folder.build("puppet", "").build("calls", "");
    folder
}

#[test]
fn chosen_functions_are_counted_in_every_thread_without_multi_links() {
    let folder = machine();
    let mut puppet = Puppet::start(&folder, "./puppet");
    let mut recorder = attach(&folder, "arcprof record --count step", puppet.pid);
    let links =
        folder.run(&format!("grep -hs link_type /proc/{}/fdinfo/* || true", recorder.pid())).out;
    assert!(!links.contains("uprobe_multi"), "{links}");
    puppet.obey("call 100; threads 1000");
    recorder.interrupt();
    folder.report("run.arcprof").expect_calls(&[("step", 4100)]);

    folder.build_many(600, 1);
    let ran = folder.attempt("arcprof record --count 'f*' ./many");
    assert_says(&ran.err, "Linux before 6.10 takes them one by one");
}

#[test]
fn the_service_profiles_the_whole_machine() {
    let folder = machine();
    let mut earlier = Puppet::start(&folder, "./puppet");
    folder.run("systemctl start arcprof");
    folder.run(&format!("./calls 100 && cp calls /dev/shm && {AS_NOBODY} /dev/shm/calls 20 && ls"));
    earlier.obey("call 200000; spin 30");
    folder.run("systemctl reload arcprof && arcprof ctl snapshot");
    earlier.obey("threads 1000");
    folder.run("systemctl stop arcprof");
    assert!(earlier.is_untouched());
    let report = folder.report("/var/lib/arcprof");
    report.expect_calls(&[("leaf", 120), ("step", 204_000)]).expect_seconds(&[("burn", 0.3)]);
    assert_eq!(folder.run("ls /var/lib/arcprof").out.lines().count(), 3);
}

#[test]
fn the_service_samples_every_process_and_tells_their_units_apart() {
    let folder = machine();
    folder.run(
        "gcc -O2 src/work.c -o work && cp work /dev/shm && cp /etc/arcprof/daemon.toml packaged",
    );
    let mut earlier = Puppet::start(&folder, "./work");
    let configure = |settings: &str| {
        let settings =
            format!("output-dir = '{}'\nprograms = 'all'\n{settings}", "/var/lib/arcprof/all");
        std::fs::write("/etc/arcprof/daemon.toml", settings).unwrap();
    };
    configure("");
    folder.run("systemctl start arcprof");
    earlier.obey("spin 100");
    let unit = "[Service]\nType=oneshot\nUser=nobody\nExecStart=/dev/shm/work 200\n";
    std::fs::write("/run/systemd/system/shop.service", unit).unwrap();
    folder.run("systemctl start shop");
    configure("kernel-stacks = true\nlatency = ['handle']\n");
    folder.run(
        "systemctl reload arcprof && ./work 0 50 && timeout 3 cat /dev/zero > /dev/null || true",
    );
    earlier.obey("call 1000");
    let hint = folder.attempt("arcprof report").err;
    folder.run("systemctl stop arcprof && cp packaged /etc/arcprof/daemon.toml && mv /var/lib/arcprof/all out");

    assert_says(&hint, "/var/lib/arcprof/all");
    let report = folder.report("--from '1h ago' out");
    report.expect_seconds(&[("toil", 3.0)]);
    assert!(report.seconds("vfs_read", "total_seconds") > 0.0);
    assert_eq!(folder.report("out/work-*").function("handle")["latency"]["calls"], 1100);
    folder.report("--unit shop out").expect_seconds(&[("toil", 2.0)]);
    assert_eq!(folder.report("--process 1 out").json["threads"][0]["unit"], "init.scope");
}

#[test]
fn a_cpu_that_comes_online_is_sampled_and_the_gap_is_admitted() {
    let folder = machine();
    let switch = |state| folder.run(&format!("echo {state} > /sys/devices/system/cpu/cpu1/online"));
    for starts_offline in [false, true] {
        let mut puppet = Puppet::start(&folder, "./puppet");
        switch(u8::from(!starts_offline));
        let mut recorder = attach(&folder, "arcprof record", puppet.pid);
        switch(0);
        switch(1);
        folder.run(&format!("taskset -p 2 {} && sleep 5", puppet.pid));
        puppet.obey("spin 50");
        recorder.interrupt();
        let report = folder.report("run.arcprof");
        report.expect_seconds(&[("burn", 0.5)]);
        assert_says(&report.notes(), "A CPU came online");
    }
}

#[test]
fn under_real_sudo_the_files_and_the_program_are_the_callers() {
    let folder = machine();
    folder.run("useradd ada && echo 'ada ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/ada");
    let record = "sudo arcprof record --engine uprobe --user $USER -o run.arcprof sh -c \"./calls 5; id -un\"";
    assert!(folder.run(&format!("su ada -c '{record}'")).out.ends_with("ada\n"));
    assert_eq!(folder.run("stat -c %U run.arcprof gmon.out").out, "ada\nada\n");
    folder.report("run.arcprof").expect_calls(&[("leaf", 5)]);
}

#[test]
fn the_package_has_its_manual_and_leaves_no_service_behind() {
    let folder = machine();
    assert_says(&folder.run("man arcprof-record").out, "--engine");
    folder.run("bash -c '. /usr/share/bash-completion/completions/arcprof && complete -p arcprof'");
    folder.run("systemctl enable --now arcprof && dpkg --purge arcprof");
    let left = folder.attempt("pgrep -x arcprof; find /etc /usr /lib/ -name 'arcprof*'").out;
    folder.run("dpkg --install /test/package.deb");
    assert_eq!(left, "");
    assert_eq!(folder.attempt("systemctl is-enabled arcprof").out, "disabled\n");
}

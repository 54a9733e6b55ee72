//! Programs that were not built with -pg, and the services that they belong to.

use arcprof_testkit::Cgroup;

use super::*;

const ALL: &str = "--programs all -F 1000";

#[test]
fn running_new_and_short_programs_are_sampled_with_nothing_put_into_them() {
    let (folder, elsewhere) = (with_plain_programs(), with_plain_programs());
    let mut puppet = Puppet::start(&folder, "./server");
    // An old glibc maps a buffer at the first read.
    puppet.obey("call 0");
    let maps = puppet.proc("maps");
    let daemon = start(&folder, ALL);
    puppet.obey("spin 30");
    elsewhere.run("./work 20");
    folder.run("for i in $(seq 20); do ./work 1; done; cp work gone && ./gone 1 && rm gone");
    assert_eq!(status(&folder)["profiled_processes"], 1);
    assert_eq!(puppet.proc("maps"), maps);
    let report = stop(&folder, daemon);
    report.expect_seconds(&[("burn", 0.3), ("toil", 0.21)]);
    assert_eq!((report.notes(), &report.json["calls"]), (String::new(), &serde_json::Value::Null));
    assert!(folder.report("out/gone-*").seconds("toil", "self_seconds") > 0.0);
    assert_eq!(count(&folder, "ls out/*/gmon*"), 0);
}

#[test]
fn a_short_program_in_a_container_has_the_names_of_its_libraries() {
    let folder = with_library("$PWD/root");
    folder.run("mkdir root image && mv toil.so image");
    let daemon = start(&folder, ALL);
    let inside = "mount -t tmpfs none root && cp image/toil.so root && \
                  for i in $(seq 10); do ./front 1; done && echo done && read line";
    let mut container = Talk::start(&folder, &format!("unshare --mount sh -c '{inside}'"));
    assert_eq!(container.hear(), "done");
    stop(&folder, daemon).expect_seconds(&[("toil", 0.1)]);
}

#[test]
fn a_program_that_is_skipped_is_named_with_the_setting_and_a_reload_takes_it_in() {
    let folder = with_plain_programs();
    folder.build("calls", "").write("daemon.toml", "");
    let mut puppet = Puppet::start(&folder, "./server");
    needs_root();
    let mut daemon = Talk::start(&folder, &format!("{DAEMON} --config daemon.toml 2>&1"));
    let log = daemon.hear_until("ready");
    assert!(log.contains("/server") && log.contains("programs = \"all\""), "{log}");
    folder.run("./calls 5 && ./work 0");
    daemon.hear_until("/work");
    let skipped = ["server", "work"].map(|name| folder.path(name).display().to_string());
    assert_eq!(status(&folder)["skipped_programs"], serde_json::json!(skipped));
    assert_says(&folder.run("arcprof ctl status --socket sock").out, "programs = \"all\"");

    puppet.obey("spin 20");
    folder.write("daemon.toml", "programs = 'all'\nfrequency = 1000\nkernel-stacks = true\n");
    folder.run("arcprof ctl reload --socket sock && cp /bin/dd . && ./calls 20");
    folder.run("./dd if=/dev/zero of=/dev/null bs=1M count=3000");
    puppet.obey("spin 30");
    assert_eq!(status(&folder)["skipped_programs"], serde_json::json!([]));
    let report = stop(&folder, daemon);
    report.expect_seconds(&[("burn", 0.3)]).expect_calls(&[("leaf", 25)]);
    assert!(report.seconds("vfs_read", "total_seconds") > 0.0);
}

#[test]
fn an_idle_process_is_in_no_profile_unless_waits_are_measured() {
    let folder = with_plain_programs();
    let [_idle, mut busy] = [(); 2].map(|()| Puppet::start(&folder, "./server"));
    for (options, processes) in [("", 1), ("--waits", 2)] {
        let daemon = start(folder.also("rm -rf out"), &format!("{ALL} {options}"));
        busy.obey("spin 5");
        assert_eq!(stop(&folder, daemon).rows("threads").count(), processes);
    }
}

#[test]
fn services_are_told_apart_in_reports_and_in_pprofs_labels() {
    let (folder, id) = (with_plain_programs(), "c0ffee".repeat(11)[..64].to_owned());
    needs_root();
    let cgroup = Cgroup::create();
    let in_unit = cgroup.enter("shop.service");
    let in_container = cgroup.enter(&format!("docker-{id}.scope"));
    let mut puppet = Puppet::start(&folder, &format!("{in_unit} ./server"));
    let daemon = start(&folder, ALL);
    puppet.obey("spin 10");
    folder.run(&format!(
        "{in_unit} ./work 10 && for i in $(seq 20); do {in_container} ./work 1; done"
    ));
    stop(&folder, daemon);

    folder.report("--unit shop out").expect_seconds(&[("toil", 0.1), ("burn", 0.1)]);
    let contained = folder.report(&format!("--container {id} out"));
    contained.expect_seconds(&[("toil", 0.2)]).expect_absent(&["burn"]);
    assert_eq!(contained.json["threads"][0]["container"], id[..12]);
    let parts = folder.report("--split unit out");
    let names = Vec::from_iter(parts.rows("parts").map(|part| part["name"].as_str().unwrap()));
    assert_eq!(names, ["", "shop.service"]);
    let text = folder.run("arcprof report out").out;
    assert_says(&text, "2 shop.service (server, work)");
    assert_says(&text, "20 container c0ffeec0ffee (work)");
    assert_says(&folder.attempt("arcprof report --unit other out").err, "no such unit");

    let Some(tool) = conda_tool("pprof") else { return };
    let tags = folder.run(&format!("arcprof export --format pprof -o pb out && {tool} -tags pb"));
    for words in
        ["unit: Total", ": shop.service", "container: Total", ": c0ffeec0ffee", "cgroup: Total"]
    {
        assert_says(&tags.out, words);
    }
}

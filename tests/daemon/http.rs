//! The HTTP listener, with the tools that read it.

use super::*;

fn listening(folder: &Folder, options: &str) -> (Talk, String) {
    let mut daemon = Talk::start(folder, &format!("{DAEMON} --listen 0 {options} 2>&1"));
    let log = daemon.hear_until("ready");
    let address =
        log.split_whitespace().find(|word| word.starts_with("http://")).unwrap().to_owned();
    assert!(address.starts_with("http://127.0.0.1:"));
    (daemon, address)
}

#[test]
fn go_tool_pprof_fetches_the_coming_seconds() {
    let Some(go) = conda_tool("go") else { return };
    let folder = with_programs();
    let pprof = format!("PPROF_TMPDIR=$PWD {go} tool pprof");
    folder.attempt(&pprof);
    let (daemon, address) = listening(&folder, "--interval 300ms");
    let mut puppet = Puppet::start(&folder, "./puppet");
    puppet.obey("call 999");
    let mut fetch = Talk::start(
        &folder,
        &format!(
            "env {pprof} -top -sample_index=calls '{address}/debug/pprof/profile?seconds=3' 2>&1"
        ),
    );
    wait_until(|| status(&folder)["scrapes"] == 1);
    puppet.obey("threads 1000; spin 10");
    let table = fetch.hear_until(" step\n");
    assert_eq!(table.lines().last().unwrap().split_whitespace().next(), Some("4000"), "{table}");
    assert_eq!(fetch.finish(), Some(0));
    assert_says(&folder.run(&format!("{pprof} -top pprof.*.pb.gz")).out, "burn");
    stop(&folder, daemon).expect_calls(&[("step", 4999)]);
}

#[test]
fn promtool_accepts_the_metrics() {
    let folder = with_programs();
    let (mut daemon, address) = listening(&folder, "");
    folder.run("./calls 100 && arcprof ctl snapshot --socket sock");
    let metrics =
        folder.run(&format!("curl -sf --noproxy '*' {address}/metrics | tee metrics")).out;
    assert!(
        metrics.contains("\narcprof_calls_total 102\n")
            && metrics.contains("\narcprof_lost_calls_total 0\n")
    );
    folder.run(&format!(
        "{} check metrics < metrics",
        arcprof_testkit::tool("debian/usr/bin/promtool").display()
    ));
    daemon.interrupt();
}

#[test]
fn a_profile_is_refused_to_other_users_and_for_absurd_times() {
    let folder = with_programs();
    for (options, theirs) in [("", "403"), ("--reader nobody", "200")] {
        let (mut daemon, address) = listening(&folder, options);
        let get = |user: &str, query: &str| {
            let curl = "curl -s --noproxy '*' -o /dev/null -w '%{http_code}'";
            folder.run(&format!("{user} {curl} '{address}/debug/pprof/profile?{query}'")).out
        };
        assert_eq!(get(AS_NOBODY, "seconds=1"), theirs);
        assert_eq!(
            ["seconds=0", "seconds=9999999", "seconds=soon"].map(|query| get("", query)),
            ["400"; 3]
        );
        daemon.interrupt();
    }
}

//! The HTTP listener, with the tools that read it.

use super::*;

pub fn listening(folder: &Folder, options: &str) -> (Talk, String) {
    needs_root();
    let mut daemon = Talk::start(folder, &format!("{DAEMON} --listen 0 {options} 2>&1"));
    let log = daemon.hear_until("ready");
    let address =
        log.split_whitespace().find(|word| word.starts_with("http://")).unwrap().to_owned();
    assert!(address.starts_with("http://127.0.0.1:"));
    (daemon, address)
}

#[test]
fn go_tool_pprof_fetches_the_coming_seconds() {
    let Some(tool) = conda_tool("pprof") else { return };
    let folder = with_programs();
    let pprof = format!("PPROF_TMPDIR=$PWD {tool}");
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
fn no_command_line_goes_out_over_http() {
    let folder = with_programs();
    let (daemon, address) = listening(&folder, "");
    let fetch = format!("curl -sf --noproxy '*' '{address}/debug/pprof/profile?seconds=3'");
    let mut fetch = Talk::start(&folder, &format!("{fetch} -o scrape"));
    wait_until(|| status(&folder)["scrapes"] == 1);
    folder.run("./calls 5 0 password");
    assert_eq!(fetch.finish(), Some(0));
    let sent = folder.run(&format!("gzip -dcf scrape; curl -sf --noproxy '*' {address}/metrics"));
    assert!(sent.out.contains("leaf") && !sent.out.contains("password"));
    assert_eq!(stop(&folder, daemon).json["threads"][0]["command"][3], "password");
}

#[test]
fn a_scrape_of_1500_arcs_in_16_threads_fits_pyroscope_and_has_every_call() {
    let Some(tool) = conda_tool("pprof") else { return };
    let folder = public_folder();
    folder.build_crowd(1500, 16);
    // Uprobes would count by process, and not by thread.
    let (mut daemon, address) = listening(&folder, "--engine inline");
    let mut crowd = Talk::start(&folder, "./crowd");
    wait_until(|| status(&folder)["inline_processes"] == 1);
    let url = format!("{address}/debug/pprof/profile?seconds=5");
    let mut fetch = Talk::start(&folder, &format!("curl -sf --noproxy '*' -o scrape '{url}'"));
    wait_until(|| status(&folder)["scrapes"] == 1);
    crowd.say("go\n");
    assert_eq!([crowd.finish(), fetch.finish()], [Some(0); 2]);
    daemon.interrupt();
    folder.run("arcprof export --format pprof -o export out");

    let pprof = |arguments: &str| folder.run(&format!("{tool} {arguments}")).out;
    // A sample's line is its three values, a colon and its locations.
    let samples = |file: &str| {
        let raw = pprof(&format!("-raw {file}"));
        let lines = raw.lines().take_while(|line| *line != "Locations");
        let values = lines.filter_map(|line| {
            let words = line.split_once(':')?.0.split_whitespace();
            words.map(|word| word.parse().ok()).collect::<Option<Vec<u64>>>()
        });
        values.collect::<Vec<_>>()
    };
    let (scraped, exported) = (samples("scrape"), samples("export"));
    let counts = [scraped.len(), exported.len()];
    assert!(counts[0] <= 16_000 && counts[1] > 1500 * 16, "{counts:?}");
    // `work` is called once in each thread.
    let calls = [scraped, exported].map(|all| all.iter().map(|values| values[0]).sum::<u64>());
    assert_eq!(calls, [1500 * 16 + 16; 2]);

    let table = pprof("-top -nodefraction=0 -sample_index=calls -tagfocus=process=crowd scrape");
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let leaves = rows.filter(|row| row.len() == 6 && row[0] == "16" && row[5].starts_with('f'));
    assert_eq!(leaves.count(), 1500, "{table}");
    assert_says(&pprof("-comments scrape"), "threads of the same name in a process were merged");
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

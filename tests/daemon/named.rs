//! `count-in`, `count` and `latency`, in programs that were not built with -pg.

use super::http::listening;
use super::*;

fn timed_calls(report: &Report) -> u64 {
    report.function("handle")["latency"]["calls"].as_u64().unwrap()
}

#[test]
fn new_and_running_programs_are_counted_and_timed_and_the_intervals_add_up() {
    let folder = with_plain_programs();
    let mut server = Puppet::start(&folder, "./work");
    let daemon = start(&folder, "--count-in work --latency handle");
    for _ in 0..3 {
        server.obey("call 1000; nap 20");
        folder.run("./work 0 100 && ./work 0 100");
        snapshot(&folder);
    }
    let report = stop(&folder, daemon);
    report.expect_calls(&[("handle", 4203), ("parse", 4203), ("toil", 6)]);
    assert_eq!(timed_calls(&report), 4203);
    assert!(report.function("handle")["latency"]["slowest"][2]["seconds"].as_f64() > Some(0.0198));
    assert_eq!(count(&folder, "ls out/*/gmon*"), 0);
    server.obey("call 5");
}

#[test]
fn no_cut_makes_a_gap_of_a_program_that_waits_for_its_stubs() {
    let folder = with_plain_programs();
    let daemon = start(&folder, "--count-in work --interval 100ms");
    folder.run("for i in $(seq 40); do ./work 0 5; done");
    stop(&folder, daemon).expect_calls(&[("handle", 400)]);
}

#[test]
fn a_program_goes_on_if_the_daemon_is_killed_while_it_waits_for_its_stubs() {
    let folder = with_plain_programs();
    let daemon = start(&folder, "--count-in work");
    let rounds =
        "echo; while ./work 0 5 || echo failed; ! test -e enough; do echo round; done; echo end";
    folder.write("rounds", rounds);
    let mut programs = Talk::start(&folder, "sh rounds");
    programs.hear_until("round\nround\n");
    drop(daemon);
    folder.write("enough", "");
    assert!(!programs.hear_until("end").contains("failed"));
}

#[test]
fn a_file_with_too_much_code_gets_no_stubs_and_says_so() {
    let folder = with_plain_programs();
    folder.write("huge.s", ".text\n.zero 129 << 20\n.section .note.GNU-stack\n");
    folder.run("gcc -O2 src/work.c huge.s -o huge");
    let daemon = start(&folder, "--count-in huge --count-in work");
    folder.run("./huge 0 5 && ./work 0 5");
    stop(&folder, daemon);
    assert_says(&folder.report("out/huge-*").notes(), "limit of 128 MiB");
    folder.report("out/work-*").expect_calls(&[("handle", 10)]);
}

#[test]
fn a_library_of_a_new_program_is_counted_from_its_first_call() {
    let folder = with_library("$PWD");
    let daemon = start(&folder, "--count-in toil.so");
    folder.run("./front 0 100 && ./front 0 20");
    stop(&folder, daemon).expect_calls(&[("handle", 240), ("inner", 2)]);
}

#[test]
fn a_reload_changes_what_is_counted_and_timed() {
    let folder = with_plain_programs();
    folder.write("daemon.toml", "programs = 'all'");
    let mut server = Puppet::start(&folder, "./work");
    let daemon = start(&folder, "--config daemon.toml");
    let mut with = |settings: &str, calls| {
        folder.write("daemon.toml", format!("programs = 'all'\n{settings}"));
        folder.run("arcprof ctl reload --socket sock");
        server.obey(&format!("call {calls}"));
        snapshot(&folder)
    };
    let counted = with("count = ['parse']", 20);
    let timed = with("latency = ['handle']", 300);
    let sampled = with("", 4000);
    let refused = folder.attempt(
        "echo \"count = ['a']\ncount-in = ['b']\" > daemon.toml; arcprof ctl reload --socket sock",
    );
    assert_says(&refused.err, "count-in");
    stop(&folder, daemon);
    folder.report(&counted).expect_calls(&[("parse", 20)]);
    assert_eq!(timed_calls(&folder.report(&timed)), 300);
    assert!(folder.report(&sampled).json["calls"].is_null());
}

#[test]
fn what_the_settings_name_in_vain_is_logged_and_has_no_series() {
    let folder = folder();
    let many = (0..65).map(|number| format!("int many_{number}(void) {{ return {number}; }}\n"));
    folder.write("many.c", many.collect::<String>());
    folder.run("gcc -O2 src/work.c src/no_room.s -o work && gcc -O2 src/work.c many.c -o wide");
    let mut servers = ["./work", "./wide"].map(|program| Puppet::start(&folder, program));
    let options = "--programs all --latency handle --latency cramped --latency 'many_*'";
    let (mut daemon, address) = listening(&folder, options);
    servers.iter_mut().for_each(|server| server.obey("call 10; spin 5"));
    snapshot(&folder);
    daemon.hear_until("matches 66 of its functions");
    daemon.hear_until("cramped could not be timed");
    let metrics = folder.run(&format!("curl -sf --noproxy '*' {address}/metrics")).out;
    assert!(metrics.contains("handle") && !metrics.contains("cramped"), "{metrics}");
    daemon.interrupt();
}

#[test]
fn prometheus_scrapes_the_calls_and_a_histogram_before_the_interval_ends() {
    let folder = with_plain_programs();
    let mut server = Puppet::start(&folder, "./work");
    let (mut daemon, address) = listening(&folder, "--count parse --latency handle");
    let curl = "curl -sf --noproxy '*'";
    let labels = r#"{function="parse",module="work",program="work""#;
    let metrics = || folder.run(&format!("{curl} {address}/metrics | tee metrics")).out;
    assert_says(&metrics(), &format!("arcprof_function_calls_total{labels}"));
    server.obey("call 1000");
    snapshot(&folder);
    server.obey("call 200; nap 300; nap 300");

    let tools = arcprof_testkit::tool("debian/usr/bin");
    let target = address.trim_start_matches("http://");
    folder.write(
        "prometheus.yml",
        format!("scrape_configs: [{{job_name: a, scrape_interval: 1s, static_configs: [targets: ['{target}']]}}]"),
    );
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let line = format!(
        "{}/prometheus --config.file prometheus.yml --storage.tsdb.path data",
        tools.display()
    );
    let mut prometheus = Talk::start(&folder, &format!("{line} --web.listen-address {port} 2>&1"));
    prometheus.hear_until("ready to receive");
    let value = |query: &str| {
        let answer = folder
            .run(&format!("{curl} http://{port}/api/v1/query --data-urlencode 'query={query}'"));
        let answer: serde_json::Value = serde_json::from_str(&answer.out).unwrap();
        answer["data"]["result"][0]["value"][1].as_str().map(|text| text.parse::<f64>().unwrap())
    };
    wait_until(|| value("arcprof_function_duration_seconds_count") == Some(1202.0));
    assert_eq!(value(r#"arcprof_function_calls_total{function="parse"}"#), Some(1202.0));
    assert_eq!(value(r#"arcprof_function_duration_seconds_bucket{le="0.25"}"#), Some(1200.0));
    assert!(value("arcprof_function_duration_seconds_sum") > Some(0.594));
    metrics();
    folder.run(&format!("{}/promtool check metrics < metrics", tools.display()));
    daemon.interrupt();
}

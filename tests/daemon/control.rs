//! `arcprof ctl`, and the configuration.

use super::*;

fn configure(folder: &Folder, program: &str) {
    let pattern = folder.path(program).display().to_string();
    folder.write(
        "daemon.toml",
        format!("output-dir = 'out'\nsocket = 'sock'\nmatch = ['{pattern}']\n"),
    );
}

#[test]
fn a_reload_changes_who_is_counted_and_a_bad_one_changes_nothing() {
    let folder = with_programs();
    folder.run("cp puppet other");
    let [mut puppet, mut other] = ["./puppet", "./other"].map(|line| Puppet::start(&folder, line));
    configure(&folder, "puppet");
    let daemon = start_as(&folder, "arcprof daemon --config daemon.toml");
    let mut both =
        |calls| [&mut puppet, &mut other].map(|puppet| puppet.obey(&format!("call {calls}")));
    both(1);
    let refused = folder
        .attempt("echo 'interval = \"soon\"' >> daemon.toml; arcprof ctl reload --socket sock");
    assert_says(&refused.err, "line 4, key `interval`");
    both(20);
    configure(&folder, "other");
    folder.run("arcprof ctl reload --socket sock");
    both(300);
    configure(&folder, "*");
    folder.run("arcprof ctl reload --socket sock");
    both(4000);
    assert_says(
        &folder
            .attempt("echo 'engine = \"none\"' >> daemon.toml; arcprof ctl reload --socket sock")
            .err,
        "Restart it",
    );
    stop(&folder, daemon);
    folder.report("out/puppet-*").expect_calls(&[("step", 4021)]);
    folder.report("out/other-*").expect_calls(&[("step", 4300)]);
}

#[test]
fn a_mistake_in_the_file_is_named_by_line_and_key() {
    let folder = folder();
    for (mistake, words) in [
        ("intervall = '5s'", "line 2, key `intervall`: unknown field"),
        ("interval = 'often'", "line 2, key `interval`"),
        ("max-size = '3 buckets'", "line 2, key `max-size`"),
        ("engine = 'fast'", "line 2, key `engine`: unknown variant `fast`"),
        ("user = [\n  'root',\n  'no such user',\n]", "line 2, key `user`: there is no user"),
        ("match = ['server']", "line 2, key `match`: it must match a whole path"),
        ("listen = 'everywhere'", "line 2, key `listen`"),
        ("frequency = ", "line 2, key `frequency`"),
        ("[daemon]", "line 2: unknown field `daemon`"),
    ] {
        folder.write("daemon.toml", format!("output-dir = 'out'\n{mistake}\n"));
        let refused = folder.attempt(&format!("timeout 10 {DAEMON} --config daemon.toml"));
        assert_eq!(refused.status, 1, "{mistake}");
        assert_says(&refused.err, &format!("cannot read daemon.toml: {words}"));
    }
}

#[test]
fn the_file_reads_the_same_however_an_editor_saved_it() {
    let folder = with_programs();
    folder.run("mkdir 'mes données' && cp calls 'mes données'");
    let text = format!(
        "output-dir = 'out/é t'\nsocket = 'sock'\n\ninterval = 90\nmatch = ['{}/*']",
        folder.path("mes données").display()
    );
    for text in [text.clone(), format!("\u{feff}{text}\n"), text.replace('\n', "  \r\n")] {
        folder.write("daemon.toml", text);
        let mut daemon = start_as(&folder, "arcprof daemon --config daemon.toml");
        assert_eq!(status(&folder)["interval_seconds"], 90.0);
        folder.run("'mes données/calls' 6");
        daemon.interrupt();
    }
    folder.report("'out/é t'").expect_calls(&[("leaf", 18)]);
}

#[test]
fn every_key_of_the_example_is_valid() {
    let folder = with_programs();
    let example =
        std::fs::read_to_string(arcprof_testkit::root().join("packaging/daemon.toml")).unwrap();
    let keys = example
        .lines()
        .filter(|line| line.contains(" = "))
        .map(|line| line.trim_start_matches('#'));
    folder.write("daemon.toml", keys.collect::<Vec<_>>().join("\n"));
    let mut daemon = start(&folder, "--config daemon.toml --listen 0");
    assert_eq!(status(&folder)["output_dir"], "out");
    daemon.interrupt();
}

#[test]
fn a_second_daemon_and_a_missing_one_are_explained() {
    let folder = with_programs();
    assert_says(
        &folder.attempt("arcprof ctl status --socket sock").err,
        "cannot reach a daemon at sock",
    );
    assert_says(&folder.attempt(&format!("{AS_NOBODY} {DAEMON}")).err, "the daemon needs root");
    let mut daemon = start(&folder, "");
    assert_says(&folder.attempt(DAEMON).err, "another arcprof daemon writes there");
    assert_says(
        &folder.attempt(&DAEMON.replace("dir out", "dir other")).err,
        "another daemon listens there",
    );
    folder.run("./calls 7 && arcprof ctl snapshot --socket sock");
    assert_says(&folder.run("arcprof ctl status --socket sock").out, "Recorded 9 calls");
    daemon.interrupt();
    assert!(!folder.path("sock").exists());
}

//! `arcprof daemon`, always with a `--match` on the test's own folder.

mod control;
mod counting;
mod faults;
mod http;
mod untrusted;

use arcprof_testkit::Report;
use serde_json::Value;

use crate::support::*;

fn with_programs() -> Folder {
    let folder = public_folder();
    folder.build("puppet", "").build("calls", "");
    folder
}

const DAEMON: &str = "arcprof daemon --output-dir out --socket sock --match \"$PWD/*\"";

fn start_as(folder: &Folder, line: &str) -> Talk {
    let mut daemon = Talk::start(folder, &format!("{line} 2>&1"));
    daemon.hear_until("ready");
    daemon
}

fn start(folder: &Folder, options: &str) -> Talk {
    start_as(folder, &format!("{DAEMON} {options}"))
}

/// All that is in the output folder, once the daemon has stopped.
#[track_caller]
fn stop(folder: &Folder, mut daemon: Talk) -> Report {
    daemon.interrupt();
    folder.report("out")
}

fn status(folder: &Folder) -> Value {
    serde_json::from_str(&folder.run("arcprof ctl status --socket sock --format json").out).unwrap()
}

fn snapshot(folder: &Folder) -> String {
    folder.run("arcprof ctl snapshot --socket sock").out.replace('\n', " ")
}

fn count(folder: &Folder, listing: &str) -> usize {
    folder.attempt(listing).out.lines().count()
}

//! `arcprof daemon`, always with a `--match` on the test's own folder.

mod control;
mod counting;
mod faults;
mod http;
mod untrusted;

use serde_json::Value;

use crate::support::*;

fn with_programs() -> Folder {
    let folder = public_folder();
    folder.build("puppet", "").build("calls", "");
    folder
}

fn start(folder: &Folder, options: &str) -> Talk {
    start_as(folder, &format!("{DAEMON} {options}"))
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

//! `arcprof daemon`, always with a `--match` on the test's own folder.

mod control;
mod counting;
mod faults;
mod http;
mod stale_timer;
mod untrusted;

use crate::support::*;

fn with_programs() -> Folder {
    let folder = public_folder();
    folder.build("puppet", "").build("calls", "");
    folder
}

fn start(folder: &Folder, options: &str) -> Talk {
    start_as(folder, &format!("{DAEMON} {options}"))
}

fn snapshot(folder: &Folder) -> String {
    folder.run("arcprof ctl snapshot --socket sock").out.replace('\n', " ")
}

fn count(folder: &Folder, listing: &str) -> usize {
    folder.attempt(listing).out.lines().count()
}

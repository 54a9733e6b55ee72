//! Sampling by CPU-time timers, where perf is refused.

mod harmless;
mod languages;
mod time;
mod unseen;

use arcprof_testkit::undisturbed;

use crate::support::*;

/// Runs the rest of a command line with no privilege and no perf, as in a container.
fn without_perf() -> String {
    format!("./sandbox perf {}", unprivileged())
}

fn container() -> Folder {
    let folder = public_folder();
    folder.run("gcc -O2 src/sandbox.c -o sandbox");
    folder
}

/// Records in a [`container`], and checks that timers were chosen.
#[track_caller]
fn record(folder: &Folder, arguments: &str) -> Report {
    let ran = folder.run(&format!("{} arcprof record -o run.arcprof {arguments}", without_perf()));
    let report = Report { out: ran.out, ..folder.report("run.arcprof") };
    assert_eq!(report.json["runs"][0]["sampler"], "timer", "{}", ran.err);
    report
}

//! One run of a suite: alone, launched by arcprof with or without stubs, or under its daemon.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use arcprof_testkit::{Folder, Report, Talk};

use super::programs::Suite;

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Alone,
    Launched,
    Patched,
    /// Every function of every file has a stub.
    Counted,
    /// Some have timers too.
    Timed,
    /// Every function runs in a copy, which counts its instructions.
    Copied,
    Daemon,
}

impl Way {
    pub fn name(self) -> &'static str {
        match self {
            Way::Alone => "alone",
            Way::Launched => "launched",
            Way::Patched => "patched",
            Way::Counted => "counted",
            Way::Timed => "timed",
            Way::Copied => "copied",
            Way::Daemon => "daemon",
        }
    }
}

pub struct Run {
    pub way: Way,
    /// The result of each test, by its name.
    pub results: BTreeMap<String, String>,
    pub seconds: f64,
    /// `None` for the run alone.
    pub report: Option<Report>,
}

impl Run {
    pub fn count(&self, result: &str) -> usize {
        self.results.values().filter(|found| *found == result).count()
    }

    pub fn result(&self, test: &str) -> &str {
        self.results.get(test).map_or("not run", String::as_str)
    }

    pub fn calls(&self) -> Option<u64> {
        let functions = self.report.as_ref()?.rows("functions");
        Some(functions.filter_map(|row| row["calls"].as_u64()).sum())
    }
}

fn quoted(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', r"'\''"))
}

pub fn run(folder: &Folder, suite: &Suite, way: Way, logs: &Path) -> Run {
    let [script, built, logs] = [&suite.script, &suite.folder, logs].map(quoted);
    let (profile, mut line) = (format!("{logs}/profile"), format!("sh {script} {built} {logs}"));
    let options = match way {
        Way::Alone | Way::Daemon => None,
        Way::Launched => Some(""),
        Way::Patched => Some("--patch-code"),
        Way::Counted => Some("--count-all"),
        Way::Copied => Some("--instructions"),
        Way::Timed => Some("--count-all --latency '{malloc,caml_alloc_shr,CodeBlob::is_*}'"),
    };
    if let Some(options) = options {
        line = format!("arcprof record {options} -o {profile} -- {line}");
    }
    let daemon = (way == Way::Daemon).then(|| {
        let line =
            format!("arcprof daemon --output-dir {profile} --socket sock --match {built} 2>&1");
        let mut daemon = Talk::start(folder, &line);
        daemon.hear_until("ready");
        daemon
    });

    let began = Instant::now();
    let out = folder.run(&line).out;
    let seconds = began.elapsed().as_secs_f64();
    if let Some(mut daemon) = daemon {
        daemon.interrupt();
    }

    let results = out.lines().filter_map(|line| line.split_once(' '));
    Run {
        way,
        results: results.map(|(result, test)| (test.into(), result.into())).collect(),
        seconds,
        report: (way != Way::Alone).then(|| folder.report(&profile)),
    }
}

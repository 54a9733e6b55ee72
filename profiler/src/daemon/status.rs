//! How the daemon is doing, for `ctl status` and for Prometheus.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use crate::profile::Profile;

/// The totals run from the daemon's start to its last cut.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Status {
    pub pid: u32,
    pub uptime_seconds: f64,
    pub output_dir: String,
    pub engine: String,
    pub interval_seconds: f64,
    /// The settings of these names.
    #[serde(default)]
    pub programs: String,
    #[serde(default)]
    pub frequency: u32,
    /// The processes that are sampled, whether or not they are counted too.
    #[serde(default)]
    pub profiled_processes: u64,
    /// The paths that pass the filters, and have had no calls to count.
    #[serde(default)]
    pub skipped_programs: Vec<String>,
    /// The processes whose calls are counted.
    pub processes: u64,
    pub inline_processes: u64,
    /// The HTTP requests for a profile that are under way.
    pub scrapes: u64,
    pub calls: u64,
    pub samples: u64,
    pub lost_calls: u64,
    pub lost_samples: u64,
    /// Profiles that say that some of their calls are missing.
    pub incomplete_profiles: u64,
    pub written_profiles: u64,
    pub pending_profiles: u64,
    pub write_failures: u64,
    /// Why the last write failed, if it did.
    pub write_error: Option<String>,
}

impl Status {
    /// Takes in the profiles of one cut.
    pub fn add<'a>(&mut self, profiles: impl Iterator<Item = &'a Profile>) {
        let mut lost = (0, 0);
        for profile in profiles {
            let run = &profile.runs[0];
            self.calls = self.calls.saturating_add(profile.arcs.iter().map(|arc| arc.count).sum());
            self.samples += profile.stacks.iter().map(|stack| stack.samples).sum::<u64>();
            self.incomplete_profiles += u64::from(run.calls_missing || run.lost_calls > 0);
            // Nobody knows whose they were, so each profile has them all.
            lost = (run.lost_calls, run.lost_samples);
        }
        self.lost_calls += lost.0;
        self.lost_samples += lost.1;
    }

    /// In Prometheus's text format.
    pub fn metrics(&self) -> String {
        let figures = [
            ("uptime_seconds", "Time since the daemon started.", self.uptime_seconds as u64),
            ("profiled_processes", "Processes that are being sampled.", self.profiled_processes),
            (
                "skipped_programs",
                "Programs that pass the filters and are not profiled.",
                self.skipped_programs.len() as u64,
            ),
            ("processes", "Processes whose calls are being counted.", self.processes),
            (
                "inline_processes",
                "Those of them that use the inline engine.",
                self.inline_processes,
            ),
            ("pending_profiles", "Profiles that wait to be written.", self.pending_profiles),
            ("calls_total", "Calls counted.", self.calls),
            ("samples_total", "CPU samples kept.", self.samples),
            ("lost_calls_total", "Calls that found no room in the eBPF maps.", self.lost_calls),
            (
                "lost_samples_total",
                "Samples that the daemon was too slow to read.",
                self.lost_samples,
            ),
            (
                "incomplete_profiles_total",
                "Profiles in which calls are missing.",
                self.incomplete_profiles,
            ),
            ("written_profiles_total", "Profiles written.", self.written_profiles),
            ("write_failures_total", "Attempts to write that failed.", self.write_failures),
        ];
        figures.into_iter().fold(String::new(), |mut text, (name, help, value)| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            let _ = writeln!(
                text,
                "# HELP arcprof_{name} {help}\n# TYPE arcprof_{name} {kind}\narcprof_{name} {value}"
            );
            text
        })
    }
}

//! The lines that lead a report and end a recording: what was measured, and how far to trust it.

use std::collections::BTreeSet;
use std::io::{self, Write};

use super::words::{grouped, percent, printable, quantity};
use crate::analysis::{Totals, sampling_error};
use crate::profile::{Profile, Run};

/// Writes `text` beside `heading`, wrapped to the width.
pub fn write_fact(out: &mut dyn Write, width: usize, heading: &str, text: &str) -> io::Result<()> {
    let (first, rest) = (format!("  {heading:<10} "), " ".repeat(13));
    let options = textwrap::Options::new(width.min(100))
        .initial_indent(&first)
        .subsequent_indent(&rest)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    writeln!(out, "{}", textwrap::fill(&printable(text), options))
}

pub fn write(out: &mut dyn Write, profile: &Profile, all: &Totals, width: usize) -> io::Result<()> {
    let overview = Overview { profile, all };
    let share = |seconds: f64| format!("{seconds:.3} s ({})", percent(seconds, all.cpu_seconds));
    let mut fact = |heading: &str, text: &str| write_fact(out, width, heading, text);

    fact("CPU time", &overview.cpu())?;
    fact("Calls", &overview.calls())?;
    fact("Samples", &overview.samples())?;
    if all.samples > 0 {
        fact("Overhead", &format!("{} spent counting calls", share(all.overhead_seconds)))?;
    }
    if all.unsampled_seconds >= 0.0005 {
        let mut text = format!("{} that no sample saw", share(all.unsampled_seconds));
        if all.paused_seconds > 0.0 {
            text += &format!(", {:.3} s of it paused by moncontrol", all.paused_seconds);
        }
        fact("Unsampled", &text)?;
    }
    fact("Lost", &overview.losses())?;
    if all.truncated_seconds > 0.01 * all.cpu_seconds.max(0.5) {
        let text = format!(
            "{} was in stacks that could not be followed to their start, so the totals of outer \
             callers are too low by up to that much.",
            share(all.truncated_seconds)
        );
        fact("Note", &text)?;
    }
    all.notes.iter().try_for_each(|note| fact("Note", note))
}

struct Overview<'a> {
    profile: &'a Profile,
    all: &'a Totals,
}

impl Overview<'_> {
    fn runs(&self) -> impl Iterator<Item = &Run> {
        self.all.runs.iter().map(|&id| &self.profile[id])
    }

    fn cpu(&self) -> String {
        let threads = self.all.threads.iter().map(|row| &self.profile[row.id]);
        let processes: BTreeSet<_> = threads.clone().map(|thread| thread.process).collect();
        let mut text = format!("{:.3} s", self.all.cpu_seconds);
        match threads.filter(|thread| thread.tid != 0).count() {
            0 => {}
            count => text += &format!(" in {}", quantity(count as u64, "thread")),
        }
        if processes.len() > 1 {
            text += &format!(" of {} processes", grouped(processes.len() as u64));
        }
        match self.all.runs[..] {
            [run] => text + &format!(", over {:.3} s", self.profile[run].wall_ns as f64 / 1e9),
            ref runs => text + &format!(", from {} runs", grouped(runs.len() as u64)),
        }
    }

    fn calls(&self) -> String {
        let Some(calls) = self.all.calls else { return "not counted".into() };
        let engines: BTreeSet<_> = self.runs().flat_map(|run| &run.engines).cloned().collect();
        let engines = Vec::from_iter(engines).join(" and ");
        if self.all.is_exact(self.profile) {
            format!("{}, exact ({engines} engine)", grouped(calls))
        } else {
            format!("at least {}; some were NOT counted ({engines} engine)", grouped(calls))
        }
    }

    fn samples(&self) -> String {
        let rates = self.runs().map(|run| run.frequency).filter(|&rate| rate != 0);
        let rates: Vec<_> = BTreeSet::from_iter(rates).iter().map(u32::to_string).collect();
        if rates.is_empty() {
            return "none, so no function has a time".into();
        }
        let mut text = format!("{} at {} Hz", grouped(self.all.samples), rates.join(" and "));
        if let Some(top) = self.all.functions.first().filter(|top| top.self_samples > 0) {
            let error = sampling_error(top.self_seconds, top.self_samples);
            text += &format!("; sampling error ±{error:.3} s on the hottest function");
        }
        text
    }

    fn losses(&self) -> String {
        let sum = |figure: fn(&Run) -> u64| self.all.over_runs(self.profile, figure);
        let mut losses = Vec::new();
        if let calls @ 1.. = sum(|run| run.lost_calls) {
            losses.push(format!("{} that found no room in the tables", quantity(calls, "call")));
        }
        if self.runs().any(|run| run.calls_missing) {
            losses.push("an unknown number of calls".into());
        }
        if let samples @ 1.. = sum(|run| run.lost_samples) {
            losses
                .push(format!("{} that arcprof was too slow to read", quantity(samples, "sample")));
        }
        if let throttles @ 1.. = sum(|run| run.throttles) {
            let times = quantity(throttles, "time");
            losses.push(format!("samples, as the kernel throttled sampling {times} (lower -F)"));
        }
        if losses.is_empty() { "nothing".into() } else { losses.join("; ") }
    }
}

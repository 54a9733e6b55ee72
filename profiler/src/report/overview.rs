//! The lines that lead a report and end a recording: what was measured, and how far to trust it.

use std::collections::BTreeSet;
use std::io::{self, Write};

use super::words::{grouped, percent, quantity};
use crate::analysis::{Totals, Waited};
use crate::profile::{Profile, Run, describe_failures, printable};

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
    let facts = facts(profile, all);
    facts.iter().try_for_each(|(heading, text)| write_fact(out, width, heading, text))
}

/// Each fact, after its heading.
pub fn facts(profile: &Profile, all: &Totals) -> Vec<(&'static str, String)> {
    let overview = Overview { profile, all };
    let mut facts = Vec::from_iter(describe_failures(overview.runs()).map(|text| ("Failed", text)));
    facts.extend(overview.command().map(|command| ("Command", command)));
    facts.push(("CPU time", overview.cpu()));
    facts.extend(all.waited.map(|waited| ("Waiting", overview.waiting(waited))));
    facts.push(("Calls", overview.calls()));
    facts.extend(overview.amounts().map(|amounts| ("Counted", amounts)));
    facts.push(("Samples", overview.samples()));
    if all.samples > 0 && !all.is_estimated || all.overhead_seconds > 0.0 {
        let (spent, own) = (all.overhead_seconds, overview.own_cpu());
        let share = percent(spent, own);
        facts.push((
            "Overhead",
            format!("{spent:.3} s counting calls, {share} on top of the program's {own:.3} s"),
        ));
    }
    if all.unsampled_seconds >= 0.0005 {
        let mut text = format!("{} that no sample saw", overview.share(all.unsampled_seconds));
        if all.paused_seconds > 0.0 {
            text += &format!(", {:.3} s of it paused by moncontrol", all.paused_seconds);
        }
        facts.push(("Unsampled", text));
    }
    let unharmed = if all.is_estimated { "not known: a gmon file does not say" } else { "nothing" };
    facts.push(("Lost", overview.losses().unwrap_or(unharmed.into())));
    facts.extend(overview.notes().into_iter().map(|note| ("Note", note)));
    facts
}

/// What a view with no room for all the facts must still say.
pub fn warnings(profile: &Profile, all: &Totals) -> Vec<String> {
    let overview = Overview { profile, all };
    let lost = overview.losses().map(|losses| format!("Lost: {losses}."));
    let unsampled = (all.unsampled_seconds > 0.05 * all.cpu_seconds.max(1.0)).then(|| {
        format!("No sample saw {} of the CPU time.", overview.share(all.unsampled_seconds))
    });
    let uncounted =
        all.of_metric().filter(|measure| measure.uncounted_seconds > 0.0).map(|measure| {
            let share = percent(measure.uncounted_seconds, overview.sampled_cpu());
            let noun = profile[measure.id].noun();
            format!("{share} of the samples fell in code whose {noun} were not counted.")
        });
    let failed = describe_failures(overview.runs());
    failed
        .into_iter()
        .chain(lost)
        .chain(unsampled)
        .chain(uncounted)
        .chain(overview.notes())
        .collect()
}

struct Overview<'a> {
    profile: &'a Profile,
    all: &'a Totals,
}

impl Overview<'_> {
    fn runs(&self) -> impl Iterator<Item = &Run> {
        self.all.runs.iter().map(|&id| &self.profile[id])
    }

    /// The command of the only process, unless it is the one that the recording is named for.
    fn command(&self) -> Option<String> {
        let threads = self.all.threads.iter().filter(|_| self.all.process_count == 1);
        let processes = threads.map(|row| &self.profile[self.profile[row.id].process]);
        let newest = processes.max_by_key(|process| self.profile[process.run].started_unix_ns)?;
        let is_news = newest.command != self.profile[newest.run].command;
        (is_news && !newest.command.is_empty()).then(|| newest.command.join(" "))
    }

    fn own_cpu(&self) -> f64 {
        (self.all.cpu_seconds - self.all.overhead_seconds).max(0.0)
    }

    fn share(&self, seconds: f64) -> String {
        format!("{seconds:.3} s ({})", percent(seconds, self.own_cpu()))
    }

    fn notes(&self) -> Vec<String> {
        let (all, mut notes) = (self.all, Vec::new());
        if all.is_estimated && all.metric.measure().is_none() {
            notes.push(
                "Times marked ~ are estimates. A gmon file has no stacks, so a function's time is \
                 shared among its callers by their number of calls. Calls within a cycle get \
                 none."
                    .into(),
            );
        }
        if let Some(id) = all.metric.measure() {
            notes.push(format!(
                "Figures marked ~ are estimates. Counts have no stacks, so a function's {} are shared \
                 among its callers by their number of calls. `record --region` measures a total exactly.",
                self.profile[id].noun()
            ));
        }
        if all.truncated_seconds > 0.01 * all.program_cost().max(0.5) {
            notes.push(format!(
                "{:.3} s ({}) was in stacks that could not be followed to their start, so the \
                 totals of outer callers are too low by up to that much.",
                all.truncated_seconds,
                percent(all.truncated_seconds, all.program_cost())
            ));
        }
        notes.extend(all.notes.iter().cloned());
        notes
    }

    fn cpu(&self) -> String {
        let mut text = format!("{:.3} s", self.all.cpu_seconds);
        match self.all.thread_count(self.profile) {
            0 => {}
            count => text += &format!(" in {}", quantity(count as u64, "thread")),
        }
        if self.all.process_count > 1 {
            text += &format!(" of {} processes", grouped(self.all.process_count as u64));
        }
        match self.all.runs[..] {
            [run] if self.profile[run].estimated => text,
            [run] => text + &format!(", over {:.3} s", self.profile[run].wall_ns as f64 / 1e9),
            ref runs => text + &format!(", from {} runs", grouped(runs.len() as u64)),
        }
    }

    fn waiting(&self, waited: Waited) -> String {
        format!(
            "{:.3} s off the CPU: {:.3} s blocked, and {:.3} s preempted",
            waited.seconds,
            waited.blocked_seconds(),
            waited.preempted_seconds
        )
    }

    fn calls(&self) -> String {
        let Some(calls) = self.all.calls else { return "not counted".into() };
        let engines: BTreeSet<_> = self.runs().flat_map(|run| &run.engines).cloned().collect();
        let engines = match &Vec::from_iter(engines)[..] {
            several @ [_, _, ..] => format!("{} engines", several.join(" and ")),
            one => format!("{} engine", one.concat()),
        };
        let mut calls = grouped(calls);
        let mut patterns = self.all.counted.patterns.clone();
        // One that has chosen none of the profile's functions may match only some that could not be counted.
        let fruitful = BTreeSet::from_iter(
            self.profile.functions.iter().flat_map(|function| &function.chosen_by),
        );
        let has_chosen = |pattern: &String| fruitful.contains(pattern);
        if patterns.iter().any(has_chosen) {
            patterns.retain(has_chosen);
        }
        if !patterns.is_empty() {
            calls += &format!(" of the functions that match {}", patterns.join(" or "));
        }
        if self.all.misses_calls(self.profile) {
            format!("at least {calls}; some were NOT counted ({engines})")
        } else if self.all.is_estimated {
            format!("{calls}, as a gmon file has them")
        } else {
            format!("{calls}, exact ({engines})")
        }
    }

    /// The totals of the measures, and how much of the program they miss.
    fn amounts(&self) -> Option<String> {
        let main = self.all.main_measure()?;
        let totals = self.all.measures.iter().filter_map(|measure| {
            Some(format!("{} {}", grouped(measure.total?), self.profile[measure.id].unit_word()))
        });
        let totals = Vec::from_iter(totals).join(" and ");
        let mut text = if main.is_exact {
            format!("{totals}, exact")
        } else {
            format!("at least {totals}; some were NOT counted")
        };
        if self.sampled_cpu() > 0.0 && self.all.samples > 0 {
            let share = percent(main.uncounted_seconds, self.sampled_cpu());
            text += &format!("; {share} of the samples fell in code that was not counted");
        }
        Some(text)
    }

    fn sampled_cpu(&self) -> f64 {
        self.own_cpu() - self.all.unsampled_seconds
    }

    fn is_by_timers(&self) -> bool {
        self.runs().any(|run| run.sampler() == Some("timer"))
    }

    fn samples(&self) -> String {
        let rates = self.runs().map(|run| run.frequency).filter(|&rate| rate != 0);
        let rates: Vec<_> = BTreeSet::from_iter(rates).iter().map(u32::to_string).collect();
        if rates.is_empty() {
            return "none, so no function has a time".into();
        }
        let mut text = format!("{} at {} Hz", grouped(self.all.samples), rates.join(" and "));
        if self.is_by_timers() {
            text += ", by timers";
        }
        if self.all.samples == 0 {
            text += ", so no function has a CPU time";
        }
        if let Some(top) = self.all.functions.first().filter(|top| top.self_samples > 0) {
            let error = top.self_error_seconds;
            text += &format!("; sampling error ±{error:.3} s on the hottest function");
        }
        text
    }

    fn losses(&self) -> Option<String> {
        let lost = self.all.losses(self.profile);
        let mut losses = Vec::new();
        if let calls @ 1.. = lost.calls {
            losses.push(format!("{} that found no room in the tables", quantity(calls, "call")));
        }
        if self.runs().any(|run| run.calls_missing) {
            losses.push("an unknown number of calls".into());
        }
        if let Some(measure) = self.profile.measures.first()
            && self.runs().any(|run| run.amounts_missing)
        {
            losses.push(format!("an unknown number of {}", measure.noun()));
        }
        if let samples @ 1.. = lost.samples {
            losses
                .push(format!("{} that arcprof was too slow to read", quantity(samples, "sample")));
        }
        if let throttles @ 1.. = lost.throttles {
            let times = quantity(throttles, "time");
            losses.push(format!("samples, as the kernel throttled sampling {times} (lower -F)"));
        }
        (!losses.is_empty()).then(|| losses.join("; "))
    }
}

//! The parts of the text that say when something happened: the timeline, and the slowest calls.

use std::io::{self, Write};
use std::ops::Range;

use super::View;
use super::layout::Layout;
use super::names::Names;
use super::overview::write_fact;
use super::table::{Label, Table};
use super::words::{calls, grouped, latency, percent, quantity, seconds};
use crate::analysis::latency::Latency;
use crate::analysis::stretch::{Stretch, stretches};
use crate::analysis::timeline::{Activity, Timeline};
use crate::analysis::{Metric, Selection, Totals, time_of_day};
use crate::profile::printable;

const BARS: [char; 9] = ['_', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MOST_BARS: usize = 64;
/// The columns before the text of a fact.
const MARGIN: usize = 13;
/// How many functions have their slowest calls listed, unless every row is asked for.
const LISTED: usize = 3;
/// A shorter timeline says nothing.
const FEWEST_SLICES: usize = 4;
const MILLISECOND: u64 = 1_000_000;

/// How a command names the same input again.
#[derive(Default)]
pub struct Rerun {
    /// Its filters and files, each as it is typed.
    pub arguments: Vec<String>,
    /// The earliest run may be another by then, so times can't count from its start.
    pub needs_time_of_day: bool,
}

pub(super) struct Text<'a> {
    pub view: &'a View<'a>,
    pub selection: &'a Selection,
    pub totals: &'a Totals,
    pub names: &'a Names<'a>,
    pub layout: Layout,
    pub rerun: &'a Rerun,
}

fn in_seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

/// The stretches whose CPU time stands out, whatever the selection's metric.
pub(super) fn unusual(
    view: &View,
    selection: &Selection,
    totals: &Totals,
    (timeline, activity): (&Timeline, &[Activity]),
) -> Vec<Stretch> {
    if timeline.slices.len() < FEWEST_SLICES {
        return Vec::new();
    }
    let by_cpu = &Selection { metric: Metric::Cpu, ..selection.clone() };
    let of_cpu = (totals.metric != Metric::Cpu).then(|| view.totals_of(by_cpu));
    let totals = of_cpu.as_ref().unwrap_or(totals);
    stretches(view.profile, by_cpu, totals, (timeline, activity), view.inlines)
}

impl Text<'_> {
    /// The options that choose these slices. They are rounded inwards, so as to touch no others.
    fn window(&self, bounds_ns: &Range<u64>) -> String {
        let is_absolute = self.rerun.needs_time_of_day;
        let origin = if is_absolute { self.selection.origin_unix_ns(self.view.profile) } else { 0 };
        let from = origin.saturating_add(bounds_ns.start).div_ceil(MILLISECOND);
        let to = (origin.saturating_add(bounds_ns.end) / MILLISECOND).max(from + 1);
        let [from, to] = [from, to].map(|milliseconds| {
            if is_absolute {
                time_of_day(milliseconds.saturating_mul(MILLISECOND))
            } else {
                format!("{}s", milliseconds as f64 / 1e3)
            }
        });
        format!("--from {from} --to {to}")
    }

    /// A command stays on one line, however long, so that it can be copied.
    fn write_command(&self, out: &mut dyn Write, options: &str) -> io::Result<()> {
        let arguments = String::from_iter(self.rerun.arguments.iter().flat_map(|word| [" ", word]));
        writeln!(out, "{:MARGIN$}arcprof report {options}{}", "", printable(&arguments))
    }

    fn write_bars(&self, out: &mut dyn Write, line: &Timeline, all: &[Activity]) -> io::Result<()> {
        let room = self.layout.width.saturating_sub(MARGIN).clamp(8, MOST_BARS);
        let each = all.len().div_ceil(room);
        let rate = |(all, slices): (&[Activity], &[Range<u64>])| {
            let length: u64 = slices.iter().map(|slice| slice.end - slice.start).sum();
            let cpu_ns: u64 = all.iter().map(|slice| slice.cpu_ns).sum();
            // The last slice may be too short for its rate to mean much.
            cpu_ns as f64 / length.max(line.slice_ns / 2).max(1) as f64
        };
        let rates = Vec::from_iter(all.chunks(each).zip(line.slices.chunks(each)).map(rate));
        let peak = rates.iter().copied().fold(1e-9, f64::max);
        let bars =
            String::from_iter(rates.iter().map(|rate| BARS[(8.0 * rate / peak).round() as usize]));
        let length = latency(in_seconds(line.slice_ns) * each as f64);
        let gaps = line.slices.windows(2).any(|pair| pair[0].end < pair[1].start);
        let gaps = if gaps { ", without the gaps between runs" } else { "" };
        write_fact(out, self.layout.width, "Timeline", &bars)?;
        let legend =
            format!("Each bar is {length}{gaps}. The highest is {} of a CPU.", percent(peak, 1.0));
        write_fact(out, self.layout.width, "", &legend)
    }

    /// The option that chooses the thread with most of the CPU time, since idle ones wait longest.
    fn busy_thread(&self) -> String {
        let Totals { threads, cpu_seconds, .. } = self.totals;
        let busy = threads.iter().find(|row| 2.0 * row.cpu_seconds > *cpu_seconds);
        let busy = busy.filter(|_| threads.len() > 1 && !self.selection.by_thread);
        busy.map_or(String::new(), |row| format!(" --thread {}", self.view.profile[row.id].tid))
    }

    fn write_stretch(&self, out: &mut dyn Write, stretch: &Stretch) -> io::Result<()> {
        let [from, to] = [stretch.bounds_ns.start, stretch.bounds_ns.end].map(in_seconds);
        let all = if self.totals.is_focused { "the code in focus" } else { "the program" };
        let who = stretch.function.map_or(all.into(), |id| self.names.short(id, 40));
        let [inside, elsewhere] =
            [stretch.rate, stretch.rate_elsewhere].map(|rate| percent(rate, 1.0));
        let mut text = format!(
            "From {from:.1} s to {to:.1} s, {who} used {inside} of a CPU, against {elsewhere} in \
             the rest."
        );
        let mut options = self.window(&stretch.bounds_ns);
        // What is out of focus may have been running.
        let has_waited = stretch.rate < stretch.rate_elsewhere && !self.totals.is_focused;
        match (has_waited, self.totals.waited) {
            (true, Some(_)) => {
                options += &format!(" --metric wait --format tree{}", self.busy_thread())
            }
            (true, None) => text += " `record --waits` would show where it waited.",
            (false, _) => {}
        }
        write_fact(out, self.layout.width, "Unusual", &text)?;
        self.write_command(out, &options)
    }

    /// Continues the overview.
    pub fn write_timeline(&self, out: &mut dyn Write) -> io::Result<()> {
        let (profile, runs) = (self.view.profile, &self.totals.runs);
        let Some(timeline) = &Timeline::of(profile, self.selection) else {
            let text = match runs.iter().filter(|&&id| profile[id].slice_ns == 0).count() {
                _ if self.totals.is_estimated => return Ok(()),
                all if all == runs.len() => "none: an older arcprof recorded no timeline".into(),
                some => format!("none: {some} of these {} runs have no timeline", runs.len()),
            };
            return write_fact(out, self.layout.width, "Timeline", &text);
        };
        if timeline.slices.len() < FEWEST_SLICES {
            return Ok(());
        }
        let activity = &timeline.activity(profile, self.selection);
        self.write_bars(out, timeline, activity)?;
        let all = unusual(self.view, self.selection, self.totals, (timeline, activity));
        all.iter().try_for_each(|stretch| self.write_stretch(out, stretch))
    }

    fn write_slowest(&self, out: &mut dyn Write, timed: &Latency) -> io::Result<()> {
        let title = "Slowest calls of ";
        let name = self.names.short(timed.id, self.layout.width.saturating_sub(title.len()));
        self.layout.heading(out, &format!("{title}{name}"))?;
        let mut table = Table::new(["took", "began at s", "tid"], "to see it, add to this command");
        let metric = if self.totals.waited.is_some() { " --metric wall" } else { "" };
        for call in &timed.slowest {
            let tid = self.view.profile[call.thread].tid;
            let began = call.start_ns.map_or("earlier".into(), |start| seconds(in_seconds(start)));
            let (tid, thread) = match tid {
                0 => ("-".into(), String::new()),
                _ => (tid.to_string(), format!(" --thread {tid}")),
            };
            let options =
                call.slices_ns.as_ref().map(|slices| self.window(slices) + &thread + metric);
            let cells = [latency(in_seconds(call.duration_ns)), began, tid];
            table.row(cells, Label::plain(options.unwrap_or_default()));
        }
        table.write(out, Layout { width: usize::MAX, ..self.layout })
    }

    pub fn write_latency(&self, out: &mut dyn Write) -> io::Result<()> {
        let (layout, mut all) = (self.layout, Latency::of(self.view.profile, self.selection));
        if all.is_empty() {
            return Ok(());
        }
        all.sort_by(|a, b| b.longest().unwrap_or(0.0).total_cmp(&a.longest().unwrap_or(0.0)));
        let counts = self.totals.calls_by_function();
        let untimed = |timed: &Latency| timed.untimed(counts.get(&timed.id).copied());
        layout.heading(out, "Latency: wall time from entry to return")?;
        let is_exact = self.totals.is_exact(self.view.profile);
        let headings = ["timed", "untimed", "median", "90%", "99%", "longest"];
        let mut table = Table::new(headings, "function").with_optional(&[3]);
        for timed in all.iter().take(layout.top) {
            let figures = timed.figures().map(|all| all.map(latency));
            let [p50, p90, p99, longest] = figures.unwrap_or(["-"; 4].map(String::from));
            let untimed = calls(untimed(timed)) + if is_exact { "" } else { "+" };
            let cells = [grouped(timed.histogram.calls()), untimed, p50, p90, p99, longest];
            table.row(cells, self.names.label("", timed.id));
        }
        table.rest("", all.len(), layout.top);
        table.write(out, layout)?;
        if !is_exact {
            let text = "+ Calls that were not counted were not timed either, and may have been slower. The notes say why.";
            writeln!(out, "{}", textwrap::fill(text, layout.width.min(100)))?;
        }
        if let count @ 1.. = all.iter().filter_map(untimed).sum() {
            let is_uneven = self.totals.is_timed_unevenly(self.view.profile);
            let text = format!(
                "Counted and not timed: {}. Such a call {}ended in an exception or a jump, or had \
                 not returned by the end.",
                quantity(count, "call"),
                if is_uneven { "was in a run that did not time its function, " } else { "" }
            );
            writeln!(out, "{}", textwrap::fill(&text, layout.width.min(100)))?;
        }
        let listed = if layout.top == usize::MAX { usize::MAX } else { LISTED.min(layout.top) };
        let mut listed = all.iter().filter(|timed| !timed.slowest.is_empty()).take(listed);
        listed.try_for_each(|timed| self.write_slowest(out, timed))
    }
}

//! Cutting a profile down to a part of its time.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, bail, ensure};

use super::{Selection, slices};
use crate::profile::{Profile, Run, Series};

const NO_TIMELINE: &str = "no timeline, so --from and --to cannot choose a part of it\n  A gmon \
                           file has none, and neither has a profile from an older arcprof.";

/// The part of a recording that a profile has been cut down to.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    /// The start of the earliest run, before the cut. Times count from here.
    pub origin_unix_ns: u64,
    /// From the start of the first slice that was kept to the end of the last.
    pub bounds_ns: Range<u64>,
    /// How many slices were kept, if they are all of one run.
    slices: Option<u64>,
    lengths_ns: BTreeSet<u64>,
    /// How late the counters were read at its edges.
    late_ns: u64,
}

/// A time of day to the millisecond, as `--from` takes it.
pub fn time_of_day(unix_ns: u64) -> String {
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_nanos(unix_ns)).to_string()
}

fn seconds(nanoseconds: u64) -> String {
    format!("{:.3} s", nanoseconds as f64 / 1e9)
}

impl Window {
    /// Says which slices were used.
    pub fn note(&self) -> String {
        let Range { start, end } = self.bounds_ns;
        let lengths =
            Vec::from_iter(self.lengths_ns.iter().map(|&length| seconds(length))).join(" and ");
        let which = match self.slices {
            Some(1) => format!("1 slice of {lengths}"),
            Some(count) => format!("{count} slices of {lengths}"),
            None => {
                let [first, last] =
                    [start, end].map(|edge| time_of_day(self.origin_unix_ns + edge));
                format!("slices of {lengths}, from {first} to {last}")
            }
        };
        let mut note = format!(
            "Only {} to {} of the recording is here: {which}.",
            seconds(start),
            seconds(end)
        );
        if self.late_ns > 0 {
            note += &format!(
                " At an edge of it the counters were read {} late, so the calls of that time are \
                 before the edge.",
                seconds(self.late_ns)
            );
        }
        note
    }
}

/// Cuts profiles down to the slices that overlap a window of time.
pub struct WindowFilter {
    from: Option<u64>,
    to: Option<u64>,
    /// The times of day that the runs covered, and that the kept slices cover.
    seen: Option<Range<u64>>,
    kept: Option<Range<u64>>,
    runs_seen: usize,
    slices_kept: u64,
    lengths_ns: BTreeSet<u64>,
    late_ns: u64,
    has_seen_timeline: bool,
    has_passed_over: bool,
}

fn widen(hull: &mut Option<Range<u64>>, span: Range<u64>) {
    let old = hull.take().unwrap_or(span.clone());
    *hull = Some(old.start.min(span.start)..old.end.max(span.end));
}

impl WindowFilter {
    /// The bounds are in nanoseconds since 1970.
    pub fn new(from: Option<u64>, to: Option<u64>) -> WindowFilter {
        WindowFilter {
            from,
            to,
            seen: None,
            kept: None,
            runs_seen: 0,
            slices_kept: 0,
            lengths_ns: BTreeSet::new(),
            late_ns: 0,
            has_seen_timeline: false,
            has_passed_over: false,
        }
    }

    /// For runs in this span of time that are known to be outside the window, and have not been read.
    pub fn pass_over(&mut self, span: Range<u64>) {
        widen(&mut self.seen, span);
        (self.has_seen_timeline, self.has_passed_over) = (true, true);
    }

    fn wanted(&self) -> Range<u64> {
        self.from.unwrap_or(0)..self.to.unwrap_or(u64::MAX)
    }

    /// The part of the profile that is in the window, if there is any. Each run then starts with
    /// its first slice that is left. Threads stay, even those that did nothing in the window.
    pub fn pass(&mut self, mut profile: Profile) -> Result<Option<Profile>> {
        profile.runs.iter().for_each(|run| widen(&mut self.seen, run.lifetime()));
        self.runs_seen += profile.runs.len();
        self.has_seen_timeline |= profile.runs.iter().any(|run| run.slice_ns > 0);
        let wanted = self.wanted();
        let has_both = self.from.is_some() && self.to.is_some();
        ensure!(!has_both || !wanted.is_empty(), "--from is not before --to");
        // A gmon file does not say when its program ran.
        profile.retain_runs(|run| {
            run.estimated || run.started_unix_ns < wanted.end && wanted.start < run.lifetime().end
        });
        if let Some(run) = profile.runs.iter().find(|run| run.slice_ns == 0) {
            bail!("the recording of {} has {NO_TIMELINE}", run.command.join(" "));
        }
        let slices = |run: &Run| {
            let [from, to] =
                [wanted.start, wanted.end].map(|edge| edge.saturating_sub(run.started_unix_ns));
            from / run.slice_ns..to.div_ceil(run.slice_ns).min(run.slices())
        };
        let kept = Vec::from_iter(profile.runs.iter().map(slices));
        for (run, kept) in profile.runs.iter_mut().zip(&kept) {
            let edges = run
                .late_readings
                .iter()
                .filter(|(slice, _)| [kept.start, kept.end].contains(slice));
            self.late_ns = edges.fold(self.late_ns, |most, (_, late)| most.max(late));
            cut(&mut run.late_readings, kept);
        }
        keep_slices(&mut profile, &kept);
        if let Some(measure) = profile.measures.first().filter(|_| !profile.amounts.is_empty()) {
            let note =
                format!("Counts of {} are not kept by time, so none are shown.", measure.noun());
            profile.add_notes(&[note]);
        }
        profile.forget_amounts();
        for run in &profile.runs {
            widen(&mut self.kept, run.lifetime());
            self.slices_kept += run.slices();
            self.lengths_ns.insert(run.slice_ns);
        }
        Ok((!profile.runs.is_empty()).then_some(profile))
    }

    /// Fails if nothing was in the window.
    pub fn finish(self) -> Result<Window> {
        ensure!(self.has_seen_timeline, "the recording has {NO_TIMELINE}");
        let (wanted, seen) = (self.wanted(), self.seen.unwrap_or_default());
        let Some(kept) = self.kept else {
            let is_between = wanted.start < seen.end && seen.start < wanted.end;
            bail!(
                "the window that --from and --to give is {}\n  The recording lasts {}, from {} to \
                 {}.",
                if is_between { "between two runs" } else { "outside the recording" },
                seconds(seen.end - seen.start),
                time_of_day(seen.start),
                time_of_day(seen.end)
            );
        };
        Ok(Window {
            origin_unix_ns: seen.start,
            bounds_ns: kept.start - seen.start..kept.end - seen.start,
            slices: (self.runs_seen == 1 && !self.has_passed_over).then_some(self.slices_kept),
            lengths_ns: self.lengths_ns,
            late_ns: self.late_ns,
        })
    }
}

fn sum_within(amounts: impl Iterator<Item = (u64, u64)>, kept: &Range<u64>) -> u64 {
    amounts.filter(|(slice, _)| kept.contains(slice)).map(|(_, amount)| amount).sum()
}

/// Keeps these slices of a series, numbered from the first of them, and returns their sum.
fn cut(series: &mut Series, kept: &Range<u64>) -> u64 {
    let within = series.iter().filter(|(slice, _)| kept.contains(slice));
    *series = within.map(|(slice, amount)| (slice - kept.start, amount)).collect();
    series.iter().map(|(_, amount)| amount).sum()
}

/// `kept` has the slices of each run, and at least one.
fn keep_slices(profile: &mut Profile, kept: &[Range<u64>]) {
    let runs =
        Vec::from_iter(profile.threads.iter().map(|thread| profile[thread.process].run.index()));
    let mut cpu_ns = vec![0; runs.len()];
    slices::cpu(profile, &Selection::default(), |thread, slice, nanoseconds| {
        if kept[runs[thread.index()]].contains(&slice) {
            cpu_ns[thread.index()] += nanoseconds;
        }
    });
    for ((thread, cpu_ns), &run) in profile.threads.iter_mut().zip(cpu_ns).zip(&runs) {
        (thread.cpu_ns, thread.paused_ns) = (cpu_ns, cut(&mut thread.paused, &kept[run]));
    }
    profile.arcs.retain_mut(|arc| {
        arc.count = cut(&mut arc.slices, &kept[runs[arc.thread.index()]]);
        arc.count > 0
    });
    profile.stacks.retain_mut(|stack| {
        let kept = &kept[runs[stack.thread.index()]];
        stack.nanoseconds = sum_within(slices::sampled(stack), kept);
        stack.samples = cut(&mut stack.slices, kept);
        stack.samples > 0
    });
    profile.waits.retain_mut(|wait| {
        let left = cut(&mut wait.slices, &kept[runs[wait.thread.index()]]);
        let samples = u128::from(wait.samples) * u128::from(left);
        wait.samples = samples.div_ceil(wait.nanoseconds.max(1).into()) as u64;
        wait.nanoseconds = left;
        left > 0
    });
    // An empty row stays, to say that the function was timed.
    for timing in &mut profile.timings {
        let kept = &kept[runs[timing.thread.index()]];
        if kept.contains(&timing.slice.into()) {
            timing.slice -= kept.start as u32;
        } else {
            timing.slice = 0;
            timing.durations = Default::default();
        }
    }
    profile.slow_calls.retain_mut(|call| {
        let at = runs[call.thread.index()];
        let (run, kept) = (&profile.runs[at], &kept[at]);
        let returned = ((call.start_ns + call.duration_ns) / run.slice_ns).min(run.slices() - 1);
        call.start_ns = call.start_ns.saturating_sub(kept.start * run.slice_ns);
        kept.contains(&returned)
    });
    for (run, kept) in profile.runs.iter_mut().zip(kept) {
        run.other_cpu_ns = sum_within(slices::evenly(run, run.other_cpu_ns), kept);
        let (start, end) = (kept.start * run.slice_ns, slices::bounds(run, kept.end - 1).end);
        (run.started_unix_ns, run.wall_ns) = (run.started_unix_ns + start, end - start);
    }
}

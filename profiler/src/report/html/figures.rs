//! What the page shows for one set of threads. Long tables have tuples for rows, to stay small.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::analysis::lines::{LineTotals, Site, lines};
use crate::analysis::tree::tree;
use crate::analysis::{ArcTotals, Outline, Selection, ThreadTotals, Totals, sampling_error};
use crate::profile::{FunctionId, ModuleId, Profile, SourceId, printable};
use crate::report::layout::Layout;
use crate::report::listing::{Passage, passages};
use crate::report::source::Sources;
use crate::report::{View, overview};

/// Source is shown for so many functions by their own time, and as many by their total.
const LISTED: usize = 1000;
/// The most measured lines of one function.
const LINES: usize = 2000;
const CONTEXT: u32 = 8;
/// More functions make no picture, whatever was asked for.
const NODES: usize = 100;
const THREADS: usize = 200;
const LEAST_BRANCH: f64 = 0.00002;
const FILTERED: &str = "A filter chose the functions on this page. Others may be hotter.";

/// To the microsecond.
struct Seconds(f64);

impl Serialize for Seconds {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_f64((self.0 * 1e6).round() / 1e6)
    }
}

/// A string where JavaScript's numbers would not be exact.
struct Count(Option<u64>);

impl Serialize for Count {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Some(count) if count >> f64::MANTISSA_DIGITS != 0 => to.collect_str(&count),
            count => count.serialize(to),
        }
    }
}

type ArcRow = (u32, u32, Seconds, Count);

fn arc_row(arc: &ArcTotals) -> ArcRow {
    (arc.caller.0, arc.callee.0, Seconds(arc.seconds), Count(arc.calls))
}

/// The source text that the listings of every set of threads share.
pub struct Excerpts<'a> {
    sources: Sources<'a>,
    files: IndexMap<(SourceId, ModuleId), Excerpt>,
}

#[derive(Serialize)]
pub struct Excerpt {
    path: String,
    lines: BTreeMap<u32, String>,
}

impl<'a> Excerpts<'a> {
    pub fn new(sources: Sources<'a>) -> Self {
        Excerpts { sources, files: IndexMap::new() }
    }

    pub fn files(&self) -> Vec<&Excerpt> {
        self.files.values().collect()
    }

    fn add(&mut self, passage: &Passage, module: ModuleId) -> Value {
        let entry = self.files.entry((passage.source, module));
        let (index, spans) = (entry.index(), passage.spans(CONTEXT));
        let empty = || Excerpt { path: printable(&passage.file.path), lines: BTreeMap::new() };
        let lines = &mut entry.or_insert_with(empty).lines;
        let numbers = spans.iter().cloned().flatten();
        lines.extend(numbers.filter_map(|number| Some((number, passage.file.line(number)?))));
        let site = |it: &Site| {
            (it.callee.0, it.through.map(|id| id.0), Seconds(it.seconds), Count(it.calls))
        };
        let row = |row: &LineTotals| {
            let sites = Vec::from_iter(row.sites.iter().map(site));
            (row.line.number, Seconds(row.self_seconds), Seconds(row.total_seconds), sites)
        };
        json!({
            "id": passage.function.0,
            "file": index,
            "warning": passage.warning(),
            "spans": Vec::from_iter(spans.iter().map(|span| (span.start(), span.end()))),
            "lines": Vec::from_iter(passage.lines.iter().map(row)),
        })
    }

    fn listing(
        &mut self,
        profile: &Profile,
        id: FunctionId,
        mut lines: Vec<LineTotals>,
        room: usize,
    ) -> Value {
        let left_out = lines.len().saturating_sub(room);
        if left_out > 0 {
            let calls = |row: &LineTotals| row.sites.iter().filter_map(|site| site.calls).max();
            lines.sort_by_key(|row| (row.total_seconds.to_bits(), calls(row)));
            lines.drain(..left_out);
            lines.sort_by_key(LineTotals::place);
        }
        let passages = passages(profile, &mut self.sources, id, &lines);
        let passages: Vec<_> = passages.iter().map(|it| self.add(it, profile[id].module)).collect();
        json!({"passages": passages, "moreLines": left_out})
    }
}

#[derive(Serialize)]
pub struct Figures {
    summary: Value,
    functions: Vec<(u32, Seconds, Seconds, Count, Seconds)>,
    arcs: Vec<ArcRow>,
    flame: (Seconds, Vec<(Option<u32>, usize, Seconds)>),
    graph: Value,
    listings: BTreeMap<u32, Value>,
}

fn summary(profile: &Profile, totals: &Totals) -> Value {
    let thread = |row: &ThreadTotals| {
        let thread = &profile[row.id];
        let process = &profile[thread.process];
        json!({
            "name": printable(&thread.name),
            "process": printable(&process.name),
            "pid": process.pid,
            "tid": thread.tid,
            "cpu": Seconds(row.cpu_seconds),
            "calls": Count(row.calls),
        })
    };
    let facts =
        overview::facts(profile, totals).into_iter().map(|(it, text)| (it, printable(&text)));
    let mut warnings = overview::warnings(profile, totals);
    warnings.extend(totals.is_filtered.then(|| FILTERED.into()));
    json!({
        "cpu": totals.cpu_seconds,
        "overhead": Seconds(totals.overhead_seconds),
        "unsampled": Seconds(totals.unsampled_seconds),
        "hidden": Seconds(totals.hidden_seconds),
        "samples": totals.samples,
        "calls": Count(totals.calls),
        "isExact": totals.is_exact(profile),
        "missesCalls": totals.misses_calls(profile),
        "isEstimated": totals.is_estimated,
        "facts": Vec::from_iter(facts),
        "warnings": Vec::from_iter(warnings.iter().map(|warning| printable(warning))),
        "threads": Vec::from_iter(totals.threads.iter().take(THREADS).map(thread)),
        "moreThreads": totals.threads.len().saturating_sub(THREADS),
    })
}

fn graph(outline: Outline) -> Value {
    json!({
        "functions": Vec::from_iter(outline.functions.keys().map(|id| id.0)),
        "arcs": Vec::from_iter(outline.arcs.into_iter().map(arc_row)),
        "detours": Vec::from_iter(outline.detours.iter().map(|(from, to)| (from.0, to.0))),
    })
}

/// The `count` functions with the most time of their own, and those with the most in all.
fn listed(totals: &Totals, count: usize) -> Vec<FunctionId> {
    let mut by_total: Vec<_> = totals.functions.iter().collect();
    by_total.sort_by(|a, b| b.total_seconds.total_cmp(&a.total_seconds));
    let rows = totals.functions.iter().take(count).chain(by_total.into_iter().take(count));
    let mut ids: Vec<_> = rows.map(|row| row.id).collect();
    ids.sort();
    ids.dedup();
    ids
}

impl Figures {
    pub fn of(view: &View, selection: &Selection, excerpts: &mut Excerpts, layout: Layout) -> Self {
        let (profile, totals) = (view.profile, &view.totals_of(selection));
        let limit = |usual: usize| if layout.top == usize::MAX { usize::MAX } else { usual };
        let listed = listed(totals, limit(LISTED));
        let mut lines = lines(profile, selection, totals, &listed);
        let listing = |id: FunctionId| {
            (
                id.0,
                excerpts.listing(profile, id, lines.remove(&id).unwrap_or_default(), limit(LINES)),
            )
        };
        let functions = totals.functions.iter().map(|row| {
            let error = Seconds(sampling_error(row.self_seconds, row.self_samples));
            (
                row.id.0,
                Seconds(row.self_seconds),
                Seconds(row.total_seconds),
                Count(row.calls),
                error,
            )
        });
        let (seconds, branches) = tree(profile, selection, view.inlines, LEAST_BRANCH);
        let branches = branches
            .iter()
            .map(|it| (it.step.function().map(|id| id.0), it.depth, Seconds(it.seconds)));
        Figures {
            summary: summary(profile, totals),
            functions: functions.collect(),
            arcs: totals.arcs.iter().map(arc_row).collect(),
            flame: (Seconds(seconds), branches.collect()),
            graph: graph(Outline::of(profile, totals, layout.top.min(NODES))),
            listings: listed.into_iter().map(listing).collect(),
        }
    }
}

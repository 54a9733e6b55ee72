//! The report as one page that needs nothing else.
//!
//! It holds the stacks and calls themselves, since a window, a metric, a thread, a focus and hiding
//! combine freely. Its scripts, in `../web`, add them up. `data.js` has the types of what they get.

mod amounts;
mod excerpts;
mod functions;
pub(super) mod labels;
mod listings;
mod measurements;
mod mine;
mod scopes;
mod series;
mod summary;
mod tracks;
mod weights;

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use amounts::Uncounted;
use askama::Template;
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use measurements::Measurements;
use serde::Serialize;
use serde_json::{Map, Value, json};
use tracks::{Track, Tracks};

use super::View;
use super::layout::Layout;
use super::source::Sources;
use super::words::abridge;
use crate::analysis::tree::Step;
use crate::analysis::{HIDDEN, Selection, TailCalls, cold_parts};
use crate::profile::{Block, Frame, Run, printable, signal_name};

/// The most processes, or threads, or names of either, or regions, to choose from.
const CHOICES: usize = 100;
/// The most measured lines whose text is in the page.
const LINES: usize = 20_000;
/// The most bytes of machine code whose instructions are in the page.
const CODE: usize = 128 << 10;
/// With more amounts by slice than this, slices are joined, but not to fewer than `FEWEST_SLICES`.
const ENTRIES: usize = 2_000_000;
const FEWEST_SLICES: usize = 24;
/// More functions make no picture, whatever was asked for.
const NODES: usize = 100;
const RUNS: usize = 100;

macro_rules! modules {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../web/", $name, ".js")))),*]
    };
}

const MODULES: [(&str, &str); 34] = modules![
    "amounts", "assembly", "bars", "choices", "clock", "data", "detail", "dom", "figures", "flame",
    "graph", "grid", "hiding", "lanes", "latency", "layers", "ledger", "lines", "lists", "main",
    "metrics", "names", "outline", "regions", "run", "shares", "source", "stall", "state", "tiles",
    "timeline", "tree", "unlisted", "words"
];
const STYLES: [&str; 4] = [
    include_str!("../web/page.css"),
    include_str!("../web/tables.css"),
    include_str!("../web/pictures.css"),
    include_str!("../web/time.css"),
];

#[derive(Template)]
#[template(path = "page.html")]
struct Page {
    title: String,
    imports: String,
    profile: String,
    measured: String,
}

/// The part of the page that is text, and can be searched as such.
#[derive(Serialize)]
struct Described {
    names: Vec<functions::Function>,
    files: Vec<excerpts::File>,
    #[serde(flatten)]
    rest: Value,
}

/// The part that is nearly all numbers, and is compressed.
#[derive(Serialize)]
struct Measured {
    locations: Vec<excerpts::LocationRow>,
    /// Each one's location, and its caller or -1.
    frames: Vec<(u32, i64)>,
    tracks: Vec<Track>,
    scopes: Vec<summary::Summary>,
    /// The locations of each.
    blocks: Vec<Vec<u32>>,
    amounts: Vec<amounts::Amounts>,
    uncounted: Vec<Vec<u32>>,
    listings: BTreeMap<u32, listings::Listing>,
    #[serde(flatten)]
    measurements: Measurements,
}

fn compressed(value: &impl Serialize) -> io::Result<String> {
    let mut out = BufWriter::new(GzEncoder::new(Vec::new(), Compression::new(3)));
    serde_json::to_writer(&mut out, value)?;
    Ok(BASE64_STANDARD.encode(out.into_inner()?.finish()?))
}

/// JSON that can't end the `script` element that it is in.
fn embedded(value: &impl Serialize) -> io::Result<String> {
    Ok(serde_json::to_string(value)?.replace('<', "\\u003c"))
}

/// The import map that lets the scripts be modules, and still be inside the page.
fn imports() -> io::Result<String> {
    let mut imports = Map::new();
    for (name, code) in MODULES {
        let code = BASE64_STANDARD.encode(code);
        imports.insert(
            format!("#{name}"),
            format!("data:text/javascript;charset=utf-8;base64,{code}").into(),
        );
    }
    embedded(&json!({"imports": imports}))
}

fn describe_run(run: &Run) -> Value {
    json!({
        "command": printable(&run.command.join(" ")),
        "host": printable(&run.host),
        "started": run.started_unix_ns / 1_000_000,
        "wall": run.wall_ns as f64 / 1e9,
        "status": run.exit_status,
        "signal": run.signal.map(signal_name),
    })
}

fn describe_tail_calls(TailCalls { arcs, functions, uncounted }: &TailCalls) -> Value {
    json!({
        "arcs": Vec::from_iter(arcs.iter().map(|(caller, callee)| (caller.0, callee.0))),
        "functions": Vec::from_iter(functions.iter().map(|id| id.0)),
        "uncounted": Vec::from_iter(uncounted.iter().map(|id| id.0)),
    })
}

pub fn write(
    out: &mut dyn Write,
    view: &View,
    mut sources: Sources,
    layout: Layout,
    tail_calls: &TailCalls,
) -> io::Result<()> {
    // The page only starts with the metric, and what it is told must hold for all of them.
    let first_metric = view.selection.metric;
    let selection = Selection { metric: first_metric.time(), ..view.selection.clone() };
    let view = &View { selection, ..*view };
    let View { profile, selection, .. } = view;
    let limit = |usual: usize| if layout.top == usize::MAX { usize::MAX } else { usual };
    let (scopes, possible) = scopes::of(view, limit(CHOICES));
    let totals = view.totals();
    let tracks = Tracks::new(profile, &scopes, &totals);
    let mut uncounted = Uncounted::default();
    let mut summaries = vec![summary::of(view, &scopes[0], &totals, &tracks, &mut uncounted)];
    for scope in &scopes[1..] {
        let totals = view.totals_of(&scope.selection);
        summaries.push(summary::of(view, scope, &totals, &tracks, &mut uncounted));
    }
    let measurements = Measurements::of(view, &totals, &tracks, limit(ENTRIES));
    let weights = weights::of(view);
    let (locations, files) = excerpts::of(view, &weights, &mut sources, limit(LINES));
    let (regions, more_regions) = amounts::regions(view, &totals, limit(CHOICES));

    let names = functions::functions(view, layout.width);
    let rest = json!({
        "modules": functions::modules(profile),
        "runs": Vec::from_iter(profile.runs.iter().take(RUNS).map(describe_run)),
        "moreRuns": profile.runs.len().saturating_sub(RUNS),
        "moreScopes": possible - scopes.len(),
        "truncated": Step::Truncated.name(profile),
        "hiddenCode": names.iter().position(|row| row.name == HIDDEN),
        "isFocused": totals.is_focused,
        "isWindow": view.selection.window.is_some(),
        "metric": printable(first_metric.name(profile)),
        "measures": amounts::measures(profile, &totals),
        "regions": regions,
        "moreRegions": more_regions,
        "hasWaits": selection.has_waits(profile),
        "hasSampler": profile.runs.iter().any(|run| run.frequency > 0),
        "inlines": view.inlines,
        "isFiltered": totals.is_filtered,
        "started": selection.origin_unix_ns(profile) as f64 / 1e9,
        "slices": measurements.slices,
        "stretches": summary::unusual_stretches(view, &totals),
        "coldParts": Vec::from_iter(cold_parts(profile).iter().map(|call| [call.caller, call.callee])),
        "tailCalls": describe_tail_calls(tail_calls),
        "nodes": layout.top.min(NODES),
        "context": excerpts::CONTEXT,
    });
    let described = Described { names, files, rest };
    let frame = |frame: &Frame| (frame.location.0, frame.caller.map_or(-1, |id| id.0.into()));
    let block = |block: &Block| block.locations.iter().map(|id| id.0).collect();
    let measured = Measured {
        locations,
        frames: profile.frames.iter().map(frame).collect(),
        blocks: profile.blocks.iter().map(block).collect(),
        amounts: amounts::amounts(view, &tracks),
        uncounted: uncounted.0.into_iter().collect(),
        listings: listings::of(view, &weights, &mut sources, limit(CODE)),
        tracks: tracks.rows,
        scopes: summaries,
        measurements,
    };
    Page {
        title: abridge(&view.command(), 200),
        imports: imports()?,
        profile: embedded(&described)?,
        measured: compressed(&measured)?,
    }
    .write_into(out)
}

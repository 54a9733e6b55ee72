//! The report as one page that needs nothing else.
//!
//! It holds the stacks and calls themselves, since a window, a metric, a thread, a focus and hiding
//! combine freely. Its scripts, in `../web`, add them up. `data.js` has the types of what they get.

mod excerpts;
pub(super) mod labels;
mod measurements;
mod mine;
mod scopes;
mod series;
mod summary;
mod tracks;

use std::io::{self, BufWriter, Write};

use askama::Template;
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use labels::Labels;
use measurements::Measurements;
use serde::Serialize;
use serde_json::{Map, Value, json};
use tracks::{Track, Tracks};

use super::View;
use super::layout::Layout;
use super::source::Sources;
use super::words::abridge;
use crate::analysis::tree::Step;
use crate::analysis::{HIDDEN, TailCalls};
use crate::profile::{FunctionId, Module, Profile, Run, printable, signal_name};

/// The most processes, or threads, or names of either, to choose from.
const CHOICES: usize = 100;
/// The most measured lines whose text is in the page.
const LINES: usize = 20_000;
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

const MODULES: [(&str, &str); 27] = modules![
    "bars", "choices", "clock", "data", "detail", "dom", "figures", "flame", "graph", "grid",
    "hiding", "lanes", "latency", "layers", "lines", "lists", "main", "names", "outline", "run",
    "source", "stall", "state", "timeline", "tree", "unlisted", "words"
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
    names: Vec<NameRow>,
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
    scopes: Vec<Value>,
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
        let Ok(code) = askama::filters::urlencode_strict(code);
        imports.insert(
            format!("#{name}"),
            format!("data:text/javascript;charset=utf-8,{code}").into(),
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

fn describe_modules(profile: &Profile) -> Vec<Value> {
    let programs = mine::programs(profile);
    let describe = |(index, module): (usize, &Module)| {
        json!({
            "path": printable(&module.path),
            "build": module.build(),
            "own": module.instrumented,
            "isProgram": programs.contains(&index),
        })
    };
    profile.modules.iter().enumerate().map(describe).collect()
}

fn describe_tail_calls(view: &View) -> Value {
    let TailCalls { arcs, functions } = TailCalls::of(view.profile, view.inlines);
    json!({
        "arcs": Vec::from_iter(arcs.iter().map(|(caller, callee)| (caller.0, callee.0))),
        "functions": Vec::from_iter(functions.iter().map(|id| id.0)),
    })
}

/// A function's name, its label and its symbol where those differ, its qualifier, module and flags, and
/// the names and symbols of its aliases.
type NameRow = (String, String, String, String, u32, u8, Vec<String>);

/// They end with the stand-in for hidden code.
fn describe_functions(view: &View, layout: Layout) -> Vec<NameRow> {
    let View { profile, selection, .. } = view;
    let (labels, mine) = (Labels::new(profile, layout.width), mine::of(profile));
    let bits =
        |flags: [bool; 4]| flags.into_iter().zip(0..).map(|(it, bit)| u8::from(it) << bit).sum();
    let describe = |id: FunctionId| {
        let (function, name) = (&profile[id], printable(&profile[id].name));
        let unless_same = |other: String| if other == name { String::new() } else { other };
        let (label, symbol) =
            (unless_same(labels.of(id)), unless_same(printable(&function.symbol)));
        let is_focus = selection.focus.as_ref().is_some_and(|focus| focus[id.index()]);
        let flags = bits([function.instrumented, selection.shows(id), mine[id.index()], is_focus]);
        let aliases = function.aliases.iter().flat_map(|alias| [&alias.name, &alias.symbol]);
        let mut aliases = Vec::from_iter(aliases.map(|text| printable(text)));
        aliases.dedup();
        (
            name,
            label,
            symbol,
            printable(&labels.names.qualifier(id)),
            function.module.0,
            flags,
            aliases,
        )
    };
    let flags = bits([false, selection.functions.is_none(), true, false]);
    let stand_in =
        (HIDDEN.into(), String::new(), String::new(), String::new(), 0, flags, Vec::new());
    (0..profile.functions.len()).map(FunctionId::at).map(describe).chain([stand_in]).collect()
}

pub fn write(
    out: &mut dyn Write,
    view: &View,
    mut sources: Sources,
    layout: Layout,
) -> io::Result<()> {
    let View { profile, selection, .. } = view;
    let limit = |usual: usize| if layout.top == usize::MAX { usize::MAX } else { usual };
    let (scopes, possible) = scopes::of(view, limit(CHOICES));
    let totals = view.totals();
    let tracks = Tracks::new(profile, &scopes, &totals);
    let mut summaries = vec![summary::of(view, &scopes[0], &totals, &tracks)];
    for scope in &scopes[1..] {
        summaries.push(summary::of(view, scope, &view.totals_of(&scope.selection), &tracks));
    }
    let measurements = Measurements::of(view, &totals, &tracks, limit(ENTRIES));
    let (locations, files) = excerpts::of(view, &mut sources, limit(LINES));

    let names = describe_functions(view, layout);
    let rest = json!({
        "modules": describe_modules(profile),
        "runs": Vec::from_iter(profile.runs.iter().take(RUNS).map(describe_run)),
        "moreRuns": profile.runs.len().saturating_sub(RUNS),
        "moreScopes": possible - scopes.len(),
        "truncated": Step::Truncated.name(profile),
        "hiddenCode": names.iter().position(|row| row.0 == HIDDEN),
        "isFocused": totals.is_focused,
        "isWindow": view.selection.window.is_some(),
        "metric": selection.metric.name(profile),
        "hasWaits": selection.has_waits(profile),
        "hasSampler": profile.runs.iter().any(|run| run.frequency > 0),
        "inlines": view.inlines,
        "isFiltered": totals.is_filtered,
        "started": selection.origin_unix_ns(profile) as f64 / 1e9,
        "slices": measurements.slices,
        "stretches": summary::unusual_stretches(view, &totals),
        "tailCalls": describe_tail_calls(view),
        "nodes": layout.top.min(NODES),
        "context": excerpts::CONTEXT,
    });
    let described = Described { names, files, rest };
    let frames =
        profile.frames.iter().map(|it| (it.location.0, it.caller.map_or(-1, |id| id.0.into())));
    let measured = Measured {
        locations,
        frames: frames.collect(),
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

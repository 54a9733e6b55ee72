//! The flame graph, as an SVG file that zooms and searches when a browser shows it.

use std::io::{self, Write};

use askama::Template;

use super::html::labels::Labels;
use super::layout::Layout;
use super::unit::Unit;
use super::words::{abridge, marked, percent, seconds, shorten};
use super::{View, overview};
use crate::analysis::tree::{Branch, Step, tree};
use crate::profile::printable;

/// A tenth of a pixel on a large screen. Zooming can still bring such a bar into view.
const LEAST_SHARE: f64 = 0.00005;
/// In pixels: the picture's width where no script runs, and that of a character of a label.
const WIDTH: f64 = 1200.0;
const CHARACTER: f64 = 6.7;
/// The part of a bar that its label can't use.
const PADDING: f64 = 7.0;
/// A label that would be shorter says nothing.
const SHORTEST_LABEL: usize = 4;
/// Heights, in pixels.
const ROW: usize = 18;
const HEADING: usize = 36;
const CONTROLS: usize = 30;
const CYCLES: &str = "A cycle that several functions call stands by itself, since counts can't say which it \
                      worked for. So its callers are narrower here than their totals in the report.";

#[derive(Template)]
#[template(path = "flamegraph.svg", escape = "html")]
struct Picture {
    title: String,
    notes: Vec<String>,
    /// How many warnings those lines hold.
    warnings: usize,
    height: usize,
    bars: Vec<Bar>,
    /// The cost of all the bars, its unit, and what marks it as an estimate.
    cost: f64,
    unit: String,
    mark: &'static str,
    script: String,
}

struct Bar {
    /// In percent of the whole width.
    left: f64,
    width: f64,
    top: usize,
    /// What it shows when it is wide, and as much of that as it has room for.
    label: String,
    text: String,
    name: String,
    figures: String,
    class: String,
}

/// A bar before it has its place. `kind` is a class of the style sheet.
struct Slice {
    depth: usize,
    cost: f64,
    name: String,
    label: String,
    kind: &'static str,
    is_outermost_cycle: bool,
}

/// The whole, and then each branch before its children.
fn slices(view: &View, least_share: f64, width: usize) -> Vec<Slice> {
    let (profile, labels) = (view.profile, Labels::new(view.profile, width));
    let is_split = view.split.is_some();
    let slice = |Branch { step, depth, cost }| {
        let function = step.function();
        let name =
            function.map_or(step.name(profile), |id| labels.names.label("", id).fit(usize::MAX));
        let label = function.map_or(printable(&name), |id| labels.of(id));
        let kind = match function.map(|id| profile[profile[id].module].instrumented) {
            Some(true) => "own",
            Some(false) => "other",
            None => "frame",
        };
        let is_outermost_cycle = depth == 0 && matches!(step, Step::Cycle { .. });
        let depth = depth + 1 + usize::from(is_split);
        Slice { depth, cost, name, label, kind, is_outermost_cycle }
    };
    let frame = |depth, cost, name: String| Slice {
        depth,
        cost,
        label: printable(&name),
        name,
        kind: "frame",
        is_outermost_cycle: false,
    };
    let mut slices = vec![frame(0, 0.0, "all".into())];
    for (name, part) in view.sections() {
        let (cost, branches) = tree(profile, &part, view.inlines, least_share);
        slices[0].cost += cost;
        slices.extend(is_split.then(|| frame(1, cost, name)));
        slices.extend(branches.into_iter().map(slice));
    }
    slices.retain(|slice| slice.cost > 0.0);
    slices
}

/// As much of a label as has room, for the viewers that run no script.
fn fit(label: &str, room: usize) -> String {
    let (name, number) = label.split_at(label.rfind(" #").unwrap_or(label.len()));
    match room.saturating_sub(number.len()) {
        ..SHORTEST_LABEL => String::new(),
        room => shorten(name, room) + number,
    }
}

/// Browsers run no modules in SVG, so its two become one script.
fn script() -> String {
    let lines = [include_str!("web/names.js"), include_str!("web/flamegraph.js")].map(str::lines);
    let kept = lines.into_iter().flatten().filter(|line| !line.starts_with("import "));
    kept.flat_map(|line| [line.trim_start_matches("export "), "\n"]).collect()
}

pub fn write(out: &mut dyn Write, view: &View, layout: Layout) -> io::Result<()> {
    let totals = view.totals();
    let unit = Unit::of(view.profile, totals.metric);
    let slices =
        slices(view, if layout.top == usize::MAX { 0.0 } else { LEAST_SHARE }, layout.width);
    let whole = slices.first().map_or(0.0, |all| all.cost);
    let overhead = match totals.overhead_seconds > 0.0 && totals.metric.has_cpu() {
        true => format!(". Counting took {} s more", seconds(totals.overhead_seconds)),
        false => String::new(),
    };
    let summary = match slices.is_empty() {
        true => "No sample was taken here, so there is nothing to draw.".into(),
        false => format!(
            "{} in these stacks, of the program's {}{overhead}. Callers are below. Click a \
             bar to zoom.",
            unit.amount(whole),
            unit.amount_of(totals.program_cost(), &totals.metric.noun(view.profile))
        ),
    };
    let warned = overview::warnings(view.profile, &totals);
    let cycles = slices.iter().any(|slice| slice.is_outermost_cycle).then(|| CYCLES.into());
    let (warnings, notes) = (warned.len(), [summary].into_iter().chain(warned).chain(cycles));
    let wrapped =
        |note: String| Vec::from_iter(textwrap::wrap(&note, 130).iter().map(|it| printable(it)));
    let notes: Vec<_> = notes.flat_map(wrapped).collect();
    let rows = slices.iter().map(|slice| slice.depth + 1).max().unwrap_or(0);
    let height = HEADING + CONTROLS + (notes.len() + rows) * ROW;

    // Where the next bar of each row begins.
    let mut edges = vec![0.0; rows + 1];
    let bars = slices.into_iter().map(|Slice { depth, cost, name, label, kind, .. }| {
        let (left, width) = (edges[depth], 100.0 * cost / whole);
        (edges[depth], edges[depth + 1]) = (left + width, left);
        let figures = format!("{} ({})", unit.amount(cost), percent(cost, totals.program_cost()));
        let room = ((WIDTH * width / 100.0 - PADDING) / CHARACTER) as usize;
        Bar {
            left,
            width,
            top: height - (depth + 1) * ROW,
            text: fit(&label, room),
            label,
            figures: marked(figures, totals.has_estimates()),
            class: format!("{kind} shade{}", crc32fast::hash(name.as_bytes()) % 4),
            name: printable(&name),
        }
    });
    let title = abridge(&format!("Profile of {}", view.command()), 100);
    let mark = if totals.has_estimates() { "~" } else { "" };
    Picture {
        title,
        notes,
        warnings,
        height,
        bars: bars.collect(),
        cost: whole,
        unit: unit.word(),
        mark,
        script: script(),
    }
    .write_into(out)
}

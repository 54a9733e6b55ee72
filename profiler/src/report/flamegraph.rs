//! The flame graph, as an SVG file that zooms and searches when a browser shows it.

use std::io::{self, Write};

use askama::Template;

use super::html::labels::{Caption, Labels};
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
struct Node {
    depth: usize,
    cost: f64,
    name: String,
    caption: Caption,
    kind: &'static str,
    is_outermost_cycle: bool,
}

/// The whole, and then each branch before its children.
fn nodes(view: &View, least_share: f64, width: usize) -> Vec<Node> {
    let (profile, labels) = (view.profile, Labels::new(view.profile, width));
    let is_split = view.split.is_some();
    let node = |Branch { step, depth, cost }| {
        let function = step.function();
        let name =
            function.map_or(step.name(profile), |id| labels.names.label("", id).fit(usize::MAX));
        let caption = function.map_or(Caption::plain(printable(&name)), |id| labels.of(id));
        let kind = match function.map(|id| profile[profile[id].module].instrumented) {
            Some(true) => "own",
            Some(false) => "other",
            None => "frame",
        };
        let is_outermost_cycle = depth == 0 && matches!(step, Step::Cycle { .. });
        let depth = depth + 1 + usize::from(is_split);
        Node { depth, cost, name, caption, kind, is_outermost_cycle }
    };
    let frame = |depth, cost, name: String| Node {
        depth,
        cost,
        caption: Caption::plain(printable(&name)),
        name,
        kind: "frame",
        is_outermost_cycle: false,
    };
    let mut nodes = vec![frame(0, 0.0, "all".into())];
    for (name, part) in view.sections() {
        let (cost, branches) = tree(profile, &part, view.inlines, least_share);
        nodes[0].cost += cost;
        nodes.extend(is_split.then(|| frame(1, cost, name)));
        nodes.extend(branches.into_iter().map(node));
    }
    nodes.retain(|node| node.cost > 0.0);
    nodes
}

/// As much of a label as has room, for the viewers that run no script.
fn fit(caption: &Caption, room: usize) -> String {
    let tag = caption.tag();
    match room.saturating_sub(tag.len()) {
        ..SHORTEST_LABEL => String::new(),
        room => shorten(&caption.name, room) + &tag,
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
    let nodes = nodes(view, if layout.top == usize::MAX { 0.0 } else { LEAST_SHARE }, layout.width);
    let whole = nodes.first().map_or(0.0, |all| all.cost);
    let overhead = if totals.overhead_seconds > 0.0 && totals.metric.has_cpu() {
        format!(". Counting took {} s more", seconds(totals.overhead_seconds))
    } else {
        String::new()
    };
    let summary = if nodes.is_empty() {
        "No sample was taken here, so there is nothing to draw.".into()
    } else {
        format!(
            "{} in these stacks, of the program's {}{overhead}. Callers are below. Click a \
             bar to zoom.",
            unit.amount(whole),
            unit.amount_of(totals.program_cost(), &totals.metric.noun(view.profile))
        )
    };
    let warned = overview::warnings(view.profile, &totals);
    let cycles = nodes.iter().any(|node| node.is_outermost_cycle).then(|| CYCLES.into());
    let (warnings, notes) = (warned.len(), [summary].into_iter().chain(warned).chain(cycles));
    let wrapped = |note: String| {
        Vec::from_iter(textwrap::wrap(&note, 130).iter().map(|line| printable(line)))
    };
    let notes: Vec<_> = notes.flat_map(wrapped).collect();
    let rows = nodes.iter().map(|node| node.depth + 1).max().unwrap_or(0);
    let height = HEADING + CONTROLS + (notes.len() + rows) * ROW;

    // Where the next bar of each row begins.
    let mut edges = vec![0.0; rows + 1];
    let bars = nodes.into_iter().map(|Node { depth, cost, name, caption, kind, .. }| {
        let (left, width) = (edges[depth], 100.0 * cost / whole);
        (edges[depth], edges[depth + 1]) = (left + width, left);
        let figures = format!("{} ({})", unit.amount(cost), percent(cost, totals.program_cost()));
        let room = ((WIDTH * width / 100.0 - PADDING) / CHARACTER) as usize;
        Bar {
            left,
            width,
            top: height - (depth + 1) * ROW,
            text: fit(&caption, room),
            label: caption.text(),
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

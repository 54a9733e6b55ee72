//! The flame graph, as an SVG file that zooms when a browser shows it.

use std::io::{self, Write};

use askama::Template;

use super::layout::Layout;
use super::names::Names;
use super::words::{abridge, marked, percent, seconds, shorten};
use super::{View, overview};
use crate::analysis::tree::{Branch, tree};
use crate::profile::printable;

/// The name of the branch that holds the stacks whose start is not known.
pub const TRUNCATED: &str = "[outer callers unknown]";
/// A tenth of a pixel on a large screen. Zooming can still bring such a bar into view.
const LEAST_SHARE: f64 = 0.00005;
/// A bar that has less than this percentage of the width has no room for its name.
const THIN: f64 = 2.0;
/// Heights, in pixels.
const ROW: usize = 18;
const HEADING: usize = 36;

#[derive(Template)]
#[template(path = "flamegraph.svg", escape = "html")]
struct Picture {
    title: String,
    notes: Vec<String>,
    height: usize,
    bars: Vec<Bar>,
}

struct Bar {
    /// In percent of the whole width.
    left: f64,
    width: f64,
    top: usize,
    label: String,
    name: String,
    figures: String,
    class: String,
}

/// A bar before it has its place. `kind` is a class of the style sheet.
struct Slice {
    depth: usize,
    seconds: f64,
    name: String,
    kind: &'static str,
}

/// The whole, and then each branch before its children.
fn slices(view: &View, least_share: f64) -> Vec<Slice> {
    let (profile, names) = (view.profile, Names::new(view.profile));
    let is_split = view.split.is_some();
    let slice = |Branch { step, depth, seconds }| {
        let function = step.function();
        let name = function.map_or(step.name(profile), |id| names.label("", id).fit(usize::MAX));
        let kind = match function.map(|id| profile[profile[id].module].instrumented) {
            Some(true) => "own",
            Some(false) => "other",
            None => "frame",
        };
        Slice { depth: depth + 1 + usize::from(is_split), seconds, name, kind }
    };
    let mut slices = vec![Slice { depth: 0, seconds: 0.0, name: "all".into(), kind: "frame" }];
    for (name, part) in view.sections() {
        let (seconds, branches) = tree(profile, &part, view.inlines, least_share);
        slices[0].seconds += seconds;
        slices.extend(is_split.then_some(Slice { depth: 1, seconds, name, kind: "frame" }));
        slices.extend(branches.into_iter().map(slice));
    }
    slices.retain(|slice| slice.seconds > 0.0);
    slices
}

pub fn write(out: &mut dyn Write, view: &View, layout: Layout) -> io::Result<()> {
    let totals = view.totals();
    let slices = slices(view, if layout.top == usize::MAX { 0.0 } else { LEAST_SHARE });
    let whole = slices.first().map_or(0.0, |all| all.seconds);
    let summary = match slices.is_empty() {
        true => "No sample was taken here, so there is nothing to draw.".into(),
        false => format!(
            "{} s in these stacks, of {} s of CPU time. Callers are below. Click a bar to zoom.",
            seconds(whole),
            seconds(totals.cpu_seconds)
        ),
    };
    let notes = [summary].into_iter().chain(overview::warnings(view.profile, &totals));
    let wrapped =
        |note: String| Vec::from_iter(textwrap::wrap(&note, 130).iter().map(|it| printable(it)));
    let notes: Vec<_> = notes.flat_map(wrapped).collect();
    let rows = slices.iter().map(|slice| slice.depth + 1).max().unwrap_or(0);
    let height = HEADING + (notes.len() + rows + 1) * ROW;

    // Where the next bar of each row begins.
    let mut edges = vec![0.0; rows + 1];
    let bars = slices.into_iter().map(|Slice { depth, seconds: time, name, kind }| {
        let (left, width) = (edges[depth], 100.0 * time / whole);
        (edges[depth], edges[depth + 1]) = (left + width, left);
        let figures = format!("{} s ({})", seconds(time), percent(time, totals.cpu_seconds));
        let thin = if width < THIN { " thin" } else { "" };
        Bar {
            left,
            width,
            top: height - (depth + 1) * ROW,
            label: shorten(&name, layout.width),
            figures: marked(figures, totals.is_estimated),
            class: format!("{kind} shade{}{thin}", crc32fast::hash(name.as_bytes()) % 4),
            name: printable(&name),
        }
    });
    let title = abridge(&format!("Profile of {}", view.command()), 100);
    Picture { title, notes, height, bars: bars.collect() }.write_into(out)
}

//! The call tree as indented text.

use std::io::{self, Write};

use super::layout::{Layout, heat};
use super::names::Names;
use super::table::{Label, Table};
use super::unit::Unit;
use super::words::{marked, percent};
use super::{View, overview};
use crate::analysis::tree::{Branch, Step, compact_tree};

/// The columns of the figures, at their usual widths.
const FIGURES: usize = 25;

/// The cost that each branch has to itself.
fn own_costs(branches: &[Branch]) -> Vec<f64> {
    let mut own = Vec::from_iter(branches.iter().map(|branch| branch.cost));
    let mut path: Vec<usize> = Vec::new();
    for (at, branch) in branches.iter().enumerate() {
        path.truncate(branch.depth);
        if let Some(&parent) = path.last() {
            own[parent] = (own[parent] - branch.cost).max(0.0);
        }
        path.push(at);
    }
    own
}

/// The indices of the `count` costliest branches, in order. A parent is as costly as any child.
fn costliest(branches: &[Branch], count: usize) -> Vec<usize> {
    let mut shown = Vec::from_iter(0..branches.len());
    shown.sort_by(|&a, &b| branches[b].cost.total_cmp(&branches[a].cost));
    shown.truncate(count);
    shown.sort_unstable();
    shown
}

/// What stands before a name. Past `room` columns, the depth is given as a number.
fn indent(depth: usize, step: usize, room: usize) -> String {
    match depth * step {
        width if width <= room => " ".repeat(width),
        _ => format!("{:>room$} ", format!("[{depth}]")),
    }
}

pub fn write(out: &mut dyn Write, view: &View, layout: Layout) -> io::Result<()> {
    let (profile, names) = (view.profile, &Names::new(view.profile));
    for (index, (title, selection)) in view.sections().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        let totals = view.totals_of(&selection);
        layout.title(out, &title)?;
        overview::write(out, profile, &totals, layout.width)?;
        layout.heading(out, &format!("Call tree of {}", totals.metric.noun(profile)))?;

        if !totals.has_costs() {
            writeln!(out, "No sample was taken here, so there is no tree.")?;
            continue;
        }

        let branches = compact_tree(profile, &selection, view.inlines);
        let (own, shown) = (own_costs(&branches), costliest(&branches, layout.top));
        let room = layout.width.saturating_sub(FIGURES).saturating_mul(2) / 5;
        let deepest = shown.iter().map(|&at| branches[at].depth).max().unwrap_or(0);
        let step = if 2 * deepest <= room { 2 } else { 1 };
        let indents = Vec::from_iter((0..=deepest).map(|depth| indent(depth, step, room)));
        let unit = Unit::of(profile, totals.metric);
        let mut table =
            Table::new(["total", &unit.heading("total"), &unit.heading("self")], "function");
        for &at in &shown {
            let (branch, whole) = (&branches[at], totals.program_cost());
            let cells =
                [percent(branch.cost, whole), unit.figure(branch.cost), unit.figure(own[at])];
            let label = match branch.step {
                Step::Function(id) => names.label("", id),
                Step::Truncated | Step::Cycle { .. } => Label::plain(branch.step.name(profile)),
            };
            let label = Label { before: &indents[branch.depth], ..label };
            table.row(
                cells.map(|cell| marked(cell, totals.has_estimates())),
                label.styled(heat(own[at] / whole)),
            );
        }
        table.rest("", branches.len(), layout.top);
        table.write(out, layout)?;
    }
    Ok(())
}

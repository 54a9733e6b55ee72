//! The call graph, for graphviz.

use std::io::{self, Write};

use super::layout::Layout;
use super::names::Names;
use super::unit::Unit;
use super::words::{abridge, marked, percent, quantity};
use super::{View, overview};
use crate::analysis::{ArcTotals, FunctionTotals, Outline, TailCalls, Totals};
use crate::profile::{Profile, printable};

/// graphviz refuses a longer run of plain characters, so a string is written in pieces.
const PIECE: usize = 2000;

/// A string whose lines graphviz shows as they are.
fn quoted(lines: impl IntoIterator<Item = String>) -> String {
    let text = Vec::from_iter(lines.into_iter().map(|line| printable(&line))).join("\n");
    let mut quoted = String::from('"');
    for (count, character) in (1..).zip(text.chars()) {
        match character {
            '\n' => quoted += "\\n",
            '&' => quoted += "&amp;",
            '"' | '\\' => quoted.extend(['\\', character]),
            _ => quoted.push(character),
        }
        quoted += if count % PIECE == 0 { "\" + \"" } else { "" };
    }
    quoted + "\""
}

struct Graph<'a> {
    profile: &'a Profile,
    totals: &'a Totals,
    tail_calls: &'a TailCalls,
}

impl Graph<'_> {
    fn share(&self, cost: f64) -> f64 {
        (cost / self.totals.function_cost().max(1e-9)).min(1.0)
    }

    fn cost(&self, cost: f64, is_inclusive: bool) -> Option<String> {
        let amount = Unit::of(self.profile, self.totals.metric).amount(cost);
        let text = format!("{amount} ({})", percent(cost, self.totals.program_cost()));
        (cost > 0.0).then(|| marked(text, is_inclusive && self.totals.has_estimates()))
    }

    fn figures(&self, row: &FunctionTotals) -> impl Iterator<Item = String> {
        let own = self.cost(row.self_cost, false).map(|cost| format!("self {cost}"));
        let total = self.cost(row.total_cost, true).map(|cost| format!("total {cost}"));
        [own, total, row.calls.map(|calls| quantity(calls, "call"))].into_iter().flatten()
    }

    fn write_arc(&self, out: &mut dyn Write, arc: &ArcTotals) -> io::Result<()> {
        let tail_call = self.tail_calls.describe(arc, self.totals.metric).map(String::from);
        let calls = arc.calls.filter(|&calls| calls > 0 || tail_call.is_none());
        let calls = calls.map(|calls| quantity(calls, "call"));
        let figures = [self.cost(arc.cost, true), calls, tail_call];
        let label = quoted(figures.into_iter().flatten().map(|figure| format!(" {figure}")));
        let share = self.share(arc.cost);
        let (width, weight) = (1.0 + 4.0 * share.sqrt(), 1 + (20.0 * share) as u32);
        let (from, to) = (arc.caller.0, arc.callee.0);
        writeln!(out, "  f{from} -> f{to} [label={label}, penwidth={width:.1}, weight={weight}];")
    }

    fn write(
        &self,
        out: &mut dyn Write,
        title: String,
        names: &Names,
        layout: Layout,
    ) -> io::Result<()> {
        let Graph { profile, totals, .. } = self;
        let outline = Outline::of(profile, totals, layout.top);
        let drawn = outline.functions.values().flatten().count();
        let all = quantity(totals.functions.len() as u64, "function");
        let (unit, noun) = (Unit::of(profile, totals.metric), totals.metric.noun(profile));
        let summary = format!("{}; {drawn} of {all}", unit.amount_of(totals.program_cost(), &noun));
        let notes = overview::warnings(profile, totals);
        let notes = notes.iter().flat_map(|note| textwrap::wrap(note, 100)).map(String::from);
        let caption = quoted([abridge(&title, 100), summary].into_iter().chain(notes));
        writeln!(out, "digraph profile {{")?;
        writeln!(out, "  graph [label={caption}, labelloc=t, fontname=Helvetica, ranksep=0.3];")?;
        writeln!(
            out,
            "  node [shape=box, style=\"rounded,filled\", color=gray50, fontname=Helvetica];"
        )?;
        writeln!(out, "  edge [color=gray40, fontname=Helvetica, fontsize=10];")?;
        for (&id, row) in &outline.functions {
            let figures = row.iter().flat_map(|row| self.figures(row));
            let label = quoted([names.label("", id).fit(layout.width)].into_iter().chain(figures));
            let heat = self.share(row.map_or(0.0, |row| row.self_cost)).sqrt();
            let (size, fill) = (11.0 + 12.0 * heat, format!("0.06 {:.3} 1", 0.03 + 0.7 * heat));
            writeln!(
                out,
                "  f{} [label={label}, fontsize={size:.1}, fillcolor=\"{fill}\"];",
                id.0
            )?;
        }
        outline.arcs.iter().try_for_each(|arc| self.write_arc(out, arc))?;
        for (from, to) in &outline.detours {
            writeln!(out, "  f{} -> f{} [style=dashed];", from.0, to.0)?;
        }
        writeln!(out, "}}")
    }
}

/// Writes a graph for each part of a split.
pub fn write(
    out: &mut dyn Write,
    view: &View,
    layout: Layout,
    tail_calls: &TailCalls,
) -> io::Result<()> {
    let names = &Names::new(view.profile);
    view.sections().try_for_each(|(title, part)| {
        Graph { profile: view.profile, totals: &view.totals_of(&part), tail_calls }
            .write(out, title, names, layout)
    })
}

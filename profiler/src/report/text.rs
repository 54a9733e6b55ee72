//! The report as text: an overview, the flat profile, the call graph and the threads.

use std::cmp::Reverse;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::layout::{FAINT, Layout, STRONG, heat};
use super::names::Names;
use super::table::{Label, Table};
use super::words::{calls, duration, marked, percent, seconds};
use super::{View, overview};
use crate::analysis::{ArcTotals, Totals, sampling_error};
use crate::profile::{FunctionId, Profile};

pub fn write(out: &mut dyn Write, view: &View, layout: Layout) -> io::Result<()> {
    let (profile, names) = (view.profile, &Names::new(view.profile));
    for (index, (title, selection)) in view.sections().enumerate() {
        if index > 0 {
            writeln!(out, "\n{}", "=".repeat(layout.width.min(80)))?;
        }
        Page { profile, totals: &view.totals_of(&selection), layout, names }.write(out, &title)?;
    }
    Ok(())
}

struct Page<'a> {
    profile: &'a Profile,
    totals: &'a Totals,
    layout: Layout,
    names: &'a Names<'a>,
}

impl Page<'_> {
    fn write(&self, out: &mut dyn Write, title: &str) -> io::Result<()> {
        let layout = self.layout;
        layout.title(out, title)?;
        overview::write(out, self.profile, self.totals, layout.width)?;
        layout.heading(out, "Flat profile")?;
        self.flat().write(out, layout)?;
        layout.heading(out, "Call graph: callers (<-) above each function, callees (->) below")?;
        self.graph().write(out, layout)?;
        if self.totals.threads.iter().all(|row| self.profile[row.id].tid == 0) {
            return Ok(());
        }
        layout.heading(out, "Threads")?;
        self.threads().write(out, layout)
    }

    /// A figure that needs stacks to be measured.
    fn inclusive(&self, figure: String) -> String {
        marked(figure, self.totals.is_estimated)
    }

    fn flat(&self) -> Table<6> {
        let totals = self.totals;
        let mut table =
            Table::new(["self", "self s", "±", "total s", "calls", "per call"], "function");
        let has_own_cost = |row: &&crate::analysis::FunctionTotals| {
            row.self_samples > 0 || row.calls.is_some_and(|calls| calls > 0) || totals.is_filtered
        };
        let rows: Vec<_> = totals.functions.iter().filter(has_own_cost).collect();
        for row in rows.iter().take(self.layout.top) {
            let per_call = row.calls.filter(|&calls| calls > 0 && row.total_seconds > 0.0);
            let cells = [
                percent(row.self_seconds, totals.cpu_seconds),
                seconds(row.self_seconds),
                seconds(sampling_error(row.self_seconds, row.self_samples)),
                self.inclusive(seconds(row.total_seconds)),
                calls(row.calls),
                per_call.map_or("-".into(), |calls| {
                    self.inclusive(duration(row.total_seconds / calls as f64))
                }),
            ];
            table.row(
                cells,
                self.names.label("", row.id).styled(heat(row.self_seconds / totals.cpu_seconds)),
            );
        }
        table.rest("", rows.len(), self.layout.top);
        for (name, time) in [
            ("[filtered out]", totals.hidden_seconds),
            ("[counting calls]", totals.overhead_seconds),
            ("[unsampled]", totals.unsampled_seconds),
        ] {
            if time >= 0.0005 {
                let mut cells: [String; 6] = Default::default();
                (cells[0], cells[1]) = (percent(time, totals.cpu_seconds), seconds(time));
                table.row(cells, Label::plain(name).styled(FAINT));
            }
        }
        table
    }

    fn graph(&self) -> Table<4> {
        let mut callers = FxHashMap::<_, Vec<_>>::default();
        let mut callees = FxHashMap::<_, Vec<_>>::default();
        for arc in &self.totals.arcs {
            callers.entry(arc.callee).or_default().push((arc.caller, arc));
            callees.entry(arc.caller).or_default().push((arc.callee, arc));
        }
        // Where calls were counted, libc's start-up frames would only push the program down.
        let mut rows: Vec<_> = (self.totals.functions.iter())
            .filter(|row| {
                let function = &self.profile[row.id];
                let is_own =
                    self.profile[function.module].instrumented && callers.contains_key(&row.id);
                is_own
                    || function.instrumented
                    || row.self_samples > 0
                    || self.totals.calls.is_none()
                    || self.totals.is_filtered
            })
            .collect();
        rows.sort_by_cached_key(|row| Reverse((row.total_seconds.to_bits(), row.calls)));

        let mut table = Table::new(["total", "total s", "self s", "calls"], "function");
        // Whoever asks for a few functions wants to see more of each.
        let neighbours =
            if self.totals.is_filtered { self.layout.top } else { self.layout.top.div_ceil(3) };
        let list = |table: &mut Table<4>, arrow, arcs: Option<&Vec<(FunctionId, &ArcTotals)>>| {
            let arcs = arcs.map_or(&[][..], Vec::as_slice);
            for (other, arc) in arcs.iter().take(neighbours) {
                let cells = [
                    String::new(),
                    self.inclusive(seconds(arc.seconds)),
                    String::new(),
                    calls(arc.calls),
                ];
                table.row(cells, self.names.label(arrow, *other));
            }
            table.rest(arrow, arcs.len(), neighbours);
        };
        for (index, row) in rows.iter().take(self.layout.top).enumerate() {
            if index > 0 {
                table.gap();
            }
            list(&mut table, "  <- ", callers.get(&row.id));
            let cells = [
                self.inclusive(percent(row.total_seconds, self.totals.cpu_seconds)),
                self.inclusive(seconds(row.total_seconds)),
                seconds(row.self_seconds),
                calls(row.calls),
            ];
            table.row(cells, self.names.label("", row.id).styled(STRONG));
            list(&mut table, "  -> ", callees.get(&row.id));
        }
        table.rest("", rows.len(), self.layout.top);
        table
    }

    fn threads(&self) -> Table<5> {
        let mut table = Table::new(["CPU", "CPU s", "calls", "pid", "tid"], "name");
        for row in self.totals.threads.iter().take(self.layout.top) {
            let thread = &self.profile[row.id];
            let process = &self.profile[thread.process];
            let mut cells = [
                percent(row.cpu_seconds, self.totals.cpu_seconds),
                seconds(row.cpu_seconds),
                calls(row.calls),
                process.pid.to_string(),
                thread.tid.to_string(),
            ];
            let mut label = Label::plain(&thread.name);
            if thread.tid == 0 {
                [cells[0], cells[1], cells[4]] = Default::default();
                label.name = "[calls not split by thread]".into();
            } else if thread.name != process.name {
                label.after = format!(" ({})", process.name);
            }
            table.row(cells, label);
        }
        table.rest("", self.totals.threads.len(), self.layout.top);
        table
    }
}

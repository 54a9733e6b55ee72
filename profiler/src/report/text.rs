//! The report as text: an overview, the flat profile, the call graph and the threads.
//!
//! Percentages are shares of the program's own time, which leaves out that spent counting calls.

use std::cmp::Reverse;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::commands::Commands;
use super::layout::{FAINT, Layout, STRONG, heat};
use super::names::Names;
use super::table::{Label, Table};
use super::unit::Unit;
use super::when::{self, Rerun};
use super::words::{calls, if_known, marked, percent, seconds};
use super::{View, aliases, overview, services};
use crate::analysis::{
    ArcTotals, FunctionTotals, MeasureTotals, Metric, Selection, TailCalls, Totals, regions,
};
use crate::profile::signature::Signature;
use crate::profile::{Profile, ThreadId};

const FIRST_ROWS: usize = 10;
const TAIL_CALLER: &str = "A function with ≥ can end in a tail call, so its total and its cost per call leave out \
                           the code that it jumps to.";
const TAIL_ARC: &str = "A tail call is counted under the function that made it. That function has then left \
                        the stack, so the time is under its caller.";

pub fn write(
    out: &mut dyn Write,
    view: &View,
    layout: Layout,
    rerun: &Rerun,
    tail_calls: &TailCalls,
) -> io::Result<()> {
    let (profile, names) = (view.profile, &Names::new(view.profile));
    let commands = &Commands::new(profile);
    for (index, (title, selection)) in view.sections().enumerate() {
        if index > 0 {
            writeln!(out, "\n{}", "=".repeat(layout.width.min(80)))?;
        }
        let totals = &view.totals_of(&selection);
        let when = when::Text { view, selection: &selection, totals, names, layout, rerun };
        layout.title(out, &title)?;
        overview::write(out, profile, totals, layout.width)?;
        if view.split.is_none() {
            when.write_timeline(out)?;
        }
        when.write_latency(out)?;
        let unit = Unit::of(profile, totals.metric);
        Page { profile, selection: &selection, totals, unit, layout, names, commands, tail_calls }
            .write(out)?;
    }
    Ok(())
}

struct Page<'a> {
    profile: &'a Profile,
    selection: &'a Selection,
    totals: &'a Totals,
    unit: Unit<'a>,
    layout: Layout,
    names: &'a Names<'a>,
    commands: &'a Commands<'a>,
    tail_calls: &'a TailCalls,
}

impl<'a> Page<'a> {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let layout = self.layout;
        self.write_regions(out)?;
        match self.totals.metric {
            Metric::Cpu => layout.heading(out, "Flat profile")?,
            other @ (Metric::Wait | Metric::Wall | Metric::Measure(_)) => {
                layout.heading(out, &format!("Flat profile of {}", other.noun(self.profile)))?
            }
        }
        self.flat().write(out, layout)?;
        let mut listed = self.flat_rows().into_iter().take(layout.top);
        if listed.any(|row| self.has_short_calls(row)) {
            writeln!(out, "{}", textwrap::fill(TAIL_CALLER, layout.width))?;
        }
        self.write_aliases(out)?;
        if self.is_mostly_library() {
            let advice = "To charge the C++ library's time to your own functions, add:";
            writeln!(
                out,
                "{}\n  --hide 'std::*' --hide '__gnu_cxx::*'",
                textwrap::fill(advice, layout.width)
            )?;
        }
        layout.heading(out, "Call graph: callers (<-) above each function, callees (->) below")?;
        let (graph, has_tail_call) = self.graph();
        graph.write(out, layout)?;
        if has_tail_call {
            writeln!(out, "{}", textwrap::fill(TAIL_ARC, layout.width))?;
        }
        if self.totals.threads.iter().all(|row| self.profile[row.id].tid == 0) {
            return Ok(());
        }
        services::write(out, self.profile, self.selection, layout)?;
        layout.heading(out, "Threads")?;
        self.threads().write(out, layout)
    }

    /// The measure that has a column beside time.
    fn side_measure(&self) -> Option<&'a MeasureTotals> {
        self.totals.main_measure().filter(|_| self.totals.of_metric().is_none())
    }

    fn heading_of(&self, measure: Option<&MeasureTotals>) -> String {
        measure.map(|measure| self.profile[measure.id].noun()).unwrap_or_default()
    }

    fn write_regions(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut rows = regions::totals(self.profile, self.selection, self.totals);
        if rows.is_empty() {
            return Ok(());
        }
        let measure = self.totals.of_metric().or(self.totals.main_measure());
        let amount =
            |row: &regions::RegionTotals| measure.map(|measure| row.amounts[measure.id.index()]);
        rows.sort_by_key(|row| Reverse((amount(row), row.calls)));
        let mut table = Table::new([&self.heading_of(measure), "calls"], "region");
        for row in rows.iter().take(self.layout.top) {
            let cells = [amount(row).map(calls).unwrap_or_default(), calls(row.calls)];
            table.row(cells, Label::plain(&row.name));
        }
        table.rest("", rows.len(), self.layout.top);
        self.layout.heading(out, "Regions: all that was counted under each")?;
        table.write(out, self.layout)
    }

    /// Explains the rows that stand for several functions. Whoever asks for some functions gets all their names.
    fn write_aliases(&self, out: &mut dyn Write) -> io::Result<()> {
        let rows = self.flat_rows().into_iter().take(self.layout.top);
        let mut shared = Vec::from_iter(rows.map(|row| row.id));
        shared.retain(|&id| !aliases::others(self.profile, id).is_empty());
        if shared.is_empty() {
            return Ok(());
        }
        let words = "A row with \"or\" has the figures of all the functions at one address, as when the linker has \
                     folded identical code.";
        if !self.totals.is_filtered {
            let words = format!("{words} --function NAME lists them.");
            return writeln!(out, "{}", textwrap::fill(&words, self.layout.width));
        }
        writeln!(out, "{}", textwrap::fill(words, self.layout.width))?;
        for id in shared {
            let others = aliases::others(self.profile, id);
            let mut list = Table::new([], "");
            list.row([], Label { before: "  ", ..Label::plain(&self.profile[id].name) });
            for &name in others.iter().take(self.layout.top) {
                list.row([], Label { before: "    or ", ..Label::plain(name) });
            }
            list.rest("    or ", others.len(), self.layout.top);
            list.write(out, self.layout)?;
        }
        Ok(())
    }

    /// Whether most of the first rows are of the C++ library, which `--hide` could fold away.
    fn is_mostly_library(&self) -> bool {
        let first = self.totals.functions.iter().take(FIRST_ROWS).map(|row| &self.profile[row.id]);
        let of_library = first.filter(|function| {
            let outermost = Signature::of(&function.name).scopes[0].stem;
            function.name.contains('(') && ["std", "__gnu_cxx"].contains(&outermost)
        });
        let is_empty = self.totals.is_focused && self.totals.function_cost() == 0.0;
        2 * of_library.count() > FIRST_ROWS
            && !is_empty
            && !self.totals.is_estimated
            && !self.totals.is_filtered
    }

    /// A figure that needs stacks to be measured.
    fn inclusive(&self, figure: String) -> String {
        marked(self.sampled(figure), self.totals.has_estimates())
    }

    /// A figure that needs samples.
    fn sampled(&self, figure: String) -> String {
        if_known(figure, self.totals.has_costs())
    }

    /// A figure of a function's own cost.
    fn own(&self, row: &FunctionTotals, figure: String) -> String {
        if_known(figure, self.totals.has_cost(self.profile, row.id))
    }

    fn share(&self, cost: f64) -> String {
        percent(cost, self.totals.program_cost())
    }

    /// Whether a row that has calls and no time belongs in a list. Calls know no focus or waiting.
    fn lists_calls(&self) -> bool {
        !self.totals.is_focused && self.totals.metric != Metric::Wait
    }

    /// A cell of a column of system time. That has none unless the time matters.
    fn system(&self, cell: String) -> String {
        let Totals { system_seconds, cpu_seconds, metric, .. } = *self.totals;
        let matters = metric.has_cpu() && system_seconds > 0.05 * cpu_seconds.max(1.0);
        if matters { cell } else { String::new() }
    }

    /// Whether a function has a cost per call that leaves out code which it jumps to.
    fn has_short_calls(&self, row: &FunctionTotals) -> bool {
        row.cost_per_call.is_some() && self.tail_calls.cuts_short(row.id, self.totals.metric)
    }

    fn per_call(&self, row: &FunctionTotals) -> String {
        let Some(cost) = row.cost_per_call else { return "-".into() };
        let mark = if self.has_short_calls(row) { "≥" } else { "" };
        format!("{mark}{}", self.inclusive(self.unit.per_call(cost)))
    }

    fn flat_rows(&self) -> Vec<&'a FunctionTotals> {
        let totals = self.totals;
        let has_own_cost = |row: &&FunctionTotals| {
            let is_called = row.calls.is_some_and(|calls| calls > 0);
            let has_amount =
                self.side_measure().and_then(|measure| measure.of(self.profile, row.id)) > Some(0);
            row.self_cost > 0.0
                || row.self_samples > 0
                || has_amount && self.lists_calls()
                || is_called && (self.lists_calls() || row.total_cost > 0.0)
                || totals.is_filtered
        };
        totals.functions.iter().filter(has_own_cost).collect()
    }

    fn flat(&self) -> Table<'_, 8> {
        let (totals, unit, measure) = (self.totals, self.unit, self.side_measure());
        let (heading, detail): (_, fn(&FunctionTotals) -> f64) = match totals.metric {
            Metric::Cpu => ("±", |row| row.self_error_seconds),
            Metric::Wait => ("preempted", |row| row.self_waited.preempted_seconds),
            Metric::Wall => ("waiting", |row| row.self_waited.seconds),
            Metric::Measure(_) => ("", |_| 0.0),
        };
        // Counting a measure distorts time, and the names need the room.
        let [heading, per_call] = if measure.is_some() { [""; 2] } else { [heading, "per call"] };
        let under =
            |heading: &str, cell: String| if heading.is_empty() { String::new() } else { cell };
        let [own, total, amount] =
            [unit.heading("self"), unit.heading("total"), self.heading_of(measure)];
        let system = self.system("system".into());
        let headings = ["self", &own, heading, &system, &total, &amount, "calls", per_call];
        let mut table = Table::new(headings, "function").with_optional(&[2, 3, 7]);
        let rows = self.flat_rows();
        for row in rows.iter().take(self.layout.top) {
            let cells = [
                self.own(row, self.share(row.self_cost)),
                self.own(row, unit.figure(row.self_cost)),
                under(heading, self.sampled(seconds(detail(row)))),
                self.system(seconds(row.self_system_seconds)),
                self.inclusive(unit.figure(row.total_cost)),
                under(&amount, calls(measure.and_then(|measure| measure.of(self.profile, row.id)))),
                calls(row.calls),
                under(per_call, self.per_call(row)),
            ];
            let style = heat(row.self_cost / totals.program_cost());
            table.row(cells, self.names.label("", row.id).styled(style));
        }
        table.rest("", rows.len(), self.layout.top);
        let of_cpu = |seconds| totals.metric.sum(seconds, 0.0);
        for (name, cost, sign) in [
            ("[filtered out]", totals.hidden_cost, ""),
            ("[unsampled]", of_cpu(totals.unsampled_seconds), ""),
            ("[counting calls]", of_cpu(totals.overhead_seconds), "+"),
        ] {
            if cost >= 0.0005 {
                let mut cells: [String; 8] = Default::default();
                (cells[0], cells[1]) = (format!("{sign}{}", self.share(cost)), unit.figure(cost));
                table.row(cells, Label::plain(name).styled(FAINT));
            }
        }
        table
    }

    /// Adds the row of a caller or a callee. Returns whether it marks that as a tail call.
    fn add_arc(&self, table: &mut Table<'a, 5>, mut label: Label<'a>, arc: &ArcTotals) -> bool {
        let tail_call = self.tail_calls.describe(arc, self.totals.metric);
        let mut count = arc.calls;
        if let Some(words) = tail_call {
            label.after += &format!(" ({words})");
            label.needs_after = true;
            count = count.filter(|&count| count > 0);
        }
        let cost = self.inclusive(self.unit.figure(arc.cost));
        table.row([String::new(), cost, String::new(), String::new(), calls(count)], label);
        tail_call.is_some()
    }

    /// The table, and whether it marks an arc as a tail call.
    fn graph(&self) -> (Table<'a, 5>, bool) {
        let mut has_tail_call = false;
        let mut callers = FxHashMap::<_, Vec<_>>::default();
        let mut callees = FxHashMap::<_, Vec<_>>::default();
        for arc in self.totals.arcs.iter().filter(|arc| arc.cost > 0.0 || self.lists_calls()) {
            callers.entry(arc.callee).or_default().push((arc.caller, arc));
            callees.entry(arc.caller).or_default().push((arc.callee, arc));
        }
        // Where calls were counted, libc's start-up frames would only push the program down.
        let mut rows: Vec<_> = (self.totals.functions.iter())
            .filter(|row| row.total_cost > 0.0 || self.lists_calls() || self.totals.is_filtered)
            .filter(|row| {
                let function = &self.profile[row.id];
                let is_own =
                    self.profile[function.module].instrumented && callers.contains_key(&row.id);
                is_own
                    || function.instrumented
                    || row.self_samples > 0
                    || row.self_cost > 0.0
                    || self.totals.calls.is_none()
                    || self.totals.is_filtered
            })
            .collect();
        rows.sort_by_cached_key(|row| Reverse((row.total_cost.to_bits(), row.calls)));

        let system = self.system("system".into());
        let [own, total] = ["self", "total"].map(|kind| self.unit.heading(kind));
        let mut table = Table::new(["total", &total, &system, &own, "calls"], "function");
        // Whoever asks for a few functions wants to see more of each.
        let neighbours =
            if self.totals.is_filtered { self.layout.top } else { self.layout.top.div_ceil(3) };
        let mut list = |table: &mut Table<'a, 5>, arrow, arcs: Option<&Vec<_>>| {
            let arcs = arcs.map_or(&[][..], Vec::as_slice);
            for &(other, arc) in arcs.iter().take(neighbours) {
                has_tail_call |= self.add_arc(table, self.names.label(arrow, other), arc);
            }
            table.rest(arrow, arcs.len(), neighbours);
        };
        for (index, row) in rows.iter().take(self.layout.top).enumerate() {
            if index > 0 {
                table.gap();
            }
            list(&mut table, "  <- ", callers.get(&row.id));
            let cells = [
                self.inclusive(self.share(row.total_cost)),
                self.inclusive(self.unit.figure(row.total_cost)),
                self.system(seconds(row.total_system_seconds)),
                self.own(row, self.unit.figure(row.self_cost)),
                calls(row.calls),
            ];
            table.row(cells, self.names.label("", row.id).styled(STRONG));
            list(&mut table, "  -> ", callees.get(&row.id));
        }
        table.rest("", rows.len(), self.layout.top);
        (table, has_tail_call)
    }

    fn threads(&self) -> Table<'_, 9> {
        let Totals { metric, cpu_seconds, waited, threads, .. } = self.totals;
        let process = |id: ThreadId| &self.profile[self.profile[id].process];
        let has_parents = threads.iter().any(|row| process(row.id).parent_pid != 0);
        let [blocked, preempted] =
            if waited.is_some() { ["blocked", "preempted"] } else { [""; 2] };
        let share = match metric {
            Metric::Cpu => "CPU",
            Metric::Wait | Metric::Wall => metric.name(self.profile),
            Metric::Measure(_) => "share",
        };
        let measure = self.totals.of_metric().or(self.totals.main_measure());
        let amount = self.heading_of(measure);
        let parent = if has_parents { "parent" } else { "" };
        let headings = [share, "CPU s", blocked, preempted, &amount, "calls", "pid", parent, "tid"];
        let time = metric.sum(*cpu_seconds, waited.unwrap_or_default().seconds);
        let whole = if metric.measure().is_some() { self.totals.program_cost() } else { time };
        let mut table = Table::new(headings, "name");
        for row in self.totals.threads.iter().take(self.layout.top) {
            let thread = &self.profile[row.id];
            let process = process(row.id);
            let waits = row
                .waited
                .map(|waited| [waited.blocked_seconds(), waited.preempted_seconds].map(seconds));
            let [blocked, preempted] = waits.unwrap_or_default();
            // Without a sampler, nothing reports the time of a thread that has ended.
            let is_known = row.cpu_seconds > 0.0 || self.profile[process.run].frequency > 0;
            let mut cells = [
                if_known(
                    percent(row.cost, whole),
                    metric.measure().map_or(is_known, |id| row.amounts[id.index()].is_some()),
                ),
                if_known(seconds(row.cpu_seconds), is_known),
                blocked,
                preempted,
                measure.map(|measure| calls(row.amounts[measure.id.index()])).unwrap_or_default(),
                calls(row.calls),
                process.pid.to_string(),
                if process.parent_pid == 0 {
                    String::new()
                } else {
                    process.parent_pid.to_string()
                },
                thread.tid.to_string(),
            ];
            let mut label = Label::plain(&thread.name);
            if thread.tid == 0 {
                [cells[0], cells[1], cells[2], cells[3], cells[8]] = Default::default();
                label.name = "[calls not split by thread]".into();
            } else if thread.name != process.name {
                label.after = format!(" ({})", process.name);
            }
            if thread.tid != 0 {
                label.ending = Some(Box::new(|room| self.commands.difference(process, room)));
            }
            table.row(cells, label);
        }
        table.rest("", self.totals.threads.len(), self.layout.top);
        table
    }
}

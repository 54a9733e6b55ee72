//! The report as text: an overview, the flat profile, the call graph and the threads.

use std::cmp::Reverse;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::table::{Label, Table};
use super::words::{duration, grouped, percent, shorten};
use super::{View, overview};
use crate::analysis::{ArcTotals, Split, Totals, sampling_error};
use crate::profile::{FunctionId, Profile};

#[derive(Clone, Copy)]
pub struct Layout {
    pub width: usize,
    /// The most rows in any one list.
    pub top: usize,
}

pub fn write(out: &mut dyn Write, view: &View, layout: Layout) -> io::Result<()> {
    let profile = view.profile;
    let Some(by) = view.split else {
        let totals = view.totals();
        let command = totals.runs.first().map(|&run| profile[run].command.join(" "));
        let title = format!("Profile of {}", command.unwrap_or_default());
        return Page::new(profile, &totals, layout).write(out, &title);
    };
    for (index, (head, totals)) in view.parts(by).enumerate() {
        let thread = &profile[head];
        let process = &profile[thread.process];
        let mut title = format!("Process {} ({})", process.pid, process.name);
        if by == Split::Thread {
            title += &format!(", thread {} ({})", thread.tid, thread.name);
        }
        if index > 0 {
            writeln!(out, "\n{}", "=".repeat(layout.width.min(80)))?;
        }
        Page::new(profile, &totals, layout).write(out, &title)?;
    }
    Ok(())
}

fn seconds(seconds: f64) -> String {
    format!("{seconds:.3}")
}

fn calls(calls: Option<u64>) -> String {
    calls.map_or("-".into(), grouped)
}

struct Page<'a> {
    profile: &'a Profile,
    totals: &'a Totals,
    layout: Layout,
    /// How many functions have each name.
    namesakes: FxHashMap<&'a str, usize>,
}

impl<'a> Page<'a> {
    fn new(profile: &'a Profile, totals: &'a Totals, layout: Layout) -> Self {
        let mut namesakes = FxHashMap::default();
        for row in totals.functions.iter().filter(|row| !profile[row.id].inlined) {
            *namesakes.entry(&*profile[row.id].name).or_default() += 1;
        }
        Page { profile, totals, layout, namesakes }
    }

    fn write(&self, out: &mut dyn Write, title: &str) -> io::Result<()> {
        let width = self.layout.width;
        writeln!(out, "{}", shorten(title, width))?;
        overview::write(out, self.profile, self.totals, width)?;
        writeln!(out, "\nFlat profile")?;
        self.flat().write(out, width)?;
        writeln!(out, "\nCall graph: callers (<-) above each function, callees (->) below")?;
        self.graph().write(out, width)?;
        writeln!(out, "\nThreads")?;
        self.threads().write(out, width)
    }

    fn label(&self, before: &'static str, id: FunctionId) -> Label {
        let function = &self.profile[id];
        let module = self.profile[function.module].name();
        let is_program = |process: &crate::profile::Process| {
            process.executables.last() == Some(&function.module)
        };
        let has_namesake = !function.inlined && self.namesakes.get(&*function.name) > Some(&1);
        let after = if function.inlined {
            " (inlined)".into()
        } else if has_namesake {
            format!(" ({module}+{:#x})", function.start.0)
        } else if self.profile.processes.first().is_some_and(is_program)
            || function.name.starts_with(module)
        {
            String::new()
        } else {
            format!(" ({module})")
        };
        Label { before, name: function.name.clone(), after, has_namesake }
    }

    /// Says how many rows of a list were left out.
    fn rest<const N: usize>(table: &mut Table<N>, before: &'static str, rows: usize, shown: usize) {
        if rows > shown {
            let name = format!("… {} more (--all)", grouped((rows - shown) as u64));
            table.remark(Label { before, name, ..Label::default() });
        }
    }

    fn flat(&self) -> Table<6> {
        let totals = self.totals;
        let mut table =
            Table::new(["self", "self s", "±", "total s", "calls", "per call"], "function");
        let has_own_cost = |row: &&crate::analysis::FunctionTotals| {
            row.self_samples > 0 || row.calls.is_some_and(|calls| calls > 0)
        };
        let rows: Vec<_> = totals.functions.iter().filter(has_own_cost).collect();
        for row in rows.iter().take(self.layout.top) {
            let per_call = row.calls.filter(|&calls| calls > 0 && row.total_seconds > 0.0);
            let cells = [
                percent(row.self_seconds, totals.cpu_seconds),
                seconds(row.self_seconds),
                seconds(sampling_error(row.self_seconds, row.self_samples)),
                seconds(row.total_seconds),
                calls(row.calls),
                per_call.map_or("-".into(), |calls| duration(row.total_seconds / calls as f64)),
            ];
            table.row(cells, self.label("", row.id));
        }
        Self::rest(&mut table, "", rows.len(), self.layout.top);
        for (name, time) in [
            ("[filtered out]", totals.hidden_seconds),
            ("[counting calls]", totals.overhead_seconds),
            ("[unsampled]", totals.unsampled_seconds),
        ] {
            if time >= 0.0005 {
                let mut cells: [String; 6] = Default::default();
                (cells[0], cells[1]) = (percent(time, totals.cpu_seconds), seconds(time));
                table.row(cells, Label::plain(name));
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
                is_own || row.self_samples > 0 || self.totals.calls.is_none()
            })
            .collect();
        rows.sort_by_key(|row| Reverse((row.total_seconds.to_bits(), row.calls)));

        let mut table = Table::new(["total", "total s", "self s", "calls"], "function");
        let neighbours = self.layout.top.div_ceil(3);
        let list = |table: &mut Table<4>, arrow, arcs: Option<&Vec<(FunctionId, &ArcTotals)>>| {
            let arcs = arcs.map_or(&[][..], Vec::as_slice);
            for (other, arc) in arcs.iter().take(neighbours) {
                let cells = [String::new(), seconds(arc.seconds), String::new(), calls(arc.calls)];
                table.row(cells, self.label(arrow, *other));
            }
            Self::rest(table, arrow, arcs.len(), neighbours);
        };
        for (index, row) in rows.iter().take(self.layout.top).enumerate() {
            if index > 0 {
                table.gap();
            }
            list(&mut table, "  <- ", callers.get(&row.id));
            let cells = [
                percent(row.total_seconds, self.totals.cpu_seconds),
                seconds(row.total_seconds),
                seconds(row.self_seconds),
                calls(row.calls),
            ];
            table.row(cells, self.label("", row.id));
            list(&mut table, "  -> ", callees.get(&row.id));
        }
        Self::rest(&mut table, "", rows.len(), self.layout.top);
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
        Self::rest(&mut table, "", self.totals.threads.len(), self.layout.top);
        table
    }
}

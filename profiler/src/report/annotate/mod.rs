//! Source lines and instructions, with their costs and the calls that they make.

mod assembly;
mod grid;
mod json;
mod sheet;

use std::io::{self, Write};

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;
use sheet::Sheet;

use super::layout::Layout;
use super::listing::{Passage, passages};
use super::names::Names;
use super::source::Sources;
use super::unit::Unit;
use super::words::{grouped, if_known, marked, percent, quantity};
use super::{View, overview};
use crate::analysis::assembly::{AssemblyRow, Costs};
use crate::analysis::lines::{LineTotals, lines};
use crate::analysis::{FunctionTotals, Selection, Totals};
use crate::profile::{FunctionId, Profile};

/// The functions that a selection shows, the costliest first, with their lines.
pub struct Annotation<'a> {
    profile: &'a Profile,
    selection: Selection,
    /// Here a function's cost includes that of the code inlined into it.
    totals: Totals,
    /// And here that code is a function of its own, since it can be asked for too.
    inlined: Totals,
    functions: Vec<FunctionTotals>,
    /// How many more functions there were.
    left_out: usize,
    lines: FxHashMap<FunctionId, Vec<LineTotals>>,
    /// Empty unless instructions were asked for.
    assembly: FxHashMap<FunctionId, Result<Vec<AssemblyRow>>>,
}

impl<'a> Annotation<'a> {
    pub fn new(view: &View<'a>, top: usize) -> Self {
        let mut annotation = Annotation::of_all(view.profile, view.selection.clone());
        annotation.keep_first(top);
        annotation
    }

    /// The same functions in the same order, with times for costs even if the metric is none.
    pub fn with_times(view: &View<'a>, top: usize) -> Self {
        let metric = view.selection.metric;
        let selection = Selection { metric: metric.time(), ..view.selection.clone() };
        let mut annotation = Annotation::of_all(view.profile, selection);
        if let Some(id) = metric.measure() {
            let mut functions = std::mem::take(&mut annotation.functions);
            functions.sort_by_key(|row| {
                let measure = &annotation.totals_for(row.id).measures[id.index()];
                std::cmp::Reverse(measure.of(view.profile, row.id))
            });
            annotation.functions = functions;
        }
        annotation.keep_first(top);
        annotation
    }

    fn of_all(profile: &'a Profile, selection: Selection) -> Self {
        let [mut totals, mut inlined] =
            [false, true].map(|inlines| Totals::of(profile, &selection, inlines));
        let mut functions = std::mem::take(&mut totals.functions);
        // Hiding can make inlined code a function of its own in both.
        functions.retain(|row| !profile[row.id].inlined);
        functions.extend(inlined.functions.drain(..).filter(|row| profile[row.id].inlined));
        functions.sort_by(|a, b| b.self_cost.total_cmp(&a.self_cost));
        let (lines, assembly) = Default::default();
        Annotation { profile, selection, totals, inlined, functions, left_out: 0, lines, assembly }
    }

    fn keep_first(&mut self, top: usize) {
        self.left_out = self.functions.len().saturating_sub(top);
        self.functions.truncate(top);
        let wanted: Vec<_> = self.functions.iter().map(|row| row.id).collect();
        self.lines = lines(self.profile, &self.selection, &self.totals, &wanted);
    }

    fn totals_for(&self, id: FunctionId) -> &Totals {
        if self.profile[id].inlined { &self.inlined } else { &self.totals }
    }

    /// Reads the functions' instructions. Fails if it can have none of them.
    pub fn add_assembly(&mut self, sources: &Sources) -> Result<()> {
        let costs = Costs::of(self.profile, &self.selection, &self.totals);
        for &FunctionTotals { id, .. } in &self.functions {
            self.assembly.insert(id, sources.instructions(id).map(|code| costs.rows(id, code)));
        }
        if let Some(first) = self.functions.first()
            && let Err(why) = &self.assembly[&first.id]
            && self.assembly.values().all(Result::is_err)
        {
            bail!("cannot show the instructions of {}\n  {why}", self.profile[first.id].name);
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    fn passages(&self, sources: &mut Sources, id: FunctionId) -> Vec<Passage<'_>> {
        passages(self.profile, sources, id, self.lines.get(&id).map_or(&[], Vec::as_slice))
    }

    /// What to do about a function that has no lines.
    fn advice(&self) -> &'static str {
        let mut runs = self.totals.runs.iter().map(|&id| &self.profile[id]);
        // A launch has an exit status. Nothing tells the daemon's runs from those of `record -p`.
        let may_be_daemons = runs.all(|run| run.exit_status.is_none() && !run.estimated);
        if may_be_daemons && self.profile.sources.is_empty() {
            "The profile has no source lines at all. The daemon keeps them only with its \
                 setting `source-lines`, and `arcprof symbolize` can add them afterwards."
        } else {
            "The profile has no source lines for it. Build it with -g, and record again."
        }
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = overview::warnings(self.profile, &self.totals);
        if self.totals.metric.has_waits() {
            warnings
                .push(format!("These seconds are of {}.", self.totals.metric.noun(self.profile)));
        }
        if self.totals.is_estimated {
            warnings.push(
                "glibc keeps a call's place only to two words, so its line may be an earlier one."
                    .into(),
            );
        }
        warnings
    }

    /// The line under a function's name.
    fn summary(&self, function: &FunctionTotals) -> String {
        let (profile, totals) = (self.profile, self.totals_for(function.id));
        let unit = Unit::of(profile, totals.metric);
        let mut facts = Vec::from_iter(function.calls.map(|calls| quantity(calls, "call")));
        let cost = |cost, is_known| {
            let share = percent(cost, totals.program_cost());
            if_known(format!("{} ({share})", unit.amount(cost)), is_known)
        };
        facts.push(format!(
            "self {}",
            cost(function.self_cost, totals.has_cost(profile, function.id))
        ));
        let total = cost(function.total_cost, totals.has_costs());
        facts.push(format!("total {}", marked(total, totals.has_estimates())));
        if let Some(measure) = totals.main_measure().filter(|_| totals.of_metric().is_none()) {
            let declared = &profile[measure.id];
            facts.push(match measure.of(profile, function.id) {
                Some(amount) => format!("{} {}", grouped(amount), declared.unit_word()),
                None => format!("{} not counted", declared.noun()),
            });
        }
        facts.join(", ")
    }

    pub fn write_text(
        &self,
        out: &mut dyn Write,
        sources: &mut Sources,
        layout: Layout,
        context: u32,
    ) -> io::Result<()> {
        let names = &Names::new(self.profile);
        for (index, function) in self.functions.iter().enumerate() {
            if index > 0 {
                writeln!(out)?;
            }
            layout.title(out, &names.label("", function.id).fit(layout.width))?;
            let summary = self.summary(function);
            let lines = textwrap::wrap(&summary, layout.width.saturating_sub(2));
            lines.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
            match self.assembly.get(&function.id) {
                Some(Ok(rows)) => {
                    assembly::write(out, rows, self.profile[function.id].module, sources, layout)?
                }
                Some(Err(why)) => {
                    overview::write_fact(out, layout.width, "Warning", &why.to_string())?
                }
                None => {
                    let passages = self.passages(sources, function.id);
                    if passages.is_empty() {
                        overview::write_fact(out, layout.width, "Warning", self.advice())?;
                    }
                    let sheet = Sheet::new(self, function, names, layout);
                    passages.iter().try_for_each(|passage| sheet.write(out, passage, context))?;
                }
            }
        }
        let more = (self.left_out > 0)
            .then(|| format!("… {} more (--all)", quantity(self.left_out as u64, "function")));
        more.iter().try_for_each(|more| writeln!(out, "\n{more}"))?;
        for warning in self.warnings() {
            overview::write_fact(out, layout.width, "Note", &warning)?;
        }
        Ok(())
    }
}

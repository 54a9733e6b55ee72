//! Annotated functions as JSON. Fields may be added, and none is ever changed.

use std::cell::RefCell;
use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::Annotation;
use crate::analysis::FunctionTotals;
use crate::analysis::assembly::AssemblyRow;
use crate::analysis::lines::{LineTotals, Site};
use crate::profile::{FunctionId, INSTRUCTIONS};
use crate::report::json::measures::{self, Fields};
use crate::report::json::pretty;
use crate::report::listing::Passage;
use crate::report::source::Sources;

/// A list that is made as it is written. The instructions of a whole program would take gigabytes as values.
struct Lazy<I>(RefCell<I>);

impl<I: Iterator<Item = Value>> Serialize for Lazy<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(&mut *self.0.borrow_mut())
    }
}

#[derive(Serialize)]
struct Report<F> {
    #[serde(flatten)]
    facts: Value,
    functions: F,
}

fn with(mut object: Value, fields: Fields) -> Value {
    object.as_object_mut().into_iter().for_each(|object| object.extend(fields.clone()));
    object
}

fn instruction(row: &AssemblyRow) -> Value {
    let source = row.instruction.source.as_ref();
    json!({
        "address": row.instruction.address.0,
        "text": row.instruction.text,
        "file": source.map(|place| &place.path),
        "line": source.map(|place| place.line),
        "self_seconds": row.self_seconds,
        "total_seconds": row.total_seconds,
        "executions": row.executions,
        "taken": row.taken,
    })
}

impl Annotation<'_> {
    fn site(&self, site: &Site) -> Value {
        let profile = self.profile;
        json!({
            "callee": profile[site.callee].name,
            "inlined": profile[site.callee].inlined,
            "through": site.through.map(|id| &profile[id].name),
            "calls": site.calls,
            "seconds": site.cost,
        })
    }

    fn line(&self, holder: FunctionId, passage: &Passage, row: &LineTotals) -> Value {
        let profile = self.profile;
        let covers = |index: usize| self.totals.measures[index].covers(profile, &profile[holder]);
        let has_executions =
            profile.measure_named(INSTRUCTIONS).is_some_and(|id| covers(id.index()));
        let line = json!({
            "function": profile[passage.function].name,
            "file": passage.file.path,
            "line": row.line.number,
            "text": passage.file.line(row.line.number),
            "warning": passage.file.warning,
            "self_seconds": row.self_cost,
            "self_samples": row.self_samples,
            "total_seconds": row.total_cost,
            "executions": has_executions.then_some(row.executions),
            "calls": Vec::from_iter(row.sites.iter().map(|site| self.site(site))),
        });
        with(line, measures::fields(profile, "self_", |at| covers(at).then_some(row.amounts[at])))
    }

    fn function(&self, row: &FunctionTotals, sources: &mut Sources) -> Value {
        let profile = self.profile;
        let mut lines = Vec::new();
        for passage in &self.passages(sources, row.id) {
            lines.extend(passage.lines.iter().map(|line| self.line(row.id, passage, line)));
        }
        let mut function = json!({
            "name": profile[row.id].name,
            "module": profile[profile[row.id].module].name(),
            "inlined": profile[row.id].inlined,
            "calls": row.calls,
            "self_seconds": row.self_cost,
            "total_seconds": row.total_cost,
            "lines": lines,
        });
        if let Some(assembly) = self.assembly.get(&row.id) {
            let rows =
                assembly.as_ref().ok().map(|rows| Vec::from_iter(rows.iter().map(instruction)));
            function["assembly"] = rows.into();
            function["assembly_warning"] = assembly.as_ref().err().map(ToString::to_string).into();
        }
        with(function, measures::of_function(profile, self.totals_for(row.id), row.id))
    }

    /// Its costs must be times: see [`Annotation::with_times`].
    pub fn write_json(&self, out: &mut dyn Write, sources: &mut Sources) -> io::Result<()> {
        let functions = self.functions.iter().map(|row| self.function(row, sources));
        let facts = json!({
            "schema": 1,
            "metric": self.totals.metric.name(self.profile),
            "samples": self.totals.samples,
            "calls_exact": self.totals.is_exact(self.profile),
            "estimated": self.totals.is_estimated,
            "notes": self.warnings(),
        });
        let facts = with(facts, measures::of_whole(self.profile, &self.totals));
        pretty(out, &Report { facts, functions: Lazy(RefCell::new(functions)) })
    }
}

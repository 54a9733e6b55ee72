//! Folded stacks, for flame graph tools: `main;work;leaf MICROSECONDS` on each line, or the amount
//! of a measure.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Costs, path, waits};
use crate::analysis::tree::tree;
use crate::analysis::{Metric, Selection};
use crate::profile::{Profile, printable};

/// The format has no escapes, and its readers split at semicolons and skip lines that start with #.
fn frame(name: &str) -> String {
    let name = printable(name).replace(';', ":");
    if name.is_empty() || name.starts_with(['#', ' ']) { format!("_{name}") } else { name }
}

/// A measure has no stacks, so these are the ones that its call tree is estimated to have.
fn encode_estimates(profile: &Profile, inlines: bool, metric: Metric) -> Vec<u8> {
    let (_, branches) = tree(profile, &Selection { metric, ..Selection::default() }, inlines, 0.0);
    let (mut lines, mut path) = (BTreeMap::<String, f64>::new(), Vec::new());
    for branch in branches {
        path.truncate(branch.depth);
        if !path.is_empty() {
            *lines.entry(path.join(";")).or_default() -= branch.cost;
        }
        path.push(frame(&branch.step.name(profile)));
        *lines.entry(path.join(";")).or_default() += branch.cost;
    }
    text(lines.into_iter().map(|(path, cost)| (path, cost.round() as u64)))
}

fn text(lines: impl Iterator<Item = (String, u64)>) -> Vec<u8> {
    let lines = lines.filter(|&(_, cost)| cost > 0).map(|(path, cost)| format!("{path} {cost}\n"));
    lines.collect::<String>().into_bytes()
}

/// With `inlines`, inlined code gets frames of its own.
pub fn encode(profile: &Profile, inlines: bool, metric: Metric) -> Vec<u8> {
    if metric.measure().is_some() {
        return encode_estimates(profile, inlines, metric);
    }
    let Costs { stacks, rest } = Costs::of(profile, metric);
    let mut lines = BTreeMap::from_iter(rest.into_iter().map(|(name, time)| (name.into(), time)));
    let mut frames = FxHashMap::default();
    let all = stacks
        .into_iter()
        .map(|row| (row, false))
        .chain(waits(profile, metric).map(|row| (row, true)));
    for ((stack, nanoseconds), is_wait) in all {
        let mut line = String::new();
        for name in path(profile, stack, is_wait, inlines) {
            line.extend([frames.entry(name).or_insert_with(|| frame(name)), ";"]);
        }
        line.pop();
        let sum: &mut u64 = lines.entry(line).or_default();
        *sum = sum.saturating_add(nanoseconds);
    }
    text(lines.into_iter().map(|(path, time)| (path, time.saturating_add(500) / 1000)))
}

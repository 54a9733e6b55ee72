//! Folded stacks, for flame graph tools: `main;work;leaf MICROSECONDS` on each line.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Costs, path, waits};
use crate::analysis::Metric;
use crate::profile::{Profile, printable};

/// The format has no escapes, and its readers split at semicolons and skip lines that start with #.
fn frame(name: &str) -> String {
    let name = printable(name).replace(';', ":");
    if name.is_empty() || name.starts_with(['#', ' ']) { format!("_{name}") } else { name }
}

/// With `inlines`, inlined code gets frames of its own.
pub fn encode(profile: &Profile, inlines: bool, metric: Metric) -> Vec<u8> {
    let Costs { stacks, rest } = Costs::of(profile, metric);
    let mut lines = BTreeMap::from_iter(rest.into_iter().map(|(name, time)| (name.into(), time)));
    let mut frames = FxHashMap::default();
    let all =
        stacks.into_iter().map(|it| (it, false)).chain(waits(profile, metric).map(|it| (it, true)));
    for ((stack, nanoseconds), is_wait) in all {
        let mut line = String::new();
        for name in path(profile, stack, is_wait, inlines) {
            line.extend([frames.entry(name).or_insert_with(|| frame(name)), ";"]);
        }
        line.pop();
        let sum: &mut u64 = lines.entry(line).or_default();
        *sum = sum.saturating_add(nanoseconds);
    }
    let rounded = lines.into_iter().map(|(path, time)| (path, time.saturating_add(500) / 1000));
    let lines = rounded.filter(|line| line.1 > 0).map(|(path, time)| format!("{path} {time}\n"));
    lines.collect::<String>().into_bytes()
}

//! Folded stacks, for flame graph tools: `main;work;leaf MICROSECONDS` on each line.

use std::collections::BTreeMap;

use super::{Costs, TRUNCATED};
use crate::profile::{Profile, printable};

/// The format has no escapes, and its readers split at semicolons and skip lines that start with #.
fn frame(name: &str) -> String {
    let name = printable(name).replace(';', ":");
    if name.is_empty() || name.starts_with(['#', ' ']) { format!("_{name}") } else { name }
}

/// With `inlines`, inlined code gets frames of its own.
pub fn encode(profile: &Profile, inlines: bool) -> Vec<u8> {
    let names: Vec<_> = profile.functions.iter().map(|function| frame(&function.name)).collect();
    let Costs { stacks, rest } = Costs::of(profile);
    let mut lines = BTreeMap::from_iter(rest.into_iter().map(|(name, time)| (name.into(), time)));
    for (stack, nanoseconds) in stacks {
        let mut path = Vec::new();
        for location in profile.walk(stack.leaf) {
            let inlined = location.lines.iter().map(|line| line.function);
            let inlined = inlined.filter(|&id| inlines && id != location.function);
            path.extend(inlined.chain([location.function]).map(|id| &*names[id.index()]));
        }
        path.extend(stack.kind.truncated.then_some(TRUNCATED));
        path.reverse();
        *lines.entry(path.join(";")).or_default() += nanoseconds;
    }
    let rounded = lines.into_iter().map(|(path, time)| (path, time.saturating_add(500) / 1000));
    let lines = rounded.filter(|line| line.1 > 0).map(|(path, time)| format!("{path} {time}\n"));
    lines.collect::<String>().into_bytes()
}

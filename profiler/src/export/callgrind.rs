//! Callgrind's format, for KCachegrind and `callgrind_annotate`.
//!
//! Its readers take a function's inclusive cost to be the sum of the calls into it. So a stack is
//! charged only to the outermost call of each function on it, and recursion counts time once.

use std::collections::BTreeMap;
use std::io::{self, Write};

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Costs, TRUNCATED, notes, waits};
use crate::analysis::Metric;
use crate::analysis::propagate::{Call, CallGraph};
use crate::profile::{Location, Profile, SourceId, printable};

/// A reader takes the cost of a call with a count of 0 for the caller's own.
const UNCOUNTED: &str = "A call that was sampled but not counted, such as one into libc, shows \
                             as 1x. The event Calls has only true counts.";
pub const ESTIMATED: &str = "Callers' times are estimates, shared out by their numbers of calls.";

#[derive(Clone, Copy, Default)]
struct Cost {
    nanoseconds: u64,
    calls: u64,
}

impl Cost {
    fn spend(&mut self, nanoseconds: u64) {
        self.nanoseconds = self.nanoseconds.saturating_add(nanoseconds);
    }
}

/// A function, by its index in the profile. Those past the profile's own are placeholders.
#[derive(Default)]
struct Block {
    source: Option<SourceId>,
    own: BTreeMap<u32, Cost>,
    /// By callee and line.
    calls: BTreeMap<(usize, u32), Cost>,
}

struct Blocks<'a> {
    profile: &'a Profile,
    blocks: BTreeMap<usize, Block>,
    placeholders: Vec<&'static str>,
}

impl<'a> Blocks<'a> {
    /// Inlined code counts as the line that it was inlined at.
    fn place(&mut self, location: &Location) -> (usize, u32) {
        let block = self.blocks.entry(location.function.index()).or_default();
        let line = location.lines.last();
        let line = line.filter(|line| *block.source.get_or_insert(line.source) == line.source);
        (location.function.index(), line.map_or(0, |line| line.number))
    }

    fn own(&mut self, (function, line): (usize, u32)) -> &mut Cost {
        self.blocks.entry(function).or_default().own.entry(line).or_default()
    }

    fn call(&mut self, (caller, line): (usize, u32), callee: usize) -> &mut Cost {
        self.blocks.entry(caller).or_default().calls.entry((callee, line)).or_default()
    }

    fn of(profile: &'a Profile, metric: Metric) -> Self {
        let mut this = Blocks { profile, blocks: BTreeMap::new(), placeholders: vec![TRUNCATED] };
        let truncated = profile.functions.len();
        let is_estimated = |thread| profile[profile.run_of(thread)].estimated;
        let (mut sites, mut calls, mut leaves) = (Vec::new(), Vec::new(), vec![0.0; truncated]);
        for arc in &profile.arcs {
            let (site, entry) =
                (this.place(&profile[arc.caller]), this.place(&profile[arc.callee]));
            this.own(entry).calls += arc.count;
            this.call(site, entry.0).calls += arc.count;
            if is_estimated(arc.thread) {
                sites.push(site);
                calls.push(Call { caller: site.0, callee: entry.0, count: arc.count });
            }
        }

        let Costs { stacks, rest } = Costs::of(profile, metric);
        let mut seen = FxHashSet::default();
        for (stack, nanoseconds) in stacks.into_iter().chain(waits(profile, metric)) {
            let mut path: Vec<_> = profile.walk(stack.leaf).map(|at| this.place(at)).collect();
            this.own(path[0]).spend(nanoseconds);
            if is_estimated(stack.thread) {
                leaves[path[0].0] += nanoseconds as f64;
                continue;
            }
            path.extend(stack.kind.truncated.then_some((truncated, 0)));
            seen.clear();
            seen.insert(path[path.len() - 1].0);
            for pair in path.windows(2).rev().filter(|pair| seen.insert(pair[0].0)) {
                this.call(pair[1], pair[0].0).spend(nanoseconds);
            }
        }
        for (name, nanoseconds) in rest {
            this.own((truncated + this.placeholders.len(), 0)).nanoseconds = nanoseconds;
            this.placeholders.push(name);
        }

        let graph = CallGraph::new(leaves.len(), calls);
        let shares = graph.estimate(&leaves, |_| true).calls;
        for ((site, call), share) in sites.into_iter().zip(&graph.calls).zip(shares) {
            this.call(site, call.callee).spend(share.total() as u64);
        }
        this
    }

    /// Each function's module, file and name. Readers would add up two with one file and name.
    fn names(&self) -> FxHashMap<usize, [String; 3]> {
        let profile = self.profile;
        let mut uses = FxHashMap::<_, u32>::default();
        let mut names = FxHashMap::default();
        for (&index, block) in &self.blocks {
            let (module, name) = match profile.functions.get(index) {
                Some(function) => (&*profile[function.module].path, &*function.name),
                None => ("???", self.placeholders[index - profile.functions.len()]),
            };
            let file = block.source.map_or("???", |id| &profile[id]);
            let name = match uses.entry((file, name)).and_modify(|uses| *uses += 1).or_insert(1) {
                1 => name.to_owned(),
                number => format!("{name} #{number}"),
            };
            names.insert(index, [module, file, &name].map(printable));
        }
        names
    }

    fn write(&self, out: &mut Vec<u8>) -> io::Result<()> {
        let names = self.names();
        // A name is spelled out once, and numbered. That also protects one such as `(1)`.
        let mut numbers: [IndexSet<&str>; 3] = Default::default();
        let mut introduce = |out: &mut Vec<u8>, function: usize, caller: Option<usize>| {
            let keys = if caller.is_some() { ["cob", "cfi", "cfn"] } else { ["ob", "fl", "fn"] };
            for (part, (key, name)) in keys.iter().zip(&names[&function]).enumerate() {
                // callgrind_annotate shortens a file's path only where it is not a callee's.
                if *key == "cfi" && caller.is_some_and(|caller| names[&caller][part] == *name) {
                    continue;
                }
                match numbers[part].insert_full(name) {
                    (number, true) => writeln!(out, "{key}=({}) {name}", number + 1)?,
                    (number, false) => writeln!(out, "{key}=({})", number + 1)?,
                }
            }
            io::Result::Ok(())
        };
        for (&function, block) in &self.blocks {
            writeln!(out)?;
            introduce(out, function, None)?;
            for (line, cost) in &block.own {
                writeln!(out, "{line} {} {}", cost.nanoseconds, cost.calls)?;
            }
            for (&(callee, line), cost) in &block.calls {
                introduce(out, callee, Some(function))?;
                let entry = self.blocks[&callee].own.iter().find(|(_, cost)| cost.calls > 0);
                writeln!(out, "calls={} {}", cost.calls.max(1), entry.map_or(0, |it| *it.0))?;
                writeln!(out, "{line} {} {}", cost.nanoseconds, cost.calls)?;
            }
        }
        Ok(())
    }
}

pub fn encode(profile: &Profile, metric: Metric) -> io::Result<Vec<u8>> {
    let blocks = Blocks::of(profile, metric);
    let mut out = Vec::new();
    writeln!(out, "# callgrind format\nversion: 1\ncreator: arcprof")?;
    let command = profile.runs.first().map(|run| run.command.join(" ")).unwrap_or_default();
    writeln!(out, "cmd: {}", printable(&command))?;
    let estimated = profile.runs.iter().any(|run| run.estimated).then_some(ESTIMATED);
    for note in notes(profile).iter().map(String::as_str).chain(estimated).chain([UNCOUNTED]) {
        writeln!(out, "desc: Note: {}", printable(note))?;
    }
    writeln!(
        out,
        "positions: line\nevent: ns : {} in nanoseconds\nevents: ns Calls",
        metric.noun()
    )?;
    let own = blocks.blocks.values().flat_map(|block| block.own.values());
    let time = own.clone().fold(0, |sum, cost| cost.nanoseconds.saturating_add(sum));
    writeln!(out, "summary: {time} {}", own.map(|cost| cost.calls).sum::<u64>())?;
    blocks.write(&mut out)?;
    Ok(out)
}

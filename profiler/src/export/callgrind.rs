//! Callgrind's format, for KCachegrind and `callgrind_annotate`.
//!
//! Its readers take a function's inclusive cost to be the sum of the calls into it. So a stack is
//! charged only to the outermost call of each function on it, and recursion counts time once.
//! A profile that has amounts is written by instruction as well as by line.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Costs, SHARED, TRUNCATED, notes, waits};
use crate::analysis::propagate::{Call, CallGraph};
use crate::analysis::{Metric, Selection, cold_parts};
use crate::profile::{INSTRUCTIONS, Location, MeasureId, Profile, SourceId, printable};

/// A reader takes the cost of a call with a count of 0 for the caller's own.
const UNCOUNTED: &str = "A call that was sampled but not counted, such as one into libc, shows \
                             as 1x. The event Calls has only true counts.";
pub const ESTIMATED: &str = "Callers' times are estimates, shared out by their numbers of calls.";

/// The events, in the order in which a [`Cost`] has them. The profile's measures follow.
const TIME: usize = 0;
const CALLS: usize = 1;
const FIRST_MEASURE: usize = 2;
const LONGEST_INSTRUCTION: u64 = 15;

/// By event. Those past its end are 0.
#[derive(Clone, Default)]
struct Cost(Vec<u64>);

impl Cost {
    fn add(&mut self, event: usize, amount: u64) {
        self.0.resize(self.0.len().max(event + 1), 0);
        self.0[event] = self.0[event].saturating_add(amount);
    }

    fn of(&self, event: usize) -> u64 {
        self.0.get(event).copied().unwrap_or(0)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    /// 0 in a file that has only lines.
    address: u64,
    line: u32,
}

#[derive(Clone, Copy)]
struct Place {
    /// Its index in the profile. Those past the profile's own are placeholders.
    function: usize,
    position: Position,
}

impl Place {
    fn placeholder(function: usize) -> Place {
        Place { function, position: Position::default() }
    }
}

#[derive(Default)]
struct FunctionCosts {
    source: Option<SourceId>,
    /// The addresses of its instructions that were counted.
    instructions: BTreeSet<u64>,
    own: BTreeMap<Position, Cost>,
    /// By callee.
    calls: BTreeMap<(usize, Position), Cost>,
}

struct Functions<'a> {
    profile: &'a Profile,
    functions: BTreeMap<usize, FunctionCosts>,
    placeholders: Vec<&'static str>,
    has_addresses: bool,
    /// In the order of the file's columns.
    events: Vec<usize>,
}

/// Calls among which costs that have no stacks are shared, each with its place.
#[derive(Default)]
struct Arcs {
    sites: Vec<Place>,
    calls: Vec<Call>,
}

impl<'a> Functions<'a> {
    /// Inlined code counts as the line that it was inlined at.
    fn place(&mut self, location: &Location) -> Place {
        let costs = self.functions.entry(location.function.index()).or_default();
        let line = location.lines.last();
        let line = line.filter(|line| *costs.source.get_or_insert(line.source) == line.source);
        let address = if self.has_addresses { location.address.0 } else { 0 };
        let position = Position { address, line: line.map_or(0, |line| line.number) };
        Place { function: location.function.index(), position }
    }

    /// A profile has the last byte of a call, and a reader wants its first.
    fn call_site(&mut self, location: &Location) -> Place {
        let mut place = self.place(location);
        let last = place.position.address;
        let near = self.functions[&place.function]
            .instructions
            .range(last.saturating_sub(LONGEST_INSTRUCTION - 1)..=last);
        place.position.address = near.copied().next_back().unwrap_or(last);
        place
    }

    fn own(&mut self, place: Place) -> &mut Cost {
        self.functions.entry(place.function).or_default().own.entry(place.position).or_default()
    }

    fn call(&mut self, site: Place, callee: usize) -> &mut Cost {
        self.functions
            .entry(site.function)
            .or_default()
            .calls
            .entry((callee, site.position))
            .or_default()
    }

    /// Gives each call its share of an event, by the numbers of calls. `own` is by function.
    fn estimate(&mut self, arcs: &Arcs, event: usize, own: &[f64]) {
        let graph = CallGraph::new(own.len(), arcs.calls.clone());
        let shares = graph.estimate(own, |_| true).calls;
        for ((&site, call), share) in arcs.sites.iter().zip(&graph.calls).zip(shares) {
            self.call(site, call.callee).add(event, share.total().round() as u64);
        }
    }

    /// Returns each function's own amount.
    fn add_amounts(&mut self, measure: MeasureId) -> Vec<f64> {
        let profile = self.profile;
        let mut amounts =
            Vec::from_iter(Selection::default().amounts_by_location(profile, measure));
        amounts.sort_unstable();
        let mut own = vec![0.0; profile.functions.len()];
        for (location, amount) in amounts {
            let place = self.place(&profile[location]);
            self.own(place).add(FIRST_MEASURE + measure.index(), amount);
            self.functions
                .entry(place.function)
                .or_default()
                .instructions
                .insert(place.position.address);
            own[place.function] += amount as f64;
        }
        own
    }

    /// `stackless` are the arcs of the runs that have no stacks.
    fn add_time(&mut self, metric: Metric, stackless: &Arcs) {
        let profile = self.profile;
        let truncated = profile.functions.len();
        let Costs { stacks, rest } = Costs::of(profile, metric);
        let (mut seen, mut leaves) = (FxHashSet::default(), vec![0.0; truncated]);
        for (stack, nanoseconds) in stacks.into_iter().chain(waits(profile, metric)) {
            let mut path = vec![self.place(&profile[profile[stack.leaf].location])];
            path.extend(profile.walk(stack.leaf).skip(1).map(|site| self.call_site(site)));
            self.own(path[0]).add(TIME, nanoseconds);
            if profile.is_estimated(stack.thread) {
                leaves[path[0].function] += nanoseconds as f64;
                continue;
            }
            path.extend(stack.kind.truncated.then_some(Place::placeholder(truncated)));
            seen.clear();
            seen.insert(path[path.len() - 1].function);
            for pair in path.windows(2).rev().filter(|pair| seen.insert(pair[0].function)) {
                self.call(pair[1], pair[0].function).add(TIME, nanoseconds);
            }
        }
        for (name, nanoseconds) in rest {
            self.own(Place::placeholder(truncated + self.placeholders.len()))
                .add(TIME, nanoseconds);
            self.placeholders.push(name);
        }
        self.estimate(stackless, TIME, &leaves);
    }

    fn of(profile: &'a Profile, metric: Metric) -> Self {
        let has_addresses = !profile.amounts.is_empty();
        let measures = 0..if has_addresses { profile.measures.len() } else { 0 };
        let mut events = Vec::from_iter(0..FIRST_MEASURE + measures.len());
        // Readers sort by the first.
        events.sort_by_key(|&event| {
            metric.measure().is_none_or(|id| event != FIRST_MEASURE + id.index())
        });
        let (functions, placeholders) = (BTreeMap::new(), vec![TRUNCATED]);
        let mut this = Functions { profile, functions, placeholders, has_addresses, events };
        let amounts = Vec::from_iter(measures.map(|index| this.add_amounts(MeasureId::at(index))));

        let (mut all, mut stackless) = (Arcs::default(), Arcs::default());
        for arc in &profile.arcs {
            let site = this.call_site(&profile[arc.caller]);
            let entry = this.call_site(&profile[arc.callee]);
            this.own(entry).add(CALLS, arc.count);
            this.call(site, entry.function).add(CALLS, arc.count);
            let arcs = if profile.is_estimated(arc.thread) { &mut stackless } else { &mut all };
            arcs.sites.push(site);
            arcs.calls.push(Call {
                caller: site.function,
                callee: entry.function,
                count: arc.count,
            });
        }
        for call in cold_parts(profile) {
            let has_run = |function| amounts.iter().any(|own: &Vec<f64>| own[function] > 0.0);
            if has_run(call.caller) && has_run(call.callee) {
                let start = profile.functions[call.caller].start.0;
                all.sites.push(Place {
                    function: call.caller,
                    position: Position { address: start, line: 0 },
                });
                all.calls.push(call);
            }
        }
        this.add_time(metric.time(), &stackless);
        for (event, own) in (FIRST_MEASURE..).zip(amounts) {
            this.estimate(&all, event, &own);
        }
        this
    }

    fn position(&self, Position { address, line }: Position) -> String {
        if self.has_addresses { format!("{address:#x} {line}") } else { line.to_string() }
    }

    fn figures(&self, cost: &Cost) -> String {
        Vec::from_iter(self.events.iter().map(|&event| cost.of(event).to_string())).join(" ")
    }

    /// Instructions go by callgrind's own name for them, which its readers know.
    fn event_name(&self, event: usize) -> &str {
        match event {
            TIME => "ns",
            CALLS => "Calls",
            measure => match &*self.profile.measures[measure - FIRST_MEASURE].name {
                INSTRUCTIONS => "Ir",
                name => name,
            },
        }
    }

    /// Each function's module, file and name. Readers would add up two with one file and name.
    fn names(&self) -> FxHashMap<usize, [String; 3]> {
        let profile = self.profile;
        let mut uses = FxHashMap::<_, u32>::default();
        let mut names = FxHashMap::default();
        for (&index, costs) in &self.functions {
            let (module, name) = match profile.functions.get(index) {
                Some(function) => (&*profile[function.module].path, &*function.name),
                None => ("???", self.placeholders[index - profile.functions.len()]),
            };
            let file = costs.source.map_or("???", |id| &profile[id]);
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
        for (&function, costs) in &self.functions {
            writeln!(out)?;
            introduce(out, function, None)?;
            for (&position, cost) in &costs.own {
                writeln!(out, "{} {}", self.position(position), self.figures(cost))?;
            }
            for (&(callee, position), cost) in &costs.calls {
                introduce(out, callee, Some(function))?;
                let entry = self.functions[&callee].own.iter().find(|(_, cost)| cost.of(CALLS) > 0);
                let entry = entry.map(|(&position, _)| position).unwrap_or_default();
                writeln!(out, "calls={} {}", cost.of(CALLS).max(1), self.position(entry))?;
                writeln!(out, "{} {}", self.position(position), self.figures(cost))?;
            }
        }
        Ok(())
    }
}

pub fn encode(profile: &Profile, metric: Metric) -> io::Result<Vec<u8>> {
    let functions = Functions::of(profile, metric);
    let mut out = Vec::new();
    writeln!(out, "# callgrind format\nversion: 1\ncreator: arcprof")?;
    let command = profile.runs.first().map(|run| run.command.join(" ")).unwrap_or_default();
    writeln!(out, "cmd: {}", printable(&command))?;
    let estimated = profile.runs.iter().any(|run| run.estimated).then_some(ESTIMATED);
    let remarks = estimated.into_iter().chain(functions.has_addresses.then_some(SHARED));
    for note in notes(profile).iter().map(String::as_str).chain(remarks).chain([UNCOUNTED]) {
        writeln!(out, "desc: Note: {}", printable(note))?;
    }
    writeln!(out, "positions: {}line", if functions.has_addresses { "instr " } else { "" })?;
    writeln!(out, "event: ns : {} in nanoseconds", metric.time().noun(profile))?;
    let names = Vec::from_iter(functions.events.iter().map(|&event| functions.event_name(event)));
    writeln!(out, "events: {}", names.join(" "))?;
    let mut summary = Cost::default();
    for cost in functions.functions.values().flat_map(|costs| costs.own.values()) {
        cost.0.iter().enumerate().for_each(|(event, &amount)| summary.add(event, amount));
    }
    writeln!(out, "summary: {}", functions.figures(&summary))?;
    functions.write(&mut out)?;
    Ok(out)
}

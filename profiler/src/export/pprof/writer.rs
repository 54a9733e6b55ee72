//! Turning a profile into a pprof document, in full detail.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::messages::{Document, Function, Label, Line, Location, Mapping, Sample, ValueType};
use crate::analysis::{Metric, measures};
use crate::export::{Costs, LEAVES, TRUNCATED, notes};
use crate::profile::{LocationId, ModuleId, Profile, RegionId, Stack, ThreadId};

/// Addresses are as linked, so every mapping spans the whole of user space.
const USER_SPACE: u64 = 1 << 47;
/// The last three are there only if waits were measured. The profile's own measures follow.
const SAMPLE_TYPES: [(&str, &str); 6] = [
    ("calls", "count"),
    ("samples", "count"),
    ("cpu", "nanoseconds"),
    ("wait", "nanoseconds"),
    ("preempted", "nanoseconds"),
    ("wall", "nanoseconds"),
];

fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

/// Adds to a document only what its samples use.
struct Writer<'a> {
    profile: &'a Profile,
    document: Document,
    strings: IndexSet<String, FxBuildHasher>,
    modules: IndexSet<ModuleId, FxBuildHasher>,
    /// By name, symbol and source file.
    functions: IndexSet<[u64; 3], FxBuildHasher>,
    locations: FxHashMap<LocationId, u64>,
    labels: FxHashMap<ThreadId, Vec<Label>>,
}

impl Writer<'_> {
    fn string(&mut self, text: &str) -> u64 {
        let known = self.strings.get_index_of(text);
        known.unwrap_or_else(|| self.strings.insert_full(text.into()).0) as u64
    }

    fn value_type(&mut self, name: &str, unit: &str) -> ValueType {
        ValueType { name: self.string(name), unit: self.string(unit) }
    }

    fn line(&mut self, names: [&str; 3], number: u32) -> Line {
        let key = names.map(|text| self.string(text));
        Line { function: self.functions.insert_full(key).0 as u64 + 1, number }
    }

    fn add_location(&mut self, mapping: u64, address: u64, lines: Vec<Line>) -> u64 {
        let id = self.document.locations.len() as u64 + 1;
        self.document.locations.push(Location { id, mapping, address, lines });
        id
    }

    /// A location for what is no code.
    fn placeholder(&mut self, name: &str) -> u64 {
        let line = self.line([name, "", ""], 0);
        self.add_location(0, 0, vec![line])
    }

    fn location(&mut self, id: LocationId) -> u64 {
        if let Some(&known) = self.locations.get(&id) {
            return known;
        }
        let (profile, location) = (self.profile, &self.profile[id]);
        let known =
            location.lines.iter().map(|line| (line.function, &*profile[line.source], line.number));
        let has_holder =
            location.lines.last().is_some_and(|line| line.function == location.function);
        let holder = (!has_holder).then_some((location.function, "", 0));
        let lines = (known.chain(holder))
            .map(|(id, source, number)| {
                self.line([&profile[id].name, &profile[id].symbol, source], number)
            })
            .collect();
        let mapping = self.modules.insert_full(profile[location.function].module).0 as u64 + 1;
        let added = self.add_location(mapping, location.address.0, lines);
        self.locations.insert(id, added);
        added
    }

    fn labels(&mut self, id: ThreadId) -> Vec<Label> {
        if let Some(known) = self.labels.get(&id) {
            return known.clone();
        }
        let thread = &self.profile[id];
        let process = &self.profile[thread.process];
        let number = |id: u32| if id == 0 { String::new() } else { id.to_string() };
        let texts = [
            ("host", &self.profile[process.run].host),
            ("cgroup", &process.cgroup),
            ("unit", &process.service().unit().unwrap_or_default().into()),
            ("container", &process.service().container().unwrap_or_default().into()),
            ("process", &process.name),
            ("pid", &number(process.pid)),
            ("thread", &thread.name),
            ("tid", &number(thread.tid)),
        ];
        let labels: Vec<_> = (texts.into_iter().filter(|(_, text)| !text.is_empty()))
            .map(|(key, text)| Label { key: self.string(key), text: self.string(text) })
            .collect();
        self.labels.insert(id, labels.clone());
        labels
    }

    /// How many of [`SAMPLE_TYPES`] it has.
    fn fixed_types(&self) -> usize {
        self.document.sample_types.len() - self.profile.measures.len()
    }

    /// The values are those of [`SAMPLE_TYPES`].
    fn add_sample(&mut self, thread: Option<ThreadId>, locations: Vec<u64>, values: [u64; 6]) {
        let mut values = Vec::from_iter(values[..self.fixed_types()].iter().copied().map(signed));
        values.resize(self.document.sample_types.len(), 0);
        let labels = thread.map(|id| self.labels(id)).unwrap_or_default();
        self.document.samples.push(Sample { locations, values, labels });
    }

    /// Adds a sample of counts, which gets a label for each region that they were made in.
    fn add_counts(
        &mut self,
        thread: ThreadId,
        region: Option<RegionId>,
        locations: Vec<u64>,
        column: usize,
        count: u64,
    ) {
        let (profile, mut labels) = (self.profile, self.labels(thread));
        for id in profile.regions_around(region) {
            labels
                .push(Label { key: self.string("region"), text: self.string(profile[id].name()) });
        }
        let mut values = vec![0; self.document.sample_types.len()];
        values[column] = signed(count);
        self.document.samples.push(Sample { locations, values, labels });
    }

    fn add_stack(&mut self, stack: &Stack, truncated: u64, values: [u64; 6]) {
        let profile = self.profile;
        let frames = std::iter::successors(Some(stack.leaf), |&id| profile[id].caller);
        let frames = frames.map(|id| self.location(profile[id].location));
        let locations = frames.chain(stack.kind.truncated.then_some(truncated)).collect();
        self.add_sample(Some(stack.thread), locations, values);
    }

    fn add_samples(&mut self) {
        let profile = self.profile;
        let Costs { stacks, rest } = Costs::of(profile, Metric::Cpu);
        let truncated = self.placeholder(TRUNCATED);
        for (stack, time) in stacks {
            self.add_stack(stack, truncated, [0, stack.samples, time, 0, 0, time]);
        }
        for (name, time) in rest {
            let location = self.placeholder(name);
            self.add_sample(None, vec![location], [0, 0, time, 0, 0, time]);
        }
        for wait in &profile.waits {
            let (time, preempted) = (wait.nanoseconds, u64::from(wait.kind.preempted));
            self.add_stack(wait, truncated, [0, 0, 0, time, preempted * time, time]);
        }
        let mut entries = FxHashMap::default();
        for arc in &profile.arcs {
            let callee = *entries.entry(arc.callee).or_insert_with(|| self.entry(arc.callee));
            let locations = vec![callee, self.location(arc.caller)];
            self.add_counts(arc.thread, arc.region, locations, 0, arc.count);
        }
        for row in &profile.amounts {
            let column = self.fixed_types() + row.measure.index();
            let mut amounts = Vec::from_iter(measures::by_location(profile, [row].into_iter()));
            amounts.sort_unstable();
            for (location, amount) in amounts {
                let locations = vec![self.location(location)];
                self.add_counts(row.thread, row.region, locations, column, amount);
            }
        }
    }

    /// A callee's location, without any code that was inlined into its prologue.
    fn entry(&mut self, id: LocationId) -> u64 {
        let whole = self.location(id);
        match &self.document.locations[whole as usize - 1] {
            Location { mapping, address, lines, .. } if lines.len() > 1 => {
                let Line { function, number } = lines[lines.len() - 1];
                self.add_location(*mapping, *address, vec![Line { function, number }])
            }
            _ => whole,
        }
    }

    fn add_facts(&mut self, metric: Metric) {
        let runs = self.profile.runs.iter();
        let types = &SAMPLE_TYPES[..if runs.clone().any(|run| run.has_waits) { 6 } else { 3 }];
        self.document.sample_types =
            types.iter().map(|(name, unit)| self.value_type(name, unit)).collect();
        for measure in &self.profile.measures {
            let kind = self.value_type(&measure.name, &measure.unit);
            self.document.sample_types.push(kind);
        }
        self.document.period_type = Some(self.value_type("cpu", "nanoseconds"));
        self.document.default_sample_type = self.string(metric.name(self.profile));
        let frequency = runs.clone().map(|run| run.frequency).max().unwrap_or(0);
        self.document.period = 1_000_000_000_u64.checked_div(frequency.into()).unwrap_or(0);
        let start = runs.clone().map(|run| run.started_unix_ns).min().unwrap_or(0);
        let end = runs.map(|run| run.started_unix_ns.saturating_add(run.wall_ns)).max();
        (self.document.started_ns, self.document.duration_ns) = (start, end.unwrap_or(0) - start);
        let mut notes = notes(self.profile);
        notes.extend(self.profile.runs.iter().any(|run| run.estimated).then(|| LEAVES.into()));
        self.document.comments = notes.iter().map(|note| self.string(note)).collect();
    }

    fn finish(mut self) -> Document {
        for (id, module) in (1..).zip(std::mem::take(&mut self.modules)) {
            let module = &self.profile[module];
            let hex: String = module.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
            let (path, build_id) = (self.string(&module.path), self.string(&hex));
            let mapping = Mapping { id, limit: USER_SPACE, path, build_id, has_functions: true };
            self.document.mappings.push(mapping);
        }
        let function =
            |(id, [name, symbol, source]): (u64, [u64; 3])| Function { id, name, symbol, source };
        Document {
            functions: (1..).zip(self.functions).map(function).collect(),
            strings: self.strings.into_iter().collect(),
            ..self.document
        }
    }
}

pub fn document(profile: &Profile, metric: Metric) -> Document {
    // pprof takes the first mapping for the program.
    let programs = profile.processes.iter().flat_map(|process| &process.executables).copied();
    let program = programs.min_by_key(|&id| !profile[id].instrumented);
    let mut writer = Writer {
        profile,
        document: Document::default(),
        strings: IndexSet::from_iter([String::new()]),
        modules: IndexSet::from_iter(program),
        functions: IndexSet::default(),
        locations: FxHashMap::default(),
        labels: FxHashMap::default(),
    };
    writer.add_facts(metric);
    writer.add_samples();
    writer.finish()
}

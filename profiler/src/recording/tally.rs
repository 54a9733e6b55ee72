//! Running totals of the functions that `count` and `latency` name, by program and service.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::instrument::{FunctionFilter, Selected};
use crate::profile::{ProcessId, Service, ThreadId};
use crate::replay::{ArcKey, Measurements, ProcessRow};
use crate::symbolize::demangle;
use crate::target::files::{Code, CodeId, Files};
use crate::target::space::Place;

/// The upper ends of a histogram's buckets, from a microsecond to ten seconds. One more has the rest.
pub const BUCKETS_NS: [u64; 22] = {
    let (mut ends, mut index) = ([0; 22], 0);
    while index < ends.len() {
        ends[index] = [1000, 2500, 5000][index % 3] * 10_u64.pow(index as u32 / 3);
        index += 1;
    }
    ends
};

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Tally {
    pub calls: u64,
    pub is_timed: bool,
    /// The timed calls in each bucket, and in no other.
    pub buckets: [u64; BUCKETS_NS.len() + 1],
    pub timed_ns: u128,
}

/// Whose calls a tally has. What does not apply is empty.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub function: String,
    /// The names of the files, without their folders.
    pub module: String,
    pub program: String,
    pub unit: String,
    pub container: String,
}

pub type Tallies = BTreeMap<Owner, Tally>;

impl Tally {
    pub fn add(&mut self, other: &Tally) {
        self.calls = self.calls.saturating_add(other.calls);
        self.is_timed |= other.is_timed;
        self.timed_ns = self.timed_ns.saturating_add(other.timed_ns);
        for (own, more) in self.buckets.iter_mut().zip(other.buckets) {
            *own = own.saturating_add(more);
        }
    }

    fn since(mut self, earlier: &Tally) -> Tally {
        self.calls -= earlier.calls;
        self.timed_ns -= earlier.timed_ns;
        for (own, less) in self.buckets.iter_mut().zip(earlier.buckets) {
            *own -= less;
        }
        self
    }

    fn add_timed(&mut self, length_ns: u64, calls: u64) {
        let bucket = &mut self.buckets[BUCKETS_NS.partition_point(|&end| end < length_ns)];
        *bucket = bucket.saturating_add(calls);
        self.timed_ns = self.timed_ns.saturating_add(u128::from(length_ns) * u128::from(calls));
    }
}

/// The named functions of one file, in order of address.
struct Named {
    code: Code,
    functions: Vec<Selected>,
}

struct Lookup<'a> {
    files: &'a Files,
    filter: &'a FunctionFilter,
    by_file: FxHashMap<CodeId, Named>,
}

/// A file, and the index of one of its named functions.
type Function = (CodeId, usize);

impl Lookup<'_> {
    fn file(&mut self, id: CodeId) -> &Named {
        self.by_file.entry(id).or_insert_with(|| {
            let code = self.files.get(id);
            let mut functions = self.filter.selected(&code);
            functions.sort_by_key(|function| function.symbol.addresses.start);
            functions.dedup_by_key(|function| function.symbol.addresses.start);
            Named { code, functions }
        })
    }

    fn function_at(&mut self, Place { code, address }: Place) -> Option<Function> {
        let functions = &self.file(code).functions;
        let after = functions.partition_point(|one| one.symbol.addresses.start <= address.0);
        let index = after.checked_sub(1)?;
        functions[index].symbol.addresses.contains(&address.0).then_some((code, index))
    }

    /// Adds to the function's tally in a process, which is made even if there is nothing to add.
    fn add(&mut self, all: &mut Tallies, row: &ProcessRow, function: Function, mut tally: Tally) {
        let (filter, service) = (self.filter, Service(&row.cgroup));
        let Named { code, functions } = self.file(function.0);
        let Selected { symbol, asked_as, .. } = &functions[function.1];
        let is_this = |timed: &Selected| timed.symbol.addresses == symbol.addresses;
        tally.is_timed = filter.timed.of(code).iter().any(is_this) && filter.can_time(code, symbol);
        let path = row.path.as_deref().unwrap_or_default();
        let owner = Owner {
            function: asked_as.clone().unwrap_or_else(|| demangle(&symbol.name)),
            module: code.name().into(),
            program: path.rsplit('/').next().unwrap_or_default().into(),
            unit: service.unit().unwrap_or_default().into(),
            container: service.container().unwrap_or_default().into(),
        };
        all.entry(owner).or_default().add(&tally);
    }
}

/// How much of the present interval has been handed out. It is kept by process, so that no total
/// falls when a process moves to another cgroup.
#[derive(Default)]
pub struct Tallied(FxHashMap<(ProcessId, Function), Tally>);

impl Tallied {
    /// What the interval's measurements have gained.
    pub fn news(&mut self, all: &Measurements, files: &Files, filter: &FunctionFilter) -> Tallies {
        let mut news = Tallies::new();
        if all.run.chosen.is_empty() && all.run.timed.is_empty() {
            return news;
        }
        let mut lookup = Lookup { files, filter, by_file: FxHashMap::default() };
        let process = |thread: ThreadId| all.threads[thread.index()].process;
        let mut now = FxHashMap::<_, Tally>::default();
        for (&ArcKey { thread, callee, .. }, calls) in &all.arcs {
            if let Some(function) = lookup.function_at(callee) {
                let tally = now.entry((process(thread), function)).or_default();
                tally.calls = tally.calls.saturating_add(calls.total());
            }
        }
        for (&(thread, start), timings) in &all.timings {
            if let Some(function) = lookup.function_at(start) {
                let tally = now.entry((process(thread), function)).or_default();
                for (&length_ns, calls) in &timings.durations {
                    tally.add_timed(length_ns, calls.total());
                }
            }
        }
        for (&key @ (process, function), tally) in &now {
            let (row, earlier) = (&all.processes[process.index()], self.0.get(&key));
            if row.path.is_some() && earlier != Some(tally) {
                lookup.add(
                    &mut news,
                    row,
                    function,
                    tally.since(earlier.unwrap_or(&Tally::default())),
                );
            }
        }
        self.0 = now;

        // Prometheus sees a rise only in a series that was there before it.
        let mut services = FxHashMap::default();
        for row in all.processes.iter().filter(|row| row.path.is_some()) {
            for &file in row.executables.last().into_iter().chain(&row.counted) {
                services.insert((&row.path, &row.cgroup, file), row);
            }
        }
        for ((.., file), row) in services {
            for index in 0..lookup.file(file).functions.len() {
                lookup.add(&mut news, row, (file, index), Tally::default());
            }
        }
        news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_upper_end() {
        let mut tally = Tally::default();
        for length_ns in [0, 1000, 1001, 10_000_000_000, 10_000_000_001] {
            tally.add_timed(length_ns, 1);
        }
        let filled =
            Vec::from_iter(tally.buckets.into_iter().enumerate().filter(|&(_, calls)| calls > 0));
        assert_eq!(filled, [(0, 2), (1, 1), (21, 1), (22, 1)]);
    }
}

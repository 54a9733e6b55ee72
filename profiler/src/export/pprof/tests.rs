//! Scrapes, as a collector would decode them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use proptest::prelude::*;

use super::cheapest::OTHER;
use super::messages::Sample;
use super::*;
use crate::export::TRUNCATED;
use crate::profile::generate::{profiles, seeded};
use crate::profile::*;

const TICK: u64 = 1_000_000;

/// A profile under construction. Its functions are numbered, and each has 256 addresses.
struct Program {
    code: Builder,
    name: fn(usize) -> String,
    rows: Profile,
}

impl Program {
    fn new() -> Program {
        let rows = Profile { runs: vec![Run::default()], ..Profile::default() };
        Program { code: Builder::default(), name: |number| format!("f{number}"), rows }
    }

    fn process(&mut self, name: &str) {
        let (run, pid, name) = (RunId(0), self.rows.processes.len() as u32 + 1, name.into());
        self.rows.processes.push(Process { run, pid, name, ..Process::default() });
        self.thread("main");
    }

    /// The measurements that follow are this thread's.
    fn thread(&mut self, name: &str) {
        let process = ProcessId::at(self.rows.processes.len() - 1);
        let tid = self.rows.threads.len() as u32 + 1;
        self.rows.threads.push(Thread { process, tid, name: name.into(), ..Thread::default() });
    }

    fn location(&mut self, number: usize, offset: usize) -> LocationId {
        let module = self.code.module(Module { path: "/program".into(), ..Module::default() });
        let (name, start) = ((self.name)(number), 256 * (number as u64 + 1));
        let function = self.code.function(Function {
            module,
            symbol: format!("_Z{name}"),
            name,
            start: ElfAddr(start),
            size: 256,
            instrumented: true,
            chosen_by: Vec::new(),
            aliases: Vec::new(),
            inlined: false,
        });
        let address = ElfAddr(start + offset as u64);
        self.code.location(Location { function, address, lines: vec![] })
    }

    fn call(&mut self, caller: usize, site: usize, callee: usize, count: u64) {
        let (caller, callee) = (self.location(caller, site), self.location(callee, 0));
        let thread = ThreadId::at(self.rows.threads.len() - 1);
        self.rows.arcs.push(Calls { thread, caller, callee, count, ..Calls::default() });
    }

    /// Function 0 calls each of the next functions once.
    fn call_each(&mut self, functions: usize) {
        (1..=functions).for_each(|callee| self.call(0, 1, callee, 1));
    }

    /// The stack goes from the outermost function to the leaf.
    fn sample(&mut self, stack: impl IntoIterator<Item = usize>, samples: u64) {
        let push = |caller, number| {
            let location = self.location(number, 1);
            Some(self.code.frame(Frame { location, caller }))
        };
        let (leaf, kind) = (stack.into_iter().fold(None, push).unwrap(), StackKind::default());
        let (thread, nanoseconds) = (ThreadId::at(self.rows.threads.len() - 1), samples * TICK);
        self.rows.threads[thread.index()].cpu_ns += nanoseconds;
        self.rows.stacks.push(Stack {
            thread,
            leaf,
            kind,
            samples,
            nanoseconds,
            ..Stack::default()
        });
    }

    /// Checks Pyroscope's limits and the totals too.
    fn scrape(self) -> Document {
        let calls: u64 = self.rows.arcs.iter().map(|arc| arc.count).sum();
        let samples: u64 = self.rows.stacks.iter().map(|stack| stack.samples).sum();
        let (compressed, mut bytes) = (encode_scrape(&self.code.finish(self.rows)), Vec::new());
        flate2::read::GzDecoder::new(&compressed[..]).read_to_end(&mut bytes).unwrap();
        let scrape = Document::decode(&bytes[..]).unwrap();
        assert!(bytes.len() < 2 << 20 && scrape.samples.len() <= 16_000);
        assert_within(&scrape, Limits::COLLECTORS);
        assert_eq!(totals(&scrape), [calls, samples, samples * TICK]);
        scrape
    }
}

fn one_process() -> Program {
    let mut program = Program::new();
    program.process("server");
    program
}

/// Parca also needs the ids of each table to count from 1.
fn assert_within(scrape: &Document, limits: Limits) {
    assert!(scrape.samples.len() <= limits.samples);
    assert!(scrape.encode_to_vec().len() <= limits.bytes, "{:?}", scrape.strings);
    assert!(scrape.strings.iter().all(|text| text.len() <= limits.string_bytes));
    let mut sets = BTreeSet::new();
    for sample in &scrape.samples {
        assert!(stack(scrape, sample).len() <= limits.depth);
        let values: Vec<_> = sample.labels.iter().map(|label| scrape.string(label.text)).collect();
        assert!(values.iter().all(|value| value.len() <= limits.label_bytes));
        sets.insert(values);
    }
    assert!(sets.len() * scrape.sample_types.len() <= limits.series);
    assert_eq!(scrape.strings[0], "");
    assert!((1..).zip(&scrape.locations).all(|(id, row)| row.id == id));
    assert!((1..).zip(&scrape.functions).all(|(id, row)| row.id == id));
    assert!((1..).zip(&scrape.mappings).all(|(id, row)| row.id == id));
    assert!(scrape.locations.iter().all(|row| row.mapping <= scrape.mappings.len() as u64));
}

/// The names of a sample's functions, from its leaf outwards.
fn stack<'a>(scrape: &'a Document, sample: &Sample) -> Vec<&'a str> {
    let lines = sample.locations.iter().flat_map(|&id| &scrape.location(id).lines);
    lines.map(|line| scrape.string(scrape.functions[line.function as usize - 1].name)).collect()
}

fn has_stack(scrape: &Document, names: &[&str]) -> bool {
    scrape.samples.iter().any(|sample| stack(scrape, sample) == names)
}

/// Each function's own calls, samples and nanoseconds.
fn own(scrape: &Document) -> BTreeMap<&str, [u64; 3]> {
    let mut sums = BTreeMap::<_, [u64; 3]>::new();
    for sample in &scrape.samples {
        let sum = sums.entry(stack(scrape, sample)[0]).or_default();
        (0..3).for_each(|at| sum[at] += sample.values[at] as u64);
    }
    sums
}

fn totals(scrape: &Document) -> [u64; 3] {
    [0, 1, 2].map(|at| scrape.samples.iter().map(|sample| sample.values[at] as u64).sum())
}

fn keys(scrape: &Document) -> Vec<&str> {
    scrape.samples[0].labels.iter().map(|label| scrape.string(label.key)).collect()
}

fn says(scrape: &Document, words: &str) -> bool {
    scrape.comments.iter().any(|&comment| scrape.string(comment).contains(words))
}

fn tight_limits() -> impl Strategy<Value = Limits> {
    (1..4_usize, 0..30_usize, 1400..2400_usize, 2..9_usize).prop_map(
        |(label_sets, more, bytes, depth)| Limits {
            samples: 2 * label_sets + more,
            bytes,
            depth,
            series: 7 * label_sets,
            label_bytes: 20,
            ..Limits::COLLECTORS
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, ..seeded() })]

    #[test]
    fn a_scrape_that_fits_is_the_same_as_an_export(profile in profiles()) {
        prop_assert_eq!(encode_scrape(&profile), encode(&profile, Metric::Cpu));
    }

    #[test]
    fn any_limits_are_met_and_each_function_that_stays_is_exact(
        profile in profiles(),
        limits in tight_limits(),
    ) {
        let whole = writer::document(&profile, Metric::Cpu);
        let scrape = fit::fit(whole.clone(), limits);
        assert_within(&scrape, limits);
        prop_assert_eq!(totals(&scrape), totals(&whole));
        let (truth, mut found) = (own(&whole), own(&scrape));
        if found.remove(OTHER).is_some() {
            prop_assert!(says(&scrape, OTHER));
        }
        prop_assert!(found.iter().all(|(name, values)| truth[name] == *values));
    }
}

#[test]
fn exactly_16000_samples_keep_all_their_detail() {
    for (threads, labels) in [(16, 4), (17, 3)] {
        let mut program = one_process();
        for _ in 0..threads {
            program.thread("worker");
            program.call_each(1000);
        }
        let scrape = program.scrape();
        assert_eq!((keys(&scrape).len(), says(&scrape, "`tid`")), (labels, threads == 17));
    }
}

#[test]
fn labels_are_given_up_only_as_far_as_needed() {
    type Start = fn(&mut Program, usize);
    let cases: [(Start, &[&str]); 4] = [
        (|program, _| program.thread("worker"), &["process", "pid", "thread"]),
        (|program, number| program.thread(&format!("worker{number}")), &["process", "pid"]),
        (|program, _| program.process("server"), &["process"]),
        (|program, number| program.process(&format!("server{number}")), &[]),
    ];
    for (start, kept) in cases {
        // These make few samples, but 6,000 series.
        let mut program = one_process();
        for number in 0..2000 {
            start(&mut program, number);
            program.call_each(1);
        }
        let scrape = program.scrape();
        assert_eq!(keys(&scrape), kept);
        assert!(has_stack(&scrape, &["f1", "f0"]) && scrape.location(1).address != 0);
    }
}

#[test]
fn the_sample_types_of_waits_leave_room_for_fewer_labels() {
    for has_waits in [false, true] {
        let mut program = Program::new();
        program.rows.runs[0].has_waits = has_waits;
        for number in 0..1000 {
            program.process(&format!("server{number}"));
            program.call_each(1);
        }
        assert_eq!(keys(&program.scrape()).is_empty(), has_waits);
    }
}

#[test]
fn call_sites_are_merged_before_any_caller_is_lost() {
    let mut program = one_process();
    (0..100_000).for_each(|arc| program.call(0, arc % 100, 1 + arc / 100, 1));
    let scrape = program.scrape();
    assert_eq!(scrape.samples.len(), 1000);
    assert!(
        scrape
            .samples
            .iter()
            .all(|sample| sample.values[0] == 100 && stack(&scrape, sample)[1] == "f0")
    );
    assert!(says(&scrape, "addresses") && !says(&scrape, TRUNCATED));
}

#[test]
fn the_cheapest_of_100000_arcs_lose_their_callers_and_every_function_stays_exact() {
    let mut program = one_process();
    (0..100_000).for_each(|arc| program.call(1000 + arc % 100, 1, arc / 100, 1));
    program.call(2000, 1, 2001, 50);
    program.sample([2000, 2001, 2002], 1);
    let scrape = program.scrape();
    assert_eq!(scrape.samples.len(), 16_000);
    let own = own(&scrape);
    assert!((0..1000).all(|number| own[&*format!("f{number}")] == [100, 0, 0]));
    assert!(has_stack(&scrape, &["f2001", "f2000"]));
    assert!(has_stack(&scrape, &["f2002", "f2001", "f2000"]));
    assert!(has_stack(&scrape, &["f999", TRUNCATED]) && says(&scrape, TRUNCATED));
}

#[test]
fn the_names_of_processes_are_given_up_to_save_every_function() {
    let mut program = Program::new();
    for number in 0..20 {
        program.process(&format!("server{number}"));
        program.call_each(1000);
    }
    let scrape = program.scrape();
    assert!(keys(&scrape).is_empty() && has_stack(&scrape, &["f1000", "f0"]));
    assert!(own(&scrape).into_values().eq([[20, 0, 0]; 1000]));
    assert!(!says(&scrape, TRUNCATED));
}

#[test]
fn the_cheapest_of_100000_functions_are_added_up_and_the_costliest_keep_their_callers() {
    let mut program = one_process();
    program.call_each(100_000);
    program.sample([0, 5, 100_000], 7);
    let scrape = program.scrape();
    assert_eq!(scrape.samples.len(), 16_000);
    assert_eq!(own(&scrape)["f100000"], [1, 7, 7 * TICK]);
    assert!(has_stack(&scrape, &["f100000", "f5", "f0"]));
    assert!(has_stack(&scrape, &[OTHER]) && says(&scrape, OTHER));
    assert_eq!(keys(&scrape), ["process"]);
}

#[test]
fn a_deep_stack_keeps_its_leaf_and_loses_nothing_else() {
    let mut program = one_process();
    program.sample(0..MAX_DEPTH, 1);
    let scrape = program.scrape();
    let names = stack(&scrape, &scrape.samples[0]);
    assert_eq!((names.len(), names[0], names[999]), (1000, "f4095", TRUNCATED));
    assert!(keys(&scrape).contains(&"tid") && says(&scrape, "1000 frames"));
}

#[test]
fn deep_and_varied_stacks_fit_in_size_with_exact_self_times() {
    let mut program = one_process();
    for number in 0..2000 {
        program.sample([1000 + number].into_iter().chain(100..900).chain([number % 10]), 1);
    }
    let scrape = program.scrape();
    assert!(own(&scrape).into_values().eq([[0, 200, 200 * TICK]; 10]));
    assert!(scrape.encoded_len() > 1_990_000);
}

#[test]
fn huge_names_are_shortened_and_stay_different() {
    let mut program = one_process();
    program.name = |number| format!("{0}{number}{0}", "é".repeat(2000));
    program.call_each(3000);
    let scrape = program.scrape();
    assert!(own(&scrape).into_values().eq([[1, 0, 0]; 3000]));
    assert!(keys(&scrape).contains(&"tid") && says(&scrape, "256 bytes"));
}

#[test]
fn overlong_names_and_labels_and_endless_notes_are_cut() {
    let mut program = Program::new();
    program.name = |number| format!("{}{number}", "x".repeat(70_000));
    program.rows.runs[0].notes = (0..100_000).map(|number| format!("{number:50}")).collect();
    program.process(&"p".repeat(3000));
    program.call_each(2);
    let scrape = program.scrape();
    assert_eq!(own(&scrape).len(), 2);
    assert!(keys(&scrape).contains(&"tid") && says(&scrape, "notes were left out"));
}

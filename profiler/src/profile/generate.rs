//! Valid profiles for tests: arbitrary ones, and small ones whose figures are known.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

pub fn seeded() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases: 64, rng_seed, failure_persistence: None, ..Default::default() }
}

const FUNCTIONS: u32 = 6;
const THREADS: u32 = 3;
const SLICES: u64 = 10;
const SLICE_NS: u64 = 100_000_000;

/// Shares an amount between two slices, which follow from it.
fn spread(amount: u64) -> Series {
    Series::from_iter([(amount % SLICES, amount / 3), (amount / 7 % SLICES, amount - amount / 3)])
}

pub fn profiles() -> impl Strategy<Value = Profile> {
    let arc = (0..THREADS, 0..FUNCTIONS, 0..FUNCTIONS, 1..1_u64 << 40);
    let stack = (0..THREADS, vec(0..FUNCTIONS, 1..8), any::<[bool; 3]>(), 1..5000_u64);
    let cpu = vec((0..1_u64 << 34, 0..1_u64 << 28), THREADS as usize);
    // Few values, so that two profiles are often of one process.
    let first_seen = 0..3_u64;
    (vec(arc, 0..20), vec(stack, 0..20), cpu, vec(any::<char>(), 0..8), first_seen).prop_map(
        |(arcs, stacks, cpu, name, first_seen_unix_ns)| {
            let name = String::from_iter(name);
            let mut code = Builder::default();
            let module = code.module(Module {
                path: "/bin/program".into(),
                build_id: vec![1, 2, 3],
                instrumented: true,
                anchor: ElfAddr(0x1000),
            });
            let source = code.source("program.c".into());
            for number in 0..FUNCTIONS {
                let start = ElfAddr(0x1100 + 0x100 * u64::from(number));
                let function = code.function(Function {
                    module,
                    symbol: format!("f{number}"),
                    name: format!("f{number}()"),
                    start,
                    size: 0x100,
                    instrumented: true,
                    chosen_by: Vec::new(),
                    aliases: Vec::new(),
                    inlined: false,
                });
                let lines = vec![Line { function, source, number }];
                code.location(Location { function, address: start, lines });
            }
            let measure = code.measure(Measure::instructions());
            let counted = code.coverage(Coverage::new(measure, module, Some(0x1100..0x2000)));
            for number in 0..FUNCTIONS {
                code.block(Block { locations: vec![LocationId(number)] });
            }
            let outer = code.region(Region { pattern: "f0".into(), ..Region::default() });
            let (pattern, function) = ("f[12]".into(), "f1()".into());
            let inner = code.region(Region { pattern, function, outer: Some(outer) });
            let region = |count: u64| [None, Some(outer), Some(inner)][(count % 3) as usize];
            let amounts = arcs.iter().map(|&(thread, caller, callee, count)| Amounts {
                thread: ThreadId(thread),
                region: region(count),
                measure,
                by_block: Series::from_iter([
                    (caller.into(), count % 1000),
                    (callee.into(), count / 7),
                ]),
            });
            let amounts = Vec::from_iter(amounts);
            let arcs = arcs.into_iter().map(|(thread, caller, callee, count)| Calls {
                thread: ThreadId(thread),
                region: region(count),
                caller: LocationId(caller),
                callee: LocationId(callee),
                count,
                slices: spread(count),
            });
            let arcs = Vec::from_iter(arcs);
            let stacks = stacks.into_iter().map(|(thread, path, flags, samples)| {
                let push =
                    |caller, at| Some(code.frame(Frame { location: LocationId(at), caller }));
                let [system, overhead, truncated] = flags;
                Stack {
                    thread: ThreadId(thread),
                    leaf: path.into_iter().fold(None, push).unwrap(),
                    kind: StackKind { system, overhead, truncated, preempted: false },
                    samples,
                    nanoseconds: samples * 1_000_000,
                    slices: spread(samples),
                }
            });
            let stacks = Vec::from_iter(stacks);
            let waits = stacks.iter().step_by(2).map(|stack| Stack {
                kind: StackKind { preempted: stack.kind.system, ..StackKind::default() },
                slices: spread(stack.nanoseconds),
                ..stack.clone()
            });
            let timed = arcs.iter().step_by(3).map(|arc| (arc.thread, arc.callee, arc.count));
            let timings = timed.clone().map(|(thread, callee, count)| Timing {
                thread,
                callee,
                slice: (count % SLICES) as u32,
                durations: Series::from_iter([(count % 1000, count / 2), (count % SLICE_NS, 1)]),
            });
            let slow_calls = timed.map(|(thread, callee, count)| SlowCall {
                thread,
                callee,
                start_ns: count % SLICES * SLICE_NS,
                duration_ns: count % SLICE_NS,
            });
            let threads = (7..).zip(cpu).map(|(tid, (cpu_ns, paused_ns))| Thread {
                process: ProcessId(0),
                tid,
                name: name.clone(),
                cpu_ns,
                paused_ns,
                paused: spread(paused_ns),
            });
            let measurements = Profile {
                runs: vec![Run {
                    frequency: 1000,
                    notes: vec![name.clone()],
                    wall_ns: SLICES * SLICE_NS,
                    slice_ns: SLICE_NS,
                    has_waits: true,
                    regions: vec!["f0".into(), "f[12]".into()],
                    ..Run::default()
                }],
                processes: vec![Process {
                    cgroup: "/system.slice/a.service".into(),
                    command: vec![name.clone(), String::new()],
                    run: RunId(0),
                    pid: 7,
                    name: name.clone(),
                    executables: vec![module],
                    counted: vec![module],
                    coverages: vec![counted],
                    first_seen_unix_ns,
                    parent_pid: 1,
                }],
                threads: threads.collect(),
                waits: waits.collect(),
                timings: timings.collect(),
                slow_calls: slow_calls.collect(),
                amounts,
                arcs,
                stacks,
                ..Profile::default()
            };
            code.finish(measurements)
        },
    )
}

pub fn merged(parts: impl IntoIterator<Item = Profile>) -> Profile {
    let mut merger = Merger::default();
    parts.into_iter().for_each(|part| merger.add(part));
    let sum = merger.finish().unwrap();
    sum.validate().unwrap();
    sum
}

/// A run of pid 7, in which each of these threads takes a second and makes 10 calls.
pub fn run_of_one_process(started_unix_ns: u64, first_seen_unix_ns: u64, tids: &[u32]) -> Profile {
    let mut code = Builder::default();
    let module = code.module(Module {
        path: "/bin/program".into(),
        instrumented: true,
        ..Module::default()
    });
    let start = ElfAddr(0x1100);
    let function = code.function(Function {
        module,
        symbol: "f".into(),
        name: "f".into(),
        start,
        size: 0x100,
        instrumented: true,
        chosen_by: Vec::new(),
        aliases: Vec::new(),
        inlined: false,
    });
    let location = code.location(Location { function, address: start, lines: Vec::new() });
    let thread = |&tid| Thread {
        process: ProcessId(0),
        tid,
        name: "worker".into(),
        cpu_ns: if tid == 0 { 0 } else { 1_000_000_000 },
        ..Thread::default()
    };
    let arc = |row| Calls {
        thread: ThreadId::at(row),
        caller: location,
        callee: location,
        count: 10,
        ..Calls::default()
    };
    code.finish(Profile {
        runs: vec![Run { started_unix_ns, ..Run::default() }],
        processes: vec![Process {
            run: RunId(0),
            pid: 7,
            name: "program".into(),
            executables: vec![module],
            counted: vec![module],
            first_seen_unix_ns,
            ..Process::default()
        }],
        threads: tids.iter().map(thread).collect(),
        arcs: (0..tids.len()).map(arc).collect(),
        ..Profile::default()
    })
}

/// A run in which `main` calls `walk(400)`, and then `measured`, which is a region and calls `walk(turns)`.
///
/// `walk` runs 2 instructions and 3 in each turn, on line 11. Its callers run 2 each. `other` is sampled for a second
/// and not counted.
pub fn counted_loop(turns: u64) -> Profile {
    let mut code = Builder::default();
    let path = "/bin/program".into();
    let module = code.module(Module { path, instrumented: true, ..Module::default() });
    let source = code.source("program.c".into());
    let template = run_of_one_process(0, 0, &[7]);
    // Each instruction takes 4 bytes.
    let mut function = |name: &str, start: u64, lines: &[u32]| {
        let function = code.function(Function {
            symbol: name.into(),
            name: name.into(),
            start: ElfAddr(start),
            size: 4 * lines.len() as u64,
            ..template.functions[0].clone()
        });
        let instruction = |(address, &number)| {
            let lines = vec![Line { function, source, number }];
            code.location(Location { function, address: ElfAddr(address), lines })
        };
        Vec::from_iter((start..).step_by(4).zip(lines).map(instruction))
    };
    let main = function("main", 0x1100, &[1, 2]);
    let measured = function("measured", 0x1200, &[5, 6]);
    let walk = function("walk", 0x1300, &[10, 11, 11, 11, 12]);
    let other = function("other", 0x1400, &[20]);
    let blocks = [&main[..], &measured, &walk[..1], &walk[1..4], &walk[4..], &walk[3..4]];
    let [in_main, in_measured, entry, body, exit, branch] =
        blocks.map(|locations| u64::from(code.block(Block { locations: locations.into() }).0));
    let measures =
        [Measure::instructions(), Measure::taken_branches()].map(|row| code.measure(row));
    let coverages =
        measures.map(|id| code.coverage(Coverage::new(id, module, Some(0x1100..0x1400))));
    let (pattern, function) = ("meas*".into(), "measured".into());
    let region = Some(code.region(Region { pattern, function, outer: None }));

    let thread = ThreadId(0);
    let mut amounts = Vec::new();
    for (region, caller, turns) in [(None, in_main, 400), (region, in_measured, turns)] {
        let by_block = Series::from_iter([(caller, 1), (entry, 1), (body, turns), (exit, 1)]);
        amounts.push(Amounts { thread, region, measure: measures[0], by_block });
        let by_block = Series::from_iter([(branch, turns - 1)]);
        amounts.push(Amounts { thread, region, measure: measures[1], by_block });
    }
    let arcs =
        [(None, main[0], walk[0]), (region, main[1], measured[0]), (region, measured[0], walk[0])];
    let arcs = arcs.map(|(region, caller, callee)| Calls {
        region,
        caller,
        callee,
        count: 1,
        ..Calls::default()
    });
    let leaf = code.frame(Frame { location: other[0], caller: None });
    let stack = Stack { leaf, samples: 1000, nanoseconds: 1_000_000_000, ..Stack::default() };
    let mut profile =
        code.finish(Profile { amounts, arcs: arcs.into(), stacks: vec![stack], ..template });
    profile.processes[0].coverages = coverages.into();
    (profile.runs[0].regions, profile.runs[0].frequency) = (vec!["meas*".into()], 1000);
    profile.validate().unwrap();
    profile
}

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
            let arcs = arcs.into_iter().map(|(thread, caller, callee, count)| Calls {
                thread: ThreadId(thread),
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
                    ..Run::default()
                }],
                processes: vec![Process {
                    command: vec![name.clone(), String::new()],
                    run: RunId(0),
                    pid: 7,
                    name: name.clone(),
                    executables: vec![module],
                    counted: vec![module],
                    first_seen_unix_ns,
                    parent_pid: 1,
                }],
                threads: threads.collect(),
                waits: waits.collect(),
                timings: timings.collect(),
                slow_calls: slow_calls.collect(),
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
            command: Vec::new(),
            run: RunId(0),
            pid: 7,
            name: "program".into(),
            executables: vec![module],
            counted: vec![module],
            first_seen_unix_ns,
            parent_pid: 0,
        }],
        threads: tids.iter().map(thread).collect(),
        arcs: (0..tids.len()).map(arc).collect(),
        ..Profile::default()
    })
}

//! Arbitrary valid profiles, for property tests.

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

pub fn profiles() -> impl Strategy<Value = Profile> {
    let arc = (0..THREADS, 0..FUNCTIONS, 0..FUNCTIONS, 1..1_u64 << 40);
    let stack = (0..THREADS, vec(0..FUNCTIONS, 1..8), any::<[bool; 3]>(), 1..5000_u64);
    let cpu = vec((0..1_u64 << 34, 0..1_u64 << 28), THREADS as usize);
    (vec(arc, 0..20), vec(stack, 0..20), cpu, vec(any::<char>(), 0..8)).prop_map(
        |(arcs, stacks, cpu, name)| {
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
            });
            let stacks = stacks.into_iter().map(|(thread, path, flags, samples)| {
                let push =
                    |caller, at| Some(code.frame(Frame { location: LocationId(at), caller }));
                let [system, overhead, truncated] = flags;
                Stack {
                    thread: ThreadId(thread),
                    leaf: path.into_iter().fold(None, push).unwrap(),
                    kind: StackKind { system, overhead, truncated },
                    samples,
                    nanoseconds: samples * 1_000_000,
                }
            });
            let threads = (7..).zip(cpu).map(|(tid, (cpu_ns, paused_ns))| Thread {
                process: ProcessId(0),
                tid,
                name: name.clone(),
                cpu_ns,
                paused_ns,
            });
            let measurements = Profile {
                runs: vec![Run { frequency: 1000, notes: vec![name.clone()], ..Run::default() }],
                processes: vec![Process {
                    run: RunId(0),
                    pid: 7,
                    name: name.clone(),
                    executables: vec![module],
                    counted: vec![module],
                }],
                threads: threads.collect(),
                arcs: arcs.collect(),
                stacks: stacks.collect(),
                ..Profile::default()
            };
            code.finish(measurements)
        },
    )
}

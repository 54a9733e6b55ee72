//! A gmon file as a profile, whose stacks are leaves alone.

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::Program;
use crate::elf::Glibc;
use crate::format::gmon::{Gmon, Layout, Origin, UNIT};
use crate::profile::*;
use crate::symbolize::{Lines, Namer};

const LIMITS: &str = "A gmon file holds only the time in the program's own code, and none in \
                      libraries or the kernel.";
const GLIBC: &str = "glibc does not count calls from outside the program, such as that of main.";

struct Importer<'a> {
    program: &'a Program,
    namer: Namer<'a>,
    lines: Lines,
    tables: Builder,
    located: FxHashMap<ElfAddr, LocationId>,
    /// By a function's start, the return addresses of its calls but the first, which is mcount's.
    returns: FxHashMap<u64, Vec<u64>>,
}

impl Importer<'_> {
    fn locate(&mut self, address: ElfAddr, is_callee: bool) -> LocationId {
        let Importer { namer, lines, tables, located, .. } = self;
        *located.entry(address).or_insert_with(|| {
            namer.locate(address, is_callee, lines.at(namer.image, address), tables)
        })
    }

    /// For a call through a pointer, or of a function that went on to the callee by a jump.
    fn any_call_near(&mut self, ElfAddr(near): ElfAddr) -> Option<ElfAddr> {
        let function = self.program.image.function_at(ElfAddr(near))?.addresses;
        let returns = self.returns.entry(function.start).or_insert_with(|| {
            let all = self.program.instructions(function);
            let calls = all.filter(|instruction| {
                instruction.is_call_near() || instruction.is_call_near_indirect()
            });
            calls.skip(1).map(|call| call.next_ip()).collect()
        });
        let first = *returns.get(returns.partition_point(|&address| address < near))?;
        (first - near < self.program.caller_grain()).then(|| ElfAddr(first - 1))
    }

    fn arcs(&mut self, gmon: &Gmon) -> Vec<Calls> {
        let program = self.program;
        let arcs = gmon.arcs.iter().filter(|(_, count)| **count > 0);
        let entry = |ElfAddr(callee)| ElfAddr(callee - u64::from(program.follows_call(callee)));
        let callees: Vec<_> =
            arcs.clone().map(|(ends, _)| self.locate(entry(ends.1), true)).collect();
        let arcs = arcs.zip(callees).map(|((&(near, target), &count), callee)| {
            let start = program
                .image
                .function_at(target)
                .map_or(target.0, |function| function.addresses.start);
            let site = program.call_site(gmon.origin, near, start);
            let site = site.or_else(|| self.any_call_near(near)).unwrap_or(near);
            Calls {
                thread: ThreadId(0),
                caller: self.locate(site, false),
                callee,
                count,
                ..Calls::default()
            }
        });
        arcs.collect()
    }

    fn stacks(&mut self, gmon: &Gmon) -> Vec<Stack> {
        let image = &self.program.image;
        let starts: Vec<_> = image.symbols().iter().map(|symbol| symbol.addresses.start).collect();
        let mut stacks = Vec::new();
        for (layout, units, ticks) in gmon.bins() {
            let [low, high] = [units.start, units.end].map(|unit| unit.saturating_mul(UNIT));
            let inside = starts[starts.partition_point(|&start| start <= low)..].iter();
            let edges = [low].into_iter().chain(inside.copied().take_while(|&start| start < high));
            let edges: Vec<_> = edges.chain([high]).collect();
            // The functions in a bin share it by their bytes. Padding never runs.
            let mut parts: Vec<_> = (edges.windows(2))
                .filter_map(|part| {
                    let end = image.function_at(ElfAddr(part[0]))?.addresses.end.min(part[1]);
                    Some((part[0], end.checked_sub(part[0]).filter(|&bytes| bytes > 0)?))
                })
                .collect();
            // In an exact histogram, the writer has left the bin to the later function.
            if parts.is_empty() || layout == Layout::EXACT {
                parts = vec![parts.pop().unwrap_or((low, 1))];
            }

            let nanoseconds = u128::from(ticks) * 1_000_000_000 / u128::from(gmon.rate);
            let whole = parts.iter().map(|&(_, weight)| u128::from(weight)).sum::<u128>();
            let mut done = 0;
            for (address, bytes) in parts {
                let (before, after) = (done, done + u128::from(bytes));
                let [samples, nanoseconds] = [ticks.into(), nanoseconds]
                    .map(|all: u128| (all * after / whole - all * before / whole) as u64);
                done = after;
                let inner = image.runtime(Glibc::InnerMcount).unwrap_or_default();
                let overhead = image.is_counting(ElfAddr(address)) || inner.contains(&address);
                let location = self.locate(ElfAddr(address), false);
                let leaf = self.tables.frame(Frame { location, caller: None });
                let kind = StackKind { overhead, ..StackKind::default() };
                stacks.push(Stack {
                    thread: ThreadId(0),
                    leaf,
                    kind,
                    samples,
                    nanoseconds,
                    ..Stack::default()
                });
            }
        }
        stacks
    }
}

/// `run` has what the file does not say: when it was written, and what is doubtful in it.
pub fn import(gmon: &Gmon, program: &Program, mut run: Run) -> Result<Profile> {
    let all_ns = u128::from(gmon.ticks()) * 1_000_000_000 / u128::from(gmon.rate.max(1));
    u64::try_from(all_ns).ok().context("its time adds up to more than 64 bits can hold")?;
    let mut tables = Builder::default();
    let namer = Namer::new(&program.image, &mut tables);
    let (module, lines) = (namer.module, Lines::default());
    let (located, returns) = Default::default();
    let mut importer = Importer { program, namer, lines, tables, located, returns };
    let (arcs, stacks) = (importer.arcs(gmon), importer.stacks(gmon));

    let is_glibcs = gmon.origin != Origin::Arcprof;
    run.notes.extend([LIMITS].into_iter().chain(is_glibcs.then_some(GLIBC)).map(String::from));
    run.notes.extend(importer.lines.notes());
    let name = program.image.name().to_owned();
    let cpu_ns = stacks.iter().map(|stack| stack.nanoseconds).sum();
    let profile = importer.tables.finish(Profile {
        runs: vec![Run {
            command: vec![program.name.clone()],
            engines: vec![if is_glibcs { "glibc" } else { "gmon" }.into()],
            frequency: gmon.rate,
            estimated: true,
            ..run
        }],
        processes: vec![Process {
            run: RunId(0),
            pid: 0,
            name: name.clone(),
            executables: vec![module],
            counted: Vec::from_iter((!arcs.is_empty()).then_some(module)),
            ..Process::default()
        }],
        threads: vec![Thread { process: ProcessId(0), tid: 0, name, cpu_ns, ..Thread::default() }],
        arcs,
        stacks,
        ..Profile::default()
    });
    profile.validate().map(|()| profile)
}

//! Timing calls by uprobes. These have maps of their own, whichever engine counts.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};

use super::maps::ArcMaps;
use super::probes::{Prober, Probes};
use super::{changed, explain, maps};
use crate::count::{Log, Scan, middle_of_bucket};
use crate::instrument::FunctionFilter;
use crate::instrument::sites::{self, Site};
use crate::profile::ElfAddr;
use crate::replay::{Counts, EngineEvent, Gap, Mappings, Note, RawArc, Returns, WHOLE_RUN};
use crate::sys;
use crate::sys::bpf::abi::{self, Notice};
use crate::target::files::{Code, CodeId};
use crate::target::running::Running;
use crate::target::space::Place;

pub struct UprobeTimers {
    filter: FunctionFilter,
    /// By pid. These close before the maps.
    placed: HashMap<u32, Vec<Probes>>,
    prober: Prober,
    maps: ArcMaps,
    /// By the numbers of their timers.
    functions: Vec<(Code, ElfAddr)>,
    sites: HashMap<CodeId, Vec<Site>>,
    /// When the maps were last read, and when each process has been looked at since then.
    read: u64,
    seen: HashMap<u32, u64>,
    /// The slowest calls since then. A long slice has more of them than the ring holds.
    slow_calls: Vec<Notice>,
}

/// How many calls of one timed function fell into one bucket of its histogram. The eBPF program keeps
/// these in the maps of arcs, under keys that no arc can have: see [`abi::TIMERS`].
struct BucketCount {
    timer: u64,
    bucket: usize,
    calls: u64,
}

impl BucketCount {
    fn is_in(row: &RawArc) -> bool {
        row.callee.0 < abi::TIMERS
    }

    fn of(row: &RawArc) -> BucketCount {
        BucketCount { timer: row.callee.0, bucket: row.caller.0 as usize, calls: row.calls }
    }
}

impl UprobeTimers {
    /// `None` if nothing is to be timed.
    pub fn load(filter: &FunctionFilter) -> Result<Option<UprobeTimers>> {
        let load = || {
            let programs = maps::programs(&[
                ("OPEN_CALLS", 1 << 17),
                ("SLOWEST", 1 << 14),
                ("ESCAPES", 1 << 14),
            ])?;

            let (prober, maps) = (Prober::load(&programs, "time_call")?, ArcMaps::of(&programs)?);
            Ok(UprobeTimers {
                filter: filter.clone(),
                placed: HashMap::new(),
                prober,
                maps,
                functions: Vec::new(),
                sites: HashMap::new(),
                seen: HashMap::new(),
                slow_calls: Vec::new(),
                read: sys::now(),
            })
        };
        let remedy = "To time calls without them, let arcprof start the program.";
        (!filter.timed.patterns.is_empty())
            .then(|| explain(load(), "time calls", remedy))
            .transpose()
    }

    fn find_sites(&mut self, code: &Code, log: &mut Log) -> Result<Vec<Site>> {
        let functions = self.filter.timed.of(code);
        let mut all = sites::escapes(code, &self.filter.timed);
        for (timed, mut sites) in functions.iter().zip(sites::timers(code, &self.filter.timed)) {
            let function = &timed.symbol;
            let timer = self.functions.len() as u16;
            ensure!(u64::from(timer) < abi::TIMERS, "too many functions are timed");
            self.functions.push((code.clone(), ElfAddr(function.addresses.start)));
            sites.iter_mut().for_each(|site| site.cookie.callee = timer);
            match sites.first_mut() {
                Some(entry) if !self.filter.counts(code, function) => {
                    entry.cookie.callee |= abi::COUNTS
                }
                Some(_) => {}
                None => log
                    .add(WHOLE_RUN, EngineEvent::Noted(Note::NotTimed(function.name.to_string()))),
            }
            all.extend(sites);
        }
        Ok(all)
    }

    fn sites_in(&mut self, code: &Code, log: &mut Log) -> Result<&[Site]> {
        if !self.sites.contains_key(&code.id) {
            let sites = self.find_sites(code, log)?;
            self.sites.insert(code.id, sites);
        }
        Ok(&self.sites[&code.id])
    }

    /// Fails if a running process has changed an instruction that is to get a probe.
    pub fn check(&mut self, process: &Running, log: &mut Log) -> Result<()> {
        for code in process.files() {
            changed::check(process, code, self.sites_in(code, log)?)?;
        }
        Ok(())
    }

    /// Whether these probes count some of the file's functions, too.
    fn counts_in(&self, code: &Code) -> bool {
        self.sites
            .get(&code.id)
            .into_iter()
            .flatten()
            .any(|site| site.cookie.callee & abi::COUNTS != 0)
    }

    /// Probes those of a process's files that have no probes yet. With `is_late`, they may have run since the
    /// recording began.
    pub fn place<'a>(
        &mut self,
        (pid, tid): (u32, u32),
        files: impl Iterator<Item = &'a Code>,
        is_late: bool,
        log: &mut Log,
    ) -> Result<()> {
        self.seen.insert(pid, sys::now());
        for code in files {
            let has = |probes: &Vec<Probes>| probes.iter().any(|placed| placed.code == *code);
            if self.placed.get(&pid).is_some_and(has) {
                continue;
            }
            if self.sites_in(code, log)?.is_empty() {
                continue;
            }
            let probes = self.prober.place(code, &self.sites[&code.id], (pid, tid), pid);
            self.placed.entry(pid).or_default().push(probes.context("cannot time its calls")?);
            log.add(WHOLE_RUN, EngineEvent::Noted(Note::TimedByUprobes));
            if is_late && self.counts_in(code) {
                log.miss(pid, Gap::Late);
            }
        }
        Ok(())
    }

    /// For a process whose probes have gone, or that has had none at first. `like` is one with the same files.
    pub fn miss(&self, pid: u32, like: u32, gap: Gap, log: &mut Log) {
        if self.placed.get(&like).into_iter().flatten().any(|probes| self.counts_in(&probes.code)) {
            log.miss(pid, gap);
        }
    }

    /// For a process that is held at its exec, so that its calls so far are taken for the old program's.
    pub fn on_exec(&mut self, pid: u32, log: &mut Log) {
        if self.placed.contains_key(&pid) {
            self.collect(Scan::Slice, log);
        }
    }

    pub fn probes(&self, pid: u32) -> &[Probes] {
        self.placed.get(&pid).map_or(&[], Vec::as_slice)
    }

    pub fn remove(&mut self, pid: u32) {
        self.placed.remove(&pid);
    }

    pub fn remove_all(&mut self) {
        self.placed.clear();
    }

    pub fn collect(&mut self, scan: Scan, log: &mut Log) {
        if scan > Scan::Ended {
            let read = self.read(scan, log);
            log.check(read);
        } else {
            self.slow_calls.extend(std::iter::from_fn(|| self.maps.next_notice()));
        }
    }

    fn read(&mut self, scan: Scan, log: &mut Log) -> Result<()> {
        let mut all = BTreeMap::new();
        let functions = &self.functions;
        let mut add = |(pid, tid), timer: u64, change: &dyn Fn(&mut Returns)| {
            if let Some((code, address)) = functions.get(timer as usize) {
                let function = Place { code: code.id, address: *address };
                change(all.entry((pid, tid, timer)).or_insert_with(|| Returns::new(tid, function)));
            }
        };
        let read = std::mem::replace(&mut self.read, sys::now());
        let seen = std::mem::take(&mut self.seen);
        for ((pid, tid), mut arcs) in self.maps.read(scan, log)? {
            for row in arcs.extract_if(.., |arc| BucketCount::is_in(arc)) {
                let BucketCount { timer, bucket, calls } = BucketCount::of(&row);
                add((pid, tid), timer, &|returns| {
                    returns.durations.push((middle_of_bucket(bucket), calls))
                });
            }
            arcs.iter_mut().for_each(|arc| arc.tid = tid);
            if !arcs.is_empty() {
                let since = seen.get(&pid).copied().unwrap_or(read);
                let mappings = Mappings::Version { since, until: None, may_have_loaded: false };
                log.add(
                    pid,
                    EngineEvent::Counted(Counts { arcs, mappings, arena: None, is_pooled: false }),
                );
            }
        }
        self.slow_calls.extend(std::iter::from_fn(|| self.maps.next_notice()));
        for Notice { time, kind, process, value } in std::mem::take(&mut self.slow_calls) {
            add((process, value), kind % abi::TIMERS, &|returns| {
                returns.slowest.push((kind >> abi::LENGTH_SHIFT, time))
            });
        }
        for ((pid, ..), returns) in all {
            log.add(pid, EngineEvent::Returned(returns));
        }
        if scan == Scan::All {
            if self.maps.has_lost_notices()? {
                log.add(WHOLE_RUN, EngineEvent::Noted(Note::LostSlowCalls));
            }
            self.maps.forget(|key| !self.placed.contains_key(&key.process));
        }
        Ok(())
    }
}

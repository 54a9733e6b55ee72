//! Probing processes that nothing holds at their fork or exec.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::inherited::{InheritedEvents, InheritedProbes, MOST_SITES};
use super::maps::{self, ArcMaps, SWEEP_NS};
use super::probes::{Prober, Probes};
use super::timer_guard::TimerGuard;
use super::{changed, explain_counting};
use crate::count::{Log, Scan};
use crate::instrument::{FunctionFilter, sites};
use crate::profile::ElfAddr;
use crate::replay::{Counts, EngineEvent, Gap, Inheritance, Mappings, Moment, Probe, WHOLE_RUN};
use crate::sys::bpf::abi::{self, Notice, PID_BITS};
use crate::sys::{self, OrLog, bpf};
use crate::target::files::Code;
use crate::target::process::{self, Status};
use crate::target::running::Running;

enum ProbeScope {
    Descendants {
        _probes: InheritedEvents,
        inheritance: Inheritance,
    },
    /// For as long as this thread lives.
    Process {
        _probes: Probes,
        anchor: u32,
    },
}

/// One file's probes in a process. Dropping this removes them.
pub struct Placement {
    pub code: Code,
    scope: ProbeScope,
}

impl Placement {
    pub fn inheritance(&self) -> Inheritance {
        match self.scope {
            ProbeScope::Descendants { inheritance, .. } => inheritance,
            ProbeScope::Process { .. } => Inheritance::None,
        }
    }

    /// Whether the kernel has stopped, or may stop, putting it in.
    pub fn has_lapsed(&self) -> bool {
        matches!(self.scope, ProbeScope::Process { anchor, .. } if !process::is_live(anchor))
    }
}

/// A pid, and the microsecond since which that process has had the same code.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct MapVersion(u64);

impl MapVersion {
    fn of(process: u32, map_version: u32) -> MapVersion {
        MapVersion(u64::from(map_version) << 32 | u64::from(process))
    }

    fn pid(self) -> u32 {
        (self.0 % (1 << PID_BITS)) as u32
    }

    /// The key has only the low bits of the time, which last for 50 days.
    fn began(self, now_ns: u64) -> u64 {
        let now = now_ns / 1000;
        let age = (now << PID_BITS).wrapping_sub(self.0 >> PID_BITS << PID_BITS) >> PID_BITS;
        now.saturating_sub(age) * 1000 + 999
    }
}

pub struct AttachedUprobes {
    filter: FunctionFilter,
    prober: Prober,
    /// `None` without tracefs.
    inherited: Option<InheritedProbes>,
    maps: ArcMaps,
    _tracepoints: Vec<OwnedFd>,
    _guard: TimerGuard,
    /// The map versions with arcs in the maps, and when each began and ended.
    versions: HashMap<MapVersion, (u64, Option<u64>)>,
    /// In which processes the loader has run since the calls were last read, and when.
    loads: BTreeSet<(u32, u64)>,
    /// When a version began whose calls have not been read yet.
    news: Option<u64>,
    /// The CPU time of each of the versions' processes, just before the calls were last read.
    clocks: FxHashMap<u32, u64>,
}

impl AttachedUprobes {
    pub fn load(filter: &FunctionFilter) -> Result<AttachedUprobes> {
        let sizes = [("MAP_VERSIONS", 1 << 14), ("SLOWED", 1 << 14)];
        explain_counting(maps::programs(&sizes).and_then(|programs| {
            Ok(AttachedUprobes {
                filter: filter.clone(),
                prober: Prober::load(&programs, "count_attached")?,
                inherited: InheritedProbes::new(&programs, "count_attached")
                    .or_log("use inherited probes"),
                _tracepoints: programs
                    .trace("", &[c"sched_process_exec", c"sched_process_exit"])?,
                _guard: TimerGuard::start(&programs).context("cannot start the timer guard")?,
                maps: ArcMaps::of(&programs)?,
                versions: HashMap::new(),
                loads: BTreeSet::new(),
                news: None,
                clocks: FxHashMap::default(),
            })
        }))
    }

    pub fn can_inherit(&self) -> bool {
        self.inherited.is_some()
    }

    /// Fails if the process has changed an instruction at which calls are to be counted.
    pub fn check(&self, process: &Running) -> Result<()> {
        for code in process.files() {
            changed::check(process, code, &self.filter.counters(code)?)?;
        }
        Ok(())
    }

    /// `None` if the file has nothing to probe. `tid` is a thread of the process that is alive.
    pub fn place(
        &mut self,
        code: &Code,
        (pid, tid): (u32, u32),
        moment: Moment,
        log: &mut Log,
    ) -> Result<Option<Placement>> {
        let sites = self.filter.sites(code)?;
        if sites.is_empty() {
            return Ok(None);
        }
        ensure!(
            bpf::knows_every_pid() || Status::of(tid)?.inner_tid() == tid,
            "it is in another pid namespace, which uprobes can follow only from the host's"
        );
        // Fragile probes rest on the main thread, whose end is the one that we watch for.
        let suits = |probes: &&mut InheritedProbes| {
            sites.len() <= MOST_SITES && (probes.forbids_swaps || process::is_live(pid))
        };
        let scope = match self.inherited.as_mut().filter(suits) {
            Some(inherited) => {
                let probes = inherited.place(code, &sites, pid, moment == Moment::NextMapping)?;
                let inheritance = if inherited.forbids_swaps {
                    Inheritance::Lasting
                } else {
                    Inheritance::Fragile
                };
                ProbeScope::Descendants { _probes: probes, inheritance }
            }
            None => ProbeScope::Process {
                _probes: self.prober.place(code, &sites, (pid, tid), 0)?,
                anchor: tid,
            },
        };
        let placement = Placement { code: code.clone(), scope };
        if self.filter.counts_at(code) {
            let (all, inheritance) = (self.filter.is_all(), placement.inheritance());
            log.add(pid, EngineEvent::Probed(Probe { file: code.id, all, inheritance }, moment));
        }
        Ok(Some(placement))
    }

    /// Probes that do nothing, on the calls that the inline engine is about to change. The kernel
    /// then makes those calls from its own copy, so they go on as they did.
    pub fn shield(&self, process: &Running, code: &Code, calls: &[ElfAddr]) -> Result<Probes> {
        let sites = Vec::from_iter(calls.iter().filter_map(|&call| sites::idle(code, call)));
        self.prober.place(code, &sites, (process.pid, process.tid), 0)
    }

    /// Removes the probes of files that have been rewritten, or else of those that nobody runs.
    pub fn disarm(&mut self, changed: bool) {
        match &mut self.inherited {
            Some(inherited) if changed => inherited.disarm_changed(),
            Some(inherited) => inherited.disarm_unused(),
            None => {}
        }
    }

    /// Logs who is calling, and the calls if they are due.
    pub fn collect(&mut self, scan: Scan, log: &mut Log) -> Result<()> {
        let all = scan > Scan::Ended;
        self.read_notices(log);
        let is_due = |since: u64| all || sys::now().saturating_sub(since) > SWEEP_NS;
        if self.news.is_some_and(is_due) || all && !self.maps.is_empty() {
            self.news = None;
            self.read_calls(scan, log)?;
        }
        Ok(())
    }

    fn read_notices(&mut self, log: &mut Log) {
        while let Some(Notice { time, kind, process, value }) = self.maps.next_notice() {
            match kind as u8 {
                abi::LOADER => _ = self.loads.insert((process, time)),
                _ => log.add_at(time, process, EngineEvent::Calling { busy: value != 0 }),
            }
            if value == 0 {
                self.news.get_or_insert(time);
            }
        }
    }

    fn read_calls(&mut self, scan: Scan, log: &mut Log) -> Result<()> {
        let pids = FxHashSet::from_iter(self.versions.keys().map(|version| version.pid()));
        let clocks = pids.into_iter().filter_map(|pid| Some((pid, process::total_cpu_ns(pid)?)));
        let before = std::mem::replace(&mut self.clocks, clocks.collect());
        let mut idle = self.clocks.clone();
        idle.retain(|pid, cpu_ns| before.get(pid) == Some(cpu_ns));
        let has_ended = |pid| !self.clocks.contains_key(&pid) && !process::exists(pid);
        let ended: HashSet<_> =
            self.versions.keys().copied().filter(|version| has_ended(version.pid())).collect();
        let is_idle = |key: &abi::ArcKey| idle.contains_key(&MapVersion::of(key.process, 0).pid());
        let (began, found) = (sys::now(), self.maps.read_unless(scan, log, is_idle)?);
        // A version whose end is not among the notices has lasted until now.
        let (now, mut active) = (sys::now(), HashSet::new());
        self.read_notices(log);
        for &(process, map_version) in found.keys() {
            let version = MapVersion::of(process, map_version);
            self.versions.entry(version).or_insert_with(|| (version.began(now), None));
        }
        let mut latest = HashMap::<u32, u64>::new();
        for (version, (since, until)) in &mut self.versions {
            let pid = version.pid();
            *until =
                until.or_else(|| Some(self.loads.range((pid, *since + 1)..(pid + 1, 0)).next()?.1));
            // While the maps were being read, the version before this one may have had more calls.
            let begun = if *since < began { *since } else { 0 };
            latest.entry(pid).and_modify(|time| *time = begun.max(*time)).or_insert(begun);
        }
        self.loads.retain(|&(_, time)| time >= began);
        for ((process, map_version), arcs) in found {
            let version = MapVersion::of(process, map_version);
            let (since, until) = self.versions[&version];
            let mappings = Mappings::Version { since, until, may_have_loaded: true };
            let counts = Counts { arcs, mappings, arena: None, is_pooled: false };
            active.insert(version);
            match version.pid() {
                0 => log.miss(WHOLE_RUN, Gap::ForeignPid),
                pid => log.add_at(now, pid, EngineEvent::Counted(counts)),
            }
        }
        let is_past = |version: &MapVersion, since: u64| {
            since < latest[&version.pid()] && !active.contains(version)
        };
        self.versions
            .retain(|version, (since, _)| !ended.contains(version) && !is_past(version, *since));
        self.maps.forget(|key| {
            !self.versions.contains_key(&MapVersion::of(key.process, key.map_version))
        });
        // Those that have ended since we looked are freed the next time.
        let mut pids = self.versions.keys().map(|version| version.pid());
        if pids.any(|pid| !idle.contains_key(&pid) && !process::exists(pid)) {
            self.news.get_or_insert(now);
        }
        Ok(())
    }
}

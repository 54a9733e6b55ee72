//! Probing processes that nothing holds at their fork or exec.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;

use anyhow::{Result, ensure};

use super::counts::{self, Counts, SWEEP_NS};
use super::explain;
use super::inherited::{InheritedEvents, InheritedProbes, MOST_SITES};
use super::probes::{Prober, Probes};
use super::sites::{self, FunctionFilter};
use crate::count::{EngineEvent, Finding, Inheritance, Layout, Log, Probed};
use crate::sys::bpf::abi::{ERA_SHIFT, Notice};
use crate::sys::{self, bpf};
use crate::target::files::Code;
use crate::target::process::{self, Status};
use crate::target::running::Running;

/// When probes take effect.
#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    Now,
    /// When the file is next mapped, which is after an exec.
    Later,
}

enum Reach {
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
    reach: Reach,
}

impl Placement {
    pub fn inheritance(&self) -> Inheritance {
        match self.reach {
            Reach::Descendants { inheritance, .. } => inheritance,
            Reach::Process { .. } => Inheritance::None,
        }
    }

    /// Whether the kernel has stopped, or may stop, putting it in.
    pub fn has_lapsed(&self) -> bool {
        matches!(self.reach, Reach::Process { anchor, .. } if !process::is_live(anchor))
    }
}

/// A span of one process's life, in which its arcs have keys of their own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Era(u64);

impl Era {
    fn of(process: u32, epoch: u32) -> Era {
        Era(u64::from(epoch) << 32 | u64::from(process))
    }

    fn pid(self) -> u32 {
        (self.0 % (1 << ERA_SHIFT)) as u32
    }

    /// The key has only the low bits of the time, which last for 50 days.
    fn began(self, now_ns: u64) -> u64 {
        let now = now_ns / 1000;
        let age = (now << ERA_SHIFT).wrapping_sub(self.0 >> ERA_SHIFT << ERA_SHIFT) >> ERA_SHIFT;
        now.saturating_sub(age) * 1000 + 999
    }
}

pub struct AttachedUprobes {
    filter: FunctionFilter,
    prober: Prober,
    /// `None` without tracefs.
    inherited: Option<InheritedProbes>,
    counts: Counts,
    _tracepoints: Vec<OwnedFd>,
    /// Those with arcs in the maps, and when each began.
    eras: HashMap<Era, u64>,
    /// When an era began that has not been harvested yet.
    news: Option<u64>,
}

impl AttachedUprobes {
    pub fn load(filter: &FunctionFilter) -> Result<AttachedUprobes> {
        explain(counts::programs(("ERAS", 1 << 14)).and_then(|programs| {
            let may_inherit = std::env::var_os("ARCPROF_SINGLE_PROBES").is_none();
            Ok(AttachedUprobes {
                filter: filter.clone(),
                prober: Prober::load(&programs, "count_attached")?,
                inherited: InheritedProbes::new(&programs, "count_attached")
                    .ok()
                    .filter(|_| may_inherit),
                _tracepoints: programs.trace(&[c"sched_process_exec", c"sched_process_exit"])?,
                counts: Counts::of(&programs)?,
                eras: HashMap::new(),
                news: None,
            })
        }))
    }

    pub fn can_inherit(&self) -> bool {
        self.inherited.is_some()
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
        let suits = |it: &&mut InheritedProbes| {
            sites.len() <= MOST_SITES && (it.forbids_swaps || process::is_live(pid))
        };
        let reach = match self.inherited.as_mut().filter(suits) {
            Some(inherited) => {
                let probes = inherited.place(code, &sites, pid, moment == Moment::Later)?;
                let inheritance = match inherited.forbids_swaps {
                    true => Inheritance::Lasting,
                    false => Inheritance::Fragile,
                };
                Reach::Descendants { _probes: probes, inheritance }
            }
            None => Reach::Process {
                _probes: self.prober.place(code, &sites, (pid, tid), 0)?,
                anchor: tid,
            },
        };
        let placement = Placement { code: code.clone(), reach };
        if self.filter.counts_at(code) {
            let (all, inheritance) = (self.filter.is_all(), placement.inheritance());
            log.add(pid, EngineEvent::Probed(Probed { file: code.id, all, inheritance }));
        }
        Ok(Some(placement))
    }

    /// Probes that do nothing, on the calls that the inline engine is about to change. The kernel
    /// then makes those calls from its own copy, so they go on reaching the probe that counts.
    pub fn shield_inner_calls(&self, process: &Running) -> Result<Vec<Probes>> {
        let shield = |code| {
            self.prober.place(code, &sites::inner_calls(code), (process.pid, process.tid), 0)
        };
        process.files().filter(|code| code.has_mcount()).map(shield).collect()
    }

    /// To be called once no [`Placement`] of such a file is left.
    pub fn disarm_changed(&mut self) {
        self.inherited.iter_mut().for_each(InheritedProbes::disarm_changed);
    }

    pub fn disarm_unused(&mut self) {
        self.inherited.iter_mut().for_each(InheritedProbes::disarm_unused);
    }

    /// Logs who is calling, and now and then or for `all`, the calls.
    pub fn collect(&mut self, all: bool, log: &mut Log) -> Result<()> {
        while let Some(Notice { time, process, value, .. }) = self.counts.next_notice() {
            log.findings.push(Finding {
                time,
                pid: process,
                fact: EngineEvent::Calling { busy: value != 0 },
            });
            if value == 0 {
                self.news.get_or_insert(time);
            }
        }
        let is_due = |since: u64| all || sys::now().saturating_sub(since) > SWEEP_NS;
        if self.news.is_some_and(is_due) || all && !self.counts.is_empty() {
            self.news = None;
            self.harvest(log)?;
        }
        Ok(())
    }

    fn harvest(&mut self, log: &mut Log) -> Result<()> {
        let ended: HashSet<_> =
            self.eras.keys().copied().filter(|era| !process::exists(era.pid())).collect();
        let (found, now, mut active) = (self.counts.harvest(log)?, sys::now(), HashSet::new());
        for ((process, epoch), arcs) in found {
            let era = Era::of(process, epoch);
            let time = *self.eras.entry(era).or_insert_with(|| era.began(now));
            active.insert(era);
            match era.pid() {
                0 => log.miss("A process in a new pid namespace was not counted.".into()),
                pid => log.add(pid, EngineEvent::Calls(Layout::Since { time, arena: None }, arcs)),
            }
        }
        let mut latest = HashMap::<u32, u64>::new();
        for (era, &began) in &self.eras {
            let time = latest.entry(era.pid()).or_default();
            *time = began.max(*time);
        }
        let is_past = |era: &Era, began: u64| began < latest[&era.pid()] && !active.contains(era);
        self.eras.retain(|era, began| !ended.contains(era) && !is_past(era, *began));
        self.counts.forget(|key| !self.eras.contains_key(&Era::of(key.process, key.epoch)));
        // Those that have ended since we looked are freed the next time.
        self.news = self.eras.keys().any(|era| !process::exists(era.pid())).then_some(now);
        Ok(())
    }
}

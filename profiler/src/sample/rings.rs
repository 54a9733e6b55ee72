//! The rings of all CPUs, and the events of running threads that write to them.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use perf_event::events::Software;
use perf_event::{Builder, Counter, ReadFormat};

use super::event::PerfEvent;
use super::filter::{Filter, RootsId};
use super::missed_cpus::MissedCpus;
use super::plan::{Extras, Plan, SMALLEST_RING, Subject, Visibility, builder};
use super::ring::Ring;
use super::share::Share;
use super::waits::Waits;
use super::{Inbox, Losses};
use crate::sys::{OrLog, perf};

struct Cpu {
    samples: Ring,
    /// Apart from the samples, so that a burst of those can't push out a mapping.
    records: Ring,
    times: Option<Ring>,
    /// Its clock stops for good when the kernel ends the events of a CPU that goes offline.
    heartbeat: Option<Counter>,
    /// That clock at our last look.
    last_beat: Option<Duration>,
}

pub(super) struct Rings {
    pub visibility: Visibility,
    plan: Plan,
    /// The events of running threads, which write to the rings of their CPUs.
    thread_events: Vec<Counter>,
    cpus: BTreeMap<u32, Cpu>,
    /// The CPUs that are to get no rings, or on which opening them has failed.
    bare: HashSet<u32>,
    /// For a launched program that could move to one of those.
    missed_cpus: Option<MissedCpus>,
    /// Of the rings that have been replaced.
    earlier: Losses,
    /// If a child inherited all our events, the kernel would swap its copies with ours to save
    /// time on a context switch, and thread times would be mixed up. This one is not inherited.
    _own_event: Counter,
    /// The error says why whole CPUs can't be sampled.
    filter: Result<Filter, String>,
}

impl Cpu {
    fn open(plan: &Plan, cpu: u32) -> io::Result<Cpu> {
        let ring =
            |mut builder: Builder, bytes| Ring::open(builder.one_cpu(cpu as usize).clone(), bytes);
        let heartbeat = || {
            let mut heartbeat = builder(Software::DUMMY);
            heartbeat
                .any_pid()
                .one_cpu(cpu as usize)
                .read_format(ReadFormat::TOTAL_TIME_ENABLED)
                .enabled(true)
                .build()
        };
        Ok(Cpu {
            samples: ring(plan.samples(), plan.ring_bytes)?,
            records: ring(plan.records(), plan.record_bytes())?,
            times: plan.times().map(|times| ring(times, plan.record_bytes())).transpose()?,
            heartbeat: plan.is_for_whole_cpus().then(heartbeat).transpose()?,
            last_beat: None,
        })
    }

    fn rings(&mut self) -> impl Iterator<Item = &mut Ring> {
        [&mut self.samples, &mut self.records].into_iter().chain(&mut self.times)
    }

    fn has_stopped(&mut self) -> bool {
        let beat = self
            .heartbeat
            .as_mut()
            .and_then(|heartbeat| heartbeat.read_full().ok()?.time_enabled());
        beat.is_some() && std::mem::replace(&mut self.last_beat, beat) == beat
    }

    fn add_losses(&mut self, sum: &mut Losses) {
        sum.samples += self.samples.lost();
        sum.records += self.rings().skip(1).map(Ring::lost).sum::<u64>();
    }
}

impl Rings {
    fn by(plan: Plan, share: &Share) -> io::Result<Rings> {
        let open = |plan: &Plan, cpus: &[u32]| -> io::Result<BTreeMap<_, _>> {
            cpus.iter().map(|&cpu| Ok((cpu, Cpu::open(plan, cpu)?))).collect()
        };
        let mut cpus = open(&plan, &share.own)?;
        let spare = share
            .fit_spare(plan)
            .and_then(|small| open(&small, &share.spare).or_log("open rings for spare CPUs"));
        let may_miss_cpus = spare.is_none() && !share.spare.is_empty();
        cpus.extend(spare.unwrap_or_default());
        Ok(Rings {
            visibility: plan.visibility,
            plan,
            thread_events: Vec::new(),
            bare: share.online.iter().copied().filter(|cpu| !cpus.contains_key(cpu)).collect(),
            missed_cpus: may_miss_cpus.then(|| MissedCpus::open(&plan, &share.own)).transpose()?,
            cpus,
            earlier: Losses::default(),
            _own_event: builder(Software::DUMMY).build()?,
            filter: Err(String::new()),
        })
    }

    /// Opens the events that see most, with the largest rings that may be locked in memory.
    pub fn open(period_ns: u64, subject: Subject, extras: Extras) -> io::Result<Rings> {
        let share = Share::find(subject)?;
        let plan = |visibility| Plan { extras, ..Plan::new(subject, visibility, period_ns) };
        let open = |visibility| {
            let mut plan = share.fit(plan(visibility));
            loop {
                match Rings::by(plan, &share) {
                    // Other recorders may have taken our part of the pool.
                    Err(error)
                        if error.kind() == io::ErrorKind::OutOfMemory
                            && plan.ring_bytes > SMALLEST_RING =>
                    {
                        plan.ring_bytes /= 2;
                    }
                    result => return result,
                }
            }
        };
        let filtered = || {
            ensure!(
                subject != Subject::RunningElsewhere,
                "the process is in another pid namespace"
            );
            let filter = Filter::load(&plan(Visibility::Everything))?;
            let mut rings = open(Visibility::Everything).context("perf_event_open failed")?;
            for cpu in rings.cpus.values_mut() {
                cpu.samples.ring.set_bpf(filter.program()).context("perf refused the filter")?;
            }
            Ok(Rings { filter: Ok(filter), ..rings })
        };
        filtered().or_else(|why| {
            tracing::debug!("cannot sample whole CPUs: {why:#}");
            let rings = open(Visibility::LongThreads).or_else(|_| open(Visibility::UserTime))?;
            Ok(Rings { filter: Err(format!("{why:#}")), ..rings })
        })
    }

    pub fn waits(&mut self) -> Option<&mut Waits> {
        self.filter.as_mut().ok()?.waits.as_mut()
    }

    pub fn why_not_whole_cpus(&self) -> Option<String> {
        self.filter.as_ref().err().cloned()
    }

    pub fn follow(&mut self, pid: u32, inbox: &mut Inbox) -> Result<()> {
        if let Ok(filter) = &mut self.filter {
            if filter.add(pid)? {
                self.cpus.values_mut().try_for_each(|cpu| cpu.samples.ring.enable())?;
            }
        } else if self.plan.subject != Subject::Child {
            let mut done = HashSet::new();
            // Each round finds the threads that were started by one that had no events yet.
            for _ in 0..4 {
                let threads = procfs::process::Process::new(pid as i32)?.tasks()?;
                let threads: Vec<_> = threads.flatten().map(|thread| thread.tid as u32).collect();
                self.drain(inbox);
                let newborn = inbox
                    .events
                    .iter()
                    .filter(|event| matches!(event.what, PerfEvent::Born { .. }));
                done.extend(newborn.map(|event| event.tid));
                for tid in threads.into_iter().filter(|&tid| done.insert(tid)) {
                    match self.follow_thread(tid) {
                        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                        result => result?,
                    }
                }
            }
        }
        Ok(())
    }

    pub fn share_roots(&mut self) -> Result<RootsId> {
        let id = self.filter.as_ref().map_err(|why| anyhow!("{why}"))?.roots_id()?;
        self.cpus.values_mut().try_for_each(|cpu| cpu.samples.ring.enable())?;
        Ok(id)
    }

    fn follow_thread(&mut self, tid: u32) -> io::Result<()> {
        for (&number, cpu) in &self.cpus {
            for (mut builder, owner) in
                [(self.plan.records(), &cpu.records), (self.plan.samples(), &cpu.samples)]
            {
                builder
                    .observe_pid(tid as i32)
                    .one_cpu(number as usize)
                    .inherit(true)
                    .enabled(true);
                let event = builder.build()?;
                perf::share_ring(&event, owner.ring.as_counter())?;
                self.thread_events.push(event);
            }
        }
        Ok(())
    }

    pub fn forget(&mut self, pid: u32) {
        if let Ok(filter) = &mut self.filter {
            filter.remove(pid);
        }
    }

    /// Gives new events to each CPU that has come online, as all but one do after a suspend.
    /// Calls must be further apart than the coarsest clock ticks.
    pub fn add_new_cpus(&mut self, inbox: &mut Inbox) {
        for number in aya::util::online_cpus().unwrap_or_default() {
            if self.bare.contains(&number)
                || self.cpus.get_mut(&number).is_some_and(|cpu| !cpu.has_stopped())
            {
                continue;
            }
            self.earlier.late_cpus += 1;
            let open = |filter: &Filter| {
                let mut cpu = Cpu::open(&self.plan, number).or_log("open rings for a new CPU")?;
                cpu.samples.ring.set_bpf(filter.program()).ok()?;
                cpu.samples.ring.enable().ok().map(|()| cpu)
            };
            let Some(mut new) = self.filter.as_ref().ok().and_then(open) else {
                self.bare.insert(number);
                continue;
            };
            if let Some(mut old) = self.cpus.remove(&number) {
                // The events that launched threads have inherited outlast the CPU's own.
                if self.plan.subject == Subject::Child {
                    std::mem::swap(&mut new.records, &mut old.records);
                    std::mem::swap(&mut new.times, &mut old.times);
                }
                old.rings().for_each(|ring| ring.drain(inbox));
                old.add_losses(&mut self.earlier);
            }
            self.cpus.insert(number, new);
        }
    }

    pub fn descriptors(&mut self) -> Vec<RawFd> {
        self.cpus.values_mut().flat_map(Cpu::rings).map(|each| each.ring.as_raw_fd()).collect()
    }

    pub fn drain(&mut self, inbox: &mut Inbox) {
        self.cpus.values_mut().flat_map(Cpu::rings).for_each(|ring| ring.drain(inbox));
    }

    /// What found its ring full, or no ring.
    pub fn lost(&mut self) -> Losses {
        let mut sum = self.earlier;
        self.cpus.values_mut().for_each(|cpu| cpu.add_losses(&mut sum));
        if let Some(waits) = self.waits() {
            waits.tell_losses(&mut sum);
        }
        Losses { has_missed_cpus: self.missed_cpus.as_mut().is_some_and(MissedCpus::exist), ..sum }
    }
}

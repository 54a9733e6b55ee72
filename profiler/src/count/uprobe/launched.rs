//! Probing a launched program. ptrace holds each new process and program until its probes are in.

use std::collections::{HashMap, HashSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::sys::ptrace;

use super::probes::{Prober, Probes};
use super::process_table::{self, ProcessTable};
use super::{UprobeTimers, copies, explain_counting, maps};
use crate::count::{Log, Scan};
use crate::instrument::{FunctionFilter, sites};
use crate::profile::RuntimeAddr;
use crate::replay::{Cause, EngineEvent, Gap, Inheritance, Moment, Probe};
use crate::sys::OrLog;
use crate::sys::wait::Resume;
use crate::target::files::{Code, Files};
use crate::target::process::{self, Status};
use crate::target::space::Space;
use crate::target::stale_timer;
use crate::target::trace::{Stop, Tracer, thread};

struct Handles {
    /// Names the process in the maps. A pid could be used again.
    serial: u32,
    probes: Vec<Probes>,
    /// The loader's code, while it is still mapping the program's libraries.
    loader: Option<Range<u64>>,
    /// The thread that keeps the probes in place, and those that no longer can.
    anchor: u32,
    leaving: HashSet<u32>,
}

pub struct LaunchedUprobes {
    files: Files,
    prober: Prober,
    filter: FunctionFilter,
    process_table: ProcessTable,
    timers: Option<UprobeTimers>,
    /// `None` for a process that has yet to execute its first program of ours.
    processes: HashMap<u32, Option<Handles>>,
    /// Children whose parent had profiling off at the fork.
    born_paused: HashMap<u32, bool>,
    /// The processes that have had `-pg` code, and so glibc's timer.
    with_timer: HashSet<u32>,
}

impl LaunchedUprobes {
    pub fn load(files: &Files, filter: &FunctionFilter) -> Result<LaunchedUprobes> {
        let (prober, process_table) =
            explain_counting(maps::programs(&[process_table::SIZE]).and_then(|programs| {
                Ok((Prober::load(&programs, "count_launched")?, ProcessTable::of(&programs)?))
            }))?;
        let files = files.clone();
        let filter = filter.clone();
        let (processes, born_paused, with_timer) = Default::default();
        let timers = UprobeTimers::load(&filter)?;
        Ok(LaunchedUprobes {
            files,
            prober,
            filter,
            process_table,
            timers,
            processes,
            born_paused,
            with_timer,
        })
    }

    /// Refuses a program that would need too many probes.
    pub fn check(&self, code: &Code) -> Result<()> {
        self.prober.check(code, &self.filter.sites(code)?)
    }

    /// Probes the chosen functions of a plugin, which nothing has held back.
    pub fn on_load(&mut self, pid: u32, log: &mut Log) {
        if !self.filter.is_all() || self.timers.is_some() {
            self.probe(pid, Moment::WhileRunning, log).or_log("probe a plugin");
        }
    }

    /// Counts from the thread's next exec on, in all that it starts too.
    pub fn follow(&mut self, pid: u32, tid: u32, tracer: &mut Tracer) -> io::Result<()> {
        tracer.seize(tid, true)?;
        self.processes.insert(pid, None);
        Ok(())
    }

    pub fn follows(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
    }

    pub fn on_stop(&mut self, tid: u32, stop: Stop, log: &mut Log) -> Resume {
        let result = match stop {
            Stop::Exec { by_main_thread } => self.on_exec(tid, by_main_thread, log),
            Stop::SystemCall => self.on_system_call(tid, log),
            Stop::Born { parent } => self.on_birth(tid, parent, log).map(|()| Resume::Freely),
            Stop::Leaving => self.on_leaving(tid).map(|()| Resume::Freely),
            Stop::Forked { child } if !self.follows(child) => {
                let parent = Status::of(tid).map_or(tid, |status| status.pid());
                let paused = self.is_paused(parent);
                self.born_paused.insert(child, paused);
                Ok(Resume::Freely)
            }
            Stop::Forked { .. } | Stop::Suspended => Ok(Resume::Freely),
        };
        result.unwrap_or_else(|error| {
            // A process that was killed meanwhile makes no more calls.
            if ptrace::getregs(thread(tid)).is_ok() {
                log.miss(
                    Status::of(tid).map_or(tid, |status| status.pid()),
                    Gap::Failed(Cause::of(error)),
                );
            }
            Resume::Freely
        })
    }

    /// For a tracee that has stopped with a signal. Returns true if that is our doing, and is to be dropped.
    pub fn on_signal(&mut self, tid: u32, signal: i32, log: &mut Log) -> bool {
        match signal {
            libc::SIGTRAP => self.on_breakpoint(tid, log),
            libc::SIGPROF => self.is_of_stale_timer(tid),
            _ => false,
        }
    }

    /// glibc's timer outlives an exec, and its handler does not. The probes use up the time in which the next
    /// program would have ended, or installed its own.
    fn is_of_stale_timer(&self, tid: u32) -> bool {
        Status::of(tid).is_ok_and(|status| self.with_timer.contains(&status.pid()))
            && stale_timer::is_about_to_kill(tid)
    }

    fn on_breakpoint(&mut self, tid: u32, log: &mut Log) -> bool {
        let pid = Status::of(tid).map_or(tid, |status| status.pid());
        let counters =
            self.processes.get(&pid).into_iter().flatten().flat_map(|counted| &counted.probes);
        let probes = counters.chain(self.timers.iter().flat_map(|timers| timers.probes(pid)));
        let is_mended = copies::mend(tid, probes, &self.files).or_log("mend a copy of probed code")
            == Some(true);
        if is_mended {
            log.miss(pid, Gap::ProbesMoved);
        }
        is_mended
    }

    pub fn on_end(&mut self, pid: u32) {
        self.with_timer.remove(&pid);
        self.retire(pid);
    }

    fn retire(&mut self, pid: u32) {
        self.born_paused.remove(&pid);
        self.timers.iter_mut().for_each(|timers| timers.remove(pid));
        if let Some(Some(probed)) = self.processes.remove(&pid) {
            self.process_table.retire(probed.serial);
        }
    }

    pub fn collect(&mut self, scan: Scan, log: &mut Log) {
        let read = self.process_table.collect(scan, log);
        log.check(read);
        self.timers.iter_mut().for_each(|timers| timers.collect(scan, log));
    }

    fn probed(&mut self, pid: u32) -> Option<&mut Handles> {
        self.processes.get_mut(&pid)?.as_mut()
    }

    fn is_paused(&mut self, pid: u32) -> bool {
        let serial = self.probed(pid).map(|probed| probed.serial);
        serial.is_some_and(|serial| self.process_table.is_paused(serial))
    }

    fn admit(&mut self, pid: u32, paused: bool) -> Result<()> {
        self.retire(pid);
        self.processes.insert(pid, None);
        let serial = self.process_table.admit(pid, paused)?;
        let (probes, leaving) = Default::default();
        self.processes
            .insert(pid, Some(Handles { serial, probes, loader: None, anchor: pid, leaving }));
        Ok(())
    }

    /// Probes whatever the process has mapped.
    fn probe(&mut self, pid: u32, moment: Moment, log: &mut Log) -> Result<Arc<Space>> {
        let probed =
            self.processes.get_mut(&pid).and_then(Option::as_mut).context("it is unknown")?;
        let space = Arc::new(Space::read(probed.anchor, &self.files)?);
        for code in space.mappings().map(|mapping| &mapping.code) {
            if probed.probes.iter().all(|probes| probes.code != *code)
                && let sites @ [_, ..] =
                    &[self.filter.sites(code)?, sites::switches(code).collect()].concat()[..]
            {
                probed.probes.push(self.prober.place(
                    code,
                    sites,
                    (pid, probed.anchor),
                    probed.serial,
                )?);
            }
        }
        if space.mappings().any(|mapping| mapping.code.instrumented) {
            self.with_timer.insert(pid);
        }
        if let Some(timers) = &mut self.timers {
            let files = space.mappings().map(|mapping| &mapping.code);
            timers.place((pid, probed.anchor), files, moment != Moment::WhileHeld, log)?;
        }
        if moment == Moment::WhileHeld {
            log.add(pid, EngineEvent::Mapped(Arc::clone(&space)));
        }
        for code in
            space.mappings().map(|mapping| &mapping.code).filter(|code| self.filter.counts_at(code))
        {
            let probe =
                Probe { file: code.id, all: self.filter.is_all(), inheritance: Inheritance::None };
            log.add(pid, EngineEvent::Probed(probe, moment));
        }
        Ok(space)
    }

    fn on_birth(&mut self, pid: u32, parent: u32, log: &mut Log) -> Result<()> {
        // If we have not heard of the fork yet, the parent is still stopped in it.
        let paused = self.born_paused.remove(&pid).unwrap_or_else(|| self.is_paused(parent));
        self.admit(pid, paused)?;
        self.probe(pid, Moment::WhileHeld, log).map(drop)
    }

    fn on_exec(&mut self, pid: u32, by_main_thread: bool, log: &mut Log) -> Result<Resume> {
        self.timers.iter_mut().for_each(|timers| timers.on_exec(pid, log));
        log.start(pid, &self.files);
        match self.probed(pid).map(|probed| probed.serial) {
            Some(serial) if by_main_thread => self.process_table.begin_version(serial)?,
            // Probes belong to the main thread, which another thread's exec has replaced.
            _ => self.admit(pid, false)?,
        }
        let space = self.probe(pid, Moment::WhileHeld, log)?;
        let first = space.at(RuntimeAddr(ptrace::getregs(thread(pid))?.rip));
        let is_loader = first.filter(|mapping| mapping.code.linking == crate::elf::Linking::Glibc);
        let probed = self.probed(pid).context("it is unknown")?;
        probed.loader = is_loader.map(|loader| loader.addresses.clone());
        Ok(if probed.loader.is_some() { Resume::UntilSystemCall } else { Resume::Freely })
    }

    /// Watches the loader map libraries, until other code makes a system call.
    fn on_system_call(&mut self, pid: u32, log: &mut Log) -> Result<Resume> {
        let registers = ptrace::getregs(thread(pid))?;
        let Some(loader) = self.probed(pid).and_then(|probed| probed.loader.clone()) else {
            return Ok(Resume::Freely);
        };
        if !loader.contains(&registers.rip) {
            // A leak checker fails unless it can trace the process, so we make way.
            let space = Space::read(pid, &self.files)?;
            let is_checked = space.mappings().any(|mapping| mapping.code.traces_itself);
            return Ok(if is_checked { Resume::Untraced } else { Resume::Freely });
        }
        let is_exit = registers.rax as i64 != -i64::from(libc::ENOSYS);
        let maps_code = registers.orig_rax as i64 == libc::SYS_mmap
            && registers.rdx & libc::PROT_EXEC as u64 != 0;
        if is_exit && maps_code {
            self.probe(pid, Moment::WhileHeld, log)?;
        }
        Ok(Resume::UntilSystemCall)
    }

    /// The kernel takes the probes out of a process whose main thread has ended, unless they are
    /// also scoped to a thread that lives.
    fn on_leaving(&mut self, tid: u32) -> Result<()> {
        let pid = Status::of(tid)?.pid();
        let Some(probed) = self.processes.get_mut(&pid).and_then(Option::as_mut) else {
            return Ok(());
        };
        probed.leaving.insert(tid);
        if probed.leaving.len() > 1024 {
            probed.leaving.retain(|&tid| Status::of(tid).is_ok());
        }
        if tid == probed.anchor
            && let Some(other) = process::threads(pid).find(|tid| !probed.leaving.contains(tid))
        {
            probed.anchor = other;
            probed.probes.iter_mut().try_for_each(|probes| self.prober.anchor(probes, other))?;
        }
        Ok(())
    }
}

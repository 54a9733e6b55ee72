//! Counting in processes that were not launched by us, and so never wait for us.
//!
//! Probes that children inherit count from the first call, across forks and execs. The inline
//! engine then takes over a process by a change of one byte, so each call has exactly one counter.

mod changes;
mod handles;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use handles::Handles;

use super::inline::{self, AttachedAgents};
use super::uprobe::{AttachedUprobes, FunctionFilter, Moment};
use super::{Engine, Log};
use crate::sys;
use crate::target::claim::Claim;
use crate::target::files::{Code, Files};
use crate::target::memory::CodeIsReadOnly;
use crate::target::running::{PidFd, Running};

/// How often an agent that has yet to arrive is looked for.
const LOOK_NS: u64 = 1_000_000_000;

/// When `auto` moves a process to the inline engine.
#[derive(Clone, Copy, PartialEq)]
pub enum Promotion {
    AtOnce,
    WhenBusy,
}

pub struct AttachedCounters {
    engine: Engine,
    filter: FunctionFilter,
    promotion: Promotion,
    files: Files,
    /// Before the engines, since placements must close before their probes.
    members: HashMap<u32, Handles>,
    agents: AttachedAgents,
    /// Or why there are no uprobes.
    uprobes: Result<AttachedUprobes, String>,
    looked: u64,
    is_released: bool,
    pub log: Log,
}

/// The first line of an error, without its remedy.
fn cause(error: &anyhow::Error) -> String {
    format!("{error:#}").lines().next().unwrap_or_default().into()
}

fn left_on_uprobes(why: &str) -> String {
    format!(
        "The inline engine can't be used, because {why}. Uprobes count instead, at about a \
         microsecond a call, which is a hundred times what glibc takes."
    )
}

impl AttachedCounters {
    pub fn new(
        engine: Engine,
        filter: &FunctionFilter,
        promotion: Promotion,
        files: &Files,
    ) -> Result<AttachedCounters> {
        let needs_probes =
            engine == Engine::Uprobe || engine == Engine::Auto && promotion == Promotion::WhenBusy;
        let uprobes = match engine {
            _ if needs_probes => Ok(AttachedUprobes::load(filter)?),
            Engine::Auto => AttachedUprobes::load(filter).map_err(|error| cause(&error)),
            _ => Err("--engine inline forbids them".into()),
        };
        Ok(AttachedCounters {
            engine,
            filter: filter.clone(),
            promotion,
            files: files.clone(),
            members: HashMap::new(),
            agents: AttachedAgents::new(files).context("cannot set up the inline engine")?,
            uprobes,
            looked: 0,
            is_released: false,
            log: Log::default(),
        })
    }

    pub fn has(&self, pid: u32) -> bool {
        self.members.get(&pid).is_some_and(|member| member.pidfd.is_alive() && !member.is_unprobed)
    }

    /// How many processes are counted, and how many of those by the inline engine.
    pub fn census(&self) -> (usize, usize) {
        let live =
            self.members.values().filter(|member| member.ended.is_none() && !member.is_unprobed);
        (live.clone().count(), live.filter(|member| member.arena.is_some()).count())
    }

    fn member(&mut self, pid: u32) -> &mut Handles {
        self.members.entry(pid).or_insert_with(|| Handles::new(pid))
    }

    /// Makes way for a process that has the pid of an ended one.
    fn renew(&mut self, pid: u32) {
        if self
            .members
            .get(&pid)
            .is_some_and(|it| !it.pidfd.is_alive() && PidFd::of(pid).is_alive())
        {
            let heirloom = std::mem::replace(self.member(pid), Handles::new(pid));
            // Its children may still need its probes, and no process has a number this high.
            let free = (u32::MAX / 2..).find(|key| !self.members.contains_key(key));
            self.members.extend(free.map(|key| (key, heirloom)));
        }
    }

    /// Begins to count in a running process. Returns what the user should know, if anything.
    pub fn adopt(&mut self, process: &Running) -> Result<Option<String>> {
        self.renew(process.pid);
        if self.engine == Engine::None {
            self.member(process.pid);
            return Ok(None);
        }
        let claim = Claim::process(process.pid).context("another arcprof is counting its calls")?;
        self.agents.check_free(process)?;
        let is_eager = self.promotion == Promotion::AtOnce;
        let member = self.member(process.pid);
        member.claim = Some(claim);
        if is_eager || member.is_unprobed || self.uprobes.is_err() {
            self.promote(process);
        }
        let member = self.member(process.pid);
        ensure!(
            !member.is_unprobed,
            "it was left out earlier, and can't be probed again until it is restarted"
        );
        member.claim.take_if(|_| !is_eager && member.arena.is_none());
        let (is_inline, refusal) = (member.arena.is_some(), member.refusal.clone());
        if is_inline {
            // These only count the programs that it goes on to execute.
            if self.uprobes.as_ref().is_ok_and(AttachedUprobes::can_inherit) {
                let _ = self.probe(process.files(), (process.pid, process.tid), Moment::Later);
            }
            return Ok(None);
        }
        // A recorder that was killed may have left its agent to count for nobody.
        let _ = self.agents.leave(process);
        if self.filter.is_all() {
            inline::check_mcount(process)?;
        }
        let probed = self.probe(process.files(), (process.pid, process.tid), Moment::Now);
        match (probed, refusal) {
            (Ok(_), refusal) => Ok(refusal
                .filter(|_| process.space.is_instrumented())
                .as_deref()
                .map(left_on_uprobes)),
            (Err(_), _) if self.engine == Engine::Auto && !process.space.is_instrumented() => {
                Ok(None)
            }
            (Err(error), None) => Err(error),
            (Err(_), Some(why))
                if self.engine == Engine::Auto && why == CodeIsReadOnly.to_string() =>
            {
                Ok(Some(format!(
                    "Only time is sampled, because {why}. To count calls, run arcprof with sudo, or \
                     let it start the program."
                )))
            }
            (Err(error), Some(why)) => bail!(
                "{why}\n  That rules out the inline engine, and uprobes are no help ({}).\n  Give --engine auto{} for \
                 uprobes, or --engine none for time alone.",
                cause(&error),
                if nix::unistd::geteuid().is_root() { "" } else { " under sudo" }
            ),
        }
    }

    /// Says what is counted in the process, as it is now.
    pub fn report_cover(&mut self, process: &Running) {
        let Some(member) = self.members.get(&process.pid) else { return };
        let counting =
            process.files().filter(|code| member.has(code) && self.filter.counts_at(code));
        let counting: Vec<_> = counting.map(|code| code.id).collect();
        let space = Arc::clone(&process.space);
        if member.arena.is_some() {
            self.log.cover(process.pid, Engine::Inline, space, None);
        } else if !counting.is_empty() {
            self.log.cover(
                process.pid,
                Engine::Uprobe,
                space,
                (!self.filter.is_all()).then_some(counting),
            );
        }
    }

    /// Puts in the probes for a program that this thread is held from executing.
    pub fn expect(&mut self, thread: (u32, u32), files: &[Code]) -> Result<()> {
        self.renew(thread.0);
        self.purge_changed();
        self.member(thread.0);
        match self.uprobes.is_ok() {
            true => self.probe(files.iter(), thread, Moment::Later).map(drop),
            false => Ok(()),
        }
    }

    /// Returns the files that got probes at which calls are counted.
    fn probe<'a>(
        &mut self,
        files: impl Iterator<Item = &'a Code>,
        thread: (u32, u32),
        moment: Moment,
    ) -> Result<Vec<&'a Code>> {
        let uprobes = self.uprobes.as_mut().map_err(|why| anyhow!("{why}"))?;
        let member = self.members.get_mut(&thread.0).context("it has ended")?;
        let (mut placed, began, before) = (Vec::new(), sys::now(), member.placements.len());
        for code in files {
            if !member.has(code)
                && let Some(placement) = uprobes.place(code, thread, moment, &mut self.log)?
            {
                member.placements.push(Arc::new(placement));
                placed.extend(self.filter.counts_at(code).then_some(code));
            }
        }
        if moment == Moment::Now && member.placements.len() > before {
            self.restore_loader_jumps(began);
        }
        Ok(placed)
    }

    /// Moves the process to the inline engine, if that may be and can be.
    fn promote(&mut self, process: &Running) {
        let may = matches!(self.engine, Engine::Auto | Engine::Inline);
        let Some(member) =
            self.members.get_mut(&process.pid).filter(|it| may && it.refusal.is_none())
        else {
            return;
        };
        member.claim = member.claim.take().or_else(|| Claim::process(process.pid));
        if member.claim.is_none() {
            return;
        }
        let probed = self.uprobes.as_ref().ok().filter(|_| !member.placements.is_empty());
        let shield = || probed.map(|uprobes| uprobes.shield_inner_calls(process)).transpose();
        match self.agents.enter(process, shield, &mut self.log) {
            Ok(arena) => {
                (member.arena, member.awaits_agent, member.entered) =
                    (Some(arena), true, sys::now());
                member.is_unprobed = false;
                member.loader_entry = self.agents.loader_entry(process);
            }
            Err(error) => member.refusal = Some(cause(&error)),
        }
    }

    /// Frees a process of our counters. The probes stay in place for those that it may execute.
    pub fn dismiss(&mut self, process: &Running) {
        let Some(member) = self.members.get_mut(&process.pid) else { return };
        if member.claim.take().or_else(|| Claim::process(process.pid)).is_some()
            && self.agents.check_free(process).is_ok()
        {
            let _ = self.agents.leave(process).and_then(|()| inline::unprobe(process));
        }
        (member.arena, member.awaits_agent, member.is_unprobed) = (None, false, true);
    }

    /// Takes out the probes of files that have been rewritten in place.
    fn purge_changed(&mut self) {
        let mut verdicts = HashMap::new();
        for member in self.members.values_mut() {
            member.placements.retain(|it| {
                *verdicts.entry(it.code.id).or_insert_with(|| it.code.file().is_some())
            });
        }
        self.uprobes.iter_mut().for_each(AttachedUprobes::disarm_changed);
    }

    /// Logs the calls of ended processes, or of `all`. Returns the processes that it has let go.
    ///
    /// An ended process keeps its probes until we have been `told` of its last child.
    pub fn collect(&mut self, all: bool, told: u64) -> Vec<u32> {
        let now = sys::now();
        if all || now - self.looked > LOOK_NS {
            self.looked = now;
            self.purge_changed();
            Vec::from_iter(self.members.keys().copied())
                .into_iter()
                .for_each(|pid| self.look_after(pid, false));
        }
        let is_over = |_: &u32, member: &mut Handles| {
            member.ended = member.ended.or_else(|| (!member.pidfd.is_alive()).then(sys::now));
            member.ended.is_some_and(|ended| ended < told)
        };
        let gone = self.members.extract_if(is_over).map(|(pid, _)| pid).collect();
        self.harvest(all);
        gone
    }

    fn harvest(&mut self, all: bool) {
        let mut users = HashMap::<_, Vec<_>>::new();
        for (&pid, member) in &self.members {
            member.arena.into_iter().for_each(|arena| users.entry(arena).or_default().push(pid));
        }
        self.agents.collect(all, &users, &mut self.log);
        if let Ok(Err(error)) = self.uprobes.as_mut().map(|it| it.collect(all, &mut self.log)) {
            self.log.miss(format!("The eBPF maps could not be read: {error:#}."));
        }
    }

    /// Frees the probes of files that nobody runs any more.
    pub fn tidy(&mut self) {
        self.uprobes.iter_mut().for_each(AttachedUprobes::disarm_unused);
    }

    /// Stops counting, and leaves every process with its own mcount. The calls can still be collected.
    pub fn release(&mut self) {
        if std::mem::replace(&mut self.is_released, true) {
            return;
        }
        for (&pid, member) in &mut self.members {
            if member.arena.is_some()
                && member.pidfd.is_alive()
                && let Ok(process) = Running::find(pid, &self.files)
            {
                let _ = self.agents.leave(&process);
            }
        }
        self.members.values_mut().for_each(|member| member.placements.clear());
    }
}

impl Drop for AttachedCounters {
    fn drop(&mut self) {
        self.release();
    }
}

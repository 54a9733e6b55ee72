//! Counting in processes that were not launched by us, and so never wait for us.
//!
//! Probes that children inherit count from the first call, across forks and execs. The inline
//! engine then takes over a process by a change of one byte, so each call has exactly one counter.

mod cost;
mod entries;
mod follow_ups;
mod handles;
mod stubs;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use handles::Handles;

use super::inline::{self, AttachedAgents, NoRoom, Shield, Unshielded};
use super::uprobe::{AttachedUprobes, UprobeTimers};
use super::{Counters, Engine, Log, Scan};
use crate::instrument::FunctionFilter;
use crate::replay::{Cause, EngineEvent, FollowUp, Gap, Moment, Note};
use crate::sys::{self, OrLog};
use crate::target::claim::Claim;
use crate::target::files::{Code, Files};
use crate::target::memory::CodeIsReadOnly;
use crate::target::process::{self, Status};
use crate::target::running::{PidFd, Running};

/// How often an agent that has yet to arrive is looked for.
const CHECK_NS: u64 = 1_000_000_000;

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
    /// The uprobe engine, or why it can't be used.
    uprobes: Result<AttachedUprobes, Cause>,
    timers: Option<UprobeTimers>,
    /// The processes whose [`FollowUp::Loaded`] has yet to be acted on.
    deferred: BTreeSet<u32>,
    cost: cost::Cost,
    checked: u64,
    is_released: bool,
    log: Log,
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
            Engine::Auto => AttachedUprobes::load(filter).map_err(Cause::of),
            Engine::Inline | Engine::Uprobe | Engine::None => {
                Err(Cause("--engine inline forbids them".into()))
            }
        };
        Ok(AttachedCounters {
            engine,
            filter: filter.clone(),
            promotion,
            files: files.clone(),
            members: HashMap::new(),
            agents: AttachedAgents::new(files, filter)
                .context("cannot set up the inline engine")?,
            uprobes,
            timers: if engine == Engine::Uprobe { UprobeTimers::load(filter)? } else { None },
            deferred: BTreeSet::new(),
            cost: cost::Cost::default(),
            checked: 0,
            is_released: false,
            log: Log::default(),
        })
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
            .is_some_and(|member| !member.pidfd.is_alive() && PidFd::of(pid).is_alive())
        {
            let ended = std::mem::replace(self.member(pid), Handles::new(pid));
            // Its children may still need its probes, and no process has a number this high.
            let free = (u32::MAX / 2..).find(|key| !self.members.contains_key(key));
            self.members.extend(free.map(|key| (key, ended)));
        }
    }

    /// Tells the model what a running process has.
    fn describe(&mut self, process: &Running) {
        let thread = |(tid, status): (u32, Status)| {
            (tid, status.name().into(), status.field("State").starts_with('R'))
        };
        let threads = process.threads().map(thread).collect();
        let (program, space) = (process.program.clone(), Arc::clone(&process.space));
        let path = process::executable_path(process.tid).unwrap_or_else(|_| program.path.clone());
        self.log.add_at(
            process.time,
            process.pid,
            EngineEvent::Found { program, path, space, threads },
        );
    }

    /// Has the model follow a running process, and counts in it if `counts`. Returns what the user
    /// should know at once.
    pub fn adopt(&mut self, process: &Running, counts: bool) -> Result<Option<Note>> {
        self.describe(process);
        self.log.add_at(process.time, process.pid, EngineEvent::Adopting(true));
        let adopted = if counts { self.begin_counting(process) } else { Ok(None) };
        let adopted = adopted.and_then(|note| Ok(note.or(self.time(process, false)?)));
        match &adopted {
            Ok(None) => {}
            Ok(Some(note)) => {
                self.cost.begin(sys::now());
                self.log.add(process.pid, EngineEvent::Noted(note.clone()));
            }
            Err(error) => self.fail(process.pid, error),
        }
        self.log.add(process.pid, EngineEvent::Adopting(false));
        adopted
    }

    /// Gives the model the reason, in case the process's calls go uncounted.
    fn fail(&mut self, pid: u32, error: &anyhow::Error) {
        self.log.add(pid, EngineEvent::AgentFailed(None, Gap::Failed(Cause::of(error))));
    }

    fn begin_counting(&mut self, process: &Running) -> Result<Option<Note>> {
        self.renew(process.pid);
        if self.engine == Engine::None {
            self.member(process.pid);
            return Ok(None);
        }
        let claim = Claim::process(process.pid).context("another arcprof is counting its calls")?;
        self.agents.check_free(process)?;
        let is_eager = self.promotion == Promotion::AtOnce;
        let needs_stubs = self.needs_stubs(process);
        let member = self.member(process.pid);
        member.claim = Some(claim);
        if is_eager || needs_stubs || member.is_unprobed || self.uprobes.is_err() {
            self.promote(process);
        }
        self.check_modules(process)?;
        let member = self.member(process.pid);
        ensure!(
            !member.is_unprobed,
            "it was left out earlier, and can't be probed again until it is restarted"
        );
        member.claim.take_if(|_| !is_eager && member.arena.is_none());
        let thread = (process.pid, process.tid);
        if member.arena.is_some() {
            // These only count the programs that it goes on to execute. Those of chosen functions could come to
            // be on the patches. The daemon's gate sees to the execs of a program that has no `-pg` code.
            let needs_probes =
                self.filter.is_all() && (is_eager || process.space.is_instrumented());
            if needs_probes && self.uprobes.as_ref().is_ok_and(AttachedUprobes::can_inherit) {
                self.probe(process.files(), thread, Moment::NextMapping)
                    .or_log("prepare for an exec");
            }
            return Ok(None);
        }
        // A recorder that was killed may have left its agent to count for nobody.
        self.agents.leave(process, None).or_log("look for an old agent");
        if self.filter.is_all() {
            inline::check_mcount(process)?;
        } else if let Ok(uprobes) = &self.uprobes {
            uprobes.check(process)?;
        }
        let probed = self.probe(process.files(), thread, Moment::WhileRunning);
        let (is_auto, is_all) = (self.engine == Engine::Auto, self.filter.is_all());
        let has_pg = process.space.is_instrumented() || !is_all;
        match (probed, &self.member(process.pid).refusal) {
            (Ok(()), refusal) => Ok(refusal
                .as_ref()
                .filter(|_| has_pg)
                .map(|error| Note::LeftOnUprobes(Cause::of(error)))),
            (Err(_), _) if is_auto && !has_pg => Ok(None),
            (Err(error), None) => Err(error),
            (Err(_), Some(why))
                if is_auto
                    && is_all
                    && (why.is::<CodeIsReadOnly>()
                        || why.is::<NoRoom>()
                        || why.is::<Unshielded>()) =>
            {
                Ok(Some(Note::OnlySampled(Cause::of(why))))
            }
            (Err(error), Some(why)) => bail!(
                "{}\n  That rules out the inline engine, and uprobes are no help ({}).\n  Give --engine auto{} for \
                 uprobes, or --engine none for time alone.",
                Cause::of(why).0,
                Cause::of(error).0,
                if nix::unistd::geteuid().is_root() { "" } else { " under sudo" }
            ),
        }
    }

    /// Puts in the probes for a program that this thread is held from executing.
    pub fn expect(&mut self, thread: (u32, u32), files: &[Code]) -> Result<()> {
        self.renew(thread.0);
        self.purge_changed();
        self.member(thread.0);
        // Chosen functions are to get stubs.
        if self.uprobes.is_ok() && (self.filter.is_all() || self.engine == Engine::Uprobe) {
            self.probe(files.iter(), thread, Moment::NextMapping)
        } else {
            Ok(())
        }
    }

    fn probe<'a>(
        &mut self,
        files: impl Iterator<Item = &'a Code>,
        thread: (u32, u32),
        moment: Moment,
    ) -> Result<()> {
        let uprobes = self.uprobes.as_mut().map_err(|why| anyhow!("{}", why.0))?;
        let member = self.members.get_mut(&thread.0).context("it has ended")?;
        let before = member.placements.len();
        for code in files {
            if !member.has(code) {
                member
                    .placements
                    .extend(uprobes.place(code, thread, moment, &mut self.log)?.map(Arc::new));
            }
        }
        if moment == Moment::WhileRunning && member.placements.len() > before {
            self.restore_loader_jumps();
        }
        Ok(())
    }

    /// Moves the process to the inline engine, if that may be and can be.
    fn promote(&mut self, process: &Running) {
        let may = matches!(self.engine, Engine::Auto | Engine::Inline);
        let Some(member) =
            self.members.get_mut(&process.pid).filter(|member| may && member.refusal.is_none())
        else {
            return;
        };
        member.claim = member.claim.take().or_else(|| Claim::process(process.pid));
        if member.claim.is_none() {
            return self.fail(process.pid, &anyhow!("another arcprof is counting its calls"));
        }
        let (is_all, has_history) = (self.filter.is_all(), self.agents.has_history(process));
        // It has inherited the probes of the chosen functions.
        if !is_all && !member.placements.is_empty() {
            return;
        }
        let mut stubs = self.filter.plans.are_essential().then(|| self.agents.check_stubs(process));
        if !is_all && let Some(Err(error)) = stubs {
            return self.refuse(process.pid, error);
        }
        let shield = match &self.uprobes {
            Ok(uprobes) => Shield::Uprobes(uprobes),
            Err(_) if self.engine == Engine::Inline => Shield::Waived,
            Err(_) => Shield::Missing,
        };
        let is_probed = !member.placements.is_empty();
        let began = sys::now();
        match self.agents.enter(process, shield, is_probed, &mut self.log) {
            Ok(arena) => {
                (member.arena, member.awaits_agent, member.entered) = (Some(arena), true, began);
                member.is_unprobed = false;
                member.loader_entry = self.agents.loader_entry(process);
                stubs = stubs.map(|checked| {
                    checked.and_then(|()| self.give_stubs(process, arena, has_history))
                });
            }
            Err(error) => return self.refuse(process.pid, error),
        }
        match stubs {
            Some(Err(error)) if is_all => {
                self.member(process.pid).no_stubs = Some(Cause::of(error))
            }
            Some(Err(error)) => {
                self.member(process.pid).forget_agent();
                self.refuse(process.pid, error);
            }
            Some(Ok(())) | None => {}
        }
    }

    fn refuse(&mut self, pid: u32, error: anyhow::Error) {
        self.fail(pid, &error);
        self.member(pid).refusal = Some(error);
    }

    /// Frees a process of our counters. The probes stay in place for those that it may execute.
    pub fn dismiss(&mut self, process: &Running) {
        self.log.add(process.pid, EngineEvent::Dismissed);
        let Some(member) = self.members.get_mut(&process.pid) else { return };
        if member.claim.take().or_else(|| Claim::process(process.pid)).is_some()
            && self.agents.check_free(process).is_ok()
        {
            let freed = self
                .agents
                .leave(process, member.summons.as_ref())
                .and_then(|()| inline::unprobe(process));
            if let (Err(error), Some(_)) = (&freed, member.arena) {
                tracing::warn!("{}", Note::NotRestored(process.pid, Cause::of(error)));
            }
            freed.or_log("free a process of its probes");
        }
        member.forget_agent();
        member.is_unprobed = true;
    }

    /// Takes out the probes of files that have been rewritten in place.
    fn purge_changed(&mut self) {
        let mut verdicts = HashMap::new();
        for member in self.members.values_mut() {
            member.placements.retain(|placement| {
                *verdicts
                    .entry(placement.code.id)
                    .or_insert_with(|| placement.code.file().is_some())
            });
        }
        if let Ok(uprobes) = &mut self.uprobes {
            uprobes.disarm(true);
        }
    }

    /// Frees the probes of files that nobody runs any more.
    pub fn tidy(&mut self) {
        if let Ok(uprobes) = &mut self.uprobes {
            uprobes.disarm(false);
        }
    }

    /// Stops counting, and leaves every process with its own mcount. The calls can still be collected.
    pub fn release(&mut self) {
        if self.is_released {
            return;
        }
        self.attend_entries();
        self.agents.entries.clear();
        self.deferred.clear();
        self.follow_summonses();
        self.check_all(true);
        self.agents.end_leases();
        self.is_released = true;
        self.timers.iter_mut().for_each(UprobeTimers::remove_all);
        for (&pid, member) in self
            .members
            .iter()
            .filter(|(_, member)| member.arena.is_some() && member.pidfd.is_alive())
        {
            // A process that has begun to end has no memory, and one with no mcount has executed a program.
            let leave = |process: Running| {
                if process
                    .files()
                    .any(|code| code.has_mcount() || member.has_stubs && code.has_runtime())
                {
                    self.agents.leave(&process, member.summons.as_ref())
                } else {
                    Ok(())
                }
            };
            if let Err(error) = Running::find(pid, &self.files).and_then(leave)
                && member.pidfd.is_alive()
                && process::has_memory(pid)
            {
                let note = Note::NotRestored(pid, Cause::of(error));
                tracing::warn!("{note}");
                self.log.add(pid, EngineEvent::Noted(note));
            }
        }
        self.members.values_mut().for_each(|member| member.placements.clear());
    }

    fn check_all(&mut self, thoroughly: bool) {
        for pid in Vec::from_iter(self.members.keys().copied()) {
            self.check(pid, thoroughly, false);
        }
    }
}

impl Counters for AttachedCounters {
    fn log(&mut self) -> &mut Log {
        &mut self.log
    }

    /// An ended process keeps its probes until the model has told us of its last child.
    fn collect(&mut self, scan: Scan, replayed: u64) -> Vec<u32> {
        let (now, all) = (sys::now(), scan == Scan::All);
        self.serve();
        self.take_up_deferred();
        let first = self.log.0.len();
        if !self.is_released
            && (all || now - self.checked > CHECK_NS || self.promotion == Promotion::AtOnce)
        {
            self.follow_summonses();
        }
        if !self.is_released && (all || now - self.checked > CHECK_NS) {
            self.checked = now;
            self.purge_changed();
            self.check_all(all);
        } else if !self.is_released {
            // A busy process has its agent at once, and gains from the shortcut.
            let is_fresh = |member: &Handles| {
                member.awaits_agent && now.saturating_sub(member.entered) < CHECK_NS / 4
            };
            let fresh = Vec::from_iter(
                self.members.iter().filter(|(_, member)| is_fresh(member)).map(|(&pid, _)| pid),
            );
            fresh.into_iter().for_each(|pid| self.check(pid, false, false));
        }
        // The daemon always has perf, and an idle process must cost it nothing.
        let asks_all = all || self.promotion == Promotion::AtOnce;
        let is_over = |_: &u32, member: &mut Handles| {
            if asks_all || member.may_have_ended {
                member.ended = member.ended.or_else(|| (!member.pidfd.is_alive()).then(sys::now));
            }
            member.ended.is_some_and(|ended| ended < replayed)
        };
        let mut gone = Vec::new();
        for (pid, member) in self.members.extract_if(is_over) {
            if let (Some(summons), Some(arena)) = (&member.summons, member.arena) {
                self.agents.give_up_summons(pid, arena, summons, &mut self.log);
            }
            gone.push(pid);
        }
        if let Some(timers) = &mut self.timers {
            gone.iter().for_each(|&pid| timers.remove(pid));
            timers.collect(scan, &mut self.log);
        }
        let mut users = HashMap::<_, Vec<_>>::new();
        for (pid, arena) in
            self.members.iter().filter_map(|(&pid, member)| Some((pid, member.arena?)))
        {
            users.entry(arena).or_default().push(pid);
        }
        self.agents.collect(scan, &users, &mut self.log);
        if let Ok(uprobes) = &mut self.uprobes {
            let read = uprobes.collect(scan, &mut self.log);
            self.log.check(read);
        }
        if scan > Scan::Ended {
            self.cost.add(&self.log, first, sys::now());
        }
        gone
    }

    fn follow_up(&mut self, pid: u32, what: FollowUp) {
        if !self.is_released {
            self.act_on(pid, what);
        }
    }

    fn has(&self, pid: u32) -> bool {
        self.members.get(&pid).is_some_and(|member| member.pidfd.is_alive() && !member.is_unprobed)
    }
}

impl Drop for AttachedCounters {
    fn drop(&mut self) {
        self.release();
    }
}

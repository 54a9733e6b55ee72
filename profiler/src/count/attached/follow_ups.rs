//! Keeping up with processes as they fork, execute programs and load libraries.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::AttachedCounters;
use super::handles::Handles;
use crate::count::Engine;
use crate::count::uprobe::Placement;
use crate::elf::Linking;
use crate::replay::{Cause, EngineEvent, FollowUp, Gap, Inheritance, Moment, Note};
use crate::sys::OrLog;
use crate::target::process;
use crate::target::running::Running;

/// Whether a step has failed because the program has ended, or has been replaced by an exec.
fn is_gone(pid: u32, error: &anyhow::Error) -> bool {
    use std::io::ErrorKind::{NotFound, UnexpectedEof, WriteZero};
    let kind = error.downcast_ref().map(std::io::Error::kind);
    // One that has ended fails whichever check came next, so the error need not show it.
    matches!(kind, Some(NotFound | UnexpectedEof | WriteZero)) || !process::has_memory(pid)
}

impl AttachedCounters {
    /// The model's news is always a little old, so the process may have ended.
    fn find(&self, pid: u32) -> Option<Running> {
        Running::find(pid, &self.files).or_log(format_args!("look at process {pid}"))
    }

    /// Counts in a process that has come to run `-pg` code which no counter was waiting for.
    fn catch_up_with(&mut self, pid: u32) {
        let Some(process) = self.find(pid) else { return };
        self.renew(pid);
        if self.engine == Engine::None || self.member(pid).arena.is_some() {
            return;
        }
        if let Err(error) = self.agents.check_free(&process) {
            return self.log.miss(pid, Gap::Failed(Cause::of(error)));
        }
        if self.needs_stubs(&process) {
            // Until its loader has mapped glibc, nothing says whether it can have stubs.
            let is_loading = process.program.interpreter.is_some()
                && process.program.linking == Linking::Glibc
                && !process.files().any(|code| code.has_mcount());
            if is_loading {
                self.deferred.insert(pid);
                return;
            }
            self.give_stubs_late(&process);
            if self.member(pid).arena.is_some() {
                return;
            }
        }
        if let Err(error) = self.probe(process.files(), (pid, process.tid), Moment::WhileRunning) {
            self.fail(pid, &error.context("it can't be probed"));
            // It may have had no glibc yet when it was last tried.
            self.member(pid).refusal = None;
            self.promote(&process);
        }
    }

    /// Gives a new child its own events for each fragile probe. If that fails, the model goes on
    /// treating it as one that may lose them.
    fn pin(&mut self, pid: u32) {
        let (Some(member), Ok(uprobes)) = (self.members.get_mut(&pid), &mut self.uprobes) else {
            return;
        };
        let fragile = member
            .placements
            .iter()
            .filter(|placement| placement.inheritance() == Inheritance::Fragile);
        let files: BTreeMap<_, _> =
            fragile.map(|placement| (placement.code.id, placement.code.clone())).collect();
        if files.is_empty() || !member.pidfd.is_alive() {
            return;
        }
        let moment =
            if member.arena.is_some() { Moment::NextMapping } else { Moment::WhileRunning };
        for code in files.values() {
            let own = uprobes
                .place(code, (pid, pid), moment, &mut self.log)
                .or_log("pin probes")
                .flatten();
            let Some(own) = own.filter(|placement| placement.inheritance() == Inheritance::Fragile)
            else {
                return;
            };
            member.placements.push(Arc::new(own));
        }
        self.log.add(pid, EngineEvent::Pinned);
        if moment == Moment::WhileRunning {
            self.restore_loader_jumps();
        }
    }

    /// For after probes have gone into one process. The kernel then puts them back into all that have
    /// inherited probes, which cuts the loader off from the agent in those that have one.
    pub(super) fn restore_loader_jumps(&self) {
        self.members.keys().for_each(|&pid| self.restore_loader_jump(pid));
    }

    /// If the agent has missed a change of plugins meanwhile, the model finds those calls ambiguous.
    fn restore_loader_jump(&self, pid: u32) {
        let is_exposed = |member: &&Handles| {
            member.arena.is_some() && !member.placements.is_empty() && member.pidfd.is_alive()
        };
        if let Some(entry) =
            self.members.get(&pid).filter(is_exposed).and_then(|member| member.loader_entry)
        {
            self.agents
                .restore_loader_jump(pid, entry)
                .or_log("lead the loader to the agent again");
        }
    }

    fn on_birth(&mut self, pid: u32, parent: u32, time: u64) {
        let Some(parent) = self.members.get(&parent) else { return };
        let arena = parent.arena.filter(|_| parent.entered < time);
        let awaits_agent = parent.awaits_agent && arena.is_some();
        let loader_entry = parent.loader_entry;
        let (has_stubs, no_stubs) = (parent.has_stubs && arena.is_some(), parent.no_stubs.clone());
        let (inherited, lost): (Vec<_>, _) = parent
            .placements
            .iter()
            .cloned()
            .partition(|placement| placement.inheritance() != Inheritance::None);
        self.renew(pid);
        let child = self.member(pid);
        child.placements.extend(inherited);
        if child.entered == 0 {
            (child.arena, child.awaits_agent, child.loader_entry) =
                (arena, awaits_agent, loader_entry);
            (child.has_stubs, child.no_stubs) = (has_stubs, no_stubs);
        }
        // It may have been forked just before its parent's was restored.
        self.restore_loader_jump(pid);
        self.pin(pid);
        if !lost.is_empty() {
            self.catch_up_with(pid);
        }
    }

    /// Children do not inherit the timers' probes, and a main thread takes those with it when it ends.
    fn keep_timing(&mut self, pid: u32, what: FollowUp) {
        let has_stubs = self.members.get(&pid).is_some_and(|member| member.has_stubs);
        if has_stubs || self.filter.timed.patterns.is_empty() {
            return;
        }
        match (what, &mut self.timers) {
            (FollowUp::Born { parent, .. }, Some(timers)) => {
                timers.miss(pid, parent, Gap::Late, &mut self.log)
            }
            (FollowUp::MainThreadEnded, Some(timers)) if process::has_memory(pid) => {
                timers.miss(pid, pid, Gap::ProbesLapsed, &mut self.log);
                timers.remove(pid);
            }
            (FollowUp::Loaded, _) => {}
            _ => return,
        }
        if let Some(Err(error)) = self.find(pid).map(|process| self.time(&process, true))
            && process::has_memory(pid)
        {
            self.log.miss(pid, Gap::Failed(Cause::of(error)));
        }
    }

    pub(super) fn act_on(&mut self, pid: u32, what: FollowUp) {
        tracing::debug!(pid, ?what, "following up");
        if what == FollowUp::Loaded && self.defers(pid) {
            return;
        }
        if let (FollowUp::MainThreadEnded | FollowUp::Stripped, Some(member)) =
            (what, self.members.get_mut(&pid))
        {
            member.may_have_ended = true;
        }
        match (what, self.members.get_mut(&pid)) {
            (FollowUp::Born { parent, time }, _) => self.on_birth(pid, parent, time),
            (FollowUp::MainThreadEnded, _) => self.check(pid, false, true),
            (FollowUp::Stripped, Some(member)) => member.placements.clear(),
            // We may have entered the new program already.
            (FollowUp::Executed { time }, Some(member)) if member.entered < time => {
                self.give_up_summons(pid);
                let member = self.member(pid);
                member.forget_agent();
                (member.refusal, member.is_unprobed) = (None, false);
            }
            (FollowUp::Loaded, _) => self.catch_up_with(pid),
            // More news may follow the first. Acting on it would send calls back to the probe, which
            // no longer hears of the loader.
            (FollowUp::Busy, Some(Handles { refusal: None, arena: None, .. }))
                if self.engine == Engine::Auto =>
            {
                let Some(process) = self.find(pid) else { return };
                self.promote(&process);
                let refusal =
                    self.member(pid).refusal.as_ref().filter(|error| !is_gone(pid, error));
                if let Some(why) = refusal.map(Cause::of) {
                    self.log.add(pid, EngineEvent::Noted(Note::LeftOnUprobes(why)));
                }
            }
            (FollowUp::Unwanted, _) => {
                if let Some(process) = self.find(pid) {
                    self.dismiss(&process);
                }
            }
            (FollowUp::Stale, _) => {
                if let Some(process) = self.find(pid) {
                    self.describe(&process);
                    // The calls that it has made up to now may be in the next interval.
                    self.log.miss(pid, Gap::LostRecords);
                }
            }
            _ => {}
        }
        self.keep_timing(pid, what);
    }

    /// Looks for what no event tells of: probes that have lapsed, and an agent that does not get the
    /// calls. Unless `thoroughly`, an agent that has been seen once is trusted.
    pub(super) fn check(&mut self, pid: u32, thoroughly: bool, main_thread_ended: bool) {
        let Some(member) = self.members.get_mut(&pid) else { return };
        let lasts = |placement: &Arc<Placement>| placement.inheritance() == Inheritance::Lasting;
        let lapses = |placement: &Arc<Placement>| {
            placement.has_lapsed() || main_thread_ended && !lasts(placement)
        };
        let has_lapsed = member.arena.is_none() && member.placements.iter().any(lapses);
        if !(has_lapsed || member.awaits_agent || thoroughly && member.arena.is_some()) {
            return;
        }
        // A process that has not run has neither loaded an agent nor lost a call.
        let cpu_ns = process::total_cpu_ns(pid);
        let has_run = std::mem::replace(&mut member.checked_at_cpu_ns, cpu_ns) != cpu_ns;
        if !(has_lapsed || has_run) || !member.pidfd.is_alive() {
            return;
        }
        let Ok(process) = Running::find(pid, &self.files) else { return };
        if has_lapsed {
            member.placements.retain(lasts);
            self.log.miss(pid, Gap::ProbesLapsed);
            return self.catch_up_with(pid);
        }
        let arena = member.arena.filter(|_| thoroughly && member.has_stubs);
        if arena.is_some_and(|arena| self.agents.has_lost_patches(&process, arena)) {
            self.log.miss(pid, Gap::Undone);
        }
        let arrived = self.agents.has_arrived(&process);
        member.awaits_agent = arrived == Ok(false);
        if let Err(gap) = arrived {
            self.log.add(pid, EngineEvent::AgentFailed(member.arena, gap));
        }
    }
}

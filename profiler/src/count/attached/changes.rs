//! Keeping up with processes as they fork, execute programs and load libraries.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::handles::Handles;
use super::{AttachedCounters, cause, left_on_uprobes};
use crate::count::uprobe::{Moment, Placement};
use crate::count::{Engine, EngineEvent, Finding, FollowUp, Inheritance, LATE_PLUGIN};
use crate::sys;
use crate::target::running::Running;

impl AttachedCounters {
    /// Counts in a process that has come to run `-pg` code which no counter was waiting for.
    fn catch_up_with(&mut self, process: &Running) {
        let pid = process.pid;
        if self.engine == Engine::None || self.member(pid).arena.is_some() {
            return;
        }
        if let Err(error) = self.agents.check_free(process) {
            return self.log.miss_in(
                pid,
                format!("Calls in {} were not counted: {}.", process.program.name(), cause(&error)),
            );
        }
        let is_late = match self.probe(process.files(), (pid, process.tid), Moment::Now) {
            Ok(placed) => !placed.is_empty(),
            Err(_) => {
                // It may have had no glibc yet when it was last tried.
                self.member(pid).refusal = None;
                self.promote(process);
                self.member(pid).arena.is_some()
            }
        };
        self.report_cover(process);
        if is_late && process.files().any(|code| self.filter.wants(code)) {
            let late = format!(
                "{} was already running when arcprof could begin to count in it, so its first calls are missing.",
                process.program.name()
            );
            let is_plugin = !self.filter.is_all() && !self.filter.wants(&process.program);
            self.log.miss_in(pid, if is_plugin { LATE_PLUGIN.into() } else { late });
        }
    }

    /// Gives a new child its own events for each fragile probe. If that fails, the timeline goes on
    /// treating it as one that may lose them.
    fn pin(&mut self, pid: u32) {
        let (Some(member), Ok(uprobes)) = (self.members.get_mut(&pid), &mut self.uprobes) else {
            return;
        };
        let fragile =
            member.placements.iter().filter(|it| it.inheritance() == Inheritance::Fragile);
        let files: BTreeMap<_, _> = fragile.map(|it| (it.code.id, it.code.clone())).collect();
        if files.is_empty() || !member.pidfd.is_alive() {
            return;
        }
        let moment = if member.arena.is_some() { Moment::Later } else { Moment::Now };
        let began = sys::now();
        for code in files.values() {
            match uprobes.place(code, (pid, pid), moment, &mut self.log) {
                Ok(Some(own)) if own.inheritance() == Inheritance::Fragile => {
                    member.placements.push(Arc::new(own));
                }
                _ => return,
            }
        }
        self.log.add(pid, EngineEvent::Pinned);
        if moment == Moment::Now {
            self.restore_loader_jumps(began);
        }
    }

    /// For after probes have gone into one process, at `since`. The kernel then puts them back into all
    /// that have inherited probes, which cuts the loader off from the agent in those that have one.
    pub(super) fn restore_loader_jumps(&mut self, since: u64) {
        Vec::from_iter(self.members.keys().copied())
            .into_iter()
            .for_each(|pid| self.restore_loader_jump(pid, since));
    }

    fn restore_loader_jump(&mut self, pid: u32, since: u64) {
        let is_exposed = |it: &&Handles| it.arena.is_some() && !it.placements.is_empty();
        let member = self.members.get(&pid).filter(is_exposed).filter(|it| it.pidfd.is_alive());
        let Some(entry) = member.and_then(|it| it.loader_entry) else { return };
        let restored = self.agents.restore_loader_jump(pid, entry);
        if !matches!(restored, Ok(false)) {
            let fact = EngineEvent::LoaderHooked(false);
            self.log.findings.push(Finding { time: since, pid, fact });
            self.log.add(pid, EngineEvent::LoaderHooked(restored.is_ok()));
        }
    }

    pub fn on_sighting(&mut self, pid: u32, sighting: FollowUp) {
        let look = |files| Running::find(pid, files).ok();
        match sighting {
            _ if self.is_released => {}
            FollowUp::Born { parent } => {
                let Some(parent) = self.members.get(&parent) else { return };
                let (placements, arena, awaits_agent) =
                    (parent.placements.clone(), parent.arena, parent.awaits_agent);
                let loader_entry = parent.loader_entry;
                let (inherited, lost): (Vec<_>, _) =
                    placements.into_iter().partition(|it| it.inheritance() != Inheritance::None);
                self.renew(pid);
                let child = self.member(pid);
                child.placements.extend(inherited);
                if child.entered == 0 {
                    (child.arena, child.awaits_agent) = (arena, awaits_agent);
                    child.loader_entry = loader_entry;
                }
                // It may have been forked just before its parent's was restored.
                self.restore_loader_jump(pid, sys::now());
                self.pin(pid);
                if let Some(process) = (!lost.is_empty()).then(|| look(&self.files)).flatten() {
                    self.catch_up_with(&process);
                }
            }
            FollowUp::MainThreadEnded => self.look_after(pid, true),
            FollowUp::Stripped => {
                self.members.get_mut(&pid).into_iter().for_each(|it| it.placements.clear())
            }
            FollowUp::Executed { time } => {
                // The news is late, and we may have entered the new program already.
                let Some(member) = self.members.get_mut(&pid).filter(|it| it.entered < time) else {
                    return;
                };
                (member.arena, member.awaits_agent, member.refusal) = (None, false, None);
                member.is_unprobed = false;
            }
            FollowUp::Loaded => {
                if let Some(process) = look(&self.files) {
                    self.renew(pid);
                    self.catch_up_with(&process);
                }
            }
            FollowUp::Busy if self.filter.is_all() => {
                // More news may follow the first. Acting on it would send calls back to the probe,
                // which no longer hears of the loader.
                let is_due = |member: &Handles| member.refusal.is_none() && member.arena.is_none();
                let may = self.members.get(&pid).is_some_and(is_due);
                if let Some(process) =
                    (may && self.engine == Engine::Auto).then(|| look(&self.files)).flatten()
                {
                    self.promote(&process);
                    self.report_cover(&process);
                    if let Some(why) = &self.member(pid).refusal {
                        let text = left_on_uprobes(why);
                        self.log.add(pid, EngineEvent::Note { text, misses_calls: false });
                    }
                }
            }
            FollowUp::Busy => {}
            FollowUp::Unwanted => {
                look(&self.files).iter().for_each(|process| self.dismiss(process));
            }
        }
    }

    /// Looks for what no event tells of: an agent that could not load, and probes that have lapsed.
    pub(super) fn look_after(&mut self, pid: u32, main_thread_ended: bool) {
        let Some(member) = self.members.get_mut(&pid) else { return };
        let lasts = |it: &Arc<Placement>| it.inheritance() == Inheritance::Lasting;
        let lapses = |it: &Arc<Placement>| it.has_lapsed() || main_thread_ended && !lasts(it);
        let has_lapsed = member.arena.is_none() && member.placements.iter().any(lapses);
        if !(member.awaits_agent || has_lapsed) || !member.pidfd.is_alive() {
            return;
        }
        let Ok(process) = Running::find(pid, &self.files) else { return };
        if has_lapsed {
            member.placements.retain(lasts);
            self.log.miss_in(pid, "A main thread ended before its process, and took the uprobes with it for a moment.".into());
            return self.catch_up_with(&process);
        }
        match self.agents.has_arrived(&process) {
            Ok(arrived) => member.awaits_agent = !arrived,
            Err(error) => self.log.miss_in(
                pid,
                format!(
                    "Calls in {} were not counted: {error}. Try --engine uprobe.",
                    process.program.name()
                ),
            ),
        }
    }
}

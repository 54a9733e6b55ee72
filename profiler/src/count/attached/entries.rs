//! The daemon's processes that wait for stubs: new programs at their entry, and others whose plans are being made.

use anyhow::Result;

use super::AttachedCounters;
use crate::count::inline::EntryWait;
use crate::replay::FollowUp;
use crate::sys::OrLog;
use crate::target::running::Running;

impl AttachedCounters {
    /// For a process that is held inside its loader. It then waits for [`AttachedCounters::attend_entries`].
    pub fn hold_at_entry(&mut self, pid: u32) -> Result<()> {
        let wait = EntryWait::place(&Running::find(pid, &self.files)?)?;
        self.agents.entries.insert(pid, wait);
        Ok(())
    }

    pub fn has_entries(&self) -> bool {
        !self.agents.entries.is_empty()
    }

    fn is_planned(&self, process: &Running) -> bool {
        !self.needs_stubs(process) || self.filter.plans.are_ready(process.files())
    }

    /// Whether the news that a process has loaded code must wait.
    pub(super) fn defers(&mut self, pid: u32) -> bool {
        let is_unplanned = || {
            self.filter.plans.are_made_in_background()
                && self.members.get(&pid).is_none_or(|member| !member.has_stubs)
                && Running::find(pid, &self.files).is_ok_and(|process| !self.is_planned(&process))
        };
        let defers = self.agents.entries.contains_key(&pid) || is_unplanned();
        self.deferred.extend(defers.then_some(pid));
        defers
    }

    pub(super) fn take_up_deferred(&mut self) {
        for pid in std::mem::take(&mut self.deferred) {
            self.act_on(pid, FollowUp::Loaded);
        }
    }

    /// Returns whether it is to wait on.
    fn attend_entry(&mut self, pid: u32) -> Result<bool> {
        let wait = &self.agents.entries[&pid];
        if wait.is_overdue() {
            return Ok(false);
        }
        if !wait.has_arrived()? {
            return Ok(true);
        }
        let process = Running::find(pid, &self.files)?;
        if !self.is_planned(&process) {
            return Ok(true);
        }
        if self.needs_stubs(&process) {
            // The model has yet to tell of its exec.
            self.renew(pid);
            self.give_up_summons(pid);
            let member = self.member(pid);
            member.forget_agent();
            (member.claim, member.refusal, member.is_unprobed) = (None, None, false);
            self.deferred.remove(&pid);
            self.adopt(&process, true)?;
        }
        Ok(false)
    }

    /// Gives stubs to the programs whose loaders have finished, and lets those go.
    pub fn attend_entries(&mut self) {
        for pid in Vec::from_iter(self.agents.entries.keys().copied()) {
            if self.attend_entry(pid).or_log("count a program from its entry") != Some(true) {
                self.agents.entries.remove(&pid);
            }
        }
    }
}

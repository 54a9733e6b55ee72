//! Choosing between stubs and uprobes for what `--count-in`, `--count` and `--latency` ask of a running process.

use std::os::fd::BorrowedFd;

use anyhow::{Context, Result, bail};

use super::AttachedCounters;
use crate::count::Engine;
use crate::count::uprobe::UprobeTimers;
use crate::instrument::stubs::Wanted;
use crate::replay::{Cause, EngineEvent, Gap, Inheritance, Moment, Note, Probe};
use crate::sys::OrLog;
use crate::target::process;
use crate::target::running::Running;

impl AttachedCounters {
    /// Whether the process has a file that is to get stubs.
    pub(super) fn needs_stubs(&self, process: &Running) -> bool {
        process.files().any(|code| self.filter.needs_stubs(code))
    }

    /// For a process that has the trampoline, and counts in this arena.
    pub(super) fn give_stubs(
        &mut self,
        process: &Running,
        arena: u32,
        has_history: bool,
    ) -> Result<()> {
        let ordered = self.agents.order_stubs(process, arena, has_history, &mut self.log)?;
        let member = self.member(process.pid);
        (member.has_stubs, member.summons) = (true, ordered.summons);
        if ordered.has_old_stubs
            && let Ok(now) = Running::find(process.pid, &self.files)
        {
            self.describe(&now);
        }
        Ok(())
    }

    /// Why the process has no stubs, if it needs some.
    fn why_no_stubs(&self, process: &Running) -> Option<Cause> {
        let member = self
            .members
            .get(&process.pid)
            .filter(|member| !member.has_stubs && self.needs_stubs(process))?;
        let refusal = member.no_stubs.clone().or_else(|| member.refusal.as_ref().map(Cause::of));
        Some(refusal.unwrap_or_else(|| Cause("its parent has uprobes".into())))
    }

    /// Fails if whole files are to be counted, and none of them can be.
    pub(super) fn check_modules(&mut self, process: &Running) -> Result<()> {
        let Some(why) = self.why_no_stubs(process) else { return Ok(()) };
        let mut is_missed = false;
        for code in process.files().filter(|code| self.filter.plans.wanted(code) == Wanted::All) {
            self.log
                .add(process.pid, EngineEvent::Stubbed(code.id, Err(Gap::NoStubs(why.clone()))));
            is_missed = true;
        }
        if is_missed {
            bail!(
                "{}\n  That rules out --count-in and --count-all. As root, --count GLOB counts chosen functions by uprobes.",
                why.0
            );
        }
        Ok(())
    }

    /// Times the calls by uprobes, unless stubs do. With `is_late`, they may have run since the recording began.
    /// Returns what the user should know at once.
    pub(super) fn time(&mut self, process: &Running, is_late: bool) -> Result<Option<Note>> {
        let has_stubs = self.members.get(&process.pid).is_some_and(|member| member.has_stubs);
        if has_stubs
            || self.timers.is_none() && !process.files().any(|code| self.filter.times(code))
        {
            return Ok(None);
        }
        let why = self.why_no_stubs(process);
        let context = || why.as_ref().map_or_else(|| "it has no stubs".into(), |why| why.0.clone());
        if self.engine == Engine::Inline {
            bail!(
                "{}\n  That rules out stubs. As root, --engine auto times calls by uprobes.",
                context()
            );
        }
        if self.timers.is_none() {
            self.timers = UprobeTimers::load(&self.filter)
                .with_context(|| format!("{}, which rules out stubs", context()))?;
        }
        let Some(timers) = &mut self.timers else { return Ok(None) };
        timers.check(process, &mut self.log).context("cannot time its calls")?;
        timers.place((process.pid, process.tid), process.files(), is_late, &mut self.log)?;
        let is_timed_only = |code: &&_| {
            self.filter.needs_stubs(code)
                && self.filter.times(code)
                && self.filter.plans.wanted(code) != Wanted::All
        };
        for code in process.files().filter(is_timed_only) {
            self.log.add(process.pid, EngineEvent::Stubbed(code.id, Ok(())));
            if !code.instrumented {
                let probe = Probe { file: code.id, all: false, inheritance: Inheritance::None };
                self.log.add(process.pid, EngineEvent::Probed(probe, Moment::WhileRunning));
            }
        }
        Ok(why.map(Note::LeftOnUprobes))
    }

    /// For a process that has run a new program, or has loaded code, with no agent to wait for us.
    pub(super) fn give_stubs_late(&mut self, process: &Running) {
        self.member(process.pid).refusal = None;
        self.promote(process);
        if self.member(process.pid).has_stubs {
            self.log.miss(process.pid, Gap::Late);
        }
        self.check_modules(process).or_log("count a new program");
    }

    /// Looks at the processes that were left asleep with their orders, and have run since.
    pub(super) fn follow_summonses(&mut self) {
        for (&pid, member) in self.members.iter_mut().filter(|(_, member)| member.ended.is_none()) {
            let (Some(summons), Some(arena)) = (&mut member.summons, member.arena) else {
                continue;
            };
            if !summons.has_run(pid) || !member.pidfd.is_alive() {
                continue;
            }
            let followed = Running::find(pid, &self.files).and_then(|process| {
                self.agents.follow_summons(&process, arena, summons, &mut self.log)
            });
            match followed {
                Ok(true) => {}
                Ok(false) => member.summons = None,
                Err(error) => {
                    if process::has_memory(pid) {
                        self.log.add(
                            pid,
                            EngineEvent::AgentFailed(Some(arena), Gap::NoStubs(Cause::of(error))),
                        );
                    }
                    member.summons = None;
                }
            }
        }
    }

    /// It can be read while a process waits for [`AttachedCounters::serve`].
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.agents.descriptor()
    }

    /// Gives stubs to the plugins that processes are loading.
    pub fn serve(&mut self) {
        // A new child may not be among the members yet.
        let is_served = |pid| self.members.get(&pid).is_none_or(|member| member.has_stubs);
        for process in self.agents.serve(is_served, &mut self.log) {
            tracing::debug!(pid = process.pid, "gave orders for its plugins");
        }
    }

    /// What the user should hear while the recording runs.
    pub fn news(&mut self) -> Option<Note> {
        self.cost.news.take()
    }
}

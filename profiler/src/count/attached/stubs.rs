//! Choosing between stubs and uprobes for what `--count-in`, `--count` and `--latency` ask of a running process.

use std::os::fd::BorrowedFd;

use anyhow::{Context, Result, anyhow, bail};

use super::AttachedCounters;
use super::handles::Handles;
use crate::count::Engine;
use crate::count::inline::Arrival;
use crate::count::uprobe::UprobeTimers;
use crate::instrument::stubs::Wanted;
use crate::replay::{Cause, EngineEvent, Gap, Inheritance, Moment, Note, Probe};
use crate::sys::{self, OrLog};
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
        let has_run = |(&pid, member): (&u32, &Handles)| {
            member.summons.as_ref().is_some_and(|summons| summons.has_run(pid)).then_some(pid)
        };
        for pid in Vec::from_iter(self.members.iter().filter_map(has_run)) {
            self.follow_summons(pid);
        }
    }

    fn follow_summons(&mut self, pid: u32) {
        /// The thread through which we reach the process may end at any time.
        const MOST_TRIES: usize = 4;
        let Some(member) = self.members.get_mut(&pid) else { return };
        let (Some(summons), Some(arena)) = (&mut member.summons, member.arena) else { return };
        let mut followed = Err(anyhow!("it has ended"));
        for _ in 0..MOST_TRIES {
            if followed.is_err() && member.pidfd.is_alive() {
                followed = Running::find(pid, &self.files).and_then(|process| {
                    self.agents.follow_summons(&process, arena, summons, &mut self.log)
                });
            }
        }
        match followed {
            Ok(Arrival::Awaited) => {}
            Ok(Arrival::Over) => member.summons = None,
            Ok(Arrival::InVain(why)) => {
                member.summons = None;
                self.fall_back(pid, why).or_log("count by uprobes in place of stubs");
            }
            Err(error) if member.pidfd.is_alive() && process::has_memory(pid) => {
                let gap = Gap::NoStubs(Cause::of(error));
                self.log.add(pid, EngineEvent::AgentFailed(Some(arena), gap));
                member.summons = None;
            }
            Err(_) => self.give_up_summons(pid),
        }
    }

    /// For a process that has ended, or has executed another program.
    pub(super) fn give_up_summons(&mut self, pid: u32) {
        let Some(member) = self.members.get_mut(&pid) else { return };
        if let (Some(summons), Some(arena)) = (member.summons.take(), member.arena) {
            self.agents.give_up_summons(pid, arena, &summons, &mut self.log);
        }
    }

    /// Has uprobes count and time the chosen functions of a process that has woken, and could not patch itself.
    fn fall_back(&mut self, pid: u32, why: Cause) -> Result<()> {
        let is_chosen = !self.filter.is_all();
        if self.uprobes.is_err() || !is_chosen && self.filter.timed.patterns.is_empty() {
            return Ok(());
        }
        let process = Running::find(pid, &self.files)?;
        let member = self.member(pid);
        (member.has_stubs, member.no_stubs) = (false, Some(why.clone()));
        if is_chosen {
            member.forget_agent();
            self.refuse(pid, anyhow!("{}", why.0));
            self.agents.leave(&process, None)?;
            self.probe(process.files(), (pid, process.tid), Moment::WhileRunning)?;
        }
        self.time(&process, true)?;
        let note = Note::LeftOnUprobes(why);
        self.cost.begin(sys::now());
        self.log.add(pid, EngineEvent::Noted(note.clone()));
        self.cost.news = Some(note);
        Ok(())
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

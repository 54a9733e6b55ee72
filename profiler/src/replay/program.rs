//! One program's run in one process, and whether its calls are counted.

use std::sync::Arc;

use super::history::MapHistory;
use super::measurements::ProcessRow;
use super::{Engine, Gap, Inheritance, Probe};
use crate::instrument::FunctionFilter;
use crate::profile::{ProcessId, RuntimeAddr};
use crate::target::files::{ANONYMOUS, Code, CodeId};
use crate::target::perf_map::Exec;
use crate::target::space::{Mapping, Space};

/// Whether the calls of one module, in one process, reach a counter.
#[derive(Clone, PartialEq)]
pub enum Coverage {
    /// The agent has been offered this arena. A recording is not exact unless it confirms that.
    Pending(u32),
    /// The kernel has accepted the probes or the patch, and will report a failure.
    Confirmed(Engine),
    Missed(Gap),
}

/// How much of a program's run the present measurements cover.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Seen {
    FromExec,
    /// It has its parent's stack, whose functions were called in that process.
    FromFork,
    #[default]
    InPart,
}

#[derive(Clone, Default)]
pub struct Program {
    pub row: ProcessId,
    pub file: Option<Code>,
    /// Shared with its forks, until one of them maps something.
    pub maps: Arc<MapHistory>,
    /// Every file that it has had whose calls are wanted.
    pub modules: Vec<Code>,
    /// A file that it has had and we could not read, whose calls may be wanted too.
    unreadable: Option<Code>,
    /// Each time that a file which needs stubs was mapped and has not got them, with the reason if one is known.
    unstubbed: Vec<(CodeId, Option<Gap>)>,
    /// What it had loaded when it last waited in its loader.
    pub snapshot: Option<Arc<Space>>,
    /// When its mappings were last read for want of perf, and whether those had any new code.
    pub looked_for_code: Option<u64>,
    pub has_found_code: bool,
    /// The files of which it runs a copy.
    moved: Vec<CodeId>,
    /// Stands for the code that it generates.
    pub generated: Option<Code>,
    /// It has mapped anonymous memory for code.
    pub may_generate: bool,
    /// How it began, if that was seen.
    pub exec: Option<Exec>,
    pub arena: Option<u32>,
    pub agent: Option<Coverage>,
    /// When a running program was moved to the agent.
    pub patched: Option<u64>,
    /// The probes that are in the files that it has.
    pub probes: Vec<Probe>,
    /// Probes for a glibc were in place, whether or not it has loaded that one.
    was_awaited: bool,
    /// It has a file that may take its calls from us.
    diverted: Option<Gap>,
    /// The copies of glibc that it has loaded since its agent came, and whether all of them are probed.
    pub unpatched_glibcs: Option<bool>,
    pub seen: Seen,
    pub is_fork: bool,
    pub is_paused: bool,
    /// perf has reported its exec, and its file not yet.
    pub is_starting: bool,
    /// An engine has reported its start.
    pub is_started: bool,
    pub is_being_adopted: bool,
    /// Nobody has asked for this program, so nothing of it is kept.
    pub is_unwanted: bool,
}

impl Program {
    pub fn fork(&self) -> Program {
        let seen = if self.seen == Seen::InPart { Seen::InPart } else { Seen::FromFork };
        let mut child = Program { seen, is_fork: true, is_being_adopted: false, ..self.clone() };
        child.probes.retain(|probe| probe.inheritance != Inheritance::None);
        (child.was_awaited, child.generated) = (false, None);
        (child.may_generate, child.exec) = (false, None);
        child
    }

    pub fn add_module(&mut self, code: &Code, filter: &FunctionFilter) {
        if !self.modules.contains(code) && filter.wants(code) {
            self.modules.push(code.clone());
        }
    }

    /// The file whose code lies under a mapping that may be a copy. The kernel reports no unmapping, so that
    /// means a copy of the code only if the file can't have been unloaded.
    fn copied_by(&self, mapping: &Mapping) -> Option<CodeId> {
        let file = self.file.as_ref().filter(|_| mapping.may_be_copy())?;
        let is_loaded = |old: &&Mapping| {
            let is_needed = |name: &String| old.code.answers_to(name);
            old.code == *file
                || file.needed.iter().any(is_needed)
                || old.code.main_code().is_some()
                    && self.snapshot.as_ref().is_some_and(|snapshot| snapshot.has(old))
        };
        let ends = [mapping.addresses.start, mapping.addresses.end.wrapping_sub(1)];
        let mut covered = ends.into_iter().filter_map(|end| self.maps.space.at(RuntimeAddr(end)));
        // A file that has become unreadable is no copy of itself.
        let is_other = |old: &Mapping| {
            mapping.code.path == ANONYMOUS
                || old.code.main_code().is_some() && old.code.name() != mapping.code.name()
        };
        covered.find(|old| is_loaded(old) && is_other(old)).map(|old| old.code.id)
    }

    /// `waiting` are the probes that the process has for whenever it maps their files.
    pub fn map(
        &mut self,
        time: u64,
        mapping: &Mapping,
        waiting: &[Probe],
        filter: &FunctionFilter,
    ) {
        let code = &mapping.code;
        let copied = self.copied_by(mapping);
        let moved = copied.or(mapping.is_moved.then_some(code.id));
        self.moved.extend(moved.filter(|file| !self.moved.contains(file)));
        if copied.is_some() || self.maps.space.at(mapping.start()) == Some(mapping) {
            return;
        }
        self.may_generate |= code.path == ANONYMOUS;
        let is_new = !self.maps.space.has(mapping);
        Arc::make_mut(&mut self.maps).insert(time, mapping.clone());
        self.add_module(code, filter);
        self.unstubbed.extend(
            (is_new && mapping.is_whole() && filter.needs_stubs(code)).then_some((code.id, None)),
        );
        self.unreadable =
            self.unreadable.take().or_else(|| code.is_unreadable().then(|| code.clone()));
        self.diverted = self.diverted.take().or_else(|| Gap::caused_by(code));
        self.was_awaited |= waiting.iter().any(|probe| probe.all);
        let probe = waiting.iter().find(|probe| probe.file == code.id && is_new);
        if let Some(&probe) = probe {
            self.add_probe(probe);
        }
        if is_new && code.has_mcount() && self.has_agent() {
            *self.unpatched_glibcs.get_or_insert(true) &= probe.is_some();
        }
    }

    pub fn on_stubs(&mut self, file: CodeId, outcome: Result<(), Gap>) {
        if let Some(at) = self.unstubbed.iter().rposition(|waiting| *waiting == (file, None)) {
            self.unstubbed.remove(at);
        }
        let failure = outcome.err().map(|gap| (file, Some(gap)));
        self.unstubbed.extend(failure.filter(|failure| !self.unstubbed.contains(failure)));
    }

    pub fn add_probe(&mut self, probe: Probe) {
        if !self.probes.contains(&probe) {
            self.probes.push(probe);
        }
    }

    pub fn has_agent(&self) -> bool {
        matches!(self.agent, Some(Coverage::Pending(_) | Coverage::Confirmed(_)))
    }

    fn is_probed(&self, module: &Code) -> bool {
        let has_probe = |code: &Code| self.probes.iter().any(|probe| probe.file == code.id);
        let files = self.maps.space.mappings().map(|mapping| &mapping.code);
        let mut glibcs = files.filter(|code| code.has_mcount()).peekable();
        match glibcs.peek() {
            // A static program has its own mcount, and a chosen function its own probe.
            _ if has_probe(module) => true,
            // It has no mcount to call yet, and so has missed nothing.
            None => self.was_awaited,
            Some(_) => self.probes.iter().any(|probe| probe.all) && glibcs.all(has_probe),
        }
    }

    pub fn coverage(&self, module: &Code, otherwise: &Gap) -> Coverage {
        let unstubbed = self.unstubbed.iter().find(|(file, _)| *file == module.id);
        match (&self.agent, &self.diverted) {
            (Some(Coverage::Pending(_) | Coverage::Confirmed(_)), _)
                if let Some((_, gap)) = unstubbed =>
            {
                Coverage::Missed(gap.clone().unwrap_or(Gap::LoadedUnseen))
            }
            // A launched agent may come before the other mcount, and then confirms that.
            (Some(pending @ Coverage::Pending(_)), _) => pending.clone(),
            (_, Some(gap)) => Coverage::Missed(gap.clone()),
            (Some(confirmed @ Coverage::Confirmed(_)), _) => confirmed.clone(),
            // The probe in mcount sees nothing of it.
            (agent, _)
                if let Some((_, gap)) = unstubbed
                    && (gap.is_some() || !module.instrumented)
                    && !self.probes.iter().any(|probe| probe.file == module.id && !probe.all) =>
            {
                let known = gap.clone().map(Coverage::Missed).or_else(|| agent.clone());
                known.unwrap_or_else(|| Coverage::Missed(otherwise.clone()))
            }
            _ if self.probes.iter().any(|probe| {
                self.moved.contains(&probe.file) && (probe.all || probe.file == module.id)
            }) =>
            {
                Coverage::Missed(Gap::ProbesMoved)
            }
            // The trampoline of an agent that can't load goes on to the probed code.
            _ if self.is_probed(module) => Coverage::Confirmed(Engine::Uprobe),
            (agent, _) => agent.clone().unwrap_or_else(|| Coverage::Missed(otherwise.clone())),
        }
    }

    /// Enters what is known of its modules' calls into its row.
    pub fn settle(&self, row: &mut ProcessRow, otherwise: &Gap) {
        for module in &self.modules {
            let engine = match self.coverage(module, otherwise) {
                Coverage::Confirmed(engine) => engine,
                Coverage::Pending(arena) => {
                    let gap = self.diverted.clone().unwrap_or(Gap::Unconfirmed);
                    row.pending.push((arena, gap, module.clone()));
                    Engine::Inline
                }
                Coverage::Missed(gap) => {
                    row.caveats.miss(gap, [module.name()]);
                    continue;
                }
            };
            row.counted.insert(module.id);
            row.engines.insert(engine);
        }
        let is_missed =
            |file: &&Code| matches!(self.coverage(file, otherwise), Coverage::Missed(_));
        if let Some(file) = self.unreadable.as_ref().filter(is_missed) {
            let gap =
                if file.foreign.is_some() { Gap::ForeignProgram } else { Gap::UnreadableFile };
            row.caveats.miss(gap(file.name().into()), []);
        }
        if self.unpatched_glibcs == Some(false) && !self.modules.is_empty() {
            row.caveats.miss(Gap::SecondGlibc, []);
        }
    }
}

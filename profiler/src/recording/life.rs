//! One process, as the timeline follows it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::measurements::Process;
use crate::count::{Engine, Expected, Inheritance, Probed};
use crate::profile::ProcessId;
use crate::target::files::{Code, CodeId};
use crate::target::space::{Mapping, Space};

/// One program's run in one process.
#[derive(Clone, Default)]
pub struct Incarnation {
    pub program: Option<CodeId>,
    /// The kernel reports no unmapping, so code stays here until other code takes its place.
    pub space: Arc<Space>,
    /// Every `-pg` module that it has had.
    instrumented: BTreeSet<CodeId>,
    pub engine: Option<Engine>,
    /// Probes for a glibc were in place, whether or not it has loaded that one.
    was_awaited: bool,
    /// With `--count`, the modules that the engine counts in.
    pub only: Option<BTreeSet<CodeId>>,
    pub arena: Option<u32>,
    /// Its agent does not hear of the loader's changes for now.
    pub is_loader_unhooked: bool,
    pub paused: bool,
    /// Its exec has been reported, and its program not yet.
    pub is_starting: bool,
    /// Nobody has asked for this program, so nothing of it is kept.
    pub unwanted: bool,
}

#[derive(Clone)]
pub struct Life {
    pub id: ProcessId,
    pub now: Incarnation,
    /// These last through an exec.
    pub probes: Vec<Probed>,
    /// What it was last held from executing.
    pub expected: Option<Arc<Expected>>,
    pub before_exec: Arc<Space>,
    /// Each space, and the last epoch that ended with it.
    pub epochs: Vec<(u32, Arc<Space>)>,
}

impl Life {
    pub fn new(id: ProcessId) -> Life {
        let (now, probes, before_exec, epochs) = Default::default();
        Life { id, now, probes, expected: None, before_exec, epochs }
    }

    pub fn child(&self, id: ProcessId) -> Life {
        let probes = self
            .probes
            .iter()
            .copied()
            .filter(|probed| probed.inheritance != Inheritance::None)
            .collect();
        let mut child = Life { now: self.now.clone(), probes, ..Life::new(id) };
        // The agent is always inherited.
        if child.now.engine != Some(Engine::Inline) {
            (child.now.engine, child.now.only) = (None, None);
            self.now.space.mappings().for_each(|mapping| child.map(mapping));
        }
        child
    }

    /// For a process that has ended, whose verdict is in an earlier profile.
    pub fn retire(&mut self) {
        self.expected = None;
        self.now.instrumented.clear();
    }

    pub fn files(&self) -> impl Iterator<Item = CodeId> {
        self.now.program.into_iter().chain(self.now.instrumented.iter().copied())
    }

    /// The expected file with this inode, where the name ends alike.
    pub fn expected_file(&self, name: &[u8], inode: u64) -> Option<Code> {
        let (expected, name) = (self.expected.as_ref()?, String::from_utf8_lossy(name));
        let name = name.trim_end_matches(" (deleted)").rsplit('/').next()?;
        let glibc = expected.glibc.iter().map(|code| (code, &code.path));
        let mut files = [(&expected.program, &expected.path)].into_iter().chain(glibc);
        let (code, _) =
            files.find(|(code, path)| code.stamp().inode() == inode && path.ends_with(name))?;
        Some(code.clone())
    }

    pub fn map(&mut self, mapping: &Mapping) {
        let (now, file) = (&mut self.now, mapping.code.id);
        if !now.space.has(mapping) {
            Arc::make_mut(&mut now.space).insert(mapping.clone());
        }
        if mapping.code.instrumented {
            now.instrumented.insert(file);
        }
        now.was_awaited |= self.probes.iter().any(|probed| probed.all);
        if let Some(probed) = self.probes.iter().find(|probed| probed.file == file) {
            now.engine.get_or_insert(Engine::Uprobe);
            if !probed.all {
                now.only.get_or_insert_default().insert(file);
            }
        }
    }
}

impl Incarnation {
    /// Whether it has no mcount to call yet, and so has missed nothing that the probes would count.
    fn awaits_glibc(&self) -> bool {
        let has_counter = |code: &Code| code.has_mcount() || code.defines_counter;
        self.was_awaited && !self.space.mappings().any(|mapping| has_counter(&mapping.code))
    }

    /// Says whether its modules' calls were counted.
    pub fn settle(&self, process: &mut Process) {
        let engine = self.engine.or_else(|| self.awaits_glibc().then_some(Engine::Uprobe));
        for module in &self.instrumented {
            let is_covered = self.only.as_ref().is_none_or(|only| only.contains(module));
            match engine.filter(|_| is_covered) {
                Some(engine) => {
                    process.counted.insert(*module);
                    process.engines.insert(engine);
                }
                None => process.missed.extend([module]),
            }
        }
    }
}

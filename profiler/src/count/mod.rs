//! Counting calls. Each program that a process runs is given to one of two engines.

mod attached;
pub mod inline;
mod launched;
pub mod uprobe;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use attached::{AttachedCounters, Promotion};
pub use launched::LaunchedCounters;
pub use uprobe::FunctionFilter;

use crate::profile::RuntimeAddr;
use crate::sys;
use crate::target::files::{Code, CodeId, Files};
use crate::target::process::{self, Status};
use crate::target::space::Space;

const LATE_PLUGIN: &str = "A plugin's chosen functions were probed only after it was loaded, so its first calls are missing.";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    /// inline where that is safe, and uprobe for the rest if arcprof is root
    Auto,
    /// A counter inside the process: faster than glibc's, and needs no privilege
    Inline,
    /// eBPF, with no code of ours in the process: hundreds of times slower, and needs root
    Uprobe,
    /// Only sample
    None,
}

impl Engine {
    pub fn name(self) -> String {
        clap::ValueEnum::to_possible_value(&self)
            .map_or_else(String::new, |value| value.get_name().into())
    }
}

/// An arc by its two return addresses: that of the callee, and that of its call of mcount.
pub struct RawArc {
    /// Zero where calls are known only by process.
    pub tid: u32,
    pub caller: RuntimeAddr,
    pub callee: RuntimeAddr,
    pub calls: u64,
}

/// What was mapped when some calls were made.
pub enum Layout {
    Known(Arc<Space>),
    /// Whatever the process had when this epoch of its life ended, or has now.
    Epoch(u32),
    /// Whatever it had from this time until the loader next acted. Calls from an arena count only
    /// for a process that was [lent](EngineEvent::Lent) it, since anyone there can claim any pid.
    Since {
        time: u64,
        arena: Option<u32>,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub struct Probed {
    pub file: CodeId,
    /// They count all calls, and not just those of the file's chosen functions.
    pub all: bool,
    pub inheritance: Inheritance,
}

/// Whether a process's descendants have its probes too.
#[derive(Clone, Copy, PartialEq)]
pub enum Inheritance {
    /// Children get no probes, and the process has them only as long as its main thread lives.
    None,
    /// Children get them, but may lose them until they are [pinned](EngineEvent::Pinned). These too end with
    /// the main thread.
    Fragile,
    /// Every descendant has them for life.
    Lasting,
}

/// The files of a program that is about to run. They are open, so it does not matter how soon it
/// ends, what its root is, or what becomes of their names.
pub struct Expected {
    pub program: Code,
    pub path: String,
    pub glibc: Vec<Code>,
}

pub enum EngineEvent {
    /// The process has executed this program.
    Started(Option<Code>),
    /// Its calls are counted, until it executes another.
    Covered {
        engine: Engine,
        name: String,
        space: Arc<Space>,
        /// With `--count`, the files that have probes.
        only: Option<Vec<CodeId>>,
    },
    /// It was running already, and is recorded from now on.
    Found {
        program: Code,
        path: String,
        space: Arc<Space>,
        threads: Vec<(u32, String)>,
    },
    /// It is no longer wanted.
    Dismissed,
    /// It is held from executing a program that is to be recorded.
    Expected(Expected),
    /// It has probes wherever it maps this file from now on.
    Probed(Probed),
    /// It has events of its own for the fragile probes that it inherited, and can no longer lose them.
    Pinned,
    /// Whether its agent hears of the loader's changes, and so can tell plugins at one address apart.
    LoaderHooked(bool),
    /// It and its forks may count in this arena.
    Lent(u32),
    /// It is meeting probes: for the first time, or so often that it is `busy`.
    Calling {
        busy: bool,
    },
    /// What a reader of its profile must know, and whether calls are missing for that reason.
    Note {
        text: String,
        misses_calls: bool,
    },
    /// `moncontrol`.
    Switched {
        on: bool,
    },
    EpochEnded {
        epoch: u32,
        by_exec: bool,
    },
    Calls(Layout, Vec<RawArc>),
}

/// What has happened to a recorded process, which an engine may have to follow up.
#[derive(Clone, Copy, PartialEq)]
pub enum FollowUp {
    Born {
        parent: u32,
    },
    Executed {
        time: u64,
    },
    /// The kernel has taken its perf events away, as it does from a privileged program.
    Stripped,
    MainThreadEnded,
    /// It has mapped a `-pg` file.
    Loaded,
    Busy,
    /// It meets probes that it has inherited, but runs a program that nobody asked for.
    Unwanted,
}

pub struct Finding {
    pub time: u64,
    pub pid: u32,
    pub fact: EngineEvent,
}

/// What the engines have to report.
#[derive(Default)]
pub struct Log {
    pub findings: Vec<Finding>,
    pub lost_calls: u64,
    /// Calls were lost, and nobody knows how many.
    pub calls_missing: bool,
    pub notes: BTreeSet<String>,
}

impl Log {
    pub fn add(&mut self, pid: u32, fact: EngineEvent) {
        self.findings.push(Finding { time: sys::now(), pid, fact });
    }

    fn start(&mut self, pid: u32, files: &Files) -> Option<Code> {
        let program = process::executable(pid, files);
        self.add(pid, EngineEvent::Started(program.clone()));
        program
    }

    fn cover(&mut self, pid: u32, engine: Engine, space: Arc<Space>, only: Option<Vec<CodeId>>) {
        let name = Status::of(pid).map(|status| status.name().to_owned()).unwrap_or_default();
        self.add(pid, EngineEvent::Covered { engine, name, space, only });
    }

    fn miss_unreadable(&mut self) {
        self.miss(
            "A program could be executed but not read, so any calls in it were not counted.".into(),
        );
    }

    pub fn miss_in(&mut self, pid: u32, text: String) {
        self.add(pid, EngineEvent::Note { text, misses_calls: true });
    }

    fn miss(&mut self, why: String) {
        self.calls_missing = true;
        self.notes.insert(why);
    }
}

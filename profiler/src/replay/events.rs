//! What the engines tell the model, and what it asks of them.

use std::sync::Arc;

use super::{Executions, Gap, Note, Unsampled};
use crate::profile::RuntimeAddr;
use crate::target::command_line::{CommandLine, Words};
use crate::target::files::{Code, CodeId};
use crate::target::space::{Mapping, Place, Space};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    clap::ValueEnum,
    serde::Serialize,
    serde::Deserialize,
)]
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

/// What the addresses in some arcs refer to.
pub enum Mappings {
    /// Mappings that were read while the process waited for us.
    Snapshot(Arc<Space>),
    /// Whatever perf says that the process had during a map version.
    Version {
        /// A moment of the version before the first of the calls.
        since: u64,
        /// When the agent or the kernel saw it end, if they have.
        until: Option<u64>,
        /// False if the loader is known not to have run since counting began.
        may_have_loaded: bool,
    },
}

pub struct Counts {
    pub arcs: Vec<RawArc>,
    pub mappings: Mappings,
    /// `None` for uprobes. A process can write any pid into its arena, so the calls count only for
    /// one that has this arena.
    pub arena: Option<u32>,
    /// Any process with that arena may have made them, since pids mean nothing in its namespace.
    pub is_pooled: bool,
}

/// The timed calls of one function that have returned in one thread.
pub struct Returns {
    pub tid: u32,
    pub function: Place,
    /// Lengths in nanoseconds, each with its number of calls.
    pub durations: Vec<(u64, u64)>,
    /// The calls that may be among the slowest: how long each took, and when it returned.
    pub slowest: Vec<(u64, u64)>,
    /// As for [`Counts::arena`], in a process that we have not launched.
    pub arena: Option<u32>,
}

impl Returns {
    pub fn new(tid: u32, function: Place) -> Returns {
        Returns { tid, function, durations: Vec::new(), slowest: Vec::new(), arena: None }
    }
}

/// One file's uprobes.
#[derive(Clone, Copy, PartialEq)]
pub struct Probe {
    pub file: CodeId,
    /// They count all calls, and not just those of the file's chosen functions.
    pub all: bool,
    pub inheritance: Inheritance,
}

/// When probes take effect.
#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    /// Now, in a process that has been kept from running the file's code.
    WhileHeld,
    /// Now, in a process that may have run it already.
    WhileRunning,
    /// When the file is next mapped, which is usually after an exec.
    NextMapping,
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
    /// Empty if the arguments of the exec could not be read.
    pub command: Words,
    pub cgroup: Arc<str>,
    pub parent_pid: u32,
    /// It is to wait for its stubs before it runs any code of its own.
    pub awaits_stubs: bool,
}

pub enum EngineEvent {
    /// A launched process is about to execute this program, which has no counter for this reason
    /// unless it is then `Started`. `None` if the exec has failed.
    WillExec(Option<(Code, Option<Gap>)>),
    /// A launched process waits for us in a new program, and has this name.
    Started(Option<Code>, String),
    /// What /proc has shown as its arguments or its title.
    CommandLine(CommandLine),
    /// A launched process waits for us, and has these mappings.
    Mapped(Arc<Space>),
    /// The same after its loader has run, with what is new.
    Loaded {
        before: Arc<Space>,
        now: Arc<Space>,
        added: Vec<Mapping>,
    },
    /// A launched process has been given this arena, and every glibc in it has been patched.
    Offered(u32),
    /// The agent has mapped this arena, whichever of its processes are left.
    Confirmed(u32),
    /// Agents have seen so many more execs begin. One that has failed is taken off again.
    Execs(i64),
    /// Whether a file that [needs stubs](crate::instrument::FunctionFilter::needs_stubs) has got them, before
    /// any of its code has run.
    Stubbed(CodeId, Result<(), Gap>),
    /// What /proc says of a running process.
    Found {
        program: Code,
        path: String,
        space: Arc<Space>,
        /// The id and the name of each, and whether it can run.
        threads: Vec<(u32, String, bool)>,
    },
    /// While this is true, counters are going into a running process, whose recording has yet to begin.
    Adopting(bool),
    /// None of its threads is left.
    Gone,
    /// It is no longer wanted.
    Dismissed,
    /// It is held from executing a program that is to be recorded.
    Expected(Expected),
    /// It and its forks may count in this arena.
    Lent(u32),
    /// Its mcount leads to the agent with that arena. If the agent can't load, perf will say so.
    Patched(u32),
    /// Its agent does not count. If an arena is named, this holds only while the process has that one.
    AgentFailed(Option<u32>, Gap),
    Probed(Probe, Moment),
    /// It has events of its own for the fragile probes that it inherited, and can no longer lose them.
    Pinned,
    /// From now on, the kernel reports its samples and its waits to the daemon.
    Followed,
    /// It is meeting probes: for the first time, or so often that it is `busy`.
    Calling {
        busy: bool,
    },
    /// `moncontrol`.
    Switched {
        on: bool,
    },
    Counted(Counts),
    /// The same while the regions of these functions were open, from the outermost in.
    CountedIn(Vec<Place>, Counts),
    Executed(Executions),
    /// The agent has seen where a fault has ended a process.
    PlacedFault,
    Returned(Returns),
    /// All the calls up to now have been `Counted`.
    AllRead,
    /// This many calls found no room.
    Overflowed(u64),
    /// perf has dropped records, of any process.
    RecordsLost,
    /// Timers must leave alone the processes that have the file of this name.
    NotSampled(String, Unsampled),
    Missed(Gap),
    Noted(Note),
}

/// The pid of an event that concerns the whole recording.
pub const WHOLE_RUN: u32 = 0;

pub struct Timed {
    pub time: u64,
    pub pid: u32,
    pub event: EngineEvent,
}

/// What has happened to a recorded process, which an engine may have to act on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FollowUp {
    Born {
        parent: u32,
        time: u64,
    },
    Executed {
        time: u64,
    },
    /// The kernel has taken its perf events away, as it does from a privileged program.
    Stripped,
    MainThreadEnded,
    /// It has begun a program that the daemon wants.
    Wanted,
    /// It has mapped a `-pg` file.
    Loaded,
    Busy,
    /// It meets probes that it has inherited, but runs a program that nobody asked for.
    Unwanted,
    /// Records of it may have been lost, so it must be [`Found`](EngineEvent::Found) again.
    Stale,
}

//! What a reader must be told about a profile. `words.rs` has the text for each.

use std::collections::{BTreeMap, BTreeSet};

use super::Engine;
use crate::elf::AGENT;
use crate::instrument::agent;
use crate::sample::timers::Obstacle;
use crate::target::files::Code;

/// The error that a step has failed with.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cause(pub String);

impl Cause {
    /// Leaves out the remedy, which follows the first line.
    pub fn of(error: impl std::fmt::Display) -> Cause {
        Cause(format!("{error:#}").lines().next().unwrap_or_default().into())
    }

    pub fn errno(number: i32) -> Cause {
        Cause::of(std::io::Error::from_raw_os_error(number))
    }
}

/// Why calls are missing, or may be. A recording that has any of these is not exact.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    /// No engine has reported on the process. This is the engine of a launch.
    NoCounter(Option<Engine>),
    Late,
    Unconfirmed,
    Failed(Cause),
    NoArena(Cause),
    NoHooks(Cause),
    NoStubs(Cause),
    LoadedUnseen,
    Undone,
    NotGlibc,
    Go,
    StrippedStatic,
    Unpatched,
    Privileged,
    LowAddressSpaceLimit,
    UnreadableProgram,
    /// The name of the file.
    UnreadableFile(String),
    ForeignProgram(String),
    ChildLeftOut(u32, Cause),
    OtherRecorder,
    /// The name of the file that has it.
    OtherMcount(String),
    SecondGlibc,
    ProbesLapsed,
    ProbesSwapped,
    ProbesMoved,
    ForeignPid,
    Damaged,
    ArenaFull,
    SharedTable,
    LostRegion,
    Diverted,
    UnplacedFault,
    TooManyArcs(usize),
    AmbiguousCode,
    UnknownCode,
    LostRecords,
    EndedWithoutPerf,
    /// Without perf, a launch has had more programs than agents that could follow them.
    RanUnseen,
    /// It slept at the attach, and may have run without its stubs before it ended.
    EndedUnseen,
    Reloaded,
    /// Samples show calls that no counter has.
    Contradicted,
}

impl Gap {
    /// Why the calls of a process that has this file may never reach glibc's mcount.
    pub fn caused_by(code: &Code) -> Option<Gap> {
        if code.path.strip_prefix("/memfd:") == Some(agent::FILE_NAME) {
            return Some(Gap::OtherRecorder);
        }
        (code.defines_counter && code.path != AGENT).then(|| Gap::OtherMcount(code.name().into()))
    }
}

/// Why timers can't sample a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unsampled {
    Go,
    IoUring,
    OwnHandlers,
    Traced,
    ShadowStack,
    Unhooked,
    Untraceable,
    Privileged,
    LowAddressSpaceLimit,
    StrippedStatic,
    NotGlibc,
}

/// What leaves the counts that are shown as they are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Note {
    Checkpoint,
    TargetEnded,
    StillRunning(Vec<u32>),
    ChildrenLeftOut(Vec<u32>),
    LeftOnUprobes(Cause),
    OnlySampled(Cause),
    /// It has handlers for signals, and was asleep at the attach.
    CountedFromWaking,
    /// How many probes are met in a second, and the hundredths of a CPU that those take.
    UprobesCost {
        rate: u64,
        share: u64,
    },
    NotRestored(u32, Cause),
    /// The name of the program.
    PrivilegedParent(String),
    KeptWaiting,
    CallsWithParent,
    DrivesProfiler,
    SwitchesDropped,
    IgnoredPause,
    /// The name of a function, and why it is not counted.
    NoRegion(String, &'static str),
    /// The name of the function.
    InlinedRegion(String),
    /// The name of the file.
    RewrittenCode(String),
    RandomAddresses,
    RandomNumbers,
    NothingChosen,
    /// The patterns of `--count-in` that no file has matched.
    NoSuchModule(Vec<String>),
    /// The names of the files that had the time.
    WithoutPg(Vec<String>),
    /// Each has the name of the program.
    StaticWithoutPg(String),
    NopMcount(String),
    NotGlibc(String),
    Go(String),
    /// The patterns of `--count` that found nothing, while others did.
    NotChosen(Vec<String>),
    OnlyChosen(Vec<String>),
    /// The functions that match `--count`, and can't be counted.
    ChosenInVain(Vec<String>),
    ChildrenNeedPerf,
    NoSamples(Cause),
    TimersMissed,
    TimerStopped(Obstacle),
    InStepWithTick,
    NoOutbox(Cause),
    LostNews(u64),
    NoSystemTime,
    NoShortThreads,
    LateCpu,
    /// A function with a large frame.
    LateCallers(String),
    /// These five say why stacks were truncated. The last has the name of a file.
    CutPastCopy,
    CutPastChain,
    CutInGeneratedCode,
    CutAtOtherStack,
    CutWithNoRule(String),
    NoPerfMap,
    ReusedAddresses,
    /// The path of the file that has them.
    NamesIgnored(String, Cause),
    NoKernelLines(Cause),
    MissedCpus,
    LostRecords(u64),
    TimedByUprobes,
    UnsteadyClock,
    /// No timed function had a call.
    NothingCalled,
    /// No call was timed, and some may have gone unseen.
    NothingTimed,
    /// Each has the name of the function.
    NotTimed(String),
    PartlyTimed(String),
    /// The name of a file, and how many of its functions match.
    TooManyTimed(String, usize),
    WaitsWithoutRoot,
    WaitsWithoutPerf,
    LostSwitches,
    /// The number of frames that were kept.
    TooManyStacks(usize),
    CountsPooled,
    LostWaitStacks,
    TimedInPause,
    LostSlowCalls,
    /// In nanoseconds.
    LostWaits(u64),
    /// In nanoseconds.
    NestedWaits(u64),
}

impl Note {
    /// Whether it only tells a user who expects calls why there are none.
    pub fn is_about_nothing_counted(&self) -> bool {
        matches!(
            self,
            Note::NothingChosen
                | Note::NotChosen(_)
                | Note::NoSuchModule(_)
                | Note::NothingCalled
                | Note::WithoutPg(_)
                | Note::StaticWithoutPg(_)
                | Note::NotGlibc(_)
                | Note::Go(_)
        )
    }
}

#[derive(Clone, Default)]
pub struct Caveats {
    /// Each with the names of the files or functions that it concerns, where those are known.
    pub gaps: BTreeMap<Gap, BTreeSet<String>>,
    /// Each with the names of the files that it concerns.
    pub unsampled: BTreeMap<Unsampled, BTreeSet<String>>,
    pub notes: BTreeSet<Note>,
}

impl Caveats {
    pub fn miss<'a>(&mut self, gap: Gap, names: impl IntoIterator<Item = &'a str>) {
        self.gaps.entry(gap).or_default().extend(names.into_iter().map(String::from));
    }

    pub fn add(&mut self, other: &Caveats) {
        for (gap, names) in &other.gaps {
            self.miss(gap.clone(), names.iter().map(String::as_str));
        }
        self.notes.extend(other.notes.iter().cloned());
    }
}

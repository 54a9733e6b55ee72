//! What the agent and the recorder agree on for sampling by timers: the *outbox*, in which one program and its
//! forks leave their samples and the news of their threads.
//!
//! It has a [`Head`], a state for each cell, and then the cells of news and those of samples.

use core::sync::atomic::{AtomicI64, AtomicU64};

/// The sixteen general registers and the instruction pointer, by DWARF's numbers.
pub const REGISTERS: usize = 17;
pub const STACK_BYTES: usize = 64 << 10;
/// As many frames as the kernel gives perf.
pub const CHAIN: usize = 128;

/// A cell's state. Whoever changes it from `FREE` owns the cell, until the recorder finds it `READY`.
pub const FREE: u64 = 0;
pub const BEING_WRITTEN: u64 = 1;
pub const READY: u64 = 2;

/// How many processes can be told at a time to stop their timers.
pub const MOST_DISMISSED: usize = 16;

#[repr(C)]
pub struct Head {
    /// The CPU time between two samples of a thread.
    pub period_ns: AtomicU64,
    /// How many cells there are of each [`Kind`].
    pub cells: [AtomicU64; 2],
    /// How many of those have ever been used. The first free one is always taken.
    pub used: [AtomicU64; 2],
    /// How many messages of each kind have found no cell.
    pub lost: [AtomicU64; 2],
    /// How many samples have found none since the recorder last looked.
    pub unheard: AtomicU64,
    /// Each timer takes one of the user's pending signals. This is how many more we may take.
    pub timers_left: AtomicI64,
    /// A bit for each [`Obstacle`] that a process has met.
    pub obstacles: AtomicU64,
    /// Nonzero once the recording has ended.
    pub is_closed: AtomicU64,
    /// The pids of processes that are to stop their timers.
    pub dismissed: [AtomicU64; MOST_DISMISSED],
}

#[derive(Clone, Copy)]
pub enum Kind {
    News,
    Sample,
}

/// Why a thread has no timer, or has lost it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// Its process has added a seccomp filter that may forbid what sampling needs.
    Confined,
    /// A debugger or another tracer would see each signal.
    Traced,
    /// The limit on pending signals, on memory or on threads has been reached.
    NoRoom,
    /// It has an alternate signal stack that the agent can't stand in for.
    OwnStack,
    /// The recorder has not read any samples for a long time.
    Unheard,
    /// Its process has put glibc's code back as it is on disk.
    Unhooked,
}

/// What has become of a thread.
#[repr(C)]
#[derive(Default)]
#[cfg_attr(not(agent), derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable))]
pub struct News {
    /// On the monotonic clock.
    pub time: u64,
    /// All that the thread has used, and the length of all the ticks that have met it.
    pub cpu_ns: u64,
    pub ticks_ns: u64,
    /// One of the constants below.
    pub what: u32,
    /// As its own pid namespace numbers them. The pid is 0 if that is not the recorder's.
    pub pid: u32,
    pub tid: u32,
    /// With `BORN`: the process that made it. With a sample: how many periods that stands for.
    pub detail: u32,
    /// Empty if it is not known.
    pub name: [u8; 16],
}

impl News {
    /// It is the first thread of a new program.
    pub const STARTED: u32 = 0;
    pub const BORN: u32 = 1;
    pub const ENDED: u32 = 2;
    /// It is about to call exec, or else another thread of its process is.
    pub const EXECUTING: u32 = 3;
    pub const BYSTANDING: u32 = 4;
    /// It was sampled in its own code, or on its way back from the kernel.
    pub const IN_USER: u32 = 5;
    pub const IN_KERNEL: u32 = 6;
}

/// The start of a sample's cell. The memory from the stack pointer up follows it.
#[repr(C)]
#[cfg_attr(not(agent), derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable))]
pub struct SampleHead {
    pub news: News,
    pub registers: [u64; REGISTERS],
    pub stack_bytes: u32,
    pub chain_length: u32,
    /// The instruction pointer, and the return addresses that frame pointers lead to.
    pub chain: [u64; CHAIN],
}

/// Where the parts of an outbox are, for so many cells of each [`Kind`].
#[derive(Clone, Copy)]
pub struct Layout {
    pub cells: [usize; 2],
}

impl Layout {
    const CELL_BYTES: [usize; 2] = [size_of::<News>(), size_of::<SampleHead>() + STACK_BYTES];

    /// The offset of a cell's state, which is a word.
    pub fn state(self, kind: Kind, index: usize) -> usize {
        let before = match kind {
            Kind::News => self.cells[Kind::Sample as usize],
            Kind::Sample => 0,
        };
        size_of::<Head>() + size_of::<AtomicU64>() * (before + index)
    }

    pub fn cell(self, kind: Kind, index: usize) -> usize {
        let [news, _] = self.cells;
        let before = match kind {
            Kind::News => 0,
            Kind::Sample => news * Self::CELL_BYTES[Kind::News as usize],
        };
        self.state(Kind::News, news) + before + index * Self::CELL_BYTES[kind as usize]
    }
}

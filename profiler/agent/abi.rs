//! What the agent and the recorder agree on: the shared memory and the messages.

use core::sync::atomic::{AtomicU32, AtomicU64};

#[path = "stub_abi.rs"]
mod stub_abi;
pub use stub_abi::*;

pub const PAGE: usize = 4096;
pub const MOST_ARENA_BYTES: u64 = 64 << 30;

/// The agent's `.config` section, filled in once for each recording.
#[repr(C)]
#[cfg_attr(not(agent), derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable))]
pub struct Config {
    /// The name of the recorder's abstract socket.
    pub socket: [u8; 32],
    /// Anyone can bind that name once the recorder is gone, so every reply must repeat this.
    pub secret: [u8; 16],
    /// Anyone can connect to it, so every request must repeat this.
    pub password: [u8; 16],
    /// The path of the recorder's status in `/proc`, padded with zeros.
    pub status: [u8; 32],
}

/// What comes before the code of `trampoline.s`, in the text of a process that was running already.
#[repr(C)]
#[derive(PartialEq)]
#[cfg_attr(not(agent), derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable))]
pub struct TrampolineParams {
    /// Tells this build of the agent from others, so it must stay the first field.
    pub build: u64,
    /// The address of the [`EntrySlot`].
    pub slot: u64,
    /// Where the call inside mcount went before.
    pub inner_mcount: u64,
    /// The agent's code starts at 0, and zeroed memory follows it up to `size`.
    pub code_size: u32,
    pub size: u32,
    /// The offsets in it of the trampoline itself, and of [`Config::secret`].
    pub own_offset: u64,
    pub secret_at: u64,
    /// glibc's `_dl_find_object` and `dl_iterate_phdr`.
    pub lookups: [u64; 2],
    pub recording: Recording,
}

/// The part of those that each recorder writes anew.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
#[cfg_attr(not(agent), derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Recording {
    /// A segment's id is free for others once the recorder is gone, so each segment must repeat this.
    pub secret: u64,
    /// Nonzero if the arena is larger than [`SMALL_SEGMENT`].
    pub is_large: u64,
    /// One more than the id of the arena's segment, and of the agent's.
    pub arena: u32,
    pub agent: u32,
}

/// What the arena of such a process tells its agent.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(not(agent), derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Welcome {
    pub secret: u64,
    pub segment_bytes: u64,
    /// How much of it stays mapped at first.
    pub view_bytes: u64,
    /// The pid of the process that the recorder attached to, in that process's own namespace.
    pub pid: u32,
    /// Nonzero if that pid means nothing to the recorder.
    pub foreign: u16,
    /// Nonzero if glibc is to get each call too.
    pub relays: u8,
    /// Nonzero if two of its threads may have one control block.
    pub shares_tls: u8,
}

/// Unused, zeroed memory of such a process. Every release has its
/// last four fields in the same place.
#[repr(C)]
#[cfg_attr(not(agent), derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable))]
pub struct EntrySlot {
    /// Names the orders for its stubs. It is the only field that the recorder writes.
    pub orders: u64,
    /// Where the agent is mapped. None of its code runs before this is set.
    pub agent: u64,
    /// Where calls go, once the agent has its arena.
    pub entry: u64,
    /// The [`Recording::agent`] that could not be loaded, and the negated error number.
    pub failed: u32,
    pub error: i32,
}

/// The places in glibc that the agent's hooks go on to. Each is set before its hook is patched in.
#[repr(C)]
pub struct Originals {
    /// These four are 0 unless the program drives glibc's profiler itself.
    pub inner_mcount: AtomicU64,
    pub monstartup: AtomicU64,
    pub moncontrol: AtomicU64,
    pub mcleanup: AtomicU64,
    /// 0 unless a debugger has a breakpoint there.
    pub debug_state: AtomicU64,
    /// `_dl_find_object` and `dl_iterate_phdr`.
    pub lookups: [AtomicU64; 2],
    /// What follows the system call in each `vfork`.
    pub vforks: [AtomicU64; 2],
}

/// What `LD_PRELOAD` calls the agent, less the descriptor's number. The dot keeps the loader from
/// taking a later `dlopen("/proc/self/fd/N")` for the agent.
pub const PRELOAD_PATH: &str = "/proc/self/fd/./";
/// What it goes by after that, and the name of its file in memory.
pub const AGENT_NAME: &core::ffi::CStr = c"arcprof-agent";
/// The variable that follows `LD_PRELOAD` and holds the same number.
pub const MARKER: &str = "ARCPROF_AGENT=";
/// The agent's descriptor is at least this, since gdb hangs on a path that names one of its pipes.
pub const LOWEST_DESCRIPTOR: i32 = 50;

/// The agent has started in a new program. The reply carries its arena.
pub const HELLO: u32 = 1;
/// The loader has added or removed libraries.
pub const LOADED: u32 = 2;
/// The thread is about to execute the file that comes with the request.
pub const EXEC: u32 = 3;
/// The exec that [`EXEC`] announced has failed.
pub const EXEC_FAILED: u32 = 4;
/// Some files have yet to run. The reply says what to do next about their stubs, and the request says
/// how the last step went.
pub const STUBS: u32 = 5;
/// The reply carries a file of each [`Patch`] that the recorder could not write.
pub const PATCHES: u32 = 7;
/// The agent could not write them either.
pub const PATCHES_FAILED: u32 = 8;
/// The agent could not map its arena, and counts nothing.
pub const ARENA_FAILED: u32 = 9;
/// The reply carries the program's outbox, and [`Reply::arena_bytes`] is the length of that.
pub const OUTBOX: u32 = 10;

pub const NONE_IS_FRESH: u64 = 0;
pub const ALL_ARE_FRESH: u64 = 1;

/// Comes before a reply, with the file from which the recorder is about to write to the process. An
/// agent that stops waiting empties that file, so that no write can reach a running program.
pub const WILL_WRITE: [u8; 1] = [0];

#[repr(C)]
#[derive(Default)]
#[cfg_attr(not(agent), derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable))]
pub struct Request {
    pub password: [u8; 16],
    /// With `LOADED`: if libraries have only been added, an address in the highest of those. Otherwise 0.
    pub newest: u64,
    /// With `LOADED`: which of the files that the recorder does not know have been loaded just now. Any other may be
    /// running. It is [`NONE_IS_FRESH`], [`ALL_ARE_FRESH`], or the `link_map` from which on they are in the loader's list.
    pub fresh: u64,
    /// With `LOADED`: nonzero if the process has stubs.
    pub has_stubs: u64,
    pub kind: u32,
    /// Process and thread, as the process's own pid namespace numbers them.
    pub pid: u32,
    pub tid: u32,
    pub arena: u32,
    pub snapshot: u32,
    /// With `STUBS`, `PATCHES_FAILED` and `ARENA_FAILED`: the kernel's error number.
    pub error: i32,
}

#[repr(C)]
#[derive(Default)]
#[cfg_attr(not(agent), derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable))]
pub struct Reply {
    pub secret: [u8; 16],
    /// A reply to `EXEC` carries the agent, unless the file is to be executed as it is. Nonzero
    /// asks for `LD_PRELOAD`; otherwise the recorder is tracing, and will load the agent itself.
    pub preload: u32,
    /// Nonzero if the process's pid means nothing to the recorder.
    pub foreign: u32,
    /// Nonzero if the agent is to ask for `PATCHES`.
    pub has_patches: u32,
    /// Nonzero if the file of an `EXEC` is the loader itself.
    pub is_loader: u32,
    /// Nonzero if the agent is to ask for an `OUTBOX`, and sample by timers.
    pub starts_timers: u32,
    /// Nonzero if a new library can't be sampled by those.
    pub stops_timers: u16,
    /// Nonzero if the process has code by which two of its threads may come to have one control block.
    pub shares_tls: u16,
    pub arena: u32,
    /// The number of the recorder's copy of the process's mappings. Tables are stamped with it.
    pub snapshot: u32,
    pub arena_bytes: u64,
    /// How much of the arena to map at first.
    pub view_bytes: u64,
    /// The address of the loader's `r_debug`, or 0.
    pub r_debug: u64,
    /// The address of the vDSO's `clock_gettime`, or 0 if that would make a system call.
    pub clock_gettime: u64,
    /// A library that must be loaded first, such as libasan, padded with zeros.
    pub first_library: [u8; 32],
    /// Unless its `pages` is 0, the agent is to ask for `STUBS`.
    pub layout: StubLayout,
    /// These stubs are to be mapped from the file, or unmapped if they have no bytes.
    pub stubs: StubFile,
    /// Unless this is 0, those stubs are mapped already, and the file has so many of their [`StubPatch`]es.
    pub stub_patches: u64,
}

/// The system calls that make a thread or a process, take `%gs` from us, or let a program patch itself.
pub const MPROTECT: u32 = 10;
pub const CLONE: u32 = 56;
pub const FORK: u32 = 57;
pub const VFORK: u32 = 58;
pub const CLONE3: u32 = 435;
pub const ARCH_PRCTL: u32 = 158;

/// The system calls that run another program, or may confine this one.
pub const EXECVE: u32 = 59;
pub const EXECVEAT: u32 = 322;
pub const PRCTL: u32 = 157;
pub const SECCOMP: u32 = 317;

/// The system calls that matter to a thread with a CPU-time timer.
pub const RT_SIGACTION: u32 = 13;
pub const RT_SIGPROCMASK: u32 = 14;
pub const MADVISE: u32 = 28;
pub const EXIT: u32 = 60;
pub const PTRACE: u32 = 101;
pub const SIGALTSTACK: u32 = 131;
pub const EXIT_GROUP: u32 = 231;
pub const IO_URING_ENTER: u32 = 426;

/// A *thunk* leads one of glibc's system calls through the agent. It has the address after that call, a way
/// back to the call, room for the instructions that the jump to it has replaced, and then its code.
pub const THUNK_BYTES: usize = 64;
pub const THUNK_WAY_BACK: usize = 8;
#[cfg(not(agent))]
pub const THUNK_MOVED: usize = 16;
pub const THUNK_CODE: usize = 28;
/// Each file of glibc's has a block of so many.
pub const THUNKS_IN_BLOCK: usize = 24;
pub const THUNK_BLOCKS: usize = 19;

/// A few bytes to be written into a process.
#[repr(C)]
#[derive(Default)]
#[cfg_attr(not(agent), derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable))]
pub struct Patch {
    pub address: u64,
    pub bytes: [u8; 32],
    pub length: u32,
    /// The mapping that holds them, as `mprotect` takes it. Changing one page would split it for good.
    pub protection: u32,
    pub mapping_start: u64,
    pub mapping_bytes: u64,
}

/// A segment no larger than this may be mapped by a process that locks its memory.
#[cfg(not(agent))]
pub const SMALL_SEGMENT: u64 = 16 << 20;

/// A trampoline that fails gives its thread this name for a moment, followed by a byte with the error
/// number. perf reports that, and it needs no memory, descriptor or right that the process may lack.
pub const FAILURE_NAME: [u8; 8] = *b"arcprof!";

/// One entry of an arena's journal, which the recorder empties.
#[repr(C)]
pub struct Cell {
    /// `FREE`, `BEING_WRITTEN`, or an [`JournalEntry`].
    pub entry: AtomicU64,
    pub value: AtomicU64,
}

impl Cell {
    pub const FREE: u64 = 0;
    pub const BEING_WRITTEN: u64 = 1;
}

pub enum JournalEntry {
    /// A call of `moncontrol`. Its value is the microsecond.
    Switch { pid: u32, on: bool },
    /// A thread that has ended had the counter at this offset. Its value is that counter's calls until then.
    Mark { tid: u32, offset: usize },
    /// A thread uses the table for the stubs again that it had at this offset in an earlier recording.
    Revived { offset: usize },
}

impl JournalEntry {
    const ID_BITS: u32 = 22;
    const ID_MASK: u64 = (1 << Self::ID_BITS) - 1;
    const SWITCH: u64 = 1 << 63;
    const REVIVED: u64 = 1 << 62;

    pub fn word(&self) -> u64 {
        let (id, rest, kind) = match *self {
            JournalEntry::Switch { pid, on } => (pid, u64::from(on), Self::SWITCH),
            JournalEntry::Mark { tid, offset } => (tid, offset as u64, 0),
            JournalEntry::Revived { offset } => (0, offset as u64, Self::REVIVED),
        };
        kind | rest << Self::ID_BITS | u64::from(id) & Self::ID_MASK
    }

    #[cfg(not(agent))]
    pub fn of(word: u64) -> JournalEntry {
        let (id, rest) = ((word & Self::ID_MASK) as u32, word << 2 >> 2 >> Self::ID_BITS);
        match word & (Self::SWITCH | Self::REVIVED) {
            0 => JournalEntry::Mark { tid: id, offset: rest as usize },
            Self::REVIVED => JournalEntry::Revived { offset: rest as usize },
            _ => JournalEntry::Switch { pid: id, on: rest & 1 != 0 },
        }
    }
}

pub const ASKERS: usize = 64;
pub const CELLS: usize = 1 << 13;
/// How many tables of one size can be on offer at a time.
pub const SPARES: usize = 512;
pub const SPARE_SIZES: usize = 6;

/// The offsets of zeroed tables that ended processes had. An agent takes one by leaving 0.
#[repr(C, align(4096))]
pub struct Spares(pub [[AtomicU64; SPARES]; SPARE_SIZES]);

/// Which row of those has tables of this many pages.
pub fn spare_size(pages: usize) -> Option<usize> {
    let of_stubs = SPARE_SIZES - 1;
    (0..of_stubs).find(|size| pages == 1 << (2 * size)).or((pages % 2 == 1).then_some(of_stubs))
}

/// The start of an arena, the memory that one program and its forks share with the recorder.
/// Tables follow from `FIRST_TABLE`, back to back.
#[repr(C)]
pub struct Header {
    pub welcome: Welcome,
    /// An offset at or below the first free page.
    pub top: AtomicU64,
    /// Unless it is 0, no table may end beyond this. A living recorder keeps it ahead of `top`.
    pub limit: AtomicU64,
    /// The microsecond at which the recorder last looked. Reading the clock could take a system call.
    pub clock: AtomicU64,
    /// Calls that found no room.
    pub lost: AtomicU64,
    /// Nonzero once a launched agent has mapped the arena, and so counts.
    pub is_mapped: AtomicU64,
    /// How often the loader has run without the recorder being asked.
    pub unreported_loads: AtomicU64,
    /// One more than `clock` was when an agent last gave up waiting for the recorder.
    pub gave_up: AtomicU64,
    /// How many cells of the journal have been tried.
    pub cells_tried: AtomicU64,
    pub switches_dropped: AtomicU64,
    /// How many counters of a table for the stubs are in use.
    pub counters: AtomicU64,
    /// Nonzero if a thread has found no room for such a table, and so shares one.
    pub has_shared_table: AtomicU64,
    /// Nonzero if [essential](StubFile::ESSENTIAL) stubs have been taken out.
    pub has_undone: AtomicU64,
    /// Nonzero once the recorder has offered spares.
    pub has_spares: AtomicU64,
    /// Nonzero if a region could not be opened, or may have been closed before its function ended.
    pub has_lost_region: AtomicU64,
    /// Nonzero if `moncontrol` has asked for a pause, which copies can't make.
    pub has_ignored_pause: AtomicU64,
    /// Nonzero if a fault has ended a process at a place that the agent has seen.
    pub has_placed_fault: AtomicU64,
    /// For the stubs of a running process. The high half counts the recordings. The low half is a robust futex
    /// that the recorder holds, so the kernel changes it however that ends.
    pub lease: AtomicU64,
    /// A futex that goes up when a process has put its pid among the askers, and waits for stubs for a plugin.
    pub questions: AtomicU32,
    /// It goes up while the recorder is at work on those.
    pub pulse: AtomicU32,
    pub askers: [AtomicU32; ASKERS],
    /// The error number with which a plugin's stubs could not be put in.
    pub plugin_error: AtomicU64,
    /// The pid of the last process that has put its stubs in, and nonzero if one was late or has failed. A process that
    /// slept at the attach may end before the recorder can ask it.
    pub last_arrival: AtomicU64,
    pub has_faulty_arrival: AtomicU64,
    /// Nonzero if a signal's handler has put a call into a copy.
    pub has_been_diverted: AtomicU64,
    /// How many execs have begun and not failed, whether or not the recorder could be told of them.
    pub execs: AtomicU64,
    pub spares: Spares,
    pub journal: [Cell; CELLS],
}

pub const FIRST_TABLE: usize = size_of::<Header>().next_multiple_of(PAGE);

/// The head of a hash table of arcs, whose slots fill the rest of its pages.
#[repr(C, align(64))]
pub struct Table {
    /// Set first, by the thread that claims the pages.
    pub pages: AtomicU32,
    /// Set last, once the fields for the recorder are valid.
    pub ready: AtomicU32,
    /// Zero where the process or the thread is not known. A new thread may take over from an ended one,
    /// once the journal has a mark for each slot.
    pub pid: AtomicU32,
    pub tid: AtomicU32,
    /// The [`Reply::snapshot`] of a launched process.
    pub snapshot: AtomicU32,
    /// The map version that its calls belong to. While that is 0, the snapshot says what they mean.
    pub map_version: AtomicU32,
    /// How many more arcs it takes.
    pub room: AtomicU32,
    /// Its first page in the arena.
    pub page: AtomicU32,
    /// The one thread that may add without a lock.
    pub owner: AtomicU64,
    /// The last slot that a hash can pick, which is one less than a power of two. The later ones take the
    /// overflow, so that a search never has to wrap around.
    pub mask: AtomicU32,
    /// How many of its pages the slots fill.
    pub hash_pages: AtomicU32,
    /// A microsecond of its map version before its first call, and the one at which that version
    /// ended. Either is 0 if it is not known.
    pub since: AtomicU64,
    pub until: AtomicU64,
    /// Where the function begins whose region it counts, or 0.
    pub region: AtomicU64,
    /// Where that function's return address is, or was. The first is the highest address unless the region is open.
    pub region_limit: AtomicU64,
    pub region_slot: AtomicU64,
    /// The first pages of other tables, or 0: that of the region around it, the first of those inside it, the next of
    /// those beside it, and the latest that takes the arcs for which it has no room.
    pub outer: AtomicU32,
    pub inner: AtomicU32,
    pub sibling: AtomicU32,
    pub overflow: AtomicU32,
    /// If it is the main thread's: that thread's control block.
    pub main_tcb: AtomicU64,
}

#[repr(C)]
pub struct Slot {
    /// The return address of the call of mcount. Zero is a free slot.
    pub callee: AtomicU64,
    /// The return address of the callee.
    pub caller: AtomicU64,
    pub calls: AtomicU64,
}

/// How many slots a table of this many pages has.
pub const fn slots_in(pages: usize) -> usize {
    (pages * PAGE - size_of::<Table>()) / size_of::<Slot>()
}

/// Smaller tables are kept sparser and grow faster: collisions cost more there than memory does.
pub const LARGE_PAGES: usize = 1024;

/// How many of those slots the hash chooses from, and how many arcs the table takes before it is full.
pub const fn buckets_and_room(pages: usize) -> (usize, usize) {
    let buckets = 1 << (slots_in(pages) | 1).ilog2();
    (buckets, if pages < LARGE_PAGES { buckets / 4 } else { buckets / 2 })
}

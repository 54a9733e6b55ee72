//! What the agent and the recorder agree on about stubs, timers and copies. It is a part of `abi`.

/// A thread's table for the stubs, at which its `%gs` points. It is a hash table, and then a counter for
/// each call site.
#[repr(C)]
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(agent), derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct StubLayout {
    /// An odd number above 1, which no other table has.
    pub pages: u32,
    pub hash_pages: u32,
    /// Nonzero if the kernel allows `wrgsbase`.
    pub has_fsgsbase: u32,
    /// Nonzero if a new file could be upset by stubs, so that all must be taken out.
    pub undoes: u32,
    /// How many timed calls the process can have under way: 0, or a power of two.
    pub open_calls: u32,
    /// Nonzero if it must not be given much address space.
    pub is_frugal: u32,
    /// Nonzero if functions may be copied whole, and if the copies have regions.
    pub has_copies: u16,
    pub has_regions: u16,
    /// Nonzero if the last file of stubs could not be put in, and its patches must be taken back.
    pub withdraws: u32,
}

/// The counters of one timed function, in a thread's table for the stubs. Each only ever goes up. Times are
/// in ticks of the processor's clock.
#[repr(C)]
pub struct Timer {
    /// The shortest of the slowest calls.
    pub floor: u64,
    /// When each of those returned, and how long it took.
    pub slowest: [[u64; 2]; SLOWEST],
    /// The number of calls by their length. Each power of two has `1 << BUCKET_BITS` buckets.
    pub buckets: [u64; BUCKETS],
}

pub const SLOWEST: usize = 10;
pub const BUCKET_BITS: u32 = 6;
/// The last is reached after 2^48 ticks, which is about a day.
pub const BUCKETS: usize = (49 - BUCKET_BITS as usize) << BUCKET_BITS;

/// Where a stub leaves the offset of a [`Timer`], and the return address, below the stack pointer of the
/// routine that it calls.
pub const TIMER_BELOW: u8 = 16;
pub const RETURN_BELOW: u8 = 24;

/// The stubs of one program or library, as they are mapped.
#[repr(C)]
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(agent), derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct StubFile {
    pub start: u64,
    pub bytes: u32,
    pub flags: u32,
    /// The code that leads to them.
    pub text_start: u64,
    pub text_bytes: u32,
    /// Four bytes at this offset in that code have this value for as long as it does.
    pub witness_at: u32,
    pub witness: u64,
    /// Of that code's file.
    pub inode: u64,
    /// What was added to that file's addresses.
    pub bias: u64,
    /// How much of the stubs is code. Their [`Origins`] follow that.
    pub code_bytes: u64,
    /// Where in that code the copies of whole functions begin, or 0 if there are none.
    pub copies_at: u32,
    /// Up to here, those are in the order of the addresses that they stand for.
    pub sidings_at: u32,
}

/// A change that leads a launched program's code to its stubs.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(not(agent), derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct StubPatch {
    /// As it was linked.
    pub address: u32,
    /// 2 for a short jump, and otherwise at least 4.
    pub length: u16,
    pub bytes: [u8; 6],
}

/// A process can have stubs for so many files at a time. Beyond that, its agent reports the error `ERANGE`.
pub const MOST_STUB_FILES: usize = 8192;
pub const TOO_MANY_STUB_FILES: i32 = 34;

impl StubFile {
    /// The stubs count calls.
    pub const COUNTS: u32 = 1;
    /// Some count in a way that `moncontrol` can't pause.
    pub const DIRECT: u32 = 2;
    /// Some give new threads and processes their tables.
    pub const BIRTHS: u32 = 4;
    /// Calls are lost if that code is put back as its file has it.
    pub const ESSENTIAL: u32 = 8;
    /// That code may go from one stack to another.
    pub const SWITCHES_STACKS: u32 = 16;
}

/// Stubs begin at multiples of this. Their file ends in an [`Origins`] for each so many bytes of code.
pub const GRANULE: usize = 16;

/// Which instruction of the program each instruction of a granule stands for. Unwinders go on from there.
#[repr(C)]
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(agent), derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Origins {
    /// The origin of the granule's first instruction, as it was linked. It may have [`Origins::PAST_RED_ZONE`] too.
    pub first: u32,
    /// A bit for each byte at which the stack has more: one word, or the whole red zone.
    pub pushed: u16,
    /// A bit for each byte that belongs to counting.
    pub counting: u16,
    /// Four bits for each byte: how far its origin is from the first.
    pub distances: u64,
}

/// What a function may use below its stack pointer.
pub const RED_ZONE_BYTES: usize = 128;

impl Origins {
    pub const PAST_RED_ZONE: u32 = 1 << 31;

    pub fn first_address(&self) -> u64 {
        (self.first & !Origins::PAST_RED_ZONE).into()
    }

    pub fn address(&self, byte: usize) -> u64 {
        self.first_address() + (self.distances >> (4 * byte) & 0xf)
    }

    pub fn pushed_bytes(&self, byte: usize) -> usize {
        let bytes = if self.first & Origins::PAST_RED_ZONE == 0 { 8 } else { RED_ZONE_BYTES };
        bytes * usize::from(self.pushed >> byte & 1)
    }

    pub fn is_counting(&self, byte: usize) -> bool {
        self.counting >> byte & 1 != 0
    }
}

/// A copied function's callers have places of two words each. These bits of a return address choose one, from a
/// start that is so many bytes further on for each function.
pub const CALLER_MASK: u32 = 0x7fe;
#[cfg(not(agent))]
pub const ENTRY_BYTES: usize = 64;
/// The length of the instruction that adds to a counter.
pub const INCREMENT_BYTES: usize = 9;

/// What is passed in place of a callee has its kind in the bits from here up.
pub const TAG_SHIFT: u32 = 56;

/// A region inside so many others counts in the innermost of those.
pub const MOST_REGION_DEPTH: usize = 32;

/// What a copy tells the agent.
#[derive(Clone, Copy)]
pub enum RegionEvent {
    /// A region's function has been called.
    Open = 1,
    /// It is about to return.
    Return,
    /// Another function is, or a call has just overwritten a region's return address.
    Leave,
    /// The stack pointer is above that return address.
    #[cfg(not(agent))]
    Arrive,
}

/// An arc of one of these kinds has an instruction for its caller, and for its callee the thread's offset among
/// the stubs or 0. It counts how often a signal has taken a thread away from there, or has let one go on.
pub const DEPARTURE: u64 = 5;
pub const RESUMPTION: u64 = 6;

/// Where a stub leaves the caller and `%rax` for the near counter, below that one's stack pointer.
pub const CALLER_BELOW: u8 = 40;
#[cfg(not(agent))]
pub const RAX_BELOW: u8 = 8;

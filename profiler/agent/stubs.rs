//! Mapping a program's stubs, and giving each thread the dense table that they count in.
//!
//! A thread's *ticket* is its table's address, with the process's fork generation in the top bits. A
//! stub adds the process's *key* to it, which subtracts that generation again, and counts only if the
//! addition carries. So it does not count for a thread with no ticket, while the key is disabled, or
//! with a ticket from before a fork. The near mcount does the same with a ticket for the hash table.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, AtomicU64, AtomicUsize};

use crate::abi::{self, DenseLayout, PAGE, Request, Table, Tickets};
use crate::process::PROCESS;
use crate::{recorder, sys};

const FORK_GENERATION_SHIFT: u32 = 48;

/// What the word after the stubs holds. The kernel zeroes it in a forked child, which leaves it
/// disabled and with no generation. It is only changed by compare-and-swap, so that a child which a signal
/// handler has forked never gets what was meant for its parent.
#[derive(Clone, Copy)]
struct TicketKey {
    fork_generation: u16,
    is_enabled: bool,
}

impl TicketKey {
    fn of(word: u64) -> TicketKey {
        let is_enabled = word >> FORK_GENERATION_SHIFT != 0;
        TicketKey {
            fork_generation: if is_enabled {
                word.wrapping_neg() >> FORK_GENERATION_SHIFT
            } else {
                word
            } as u16,
            is_enabled,
        }
    }

    fn word(self) -> u64 {
        let fork_generation = u64::from(self.fork_generation);
        if self.is_enabled {
            (fork_generation << FORK_GENERATION_SHIFT).wrapping_neg()
        } else {
            fork_generation
        }
    }
}

static START: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);
static DENSE_TABLES: AtomicUsize = AtomicUsize::new(0);
/// Nonzero once all that is mapped, and the program's calls lead to the stubs.
static STUBS: AtomicU32 = AtomicU32::new(0);
static RETIRED: AtomicBool = AtomicBool::new(false);
/// That of this process, or of the nearest ancestor that had one.
static LAST_FORK_GENERATION: AtomicU16 = AtomicU16::new(0);

/// From the thread pointer to the `Tickets`. Only a loader fills this in.
fn tickets_offset() -> isize {
    let offset;
    // SAFETY: this reads our own GOT.
    unsafe {
        core::arch::asm!(
            "mov {}, [rip + arcprof_tickets@GOTTPOFF]",
            out(reg) offset,
            options(nostack, pure, readonly, preserves_flags),
        );
    }
    offset
}

/// Asks for the stubs, maps them, and has the recorder send the program's calls there.
pub fn install() -> Option<()> {
    const PROT_READ_EXEC: usize = 5;
    const MAP_PRIVATE_FIXED: usize = 0x12;
    const MAP_PRIVATE_ANONYMOUS_FIXED_NOREPLACE: usize = 0x10_0022;
    let request = Request { tickets: tickets_offset() as i32, ..recorder::request(abi::STUBS) };
    let mut reply = abi::Reply::default();
    let (file, start) = (recorder::ask(request, None, &mut reply)??, reply.stubs_at as usize);
    let bytes = abi::stub_file_bytes(reply.stubs as usize);
    // SAFETY: the first mapping replaces nothing, and the rest is done to that alone.
    unsafe {
        let whole =
            [start, bytes + PAGE, sys::PROT_READ_WRITE, MAP_PRIVATE_ANONYMOUS_FIXED_NOREPLACE];
        sys::persist(sys::MMAP, whole).filter(|&place| place == start)?;
        sys::persist(sys::MADVISE, [start + bytes, PAGE, sys::MADV_WIPEONFORK])?;
        sys::persist(sys::MMAP, [start, bytes, PROT_READ_EXEC, MAP_PRIVATE_FIXED, file.0])?;
    }
    START.store(start, Relaxed);
    BYTES.store(bytes, Relaxed);
    let tables = recorder::ask_for_file(recorder::request(abi::STUBS_MAPPED))?;
    let layout = DenseLayout::of(reply.stubs as usize);
    DENSE_TABLES.store(sys::share(&tables, layout.file_bytes()).ok()?, Relaxed);
    STUBS.store(reply.stubs, SeqCst);
    Some(())
}

fn key() -> Option<&'static AtomicU64> {
    let address = || (START.load(Relaxed) + BYTES.load(Relaxed)) as *const AtomicU64;
    // SAFETY: `install` has mapped that page by then.
    (STUBS.load(SeqCst) != 0).then(|| unsafe { &*address() })
}

pub fn set_enabled(is_enabled: bool) {
    let Some(key) = key() else { return };
    let set = |is_enabled| {
        let _ = key.fetch_update(SeqCst, SeqCst, |word| {
            Some(TicketKey { is_enabled, ..TicketKey::of(word) }.word())
        });
    };
    set(is_enabled && !RETIRED.load(SeqCst));
    // Another thread may have done that in the meantime.
    if RETIRED.load(SeqCst) {
        set(false);
    }
}

/// From now on, each stub only jumps to its function, and the near mcount to the agent's.
pub fn retire() {
    RETIRED.store(true, SeqCst);
    set_enabled(false);
}

/// The address of a dense table for the thread that has this hash table, if one is free.
fn claim_table(beside: &Table) -> Option<usize> {
    let (base, layout) =
        (DENSE_TABLES.load(Relaxed), DenseLayout::of(STUBS.load(Relaxed) as usize));
    // SAFETY: `install` has mapped them, and any bytes are valid claims.
    let claims = unsafe { core::slice::from_raw_parts(base as *const AtomicU64, layout.tables) };
    let ours = DenseLayout::claim(beside.pid.load(Relaxed), beside.tid.load(Relaxed));
    let take = |claim: &AtomicU64| {
        claim.load(Relaxed) == 0 && claim.compare_exchange(0, ours, SeqCst, SeqCst).is_ok()
    };
    claims.iter().position(take).map(|table| base + layout.offset(table))
}

/// # Safety
/// `tcb` must be the control block that glibc made for this thread.
unsafe fn tickets(tcb: usize) -> &'static Tickets {
    // SAFETY: the loader has set that much aside before each such block.
    unsafe { &*(tcb.wrapping_add_signed(tickets_offset()) as *const Tickets) }
}

/// Lets the stubs and the near mcount count for this thread. Returns true if the key has yet to be
/// enabled.
///
/// # Safety
/// As for [`tickets`].
pub unsafe fn admit(tcb: usize, table: &Table) -> bool {
    let Some(key) = key().filter(|_| !RETIRED.load(Relaxed)) else { return false };
    // SAFETY: the caller vouches for the block.
    let Tickets { dense, hashed, own } = unsafe { tickets(tcb) };
    if key.load(SeqCst) == 0 {
        let Some(fork_generation) = LAST_FORK_GENERATION.load(SeqCst).checked_add(1) else {
            return false;
        };
        if key
            .compare_exchange(
                0,
                TicketKey { fork_generation, is_enabled: false }.word(),
                SeqCst,
                SeqCst,
            )
            .is_ok()
        {
            // A signal handler may have got tickets of this very generation, and then forked.
            [own, dense, hashed].iter().for_each(|ticket| ticket.store(0, SeqCst));
        }
    }
    let TicketKey { fork_generation, is_enabled } = TicketKey::of(key.load(SeqCst));
    LAST_FORK_GENERATION.fetch_max(fork_generation, SeqCst);
    // After a fork up to here, the table is the parent's. After a later one, so is the generation.
    if fork_generation == 0 || ![0, PROCESS.pid.load(SeqCst)].contains(&table.pid.load(Relaxed)) {
        return false;
    }
    let ticket = |table: usize| u64::from(fork_generation) << FORK_GENERATION_SHIFT | table as u64;
    if own.load(Relaxed) >> FORK_GENERATION_SHIFT != u64::from(fork_generation) {
        own.store(claim_table(table).map_or(0, ticket), Relaxed);
    }
    dense.store(own.load(Relaxed), SeqCst);
    hashed.store(ticket(&raw const *table as usize), SeqCst);
    !is_enabled
}

/// Sends this thread's calls to mcount, until it is admitted again.
///
/// # Safety
/// As for [`tickets`].
pub unsafe fn dismiss(tcb: usize) {
    if key().is_some() {
        // SAFETY: the caller vouches for the block.
        let Tickets { dense, hashed, .. } = unsafe { tickets(tcb) };
        [dense, hashed].iter().for_each(|ticket| ticket.store(0, SeqCst));
    }
}

/// Where the stubs are mapped, if anywhere.
pub fn addresses() -> core::ops::Range<usize> {
    START.load(Relaxed)..START.load(Relaxed) + BYTES.load(Relaxed)
}

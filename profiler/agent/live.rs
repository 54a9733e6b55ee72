//! Carrying out the recorder's orders for stubs, in a process that was running already.
//!
//! The recorder says which stubs the process is to have, and the next thread to meet a bell, a stub or the loader
//! makes it so. Orders hold only for as long as the recorder's *lease*, which the kernel ends if that is killed.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, fence};

use crate::abi::{EntrySlot, Header, RT_SIGPROCMASK};
use crate::edits::{Areas, Placed};
use crate::live_abi::{Bell, Edit, LEASE_HOLDER, ON_HOLD, Order, Orders, Row, Status, Text};
use crate::live_files::{FILES, Files, ROWS_USED};
use crate::process::PROCESS;
use crate::{arena, live_tables, sys, timing};

/// Only the holder of the [`Lock`] writes to it, apart from its `lock`.
#[unsafe(export_name = "arcprof_live")]
// SAFETY: it is made of integers.
pub static mut STATUS: Status = unsafe { core::mem::zeroed() };
/// The address of the arena's lease.
pub static LEASE: AtomicUsize = AtomicUsize::new(0);
static ORDERS: AtomicPtr<AtomicU64> = AtomicPtr::new(core::ptr::null_mut());
/// The address of the state in the loader's `r_debug`, or 0.
static LOADER_STATE: AtomicUsize = AtomicUsize::new(0);
/// The loader has said that it will unload libraries, and not yet that it has.
pub static IS_UNLOADING: AtomicBool = AtomicBool::new(false);

pub const RT_CONSISTENT: u32 = 0;
pub const RT_DELETE: u32 = 2;

macro_rules! status {
    ($field:ident: $atomic:ty) => {
        // SAFETY: the field is aligned, and is only ever used in this way.
        unsafe { <$atomic>::from_ptr(&raw mut STATUS.$field) }
    };
}

/// The right to change code. Its holder blocks signals, so that no handler keeps the others waiting, or leaves by `longjmp`.
pub struct Lock {
    mask: u64,
    is_held: bool,
}

impl Lock {
    /// Gives up after some seconds, or at once unless it `waits`.
    pub fn take(waits: bool) -> Option<Lock> {
        const SIG_BLOCK: usize = 0;
        const MOST_PAUSES: u32 = 5000;
        /// The kernel kills a process that blocks the signal for a fault or a trap.
        static BLOCKED: u64 = !(1 << 3 | 1 << 4 | 1 << 6 | 1 << 7 | 1 << 10 | 1 << 30);
        /// A holder that has kept a thread waiting in vain. It may be a vfork child that was killed.
        static STUCK: AtomicU32 = AtomicU32::new(0);
        let (mut lock, tid) = (Lock { mask: 0, is_held: false }, sys::gettid());
        let arguments = [SIG_BLOCK, &raw const BLOCKED as usize, &raw mut lock.mask as usize, 8];
        // SAFETY: these are two masks.
        unsafe { sys::call(RT_SIGPROCMASK as usize, arguments) };
        let mut pauses = 0;
        while let Err(holder) = PROCESS.live_lock.compare_exchange(0, tid, SeqCst, SeqCst) {
            if pauses == MOST_PAUSES {
                STUCK.store(holder, Relaxed);
            }
            if !waits || holder == tid || holder == STUCK.load(Relaxed) {
                return None;
            }
            pauses += 1;
            sys::sleep_a_millisecond();
        }
        STUCK.store(0, Relaxed);
        lock.is_held = true;
        Some(lock)
    }

    pub fn files(&mut self) -> Option<&mut Files> {
        if FILES.load(SeqCst).is_null() {
            let files = sys::map_stack(size_of::<Files>())? as *mut Files;
            FILES.store(files, SeqCst);
            // SAFETY: the field is in that mapping.
            status!(rows: AtomicU64).store(unsafe { &raw const (*files).rows } as u64, SeqCst);
        }
        // SAFETY: we have the lock.
        unsafe { FILES.load(SeqCst).as_mut() }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        const SIG_SETMASK: usize = 2;
        if self.is_held {
            PROCESS.live_lock.store(0, SeqCst);
        }
        // SAFETY: that is a mask.
        unsafe {
            sys::call(RT_SIGPROCMASK as usize, [SIG_SETMASK, &raw const self.mask as usize, 0, 8])
        };
    }
}

/// The segment with the orders, for as long as it is mapped.
struct Mapped(&'static Orders);

impl Mapped {
    fn open(word: u64, header: &Header, lease: u64) -> Option<Mapped> {
        const SHM_RDONLY: usize = 0x1000;
        let id = (word as u32).checked_sub(1).filter(|_| lease & LEASE_HOLDER != 0)?;
        // SAFETY: this makes a new mapping of at least a page. One that has the secret is the recorder's.
        let mapped = Mapped(unsafe {
            &*(sys::persist(sys::SHMAT, [id as usize, 0, SHM_RDONLY])? as *const _)
        });
        (mapped.0.secret == header.welcome.secret && mapped.0.lease == lease).then_some(mapped)
    }

    fn files(&self) -> &[Order] {
        // SAFETY: the segment has so many.
        unsafe {
            core::slice::from_raw_parts((&raw const *self.0).add(1).cast(), self.0.files as usize)
        }
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // SAFETY: nothing refers to it any more.
        unsafe { sys::call(sys::SHMDT, [&raw const *self.0 as usize]) };
    }
}

/// For a thread that has come by the trampoline, once the agent has its arena.
pub fn open(slot: *mut EntrySlot, header: &Header) {
    LEASE.store(header.lease.as_ptr() as usize, SeqCst);
    status!(lock: AtomicU64).store(PROCESS.live_lock.as_ptr() as u64, SeqCst);
    // SAFETY: the slot stays for good.
    ORDERS.store(unsafe { &raw mut (*slot).orders }.cast(), SeqCst);
}

fn orders_word() -> u64 {
    // SAFETY: the slot stays for good.
    unsafe { ORDERS.load(SeqCst).as_ref() }.map_or(0, |word| word.load(SeqCst))
}

pub fn forget_orders() {
    status!(orders: AtomicU64).store(u64::MAX, SeqCst);
}

fn was_on() -> bool {
    status!(is_on: AtomicU64).load(SeqCst) != 0
}

pub fn is_on(header: &Header) -> bool {
    header.lease.load(SeqCst) == status!(lease: AtomicU64).load(SeqCst) && was_on()
}

fn is_up_to_date(header: &Header) -> bool {
    header.lease.load(SeqCst) == status!(lease: AtomicU64).load(SeqCst)
        && orders_word() == status!(orders: AtomicU64).load(SeqCst)
}

pub fn loader_state() -> u32 {
    // SAFETY: the recorder found this variable in the loader, which is never unloaded.
    let state = unsafe { (LOADER_STATE.load(Relaxed) as *const AtomicU32).as_ref() };
    state.map_or(RT_CONSISTENT, |state| state.load(SeqCst))
}

pub fn note_lateness() {
    status!(was_late: AtomicU32).store(1, SeqCst);
    if let Some(header) = arena::header() {
        header.has_faulty_arrival.store(1, SeqCst);
    }
}

fn bells() -> impl Iterator<Item = &'static mut Bell> {
    let count = status!(bell_count: AtomicU64).load(SeqCst) as usize;
    // SAFETY: callers have the lock. The recorder writes to them only while their count is 0.
    let all = unsafe { (&raw mut STATUS.bells).as_mut() };
    all.into_iter().flatten().take(count)
}

/// Takes out all the bells, or those in some code that its patches may overlap.
fn remove_bells(areas: &mut Areas, only: Option<Text>) {
    let is_chosen =
        |bell: &Bell| only.is_none_or(|text| bell.text == text && bell.edit.kind == Edit::BELL);
    for bell in bells().filter(|bell| is_chosen(bell)) {
        let placed = Placed::new(bell.text, &bell.edit);
        if areas.have(bell.text, None)
            && placed.read() == placed.new
            && areas.open(bell.text).is_ok()
        {
            placed.exchange(placed.new, placed.old);
        }
    }
}

/// Stubs for a library that has been unloaded since the order are no failure.
fn put_in(files: &mut Files, order: &Order, directory: Option<u64>) -> Result<(), isize> {
    let Files { rows, areas } = files;
    let row = Files::row_for(rows, order.key)?;
    let mut attempt = || {
        let directory = directory.ok_or(sys::ENOMEM)?;
        if row.trailer == 0 {
            row.map(order)?;
        }
        let trailer = row.trailer().ok_or(sys::EINVAL)?;
        let inode = (trailer.is_moved == 0).then_some(trailer.stubs.inode);
        if row.state == Row::PATCHED || areas.lack(trailer.text()) {
            return Ok(());
        } else if !areas.have(trailer.text(), inode) {
            return Err(Row::CHANGED_CODE as isize);
        }
        row.unpatch(areas);
        remove_bells(areas, Some(trailer.text()));
        row.link(LEASE.load(Relaxed) as u64, directory);
        row.patch(areas).inspect_err(|_| row.unpatch(areas))
    };
    let outcome = attempt();
    row.error = outcome.err().unwrap_or(0) as i32;
    outcome
}

/// Takes out the stubs that are not in the orders, and puts in those that are.
#[inline(never)]
fn carry_out(files: &mut Files, orders: Option<&Mapped>, header: &Header, is_new: bool) {
    let wanted = orders.map_or(&[][..], Mapped::files);
    files.areas.read();
    for row in files.rows.iter_mut().take(ROWS_USED.load(SeqCst) as usize) {
        if !wanted.iter().any(|order| order.key == row.key) {
            row.unpatch(&mut files.areas);
            row.key = if row.trailer == 0 { 0 } else { row.key };
        }
    }
    if is_new {
        timing::forget_open_calls();
    }
    if let Some(Mapped(orders)) = orders {
        let directory = timing::open(orders.layout.open_calls as usize)
            .and_then(|()| live_tables::open(orders.layout));
        for order in wanted {
            match put_in(files, order, directory) {
                Ok(()) => {}
                Err(_) if is_new => header.has_faulty_arrival.store(1, SeqCst),
                // The recorder reads the rows only once, and so hears of a plugin's failure in this way.
                Err(error) => header.plugin_error.store(error as u64, SeqCst),
            }
        }
        if is_new {
            header.last_arrival.store(sys::getpid().into(), SeqCst);
        }
        let used = files.rows.iter().take(ROWS_USED.load(SeqCst) as usize);
        used.filter(|row| row.state == Row::PATCHED).for_each(|row| row.start(orders.lease));
    }
    status!(row_count: AtomicU32).store(ROWS_USED.load(SeqCst), SeqCst);
}

fn take_note_of(orders: &Orders) {
    const STATE_AT: u64 = 24;
    let state = if orders.r_debug == 0 { 0 } else { orders.r_debug + STATE_AT };
    LOADER_STATE.store(state as usize, SeqCst);
    status!(bell_count: AtomicU64).store(orders.bell_count.into(), SeqCst);
    bells().zip(&orders.bells).for_each(|(to, from)| *to = *from);
}

/// Brings the process's code into line with the orders. While stubs go in, other threads wait here, and so
/// all begin to count at one moment.
#[inline(never)]
pub fn follow_orders(header: &Header) -> Option<()> {
    if is_up_to_date(header) {
        return Some(());
    }
    let mut lock = Lock::take(header.lease.load(SeqCst) & LEASE_HOLDER != 0)?;
    if is_up_to_date(header) {
        return Some(());
    }
    // The recorder changes these and then looks at the lock, so one of us sees the other.
    let (lease, word) = (header.lease.load(SeqCst), orders_word());
    let orders = Mapped::open(word, header, lease);
    orders.iter().for_each(|orders| take_note_of(orders.0));
    let is_held = orders.is_some() && word & ON_HOLD != 0;
    let orders = orders.filter(|_| !is_held);
    // From here on, a thread that begins to unload a library waits for our lock.
    if loader_state() == RT_DELETE || IS_UNLOADING.load(SeqCst) {
        note_lateness();
        return None;
    }
    let is_new = !is_on(header);
    if !is_held || is_new && was_on() {
        let files = lock.files()?;
        carry_out(files, orders.as_ref(), header, is_new);
        if !is_held {
            remove_bells(&mut files.areas, None);
        }
        files.areas.close();
        status!(is_on: AtomicU64).store(orders.is_some().into(), SeqCst);
    }
    fence(SeqCst);
    status!(orders: AtomicU64).store(word, SeqCst);
    status!(lease: AtomicU64).store(lease, SeqCst);
    Some(())
}

/// For a thread that a bell has brought here. `result` may be that of the system call in which it slept.
pub fn on_bell(result: isize) -> Option<()> {
    let header = arena::header()?;
    // The signal's handler has run already.
    if result == -sys::EINTR && !is_on(header) {
        note_lateness();
    }
    follow_orders(header)
}

/// For a stub that has found no table, or a new lease. Returns whether it is worth trying again.
pub extern "C" fn prepare() -> bool {
    arena::header().is_some_and(|header| {
        follow_orders(header).is_some() && is_on(header) && live_tables::give().is_some()
    })
}

//! Keeping up with the plugins of a running process that has stubs.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use crate::abi::Header;
use crate::live::{self, IS_UNLOADING, Lock, RT_CONSISTENT, RT_DELETE};
use crate::live_files::ROWS_USED;
use crate::{arena, sys};

const FUTEX: usize = 202;
const ETIMEDOUT: u64 = 110;
const PAUSE_NS: usize = 10_000_000;
/// How many pauses we wait: for a recorder that shows no sign of life, and for one that is at work.
const SILENT_PAUSES: u32 = 20;
const MOST_PAUSES: u32 = 2000;

/// Waits for a moment, or until the word no longer has this value.
fn pause(word: &AtomicU32, value: u32) {
    const FUTEX_WAIT: usize = 0;
    let time = [0, PAUSE_NS];
    // SAFETY: the kernel only reads the word and the `timespec`.
    unsafe {
        sys::call(
            FUTEX,
            [word.as_ptr() as usize, FUTEX_WAIT, value as usize, &raw const time as usize],
        )
    };
}

fn wake_recorder(header: &Header) {
    const FUTEX_WAKE: usize = 1;
    header.questions.fetch_add(1, SeqCst);
    // SAFETY: the kernel touches no memory.
    unsafe { sys::call(FUTEX, [header.questions.as_ptr() as usize, FUTEX_WAKE, 1]) };
}

/// Waits for the recorder to give orders for the new libraries.
fn ask(header: &Header) {
    /// One more than the pulse of a recorder that has kept us waiting in vain.
    static GIVEN_UP_AT: AtomicU64 = AtomicU64::new(0);
    let (pid, mut place) = (sys::getpid(), None);
    let (mut pulse, mut silence) = (header.pulse.load(SeqCst), 0);
    if GIVEN_UP_AT.load(Relaxed) == u64::from(pulse) + 1 {
        header.plugin_error.store(ETIMEDOUT, SeqCst);
        return wake_recorder(header);
    }
    for _ in 0..MOST_PAUSES {
        if place.is_none() {
            let is_taken =
                |asker: &&AtomicU32| asker.compare_exchange(0, pid, SeqCst, SeqCst).is_ok();
            place = header.askers.iter().find(is_taken);
            wake_recorder(header);
        }
        match place {
            Some(asker) => pause(asker, pid),
            None => sys::sleep_a_millisecond(),
        }
        if place.is_some_and(|asker| asker.load(SeqCst) != pid) || !live::is_on(header) {
            return;
        }
        let before = core::mem::replace(&mut pulse, header.pulse.load(SeqCst));
        silence = if pulse == before { silence + 1 } else { 0 };
        if silence == SILENT_PAUSES {
            break;
        }
    }
    GIVEN_UP_AT.store(u64::from(pulse) + 1, Relaxed);
    header.plugin_error.store(ETIMEDOUT, SeqCst);
    place.map(|asker| asker.compare_exchange(pid, 0, SeqCst, SeqCst));
}

/// A plugin that is loaded again at its old address gets the same orders, which then need carrying out again.
static HAS_FORGOTTEN: AtomicBool = AtomicBool::new(false);

fn forget_unloaded() -> Option<()> {
    let mut lock = Lock::take(true)?;
    let files = lock.files()?;
    files.areas.read();
    for row in files.rows.iter_mut().take(ROWS_USED.load(SeqCst) as usize) {
        if row.trailer().is_some_and(|trailer| files.areas.lack(trailer.text())) {
            row.unmap();
            HAS_FORGOTTEN.store(true, SeqCst);
        }
    }
    Some(())
}

/// The loader is about to add or remove libraries, or has done so. None of a new one's code has run yet.
#[inline(never)]
pub fn on_event() {
    static LAST_STATE: AtomicU32 = AtomicU32::new(RT_CONSISTENT);
    let Some(header) = arena::header().filter(|header| header.lease.load(SeqCst) != 0) else {
        return;
    };
    let state = live::loader_state();
    let last_state = LAST_STATE.swap(state, Relaxed);
    if state == RT_DELETE {
        IS_UNLOADING.store(true, SeqCst);
        // Another thread may be patching the library.
        drop(Lock::take(true));
        return;
    }
    if IS_UNLOADING.load(SeqCst) {
        forget_unloaded();
        IS_UNLOADING.store(false, SeqCst);
    } else {
        live::follow_orders(header);
        // Before glibc 2.35, the state that we see may never change.
        if live::is_on(header) && (state == RT_CONSISTENT || state == last_state) {
            ask(header);
            if HAS_FORGOTTEN.swap(false, SeqCst) {
                live::forget_orders();
            }
        }
    }
    live::follow_orders(header);
}

//! Leaving samples and news for the recorder, from any thread and without waiting.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use crate::sample_abi::{BEING_WRITTEN, FREE, Head, Kind, Layout, News, Obstacle, READY};
use crate::sys::{self, Fd};

static BASE: AtomicUsize = AtomicUsize::new(0);
/// A copy, since a stray write to the shared one must not lead us out of bounds.
static CELLS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// Maps the recorder's file, which has this length.
pub fn open(file: &Fd, bytes: usize) -> Option<()> {
    BASE.store(sys::share(file, bytes).ok()?, Release);
    for (ours, theirs) in CELLS.iter().zip(&head()?.cells) {
        ours.store(theirs.load(Relaxed) as usize, Relaxed);
    }
    Some(())
}

/// `None` unless the program is sampled by timers, or has been.
pub fn head() -> Option<&'static Head> {
    // SAFETY: the outbox begins with its head, and is never unmapped.
    unsafe { (BASE.load(Acquire) as *const Head).as_ref() }
}

pub fn report(obstacle: Obstacle) {
    if let Some(head) = head() {
        head.obstacles.fetch_or(1 << obstacle as u32, Relaxed);
    }
}

fn layout() -> Layout {
    Layout { cells: CELLS.each_ref().map(|cells| cells.load(Relaxed)) }
}

/// A cell that this thread owns.
#[derive(Clone, Copy)]
pub struct Cell {
    pub kind: Kind,
    pub index: usize,
}

impl Cell {
    pub fn claim(kind: Kind) -> Option<Cell> {
        let head = head()?;
        for index in 0..layout().cells[kind as usize] {
            let cell = Cell { kind, index };
            if cell.state().load(Relaxed) == FREE
                && cell.state().compare_exchange(FREE, BEING_WRITTEN, AcqRel, Relaxed).is_ok()
            {
                head.used[kind as usize].fetch_max(index as u64 + 1, Relaxed);
                return Some(cell);
            }
        }
        head.lost[kind as usize].fetch_add(1, Relaxed);
        None
    }

    fn state(self) -> &'static AtomicU64 {
        // SAFETY: the layout has a word there.
        unsafe { &*((BASE.load(Relaxed) + layout().state(self.kind, self.index)) as *const _) }
    }

    pub fn address(self) -> usize {
        BASE.load(Relaxed) + layout().cell(self.kind, self.index)
    }

    pub fn send(self) {
        self.state().store(READY, Release);
    }
}

pub fn send(news: News) {
    if let Some(cell) = Cell::claim(Kind::News) {
        // SAFETY: the cell is ours, and has room for it.
        unsafe { (cell.address() as *mut News).write(news) };
        cell.send();
    }
}

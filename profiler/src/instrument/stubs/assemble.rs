//! Laying pieces out in a file of stubs, with the table of what each instruction stands for.
//!
//! A single unwind rule reads that table, and makes a stub look as if it had been called from the program's
//! own instruction. So backtraces, exceptions and cancellation work from a signal in a stub. Our own unwinder
//! reads the same table.

use std::mem::offset_of;
use std::sync::LazyLock;

use super::piece::{Origin, Piece, Pushed, Target};
use super::plan::Column;
use crate::instrument::abi::{GRANULE, Origins, PAGE};
use crate::instrument::agent::symbols;
use crate::instrument::live_abi::{LINE, Links};
use crate::x86::{BREAKPOINT, Link, Memory, Writer};

/// A large file has half a million of these, which differ only in their counter.
static INCREMENT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut writer = Writer::<Target>::default();
    writer.increment(Memory::Thread(0));
    writer.bytes
});

/// Each list of offsets is in order.
#[derive(Default)]
pub struct Assembly {
    pub code: Column<u8>,
    pub origins: Column<Origins>,
    /// Where the distances to the program are, which depend on where the stubs go.
    pub distances: Column<u32>,
    /// Those of them that are a copied jump's, with the end of that jump.
    pub copied_jumps: Column<[u32; 2]>,
    /// Where each counter's offset from `%gs` is. It has the offset from this file's first counter.
    pub counters: Column<u32>,
    /// The same for the timers. Each has the offset from the first timer.
    pub timers: Column<u32>,
    /// It is for a running process.
    pub is_live: bool,
}

/// The stubs of a running process are the same in all its forks, and read-only. So they have the addresses of the
/// agent's routines in the page before them, and not at this offset in their head.
fn link_for(word: u64) -> u64 {
    let links = [
        (symbols::HEAD_START_TIMER_AT, offset_of!(Links, start_timer)),
        (symbols::HEAD_STOP_TIMER_AT, offset_of!(Links, stop_timer)),
        (symbols::HEAD_STOP_TIMER_ELSEWHERE_AT, offset_of!(Links, stop_timer_elsewhere)),
        (symbols::HEAD_ESCAPE_AT, offset_of!(Links, escape)),
    ];
    let found =
        links.into_iter().find(|(label, _)| label.offset_in(symbols::STUB_HEAD) == word + 8);
    let (_, link) = found.expect("those stubs call no other routine");
    (link as u64).wrapping_sub(PAGE as u64)
}

impl Assembly {
    pub fn new() -> Assembly {
        Assembly { code: symbols::STUB_HEAD.bytes().into(), ..Assembly::default() }
    }

    pub fn live() -> Assembly {
        Assembly { is_live: true, ..Assembly::new() }
    }

    /// Ends a stub, and returns the offset of the next.
    pub fn begin(&mut self) -> u32 {
        self.begin_at(self.code.len().next_multiple_of(GRANULE))
    }

    /// The same before a stub that counts, and has so many bytes besides. It takes a cycle longer if it lies across two
    /// lines of the cache.
    pub fn begin_counting(&mut self, bytes: usize) -> u32 {
        let (start, bytes) = (self.code.len().next_multiple_of(GRANULE), INCREMENT.len() + bytes);
        let next_line = start.next_multiple_of(LINE as usize);
        let is_spared = start + bytes > next_line && bytes <= LINE as usize && !self.is_live;
        self.begin_at(if is_spared { next_line } else { start })
    }

    fn begin_at(&mut self, end: usize) -> u32 {
        self.code.to_mut().resize(end, BREAKPOINT);
        self.origins.to_mut().resize(end / GRANULE, Origins::default());
        self.code.len() as u32
    }

    /// Has the instruction at this offset, and all that follows it in its granule, stand for `origin`.
    fn describe(&mut self, offset: usize, origin: Origin) {
        let (index, byte) = (offset / GRANULE, offset % GRANULE);
        // The end of an earlier instruction may be all that the granule has had. A return address
        // is looked up by that, so it is described too.
        let from = if index >= self.origins.len() { 0 } else { byte };
        if index >= self.origins.len() {
            let first = origin.address as u32;
            self.origins.to_mut().resize(index + 1, Origins { first, ..Origins::default() });
        }
        let granule = &mut self.origins.to_mut()[index];
        let distance = origin.address - granule.first_address();
        let Origins { first, pushed, counting, distances } = granule;
        *first |= Origins::PAST_RED_ZONE * u32::from(origin.pushed == Pushed::RedZone);
        debug_assert!(distance < 16, "a copy is never shorter than its original");
        let (bits, nibbles) = (u16::MAX << from, u64::MAX << (4 * from));
        *pushed = *pushed & !bits | (bits * u16::from(origin.pushed != Pushed::Nothing));
        *counting = *counting & !bits | (bits * u16::from(origin.is_counting));
        // No thread may be sent to that end of an instruction.
        *counting |= bits & !(u16::MAX << byte);
        *distances = *distances & !nibbles | (0x1111_1111_1111_1111 * distance) & nibbles;
    }

    pub fn add(&mut self, piece: &Piece) {
        let start = self.code.len();
        self.code.to_mut().extend(&piece.code.bytes);
        piece.origins.iter().for_each(|&(at, origin)| self.describe(start + at, origin));
        self.timers.to_mut().extend(piece.timers.iter().map(|at| (start + at) as u32));
        for &Link { at, end, target } in &piece.code.links {
            let to = match target {
                Target::Text(to) | Target::Site { to, .. } => {
                    self.distances.to_mut().push((start + at) as u32);
                    to
                }
                Target::Routine(word) if self.is_live => link_for(word),
                Target::Stubs(to) | Target::Routine(to) => to,
                Target::Local(to) => start as u64 + to,
            };
            if let Target::Site { end: site, .. } = target {
                self.copied_jumps.to_mut().push([(start + at) as u32, site as u32]);
            }
            let distance = to.wrapping_sub((start + end) as u64) as u32;
            self.code.to_mut()[start + at..][..4].copy_from_slice(&distance.to_le_bytes());
        }
    }

    /// Pads the code so that it runs on into the next granule.
    pub fn run_on(&mut self, origin: u64) {
        const NOP: u8 = 0x90;
        while !self.code.len().is_multiple_of(GRANULE) {
            self.describe(self.code.len(), Origin::at(origin));
            self.code.to_mut().push(NOP);
        }
    }

    /// Adds one to the next counter, and goes on with the body of the function that begins here.
    pub fn count(&mut self, function: u64, body: &Piece) {
        let at = if self.is_live {
            let (start, piece) = (self.code.len(), Piece::count_in_table(function));
            self.add(&piece);
            start + piece.origins.last().map_or(0, |&(last, _)| last) - 4
        } else {
            self.describe(self.code.len(), Origin::at(function).counting());
            self.code.to_mut().extend(&*INCREMENT);
            self.code.len() - 4
        };
        self.code.to_mut()[at..][..4]
            .copy_from_slice(&(8 * self.counters.len() as u32).to_le_bytes());
        self.counters.to_mut().push(at as u32);
        // A sample shows the instruction after the one that took the time.
        let next = self.code.len();
        self.add(body);
        self.origins.to_mut()[next / GRANULE].counting |= 1 << (next % GRANULE);
    }

    pub fn origin(&self, offset: usize) -> Option<Origin> {
        let origins = self.origins.get(offset / GRANULE).filter(|origins| origins.first != 0)?;
        let byte = offset % GRANULE;
        let pushed = match origins.pushed_bytes(byte) {
            0 => Pushed::Nothing,
            8 => Pushed::Word,
            _ => Pushed::RedZone,
        };
        Some(Origin {
            address: origins.address(byte),
            pushed,
            is_counting: origins.is_counting(byte),
        })
    }
}

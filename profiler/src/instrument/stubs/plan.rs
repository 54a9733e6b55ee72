//! All the stubs of one file, and the patches that lead to them.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};

use super::assemble::Assembly;
use super::births::{self, Birth};
use super::copies::{self, Ledger, Order};
use super::opening::Refusal;
use super::piece::Piece;
use super::planner::Planner;
use super::survey::Text;
use super::timers::{Timed, TimedCalls, Timer};
use crate::elf::Image;
use crate::instrument::{abi, thunks};
use crate::x86::{JUMP, JUMP_BYTES, SYSCALL};

/// Which of a file's functions are to be counted.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    None,
    WithMcount,
    All,
}

#[derive(Clone, Copy, PartialEq, CheckedBitPattern, NoUninit)]
#[repr(u8)]
pub enum Purpose {
    Birth,
    Entry,
    /// A call or a jump that has a counter of its own.
    Site,
    /// In a running process: it leads to the end of a timed call.
    End,
}

/// An instruction that is to lead to a stub.
#[derive(Clone, Copy, CheckedBitPattern, NoUninit)]
#[repr(C)]
pub struct Patch {
    pub purpose: Purpose,
    opcode_length: u8,
    opcode: [u8; 2],
    pub end: u32,
    pub stub: u32,
}

impl Patch {
    /// What comes before the distance, if that changes too.
    pub fn opcode(&self) -> &[u8] {
        &self.opcode[..self.opcode_length.into()]
    }

    pub fn start(&self) -> u32 {
        self.end - 4 - u32::from(self.opcode_length)
    }
}

/// A call or a jump that a stub counts.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Site {
    /// The end of its instruction.
    pub end: u32,
    pub callee: u32,
    pub stub: u32,
}

/// Whether a function that does not call mcount is counted.
#[derive(Clone, Copy)]
pub struct Verdict {
    pub start: u64,
    pub refusal: Option<Refusal>,
}

/// A list that is made here, or mapped from the cache.
pub type Column<T> = Cow<'static, [T]>;

#[derive(Default)]
pub struct Plan {
    pub assembly: Assembly,
    /// In order of address, once it is finished.
    pub patches: Column<Patch>,
    /// In order of address, which is that of their counters.
    pub sites: Column<Site>,
    /// The code that stubs have copies of. If that is not as the file has it, a breakpoint would be passed by.
    /// It is in order of both its starts and its ends, once it is finished.
    pub copied: Vec<Range<u32>>,
    /// In order of address.
    pub verdicts: Vec<Verdict>,
    /// How many functions have a stub at their opening.
    pub entries: usize,
    /// In order of address, which is their order before the counters of the sites.
    pub timers: Vec<Timer>,
    /// Short jumps, each to a patch in the same page. In a running process, they are in order, and it is a spare.
    pub hops: Vec<(u32, [u8; 2])>,
    /// If its functions are copied whole. It then has no sites, timers or hops.
    pub ledger: Option<Ledger>,
    /// Its file makes threads or processes, which come to the agent by stubs or by thunks.
    pub has_births: bool,
    /// Why none of its code can be patched. Other files of its process may still have stubs.
    pub obstacle: Option<String>,
}

trait Counting: FnOnce(Text, &[Birth], &mut Plan) -> Result<()> {}
impl<F: FnOnce(Text, &[Birth], &mut Plan) -> Result<()>> Counting for F {}

impl Plan {
    /// Fails if the process of this file can't have any stubs.
    pub fn of(image: &Image, wanted: Wanted) -> Result<Plan> {
        Plan::timing(image, wanted, &Timed::default())
    }

    /// The same, where some functions are timed, and so counted.
    pub fn timing(image: &Image, wanted: Wanted, timed: &Timed) -> Result<Plan> {
        let timers = timed
            .starts
            .iter()
            .map(|&start| Timer { start, timed_calls: TimedCalls::None })
            .collect();
        Plan { timers, ..Plan::default() }.made_by(image, wanted, |text, births, plan| {
            Planner::new(text, births, timed)?.plan(wanted, plan);
            Ok(())
        })
    }

    /// One that copies all its functions.
    pub fn copying(image: &Image, order: &Order) -> Result<Plan> {
        Plan::default().made_by(image, Wanted::All, |text, births, plan| {
            copies::plan(text, births, order, plan)
        })
    }

    /// `count` adds all but the births, if the file can be patched.
    fn made_by(self, image: &Image, wanted: Wanted, count: impl Counting) -> Result<Plan> {
        ensure!(!image.defines_counter, "it has an mcount of its own");
        if let Some(how) = image.meddling {
            bail!(how);
        }
        tracing::debug!(file = image.path, "making the plan");
        let mut plan = Plan { assembly: Assembly::new(), ..self };
        let filled = image.with_bytes(|file| plan.fill(image, file, wanted, count));
        filled.context("it has changed, or can't be read")??;
        plan.finish();
        plan.copied.dedup_by(|later, earlier| later.end <= earlier.end);
        Ok(plan)
    }

    /// Ends the last stub, and sorts the lists that are searched.
    pub(super) fn finish(&mut self) {
        self.assembly.begin();
        self.patches.to_mut().sort_by_key(|patch| patch.end);
        self.hops.sort_unstable();
        self.copied.sort_by_key(|code| code.start);
    }

    fn fill(
        &mut self,
        image: &Image,
        file: &[u8],
        wanted: Wanted,
        count: impl Counting,
    ) -> Result<()> {
        let text = match Text::of(image, file) {
            Ok(text) => text,
            Err(why) => {
                self.obstacle = Some(why.to_string());
                return Ok(());
            }
        };
        let births = births::find(text)?;
        self.has_births = !births.is_empty() || thunks::sites(image).next().is_some();
        if let Err(why) = Plan::check(text) {
            ensure!(
                !self.has_births,
                "it makes threads or processes, and its code can't be patched"
            );
            self.obstacle = Some(why.to_string());
            return Ok(());
        }
        for birth in &births {
            self.add_birth(text, birth);
        }
        if wanted == Wanted::All && !image.instrumented && image.has_no_known_functions() {
            self.obstacle =
                Some("neither symbols nor unwind tables say where its functions are".into());
            return Ok(());
        }
        if wanted != Wanted::None {
            count(text, &births, self)?;
        }
        Ok(())
    }

    fn add_birth(&mut self, text: Text, birth: &Birth) {
        let Range { start, end } = birth.addresses;
        let stub = self.assembly.begin();
        for (index, piece) in Piece::birth(text, birth).iter().enumerate() {
            // The moved instructions run on into the first comparison. The later pieces are jumped to.
            if index == 1 {
                self.assembly.run_on(end - SYSCALL.len() as u64);
            }
            self.assembly.begin();
            self.assembly.add(piece);
        }
        self.patch(Purpose::Birth, &[JUMP], start + JUMP_BYTES, stub);
    }

    pub(super) fn check(text: Text) -> Result<()> {
        ensure!(!text.image.is_go, "it is written in Go, whose runtime walks its own stacks");
        ensure!(
            !text.code.writable && !text.image.has_text_relocations,
            "its code is written to as it runs or loads"
        );
        Ok(())
    }

    /// A later patch of an instruction takes the place of an earlier one.
    pub(super) fn patch(&mut self, purpose: Purpose, bytes: &[u8], end: u64, stub: u32) {
        let (mut opcode, opcode_length) = ([0; 2], bytes.len() as u8);
        opcode[..bytes.len()].copy_from_slice(bytes);
        self.patches.to_mut().push(Patch { purpose, opcode_length, opcode, end: end as u32, stub });
    }

    /// How many words it needs in each thread's table.
    pub fn counters(&self) -> usize {
        self.timer_words() + self.sites.len() + self.ledger.as_ref().map_or(0, Ledger::words)
    }

    pub fn timer_words(&self) -> usize {
        self.timers.len() * size_of::<abi::Timer>() / 8
    }

    /// Whether it counts or times any function.
    pub fn measures_any(&self) -> bool {
        self.verdicts.iter().any(|verdict| verdict.refusal.is_none())
            || self.timers.iter().any(|timer| timer.timed_calls != TimedCalls::None)
    }

    pub fn has(&self, purpose: Purpose) -> bool {
        self.patches.iter().any(|patch| patch.purpose == purpose)
    }

    /// Whether it counts the function that begins here, although that does not call mcount.
    pub fn counts(&self, start: u64) -> bool {
        self.verdicts
            .binary_search_by_key(&start, |verdict| verdict.start)
            .is_ok_and(|at| self.verdicts[at].refusal.is_none())
    }
}

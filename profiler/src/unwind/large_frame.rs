//! Finding the callers of a function whose frame is larger than a sample's copy of the stack.
//!
//! The copy tells where that frame ends. What lies beyond is read from the running thread, a moment
//! before or after the sample. Such a reading counts only if each of its return addresses follows a
//! call that can lead to the function before, all the way to the start of the stack.

use gimli::CfaRule;
use rustc_hash::FxHashMap;

use super::Unwinder;
use super::frame::{BP, Frame, IP, Registers, SP};
use super::step::Role;
use crate::elf::Reachability;
use crate::profile::{ElfAddr, RuntimeAddr};
use crate::target::space::{Place, Space};
use crate::target::stack_watch::StackReading;

/// A stack of smaller frames is only deep, and has changed by the time that it is read.
const LARGE_BYTES: u64 = 1024;
/// A function saves its caller's registers within this distance of its frame's end.
const SAVED_BYTES: u64 = 256;
/// How many readings one sample may go through.
const MOST_WALKS: usize = 24;
const MOST_FRAMES: usize = 512;
const MOST_REMEMBERED: usize = 1024;

/// Where the rest of one thread's stack comes from.
pub struct Beyond<'a> {
    pub tid: u32,
    /// Readings from an address up, the likeliest first.
    pub readings: &'a dyn Fn(u64) -> Vec<StackReading>,
}

/// A frame whose caller is wanted.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub registers: Registers,
    pub address: RuntimeAddr,
}

/// How well a call suits as the one that a function with a large frame returns to.
enum Fit {
    None,
    /// It is in another file and goes through a pointer, as many in libc do that call nothing of the program's.
    Poor,
    Good,
}

#[derive(Default)]
pub(super) struct LargeFrames {
    /// The last sound reading, with the functions in it, by thread, address and function.
    sound: FxHashMap<(u32, u64, Place), (StackReading, Vec<Place>)>,
    /// By function: whether a call can reach it that does not name it.
    pointed_at: FxHashMap<Place, bool>,
    /// A function that has just been found with other callers than before, at the same depth.
    pub in_doubt: Option<Box<str>>,
}

/// The start of the function that an address is in.
fn function_at(space: &Space, address: RuntimeAddr) -> Option<Place> {
    let mapping = space.at(address)?;
    let place = mapping.place(address);
    let start = mapping.code.cfi().function_at(place.address.0)?.addresses.start;
    Some(Place { address: ElfAddr(start), ..place })
}

impl Unwinder {
    /// The return addresses beyond a large frame. `mean_bytes` is the mean size of the frames within it.
    pub(super) fn beyond_large_frame(
        &mut self,
        cut: Cut,
        mean_bytes: u64,
        space: &Space,
        beyond: &Beyond,
    ) -> Option<Vec<u64>> {
        let (end, mut walks) = (self.frame_end(cut, space)?, MOST_WALKS);
        let own_bytes = end.checked_sub(cut.registers[SP]?)?;
        let is_large = own_bytes.max(mean_bytes) >= LARGE_BYTES;
        if is_large { self.read_on(cut, space, beyond, &mut walks) } else { None }
    }

    fn frame_end(&mut self, cut: Cut, space: &Space) -> Option<u64> {
        let site = self.site(space.at(cut.address)?, cut.address, false);
        match self.step(site).rule.as_ref()?.frame {
            CfaRule::RegisterAndOffset { register, offset } => cut
                .registers
                .get(usize::from(register.0))?
                .and_then(|base| base.checked_add_signed(offset)),
            // gcc's functions that realign the stack save all that the caller needs below their frame pointer.
            CfaRule::Expression(_) => cut.registers[BP]?.checked_add(16),
        }
    }

    fn read_on(
        &mut self,
        cut: Cut,
        space: &Space,
        beyond: &Beyond,
        walks: &mut usize,
    ) -> Option<Vec<u64>> {
        let start = self.frame_end(cut, space)?.checked_sub(SAVED_BYTES)?;
        let key = (beyond.tid, start, function_at(space, cut.address)?);
        let last = self.large_frames.sound.get(&key).map(|(reading, _)| reading.clone());
        let mut best = None;
        for reading in (beyond.readings)(start).into_iter().chain(last) {
            let Some(left) = walks.checked_sub(1) else { break };
            *walks = left;
            let frame = Frame { registers: cut.registers, stack: &reading, stack_start: start };
            let Some(returns) = self.walk(frame, cut.address, space, beyond, walks) else {
                continue;
            };
            match self.fit(RuntimeAddr(returns.first()? - 1), cut.address, space)? {
                Fit::Good => {
                    best = Some((reading, returns));
                    break;
                }
                Fit::Poor => best = best.or(Some((reading, returns))),
                Fit::None => {}
            }
        }
        let (reading, returns) = best?;
        let functions =
            returns.iter().filter_map(|&address| function_at(space, RuntimeAddr(address - 1)));
        let (functions, known) = (Vec::from_iter(functions), &mut self.large_frames);
        if known.sound.get(&key).is_some_and(|(_, before)| *before != functions) {
            let symbol = space.at(cut.address)?.code.function_at(key.2.address);
            known.in_doubt = symbol.map(|symbol| symbol.name);
        }
        if known.sound.len() >= MOST_REMEMBERED {
            *known = LargeFrames { in_doubt: known.in_doubt.take(), ..LargeFrames::default() };
        }
        known.sound.insert(key, (reading, functions));
        Some(returns)
    }

    /// Between the function's calls, its return address gives way to those of whatever else runs at
    /// that depth. So the first call of a reading gets a closer look than the others.
    fn fit(&mut self, call: RuntimeAddr, callee: RuntimeAddr, space: &Space) -> Option<Fit> {
        if self.reachability_between(call, callee, space)? == Reachability::Reachable {
            return Some(Fit::Good);
        }
        let (code, function) = (&space.at(callee)?.code, function_at(space, callee)?);
        let pointed_at = self.large_frames.pointed_at.entry(function);
        let may_be_pointed_at =
            *pointed_at.or_insert_with(|| code.may_be_pointed_at(function.address));
        if !may_be_pointed_at {
            return Some(Fit::None);
        }
        Some(if space.at(call)?.code == *code { Fit::Good } else { Fit::Poor })
    }

    fn walk(
        &mut self,
        mut frame: Frame,
        mut address: RuntimeAddr,
        space: &Space,
        beyond: &Beyond,
        walks: &mut usize,
    ) -> Option<Vec<u64>> {
        let (mut returns, mut has_root) = (Vec::new(), false);
        while returns.len() < MOST_FRAMES {
            let mapping = space.at(address)?;
            let site = self.site(mapping, address, !returns.is_empty());
            let step = self.step(site);
            has_root |= step.role == Role::Root;
            if step.is_outermost() || self.starts_context(site) {
                return Some(returns);
            }
            let caller = match &step.rule {
                Some(rule) => frame.caller_by_rule(&mapping.code, rule)?,
                None => frame.caller_by_exit(step.exits(site).sure.as_ref()?)?,
            };
            let Some(next) = caller[IP] else {
                // The reading has ended too.
                let cut = Some(Cut { registers: frame.registers, address })
                    .filter(|_| !returns.is_empty());
                let rest = cut.and_then(|cut| self.read_on(cut, space, beyond, walks));
                return rest.or(has_root.then(Vec::new)).map(|rest| [returns, rest].concat());
            };
            let call = RuntimeAddr(next.checked_sub(1)?);
            self.reachability_between(call, address, space)
                .filter(|&found| found != Reachability::Unreachable)?;
            returns.push(next);
            (frame.registers, address) = (caller, call);
        }
        None
    }

    /// `call` is the last byte of what may be a call.
    fn reachability_between(
        &mut self,
        call: RuntimeAddr,
        callee: RuntimeAddr,
        space: &Space,
    ) -> Option<Reachability> {
        let call = self.site(space.at(call)?, call, true);
        let callee = self.site(space.at(callee)?, callee, false);
        Some(self.reachability(call, callee))
    }
}

//! Finding a frame's caller, by the best evidence that gives one which can be right.
//!
//! The rule in `.eh_frame`, or else in `.debug_frame`, counts if the return address follows a call. The
//! function's code counts if that call can also lead to the function: it is indirect, or the jumps from its
//! target get there. A guess from the code, and then the frame pointer, must pass the same check, and if the
//! call is indirect, no other word on the way may be a return address that fits. Generated code can't be
//! read, so its frame pointer is trusted if the call can lead there.

use std::cmp::Reverse;

use super::Unwinder;
use super::frame::{BP, Frame, IP, Registers, SP};
use super::step::{Role, Site};
use crate::elf::{Call, Reachability};
use crate::profile::RuntimeAddr;
use crate::target::files::ANONYMOUS;
use crate::target::space::{Place, Space};

#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub registers: Registers,
    pub site: Site<'a>,
}

/// Why a frame has no caller.
#[derive(Clone, Copy, PartialEq)]
pub enum Failure {
    /// The way to it is known, and leads out of the copy of the stack.
    OutOfCopy,
    NoEvidence,
}

/// Unless it is told otherwise, Java compiles a method to save the frame pointer below its return address, and not to
/// set it. Such a pair of words below the frame pointer shows that this belongs to a frame further out.
fn passes_over_java(frame: &Frame, callee: Site, space: &Space) -> bool {
    let (Some(bottom), Some(base)) = (frame.registers[SP], frame.registers[BP]) else {
        return false;
    };
    let is_generated =
        |word| space.at(RuntimeAddr(word)).is_some_and(|mapping| mapping.code.path == ANONYMOUS);
    let is_pair = |slot: u64| {
        frame.word(slot) == Some(base) && frame.word(slot + 8).is_some_and(is_generated)
    };
    let end = base.min(frame.stack_start.saturating_add(frame.stack.len() as u64));
    callee.is_generated()
        && (bottom..end).step_by(8).any(is_pair)
        && space.mappings().any(|mapping| mapping.code.name() == "libjvm.so")
}

impl Unwinder {
    pub(super) fn caller<'a>(
        &mut self,
        frame: &Frame,
        callee: Site,
        space: &'a Space,
    ) -> Result<Caller<'a>, Failure> {
        let step = self.step(callee);
        if step.is_bare {
            let registers = frame.caller_above(0).ok_or(Failure::NoEvidence)?;
            return self.locate(registers, true, space)?.ok_or(Failure::NoEvidence);
        }
        if step.role == Role::Switch && callee.is_call {
            // The frame pointer leads to the other stack, which the kernel's walk can reach.
            return self.by_frame_pointer(frame, callee, space).or(Err(Failure::OutOfCopy));
        }
        if let Some(caller) = self.by_tables(frame, callee, space)? {
            return Ok(caller);
        }
        if let Some(caller) = self.by_code(frame, callee, space)? {
            return Ok(caller);
        }
        if let Some(caller) = self.by_search_in_plt(frame, callee, space) {
            return Ok(caller);
        }
        self.by_frame_pointer(frame, callee, space)
    }

    /// `None` if the registers lead to no code.
    pub(super) fn locate<'a>(
        &mut self,
        registers: Registers,
        is_call: bool,
        space: &'a Space,
    ) -> Result<Option<Caller<'a>>, Failure> {
        let next = registers[IP].ok_or(Failure::OutOfCopy)?;
        let address = RuntimeAddr(next.wrapping_sub(u64::from(is_call)));
        let Some(mapping) = space.at(address) else {
            self.has_left_known_code = true;
            return Ok(None);
        };
        Ok(Some(Caller { registers, site: self.site(mapping, address, is_call) }))
    }

    /// Tables are seldom wrong, and calls go on through more jumps than can be followed. So any call
    /// before the return address will do here.
    fn by_tables<'a>(
        &mut self,
        frame: &Frame,
        callee: Site,
        space: &'a Space,
    ) -> Result<Option<Caller<'a>>, Failure> {
        let step = self.step(callee);
        let Some(rule) = &step.rule else { return Ok(None) };
        let Some(registers) = frame.caller_by_rule(&callee.mapping.code, rule) else {
            return self.by_copy_of_red_zone(frame, callee, space);
        };
        if (registers[SP], registers[IP]) == (frame.registers[SP], frame.registers[IP]) {
            return Ok(None);
        }
        // A return address is past its call, but a signal returns to where it struck.
        let (is_call, is_ours) = (!rule.is_signal_return, step.is_ours());
        let caller = self.locate(registers, is_call, space)?;
        Ok(caller.filter(|caller| !is_call || is_ours || self.may_be_return(caller.site)))
    }

    /// OpenSSL's SHA-2 keeps its first stack pointer in the red zone, which samples lack, and also in its
    /// frame. So each word that points up the stack is tried, and just one must lead to a call of the function.
    fn by_copy_of_red_zone<'a>(
        &mut self,
        frame: &Frame,
        callee: Site,
        space: &'a Space,
    ) -> Result<Option<Caller<'a>>, Failure> {
        const MOST_BYTES: u64 = 4096;
        let suppose = |unwinder: &Unwinder, word| {
            let rule = unwinder.step(callee).rule.as_ref()?;
            frame.caller_supposing(&callee.mapping.code, rule, Some(word))
        };
        suppose(self, frame.stack_start).ok_or(Failure::OutOfCopy)?;
        let mut found: Option<Caller> = None;
        for slot in (frame.stack_start..frame.stack_start.saturating_add(MOST_BYTES)).step_by(8) {
            if let Some(word) = frame.word(slot)
                && word > slot
                && frame.word(word).is_some()
                && let Some(registers) = suppose(self, word)
                && let Some(site) = registers[IP].and_then(|word| self.as_return(word, space))
                && self.reachability(site, callee) == Reachability::Reachable
            {
                if found.is_some_and(|other| other.registers[SP] != registers[SP]) {
                    return Ok(None);
                }
                found = Some(Caller { registers, site });
            }
        }
        Ok(found)
    }

    /// Where a word would return to, if it is an address of code.
    pub(super) fn as_return<'a>(&mut self, word: u64, space: &'a Space) -> Option<Site<'a>> {
        let address = RuntimeAddr(word.wrapping_sub(1));
        Some(self.site(space.at(address)?, address, true))
    }

    pub(super) fn may_be_return(&self, site: Site) -> bool {
        let step = self.step(site);
        !site.has_file() || step.call(site).is_some() || step.is_ours() || self.is_set_by_hand(site)
    }

    /// Whether it is a return address that no call has pushed.
    fn is_set_by_hand(&self, site: Site) -> bool {
        let step = self.step(site);
        step.is_signal_return() || step.is_planted(site)
    }

    fn by_code<'a>(
        &mut self,
        frame: &Frame,
        callee: Site,
        space: &'a Space,
    ) -> Result<Option<Caller<'a>>, Failure> {
        let exits = self.step(callee).exits(callee);
        if let Some(exit) = &exits.sure {
            let Some(registers) = frame.caller_by_exit(exit) else { return Ok(None) };
            let Some(caller) = self.locate(registers, true, space)? else { return Ok(None) };
            return Ok(self.can_lead(caller.site, callee).then_some(caller));
        }
        let guesses =
            Vec::from_iter(exits.guesses.iter().filter_map(|exit| frame.caller_by_exit(exit)));
        let mut fitting = Vec::new();
        for registers in guesses {
            if let Ok(Some(caller)) = self.locate(registers, true, space)
                && self.is_next_frame(frame, caller, callee, space)
            {
                fitting.push((
                    Reverse(self.reachability(caller.site, callee)),
                    registers[SP],
                    caller,
                ));
            }
        }
        // Any indirect call fits, also one that has long returned. So a call that names the function comes first.
        Ok(fitting.into_iter().min_by_key(|&(lead, top, _)| (lead, top)).map(|(.., caller)| caller))
    }

    /// A retpoline in the PLT leaves by a return to an address of its own making, so its code shows no way to the
    /// caller. But the PLT changes no saved register, and pushes no more than two words.
    fn by_search_in_plt<'a>(
        &mut self,
        frame: &Frame,
        callee: Site,
        space: &'a Space,
    ) -> Option<Caller<'a>> {
        let symbols = callee.mapping.code.symbols();
        let entry = symbols.containing(callee.place.address.0).filter(|entry| entry.is_in_plt())?;
        for bytes in [0, 8, 16] {
            let Ok(Some(caller)) = self.locate(frame.caller_above(bytes)?, true, space) else {
                continue;
            };
            let is_own_call = caller.site.place.code == callee.place.code
                && entry.addresses.contains(&caller.site.place.address.0);
            if !is_own_call && self.reachability(caller.site, callee) != Reachability::Unreachable {
                return Some(caller);
            }
        }
        None
    }

    fn by_frame_pointer<'a>(
        &mut self,
        frame: &Frame,
        callee: Site,
        space: &'a Space,
    ) -> Result<Caller<'a>, Failure> {
        if self.step(callee).is_frameless_go(callee) {
            // The frame pointer is its caller's, whom only the kernel's walk can show.
            return Err(Failure::OutOfCopy);
        }
        let registers = frame.caller_by_frame_pointer().ok_or(Failure::NoEvidence)?;
        let caller = self.locate(registers, true, space)?.ok_or(Failure::NoEvidence)?;
        let is_sound = if self.step(callee).is_probed && !callee.has_file() {
            // The kernel's copy of a probed instruction stands for a function that is not known.
            self.may_be_return(caller.site)
        } else if callee.has_file() && self.step(callee).role != Role::Switch {
            self.is_next_frame(frame, caller, callee, space)
        } else {
            self.can_lead(caller.site, callee) && !passes_over_java(frame, callee, space)
        };
        if is_sound { Ok(caller) } else { Err(Failure::NoEvidence) }
    }

    /// For a caller that is only a guess. If a frame had been skipped, the true return address would
    /// lie between the two. A call that names the function is proof enough without that search.
    fn is_next_frame(
        &mut self,
        frame: &Frame,
        caller: Caller,
        callee: Site,
        space: &Space,
    ) -> bool {
        match self.reachability(caller.site, callee) {
            Reachability::Reachable => return true,
            Reachability::Unreachable if !self.is_set_by_hand(caller.site) => return false,
            Reachability::Unreachable | Reachability::Unknown => {}
        }
        let (Some(bottom), Some(top)) = (frame.registers[SP], caller.registers[SP]) else {
            return false;
        };
        for slot in (bottom..top.saturating_sub(8)).step_by(8) {
            let Some(word) = frame.word(slot) else { return false };
            if let Some(other) = self.as_return(word, space)
                && other.has_file()
                && self.reachability(other, callee) != Reachability::Unreachable
            {
                return false;
            }
        }
        true
    }

    pub(super) fn can_lead(&mut self, call: Site, callee: Site) -> bool {
        self.reachability(call, callee) != Reachability::Unreachable || self.is_set_by_hand(call)
    }

    pub(super) fn reachability(&mut self, call: Site, callee: Site) -> Reachability {
        if !call.has_file() || self.step(call).is_ours() {
            return Reachability::Unknown;
        }
        match self.step(call).call(call) {
            None => Reachability::Unreachable,
            Some(Call::Indirect) => Reachability::Unknown,
            Some(Call::OfCounter) if self.step(callee).is_counting => Reachability::Reachable,
            Some(Call::OfCounter) => Reachability::Unreachable,
            Some(Call::Direct(target)) => {
                let reach = self.reaches.entry(Place { address: target, ..call.place });
                let reach = reach.or_insert_with(|| call.mapping.code.reach_of_call(target));
                let is_same_file = call.place.code == callee.place.code;
                reach.reachability(&callee.mapping.code, callee.place.address, is_same_file)
            }
        }
    }

    /// Where the function's code says that its frame pointer is, if a return address is there.
    pub(super) fn likely_frame_pointer(
        &mut self,
        frame: &Frame,
        site: Site,
        space: &Space,
    ) -> Option<u64> {
        let base = frame.registers[SP]?.checked_add(self.step(site).frame_bytes(site)?)?;
        let mut framed = Frame { ..*frame };
        framed.registers[BP] = Some(base);
        let caller = self.locate(framed.caller_by_frame_pointer()?, true, space).ok()??;
        self.may_be_return(caller.site).then_some(base)
    }
}

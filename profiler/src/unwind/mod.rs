//! From a sample's registers and stack to its callers.
//!
//! Each frame's caller comes from the unwind tables, or else from the function's code, or else from the
//! frame pointer. Beyond the copy of the stack, the kernel's walk of frame pointers serves for as long as
//! the functions keep one, as `-pg` functions do. Where no caller can be right, the stack is truncated.
//!
//! A stack is whole once it has `main` or a thread's start, or a return address that follows no call and
//! leads to code that never returns, which is how `makecontext`, Boost and Go begin one.

mod caller;
mod frame;
mod go;
mod large_frame;
mod python;
mod step;
#[cfg(test)]
mod tests;

use caller::Failure;
use frame::{BP, Frame, IP, SP};
pub use large_frame::Beyond;
use large_frame::{Cut, LargeFrames};
use python::Trampolines;
use rustc_hash::FxHashMap;
use step::{Role, Site, Step};

use crate::elf::CallReach;
use crate::instrument::stubs::served_by;
use crate::instrument::{FunctionFilter, thunks};
use crate::profile::{ElfAddr, MAX_DEPTH, RuntimeAddr, StackKind};
use crate::sample::{REGISTERS, Sample};
use crate::target::files::CodeId;
use crate::target::space::{Mapping, Place, Space};

/// Why a stack could not be followed to its start.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Truncation {
    /// The copy of the stack has ended, in a function with no frame pointer.
    PastCopy,
    /// So has the walk of frame pointers.
    PastChain,
    GeneratedCode,
    /// The callers are on another stack than the one that was copied.
    OtherStack,
    /// Nothing shows the caller of a function in this file.
    NoRule(CodeId),
}

pub struct Unwinder {
    filter: FunctionFilter,
    /// The process of the present sample has the trampoline.
    is_patched: bool,
    /// The last stack has led to an address at which no code is known to be.
    pub has_left_known_code: bool,
    /// Why the last stack has ended early, if it has and that is known.
    pub truncation: Option<Truncation>,
    steps: Vec<Step>,
    /// By place, and by whether the process has the trampoline.
    step_indices: FxHashMap<(Place, bool), usize>,
    /// By the target of a call.
    reaches: FxHashMap<Place, CallReach>,
    /// By a place in a Go function with no frame, and a function that may call it.
    calls_of_frameless: FxHashMap<(Place, ElfAddr), Option<ElfAddr>>,
    /// By a place in a Go closure.
    owners_of_closures: FxHashMap<Place, Option<ElfAddr>>,
    trampolines: Trampolines,
    large_frames: LargeFrames,
}

/// The stack as it is found, from the leaf outwards.
struct Path<'a> {
    places: &'a mut Vec<Place>,
    kind: StackKind,
    /// How many of the places are in signal handlers.
    in_handlers: usize,
    has_root: bool,
}

impl Path<'_> {
    fn push(&mut self, place: Place, step: &Step) {
        self.has_root |= matches!(step.role, Role::Root | Role::Start);
        if step.is_counting {
            self.pass_counter();
        } else if !step.is_agent {
            self.places.push(place);
        }
        if step.is_signal_return() {
            self.in_handlers = self.places.len();
        }
    }

    /// Leaves out what the counting has called. The time of a handler that interrupts it is its own.
    fn pass_counter(&mut self) {
        self.kind.overhead |= self.in_handlers == 0;
        self.places.truncate(self.in_handlers);
    }
}

/// The last frame that the copy of the stack leads to.
struct End<'a> {
    frame: Frame<'a>,
    site: Site<'a>,
    failure: Failure,
}

impl Unwinder {
    pub fn new(filter: &FunctionFilter) -> Unwinder {
        Unwinder {
            filter: filter.clone(),
            is_patched: false,
            has_left_known_code: false,
            truncation: None,
            steps: Vec::new(),
            step_indices: FxHashMap::default(),
            reaches: FxHashMap::default(),
            calls_of_frameless: FxHashMap::default(),
            owners_of_closures: FxHashMap::default(),
            trampolines: Trampolines::default(),
            large_frames: LargeFrames::default(),
        }
    }

    /// The symbol of a function whose callers in the last stack may be those of another moment.
    pub fn take_doubt(&mut self) -> Option<Box<str>> {
        self.large_frames.in_doubt.take()
    }

    fn site<'a>(&mut self, mapping: &'a Mapping, address: RuntimeAddr, is_call: bool) -> Site<'a> {
        let place = mapping.place(address);
        // Nothing is known of any instruction of generated code.
        let key = if mapping.code.segments.is_empty() {
            Place { address: ElfAddr(0), ..place }
        } else {
            place
        };
        let step = *self.step_indices.entry((key, self.is_patched)).or_insert_with(|| {
            self.steps.push(Step::new(&mapping.code, place.address, &self.filter, self.is_patched));
            self.steps.len() - 1
        });
        Site { mapping, address, place, is_call, step }
    }

    fn step(&self, site: Site) -> &Step {
        &self.steps[site.step]
    }

    /// Fills `places` from the leaf outwards. It stays empty if even the leaf is not known.
    pub fn unwind(
        &mut self,
        sample: &Sample,
        space: &Space,
        is_patched: bool,
        beyond: &Beyond,
        places: &mut Vec<Place>,
    ) -> StackKind {
        (self.is_patched, self.has_left_known_code, self.truncation) = (is_patched, false, None);
        places.clear();
        let kind = StackKind { system: sample.in_kernel, ..StackKind::default() };
        let Some(first) = sample.registers else { return kind };
        let mut path = Path { places, kind, in_handlers: 0, has_root: false };
        if let Some(end) = self.walk_copy(sample, &first, space, &mut path) {
            let found = path.places.len();
            let mut last = end.site;
            if end.failure == Failure::OutOfCopy
                && let Some(returns) = end.frame.rest_of(&sample.chain, first[BP])
            {
                last = self.follow_chain(returns, end.site, space, &mut path);
            }
            if !path.has_root {
                self.truncation = self.cause(&end, last, sample);
                if end.failure == Failure::OutOfCopy {
                    self.read_beyond(&end, found, space, beyond, &mut path);
                }
            }
        }
        StackKind { truncated: !path.has_root, ..path.kind }
    }

    /// `None` if there is nothing further to look for.
    fn walk_copy<'a>(
        &mut self,
        sample: &'a Sample,
        first: &[u64; REGISTERS],
        space: &'a Space,
        path: &mut Path,
    ) -> Option<End<'a>> {
        let mut registers = first.map(Some);
        if sample.is_peeked {
            registers = [None; REGISTERS];
            (registers[SP], registers[IP]) = (Some(first[SP]), Some(first[IP]));
        }
        let mut frame = Frame { registers, stack: &sample.stack, stack_start: first[SP] };
        let (mut site, mut inner) = (self.locate(registers, false, space).ok()??.site, None);
        for depth in 0..MAX_DEPTH - sample.chain.len().min(MAX_DEPTH / 2) {
            site = self.origin(site, &mut frame, space, path);
            let step = self.step(site);
            path.kind.overhead |=
                depth == 0 && (step.is_probed || step.follows_probe && sample.in_kernel);
            path.push(site.place, step);
            if step.is_outermost() || !step.is_ours() && self.starts_context(site) {
                path.has_root = true;
                return None;
            }
            if sample.is_peeked
                && frame.registers[BP].is_none()
                && step.may_have_frame_pointer(site)
            {
                frame.registers[BP] = self.likely_frame_pointer(&frame, site, space);
            }
            let mut caller = None;
            if !site.has_file() && site.is_generated() {
                caller = self.caller_of_trampoline(&frame, site, inner, space);
            }
            match caller.map_or_else(|| self.caller(&frame, site, space), Ok) {
                Ok(caller) => {
                    (frame.registers, inner, site) = (caller.registers, Some(site), caller.site)
                }
                Err(failure) => return Some(End { frame, site, failure }),
            }
        }
        None
    }

    fn starts_context(&self, site: Site) -> bool {
        let step = self.step(site);
        step.rule.is_none() && step.is_planted(site)
    }

    /// The instruction of the program's that one in a thunk or a stub stands for.
    fn origin<'a>(
        &mut self,
        mut site: Site<'a>,
        frame: &mut Frame,
        space: &'a Space,
        path: &mut Path,
    ) -> Site<'a> {
        if self.step(site).is_agent
            && let Some(origin) = thunks::origin(space, site.place.address)
            && let Some(glibc) = space.at(origin)
        {
            site = self.site(glibc, origin, false);
        }
        if !site.is_call
            && let Some(door) = self.filter.plans.door_of(site.place.code, site.place.address)
            && let Some(door) = site.mapping.runtime(door)
        {
            site = self.site(site.mapping, door, false);
        }
        if let Some((file, bias)) = served_by(site.mapping)
            && let Some(plan) = self.filter.plans.get(file)
            && let Some(origin) =
                plan.assembly.origin((site.address.0 - site.mapping.addresses.start) as usize)
            && let Some(text) = space.at(RuntimeAddr(bias + origin.address))
        {
            if origin.is_counting {
                path.pass_counter();
            }
            frame.registers[SP] =
                frame.registers[SP].map(|top| top.wrapping_add(origin.pushed as u64));
            site = self.site(text, RuntimeAddr(bias + origin.address), false);
        }
        site
    }

    /// Adds the return addresses that the kernel found by frame pointers, and gives the last that is sound.
    fn follow_chain<'a>(
        &mut self,
        returns: &[u64],
        mut callee: Site<'a>,
        space: &'a Space,
        path: &mut Path,
    ) -> Site<'a> {
        for &address in returns.iter().take(MAX_DEPTH / 2) {
            let step = self.step(callee);
            let is_frameless = step.is_frameless_go(callee);
            if step.is_outermost() || !is_frameless && !step.may_have_frame_pointer(callee) {
                break;
            }
            let is_by_table = step.rule.is_some() && step.role != Role::Switch;
            let Some(site) = self.as_return(address, space) else { break };
            if is_frameless {
                let inner = path.places.iter().rev().nth(1).copied();
                let Some(between) = self.passed_over(inner, callee, site) else { break };
                path.push(between.place, self.step(between));
            } else {
                let is_sound = if is_by_table {
                    self.may_be_return(site)
                } else {
                    self.can_lead(site, callee)
                };
                if !is_sound {
                    break;
                }
            }
            path.push(site.place, self.step(site));
            path.has_root |= self.step(site).is_outermost() || self.starts_context(site);
            callee = site;
        }
        callee
    }

    /// Replaces all but the first `found` places with those from the live stack, past a large frame.
    fn read_beyond(
        &mut self,
        end: &End,
        found: usize,
        space: &Space,
        beyond: &Beyond,
        path: &mut Path,
    ) {
        let cut = Cut { registers: end.frame.registers, address: end.site.address };
        let mean_bytes = (end.frame.stack.len() / found.max(1)) as u64;
        let Some(returns) = self.beyond_large_frame(cut, mean_bytes, space, beyond) else { return };
        path.places.truncate(found);
        for &address in returns.iter().take(MAX_DEPTH - found) {
            let Some(site) = self.as_return(address, space) else { break };
            path.push(site.place, self.step(site));
        }
        path.has_root = true;
    }

    /// `last` is the outermost frame that has been found.
    fn cause(&self, end: &End, last: Site, sample: &Sample) -> Option<Truncation> {
        /// The kernel's limit unless it has been raised, and that of timers.
        const FULL_CHAIN: usize = 127;
        let step = self.step(last);
        let has_left_stack = end.frame.registers[SP]
            .is_some_and(|top| end.frame.word(top).is_none())
            && !end.site.is_call;
        if step.role == Role::Switch || has_left_stack && !sample.stack.is_empty() {
            return Some(Truncation::OtherStack);
        }
        if sample.is_peeked && end.frame.registers[BP].is_none() {
            return None;
        }
        let has_frame_pointer = step.may_have_frame_pointer(last);
        match end.failure {
            Failure::OutOfCopy if has_frame_pointer && sample.chain.len() >= FULL_CHAIN => {
                Some(Truncation::PastChain)
            }
            Failure::OutOfCopy | Failure::NoEvidence if last.is_generated() => {
                Some(Truncation::GeneratedCode)
            }
            Failure::OutOfCopy | Failure::NoEvidence if !last.has_file() => None,
            Failure::OutOfCopy if !has_frame_pointer || step.rule.is_some() => {
                Some(Truncation::PastCopy)
            }
            // Its tables are there, and have led to no call, as after a call of address 0.
            Failure::NoEvidence if step.rule.is_some() => None,
            Failure::OutOfCopy | Failure::NoEvidence if last.mapping.code.is_go => None,
            Failure::OutOfCopy | Failure::NoEvidence => Some(Truncation::NoRule(last.place.code)),
        }
    }
}

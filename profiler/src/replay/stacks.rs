//! From a sample to the places on its stack, in whatever code those are.

use super::program::Program;
use super::{Model, Note};
use crate::profile::{ElfAddr, MAX_DEPTH, StackKind};
use crate::sample::Sample;
use crate::target::files::{ANONYMOUS, CodeId, KERNEL};
use crate::target::space::{Mapping, Place};
use crate::unwind::Beyond;

impl Model {
    /// All processes share this stand-in for the code that they generate.
    pub(super) fn anonymous(&self) -> CodeId {
        self.state.anonymous.get_or_init(|| self.host.nameless(ANONYMOUS)).id
    }

    /// Each process names the code that it generates, so it gets a stand-in of its own.
    pub(super) fn own_place(&mut self, (pid, tid): (u32, u32), place: Place) -> Place {
        if place.code != self.anonymous() {
            return place;
        }
        let Some(process) = self.state.processes.get_mut(&pid) else {
            return Place { address: ElfAddr(0), ..place };
        };
        let first_seen = self.measurements.processes[process.program.row.index()].first_seen;
        let exec = process.program.exec;
        let own = process
            .program
            .generated
            .get_or_insert_with(|| self.host.generated(pid, tid, first_seen, exec));
        Place { code: own.id, ..place }
    }

    /// The same for a program that may have ended, whose code must not get its successor's names.
    pub(super) fn place_in(&mut self, pid: u32, program: &Program, place: Place) -> Place {
        if place.code != self.anonymous() {
            return place;
        }
        let identity = |program: &Program| (program.row, program.exec.map(|exec| exec.time));
        let present = self.state.processes.get(&pid).map(|process| identity(&process.program));
        match &program.generated {
            Some(own) => Place { code: own.id, ..place },
            None if present == Some(identity(program)) => self.own_place((pid, pid), place),
            None => Place { address: ElfAddr(0), ..place },
        }
    }

    /// Without perf, nothing reports the code that a process maps by itself, as a JIT compiler does. This adds
    /// whatever it has now, unless that has been looked for lately. Returns whether any of it was new.
    fn look_for_new_code(&mut self, (pid, tid): (u32, u32), is_for_leaf: bool) -> bool {
        /// A sample is replayed before this much time has passed.
        const SOON_NS: u64 = 20_000_000;
        /// A stack that is cut short may lead to any address at all, time and again.
        const AFTER_NOTHING_NS: u64 = 500_000_000;
        let time = self.state.time;
        let program = self.program(pid);
        let pause = if is_for_leaf || program.has_found_code { SOON_NS } else { AFTER_NOTHING_NS };
        if program.looked_for_code.is_some_and(|then| time < then + pause) {
            return false;
        }
        (program.looked_for_code, program.has_found_code) = (Some(time), false);
        let (Some(loaded), Some(now)) = (program.snapshot.clone(), self.host.mappings(tid)) else {
            return false;
        };
        // The process has gone on since. It may have another program, or another plugin where one was.
        let is_of_program = |mapping: &&Mapping| {
            self.state.processes[&pid].program.file.as_ref() == Some(&mapping.code)
        };
        if !loaded.mappings().filter(is_of_program).any(|mapping| now.has(mapping)) {
            return false;
        }
        for mapping in now.mappings() {
            let is_generated = mapping.code.path == ANONYMOUS;
            let is_free = loaded.at(mapping.start()).is_none_or(|old| old.code.path == ANONYMOUS);
            let known = self.program(pid).maps.space.at(mapping.start());
            if is_free && known != Some(mapping) && (is_generated || known.is_none()) {
                self.map(pid, mapping);
                self.program(pid).has_found_code = true;
            }
        }
        self.program(pid).has_found_code
    }

    /// Fills `places` from the leaf outwards, for a process that is known.
    pub(super) fn unwind(
        &mut self,
        ids: (u32, u32),
        sample: &Sample,
        places: &mut Vec<Place>,
    ) -> StackKind {
        let mut kind = self.unwind_in_known_code(ids, sample, places);
        if !self.settings.has_perf
            && self.unwinder.has_left_known_code
            && self.look_for_new_code(ids, places.is_empty())
        {
            kind = self.unwind_in_known_code(ids, sample, places);
        }
        if kind.truncated
            && !kind.overhead
            && let Some(cause) = self.unwinder.truncation
        {
            *self.measurements.truncations.entry(cause).or_default() += 1;
        }
        kind
    }

    fn unwind_in_known_code(
        &mut self,
        (pid, tid): (u32, u32),
        sample: &Sample,
        places: &mut Vec<Place>,
    ) -> StackKind {
        let (program, time) = (&self.state.processes[&pid].program, self.state.time);
        let beyond =
            Beyond { tid, readings: &|address| self.host.stack_readings(tid, address, time) };
        let (space, is_patched) = (&program.maps.space, program.patched.is_some());
        let kind = self.unwinder.unwind(sample, space, is_patched, &beyond, places);
        if let Some(symbol) = self.unwinder.take_doubt() {
            self.process(pid).1.caveats.notes.insert(Note::LateCallers(symbol.into()));
        }
        places.iter_mut().for_each(|place| *place = self.own_place((pid, tid), *place));
        kind
    }

    /// Puts the kernel's own frames before the places in the program.
    pub(super) fn add_kernel_frames(&self, sample: &Sample, places: &mut Vec<Place>) {
        if sample.kernel_chain.is_empty() {
            return;
        }
        let code = self.nowhere(KERNEL).code;
        // All but the first are return addresses, which are past their calls.
        let frames = sample.kernel_chain.iter().enumerate().map(|(depth, address)| Place {
            code,
            address: ElfAddr(address.wrapping_sub(u64::from(depth > 0))),
        });
        let room = MAX_DEPTH.saturating_sub(places.len());
        places.splice(0..0, frames.take(room));
    }
}

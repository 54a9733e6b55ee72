//! From a sample to the places on its stack, in whatever code those are.

use super::program::Program;
use super::{Model, Note};
use crate::profile::{ElfAddr, MAX_DEPTH, StackKind};
use crate::sample::Sample;
use crate::target::files::{ANONYMOUS, CodeId, KERNEL};
use crate::target::space::Place;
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
        let identity = |it: &Program| (it.row, it.exec.map(|exec| exec.time));
        let present = self.state.processes.get(&pid).map(|it| identity(&it.program));
        match &program.generated {
            Some(own) => Place { code: own.id, ..place },
            None if present == Some(identity(program)) => self.own_place((pid, pid), place),
            None => Place { address: ElfAddr(0), ..place },
        }
    }

    /// Fills `places` from the leaf outwards, for a process that is known.
    pub(super) fn unwind(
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

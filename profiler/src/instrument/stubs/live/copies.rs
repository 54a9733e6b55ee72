//! The copies of a running program's instructions that its stubs run.

use std::collections::BTreeMap;
use std::ops::Range;

use super::super::assemble::Assembly;
use super::super::piece::{Piece, Target};
use super::super::plan::Plan;
use super::super::planner::LONGEST_COPY;
use super::super::survey::Text;
use super::ends::EndPoints;
use crate::instrument::abi::GRANULE;
use crate::x86::ends_flow;

pub struct Copies<'a> {
    text: Text<'a>,
    ends: &'a EndPoints<'a>,
    /// Where each timed function begins.
    starts: Vec<u64>,
    /// The stub for each instruction that a copied jump must not go back to.
    stubs: BTreeMap<u64, u32>,
}

/// Instructions that run in a straight line.
struct Run {
    addresses: Range<u64>,
    last: u64,
}

impl<'a> Copies<'a> {
    pub fn new(text: Text<'a>, ends: &'a EndPoints<'a>, plan: &mut Plan) -> Copies<'a> {
        let starts = plan.timers.iter().map(|timer| timer.start).collect();
        let mut copies = Copies { text, ends, starts, stubs: BTreeMap::new() };
        // These may jump to each other, so they are laid out once only to be measured.
        let first = plan.assembly.begin();
        let mut draft = Assembly::default();
        let mut stubs = BTreeMap::new();
        for &start in &ends.jumped_to {
            stubs.insert(start, first + draft.begin());
            copies.add(&mut draft, Piece::default(), start, start);
        }
        copies.stubs = stubs;
        for &start in &ends.jumped_to {
            plan.assembly.begin();
            let end = copies.add(&mut plan.assembly, Piece::default(), start, start);
            plan.copied.push(start as u32..end as u32);
        }
        copies
    }

    /// From `start` to the instruction at `patched`, and on through those that only stubs are to run.
    fn run(&self, start: u64, patched: u64) -> Run {
        let mut run = Run { addresses: start..start, last: start };
        for instruction in self.text.decoder(start..u64::MAX) {
            (run.last, run.addresses.end) = (instruction.ip(), instruction.next_ip());
            if run.last >= patched
                && (ends_flow(&instruction) || !self.ends.run_into.contains_key(&run.addresses.end))
            {
                break;
            }
        }
        run
    }

    fn redirect(&self, mut piece: Piece) -> Piece {
        for link in &mut piece.code.links {
            if let Target::Site { to, .. } = link.target
                && let Some(&stub) = self.stubs.get(&to)
            {
                link.target = Target::Stubs(stub.into());
            }
        }
        piece
    }

    /// The start of a function whose timer stops at this `ret`, if there is one.
    fn timed_at(&self, address: u64) -> Option<u64> {
        let stops = &self.ends.stops;
        let timers = stops.at_returns.get(&address).or(stops.at_other_returns.get(&address))?;
        Some(self.starts[*timers.first()?])
    }

    fn whole(&self, piece: Piece, run: &Run) -> Piece {
        self.redirect(piece.then_moved(
            self.text,
            run.addresses.clone(),
            run.addresses.end,
            &self.ends.stops,
        ))
    }

    /// Adds the piece, followed by a [run](Copies::run) and a jump back. Returns where that run ends.
    pub fn add(&self, assembly: &mut Assembly, mut piece: Piece, start: u64, patched: u64) -> u64 {
        let (run, stops) = (self.run(start, patched), &self.ends.stops);
        let Some(function) = self.timed_at(run.last) else {
            assembly.add(&self.whole(piece, &run));
            return run.addresses.end;
        };
        // The unwind rule of a `ret` may still have registers saved below the stack pointer, where the timer
        // is about to write. That of the function's start is right for it, and needs a granule of its own.
        piece.copy(self.text, start..run.last, stops);
        let offset = assembly.code.len() + piece.len();
        let next = (offset + Piece::jump(run.last, 0).len()).next_multiple_of(GRANULE);
        assembly.add(&self.redirect(piece));
        assembly.add(&Piece::jump(run.last, next as u64));
        assembly.begin();
        let mut last =
            Piece::default().then_moved(self.text, run.last..run.addresses.end, 0, stops);
        last.origins.iter_mut().for_each(|(_, origin)| origin.address = function);
        assembly.add(&last);
        run.addresses.end
    }

    /// The same as one piece, for the stub of each call site. What is long goes into the assembly, and is jumped to.
    pub fn for_sites(
        &self,
        assembly: &mut Assembly,
        piece: Piece,
        start: u64,
        patched: u64,
    ) -> Piece {
        let run = self.run(start, patched);
        if piece.len() == 0 && self.timed_at(run.last).is_none() {
            let whole = self.whole(Piece::default(), &run);
            if whole.len() <= LONGEST_COPY {
                return whole;
            }
        }
        let shared = Piece::jump(start, assembly.begin().into());
        self.add(assembly, piece, start, patched);
        shared
    }
}

//! Planning the stubs for code that threads may be running.
//!
//! Each patch replaces one whole instruction, within one line of the cache. So no boundary between instructions moves,
//! and the program is whole whichever of the patches are in.

mod copies;
mod ends;
mod first_block;
mod rooms;
mod segment;

use anyhow::{Context, Result, bail};
use copies::Copies;
use ends::EndPoints;
use first_block::Candidate;
use iced_x86::Instruction;
use rooms::{Point, Rooms};

use super::assemble::Assembly;
use super::opening::{Refusal, direct_opcode};
use super::piece::{Origin, Piece};
use super::plan::{Plan, Purpose, Verdict};
use super::planner::{Body, Entered, Planner};
use super::survey::Text;
use super::timers::{Timed, TimedCalls, Timer};
use crate::elf::{Image, Return};
use crate::instrument::live_abi::LINE;
use crate::x86::{JUMP, JUMP_BYTES, SHORT_JUMP};

const SPARES_FOR_TIMERS: usize = 2;

/// What is wanted of one file.
#[derive(Default)]
pub struct Request {
    /// Every function is to be counted.
    pub counts_all: bool,
    /// Where the others begin that are to be counted, in order.
    pub chosen: Vec<u64>,
    /// Functions that call mcount are counted by that.
    pub uses_mcount: bool,
    pub timed: Timed,
}

/// The instruction that runs once for each call of a function, and is to lead to its stub.
#[derive(Clone, Copy)]
enum Entrance {
    Jump { point: Point, caller: Return },
    Call { call: Instruction, caller: Return },
}

/// What is to happen at a function's entrance.
#[derive(Clone, Copy)]
struct Duties {
    counts: bool,
    timer: Option<usize>,
    /// It begins an exception or a `longjmp`.
    escapes: bool,
}

impl Duties {
    fn are_any(self) -> bool {
        self.counts || self.timer.is_some() || self.escapes
    }

    /// What comes after the count.
    fn add_rest(self, piece: &mut Piece, origin: Origin, caller: Return) {
        piece.start_timer(origin, caller, self.timer);
        if self.escapes {
            piece.escape(origin);
        }
    }
}

impl Plan {
    /// Fails if the process of this file can't have any stubs.
    pub fn live(image: &Image, request: &Request) -> Result<Plan> {
        if let Some(how) = image.meddling {
            bail!(how);
        }
        let timers = request
            .timed
            .starts
            .iter()
            .map(|&start| Timer { start, timed_calls: TimedCalls::None });
        tracing::debug!(file = image.path, "making the plan for a running process");
        let mut plan =
            Plan { assembly: Assembly::live(), timers: timers.collect(), ..Plan::default() };
        let filled = image.with_bytes(|file| fill(&mut plan, Text::of(image, file)?, request));
        plan.obstacle =
            filled.context("it has changed, or can't be read")?.err().map(|why| why.to_string());
        plan.finish();
        Ok(plan)
    }

    fn lead(&mut self, point: Point, purpose: Purpose, stub: u32) {
        let start = point.instruction.ip();
        self.patch(purpose, &[JUMP], point.spare.unwrap_or(start) + JUMP_BYTES, stub);
        if let Some(spare) = point.spare {
            self.hops.push((
                start as u32,
                [SHORT_JUMP, spare.wrapping_sub(start + rooms::HOP_BYTES) as u8],
            ));
        }
    }

    fn lead_call(&mut self, call: &Instruction, purpose: Purpose, stub: u32) {
        let opcode = if call.is_call_near() && call.len() == JUMP_BYTES as usize {
            &[]
        } else {
            direct_opcode(call)
        };
        self.patch(purpose, opcode, call.next_ip(), stub);
    }
}

fn check(text: Text) -> Result<()> {
    Plan::check(text)?;
    if text.has(b"/proc/self/mem\0") {
        bail!("it may write to code through /proc/self/mem");
    } else if text.has(b"caml_call_realloc_stack\0") {
        bail!("it is written in OCaml 5, whose stacks have no room for the first count of an arc");
    } else if !text.image.instrumented && text.image.has_no_known_functions() {
        bail!("neither symbols nor unwind tables say where its functions are");
    }
    Ok(())
}

/// Every function gets its entrance, wanted or not. So each spare serves the same instruction in all the plans for a
/// file, and a thread that one recording has left on a spare is right to go on into the stubs of the next.
fn choose_entrances(planner: &Planner, rooms: &mut Rooms) -> Vec<Result<Entrance, Refusal>> {
    let (mut entrances, mut open) = (Vec::new(), Vec::new());
    for (index, function) in planner.survey.functions.iter().enumerate() {
        let candidates = if planner.is_hooked(&function.addresses) {
            Err(Refusal::Hooked)
        } else {
            first_block::candidates(planner, index)
        };
        entrances.push(candidates.and_then(|candidates| {
            let entrance = first_with(&candidates, |instruction| rooms.in_place(instruction));
            open.extend(entrance.is_none().then_some((index, candidates)));
            entrance.ok_or(Refusal::NoEntrance)
        }));
    }
    // A call is the second choice, since the stubs of its function's callers can't have a copy of it. But a function
    // that has one leaves the last spares to those that have none, and to timers.
    let call_in = |candidates: &[Candidate]| {
        let call = candidates.last().filter(|last| rooms::is_free_call(&last.instruction))?;
        Some(Entrance::Call { call: call.instruction, caller: call.caller })
    };
    open.sort_by_key(|(_, candidates)| call_in(candidates).is_some());
    for (index, candidates) in open {
        let call = call_in(&candidates);
        let others = if call.is_some() { SPARES_FOR_TIMERS } else { 0 };
        let hop = first_with(&candidates, |instruction| rooms.by_hop(instruction, others));
        entrances[index] = hop.or(call).ok_or(Refusal::NoEntrance);
    }
    entrances
}

fn first_with(
    candidates: &[Candidate],
    mut find: impl FnMut(&Instruction) -> Option<Point>,
) -> Option<Entrance> {
    let mut movable = candidates.iter().filter(|candidate| !candidate.is_call());
    movable.find_map(|candidate| {
        Some(Entrance::Jump { point: find(&candidate.instruction)?, caller: candidate.caller })
    })
}

fn duties(planner: &Planner, request: &Request, index: usize) -> Duties {
    let (function, timer) = (&planner.survey.functions[index], planner.timers.of(index));
    let is_wanted = request.counts_all
        || timer.is_some()
        || request.chosen.binary_search(&function.addresses.start).is_ok();
    Duties {
        counts: is_wanted
            && !(request.uses_mcount && function.calls_counter)
            && !planner.survey.is_part(planner.text.image, function),
        timer,
        escapes: request.timed.escapes.iter().any(|escape| function.addresses.contains(escape)),
    }
}

/// Makes the stub for the function that begins here. Returns what the stubs of its callers are to run.
fn enter(
    start: u64,
    entrance: Entrance,
    duties: Duties,
    copies: &Copies,
    plan: &mut Plan,
) -> Option<Body> {
    let (stub, mut piece) = (plan.assembly.begin(), Piece::default());
    let (origin, caller) = match entrance {
        Entrance::Jump { point, caller } => (Origin::at(point.instruction.ip()), caller),
        Entrance::Call { call, caller } => (Origin::called_from(&call), caller),
    };
    // Arcs name a callee as they would a return address, by the byte after.
    if duties.counts {
        piece.count(origin, caller, start + 1, false);
    }
    duties.add_rest(&mut piece, origin, caller);
    let point = match entrance {
        Entrance::Jump { point, .. } => point,
        Entrance::Call { call, .. } => {
            piece.go_on_with(&call);
            plan.assembly.add(&piece);
            plan.lead_call(&call, Purpose::Entry, stub);
            plan.copied.push(start as u32..call.next_ip() as u32);
            return None;
        }
    };
    let end = copies.add(&mut plan.assembly, piece, point.instruction.ip(), point.instruction.ip());
    plan.lead(point, Purpose::Entry, stub);
    plan.copied.push(start as u32..end as u32);
    if !duties.counts {
        return None;
    }
    let mut piece = Piece::default();
    duties.add_rest(&mut piece, Origin::at(start), Return::OnStack(0));
    let piece = copies.for_sites(&mut plan.assembly, piece, start, point.instruction.ip());
    Some(Body { callee: start + 1, piece })
}

fn fill(plan: &mut Plan, text: Text, request: &Request) -> Result<()> {
    check(text)?;
    let planner = Planner::live(text, &request.timed, LINE);
    let functions = &planner.survey.functions;
    let mut rooms = Rooms::new(text, &planner.survey);
    let entrances = choose_entrances(&planner, &mut rooms);
    let duties = Vec::from_iter((0..functions.len()).map(|index| duties(&planner, request, index)));
    for ((function, entrance), duties) in functions.iter().zip(&entrances).zip(&duties) {
        if duties.counts {
            plan.verdicts
                .push(Verdict { start: function.addresses.start, refusal: entrance.err() });
        }
        if let (Some(timer), Ok(_)) = (duties.timer, entrance) {
            plan.timers[timer].timed_calls = TimedCalls::All;
        }
    }
    let used = entrances.iter().zip(&duties).filter(|(_, duties)| duties.are_any());
    let ends = EndPoints::find(&planner, rooms, used.filter_map(|(entrance, _)| entrance.ok()));
    let copies = Copies::new(text, &ends, plan);

    let mut entered = Vec::new();
    for ((function, entrance), &duties) in functions.iter().zip(&entrances).zip(&duties) {
        let (start, end) = (function.addresses.start, function.addresses.end);
        let entrance = entrance.ok().filter(|_| duties.are_any());
        let body = entrance.and_then(|entrance| enter(start, entrance, duties, &copies, plan));
        let taken = entrance.map_or(start, Entrance::end);
        let is_trusted = function.may_be_patched() && !planner.is_hooked(&function.addresses);
        entered.push(Entered { body, untouched: is_trusted.then_some(taken..end) });
    }
    enter_by_callers(&planner, &ends, &entered, plan);
    planner.add_sites(&entered, plan);
    ends.patch(&copies, plan);
    Ok(())
}

impl Entrance {
    fn end(self) -> u64 {
        match self {
            Entrance::Jump { point, .. } => point.instruction.next_ip(),
            Entrance::Call { call, .. } => call.next_ip(),
        }
    }
}

/// As for a launch, with two differences. No such patch may be in code that a stub has a copy of for a timer. And the
/// calls get no counters of their own, since the stub of one goes to its callee's entrance if it finds no table.
fn enter_by_callers(planner: &Planner, ends: &EndPoints, entered: &[Entered], plan: &mut Plan) {
    let mut apart = Vec::new();
    for (function, Entered { untouched, .. }) in planner.survey.functions.iter().zip(entered) {
        let untouched = untouched.clone().filter(|_| !ends.has_any_in(function.addresses.clone()));
        apart.push(Entered { body: None, untouched });
    }
    planner.enter_by_callers(&mut apart, plan);
}

//! Choosing the stubs at which the calls of timed functions end.
//!
//! Each `ret` gets a detour. If one has no room, or the function may jump to code that is not known, the
//! instructions after its calls get detours too. So do exceptions and `longjmp`, which leave a call's entry
//! behind. In a file that switches stacks by its own code, only the function's own returns and its direct
//! calls are trusted.

use std::cell::LazyCell;
use std::ops::Range;

use iced_x86::Instruction;

use super::detours::{Detours, HOP_BYTES};
use super::opening::direct_opcode;
use super::piece::{Piece, Stops};
use super::plan::{Plan, Purpose};
use super::returns::{Calls, Ends, Returns};
use super::survey::{Survey, Text};
use crate::x86::{Fate, JUMP, JUMP_BYTES, SHORT_JUMP};

/// How many of a timed function's calls are timed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimedCalls {
    /// Its entry can't be patched.
    None,
    /// Some may end where no stub sees that.
    Some,
    All,
}

pub struct Timer {
    pub start: u64,
    pub timed_calls: TimedCalls,
}

/// What timing needs of a file.
#[derive(Default)]
pub struct Timed {
    /// Where its timed functions begin.
    pub starts: Vec<u64>,
    /// The instructions at which an exception or a `longjmp` begins.
    pub escapes: Vec<u64>,
}

pub struct TimedFunction {
    /// Among the survey's functions.
    pub index: usize,
    pub timer: usize,
    pub returns: Returns,
}

/// The timed functions of a file, and where their calls end.
pub struct Timers {
    pub functions: Vec<TimedFunction>,
    pub stops: Stops,
}

impl Timers {
    pub fn new(text: Text, survey: &Survey, timed: &Timed) -> Timers {
        let mut stops = Stops { escapes: timed.escapes.clone(), ..Stops::default() };
        let (mut functions, ends) = (Vec::new(), LazyCell::new(|| Ends::new(text, survey)));
        for (timer, &start) in timed.starts.iter().enumerate() {
            let Some(index) = survey.index_of(start) else { continue };
            let returns = ends.exits(index);
            for exit in &returns.exits {
                let stops =
                    if exit.is_own { &mut stops.at_returns } else { &mut stops.at_other_returns };
                stops.entry(exit.address).or_default().push(timer);
            }
            functions.push(TimedFunction { index, timer, returns });
        }
        Timers { functions, stops }
    }

    pub fn is_empty(&self) -> bool {
        self.functions.is_empty() && self.stops.escapes.is_empty()
    }

    /// The number of the timer of the function with this index.
    pub fn of(&self, function: usize) -> Option<usize> {
        self.functions.iter().find(|timed| timed.index == function).map(|timed| timed.timer)
    }

    /// Makes the stubs, beside those that count. `reserved` is the code that must stay as it is.
    pub fn plan(mut self, text: Text, survey: &Survey, reserved: &[Range<u64>], plan: &mut Plan) {
        let widen = |range: &Range<u32>| u64::from(range.start)..u64::from(range.end);
        let openings = Vec::from_iter(plan.copied.iter().map(widen));
        // A direct jump may be moved, since its copy leads to its stub too.
        let fixed = plan
            .patches
            .iter()
            .filter(|patch| patch.purpose != Purpose::Site || !patch.opcode().is_empty());
        let fixed = fixed.map(|patch| widen(&(patch.start()..patch.end)));
        let mut taken = Vec::from_iter(openings.iter().chain(reserved).cloned().chain(fixed));
        // The kernel restarts such a sequence by the address that a thread has reached.
        taken.extend(text.has(b"__rseq_cs\0").then(|| text.code.addresses.clone()));
        let mut detours = Detours::new(text, survey, taken.into_iter());
        let cover = |detours: &mut Detours, addresses: &[u64]| {
            addresses.iter().for_each(|&address| detours.add(address));
            addresses.iter().for_each(|&address| detours.add_by_hop(address));
        };
        let Stops { at_returns, at_other_returns, escapes, .. } = &self.stops;
        cover(
            &mut detours,
            &Vec::from_iter(
                at_returns.keys().chain(at_other_returns.keys()).chain(escapes).copied(),
            ),
        );

        let ends = LazyCell::new(|| Ends::new(text, survey));
        for &TimedFunction { index, timer, ref returns } in &self.functions {
            let is_seen = |address| {
                detours.has(address) || openings.iter().any(|opening| opening.contains(&address))
            };
            if returns.is_whole && returns.exits.iter().all(|exit| is_seen(exit.address)) {
                continue;
            }
            if plan.timers[timer].timed_calls == TimedCalls::All {
                plan.timers[timer].timed_calls = TimedCalls::Some;
            }
            for site in ends.return_sites(index, Calls::Any) {
                if text.fate_of_flags(site) != Fate::Read {
                    self.stops.past_returns.entry(site).or_default().push(timer);
                }
            }
        }
        cover(&mut detours, &Vec::from_iter(self.stops.past_returns.keys().copied()));

        let sites = self.stops.past_returns.keys();
        let calls = Vec::from_iter(sites.filter_map(|&site| detours.claim_call(site)));

        let is_replaced = |end| calls.binary_search_by_key(&end, Instruction::next_ip).is_ok();
        plan.patches.to_mut().retain(|patch| {
            !detours.has(u64::from(patch.end) - 1) && !is_replaced(patch.end.into())
        });
        for call in &calls {
            let stub = plan.assembly.begin();
            plan.assembly.add(&Piece::next_call(call, &self.stops.past_returns[&call.ip()]));
            plan.patch(Purpose::Entry, direct_opcode(call), call.next_ip(), stub);
            plan.copied.push(call.ip() as u32..call.next_ip() as u32);
        }
        for (&start, detour) in &detours.made {
            let stub = plan.assembly.begin();
            plan.assembly.add(&Piece::default().then_moved(
                text,
                detour.code.clone(),
                detour.code.end,
                &self.stops,
            ));
            plan.patch(Purpose::Entry, &[JUMP], detour.jump + JUMP_BYTES, stub);
            plan.copied.push(start as u32..detour.code.end as u32);
            if detour.jump != start {
                let distance = detour.jump.wrapping_sub(start + HOP_BYTES) as u8;
                plan.hops.push((start as u32, [SHORT_JUMP, distance]));
            }
        }
    }
}

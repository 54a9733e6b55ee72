//! Choosing the stubs that count a file's functions.

use std::ops::Range;

use anyhow::{Result, ensure};
use iced_x86::OpKind;
use rustc_hash::FxHashMap;

use super::births::Birth;
use super::opening::{self, Opening, Refusal, is_in_one_block};
use super::piece::Piece;
use super::plan::{Plan, Purpose, Site, Verdict, Wanted};
use super::survey::{Function, Landing, Linked, Survey, Text, Way};
use super::timers::{self, Timed, Timers};
use crate::elf::Glibc;
use crate::instrument::abi::PAGE;
use crate::instrument::{lookups, thunks};
use crate::x86::{JUMP, JUMP_BYTES};

/// A longer opening is not copied into the stub of each call.
pub const LONGEST_COPY: usize = 48;

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

/// What the stub of a call site needs of the callee.
pub struct Body {
    /// The address by which arcs name it.
    pub callee: u64,
    /// What runs after the count.
    pub piece: Piece,
}

/// A call or a jump that is to have a counter.
struct Counted<'a> {
    end: u64,
    /// What its patch has before the distance. It has no patch if it is made from a stub already.
    opcode: Option<&'static [u8]>,
    /// Where the callee begins.
    start: u64,
    body: &'a Body,
    /// The slot of the global offset table that it goes by.
    slot: Option<u64>,
}

pub struct Entered {
    pub body: Option<Body>,
    /// The rest of it after its opening, if calls there may be diverted.
    pub untouched: Option<Range<u64>>,
}

/// How a call can be led to a stub.
#[derive(Clone, Copy, PartialEq)]
enum Redirect {
    None,
    Patchable,
    /// It is in its function's opening, and so is made from a stub already.
    Copied,
}

pub struct Planner<'a> {
    pub text: Text<'a>,
    pub survey: Survey,
    /// The instructions that lead to births' stubs and to thunks.
    system_calls: Vec<Range<u64>>,
    /// The functions that hooks take over.
    hooked: Vec<Range<u64>>,
    pub timers: Timers,
    /// No patch may lie across two blocks of so many bytes.
    block: u64,
    /// For a running process: the file has sequences that the kernel restarts.
    pub has_rseq: bool,
}

impl<'a> Planner<'a> {
    pub fn new(text: Text<'a>, births: &[Birth], timed: &Timed) -> Result<Planner<'a>> {
        let survey = Survey::of(text);
        ensure!(!survey.uses_gs(), "it uses %gs, as the stubs do");
        // Only the system call in `syscall` is patched.
        let syscall = text.image.runtime(Glibc::Syscall);
        let hooked =
            text.image.runtime_functions().filter(|&function| Some(function) != syscall.as_ref());
        let timers = Timers::new(text, &survey, timed);
        let mut system_calls = Vec::from_iter(births.iter().map(|birth| birth.addresses.clone()));
        system_calls.extend(thunks::sites(text.image).map(|site| site.room.addresses.clone()));
        let (hooked, block) = (hooked.cloned().collect(), PAGE as u64);
        Ok(Planner { text, survey, system_calls, timers, hooked, block, has_rseq: false })
    }

    /// For a running process. Its start-up function has the trampoline, and mcount's inner one may have a uprobe.
    pub fn live(text: Text<'a>, timed: &Timed, block: u64) -> Planner<'a> {
        let (survey, image) = (Survey::of(text), text.image);
        let mut hooked =
            Vec::from_iter(image.runtime_functions().cloned().chain(image.start_up_function()));
        hooked.extend(image.mcount_probe().map(|probe| probe.0..probe.0 + 1));
        let (timers, has_rseq) = (Timers::new(text, &survey, timed), text.has(b"__rseq_cs\0"));
        Planner { text, survey, system_calls: Vec::new(), timers, hooked, block, has_rseq }
    }

    pub fn is_hooked(&self, addresses: &Range<u64>) -> bool {
        self.hooked.iter().any(|hooked| overlap(hooked, addresses))
    }

    fn without_mcount(&self, index: usize) -> Result<Opening, Refusal> {
        let Range { start, end } = self.survey.functions[index].addresses;
        if self.is_hooked(&(start..end)) {
            return Err(Refusal::Hooked);
        }
        let opening = opening::without_mcount(self.text, &self.survey, index)?;
        let addresses = match &opening {
            Opening::Moved(addresses) => start..addresses.end.max(start + JUMP_BYTES),
            Opening::Call { call, .. } => start..call.next_ip(),
        };
        // In a static program, it is the calls of some functions that are patched.
        let leads_to_hook = |instruction: iced_x86::Instruction| {
            let target = instruction.near_branch_target();
            instruction.op0_kind() == OpKind::NearBranch64 && self.is_wrapped(target)
        };
        let is_taken = self.system_calls.iter().any(|call| overlap(call, &addresses))
            || self.text.decoder(addresses).into_iter().any(leads_to_hook);
        if is_taken { Err(Refusal::Hooked) } else { Ok(opening) }
    }

    pub fn is_wrapped(&self, address: u64) -> bool {
        lookups::wrapped(self.text.image).any(|start| start == address)
    }

    /// Makes the stub for a function's opening. Returns what is then known of the function.
    fn enter(&self, index: usize, wanted: Wanted, plan: &mut Plan) -> Entered {
        let (function, timer) = (&self.survey.functions[index], self.timers.of(index));
        let (text, Range { start, end }) = (self.text, function.addresses.clone());
        let is_plain = (wanted == Wanted::All || timer.is_some()) && !function.calls_counter;
        let moved = |addresses, resumes| {
            Piece::start(start, timer).then_moved(text, addresses, resumes, &self.timers.stops)
        };
        let opening = if function.calls_counter && !function.is_inspected {
            opening::with_mcount(text, function)
        } else if is_plain && !self.survey.is_part(text.image, function) {
            let opening = self.without_mcount(index);
            plan.verdicts.push(Verdict { start, refusal: opening.as_ref().err().copied() });
            opening.ok()
        } else {
            None
        };
        let (stub, mut body, mut taken) = (plan.assembly.begin(), None, start);
        plan.entries += usize::from(opening.is_some());
        if let (Some(timer), Some(_)) = (timer, &opening) {
            plan.timers[timer].timed_calls = timers::TimedCalls::All;
        }
        match opening {
            Some(Opening::Moved(addresses)) => {
                let moved = moved(addresses.clone(), addresses.end);
                plan.assembly.add(&Piece::entry(start));
                let shared = Piece::jump(start, plan.assembly.code.len() as u64);
                plan.assembly.add(&moved);
                let piece = if moved.len() <= LONGEST_COPY { moved } else { shared };
                body = Some(Body { callee: start + 1, piece });
                taken = addresses.end;
                plan.patch(Purpose::Entry, &[JUMP], start + JUMP_BYTES, stub);
            }
            Some(Opening::Call { call, caller, is_of_mcount, can_be_copied }) => {
                plan.assembly.add(&Piece::early_call(start, &call, caller, is_of_mcount, timer));
                taken = call.next_ip();
                body = can_be_copied
                    .then(|| Body { callee: taken, piece: moved(start..call.ip(), taken) });
                plan.patch(Purpose::Entry, opening::direct_opcode(&call), taken, stub);
            }
            None => {}
        }
        plan.copied.extend((taken > start).then_some(start as u32..taken as u32));
        // A function without -pg may be handwritten, and hold data that looks like a call.
        // The calls of a timed function are diverted wherever they are.
        let is_looked_at = is_plain || !plan.timers.is_empty();
        let is_trusted = function.calls_counter && !function.is_inspected
            || is_looked_at && function.may_be_patched();
        Entered {
            body,
            untouched: (is_trusted && !self.is_hooked(&function.addresses)).then_some(taken..end),
        }
    }

    /// Each call of a function, and each jump to it from another, with what can be done about that.
    fn ways_into(
        &self,
        function: &Function,
        entered: &[Entered],
    ) -> impl Iterator<Item = (u64, Redirect)> {
        let start = function.addresses.start;
        let landings = self.survey.landings(start..start + 1).iter();
        let is_loop = move |&Landing { way, from, .. }: &Landing| {
            way == Way::Table || matches!(way, Way::Jump | Way::Branch) && function.has_end(from)
        };
        landings.filter(move |landing| !is_loop(landing)).map(|landing| {
            let from = u64::from(landing.from);
            let caller = from.checked_sub(1).and_then(|last| self.survey.index_at(last));
            let redirect = match caller.and_then(|index| entered[index].untouched.as_ref()) {
                _ if !matches!(landing.way, Way::Call | Way::Jump | Way::Branch) => Redirect::None,
                Some(untouched) if from <= untouched.start => Redirect::Copied,
                Some(_) if landing.is_long && is_in_one_block(from - 4..from, self.block) => {
                    Redirect::Patchable
                }
                _ => Redirect::None,
            };
            (from, redirect)
        })
    }

    /// A function whose opening can't be patched is counted all the same, if every way into it can be.
    pub fn enter_by_callers(&self, entered: &mut [Entered], plan: &mut Plan) {
        for at in 0..plan.verdicts.len() {
            let Verdict { start, refusal } = plan.verdicts[at];
            let is_open_to_it = matches!(
                refusal,
                Some(
                    Refusal::JumpedInto
                        | Refusal::Labelled
                        | Refusal::TooShort
                        | Refusal::Unmovable
                        | Refusal::SpansPages
                        | Refusal::NoEntrance
                )
            );
            let Some(index) = self.survey.index_at(start).filter(|_| is_open_to_it) else {
                continue;
            };
            let functions = &self.survey.functions;
            let ways = Vec::from_iter(self.ways_into(&functions[index], entered));
            let is_fallen_into =
                index.checked_sub(1).is_some_and(|before| functions[before].falls_through);
            if is_fallen_into
                || ways.is_empty()
                || ways.iter().any(|&(_, redirect)| redirect != Redirect::Patchable)
            {
                continue;
            }
            let (stub, timer) = (plan.assembly.begin(), self.timers.of(index));
            let body = Piece::start(start, timer).then_moved(
                self.text,
                start..start,
                start,
                &self.timers.stops,
            );
            if let Some(timer) = timer {
                plan.timers[timer].timed_calls = timers::TimedCalls::All;
            }
            plan.assembly.add(&Piece::entry(start));
            plan.assembly.add(&body);
            ways.iter().for_each(|&(end, _)| plan.patch(Purpose::Entry, &[], end, stub));
            (entered[index].body, plan.verdicts[at].refusal) =
                (Some(Body { callee: start + 1, piece: body }), None);
        }
    }

    pub fn plan(self, wanted: Wanted, plan: &mut Plan) {
        self.count(wanted, plan);
        if !self.timers.is_empty() {
            let reserved = [self.hooked, self.system_calls].concat();
            self.timers.plan(self.text, &self.survey, &reserved, plan);
        }
    }

    /// A library's call of its own function by a slot, if that can be patched.
    fn linked_site<'e>(&self, linked: &Linked, entered: &'e [Entered]) -> Option<Counted<'e>> {
        let (end, slot) = (u64::from(linked.end), u64::from(linked.slot));
        let start = *self.survey.own_slots.get(&slot)?;
        let body = entered[self.survey.index_of(start)?].body.as_ref()?;
        let untouched = entered[self.survey.index_at(end - 1)?].untouched.as_ref()?;
        if end <= untouched.start || !is_in_one_block(end - 6..end, self.block) {
            return None;
        }
        Some(Counted { end, opcode: Some(linked.opcode), start, body, slot: Some(slot) })
    }

    /// In order of address.
    fn sites<'e>(&self, entered: &'e [Entered]) -> Vec<Counted<'e>> {
        let mut sites = Vec::new();
        for (function, Entered { body, .. }) in self.survey.functions.iter().zip(entered) {
            let Some(body) = body else { continue };
            for (end, redirect) in self.ways_into(function, entered) {
                let opcode = match redirect {
                    Redirect::None => continue,
                    Redirect::Patchable => Some(&[][..]),
                    Redirect::Copied => None,
                };
                sites.push(Counted {
                    end,
                    opcode,
                    start: function.addresses.start,
                    body,
                    slot: None,
                });
            }
        }
        for linked in &self.survey.linked {
            sites.extend(self.linked_site(linked, entered));
        }
        sites.sort_unstable_by_key(|site| site.end);
        sites
    }

    fn count(&self, wanted: Wanted, plan: &mut Plan) {
        let indices = 0..self.survey.functions.len();
        let mut entered = Vec::from_iter(indices.map(|index| self.enter(index, wanted, plan)));
        self.enter_by_callers(&mut entered, plan);
        self.add_sites(&entered, plan);
    }

    pub fn add_sites(&self, entered: &[Entered], plan: &mut Plan) {
        // By slot: the stub that jumps by it, for when another file has taken the function over.
        let mut exits = FxHashMap::default();
        for Counted { end, opcode, start, body, slot } in self.sites(entered) {
            let guard = slot.map(|slot| {
                let exit = *exits.entry(slot).or_insert_with(|| {
                    let exit = plan.assembly.begin();
                    plan.assembly.add(&Piece::exit(slot, start));
                    exit
                });
                Piece::guard(slot, start, exit.into())
            });
            let bytes = guard.as_ref().map_or(0, Piece::len) + body.piece.len();
            let stub = plan.assembly.begin_counting(bytes);
            if let Some(guard) = &guard {
                plan.assembly.add(guard);
            }
            plan.assembly.count(start, &body.piece);
            plan.sites.to_mut().push(Site { end: end as u32, callee: body.callee as u32, stub });
            if let Some(opcode) = opcode {
                plan.patch(Purpose::Site, opcode, end, stub);
            }
        }
    }
}

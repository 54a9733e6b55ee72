//! The stubs' machine code, and what each of its instructions stands for.
//!
//! The code is made as if the file of stubs began at address 0 of the file that it serves. Stubs keep every
//! register. They change the flags and the bytes below the stack pointer, which the ABI gives up at a call and at a
//! return.

use std::collections::BTreeMap;
use std::ops::Range;

use iced_x86::Register::{ECX, R11, RAX};
use iced_x86::{Instruction, OpKind};

use super::births::Birth;
use super::survey::Text;
use crate::elf::Return;
use crate::instrument::abi::{
    CALLER_BELOW, GRANULE, RAX_BELOW, RED_ZONE_BYTES, RETURN_BELOW, TIMER_BELOW, Timer,
};
use crate::instrument::agent::{Symbol, symbols};
use crate::instrument::live_abi::FOUND_RAX_BELOW;
use crate::x86::Memory::{At, Frame, Stack, Table};
use crate::x86::{JUMP_BYTES, SYSCALL, Writer, ends_flow};

/// How much more the stack has than it would have in the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pushed {
    Nothing = 0,
    Word = 8,
    RedZone = RED_ZONE_BYTES as isize,
}

/// The point in the program that an instruction stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Origin {
    pub address: u64,
    pub pushed: Pushed,
    pub is_counting: bool,
}

impl Origin {
    pub fn at(address: u64) -> Origin {
        Origin { address, pushed: Pushed::Nothing, is_counting: false }
    }

    pub(super) fn called_from(call: &Instruction) -> Origin {
        Origin { pushed: Pushed::Word, ..Origin::at(call.ip()) }
    }

    pub fn counting(self) -> Origin {
        Origin { is_counting: true, ..self }
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    /// An address in the program.
    Text(u64),
    /// The same, for the jump that ends at `end`. That may have a stub of its own.
    Site { to: u64, end: u64 },
    /// An offset in the file of stubs.
    Stubs(u64),
    /// An offset in this piece.
    Local(u64),
    /// The word at this offset in the head, which has the address of one of the agent's routines.
    Routine(u64),
}

/// The word that has the address of one of the agent's routines. It is just before this label.
pub(super) fn routine(label: Symbol) -> Target {
    Target::Routine(label.offset_in(symbols::STUB_HEAD) - 8)
}

/// The timers that are to be stopped before some instructions, by the addresses of those.
#[derive(Default)]
pub struct Stops {
    pub at_returns: BTreeMap<u64, Vec<usize>>,
    /// These are not the timed function's own.
    pub at_other_returns: BTreeMap<u64, Vec<usize>>,
    /// These follow calls.
    pub past_returns: BTreeMap<u64, Vec<usize>>,
    /// The agent is to hear of these, which begin an exception or a `longjmp`.
    pub escapes: Vec<u64>,
}

/// Where the return address of a timed call is.
#[derive(Clone, Copy)]
enum Slot {
    /// So many bytes above the stack pointer.
    OnStack(i32),
    InFrame,
    /// It was this address, where the next call has now put its own.
    Overwritten(u64),
}

/// Code that can go anywhere among the stubs.
pub struct Piece {
    pub code: Writer<Target>,
    /// Where each instruction begins.
    pub origins: Vec<(usize, Origin)>,
    /// Where each timer's offset from the file's first is.
    pub timers: Vec<usize>,
}

impl Default for Piece {
    /// Most have fewer instructions than this makes room for.
    fn default() -> Piece {
        let code = Writer { bytes: Vec::with_capacity(64), links: Vec::new() };
        Piece { code, origins: Vec::with_capacity(8), timers: Vec::new() }
    }
}

impl Piece {
    pub fn len(&self) -> usize {
        self.code.bytes.len()
    }

    /// The writer, for one instruction that stands for `origin`.
    pub(super) fn at(&mut self, origin: Origin) -> &mut Writer<Target> {
        self.origins.push((self.len(), origin));
        &mut self.code
    }

    pub fn jump(origin: u64, to: u64) -> Piece {
        let mut piece = Piece::default();
        piece.at(Origin::at(origin)).jump(Target::Stubs(to));
        piece
    }

    /// Calls a routine of the agent's for each of these timers.
    fn time(&mut self, origin: Origin, slot: Slot, timers: &[usize], label: Symbol) {
        let origin = origin.counting();
        // The routine finds its arguments below its own return address.
        let below = |bytes: u8| -i32::from(bytes) - 8;
        let place = match slot {
            Slot::OnStack(above) => Stack(above),
            Slot::InFrame => Frame(8),
            Slot::Overwritten(_) => Stack(0),
        };
        for (index, &timer) in timers.iter().enumerate() {
            self.at(origin).store(Stack(below(RAX_BELOW)), RAX);
            // Past a return, the first of these calls overwrites the return address.
            if index == 0 {
                match slot {
                    Slot::Overwritten(was) => {
                        self.at(origin).load_address(RAX, At(Target::Text(was)))
                    }
                    Slot::OnStack(_) | Slot::InFrame => self.at(origin).load(RAX, place),
                }
                self.at(origin).store(Stack(below(RETURN_BELOW)), RAX);
            }
            self.at(origin).load_address(RAX, place);
            self.at(origin).store_constant(below(TIMER_BELOW), (timer * size_of::<Timer>()) as i32);
            self.timers.push(self.len() - 4);
            self.at(origin).call_by(routine(label));
        }
    }

    fn stop_before(&mut self, address: u64, stops: &Stops) {
        let origin = Origin::at(address);
        for (stops, above, label) in [
            (&stops.past_returns, -8, symbols::HEAD_STOP_TIMER_ELSEWHERE_AT),
            (&stops.at_other_returns, 0, symbols::HEAD_STOP_TIMER_ELSEWHERE_AT),
            (&stops.at_returns, 0, symbols::HEAD_STOP_TIMER_AT),
        ] {
            if let Some(timers) = stops.get(&address) {
                self.time(origin, Slot::OnStack(above), timers, label);
            }
        }
        if stops.escapes.contains(&address) {
            self.escape(origin);
        }
    }

    pub fn escape(&mut self, origin: Origin) {
        self.at(origin.counting()).call_by(routine(symbols::HEAD_ESCAPE_AT));
    }

    /// Starts the timer, if there is one, of a call whose return address is there.
    pub fn start_timer(&mut self, origin: Origin, caller: Return, timer: Option<usize>) {
        let slot = match caller {
            Return::OnStack(above) => Slot::OnStack(i32::from(above) + origin.pushed as i32),
            Return::InFrame => Slot::InFrame,
        };
        self.time(origin, slot, timer.as_slice(), symbols::HEAD_START_TIMER_AT);
    }

    /// Starts the timer, if there is one, of the function that begins here.
    pub fn start(function: u64, timer: Option<usize>) -> Piece {
        let (mut piece, origin) = (Piece::default(), Origin::at(function));
        piece.start_timer(origin, Return::OnStack(0), timer);
        piece
    }

    /// Copies these instructions, and returns the last.
    pub fn copy(
        &mut self,
        text: Text,
        addresses: Range<u64>,
        stops: &Stops,
    ) -> Option<Instruction> {
        let (first_origin, first_link) = (self.origins.len(), self.code.links.len());
        let mut last = None;
        for original in text.decoder(addresses) {
            let (address, end) = (original.ip(), original.next_ip());
            self.stop_before(address, stops);
            let target = |to| match original.op0_kind() {
                OpKind::NearBranch64 => Target::Site { to, end },
                _ => Target::Text(to),
            };
            self.at(Origin::at(address)).relocate(&original, text.from(address), target);
            last = Some(original);
        }
        // A jump from one of them to another stays in the copy.
        let copies = &self.origins[first_origin..];
        for link in &mut self.code.links[first_link..] {
            if let Target::Site { to, .. } = link.target
                && let Some(&(copy, _)) = copies.iter().find(|(_, origin)| origin.address == to)
            {
                link.target = Target::Local(copy as u64);
            }
        }
        last
    }

    /// Runs these instructions of a function's, and goes on at `resumes`.
    pub fn then_moved(
        mut self,
        text: Text,
        addresses: Range<u64>,
        resumes: u64,
        stops: &Stops,
    ) -> Piece {
        if !self.copy(text, addresses.clone(), stops).is_some_and(|last| ends_flow(&last)) {
            self.at(Origin::at(addresses.end)).jump(Target::Text(resumes));
        }
        self
    }

    /// Has the near counter count a call of `callee`. With `returns`, that one's `ret` ends the stub.
    pub fn count(&mut self, origin: Origin, caller: Return, callee: u64, returns: bool) {
        let origin = origin.counting();
        let below = |bytes: u8| Stack(-i32::from(bytes) - if returns { 0 } else { 8 });
        let caller = match caller {
            Return::InFrame => Frame(8),
            Return::OnStack(above) => Stack(i32::from(above) + origin.pushed as i32),
        };
        self.at(origin).store(below(RAX_BELOW), RAX);
        self.at(origin).load(RAX, caller);
        self.at(origin).store(below(CALLER_BELOW), RAX);
        self.at(origin).load_address(RAX, At(Target::Text(callee)));
        let near_counter = Target::Stubs(symbols::NEAR_COUNTER.offset_in(symbols::STUB_HEAD));
        if returns {
            self.at(origin).jump(near_counter)
        } else {
            self.at(origin).call(near_counter)
        }
    }

    /// What the jump at a function's start leads to. Its moved instructions must follow.
    pub fn entry(start: u64) -> Piece {
        let mut piece = Piece::default();
        // Arcs name a callee as they would a return address, by the byte after.
        piece.count(Origin::at(start), Return::OnStack(0), start + 1, false);
        piece
    }

    /// In a running process: adds one to a counter in the thread's table, whose offset is in the four bytes before
    /// the last instruction. A thread that has none goes to the function instead, and is counted there.
    pub fn count_in_table(function: u64) -> Piece {
        let (mut piece, origin) = (Piece::default(), Origin::at(function).counting());
        let find = symbols::NEAR_COUNTER.offset_in(symbols::STUB_HEAD)
            + symbols::LIVE_FIND.offset_in(symbols::LIVE_COUNTER);
        piece.at(origin).call(Target::Stubs(find));
        piece.at(origin).jump_unless_equal(Target::Text(function));
        piece.at(origin).increment(Table(0));
        piece.at(origin).load(RAX, Stack(-FOUND_RAX_BELOW));
        piece
    }

    /// Leaves for the stub at `exit`, unless this slot holds this function. Even `%r11` may hold an argument, as
    /// it does with `preserve_none`.
    pub fn guard(slot: u64, function: u64, exit: u64) -> Piece {
        let (mut piece, origin) = (Piece::default(), Origin::at(function).counting());
        piece.at(origin).store(Stack(-8), RAX);
        piece.at(origin).load_address(RAX, At(Target::Text(function)));
        piece.at(origin).compare(At(Target::Text(slot)), RAX);
        piece.at(origin).load(RAX, Stack(-8));
        piece.at(origin).jump_unless_equal(Target::Stubs(exit));
        piece
    }

    /// Jumps by this slot, which is expected to hold this function.
    pub fn exit(slot: u64, function: u64) -> Piece {
        let mut piece = Piece::default();
        piece.at(Origin::at(function).counting()).jump_by(Target::Text(slot));
        piece
    }

    /// What the call in a function's opening leads to.
    pub fn early_call(
        start: u64,
        call: &Instruction,
        caller: Return,
        is_of_mcount: bool,
        timer: Option<usize>,
    ) -> Piece {
        let (mut piece, origin) = (Piece::default(), Origin::called_from(call));
        piece.start_timer(origin, caller, timer);
        if is_of_mcount {
            piece.count(origin, caller, call.next_ip(), true);
        } else {
            piece.count(origin, caller, start + 1, false);
            piece.go_on_with(call);
        }
        piece
    }

    /// Jumps to the target of a call that has led to this stub.
    pub fn go_on_with(&mut self, call: &Instruction) {
        let writer = self.at(Origin::called_from(call));
        if call.is_ip_rel_memory_operand() {
            writer.jump_by(Target::Text(call.ip_rel_memory_address()));
        } else {
            writer.jump(Target::Site { to: call.near_branch_target(), end: call.next_ip() });
        }
    }

    /// What a call leads to if the calls of these timers return straight to it.
    pub fn next_call(call: &Instruction, timers: &[usize]) -> Piece {
        let (mut piece, slot) = (Piece::default(), Slot::Overwritten(call.ip()));
        piece.time(Origin::called_from(call), slot, timers, symbols::HEAD_STOP_TIMER_ELSEWHERE_AT);
        piece.go_on_with(call);
        piece
    }

    /// The pieces for a system call, of which each but the last may go on to the next. The kernel overwrites
    /// `%rcx` and `%r11`, so those are free after it.
    pub fn birth(text: Text, Birth { addresses, numbers }: &Birth) -> Vec<Piece> {
        let (call, resumes) = (addresses.end - SYSCALL.len() as u64, Target::Text(addresses.end));
        let (before, after) = (Origin::at(call), Origin::at(addresses.end));
        let mut first = Piece::default();
        first.copy(text, addresses.start..call, &Stops::default());
        let mut pieces = vec![first];
        for &number in numbers {
            let mut piece = Piece::default();
            piece.at(before).compare_eax(number);
            piece.at(before).jump_unless_equal(Target::Local(0));
            piece.at(before).syscall();
            piece.at(after).test(RAX);
            piece.at(after).jump_unless_equal(resumes);
            piece.at(after).load_constant(ECX, number);
            piece.at(after).load_address(R11, At(resumes));
            piece.at(after).jump_by(routine(symbols::HEAD_ON_ZERO_AT));
            // Origins never go down within a granule, so the next piece begins a new one.
            piece.code.links[0].target =
                Target::Local(piece.len().next_multiple_of(GRANULE) as u64);
            pieces.push(piece);
        }
        let mut last = Piece::default();
        if call >= addresses.start + JUMP_BYTES {
            last.at(before).jump(Target::Text(call));
        } else {
            last.at(before).syscall();
            last.at(after).jump(resumes);
        }
        pieces.push(last);
        pieces
    }
}

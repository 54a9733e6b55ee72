//! The stubs' machine code, and what each of its instructions stands for.
//!
//! The code is made as if the file of stubs began at address 0 of the file that it serves.

use std::collections::BTreeMap;
use std::ops::Range;

use iced_x86::{Code, Instruction, OpKind};

use super::births::Birth;
use super::opening::ends_flow;
use super::survey::Text;
use crate::elf::Return;
use crate::instrument::abi::{CALLER_BELOW, GRANULE, RAX_BELOW, RETURN_BELOW, TIMER_BELOW, Timer};
use crate::instrument::agent::{Symbol, symbols};
use crate::instrument::x86::{CALL, JUMP, SYSCALL};

/// The point in the program that an instruction stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Origin {
    pub address: u64,
    /// The stack has one word more than it would have there.
    pub is_pushed: bool,
    pub is_counting: bool,
}

impl Origin {
    pub fn at(address: u64) -> Origin {
        Origin { address, is_pushed: false, is_counting: false }
    }

    pub fn counting(self) -> Origin {
        Origin { is_counting: true, ..self }
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    /// An address in the program.
    Text(u64),
    /// The same, for the jump that ends at the second address. That may have a stub of its own.
    Site(u64, u64),
    /// An offset in the file of stubs, or in this piece.
    Stubs(u64),
    Local(u64),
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

const STORE_RAX_AT_RSP: [u8; 4] = [0x48, 0x89, 0x44, 0x24];

/// Code that can go anywhere among the stubs.
#[derive(Default)]
pub struct Piece {
    pub bytes: Vec<u8>,
    /// Where each instruction begins.
    pub origins: Vec<(usize, Origin)>,
    /// Where each distance is, and where its instruction ends.
    pub distances: Vec<(usize, usize, Target)>,
    /// Where each timer's offset from the file's first is.
    pub timers: Vec<usize>,
}

impl Piece {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    fn add(&mut self, origin: Origin, parts: &[&[u8]]) {
        self.origins.push((self.len(), origin));
        parts.iter().for_each(|part| self.bytes.extend(*part));
    }

    /// An instruction that ends in a distance.
    fn refer(&mut self, origin: Origin, opcode: &[u8], target: Target) {
        self.add(origin, &[opcode, &[0; 4]]);
        self.distances.push((self.len() - 4, self.len(), target));
    }

    pub fn jump(origin: u64, to: u64) -> Piece {
        let mut piece = Piece::default();
        piece.refer(Origin::at(origin), &[JUMP], Target::Stubs(to));
        piece
    }

    /// Calls a routine of the agent's for each of these timers.
    fn time(&mut self, origin: Origin, slot: Slot, timers: &[usize], routine_at: Symbol) {
        const LOAD: u8 = 0x8b;
        const LOAD_ADDRESS: u8 = 0x8d;
        let origin = origin.counting();
        let below = |bytes: u8| [(bytes + 8).wrapping_neg()];
        let to_rax = |piece: &mut Piece, opcode| match slot {
            Slot::Overwritten(address) if opcode == LOAD => {
                piece.refer(origin, &[0x48, LOAD_ADDRESS, 0x05], Target::Text(address))
            }
            Slot::Overwritten(_) => piece.add(origin, &[&[0x48, opcode, 0x04, 0x24]]),
            Slot::OnStack(above) => {
                piece.add(origin, &[&[0x48, opcode, 0x84, 0x24], &above.to_le_bytes()])
            }
            Slot::InFrame => piece.add(origin, &[&[0x48, opcode, 0x45, 0x08]]),
        };
        for (index, &timer) in timers.iter().enumerate() {
            self.add(origin, &[&STORE_RAX_AT_RSP, &below(RAX_BELOW)]);
            // Past a return, the first of these calls overwrites the return address.
            if index == 0 {
                to_rax(self, LOAD);
                self.add(origin, &[&STORE_RAX_AT_RSP, &below(RETURN_BELOW)]);
            }
            to_rax(self, LOAD_ADDRESS);
            // movq $offset, N(%rsp)
            let offset = (timer * size_of::<Timer>()) as u32;
            self.add(
                origin,
                &[&[0x48, 0xc7, 0x44, 0x24], &below(TIMER_BELOW), &offset.to_le_bytes()],
            );
            self.timers.push(self.len() - 4);
            self.call_agent(origin, routine_at);
        }
    }

    fn stop_before(&mut self, address: u64, stops: &Stops) {
        let origin = Origin::at(address);
        for (stops, above, routine_at) in [
            (&stops.past_returns, -8, symbols::HEAD_STOP_TIMER_ELSEWHERE_AT),
            (&stops.at_other_returns, 0, symbols::HEAD_STOP_TIMER_ELSEWHERE_AT),
            (&stops.at_returns, 0, symbols::HEAD_STOP_TIMER_AT),
        ] {
            if let Some(timers) = stops.get(&address) {
                self.time(origin, Slot::OnStack(above), timers, routine_at);
            }
        }
        if stops.escapes.contains(&address) {
            self.call_agent(origin.counting(), symbols::HEAD_ESCAPE_AT);
        }
    }

    fn call_agent(&mut self, origin: Origin, routine_at: Symbol) {
        // call *routine(%rip)
        self.refer(
            origin,
            &[0xff, 0x15],
            Target::Stubs(routine_at.offset_in(symbols::STUB_HEAD) - 8),
        );
    }

    /// Starts the timer, if there is one, of the function that begins here.
    pub fn start(function: u64, timer: Option<usize>) -> Piece {
        let mut piece = Piece::default();
        piece.time(
            Origin::at(function),
            Slot::OnStack(0),
            timer.as_slice(),
            symbols::HEAD_START_TIMER_AT,
        );
        piece
    }

    /// Copies these instructions, and returns the last.
    fn copy(&mut self, text: Text, addresses: Range<u64>, stops: &Stops) -> Option<Instruction> {
        let (mut decoder, mut last, mut inner) =
            (text.decoder(addresses.clone()), None, Vec::new());
        let first = self.origins.len();
        while decoder.can_decode() {
            let it = decoder.decode();
            let (origin, bytes) = (Origin::at(it.ip()), &text.from(it.ip())[..it.len()]);
            self.stop_before(it.ip(), stops);
            if it.op0_kind() == OpKind::NearBranch64 {
                let condition = bytes[it.len() - if it.is_jcc_near() { 5 } else { 2 }] & 0xf;
                let opcode =
                    if it.is_jmp_short_or_near() { &[JUMP][..] } else { &[0x0f, 0x80 | condition] };
                inner.extend(
                    addresses
                        .contains(&it.near_branch_target())
                        .then_some((self.distances.len(), it.near_branch_target())),
                );
                self.refer(origin, opcode, Target::Site(it.near_branch_target(), it.next_ip()));
            } else {
                self.add(origin, &[bytes]);
                if it.is_ip_rel_memory_operand() {
                    let at = self.len() - it.len()
                        + decoder.get_constant_offsets(&it).displacement_offset();
                    self.distances.push((at, self.len(), Target::Text(it.ip_rel_memory_address())));
                }
            }
            last = Some(it);
        }
        for (index, to) in inner {
            if let Some(&(copy, _)) =
                self.origins[first..].iter().find(|(_, origin)| origin.address == to)
            {
                self.distances[index].2 = Target::Local(copy as u64);
            }
        }
        last
    }

    /// Runs these instructions of a function's, and goes on at `resumes`.
    pub fn moved(text: Text, addresses: Range<u64>, resumes: u64, stops: &Stops) -> Piece {
        Piece::default().then_moved(text, addresses, resumes, stops)
    }

    pub fn then_moved(
        mut self,
        text: Text,
        addresses: Range<u64>,
        resumes: u64,
        stops: &Stops,
    ) -> Piece {
        if !self.copy(text, addresses.clone(), stops).is_some_and(|last| ends_flow(&last)) {
            self.refer(Origin::at(addresses.end), &[JUMP], Target::Text(resumes));
        }
        self
    }

    /// Has the near counter count a call of `callee`. With `returns`, that one's `ret` ends the stub.
    fn count(&mut self, origin: Origin, caller: Return, callee: u64, returns: bool) {
        let (origin, more) = (origin.counting(), if returns { 0 } else { 8 });
        self.add(origin, &[&STORE_RAX_AT_RSP, &[(RAX_BELOW + more).wrapping_neg()]]);
        match caller {
            // mov 8(%rbp), %rax
            Return::InFrame => self.add(origin, &[&[0x48, 0x8b, 0x45, 0x08]]),
            // mov N(%rsp), %rax
            Return::OnStack(above) => {
                let above = u32::from(above) + 8 * u32::from(origin.is_pushed);
                match u8::try_from(above) {
                    Ok(short @ ..0x80) => self.add(origin, &[&[0x48, 0x8b, 0x44, 0x24, short]]),
                    _ => self.add(origin, &[&[0x48, 0x8b, 0x84, 0x24], &above.to_le_bytes()]),
                }
            }
        }
        self.add(origin, &[&STORE_RAX_AT_RSP, &[(CALLER_BELOW + more).wrapping_neg()]]);
        // lea callee(%rip), %rax
        self.refer(origin, &[0x48, 0x8d, 0x05], Target::Text(callee));
        let near = Target::Stubs(symbols::NEAR_COUNTER.offset_in(symbols::STUB_HEAD));
        self.refer(origin, &[if returns { JUMP } else { CALL }], near);
    }

    /// What the jump at a function's start leads to. Its moved instructions must follow.
    pub fn entry(start: u64) -> Piece {
        let mut piece = Piece::default();
        // Arcs name a callee as they would a return address, by the byte after.
        piece.count(Origin::at(start), Return::OnStack(0), start + 1, false);
        piece
    }

    /// Leaves for the stub at `exit`, unless this slot holds this function. No caller expects `%r11` to survive the PLT.
    pub fn guard(slot: u64, function: u64, exit: u64) -> Piece {
        let (mut piece, origin) = (Piece::default(), Origin::at(function).counting());
        // lea function(%rip), %r11; cmp %r11, slot(%rip); jne
        piece.refer(origin, &[0x4c, 0x8d, 0x1d], Target::Text(function));
        piece.refer(origin, &[0x4c, 0x39, 0x1d], Target::Text(slot));
        piece.refer(origin, &[0x0f, 0x85], Target::Stubs(exit));
        piece
    }

    /// Jumps by this slot, which is expected to hold this function.
    pub fn exit(slot: u64, function: u64) -> Piece {
        let mut piece = Piece::default();
        piece.refer(Origin::at(function).counting(), &[0xff, 0x25], Target::Text(slot));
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
        let (mut piece, origin) =
            (Piece::default(), Origin { is_pushed: true, ..Origin::at(call.ip()) });
        let slot = match caller {
            Return::OnStack(above) => Slot::OnStack(i32::from(above) + 8),
            Return::InFrame => Slot::InFrame,
        };
        piece.time(origin, slot, timer.as_slice(), symbols::HEAD_START_TIMER_AT);
        piece.count(
            origin,
            caller,
            if is_of_mcount { call.next_ip() } else { start + 1 },
            is_of_mcount,
        );
        if !is_of_mcount {
            piece.go_on_with(origin, call);
        }
        piece
    }

    /// Jumps to the target of a call that has led to this stub.
    fn go_on_with(&mut self, origin: Origin, call: &Instruction) {
        match call.code() {
            Code::Call_rm64 => {
                self.refer(origin, &[0xff, 0x25], Target::Text(call.ip_rel_memory_address()))
            }
            _ => {
                self.refer(origin, &[JUMP], Target::Site(call.near_branch_target(), call.next_ip()))
            }
        }
    }

    /// What a call leads to if the calls of these timers return straight to it.
    pub fn next_call(call: &Instruction, timers: &[usize]) -> Piece {
        let (mut piece, origin) =
            (Piece::default(), Origin { is_pushed: true, ..Origin::at(call.ip()) });
        piece.time(
            origin,
            Slot::Overwritten(call.ip()),
            timers,
            symbols::HEAD_STOP_TIMER_ELSEWHERE_AT,
        );
        piece.go_on_with(origin, call);
        piece
    }

    /// The pieces for a system call, of which each but the last may go on to the next.
    pub fn birth(text: Text, Birth { addresses, numbers }: &Birth) -> Vec<Piece> {
        let (call, resumes) = (addresses.end - SYSCALL.len() as u64, addresses.end);
        let (before, after) = (Origin::at(call), Origin::at(resumes));
        let mut first = Piece::default();
        first.copy(text, addresses.start..call, &Stops::default());
        let mut pieces = vec![first];
        for number in numbers.iter().map(|number| number.to_le_bytes()) {
            let mut piece = Piece::default();
            // cmp $number, %eax; jne to the piece's end
            piece.add(before, &[&[0x3d], &number]);
            piece.refer(before, &[0x0f, 0x85], Target::Local(0));
            piece.add(before, &[&SYSCALL]);
            // test %rax, %rax; jnz; mov $number, %ecx; lea resumes(%rip), %r11; jmp *on_zero(%rip)
            piece.add(after, &[&[0x48, 0x85, 0xc0]]);
            piece.refer(after, &[0x0f, 0x85], Target::Text(resumes));
            piece.add(after, &[&[0xb9], &number]);
            piece.refer(after, &[0x4c, 0x8d, 0x1d], Target::Text(resumes));
            piece.refer(
                after,
                &[0xff, 0x25],
                Target::Stubs(symbols::HEAD_ON_ZERO_AT.offset_in(symbols::STUB_HEAD) - 8),
            );
            // Origins never go down within a granule, so the next piece begins a new one.
            piece.distances[0].2 = Target::Local(piece.len().next_multiple_of(GRANULE) as u64);
            pieces.push(piece);
        }
        let mut last = Piece::default();
        if call >= addresses.start + super::opening::JUMP_BYTES {
            last.refer(before, &[JUMP], Target::Text(call));
        } else {
            last.add(before, &[&SYSCALL]);
            last.refer(after, &[JUMP], Target::Text(resumes));
        }
        pieces.push(last);
        pieces
    }
}

//! The instructions that run once for each call of a function, and before which a stub could count that call.

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::super::opening::{self, Refusal};
use super::super::planner::Planner;
use super::super::survey::{LONGEST_OPENING, Way};
use crate::elf::Return;
use crate::x86::{Fate, is_movable, may_fault};

pub struct Candidate {
    pub instruction: Instruction,
    /// Where the function's return address is, just before that.
    pub caller: Return,
}

impl Candidate {
    pub fn is_call(&self) -> bool {
        self.instruction.mnemonic() == Mnemonic::Call
    }
}

/// What a function has done to the stack so far.
#[derive(Clone, Copy, Default)]
struct Frame {
    /// How far the stack pointer is below the return address.
    depth: i64,
    /// The same for `%rbp`, once that is the frame pointer.
    base: Option<i64>,
}

impl Frame {
    fn caller(self) -> Option<Return> {
        match u8::try_from(self.depth) {
            Ok(depth) => Some(Return::OnStack(depth)),
            Err(_) => (self.base == Some(8)).then_some(Return::InFrame),
        }
    }

    /// Whether its operand in memory may be below the stack pointer.
    fn may_reach_red_zone(self, instruction: &Instruction) -> bool {
        let displacement = instruction.memory_displacement64() as i64;
        let above = match (instruction.memory_base(), self.base) {
            (Register::RSP, _) => displacement,
            (Register::RBP, Some(base)) => displacement.wrapping_add(self.depth - base),
            _ => return false,
        };
        above < 0 || instruction.memory_index() != Register::None
    }

    /// A local variable is always there.
    fn may_fault(self, instruction: &Instruction) -> bool {
        may_fault(instruction)
            && !(self.base.is_some() && instruction.memory_base() == Register::RBP)
    }

    /// `None` unless the bytes below the stack pointer are still free after this instruction, as stubs need them to be.
    fn after(self, instruction: &Instruction) -> Option<Frame> {
        let [first, second] =
            [instruction.op0_register(), instruction.op1_register()].map(Register::full_register);
        let is_of_stack = |register| {
            register == Register::RSP || register == Register::RBP && self.base.is_some()
        };
        match instruction.code() {
            _ if self.may_reach_red_zone(instruction) => None,
            Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 if first == Register::RSP => {
                let bytes = instruction.immediate(1) as i64;
                (bytes >= 0).then_some(Frame { depth: self.depth + bytes, ..self })
            }
            Code::Mov_rm64_r64 | Code::Mov_r64_rm64
                if [first, second] == [Register::RBP, Register::RSP] =>
            {
                Some(Frame { base: Some(self.depth), ..self })
            }
            _ if is_of_stack(first) || is_of_stack(second) => None,
            Code::Push_r64 => Some(Frame { depth: self.depth + 8, ..self }),
            _ => (!instruction.is_stack_instruction()).then_some(self),
        }
    }
}

/// In order. Only the last can be a call.
pub fn candidates(planner: &Planner, index: usize) -> Result<Vec<Candidate>, Refusal> {
    let (text, survey) = (planner.text, &planner.survey);
    opening::check(text, survey, index)?;
    let function = &survey.functions[index];
    let (start, mut frame, mut found) = (function.addresses.start, Frame::default(), Vec::new());
    // The survey knows of a function's own jumps only so far into it.
    let limit = start + LONGEST_OPENING;
    let is_called_by_pointer = survey.has_pointer_to(start);
    let landing = opening::inner_landings(survey, function, limit).next();
    for instruction in text.decoder(function.addresses.clone()) {
        let is_call = instruction.mnemonic() == Mnemonic::Call;
        let target = instruction.near_branch_target();
        let is_fixed = if is_call {
            function.addresses.contains(&target) && target != start
        } else {
            !is_movable(&instruction) || instruction.code() == Code::Syscall
        };
        let end = landing.map_or(limit, |landing| landing.to.into());
        if is_fixed || instruction.next_ip() > end || planner.is_wrapped(target) {
            break;
        }
        // The stubs of its callers run copies of all up to the entrance.
        if !is_call && function.may_be_known_to_fault(&instruction) {
            return if found.is_empty() { Err(Refusal::MayFault) } else { Ok(found) };
        }
        if instruction.code() != Code::Endbr64
            && text.fate_of_flags(instruction.ip()) != Fate::Read
            && let Some(caller) = frame.caller()
        {
            found.push(Candidate { instruction, caller });
        }
        // A store may begin a sequence of rseq, which the kernel restarts by the address that a thread has reached.
        let may_restart = planner.has_rseq && instruction.op0_kind() == OpKind::Memory;
        // A fault's handler may end the call by `longjmp` or an exception. Only a direct one has been counted by then.
        let may_end_call = is_called_by_pointer && frame.may_fault(&instruction);
        let goes_on =
            instruction.flow_control() == FlowControl::Next && !may_restart && !may_end_call;
        match frame.after(&instruction).filter(|_| goes_on) {
            Some(next) => frame = next,
            None => break,
        }
    }
    match landing.filter(|_| found.is_empty()).map(|landing| landing.way) {
        None => Ok(found),
        Some(Way::Read) => Err(Refusal::Read),
        Some(Way::Address) => Err(Refusal::Labelled),
        Some(Way::Call | Way::Jump | Way::Branch | Way::Table | Way::Word) => {
            Err(Refusal::JumpedInto)
        }
    }
}

//! One frame's registers, and the ways to work out its caller's. Nothing here checks a result.

use gimli::{
    CfaRule, EndianSlice, EvaluationResult, Expression, LittleEndian, Location, Piece,
    RegisterRule, Value, X86_64,
};

use crate::elf::{Exit, Image, Rule};
use crate::sample::REGISTERS;

pub const BP: usize = X86_64::RBP.0 as usize;
pub const SP: usize = X86_64::RSP.0 as usize;
pub const IP: usize = X86_64::RA.0 as usize;

/// The ABI keeps signals away from so many bytes below the stack pointer.
const RED_ZONE: u64 = 128;

pub type Registers = [Option<u64>; REGISTERS];

/// A frame's registers, and the copy of the stack.
pub struct Frame<'a> {
    pub registers: Registers,
    pub stack: &'a [u8],
    pub stack_start: u64,
}

impl Frame<'_> {
    pub fn word(&self, address: u64) -> Option<u64> {
        let rest = self.stack.get(address.checked_sub(self.stack_start)? as usize..)?;
        Some(u64::from_le_bytes(*rest.first_chunk()?))
    }

    fn is_in_red_zone(&self, address: u64) -> bool {
        (self.stack_start.saturating_sub(RED_ZONE)..self.stack_start).contains(&address)
    }

    fn register(&self, register: gimli::Register) -> Option<u64> {
        *self.registers.get(usize::from(register.0))?
    }

    fn evaluate(
        &self,
        expression: Expression<EndianSlice<LittleEndian>>,
        start: Option<u64>,
        in_red_zone: Option<u64>,
    ) -> Option<u64> {
        let encoding =
            gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
        let mut evaluation = expression.evaluation(encoding);
        evaluation.set_max_iterations(100);
        if let Some(start) = start {
            evaluation.set_initial_value(start);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.register(register)?))
                }
                EvaluationResult::RequiresMemory { address, .. } => {
                    let word =
                        if self.is_in_red_zone(address) { in_red_zone } else { self.word(address) };
                    evaluation.resume_with_memory(Value::Generic(word?))
                }
                EvaluationResult::Complete => break,
                _ => return None,
            };
        }
        match evaluation.as_result() {
            [Piece { location: Location::Address { address }, .. }] => Some(*address),
            _ => None,
        }
    }

    /// A register that is saved at this address. An epilogue has popped what is just below the
    /// stack pointer, though the rule may not say so.
    fn saved(&self, register: gimli::Register, address: u64) -> Option<u64> {
        if register != X86_64::RA && self.is_in_red_zone(address) {
            return self.register(register);
        }
        self.word(address)
    }

    pub fn caller_by_rule(&self, code: &Image, rule: &Rule) -> Option<Registers> {
        self.caller_supposing(code, rule, None)
    }

    /// The copy begins at the stack pointer. `in_red_zone` stands for any word just below that.
    pub fn caller_supposing(
        &self,
        code: &Image,
        rule: &Rule,
        in_red_zone: Option<u64>,
    ) -> Option<Registers> {
        let evaluate = |expression, start| {
            self.evaluate(code.unwind_expression(rule, expression)?, start, in_red_zone)
        };
        let base = match rule.frame {
            CfaRule::RegisterAndOffset { register, offset } => {
                self.register(register)?.wrapping_add_signed(offset)
            }
            CfaRule::Expression(expression) => evaluate(expression, None)?,
        };
        let mut caller = self.registers;
        (caller[SP], caller[IP]) = (Some(base), None);
        // Go's rules leave out the frame pointer, which its functions save below the return address.
        if code.is_go && self.registers[BP] == Some(base.wrapping_sub(16)) {
            caller[BP] = self.word(base.wrapping_sub(16));
        }
        for &(register, ref how) in &rule.registers {
            let value = match *how {
                RegisterRule::SameValue => continue,
                RegisterRule::Offset(offset) => {
                    self.saved(register, base.wrapping_add_signed(offset))
                }
                RegisterRule::ValOffset(offset) => Some(base.wrapping_add_signed(offset)),
                RegisterRule::Register(other) => self.register(other),
                RegisterRule::Expression(place) => {
                    evaluate(place, Some(base)).and_then(|address| self.saved(register, address))
                }
                RegisterRule::ValExpression(value) => evaluate(value, Some(base)),
                _ => None,
            };
            if let Some(slot) = caller.get_mut(usize::from(register.0)) {
                *slot = value;
            }
        }
        Some(caller)
    }

    pub fn caller_by_exit(&self, exit: &Exit) -> Option<Registers> {
        let word_at = |address| self.word(address);
        let slot = exit.return_slot.evaluate(&self.registers, word_at)?;
        // A slot that is much further down is on another stack, to which the function will switch back.
        const LARGEST_FRAME: u64 = 1 << 20;
        if self.registers[SP]
            .is_some_and(|top| (1..LARGEST_FRAME).contains(&top.wrapping_sub(slot)))
        {
            return None;
        }
        let mut caller = self.registers;
        for (number, register) in caller[..IP].iter_mut().enumerate() {
            if exit.lost & (1 << number) != 0 {
                *register = None;
            }
        }
        for &(number, value) in &exit.restored {
            caller[number] = value.evaluate(&self.registers, word_at);
        }
        caller[IP] = self.word(slot);
        Some(caller)
    }

    /// For code that has changed no saved register, and has so many bytes on the stack.
    pub fn caller_above(&self, bytes: u64) -> Option<Registers> {
        let (mut caller, slot) = (self.registers, self.registers[SP]?.checked_add(bytes)?);
        (caller[IP], caller[SP]) = (self.word(slot), slot.checked_add(8));
        Some(caller)
    }

    pub fn caller_by_frame_pointer(&self) -> Option<Registers> {
        let base = self.registers[BP].filter(|&base| Some(base) >= self.registers[SP])?;
        let mut caller = [None; REGISTERS];
        caller[SP] = Some(base.checked_add(16)?);
        (caller[BP], caller[IP]) = (self.word(base), self.word(base + 8));
        Some(caller)
    }

    /// The part of the kernel's walk that comes after this frame, if that walk came through it.
    pub fn rest_of<'c>(&self, chain: &'c [u64], first_frame_pointer: u64) -> Option<&'c [u64]> {
        let walk = std::iter::successors(Some(first_frame_pointer), |&base| self.word(base));
        let index = walk.take(chain.len()).position(|base| Some(base) == self.registers[BP])?;
        chain.get(index + 1..)
    }
}

//! What a run of instructions does to the registers and the stack, in terms of the state before it.

use iced_x86::{
    Code, Instruction, InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess, OpKind,
    Register,
};

/// The general registers, in the order of DWARF's numbers.
const GENERAL: [Register; 16] = [
    Register::RAX,
    Register::RDX,
    Register::RCX,
    Register::RBX,
    Register::RSI,
    Register::RDI,
    Register::RBP,
    Register::RSP,
    Register::R8,
    Register::R9,
    Register::R10,
    Register::R11,
    Register::R12,
    Register::R13,
    Register::R14,
    Register::R15,
];
const BP: usize = 6;
const SP: usize = 7;
/// A function that realigns its stack loads its old stack pointer, and then loads through that.
const MOST_LOADS: usize = 2;
/// Registers are saved early in a run or not at all, so later stores can be left out.
const MOST_STORES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Origin {
    /// What this register held before the run.
    Register(u8),
    /// What the instruction at an address with these low bits has computed.
    Computed(u32),
}

/// An origin plus an offset, which may then be loaded from memory and get a further offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    origin: Origin,
    loads: u8,
    offsets: [i32; MOST_LOADS + 1],
}

impl Value {
    fn of(origin: Origin) -> Value {
        Value { origin, loads: 0, offsets: [0; MOST_LOADS + 1] }
    }

    fn in_register(number: usize) -> Value {
        Value::of(Origin::Register(number as u8))
    }

    fn computed_by(instruction: &Instruction) -> Value {
        Value::of(Origin::Computed(instruction.ip32()))
    }

    fn plus(mut self, offset: i32) -> Value {
        let last = &mut self.offsets[usize::from(self.loads)];
        *last = last.wrapping_add(offset);
        self
    }

    /// The word that was at this address before the run.
    fn loaded(self) -> Option<Value> {
        (usize::from(self.loads) < MOST_LOADS).then_some(Value { loads: self.loads + 1, ..self })
    }

    /// How much greater it is than the other, if they differ by a constant.
    fn above(self, other: Value) -> Option<i32> {
        let last = usize::from(self.loads);
        let distance = self.offsets[last].wrapping_sub(other.offsets[last]);
        (other.plus(distance) == self).then_some(distance)
    }

    fn is_known(self) -> bool {
        matches!(self.origin, Origin::Register(_))
    }

    /// Its number, given the registers and the memory before the run.
    pub fn evaluate(
        self,
        registers: &[Option<u64>],
        word_at: impl Fn(u64) -> Option<u64>,
    ) -> Option<u64> {
        let Origin::Register(number) = self.origin else { return None };
        let mut value = registers[usize::from(number)]?.wrapping_add_signed(self.offsets[0].into());
        for &offset in &self.offsets[1..=usize::from(self.loads)] {
            value = word_at(value)?.wrapping_add_signed(offset.into());
        }
        Some(value)
    }
}

/// How to get the caller's registers from those at one instruction.
#[derive(Clone, Debug, PartialEq)]
pub struct Exit {
    /// Where the return address is.
    pub return_slot: Value,
    /// The registers that the caller finds changed, by DWARF's numbers.
    pub restored: Vec<(usize, Value)>,
    /// A bit for each register whose value in the caller can't be told.
    pub lost: u16,
}

impl Exit {
    fn new(return_slot: Value, registers: &[Option<Value>; 16]) -> Exit {
        let mut exit = Exit { return_slot, restored: Vec::new(), lost: 0 };
        for (number, value) in registers.iter().enumerate() {
            match value.filter(|value| value.is_known()) {
                Some(value) if value == Value::in_register(number) => {}
                Some(value) => exit.restored.push((number, value)),
                None => exit.lost |= 1 << number,
            }
        }
        exit
    }

    /// Whether the caller's frame pointer is saved just below the return address.
    pub fn has_frame_record(&self) -> bool {
        let saved = self.return_slot.plus(-8).loaded();
        saved.is_some_and(|saved| self.restored.contains(&(BP, saved)))
    }
}

#[derive(Clone, Copy)]
struct Store {
    address: Value,
    value: Value,
}

/// The registers after a run, and what it has put on the stack.
#[derive(Clone)]
pub(super) struct State {
    registers: [Value; 16],
    stores: Vec<Store>,
}

/// The number of a general register of 64 bits.
fn number_of(register: Register) -> Option<usize> {
    GENERAL.iter().position(|&general| general == register)
}

impl State {
    pub fn new() -> State {
        State { registers: std::array::from_fn(Value::in_register), stores: Vec::new() }
    }

    pub fn stack_pointer(&self) -> Value {
        self.registers[SP]
    }

    pub fn forget_stack_pointer(&mut self, at: &Instruction) {
        self.registers[SP] = Value::computed_by(at);
    }

    /// How far the frame pointer is above the stack pointer.
    pub fn frame_bytes(&self) -> Option<u64> {
        self.registers[BP].above(self.registers[SP])?.try_into().ok()
    }

    fn stored_at(&self, address: Value) -> Option<Value> {
        self.stores.iter().find(|store| store.address == address).map(|store| store.value)
    }

    fn load(&self, address: Value) -> Option<Value> {
        self.stored_at(address).or(address.loaded())
    }

    fn store(&mut self, address: Value, value: Value) {
        if let Some(old) = self.stores.iter_mut().find(|store| store.address == address) {
            old.value = value;
        } else if self.stores.len() < MOST_STORES {
            self.stores.push(Store { address, value });
        }
    }

    /// The address of a memory operand that is a register plus a constant.
    fn address(&self, instruction: &Instruction) -> Option<Value> {
        if instruction.memory_index() != Register::None || instruction.has_segment_prefix() {
            return None;
        }
        let base = self.registers[number_of(instruction.memory_base())?];
        Some(base.plus(instruction.memory_displacement32() as i32))
    }

    fn operand(&self, instruction: &Instruction, index: u32) -> Option<Value> {
        match instruction.op_kind(index) {
            OpKind::Register => Some(self.registers[number_of(instruction.op_register(index))?]),
            OpKind::Memory => self.load(self.address(instruction)?),
            _ => None,
        }
    }

    /// What an instruction leaves in its first operand, if that is a copy or differs by a constant.
    fn result(&self, instruction: &Instruction) -> Option<Value> {
        let constant = || instruction.try_immediate(1).ok().map(|constant| constant as i32);
        match instruction.mnemonic() {
            Mnemonic::Mov => self.operand(instruction, 1),
            Mnemonic::Lea => self.address(instruction),
            Mnemonic::Add => Some(self.operand(instruction, 0)?.plus(constant()?)),
            Mnemonic::Sub => Some(self.operand(instruction, 0)?.plus(constant()?.wrapping_neg())),
            _ => None,
        }
    }

    fn pop_into(&mut self, register: Option<usize>, unknown: Value) {
        let value = self.load(self.registers[SP]).unwrap_or(unknown);
        self.registers[SP] = self.registers[SP].plus(8);
        if let Some(number) = register {
            self.registers[number] = value;
        }
    }

    /// Takes in an instruction that is no call, jump or return.
    pub fn apply(&mut self, instruction: &Instruction, factory: &mut InstructionInfoFactory) {
        let unknown = Value::computed_by(instruction);
        let target = number_of(instruction.op0_register());
        if instruction.code() == Code::Leaveq {
            self.registers[SP] = self.registers[BP];
            self.pop_into(Some(BP), unknown);
        } else if instruction.stack_pointer_increment() == 8 {
            self.pop_into(target, unknown);
        } else if instruction.stack_pointer_increment() == -8 {
            let is_of_operand = instruction.mnemonic() == Mnemonic::Push;
            let value = if is_of_operand { self.operand(instruction, 0) } else { None };
            self.registers[SP] = self.registers[SP].plus(-8);
            self.store(self.registers[SP], value.unwrap_or(unknown));
        } else if let Some(target) = target
            && let Some(result) = self.result(instruction)
        {
            self.registers[target] = result;
        } else if instruction.code() == Code::Mov_rm64_r64 && target.is_none() {
            let origins = [self.registers[SP].origin, self.registers[BP].origin];
            if let Some(address) = self.address(instruction)
                && origins.contains(&address.origin)
            {
                self.store(address, self.operand(instruction, 1).unwrap_or(unknown));
            }
        } else {
            let info = factory.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE);
            for used in info.used_registers() {
                if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                    && let Some(number) = number_of(used.register().full_register())
                {
                    self.registers[number] = unknown;
                }
            }
        }
    }

    /// For a run that ends by returning. It drops `dropped` bytes to get to the return address, and
    /// `arguments` more after that. The result is for the run's first instruction.
    pub fn exit_at_start(&self, dropped: i32, arguments: i32) -> Option<Exit> {
        let top = self.registers[SP].plus(dropped);
        // What the run has itself put there is no caller's address.
        if !top.is_known() || self.stored_at(top).is_some() {
            return None;
        }
        let mut registers = self.registers.map(Some);
        registers[SP] = Some(top.plus(8 + arguments));
        Some(Exit::new(top, &registers))
    }

    /// For a run that begins at a function's entry. The result is for the instruction after the run.
    pub fn exit_at_end(&self) -> Option<Exit> {
        let entry = Value::in_register(SP);
        let by_register = |number: usize| {
            Some(Value::in_register(number).plus(entry.above(self.registers[number])?))
        };
        // A frame pointer holds even where another path has moved the stack pointer further.
        let has_frame_pointer = self.stored_at(self.registers[BP]) == Some(Value::in_register(BP));
        let return_slot = by_register(if has_frame_pointer { BP } else { SP })?;
        let mut registers = [None; 16];
        for (number, register) in registers.iter_mut().enumerate() {
            let own = Value::in_register(number);
            if self.registers[number] == own {
                *register = Some(own);
            } else if let Some(save) = self.stores.iter().find(|store| store.value == own)
                && let Some(distance) = save.address.above(entry)
            {
                *register = return_slot.plus(distance).loaded();
            }
        }
        registers[SP] = Some(return_slot.plus(8));
        Some(Exit::new(return_slot, &registers))
    }
}

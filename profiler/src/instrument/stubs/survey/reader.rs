//! One pass over the instructions of some functions.

use std::ops::Range;

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;

use super::{Function, LONGEST_OPENING, Landing, Linked, Text, Way};
use crate::x86::{CALL, Dispatch, IDLE_PREFIX, JUMP, dispatch, ends_flow};

/// Two addresses that are further apart than this are the bounds of a segment, and not of code to be copied.
const LONGEST_TEMPLATE: u64 = 1 << 16;
const COPIERS: [&str; 4] = ["memcpy", "memmove", "__memcpy_chk", "__memmove_chk"];

/// What is known of a file before its code is read.
pub struct Outline<'a> {
    pub text: Text<'a>,
    pub functions: Vec<Range<u64>>,
    /// From the first function to the last.
    pub span: Range<u64>,
    /// It is linked for one address, so a constant may be a pointer.
    pub is_fixed: bool,
    pub own_slots: FxHashMap<u64, u64>,
}

impl Outline<'_> {
    pub fn is_start(&self, address: u64) -> bool {
        self.span.contains(&address)
            && self.functions.binary_search_by_key(&address, |function| function.start).is_ok()
    }

    /// The end of the last function counts too.
    pub fn is_code(&self, address: u64) -> bool {
        (self.span.start..=self.span.end).contains(&address)
    }

    /// The address in the code that this instruction has as its second operand.
    fn code_operand(&self, instruction: &Instruction) -> Option<u64> {
        let address = match instruction.code() {
            Code::Lea_r64_m => slot_of(instruction)?,
            Code::Mov_r64_rm64 | Code::Cmp_r64_rm64 | Code::Sub_r64_rm64 => {
                *self.own_slots.get(&slot_of(instruction)?)?
            }
            _ if self.is_fixed => constant_of(instruction)?,
            _ => return None,
        };
        self.is_code(address).then_some(address)
    }
}

/// An address that a function takes, which may be that of a jump table.
pub struct Candidate {
    pub table: u64,
    /// The start of that function.
    pub owner: u64,
    /// A jump is known to read it.
    pub is_certain: bool,
    /// How many entries the function's jumps can read.
    pub entries: Option<u64>,
}

#[derive(Default)]
pub struct Findings {
    pub landings: Vec<Landing>,
    pub linked: Vec<Linked>,
    pub candidates: Vec<Candidate>,
    /// Code that the program reads or measures.
    pub inspected: Vec<Range<u64>>,
    /// Addresses in the code that instructions have as operands.
    pub taken: Vec<u64>,
    /// Addresses in the code that are no function's start, and that are taken outside their own function.
    pub labels: Vec<u64>,
    pub pointers: Vec<u64>,
    /// The instructions that set the stack pointer to something else than the frame pointer.
    pub stack_loads: Vec<u64>,
}

impl Findings {
    pub fn add(&mut self, more: Findings) {
        self.landings.extend(more.landings);
        self.linked.extend(more.linked);
        self.candidates.extend(more.candidates);
        self.inspected.extend(more.inspected);
        self.taken.extend(more.taken);
        self.labels.extend(more.labels);
        self.pointers.extend(more.pointers);
        self.stack_loads.extend(more.stack_loads);
    }

    /// For a way that no jump or call takes.
    pub fn land(&mut self, to: u64, way: Way) {
        self.landings.push(Landing { to: to as u32, from: 0, way, is_long: false });
    }
}

fn slot_of(instruction: &Instruction) -> Option<u64> {
    instruction.is_ip_rel_memory_operand().then(|| instruction.ip_rel_memory_address())
}

fn constant_of(instruction: &Instruction) -> Option<u64> {
    match instruction.op1_kind() {
        OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64 => {
            Some(instruction.immediate(1))
        }
        _ => (instruction.code() == Code::Pushq_imm32).then(|| instruction.immediate(0)),
    }
}

pub struct Reader<'a> {
    outline: &'a Outline<'a>,
    pub found: Findings,
    /// The instructions of the function in hand come first. It never shrinks, so that they are decoded in place.
    code: Vec<Instruction>,
    /// The indices of those that have an address of code as an operand.
    takers: Vec<usize>,
}

impl<'a> Reader<'a> {
    pub fn new(outline: &'a Outline) -> Reader<'a> {
        Reader { outline, found: Findings::default(), code: Vec::new(), takers: Vec::new() }
    }

    fn land(&mut self, to: u64, from: &Instruction, way: Way) {
        if self.outline.span.contains(&to) {
            let is_long = from.is_call_near() || from.is_jmp_near() || from.is_jcc_near();
            let from = from.next_ip() as u32;
            self.found.landings.push(Landing { to: to as u32, from, way, is_long });
        }
    }

    fn linked(&self, branch: &Instruction) -> Option<Linked> {
        let (slot, opcode) = match (branch.code(), branch.len()) {
            (Code::Call_rm64, 6) => (slot_of(branch)?, &[IDLE_PREFIX, CALL][..]),
            (Code::Jmp_rm64, 6) => (slot_of(branch)?, &[IDLE_PREFIX, JUMP][..]),
            (Code::Call_rel32_64 | Code::Jmp_rel32_64, _) => {
                let to = branch.near_branch_target();
                if self.outline.span.contains(&to) {
                    return None;
                }
                let mut entry = self.outline.text.decoder(to..to.wrapping_add(16)).into_iter();
                let jump = entry.find(|first| first.code() != Code::Endbr64)?;
                (slot_of(&jump).filter(|_| jump.code() == Code::Jmp_rm64)?, &[][..])
            }
            _ => return None,
        };
        Some(Linked { end: branch.next_ip() as u32, slot: slot.try_into().ok()?, opcode })
    }

    fn read_branch(&mut self, branch: &Instruction, function: &mut Function) {
        let (image, flow) = (self.outline.text.image, branch.flow_control());
        if image.instrumented && matches!(flow, FlowControl::Call | FlowControl::IndirectCall) {
            function.calls_counter |= image.is_call_of_counter(branch);
        }
        self.found.linked.extend(self.linked(branch));
        if branch.op0_kind() != OpKind::NearBranch64 {
            function.jumps_by_table |=
                flow == FlowControl::IndirectBranch && !branch.is_ip_rel_memory_operand();
            // No pointer is kept among the code, so only a copy that has data beside it can run.
            function.is_inspected |=
                slot_of(branch).is_some_and(|slot| self.outline.span.contains(&slot));
            return;
        }
        let way = match flow {
            FlowControl::Call => Way::Call,
            FlowControl::UnconditionalBranch => Way::Jump,
            _ => Way::Branch,
        };
        let (to, Range { start, end }) = (branch.near_branch_target(), function.addresses.clone());
        if way != Way::Call && !(start..end).contains(&to) {
            function.rejoins |= !self.outline.is_start(to);
        }
        if !(start + LONGEST_OPENING..end).contains(&to) {
            self.land(to, branch, way);
        }
    }

    /// Returns whether one of them may be an address.
    fn read_operands(&mut self, instruction: &Instruction, function: &mut Function) -> bool {
        function.uses_gs |= instruction.segment_prefix() == Register::GS;
        function.uses_red_zone |= instruction.memory_base() == Register::RSP
            && (instruction.memory_displacement64() as i64) < 0;
        if instruction.op0_register() == Register::RSP
            && instruction.mnemonic() == Mnemonic::Mov
            && instruction.op1_register() != Register::RBP
        {
            self.found.stack_loads.push(instruction.ip());
        }
        let is_lea = instruction.mnemonic() == Mnemonic::Lea && self.outline.is_fixed;
        let address = instruction.memory_displacement64();
        if is_lea && self.outline.is_code(address) && !self.outline.is_start(address) {
            self.found.pointers.push(address);
        }
        instruction.memory_base() == Register::RIP
            || constant_of(instruction).is_some_and(|value| self.outline.is_code(value))
    }

    fn read_address(&mut self, instruction: &Instruction, Range { start, end }: Range<u64>) {
        match constant_of(instruction) {
            Some(to) if self.outline.is_start(to) => self.found.land(to, Way::Word),
            Some(to) if self.outline.is_fixed && self.outline.is_code(to) => {
                self.found.pointers.push(to)
            }
            Some(_) | None => {}
        }
        let Some(to) = slot_of(instruction) else { return };
        let outline = self.outline;
        let is_label =
            |to| outline.is_code(to) && !(start..=end).contains(&to) && !outline.is_start(to);
        if instruction.mnemonic() != Mnemonic::Lea {
            // glibc compares a thread's address with labels that it has in its global offset table.
            if let Some(&held) = self.outline.own_slots.get(&to).filter(|&&held| is_label(held)) {
                self.found.labels.push(held);
            }
            return self.land(to, instruction, Way::Read);
        }
        self.land(to, instruction, Way::Address);
        if self.outline.is_start(to) {
            return;
        }
        self.found.labels.extend(is_label(to).then_some(to));
        let candidate = Candidate { table: to, owner: start, is_certain: false, entries: None };
        self.found.candidates.push(candidate);
    }

    /// Tells the function's candidates, which begin at this index, what its jumps say of them. Returns
    /// whether any of those goes to an address that it has worked out.
    fn read_dispatches(&mut self, code: &[Instruction], first_candidate: usize) -> bool {
        let mut dispatches = Vec::<Dispatch>::new();
        for (index, jump) in code.iter().enumerate() {
            if jump.flow_control() == FlowControl::IndirectBranch {
                dispatches.extend(dispatch(code, index));
            }
        }
        for candidate in &mut self.found.candidates[first_candidate..] {
            let mut most = Some(0);
            for Dispatch { table, entries, .. } in &dispatches {
                candidate.is_certain |= *table == Some(candidate.table);
                // A jump whose table is not known may be one that reads further in this one.
                if table.is_none_or(|table| table == candidate.table) {
                    most = most.zip(*entries).map(|(most, entries)| entries.max(most));
                }
            }
            candidate.entries = most.filter(|_| candidate.is_certain);
        }
        !dispatches.is_empty()
    }

    /// The function that a call or a tail call passes to `memcpy`, or passes together with its length.
    fn passed_template(&self, call: &Instruction, held: &FxHashMap<Register, u64>) -> Option<u64> {
        use Register::{R8, R9, RCX, RDI, RDX, RSI};
        let Outline { text, functions, .. } = self.outline;
        let arguments = [RDI, RSI, RDX, RCX, R8, R9].map(|register| held.get(&register).copied());
        for start in arguments.into_iter().flatten() {
            if let Ok(index) = functions.binary_search_by_key(&start, |function| function.start)
                && arguments.contains(&Some(functions[index].end - start))
            {
                return Some(start);
            }
        }
        let source = *held.get(&RSI)?;
        let callee = text.image.symbols().containing(call.near_branch_target())?;
        COPIERS.contains(&callee.name.trim_end_matches("@plt")).then_some(source)
    }

    /// Follows constants and addresses of code through the registers, to where the function reads code, passes it
    /// on to be copied, or takes one address from another for a length. The instruction at `taker` takes
    /// the first. Returns the index at which no register has one any more.
    fn read_inspections(&mut self, code: &[Instruction], taker: usize) -> usize {
        /// A call's other arguments may be set before its function pointer.
        const ARGUMENTS: usize = 6;
        use Register::{R12, R13, R14, R15, RBP, RBX};
        let (outline, mut held) = (self.outline, FxHashMap::<Register, u64>::default());
        let (mut inspected, mut at) = (Vec::new(), taker.saturating_sub(ARGUMENTS));
        while let Some(instruction) = code.get(at) {
            if at > taker && !held.values().any(|&value| outline.is_code(value)) {
                break;
            }
            at += 1;
            let mnemonic = instruction.mnemonic();
            let first = instruction.op0_register().full_register();
            let address = held.get(&instruction.op1_register().full_register()).copied();
            let second = address.or_else(|| outline.code_operand(instruction));
            if let (Mnemonic::Sub, Some(start), Some(&end)) = (mnemonic, second, held.get(&first))
                && end.wrapping_sub(start) <= LONGEST_TEMPLATE
                // A function that subtracts from its own address is finding its place.
                && end != code[0].ip()
            {
                inspected.push(start..end);
            }
            if let Some(base) = held.get(&instruction.memory_base())
                && instruction.memory_index() == Register::None
                && !matches!(mnemonic, Mnemonic::Lea | Mnemonic::Nop)
            {
                let address = base.wrapping_add(instruction.memory_displacement64());
                inspected.push(address..address.saturating_add(1));
            }
            if matches!(mnemonic, Mnemonic::Call | Mnemonic::Jmp)
                && let Some(start) = self.passed_template(instruction, &held)
            {
                inspected.push(start..start + 1);
            }
            // A number that may be taken for an address is of no use.
            let number = constant_of(instruction).filter(|&number| number < outline.span.start);
            match (mnemonic, second.or(number)) {
                _ if ends_flow(instruction) => held.clear(),
                (Mnemonic::Call, _) => {
                    held.retain(|kept, _| matches!(*kept, RBX | RBP | R12 | R13 | R14 | R15));
                }
                (Mnemonic::Mov | Mnemonic::Lea, Some(value)) if first.is_gpr() => {
                    held.insert(first, value);
                }
                (Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push, _) => {}
                _ => _ = held.remove(&first),
            }
        }
        inspected.retain(|addresses| outline.is_code(addresses.start));
        self.found.inspected.extend(inspected);
        at
    }

    pub fn read(&mut self, addresses: Range<u64>) -> Function {
        let mut decoder = self.outline.text.decoder(addresses.clone());
        let mut function = Function { addresses, ..Function::default() };
        let first_candidate = self.found.candidates.len();
        let (mut code, mut count) = (std::mem::take(&mut self.code), 0);
        self.takers.clear();
        while decoder.can_decode() {
            if count == code.len() {
                code.push(Instruction::default());
            }
            decoder.decode_out(&mut code[count]);
            let (instruction, flow) = (&code[count], code[count].flow_control());
            function.is_garbled |= instruction.is_invalid();
            if instruction.mnemonic() != Mnemonic::Nop {
                function.falls_through =
                    matches!(flow, FlowControl::Next | FlowControl::ConditionalBranch);
            }
            if flow != FlowControl::Next {
                self.read_branch(instruction, &mut function);
            }
            if self.read_operands(instruction, &mut function) {
                self.read_address(instruction, function.addresses.clone());
                if let Some(address) = self.outline.code_operand(instruction) {
                    self.found.taken.push(address);
                    self.takers.push(count);
                }
            }
            count += 1;
        }
        function.has_unread_table =
            function.jumps_by_table && self.read_dispatches(&code[..count], first_candidate);
        let mut followed = 0;
        for index in 0..self.takers.len() {
            if self.takers[index] >= followed && !function.is_garbled {
                followed = self.read_inspections(&code[..count], self.takers[index]);
            }
        }
        self.code = code;
        function
    }
}

//! Writing instructions, and moving the program's own.

use std::sync::LazyLock;

use iced_x86::{Code, ConditionCode, Encoder, Instruction, MemoryOperand, OpKind, Register};

use super::{decode, distance};

/// An operand in memory. `T` is whatever stands for an address until the code has a place.
#[derive(Clone, Copy)]
pub enum Memory<T> {
    /// So many bytes above `%rsp`.
    Stack(i32),
    /// So many bytes above `%rbp`.
    Frame(i32),
    /// This offset from `%gs`, which takes the instruction's last four bytes.
    Thread(u32),
    /// The same from `%rax`.
    Table(u32),
    /// The same, plus eight times `%rax`.
    ThreadIndexed(u32),
    At(T),
}

/// A 32-bit distance that has yet to be filled in.
#[derive(Clone, Copy)]
pub struct Link<T> {
    pub at: usize,
    /// The end of its instruction, from which it counts.
    pub end: usize,
    pub target: T,
}

/// Code that can go anywhere, once its links are filled in.
pub struct Writer<T> {
    pub bytes: Vec<u8>,
    pub links: Vec<Link<T>>,
}

impl<T> Default for Writer<T> {
    fn default() -> Self {
        Writer { bytes: Vec::new(), links: Vec::new() }
    }
}

/// The near and the short form of a jump, without their distances.
struct JumpOpcodes {
    condition: ConditionCode,
    near: Vec<u8>,
    short: Vec<u8>,
}

/// A large file has millions of jumps, and the encoder is slow.
fn jump_opcodes(condition: ConditionCode) -> &'static JumpOpcodes {
    static ALL: LazyLock<Vec<JumpOpcodes>> = LazyLock::new(|| {
        let opcode = |code: Code, distance_bytes: usize| {
            let mut writer = Writer::<()>::default();
            writer.encode(Instruction::with_branch(code, 0), None);
            writer.bytes[..writer.bytes.len() - distance_bytes].to_vec()
        };
        let conditional = Code::values().filter(|code| {
            let is_64_bit = |jump: Instruction| jump.op0_kind() == OpKind::NearBranch64;
            code.is_jcc_near() && Instruction::with_branch(*code, 0).is_ok_and(is_64_bit)
        });
        let mut all = Vec::from_iter(conditional.chain([Code::Jmp_rel32_64]).map(|code| {
            let (near, short) = (opcode(code, 4), opcode(code.as_short_branch(), 1));
            JumpOpcodes { condition: code.condition_code(), near, short }
        }));
        all.sort_by_key(|jump| jump.condition);
        all
    });
    &ALL[condition as usize]
}

impl<T: Copy> Memory<T> {
    fn operand(self) -> MemoryOperand {
        match self {
            Memory::Stack(above) => MemoryOperand::with_base_displ(Register::RSP, above.into()),
            Memory::Frame(above) => MemoryOperand::with_base_displ(Register::RBP, above.into()),
            Memory::Thread(offset) => MemoryOperand {
                segment_prefix: Register::GS,
                ..MemoryOperand::with_displ(offset.into(), 8)
            },
            Memory::ThreadIndexed(offset) => MemoryOperand {
                index: Register::RAX,
                scale: 8,
                ..Memory::<T>::Thread(offset).operand()
            },
            Memory::Table(offset) => {
                MemoryOperand::with_base_displ_size(Register::RAX, offset.into(), 8)
            }
            Memory::At(_) => MemoryOperand::with_base_displ(Register::RIP, 0),
        }
    }

    fn target(self) -> Option<T> {
        match self {
            Memory::At(target) => Some(target),
            Memory::Stack(_) | Memory::Frame(_) => None,
            Memory::Thread(_) | Memory::ThreadIndexed(_) | Memory::Table(_) => None,
        }
    }
}

impl<T: Copy> Writer<T> {
    /// An instruction with a target ends in the distance to that.
    fn encode(&mut self, instruction: Result<Instruction, iced_x86::IcedError>, target: Option<T>) {
        const VALID: &str = "each method passes operands that its instruction takes";
        let mut encoder = Encoder::new(64);
        encoder.set_buffer(std::mem::take(&mut self.bytes));
        encoder.encode(&instruction.expect(VALID), 0).expect(VALID);
        self.bytes = encoder.take_buffer();
        if let Some(target) = target {
            let end = self.bytes.len();
            self.links.push(Link { at: end - 4, end, target });
        }
    }

    pub fn load(&mut self, to: Register, from: Memory<T>) {
        self.encode(Instruction::with2(Code::Mov_r64_rm64, to, from.operand()), from.target());
    }

    pub fn load_address(&mut self, to: Register, of: Memory<T>) {
        self.encode(Instruction::with2(Code::Lea_r64_m, to, of.operand()), of.target());
    }

    pub fn load_constant(&mut self, to: Register, value: u32) {
        self.encode(Instruction::with2(Code::Mov_r32_imm32, to, value), None);
    }

    pub fn store(&mut self, to: Memory<T>, from: Register) {
        self.encode(Instruction::with2(Code::Mov_rm64_r64, to.operand(), from), to.target());
    }

    /// Fills a word of the stack. The value takes the instruction's last four bytes.
    pub fn store_constant(&mut self, above: i32, value: i32) {
        let to = Memory::<T>::Stack(above).operand();
        self.encode(Instruction::with2(Code::Mov_rm64_imm32, to, value), None);
    }

    pub fn increment(&mut self, word: Memory<T>) {
        self.encode(Instruction::with1(Code::Inc_rm64, word.operand()), word.target());
    }

    pub fn compare(&mut self, word: Memory<T>, with: Register) {
        self.encode(Instruction::with2(Code::Cmp_rm64_r64, word.operand(), with), word.target());
    }

    pub fn compare_eax(&mut self, with: u32) {
        self.encode(Instruction::with2(Code::Cmp_EAX_imm32, Register::EAX, with), None);
    }

    pub fn test(&mut self, register: Register) {
        self.encode(Instruction::with2(Code::Test_rm64_r64, register, register), None);
    }

    pub fn copy_register(&mut self, to: Register, from: Register) {
        self.encode(Instruction::with2(Code::Mov_r32_rm32, to, from), None);
    }

    pub fn mask_eax(&mut self, mask: u32) {
        self.encode(Instruction::with2(Code::And_EAX_imm32, Register::EAX, mask), None);
    }

    /// Into `%ah`: all but the overflow flag.
    pub fn load_flags(&mut self) {
        self.encode(Ok(Instruction::with(Code::Lahf)), None);
    }

    pub fn store_flags(&mut self) {
        self.encode(Ok(Instruction::with(Code::Sahf)), None);
    }

    pub fn set_al_to_overflow(&mut self) {
        self.encode(Instruction::with1(Code::Seto_rm8, Register::AL), None);
    }

    /// It changes `%al` and the other flags too.
    pub fn set_overflow_to_al(&mut self) {
        self.encode(Instruction::with2(Code::Add_AL_imm8, Register::AL, i32::from(i8::MAX)), None);
    }

    /// Adds so many bytes that do nothing.
    pub fn pad(&mut self, mut bytes: usize) {
        /// The `nop`s that the processors' manuals recommend, by their length.
        const NOPS: [&[u8]; 6] = [
            &[0x90],
            &[0x66, 0x90],
            &[0x0f, 0x1f, 0],
            &[0x0f, 0x1f, 0x40, 0],
            &[0x0f, 0x1f, 0x44, 0, 0],
            &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
        ];
        while bytes > 0 {
            let nop = NOPS[bytes.min(NOPS.len()) - 1];
            self.bytes.extend(nop);
            bytes -= nop.len();
        }
    }

    /// `ConditionCode::None` always holds.
    pub fn jump_if(&mut self, condition: ConditionCode, target: T) {
        self.bytes.extend(&jump_opcodes(condition).near);
        let at = self.bytes.len();
        self.bytes.extend([0; 4]);
        self.links.push(Link { at, end: at + 4, target });
    }

    pub fn short_jump_if(&mut self, condition: ConditionCode, distance: i8) {
        self.bytes.extend(&jump_opcodes(condition).short);
        self.bytes.push(distance as u8);
    }

    /// Jumps to where this indirect call would lead, once its return address has been pushed.
    pub fn jump_for(&mut self, call: &Instruction, target: impl FnOnce(u64) -> T) {
        if call.is_ip_rel_memory_operand() {
            return self.jump_by(target(call.ip_rel_memory_address()));
        }
        let mut jump = *call;
        jump.set_code(Code::Jmp_rm64);
        if call.memory_base() == Register::RSP {
            jump.set_memory_displacement64(call.memory_displacement64().wrapping_add(8));
            jump.set_memory_displ_size(1);
        }
        self.encode(Ok(jump), None);
    }

    pub fn syscall(&mut self) {
        self.encode(Ok(Instruction::with(Code::Syscall)), None);
    }

    pub fn call(&mut self, target: T) {
        self.encode(Instruction::with_branch(Code::Call_rel32_64, 0), Some(target));
    }

    pub fn jump(&mut self, target: T) {
        self.jump_if(ConditionCode::None, target);
    }

    pub fn jump_unless_equal(&mut self, target: T) {
        self.jump_if(ConditionCode::ne, target);
    }

    pub fn call_by(&mut self, slot: T) {
        self.encode(Instruction::with1(Code::Call_rm64, Memory::At(slot).operand()), Some(slot));
    }

    pub fn jump_by(&mut self, slot: T) {
        self.encode(Instruction::with1(Code::Jmp_rm64, Memory::At(slot).operand()), Some(slot));
    }

    /// Copies a [movable](super::is_movable) instruction, which begins these bytes. `target` is asked for what
    /// stands for the address that it jumps or refers to. A short jump becomes a near one.
    pub fn relocate(
        &mut self,
        original: &Instruction,
        bytes: &[u8],
        target: impl FnOnce(u64) -> T,
    ) {
        if original.op0_kind() == OpKind::NearBranch64 {
            let near = Instruction::with_branch(original.code().as_near_branch(), 0);
            return self.encode(near, Some(target(original.near_branch_target())));
        }
        // Its own bytes are kept, since an encoder may drop a prefix that a newer processor heeds.
        let start = self.bytes.len();
        self.bytes.extend(&bytes[..original.len()]);
        if original.is_ip_rel_memory_operand() {
            let mut decoder = decode(bytes, original.ip());
            let decoded = decoder.decode();
            self.links.push(Link {
                at: start + decoder.get_constant_offsets(&decoded).displacement_offset(),
                end: self.bytes.len(),
                target: target(original.ip_rel_memory_address()),
            });
        }
    }
}

/// The instructions that are at `from`, as they must be to run at `to`. None may jump to another of them. It is
/// `None` if something that they refer to is then out of reach.
pub fn relocate(bytes: &[u8], from: u64, to: u64) -> Option<Vec<u8>> {
    let mut writer = Writer::default();
    for original in decode(bytes, from) {
        writer.relocate(&original, &bytes[(original.ip() - from) as usize..], |target| target);
    }
    for Link { at, end, target } in writer.links {
        let operand = distance(to.wrapping_add(end as u64), target)?;
        writer.bytes[at..at + operand.len()].copy_from_slice(&operand);
    }
    Some(writer.bytes)
}

//! Instructions as text, in Intel's syntax.

use iced_x86::{Code, EncodingKind, Instruction, Mnemonic, OpKind, Register};

/// The decoder's names for its mnemonics and registers are those of Intel's manual.
fn lower(name: impl std::fmt::Debug) -> String {
    format!("{name:?}").to_lowercase()
}

fn register(register: Register) -> String {
    let name = lower(register);
    // Assemblers write `r8b` for the low byte that Intel calls `r8l`.
    match name.strip_suffix('l') {
        Some(whole) if whole.starts_with('r') => format!("{whole}b"),
        _ => name,
    }
}

fn number(value: u64) -> String {
    if value < 10 { value.to_string() } else { format!("{value:#x}") }
}

fn signed(value: i64) -> String {
    format!("{}{}", if value < 0 { "-" } else { "" }, number(value.unsigned_abs()))
}

/// What stands before the brackets of an operand in memory.
fn size_word(instruction: &Instruction) -> String {
    let word = match instruction.memory_size().size() {
        1 => "byte",
        2 => "word",
        4 => "dword",
        8 => "qword",
        10 => "tbyte",
        16 => "xmmword",
        32 => "ymmword",
        64 => "zmmword",
        _ => return String::new(),
    };
    format!("{word} {} ", if instruction.is_broadcast() { "bcst" } else { "ptr" })
}

fn memory(instruction: &Instruction) -> String {
    let mut terms = Vec::new();
    if instruction.memory_base() != Register::None {
        terms.push(register(instruction.memory_base()));
    }
    match (instruction.memory_index(), instruction.memory_index_scale()) {
        (Register::None, _) => {}
        (index, scale) => terms.push(format!("{}*{scale}", register(index))),
    }
    let mut displacement = instruction.memory_displacement64() as i64;
    if instruction.is_ip_rel_memory_operand() {
        displacement = displacement.wrapping_sub(instruction.next_ip() as i64);
    } else if instruction.memory_base().is_gpr32() || instruction.memory_index().is_gpr32() {
        displacement = i64::from(displacement as i32);
    }
    if displacement != 0 || terms.is_empty() {
        terms.push(signed(displacement));
    }
    // In 64-bit code, the other segments' prefixes only pad.
    let segment = match instruction.segment_prefix() {
        Register::FS => "fs:",
        Register::GS => "gs:",
        _ => "",
    };
    format!("{}{segment}[{}]", size_word(instruction), terms.join("+").replace("+-", "-"))
}

fn operand(instruction: &Instruction, index: u32) -> String {
    let string = |pointer: &str| format!("{}[{pointer}]", size_word(instruction));
    match instruction.op_kind(index) {
        OpKind::Register => register(instruction.op_register(index)),
        OpKind::NearBranch16 | OpKind::NearBranch32 | OpKind::NearBranch64 => {
            format!("{:x}", instruction.near_branch_target())
        }
        OpKind::FarBranch16 | OpKind::FarBranch32 => {
            format!("{:x}:{:x}", instruction.far_branch_selector(), instruction.far_branch32())
        }
        OpKind::Immediate8
        | OpKind::Immediate8_2nd
        | OpKind::Immediate16
        | OpKind::Immediate32
        | OpKind::Immediate64 => number(instruction.immediate(index)),
        OpKind::Immediate8to16
        | OpKind::Immediate8to32
        | OpKind::Immediate8to64
        | OpKind::Immediate32to64 => signed(instruction.immediate(index) as i64),
        OpKind::MemorySegSI | OpKind::MemorySegESI => string("esi"),
        OpKind::MemorySegRSI => string("rsi"),
        OpKind::MemorySegDI | OpKind::MemorySegEDI | OpKind::MemoryESDI | OpKind::MemoryESEDI => {
            string("edi")
        }
        OpKind::MemorySegRDI | OpKind::MemoryESRDI => string("rdi"),
        OpKind::Memory => memory(instruction),
    }
}

fn prefix(instruction: &Instruction) -> &'static str {
    if instruction.has_lock_prefix() {
        "lock "
    } else if instruction.is_string_instruction() && instruction.has_repne_prefix() {
        "repne "
    } else if instruction.is_string_instruction() && instruction.has_rep_prefix() {
        "rep "
    } else {
        ""
    }
}

pub fn text(instruction: &Instruction) -> String {
    if instruction.code() == Code::INVALID || instruction.mnemonic() == Mnemonic::INVALID {
        return "(bad)".into();
    }
    let mut operands =
        Vec::from_iter((0..instruction.op_count()).map(|at| operand(instruction, at)));
    if instruction.encoding() == EncodingKind::EVEX {
        if let Some(first) = operands.first_mut().filter(|_| instruction.has_op_mask()) {
            *first += &format!("{{{}}}", register(instruction.op_mask()));
            *first += if instruction.zeroing_masking() { "{z}" } else { "" };
        }
        let roundings = ["", "{rn-sae}", "{rd-sae}", "{ru-sae}", "{rz-sae}"];
        match instruction.rounding_control() as usize {
            0 if instruction.suppress_all_exceptions() => operands.push("{sae}".into()),
            0 => {}
            mode => operands.push(roundings[mode].into()),
        }
    }
    let mnemonic = format!("{}{}", prefix(instruction), lower(instruction.mnemonic()));
    format!("{mnemonic:<6} {}", operands.join(", ")).trim_end().into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::x86::decode;

    #[test]
    fn the_text_of_an_instruction_is_what_gnu_as_made_it_from() {
        let lines = [
            "imul   rax, qword ptr [rbp-8]",
            "mov    r8b, byte ptr [rdi+r9*4+0x20]",
            "lea    rax, [rip+0x1234]",
            "lea    eax, [edi-1]",
            "mov    rax, qword ptr fs:[0x28]",
            "add    rsp, -0x80",
            "mov    eax, 0xffffffff",
            "lock cmpxchg dword ptr [rdi], esi",
            "rep stosq qword ptr [rdi], rax",
            "jmp    qword ptr [rax*8+0x400000]",
            "vaddps zmm1{k2}{z}, zmm2, dword bcst [rax]",
            "vaddpd zmm1, zmm2, zmm3, {rz-sae}",
            "movsd  xmm0, qword ptr [rsi]",
            "ret",
        ];
        let folder = arcprof_testkit::Folder::new("unused");
        folder.write("a.s", format!(".intel_syntax noprefix\n{}\n", lines.join("\n")));
        folder.run("as a.s -o a.o");
        folder.run("objcopy -O binary -j .text a.o a.bin");
        let bytes = std::fs::read(folder.path("a.bin")).unwrap();
        let texts = decode(&bytes, 0x1000).into_iter().map(|instruction| text(&instruction));
        assert_eq!(Vec::from_iter(texts), lines);
    }
}

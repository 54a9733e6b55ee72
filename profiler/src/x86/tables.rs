//! How an indirect jump comes by its target, and how long the table is that it reads.

use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use super::ends_flow;

/// No compiler puts more instructions than this between a `switch`'s comparison and its jump.
const LONGEST_DISPATCH: usize = 24;

/// A jump to an address that the function has worked out, as from a table of distances.
#[derive(Clone, Copy)]
pub struct Dispatch {
    /// The index of the instruction that does so.
    pub sum: usize,
    pub table: Option<u64>,
    /// How many of the table's entries the comparison or the mask before the jump allows.
    pub entries: Option<u64>,
}

fn writes(instruction: &Instruction, register: Register) -> bool {
    let mut factory = InstructionInfoFactory::new();
    factory.info(instruction).used_registers().iter().any(|used| {
        used.register().full_register() == register.full_register()
            && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
    })
}

fn is_copy(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Movsxd)
        && instruction.op1_kind() == OpKind::Register
}

/// The instruction that made the value which this register has after `run`.
fn source(run: &[Instruction], mut register: Register) -> Option<&Instruction> {
    for instruction in run.iter().rev() {
        if writes(instruction, register) {
            if !is_copy(instruction) {
                return Some(instruction);
            }
            register = instruction.op1_register();
        }
    }
    None
}

/// How many values this register can have after `run`.
fn bound(run: &[Instruction], mut index: Register) -> Option<u64> {
    for (at, instruction) in run.iter().enumerate().rev() {
        if matches!(instruction.mnemonic(), Mnemonic::Ja | Mnemonic::Jae) {
            let comparison = run[..at].last()?;
            if comparison.mnemonic() != Mnemonic::Cmp
                || comparison.op0_register().full_register() != index.full_register()
            {
                return None;
            }
            let limit = comparison.try_immediate(1).ok()?;
            return limit.checked_add((instruction.mnemonic() == Mnemonic::Ja).into());
        }
        if writes(instruction, index) {
            if instruction.mnemonic() == Mnemonic::And {
                return instruction.try_immediate(1).ok()?.checked_add(1);
            }
            if !is_copy(instruction) {
                return None;
            }
            index = instruction.op1_register();
        }
    }
    None
}

/// The instructions that lead straight to the one at this index.
fn run_before(code: &[Instruction], index: usize) -> &[Instruction] {
    let run = &code[index.saturating_sub(LONGEST_DISPATCH)..index];
    let is_break = |before: &Instruction| {
        ends_flow(before)
            || matches!(before.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
    };
    &run[run.iter().rposition(is_break).map_or(0, |last| last + 1)..]
}

/// What an addition is made of, as far as the instructions before it show.
pub struct Sum {
    /// An address or a constant that it adds.
    pub base: Option<u64>,
    /// It adds an entry of a table to that table's own address, as a `switch` does.
    pub is_from_table: bool,
    /// It adds an element of an array that has nothing but distances of 4 or 8 bytes.
    pub has_plain_entry: bool,
}

/// `None` unless the instruction at this index adds or subtracts.
pub fn sum_at(code: &[Instruction], index: usize) -> Option<Sum> {
    let (sum, run) = (&code[index], run_before(code, index));
    let terms = match sum.mnemonic() {
        Mnemonic::Add | Mnemonic::Sub => [sum.op0_register(), sum.op1_register()],
        Mnemonic::Lea if !sum.is_ip_rel_memory_operand() => [sum.memory_base(), sum.memory_index()],
        _ => return None,
    };
    let sources =
        terms.into_iter().filter(|term| term.is_gpr()).filter_map(|term| source(run, term));
    let (mut base, mut load) = (None, None);
    for part in sources.chain([sum]) {
        if part.mnemonic() == Mnemonic::Lea {
            // The decoder has made a distance from `%rip` into an address.
            base = base.or(Some(part.memory_displacement64()).filter(|&address| address != 0));
        } else if part.memory_index() != Register::None {
            load = Some(part);
        } else if part.mnemonic() == Mnemonic::Mov || part.ip() == sum.ip() {
            base = base.or(part.try_immediate(1).ok());
        }
    }
    let is_from_table = |load: &Instruction| {
        let table = load.memory_base();
        let is_kept = load.ip() == sum.ip() || load.op0_register().full_register() != table;
        table != Register::None && terms.contains(&table) && is_kept
    };
    let is_plain = |load: &Instruction| {
        let width = load.memory_size().size();
        matches!(width, 4 | 8) && load.memory_index_scale() as usize == width
    };
    Some(Sum {
        base,
        is_from_table: load.is_some_and(is_from_table),
        has_plain_entry: load.is_some_and(is_plain),
    })
}

/// For the indirect jump at this index among a function's instructions. It is `None` for one that takes a
/// finished address from memory or from its caller.
pub fn dispatch(code: &[Instruction], index: usize) -> Option<Dispatch> {
    let run = run_before(code, index);
    if code[index].op0_kind() != OpKind::Register {
        return None;
    }
    let sum = source(run, code[index].op0_register())?;
    if !matches!(sum.mnemonic(), Mnemonic::Add | Mnemonic::Sub | Mnemonic::Lea)
        || sum.is_ip_rel_memory_operand()
    {
        return None;
    }
    let is_lookup = |load: &Instruction| {
        load.mnemonic() != Mnemonic::Lea
            && matches!(load.memory_index_scale(), 4 | 8)
            && load.memory_displacement64() == 0
    };
    let sum = code.partition_point(|before| before.ip() < sum.ip());
    let Some(at) = run.iter().rposition(is_lookup) else {
        return Some(Dispatch { sum, table: None, entries: None });
    };
    let base = source(&run[..at], run[at].memory_base())
        .filter(|base| base.mnemonic() == Mnemonic::Lea && base.is_ip_rel_memory_operand());
    Some(Dispatch {
        sum,
        table: base.map(Instruction::ip_rel_memory_address),
        entries: bound(&run[..at], run[at].memory_index()),
    })
}

/// Where a table of distances from its own start leads, read on to the end of `bytes`. Each has 4 bytes, or 8
/// in the large code model.
pub fn table_targets(table: u64, bytes: &[u8], width: usize) -> impl Iterator<Item = u64> {
    bytes.chunks_exact(width).map(move |entry| {
        let short = || i64::from(i32::from_le_bytes([entry[0], entry[1], entry[2], entry[3]]));
        table.wrapping_add_signed(entry.try_into().map_or_else(|_| short(), i64::from_le_bytes))
    })
}

//! *Bells*, which bring a thread of a running process to the trampoline.
//!
//! Only the process itself can safely change several bytes of an instruction. So a bell is switched on and off by one
//! byte, and whatever else it needs is written where that makes no difference yet.

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::live_abi::{self, Edit, LINE};
use crate::elf::Image;
use crate::profile::ElfAddr;
use crate::target::space::Mapping;
use crate::x86::{CALL, FAR_JUMP, JUMP, JUMP_BYTES, decode, is_padding, near};

/// A system call's result is an error if it is above -4096. No error number reaches 512, so any of these constants
/// tells errors from results as well. They differ only in their two low bytes, in any mixture of which they stay here.
const THRESHOLDS: Range<i64> = -4096..-768;
/// The spares of comparisons are looked for from multiples of this, so that neighbours share one.
const SPARE_STRIDE: u64 = 1024;
const MOST_FUNCTION_BYTES: u64 = 1 << 20;
/// The far jump to the trampoline, at the end of a mapping, and each thunk before it have a slot of this size.
pub const SLOT_BYTES: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bell {
    /// A `ret` with padding after it becomes a jump.
    Return { address: u64 },
    /// glibc's comparison after a system call becomes a call, whose distance is the constant. That leads to a spare.
    Comparison { end: u64, spare: u64 },
    /// One byte of a call's distance leads it to a thunk, in the unused end of the mapping.
    Call { end: u64, callee: u64 },
}

/// Where the trampoline has its two entries for bells.
#[derive(Clone, Copy)]
pub struct Ringer {
    pub plain: u64,
    pub comparing: u64,
}

/// A bell as it is written into one process.
#[derive(Clone)]
pub struct Wiring {
    /// The writes that come first, to bytes that nothing else uses. They stay, since a thread may be on them.
    pub lasting: Vec<(u64, Vec<u8>)>,
    /// The bytes at this address must be zero, or else those of the first of these.
    pub slot: Option<u64>,
    pub bell: live_abi::Bell,
}

impl Wiring {
    pub fn address(&self) -> u64 {
        self.bell.text.start + u64::from(self.bell.edit.at)
    }

    pub fn original(&self) -> &[u8] {
        &self.bell.edit.old[..self.bell.edit.length.into()]
    }

    /// All that it writes, each with its address.
    pub fn writes(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let lasting = self.lasting.iter().map(|(address, bytes)| (*address, &bytes[..]));
        lasting.chain([(self.address(), self.changed())])
    }

    /// Its first byte is the switch, unless only one byte differs.
    pub fn changed(&self) -> &[u8] {
        &self.bell.edit.new[..self.bell.edit.length.into()]
    }
}

pub fn looks_for_error(instruction: &Instruction) -> bool {
    matches!(instruction.code(), Code::Cmp_RAX_imm32 | Code::Cmp_EAX_imm32)
        && matches!(instruction.immediate(1) as i32, -4096 | -4095)
}

/// The padding between two functions that the comparison which ends here can be led to.
fn spare_for(image: &Image, end: u64) -> Option<u64> {
    let reach =
        end.checked_add_signed(THRESHOLDS.start)?..end.checked_add_signed(THRESHOLDS.end)?;
    let mut address = reach.start.next_multiple_of(SPARE_STRIDE);
    while reach.contains(&address) {
        let Some(function) = image.cfi().function_at(address) else {
            address += 1;
            continue;
        };
        let last = function.addresses.end;
        address = last.next_multiple_of(16);
        let is_between = address - last >= JUMP_BYTES
            && image.cfi().function_at(last).is_none()
            && image.room_at(function.addresses.clone()) == address - function.addresses.start;
        if is_between
            && Function::around(image, last - 1).is_some_and(|before| before.has_no_way_out())
        {
            return Some(address - JUMP_BYTES).filter(|spare| reach.contains(spare));
        }
    }
    None
}

/// The padding in glibc that bells may use, and stubs therefore must not.
pub fn spares(image: &Image) -> impl Iterator<Item = u64> {
    const REACH: u64 = 32;
    let mut spares = BTreeSet::new();
    for call in if image.has_runtime() { image.system_calls() } else { &[] } {
        let bytes = image.read(call.address..call.address + REACH);
        let code = Vec::from_iter(decode(&bytes, call.address));
        spares.extend(
            comparison_in(&code[1.min(code.len())..])
                .and_then(|found| spare_for(image, found.next_ip())),
        );
    }
    spares.into_iter()
}

/// The comparison that these instructions begin with, which follow a system call. Only moves may come before it.
fn comparison_in(code: &[Instruction]) -> Option<&Instruction> {
    /// Or this, by which glibc 2.17 puts the result aside while it ends the time in which a thread can be cancelled.
    const INTERLUDE: [Mnemonic; 5] =
        [Mnemonic::Mov, Mnemonic::Mov, Mnemonic::Call, Mnemonic::Mov, Mnemonic::Add];
    let has_interlude = code.iter().map(Instruction::mnemonic).take(INTERLUDE.len()).eq(INTERLUDE);
    let code = if has_interlude { &code[INTERLUDE.len()..] } else { code };
    let keeps_result = |instruction: &&Instruction| {
        instruction.mnemonic() == Mnemonic::Mov
            && instruction.op0_register().full_register() != Register::RAX
    };
    code.iter()
        .take(3)
        .find(|instruction| !keeps_result(instruction))
        .filter(|found| looks_for_error(found))
}

/// The instructions of one function, and of the padding after it.
struct Function<'a> {
    image: &'a Image,
    addresses: Range<u64>,
    code: Vec<Instruction>,
}

impl<'a> Function<'a> {
    fn around(image: &'a Image, address: u64) -> Option<Function<'a>> {
        let addresses =
            image.cfi().function_at(address).filter(|entry| !entry.is_signal_return)?.addresses;
        if addresses.end - addresses.start > MOST_FUNCTION_BYTES {
            return None;
        }
        let mut end = addresses.start + image.room_at(addresses.clone());
        if (addresses.end..end).any(|next| image.cfi().function_at(next).is_some()) {
            end = addresses.end;
        }
        let code = Vec::from_iter(decode(&image.read(addresses.start..end), addresses.start));
        (!code.iter().any(Instruction::is_invalid)).then_some(Function { image, addresses, code })
    }

    /// Whether no thread runs on past its end.
    fn has_no_way_out(&self) -> bool {
        let last = self.code.iter().rfind(|instruction| instruction.ip() < self.addresses.end);
        last.is_some_and(|last| crate::x86::ends_flow(last) || last.is_call_near())
    }

    /// A compiler uses the bytes below the stack pointer only in a function that makes no call.
    fn may_use_red_zone(&self) -> bool {
        let is_below = |instruction: &Instruction| {
            matches!(instruction.memory_base(), Register::RSP | Register::RBP)
                && (instruction.memory_displacement64() as i64) < 0
        };
        self.code.iter().any(is_below) && !self.code.iter().any(Instruction::is_call_near)
    }

    fn at_return(&self, index: usize) -> Option<Bell> {
        let address = self.code[index].next_ip() - 1;
        let mut padding = self.code[index + 1..].iter().take_while(|filler| is_padding(filler));
        // Padding ends at an aligned address. What follows may be a landing pad that begins with a `nop`.
        let end = padding.find(|filler| filler.next_ip().is_multiple_of(8))?.next_ip();
        let is_reached =
            |jump: &Instruction| (address + 1..end).contains(&jump.near_branch_target());
        let is_free = self.code[index].code() == Code::Retnq
            && end - address >= JUMP_BYTES
            && !(address + 1).is_multiple_of(16)
            && !self.code.iter().any(is_reached);
        is_free.then_some(Bell::Return { address })
    }

    fn after_system_call(&self, index: usize) -> Option<Bell> {
        let follows_call = self.code[index.checked_sub(1)?].code() == Code::Syscall;
        let end = comparison_in(&self.code[index..])?.next_ip();
        let is_free = follows_call
            && self.image.has_runtime()
            && !self.may_use_red_zone()
            && (end - 5) % LINE <= LINE - 3;
        Some(Bell::Comparison { end, spare: spare_for(self.image, end).filter(|_| is_free)? })
    }

    /// Adds bells for the paths from this address. Returns whether each meets one before it leaves the function.
    fn guard(
        &self,
        address: u64,
        depth: u32,
        seen: &mut BTreeSet<u64>,
        bells: &mut Vec<Bell>,
    ) -> bool {
        let Ok(first) = self.code.binary_search_by_key(&address, Instruction::ip) else {
            return false;
        };
        let mut is_guarded = true;
        for (index, instruction) in self.code.iter().enumerate().skip(first) {
            if !seen.insert(instruction.ip()) {
                return is_guarded;
            }
            if let Some(bell) = self.after_system_call(index).or_else(|| self.at_return(index)) {
                bells.push(bell);
                return is_guarded;
            }
            let target = instruction.near_branch_target();
            match instruction.flow_control() {
                FlowControl::ConditionalBranch => {
                    is_guarded &= self.guard(target, depth, seen, bells)
                }
                FlowControl::UnconditionalBranch => {
                    return self.guard(target, depth, seen, bells) && is_guarded;
                }
                FlowControl::Call if instruction.is_call_near() && depth > 0 => {
                    let (callee, mut own) = (Function::around(self.image, target), Vec::new());
                    if callee.is_some_and(|callee| {
                        callee.guard(target, depth - 1, &mut BTreeSet::new(), &mut own)
                    }) {
                        bells.extend(own);
                        return is_guarded;
                    }
                }
                // Its table may lead anywhere in the function.
                FlowControl::IndirectBranch => return self.guard_all_returns(bells) && is_guarded,
                FlowControl::Return => return false,
                _ => {}
            }
        }
        // The last call does not return.
        is_guarded
    }

    fn guard_all_returns(&self, bells: &mut Vec<Bell>) -> bool {
        let returns = (0..self.code.len())
            .filter(|&index| self.code[index].flow_control() == FlowControl::Return);
        let found = Vec::from_iter(returns.map(|index| self.at_return(index)));
        bells.extend(found.iter().flatten());
        !found.is_empty() && found.iter().all(Option::is_some)
    }
}

/// The bells for a thread that sleeps at this address, and whether it is sure to meet one before it leaves that function.
pub fn for_sleeper(image: &Image, ElfAddr(address): ElfAddr) -> (Vec<Bell>, bool) {
    let mut bells = Vec::new();
    let function = Function::around(image, address);
    let is_sure = function
        .is_some_and(|function| function.guard(address, 1, &mut BTreeSet::new(), &mut bells));
    (bells, is_sure)
}

/// All that the function with this address has room for.
pub fn in_function(image: &Image, address: u64) -> Vec<Bell> {
    let Some(function) = Function::around(image, address) else { return Vec::new() };
    let mut bells = Vec::new();
    for (index, instruction) in function.code.iter().enumerate() {
        let (end, callee) = (instruction.next_ip(), instruction.near_branch_target());
        let is_call = instruction.is_call_near()
            && instruction.op0_kind() == OpKind::NearBranch64
            && instruction.len() == JUMP_BYTES as usize;
        let leads_to_function =
            || image.cfi().function_at(callee).is_some_and(|entry| entry.addresses.start == callee);
        bells.extend((is_call && leads_to_function()).then_some(Bell::Call { end, callee }));
        bells.extend(function.after_system_call(index).or_else(|| function.at_return(index)));
    }
    bells
}

/// The slots at the end of a mapping.
pub fn slots(text: &Mapping) -> Option<Range<u64>> {
    let last = text.slack(SLOT_BYTES)?;
    let used = text.runtime(ElfAddr(text.code.main_code()?.addresses.end))?.0;
    Some(used.next_multiple_of(SLOT_BYTES)..last + SLOT_BYTES)
}

/// The place in one of these slots that a change of one byte leads a call to.
fn thunk_for(end: u64, callee: u64, slots: Range<u64>) -> Option<u64> {
    let distance = callee.wrapping_sub(end) as u32;
    let thunks = slots.step_by(SLOT_BYTES as usize).map(|slot| slot + callee % SLOT_BYTES);
    thunks.filter(|thunk| thunk % SLOT_BYTES + 2 * JUMP_BYTES <= SLOT_BYTES).find(|thunk| {
        let changes = (thunk.wrapping_sub(end) as u32 ^ distance).to_le_bytes();
        changes.iter().filter(|&&byte| byte != 0).count() == 1
    })
}

impl Bell {
    /// `None` if the mapping has no room for what it needs.
    pub fn wire(self, text: &Mapping, ringer: Ringer) -> Option<Wiring> {
        let runtime = |address| Some(text.runtime(ElfAddr(address))?.0);
        let (mut lasting, mut slot) = (Vec::new(), None);
        let mut reach = |opcode, from| {
            near(opcode, from, ringer.plain).or_else(|| {
                let far_jump = text.slack(SLOT_BYTES)?;
                lasting.push((far_jump, [&FAR_JUMP[..], &ringer.plain.to_le_bytes()].concat()));
                near(opcode, from, far_jump)
            })
        };
        let (start, new, kind) = match self {
            Bell::Return { address } => (address, reach(JUMP, runtime(address)?)?, Edit::BELL),
            Bell::Comparison { end, spare } => {
                lasting.push((runtime(spare)?, near(JUMP, runtime(spare)?, ringer.comparing)?));
                (
                    end - JUMP_BYTES,
                    near(CALL, end - JUMP_BYTES, spare)?[..3].to_vec(),
                    Edit::WAKING_BELL,
                )
            }
            Bell::Call { end, callee } => {
                let slots = slots(text)?;
                let thunk = thunk_for(
                    runtime(end)?,
                    runtime(callee)?,
                    slots.start..slots.end - SLOT_BYTES,
                )?;
                let code = [reach(CALL, thunk)?, near(JUMP, thunk + JUMP_BYTES, runtime(callee)?)?]
                    .concat();
                let mut bytes = vec![0; SLOT_BYTES as usize];
                bytes[(thunk % SLOT_BYTES) as usize..][..code.len()].copy_from_slice(&code);
                lasting.insert(0, (*slot.insert(thunk - thunk % SLOT_BYTES), bytes));
                (end - JUMP_BYTES, near(CALL, runtime(end)? - JUMP_BYTES, thunk)?, Edit::BELL)
            }
        };
        let old = text.code.read(start..start + new.len() as u64);
        if old.len() != new.len() || start % LINE + new.len() as u64 > LINE {
            return None;
        }
        let at = u32::try_from(runtime(start)?.checked_sub(text.addresses.start)?).ok()?;
        let mut edit = Edit { at, length: new.len() as u8, kind, ..Edit::default() };
        edit.old[..old.len()].copy_from_slice(&old);
        edit.new[..new.len()].copy_from_slice(&new);
        let text = live_abi::Text { start: text.addresses.start, end: text.addresses.end };
        Some(Wiring { lasting, slot, bell: live_abi::Bell { text, edit, unused: 0 } })
    }
}

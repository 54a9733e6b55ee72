//! Cutting a file's functions into blocks, each of which is entered only at its start and left only at its end.

use std::ops::Range;

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::labels::{self, Label};
use super::{Source, liveness};
use crate::instrument::lookups;
use crate::instrument::stubs::opening::{Refusal, is_divertible};
use crate::instrument::stubs::survey::{Function, Way};
use crate::profile::ElfAddr;
use crate::x86::is_padding;

/// What a block ends in.
#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    /// Nothing: something else leads to the next instruction too.
    Next,
    Branch(u32),
    Jump(u32),
    IndirectJump,
    Return,
    /// With its target, if that is direct.
    Call(Option<u32>),
    /// Instructions up to a system call, which may lead through the agent.
    Detour,
    /// The kernel takes over, and may not come back.
    Trap,
    /// It faults. Only a signal's handler can lead on.
    Halt,
}

/// How a block's call is made.
#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    /// The copy jumps to the call, or to the instructions of a detour.
    InPlace,
    /// The whole block runs where it is, and its call leads to its counter. So it needs no patch at its start.
    Resident,
    /// The copy makes the call, with the original's return address. That frees its bytes for a patch.
    Emulated,
}

#[derive(Clone, Copy)]
pub struct Block {
    pub start: u32,
    /// Where the instructions of its exit begin. It is `end` if there are none.
    pub last: u32,
    pub end: u32,
    /// Its index in the survey.
    pub function: u32,
    /// The index of the block at its `end`, and of that at the target of its exit.
    pub following: Option<u32>,
    pub target: Option<u32>,
    pub exit: Exit,
    pub placement: Placement,
    /// Something that is no copy may lead to its start, so that needs a patch: a *door*.
    pub has_door: bool,
    /// It follows a call or is a landing pad, so frames may just have ended.
    pub is_comeback: bool,
    /// Nothing is known to lead to it.
    pub is_orphan: bool,
    pub is_padding: bool,
    pub moves_stack: bool,
    /// It has a call of mcount, which its copy leaves out.
    pub has_skipped_call: bool,
    /// Its call can be led to a stub.
    pub is_divertible: bool,
    /// A hook may have patched its exit, which must therefore stay as it is.
    pub may_be_hooked: bool,
    pub flags: liveness::Flags,
}

impl Block {
    /// Whether the instruction after it can come next.
    pub fn goes_on(&self) -> bool {
        !matches!(self.exit, Exit::Jump(_) | Exit::IndirectJump | Exit::Return | Exit::Halt)
    }

    /// Whether its exit takes the thread out of the copy, to come back at the next instruction.
    pub fn leaves(&self) -> bool {
        matches!(self.exit, Exit::Call(_) | Exit::Detour)
    }

    pub fn target_address(&self) -> Option<u32> {
        match self.exit {
            Exit::Branch(to) | Exit::Jump(to) => Some(to),
            Exit::Call(to) => to,
            Exit::Next | Exit::IndirectJump | Exit::Return => None,
            Exit::Detour | Exit::Trap | Exit::Halt => None,
        }
    }

    /// Padding that nothing leads to has no copy.
    pub fn is_dead(&self) -> bool {
        self.is_orphan && self.is_padding
    }
}

/// What it means to arrive at a function's start.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Called,
    /// The compiler has split it off another.
    Part,
    /// Its instructions can be counted, but not its calls.
    Uncounted(Refusal),
}

pub struct State {
    pub blocks: Range<usize>,
    /// Why it has no copy.
    pub refusal: Option<Refusal>,
    pub role: Role,
    pub opens_region: bool,
}

pub struct Graph {
    /// In order of address. One that begins past a `lock` prefix overlaps the one before it.
    pub blocks: Vec<Block>,
    /// For each of the survey's functions.
    pub functions: Vec<State>,
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

fn moves_stack(instruction: &Instruction) -> bool {
    instruction.is_stack_instruction() || instruction.op0_register() == Register::RSP
}

/// Reads one function after another.
struct Cutter<'a> {
    source: &'a Source<'a>,
    /// The functions whose calls and jumps the hooks patch, or that return past the instruction after their call.
    wrapped: Vec<u64>,
    more_stack: Option<u64>,
    code: Vec<Instruction>,
    /// The addresses at which a block must begin.
    starts: Vec<u64>,
}

impl Cutter<'_> {
    fn check(&self, function: &Function) -> Result<(), Refusal> {
        let Source { text, survey, hooked, .. } = self.source;
        let addresses = &function.addresses;
        if hooked.iter().any(|hooked| overlap(hooked, addresses)) {
            return Err(Refusal::Hooked);
        }
        // Unwinders know a signal's return by its bytes.
        if text.image.cfi().function_at(addresses.start).is_some_and(|entry| entry.is_signal_return)
        {
            return Err(Refusal::NotCalled);
        }
        let is_read = survey.landings(addresses.clone()).iter().any(|way| way.way == Way::Read);
        match function {
            Function { is_handwritten: true, .. } => Err(Refusal::Handwritten),
            Function { is_garbled: true, .. } => Err(Refusal::Garbled),
            Function { is_inspected: true, .. } => Err(Refusal::Inspected),
            _ if function.may_hold_data || is_read => Err(Refusal::Read),
            _ => Ok(()),
        }
    }

    fn reads_code(&self, jump: &Instruction) -> bool {
        let (functions, table) = (&self.source.survey.functions, jump.memory_displacement64());
        let span = functions[0].addresses.start..functions[functions.len() - 1].addresses.end;
        jump.memory_index() != Register::None
            && jump.memory_base() == Register::None
            && span.contains(&table)
    }

    fn exit_of(&self, instruction: &Instruction) -> Result<Exit, Refusal> {
        let target = instruction.near_branch_target();
        let near = u32::try_from(target).map_err(|_| Refusal::Unmovable);
        let is_near = instruction.op0_kind() == OpKind::NearBranch64;
        let image = self.source.text.image;
        Ok(match instruction.flow_control() {
            FlowControl::Next if instruction.mnemonic() == Mnemonic::Hlt => Exit::Halt,
            FlowControl::Next => Exit::Next,
            // The copy counts the call itself, and leaves this one out.
            FlowControl::Call | FlowControl::IndirectCall
                if image.instrumented && image.is_call_of_counter(instruction) =>
            {
                Exit::Next
            }
            FlowControl::Call if is_near && self.more_stack == Some(target) => {
                return Err(Refusal::Unmovable);
            }
            FlowControl::Call if is_near => Exit::Call(Some(near?)),
            FlowControl::IndirectCall if instruction.code() == Code::Call_rm64 => Exit::Call(None),
            _ if is_near && self.wrapped.contains(&target) => return Err(Refusal::Hooked),
            FlowControl::ConditionalBranch if is_near => Exit::Branch(near?),
            FlowControl::UnconditionalBranch if is_near => Exit::Jump(near?),
            // The survey does not look for addresses among the code.
            FlowControl::IndirectBranch if self.reads_code(instruction) => {
                return Err(Refusal::UnreadTable);
            }
            FlowControl::IndirectBranch => Exit::IndirectJump,
            FlowControl::Return => Exit::Return,
            FlowControl::Interrupt => Exit::Trap,
            FlowControl::Exception => Exit::Halt,
            _ if instruction.code() == Code::Syscall => Exit::Trap,
            _ => return Err(Refusal::Unmovable),
        })
    }

    /// Makes one block of these instructions.
    fn block(&self, function: usize, code: &[Instruction], exit: Exit, last: u64) -> Block {
        let (first, final_one) = (&code[0], &code[code.len() - 1]);
        let is_wrapped = matches!(exit, Exit::Call(Some(to)) if self.wrapped.contains(&to.into()));
        let before_exit = code.iter().take_while(|instruction| instruction.ip() < last);
        Block {
            start: first.ip() as u32,
            last: last as u32,
            end: final_one.next_ip() as u32,
            function: function as u32,
            following: None,
            target: None,
            exit,
            placement: Placement::InPlace,
            has_door: false,
            is_comeback: false,
            is_orphan: true,
            is_padding: code.iter().all(is_padding),
            moves_stack: self.source.order.watches_regions && before_exit.clone().any(moves_stack),
            has_skipped_call: before_exit.clone().any(|call| call.mnemonic() == Mnemonic::Call),
            is_divertible: matches!(exit, Exit::Call(_)) && is_divertible(final_one) && !is_wrapped,
            may_be_hooked: is_wrapped || exit == Exit::Detour,
            flags: liveness::Flags::of(code),
        }
    }

    fn is_start(&self, address: u64) -> bool {
        self.starts.binary_search(&address).is_ok()
    }

    /// Decodes a function, and finds where its blocks begin. `labels` are those in it.
    fn read(&mut self, addresses: Range<u64>, labels: &[Label]) -> Result<(), Refusal> {
        self.code.clear();
        self.code.extend(self.source.text.decoder(addresses.clone()));
        self.starts.clear();
        let jumps = self.code.iter().filter(|jump| jump.op0_kind() == OpKind::NearBranch64);
        let targets = jumps.map(Instruction::near_branch_target);
        self.starts.extend(targets.filter(|to| addresses.contains(to)));
        let find = |address| self.code.binary_search_by_key(&address, Instruction::ip);
        for label in labels {
            if label.is_certain || find(label.address.into()).is_ok() {
                self.starts.push(label.address.into());
            }
        }
        self.starts.sort_unstable();
        self.starts.dedup();
        for at in 0..self.starts.len() {
            let Err(next) = find(self.starts[at]) else { continue };
            // glibc jumps over a `lock` prefix while a process has one thread.
            let around = self.code[next - 1];
            if self.starts[at] != around.ip() + 1 || self.source.text.from(around.ip())[0] != LOCK {
                return Err(Refusal::JumpedInto);
            }
            self.starts.push(around.next_ip());
        }
        self.starts.sort_unstable();
        Ok(())
    }

    fn cut(&self, function: usize, blocks: &mut Vec<Block>) -> Result<(), Refusal> {
        let (code, calls) = (&self.code, &self.source.system_calls);
        let mut starts = self.starts.iter().copied().peekable();
        let mut detours = &calls[calls.partition_point(|call| call.end <= code[0].ip())..];
        // Padding after a jump is a block of its own, which nothing may lead to.
        let (mut first, mut may_be_dead) = (0, false);
        for (at, instruction) in code.iter().enumerate() {
            let end = instruction.next_ip();
            let mut exit = self.exit_of(instruction)?;
            let mut last = if exit == Exit::Next { end } else { instruction.ip() };
            while starts.next_if(|&start| start < end).is_some() {}
            let meets_start = starts.peek() == Some(&end) || at + 1 == code.len();
            if let Some(detour) = detours.first().filter(|detour| detour.start < end) {
                if detour.start < code[first].ip() || detour.end > end && meets_start {
                    return Err(Refusal::Hooked);
                } else if detour.end > end {
                    continue;
                }
                (exit, last, detours) = (Exit::Detour, detour.start, &detours[1..]);
            }
            may_be_dead &= is_padding(instruction);
            let ends_padding =
                may_be_dead && code.get(at + 1).is_some_and(|next| !is_padding(next));
            if exit == Exit::Next && !meets_start && !ends_padding {
                continue;
            }
            let block = self.block(function, &code[first..=at], exit, last);
            blocks.push(block);
            if instruction.has_lock_prefix() && self.is_start(instruction.ip() + 1) {
                let unlocked = self.source.text.decoder(instruction.ip() + 1..end).decode();
                blocks.push(self.block(function, &[unlocked], Exit::Next, end));
            }
            (first, may_be_dead) = (at + 1, !block.goes_on());
        }
        Ok(())
    }
}

const LOCK: u8 = 0xf0;

fn role_of(source: &Source, function: &Function) -> Role {
    let (image, start) = (source.text.image, function.addresses.start);
    if source.survey.is_part(image, function) {
        Role::Part
    } else if image.cfi().rule_at(ElfAddr(start)).is_some_and(|rule| !rule.is_of_entry()) {
        Role::Uncounted(Refusal::NotCalled)
    } else if source.survey.landings(start..start + 1).iter().any(|way| way.way == Way::Table) {
        Role::Uncounted(Refusal::Labelled)
    } else {
        Role::Called
    }
}

impl Graph {
    pub(super) fn of(source: &Source) -> Graph {
        let (image, (labels, unreadable)) = (source.text.image, labels::find(source));
        let mut cutter = Cutter {
            source,
            wrapped: lookups::wrapped(image).collect(),
            more_stack: image.symbols().named("__morestack").map(|symbol| symbol.addresses.start),
            code: Vec::new(),
            starts: Vec::new(),
        };
        let mut graph = Graph { blocks: Vec::new(), functions: Vec::new() };
        for (index, function) in source.survey.functions.iter().enumerate() {
            let (Range { start, end }, first) = (function.addresses.clone(), graph.blocks.len());
            let before =
                |address| labels.partition_point(|label| u64::from(label.address) < address);
            let outcome = (cutter.check(function))
                .and(unreadable.get(&index).map_or(Ok(()), |&why| Err(why)))
                .and_then(|()| cutter.read(start..end, &labels[before(start)..before(end)]))
                .and_then(|()| cutter.cut(index, &mut graph.blocks));
            if outcome.is_err() {
                graph.blocks.truncate(first);
            }
            graph.functions.push(State {
                blocks: first..graph.blocks.len(),
                refusal: outcome.err(),
                role: role_of(source, function),
                opens_region: source.order.regions.binary_search(&start).is_ok(),
            });
        }
        graph.link();
        graph.open_doors(source, &labels);
        graph
    }

    /// The index of the block that begins here.
    fn find(&self, address: u32) -> Option<u32> {
        self.blocks.binary_search_by_key(&address, |block| block.start).ok().map(|at| at as u32)
    }

    fn link(&mut self) {
        for at in 0..self.blocks.len() {
            let block = self.blocks[at];
            let own = self.blocks_of(block.function as usize);
            let later = at + 1..self.blocks.len().min(at + 3);
            let following = later.into_iter().find(|&next| self.blocks[next].start == block.end);
            // Most jumps stay in their function.
            let target = block.target_address().and_then(|to| {
                match self.blocks[own.clone()].binary_search_by_key(&to, |block| block.start) {
                    Ok(found) => Some((own.start + found) as u32),
                    Err(_) => self.find(to),
                }
            });
            (self.blocks[at].following, self.blocks[at].target) =
                (following.map(|next| next as u32), target);
        }
    }

    /// Gives a door to each block that something other than a copy's direct jump or call may lead to.
    fn open_doors(&mut self, source: &Source, labels: &[Label]) {
        for label in labels {
            let Some(at) = self.find(label.address) else { continue };
            let is_from_copy = label.from.is_some_and(|from| {
                let function = source.survey.index_at(u64::from(from) - 1);
                function.is_some_and(|index| self.functions[index].refusal.is_none())
            });
            let block = &mut self.blocks[at as usize];
            block.has_door |= !is_from_copy;
            block.is_comeback |= label.is_landing_pad;
            block.is_orphan = false;
        }
        for state in self.functions.iter().filter(|state| state.role != Role::Part) {
            if let Some(entry) = self.blocks[state.blocks.clone()].first_mut() {
                (entry.has_door, entry.is_orphan) = (true, false);
            }
        }
        for at in 0..self.blocks.len() {
            if let Some(target) = self.blocks[at].target {
                self.blocks[target as usize].is_orphan = false;
            }
        }
        for at in 0..self.blocks.len() {
            let block = self.blocks[at];
            if block.is_orphan && !block.is_padding {
                let (why, state) = (self.doubt_about(source, at), block.function as usize);
                self.functions[state].refusal = self.functions[state].refusal.or(why);
                self.blocks[at].has_door = true;
            }
            if let Some(next) = block.following.filter(|_| block.goes_on() && !block.is_dead()) {
                let next = &mut self.blocks[next as usize];
                // A call that is the last of its function never returns.
                if next.function == block.function || !block.leaves() {
                    next.is_orphan = false;
                    next.has_door |= block.leaves();
                    next.is_comeback |= matches!(block.exit, Exit::Call(_));
                }
            }
        }
        for index in 0..self.functions.len() {
            if let Some(why) = self.functions[index].refusal {
                self.refuse(index, why);
            }
        }
    }

    /// What this block, to which nothing is known to lead, shows about its function. Compilers leave some such code.
    fn doubt_about(&self, source: &Source, at: usize) -> Option<Refusal> {
        let block = &self.blocks[at];
        let mut earlier = self.blocks[self.state_of(block).blocks.start..at].iter();
        let before = earlier.rfind(|before| !before.is_dead());
        if source.text.image.cfi().function_at(block.start.into()).is_none() {
            // Nothing shows that it is the compiler's work, so it may be data.
            Some(Refusal::Garbled)
        } else if before.is_some_and(|jump| jump.exit == Exit::IndirectJump)
            && block.exit != Exit::Halt
        {
            // An interpreter such as LuaJIT's makes its table as it runs, so any instruction may be a label.
            Some(Refusal::UnreadTable)
        } else {
            None
        }
    }

    /// Leaves a function as it is. Its jumps then need doors wherever they lead.
    pub fn refuse(&mut self, function: usize, why: Refusal) {
        self.functions[function].refusal = Some(why);
        for at in self.blocks_of(function) {
            let block = self.blocks[at];
            let runs_on = block.following.filter(|_| block.goes_on() && !block.leaves());
            for next in [block.target, runs_on].into_iter().flatten() {
                self.blocks[next as usize].has_door = true;
            }
        }
    }

    /// The indices of the functions that have copies.
    pub fn copied(&self) -> impl Iterator<Item = usize> + use<'_> {
        (0..self.functions.len()).filter(|&index| self.functions[index].refusal.is_none())
    }

    pub fn blocks_of(&self, function: usize) -> Range<usize> {
        self.functions[function].blocks.clone()
    }

    pub fn state_of(&self, block: &Block) -> &State {
        &self.functions[block.function as usize]
    }

    /// Whether a call is counted for each arrival at this block from another function.
    pub fn is_entry(&self, at: usize) -> bool {
        let state = self.state_of(&self.blocks[at]);
        state.role == Role::Called && state.blocks.start == at
    }
}

//! Finding a function's frame by following its code: on to a return, or from its entry.
//!
//! Correct code returns to the same place by every path, so one path is enough. But the code does not
//! show whether a call comes back, nor where an indirect jump goes. What rests on that is only a guess.

use std::collections::VecDeque;

use iced_x86::{Code, FlowControl, Instruction, InstructionInfoFactory, Mnemonic};
use rustc_hash::FxHashSet;

use super::stack::{Exit, State, Value};
use super::{ends_flow, is_padding};

/// How many instructions one search may go through.
const MOST_INSTRUCTIONS: usize = 20_000;
/// The same for a first search for a return, where the function's entry may be nearer.
const NEARBY_INSTRUCTIONS: usize = 200;
/// How many instructions after an indirect jump are searched for its targets.
const MOST_SWEPT: usize = 2_000;
const MOST_GUESSES: usize = 4;
/// The length of `push slot(%rip)`.
const PUSH_BYTES: u64 = 6;

/// The code of a file.
pub trait Text {
    fn instruction_at(&mut self, address: u64) -> Option<Instruction>;
    /// Whether a function, or a part of one, is known to begin here.
    fn starts_function(&self, address: u64) -> bool;
    /// Whether the stack is known to have just a return address on top here.
    fn is_entry(&self, address: u64) -> bool;
}

/// Where a thread goes on.
#[derive(Clone, Copy)]
pub struct Resume {
    pub address: u64,
    /// It is a return address, and not an interrupted instruction.
    pub is_after_call: bool,
}

/// The ways to a function's caller.
#[derive(Debug, Default)]
pub struct Exits {
    pub sure: Option<Exit>,
    /// Only where none is sure.
    pub guesses: Vec<Exit>,
}

impl Exits {
    fn add(&mut self, exit: Exit, is_guess: bool) {
        if !is_guess {
            *self = Exits { sure: Some(exit), guesses: Vec::new() };
        } else if self.guesses.len() < MOST_GUESSES
            && self.guesses.iter().all(|known| known.return_slot != exit.return_slot)
        {
            self.guesses.push(exit);
        }
    }
}

#[derive(Clone)]
struct Path {
    address: u64,
    state: State,
    /// It has taken an indirect jump to what may not be one of its targets.
    is_guess: bool,
    /// It has met only padding since its last call.
    is_after_call: bool,
    /// The stack pointers at its calls.
    calls: Vec<Value>,
    /// Those at the calls that padding follows, as it does at the end of a function.
    padded_calls: Vec<Value>,
}

impl Path {
    fn note_call(&mut self) {
        self.is_after_call = true;
        if !self.calls.contains(&self.state.stack_pointer()) {
            self.calls.push(self.state.stack_pointer());
        }
    }
}

/// What a search meets.
enum Event {
    /// The path has come to the address that was sought.
    Arrives(Box<Path>),
    /// The function may leave in this way.
    Leaves { exit: Exit, is_guess: bool },
}

struct Search {
    goal: Option<u64>,
    /// The paths that have passed the fewest calls are first.
    paths: VecDeque<Path>,
    /// The paths that have come to an indirect jump. They wait until the search may guess.
    jumps: Vec<Path>,
    may_guess: bool,
    /// These wait until no other is left.
    guessed_paths: VecDeque<Path>,
    seen: FxHashSet<(u64, Option<Value>)>,
    budget: usize,
    factory: InstructionInfoFactory,
}

impl Search {
    fn new(start: Resume, goal: Option<u64>) -> Self {
        let mut path = Path {
            address: start.address,
            state: State::new(),
            is_guess: false,
            is_after_call: false,
            calls: Vec::new(),
            padded_calls: Vec::new(),
        };
        if start.is_after_call {
            path.note_call();
        }
        Search {
            goal,
            paths: VecDeque::from([path]),
            jumps: Vec::new(),
            may_guess: false,
            guessed_paths: VecDeque::new(),
            seen: FxHashSet::default(),
            budget: MOST_INSTRUCTIONS,
            factory: InstructionInfoFactory::new(),
        }
    }

    fn from_entry(entry: u64, goal: u64) -> Self {
        Search::new(Resume { address: entry, is_after_call: false }, Some(goal))
    }

    /// `None` once no path is left, or the budget is down to `reserve`. A later call can go on from there.
    fn next_event(&mut self, text: &mut impl Text, reserve: usize) -> Option<Event> {
        while self.budget > reserve {
            let Some(path) = self.paths.pop_front().or_else(|| self.guessed_paths.pop_front())
            else {
                let jump = self.jumps.pop_if(|_| self.may_guess)?;
                self.guess_cases(text, &jump);
                continue;
            };
            // From the entry, the first path to a block has passed the fewest calls, and so has its
            // true frame. From elsewhere, a wrong path may come first, and must not shut out the others.
            let depth = self.goal.is_none().then(|| path.state.stack_pointer());
            if self.seen.insert((path.address, depth))
                && let Some(event) = self.follow(text, path)
            {
                return Some(event);
            }
        }
        None
    }

    /// Adds the exits that it finds, until one is sure.
    fn find_exits(&mut self, text: &mut impl Text, reserve: usize, exits: &mut Exits) {
        while exits.sure.is_none()
            && let Some(event) = self.next_event(text, reserve)
        {
            match event {
                Event::Arrives(path) => {
                    if let Some(exit) = path.state.exit_at_end() {
                        exits.add(exit, path.is_guess);
                    }
                    return;
                }
                Event::Leaves { exit, is_guess } if self.goal.is_none() => {
                    exits.add(exit, is_guess)
                }
                Event::Leaves { .. } => {}
            }
        }
    }

    /// Follows a path to its next call, jump or return.
    fn follow(&mut self, text: &mut impl Text, mut path: Path) -> Option<Event> {
        loop {
            if Some(path.address) == self.goal {
                return Some(Event::Arrives(Box::new(path)));
            }
            if path.is_after_call && text.starts_function(path.address) {
                return None;
            }
            self.budget = self.budget.checked_sub(1)?;
            let instruction = text.instruction_at(path.address)?;
            path.address = instruction.next_ip();
            path.is_after_call &= is_padding(&instruction);
            if path.is_after_call && !path.padded_calls.contains(&path.state.stack_pointer()) {
                path.padded_calls.push(path.state.stack_pointer());
            }
            match instruction.flow_control() {
                _ if is_trap(&instruction) => return None,
                // No register is forgotten: code that finds its frame by one knows that it is kept.
                _ if instruction.mnemonic() == Mnemonic::Call => {
                    path.note_call();
                    self.paths.push_back(path);
                    return None;
                }
                FlowControl::Return if instruction.mnemonic() == Mnemonic::Ret => {
                    return leave(&path, 0, instruction.stack_pointer_increment() - 8);
                }
                FlowControl::Return => return None,
                FlowControl::IndirectBranch => {
                    return self.jump_indirectly(text, path, &instruction);
                }
                FlowControl::UnconditionalBranch => {
                    path.address = instruction.near_branch_target();
                    if text.is_entry(path.address) {
                        return leave(&path, 0, 0);
                    }
                    self.paths.push_front(path);
                    return None;
                }
                FlowControl::ConditionalBranch => {
                    if self.is_loop_that_moves_stack(text, &instruction) {
                        path.state.forget_stack_pointer(&instruction);
                    }
                    let taken = Path { address: instruction.near_branch_target(), ..path.clone() };
                    self.paths.push_front(taken);
                    self.paths.push_front(path);
                    return None;
                }
                _ => path.state.apply(&instruction, &mut self.factory),
            }
        }
    }

    /// After such a loop, the stack pointer depends on the number of turns.
    fn is_loop_that_moves_stack(&mut self, text: &mut impl Text, branch: &Instruction) -> bool {
        const LONGEST_LOOP: u64 = 128;
        let (mut address, mut state) = (branch.near_branch_target(), State::new());
        if branch.ip().wrapping_sub(address) > LONGEST_LOOP {
            return false;
        }
        while address < branch.ip() {
            match text.instruction_at(address) {
                Some(instruction) if instruction.flow_control() == FlowControl::Next => {
                    state.apply(&instruction, &mut self.factory);
                    address = instruction.next_ip();
                }
                Some(_) | None => return false,
            }
        }
        state.stack_pointer() != State::new().stack_pointer()
    }

    fn jump_indirectly(
        &mut self,
        text: &mut impl Text,
        mut path: Path,
        jump: &Instruction,
    ) -> Option<Event> {
        if jump.is_ip_rel_memory_operand() {
            // The first entry of a PLT pushes the slot before the one that it jumps through. The
            // loader takes that word off the stack, and the index of the symbol too.
            let before = text.instruction_at(jump.ip().wrapping_sub(PUSH_BYTES));
            let binds = before.is_some_and(|push| {
                push.code() == Code::Push_rm64
                    && push.is_ip_rel_memory_operand()
                    && push.ip_rel_memory_address().wrapping_add(8) == jump.ip_rel_memory_address()
            });
            return leave(&path, if binds { 16 } else { 0 }, 0);
        }
        // This is a tail call, or else a switch whose cases are among the blocks that follow.
        let is_first_guess = !path.is_guess;
        path.is_guess = true;
        if is_first_guess {
            self.jumps.push(path.clone());
        }
        leave(&path, 0, 0)
    }

    fn guess_cases(&mut self, text: &mut impl Text, path: &Path) {
        let (mut address, mut starts_block) = (path.address, true);
        for _ in 0..MOST_SWEPT.min(self.budget / 2) {
            let Some(instruction) = text.instruction_at(address) else { return };
            self.budget -= 1;
            if starts_block && !is_padding(&instruction) {
                if text.starts_function(address) {
                    return;
                }
                self.guessed_paths.push_back(Path { address, ..path.clone() });
                starts_block = false;
            }
            starts_block |= ends_flow(&instruction);
            address = instruction.next_ip();
        }
    }
}

fn is_trap(instruction: &Instruction) -> bool {
    instruction.flow_control() == FlowControl::Exception
        || matches!(instruction.mnemonic(), Mnemonic::Int3 | Mnemonic::Hlt)
}

/// A compiler makes no call with its own return address on top of the stack, since the ABI has it
/// align the stack first. A path that seems to has run on past a call that never returns, or is assembly.
fn leave(path: &Path, dropped: i32, arguments: i32) -> Option<Event> {
    let exit = path.state.exit_at_start(dropped, arguments)?;
    if path.padded_calls.contains(&exit.return_slot) {
        return None;
    }
    let is_guess = path.is_guess || path.calls.contains(&exit.return_slot);
    Some(Event::Leaves { exit, is_guess })
}

/// `entry` is the first instruction of the function, if that is known. The cheap and sure searches go first.
pub fn exits(text: &mut impl Text, resume: Resume, entry: Option<u64>) -> Exits {
    let (mut exits, mut onward) = (Exits::default(), Search::new(resume, None));
    let mut inward = entry.map(|entry| Search::from_entry(entry, resume.address));
    onward.find_exits(text, MOST_INSTRUCTIONS - NEARBY_INSTRUCTIONS, &mut exits);
    for may_guess in [false, true] {
        for search in inward.iter_mut().chain([&mut onward]) {
            search.may_guess = may_guess;
            search.find_exits(text, 0, &mut exits);
        }
    }
    exits
}

/// Whether every path from here ends in a trap, a loop or a call that does not come back.
pub fn never_returns(text: &mut impl Text, address: u64) -> bool {
    let mut search = Search::new(Resume { address, is_after_call: false }, None);
    search.next_event(text, 0).is_none() && search.budget > 0 && search.jumps.is_empty()
}

/// How far the frame pointer is above the stack pointer, at an address in the function with this entry.
pub fn frame_bytes(text: &mut impl Text, entry: u64, address: u64) -> Option<u64> {
    let mut search = Search { may_guess: true, ..Search::from_entry(entry, address) };
    loop {
        if let Event::Arrives(path) = search.next_event(text, 0)? {
            return path.state.frame_bytes();
        }
    }
}

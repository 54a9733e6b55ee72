//! From a sample's registers and stack to its callers.
//!
//! `.eh_frame` is followed as far as the copy of the stack goes. Beyond that, the kernel's walk of
//! frame pointers serves for as long as the functions keep one, as `-pg` functions do.

mod large_frame;

use gimli::{
    CfaRule, EvaluationResult, Location, Piece, RegisterRule, UnwindExpression, Value, X86_64,
};
pub use large_frame::Beyond;
use large_frame::{Cut, LargeFrames};
use rustc_hash::FxHashMap;

use crate::elf::{AGENT, Linking, Rule, STUBS};
use crate::instrument::FunctionFilter;
use crate::instrument::stubs::served_by;
use crate::instrument::{agent, thunks};
use crate::profile::{ElfAddr, MAX_DEPTH, RuntimeAddr, StackKind};
use crate::sample::{REGISTERS, Sample};
use crate::target::files::Code;
use crate::target::space::{Mapping, Place, Space};

const BP: usize = X86_64::RBP.0 as usize;
const SP: usize = X86_64::RSP.0 as usize;
const IP: usize = X86_64::RA.0 as usize;

type Registers = [Option<u64>; REGISTERS];

/// What is known about an instruction.
struct Step {
    rule: Option<Rule>,
    is_counting: bool,
    /// A thread that is here is paying for a uprobe.
    is_probed: bool,
    /// So is one that is in the kernel here.
    follows_probe: bool,
    is_agent: bool,
    /// Our code in no file, which pushes nothing: a running process's trampoline, or the near counter.
    is_bare: bool,
    /// Only libc's start-up code is further out.
    is_root: bool,
}

impl Step {
    fn new(code: &Code, address: ElfAddr, filter: &FunctionFilter, is_patched: bool) -> Step {
        let rule = code.cfi().rule_at(address);
        // makecontext's functions return to the first byte of one that nothing has called.
        let next = || code.cfi().function_at(address.0.wrapping_add(1));
        let starts_context = rule.is_none() && next().is_some();
        // The loader's entry point has no rule.
        let starts_loader = rule.is_none() && code.linking == Linking::Glibc && code.has_runtime();
        let is_in =
            |names: &[&str]| code.function_at(address).is_some_and(|f| names.contains(&&*f.name));
        let is_trampoline =
            is_patched && code.start_up_function().is_some_and(|it| it.contains(&address.0));
        let (is_bare, is_agent) =
            (is_trampoline || code.path.starts_with(STUBS), code.path == AGENT);
        Step {
            is_root: starts_context || starts_loader || is_in(&["main", "start_thread"]),
            rule,
            is_counting: is_bare
                || code.is_counting(address)
                || is_agent && agent::is_counting(address),
            // The kernel single-steps a probed instruction in a page of its own.
            is_probed: filter.is_at_probe(code, address) || code.path == "[uprobes]",
            follows_probe: filter.timed.may_follow_probe(code, address),
            is_bare,
            is_agent,
        }
    }

    fn is_signal_return(&self) -> bool {
        self.rule.as_ref().is_some_and(|rule| rule.is_signal_return)
    }

    fn has_frame_pointer(&self) -> bool {
        let by_stack = |rule: &Rule| matches!(rule.frame, CfaRule::RegisterAndOffset { register, .. } if register != X86_64::RBP);
        self.rule.as_ref().is_none_or(|rule| !by_stack(rule) && !rule.is_signal_return)
    }

    fn is_outermost(&self) -> bool {
        let ends = |rule: &Rule| {
            rule.registers
                .iter()
                .all(|(register, how)| *register != X86_64::RA || *how == RegisterRule::Undefined)
        };
        !self.is_bare && self.rule.as_ref().map_or(self.is_root, ends)
    }
}

/// A frame's registers, and the copy of the stack.
struct Frame<'a> {
    registers: Registers,
    stack: &'a [u8],
    stack_start: u64,
}

impl Frame<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let rest = self.stack.get(address.checked_sub(self.stack_start)? as usize..)?;
        Some(u64::from_le_bytes(*rest.first_chunk()?))
    }

    fn register(&self, register: gimli::Register) -> Option<u64> {
        *self.registers.get(usize::from(register.0))?
    }

    fn evaluate(
        &self,
        code: &Code,
        expression: UnwindExpression<usize>,
        start: Option<u64>,
    ) -> Option<u64> {
        let encoding =
            gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
        let mut evaluation = code.cfi().expression(expression)?.evaluation(encoding);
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
                    evaluation.resume_with_memory(Value::Generic(self.word(address)?))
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

    fn caller_by_rule(&self, code: &Code, rule: &Rule) -> Option<Registers> {
        let base = match rule.frame {
            CfaRule::RegisterAndOffset { register, offset } => {
                self.register(register)?.wrapping_add_signed(offset)
            }
            CfaRule::Expression(expression) => self.evaluate(code, expression, None)?,
        };
        let mut caller = self.registers;
        caller[SP] = Some(base);
        for (register, how) in &rule.registers {
            // An epilogue has popped what is below the stack pointer, though the rule may not say so.
            let load =
                |at| if at < self.stack_start { self.register(*register) } else { self.word(at) };
            let value = match *how {
                RegisterRule::SameValue => continue,
                RegisterRule::Offset(offset) => load(base.wrapping_add_signed(offset)),
                RegisterRule::ValOffset(offset) => Some(base.wrapping_add_signed(offset)),
                RegisterRule::Register(other) => self.register(other),
                RegisterRule::Expression(place) => {
                    self.evaluate(code, place, Some(base)).and_then(load)
                }
                RegisterRule::ValExpression(value) => self.evaluate(code, value, Some(base)),
                _ => None,
            };
            if let Some(slot) = caller.get_mut(usize::from(register.0)) {
                *slot = value;
            }
        }
        Some(caller)
    }

    /// For code that has pushed nothing.
    fn caller_on_top(&self) -> Option<Registers> {
        let (mut caller, top) = (self.registers, self.registers[SP]?);
        (caller[IP], caller[SP]) = (self.word(top), Some(top + 8));
        Some(caller)
    }

    fn caller_by_frame_pointer(&self) -> Option<Registers> {
        let base = self.registers[BP].filter(|&base| Some(base) >= self.registers[SP])?;
        let mut caller = [None; REGISTERS];
        (caller[BP], caller[IP]) = (Some(self.word(base)?), self.word(base + 8));
        caller[SP] = Some(base + 16);
        Some(caller)
    }

    /// Where the function's prologue says that its frame is, if a return address is there.
    fn likely_frame_pointer(&self, code: &Code, place: Place, space: &Space) -> Option<u64> {
        let base = self.registers[SP]?.checked_add(code.frame_bytes(place.address)?)?;
        let returns = RuntimeAddr(self.word(base + 8)?);
        let mapping = space.at(returns)?;
        mapping.code.follows_call(mapping.place(returns).address).then_some(base)
    }

    /// The part of the kernel's walk that comes after this frame, if that walk came through it.
    fn rest_of<'c>(&self, chain: &'c [u64], first_frame_pointer: u64) -> Option<&'c [u64]> {
        let walk = std::iter::successors(Some(first_frame_pointer), |&base| self.word(base));
        let index = walk.take(chain.len()).position(|base| Some(base) == self.registers[BP])?;
        chain.get(index + 1..)
    }
}

pub struct Unwinder {
    filter: FunctionFilter,
    /// The process of the present sample has the trampoline.
    is_patched: bool,
    /// The last stack has led to an address at which no code is known to be.
    pub has_left_known_code: bool,
    steps: FxHashMap<(Place, bool), Step>,
    large_frames: LargeFrames,
}

/// The stack as it is found, from the leaf outwards.
struct Path<'a> {
    places: &'a mut Vec<Place>,
    kind: StackKind,
    /// How many of the places are in signal handlers.
    in_handlers: usize,
    has_root: bool,
}

impl Path<'_> {
    fn push(&mut self, place: Place, step: &Step) {
        self.has_root |= step.is_root;
        if step.is_counting {
            self.pass_counter();
        } else if !step.is_agent {
            self.places.push(place);
        }
        if step.is_signal_return() {
            self.in_handlers = self.places.len();
        }
    }

    /// Leaves out what the counting has called. The time of a handler that interrupts it is its own.
    fn pass_counter(&mut self) {
        self.kind.overhead |= self.in_handlers == 0;
        self.places.truncate(self.in_handlers);
    }
}

impl Unwinder {
    pub fn new(filter: &FunctionFilter) -> Unwinder {
        Unwinder {
            filter: filter.clone(),
            is_patched: false,
            has_left_known_code: false,
            steps: FxHashMap::default(),
            large_frames: LargeFrames::default(),
        }
    }

    /// The symbol of a function whose callers in the last stack may be those of another moment.
    pub fn take_doubt(&mut self) -> Option<Box<str>> {
        self.large_frames.in_doubt.take()
    }

    fn step(&mut self, mapping: &Mapping, address: RuntimeAddr) -> (Place, &Step) {
        let place = mapping.place(address);
        let new = || Step::new(&mapping.code, place.address, &self.filter, self.is_patched);
        // Nothing is known of any instruction of generated code.
        let key = if mapping.code.segments.is_empty() {
            Place { address: ElfAddr(0), ..place }
        } else {
            place
        };
        (place, self.steps.entry((key, self.is_patched)).or_insert_with(new))
    }

    /// Fills `places` from the leaf outwards. It stays empty if even the leaf is not known.
    pub fn unwind(
        &mut self,
        sample: &Sample,
        space: &Space,
        is_patched: bool,
        beyond: &Beyond,
        places: &mut Vec<Place>,
    ) -> StackKind {
        (self.is_patched, self.has_left_known_code) = (is_patched, false);
        places.clear();
        let kind = StackKind { system: sample.in_kernel, ..StackKind::default() };
        let Some(first) = sample.registers else { return kind };
        let mut path = Path { places, kind, in_handlers: 0, has_root: false };
        let mut frame =
            Frame { registers: first.map(Some), stack: &sample.stack, stack_start: first[SP] };
        if sample.is_peeked {
            frame.registers = [None; REGISTERS];
            (frame.registers[SP], frame.registers[IP]) = (Some(first[SP]), Some(first[IP]));
        }
        let mut address = RuntimeAddr(first[IP]);
        for depth in 0..MAX_DEPTH - sample.chain.len().min(MAX_DEPTH / 2) {
            let Some(mut mapping) = space.at(address) else {
                self.has_left_known_code = true;
                break;
            };
            if mapping.code.path == AGENT
                && let Some(origin) = thunks::origin(space, mapping.place(address).address)
                && let Some(glibc) = space.at(origin)
            {
                (mapping, address) = (glibc, origin);
            }
            if let Some((file, bias)) = served_by(mapping)
                && let Some(plan) = self.filter.plans.get(file)
                && let Some(origin) =
                    plan.assembly.origin((address.0 - mapping.addresses.start) as usize)
                && let Some(text) = space.at(RuntimeAddr(bias + origin.address))
            {
                if origin.is_counting {
                    path.pass_counter();
                }
                (mapping, address) = (text, RuntimeAddr(bias + origin.address));
                frame.registers[SP] = frame.registers[SP]
                    .map(|top| top.wrapping_add(8 * u64::from(origin.is_pushed)));
            }
            let (place, step) = self.step(mapping, address);
            path.kind.overhead |=
                depth == 0 && (step.is_probed || step.follows_probe && sample.in_kernel);
            path.push(place, step);
            if step.is_outermost() {
                return path.kind;
            }
            if sample.is_peeked && frame.registers[BP].is_none() && step.has_frame_pointer() {
                frame.registers[BP] = frame.likely_frame_pointer(&mapping.code, place, space);
            }
            let caller = match &step.rule {
                _ if step.is_bare => frame.caller_on_top(),
                Some(rule) => frame.caller_by_rule(&mapping.code, rule),
                None => frame.caller_by_frame_pointer(),
            };
            let moves = |caller: &Registers| {
                (caller[SP], caller[IP]) != (frame.registers[SP], frame.registers[IP])
            };
            if let Some((caller, ip)) =
                caller.filter(moves).and_then(|caller| Some((caller, caller[IP]?)))
            {
                // A return address is past its call, but a signal returns to where it struck.
                address = RuntimeAddr(ip.wrapping_sub(u64::from(!step.is_signal_return())));
                frame.registers = caller;
                continue;
            }
            let rest = frame.rest_of(&sample.chain, first[BP]).filter(|_| step.has_frame_pointer());
            let found = path.places.len();
            self.follow(rest.unwrap_or_default(), space, &mut path);
            let cut = Cut { registers: frame.registers, address };
            if !path.has_root
                && let Some(returns) = self.beyond_large_frame(cut, space, beyond)
            {
                path.places.truncate(found);
                for address in returns.iter().take(MAX_DEPTH - found).map(|it| RuntimeAddr(it - 1))
                {
                    let Some(mapping) = space.at(address) else { break };
                    let (place, step) = self.step(mapping, address);
                    path.push(place, step);
                }
                return path.kind;
            }
            break;
        }
        StackKind { truncated: !path.has_root, ..path.kind }
    }

    fn follow(&mut self, returns: &[u64], space: &Space, path: &mut Path) {
        for address in returns.iter().take(MAX_DEPTH / 2) {
            let address = RuntimeAddr(address.wrapping_sub(1));
            let Some(mapping) = space.at(address) else { return };
            let (place, step) = self.step(mapping, address);
            path.push(place, step);
            if !step.has_frame_pointer() {
                return;
            }
        }
    }
}

//! What is known about one instruction. It is worked out once, and the costly parts only when wanted.

use std::cell::OnceCell;

use gimli::{CfaRule, RegisterRule, X86_64};

use crate::elf::{AGENT, Call, Exit, Exits, Linking, Resume, Rule, STUBS};
use crate::instrument::{FunctionFilter, agent};
use crate::profile::{ElfAddr, RuntimeAddr};
use crate::target::files::{ANONYMOUS, Code};
use crate::target::space::{Mapping, Place};

/// Only start-up code is further out than these.
const ROOTS: [&str; 2] = ["main", "start_thread"];
/// A stack begins with one of these: a fiber's of Boost, a goroutine's, or that of Go's scheduler.
const STARTS: [&str; 7] = [
    "make_fcontext",
    "runtime.goexit",
    "runtime.mstart",
    "runtime.rt0_go",
    "runtime.clone",
    "runtime.mcall",
    "runtime.morestack",
];
/// These functions of Go's runtime call on another stack, which their unwind rules do not say.
const SWITCHES: [&str; 2] = ["runtime.systemstack", "runtime.asmcgocall"];

/// What a function means for the stack that it is on.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Ordinary,
    /// A stack that has it counts as whole, whatever else is found.
    Root,
    /// Nothing has called it.
    Start,
    /// It calls on another stack.
    Switch,
}

impl Role {
    fn of(code: &Code, address: ElfAddr, has_rule: bool) -> Role {
        // The loader's entry point has no rule. Nor has the end of `clone`, where a new thread begins
        // and its parent returns.
        if !has_rule && code.linking == Linking::Glibc && code.has_runtime() {
            return if code.is_loader() { Role::Start } else { Role::Root };
        }
        let Some(function) = code.function_at(address) else { return Role::Ordinary };
        let name = function.name.strip_suffix(".abi0").unwrap_or(&function.name);
        if STARTS.contains(&name) || !has_rule && name == "_start" {
            Role::Start
        } else if ROOTS.contains(&name) {
            Role::Root
        } else if SWITCHES.contains(&name) {
            Role::Switch
        } else {
            Role::Ordinary
        }
    }
}

/// An instruction in one process. For a return address, it is the last byte of the call.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub mapping: &'a Mapping,
    pub address: RuntimeAddr,
    pub place: Place,
    pub is_call: bool,
    /// Where the unwinder has its step.
    pub step: usize,
}

impl Site<'_> {
    fn resume(&self) -> Resume {
        let address = self.place.address.0.wrapping_add(u64::from(self.is_call));
        Resume { address, is_after_call: self.is_call }
    }

    /// Whether its instructions can be read.
    pub fn has_file(&self) -> bool {
        !self.mapping.code.segments.is_empty()
    }

    pub fn is_generated(&self) -> bool {
        self.mapping.code.path == ANONYMOUS
    }
}

pub struct Step {
    pub rule: Option<Rule>,
    pub role: Role,
    pub is_counting: bool,
    /// A thread that is here is paying for a uprobe.
    pub is_probed: bool,
    /// So is one that is in the kernel here.
    pub follows_probe: bool,
    pub is_agent: bool,
    /// Our code in no file, which pushes nothing: a running process's trampoline, or the near counter.
    pub is_bare: bool,
    call: OnceCell<Option<Call>>,
    exits: OnceCell<Box<Exits>>,
    frame_bytes: OnceCell<Option<u64>>,
    never_returns: OnceCell<bool>,
}

impl Step {
    pub fn new(code: &Code, address: ElfAddr, filter: &FunctionFilter, is_patched: bool) -> Step {
        let rule = code.unwind_rule(address);
        let is_trampoline = is_patched
            && code.start_up_function().is_some_and(|function| function.contains(&address.0));
        let is_bare = is_trampoline || code.path.starts_with(STUBS);
        let is_agent = code.path == AGENT;
        Step {
            role: Role::of(code, address, rule.is_some()),
            rule,
            is_counting: is_bare
                || code.is_counting(address)
                || is_agent && agent::is_counting(address),
            // The kernel single-steps a probed instruction in a page of its own.
            is_probed: filter.is_at_probe(code, address) || code.path == "[uprobes]",
            follows_probe: filter.timed.may_follow_probe(code, address),
            is_bare,
            is_agent,
            call: OnceCell::new(),
            exits: OnceCell::new(),
            frame_bytes: OnceCell::new(),
            never_returns: OnceCell::new(),
        }
    }

    /// The call that ends with the site's byte.
    pub fn call(&self, site: Site) -> Option<Call> {
        let end = ElfAddr(site.place.address.0.wrapping_add(1));
        *self.call.get_or_init(|| site.mapping.code.call_before(end))
    }

    pub fn exits(&self, site: Site) -> &Exits {
        self.exits.get_or_init(|| Box::new(site.mapping.code.exits(site.resume())))
    }

    /// How far the frame pointer is above the stack pointer.
    pub fn frame_bytes(&self, site: Site) -> Option<u64> {
        *self.frame_bytes.get_or_init(|| site.mapping.code.frame_bytes(site.resume()))
    }

    /// Whether this return address was put on a new stack by hand, as `makecontext`, Boost and Go do.
    /// Such an address follows no call, and leads to code that ends the thread or the context.
    pub fn is_planted(&self, site: Site) -> bool {
        let never_returns = || site.mapping.code.never_returns(ElfAddr(site.resume().address));
        site.is_call && self.call(site).is_none() && *self.never_returns.get_or_init(never_returns)
    }

    pub fn is_signal_return(&self) -> bool {
        self.rule.as_ref().is_some_and(|rule| rule.is_signal_return)
    }

    /// Whether arcprof has written the code. That may stand for any instruction of the program's.
    pub fn is_ours(&self) -> bool {
        self.is_agent || self.is_bare
    }

    /// Whether nothing shows that the function goes without a frame pointer here.
    pub fn may_have_frame_pointer(&self, site: Site) -> bool {
        if self.role == Role::Switch {
            return true;
        }
        let Some(rule) = &self.rule else {
            return self.exits(site).sure.as_ref().is_none_or(Exit::has_frame_record);
        };
        match rule.frame {
            _ if rule.is_signal_return => false,
            CfaRule::RegisterAndOffset { register: X86_64::RBP, .. } | CfaRule::Expression(_) => {
                true
            }
            // Go's rules go by the stack pointer, though each of its frames has a frame pointer.
            CfaRule::RegisterAndOffset { .. } => site.mapping.code.is_go && !rule.has_no_frame(),
        }
    }

    pub fn is_frameless_go(&self, site: Site) -> bool {
        site.mapping.code.is_go && self.rule.as_ref().is_some_and(Rule::has_no_frame)
    }

    pub fn is_outermost(&self) -> bool {
        let has_no_caller = |rule: &Rule| {
            let mut registers = rule.registers.iter();
            registers
                .all(|(register, how)| *register != X86_64::RA || *how == RegisterRule::Undefined)
        };
        !self.is_bare && (self.role == Role::Start || self.rule.as_ref().is_some_and(has_no_caller))
    }
}

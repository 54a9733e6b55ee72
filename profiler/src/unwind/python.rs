//! Getting through the trampolines that CPython generates for `-X perf`, one for each Python function.
//!
//! They are in no file, so their code can't be read. But each is a copy of one template, which puts one
//! word on the stack and calls the evaluator. In some versions that word is the frame pointer.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Unwinder;
use super::caller::Caller;
use super::frame::{BP, Frame, SP};
use super::step::Site;
use crate::elf::Reachability;
use crate::target::files::CodeId;
use crate::target::space::{Place, Space};

const EVALUATOR: &str = "_PyEval_EvalFrameDefault";
/// An interpreter that is built for tail calls has a function for each opcode, which the evaluator jumps to.
const OPCODE: &str = "_TAIL_CALL_";

#[derive(Default)]
pub(super) struct Trampolines {
    /// Whether each file is CPython.
    interpreters: FxHashMap<CodeId, bool>,
    /// The calls that have been seen to lead to a trampoline.
    calls: FxHashSet<Place>,
}

impl Trampolines {
    fn may_be_evaluator(&mut self, site: Site) -> bool {
        let symbols = site.mapping.code.symbols();
        let is_python = self.interpreters.entry(site.place.code);
        if !*is_python.or_insert_with(|| symbols.named(EVALUATOR).is_some()) {
            return false;
        }
        // In a stripped file, the evaluator's cold part has no name.
        let symbol = symbols.containing(site.place.address.0);
        symbol.is_none_or(|symbol| {
            symbol.name.starts_with(EVALUATOR) || symbol.name.starts_with(OPCODE)
        })
    }
}

impl Unwinder {
    /// The caller of generated code, if that is a trampoline. `inner` is the frame before it in the stack.
    pub(super) fn caller_of_trampoline<'a>(
        &mut self,
        frame: &Frame,
        site: Site,
        inner: Option<Site>,
        space: &'a Space,
    ) -> Option<Caller<'a>> {
        if !site.is_call {
            // It has been interrupted, with or without its word on the stack.
            if self.trampolines.calls.is_empty() {
                return None;
            }
            for bytes in [0, 8] {
                if let Some(caller) = self.caller_past_word(frame, bytes, space)
                    && self.trampolines.calls.contains(&caller.site.place)
                {
                    return Some(caller);
                }
            }
            return None;
        }
        let evaluator = inner.filter(|&inner| self.trampolines.may_be_evaluator(inner))?;
        let caller = self.caller_past_word(frame, 8, space)?;
        if caller.site.place.code != evaluator.place.code
            || self.reachability(caller.site, site) == Reachability::Unreachable
        {
            return None;
        }
        self.trampolines.calls.insert(caller.site.place);
        Some(caller)
    }

    fn caller_past_word<'a>(
        &mut self,
        frame: &Frame,
        bytes: u64,
        space: &'a Space,
    ) -> Option<Caller<'a>> {
        let mut registers = frame.caller_above(bytes)?;
        if bytes > 0 && frame.registers[BP] == frame.registers[SP] {
            registers[BP] = frame.word(frame.registers[SP]?);
        }
        self.locate(registers, true, space).ok()?
    }
}

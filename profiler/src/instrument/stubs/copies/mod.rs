//! Copies of whole functions, which count how often each block runs.
//!
//! The program runs in the copies. But each call stays where it is, so that no return address changes: a copy
//! jumps to the call, and a patch at the return address leads back. An indirect jump keeps its target too, and meets
//! a patch there. So a copy needs no register and no table of addresses, and leaves the stack alone.
//!
//! Such a patch is a *door*. Patches that cover labels are safe only all together, so the agent takes them
//! back unless the recorder says that all are written.

mod blocks;
mod edges;
mod emit;
mod labels;
mod ledger;
mod liveness;
mod rooms;
mod sequences;

use std::ops::Range;

use anyhow::{Result, ensure};
use blocks::{Graph, Role};
pub use ledger::{Ledger, Totals, Word};

use super::births::Birth;
use super::opening::Refusal;
use super::plan::{Plan, Verdict};
use super::returns::has_coroutines;
use super::survey::{Survey, Text};
use crate::elf::Glibc;
use crate::instrument::thunks;
use crate::profile::ElfAddr;
use crate::x86::is_padding;

/// What the copies of one file are for.
#[derive(Clone, Default)]
pub struct Order {
    /// Otherwise only the blocks that lead to calls have counters.
    pub counts_instructions: bool,
    /// The recording has regions, which may end in any file.
    pub watches_regions: bool,
    /// In order: where this file's functions begin that open one.
    pub regions: Vec<u64>,
}

impl Order {
    /// All of it, for the cache's key.
    pub fn words(&self) -> Vec<u64> {
        [&[self.counts_instructions.into(), self.watches_regions.into()], &self.regions[..]]
            .concat()
    }
}

/// A file, and what is known of it before it is cut into blocks.
struct Source<'a> {
    text: Text<'a>,
    survey: Survey,
    order: &'a Order,
    /// In order: the instructions that a birth's stub or a thunk may take over, each up to a `syscall`.
    system_calls: Vec<Range<u64>>,
    /// The functions that hooks take over.
    hooked: Vec<Range<u64>>,
}

impl<'a> Source<'a> {
    fn new(text: Text<'a>, births: &[Birth], order: &'a Order) -> Result<Source<'a>> {
        let (image, survey) = (text.image, Survey::of(text));
        ensure!(!survey.uses_gs(), "it uses %gs, as the stubs do");
        let mut system_calls = Vec::from_iter(births.iter().map(|birth| birth.addresses.clone()));
        system_calls.extend(thunks::sites(image).map(|site| site.room.addresses.clone()));
        system_calls.sort_by_key(|call| call.start);
        // Only the system call in `syscall` is patched.
        let syscall = image.runtime(Glibc::Syscall);
        let hooked = image.runtime_functions().filter(|&hooked| Some(hooked) != syscall.as_ref());
        Ok(Source { text, survey, order, system_calls, hooked: hooked.cloned().collect() })
    }

    fn is_padding(&self, addresses: Range<u64>) -> bool {
        self.text.decoder(addresses).into_iter().all(|filler| is_padding(&filler))
    }

    /// The copied code, less each symbol that reaches beyond that. Its count would be too low.
    fn coverage(&self, graph: &Graph) -> Vec<[u32; 2]> {
        let mut copied = Vec::<Range<u64>>::new();
        for index in graph.copied() {
            let addresses = self.survey.functions[index].addresses.clone();
            match copied.last_mut() {
                Some(last) if self.is_padding(last.end..addresses.start) => {
                    last.end = addresses.end
                }
                _ => copied.push(addresses),
            }
        }
        let mut covered = Vec::new();
        for Range { start, end } in copied {
            let image = self.text.image;
            let first =
                image.function_at(ElfAddr(start)).filter(|first| first.addresses.start < start);
            let last = image.symbols().containing(end).filter(|symbol| !symbol.guessed);
            let start = first.map_or(start, |symbol| symbol.addresses.end.min(end));
            let end = last.map_or(end, |symbol| symbol.addresses.start.clamp(start, end));
            covered.push([start as u32, end as u32]);
        }
        covered
    }

    /// The bytes that the copies stand for, and that no hook may have patched.
    fn originals(&self, graph: &Graph) -> Vec<Range<u32>> {
        let mut originals = Vec::<Range<u32>>::new();
        for block in graph.copied().flat_map(|index| graph.blocks_of(index)) {
            let block = &graph.blocks[block];
            let end = if block.may_be_hooked { block.last } else { block.end };
            match originals.last_mut() {
                Some(last) if last.end == block.start => last.end = end,
                _ => originals.push(block.start..end),
            }
        }
        originals
    }
}

/// Adds a copy of each function that can have one.
pub(super) fn plan(text: Text, births: &[Birth], order: &Order, plan: &mut Plan) -> Result<()> {
    let source = Source::new(text, births, order)?;
    let mut graph = Graph::of(&source);
    liveness::find(&source, &mut graph);
    let doors = rooms::assign(&source, &mut graph);
    for (function, state) in source.survey.functions.iter().zip(&graph.functions) {
        if let Some(why) = state.refusal {
            let name =
                text.image.function_at(ElfAddr(function.addresses.start)).map(|symbol| symbol.name);
            tracing::debug!(text.image.path, name, ?why, "a function has no copy");
        }
    }
    let edges = edges::choose(&graph, order.counts_instructions);
    let mut ledger = emit::write(&source, &graph, &edges, &doors, plan);
    ledger.counts_instructions = order.counts_instructions;
    ledger.switches_stacks = order.watches_regions && has_coroutines(text, &source.survey);
    ledger.covered = source.coverage(&graph).into();
    plan.copied = source.originals(&graph);
    for (function, state) in source.survey.functions.iter().zip(&graph.functions) {
        let refusal: Option<Refusal> = match state.role {
            Role::Part => continue,
            Role::Called => state.refusal,
            Role::Uncounted(why) => state.refusal.or(Some(why)),
        };
        plan.entries += usize::from(refusal.is_none());
        plan.verdicts.push(Verdict { start: function.addresses.start, refusal });
    }
    plan.ledger = Some(ledger);
    Ok(())
}

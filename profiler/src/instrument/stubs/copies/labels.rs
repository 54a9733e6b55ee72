//! Every address in a function that something outside it, or an indirect jump, may lead to.
//!
//! A patch may cover any other instruction. So where there is doubt, an address is taken for a label.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Source;
use crate::instrument::stubs::opening::Refusal;
use crate::instrument::stubs::survey::{Function, Landing, Way};
use crate::x86::{Sum, dispatch, sum_at, table_targets};

#[derive(Clone, Copy)]
pub struct Label {
    pub address: u32,
    /// The end of the direct jump that leads there.
    pub from: Option<u32>,
    /// Otherwise it may be any data, and is ignored unless an instruction begins there.
    pub is_certain: bool,
    pub is_landing_pad: bool,
}

impl Label {
    fn possible(address: u64) -> Label {
        Label { address: address as u32, from: None, is_certain: false, is_landing_pad: false }
    }

    fn of(&Landing { to, from, way, .. }: &Landing) -> Label {
        let is_jump = from != 0 && matches!(way, Way::Jump | Way::Branch);
        Label { from: is_jump.then_some(from), is_certain: from != 0, ..Label::possible(to.into()) }
    }
}

/// Tells where instructions begin.
struct Boundaries<'a> {
    source: &'a Source<'a>,
    by_function: FxHashMap<usize, FxHashSet<u64>>,
}

impl Boundaries<'_> {
    fn has(&mut self, address: u64) -> bool {
        let Source { text, survey, .. } = self.source;
        let Some(index) = survey.index_at(address) else { return false };
        let code = || text.decoder(survey.functions[index].addresses.clone()).into_iter();
        let starts = || code().map(|instruction| instruction.ip()).collect();
        self.by_function.entry(index).or_insert_with(starts).contains(&address)
    }
}

/// The address that an instruction takes, or that it reads a table at.
fn address_in(instruction: &Instruction, is_fixed: bool) -> Option<u64> {
    if instruction.is_ip_rel_memory_operand() {
        let is_taken = instruction.mnemonic() == Mnemonic::Lea;
        return is_taken.then(|| instruction.ip_rel_memory_address());
    }
    let table =
        instruction.memory_index() != Register::None || instruction.mnemonic() == Mnemonic::Lea;
    let displacement = table.then(|| instruction.memory_displacement64());
    displacement.or(instruction.try_immediate(1).ok()).filter(|_| is_fixed)
}

/// The sums by which a function may come to a label, other than those of a `switch`. Several of them can share
/// one jump, so each that adds to one of its labels is among them.
fn sums_from_labels(source: &Source, function: &Function) -> Vec<Sum> {
    let Source { text, survey, .. } = source;
    let code = Vec::from_iter(text.decoder(function.addresses.clone()));
    let labels = function.addresses.start + 1..function.addresses.end;
    let is_label = |address: Option<u64>| address.is_some_and(|to| labels.contains(&to));
    let takes_label = code.iter().any(|taker| is_label(address_in(taker, text.image.is_fixed())));
    // Without optimization, a `switch` takes its table's address twice.
    let is_table = |address: u64| {
        let first = table_targets(address, text.from(address), 4).next();
        survey.index_at(address).is_none()
            && first.is_some_and(|to| text.code.addresses.contains(&to))
    };
    let mut sums = Vec::new();
    for (index, instruction) in code.iter().enumerate() {
        if instruction.flow_control() == FlowControl::IndirectBranch {
            let sum = dispatch(&code, index).and_then(|jump| sum_at(&code, jump.sum));
            sums.extend(sum.filter(|sum| !sum.is_from_table && !sum.base.is_some_and(is_table)));
        } else if takes_label {
            sums.extend(sum_at(&code, index).filter(|sum| is_label(sum.base)));
        }
    }
    sums
}

/// Where a function's tables lead if they have distances from one of its own labels, as those of glibc's
/// `vfprintf` do. Each address of data that it takes is tried with each of those labels. Returns the targets of
/// each reading.
fn by_differences(boundaries: &mut Boundaries, function: &Function) -> Vec<Vec<u64>> {
    let text = boundaries.source.text;
    let code = text.decoder(function.addresses.clone()).into_iter();
    let is_fixed = text.image.is_fixed();
    let mut taken = Vec::from_iter(code.filter_map(|taker| address_in(&taker, is_fixed)));
    taken.sort_unstable();
    taken.dedup();
    let is_base = |&address: &u64| {
        let holder = boundaries.source.survey.function_at(address);
        holder.is_some_and(|holder| {
            holder.addresses.start != address
                || boundaries.source.survey.is_part(text.image, holder)
        })
    };
    let (bases, tables): (Vec<_>, Vec<_>) = taken.into_iter().partition(is_base);
    let mut targets = Vec::new();
    for base in bases {
        for &table in &tables {
            for width in [4, 8] {
                let entries = table_targets(base, text.from(table), width);
                let mut found = Vec::from_iter(entries.take_while(|&to| boundaries.has(to)));
                found.dedup();
                targets.push(found);
            }
        }
    }
    targets
}

/// The labels in order of address. Also, by index, the functions that may have others.
pub fn find(source: &Source) -> (Vec<Label>, FxHashMap<usize, Refusal>) {
    let Source { text, survey, .. } = source;
    let mut labels = Vec::from_iter(survey.landings(0..u64::MAX).iter().map(Label::of));
    labels.extend(survey.pointers.iter().copied().map(Label::possible));
    let mut unreadable = FxHashMap::default();
    // The kernel restarts such a sequence by the address that a thread has reached.
    if text.has(b"__rseq_cs\0") {
        let holders = survey.pointers.iter().filter_map(|&label| survey.index_at(label));
        unreadable.extend(holders.map(|index| (index, Refusal::Inspected)));
    }
    let mut boundaries = Boundaries { source, by_function: FxHashMap::default() };
    for (index, function) in survey.functions.iter().enumerate() {
        let Range { start, end } = function.addresses;
        let takes_label =
            || survey.landings(start + 1..end).iter().any(|way| way.way == Way::Address);
        let sums =
            if function.jumps_by_table { sums_from_labels(source, function) } else { Vec::new() };
        let needs_table = function.has_unread_table || !sums.is_empty();
        if needs_table || function.jumps_by_table && takes_label() {
            let readings = by_differences(&mut boundaries, function);
            // Any data may have two words that fit by chance.
            let is_read = readings.iter().any(|targets| targets.len() > 2)
                && sums.iter().all(|sum| sum.has_plain_entry);
            if needs_table && !is_read {
                unreadable.insert(index, Refusal::UnreadTable);
            }
            labels.extend(readings.into_iter().flatten().map(Label::possible));
        }
        match text.image.cfi().landing_pads(start, |address| text.from(address)) {
            Some(pads) => labels.extend(pads.into_iter().map(|pad| Label {
                is_certain: true,
                is_landing_pad: true,
                ..Label::possible(pad)
            })),
            None => _ = unreadable.insert(index, Refusal::UnreadHandlers),
        }
    }
    labels.sort_unstable_by_key(|label| label.address);
    (labels, unreadable)
}

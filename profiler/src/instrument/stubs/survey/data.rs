//! The ways into the code that are in data: jump tables, and pointers.
//!
//! A jump table ends where the comparison or the mask before its jump says, or else at the next address that
//! any code takes. Since too short a reading would let a patch cover a label, it goes on past that while the
//! entries lead to the function's own instructions.

use std::ops::Range;

use super::reader::{Candidate, Findings, Outline};
use super::{Function, Survey, Way};
use crate::x86::table_targets;

/// The targets of a table of distances that may begin at the candidate's address. `next` is the next address that
/// any code takes.
fn read_table(outline: &Outline, candidate: &Candidate, next: u64, owner: &Function) -> Vec<u64> {
    let (text, table) = (outline.text, candidate.table);
    let (mut longest, mut instructions) = (Vec::new(), None);
    // Read at the wrong width, a table's first or second entry is far from any code.
    for width in [4, 8] {
        let entries = candidate.entries.unwrap_or((next - table).div_ceil(width as u64));
        let mut targets = Vec::new();
        for to in table_targets(table, text.from(table), width) {
            // Every entry is a label. That of a case which can't happen may be at its function's end.
            if !outline.is_code(to) {
                break;
            }
            // The length is too short if the next address is only an array's less some elements, or if a jump
            // passes by the comparison. So the table goes on while it leads to the function's own instructions.
            if targets.len() as u64 >= entries && to != owner.addresses.end {
                let decode = || Vec::from_iter(text.decoder(owner.addresses.clone()));
                let is_instruction = owner.addresses.contains(&to)
                    && (instructions.get_or_insert_with(decode))
                        .binary_search_by_key(&to, |instruction| instruction.ip())
                        .is_ok();
                if !is_instruction {
                    break;
                }
            }
            targets.push(to);
        }
        if targets.len() >= longest.len() {
            longest = targets;
        }
    }
    longest
}

/// A compiler may load a table's address long before the jump, so every address that a function takes is tried.
pub fn add_tables(outline: &Outline, survey: &mut Survey, found: &mut Findings) {
    let mut candidates = std::mem::take(&mut found.candidates);
    let mut taken = Vec::from_iter(candidates.iter().map(|candidate| candidate.table));
    taken.sort_unstable();
    candidates.retain(|&Candidate { table, is_certain, .. }| {
        let first = table_targets(table, outline.text.from(table), 4).next();
        is_certain || first.is_some_and(|to| outline.is_code(to))
    });
    // An interpreter takes the address of its table at the end of each of its cases.
    candidates.sort_unstable_by_key(|candidate| (candidate.owner, candidate.table));
    candidates.dedup_by_key(|candidate| (candidate.owner, candidate.table));
    let mut unread = Vec::new();
    for candidate in &candidates {
        let index = survey.index_at(candidate.owner);
        let nameless = Function { jumps_by_table: true, ..Function::default() };
        let owner = index.map_or(&nameless, |index| &survey.functions[index]);
        let later = taken.get(taken.partition_point(|&other| other <= candidate.table));
        let targets = read_table(outline, candidate, *later.unwrap_or(&u64::MAX), owner);
        let mut leads_into_owner = false;
        for &to in &targets {
            if owner.addresses.contains(&to) {
                // The jump itself may be in the function's cold part.
                found.land(to, Way::Table);
                leads_into_owner = true;
            } else if owner.jumps_by_table && (to != owner.addresses.end || outline.is_start(to)) {
                found.land(to, Way::Branch);
            }
        }
        let Some(index) = index else { continue };
        if candidate.is_certain && targets.is_empty() {
            unread.push(index);
        } else if leads_into_owner || candidate.is_certain {
            survey.functions[index].has_unread_table = false;
        }
    }
    for index in unread {
        survey.functions[index].has_unread_table = true;
    }
}

/// An aligned word that has an address in a function.
struct Pointer<'a> {
    index: usize,
    to: u64,
    function: &'a Function,
}

impl Pointer<'_> {
    fn is_label(&self) -> bool {
        self.to != self.function.addresses.start
    }
}

/// Finds the functions and labels whose addresses are in these words of data, relocations or symbols.
fn add_words(outline: &Outline, data: &[u8], survey: &Survey, found: &mut Findings) {
    /// The addresses in a table's relocations are so many words apart.
    const STRIDE: usize = 3;
    let mut pointers = Vec::new();
    for (index, &word) in data.as_chunks().0.iter().enumerate() {
        let to = u64::from_le_bytes(word);
        if !outline.is_code(to) {
            continue;
        }
        match survey.function_at(to) {
            Some(function) => pointers.push(Pointer { index, to, function }),
            // The dynamic section has these, and so do the symbols of a file that was linked with an old glibc. Either
            // may begin where a function ends.
            None if outline.text.image.init_and_fini.contains(&to) => {}
            None => found.labels.extend(survey.function_at(to.wrapping_sub(1)).map(|_| to)),
        }
    }
    for (at, pointer) in pointers.iter().enumerate() {
        found.pointers.extend(pointer.is_label().then_some(pointer.to));
        // A function's start that stands beside a label is likely to be a label too.
        let (mut is_in_own_table, mut is_in_table) = (false, false);
        for beside in &pointers[at.saturating_sub(1)..pointers.len().min(at + 2)] {
            if beside.is_label() && beside.index.abs_diff(pointer.index) <= STRIDE {
                is_in_own_table |= beside.function.addresses == pointer.function.addresses;
                is_in_table |= beside.function.jumps_by_table;
            }
        }
        if is_in_own_table && pointer.function.jumps_by_table {
            found.land(pointer.to, Way::Table);
        } else if !pointer.is_label() {
            let way = if is_in_own_table || is_in_table { Way::Branch } else { Way::Word };
            found.land(pointer.to, way);
        }
    }
}

pub fn add_pointers(outline: &Outline, survey: &Survey, found: &mut Findings) {
    let (text, span) = (outline.text, outline.span.clone());
    for segment in &text.image.segments {
        let Range { start, end } = segment.addresses;
        for piece in [start..end.min(span.start), start.max(span.end)..end] {
            let Some(first) = piece.start.checked_next_multiple_of(8) else { continue };
            let data = text.bytes(first..piece.end);
            add_words(outline, data, survey, found);
            if !outline.is_fixed {
                continue;
            }
            // Without relocations, an address in data may be packed or have only 32 bits.
            for (offset, bytes) in data.array_windows().enumerate() {
                let to = u32::from_le_bytes(*bytes).into();
                if !span.contains(&to) || offset % 8 == 0 {
                    continue;
                }
                if outline.is_start(to) {
                    found.land(to, Way::Word);
                } else if data[offset + 4..].starts_with(&[0; 4])
                    && survey.function_at(to).is_some_and(|holder| holder.jumps_by_table)
                {
                    found.pointers.push(to);
                }
            }
        }
    }
}

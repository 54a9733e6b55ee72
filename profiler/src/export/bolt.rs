//! BOLT's branch profile, which it calls fdata: how often control went from one instruction to another.
//!
//! A line is `1 FUNCTION OFFSET 1 FUNCTION OFFSET MISPREDICTED COUNT`. BOLT discards all of a function's lines if one
//! is no edge of its flow graph, so an edge that is in doubt is left out. BOLT then works it out from the others.

use std::collections::BTreeMap;
use std::fmt::Write;

use rustc_hash::FxHashMap;

use crate::analysis::assembly::AssemblyRow;
use crate::profile::{ElfAddr, ElfSymbol, Flow, ModuleId, Profile, printable};

/// By the instruction that control leaves, which is `None` in another file, and the one that it reaches.
#[derive(Default)]
struct Edges {
    counts: BTreeMap<(Option<ElfAddr>, ElfAddr), u64>,
    /// The sum of the edges into each address.
    arrivals: FxHashMap<ElfAddr, u64>,
}

fn executions(row: &AssemblyRow) -> u64 {
    row.executions.unwrap_or(0)
}

impl Edges {
    fn add(&mut self, from: Option<ElfAddr>, to: ElfAddr, count: u64) {
        if count > 0 {
            for sum in
                [self.counts.entry((from, to)).or_default(), self.arrivals.entry(to).or_default()]
            {
                *sum = sum.saturating_add(count);
            }
        }
    }

    /// How many of an instruction's executions no edge accounts for yet.
    fn unexplained(&self, row: &AssemblyRow) -> u64 {
        executions(row)
            .saturating_sub(self.arrivals.get(&row.instruction.address).copied().unwrap_or(0))
    }

    fn add_jumps(&mut self, function: &[AssemblyRow]) {
        for row in function {
            let from = Some(row.instruction.address);
            match row.instruction.flow {
                Flow::Branch(target) => self.add(from, target, row.taken.unwrap_or(0)),
                Flow::Jump(target) => self.add(from, target, executions(row)),
                Flow::Next | Flow::IndirectJump | Flow::Call | Flow::Stop => {}
            }
        }
    }

    /// Adds the branches that were not taken. Returns how often each instruction was reached in yet another way.
    fn add_falls(&mut self, function: &[AssemblyRow]) -> BTreeMap<ElfAddr, u64> {
        let mut rest = BTreeMap::new();
        for (before, row) in function.iter().zip(function.iter().skip(1)) {
            let (address, unexplained) = (row.instruction.address, self.unexplained(row));
            let falls = match before.instruction.flow {
                // A call may not return.
                Flow::Next | Flow::Call => executions(before).min(unexplained),
                Flow::Branch(_) => executions(before).saturating_sub(before.taken.unwrap_or(0)),
                Flow::Jump(_) | Flow::IndirectJump | Flow::Stop => 0,
            };
            // BOLT takes no edge from any other instruction, and works those out itself.
            if let Flow::Branch(_) = before.instruction.flow {
                self.add(Some(before.instruction.address), address, falls);
            }
            if unexplained > falls {
                rest.insert(address, unexplained - falls);
            }
        }
        rest
    }

    /// Nothing counts where an indirect jump goes. But what reached a case in no other way came from its `switch`.
    fn add_switches(&mut self, function: &[AssemblyRow], mut rest: BTreeMap<ElfAddr, u64>) {
        let jumps = function
            .iter()
            .filter(|row| row.instruction.flow == Flow::IndirectJump && executions(row) > 0);
        let (unread, read): (Vec<_>, Vec<_>) =
            jumps.partition(|row| row.instruction.cases.is_empty());
        for row in read {
            let mut left = executions(row);
            for case in &row.instruction.cases {
                let Some(unexplained) = rest.get_mut(case) else { continue };
                let count = left.min(*unexplained);
                self.add(Some(row.instruction.address), *case, count);
                *unexplained -= count;
                left -= count;
            }
        }
        if let [only] = unread[..]
            && rest.values().sum::<u64>() == executions(only)
        {
            for (to, count) in rest {
                self.add(Some(only.instruction.address), to, count);
            }
        }
    }
}

/// BOLT's name for each address. It numbers the local symbols of each name in the order of their addresses.
fn names(mut symbols: Vec<ElfSymbol>) -> FxHashMap<ElfAddr, String> {
    symbols.sort_by_key(|symbol| symbol.address);
    let (mut names, mut namesakes) = (FxHashMap::default(), FxHashMap::<String, u32>::default());
    for ElfSymbol { address, name, is_local, is_function } in symbols {
        let mut text = printable(&name).replace('\\', "\\\\").replace(' ', "\\ ");
        if is_local {
            let number = namesakes.entry(name).or_default();
            *number += 1;
            text += &format!("/{number}");
        }
        if is_function {
            names.entry(address).or_insert(text);
        }
    }
    names
}

/// `functions` are those of the module that ran, each with all its instructions.
pub fn encode(
    profile: &Profile,
    module: ModuleId,
    functions: &[Vec<AssemblyRow>],
    symbols: Vec<ElfSymbol>,
) -> Vec<u8> {
    // Each instruction, with the start of its function.
    let mut code = BTreeMap::new();
    for function in functions {
        for row in function {
            code.insert(
                row.instruction.address,
                (&row.instruction, function[0].instruction.address),
            );
        }
    }
    let mut edges = Edges::default();
    functions.iter().for_each(|function| edges.add_jumps(function));
    for function in functions {
        let rest = edges.add_falls(function);
        edges.add_switches(function, rest);
    }
    for arc in &profile.arcs {
        let (site, callee) = (&profile[arc.caller], &profile[profile[arc.callee].function]);
        let is_inside = profile[site.function].module == module;
        let call = code.range(..=site.address).next_back().map(|(_, &(call, _))| call);
        let call = call.filter(|call| is_inside && site.address < call.end());
        // A direct tail call has its edge already.
        let is_news = call.is_some_and(|call| matches!(call.flow, Flow::Call | Flow::IndirectJump));
        if callee.module == module && is_news {
            edges.add(call.map(|call| call.address), callee.start, arc.count);
        }
    }
    for entry in functions.iter().filter_map(|function| function.first()) {
        edges.add(None, entry.instruction.address, edges.unexplained(entry));
    }

    let names = names(symbols);
    let place = |address: ElfAddr| {
        let (_, start) = code.get(&address)?;
        Some(format!("1 {} {:x}", names.get(start)?, address.0 - start.0))
    };
    let mut text = String::new();
    for ((from, to), count) in edges.counts {
        if let Some(to) = place(to) {
            let from = from.and_then(place).unwrap_or("0 [unknown] 0".into());
            let _ = writeln!(text, "{from} {to} 0 {count}");
        }
    }
    text.into_bytes()
}

//! Writing the copies and their patches, and the ledger that says what they count.
//!
//! All of the code but the sidings is in the order of the addresses that it stands for, so the agent can search it.

mod frames;

use iced_x86::{ConditionCode, Instruction, Mnemonic};

use super::Source;
use super::blocks::{Block, Exit, Graph, Placement, Role};
use super::edges::{Edges, Lead};
use super::ledger::{Branch, Ledger, NONE, Stretch};
use super::rooms::Door;
use super::sequences::Draft;
use crate::instrument::abi::GRANULE;
use crate::instrument::stubs::opening::direct_opcode;
use crate::instrument::stubs::piece::{Origin, Target};
use crate::instrument::stubs::plan::{Plan, Purpose};
use crate::x86::{JUMP, JUMP_BYTES};

/// Where a block's code is among the stubs.
#[derive(Clone, Copy, Default)]
struct Written {
    /// What the patch at its door leads to, or that at its call if it is resident.
    door: u32,
    /// What other copies lead to.
    body: u32,
    stretch: u32,
}

/// A branch whose jump leads to a counter, far from the code that runs often.
struct Siding {
    /// The end of that jump among the stubs.
    jump: u32,
    block: usize,
    /// Its index among the branches.
    branch: usize,
}

struct Emitter<'a> {
    source: &'a Source<'a>,
    graph: &'a Graph,
    edges: &'a Edges,
    /// By function: a region's function may end by its returns.
    may_end_region: Vec<bool>,
    draft: Draft,
    /// Where the draft will be among the stubs.
    base: usize,
    written: Vec<Written>,
    /// The end of each jump to a block's copy, with the index of that block.
    jumps: Vec<(u32, u32)>,
    /// Until all are written, the `next` and the `parent` of a stretch are indices of blocks, and a branch may
    /// have one for its witness.
    stretches: Vec<Stretch>,
    branches: Vec<(Branch, Option<usize>)>,
    entries: Vec<u32>,
    counters: Vec<u32>,
    residents: Vec<u32>,
    sidings: Vec<Siding>,
    first_counter: usize,
    code: Vec<Instruction>,
}

/// Has the jump that ends there lead here.
fn link(plan: &mut Plan, end: u32, to: u32) {
    let distance = &mut plan.assembly.code.to_mut()[end as usize - 4..end as usize];
    distance.copy_from_slice(&to.wrapping_sub(end).to_le_bytes());
}

impl Emitter<'_> {
    fn offset(&self, in_draft: usize) -> u32 {
        (self.base + in_draft) as u32
    }

    fn here(&self) -> u32 {
        self.offset(self.draft.len())
    }

    /// Begins a stretch without instructions, which is sure to lead there.
    fn begin(&mut self, address: u32, lead: Option<Lead>) {
        let next = lead.and_then(|lead| lead.block).filter(|&to| !self.edges.has_counter[to]);
        self.stretches.push(Stretch {
            start: address,
            stays_from: address,
            end: address,
            copy: self.here(),
            counted_at: self.here(),
            next: next.map_or(NONE, |to| to as u32),
            parent: NONE,
            callee: lead.filter(|lead| lead.is_call).map_or(0, |lead| lead.address),
        });
    }

    fn last_stretch(&self) -> u32 {
        self.stretches.len() as u32 - 1
    }

    fn stretch(&mut self) -> &mut Stretch {
        self.stretches.last_mut().expect("one has begun")
    }

    /// The word for the latest stretch's counter, unless nothing that is wanted follows from it.
    fn claim_counter(&mut self) -> Option<usize> {
        let Stretch { next, callee, .. } = *self.stretch();
        let (mut next, mut leads_to_call) = ((next != NONE).then_some(next as usize), callee != 0);
        let is_wanted = self.source.order.counts_instructions;
        while let Some(at) = next.filter(|_| !is_wanted && !leads_to_call) {
            let lead = self.edges.exits[at].certain(&self.graph.blocks[at]);
            leads_to_call = lead.is_some_and(|lead| lead.is_call);
            next = self.edges.follower(self.graph, at);
        }
        if !is_wanted && !leads_to_call {
            return None;
        }
        self.counters.push(self.last_stretch());
        Some(self.first_counter + self.counters.len() - 1)
    }

    /// Counts the latest stretch.
    fn count(&mut self, origin: Origin, keeps_flags: bool) {
        let end = match self.claim_counter() {
            Some(word) if keeps_flags => self.draft.increment_keeping_flags(origin.address, word),
            Some(word) => {
                self.draft.increment(origin, word);
                self.draft.len()
            }
            None => self.draft.len(),
        };
        self.stretch().counted_at = self.offset(end);
    }

    /// Has the latest stretch add to this block, if that is summed.
    fn add_to(&mut self, block: Option<usize>) {
        let parent = block.filter(|&at| self.edges.is_summed[at]);
        self.stretch().parent = parent.map_or(NONE, |at| at as u32);
    }

    /// Adds a stretch for an edge that leaves this block, with a counter. Its code stands for this address.
    fn count_edge(&mut self, at: usize, lead: Lead, address: u32) {
        self.begin(address, Some(lead));
        self.add_to(Some(at));
        let next = lead.block.map(|to| &self.graph.blocks[to]);
        let are_live = next.is_none_or(|next| next.flags.place_for_counter() != Some(next.start));
        self.count(Origin::at(address.into()), are_live);
    }

    /// The block whose copy a jump leads to, if there is one.
    fn copy_of(&self, lead: Lead) -> Option<usize> {
        lead.block.filter(|&to| self.graph.blocks[to].placement != Placement::Resident)
    }

    /// `branch` is the conditional one that it stands for, if any.
    fn jump(&mut self, origin: Origin, branch: Option<&Instruction>, lead: Lead) {
        let (copy, condition) = (self.copy_of(lead), branch.map(Instruction::condition_code));
        // Code that runs on must not shrink, or its granule could not describe it.
        let may_be_short = branch.is_none_or(Instruction::is_jcc_short);
        self.draft.make_way(origin);
        let behind = copy.map(|to| self.written[to].body).filter(|&body| body != 0 && may_be_short);
        let distance =
            behind.and_then(|body| i8::try_from(i64::from(body) - i64::from(self.here()) - 2).ok());
        let condition = condition.unwrap_or(ConditionCode::None);
        match (distance, copy) {
            (Some(distance), _) => self.draft.at(origin).short_jump_if(condition, distance),
            (None, None) => {
                self.draft.at(origin).jump_if(condition, Target::Text(lead.address.into()))
            }
            (None, Some(to)) => {
                self.draft.jump_unlinked(origin, condition);
                self.jumps.push((self.here(), to as u32));
            }
        }
    }

    /// Goes on to the instruction after a block, unless the code for that comes next.
    fn go_on(&mut self, at: usize, lead: Lead) {
        let (block, next) = (&self.graph.blocks[at], self.graph.blocks.get(at + 1));
        let is_next = self.copy_of(lead) == Some(at + 1)
            && next
                .is_some_and(|next| next.function == block.function && !self.checks_region(next));
        if !is_next {
            self.jump(Origin::at(block.end.into()), None, lead);
        }
    }

    /// Goes on to the target of a call whose return address has been pushed.
    fn finish_call(&mut self, call: &Instruction, target: Option<Lead>) {
        let origin = Origin::called_from(call);
        match target {
            Some(lead) => self.jump(origin, None, lead),
            None => self.draft.at(origin).jump_for(call, Target::Text),
        }
    }

    fn branch(&mut self, at: usize, branch: &Instruction) {
        let (block, exits) = (self.graph.blocks[at], self.edges.exits[at]);
        let (Some(target), Some(onward)) = (exits.target, exits.onward) else { return };
        let (origin, after) = (Origin::at(branch.ip()), Origin::at(branch.next_ip()).counting());
        let mut record = Branch {
            address: block.last,
            stretch: self.last_stretch(),
            witness: NONE,
            is_witness_taken: 1,
        };
        let mut witness = target.block.filter(|&to| self.edges.has_one_way[to]);
        if branch.is_jcc_short_or_near() && exits.has_siding {
            self.draft.jump_unlinked(origin, branch.condition_code());
            self.sidings.push(Siding { jump: self.here(), block: at, branch: self.branches.len() });
        } else if branch.is_jcc_short_or_near() && !target.is_call {
            self.jump(origin, Some(branch), target);
        } else {
            let past = if branch.is_jcc_short_or_near() {
                let mut opposite = *branch;
                opposite.negate_condition_code();
                self.draft.branch_ahead(origin, opposite.condition_code())
            } else {
                // `jrcxz` and `loop` have only a short form, and no opposite.
                let bytes = &self.source.text.from(branch.ip())[..branch.len()];
                self.draft.at(origin).bytes.extend(bytes);
                let taken = self.draft.len();
                let past = self.draft.branch_ahead(after, ConditionCode::None);
                self.draft.land(taken);
                past
            };
            if target.is_call || exits.has_siding {
                self.count_edge(at, target, block.end);
                (record.witness, witness) = (self.last_stretch(), None);
            }
            self.jump(after, None, target);
            self.draft.land(past);
        }
        let knows_taken = witness.is_some() || record.witness != NONE || exits.has_siding;
        if exits.counts_onward {
            self.count_edge(at, onward, block.end);
        } else if target.is_call {
            self.begin(block.end, None);
        }
        if !knows_taken {
            record.is_witness_taken = 0;
            if exits.counts_onward {
                record.witness = self.last_stretch();
            } else {
                witness = onward.block;
            }
        }
        self.branches.push((record, witness));
        self.go_on(at, onward);
    }

    fn relocate(&mut self, instruction: &Instruction) {
        let bytes = self.source.text.from(instruction.ip());
        let origin = Origin::at(instruction.ip());
        match instruction.mnemonic() {
            // The only call inside a block is one of mcount.
            Mnemonic::Call => self.draft.at(origin).pad(instruction.len()),
            _ => self.draft.at(origin).relocate(instruction, bytes, Target::Text),
        }
    }

    /// `last` is the first instruction of the block's exit.
    fn exit(&mut self, at: usize, last: Option<Instruction>) {
        let (block, exits) = (self.graph.blocks[at], self.edges.exits[at]);
        let origin = Origin::at(block.last.into());
        match (block.exit, last) {
            (Exit::Next, _) | (_, None) => {}
            (Exit::Branch(_), Some(branch)) => return self.branch(at, &branch),
            (Exit::Jump(_), _) => {
                exits.target.into_iter().for_each(|lead| self.jump(origin, None, lead))
            }
            (Exit::Call(_), Some(call)) if block.placement == Placement::Emulated => {
                self.draft.push_return_address(&call);
                self.finish_call(&call, exits.target);
            }
            (Exit::Call(_) | Exit::Detour, _) => {
                self.stretch().stays_from = block.last;
                self.jump(origin, None, Lead { address: block.last, block: None, is_call: false });
            }
            (Exit::Return, Some(last)) => {
                self.before_return(&block);
                self.relocate(&last);
            }
            (Exit::IndirectJump | Exit::Trap, Some(last)) => self.relocate(&last),
            (Exit::Halt, Some(last)) => self.relocate(&last),
        }
        if let Some(onward) = exits.onward {
            // A system call that ends its function leads on to the next through that one's door.
            let is_door = block.exit == Exit::Trap && onward.is_call;
            self.go_on(at, Lead { block: onward.block.filter(|_| !is_door), ..onward });
        }
    }

    fn block(&mut self, at: usize) {
        let (block, exits) = (self.graph.blocks[at], self.edges.exits[at]);
        let is_resident = block.placement == Placement::Resident;
        let mut code = std::mem::take(&mut self.code);
        code.clear();
        let first = if is_resident { block.last } else { block.start };
        code.extend(self.source.text.decoder(first.into()..block.end.into()));
        if self.graph.is_entry(at) {
            self.entry(at);
        } else if self.checks_region(&block) && !is_resident {
            self.comeback(at);
        }
        self.draft.make_way(Origin::at(first.into()));
        self.begin(block.start, exits.certain(&block));
        (self.stretch().stays_from, self.stretch().end) = (block.end, block.end);
        self.add_to(self.edges.parents[at]);
        if self.edges.is_summed[at] {
            self.stretch().counted_at = NONE;
        }
        let door = Some(self.written[at].door).filter(|&door| door != 0).unwrap_or(self.here());
        self.written[at] = Written { door, body: self.here(), stretch: self.last_stretch() };
        if is_resident {
            self.stretch().stays_from = block.start;
            self.residents.push(self.last_stretch());
            let origin = Origin::called_from(&code[0]);
            if self.source.order.watches_regions && block.is_comeback {
                self.draft.leave_regions(origin);
            }
            self.count(origin, false);
            self.finish_call(&code[0], exits.target);
        } else {
            let place = block.flags.place_for_counter().filter(|&place| place <= block.last);
            let has_counter = self.edges.has_counter[at] && !self.edges.is_summed[at];
            let counter = has_counter.then(|| u64::from(place.unwrap_or(block.start)));
            for instruction in code.iter().take_while(|next| next.ip() <= block.last.into()) {
                if counter == Some(instruction.ip()) {
                    self.count(Origin::at(instruction.ip()), place.is_none());
                }
                if instruction.ip() < block.last.into() {
                    self.relocate(instruction);
                }
            }
            self.exit(at, code.iter().find(|last| last.ip() == u64::from(block.last)).copied());
        }
        self.code = code;
    }

    fn function(&mut self, index: usize, plan: &mut Plan) {
        self.draft.clear();
        self.base = plan.assembly.begin() as usize;
        let blocks = self.graph.blocks_of(index);
        for at in blocks.clone().filter(|&at| !self.graph.blocks[at].is_dead()) {
            self.block(at);
        }
        // Each granule must have the start of an instruction, by which it is searched.
        let last = self.draft.piece.origins.last().map(|&(at, origin)| (at / GRANULE, origin));
        if let Some((_, origin)) = last.filter(|last| last.0 < (self.draft.len() - 1) / GRANULE) {
            self.draft.at(origin.counting()).pad(1);
        }
        self.add_draft(plan);
    }

    fn add_draft(&self, plan: &mut Plan) {
        plan.assembly.add(&self.draft.piece);
        let words = self.draft.words.iter().map(|at| (self.base + at) as u32);
        plan.assembly.counters.to_mut().extend(words);
    }

    fn siding(&mut self, Siding { jump, block, branch }: Siding, plan: &mut Plan) {
        let Some(target) = self.edges.exits[block].target else { return };
        self.draft.clear();
        self.base = plan.assembly.begin() as usize;
        link(plan, jump, self.here());
        self.count_edge(block, target, target.address);
        self.branches[branch].0.witness = self.last_stretch();
        self.jump(Origin::at(target.address.into()), None, target);
        self.add_draft(plan);
    }

    /// Leads each call that stays in place to the code that is to follow it.
    fn patch_calls(&self, plan: &mut Plan) {
        for at in self.graph.copied().flat_map(|function| self.graph.blocks_of(function)) {
            let (block, end) = (&self.graph.blocks[at], self.graph.blocks[at].end.into());
            let callee = self.edges.exits[at].target.and_then(|lead| self.copy_of(lead));
            match (block.placement, callee) {
                (Placement::Resident, _) => {
                    let call = self.source.text.decoder(block.last.into()..end).decode();
                    plan.patch(Purpose::Entry, direct_opcode(&call), end, self.written[at].door);
                }
                (Placement::InPlace, Some(to)) if block.leaves() => {
                    plan.patch(Purpose::Entry, &[], end, self.written[to].body);
                }
                (Placement::InPlace | Placement::Emulated, _) => {}
            }
        }
    }
}

pub fn write(
    source: &Source,
    graph: &Graph,
    edges: &Edges,
    doors: &[Door],
    plan: &mut Plan,
) -> Ledger {
    let entries = graph.copied().filter(|&index| graph.functions[index].role == Role::Called);
    let mut emitter = Emitter {
        source,
        graph,
        edges,
        may_end_region: frames::may_end_region(graph),
        draft: Draft::default(),
        base: 0,
        written: vec![Written::default(); graph.blocks.len()],
        jumps: Vec::new(),
        stretches: Vec::with_capacity(graph.blocks.len()),
        branches: Vec::new(),
        entries: Vec::new(),
        counters: Vec::new(),
        residents: Vec::new(),
        sidings: Vec::new(),
        first_counter: Ledger::words_for_entries(entries.count()),
        code: Vec::new(),
    };
    let code_start = plan.assembly.begin();
    for function in graph.copied() {
        emitter.function(function, plan);
    }
    let sidings_start = plan.assembly.begin();
    for siding in std::mem::take(&mut emitter.sidings) {
        emitter.siding(siding, plan);
    }
    emitter.patch_calls(plan);
    let Emitter { written, jumps, mut stretches, branches, entries, counters, residents, .. } =
        emitter;
    for (end, to) in jumps {
        link(plan, end, written[to as usize].body);
    }
    for Stretch { next, parent, .. } in &mut stretches {
        for link in [next, parent].into_iter().filter(|link| **link != NONE) {
            *link = written[*link as usize].stretch;
        }
    }
    let branches = branches.into_iter().map(|(branch, block)| Branch {
        witness: block.map_or(branch.witness, |at| written[at].stretch),
        ..branch
    });
    let mut islands = Vec::new();
    for &Door { block, jump } in doors {
        let start = graph.blocks[block].start;
        plan.patch(Purpose::Entry, &[JUMP], u64::from(jump) + JUMP_BYTES, written[block].door);
        if jump != start {
            islands.push([jump, start]);
        }
    }
    islands.sort_unstable();
    Ledger {
        code_start,
        sidings_start,
        stretches: stretches.into(),
        branches: branches.collect(),
        entries: entries.into(),
        counters: counters.into(),
        residents: residents.into(),
        islands: islands.into(),
        ..Ledger::default()
    }
}

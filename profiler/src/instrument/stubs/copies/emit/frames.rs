//! What a copy does where a frame begins or ends: it counts the call, and opens or closes regions.
//!
//! Calls are counted in a small table by return address, which leaves collisions to the hash table.

use iced_x86::ConditionCode;

use super::{Block, Emitter, Graph, Lead, Origin, Role};
use crate::instrument::abi::RegionEvent;

/// The functions of regions, and all that they jump to.
pub fn may_end_region(graph: &Graph) -> Vec<bool> {
    let mut found = Vec::from_iter(graph.functions.iter().map(|state| state.opens_region));
    let mut unread = Vec::from_iter((0..found.len()).filter(|&index| found[index]));
    while let Some(function) = unread.pop() {
        for block in graph.blocks[graph.blocks_of(function)].iter().filter(|block| !block.leaves())
        {
            let Some(target) = block.target else { continue };
            let other = graph.blocks[target as usize].function as usize;
            if !std::mem::replace(&mut found[other], true) {
                unread.push(other);
            }
        }
    }
    found
}

impl Emitter<'_> {
    pub fn checks_region(&self, block: &Block) -> bool {
        self.source.order.watches_regions && block.is_comeback && !block.flags.are_live
    }

    /// The code that counts the calls which come through a function's own first bytes.
    pub fn entry(&mut self, at: usize) {
        let (block, entry) = (self.graph.blocks[at], self.entries.len());
        let (start, origin) = (u64::from(block.start), Origin::at(block.start.into()));
        let lead = Lead { address: block.start, block: Some(at), is_call: false };
        self.begin(block.start, Some(lead));
        let (other_caller, word) = (self.draft.len(), self.claim_counter());
        let end = self.draft.count_other_caller(start, entry, word);
        self.stretch().counted_at = self.offset(end);
        let past = self.draft.branch_ahead(origin.counting(), ConditionCode::None);

        self.begin(block.start, Some(lead));
        self.entries.push(self.last_stretch());
        self.written[at].door = self.here();
        let mut first = origin;
        if self.graph.state_of(&block).opens_region {
            self.draft.tell(origin.counting(), RegionEvent::Open, start);
            first = origin.counting();
        } else if self.source.order.watches_regions {
            self.draft.compare_with_region(origin);
            let skip = self.draft.branch_ahead(origin.counting(), ConditionCode::ae);
            self.draft.tell(origin.counting(), RegionEvent::Arrive, start);
            self.draft.land(skip);
        }
        let end = self.draft.count_caller(first, entry, other_caller);
        self.stretch().counted_at = self.offset(end);
        self.draft.land(past);
    }

    /// The code that ends the regions whose frames a return, an exception or a `longjmp` has just left.
    pub fn comeback(&mut self, at: usize) {
        let origin = Origin::at(self.graph.blocks[at].start.into());
        self.begin(origin.address as u32, None);
        let slow = self.draft.len();
        self.draft.tell(origin.counting(), RegionEvent::Arrive, origin.address);
        let past = self.draft.branch_ahead(origin.counting(), ConditionCode::None);
        self.written[at].door = self.here();
        self.draft.compare_with_region(origin);
        self.draft.branch_back(origin.counting(), ConditionCode::b, slow);
        self.draft.land(past);
    }

    pub fn before_return(&mut self, block: &Block) {
        let (state, origin) = (self.graph.state_of(block), Origin::at(block.last.into()));
        if !block.flags.are_free_at_exit() {
            return;
        }
        if state.opens_region && state.role == Role::Called {
            let function = self.graph.blocks[state.blocks.start].start;
            self.draft.tell(origin.counting(), RegionEvent::Return, function.into());
        } else if self.may_end_region[block.function as usize] {
            self.draft.leave_regions(origin);
        }
    }
}

//! Choosing where the counters go.
//!
//! A block needs none if only jumps and direct calls lead to it, since those follow from their own blocks. Nor
//! does one that ends in a conditional branch, if both ways on from there are counted. A count is only ever a sum
//! of counters, and none supposes which way a branch will go or that a call will return. So wherever a thread is
//! killed, its counts are those of its own run up to a point nearby.
//!
//! A branch that leaves the straight path is counted in a *siding*, so that the block before it needs no
//! counter.

use super::blocks::{Block, Exit, Graph, Placement, Role};

/// The most blocks whose counts follow from one counter.
const LONGEST_CHAIN: u8 = 32;

/// Where an edge leads.
#[derive(Clone, Copy)]
pub struct Lead {
    pub address: u32,
    /// The block whose copy it leads to. Otherwise it goes to the address, and through the door if there is one.
    pub block: Option<usize>,
    /// It is a call, or a tail call, which the block before it counts.
    pub is_call: bool,
}

/// The edges that leave a block.
#[derive(Clone, Copy, Default)]
pub struct Exits {
    pub target: Option<Lead>,
    /// To the next instruction, without a return in between.
    pub onward: Option<Lead>,
    /// A conditional branch's way on has a counter of its own.
    pub counts_onward: bool,
    /// So has its jump, in a *siding* that goes on to the target.
    pub has_siding: bool,
}

pub struct Edges {
    /// By block.
    pub exits: Vec<Exits>,
    /// By block: its count does not follow from the blocks that lead to it.
    pub has_counter: Vec<bool>,
    /// By block: it does without that counter, and its count is the sum of its branch's two ways.
    pub is_summed: Vec<bool>,
    /// By block: the summed block that is all that leads to it.
    pub parents: Vec<Option<usize>>,
    /// By block: one branch is all that leads to it.
    pub has_one_way: Vec<bool>,
}

fn lead(graph: &Graph, from: &Block, address: u32, to: Option<u32>) -> Lead {
    let to = to.map(|to| to as usize);
    let Some(to) = to.filter(|&to| graph.state_of(&graph.blocks[to]).refusal.is_none()) else {
        return Lead { address, block: None, is_call: false };
    };
    // A jump to its own function's start is a loop.
    let is_call =
        graph.is_entry(to) && (from.leaves() || graph.blocks[to].function != from.function);
    // A region opens at its function's door, which counts the call too.
    let takes_door =
        if is_call { graph.state_of(&graph.blocks[to]).opens_region } else { from.leaves() };
    Lead { address, block: (!takes_door).then_some(to), is_call: is_call && !takes_door }
}

impl Exits {
    fn of(graph: &Graph, block: &Block) -> Exits {
        let runs_on = block.goes_on() && !block.leaves();
        Exits {
            target: block.target_address().map(|to| lead(graph, block, to, block.target)),
            onward: runs_on.then(|| lead(graph, block, block.end, block.following)),
            counts_onward: false,
            has_siding: false,
        }
    }

    /// The edge that is sure to be taken whenever its block runs.
    pub fn certain(&self, block: &Block) -> Option<Lead> {
        match block.exit {
            Exit::Next => self.onward,
            Exit::Jump(_) | Exit::Call(_) => self.target,
            Exit::Branch(_) | Exit::IndirectJump | Exit::Return => None,
            Exit::Detour | Exit::Trap | Exit::Halt => None,
        }
    }
}

/// Where to cut these links, so that they form no loop and no long chain.
fn cuts(count: usize, link: impl Fn(usize) -> Option<usize>) -> Vec<bool> {
    const ON_PATH: u8 = u8::MAX;
    let (mut lengths, mut path, mut is_cut) = (vec![0_u8; count], Vec::new(), vec![false; count]);
    for first in 0..count {
        let mut next = Some(first);
        while let Some(at) = next.filter(|&at| lengths[at] == 0) {
            lengths[at] = ON_PATH;
            path.push(at);
            next = link(at);
        }
        while let Some(at) = path.pop() {
            lengths[at] = match next {
                Some(to) if lengths[to] < LONGEST_CHAIN => lengths[to] + 1,
                Some(to) => {
                    is_cut[to] = true;
                    1
                }
                None => 1,
            };
            next = Some(at);
        }
    }
    is_cut
}

impl Edges {
    /// The block that is sure to follow this one, and has no counter.
    pub fn follower(&self, graph: &Graph, at: usize) -> Option<usize> {
        self.exits[at].certain(&graph.blocks[at])?.block.filter(|&to| !self.has_counter[to])
    }

    /// Sees to it that one way from this block's branch is counted, and both if that saves the block's own counter.
    fn count_branch(&mut self, at: usize) {
        let Exits { target: Some(target), onward: Some(onward), .. } = self.exits[at] else {
            return;
        };
        let alone = |lead: Lead| lead.block.filter(|&to| !lead.is_call && self.has_one_way[to]);
        let ways = [alone(target), alone(onward)];
        let knows_taken = target.is_call || ways[0].is_some() || self.exits[at].has_siding;
        self.is_summed[at] = knows_taken && self.has_counter[at];
        match (ways[1], onward.block.filter(|_| !onward.is_call)) {
            (Some(to), _) => self.has_counter[to] = true,
            (None, Some(to)) if knows_taken && self.has_counter[to] && !self.is_summed[at] => {}
            (None, _) => self.exits[at].counts_onward = true,
        }
        for to in ways.into_iter().flatten().filter(|_| self.is_summed[at]) {
            self.parents[to] = Some(at);
        }
    }
}

/// Compilers lay the likely path out in a straight line. A siding costs a jump more each time that it is taken, and
/// otherwise saves an increment.
fn is_seldom_taken(graph: &Graph, at: usize, to: usize) -> bool {
    const NEAR_BLOCKS: usize = 64;
    let (block, target) = (&graph.blocks[at], &graph.blocks[to]);
    if !matches!(block.exit, Exit::Branch(_)) {
        return false;
    }
    if block.function != target.function {
        return graph.state_of(target).role == Role::Part;
    }
    let between = &graph.blocks[at.min(to)..at.max(to)];
    between.len() > NEAR_BLOCKS || between.iter().any(|block| !block.goes_on())
}

pub fn choose(graph: &Graph, counts_instructions: bool) -> Edges {
    let count = graph.blocks.len();
    let mut edges = Edges {
        exits: vec![Exits::default(); count],
        has_counter: vec![false; count],
        is_summed: vec![false; count],
        parents: vec![None; count],
        has_one_way: Vec::new(),
    };
    let copied = || graph.copied().flat_map(|function| graph.blocks_of(function));
    let mut ways = vec![0_u8; count];
    for at in copied().filter(|&at| !graph.blocks[at].is_dead()) {
        let (block, exits) = (&graph.blocks[at], Exits::of(graph, &graph.blocks[at]));
        edges.exits[at] = exits;
        // An entry's door counts by itself.
        edges.has_counter[at] |= block.has_door && !graph.is_entry(at);
        edges.has_counter[at] |= block.placement == Placement::Resident;
        ways[at] = ways[at].saturating_add(block.has_door.into());
        for to in [exits.target, exits.onward].into_iter().flatten().filter_map(|lead| lead.block) {
            ways[to] = ways[to].saturating_add(1);
        }
    }
    edges.has_one_way = ways.into_iter().map(|ways| ways == 1).collect();
    for at in copied().filter(|&at| !graph.blocks[at].is_dead()) {
        let (block, exits) = (&graph.blocks[at], &mut edges.exits[at]);
        let shared = exits.target.filter(|lead| !lead.is_call).and_then(|lead| lead.block);
        let shared = shared.filter(|&to| !edges.has_one_way[to]);
        exits.has_siding =
            counts_instructions && shared.is_some_and(|to| is_seldom_taken(graph, at, to));
        let uncertain = match block.exit {
            Exit::Branch(_) if exits.has_siding => None,
            // A conditional tail call has a counter of its own.
            Exit::Branch(_) => exits.target.filter(|lead| !lead.is_call),
            Exit::Trap => exits.onward,
            Exit::Next | Exit::Jump(_) | Exit::Call(_) | Exit::IndirectJump => None,
            Exit::Return | Exit::Detour | Exit::Halt => None,
        };
        if let Some(to) = uncertain.and_then(|lead| lead.block) {
            edges.has_counter[to] = true;
        }
    }
    for at in copied().filter(|&at| matches!(graph.blocks[at].exit, Exit::Branch(_))) {
        edges.count_branch(at);
    }
    let chained = cuts(count, |at| edges.follower(graph, at));
    let summed = cuts(count, |at| edges.parents[at]);
    for at in 0..count {
        edges.has_counter[at] |= chained[at];
        edges.is_summed[at] &= !summed[at];
    }
    edges
}

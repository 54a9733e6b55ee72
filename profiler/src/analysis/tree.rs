//! The tree of stacks by function, which a flame graph draws.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::names::plain;
use super::{Selection, Shares, functions_at};
use crate::profile::{FunctionId, Profile};

/// What a node of the tree stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    /// The outer callers of truncated stacks.
    Truncated,
    Function(FunctionId),
    /// Functions that call each other, in a run without stacks. They are its children.
    Cycle {
        costliest: FunctionId,
        members: usize,
    },
}

impl Step {
    pub fn function(self) -> Option<FunctionId> {
        if let Step::Function(id) = self { Some(id) } else { None }
    }

    /// A function's name, or words in brackets for what is none.
    pub fn name(self, profile: &Profile) -> String {
        match self {
            Step::Truncated => "[outer callers unknown]".into(),
            Step::Function(id) => profile[id].name.clone(),
            Step::Cycle { costliest, members } => {
                format!("[cycle of {members}, with {}]", plain(&profile[costliest].name))
            }
        }
    }
}

/// A node of the tree. Its children follow it, the costliest first.
pub struct Branch {
    pub step: Step,
    /// 0 for the outermost functions.
    pub depth: usize,
    pub cost: f64,
}

#[derive(Default)]
struct Node {
    cost: f64,
    children: FxHashMap<Step, usize>,
}

struct Tree(Vec<Node>);

impl Tree {
    /// `path` runs from the leaf outwards.
    fn add(&mut self, path: &[Step], cost: f64) {
        let mut at = 0;
        self.0[at].cost += cost;
        for &step in path.iter().rev() {
            let new = self.0.len();
            at = *self.0[at].children.entry(step).or_insert(new);
            if at == new {
                self.0.push(Node::default());
            }
            self.0[at].cost += cost;
        }
    }
}

/// The cost of the stacks through the functions that are shown, and their branches that have
/// more than `least_share` of those.
pub fn tree(
    profile: &Profile,
    selection: &Selection,
    inlines: bool,
    least_share: f64,
) -> (f64, Vec<Branch>) {
    grow(profile, selection, inlines, least_share, |_| {})
}

/// All of the tree, in a form that is short enough to read. Each stack starts at its outermost
/// function in focus, and a function's direct calls of itself are one step.
pub fn compact_tree(profile: &Profile, selection: &Selection, inlines: bool) -> Vec<Branch> {
    let is_root = |step: &Step| {
        step.function().zip(selection.focus.as_ref()).is_some_and(|(id, focus)| focus[id.index()])
    };
    let trim = |path: &mut Vec<Step>| {
        path.truncate(path.iter().rposition(is_root).map_or(usize::MAX, |root| root + 1));
        path.dedup();
    };
    grow(profile, selection, inlines, 0.0, trim).1
}

fn grow(
    profile: &Profile,
    selection: &Selection,
    inlines: bool,
    least_share: f64,
    trim: impl Fn(&mut Vec<Step>),
) -> (f64, Vec<Branch>) {
    let (mut tree, mut path) = (Tree(vec![Node::default()]), Vec::new());
    let is_shown = |step: &Step| {
        step.function().map_or(selection.functions.is_none(), |id| selection.shows(id))
    };
    let mut add = |path: &mut Vec<Step>, cost| {
        if path.iter().any(is_shown) {
            trim(path);
            tree.add(path, cost);
        }
    };
    for (_, stack, cost) in selection.stacks(profile) {
        if !stack.kind.overhead && !profile.is_estimated(stack.thread) {
            let functions = profile.walk(stack.leaf).flat_map(|at| functions_at(at, inlines));
            path.clear();
            path.extend(
                functions
                    .map(Step::Function)
                    .chain(stack.kind.truncated.then_some(Step::Truncated)),
            );
            add(&mut path, cost);
        }
    }
    if let Some(shares) = Shares::of(profile, selection) {
        shares.stacks(|path, cost| add(&mut path.to_vec(), cost));
    }

    let Tree(nodes) = tree;
    let children = |at: usize, depth| {
        let branch =
            |(&step, &child): (_, &usize)| (child, Branch { step, depth, cost: nodes[child].cost });
        let is_wide = |child: &Branch| child.cost > least_share * nodes[0].cost;
        let mut children = Vec::from_iter(
            nodes[at].children.iter().map(branch).filter(|(_, child)| is_wide(child)),
        );
        children.sort_by_key(|(_, child)| {
            (
                child.cost.to_bits(),
                Reverse((child.step.function().map(|id| &profile[id].name), child.step)),
            )
        });
        children
    };
    let (mut branches, mut waiting) = (Vec::new(), children(0, 0));
    while let Some((at, branch)) = waiting.pop() {
        waiting.extend(children(at, branch.depth + 1));
        branches.push(branch);
    }
    (nodes[0].cost, branches)
}

//! The tree of stacks by function, which a flame graph draws.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{Selection, Shares, trace};
use crate::profile::{FunctionId, Profile};

/// A node of the tree. Its children follow it, the costliest first.
pub struct Branch {
    /// `None` stands for the outer callers of truncated stacks.
    pub function: Option<FunctionId>,
    /// 0 for the outermost functions.
    pub depth: usize,
    pub seconds: f64,
}

#[derive(Default)]
struct Node {
    seconds: f64,
    children: FxHashMap<Option<FunctionId>, usize>,
}

struct Tree(Vec<Node>);

impl Tree {
    /// `path` runs from the leaf outwards.
    fn add(&mut self, path: &[FunctionId], is_truncated: bool, seconds: f64) {
        let mut at = 0;
        self.0[at].seconds += seconds;
        for function in
            is_truncated.then_some(None).into_iter().chain(path.iter().rev().map(|&id| Some(id)))
        {
            let new = self.0.len();
            at = *self.0[at].children.entry(function).or_insert(new);
            if at == new {
                self.0.push(Node::default());
            }
            self.0[at].seconds += seconds;
        }
    }
}

/// The seconds of the stacks through the functions that are shown, and their branches that have
/// more than `least_share` of those.
pub fn tree(
    profile: &Profile,
    selection: &Selection,
    inlines: bool,
    least_share: f64,
) -> (f64, Vec<Branch>) {
    let (mut tree, mut path) = (Tree(vec![Node::default()]), Vec::new());
    let mut add = |path: &[FunctionId], is_truncated, seconds| {
        if path.iter().any(|&id| selection.shows(id)) {
            tree.add(path, is_truncated, seconds);
        }
    };
    for (_, stack, seconds) in selection.stacks(profile) {
        if !stack.kind.overhead && !profile.is_estimated(stack.thread) {
            trace(profile, stack, inlines, &mut path);
            add(&path, stack.kind.truncated, seconds);
        }
    }
    if let Some(shares) = Shares::of(profile, selection) {
        shares.stacks(|path, seconds| add(path, false, seconds));
    }

    let Tree(nodes) = tree;
    let children = |at: usize, depth| {
        let all = nodes[at].children.iter().map(|(&function, &child)| {
            (child, Branch { function, depth, seconds: nodes[child].seconds })
        });
        let is_wide = |it: &Branch| it.seconds > least_share * nodes[0].seconds;
        let mut children: Vec<_> = all.filter(|(_, it)| is_wide(it)).collect();
        children.sort_by_key(|(_, it)| {
            (it.seconds.to_bits(), Reverse(it.function.map(|id| (&profile[id].name, id))))
        });
        children
    };
    let (mut branches, mut waiting) = (Vec::new(), children(0, 0));
    while let Some((at, branch)) = waiting.pop() {
        waiting.extend(children(at, branch.depth + 1));
        branches.push(branch);
    }
    (nodes[0].seconds, branches)
}

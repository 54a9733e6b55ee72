//! Which processes may have lost the [fragile](super::Inheritance::Fragile) probes that they
//! inherited.
//!
//! The kernel swaps events only within a *family*: a child of a pinned thread, and all that descends
//! from that child. A thread that ends may take another member's probes with it, unless that member
//! has been pinned by then.

use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Families {
    /// By pid, the pid of the family's first process. One that is not here is its own first.
    founders: FxHashMap<u32, u32>,
    /// The living processes that have yet to be pinned, and whether each may have lost its probes.
    unpinned: FxHashMap<u32, bool>,
}

impl Families {
    fn of(&self, pid: u32) -> u32 {
        self.founders.get(&pid).copied().unwrap_or(pid)
    }

    /// A thread of `parent` has made a process that inherits fragile probes.
    pub fn on_birth(&mut self, pid: u32, parent: u32, parent_tid: u32) {
        let is_of_pinned_thread = parent_tid == parent && !self.unpinned.contains_key(&parent);
        self.founders.insert(pid, if is_of_pinned_thread { pid } else { self.of(parent) });
        self.unpinned.insert(pid, self.is_in_doubt(parent));
    }

    pub fn on_pinned(&mut self, pid: u32) {
        self.unpinned.remove(&pid);
    }

    /// Returns the processes that this puts in doubt.
    pub fn on_exit(&mut self, pid: u32, tid: u32) -> Vec<u32> {
        if pid == tid {
            self.unpinned.remove(&pid);
        }
        let related = self.unpinned.keys().copied().filter(|&other| self.of(other) == self.of(pid));
        let related: Vec<_> = related.collect();
        self.unpinned.extend(related.iter().map(|&other| (other, true)));
        related
    }

    pub fn is_in_doubt(&self, pid: u32) -> bool {
        self.unpinned.get(&pid) == Some(&true)
    }

    pub fn retain(&mut self, is_known: impl Fn(u32) -> bool) {
        self.founders.retain(|&pid, _| is_known(pid));
        self.unpinned.retain(|&pid, _| is_known(pid));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROBED: u32 = 1;

    fn with_births(births: &[(u32, u32, u32)]) -> Families {
        let mut families = Families::default();
        births.iter().for_each(|&(pid, parent, tid)| families.on_birth(pid, parent, tid));
        families
    }

    #[test]
    fn the_children_of_a_pinned_thread_survive_each_other_and_their_parent() {
        let mut families = with_births(&[(2, PROBED, PROBED), (3, PROBED, PROBED)]);
        assert!(families.on_exit(2, 2).is_empty() && families.on_exit(PROBED, PROBED).is_empty());
        assert!(!families.is_in_doubt(3));
    }

    #[test]
    fn a_double_fork_is_in_doubt_and_so_are_its_children_until_they_are_pinned() {
        let mut families = with_births(&[(2, PROBED, PROBED), (3, 2, 2)]);
        assert_eq!(families.on_exit(2, 2), [3]);
        families.on_birth(4, 3, 3);
        families.on_pinned(3);
        assert_eq!([3, 4].map(|pid| families.is_in_doubt(pid)), [false, true]);
    }

    #[test]
    fn a_thread_that_ends_puts_its_own_process_and_its_children_in_doubt() {
        let mut families = with_births(&[(2, PROBED, PROBED), (3, PROBED, 100)]);
        assert_eq!([families.on_exit(2, 200), families.on_exit(PROBED, 100)], [[2], [3]]);
    }

    #[test]
    fn a_pinned_parent_may_still_hold_the_events_of_an_earlier_child() {
        let mut families = with_births(&[(2, PROBED, PROBED), (3, 2, 2)]);
        families.on_pinned(2);
        families.on_birth(4, 2, 2);
        assert_eq!(families.on_exit(2, 2), [3]);
    }
}

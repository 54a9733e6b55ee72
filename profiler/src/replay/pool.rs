//! The bound on what a launch keeps by thread.
//!
//! Each process of a build has much the same arcs as the last. So once there are very many, the counts of threads that
//! have none so far are added up in one row of the first process.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use super::program::Program;
use super::{Measurements, Model, Note};
use crate::profile::{ProcessId, ThreadId};

/// This many arcs take about 400 MiB, with the copies that a checkpoint makes.
const MOST_ARCS: usize = 1_000_000;
/// For `-pg` programs, which have fewer arcs, and may be asked for a gmon file from each process.
const MOST_ARCS_WITH_PG: usize = 16_000_000;
const FIRST: ProcessId = ProcessId(0);

#[derive(Clone, Default)]
pub struct Pool {
    /// A thread has all of its counts or none.
    threads_with_counts: FxHashSet<ThreadId>,
    /// The processes that have given the pool counts.
    members: BTreeSet<ProcessId>,
}

impl Model {
    /// The row for the counts of a thread.
    pub(super) fn counting_row(&mut self, program: &Program, tid: u32) -> ThreadId {
        let own = self.thread_in(program.row, tid);
        if !self.is_launched() || self.measurements.pool.threads_with_counts.contains(&own) {
            return own;
        }
        let has_pg = program.modules.iter().any(|code| code.instrumented);
        let most = if has_pg { MOST_ARCS_WITH_PG } else { MOST_ARCS };
        let Measurements { arcs, pool, caveats, has_pooled_calls, .. } = &mut self.measurements;
        if arcs.len() < most && !pool.members.contains(&program.row) {
            pool.threads_with_counts.insert(own);
            return own;
        }
        pool.members.insert(program.row);
        caveats.notes.insert(Note::CountsPooled);
        *has_pooled_calls = true;
        self.thread_in(FIRST, 0)
    }
}

impl Measurements {
    /// A process whose counts are all in the pool must show as not counted, and not as having made no call.
    pub(super) fn hand_over_to_pool(&mut self) {
        let with_counts = self.pool.threads_with_counts.iter();
        let with_counts =
            FxHashSet::from_iter(with_counts.map(|id| self.threads[id.index()].process));
        for member in &self.pool.members {
            let row = &mut self.processes[member.index()];
            let counted = row.counted.clone();
            if !with_counts.contains(member) {
                row.counted.clear();
            }
            self.processes[FIRST.index()].counted.extend(counted);
        }
    }
}

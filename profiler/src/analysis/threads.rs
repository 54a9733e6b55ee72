//! The totals of each thread, and what follows from which threads were chosen.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::{Counted, Selection, Totals, Waited};
use crate::profile::{Profile, ThreadId};

/// One thread, over all the runs that it is in.
pub struct ThreadTotals {
    /// Its newest row.
    pub id: ThreadId,
    pub cpu_seconds: f64,
    /// `None` if none of its runs measured waits.
    pub waited: Option<Waited>,
    /// By the selection's metric.
    pub cost: f64,
    /// By measure.
    pub amounts: Vec<Option<u64>>,
    pub calls: Option<u64>,
}

impl Totals {
    /// How many threads there are. A row for calls that are known only by process is not one.
    pub fn thread_count(&self, profile: &Profile) -> usize {
        self.threads.iter().filter(|row| profile[row.id].tid != 0).count()
    }

    pub(super) fn add_threads(&mut self, profile: &Profile, selection: &Selection) {
        let mut calls = FxHashMap::<_, u64>::default();
        for arc in selection.arcs(profile) {
            *calls.entry(arc.thread).or_default() += arc.count;
        }
        let mut waits = FxHashMap::<_, Waited>::default();
        for (_, wait, seconds) in selection.waits(profile) {
            waits.entry(wait.thread).or_default().add(Waited::of(wait, seconds));
        }
        let calls = |row: &ThreadId| calls.get(row).copied().unwrap_or(0);
        let process = |row: &ThreadId| profile[*row].process;
        let pooled = selection.pooled_processes(profile);
        let may_be_pooled = |row: &ThreadId| calls(row) == 0 && pooled.contains(&process(row));

        let rows = Vec::from_iter(selection.threads(profile));
        let mut listed = Vec::new();
        for group in profile.group_by_thread(rows.iter().copied()) {
            let own = group.iter().map(calls).sum();
            let is_known = group.iter().any(|row| !profile[process(row)].counted.is_empty())
                && (own > 0 || !group.iter().any(may_be_pooled));
            let cpu_seconds =
                group.iter().map(|&row| profile[row].cpu_ns).sum::<u64>() as f64 / 1e9;
            let mut waited = Waited::default();
            group.iter().filter_map(|row| waits.get(row)).for_each(|&wait| waited.add(wait));
            // It may not have been there at all.
            if selection.window.is_some() && own == 0 && cpu_seconds + waited.seconds == 0.0 {
                continue;
            }
            let has_waits = group.iter().any(|&row| profile[profile.run_of(row)].has_waits);
            let amounts = self.measures.iter().map(|measure| measure.of_thread(profile, &group));
            let amounts = Vec::from_iter(amounts);
            let cost = match self.metric.measure() {
                Some(id) => amounts[id.index()].unwrap_or(0) as f64,
                None => self.metric.sum(cpu_seconds, waited.seconds),
            };
            self.threads.push(ThreadTotals {
                id: group[group.len() - 1],
                cpu_seconds,
                waited: has_waits.then_some(waited),
                cost,
                amounts,
                calls: is_known.then_some(own),
            });
            listed.extend(group);
        }
        self.threads.sort_by_key(|row| Reverse((row.cost.to_bits(), row.calls)));
        self.process_count = profile.group_by_process(listed).len();
        let processes = BTreeSet::from_iter(rows.iter().map(process));
        let processes: Vec<_> = processes.into_iter().map(|id| &profile[id]).collect();
        self.counted = Counted::in_processes(profile, &processes);
        if selection.by_thread && rows.iter().any(may_be_pooled) {
            self.counted = Counted::default();
            self.notes.push(
                "Calls are known only by process here, so none are shown. The inline engine \
                 counts by thread, for the first 4096 threads of a process."
                    .into(),
            );
        }
        self.add_caveats(profile, &processes);
    }
}

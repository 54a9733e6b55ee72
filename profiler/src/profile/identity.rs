//! Which rows of a profile stand for the same process or thread.
//!
//! The daemon writes a run for each interval, so a process that outlives one has a row in several
//! runs, and so has each of its threads.

use rustc_hash::FxHashMap;

use super::{ProcessId, Profile, ThreadId};

#[derive(PartialEq, Eq, Hash)]
enum ProcessKey<'a> {
    /// Nothing links this row to any other.
    Row(ProcessId),
    AcrossRuns {
        host: &'a str,
        pid: u32,
        first_seen_unix_ns: u64,
    },
}

impl Profile {
    /// Divides rows of `threads` into one group for each process, in the order of `processes`.
    /// A group is in order of time, so its last row has the newest names.
    pub fn group_by_process(&self, rows: impl IntoIterator<Item = ThreadId>) -> Vec<Vec<ThreadId>> {
        let mut groups = FxHashMap::<_, Vec<_>>::default();
        for row in self.oldest_first(rows) {
            groups.entry(self.process_key(self[row].process)).or_default().push(row);
        }
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_unstable_by_key(|group| self[group[0]].process);
        groups
    }

    /// Divides rows of `threads` into one group for each thread, in the order of that table.
    /// A group is in order of time, so its last row has the newest names.
    pub fn group_by_thread(&self, rows: impl IntoIterator<Item = ThreadId>) -> Vec<Vec<ThreadId>> {
        let (mut newest, mut groups) = (FxHashMap::<_, Vec<ThreadId>>::default(), Vec::new());
        for row in self.oldest_first(rows) {
            let process = self[row].process;
            let group = newest.entry((self.process_key(process), self[row].tid)).or_default();
            // A tid has two rows in one run only if the kernel has given it to a new thread.
            if group.last().is_some_and(|&last| self[last].process == process) {
                groups.push(std::mem::take(group));
            }
            group.push(row);
        }
        groups.extend(newest.into_values());
        groups.sort_unstable_by_key(|group| group[0]);
        groups
    }

    fn oldest_first(&self, rows: impl IntoIterator<Item = ThreadId>) -> Vec<ThreadId> {
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_key(|&row| self[self.run_of(row)].started_unix_ns);
        rows
    }

    fn process_key(&self, id: ProcessId) -> ProcessKey<'_> {
        let process = &self[id];
        match process.first_seen_unix_ns {
            0 => ProcessKey::Row(id),
            first_seen_unix_ns => ProcessKey::AcrossRuns {
                host: &self[process.run].host,
                pid: process.pid,
                first_seen_unix_ns,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::generate::merged;
    use crate::profile::generate::run_of_one_process as run;

    /// The numbers of the rows in each process, and in each thread.
    fn groups<const N: usize>(runs: [Profile; N]) -> [Vec<Vec<u32>>; 2] {
        let profile = merged(runs);
        let rows = || (0..profile.threads.len()).map(ThreadId::at);
        let numbers = |group: Vec<ThreadId>| group.iter().map(|id| id.0).collect();
        [profile.group_by_process(rows()), profile.group_by_thread(rows())]
            .map(|groups| groups.into_iter().map(numbers).collect())
    }

    #[test]
    fn the_rows_of_one_process_in_two_runs_are_grouped_oldest_first() {
        let [processes, threads] = groups([run(20, 5, &[7, 9]), run(10, 5, &[7, 8])]);
        assert_eq!(processes, [[2, 3, 0, 1]]);
        assert_eq!(threads, [vec![1], vec![2, 0], vec![3]]);
    }

    #[test]
    fn another_host_pid_or_first_sight_makes_another_process() {
        let changes: [fn(&mut Profile); 3] = [
            |profile| profile.runs[0].host = "other".into(),
            |profile| profile.processes[0].pid += 1,
            |profile| profile.processes[0].first_seen_unix_ns += 1,
        ];
        for change in changes {
            let mut other = run(20, 5, &[7]);
            change(&mut other);
            assert_eq!(groups([run(10, 5, &[7]), other]), [[[0], [1]]; 2]);
        }
    }

    #[test]
    fn rows_that_do_not_say_when_their_process_was_first_seen_stay_apart() {
        assert_eq!(groups([run(10, 0, &[7]), run(20, 0, &[7])]), [[[0], [1]]; 2]);
    }

    #[test]
    fn a_tid_that_is_reused_within_a_run_is_a_new_thread() {
        let [_, threads] = groups([run(10, 5, &[8]), run(20, 5, &[8, 8]), run(30, 5, &[8])]);
        assert_eq!(threads, [[0, 1], [2, 3]]);
    }
}

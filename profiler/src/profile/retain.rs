//! Taking measurements out of a profile. The tables that describe code keep their rows and ids.

use super::{ProcessId, Profile, Run, RunId, ThreadId};

/// Keeps the rows for which `keep` holds, and returns where each has gone.
fn renumber<T>(
    rows: &mut Vec<T>,
    mut keep: impl FnMut(usize, &mut T) -> bool,
) -> Vec<Option<usize>> {
    let (mut places, mut next) = (Vec::with_capacity(rows.len()), 0..);
    rows.retain_mut(|row| {
        let place = if keep(places.len(), row) { next.next() } else { None };
        places.push(place);
        place.is_some()
    });
    places
}

impl Profile {
    /// Keeps these runs, with all that they measured.
    pub fn retain_runs(&mut self, keep: impl FnMut(&Run) -> bool) {
        let runs = Vec::from_iter(self.runs.iter().map(keep));
        if runs.contains(&false) {
            self.retain(|run| runs[run], |_| true, |_| true);
        }
    }

    /// Keeps these threads, and only the processes and runs that have one of them.
    pub fn retain_threads(&mut self, keep: impl Fn(ThreadId) -> bool) {
        let mut runs = vec![false; self.runs.len()];
        let mut processes = vec![false; self.processes.len()];
        for id in (0..self.threads.len()).map(ThreadId::at).filter(|&id| keep(id)) {
            runs[self.run_of(id).index()] = true;
            processes[self[id].process.index()] = true;
        }
        self.retain(|run| runs[run], |process| processes[process], |at| keep(ThreadId::at(at)));
    }

    /// Keeps the rows whose indices pass, unless the row that they belong to has gone.
    fn retain(
        &mut self,
        run: impl Fn(usize) -> bool,
        process: impl Fn(usize) -> bool,
        thread: impl Fn(usize) -> bool,
    ) {
        let runs = renumber(&mut self.runs, |at, _| run(at));
        let processes = renumber(&mut self.processes, |at, row| {
            process(at) && runs[row.run.index()].map(|to| row.run = RunId::at(to)).is_some()
        });
        let threads = renumber(&mut self.threads, |at, row| {
            thread(at)
                && processes[row.process.index()]
                    .map(|to| row.process = ProcessId::at(to))
                    .is_some()
        });
        let follow =
            |id: &mut ThreadId| threads[id.index()].map(|to| *id = ThreadId::at(to)).is_some();
        self.arcs.retain_mut(|arc| follow(&mut arc.thread));
        self.amounts.retain_mut(|row| follow(&mut row.thread));
        self.stacks.retain_mut(|stack| follow(&mut stack.thread));
        self.waits.retain_mut(|wait| follow(&mut wait.thread));
        self.timings.retain_mut(|timing| follow(&mut timing.thread));
        self.slow_calls.retain_mut(|call| follow(&mut call.thread));
    }
}

#[cfg(test)]
mod tests {
    use crate::profile::generate::{merged, run_of_one_process as run};

    #[test]
    fn what_is_kept_is_as_if_the_rest_had_never_been_added() {
        let whole = merged([run(10, 1, &[7]), run(20, 2, &[8, 9]), run(30, 3, &[10])]);
        let [mut by_run, mut by_thread] = [whole.clone(), whole.clone()];
        by_run.retain_runs(|run| run.started_unix_ns > 10);
        assert_eq!(by_run, merged([run(20, 2, &[8, 9]), run(30, 3, &[10])]));
        by_thread.retain_threads(|id| whole[id].tid == 9);
        assert_eq!(by_thread, merged([run(20, 2, &[9])]));
    }
}

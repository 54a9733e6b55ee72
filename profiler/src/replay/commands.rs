//! Each process's command line, and when it is worth reading again.
//!
//! Nothing reports that a process has set a title. Servers do so just after a fork or an exec, and then
//! as they work. So a line is read twice soon after those, and later only if the process has run.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::{Model, Scope};
use crate::target::command_line::{CommandLine, Words, within_limit};

/// The time between the two readings of a new process.
const SETTLING_NS: u64 = 200_000_000;
/// The time between the readings of a busy process doubles from the first of these to the second.
const SHORTEST_PAUSE_NS: u64 = 50_000_000;
const LONGEST_PAUSE_NS: u64 = 1_000_000_000;
/// The daemon has a whole machine to read, and reads again at the end of each interval.
const DAEMONS_LONGEST_PAUSE_NS: u64 = 30_000_000_000;

struct Watch {
    /// When it is next read, if it is in the queue.
    due: Option<u64>,
    /// It is not read again before this.
    rests_until: u64,
    pause_ns: u64,
    is_new: bool,
}

#[derive(Default)]
pub struct Rereads {
    watches: FxHashMap<u32, Watch>,
    /// By time and pid.
    queue: BTreeSet<(u64, u32)>,
    longest_pause_ns: u64,
}

impl Rereads {
    pub fn new(scope: Scope) -> Rereads {
        let longest_pause_ns = match scope {
            Scope::Launched | Scope::Attached => LONGEST_PAUSE_NS,
            Scope::Machine => DAEMONS_LONGEST_PAUSE_NS,
        };
        Rereads { longest_pause_ns, ..Rereads::default() }
    }

    pub fn on_new_program(&mut self, pid: u32, time: u64) {
        let watch = Watch { due: None, rests_until: 0, pause_ns: SHORTEST_PAUSE_NS, is_new: true };
        if let Some(Watch { due: Some(due), .. }) = self.watches.insert(pid, watch) {
            self.queue.remove(&(due, pid));
        }
        self.on_activity(pid, time);
    }

    pub fn on_activity(&mut self, pid: u32, time: u64) {
        let Some(watch) = self.watches.get_mut(&pid) else { return };
        let wanted = time.max(watch.rests_until);
        if watch.due.is_some_and(|due| due <= wanted) {
            return;
        }
        if let Some(later) = watch.due.replace(wanted) {
            self.queue.remove(&(later, pid));
        }
        self.queue.insert((wanted, pid));
    }

    /// A process that is to be read now.
    fn next(&mut self, now: u64) -> Option<u32> {
        let &(due, pid) = self.queue.first().filter(|&&(due, _)| due <= now)?;
        self.queue.remove(&(due, pid));
        if let Some(watch) = self.watches.get_mut(&pid) {
            watch.rests_until = now + watch.pause_ns;
            watch.pause_ns = self.longest_pause_ns.min(2 * watch.pause_ns);
            watch.due = std::mem::take(&mut watch.is_new).then_some(now + SETTLING_NS);
            self.queue.extend(watch.due.map(|due| (due, pid)));
        }
        Some(pid)
    }

    pub fn retain(&mut self, keep: impl Fn(u32) -> bool) {
        self.watches.retain(|&pid, _| keep(pid));
    }
}

impl Model {
    pub fn is_unwanted(&self, pid: u32) -> bool {
        self.state.processes.get(&pid).is_some_and(|process| process.program.is_unwanted)
    }

    pub fn is_recorded(&self, pid: u32) -> bool {
        self.state.processes.get(&pid).is_some_and(|process| !process.program.is_unwanted)
    }

    /// The processes whose command lines are to be read now, up to `most` of them.
    pub fn commands_due(&mut self, now: u64, most: usize) -> Vec<u32> {
        let mut pids = Vec::new();
        while pids.len() < most
            && let Some(pid) = self.state.rereads.next(now)
        {
            // The many short processes of a build must not crowd out the others.
            if self.is_recorded(pid) && !self.host.has_ended(pid) {
                pids.push(pid);
            }
        }
        pids
    }

    /// The recorded processes whose end has not been seen.
    pub fn running_processes(&self) -> BTreeSet<u32> {
        let mut pids = BTreeSet::new();
        for id in &self.state.running {
            let row = self.measurements.threads[id.index()].process;
            pids.insert(self.measurements.processes[row.index()].pid);
        }
        pids.retain(|&pid| self.is_recorded(pid));
        pids
    }

    /// A new program has no line until one is read, except for the command that arcprof itself has started.
    pub(super) fn reset_command(&mut self, pid: u32) {
        let row = self.program(pid).row.index();
        let is_first =
            self.is_launched() && row == 0 && self.measurements.processes[0].executables.is_empty();
        self.measurements.processes[row].command =
            if is_first { within_limit(&self.measurements.run.command) } else { Words::default() };
        self.state.rereads.on_new_program(pid, self.state.time);
    }

    pub(super) fn on_command_line(&mut self, pid: u32, line: CommandLine) {
        let Some(process) = self.state.processes.get(&pid) else { return };
        let row = &mut self.measurements.processes[process.program.row.index()];
        let is_of_old_program = process.program.exec.is_some_and(|exec| exec.time > line.since);
        let is_of_stranger = line.born > row.first_seen;
        if is_of_old_program || is_of_stranger {
            return;
        }
        if !line.repeats(&row.command) {
            row.command = line.words;
        }
        if let Some(cgroup) = line.cgroup {
            row.cgroup = cgroup;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// The milliseconds at which a process is read in its first five seconds.
    fn readings(is_busy: bool) -> Vec<u64> {
        let (mut rereads, mut times) = (Rereads::new(Scope::Launched), Vec::new());
        rereads.on_new_program(7, 0);
        for time in (0..5000).step_by(50) {
            if is_busy {
                rereads.on_activity(7, time * MS);
            }
            times.extend(rereads.next(time * MS).map(|_| time));
        }
        times
    }

    #[test]
    fn an_idle_process_is_read_twice_and_a_busy_one_ever_less_often() {
        assert_eq!(readings(false), [0, 200]);
        assert_eq!(readings(true), [0, 50, 150, 350, 750, 1550, 2550, 3550, 4550]);
    }
}

//! The sets of threads that the page lets its reader choose from.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use crate::analysis::Selection;
use crate::analysis::latency::Latency;
use crate::profile::{Process, Profile, ThreadId};
use crate::report::View;
use crate::report::commands::Commands;
use crate::report::words::{quantity, seconds};

const WHOLE: &str = "All processes and threads";

pub struct Scope {
    /// Its heading in the menu. The whole has none.
    pub group: &'static str,
    pub name: String,
    /// Its name, with its CPU time.
    pub label: String,
    pub threads: Vec<ThreadId>,
    pub selection: Selection,
}

/// What tells a process from others of its name.
pub fn identity(process: &Process) -> String {
    match process.parent_pid {
        0 => format!("pid {}", process.pid),
        parent => format!("pid {}, child of {parent}", process.pid),
    }
}

/// A part of the menu.
#[derive(Clone, Copy)]
struct Division {
    heading: &'static str,
    /// It picks threads one by one, and not whole processes.
    by_thread: bool,
    /// It joins all that have one name.
    by_name: bool,
}

const DIVISIONS: [Division; 4] = [
    Division { heading: "Processes", by_thread: false, by_name: false },
    Division { heading: "Threads", by_thread: true, by_name: false },
    Division { heading: "Processes of one name", by_thread: false, by_name: true },
    Division { heading: "Threads of one name", by_thread: true, by_name: true },
];

/// Without the rows for calls that are known only by process.
pub fn real(profile: &Profile, rows: &[ThreadId]) -> Vec<ThreadId> {
    rows.iter().copied().filter(|&id| profile[id].tid != 0).collect()
}

/// The parts of one division, each with its name and its rows.
fn divide(
    profile: &Profile,
    commands: &Commands,
    all: &[ThreadId],
    Division { by_thread, by_name, .. }: Division,
) -> Vec<(String, Vec<ThreadId>)> {
    let groups = match by_thread {
        true => profile.group_by_thread(real(profile, all)),
        false => profile.group_by_process(all.iter().copied()),
    };
    let (mut parts, mut namesakes) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for rows in groups {
        let thread = &profile[rows[rows.len() - 1]];
        let process = &profile[thread.process];
        match (by_name, by_thread) {
            (false, false) => parts.push((
                format!("{}, {}", commands.after(&process.name, process), identity(process)),
                rows,
            )),
            (false, true) => {
                let name = commands.after(&thread.name, process);
                parts.push((format!("{name}, tid {}", thread.tid), rows))
            }
            (true, false) => namesakes.entry(&process.name).or_default().extend(rows),
            (true, true) => namesakes.entry(&thread.name).or_default().extend(rows),
        }
    }
    for (name, rows) in namesakes {
        let threads = profile.group_by_thread(real(profile, &rows)).len();
        parts.push((format!("{name}, {}", quantity(threads as u64, "thread")), rows));
    }
    // So that two parts with the same rows compare as equal.
    parts.iter_mut().for_each(|(_, rows)| rows.sort());
    parts
}

/// The whole and then its parts, the costliest first: `room` from each division, and those that made
/// one of the slowest calls. Also returns how many there could have been.
pub fn of(view: &View, room: usize) -> (Vec<Scope>, usize) {
    let View { profile, selection, .. } = view;
    let all: Vec<_> = selection.threads(profile).collect();
    let cpu_ns = |ids: &[ThreadId]| ids.iter().map(|&id| profile[id].cpu_ns).sum::<u64>();
    let slowest = Latency::of(profile, selection).into_iter().flat_map(|latency| latency.slowest);
    let slow = FxHashSet::from_iter(slowest.map(|call| call.thread));
    let mut seen = FxHashSet::from_iter([real(profile, &all), Vec::new()]);
    let has_sampler = profile.runs.iter().any(|run| run.frequency > 0);
    let commands = &Commands::new(profile);
    let (mut scopes, mut possible) = (Vec::new(), 1);
    for division @ Division { heading: group, by_thread, .. } in DIVISIONS {
        let mut parts = divide(profile, commands, &all, division);
        parts.retain(|(_, ids)| seen.insert(real(profile, ids)));
        parts.sort_by_cached_key(|(_, ids)| Reverse(cpu_ns(ids)));
        possible += parts.len();
        let mut cheap = parts.split_off(room.min(parts.len()));
        cheap.retain(|(_, ids)| ids.iter().any(|id| slow.contains(id)));
        parts.extend(cheap);
        let groups = parts.iter().map(|(_, ids)| ids.clone()).collect();
        let selections = selection.parts(profile, groups, by_thread);
        scopes.extend(parts.into_iter().zip(selections).map(|((name, threads), selection)| {
            let label = match cpu_ns(&threads) {
                0 if !has_sampler => name.clone(),
                time => format!("{name}: {} s", seconds(time as f64 / 1e9)),
            };
            Scope { group, name, label, threads, selection }
        }));
    }
    scopes.sort_by_cached_key(|scope| Reverse(cpu_ns(&scope.threads)));
    let (name, label) = (WHOLE.into(), WHOLE.into());
    scopes.insert(0, Scope { group: "", name, label, threads: all, selection: selection.clone() });
    (scopes, possible)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::generate::{merged, run_of_one_process as run};

    #[test]
    fn the_menu_has_a_process_and_each_of_its_threads_once_for_all_their_runs() {
        let mut child = run(20, 6, &[9]);
        (child.processes[0].pid, child.processes[0].name) = (9, "child".into());
        child.processes[0].parent_pid = 7;
        child.threads[0].name = "child".into();
        let profile = &merged([run(10, 5, &[7]), run(20, 5, &[7, 8]), child, run(30, 5, &[7, 8])]);
        let view = View { profile, selection: Selection::default(), split: None, inlines: false };
        let labels = Vec::from_iter(of(&view, 100).0.into_iter().map(|scope| scope.label));
        let truth = [
            "All processes and threads",
            "program, pid 7: 5.000 s",
            "worker, tid 7: 3.000 s",
            "worker, tid 8: 2.000 s",
            "child, pid 9, child of 7: 1.000 s",
        ];
        assert_eq!(labels, truth);
    }
}

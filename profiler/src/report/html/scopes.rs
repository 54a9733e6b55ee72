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
#[derive(Clone, Copy, PartialEq)]
enum Division {
    Processes,
    Threads,
    ProcessNames,
    ThreadNames,
    Services,
}

impl Division {
    const ALL: [Division; 5] = [
        Division::Processes,
        Division::Threads,
        Division::ProcessNames,
        Division::ThreadNames,
        Division::Services,
    ];

    fn heading(self) -> &'static str {
        match self {
            Division::Processes => "Processes",
            Division::Threads => "Threads",
            Division::ProcessNames => "Processes of one name",
            Division::ThreadNames => "Threads of one name",
            Division::Services => "Services",
        }
    }

    /// Whether it picks threads one by one, and not whole processes.
    fn is_by_thread(self) -> bool {
        matches!(self, Division::Threads | Division::ThreadNames)
    }
}

/// Without the rows for calls that are known only by process.
pub fn real(profile: &Profile, rows: &[ThreadId]) -> Vec<ThreadId> {
    rows.iter().copied().filter(|&id| profile[id].tid != 0).collect()
}

/// The parts of one division, each with its name and its rows.
fn divide(
    profile: &Profile,
    commands: &Commands,
    all: &[ThreadId],
    division: Division,
) -> Vec<(String, Vec<ThreadId>)> {
    let groups = if division.is_by_thread() {
        profile.group_by_thread(real(profile, all))
    } else {
        profile.group_by_process(all.iter().copied())
    };
    let (mut parts, mut namesakes) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for rows in groups {
        let thread = &profile[rows[rows.len() - 1]];
        let process = &profile[thread.process];
        match division {
            Division::Processes => parts.push((
                format!("{}, {}", commands.after(&process.name, process), identity(process)),
                rows,
            )),
            Division::Threads => {
                let name = commands.after(&thread.name, process);
                parts.push((format!("{name}, tid {}", thread.tid), rows))
            }
            Division::ProcessNames => {
                namesakes.entry(process.name.clone()).or_default().extend(rows)
            }
            Division::ThreadNames => namesakes.entry(thread.name.clone()).or_default().extend(rows),
            Division::Services if process.service().cgroup().is_none() => {}
            Division::Services => {
                namesakes.entry(process.service().title()).or_default().extend(rows)
            }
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
    for division in Division::ALL {
        let mut parts = divide(profile, commands, &all, division);
        // A service keeps its entry even if it is one process, since a reader looks for it by name.
        let may_repeat = division == Division::Services && parts.len() > 1;
        parts.retain(|(_, ids)| seen.insert(real(profile, ids)) || may_repeat);
        parts.sort_by_cached_key(|(_, ids)| Reverse(cpu_ns(ids)));
        possible += parts.len();
        let mut cheap = parts.split_off(room.min(parts.len()));
        cheap.retain(|(_, ids)| ids.iter().any(|id| slow.contains(id)));
        parts.extend(cheap);
        let groups = parts.iter().map(|(_, ids)| ids.clone()).collect();
        let selections = selection.parts(profile, groups, division.is_by_thread());
        scopes.extend(parts.into_iter().zip(selections).map(|((name, threads), selection)| {
            let label = match cpu_ns(&threads) {
                0 if !has_sampler => name.clone(),
                time => format!("{name}: {} s", seconds(time as f64 / 1e9)),
            };
            Scope { group: division.heading(), name, label, threads, selection }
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

    #[test]
    fn the_menu_has_each_of_several_services() {
        let services = [(7, "web"), (8, "web"), (9, "mail")].map(|(pid, unit)| {
            let mut profile = run(10, 5, &[pid]);
            profile.processes[0].pid = pid;
            profile.processes[0].cgroup = format!("/system.slice/{unit}.service");
            profile
        });
        let profile = &merged(services);
        let view = View { profile, selection: Selection::default(), split: None, inlines: false };
        let scopes = of(&view, 100).0.into_iter().filter(|scope| scope.group == "Services");
        let truth = ["web.service, 2 threads: 2.000 s", "mail.service, 1 thread: 1.000 s"];
        assert_eq!(Vec::from_iter(scopes.map(|scope| scope.label)), truth);
    }
}

//! Dividing the threads into tracks. Those that no entry of the menu tells apart share one.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use serde::Serialize;

use super::scopes::{Scope, identity, real};
use crate::analysis::Totals;
use crate::profile::{Profile, ThreadId, printable};
use crate::report::commands::Commands;
use crate::report::words::quantity;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Track {
    name: String,
    detail: String,
    threads: usize,
    /// The narrowest scope that has it.
    scope: usize,
    has_calls: bool,
    /// It comes from a gmon file, and so has no stacks.
    is_estimated: bool,
}

pub struct Tracks {
    /// The costliest first.
    pub rows: Vec<Track>,
    by_thread: Vec<u32>,
}

/// A name, and what tells it from its namesakes.
fn describe(
    profile: &Profile,
    commands: &Commands,
    threads: &[Vec<ThreadId>],
    pooled: ThreadId,
) -> (String, String) {
    let newest = |rows: &Vec<ThreadId>| &profile[rows[rows.len() - 1]];
    match threads {
        [] => {
            let process = &profile[profile[pooled].process];
            ("[calls not split by thread]".into(), identity(process))
        }
        [only] => {
            let (thread, process) = (newest(only), &profile[newest(only).process]);
            let is_main = thread.tid == process.pid;
            let other = || format!("tid {}", thread.tid);
            (
                commands.after(&thread.name, process),
                if is_main { identity(process) } else { other() },
            )
        }
        [first, ..] => {
            let is_one_name = threads.iter().all(|rows| newest(rows).name == newest(first).name);
            let name = if is_one_name { &newest(first).name } else { "[others]" };
            (name.into(), quantity(threads.len() as u64, "thread"))
        }
    }
}

impl Tracks {
    /// The first scope has every thread, and `totals` are its own.
    pub fn new(profile: &Profile, scopes: &[Scope], totals: &Totals) -> Tracks {
        let mut scopes_of = vec![Vec::new(); profile.threads.len()];
        for (index, scope) in scopes.iter().enumerate() {
            scope.threads.iter().for_each(|id| scopes_of[id.index()].push(index));
        }
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for &id in &scopes[0].threads {
            groups.entry((&scopes_of[id.index()], profile.is_estimated(id))).or_default().push(id);
        }
        let mut groups = Vec::from_iter(groups);
        let cpu_ns = |rows: &[ThreadId]| rows.iter().map(|&id| profile[id].cpu_ns).sum::<u64>();
        groups.sort_by_cached_key(|(_, rows)| Reverse(cpu_ns(rows)));

        let counted = totals.threads.iter().filter(|row| row.calls.is_some());
        let counted = FxHashSet::from_iter(counted.map(|row| row.id));
        let commands = &Commands::new(profile);
        let mut tracks = Tracks { rows: Vec::new(), by_thread: vec![0; profile.threads.len()] };
        for (((its_scopes, is_estimated), rows), index) in groups.into_iter().zip(0..) {
            rows.iter().for_each(|id| tracks.by_thread[id.index()] = index);
            let threads = profile.group_by_thread(real(profile, &rows));
            let (name, detail) = describe(profile, commands, &threads, rows[0]);
            let narrowest = its_scopes.iter().min_by_key(|&&at| scopes[at].threads.len());
            tracks.rows.push(Track {
                name: printable(&name),
                detail,
                threads: threads.len(),
                scope: narrowest.copied().unwrap_or(0),
                has_calls: rows.iter().any(|id| counted.contains(id)),
                is_estimated,
            });
        }
        tracks
    }

    pub fn of(&self, thread: ThreadId) -> u32 {
        self.by_thread[thread.index()]
    }
}

//! Choosing the processes and threads that a report is about.

use anyhow::{Result, ensure};

use crate::profile::{Process, Profile, Thread, ThreadId};

/// Each entry is a name or a number. An empty list lets everything pass.
#[derive(Default)]
pub struct Filter {
    pub processes: Vec<String>,
    pub threads: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Split {
    Process,
    Thread,
}

/// Some of a profile's threads.
#[derive(Clone, Default)]
pub struct Selection {
    /// By thread. `None` is the whole profile.
    pub chosen: Option<Vec<bool>>,
    /// Threads were picked one by one, so calls known only by process can't be shown.
    pub by_thread: bool,
}

fn passes(wanted: &[String], name: &str, number: u32) -> bool {
    wanted.is_empty() || wanted.iter().any(|word| word == name || word.parse() == Ok(number))
}

impl Filter {
    fn takes_process(&self, profile: &Profile, process: &Process) -> bool {
        // The kernel cuts a process's name to 15 bytes, so its program's is tried too.
        let programs = process.executables.last().map(|&id| profile[id].name());
        (programs.into_iter().chain([&*process.name]))
            .any(|name| passes(&self.processes, name, process.pid))
    }

    pub fn select(&self, profile: &Profile) -> Result<Selection> {
        if self.processes.is_empty() && self.threads.is_empty() {
            return Ok(Selection::default());
        }
        let by_thread = !self.threads.is_empty();
        let takes = |thread: &Thread| {
            self.takes_process(profile, &profile[thread.process])
                && passes(&self.threads, &thread.name, thread.tid)
                && !(by_thread && thread.tid == 0)
        };
        let chosen: Vec<_> = profile.threads.iter().map(takes).collect();
        ensure!(
            chosen.contains(&true),
            "the profile has no such process or thread\n  `arcprof report --all` lists them."
        );
        Ok(Selection { chosen: Some(chosen), by_thread })
    }
}

impl Selection {
    pub fn has(&self, thread: ThreadId) -> bool {
        self.chosen.as_ref().is_none_or(|chosen| chosen[thread.index()])
    }

    pub fn threads(&self, profile: &Profile) -> impl Iterator<Item = ThreadId> {
        (0..profile.threads.len()).map(ThreadId::at).filter(|&id| self.has(id))
    }

    /// One part for each process or thread, with a thread of that part.
    pub fn split(&self, profile: &Profile, by: Split) -> impl Iterator<Item = (ThreadId, Self)> {
        let part_of = move |id: ThreadId| match by {
            Split::Process => profile[id].process.0,
            Split::Thread => id.0,
        };
        let mut heads: Vec<_> = self.threads(profile).filter(|&id| profile[id].tid != 0).collect();
        heads.sort_by_key(|&id| part_of(id));
        heads.dedup_by_key(|id| part_of(*id));
        heads.into_iter().map(move |head| {
            let all = (0..profile.threads.len()).map(ThreadId::at);
            let chosen = all.map(|id| self.has(id) && part_of(id) == part_of(head)).collect();
            let by_thread = self.by_thread || by == Split::Thread;
            (head, Selection { chosen: Some(chosen), by_thread })
        })
    }
}

//! Recording every program that the daemon wants, each into profiles of its own.

use anyhow::Result;

use super::recorder::{Recorder, Subject};
use super::{Draft, Options};
use crate::count::{AttachedCounters, Counters};
use crate::replay::{EngineEvent, Expected, ProcessRow, Scope};
use crate::sample;
use crate::target::files::{Code, Files};
use crate::target::running::Running;
use crate::target::{command_line, process};

pub type Machine = Recorder<AttachedCounters>;

impl Machine {
    /// `wish` says whether a process, which runs the program at some path, is to be recorded.
    pub fn for_daemon(
        options: &Options,
        wish: impl Fn(u32, &str) -> bool + Send + Sync + 'static,
    ) -> Result<Machine> {
        let (wish, files, filter) = (
            Some(std::sync::Arc::new(wish) as _),
            Files::default(),
            options.filter([].into_iter(), Scope::Machine),
        );
        let subject = Subject { scope: Scope::Machine, command: Vec::new(), wish, files, filter };
        Recorder::open(subject, options, sample::Subject::Running)
    }

    /// Takes in a process that runs already, or lets it go.
    pub fn reconsider(&mut self, pid: u32, is_wanted: bool) -> Result<()> {
        if is_wanted != self.counters.has(pid)
            && let Ok(process) = Running::find(pid, &self.files)
        {
            match is_wanted {
                false => self.counters.dismiss(&process),
                true if process.space.is_instrumented() => _ = self.add(pid)?,
                // It may yet load `-pg` code.
                true => _ = self.counters.adopt(&process, false)?,
            }
        }
        Ok(())
    }

    /// Prepares for the program that a thread is held from executing.
    pub fn expect(&mut self, (pid, tid): (u32, u32), program: Code, path: String) -> Result<()> {
        let glibc = process::glibc_for(&program, tid, &self.files);
        let files = [&glibc[..], std::slice::from_ref(&program)].concat();
        let command = command_line::of_held_exec(tid).unwrap_or_default();
        let expected = Expected { program, path, glibc, command };
        self.counters.log().add(pid, EngineEvent::Expected(expected));
        self.follow(pid)?;
        self.counters.expect((pid, tid), &files)
    }

    /// Ends the interval, with a draft for each `-pg` program that did anything, and its path.
    pub fn cut_by_program(&mut self) -> Vec<(String, Draft)> {
        let program = |row: &ProcessRow| {
            Some((
                row.path.clone().filter(|_| row.has_pg || !row.counted.is_empty())?,
                *row.executables.last()?,
            ))
        };
        let parts =
            self.measure(true).split(program).into_iter().filter(|(_, part)| !part.is_idle());
        let drafts = parts.map(|((path, _), mut part)| {
            part.run.command = vec![path.clone()];
            (path, self.draft(part, []))
        });
        let drafts = drafts.collect();
        self.counters.tidy();
        self.files.forget_unused();
        drafts
    }
}

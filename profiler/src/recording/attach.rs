//! Recording running processes that are named by their pids.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::draft::{CHECKPOINT, Draft, with_checkpoints};
use super::{AttachSession, Options, Scope, TICK};
use crate::profile::Profile;
use crate::sample::Subject;
use crate::sys::bpf;
use crate::sys::signals::Signals;
use crate::target::files::Files;
use crate::target::process;
use crate::target::running::Running;

/// Processes that have been found, and not yet touched.
pub struct Targets {
    files: Files,
    processes: Vec<Running>,
}

fn cannot_attach(pid: u32) -> String {
    format!("cannot attach to pid {pid}")
}

impl Targets {
    pub fn find(pids: &[u32]) -> Result<Targets> {
        let (files, mut processes) = (Files::default(), Vec::<Running>::new());
        for &pid in pids {
            let process = Running::find(pid, &files).with_context(|| cannot_attach(pid))?;
            if processes.iter().all(|known| known.pid != process.pid) {
                processes.push(process);
            }
        }
        Ok(Targets { files, processes })
    }

    /// The pid and the program of the first.
    pub fn first(&self) -> (u32, &str) {
        (self.processes[0].pid, &self.processes[0].program.path)
    }
}

/// Dropping this leaves the processes as they were.
pub struct Attachment {
    session: AttachSession,
    signals: Signals,
    pids: Vec<u32>,
    /// What the user should know at once.
    pub notes: Vec<String>,
}

impl Attachment {
    /// Must come before any thread is started.
    pub fn begin(Targets { files, processes }: Targets, options: &Options) -> Result<Attachment> {
        let signals = Signals::take_over()?;
        let is_elsewhere = !bpf::knows_every_pid() && processes.iter().any(Running::is_foreign);
        let subject = if is_elsewhere { Subject::RunningElsewhere } else { Subject::Running };
        let command = process::command_line(processes[0].tid);
        let mut session = AttachSession::open(options, Scope::Attached, subject, command, &files)?;
        let mut files_in_use = processes.iter().flat_map(Running::files);
        ensure!(
            session.filter.is_all() || files_in_use.any(|code| session.filter.wants(code)),
            "no function that calls mcount matches --count {}\n  `nm -C` lists a program's functions. \
             Quote the pattern, so that the shell leaves it alone.",
            options.chosen.join(", ")
        );
        let (pids, mut notes): (Vec<_>, Vec<_>) =
            (processes.iter().map(|it| it.pid).collect(), Vec::new());
        for &pid in &pids {
            let mut add = || session.add(&Running::find(pid, &files)?);
            notes.extend(add().with_context(|| cannot_attach(pid))?);
        }
        notes.dedup();
        Ok(Attachment { session, signals, pids, notes })
    }

    /// Waits this long at most, and deals with what has happened. Returns false once we are asked
    /// to stop.
    pub fn attend(&mut self, wait: Duration) -> bool {
        let timeout = PollTimeout::try_from(wait.min(TICK)).unwrap_or(PollTimeout::ZERO);
        let _ = poll(&mut [PollFd::new(self.signals.descriptor(), PollFlags::POLLIN)], timeout);
        let stops =
            |signal| matches!(signal, libc::SIGINT | libc::SIGTERM | libc::SIGHUP | libc::SIGQUIT);
        if std::iter::from_fn(|| self.signals.next()).any(|signal| stops(signal.ssi_signo as i32)) {
            return false;
        }
        self.pids.iter().for_each(|&pid| self.session.window.look_at(pid));
        self.session.tick();
        true
    }

    pub fn has_ended(&self) -> bool {
        !self.pids.iter().any(|&pid| self.session.has(pid))
    }

    /// What has happened since the last call.
    pub fn cut(&mut self) -> Draft {
        self.session.cut()
    }

    /// Records for `duration`, or until stopped. `checkpoint` gets the profile so far, now and
    /// then, on another thread, and `progress` the time so far.
    pub fn run(
        &mut self,
        duration: Option<Duration>,
        checkpoint: impl FnMut(&Profile) + Send,
        mut progress: impl FnMut(Duration),
    ) -> Result<Profile> {
        with_checkpoints(checkpoint, |checkpoints| {
            let began = Instant::now();
            let left =
                || duration.map_or(Some(TICK), |duration| duration.checked_sub(began.elapsed()));
            while left().is_some_and(|left| self.attend(left)) && !self.has_ended() {
                progress(began.elapsed());
                checkpoints.offer(|| self.session.draft(Some(CHECKPOINT.into())));
            }
            let note =
                self.has_ended().then(|| "The recording stopped when its target ended.".into());
            self.session.release();
            Ok(self.session.draft(note))
        })
    }
}

//! Processes that outlive the command, such as a daemon that it has started.

use std::io::Write;
use std::time::{Duration, Instant};

use crate::replay::Note;
use crate::target::files::Files;
use crate::target::process;
use crate::target::space::Space;

/// How long other processes are given to start a `-pg` program, or to end.
const GRACE: Duration = Duration::from_secs(2);
/// How often they are looked at.
const LOOK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Stragglers {
    /// When the wait began, or last had a reason to go on.
    since: Option<Instant>,
    announced: bool,
    /// The command was asked to end, so its descendants get only the grace period.
    interrupted: bool,
    abandoned: bool,
}

fn instrumented(files: &Files) -> Vec<u32> {
    let is_instrumented = |&pid: &u32| {
        let space = process::threads(pid).find_map(|tid| Space::read(tid, files).ok());
        space.is_some_and(|space| space.is_instrumented())
    };
    process::descendants(&[std::process::id()]).into_iter().filter(is_instrumented).collect()
}

/// What to say if the recording ends now, with processes left.
pub fn note(files: &Files) -> Option<Note> {
    crate::sys::wait::next_change().ok()?;
    Some(instrumented(files)).filter(|pids| !pids.is_empty()).map(Note::StillRunning)
}

impl Stragglers {
    pub fn on_signal(&mut self, signal: i32, command_has_ended: bool) {
        if matches!(signal, libc::SIGINT | libc::SIGTERM | libc::SIGHUP | libc::SIGQUIT) {
            self.interrupted = true;
            self.abandoned |= command_has_ended;
        }
    }

    pub fn are_worth_waiting_for(&mut self, files: &Files) -> bool {
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        if waited > LOOK
            && !self.interrupted
            && let [pid, ..] = instrumented(files)[..]
        {
            self.since = Some(Instant::now());
            if !std::mem::replace(&mut self.announced, true) {
                let _ = writeln!(
                    std::io::stderr(),
                    "arcprof: the command has ended, but -pg process {pid} runs on. Recording until \
                     it ends, or until Ctrl-C."
                );
            }
        }
        waited < GRACE && !self.abandoned
    }
}

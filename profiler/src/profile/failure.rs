//! How a launched command has ended, where that was not well.

use std::collections::BTreeMap;
use std::fmt;

use nix::sys::signal::Signal;

use super::Run;

/// How many kinds of failure a sentence about several runs names.
const KINDS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Failure {
    Signal(u32),
    /// A status above 128 proves no signal, since a program may exit with any.
    Status(u32),
}

/// `SIGSEGV`, or `signal 40` for one that has no name.
pub fn signal_name(number: u32) -> String {
    match Signal::try_from(number as i32) {
        Ok(signal) => signal.as_str().into(),
        Err(_) => format!("signal {number}"),
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Failure::Signal(number) => write!(out, "killed by {}", signal_name(number)),
            Failure::Status(status) => write!(out, "ended with status {status}"),
        }
    }
}

impl Run {
    /// `None` also if the command had not ended, or was not arcprof's to wait for.
    pub fn failure(&self) -> Option<Failure> {
        match (self.signal, self.exit_status) {
            (Some(number), _) => Some(Failure::Signal(number)),
            (None, Some(status @ 1..)) => Some(Failure::Status(status)),
            (None, Some(0) | None) => None,
        }
    }
}

/// A sentence about those of the runs that failed, if any did.
pub fn describe_failures<'a>(runs: impl Iterator<Item = &'a Run>) -> Option<String> {
    let (mut all, mut counts) = (0, BTreeMap::<Failure, usize>::new());
    for run in runs {
        all += 1;
        if let Some(failure) = run.failure() {
            *counts.entry(failure).or_default() += 1;
        }
    }
    let first = counts.keys().next()?;
    if all == 1 {
        return Some(match first {
            Failure::Signal(_) => format!("The command was {first}."),
            Failure::Status(_) => format!("The command {first}."),
        });
    }
    let mut kinds = Vec::new();
    for (failure, count) in counts.iter().take(KINDS) {
        kinds.push(format!("{count} {failure}"));
    }
    if let others @ 1.. = counts.values().skip(KINDS).sum::<usize>() {
        kinds.push(format!("{others} in other ways"));
    }
    let failed: usize = counts.values().sum();
    Some(format!("{failed} of these {all} runs failed: {}.", kinds.join(", ")))
}

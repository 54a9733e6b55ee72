//! What works on this machine, for this user.

use std::io;

use anyhow::Result;

use super::Verdict::{Fails, Limited, Works};
use super::trial::Trial;
use super::{ALLOW_PTRACE, Finding, Verdict};
use crate::count::Engine::{Inline, Uprobe};
use crate::sample::{self, Reach, Sampler, Subject};
use crate::sys::signals::Signals;
use crate::sys::spawn;
use crate::target::trace::Tracer;

/// Traces a child of ours. No process may be started after this, since it blocks every signal.
pub fn try_tracing() -> Result<io::Result<()>> {
    let child = spawn::suspended(c"/", &[], &[], None, Signals::take_over()?.inherited, None)?;
    Ok(Tracer::default().seize(child.pid, false))
}

fn judge(outcome: Result<()>, works: &str, (otherwise, fails): (Verdict, &str)) -> Finding {
    match outcome {
        Ok(()) => (Works, works.into()),
        Err(error) => (otherwise, format!("{fails}: {error:#}")),
    }
}

fn uprobes(trial: &Trial) -> Finding {
    let (verdict, mut text) = match trial.attach(Uprobe) {
        Ok(()) => judge(
            trial.exec(Uprobe).and_then(|()| trial.plugins(Uprobe)),
            "The uprobe engine counts calls, in a running program and in a launched one.",
            (Limited, "The uprobe engine counts a running program, but not a launched one"),
        ),
        Err(error) => (Limited, format!("The uprobe engine does not work: {error:#}")),
    };
    if verdict != Works && !nix::unistd::geteuid().is_root() {
        text += " To have it, run: sudo arcprof record --engine uprobe";
    }
    (verdict, text)
}

fn sampling(trial: &Trial) -> Finding {
    let sampler = match Sampler::open(1000, Subject::Child, Default::default()) {
        Ok(sampler) => sampler,
        Err(error) => {
            return (Fails, format!("No time can be sampled: {}", sample::explain(&error)));
        }
    };
    let (reach, why) = (sampler.reach, sampler.why_not_whole_cpus().unwrap_or_default());
    // The trial needs the memory that it has locked.
    drop(sampler);
    match (trial.sample(), reach) {
        (Err(error), _) => (Fails, format!("No time can be sampled: {error:#}")),
        (_, Reach::Everything) => {
            (Works, "Sampling sees user time, system time and short threads.".into())
        }
        (_, Reach::LongThreads) if nix::unistd::geteuid().is_root() => {
            (Limited, format!("Sampling misses threads shorter than a period: {why}"))
        }
        (_, Reach::LongThreads) => (
            Limited,
            "Sampling misses threads shorter than a period. To see them, run: sudo arcprof record"
                .into(),
        ),
        (_, Reach::UserTime) => (
            Limited,
            "Sampling misses system time and threads shorter than a period. For both, run: sudo \
             arcprof record. For system time alone: sudo sysctl kernel.perf_event_paranoid=1"
                .into(),
        ),
    }
}

pub fn try_features(trial: &Trial) -> Vec<Finding> {
    vec![
        judge(
            trial.launch(Inline),
            "The inline engine counts the calls of a launched program.",
            (Fails, "The inline engine can't count a launched program"),
        ),
        judge(
            trial.exec(Inline),
            "It follows that program through a fork and an exec.",
            (Limited, "It can't follow an exec"),
        ),
        judge(
            trial.plugins(Inline),
            "It tells apart plugins that have one address in turn.",
            (Limited, "It can't follow plugins"),
        ),
        judge(
            trial.attach(Inline),
            "It attaches to a running process.",
            (Limited, "It can't attach to a running process"),
        ),
        uprobes(trial),
        sampling(trial),
    ]
}

pub fn static_programs(tracing: &io::Result<()>) -> Finding {
    match tracing {
        Ok(()) => (Works, "ptrace is allowed, by which static programs are entered.".into()),
        Err(error) => {
            (Limited, format!("Static programs can't be entered: ptrace: {error}. {ALLOW_PTRACE}"))
        }
    }
}

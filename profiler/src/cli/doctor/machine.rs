//! What works on this machine, for this user.

use std::io;

use anyhow::{Result, anyhow};

use super::Verdict::{Fails, Limited, Works};
use super::trial::Trial;
use super::{ALLOW_PTRACE, Finding, Verdict};
use crate::count::Engine::{Inline, Uprobe};
use crate::sample::{self, Sampler, Subject, Visibility};
use crate::sys::signals::Signals;
use crate::sys::spawn;
use crate::target::trace::Tracer;

/// Traces a child of ours, and returns the kernel's refusal if there is one. No process may be started
/// after this, since it blocks every signal.
pub fn tracing_refusal() -> Result<Option<io::Error>> {
    let child = spawn::suspended(c"/", &[], &[], None, Signals::take_over()?.inherited, None)?;
    Ok(Tracer::default().seize(child.pid, false).err())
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
        text = format!(
            "{}. To have it, run: sudo arcprof record --engine uprobe",
            text.trim_end_matches('.')
        );
    }
    (verdict, text)
}

/// What perf sees, or why it is of no use.
fn perf(trial: &Trial) -> Result<Finding> {
    let sampler = Sampler::open(1000, Subject::Child, Default::default());
    let sampler = sampler.map_err(|error| anyhow!(sample::explain(&error)))?;
    let (visibility, why) = (sampler.visibility, sampler.why_not_whole_cpus().unwrap_or_default());
    // The trial needs the memory that it has locked.
    drop(sampler);
    trial.sample("perf")?;
    Ok(match visibility {
        Visibility::Everything => {
            (Works, "Sampling sees user time, system time and short threads.".into())
        }
        Visibility::LongThreads if nix::unistd::geteuid().is_root() => {
            (Limited, format!("Sampling misses threads shorter than a period: {why}"))
        }
        Visibility::LongThreads => (
            Limited,
            "Sampling misses threads shorter than a period. To see them, run: sudo arcprof record"
                .into(),
        ),
        Visibility::UserTime => (
            Limited,
            "Sampling misses system time and threads shorter than a period. For both, run: sudo \
             arcprof record. For system time alone: sudo sysctl kernel.perf_event_paranoid=1"
                .into(),
        ),
    })
}

/// A launch has its time if either sampler works.
fn sampling(trial: &Trial) -> [Finding; 2] {
    let (perf, timers) = (perf(trial), trial.sample("timer"));
    let otherwise = if perf.is_err() && timers.is_err() { Fails } else { Limited };
    let works = match perf {
        Ok(_) => "Timers can sample a launched program too, with --sampler timer.",
        Err(_) => {
            "Timers sample a launched program in its place, with system time and short threads."
        }
    };
    let refused = |error| {
        (otherwise, format!("perf can't sample, so a running process has no time: {error:#}"))
    };
    [perf.unwrap_or_else(refused), judge(timers, works, (otherwise, "Timers can't sample"))]
}

pub fn try_features(trial: &Trial) -> Vec<Finding> {
    let mut findings = vec![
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
    ];
    findings.extend(sampling(trial));
    findings
}

pub fn static_programs(refusal: Option<&io::Error>) -> Finding {
    match refusal {
        None => (Works, "ptrace is allowed, by which static programs are entered.".into()),
        Some(error) => {
            (Limited, format!("Static programs can't be entered: ptrace: {error}. {ALLOW_PTRACE}"))
        }
    }
}

//! Benchmarks. Each compares commands that run in turn, on one machine at one time.

mod always;
mod attach;
mod bolt;
mod builds;
mod costs;
mod daemon;
mod gprof;
mod instructions;
mod live;
mod loads;
mod pace;
mod peers;
mod record;
mod scale;
mod servers;
mod timers;
mod views;
mod when;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use arcprof_testkit::Folder;
use clap::ValueEnum;
use xshell::Shell;

use crate::system;

#[derive(Clone, Copy, ValueEnum)]
enum Topic {
    Always,
    Attach,
    Bolt,
    Costs,
    Daemon,
    Gprof,
    Instructions,
    Live,
    Pace,
    Peers,
    Record,
    Scale,
    Timers,
    Views,
    When,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// How often each command runs
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// In place of the topics, compare the cost of recording with that of this other build of arcprof
    #[arg(long, value_name = "PATH", conflicts_with = "topics")]
    against: Option<PathBuf>,
    /// What to measure [default: everything]
    topics: Vec<Topic>,
}

/// The best and the median seconds of each command, which run in turn.
pub fn timings<const N: usize>(
    folder: &Folder,
    rounds: u32,
    commands: [String; N],
) -> [[f64; 2]; N] {
    let mut times = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (times, command) in times.iter_mut().zip(&commands) {
            let began = Instant::now();
            folder.run(command);
            times.push(began.elapsed().as_secs_f64());
        }
    }
    times.map(|times| [times.iter().copied().fold(f64::INFINITY, f64::min), middle(times)])
}

/// The median of these, or the higher of the two in the middle.
fn middle(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// On a shared core, the best time is partly luck.
pub fn median<const N: usize>(folder: &Folder, rounds: u32, commands: [String; N]) -> [f64; N] {
    timings(folder, rounds, commands).map(|[_, median]| median)
}

/// The CPU time of the first command over the second's. They run at once on one core, and so share its noise.
fn side_by_side(folder: &Folder, ours: &str, theirs: &str) -> f64 {
    let timed = |name, command| {
        format!(
            "taskset -c 0 bash -c 'TIMEFORMAT=\"%3U %3S\"; time {{ {command}; }} >/dev/null 2>&1' 2>{name}"
        )
    };
    let seconds = |name| -> f64 {
        let text = std::fs::read_to_string(folder.path(name)).unwrap_or_default();
        text.split_whitespace().filter_map(|word| word.parse::<f64>().ok()).sum()
    };
    folder.run(&format!("{} & {} && wait $!", timed("ours", ours), timed("theirs", theirs)));
    seconds("ours") / seconds("theirs")
}

pub fn run(shell: &Shell, Arguments { rounds, against, topics }: &Arguments) -> Result<()> {
    if let Some(other) = against {
        let other =
            other.canonicalize().with_context(|| format!("cannot find {}", other.display()))?;
        return builds::run(&system::folder_with_arcprof(shell)?, *rounds, &other);
    }
    let topics = if topics.is_empty() { Topic::value_variants() } else { topics };
    system::install(shell, &[("time", "/usr/bin/time")])?;
    for topic in topics {
        let folder = &system::folder_with_arcprof(shell)?;
        match topic {
            Topic::Always => {
                system::install(shell, &[&servers::TOOLS[..], &[("linux-perf", "perf")]].concat())?;
                always::run(folder, *rounds)?
            }
            Topic::Attach => attach::run(folder, *rounds)?,
            Topic::Bolt => bolt::run(folder, *rounds)?,
            Topic::Costs => costs::run(folder, *rounds)?,
            Topic::Pace => pace::run(folder, *rounds)?,
            Topic::Peers => peers::run(folder, *rounds)?,
            Topic::Daemon => daemon::run(folder, *rounds)?,
            Topic::Gprof => gprof::run(folder, *rounds)?,
            Topic::Instructions => {
                system::install(shell, &[("valgrind", "valgrind")])?;
                instructions::run(folder, *rounds)?
            }
            Topic::Live => {
                system::install(
                    shell,
                    &[&servers::TOOLS[..], &[("bpftrace", "bpftrace")]].concat(),
                )?;
                live::run(folder, *rounds)?
            }
            Topic::Record => record::run(folder, *rounds)?,
            Topic::Scale => {
                system::install(shell, &[("clang-19", "clang-19")])?;
                scale::run(folder, *rounds)
            }
            Topic::Timers => timers::run(folder, *rounds),
            Topic::When => {
                system::install(shell, &when::TOOLS)?;
                when::run(folder, *rounds)?
            }
            Topic::Views => views::run(folder, *rounds)?,
        }
    }
    Ok(())
}

//! Benchmarks. Each compares commands that run in turn, on one machine at one time.

mod attach;
mod costs;
mod daemon;
mod gprof;
mod loads;
mod pace;
mod peers;
mod record;
mod views;
mod when;

use std::time::Instant;

use anyhow::Result;
use arcprof_testkit::Folder;
use clap::ValueEnum;
use xshell::Shell;

use crate::system;

#[derive(Clone, Copy, ValueEnum)]
enum Topic {
    Attach,
    Costs,
    Daemon,
    Gprof,
    Pace,
    Peers,
    Record,
    Views,
    When,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// How often each command runs
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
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

pub fn run(shell: &Shell, Arguments { rounds, topics }: &Arguments) -> Result<()> {
    let topics = if topics.is_empty() { Topic::value_variants() } else { topics };
    system::install(shell, &[("time", "/usr/bin/time")])?;
    for topic in topics {
        let folder = &system::folder_with_arcprof(shell)?;
        match topic {
            Topic::Attach => attach::run(folder, *rounds)?,
            Topic::Costs => costs::run(folder, *rounds)?,
            Topic::Pace => pace::run(folder, *rounds)?,
            Topic::Peers => peers::run(folder, *rounds)?,
            Topic::Daemon => daemon::run(folder, *rounds)?,
            Topic::Gprof => gprof::run(folder, *rounds)?,
            Topic::Record => record::run(folder, *rounds)?,
            Topic::When => {
                system::install(shell, &when::TOOLS)?;
                when::run(folder, *rounds)?
            }
            Topic::Views => views::run(folder, *rounds)?,
        }
    }
    Ok(())
}

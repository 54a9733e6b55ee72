//! Benchmarks. Each compares commands that run in turn, on one machine at one time.

mod attach;
mod costs;
mod daemon;
mod gprof;
mod loads;
mod peers;
mod record;
mod views;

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
    Peers,
    Record,
    Views,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// How often each command runs. The best time counts
    #[arg(long, default_value_t = 5)]
    rounds: u32,
    /// What to measure [default: everything]
    topics: Vec<Topic>,
}

/// The best seconds of each command, which run in turn.
pub fn best<const N: usize>(folder: &Folder, rounds: u32, commands: [String; N]) -> [f64; N] {
    let mut best = [f64::INFINITY; N];
    for _ in 0..rounds {
        for (best, command) in best.iter_mut().zip(&commands) {
            let began = Instant::now();
            folder.run(command);
            *best = best.min(began.elapsed().as_secs_f64());
        }
    }
    best
}

pub fn run(shell: &Shell, Arguments { rounds, topics }: &Arguments) -> Result<()> {
    let topics = if topics.is_empty() { Topic::value_variants() } else { topics };
    system::install(shell, &[("time", "/usr/bin/time")])?;
    for topic in topics {
        let folder = &system::folder_with_arcprof(shell)?;
        match topic {
            Topic::Attach => attach::run(folder, *rounds)?,
            Topic::Costs => costs::run(folder, *rounds)?,
            Topic::Peers => peers::run(folder, *rounds)?,
            Topic::Daemon => daemon::run(folder, *rounds)?,
            Topic::Gprof => gprof::run(folder, *rounds)?,
            Topic::Record => record::run(folder, *rounds)?,
            Topic::Views => views::run(folder, *rounds)?,
        }
    }
    Ok(())
}

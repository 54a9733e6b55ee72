//! Where a recording's samples come from.

use anyhow::{Result, bail};

use super::Options;
use crate::count::Engine;
use crate::replay::Cause;
use crate::sample::{self, Event, Losses, Sampler, Subject, Timers};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum SamplerChoice {
    /// perf where that is allowed, and otherwise timers
    #[default]
    Auto,
    /// The kernel's perf events, which put nothing into the program
    Perf,
    /// A CPU-time timer in each thread of a launched program, which needs no right at all
    Timer,
}

pub enum Source {
    Perf(Sampler),
    Timers(Timers),
    /// With the reason.
    None(Cause),
}

impl Source {
    /// Fails only if the options leave nothing to record without samples, or demand a source that can't be had.
    pub fn open(options: &Options, subject: Subject) -> Result<Source> {
        if options.sampler == SamplerChoice::Timer {
            return Ok(Source::Timers(Timers::open(options.frequency)?));
        }
        let why = match Sampler::open(options.frequency, subject, options.extras()) {
            Ok(sampler) => return Ok(Source::Perf(sampler)),
            Err(error) => sample::explain(&error),
        };
        if let Some(option) = options.needing_perf() {
            match subject {
                Subject::Child => {
                    bail!("{why}\n  {option} needs perf. Leave it out, and timers will sample.")
                }
                Subject::Running | Subject::RunningElsewhere => bail!("{why}"),
            }
        }
        let why = match subject {
            Subject::Child => match Timers::open(options.frequency) {
                Ok(timers) => return Ok(Source::Timers(timers)),
                Err(error) => format!("{error:#}, and {why}"),
            },
            Subject::Running | Subject::RunningElsewhere => why,
        };
        if options.engine == Engine::None && !options.waits {
            bail!("{why}\n  The inline engine counts calls without it.");
        }
        Ok(Source::None(Cause(why)))
    }

    /// As a profile has it.
    pub fn name(&self) -> &'static str {
        match self {
            Source::Perf(_) => "perf",
            Source::Timers(_) => "timer",
            Source::None(_) => "",
        }
    }

    pub fn perf(&mut self) -> Option<&mut Sampler> {
        match self {
            Source::Perf(sampler) => Some(sampler),
            Source::Timers(_) | Source::None(_) => None,
        }
    }

    /// The rate that it samples at, if this one was asked for.
    pub fn frequency(&self, asked: u32) -> u32 {
        match self {
            Source::Perf(_) => asked,
            Source::Timers(timers) => timers.frequency,
            Source::None(_) => 0,
        }
    }

    pub fn period_ns(&self) -> u64 {
        match self {
            Source::Perf(sampler) => sampler.period_ns,
            Source::Timers(timers) => timers.period_ns(),
            Source::None(_) => 0,
        }
    }

    pub fn take(&self) -> Vec<Event> {
        match self {
            Source::Perf(sampler) => sampler.take(),
            Source::Timers(timers) => timers.take(),
            Source::None(_) => Vec::new(),
        }
    }

    pub fn losses(&self) -> Losses {
        match self {
            Source::Perf(sampler) => sampler.losses(),
            Source::Timers(timers) => timers.losses(),
            Source::None(_) => Losses::default(),
        }
    }
}

//! One recording's life, from a command or some running processes to a profile.

mod advice;
mod amounts;
mod attach;
mod cpu;
mod crosscheck;
mod draft;
mod fileless;
mod gmon_modules;
mod launch;
mod machine;
mod naming;
mod notes;
mod only_callers;
mod recorder;
mod regions;
mod repeatable;
mod running;
mod schedule;
mod source;
mod span;
mod stragglers;
mod tally;
mod timed;
mod twice;
mod unmeasured;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
pub use attach::{Attachment, Targets};
pub use cpu::online as online_cpus;
pub use draft::Draft;
pub use gmon_modules::GmonModules;
pub use launch::Launch;
pub use machine::{Awaited, Census, Machine, Programs};
pub use source::SamplerChoice;
pub use span::Span;
pub use tally::{BUCKETS_NS, Owner, Tallies, Tally};

use crate::count::Engine;
use crate::instrument::stubs::Plans;
use crate::instrument::{FunctionFilter, RegionFunctions, Selector, TimedFunctions};
use crate::replay::Scope;
use crate::sample::Extras;
use crate::symbolize::demangle;
use crate::target::files::Code;

/// How long a recording may go without looking at what it has heard.
pub const TICK: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Options {
    pub frequency: u32,
    pub sampler: SamplerChoice,
    pub engine: Engine,
    /// The patterns of `--count`.
    pub chosen: Vec<String>,
    /// The patterns of `--count-in`.
    pub modules: Vec<String>,
    /// `--patch-code` was given.
    pub patches_code: bool,
    pub waits: bool,
    pub timed: Arc<TimedFunctions>,
    pub kernel_stacks: bool,
    pub copying: Copying,
}

/// The options for which a launched program's functions are copied whole.
#[derive(Clone, Default)]
pub struct Copying {
    pub counts_instructions: bool,
    pub regions: Arc<RegionFunctions>,
    /// `--random-addresses` was given.
    pub keeps_addresses_random: bool,
}

impl Copying {
    /// For the patterns of `--region`.
    pub fn regions(patterns: &[String]) -> Arc<RegionFunctions> {
        Arc::new(RegionFunctions::new(patterns, demangle))
    }
}

/// Which calls the user wants counted and timed, and by what.
#[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Choices {
    pub engine: Engine,
    /// The patterns of `--count-in`, `--count` and `--latency`.
    pub modules: Vec<String>,
    pub chosen: Vec<String>,
    pub latency: Vec<String>,
}

impl Options {
    /// Fails if the choices do not go together.
    pub fn new(frequency: u32, choices: Choices) -> Result<Options> {
        let Choices { engine, modules, chosen, latency } = choices;
        ensure!(
            latency.is_empty() || engine != Engine::None,
            "--latency counts the calls that it times, so it can't go with --engine none\n  Leave out one of the two."
        );
        ensure!(
            chosen.is_empty() || engine != Engine::None,
            "--count can't go with --engine none\n  Leave out one of the two."
        );
        ensure!(
            chosen.is_empty() || modules.is_empty(),
            "--count counts only some functions, so it can't go with --count-in\n  Leave out one of the two."
        );
        ensure!(
            modules.is_empty() || matches!(engine, Engine::Auto | Engine::Inline),
            "--count-in and --count-all need the inline engine\n  Leave out --engine {}.",
            engine.name()
        );
        Ok(Options {
            frequency,
            sampler: SamplerChoice::Auto,
            engine,
            chosen,
            modules,
            patches_code: false,
            waits: false,
            timed: Options::timed(&latency),
            kernel_stacks: false,
            copying: Copying::default(),
        })
    }

    /// Whether a launched program's own code may change. It does only if the user has asked for that.
    pub fn has_stubs(&self) -> bool {
        self.patches_code || !self.modules.is_empty() || !self.timed.patterns.is_empty()
    }

    fn extras(&self) -> Extras {
        Extras { waits: self.waits, kernel_stacks: self.kernel_stacks }
    }

    /// One of them that is of no use without perf.
    pub fn needing_perf(&self) -> Option<&'static str> {
        let options = [
            (self.sampler == SamplerChoice::Perf, "--sampler perf"),
            (!self.chosen.is_empty() && self.engine == Engine::Uprobe, "--count"),
            (self.engine == Engine::Uprobe, "--engine uprobe"),
            (self.kernel_stacks, "--kernel-stacks"),
        ];
        options.into_iter().find_map(|(is_given, name)| is_given.then_some(name))
    }

    /// For the patterns of `--latency`.
    pub fn timed(patterns: &[String]) -> Arc<TimedFunctions> {
        Arc::new(TimedFunctions::new(patterns, demangle))
    }

    /// `program` are the files that are known at the start.
    fn filter<'a>(&self, program: impl Iterator<Item = &'a Code>, scope: Scope) -> FunctionFilter {
        let by_stubs = scope == Scope::Launched && self.engine != Engine::Uprobe;
        let mut filter = if self.chosen.is_empty() {
            let timed = if by_stubs { Arc::clone(&self.timed) } else { Arc::default() };
            let mut plans = Plans::new(&self.modules, timed);
            plans.counts_instructions = self.copying.counts_instructions;
            plans.regions = Arc::clone(&self.copying.regions);
            FunctionFilter::with(plans)
        } else {
            FunctionFilter::at(Selector::new(&self.chosen, demangle), program)
        };
        filter.timed = Arc::clone(&self.timed);
        if scope != Scope::Launched && matches!(self.engine, Engine::Auto | Engine::Inline) {
            return filter.by_live_stubs(Plans::new(&self.modules, Arc::clone(&self.timed)));
        }
        filter
    }
}

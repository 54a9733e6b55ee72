//! One recording's life, from a command or some running processes to a profile.

mod attach;
mod cpu;
mod crosscheck;
mod draft;
mod launch;
mod machine;
mod naming;
mod notes;
mod recorder;
mod running;
mod schedule;
mod span;
mod stragglers;

use std::time::Duration;

pub use attach::{Attachment, Targets};
pub use draft::Draft;
pub use launch::Launch;
pub use machine::Machine;
pub use span::Span;

use crate::count::Engine;
use crate::instrument::FunctionFilter;
use crate::instrument::stubs::Plans;
use crate::profile::Choice;
use crate::symbolize::demangle;
use crate::target::files::Code;

/// How long a recording may go without looking at what it has heard.
pub const TICK: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Options {
    pub frequency: u32,
    pub engine: Engine,
    /// The patterns of `--count`.
    pub chosen: Vec<String>,
    /// Those of `--count-in`.
    pub modules: Vec<String>,
    pub waits: bool,
}

impl Options {
    fn needs_perf(&self) -> bool {
        self.waits || matches!(self.engine, Engine::Uprobe | Engine::None)
    }

    /// `program` are the files that are known at the start.
    fn filter<'a>(&self, program: impl Iterator<Item = &'a Code>) -> FunctionFilter {
        if self.chosen.is_empty() {
            return FunctionFilter::with(Plans::new(&self.modules));
        }
        let choice = Choice::new(&self.chosen);
        FunctionFilter::at(move |symbol| choice.has(symbol, &demangle(symbol)), program)
    }
}

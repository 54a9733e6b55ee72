//! One recording's life, from a command or some running processes to a profile.

mod attach;
mod cpu;
mod draft;
mod launch;
mod life;
mod measurements;
mod notes;
mod session;
mod span;
mod stragglers;
mod timeline;
mod unwind;

use std::time::{Duration, SystemTime};

pub use attach::{Attachment, Targets};
pub use draft::Draft;
pub use launch::Launch;
use measurements::Measurements;
pub use session::AttachSession;
pub use span::Span;
pub use timeline::Scope;

use crate::count::{Engine, FunctionFilter};
use crate::profile::{Choice, Run};
use crate::sample::Sampler;
use crate::symbolize::demangle;
use crate::sys;

/// How long a recording may go without looking at what it has heard.
pub const TICK: Duration = Duration::from_millis(50);
/// How long after its timestamp a record may reach its ring.
const SLACK_NS: u64 = 5_000_000;

#[derive(Clone)]
pub struct Options {
    pub frequency: u32,
    pub engine: Engine,
    /// The patterns of `--count`.
    pub chosen: Vec<String>,
}

fn unix_ns() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO).as_nanos() as u64
}

impl Options {
    fn filter(&self) -> FunctionFilter {
        if self.chosen.is_empty() {
            return FunctionFilter::default();
        }
        let choice = Choice::new(&self.chosen);
        FunctionFilter::at(move |symbol| choice.has(symbol, &demangle(symbol)))
    }

    /// What a recording knows when it begins.
    fn measurements(&self, command: Vec<String>, sampler: Option<&Sampler>) -> Measurements {
        let run = Run {
            command,
            host: sys::host_name(),
            started_unix_ns: unix_ns(),
            frequency: sampler.map_or(0, |_| self.frequency),
            chosen: self.chosen.clone(),
            ..Run::default()
        };
        Measurements::new(run, sampler.map_or(0, |sampler| sampler.period_ns))
    }
}

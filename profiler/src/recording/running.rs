//! What `record -p`, `top` and the daemon share: a recorder of processes that run by themselves.

use anyhow::{Context, Result, anyhow};

use super::Options;
use super::recorder::{Recorder, Subject};
use crate::count::{AttachedCounters, Promotion};
use crate::replay::{Cause, Note, Scope};
use crate::sample::{self, Sampler};
use crate::sys;
use crate::target::running::Running;

impl Recorder<AttachedCounters> {
    pub fn open(subject: Subject, options: &Options, sampled: sample::Subject) -> Result<Self> {
        sample::check_frequency(options.frequency)?;
        sys::raise_descriptor_limit()?;
        let is_machine = subject.scope == Scope::Machine;
        let promotion = if is_machine { Promotion::WhenBusy } else { Promotion::AtOnce };
        // Both mostly wait for the kernel.
        let (counters, mut sampler) = std::thread::scope(|scope| {
            let counters = scope.spawn(|| {
                AttachedCounters::new(options.engine, &subject.filter, promotion, &subject.files)
            });
            let sampler = Sampler::open(options.frequency, sampled, options.extras())
                .map_err(|error| Cause(sample::explain(&error)));
            (counters.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), sampler)
        });
        match &mut sampler {
            Ok(sampler) if is_machine && let Some(why) = sampler.why_not_whole_cpus() => {
                let needs = "The daemon needs Linux 5.10, and a root that may use eBPF and perf.";
                return Err(anyhow!("{why}\n  {needs}")).context("cannot sample whole CPUs");
            }
            Ok(sampler) => sampler.start_reader()?,
            Err(Cause(why)) if is_machine || options.needs_perf() => {
                return Err(anyhow!("{why}")).context("cannot sample");
            }
            Err(_) => {}
        }
        Ok(Recorder::new(subject, options, counters?, sampler))
    }

    /// Begins to count and sample in a process. Returns what the user should know at once.
    pub fn add(&mut self, pid: u32) -> Result<Option<Note>> {
        // perf comes first, so that it reports whatever is mapped after our look.
        self.follow(pid)?;
        let note = self.counters.adopt(&Running::find(pid, &self.files)?, true)?;
        self.read_command(pid);
        self.clocks.open(pid);
        Ok(note)
    }

    /// Stops counting, and leaves the processes as they were.
    pub fn release(&mut self) {
        self.stopped = sys::now();
        self.replay(self.stopped, self.stopped);
        self.counters.release();
    }
}

//! What `record -p`, `top` and the daemon share: a recorder of processes that run by themselves.

use anyhow::{Context, Result, anyhow};

use super::Options;
use super::recorder::{Recorder, Subject};
use super::source::Source;
use crate::count::{AttachedCounters, Promotion};
use crate::replay::{Note, Scope};
use crate::sample;
use crate::sys;
use crate::target::running::Running;

impl Recorder<AttachedCounters> {
    pub fn open(subject: Subject, options: &Options, sampled: sample::Subject) -> Result<Self> {
        sample::check_frequency(options.frequency)?;
        sys::raise_descriptor_limit()?;
        let is_machine = subject.scope == Scope::Machine;
        let promotion = if is_machine { Promotion::WhenBusy } else { Promotion::AtOnce };
        // Both mostly wait for the kernel.
        let (counters, source) = std::thread::scope(|scope| {
            let counters = scope.spawn(|| {
                AttachedCounters::new(options.engine, &subject.filter, promotion, &subject.files)
            });
            let source = Source::open(options, sampled);
            (counters.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), source)
        });
        let mut source = source.context("cannot sample")?;
        if let Some(sampler) = source.perf() {
            if is_machine && let Some(why) = sampler.why_not_whole_cpus() {
                let needs = "The daemon needs Linux 5.10, and a root that may use eBPF and perf.";
                return Err(anyhow!("{why}\n  {needs}")).context("cannot sample whole CPUs");
            }
            sampler.start_reader()?;
        }
        Ok(Recorder::new(subject, options, counters?, source))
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

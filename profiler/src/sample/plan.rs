//! Which perf events a sampler needs.

use perf_event::events::Software;
use perf_event::{Builder, Clock, SampleFlag};

use super::event::REGISTER_MASK;

const PAGE: usize = 4096;
/// A ring of samples is smaller than this only for want of memory.
pub const SMALL_RING: usize = 16 << 10;
/// It holds about 16 samples.
pub const SMALLEST_RING: usize = 8 << 10;
/// A ring of samples holds at least this long a time.
const RING_NS: u64 = 64_000_000;

/// Whom a sampler is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    /// The next child of this thread. It inherits events that are switched off here, and its exec
    /// switches its copies on.
    Child,
    /// Processes that run already. With [`Visibility::Everything`], the records tell of all others too.
    Running,
    /// The same, where eBPF could not tell their pids.
    RunningElsewhere,
}

/// What the samples can see.
#[derive(Clone, Copy, PartialEq)]
pub enum Visibility {
    /// Each CPU has a clock, and an eBPF program keeps the samples of our processes.
    Everything,
    /// Each thread has a clock, which misses a thread that is shorter than a period.
    LongThreads,
    /// The same, without system time.
    UserTime,
}

pub fn builder(event: Software) -> Builder<'static> {
    let mut builder = Builder::new(event);
    builder
        .sample(SampleFlag::TID | SampleFlag::TIME)
        .sample_id_all(true)
        .clockid(Clock::MONOTONIC);
    builder
}

/// What is measured only on request.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    /// Time off the CPU.
    pub waits: bool,
    /// The kernel's own frames, in each sample that is taken there.
    pub kernel_stacks: bool,
}

/// How the events are made.
#[derive(Clone, Copy)]
pub struct Plan {
    pub subject: Subject,
    pub visibility: Visibility,
    pub period_ns: u64,
    pub ring_bytes: usize,
    pub extras: Extras,
}

impl Plan {
    pub fn new(subject: Subject, visibility: Visibility, period_ns: u64) -> Plan {
        Plan {
            subject,
            visibility,
            period_ns,
            ring_bytes: SMALLEST_RING,
            extras: Extras::default(),
        }
    }

    pub fn is_for_whole_cpus(&self) -> bool {
        self.visibility == Visibility::Everything
    }

    fn scoped(&self, event: Software, whole_cpus: bool) -> Builder<'static> {
        let (mut builder, is_child) = (builder(event), self.subject == Subject::Child);
        if whole_cpus {
            builder.any_pid();
        } else {
            builder.inherit(is_child).enable_on_exec(is_child);
        }
        builder
    }

    /// How much of the stack a sample has. It takes that much of the ring, however little the stack holds.
    fn stack_bytes(&self) -> u32 {
        /// The size of a record has 16 bits.
        const MOST: u64 = u16::MAX as u64;
        let ring_bytes = self.ring_bytes as u64;
        let (least, room) = ((ring_bytes / 32).min(1 << 10), ring_bytes * self.period_ns / RING_NS);
        // A copy is larger than half of that only if the ring then holds twice as long a time.
        room.clamp(least, 32 << 10).max((room / 2).min(MOST)) as u32 & !7
    }

    pub fn samples(&self) -> Builder<'static> {
        let mut builder = self.scoped(Software::CPU_CLOCK, self.is_for_whole_cpus());
        (builder.sample(SampleFlag::CALLCHAIN | SampleFlag::REGS_USER | SampleFlag::STACK_USER))
            .sample_period(self.period_ns)
            .sample_regs_user(REGISTER_MASK)
            .sample_stack_user(self.stack_bytes())
            .context_switch(self.extras.waits && !self.is_for_whole_cpus())
            .exclude_idle(self.is_for_whole_cpus())
            .exclude_callchain_kernel(!self.extras.kernel_stacks)
            .exclude_kernel(self.visibility == Visibility::UserTime);
        builder
    }

    pub fn records(&self) -> Builder<'static> {
        let whole_cpus = self.is_for_whole_cpus() && self.subject != Subject::Child;
        let mut builder = self.scoped(Software::DUMMY, whole_cpus);
        builder.mmap(true).mmap2(true).comm(true).comm_exec(true).task(true).enabled(whole_cpus);
        builder
    }

    /// Reports a launched thread's time on one CPU when it ends. It writes from whichever CPU that
    /// is, which is safe only in a ring of its own.
    pub fn times(&self) -> Option<Builder<'static>> {
        let mut builder = self.scoped(Software::TASK_CLOCK, false);
        builder.inherit_stat(true);
        (self.subject == Subject::Child).then_some(builder)
    }

    pub fn record_bytes(&self) -> usize {
        let share = if self.is_for_whole_cpus() && self.subject != Subject::Child { 4 } else { 16 };
        (self.ring_bytes / share).max(SMALL_RING).min(self.ring_bytes / 2)
    }

    /// What the rings of one CPU take. Each has a page more than it holds.
    pub fn locked_bytes(&self) -> usize {
        let others = 1 + usize::from(self.subject == Subject::Child);
        self.ring_bytes + PAGE + others * (self.record_bytes() + PAGE)
    }

    /// Counts an event of a launched program, and needs no ring.
    pub fn counter(&self, event: Software) -> Builder<'static> {
        self.scoped(event, false)
    }
}

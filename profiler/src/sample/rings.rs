//! The perf events, and the rings that they write to.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsRawFd, RawFd};

use anyhow::Result;
use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter, ReadFormat, SampleFlag};

use super::Inbox;
use super::event::{Event, Happening, REGISTER_MASK};
use super::filter::Filter;
use crate::sys::perf;

const SMALLEST_RING: usize = 16 << 10;
/// A ring of samples holds at least this long a time.
const RING_NS: u64 = 64_000_000;

/// Whom a sampler is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    /// The next child of this thread. It inherits events that are switched off here, and its exec
    /// switches its copies on.
    Child,
    /// Processes that run already. With [`Reach::Everything`], the records tell of all others too.
    Running,
    /// The same, where eBPF could not tell their pids.
    RunningElsewhere,
}

/// What the samples can see.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// Each CPU has a clock, and an eBPF program keeps the samples of our processes.
    Everything,
    /// Each thread has a clock, which misses a thread that is shorter than a period.
    LongThreads,
    /// The same, without system time.
    UserTime,
}

struct Ring {
    ring: perf_event::Sampler,
    /// As far as the ring has been able to say.
    lost: u64,
}

pub(super) struct Rings {
    pub reach: Reach,
    plan: Plan,
    /// The events of running threads, which write to the rings of their CPUs.
    guests: Vec<Counter>,
    samples: Vec<Ring>,
    /// Apart from the samples, so that a burst of those can't push out a mapping.
    records: Vec<Ring>,
    /// If a child inherited all our events, the kernel would swap its copies with ours to save
    /// time on a context switch, and thread times would be mixed up. This one is not inherited.
    _own_event: Counter,
    filter: Option<Filter>,
}

fn builder(event: Software) -> Builder<'static> {
    let mut builder = Builder::new(event);
    builder
        .sample(SampleFlag::TID | SampleFlag::TIME)
        .sample_id_all(true)
        .clockid(Clock::MONOTONIC);
    builder
}

/// How the events are made.
struct Plan {
    subject: Subject,
    reach: Reach,
    cpus: Vec<u32>,
    period_ns: u64,
    ring_bytes: usize,
}

impl Plan {
    fn is_for_whole_cpus(&self) -> bool {
        self.reach == Reach::Everything
    }

    fn scoped(&self, event: Software, whole_cpus: bool) -> Builder<'static> {
        let (mut builder, is_child) = (builder(event), self.subject == Subject::Child);
        match whole_cpus {
            true => builder.any_pid(),
            false => builder.inherit(is_child).enable_on_exec(is_child),
        };
        builder
    }

    fn samples(&self) -> Builder<'static> {
        let mut builder = self.scoped(Software::CPU_CLOCK, self.is_for_whole_cpus());
        let stack_bytes =
            (self.ring_bytes as u64 * self.period_ns / RING_NS).clamp(1 << 10, 32 << 10);
        (builder.sample(SampleFlag::CALLCHAIN | SampleFlag::REGS_USER | SampleFlag::STACK_USER))
            .sample_period(self.period_ns)
            .sample_regs_user(REGISTER_MASK)
            .sample_stack_user(stack_bytes as u32 & !7)
            .exclude_idle(self.is_for_whole_cpus())
            .exclude_callchain_kernel(true)
            .exclude_kernel(self.reach == Reach::UserTime);
        builder
    }

    fn records(&self) -> Builder<'static> {
        let whole_cpus = self.is_for_whole_cpus() && self.subject != Subject::Child;
        let mut builder = self.scoped(Software::DUMMY, whole_cpus);
        builder.mmap(true).mmap2(true).comm(true).comm_exec(true).task(true).enabled(whole_cpus);
        builder
    }

    fn open(self) -> io::Result<Rings> {
        let on_every_cpu = |builder: &Builder, bytes| -> io::Result<Vec<_>> {
            let open = |&cpu| Ring::open(builder.clone().one_cpu(cpu as usize).clone(), bytes);
            self.cpus.iter().map(open).collect()
        };
        let is_child = self.subject == Subject::Child;
        let share = if self.is_for_whole_cpus() && !is_child { 4 } else { 16 };
        let record_bytes = (self.ring_bytes / share).max(SMALLEST_RING);
        let samples = on_every_cpu(&self.samples(), self.ring_bytes)?;
        let mut records = on_every_cpu(&self.records(), record_bytes)?;
        if is_child {
            // These report an ending thread's time on each CPU. They write from whichever CPU it
            // ends on, which is safe only in a ring of their own.
            let mut times = self.scoped(Software::TASK_CLOCK, false);
            records.extend(on_every_cpu(times.inherit_stat(true), record_bytes)?);
        }
        let _own_event = builder(Software::DUMMY).build()?;
        let (reach, guests) = (self.reach, Vec::new());
        Ok(Rings { reach, plan: self, guests, samples, records, _own_event, filter: None })
    }
}

impl Ring {
    fn open(mut builder: Builder, bytes: usize) -> io::Result<Ring> {
        builder.wakeup_watermark(bytes / 4);
        // Linux 6.0 can tell of losses that no later record has reported yet.
        let event =
            (builder.clone().read_format(ReadFormat::LOST).build()).or_else(|_| builder.build())?;
        let ring = event.sampled(bytes).map_err(|_| io::Error::from_raw_os_error(libc::ENOMEM))?;
        Ok(Ring { ring, lost: 0 })
    }

    fn drain(&mut self, inbox: &mut Inbox) {
        while let Some(raw) = self.ring.next_record() {
            match raw.parse_record() {
                Ok(Record::Lost(lost)) => self.lost += lost.lost,
                Ok(Record::Throttle(_)) => inbox.throttles += 1,
                Ok(parsed) => {
                    Event::new(&raw, parsed).into_iter().for_each(|event| inbox.add(event))
                }
                Err(_) => match Event::exiting(&raw) {
                    Some(event) => inbox.add(event),
                    None => self.lost += 1,
                },
            }
        }
    }

    fn lost(&mut self) -> u64 {
        self.ring.read_full().ok().and_then(|counter| counter.lost()).unwrap_or(0).max(self.lost)
    }
}

impl Rings {
    /// Opens the events that see most, with the largest rings that may be locked in memory.
    pub fn open(period_ns: u64, subject: Subject) -> io::Result<Rings> {
        let cpus = aya::util::online_cpus().map_err(|(_, error)| error)?;
        let open = |reach| {
            let mut bytes = ((64 << 20) / cpus.len().next_power_of_two()).clamp(512 << 10, 4 << 20);
            loop {
                match (Plan { subject, reach, cpus: cpus.clone(), period_ns, ring_bytes: bytes })
                    .open()
                {
                    Err(error)
                        if error.kind() == io::ErrorKind::OutOfMemory && bytes > SMALLEST_RING =>
                    {
                        bytes /= 2;
                    }
                    result => return result,
                }
            }
        };
        let filter = (subject != Subject::RunningElsewhere).then(Filter::load);
        let filtered = filter.and_then(Result::ok).and_then(|filter| {
            let mut rings = open(Reach::Everything).ok()?;
            for samples in &mut rings.samples {
                samples.ring.set_bpf(filter.program()).ok()?;
            }
            Some(Rings { filter: Some(filter), ..rings })
        });
        filtered.map_or_else(|| open(Reach::LongThreads).or_else(|_| open(Reach::UserTime)), Ok)
    }

    pub fn follow(&mut self, pid: u32, inbox: &mut Inbox) -> Result<()> {
        if let Some(filter) = &mut self.filter {
            if filter.add(pid)? {
                self.samples.iter_mut().try_for_each(|samples| samples.ring.enable())?;
            }
        } else if self.plan.subject != Subject::Child {
            let mut done = HashSet::new();
            // Each round finds the threads that were started by one that had no events yet.
            for _ in 0..4 {
                let threads = procfs::process::Process::new(pid as i32)?.tasks()?;
                let threads: Vec<_> = threads.flatten().map(|thread| thread.tid as u32).collect();
                self.drain(inbox);
                let heirs =
                    inbox.events.iter().filter(|it| matches!(it.what, Happening::Born { .. }));
                done.extend(heirs.map(|event| event.tid));
                for tid in threads.into_iter().filter(|&tid| done.insert(tid)) {
                    match self.follow_thread(tid) {
                        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                        result => result?,
                    }
                }
            }
        }
        Ok(())
    }

    fn follow_thread(&mut self, tid: u32) -> io::Result<()> {
        for (mut builder, rings) in
            [(self.plan.records(), &self.records), (self.plan.samples(), &self.samples)]
        {
            builder.observe_pid(tid as i32).inherit(true).enabled(true);
            for (&cpu, Ring { ring, .. }) in self.plan.cpus.iter().zip(rings) {
                let event = builder.one_cpu(cpu as usize).build()?;
                perf::share_ring(&event, ring.as_counter())?;
                self.guests.push(event);
            }
        }
        Ok(())
    }

    pub fn forget(&mut self, pid: u32) {
        self.filter.iter_mut().for_each(|filter| filter.remove(pid));
    }

    pub fn descriptors(&self) -> Vec<RawFd> {
        self.samples.iter().chain(&self.records).map(|each| each.ring.as_raw_fd()).collect()
    }

    pub fn drain(&mut self, inbox: &mut Inbox) {
        self.samples.iter_mut().chain(&mut self.records).for_each(|ring| ring.drain(inbox));
    }

    /// How many samples, and how many other records, found their ring full.
    pub fn lost(&mut self) -> (u64, u64) {
        let sum = |rings: &mut [Ring]| rings.iter_mut().map(Ring::lost).sum();
        (sum(&mut self.samples), sum(&mut self.records))
    }
}

//! The perf events, and the rings that they write to.
//!
//! Inherited events are opened on arcprof's own thread, switched off. The program inherits them,
//! and its exec switches its copies on.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use anyhow::Result;
use aya::maps::{Array, MapData};
use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter, ReadFormat, SampleFlag};

use super::Inbox;
use super::event::{Event, REGISTER_MASK};
use crate::sys::bpf::abi::Identity;
use crate::sys::bpf::{self, Kind, Programs};

const SMALLEST_RING: usize = 16 << 10;
/// A ring of samples holds at least this long a time.
const RING_NS: u64 = 64_000_000;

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

/// The eBPF programs of [`Reach::Everything`].
struct Filter {
    root: Array<MapData, Identity>,
    program: OwnedFd,
    _tracepoints: Vec<OwnedFd>,
}

pub(super) struct Rings {
    pub reach: Reach,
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

fn inherited(event: Software) -> Builder<'static> {
    let mut builder = builder(event);
    builder.inherit(true).enable_on_exec(true);
    builder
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

impl Filter {
    fn load() -> Result<Filter> {
        let mut programs = Programs::new(&[("TASKS", 1 << 17)])?;
        let program = programs.load("keep_sample", Kind::PerfEvent)?;
        let mut tracepoints = Vec::new();
        for name in [c"sched_process_free", c"sched_process_fork"] {
            let program = programs.load(name.to_str()?, Kind::RawTracepoint)?;
            tracepoints.push(bpf::link_tracepoint(&program, name)?);
        }
        Ok(Filter { root: programs.take("ROOT")?, program, _tracepoints: tracepoints })
    }
}

impl Rings {
    /// Opens the events that see most, with the largest rings that may be locked in memory.
    pub fn open(period_ns: u64) -> io::Result<Rings> {
        let cpus = aya::util::online_cpus().map_err(|(_, error)| error)?;
        let open = |reach| {
            let mut bytes = ((64 << 20) / cpus.len().next_power_of_two()).clamp(512 << 10, 4 << 20);
            loop {
                match Rings::with(reach, &cpus, period_ns, bytes) {
                    Err(error)
                        if error.kind() == io::ErrorKind::OutOfMemory && bytes > SMALLEST_RING =>
                    {
                        bytes /= 2;
                    }
                    result => return result,
                }
            }
        };
        let filtered = Filter::load().ok().and_then(|filter| {
            let mut rings = open(Reach::Everything).ok()?;
            for samples in &mut rings.samples {
                samples.ring.set_bpf(filter.program.as_raw_fd()).ok()?;
            }
            Some(Rings { filter: Some(filter), ..rings })
        });
        filtered.map_or_else(|| open(Reach::LongThreads).or_else(|_| open(Reach::UserTime)), Ok)
    }

    fn with(reach: Reach, cpus: &[u32], period_ns: u64, bytes: usize) -> io::Result<Rings> {
        let mut sample = match reach {
            Reach::Everything => builder(Software::CPU_CLOCK).any_pid().exclude_idle(true).clone(),
            _ => inherited(Software::CPU_CLOCK),
        };
        let stack_bytes = (bytes as u64 * period_ns / RING_NS).clamp(1 << 10, 32 << 10) as u32 & !7;
        (sample.sample(SampleFlag::CALLCHAIN | SampleFlag::REGS_USER | SampleFlag::STACK_USER))
            .sample_period(period_ns)
            .sample_regs_user(REGISTER_MASK)
            .sample_stack_user(stack_bytes)
            .exclude_callchain_kernel(true)
            .exclude_kernel(reach == Reach::UserTime);
        let mut record = inherited(Software::DUMMY);
        record.mmap(true).mmap2(true).comm(true).comm_exec(true).task(true);

        let record_bytes = (bytes / 16).max(SMALLEST_RING);
        let on_every_cpu = |builder: &Builder, bytes| -> io::Result<Vec<_>> {
            let open = |&cpu| Ring::open(builder.clone().one_cpu(cpu as usize).clone(), bytes);
            cpus.iter().map(open).collect()
        };
        let samples = on_every_cpu(&sample, bytes)?;
        let mut records = on_every_cpu(&record, record_bytes)?;

        // These report an ending thread's time on each CPU. They write from whichever CPU it ends
        // on, which is safe only in a ring of their own.
        let mut times = inherited(Software::TASK_CLOCK);
        records.extend(on_every_cpu(times.inherit_stat(true), record_bytes)?);
        Ok(Rings {
            reach,
            samples,
            records,
            _own_event: builder(Software::DUMMY).build()?,
            filter: None,
        })
    }

    pub fn follow(&mut self, pid: u32) -> Result<()> {
        if let Some(filter) = &mut self.filter {
            filter.root.set(0, Identity::of(pid, pid)?, 0)?;
            self.samples.iter_mut().try_for_each(|samples| samples.ring.enable())?;
        }
        Ok(())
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

//! CPU-clock samples of a process tree, and the record of what its processes do: from perf, or else by timers.

mod event;
mod filter;
mod missed_cpus;
mod plan;
mod polled_waits;
mod ring;
mod rings;
mod share;
pub mod timers;
mod waits;

use std::io::{self, PipeWriter};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
pub use event::{Event, Mmap, PerfEvent, REGISTERS, Sample, WaitEvent};
pub use filter::{Roots, RootsId};
pub use plan::{Extras, Subject, Visibility};
pub use polled_waits::PolledWaits;
use rings::Rings;
pub use timers::Timers;

use crate::sys::{self, OrLog};

/// Samples that wait to be unwound may take this much memory. Later ones count as lost.
const BACKLOG_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Default)]
pub struct Losses {
    pub samples: u64,
    pub throttles: u64,
    /// Records of forks, execs and mappings.
    pub records: u64,
    /// How often a CPU has come online, and had no events for a time.
    pub late_cpus: u64,
    /// A launched program has run on a CPU that has no rings.
    pub has_missed_cpus: bool,
    /// Time off the CPU that eBPF could not report, and whose stacks it could not.
    pub waits_ns: u64,
    pub wait_stacks_ns: u64,
    /// The waiting time of threads in a pid namespace below ours, whose ids eBPF could not tell.
    pub nested_waits_ns: u64,
}

impl Losses {
    pub fn since(self, earlier: Losses) -> Losses {
        Losses {
            samples: self.samples - earlier.samples,
            throttles: self.throttles - earlier.throttles,
            records: self.records - earlier.records,
            late_cpus: self.late_cpus - earlier.late_cpus,
            wait_stacks_ns: self.wait_stacks_ns - earlier.wait_stacks_ns,
            waits_ns: self.waits_ns - earlier.waits_ns,
            nested_waits_ns: self.nested_waits_ns - earlier.nested_waits_ns,
            has_missed_cpus: self.has_missed_cpus,
        }
    }
}

/// What has been read from the rings, and not yet taken.
#[derive(Default)]
struct Inbox {
    events: Vec<Event>,
    bytes: usize,
    /// Samples that found the backlog full.
    refused: u64,
    throttles: u64,
}

struct Shared {
    rings: Rings,
    inbox: Inbox,
}

pub struct Sampler {
    shared: Arc<Mutex<Shared>>,
    pub visibility: Visibility,
    /// The CPU time that each sample stands for.
    pub period_ns: u64,
    /// Closing it ends the thread that empties the rings.
    reader: Option<PipeWriter>,
}

/// One of the kernel's `perf_event_*` settings.
pub fn setting(name: &str) -> Option<i64> {
    let text = std::fs::read_to_string(format!("/proc/sys/kernel/perf_event_{name}")).ok()?;
    text.trim().parse().ok()
}

/// Refuses a rate that the kernel would throttle all the time.
pub fn check_frequency(frequency: u32) -> Result<()> {
    let most = setting("max_sample_rate").unwrap_or(i64::MAX);
    ensure!(
        i64::from(frequency) <= most,
        "cannot sample at {frequency} Hz: the kernel allows {most}\n  Lower -F, or run: sudo sysctl \
         kernel.perf_event_max_sample_rate={frequency}"
    );
    Ok(())
}

/// The machine's first perf event waits for every CPU to notice it. This takes that wait, so that
/// another thread can work meanwhile.
pub fn warm_up() {
    plan::builder(perf_event::events::Software::DUMMY).build().or_log("open a perf event");
}

/// Why [`Sampler::open`] failed, and what would help.
pub fn explain(error: &io::Error) -> String {
    let remedy = match (error.kind(), setting("paranoid")) {
        (io::ErrorKind::PermissionDenied, Some(3..)) => {
            "To allow it, run: sudo sysctl kernel.perf_event_paranoid=2"
        }
        _ if error.raw_os_error() == Some(libc::EMFILE) => {
            "Each CPU takes four descriptors. Raise their limit: ulimit -n"
        }
        (io::ErrorKind::InvalidInput, _) if !sys::is_linux_from(4, 18) => {
            "Sampling needs Linux 4.18"
        }
        (io::ErrorKind::OutOfMemory, _) => {
            "Raise the limit on locked memory (ulimit -l), or bind each rank to a core"
        }
        _ => "In a container, allow that system call: docker run --cap-add PERFMON",
    };
    format!("perf_event_open failed: {error}. {remedy}")
}

/// A little off the round number, so as not to keep step with a program's own timer.
fn period_for(frequency: u32) -> u64 {
    1_000_000_000_000 / (997 * u64::from(frequency))
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Sampler {
    pub fn open(frequency: u32, subject: Subject, extras: Extras) -> io::Result<Sampler> {
        let period_ns = period_for(frequency);
        let rings = Rings::open(period_ns, subject, extras)?;
        let visibility = rings.visibility;
        let shared = Arc::new(Mutex::new(Shared { rings, inbox: Inbox::default() }));
        Ok(Sampler { shared, visibility, period_ns, reader: None })
    }

    /// Why it sees less than [`Visibility::Everything`], if it does.
    pub fn why_not_whole_cpus(&self) -> Option<String> {
        lock(&self.shared).rings.why_not_whole_cpus()
    }

    /// Samples the process, and all that it goes on to start.
    pub fn follow(&mut self, pid: u32) -> Result<()> {
        {
            let Shared { rings, inbox } = &mut *lock(&self.shared);
            rings.follow(pid, inbox)?;
        }
        if self.reader.is_none() { self.start_reader() } else { Ok(()) }
    }

    /// Starts the clocks, and lets another thread add processes.
    pub fn share_roots(&mut self) -> Result<RootsId> {
        lock(&self.shared).rings.share_roots()
    }

    /// For a process that has ended.
    pub fn forget(&mut self, pid: u32) {
        lock(&self.shared).rings.forget(pid);
    }

    /// Starts to empty the rings whenever they fill.
    pub fn start_reader(&mut self) -> Result<()> {
        let (end, reader) = io::pipe()?;
        self.reader = Some(reader);
        let shared = Arc::clone(&self.shared);
        let patience =
            lock(&shared).rings.waits().map_or(Duration::from_secs(1), |_| waits::PATIENCE);
        std::thread::Builder::new().name("rings".into()).spawn(move || {
            let descriptors =
                || [lock(&shared).rings.descriptors(), vec![end.as_raw_fd()]].concat();
            let mut checked = Instant::now();
            while sys::perf::wait(&descriptors(), patience) {
                let Shared { rings, inbox } = &mut *lock(&shared);
                rings.drain(inbox);
                if let Some(waits) = rings.waits().filter(|_| inbox.bytes <= BACKLOG_BYTES) {
                    inbox.bytes += waits.drain(&mut inbox.events);
                }
                if checked.elapsed().as_secs() >= 1 {
                    checked = Instant::now();
                    rings.add_new_cpus(inbox);
                }
            }
        })?;
        Ok(())
    }

    /// All that has happened since the last call. The events of different CPUs are not in order.
    pub fn take(&self) -> Vec<Event> {
        let Shared { rings, inbox } = &mut *lock(&self.shared);
        rings.drain(inbox);
        let mut events = std::mem::take(&mut inbox.events);
        inbox.bytes = 0;
        // Waits that a full backlog has left in their ring must not come after later events.
        if let Some(waits) = rings.waits() {
            waits.drain(&mut events);
        }
        events
    }

    /// Has the next events tell of the waits that have not ended.
    pub fn survey_waits(&self) {
        let Shared { rings, inbox } = &mut *lock(&self.shared);
        if let Some(waits) = rings.waits() {
            waits.survey(&mut inbox.events);
        }
    }

    pub fn losses(&self) -> Losses {
        let Shared { rings, inbox } = &mut *lock(&self.shared);
        let lost = rings.lost();
        Losses { samples: lost.samples + inbox.refused, throttles: inbox.throttles, ..lost }
    }
}

impl Inbox {
    fn add(&mut self, event: Event) {
        let bytes = match &event.what {
            PerfEvent::Sampled(sample) => {
                size_of::<Sample>() + sample.stack.len() + 8 * sample.chain.len()
            }
            PerfEvent::Wait(_) => size_of::<Event>(),
            PerfEvent::Mapped(_)
            | PerfEvent::Named { .. }
            | PerfEvent::Born { .. }
            | PerfEvent::Exited
            | PerfEvent::ThreadTime { .. } => 0,
        };
        if bytes > 0 && self.bytes > BACKLOG_BYTES {
            self.refused += 1;
            return;
        }
        self.bytes += bytes;
        self.events.push(event);
    }
}

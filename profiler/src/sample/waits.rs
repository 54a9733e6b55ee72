//! The waits that the eBPF programs have measured.
//!
//! The time before `sched_waking` is blocked, and the rest is preempted. For a profile, the waits that have
//! not ended are read from the map in which the programs keep each thread's latest stack.

use std::mem::offset_of;
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::Result;
use aya::maps::{Array, HashMap, MapData, RingBuf};
use bytemuck::Zeroable;

use super::Losses;
use super::event::{Event, PerfEvent, Sample, WaitEvent};
use crate::sys::bpf::abi::{self, Wait, WaitStack, Waiter};
use crate::sys::bpf::{self, Programs};
use crate::sys::{self, OrLog};

/// With more stacks a second than this, each is made to stand for more time.
const MOST_RATE: u64 = 4000;
/// How long their ring may be left alone. It wakes nobody, and at that rate has room for 0.17 s of stacks.
pub const PATIENCE: Duration = Duration::from_millis(50);

/// A thread past the second of these has no stacks, and one past the first loses its waits.
pub fn map_sizes() -> [(&'static str, u32); 3] {
    let stacks = if bpf::allocates_lazily() { 1 << 14 } else { 1 << 11 };
    [("WAITERS", 1 << 16), ("WAIT_STACKS", stacks), ("WAITS", 16 << 20)]
}

pub struct Waits {
    _tracepoints: [Vec<OwnedFd>; 2],
    waiters: HashMap<MapData, u64, Waiter>,
    stacks: HashMap<MapData, u64, WaitStack>,
    cells: Array<MapData, u64>,
    ring: RingBuf<MapData>,
    least_period_ns: u64,
    period_ns: u64,
    /// When the period was last chosen, and how many stacks have come since.
    chosen: (u64, u64),
}

fn sample(saved: &WaitStack) -> Option<Box<Sample>> {
    /// Where each of DWARF's registers is in `pt_regs`.
    const ORDER: [usize; super::REGISTERS] =
        [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];
    let stack = saved.stack.get(..saved.stack_bytes as usize).filter(|stack| !stack.is_empty())?;
    Some(Box::new(Sample {
        registers: Some(ORDER.map(|index| saved.registers[index])),
        stack: stack.into(),
        chain: saved.chain.get(..saved.chain_bytes as usize / 8)?.into(),
        ..Sample::default()
    }))
}

fn can_run(tid: u32) -> bool {
    let stat = procfs::process::Process::new(tid as i32)
        .and_then(|thread| thread.task_from_tid(tid as i32)?.stat());
    stat.is_ok_and(|stat| stat.state == 'R')
}

impl Waits {
    /// `period_ns` is how much waiting a stack stands for, unless the wait is longer.
    pub fn load(programs: &Programs, period_ns: u64) -> Result<Waits> {
        let mut cells: Array<_, _> = programs.map("WAIT_CELLS")?;
        cells.set(abi::WAIT_PERIOD, period_ns, 0)?;
        if !bpf::knows_every_pid()
            && let Some(layout) = abi::PidLayout::of_kernel()
        {
            programs.map::<Array<_, _>>("PID_LAYOUT")?.set(0, layout, 0)?;
        }
        let others = programs
            .trace("waits_", &[c"sched_process_free", c"sched_process_exit", c"sched_waking"])?;
        let switches = |prefix| programs.trace(prefix, &[c"sched_switch"]);
        Ok(Waits {
            _tracepoints: [others, switches("waits_").or_else(|_| switches("stateless_"))?],
            waiters: programs.map("WAITERS")?,
            stacks: programs.map("WAIT_STACKS")?,
            ring: programs.map("WAITS")?,
            cells,
            least_period_ns: period_ns,
            period_ns,
            chosen: (sys::now(), 0),
        })
    }

    /// Adds the waits that have ended since the last time, and returns their size in bytes.
    pub fn drain(&mut self, events: &mut Vec<Event>) -> usize {
        let (mut saved, mut bytes) = (WaitStack::zeroed(), 0);
        while let Some(record) = self.ring.next() {
            bytes += size_of::<Event>() + record.len();
            bytemuck::bytes_of_mut(&mut saved)[..record.len()].copy_from_slice(&record);
            let Wait { time, ends, amounts, pid, tid, first_run } = saved.wait;
            let has_stack = record.len() > offset_of!(WaitStack, stack);
            let what = match first_run {
                0 => {
                    WaitEvent::Ended { ends, amounts, stack: sample(&saved).filter(|_| has_stack) }
                }
                since => WaitEvent::FirstRun { since },
            };
            events.push(Event { time, pid, tid, what: PerfEvent::Wait(what) });
            self.chosen.1 += 1;
        }
        self.choose_period();
        bytes
    }

    fn choose_period(&mut self) {
        let (elapsed, stacks) = (sys::now() - self.chosen.0, self.chosen.1);
        if elapsed >= 40_000_000 {
            let allowed = MOST_RATE * elapsed / 1_000_000_000;
            let fitting = (self.period_ns * stacks / allowed).max(self.period_ns / 2);
            let period_ns = fitting.clamp(self.least_period_ns, 1_000_000_000);
            if std::mem::replace(&mut self.period_ns, period_ns) != period_ns {
                self.cells.set(abi::WAIT_PERIOD, period_ns, 0).or_log("set the period of waits");
            }
            self.chosen = (sys::now(), 0);
        }
    }

    /// Adds what is known of each thread now, and has yet to be reported.
    pub fn survey(&self, events: &mut Vec<Event>) {
        for task in self.waiters.keys().flatten() {
            // In this order, so that the end of the wait is the later event.
            let time = sys::now();
            let Ok(Waiter { since, woken, sums, pid, tid, .. }) = self.waiters.get(&task, 0) else {
                continue;
            };
            let stack = self.stacks.get(&task, 0).ok().and_then(|saved| sample(&saved));
            let since = Some(since).filter(|&time| time != 0);
            // Nothing has woken it, and before Linux 5.18 the switch does not say whether anything needs to.
            let woken = if woken == 0 { since.filter(|_| can_run(tid)) } else { Some(woken) };
            let what = PerfEvent::Wait(WaitEvent::Surveyed { since, woken, sums, stack });
            events.push(Event { time, pid, tid, what });
        }
    }

    /// Fills in what concerns waits.
    pub fn tell_losses(&self, losses: &mut Losses) {
        let cell = |index| self.cells.get(&index, 0).unwrap_or(0);
        losses.waits_ns = cell(abi::LOST_WAITS);
        losses.wait_stacks_ns = cell(abi::BARE_WAITS);
        losses.nested_waits_ns = cell(abi::NAMELESS_WAITS);
    }
}

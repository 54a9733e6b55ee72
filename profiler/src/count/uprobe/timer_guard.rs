//! A second process, which stops glibc's timer when a process that probes have slowed calls exec.
//!
//! eBPF reports the exec on the CPU that it runs on, and so wakes a real-time thread that is bound to that
//! CPU. The kernel runs that thread before it lets the process back to user code, which is also when it
//! first looks at the timer. As a process of its own, the guard holds nobody up if the recorder is stopped.
//!
//! The exec gate can't do this: it sees only some execs, and ptrace can't attach during one.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use aya::maps::perf::{PerfEvent, PerfEventArrayBuffer};
use aya::maps::{Array, Map, MapData, PerfEventArray};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

use crate::sys::bpf::Programs;
use crate::sys::bpf::abi::TimerLayout;
use crate::sys::{self, OrLog};
use crate::target::stale_timer::Rescue;

/// The hidden command that runs [`serve`].
pub const COMMAND: &str = "timer-guard";
/// A CPU that goes offline, as in a suspend, loses its ring. So each gets a new one this often.
const RENEW_MS: u16 = 10_000;

/// The process ends with this, however the recorder ends.
pub struct TimerGuard {
    child: Child,
    lifeline: UnixStream,
}

impl TimerGuard {
    /// Returns once the guard listens.
    pub fn start(programs: &Programs) -> Result<TimerGuard> {
        let (lifeline, theirs) = UnixStream::pair()?;
        let child = Command::new("/proc/self/exe")
            .arg0("arcprof")
            .arg(COMMAND)
            .stdin(OwnedFd::from(theirs))
            .stdout(programs.descriptor_of("EXECS")?)
            .stderr(Stdio::null())
            .current_dir("/")
            .process_group(0)
            .spawn()?;
        let mut guard = TimerGuard { child, lifeline };
        if let Some(layout) = TimerLayout::of_kernel() {
            programs.map::<Array<_, _>>("TIMER_LAYOUT")?.set(0, layout, 0)?;
        }
        guard.lifeline.read_exact(&mut [0]).context("it has ended at once")?;
        Ok(guard)
    }
}

impl Drop for TimerGuard {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).or_log("end the timer guard");
    }
}

/// Hears of the execs on one CPU.
struct Listener {
    cpu: u32,
    rings: Arc<Mutex<PerfEventArray<MapData>>>,
    /// `None` while the CPU is offline.
    ring: Option<PerfEventArrayBuffer<MapData>>,
    pids: VecDeque<u32>,
}

impl Listener {
    fn renew(&mut self) {
        let mut cpus = CpuSet::new();
        cpus.set(self.cpu as usize)
            .and_then(|()| sched_setaffinity(Pid::from_raw(0), &cpus))
            .or_log("bind a thread to its CPU");
        let mut rings = self.rings.lock().unwrap_or_else(PoisonError::into_inner);
        let new = rings.open(self.cpu, Some(1)).ok();
        drop(rings);
        self.read();
        self.ring = new;
    }

    fn read(&mut self) {
        let Some(ring) = &mut self.ring else { return };
        ring.for_each(|event| {
            if let PerfEvent::Sample { head, tail } = event {
                let bytes = [head, tail].concat();
                self.pids.extend(bytes.first_chunk().copied().map(u32::from_ne_bytes));
            }
        });
    }

    fn next_pid(&mut self) -> u32 {
        loop {
            if let Some(pid) = self.pids.pop_front() {
                return pid;
            }
            let input = self.ring.as_ref().map(|ring| PollFd::new(ring.as_fd(), PollFlags::POLLIN));
            let mut inputs = Vec::from_iter(input);
            let ready = poll(&mut inputs, RENEW_MS);
            let has_hung_up = |input: &PollFd| {
                input.revents().is_some_and(|events| !(events - PollFlags::POLLIN).is_empty())
            };
            let is_dead = inputs.iter().any(has_hung_up);
            self.read();
            if is_dead {
                // Polling it again would spin, at real-time priority.
                self.ring = None;
            } else if ready == Ok(0) {
                self.renew();
            }
        }
    }

    /// Only the thread that has seized a process can trace it, so that one hands its post to a new one.
    fn run(mut self) {
        let rescue = loop {
            // This fails if it has a tracer already.
            if let Ok(rescue) = Rescue::begin(self.next_pid()) {
                break rescue;
            }
        };
        std::thread::Builder::new().spawn(move || self.run()).or_log("start a thread");
        sys::set_real_time(false).or_log("give up real-time priority");
        rescue.finish().or_log("stop glibc's timer");
    }
}

/// The guard's process. Its input is the lifeline, and its output is the map of rings.
pub fn serve() -> Result<()> {
    nix::sys::prctl::set_name(c"timer-guard")?;
    sys::memory::survive_truncation()?;
    let mut lifeline = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let map = MapData::from_fd(io::stdout().as_fd().try_clone_to_owned()?)?;
    let rings = Arc::new(Mutex::new(PerfEventArray::try_from(Map::from_map_data(map)?)?));
    let (ready, all_ready) = mpsc::channel::<()>();
    for cpu in 0..aya::util::nr_cpus().map_err(|(_, error)| error)? as u32 {
        let mut listener =
            Listener { cpu, rings: Arc::clone(&rings), ring: None, pids: VecDeque::new() };
        let ready = ready.clone();
        std::thread::Builder::new().spawn(move || {
            listener.renew();
            sys::set_real_time(true).or_log("get real-time priority");
            drop(ready);
            listener.run();
        })?;
    }
    drop(ready);
    // This returns when the last thread has dropped its sender.
    let _ = all_ready.recv_timeout(Duration::from_secs(10));
    lifeline.write_all(&[0])?;
    io::copy(&mut lifeline, &mut io::sink())?;
    Ok(())
}

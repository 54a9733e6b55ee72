//! Holding each matching exec until it can be sampled and counted. If we die, the kernel lets it go.
//!
//! The gate's thread never waits for another, so an exec that takes long to prepare for holds up no other.
//!
//! It has descriptors of its own, since the kernel refuses an exec for which it can't open one. It passes a
//! known file that needs only samples by itself, once it has put the pid on eBPF's list. perf's records of
//! every exec catch what the gate does not.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, unshare};
use nix::sys::fanotify::{
    EventFFlags, Fanotify, FanotifyEvent, FanotifyResponse, InitFlags, MaskFlags, Response,
};

use super::filter::Filter;
use super::loaders::Loaders;
use super::marks::Marks;
use super::recorder::Request;
use super::watchdog::Watchdog;
use crate::elf::Stamp;
use crate::sample::{Roots, RootsId};
use crate::sys::OrLog;
use crate::target::held_exec::HeldExec;
use crate::target::process::Status;

/// The longest that a program waits for a recorder that is busy.
const PATIENCE: Duration = Duration::from_secs(2);
const MOST_REMEMBERED: usize = 10_000;
/// Each takes a descriptor, and the watchdog must be able to answer for them all.
const MOST_HELD: usize = 256;

/// What the later execs of a file need. They then don't wait for the recorder.
#[derive(Clone, Copy)]
pub enum Need {
    Nothing,
    Samples,
}

/// A thread that waits at the gate. Dropping this lets it go.
pub struct Hold {
    /// It is let go at this time, prepared for or not.
    pub deadline: Instant,
    pub sequel: Sequel,
    number: u64,
    gate: ExecGate,
}

/// What the gate is to do as it lets a thread go.
#[derive(Default)]
pub enum Sequel {
    #[default]
    Nothing,
    /// Pass the later execs of this file by itself.
    Remember(Stamp, Need),
    /// Hold the process again when it opens the libc that this path leads to.
    AwaitLoader { pid: u32, libc: PathBuf },
}

/// A thread that waits to execute a file.
pub struct Ticket {
    pub exec: HeldExec,
    /// Opens the very file, for as long as the thread waits.
    pub file: PathBuf,
    pub hold: Hold,
}

pub struct Policy {
    pub filter: Filter,
    /// If every program is sampled.
    pub roots: Option<RootsId>,
}

enum Order {
    /// A new policy, or none to stop, and where to say that it is in force.
    Set(Option<Policy>, Sender<Result<()>>),
    Release(u64, Sequel),
}

#[derive(Clone)]
pub struct ExecGate {
    orders: Sender<Order>,
    bell: Arc<PipeWriter>,
}

/// One fanotify group. Dropping it lets every exec go.
struct Group {
    filter: Filter,
    fanotify: Fanotify,
    marks: Marks,
    roots: Option<Roots>,
    known: HashMap<Stamp, Need>,
    loaders: Loaders,
    /// By the numbers of their holds, which is by age.
    held: BTreeMap<u64, (FanotifyEvent, Instant)>,
    holds: u64,
}

struct GateThread {
    gate: ExecGate,
    recorder: Sender<Request>,
    group: Option<Group>,
    watchdog: Watchdog,
}

impl Drop for Hold {
    fn drop(&mut self) {
        let order = Order::Release(self.number, std::mem::take(&mut self.sequel));
        self.gate.send(order).or_log("let a thread go");
    }
}

impl ExecGate {
    /// Must come before anything else is opened, as its thread and its watchdog keep a copy of every
    /// descriptor.
    pub fn start(recorder: Sender<Request>) -> Result<ExecGate> {
        let watchdog = Watchdog::start().context("cannot start a process")?;
        let ((orders, inbox), (ringing, bell)) = (mpsc::channel(), io::pipe()?);
        let gate = ExecGate { orders, bell: Arc::new(bell) };
        let ((started, start), own) = (mpsc::channel(), gate.clone());
        std::thread::Builder::new().name("gate".into()).spawn(move || {
            // The kernel refuses an exec for which we have no free descriptor, so these are apart.
            let _ = started.send(unshare(CloneFlags::CLONE_FILES));
            GateThread { gate: own, recorder, group: None, watchdog }.run(ringing, &inbox);
        })?;
        start.recv()??;
        Ok(gate)
    }

    fn send(&self, order: Order) -> Result<()> {
        self.orders.send(order).map_err(|_| anyhow!("the gate's thread has ended"))?;
        Ok((&*self.bell).write_all(&[0])?)
    }

    /// Holds the execs that pass this policy's filter from now on, or none.
    pub fn set(&self, policy: Option<Policy>) -> Result<()> {
        let (done, result) = mpsc::channel();
        self.send(Order::Set(policy, done))?;
        result.recv()?.context("cannot watch for new programs with fanotify")
    }
}

impl Group {
    fn new(Policy { filter, roots }: Policy) -> Result<Group> {
        let flags = InitFlags::FAN_CLASS_CONTENT
            | InitFlags::FAN_CLOEXEC
            | InitFlags::FAN_NONBLOCK
            | InitFlags::FAN_REPORT_TID
            | InitFlags::FAN_UNLIMITED_MARKS;
        let fanotify = Fanotify::init(
            flags,
            EventFFlags::O_RDONLY | EventFFlags::O_CLOEXEC | EventFFlags::O_NONBLOCK,
        )?;
        Ok(Group {
            roots: roots.map(Roots::open).transpose()?,
            marks: Marks::new(&fanotify, &filter.patterns)?,
            filter,
            fanotify,
            known: HashMap::new(),
            loaders: Loaders::default(),
            held: BTreeMap::new(),
            holds: 0,
        })
    }

    /// The old marks last until the new ones stand, so that no exec slips between them.
    fn change(&mut self, Policy { filter, roots }: Policy) -> Result<()> {
        let roots = roots.map(Roots::open).transpose()?;
        let marks = Marks::new(&self.fanotify, &filter.patterns)?;
        std::mem::replace(&mut self.marks, marks).give_way_to(&self.marks, &self.fanotify);
        (self.filter, self.roots) = (filter, roots);
        self.known.clear();
        Ok(())
    }

    fn allow(&self, event: &FanotifyEvent) {
        if let Some(file) = event.fd() {
            self.fanotify
                .write_response(FanotifyResponse::new(file, Response::FAN_ALLOW))
                .or_log("let an exec go");
        }
    }

    fn release(&mut self, number: u64, sequel: Sequel) {
        let held = self.held.remove(&number);
        match sequel {
            Sequel::Remember(stamp, need) => {
                if self.known.len() >= MOST_REMEMBERED {
                    self.known.clear();
                }
                self.known.insert(stamp, need);
            }
            Sequel::AwaitLoader { pid, libc } if held.is_some() => {
                let deadline = Instant::now() + PATIENCE;
                self.loaders.expect(&self.fanotify, pid, &libc, deadline).or_log("await a loader");
            }
            Sequel::AwaitLoader { .. } | Sequel::Nothing => {}
        }
        if let Some((event, _)) = held {
            self.allow(&event);
        }
    }

    /// Gives up on what has taken too long, and says how long it is until that is next due.
    fn release_overdue(&mut self) -> PollTimeout {
        while let Some((_, (event, deadline))) = self.held.first_key_value()
            && (*deadline <= Instant::now() || self.held.len() > MOST_HELD)
        {
            self.allow(event);
            self.held.pop_first();
        }
        let oldest = self.held.first_key_value().map(|(_, (_, deadline))| *deadline);
        let next = oldest.into_iter().chain(self.loaders.tidy(&self.fanotify)).min();
        let left = next.map(|due| due.saturating_duration_since(Instant::now()));
        left.map(|left| left.as_millis() as u16 + 1).into()
    }

    fn hold(&mut self, event: FanotifyEvent, gate: &ExecGate) -> Hold {
        self.holds += 1;
        let (number, deadline) = (self.holds, Instant::now() + PATIENCE);
        self.held.insert(number, (event, deadline));
        Hold { deadline, sequel: Sequel::Nothing, number, gate: gate.clone() }
    }

    /// `None` for an exec that is of no interest.
    fn examine(&self, tid: u32, file: BorrowedFd) -> Option<(HeldExec, PathBuf)> {
        let own_tid = nix::unistd::gettid();
        let file = PathBuf::from(format!("/proc/self/task/{own_tid}/fd/{}", file.as_raw_fd()));
        let stamp = Stamp::of(&file.metadata().ok()?);
        if matches!(self.known.get(&stamp), Some(Need::Nothing)) {
            return None;
        }
        let path = file.read_link().ok()?.to_string_lossy().into_owned();
        let status = Status::of(tid).ok()?;
        let takes = self.filter.takes(status.pid(), &path)?;
        takes.then(|| (HeldExec::read(tid, &status, path, stamp), file))
    }
}

impl GateThread {
    fn run(mut self, mut bell: PipeReader, orders: &Receiver<Order>) {
        loop {
            let timeout = self.group.as_mut().map_or(PollTimeout::NONE, Group::release_overdue);
            let mut inputs = vec![PollFd::new(bell.as_fd(), PollFlags::POLLIN)];
            if let Some(Group { fanotify, marks, .. }) = &self.group {
                let [folders, mounts] = marks.descriptors();
                let more = [
                    (fanotify.as_fd(), PollFlags::POLLIN),
                    (folders, PollFlags::POLLIN),
                    (mounts, PollFlags::POLLPRI),
                ];
                inputs.extend(more.map(|(fd, flags)| PollFd::new(fd, flags)));
            }
            poll(&mut inputs, timeout).or_log("wait for an exec");
            let [rang, execs, folders, mounts] =
                [0, 1, 2, 3].map(|at| inputs.get(at).and_then(PollFd::any) == Some(true));
            if rang {
                bell.read(&mut [0; 512]).or_log("hear of an order");
                orders.try_iter().for_each(|order| self.obey(order));
            }
            if let Some(Group { fanotify, marks, .. }) = &mut self.group {
                if mounts {
                    marks.mark_all(fanotify);
                }
                if folders {
                    marks.mark_new_folders(fanotify);
                }
            }
            if execs {
                self.admit();
            }
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Set(policy, done) => drop(done.send(self.set(policy))),
            Order::Release(number, sequel) => {
                if let Some(group) = &mut self.group {
                    group.release(number, sequel);
                }
            }
        }
    }

    fn set(&mut self, policy: Option<Policy>) -> Result<()> {
        match (policy, &mut self.group) {
            (Some(policy), Some(group)) => return group.change(policy),
            (policy, group) => *group = policy.map(Group::new).transpose()?,
        }
        let fanotify = self.group.as_ref().map(|group| group.fanotify.as_fd());
        self.watchdog.set(fanotify).or_log("tell the watchdog");
        Ok(())
    }

    /// Lets each new exec go at once, or hands it to the recorder.
    fn admit(&mut self) {
        let Some(group) = &mut self.group else { return };
        for event in group.fanotify.read_events().unwrap_or_default() {
            if !event.mask().contains(MaskFlags::FAN_OPEN_EXEC_PERM) {
                // After an exec there is one thread, whose id is the pid.
                let pid = event.pid() as u32;
                if group.loaders.arrive(pid) {
                    let _ =
                        self.recorder.send(Request::Loading(pid, group.hold(event, &self.gate)));
                } else {
                    group.allow(&event);
                }
                continue;
            }
            let examined = event.fd().and_then(|file| group.examine(event.pid() as u32, file));
            let Some((exec, file)) = examined else {
                group.allow(&event);
                continue;
            };
            if let Some(roots) =
                group.roots.as_mut().filter(|_| group.known.contains_key(&exec.stamp))
            {
                roots.add(exec.pid).or_log("have a process sampled");
                // Sent first, so that the recorder has it before perf's record of the exec.
                let _ = self.recorder.send(Request::Passed(exec));
                group.allow(&event);
                continue;
            }
            let hold = group.hold(event, &self.gate);
            let _ = self.recorder.send(Request::Exec(Ticket { exec, file, hold }));
        }
    }
}

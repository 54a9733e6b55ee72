//! Holding each matching exec until it can be sampled and counted. If we die, the kernel lets it go.
//!
//! The gate's thread never waits for another, so an exec that takes long to prepare for holds up no other.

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
    EventFFlags, Fanotify, FanotifyEvent, FanotifyResponse, InitFlags, Response,
};

use super::filter::Filter;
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

/// A thread that waits to execute a file. Dropping this lets it go.
pub struct Ticket {
    pub exec: HeldExec,
    /// Opens the very file, for as long as the thread waits.
    pub file: PathBuf,
    /// It is let go at this time, prepared for or not.
    pub deadline: Instant,
    /// `None` if the recorder must see each exec.
    pub need: Option<Need>,
    number: u64,
    gate: ExecGate,
}

pub struct Policy {
    pub filter: Filter,
    /// If every program is sampled.
    pub roots: Option<RootsId>,
}

enum Order {
    /// A new policy, or none to stop, and where to say that it is in force.
    Set(Option<Policy>, Sender<Result<()>>),
    Release {
        number: u64,
        stamp: Stamp,
        need: Option<Need>,
    },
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
    /// By the numbers of their tickets, which is by age.
    held: BTreeMap<u64, (FanotifyEvent, Instant)>,
}

struct GateThread {
    gate: ExecGate,
    recorder: Sender<Request>,
    group: Option<Group>,
    watchdog: Watchdog,
    tickets: u64,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let order = Order::Release { number: self.number, stamp: self.exec.stamp, need: self.need };
        self.gate.send(order).or_log("let an exec go");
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
            GateThread { gate: own, recorder, group: None, watchdog, tickets: 0 }
                .run(ringing, &inbox);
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
            held: BTreeMap::new(),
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

    fn release(&mut self, number: u64, stamp: Stamp, need: Option<Need>) {
        if let Some((event, _)) = self.held.remove(&number) {
            self.allow(&event);
        }
        if self.known.len() >= MOST_REMEMBERED {
            self.known.clear();
        }
        self.known.extend(need.map(|need| (stamp, need)));
    }

    /// Lets go of those that have waited long enough, and says how long the next one may.
    fn release_overdue(&mut self) -> PollTimeout {
        while let Some((_, (event, deadline))) = self.held.first_key_value() {
            let left = deadline.saturating_duration_since(Instant::now());
            if !left.is_zero() && self.held.len() <= MOST_HELD {
                return PollTimeout::from(left.as_millis() as u16 + 1);
            }
            self.allow(event);
            self.held.pop_first();
        }
        PollTimeout::NONE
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
            Order::Release { number, stamp, need } => {
                self.group.iter_mut().for_each(|group| group.release(number, stamp, need))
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
        let deadline = Instant::now() + PATIENCE;
        for event in group.fanotify.read_events().unwrap_or_default() {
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
            self.tickets += 1;
            let (number, gate) = (self.tickets, self.gate.clone());
            group.held.insert(number, (event, deadline));
            let ticket = Ticket { exec, file, deadline, need: None, number, gate };
            let _ = self.recorder.send(Request::Exec(ticket));
        }
    }
}

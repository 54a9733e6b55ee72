//! Holding each matching exec until its probes are in. If we die, the kernel lets it go.

use std::collections::HashSet;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, unshare};
use nix::sys::fanotify::{EventFFlags, Fanotify, FanotifyResponse, InitFlags, Response};

use super::filter::Filter;
use super::marks::Marks;
use super::recorder::Request;
use super::watchdog::Watchdog;
use crate::elf::Stamp;
use crate::sys::OrLog;
use crate::target::process::Status;

/// The longest that a program waits for a recorder that is busy.
const PATIENCE: Duration = Duration::from_secs(2);
const MOST_REMEMBERED: usize = 10_000;

/// A thread that waits to execute a file.
pub struct Exec {
    pub pid: u32,
    pub tid: u32,
    pub path: String,
    /// Opens the very file.
    pub file: PathBuf,
    /// Takes whether the file has no `-pg` code. Dropping it lets the thread go too.
    pub done: Sender<bool>,
}

/// A new filter, or none to stop, and where to say that it is in force.
type Order = (Option<Filter>, Sender<io::Result<()>>);

pub struct ExecGate {
    orders: Sender<Order>,
    bell: PipeWriter,
}

/// One fanotify group. Dropping it lets every exec go.
struct Group {
    filter: Filter,
    fanotify: Fanotify,
    marks: Marks,
}

struct GateThread {
    recorder: Sender<Request>,
    group: Option<Group>,
    watchdog: Watchdog,
    plain: HashSet<Stamp>,
}

impl ExecGate {
    /// Must come before anything else is opened, as its thread and its watchdog keep a copy of every
    /// descriptor.
    pub fn start(recorder: Sender<Request>) -> Result<ExecGate> {
        let watchdog = Watchdog::start().context("cannot start a process")?;
        let ((orders, inbox), (ringing, bell)) = (mpsc::channel(), io::pipe()?);
        let (started, start) = mpsc::channel();
        std::thread::Builder::new().name("gate".into()).spawn(move || {
            // The kernel refuses an exec for which we have no free descriptor, so these are apart.
            let _ = started.send(unshare(CloneFlags::CLONE_FILES));
            GateThread { recorder, group: None, watchdog, plain: HashSet::new() }
                .run(ringing, &inbox);
        })?;
        start.recv()??;
        Ok(ExecGate { orders, bell })
    }

    /// Holds the execs that pass this filter from now on, or none.
    pub fn set(&self, filter: Option<Filter>) -> Result<()> {
        let (done, result) = mpsc::channel();
        self.orders.send((filter, done)).map_err(|_| anyhow!("the gate's thread has ended"))?;
        (&self.bell).write_all(&[0])?;
        result.recv()?.context("cannot watch for new programs with fanotify")
    }
}

impl Group {
    fn new(filter: Filter) -> io::Result<Group> {
        let flags = InitFlags::FAN_CLASS_CONTENT
            | InitFlags::FAN_CLOEXEC
            | InitFlags::FAN_NONBLOCK
            | InitFlags::FAN_REPORT_TID
            | InitFlags::FAN_UNLIMITED_MARKS;
        let fanotify = Fanotify::init(
            flags,
            EventFFlags::O_RDONLY | EventFFlags::O_CLOEXEC | EventFFlags::O_NONBLOCK,
        )?;
        Ok(Group { marks: Marks::new(&fanotify, &filter.patterns)?, filter, fanotify })
    }
}

impl GateThread {
    fn run(mut self, mut bell: PipeReader, orders: &Receiver<Order>) {
        loop {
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
            poll(&mut inputs, PollTimeout::NONE).or_log("wait for an exec");
            let [rang, execs, folders, mounts] =
                [0, 1, 2, 3].map(|at| inputs.get(at).and_then(PollFd::any) == Some(true));
            if let Some(Group { fanotify, marks, .. }) = &mut self.group {
                if mounts {
                    marks.mark_all(fanotify);
                }
                if folders {
                    marks.mark_new_folders(fanotify);
                }
            }
            if execs {
                self.let_through();
            }
            if rang {
                let Some((filter, done)) =
                    bell.read_exact(&mut [0]).ok().and_then(|()| orders.recv().ok())
                else {
                    return;
                };
                // The old group lasts until the new one stands, so that no exec slips between them.
                let _ = done.send(filter.map(Group::new).transpose().map(|group| {
                    self.let_through();
                    self.group = group;
                    let group = self.group.as_ref().map(|it| it.fanotify.as_fd());
                    self.watchdog.set(group).or_log("tell the watchdog");
                }));
            }
        }
    }

    fn let_through(&mut self) {
        let Some(Group { filter, fanotify, .. }) = &self.group else { return };
        let deadline = Instant::now() + PATIENCE;
        for event in fanotify.read_events().unwrap_or_default() {
            let Some(file) = event.fd() else { continue };
            if let Some(stamp) = self.prepare(filter, event.pid() as u32, file, deadline) {
                if self.plain.len() >= MOST_REMEMBERED {
                    self.plain.clear();
                }
                self.plain.insert(stamp);
            }
            fanotify
                .write_response(FanotifyResponse::new(file, Response::FAN_ALLOW))
                .or_log("let an exec go");
        }
    }

    /// Has the recorder prepare for an exec. Returns the file's stamp if it turns out to be plain.
    fn prepare(
        &self,
        filter: &Filter,
        tid: u32,
        file: BorrowedFd,
        deadline: Instant,
    ) -> Option<Stamp> {
        let file = PathBuf::from(format!(
            "/proc/self/task/{}/fd/{}",
            nix::unistd::gettid(),
            file.as_raw_fd()
        ));
        let stamp =
            Some(Stamp::of(&file.metadata().ok()?)).filter(|it| !self.plain.contains(it))?;
        let (path, pid) =
            (file.read_link().ok()?.to_string_lossy().into_owned(), Status::of(tid).ok()?.pid());
        filter.takes(pid, &path).filter(|&takes| takes)?;
        let (done, is_plain) = mpsc::channel();
        self.recorder.send(Request::Exec(Exec { pid, tid, path, file, done }, deadline)).ok()?;
        is_plain
            .recv_timeout(deadline.saturating_duration_since(Instant::now()))
            .ok()?
            .then_some(stamp)
    }
}

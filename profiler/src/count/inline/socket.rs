//! The socket on which agents ask their questions.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, poll};

use crate::instrument::abi::{Config, Reply, Request, WILL_WRITE};
use crate::sys::memory::Revocable;
use crate::sys::{self, socket};
use crate::target::memory::{Memory, Pen, Script};
use crate::target::process;

/// At most this many connections are tried in a row, so that a flood of them can't starve the rest.
const MOST_AT_ONCE: usize = 64;

/// Up to this many silent connections are kept without a look at whose they are.
const FEW_WAITING: usize = 8;

pub struct Question {
    connection: OwnedFd,
    /// As the kernel gives it, in our pid namespace.
    pub pid: u32,
    pub request: Request,
    pub file: Option<OwnedFd>,
}

impl Question {
    /// Whether the process knows itself by another pid.
    pub fn is_foreign(&self) -> bool {
        self.request.pid != self.pid
    }

    /// Whether the agent has given up waiting, or has ended.
    pub fn is_abandoned(&self) -> bool {
        poll(&mut [PollFd::new(self.connection.as_fd(), PollFlags::empty())], 0_u8) == Ok(1)
    }

    /// Writes to the process in this order, for as long as its agent waits. We may be stopped at any
    /// point, and the program be running by the time that we go on.
    pub fn write(&self, memory: &Memory, script: &Script) -> Result<()> {
        let source = Revocable::new()?;
        socket::send(&self.connection, &WILL_WRITE, Some(source.file.as_fd()))?;
        memory.write_by(&|pen| {
            let mut batch = Batch { source: &source, bytes: Vec::new(), places: Vec::new() };
            script(&mut |address, bytes| {
                let mut pieces =
                    (address..).step_by(Revocable::BYTES).zip(bytes.chunks(Revocable::BYTES));
                pieces.try_for_each(|(address, piece)| batch.add(address, piece, pen))
            })?;
            batch.flush(pen)
        })
    }
}

/// Writes that go into the revocable buffer together.
struct Batch<'a> {
    source: &'a Revocable,
    bytes: Vec<u8>,
    /// Where each part of those is to go.
    places: Vec<(u64, Range<usize>)>,
}

impl Batch<'_> {
    fn add(&mut self, address: u64, bytes: &[u8], pen: &mut Pen) -> io::Result<()> {
        if self.bytes.len() + bytes.len() > Revocable::BYTES {
            self.flush(pen)?;
        }
        self.places.push((address, self.bytes.len()..self.bytes.len() + bytes.len()));
        self.bytes.extend(bytes);
        Ok(())
    }

    fn flush(&mut self, pen: &mut Pen) -> io::Result<()> {
        let held = self.source.hold(&self.bytes)?;
        self.bytes.clear();
        self.places.drain(..).try_for_each(|(address, part)| pen(address, &held[part]))
    }
}

pub struct AgentSocket {
    pub config: Config,
    listener: OwnedFd,
    /// Connections whose question has yet to come.
    waiting: VecDeque<(OwnedFd, u32)>,
}

impl AgentSocket {
    pub fn open() -> io::Result<AgentSocket> {
        let mut config = Config {
            secret: sys::random()?,
            password: sys::random()?,
            ..bytemuck::Zeroable::zeroed()
        };
        let name = format!("arcprof-{:032x}", sys::random::<u128>()?);
        config.socket.copy_from_slice(&name.as_bytes()[..32]);
        let status = format!("/proc/{}/status", std::process::id());
        config.status[..status.len()].copy_from_slice(status.as_bytes());
        Ok(AgentSocket {
            listener: socket::listen(&config.socket)?,
            config,
            waiting: VecDeque::new(),
        })
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.waiting.iter().map(|(connection, _)| connection.as_fd()).chain([self.listener.as_fd()])
    }

    /// The next question from one of our own processes, without waiting.
    pub fn next(&mut self) -> Option<Question> {
        for _ in 0..self.waiting.len() {
            let (connection, pid) = self.waiting.pop_front()?;
            if let Some(question) = self.hear(connection, pid) {
                return Some(question);
            }
        }
        for _ in 0..MOST_AT_ONCE {
            // An `accept` that finds nobody has made a socket all the same.
            if poll(&mut [PollFd::new(self.listener.as_fd(), PollFlags::POLLIN)], 0_u8) == Ok(0) {
                return None;
            }
            let (connection, pid) = socket::accept(&self.listener).ok()?;
            if let Some(question) = self.hear(connection, pid) {
                return Some(question);
            }
            // Anyone can connect, and a stranger's silence must not use up our descriptors.
            if self.waiting.len() > FEW_WAITING {
                self.waiting
                    .pop_back_if(|&mut (_, last)| last == pid && !process::is_descendant(pid));
            }
        }
        None
    }

    /// Keeps the connection waiting if its question has yet to come.
    fn hear(&mut self, connection: OwnedFd, pid: u32) -> Option<Question> {
        match socket::receive(&connection) {
            Ok((bytes, file)) => {
                let request: Request = bytemuck::try_pod_read_unaligned(&bytes).ok()?;
                let is_ours = request.password == self.config.password;
                return is_ours.then_some(Question { connection, pid, request, file });
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.waiting.push_back((connection, pid));
            }
            Err(error) => tracing::debug!(pid, "cannot hear an agent: {error}"),
        }
        None
    }

    pub fn answer(
        &mut self,
        Question { connection, pid, .. }: Question,
        reply: Reply,
        file: Option<BorrowedFd>,
    ) -> io::Result<()> {
        let reply = Reply { secret: self.config.secret, ..reply };
        socket::send(&connection, bytemuck::bytes_of(&reply), file)?;
        // The agent says by the same connection how a step has gone.
        if reply.stubs.start != 0 {
            self.waiting.push_back((connection, pid));
        }
        Ok(())
    }
}

//! The socket on which agents ask their questions.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, poll};

use crate::instrument::abi::{Config, Reply, Request, WILL_WRITE};
use crate::sys::memory::Revocable;
use crate::sys::{self, socket};
use crate::target::memory::{Memory, Write};
use crate::target::process;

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
    pub fn write(&self, memory: &Memory, writes: &[Write]) -> Result<()> {
        let source = Revocable::new(&Vec::from_iter(writes.iter().flat_map(|it| it.1).copied()))?;
        socket::send(&self.connection, &WILL_WRITE, Some(source.file.as_fd()))?;
        let mut rest = source.bytes();
        let copy = |&(address, bytes): &Write| Some((address, rest.split_off(..bytes.len())?));
        memory.write_steps(&[writes.iter().map_while(copy).collect()])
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
        let mut config = Config { secret: sys::random()?, ..bytemuck::Zeroable::zeroed() };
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
        let accepted = std::iter::from_fn(|| socket::accept(&self.listener).ok()).take(64);
        self.waiting.extend(accepted.filter(|&(_, pid)| process::is_descendant(pid)));
        for _ in 0..self.waiting.len() {
            let (connection, pid) = self.waiting.pop_front()?;
            match socket::receive(&connection) {
                Ok((bytes, file)) => {
                    if let Ok(request) = bytemuck::try_pod_read_unaligned(&bytes) {
                        return Some(Question { connection, pid, request, file });
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.waiting.push_back((connection, pid));
                }
                Err(error) => tracing::debug!(pid, "cannot hear an agent: {error}"),
            }
        }
        None
    }

    pub fn answer(
        &self,
        question: Question,
        reply: Reply,
        file: Option<BorrowedFd>,
    ) -> io::Result<()> {
        let reply = Reply { secret: self.config.secret, ..reply };
        socket::send(&question.connection, bytemuck::bytes_of(&reply), file)
    }
}

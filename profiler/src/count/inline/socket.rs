//! The socket on which agents ask their questions.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use crate::instrument::abi::{Config, Reply, Request};
use crate::sys::{self, socket};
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

//! The inline engine: puts the agent into each process, answers it, and reads what it counts.

#[path = "../../../agent/abi.rs"]
#[allow(dead_code, reason = "the recorder reads some of these structures only by offset")]
mod abi;
mod agent;
mod arena;
mod attached;
mod inject;
mod patch;
mod segment_size;
mod socket;
mod stubs;
mod tables;
mod trampoline;

use std::collections::HashMap;
use std::ffi::CString;
use std::io::Seek;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

#[cfg(any(test, feature = "fuzzing"))]
pub use abi::FIRST_TABLE;
pub use abi::FLARE_BYTES;
use agent::Agent;
pub use agent::diversion;
use anyhow::{Context, Result, ensure};
pub use arena::Arena;
pub use attached::AttachedAgents;
use nix::unistd::{AccessFlags, access};
use socket::{AgentSocket, Question};
pub use stubs::Origin;
use stubs::{Dense, StubBudget, Stubs};
pub use trampoline::{TRAMPOLINE_HOST, check_mcount, unprobe};

use super::{Engine, Log};
use crate::elf::Linking;
use crate::sys::memory::constant_file;
use crate::sys::{self, open_regular, spawn};
use crate::target::command::Program;
use crate::target::files::Files;
use crate::target::memory::Memory;
use crate::target::process;
use crate::target::space::Space;

/// The size of an arena. Only the pages in use take memory.
const CAPACITY: u64 = 64 << 30;

/// How the agent gets into a program.
#[derive(Clone, PartialEq)]
pub enum Route {
    /// By `LD_PRELOAD`, after any library that insists on coming first.
    Preload {
        first_library: String,
    },
    /// By ptrace, before the first instruction.
    Inject,
    None,
}

impl Route {
    pub fn of(program: Option<&Program>) -> Route {
        let Some(Program { code, privileged: false }) = program else { return Route::None };
        match code.linking {
            Linking::Glibc => {
                let sanitizer = code.needed.first().filter(|name| name.starts_with("libasan.so"));
                Route::Preload { first_library: sanitizer.cloned().unwrap_or_default() }
            }
            Linking::Static if code.has_runtime() => Route::Inject,
            _ => Route::None,
        }
    }
}

/// What the first program is executed with.
pub struct Launch {
    pub environment: Vec<CString>,
    pub agent: Option<OwnedFd>,
}

impl Launch {
    pub fn plain() -> Launch {
        Launch { environment: spawn::environment(), agent: None }
    }
}

/// A thread that waits to execute a program, or has failed to.
pub struct Exec {
    pub pid: u32,
    pub tid: u32,
    pub program: Option<Program>,
    pub failed: bool,
    question: Question,
}

pub struct Inline {
    files: Files,
    agent: Agent,
    socket: AgentSocket,
    arenas: HashMap<u32, Arena>,
    arenas_made: u32,
    /// `None` if no program is to have stubs.
    stub_budget: Option<StubBudget>,
    /// By pid, the patches that an agent is to make itself, and why we could not.
    delegated: HashMap<u32, (Vec<abi::Patch>, anyhow::Error)>,
}

/// For a process in which a copy of glibc could not be patched.
fn miss_hooks(log: &mut Log, why: std::fmt::Arguments) {
    log.miss(format!(
        "glibc could not be patched in a process: {why}. So calls in a static program, or in the \
         programs that a process started, may be missing, and those of its plugins may be mixed up. \
         As root, --engine uprobe counts them."
    ));
}

impl Inline {
    pub fn new(files: &Files, keeps_code: bool) -> Result<Inline> {
        let socket = AgentSocket::open().context("cannot open a socket for the inline engine")?;
        let agent = Agent::new(&socket.config, files).context("cannot set up the inline engine")?;
        Ok(Inline {
            files: files.clone(),
            agent,
            socket,
            arenas: HashMap::new(),
            arenas_made: 0,
            stub_budget: (!keeps_code).then(StubBudget::new),
            delegated: HashMap::new(),
        })
    }

    pub fn makes_stubs(&self) -> bool {
        self.stub_budget.is_some()
    }

    /// Does for the first exec what the agent does for the later ones.
    pub fn launch(&self, route: Route) -> Result<Launch> {
        let mut launch = Launch::plain();
        if route == Route::None {
            return Ok(launch);
        }
        let copy = |lowest| spawn::duplicate(self.agent.file.as_fd(), lowest);
        let agent = copy(abi::LOWEST_DESCRIPTOR).or_else(|_| copy(3))?;
        if let Route::Preload { first_library } = route {
            let values = launch.environment.iter().map(|variable| variable.as_bytes());
            let theirs = values.rev().find_map(|variable| variable.strip_prefix(b"LD_PRELOAD="));
            let number = agent.as_raw_fd();
            let mut preload = format!("LD_PRELOAD={first_library}:").into_bytes();
            preload.extend(theirs.unwrap_or_default());
            preload.extend(format!(":{}{number}", abi::PRELOAD_PATH).bytes());
            let marker = format!("{}{number}", abi::MARKER);
            launch.environment.extend([CString::new(preload)?, CString::new(marker)?]);
        }
        Ok(Launch { agent: Some(agent), ..launch })
    }

    /// For a static program that is stopped at its exec. If this fails, the program runs as it is,
    /// and the profile says that its calls were not counted.
    pub fn inject(&self, pid: u32) {
        let _ = inject::inject(pid, &self.agent, &self.files);
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.socket.descriptors()
    }

    /// Answers questions until there are none, or one is about an exec.
    pub fn serve(&mut self, log: &mut Log) -> Option<Exec> {
        loop {
            let mut question = self.socket.next()?;
            let (pid, kind) = (question.pid, question.request.kind);
            let Some(tid) = process::find_thread(pid, question.request.tid) else { continue };
            // An agent that gets no answer carries on without us.
            let _ = match kind {
                abi::HELLO => self.greet(question, tid, log),
                abi::LOADED => self.on_load(question, tid, log),
                abi::PATCHES | abi::PATCHES_FAILED => self.on_patches(question, log),
                abi::STUBS | abi::STUBS_MAPPED => self.on_stubs(question, tid),
                _ => {
                    let program =
                        question.file.take().and_then(|file| self.identify(&file, tid, log));
                    return Some(Exec { pid, tid, program, failed: kind != abi::EXEC, question });
                }
            };
        }
    }

    fn identify(&self, file: &OwnedFd, tid: u32, log: &mut Log) -> Option<Program> {
        let path = sys::path_of(file);
        if access(&path, AccessFlags::R_OK).is_err() && access(&path, AccessFlags::X_OK).is_ok() {
            log.miss_unreadable();
        }
        Program::of(open_regular(&path).ok()?, tid, &self.files).ok()
    }

    pub fn answer(&self, exec: Exec, route: Route) {
        let mut reply = abi::Reply::default();
        if let Route::Preload { first_library } = &route {
            reply.preload = 1;
            reply
                .first_library
                .iter_mut()
                .zip(first_library.bytes())
                .for_each(|(to, byte)| *to = byte);
        }
        let agent = (route != Route::None).then(|| self.agent.file.as_fd());
        let _ = self.socket.answer(exec.question, reply, agent);
    }

    fn greet(&mut self, question: Question, tid: u32, log: &mut Log) -> Result<()> {
        let (pid, space) = (question.pid, Arc::new(Space::read(tid, &self.files)?));
        let arena = Arena::create(pid, Arc::clone(&space))?;
        let theirs = arena.lend()?;
        let program = log.start(pid, &self.files);
        let is_patched = self.patch((pid, tid), &space, &Space::default(), log);
        let has_stubs = is_patched
            && program.is_some_and(|it| it.may_have_stubs())
            && self.stub_budget.as_mut().is_some_and(StubBudget::take);
        self.arenas_made += 1;
        let reply = abi::Reply {
            foreign: u32::from(question.is_foreign()),
            arena: self.arenas_made,
            arena_bytes: arena.capacity(),
            has_stubs: has_stubs.into(),
            has_patches: self.delegated.contains_key(&pid).into(),
            loader_state: patch::loader_state(&space).map_or(0, |address| address.0),
            ..abi::Reply::default()
        };
        self.arenas.insert(self.arenas_made, arena);
        log.cover(pid, Engine::Inline, space, None);
        Ok(self.socket.answer(question, reply, Some(theirs.as_fd()))?)
    }

    /// Patches the parts of glibc that are new in `space`, and returns whether we could write them. If
    /// we could not, the agent is asked to, since it needs no right to another process's memory.
    fn patch(
        &mut self,
        (pid, tid): (u32, u32),
        space: &Space,
        before: &Space,
        log: &mut Log,
    ) -> bool {
        self.delegated.remove(&pid);
        let patches = match patch::plan(&self.agent, space, before) {
            Ok(patches) => patches,
            Err(error) => {
                miss_hooks(log, format_args!("{error:#}"));
                return false;
            }
        };
        let Err(error) = patch::write(tid, &patches) else { return true };
        self.delegated.retain(|&pid, _| process::exists(pid));
        self.delegated.insert(pid, (patches, error));
        false
    }

    fn on_patches(&mut self, question: Question, log: &mut Log) -> Result<()> {
        let (patches, why) = self.delegated.get(&question.pid).context("it has no patches")?;
        if question.request.kind == abi::PATCHES_FAILED {
            let error = std::io::Error::from_raw_os_error(question.request.error);
            miss_hooks(log, format_args!("{why:#}, and it may not change its own: {error}"));
            return Ok(());
        }
        let mut file = constant_file("arcprof-patches", bytemuck::cast_slice(patches))?;
        file.rewind()?;
        Ok(self.socket.answer(question, abi::Reply::default(), Some(file.as_fd()))?)
    }

    /// If either step fails, mcount counts the calls.
    fn on_stubs(&mut self, question: Question, tid: u32) -> Result<()> {
        let arena = self.arenas.get_mut(&question.request.arena).context("no such arena")?;
        ensure!(arena.may_have_stubs(question.pid), "it is not the first to ask");
        // This comes first, so that it can't be the memory of a later program than the one we look at.
        let memory = Memory::open(tid)?;
        let (program, space) =
            (process::open_executable(tid, &self.files)?, Space::read(tid, &self.files)?);
        let stubs = Stubs::plan(tid, &program, &space, &self.agent).context("it gets no stubs")?;
        let reply = abi::Reply {
            stubs: stubs.count() as u32,
            stubs_at: stubs.address().0,
            ..abi::Reply::default()
        };
        if question.request.kind == abi::STUBS {
            let file = stubs.file(&self.agent, &space, question.request.tickets)?;
            return Ok(self.socket.answer(question, reply, Some(file.as_fd()))?);
        }
        let dense = Dense::create(stubs.clone())?;
        stubs.divert(&memory, &space, &self.agent)?;
        Ok(self.socket.answer(question, reply, Some(arena.dense.insert(dense).file().as_fd()))?)
    }

    fn on_load(&mut self, question: Question, tid: u32, log: &mut Log) -> Result<()> {
        let number = question.request.arena;
        let before =
            self.arenas.get(&number).context("no such arena")?.space(question.request.generation);
        let space = Arc::new(Space::read(tid, &self.files)?);
        // dlmopen loads another libc, and so does a static program's dlopen.
        self.patch((question.pid, tid), &space, &before, log);
        let arena = self.arenas.get_mut(&number).context("no such arena")?;
        let label = if question.is_foreign() { 0 } else { question.pid };
        let generation = arena.remap(label, &before, Arc::clone(&space), log);
        let has_stubs = stubs::are_harmless(&space, &self.agent).into();
        log.cover(question.pid, Engine::Inline, space, None);
        let has_patches = self.delegated.contains_key(&question.pid).into();
        let reply = abi::Reply { generation, has_stubs, has_patches, ..abi::Reply::default() };
        Ok(self.socket.answer(question, reply, None)?)
    }

    pub fn collect(&mut self, all: bool, log: &mut Log) {
        self.arenas.retain(|_, arena| arena.collect(all, log));
    }
}

//! The agents of a launched command: getting them into each program, and answering them.

use std::collections::HashMap;
use std::ffi::CString;
use std::fs::File;
use std::io::Seek;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use nix::unistd::{AccessFlags, access};

use super::arena::Arena;
use super::fresh::Fresh;
use super::socket::{AgentSocket, Question};
use super::stubs::{Change, Installer};
use super::{inject, open_agent, timers};
use crate::count::Log;
use crate::elf::{AGENT, Glibc, Linking};
use crate::instrument::stubs::Plans;
use crate::instrument::thunks::Duties;
use crate::instrument::{abi, hooks};
use crate::replay::{Cause, EngineEvent, Gap, Note, Unsampled, WHOLE_RUN};
use crate::sample::{self, Timers};
use crate::sys::memory::constant_file;
use crate::sys::{self, OrLog, reopen_regular, spawn};
use crate::target::command::Program;
use crate::target::files::{Code, Files};
use crate::target::gmon_prefix::GmonPrefixes;
use crate::target::memory::{Memory, Pen};
use crate::target::process;
use crate::target::space::{Mapping, Space, Update};

/// How much of its arena a program maps at first. The larger one lets hundreds of threads and children
/// begin with no system call.
const VIEW_BYTES: u64 = 2 << 20;
const MOST_VIEW_BYTES: u64 = 9 << 20;
const FRUGAL_ROOM_BYTES: u64 = 96 << 10;
/// Under a lower limit on address space, a program gets the smaller view.
const AMPLE_ADDRESS_SPACE: u64 = 256 << 20;

/// How the agent gets into a program.
#[derive(Clone, PartialEq)]
pub enum Route {
    /// By `LD_PRELOAD`, after any library that must be loaded first, such as libasan.
    Preload {
        first_library: String,
    },
    /// By ptrace, before the first instruction.
    Inject,
    None,
}

impl Route {
    pub fn of(program: Option<&Program>) -> Route {
        let Some(Program { code, privileged: false, has_low_address_space_limit: false }) = program
        else {
            return Route::None;
        };
        match code.linking {
            Linking::Glibc => {
                let sanitizer = code.needed.first().filter(|name| name.starts_with("libasan.so"));
                Route::Preload { first_library: sanitizer.cloned().unwrap_or_default() }
            }
            Linking::Static if code.has_runtime() => Route::Inject,
            Linking::Static | Linking::Other => Route::None,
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

pub struct LaunchedAgents {
    pub gmon_prefixes: GmonPrefixes,
    /// If the agents are to sample too.
    pub timers: Option<Timers>,
    files: Files,
    agent: File,
    _code: Code,
    socket: AgentSocket,
    arenas: HashMap<u32, Arena>,
    arenas_made: u32,
    /// `None` if no program is to have stubs.
    installer: Option<Installer>,
    needs_stubs: bool,
    /// By pid, the patches that an agent is to make itself, and why we could not.
    delegated: HashMap<u32, (Vec<abi::Patch>, anyhow::Error)>,
}

/// Whether the process must not be given much address space.
fn is_frugal(tid: u32, space: &Space) -> bool {
    process::address_space_limit(tid) < AMPLE_ADDRESS_SPACE
        || space.mappings().any(|mapping| mapping.code.imports(Glibc::Mlockall))
}

fn failed(error: anyhow::Error) -> EngineEvent {
    EngineEvent::AgentFailed(None, Gap::Failed(Cause::of(error)))
}

impl LaunchedAgents {
    /// Without `plans`, no program's code is changed.
    pub fn new(files: &Files, plans: Option<&Arc<Plans>>) -> Result<LaunchedAgents> {
        let socket = AgentSocket::open().context("cannot open a socket for the inline engine")?;
        let (agent, _code) =
            open_agent(&socket.config, files).context("cannot set up the inline engine")?;
        Ok(LaunchedAgents {
            gmon_prefixes: GmonPrefixes::default(),
            timers: None,
            files: files.clone(),
            agent,
            _code,
            socket,
            arenas: HashMap::new(),
            arenas_made: 0,
            installer: plans.map(Installer::new),
            needs_stubs: plans.is_some_and(|plans| plans.are_essential()),
            delegated: HashMap::new(),
        })
    }

    pub fn makes_stubs(&self) -> bool {
        self.installer.is_some()
    }

    /// Does for the first exec what the agent does for the later ones.
    pub fn launch(&self, route: Route) -> Result<Launch> {
        let mut launch = Launch::plain();
        if route == Route::None {
            return Ok(launch);
        }
        let copy = |lowest| spawn::duplicate(self.agent.as_fd(), lowest);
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

    /// For a static program that is stopped at its exec. If this fails, the program runs as it is.
    pub fn inject(&self, pid: u32, log: &mut Log) {
        if let Err(error) = inject::inject(pid, &self.agent, &self.files) {
            log.start(pid, &self.files);
            log.add(pid, failed(error.context("the inline engine could not enter it")));
        }
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.socket.descriptors()
    }

    /// Answers questions until there are none, or one is about an exec.
    pub fn serve(&mut self, log: &mut Log) -> Option<Exec> {
        loop {
            let mut question = self.socket.next()?;
            let (pid, kind) = (question.pid, question.request.kind);
            if question.is_abandoned() {
                if process::is_live(pid) {
                    log.add(WHOLE_RUN, EngineEvent::Noted(Note::KeptWaiting));
                }
                continue;
            }
            let Some(tid) = process::find_thread(pid, question.request.pid, question.request.tid)
            else {
                continue;
            };
            let answered = match kind {
                abi::HELLO => {
                    self.greet(question, tid, log)
                        .unwrap_or_else(|error| log.add(pid, failed(error)));
                    continue;
                }
                abi::ARENA_FAILED => {
                    let gap = Gap::NoArena(Cause::errno(question.request.error));
                    log.add(pid, EngineEvent::AgentFailed(None, gap));
                    continue;
                }
                abi::LOADED => self.on_load(question, tid, log),
                abi::PATCHES | abi::PATCHES_FAILED => self.on_patches(question, log),
                abi::OUTBOX => self.on_outbox(question, tid, log),
                abi::STUBS => self.on_stubs(question, tid, log),
                _ => {
                    let program =
                        question.file.take().and_then(|file| self.identify(&file.into(), tid, log));
                    return Some(Exec { pid, tid, program, failed: kind != abi::EXEC, question });
                }
            };
            // Without an answer, the agent tells libraries apart by time, and goes without stubs.
            answered.or_log(format_args!("answer the agent in {pid}"));
        }
    }

    fn identify(&self, file: &File, tid: u32, log: &mut Log) -> Option<Program> {
        let opened = reopen_regular(file);
        let may = |how| access(&sys::path_of(file), how).is_ok();
        if opened.is_err() && !may(AccessFlags::R_OK) && may(AccessFlags::X_OK) {
            log.miss(WHOLE_RUN, Gap::UnreadableProgram);
        }
        Program::of(opened.ok()?, tid, &self.files).or_log("examine a program")
    }

    pub fn answer(&mut self, exec: Exec, route: Route) {
        let mut reply = abi::Reply::default();
        if let Route::Preload { first_library } = &route {
            reply.preload = 1;
            reply.is_loader =
                exec.program.is_some_and(|program| program.code.interpreter.is_none()).into();
            for (to, byte) in reply.first_library.iter_mut().zip(first_library.bytes()) {
                *to = byte;
            }
        }
        let agent = (route != Route::None).then(|| self.agent.as_fd());
        self.socket.answer(exec.question, reply, agent).or_log("answer an exec");
    }

    fn greet(&mut self, question: Question, tid: u32, log: &mut Log) -> Result<()> {
        let pid = question.pid;
        let name =
            log.start(pid, &self.files).map(|code| code.name().to_owned()).unwrap_or_default();
        let update =
            Space::default().update(tid, &self.files, None).context("cannot read its mappings")?;
        if self.makes_stubs() || update.space.is_instrumented() {
            self.gmon_prefixes.look_at(pid, tid);
        }
        let space = Arc::new(update.space.clone());
        let mut arena = Arena::create(pid, self.arenas_made + 1, Arc::clone(&space))?;
        let arena_bytes = arena.capacity();
        let theirs = arena.lend().context("cannot share the memory for its counts")?;
        let ruled_out = self.timers.as_ref().map(|_| timers::ruled_out_at_start(tid, &space));
        if let Some(Some(why)) = ruled_out {
            log.not_sampled(&name, why);
        }
        arena.duties =
            Duties { has_timers: ruled_out == Some(None), has_stubs: self.makes_stubs() };
        let plan = hooks::plan(tid, &Space::default(), &update, &mut arena.thunks, arena.duties);
        if plan.is_err() && std::mem::take(&mut arena.duties.has_timers) {
            log.not_sampled(&name, Unsampled::Unhooked);
        }
        let starts_timers = arena.duties.has_timers.into();
        self.patch(&question, tid, plan, log);
        if space.drives_profiler() {
            log.add(pid, EngineEvent::Noted(Note::DrivesProfiler));
        }
        // Go's execs pass by glibc, so we must assume one.
        if space.mappings().any(|mapping| mapping.code.is_go) {
            log.add(WHOLE_RUN, EngineEvent::Execs(1));
        }
        log.add(pid, EngineEvent::Mapped(Arc::clone(&space)));
        arena.needs_stubs = self.needs_stubs;
        self.arenas_made += 1;
        self.arenas.insert(self.arenas_made, arena);
        let layout =
            self.prepare_stubs(&question, tid, self.arenas_made, &update, &Fresh::All, log);
        let table_bytes = u64::from(layout.pages) * abi::PAGE as u64;
        let view_bytes = if table_bytes == 0 && !space.is_instrumented() || is_frugal(tid, &space) {
            (abi::FIRST_TABLE as u64 + table_bytes + FRUGAL_ROOM_BYTES)
                .next_multiple_of(abi::PAGE as u64)
        } else {
            (64 * table_bytes).clamp(VIEW_BYTES, MOST_VIEW_BYTES)
        };
        let reply = abi::Reply {
            foreign: u32::from(question.is_foreign()),
            arena: self.arenas_made,
            arena_bytes,
            starts_timers,
            shares_tls: self.may_share_tls_unseen(&update).into(),
            layout,
            has_patches: self.delegated.contains_key(&pid).into(),
            view_bytes,
            r_debug: hooks::r_debug(&space).unwrap_or(0),
            clock_gettime: hooks::vdso_clock(&space)
                .filter(|_| sys::is_clock_in_vdso())
                .map_or(0, |address| address.0),
            ..abi::Reply::default()
        };
        log.add(pid, EngineEvent::Offered(self.arenas_made));
        self.socket.answer(question, reply, Some(theirs.as_fd())).context("cannot answer its agent")
    }

    /// Whether `-pg` code may come to run in a thread that has no storage of its own, and that no hook or stub sees born.
    fn may_share_tls_unseen(&self, Update { space, added, .. }: &Update) -> bool {
        let clones_without_tls =
            |mapping: &Mapping| mapping.code.path != AGENT && mapping.code.clones_without_tls();
        if self.makes_stubs() {
            return false;
        }
        if added.iter().any(|new| new.code.instrumented) {
            space.mappings().any(clones_without_tls)
        } else {
            space.is_instrumented() && added.iter().any(clones_without_tls)
        }
    }

    /// Patches glibc. If we may not write to it, the agent is asked to, since that needs no right to another
    /// process's memory.
    fn patch(
        &mut self,
        question: &Question,
        tid: u32,
        plan: Result<Vec<abi::Patch>>,
        log: &mut Log,
    ) {
        let pid = question.pid;
        self.delegated.remove(&pid);
        let patches = match plan {
            Ok(patches) if patches.is_empty() => return,
            Ok(patches) => patches,
            Err(error) => return log.miss(WHOLE_RUN, Gap::NoHooks(Cause::of(error))),
        };
        let write = |pen: &mut Pen| {
            patches
                .iter()
                .try_for_each(|patch| pen(patch.address, &patch.bytes[..patch.length as usize]))
        };
        let written = Memory::open(tid).and_then(|memory| question.write(&memory, &write));
        let Err(error) = written else { return };
        tracing::debug!(pid, "its agent is to patch glibc, because {error:#}");
        self.delegated.retain(|&pid, _| process::exists(pid));
        self.delegated.insert(pid, (patches, error));
    }

    fn on_patches(&mut self, question: Question, log: &mut Log) -> Result<()> {
        let (patches, why) = self.delegated.get(&question.pid).context("it has no patches")?;
        if question.request.kind == abi::PATCHES_FAILED {
            let error = std::io::Error::from_raw_os_error(question.request.error);
            let cause = Cause(format!("{why:#}, and it may not change its own: {error}"));
            log.miss(WHOLE_RUN, Gap::NoHooks(cause));
            return Ok(());
        }
        let mut file = constant_file("arcprof-patches", bytemuck::cast_slice(patches))?;
        file.rewind()?;
        Ok(self.socket.answer(question, abi::Reply::default(), Some(file.as_fd()))?)
    }

    fn prepare_stubs(
        &mut self,
        question: &Question,
        tid: u32,
        arena: u32,
        update: &Update,
        fresh: &Fresh,
        log: &mut Log,
    ) -> abi::StubLayout {
        let (pid, has_stubs) = (question.pid, question.request.has_stubs != 0);
        let (Some(installer), Some(arena)) = (&mut self.installer, self.arenas.get_mut(&arena))
        else {
            return abi::StubLayout::default();
        };
        let obstacle = self.delegated.get(&pid).map(|(_, why)| anyhow!("{why:#}"));
        let is_frugal = is_frugal(tid, &update.space) || arena.capacity() < super::CAPACITY / 64;
        let change = Change { pid, tid, update, fresh, has_stubs, obstacle, is_frugal };
        installer.prepare(change, arena, log)
    }

    fn on_outbox(&mut self, question: Question, tid: u32, log: &mut Log) -> Result<()> {
        let (pid, arena) = (question.pid, question.request.arena);
        let space = self.arenas.get(&arena).context("no such arena")?.snapshot(0);
        let program = sample::timers::Program { pid, arena, is_frugal: is_frugal(tid, &space) };
        let lent = self.timers.as_ref().context("it is not to be sampled")?.lend_outbox(program);
        let (file, arena_bytes) = lent.inspect_err(|error| {
            log.add(pid, EngineEvent::Noted(Note::NoOutbox(Cause::of(error))));
        })?;
        let reply = abi::Reply { arena_bytes, ..abi::Reply::default() };
        Ok(self.socket.answer(question, reply, Some(file.as_fd()))?)
    }

    fn on_stubs(&mut self, question: Question, tid: u32, log: &mut Log) -> Result<()> {
        let arena = self.arenas.get_mut(&question.request.arena).context("no such arena")?;
        let (reply, file) =
            self.installer.as_mut().context("it gets no stubs")?.step(&question, tid, arena, log);
        Ok(self.socket.answer(question, reply, file.as_ref().map(AsFd::as_fd))?)
    }

    fn on_load(&mut self, question: Question, tid: u32, log: &mut Log) -> Result<()> {
        let number = question.request.arena;
        let arena = self.arenas.get_mut(&number).context("no such arena")?;
        let before = arena.snapshot(question.request.snapshot);
        let newest = Some(question.request.newest).filter(|&address| address != 0);
        let update = before.update(tid, &self.files, newest)?;
        if update.added.iter().any(|new| new.code.instrumented) {
            self.gmon_prefixes.look_at(question.pid, tid);
        }
        let fresh = Fresh::read(question.request.fresh, tid);
        // dlmopen loads another libc, and so does a static program's dlopen. Its agent can hook that
        // even if we may not read the loader's list.
        let mut runtimes = update.added.iter().filter(|text| text.code.has_runtime());
        let plan = match runtimes.find(|text| fresh.excludes(text)) {
            Some(text) => Err(anyhow!("its {} may have been running already", text.code.name())),
            None => hooks::plan(tid, &before, &update, &mut arena.thunks, arena.duties),
        };
        let mut new = update.added.iter().filter(|_| arena.duties.has_timers);
        let ruled_out =
            new.find_map(|new| Some((new.code.name(), timers::ruled_out_by(&new.code)?)));
        ruled_out.inspect(|&(name, why)| log.not_sampled(name, why));
        let stops_timers = (ruled_out.is_some() || plan.is_err() && arena.duties.has_timers).into();
        self.patch(&question, tid, plan, log);
        let arena = self.arenas.get_mut(&number).context("no such arena")?;
        let label = if question.is_foreign() { 0 } else { question.pid };
        let snapshot = arena.remap(label, Arc::new(update.space.clone()), update.has_removed, log);
        let now = arena.snapshot(snapshot);
        let (pid, time) = (question.pid, sys::now());
        let layout = self.prepare_stubs(&question, tid, number, &update, &fresh, log);
        let has_patches = self.delegated.contains_key(&pid).into();
        let shares_tls = self.may_share_tls_unseen(&update).into();
        let reply = abi::Reply {
            snapshot,
            layout,
            has_patches,
            stops_timers,
            shares_tls,
            ..abi::Reply::default()
        };
        // This fails unless the agent has waited all along.
        self.socket.answer(question, reply, None)?;
        log.add_at(time, pid, EngineEvent::Loaded { before, now, added: update.added });
        log.add_at(time, pid, EngineEvent::Offered(number));
        Ok(())
    }

    pub fn collect(&mut self, all: bool, log: &mut Log) {
        self.arenas.retain(|_, arena| arena.collect(all, log));
    }
}

//! Counting in a launched command, whose processes wait for us at each exec.

use std::os::fd::BorrowedFd;

use anyhow::{Context, Result};

use super::inline::{Inline, Launch, Route};
use super::uprobe::{FunctionFilter, LaunchedUprobes};
use super::{Engine, Log};
use crate::sys::wait::Resume;
use crate::target::command::Program;
use crate::target::files::Files;
use crate::target::trace::{Stop, Tracer};

pub struct LaunchedCounters {
    engine: Engine,
    files: Files,
    tracer: Tracer,
    inline: Option<Inline>,
    uprobes: Option<LaunchedUprobes>,
    pub log: Log,
}

impl LaunchedCounters {
    pub fn new(
        engine: Engine,
        filter: &FunctionFilter,
        keeps_code: bool,
        files: &Files,
    ) -> Result<LaunchedCounters> {
        let wants_inline = matches!(engine, Engine::Auto | Engine::Inline);
        Ok(LaunchedCounters {
            engine,
            files: files.clone(),
            tracer: Tracer::default(),
            inline: wants_inline.then(|| Inline::new(files, keeps_code)).transpose()?,
            uprobes: (engine == Engine::Uprobe)
                .then(|| LaunchedUprobes::load(files, filter))
                .transpose()?,
            log: Log::default(),
        })
    }

    pub fn makes_stubs(&self) -> bool {
        self.inline.as_ref().is_some_and(Inline::makes_stubs)
    }

    /// What the first process needs in order to execute its program.
    pub fn launch(&self, program: Option<&Program>) -> Result<Launch> {
        match &self.inline {
            Some(inline) => inline.launch(Route::of(program)),
            None => Ok(Launch::plain()),
        }
    }

    /// Takes hold of the first process, which has yet to execute its program.
    pub fn adopt(&mut self, pid: u32, program: Option<&Program>) -> Result<()> {
        if program.is_none() && self.inline.is_some() {
            self.log.miss_unreadable();
        }
        if let (Some(uprobes), Some(program)) = (&self.uprobes, program) {
            uprobes.check(&program.code)?;
        }
        let remedy = "A debugger, a container or kernel.yama.ptrace_scope may forbid ptrace. \
                      The inline engine counts a dynamically linked program without it.";
        let traced = match &mut self.uprobes {
            Some(uprobes) => uprobes.follow(pid, pid, &mut self.tracer),
            None if self.inline.is_some() => self.prepare_exec(pid, pid, program).map(drop),
            None => Ok(()),
        };
        let matters = self.engine == Engine::Uprobe || program.is_some_and(|p| p.code.instrumented);
        traced.or_else(|error| match matters {
            true => Err(anyhow::anyhow!("{error}\n  {remedy}")).context("cannot trace the program"),
            false => Ok(()),
        })
    }

    /// Traces a thread that is about to execute a program, if that is the way to count its calls.
    fn prepare_exec(
        &mut self,
        pid: u32,
        tid: u32,
        program: Option<&Program>,
    ) -> std::io::Result<Route> {
        let route = Route::of(program);
        match route {
            Route::Preload { .. } => {}
            Route::Inject => self.tracer.seize(tid, false)?,
            Route::None => self.prepare_closed_exec(pid, tid, program),
        }
        Ok(route)
    }

    /// The agent can't enter this program. If it is privileged, perf won't report it either.
    fn prepare_closed_exec(&mut self, pid: u32, tid: u32, program: Option<&Program>) {
        let Some(Program { code, privileged: true }) = program else { return };
        if !code.instrumented {
            self.log.notes.insert(format!(
                "{} changes its privileges, so any calls in the programs that it started were not counted.",
                code.name()
            ));
            return;
        }
        // Only root's tracing leaves such a program its privileges.
        if self.engine == Engine::Auto && nix::unistd::geteuid().is_root() {
            self.uprobes = self
                .uprobes
                .take()
                .or_else(|| LaunchedUprobes::load(&self.files, &FunctionFilter::default()).ok());
        }
        if self.uprobes.as_mut().is_none_or(|it| it.follow(pid, tid, &mut self.tracer).is_err()) {
            self.log.miss(format!(
                "Calls in {} were not counted: it changes its privileges, so only root's uprobes can.",
                code.name()
            ));
        }
    }

    /// What to wait on before calling [`LaunchedCounters::serve`].
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.inline.iter().flat_map(Inline::descriptors).collect()
    }

    /// Answers the processes that wait for the recorder.
    pub fn serve(&mut self) {
        let Some(mut inline) = self.inline.take() else { return };
        while let Some(exec) = inline.serve(&mut self.log) {
            if exec.failed {
                self.tracer.release(exec.tid);
                self.uprobes.iter_mut().for_each(|uprobes| uprobes.on_end(exec.pid));
                inline.answer(exec, Route::None);
            } else {
                let route = self.prepare_exec(exec.pid, exec.tid, exec.program.as_ref());
                inline.answer(exec, route.unwrap_or(Route::None));
            }
        }
        self.inline = Some(inline);
    }

    /// Deals with a tracee that has stopped. Returns true if it did so for job control.
    pub fn on_trap(&mut self, tid: u32, signal: i32, event: i32) -> bool {
        let how = match (self.tracer.on_trap(tid, signal, event), &mut self.uprobes) {
            (None, _) => return false,
            (Some(Stop::Suspended), _) => return true,
            (Some(Stop::Exec { .. }), uprobes)
                if !uprobes.as_ref().is_some_and(|u| u.follows(tid)) =>
            {
                self.inline.iter().for_each(|inline| inline.inject(tid));
                Resume::Untraced
            }
            (Some(stop), Some(uprobes)) => uprobes.on_stop(tid, stop, &mut self.log),
            (Some(_), None) => Resume::Freely,
        };
        self.tracer.resume(tid, how);
        false
    }

    pub fn on_load(&mut self, pid: u32) {
        self.uprobes.iter_mut().for_each(|uprobes| uprobes.on_load(pid, &mut self.log));
    }

    pub fn on_end(&mut self, tid: u32) {
        self.tracer.on_end(tid);
        self.uprobes.iter_mut().for_each(|uprobes| uprobes.on_end(tid));
    }

    /// Logs what has happened so far, and the calls of ended processes or of `all`.
    pub fn collect(&mut self, all: bool) {
        self.inline.iter_mut().for_each(|inline| inline.collect(all, &mut self.log));
        self.uprobes.iter_mut().for_each(|uprobes| uprobes.collect(all, &mut self.log));
    }
}

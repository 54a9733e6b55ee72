//! Counting in a launched command, whose processes wait for us at each exec.

use std::os::fd::BorrowedFd;

use anyhow::{Context, Result};

use super::inline::{Launch, LaunchedAgents, Route, timers};
use super::uprobe::LaunchedUprobes;
use super::{Counters, Engine, Log, Scan};
use crate::elf::Linking;
use crate::instrument::FunctionFilter;
use crate::replay::{Cause, EngineEvent, FollowUp, Gap, Note, WHOLE_RUN};
use crate::sample::Timers;
use crate::sys::OrLog;
use crate::sys::wait::Resume;
use crate::target::command::Program;
use crate::target::files::{Code, Files};
use crate::target::gmon_prefix::GmonPrefixes;
use crate::target::trace::{Stop, Tracer};

pub struct LaunchedCounters {
    engine: Engine,
    files: Files,
    tracer: Tracer,
    inline: Option<LaunchedAgents>,
    uprobes: Option<LaunchedUprobes>,
    has_timers: bool,
    log: Log,
}

impl LaunchedCounters {
    pub fn new(
        engine: Engine,
        filter: &FunctionFilter,
        has_stubs: bool,
        files: &Files,
    ) -> Result<LaunchedCounters> {
        let wants_inline = matches!(engine, Engine::Auto | Engine::Inline);
        Ok(LaunchedCounters {
            engine,
            files: files.clone(),
            tracer: Tracer::default(),
            inline: wants_inline
                .then(|| LaunchedAgents::new(files, has_stubs.then_some(&filter.plans)))
                .transpose()?,
            uprobes: (engine == Engine::Uprobe)
                .then(|| LaunchedUprobes::load(files, filter))
                .transpose()?,
            has_timers: false,
            log: Log::default(),
        })
    }

    /// Has the agents sample too. Where no call is wanted, they go in for that alone.
    pub fn sample_by(&mut self, timers: &Timers) -> Result<()> {
        let inline =
            self.inline.take().map_or_else(|| LaunchedAgents::new(&self.files, None), Ok)?;
        self.inline.insert(inline).timers = Some(timers.clone());
        self.has_timers = true;
        Ok(())
    }

    pub fn makes_stubs(&self) -> bool {
        self.inline.as_ref().is_some_and(LaunchedAgents::makes_stubs)
    }

    pub fn gmon_prefixes(&self) -> GmonPrefixes {
        self.inline.as_ref().map(|inline| inline.gmon_prefixes.clone()).unwrap_or_default()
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
            self.log.miss(WHOLE_RUN, Gap::UnreadableProgram);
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
        let matters = self.engine == Engine::Uprobe
            || program.is_some_and(|program| program.code.instrumented);
        match traced {
            Err(error) if matters => {
                Err(anyhow::anyhow!("{error}\n  {remedy}")).context("cannot trace the program")
            }
            Ok(()) | Err(_) => Ok(()),
        }
    }

    /// Traces a thread that is about to execute a program, if that is the way to count its calls.
    fn prepare_exec(
        &mut self,
        pid: u32,
        tid: u32,
        program: Option<&Program>,
    ) -> std::io::Result<Route> {
        let route = Route::of(program);
        let prepared = if route == Route::Inject { self.tracer.seize(tid, false) } else { Ok(()) };
        let gap = match (&prepared, program) {
            (Err(error), _) => {
                Some(Gap::Failed(Cause(format!("it is static, and can't be traced: {error}"))))
            }
            (_, Some(Program { code, privileged: true, .. })) => {
                self.prepare_privileged(pid, tid, code)
            }
            (_, Some(Program { code, .. })) if route == Route::None && code.is_go => Some(Gap::Go),
            (_, Some(Program { code, .. }))
                if route == Route::None && code.linking == Linking::Other =>
            {
                Some(Gap::NotGlibc)
            }
            (_, Some(Program { code, has_low_address_space_limit: false, .. }))
                if route == Route::None && code.linking == Linking::Static =>
            {
                Some(Gap::StrippedStatic)
            }
            (_, Some(Program { has_low_address_space_limit: true, .. })) => {
                Some(Gap::LowAddressSpaceLimit)
            }
            _ => None,
        };
        if let Some(program) = program.filter(|_| self.has_timers)
            && let Some(why) =
                timers::ruled_out_at_exec(program, prepared.is_ok().then_some(&route))
        {
            self.log.not_sampled(program.code.name(), why);
        }
        self.log
            .add(pid, EngineEvent::WillExec(program.map(|program| (program.code.clone(), gap))));
        prepared.map(|()| route)
    }

    /// The agent can't enter such a program, and perf won't report it. Only root's tracing leaves it
    /// its privileges.
    fn prepare_privileged(&mut self, pid: u32, tid: u32, code: &Code) -> Option<Gap> {
        if !code.instrumented {
            self.log.add(WHOLE_RUN, EngineEvent::Noted(Note::PrivilegedParent(code.name().into())));
            return None;
        }
        if self.uprobes.is_none() && self.engine == Engine::Auto && nix::unistd::geteuid().is_root()
        {
            self.uprobes = LaunchedUprobes::load(&self.files, &FunctionFilter::default())
                .or_log("use uprobes");
        }
        let uprobes = self.uprobes.as_mut();
        let followed = uprobes.and_then(|uprobes| {
            uprobes.follow(pid, tid, &mut self.tracer).or_log("trace a program")
        });
        followed.is_none().then_some(Gap::Privileged)
    }

    /// What to wait on before calling [`LaunchedCounters::serve`].
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.inline.iter().flat_map(LaunchedAgents::descriptors).collect()
    }

    /// Answers the processes that wait for the recorder.
    pub fn serve(&mut self) {
        let Some(mut inline) = self.inline.take() else { return };
        while let Some(exec) = inline.serve(&mut self.log) {
            if exec.failed {
                self.tracer.release(exec.tid);
                if let Some(uprobes) = &mut self.uprobes {
                    uprobes.on_end(exec.pid);
                }
                self.log.add(exec.pid, EngineEvent::WillExec(None));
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
        if event == 0
            && self
                .uprobes
                .as_mut()
                .is_some_and(|uprobes| uprobes.on_signal(tid, signal, &mut self.log))
        {
            self.tracer.resume(tid, Resume::Freely);
            return false;
        }
        let how = match (self.tracer.on_trap(tid, signal, event), &mut self.uprobes) {
            (None, _) => return false,
            (Some(Stop::Suspended), _) => return true,
            (Some(Stop::Exec { .. }), uprobes)
                if !uprobes.as_ref().is_some_and(|u| u.follows(tid)) =>
            {
                if let Some(inline) = &self.inline {
                    inline.inject(tid, &mut self.log);
                }
                Resume::Untraced
            }
            (Some(stop), Some(uprobes)) => uprobes.on_stop(tid, stop, &mut self.log),
            (Some(_), None) => Resume::Freely,
        };
        self.tracer.resume(tid, how);
        false
    }

    pub fn on_end(&mut self, tid: u32) {
        self.tracer.on_end(tid);
        if let Some(uprobes) = &mut self.uprobes {
            uprobes.on_end(tid);
        }
    }
}

impl Counters for LaunchedCounters {
    fn log(&mut self) -> &mut Log {
        &mut self.log
    }

    fn collect(&mut self, scan: Scan, _: u64) -> Vec<u32> {
        if let Some(inline) = &mut self.inline {
            inline.collect(scan > Scan::Ended, &mut self.log);
        }
        if let Some(uprobes) = &mut self.uprobes {
            uprobes.collect(scan, &mut self.log);
        }
        Vec::new()
    }

    fn follow_up(&mut self, pid: u32, what: FollowUp) {
        if let (FollowUp::Loaded, Some(uprobes)) = (what, &mut self.uprobes) {
            uprobes.on_load(pid, &mut self.log);
        }
    }
}

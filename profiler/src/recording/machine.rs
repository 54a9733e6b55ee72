//! Recording every program that the daemon wants, each into profiles of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::recorder::{Occasion, Recorder, Subject};
use super::tally::{Tallied, Tallies};
use super::{Choices, Draft, Options, unmeasured};
use crate::count::{AttachedCounters, Counters};
use crate::instrument::stubs::Plans;
use crate::replay::{EngineEvent, Expected, Gap, Note, ProcessRow, Scope};
use crate::sample::{self, RootsId};
use crate::target::files::{Code, Files};
use crate::target::held_exec::HeldExec;
use crate::target::process;
use crate::target::running::Running;

/// Which of the processes that pass the filters are profiled.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Programs {
    /// Those with calls to count: built with -pg, or named by --count-in, --count or --latency
    #[default]
    Pg,
    /// All of them. The others are only sampled, with nothing put into them
    All,
}

impl Programs {
    pub fn name(self) -> &'static str {
        match self {
            Programs::Pg => "pg",
            Programs::All => "all",
        }
    }
}

/// How many processes are in each state.
pub struct Census {
    pub profiled: usize,
    pub counted: usize,
    /// How many of the counted processes have the inline engine.
    pub inline: usize,
}

/// What is to count a new program's first calls.
#[derive(Clone, Copy, Default)]
pub struct Awaited {
    pub probes: bool,
    pub stubs: bool,
}

/// One interval.
pub struct Cut {
    /// One for each program that did anything, with its path.
    pub drafts: Vec<(String, Draft)>,
    /// What no earlier call of [`Machine::tally`] has given.
    pub tallies: Tallies,
    /// About the functions that the settings name in vain. Each has the path of the program.
    pub notes: BTreeSet<(String, Note)>,
}

/// The CPU time of each counted process at some moment, by pid.
pub struct Activity(BTreeMap<u32, u64>);

pub struct Machine {
    pub recorder: Recorder<AttachedCounters>,
    tallied: Tallied,
}

impl Machine {
    /// `wish` says whether a process, which runs the program at some path, is to be recorded.
    pub fn open(
        options: &Options,
        programs: Programs,
        wish: impl Fn(u32, &str) -> bool + Send + Sync + 'static,
    ) -> Result<Machine> {
        let subject = Subject {
            scope: Scope::Machine,
            command: Vec::new(),
            wish: Some(Arc::new(wish)),
            files: Files::default(),
            filter: options.filter([].into_iter(), Scope::Machine),
        };
        let mut recorder = Recorder::open(subject, options, sample::Subject::Running)?;
        recorder.samples_all = programs == Programs::All;
        Ok(Machine { recorder, tallied: Tallied::default() })
    }

    /// The plans that a machine with these choices would make.
    pub fn plans_for(choices: Choices) -> Result<Arc<Plans>> {
        Ok(Options::new(1, choices)?.filter([].into_iter(), Scope::Machine).plans)
    }

    pub fn samples_all(&self) -> bool {
        self.recorder.samples_all
    }

    pub fn plans(&self) -> &Arc<Plans> {
        &self.recorder.filter.plans
    }

    /// Makes the plans that these running processes need, for as long as a service manager may wait for us.
    pub fn plan_for(&self, pids: impl Iterator<Item = u32>) {
        const PATIENCE: Duration = Duration::from_secs(30);
        let mut files = BTreeMap::new();
        for process in pids.filter_map(|pid| Running::find(pid, &self.recorder.files).ok()) {
            if process.files().any(|code| self.plans().is_essential_to(code)) {
                files.extend(process.files().map(|code| (code.id, code.clone())));
            }
        }
        self.plans().wait_until_ready(files.values(), PATIENCE);
    }

    /// If every program is sampled: the list by which another thread can have a process sampled at once.
    pub fn roots(&mut self) -> Result<Option<RootsId>> {
        match self.recorder.source.perf() {
            Some(sampler) if self.recorder.samples_all => sampler.share_roots().map(Some),
            Some(_) | None => Ok(None),
        }
    }

    /// Whether any of the file's calls are wanted.
    pub fn counts_in(&self, code: &Code) -> bool {
        let filter = &self.recorder.filter;
        filter.wants(code) || filter.times(code)
    }

    /// Takes in a process that runs already, or lets it go. Returns what the user should know at once.
    pub fn reconsider(&mut self, pid: u32, is_wanted: bool) -> Result<Option<Note>> {
        let is_counted = self.recorder.counters.has(pid);
        if !is_wanted && !is_counted && self.recorder.model.is_recorded(pid) {
            self.recorder.counters.log().add(pid, EngineEvent::Dismissed);
            self.recorder.unfollow(pid);
        }
        if is_wanted == is_counted {
            return Ok(None);
        }
        let Ok(process) = Running::find(pid, &self.recorder.files) else { return Ok(None) };
        if !is_wanted {
            self.recorder.counters.dismiss(&process);
        } else if process.files().any(|code| self.counts_in(code)) {
            return self.recorder.add(pid);
        } else if self.recorder.samples_all {
            self.recorder.follow(pid)?;
            self.recorder.counters.adopt(&process, false)?;
            self.recorder.read_command(pid);
            self.recorder.clocks.open(pid);
        } else {
            // It may yet load code that is counted.
            self.recorder.counters.adopt(&process, false)?;
        }
        Ok(None)
    }

    /// Has a program sampled from its start, and prepares for its counters. `glibc` are the files of that which it
    /// is known to get.
    pub fn expect(
        &mut self,
        exec: &HeldExec,
        program: Code,
        glibc: Vec<Code>,
        counters: Awaited,
    ) -> Result<()> {
        let files = [&glibc[..], std::slice::from_ref(&program)].concat();
        let expected = Expected {
            program,
            path: exec.path.clone(),
            glibc,
            command: exec.command.clone(),
            cgroup: exec.cgroup.clone(),
            parent_pid: exec.parent_pid,
            awaits_stubs: counters.stubs,
        };
        self.recorder.counters.log().add_at(exec.time, exec.pid, EngineEvent::Expected(expected));
        self.recorder.follow(exec.pid)?;
        if counters.probes {
            self.recorder.counters.expect((exec.pid, exec.tid), &files)?;
        }
        Ok(())
    }

    pub fn census(&self) -> Census {
        let Recorder { counters, followed, model, .. } = &self.recorder;
        let (counted, inline) = counters.census();
        let is_profiled = |&&pid: &&u32| !model.is_unwanted(pid) && process::exists(pid);
        Census { profiled: followed.iter().filter(is_profiled).count(), counted, inline }
    }

    /// The path of each program of this interval that passes the filters, and whether it is profiled.
    pub fn programs(&self) -> BTreeMap<&str, bool> {
        let mut programs = self.recorder.model.programs();
        programs.values_mut().for_each(|is_profiled| *is_profiled |= self.recorder.samples_all);
        programs
    }

    /// The calls of the chosen and the timed functions since the last time, or since the last cut.
    pub fn tally(&mut self) -> Tallies {
        let Recorder { model, files, filter, .. } = &self.recorder;
        self.tallied.news(model.measurements(), files, filter)
    }

    pub fn activity(&self) -> Activity {
        let Recorder { counters, followed, .. } = &self.recorder;
        let counted = followed.iter().filter(|&&pid| counters.has(pid));
        Activity(counted.filter_map(|&pid| Some((pid, process::total_cpu_ns(pid)?))).collect())
    }

    /// For a recorder that has taken over from another. A process that ran meanwhile had no counter.
    pub fn admit_gap_since(&mut self, Activity(before): Activity) {
        for (pid, cpu_ns) in self.activity().0 {
            if before.get(&pid).is_some_and(|&earlier| earlier != cpu_ns) {
                self.recorder.counters.log().add(pid, EngineEvent::Missed(Gap::Reloaded));
            }
        }
    }

    /// Ends the interval.
    pub fn cut(&mut self) -> Cut {
        let recorder = &mut self.recorder;
        let measurements = recorder.measure(Occasion::Cut);
        let tallies = std::mem::take(&mut self.tallied).news(
            &measurements,
            &recorder.files,
            &recorder.filter,
        );
        let (mut seen, mut notes) = (BTreeSet::new(), BTreeSet::new());
        for row in &measurements.processes {
            let Some(path) = &row.path else { continue };
            let files = row.executables.last().into_iter().chain(&row.counted);
            for &file in files.filter(|&&file| seen.insert((path, file))) {
                let of_file = unmeasured::notes(&recorder.filter, &recorder.files.get(file));
                notes.extend(of_file.into_iter().map(|note| (path.clone(), note)));
            }
        }
        let program = |row: &ProcessRow| {
            let is_profiled = recorder.samples_all || row.has_pg || !row.counted.is_empty();
            Some((row.path.clone().filter(|_| is_profiled)?, *row.executables.last()?))
        };
        let mut drafts = Vec::new();
        for ((path, _), mut part) in measurements.split(program) {
            if !part.is_idle() {
                part.run.command = vec![path.clone()];
                drafts.push((path, recorder.draft(part, [])));
            }
        }
        for pid in Vec::from_iter(recorder.followed.iter().copied()) {
            if !process::exists(pid) {
                recorder.unfollow(pid);
            }
        }
        recorder.counters.tidy();
        recorder.files.forget_unused();
        recorder.filter.forget_closed(&recorder.files);
        Cut { drafts, tallies, notes }
    }
}

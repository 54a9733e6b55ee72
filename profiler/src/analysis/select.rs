//! Choosing the processes, threads and functions that a report is about.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::rows::Rows;
use super::{Metric, Window, names};
use crate::profile::{
    Choice, Function, FunctionId, Module, Process, Profile, RunId, Service, Thread, ThreadId,
};

/// Something passes if it matches one entry of each list. An empty list lets everything pass.
#[derive(Clone, Default, clap::Args)]
pub struct Filter {
    /// Only the functions that match; may be repeated
    #[arg(long = "function", value_name = "GLOB")]
    pub functions: Vec<String>,
    /// Only the functions of this program or library; may be repeated
    #[arg(long = "module", value_name = "GLOB")]
    pub modules: Vec<String>,
    /// Only this process; may be repeated
    #[arg(long = "process", value_name = "PID|NAME")]
    pub processes: Vec<String>,
    /// Only this thread; may be repeated
    #[arg(long = "thread", value_name = "TID|NAME")]
    pub threads: Vec<String>,
    /// Only the daemon's processes of this systemd unit; may be repeated
    #[arg(long = "unit", value_name = "NAME")]
    pub units: Vec<String>,
    /// Only those in this container; may be repeated
    #[arg(long = "container", value_name = "ID")]
    pub containers: Vec<String>,
    /// Only those in or below this cgroup; may be repeated
    #[arg(long = "cgroup", value_name = "PATH")]
    pub cgroups: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Split {
    Process,
    Thread,
    Unit,
    Container,
    Cgroup,
}

impl Split {
    /// If it is by service: which unit, container or cgroup the process has, or nothing if it has none.
    pub fn service_of(self, process: &Process) -> Option<&str> {
        let name = match self {
            Split::Process | Split::Thread => return None,
            Split::Unit => process.service().unit(),
            Split::Container => process.service().container(),
            Split::Cgroup => process.service().cgroup(),
        };
        Some(name.unwrap_or_default())
    }
}

/// Some of a profile's threads, which decide the figures, and the functions to show them for.
#[derive(Clone, Default)]
pub struct Selection {
    /// `None` is the whole profile.
    pub chosen: Option<Arc<Rows>>,
    /// Threads were picked one by one, so calls known only by process can't be shown.
    pub by_thread: bool,
    /// By function. `None` is all of them.
    pub functions: Option<Arc<[bool]>>,
    pub metric: Metric,
    /// What the profile has been cut down to, if it is not a whole recording.
    pub window: Option<Window>,
    /// By function. The profile has only the stacks through these, and still has all its calls.
    pub focus: Option<Arc<[bool]>>,
}

/// Whether a pattern matches a function, or matches the one that a lambda is in.
pub fn is_named(choice: &Choice, function: &Function) -> bool {
    choice.has_any_name(function)
        || function.names().any(|(symbol, name)| choice.has_function(symbol, &names::plain(name)))
}

fn passes(wanted: &[String], name: &str, number: u32) -> bool {
    wanted.is_empty() || wanted.iter().any(|word| word == name || word.parse() == Ok(number))
}

/// A note for each value of an option that would choose nothing by itself, as a mistyped one does.
pub fn idle_notes(
    option: &str,
    values: &[String],
    noun: &str,
    is_matched: impl Fn(&[String]) -> bool,
) -> Vec<String> {
    let idle = values.chunks(1).filter(|one| !is_matched(one));
    idle.map(|one| format!("{option} {} matches no {noun} here.", one[0])).collect()
}

impl Filter {
    /// Says in the profile's notes which values match nothing. While another value of the same
    /// option matches, that is no error.
    pub fn note_idle_values(&self, profile: &mut Profile, inlines: bool) {
        type Field = fn(&mut Filter) -> &mut Vec<String>;
        let options: [(_, _, Field); 7] = [
            ("function", &self.functions, |filter| &mut filter.functions),
            ("module", &self.modules, |filter| &mut filter.modules),
            ("process", &self.processes, |filter| &mut filter.processes),
            ("thread", &self.threads, |filter| &mut filter.threads),
            ("unit", &self.units, |filter| &mut filter.units),
            ("container", &self.containers, |filter| &mut filter.containers),
            ("cgroup", &self.cgroups, |filter| &mut filter.cgroups),
        ];
        for (noun, values, field) in options.into_iter().filter(|(_, values, _)| values.len() > 1) {
            let notes = idle_notes(&format!("--{noun}"), values, noun, |one| {
                let mut alone = Filter::default();
                *field(&mut alone) = one.into();
                alone.select(profile, inlines).is_ok()
            });
            profile.add_notes(&notes);
        }
    }

    fn takes_process(&self, profile: &Profile, process: &Process) -> bool {
        // The kernel cuts a process's name to 15 bytes, so its program's is tried too.
        let programs = process.executables.last().map(|&id| profile[id].name());
        (programs.into_iter().chain([&*process.name]))
            .any(|name| passes(&self.processes, name, process.pid))
    }

    fn takes_service(&self, service: Service) -> bool {
        let Filter { units, containers, cgroups, .. } = self;
        (units.is_empty() || units.iter().any(|name| service.is_unit(name)))
            && (containers.is_empty() || containers.iter().any(|name| service.is_container(name)))
            && (cgroups.is_empty() || cgroups.iter().any(|path| service.is_below(path)))
    }

    /// The modules that pass.
    pub fn modules(&self, profile: &Profile) -> Vec<bool> {
        let choice = Choice::new(&self.modules);
        let takes = |module: &Module| choice.has_module(&module.path);
        profile.modules.iter().map(|module| self.modules.is_empty() || takes(module)).collect()
    }

    /// The functions that pass, which may be none.
    pub fn functions(&self, profile: &Profile, inlines: bool) -> Option<Vec<bool>> {
        if self.functions.is_empty() && self.modules.is_empty() {
            return None;
        }
        let (choice, modules) = (Choice::new(&self.functions), self.modules(profile));
        let takes = |function: &Function| {
            modules[function.module.index()]
                && (inlines || !function.inlined)
                && (self.functions.is_empty() || is_named(&choice, function))
        };
        Some(profile.functions.iter().map(takes).collect())
    }

    /// Fails if nothing passes. With `inlines`, inlined code is a function of its own.
    pub fn select(&self, profile: &Profile, inlines: bool) -> Result<Selection> {
        let functions = self.functions(profile, inlines);
        let is_empty =
            |chosen: &Option<Vec<_>>| chosen.as_ref().is_some_and(|passes| !passes.contains(&true));
        if is_empty(&functions) {
            ensure!(
                self.modules(profile).contains(&true),
                "the profile has no module {}\n  It has {}.",
                self.modules.join(" or "),
                Vec::from_iter(profile.modules.iter().map(Module::name).take(20)).join(", ")
            );
            let wanted = self.functions.join(" or ");
            ensure!(
                is_empty(&self.functions(profile, true)),
                "{wanted} was inlined wherever it ran\n  `arcprof report --inlines` shows its time."
            );
            bail!(
                "no function {wanted} was called or sampled here\n  A pattern must match the whole \
                 name, as in '*part*'. `arcprof report --all` lists the functions."
            );
        }
        Ok(Selection { functions: functions.map(Arc::from), ..self.select_threads(profile)? })
    }

    pub fn select_threads(&self, profile: &Profile) -> Result<Selection> {
        let by_service =
            [&self.units, &self.containers, &self.cgroups].iter().any(|list| !list.is_empty());
        if self.processes.is_empty() && self.threads.is_empty() && !by_service {
            return Ok(Selection::default());
        }
        ensure!(
            !by_service
                || profile.processes.iter().any(|process| self.takes_service(process.service())),
            "the profile has no such unit, container or cgroup\n  Only the daemon records those, and \
             `arcprof report --all` lists them."
        );
        let by_thread = !self.threads.is_empty();
        let takes = |thread: &Thread| {
            self.takes_process(profile, &profile[thread.process])
                && self.takes_service(profile[thread.process].service())
                && passes(&self.threads, &thread.name, thread.tid)
                && !(by_thread && thread.tid == 0)
        };
        let all = (0..profile.threads.len()).map(ThreadId::at);
        let chosen = Vec::from_iter(all.filter(|&id| takes(&profile[id])));
        ensure!(
            !chosen.is_empty(),
            "the profile has no such process or thread\n  `arcprof report --all` lists them."
        );
        Ok(Selection::default().part(profile, &chosen, by_thread))
    }
}

impl Selection {
    pub fn shows(&self, function: FunctionId) -> bool {
        self.functions.as_ref().is_none_or(|shown| shown[function.index()])
    }

    /// One part for each process, thread or service, with the newest row of a thread of that part.
    pub fn split(&self, profile: &Profile, by: Split) -> impl Iterator<Item = (ThreadId, Self)> {
        let groups = match by {
            Split::Process => profile.group_by_process(self.threads(profile)),
            Split::Thread => profile.group_by_thread(self.threads(profile)),
            Split::Unit | Split::Container | Split::Cgroup => {
                let mut groups = BTreeMap::<_, Vec<_>>::new();
                for id in self.threads(profile) {
                    groups
                        .entry(by.service_of(&profile[profile[id].process]))
                        .or_default()
                        .push(id);
                }
                groups.into_values().collect()
            }
        };
        let head = |rows: &Vec<ThreadId>| rows.iter().copied().rfind(|&id| profile[id].tid != 0);
        let heads = Vec::from_iter(groups.iter().map(head));
        let parts = heads.into_iter().zip(Rows::of_groups(profile, groups));
        parts.filter_map(move |(head, rows)| Some((head?, self.of_rows(rows, by == Split::Thread))))
    }

    /// One part for each run.
    pub fn by_run(&self, profile: &Profile) -> impl Iterator<Item = (RunId, Self)> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        self.threads(profile).for_each(|id| groups.entry(profile.run_of(id)).or_default().push(id));
        let (runs, groups): (Vec<_>, _) = groups.into_iter().unzip();
        let parts = Rows::of_groups(profile, groups).into_iter();
        runs.into_iter().zip(parts.map(|rows| self.of_rows(rows, false)))
    }

    /// The same functions, for these of its threads. `by_thread` says they were picked one by one.
    pub fn part(&self, profile: &Profile, threads: &[ThreadId], by_thread: bool) -> Selection {
        self.parts(profile, vec![threads.to_vec()], by_thread).remove(0)
    }

    /// A [part](Selection::part) for each group, in one pass. No thread may be in two.
    pub fn parts(
        &self,
        profile: &Profile,
        groups: Vec<Vec<ThreadId>>,
        by_thread: bool,
    ) -> Vec<Self> {
        let all = Rows::of_groups(profile, groups).into_iter();
        all.map(|rows| self.of_rows(rows, by_thread)).collect()
    }

    fn of_rows(&self, rows: Rows, by_thread: bool) -> Selection {
        let by_thread = self.by_thread || by_thread;
        Selection { chosen: Some(Arc::new(rows)), by_thread, ..self.clone() }
    }
}

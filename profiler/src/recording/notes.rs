//! What a reader must be told about a profile's gaps.

use std::collections::HashSet;

use crate::count::Engine;
use crate::elf::Linking;
use crate::profile::{LocationId, Module, ModuleId, Profile};
use crate::sample::{Losses, Reach};
use crate::target::files::Code;

/// What the profile itself does not show.
#[derive(Clone)]
pub struct Circumstances {
    pub engine: Engine,
    pub was_launched: bool,
    /// Or why there are no samples.
    pub reach: Result<Reach, String>,
    pub losses: Losses,
    /// The `-pg` modules that ran in a process where no engine counted.
    pub missed: Vec<Code>,
    pub program: Option<Code>,
}

/// The first few of some names.
fn list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.collect();
    match names.split_at_checked(3) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// Modules in which `-pg` functions ran, and yet no call of mcount reached an engine.
fn silent_modules(profile: &Profile) -> Vec<&Module> {
    if profile.threads.iter().any(|thread| thread.paused_ns > 0) {
        return Vec::new();
    }
    let function = |id: LocationId| &profile[profile[id].function];
    let heard: HashSet<_> = profile.arcs.iter().map(|arc| function(arc.callee).module).collect();
    let counted: HashSet<_> =
        profile.processes.iter().flat_map(|process| &process.counted).collect();
    let leaves = profile.stacks.iter().map(|stack| function(profile[stack.leaf].location));
    let ran: HashSet<_> = leaves.filter(|it| it.instrumented).map(|it| it.module).collect();
    let modules = (0..profile.modules.len()).map(ModuleId::at);
    modules
        .filter(|id| ran.contains(id) && counted.contains(id) && !heard.contains(id))
        .map(|id| &profile[id])
        .collect()
}

impl Circumstances {
    pub fn annotate(&self, profile: &mut Profile) {
        let (gaps, time) = (self.gaps_in_calls(profile), self.about_time(profile));
        let is_plain =
            !profile.modules.iter().any(|module| module.instrumented) && self.missed.is_empty();
        let run = &mut profile.runs[0];
        run.calls_missing |= !gaps.is_empty();
        if !run.chosen.is_empty() && !is_plain && run.engines.is_empty() && !run.calls_missing {
            run.notes.push("No function that calls mcount matches --count.".into());
        }
        if self.engine != Engine::None && is_plain && !run.calls_missing {
            let is_static = self
                .program
                .as_ref()
                .is_some_and(|it| it.linking == Linking::Static && !it.has_runtime());
            run.notes.push(match is_static {
                true => "Calls were not counted: the program is static, and was stripped or built without -pg. Build it with -pg, and keep its symbols or its debug file.",
                false => "Calls were not counted: nothing that ran was built with -pg. To count them, add -pg to the compiler's flags.",
            }.into());
        }
        if !run.chosen.is_empty() {
            run.notes
                .push(format!("Only calls of {} were counted (--count).", run.chosen.join(", ")));
        }
        if self.reach.is_err() && !self.was_launched {
            run.notes.push(
                "Without perf, the processes that the target started were not followed.".into(),
            );
        }
        run.notes.extend(gaps.into_iter().chain(time));
    }

    fn gaps_in_calls(&self, profile: &Profile) -> Vec<String> {
        let mut notes = Vec::new();
        if self.engine != Engine::None && !self.missed.is_empty() {
            let names = list(self.missed.iter().map(|code| code.name()));
            notes.push(match self.engine {
                _ if !profile.runs[0].chosen.is_empty() => format!(
                    "The chosen calls in {names} were not counted in at least one process, which did \
                     not live until its probes were in."
                ),
                _ if !self.was_launched => format!(
                    "Calls in {names} were not counted in at least one process, which ended before \
                     arcprof could reach it, or which no engine could enter."
                ),
                Engine::Uprobe => format!(
                    "Calls in {names} were not counted in at least one process, which arcprof could \
                     not trace. Try --engine inline."
                ),
                _ => format!(
                    "Calls in {names} were not counted in at least one process. The inline engine \
                     can't enter a set-user-ID program, or one that is started from a sandbox, by \
                     a stripped static program or without glibc. As root, --engine uprobe can."
                ),
            });
        }
        let has_lost_records = self.losses.records + self.losses.late_cpus > 0;
        if has_lost_records && !self.was_launched
            || self.losses.has_missed_cpus && self.engine != Engine::None
        {
            notes.push(
                "The calls of a process whose start the kernel did not report may be missing."
                    .into(),
            );
        }
        // Without a start to count from, a function may run all along and never be called.
        let is_whole = self.was_launched && profile.runs[0].chosen.is_empty();
        if is_whole && let silent @ [_, ..] = &silent_modules(profile)[..] {
            notes.push(format!(
                "Functions in {} ran, but their calls did not reach arcprof. Another tool may have \
                 taken over mcount.",
                list(silent.iter().map(|module| module.name()))
            ));
        }
        notes
    }

    fn about_time(&self, profile: &Profile) -> Vec<String> {
        let budget = profile.budgets(None)[0];
        let unsampled = budget.accounted_ns.saturating_sub(budget.sampled_ns);
        let is_notable = unsampled > (budget.accounted_ns / 20).max(20_000_000);
        let mut notes = Vec::from_iter(match &self.reach {
            Err(why) => Some(format!("No time was sampled, because {why}")),
            Ok(Reach::UserTime) if is_notable => Some(
                "Without root, samples miss system time and threads shorter than a sampling period.".into(),
            ),
            Ok(Reach::LongThreads) if is_notable => {
                Some("Without eBPF, samples miss threads shorter than a sampling period.".into())
            }
            Ok(_) => None,
        });
        if self.losses.late_cpus > 0 {
            notes.push("A CPU came online, as they do after a suspend. Some of the time on it is unsampled, \
                 or under [unknown].".into());
        }
        if self.losses.has_missed_cpus {
            notes.push(
                "The program changed its affinity, and was not sampled on its new CPUs. Start \
                 arcprof with all the CPUs that the program will use."
                    .into(),
            );
        }
        if self.losses.records > 0 {
            notes.push(format!(
                "The kernel dropped {} records of forks, exits and libraries, so some time may be \
                 under [unknown] or under the wrong name.",
                self.losses.records
            ));
        }
        notes
    }
}

//! Giving a launched process its stubs, for each file before any of that file's code has run.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};

use super::arena::Arena;
use super::counters::Room;
use super::fresh::Fresh;
use super::socket::Question;
use super::stub_files::{StubsFile, StubsFiles};
use super::unwinders::{Hook, Redirection};
use crate::count::Log;
use crate::elf::{Glibc, Linking};
use crate::instrument::abi::{
    MOST_STUB_FILES, Originals, Reply, StubFile, StubLayout, StubPatch, TOO_MANY_STUB_FILES,
};
use crate::instrument::agent::{self, symbols};
use crate::instrument::stubs::{Claimed, Patching, Plan, Plans, Stubs, Wanted, served_by};
use crate::profile::ElfAddr;
use crate::replay::{Cause, EngineEvent, Gap};
use crate::sys::{self, OrLog};
use crate::target::files::CodeId;
use crate::target::memory::Memory;
use crate::target::process;
use crate::target::space::{Mapping, Space, Update, taken_addresses};

/// Another thread may map something where stubs were to go.
const MOST_TRIES: u32 = 5;
/// With fewer patches than this, asking the agent to make them costs more than it saves.
const LEAST_FOR_AGENT: usize = 2048;
const EVERYWHERE: Range<u64> = 0..u64::MAX;
/// How many timed calls can be under way: as a rule, and where address space is short.
pub const OPEN_CALLS: [u32; 2] = [1 << 20, 1 << 14];
/// How many counters are kept for plugins: as a rule, and if the user has asked for code without `-pg`.
const FEW_SPARE: usize = 1 << 14;
const MANY_SPARE: usize = 1 << 18;
/// The same for copies, which need one for every 16 bytes of code.
const SPARE_FOR_COPIES: usize = 1 << 21;
/// For the copies of what glibc loads by itself: the unwinder, name services and character sets.
const SPARE_FOR_GLIBC: usize = 1 << 17;

/// What is yet to be done for one process.
#[derive(Default)]
struct Job {
    /// The starts of stubs whose files have been unloaded.
    stale: Vec<u64>,
    /// Files with birth stubs come first, since no other may count without them.
    waiting: VecDeque<(Mapping, Arc<Plan>)>,
    /// The first of those, as the agent has been told to map them.
    offered: Option<Stubs>,
    /// It has mapped them, and has been told to make their patches.
    is_agents_turn: bool,
    tries: u32,
    /// The process has had no stubs so far.
    is_first: bool,
    /// Only some of the last file's patches have been written.
    is_half_patched: bool,
    /// Where no stubs may go.
    reserved: Vec<Range<u64>>,
}

/// A process that waits for us, and its mappings.
pub struct Change<'a> {
    pub pid: u32,
    pub tid: u32,
    pub update: &'a Update,
    pub fresh: &'a Fresh,
    pub has_stubs: bool,
    /// Why it can have no stubs.
    pub obstacle: Option<anyhow::Error>,
    /// The process must not be given much address space.
    pub is_frugal: bool,
}

pub struct Installer {
    plans: Arc<Plans>,
    jobs: HashMap<u32, Job>,
    files: StubsFiles,
    /// No agent has failed to patch its own process. What keeps one from it keeps most of the others too.
    agents_may_patch: bool,
}

/// What an agent is to do next.
#[derive(Default)]
struct Order {
    stubs: StubFile,
    file: Option<Arc<File>>,
    /// How many patches that file has, if it is not the stubs' own.
    patches: u64,
}

fn identity(text: &Mapping) -> Option<(CodeId, u64)> {
    Some((text.code.id, text.runtime(ElfAddr(0))?.0))
}

fn is_patchable(text: &Mapping) -> bool {
    Plans::concern(&text.code) && text.is_whole()
}

/// The starts of the stubs whose files have been unloaded.
fn stale_stubs(space: &Space) -> Vec<u64> {
    let loaded = HashSet::<_>::from_iter(space.mappings().filter_map(identity));
    let is_stale = |stubs: &&Mapping| served_by(stubs).is_some_and(|file| !loaded.contains(&file));
    space.mappings().filter(is_stale).map(|stubs| stubs.start().0).collect()
}

impl Installer {
    pub fn new(plans: &Arc<Plans>) -> Installer {
        sys::ticks::prepare();
        Installer {
            plans: Arc::clone(plans),
            jobs: HashMap::new(),
            files: StubsFiles::default(),
            agents_may_patch: true,
        }
    }

    /// Tells the model of a file whose calls only stubs can count.
    fn report(&self, pid: u32, text: &Mapping, outcome: Result<(), &anyhow::Error>, log: &mut Log) {
        if let Err(error) = outcome {
            tracing::debug!(pid, text.code.path, "no stubs: {error:#}");
        }
        if self.plans.is_essential_to(&text.code) {
            let outcome = outcome.map_err(|error| Gap::NoStubs(Cause::of(error)));
            log.add(pid, EngineEvent::Stubbed(text.code.id, outcome));
        }
    }

    /// Plans what the process is to get. Returns what its agent needs to know first.
    pub fn prepare(&mut self, change: Change, arena: &mut Arena, log: &mut Log) -> StubLayout {
        let Change { pid, tid, is_frugal, .. } = change;
        let Update { space, added, has_removed } = change.update;
        let new = Vec::from_iter(added.iter().filter(|text| is_patchable(text)));
        let stale = if *has_removed { stale_stubs(space) } else { Vec::new() };
        let mut job = Job { stale, is_first: !change.has_stubs, ..Job::default() };
        arena.may_pause |= new.iter().any(|text| text.code.may_pause());
        let mut layout = StubLayout::default();
        if let Err(error) = self.choose(change, &new, &mut job, log) {
            job.waiting.clear();
            layout.undoes = (!job.is_first).into();
            new.iter().for_each(|text| self.report(pid, text, Err(&error), log));
        }
        if !job.waiting.is_empty() || !job.stale.is_empty() {
            let may_load = space.mappings().any(|text| text.code.imports(Glibc::Dlopen));
            let spare = if self.plans.are_essential() { MANY_SPARE } else { FEW_SPARE };
            let spare = if self.plans.copy_any() { SPARE_FOR_COPIES } else { spare };
            let least = usize::from(self.plans.copy_any()) * SPARE_FOR_GLIBC;
            let room = Room {
                spare: if may_load { spare } else { least },
                is_short: is_frugal || process::address_space_limit(tid) != u64::MAX,
            };
            let plans = job.waiting.iter().map(|(_, plan)| &**plan);
            layout = StubLayout {
                undoes: layout.undoes,
                is_frugal: is_frugal.into(),
                has_copies: self.plans.copy_any().into(),
                has_regions: (!self.plans.regions.patterns.is_empty()).into(),
                open_calls: u32::from(self.plans.time_any()) * OPEN_CALLS[usize::from(is_frugal)],
                ..arena.counters.lay_out(plans, room)
            };
            job.reserved = process::reserved_addresses(tid).unwrap_or_else(|| vec![EVERYWHERE]);
            self.jobs.retain(|&pid, _| process::exists(pid));
            self.jobs.insert(pid, job);
        }
        layout
    }

    /// Fails if the process can have no stubs at all.
    fn choose(&self, change: Change, new: &[&Mapping], job: &mut Job, log: &mut Log) -> Result<()> {
        let space = &change.update.space;
        let counts = new.iter().any(|text| self.plans.wanted(&text.code) != Wanted::None);
        // Births can't be patched once there are threads, so they are made ready for a plugin.
        let awaits_plugin = new.iter().any(|text| text.code.imports(Glibc::Dlopen));
        if job.is_first && !counts && !awaits_plugin {
            return Ok(());
        }
        change.obstacle.map_or(Ok(()), Err)?;
        ensure!(!job.is_first || process::has_one_thread(change.tid), "it has threads already");
        // The return addresses of some calls, and of signals' handlers, are not those that the processor has pushed.
        ensure!(
            !self.plans.copy_any() || !process::may_have_shadow_stack(change.tid),
            "it has a shadow stack"
        );
        // Stubs would take the calls of -pg code past that profiler.
        ensure!(
            !(space.is_instrumented() && space.drives_profiler()),
            "it drives glibc's profiler itself"
        );
        let all = || Vec::from_iter(space.mappings().filter(|text| is_patchable(text)));
        for text in if job.is_first { all() } else { new.to_vec() } {
            let plan = self
                .plans
                .make(&text.code)
                .map_err(|why| anyhow!("{} rules stubs out, since {why}", text.code.name()))?;
            let is_new = new.contains(&text);
            let doubt = change.fresh.vouch_for(text).err().filter(|_| is_new);
            let is_missed = !is_new && (!plan.verdicts.is_empty() || !plan.timers.is_empty());
            ensure!(
                !(is_missed || doubt.is_some() && plan.has_births),
                "{} has run without stubs",
                text.code.name()
            );
            match (plan.obstacle.clone(), doubt) {
                (Some(why), _) if is_new => {
                    self.report(change.pid, text, Err(&anyhow!("{why}")), log)
                }
                _ if plan.has_births => job.waiting.push_front((text.clone(), plan)),
                _ if plan.patches.is_empty() => self.report(change.pid, text, Ok(()), log),
                (_, Some(why)) => self.report(change.pid, text, Err(&why), log),
                _ if counts && is_new => job.waiting.push_back((text.clone(), plan)),
                _ => {}
            }
        }
        Ok(())
    }

    /// Finishes the step that the agent reports on, and returns the reply with the next.
    pub fn step(
        &mut self,
        question: &Question,
        tid: u32,
        arena: &mut Arena,
        log: &mut Log,
    ) -> (Reply, Option<Arc<File>>) {
        let Some(mut job) = self.jobs.remove(&question.pid) else { return Default::default() };
        let Order { stubs, file, patches } = self.advance(&mut job, question, tid, arena, log);
        let withdraws = std::mem::take(&mut job.is_half_patched).into();
        if stubs.start != 0 {
            self.jobs.insert(question.pid, job);
        }
        let layout = StubLayout { withdraws, ..StubLayout::default() };
        (Reply { stubs, stub_patches: patches, layout, ..Reply::default() }, file)
    }

    fn advance(
        &mut self,
        job: &mut Job,
        question: &Question,
        tid: u32,
        arena: &mut Arena,
        log: &mut Log,
    ) -> Order {
        let pid = question.pid;
        if let Some(start) = job.stale.pop() {
            return Order { stubs: StubFile { start, ..StubFile::default() }, ..Order::default() };
        }
        while let Some((text, plan)) = job.waiting.front().cloned() {
            let error = std::io::Error::from_raw_os_error(question.request.error);
            let was_agents_turn = std::mem::take(&mut job.is_agents_turn);
            let next = match job.offered.take() {
                Some(_) if was_agents_turn && question.request.error == 0 => Ok(None),
                Some(stubs) if was_agents_turn || question.request.error == 0 => {
                    if was_agents_turn {
                        tracing::debug!(pid, "its agent may not patch it: {error}");
                        self.agents_may_patch = false;
                    }
                    self.divert(stubs, question, tid, job, arena)
                }
                Some(_) if question.request.error == TOO_MANY_STUB_FILES => {
                    Err(anyhow!("a process can have stubs for only {MOST_STUB_FILES} files"))
                }
                Some(_) if job.tries == MOST_TRIES => Err(anyhow!("cannot map its stubs: {error}")),
                _ => self.offer(&text, &plan, tid, job, arena).map(Some),
            };
            let done = match next {
                Ok(Some(order)) => return order,
                done => done.map(drop),
            };
            let count = if done.is_err() && plan.has_births { job.waiting.len() } else { 1 };
            for (text, _) in job.waiting.drain(..count) {
                self.report(pid, &text, done.as_ref().copied(), log);
            }
            if let (Err(error), false, true) = (&done, job.is_first, plan.has_births) {
                log.miss(pid, Gap::NoStubs(Cause::of(error)));
            }
            job.tries = 0;
        }
        Default::default()
    }

    fn offer(
        &mut self,
        text: &Mapping,
        plan: &Arc<Plan>,
        tid: u32,
        job: &mut Job,
        arena: &mut Arena,
    ) -> Result<Order> {
        let may_pause = arena.may_pause && !self.plans.copy_any();
        let has_use = !may_pause || !plan.timers.is_empty();
        let mut claimed =
            if has_use { arena.claim_counters(text, plan) } else { Claimed::default() };
        if may_pause {
            claimed.sites = None;
        }
        let mut stubs = Stubs::new(text, Arc::clone(plan), claimed)?;
        // Copies are larger than their file, so a neighbour's are often in the way, and they take long to write.
        let neighbours = if plan.ledger.is_some() { taken_addresses(tid)? } else { Vec::new() };
        stubs.start = match stubs
            .usual_place(&[neighbours, job.reserved.clone()].concat())
            .filter(|_| job.tries == 0)
        {
            Some(start) => start,
            None => {
                let taken = [taken_addresses(tid)?, job.reserved.clone()].concat();
                stubs.free_place(taken).context("no addresses near it are free")?
            }
        };
        let file = Some(self.files.code(&stubs)?.file);
        job.tries += 1;
        Ok(Order { stubs: job.offered.insert(stubs).description(), file, patches: 0 })
    }

    /// Sends calls to stubs that the agent has mapped, or returns the order for it to do so.
    fn divert(
        &mut self,
        stubs: Stubs,
        question: &Question,
        tid: u32,
        job: &mut Job,
        arena: &Arena,
    ) -> Result<Option<Order>> {
        let (memory, space) = (Memory::open(tid)?, arena.snapshot(question.request.snapshot));
        let mut links = Vec::new();
        if job.is_first {
            ensure!(process::has_one_thread(tid), "it has threads already");
            links = reveal(&space, &memory)?;
        }
        let patching = Patching::new(&stubs, &memory, agent::base_in(&arena.snapshot(0))?)?;
        let is_for_agent = self.agents_may_patch
            && stubs.plan.patches.len() >= LEAST_FOR_AGENT
            && !stubs.text.is_moved;
        let list =
            is_for_agent.then(|| self.files.patches(&stubs).or_log("list patches")).flatten();
        job.is_half_patched = true;
        question.write(&memory, &|pen| {
            links.iter().try_for_each(|(address, bytes)| pen(*address, bytes))?;
            patching.write_head(pen)?;
            if list.is_some() { Ok(()) } else { patching.write_patches(pen) }
        })?;
        job.is_half_patched = false;
        job.is_first = false;
        job.is_agents_turn = list.is_some();
        Ok(list.map(|StubsFile { file, bytes }| Order {
            stubs: job.offered.insert(stubs).description(),
            file: Some(file),
            patches: bytes / size_of::<StubPatch>() as u64,
        }))
    }
}

/// The writes that send a dynamic program's unwinders through the agent, which knows of the stubs. A static
/// program has had that done with its hooks.
fn reveal(space: &Space, memory: &Memory) -> Result<Vec<(u64, Vec<u8>)>> {
    if space.mappings().any(|mapping| mapping.code.linking == Linking::Static) {
        return Ok(Vec::new());
    }
    let glibc = space
        .mappings()
        .filter(|mapping| mapping.code.runtime(Glibc::IteratePhdr).is_some())
        .last();
    let Some(glibc) = glibc else { return Ok(Vec::new()) };
    let base = agent::base_in(space)?;
    let originals =
        base + symbols::ORIGINALS.address + std::mem::offset_of!(Originals, lookups) as u64;
    let [find_object, iterate] = memory.read::<[u64; 2]>(originals)?;
    let hooks = [
        Hook { address: base + symbols::FIND_OBJECT.address, original: find_object },
        Hook { address: base + symbols::ITERATE_PHDR.address, original: iterate },
    ];
    let plan = Redirection::plan(space, glibc, memory, hooks)?;
    Ok([vec![(originals, bytemuck::bytes_of(&plan.originals).into())], plan.writes].concat())
}

//! The inline engine in processes that were running already.
//!
//! An agent and its arena stay for the life of the program, and every later recorder uses them
//! again. Each recorder starts beyond the last one's tables, and gives back the memory of those.

use std::collections::HashMap;
use std::mem::offset_of;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::live::{self, LiveStubs, Patient, Summons, Tenancy};
use super::open_agent;
use super::segment_size::sizes;
use super::shield::Shield;
use super::tables::Tables;
use super::trampoline::Trampoline;
use crate::count::{Log, Scan};
use crate::instrument::FunctionFilter;
use crate::instrument::abi::{
    Config, FIRST_TABLE, Header, PAGE, Recording, SMALL_SEGMENT, Welcome,
};
use crate::instrument::agent::{self, symbols};
use crate::replay::{Cause, Counts, EngineEvent, Gap, Note, Returns};
use crate::sys::memory::Shared;
use crate::sys::segment::{self, Segment};
use crate::sys::{self, OrLog};
use crate::target::claim::Claim;
use crate::target::files::{Code, Files};
use crate::target::memory::Memory;
use crate::target::process::{self, Status};
use crate::target::running::Running;
use crate::target::space::writable_segment;
use crate::x86::BREAKPOINT;

/// How much more memory a process can come to hold after we are killed.
const CREDIT: usize = 64 << 20;
/// The most that the tables of one arena may take.
const MOST_BYTES: usize = 512 << 20;
/// More than any machine makes. A process that claims more would overflow the sums of others.
const MOST_CALLS_PER_NS: u64 = 200;
/// From here on, an arena has nothing for the next recorder.
const OF_ONE_RECORDER: usize = offset_of!(Header, spares);
const TAKEN: &str = "another arcprof is counting its calls";

/// A segment's namespace and id.
pub(super) type Address = (PathBuf, u32);

pub(super) struct Arena {
    pub address: Address,
    /// If its processes have stubs.
    pub tenancy: Option<Tenancy>,
    pub tables: Tables<Segment>,
    /// The agent's code must last until the process has come for it.
    _agent: Option<Segment>,
    _claim: Claim,
    /// The process that gets the calls which bear no pid.
    owner: u32,
    /// What the header had when we took it.
    lost: u64,
    loads: u64,
    /// When we took it, and the calls that it has claimed since.
    claimed: (u64, u64),
    rest: Rest,
}

/// An arena's processes, just before all its tables were last read.
#[derive(Default)]
struct Rest {
    users: usize,
    cpu_ns: Option<u64>,
    is_resting: bool,
}

impl Arena {
    fn new(
        address: Address,
        mut memory: Segment,
        agent: Option<Segment>,
        claim: Claim,
        pid: u32,
    ) -> Result<Arena> {
        let top = (memory.word(offset_of!(Header, top)) as usize).max(FIRST_TABLE);
        ensure!(
            top.is_multiple_of(PAGE) && top < memory.capacity(),
            "its arena is full or damaged"
        );
        // A thread that finds its table zeroed makes a new one.
        memory.discard(OF_ONE_RECORDER, top - OF_ONE_RECORDER)?;
        let mut tables = Tables::new(memory, top);
        tables.grant(CREDIT, MOST_BYTES);
        let lost = tables.memory.word(offset_of!(Header, lost));
        let loads = tables.memory.word(offset_of!(Header, unreported_loads));
        tables.memory.set_word(offset_of!(Header, clock), sys::now() / 1000);
        Ok(Arena {
            address,
            tenancy: None,
            tables,
            _agent: agent,
            _claim: claim,
            owner: pid,
            loads,
            lost,
            claimed: (sys::now(), 0),
            rest: Rest::default(),
        })
    }

    /// Whether these processes have not run between the last two readings for a slice. They then need no
    /// system call until the next.
    fn is_resting(&mut self, scan: Scan, users: &[u32]) -> bool {
        if scan > Scan::Ended || users.len() != self.rest.users {
            let now = users.iter().map(|&pid| process::total_cpu_ns(pid)).sum::<Option<u64>>();
            let cpu_ns = now.filter(|_| scan > Scan::Ended);
            let is_resting = cpu_ns.is_some() && cpu_ns == self.rest.cpu_ns;
            self.rest = Rest { users: users.len(), cpu_ns, is_resting };
        }
        self.rest.is_resting && scan != Scan::All && !self.tables.is_due()
    }

    /// What an agent needs of us at any time.
    pub fn attend(&mut self) {
        let mut credit = 0;
        if let Some(tenancy) = &self.tenancy {
            self.tables.of_stubs = (tenancy.counters.layout, tenancy.counters.used());
            self.tables
                .memory
                .set_word(offset_of!(Header, counters), tenancy.counters.used() as u64);
            credit = tenancy.credit();
        }
        self.tables.find();
        self.tables.grant(CREDIT + credit, MOST_BYTES + credit);
        self.tables.memory.set_word(offset_of!(Header, clock), sys::now() / 1000);
    }

    /// Whether its processes can have made these calls too, by this time.
    fn is_credible(&mut self, calls: impl Iterator<Item = u64>, time: u64) -> bool {
        let calls = calls.fold(self.claimed.1, u64::saturating_add);
        let is_credible = calls / (time - self.claimed.0 + 1) <= MOST_CALLS_PER_NS;
        self.tables.is_damaged |= !is_credible;
        self.claimed.1 = if is_credible { calls } else { self.claimed.1 };
        is_credible
    }

    fn collect(&mut self, number: u32, all: bool, log: &mut Log) {
        let ended = self.tables.ended();
        self.tables.switches.clear();
        for label in if all || self.tables.is_due() { self.tables.labels() } else { ended.clone() }
        {
            let (time, tables) = self.tables.read(label);
            let may_have_loaded =
                self.tables.memory.word(offset_of!(Header, unreported_loads)) != self.loads;
            let (mut all, mut direct) = (Vec::new(), Vec::new());
            for table in tables {
                let mappings = table.version(0, may_have_loaded);
                all.push((table.arcs, mappings));
                direct.extend(table.direct);
            }
            let mut returns = Vec::new();
            if let Some(Tenancy { counters, .. }) = &self.tenancy {
                all.extend(counters.arcs(&direct));
                returns = counters.returns(&direct);
            }
            let (pid, is_pooled) = (if label == 0 { self.owner } else { label }, label == 0);
            for (arcs, mappings) in all.into_iter().filter(|(arcs, _)| !arcs.is_empty()) {
                if self.is_credible(arcs.iter().map(|arc| arc.calls), time) {
                    let counts = Counts { arcs, mappings, arena: Some(number), is_pooled };
                    log.add_at(time, pid, EngineEvent::Counted(counts));
                }
            }
            for returns in returns {
                if self.is_credible(returns.durations.iter().map(|&(_, calls)| calls), time) {
                    log.add_at(
                        time,
                        pid,
                        EngineEvent::Returned(Returns { arena: Some(number), ..returns }),
                    );
                }
            }
        }
        ended.into_iter().for_each(|pid| self.tables.release(pid));
        self.attend();
        let error = self.tables.memory.word(offset_of!(Header, plugin_error));
        if all && self.tenancy.is_some() && error != 0 {
            log.miss(self.owner, Gap::NoStubs(live::explain(error as i32)));
        }
        if all && self.tables.is_damaged {
            log.miss(self.owner, Gap::Damaged);
        }
        if all && self.tables.memory.word(offset_of!(Header, lost)) != self.lost {
            log.miss(self.owner, Gap::ArenaFull);
        }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        self.tenancy = None;
        // A fork that we never saw may still be counting, and gives up at its next call.
        self.tables.memory.set_word(offset_of!(Header, limit), 1);
        let memory = &self.tables.memory;
        memory
            .discard(OF_ONE_RECORDER, memory.capacity().saturating_sub(OF_ONE_RECORDER))
            .or_log("free an arena");
    }
}

pub struct AttachedAgents {
    /// By pid: the new programs that wait for their stubs.
    pub entries: HashMap<u32, live::EntryWait>,
    pub(super) files: Files,
    pub(super) agent: Code,
    pub(super) arenas: HashMap<u32, Arena>,
    pub(super) stubs: LiveStubs,
    /// False if only chosen functions are counted.
    takes_mcount: bool,
    made: u32,
}

pub(super) fn address(process: &Running, id: u32) -> Result<Address> {
    Ok((segment::namespace(process.tid)?, id))
}

impl AttachedAgents {
    pub fn new(files: &Files, filter: &FunctionFilter) -> Result<AttachedAgents> {
        segment::sweep();
        let (_, agent) = open_agent(&bytemuck::Zeroable::zeroed(), files)?;
        let (stubs, takes_mcount) = (LiveStubs::new(&filter.plans, files)?, filter.is_all());
        Ok(AttachedAgents {
            entries: HashMap::new(),
            files: files.clone(),
            agent,
            stubs,
            takes_mcount,
            arenas: HashMap::new(),
            made: 0,
        })
    }

    pub(super) fn patient<'a>(&self, process: &'a Running) -> Result<Patient<'a>> {
        Ok(Patient { process, trampoline: self.trampoline(process)? })
    }

    pub(super) fn trampoline(&self, process: &Running) -> Result<Trampoline> {
        let mut trampoline = Trampoline::find(process, &self.agent, self.takes_mcount)?;
        let wait = self.entries.get(&process.pid);
        trampoline.has_left_loader = wait.is_some_and(|wait| wait.has_arrived().unwrap_or(false));
        Ok(trampoline)
    }

    fn number_of(&self, address: &Address) -> Option<u32> {
        self.arenas.iter().find(|(_, arena)| arena.address == *address).map(|(&number, _)| number)
    }

    /// The segment that the process counts in, or would if it came through the trampoline.
    fn segment_of(process: &Running, trampoline: &Trampoline) -> Result<Option<u32>> {
        match trampoline.slot()?.entry {
            0 => Ok(trampoline.params().and_then(|params| params.recording.arena.checked_sub(1))),
            // Not the params's word, or a process could have us write to any segment.
            _ => Ok(Some(
                writable_segment(process.tid)?
                    .filter(|_| trampoline.params().is_some())
                    .context("another version of arcprof has been in it")?,
            )),
        }
    }

    /// Fails if another recorder's agent gets the process's calls.
    pub fn check_free(&self, process: &Running) -> Result<()> {
        if let Some(why) = process.files().find_map(Gap::caused_by) {
            bail!("{why}");
        }
        let trampoline = self.trampoline(process).ok();
        let trampoline = trampoline
            .filter(|found| found.is_open || found.slot().is_ok_and(|slot| slot.orders != 0));
        if let Some(Ok(Some(id))) =
            trampoline.map(|trampoline| Self::segment_of(process, &trampoline))
        {
            let is_ours = self.number_of(&address(process, id)?).is_some();
            ensure!(is_ours || Claim::segment(process.tid, id).is_some(), TAKEN);
        }
        Ok(())
    }

    /// Has the process count its own calls from now on. Returns the number of its arena.
    ///
    /// If uprobes have counted so far, no call is lost in between.
    pub fn enter(
        &mut self,
        process: &Running,
        shield: Shield,
        is_probed: bool,
        log: &mut Log,
    ) -> Result<u32> {
        let trampoline = self.trampoline(process)?;
        let needs_stubs = process.files().any(|code| self.stubs.plans.is_essential_to(code));
        super::safety::check(process, needs_stubs)?;
        ensure!(is_probed || !trampoline.is_probed(), "another tool has probes in its mcount");
        let _probes = is_probed.then(|| Trampoline::shield_calls(process, shield)).transpose()?;
        let (slot, id) = (trampoline.slot()?, Self::segment_of(process, &trampoline)?);
        let known = id
            .map(|id| address(process, id))
            .transpose()?
            .and_then(|segment| self.number_of(&segment));
        let number = match known {
            Some(number) => number,
            None => {
                let claim =
                    id.map(|id| Claim::segment(process.tid, id).context(TAKEN)).transpose()?;
                let arena = match id.zip(claim).filter(|_| slot.entry != 0) {
                    Some((id, claim)) => {
                        let memory = segment::beside(process.tid, || Segment::open(id))
                            .context("cannot open its arena")?;
                        self.evict_others(process, id)?;
                        Arena::new(address(process, id)?, memory, None, claim, process.pid)?
                    }
                    None => self.build(process, &trampoline, shield)?,
                };
                self.made += 1;
                self.arenas.insert(self.made, arena);
                self.made
            }
        };
        if slot.entry != 0 {
            trampoline.wake(&slot)?;
        }
        if process.space.drives_profiler() && trampoline.takes_mcount {
            log.add(process.pid, EngineEvent::Noted(Note::DrivesProfiler));
        }
        log.add(process.pid, EngineEvent::Lent(number));
        trampoline
            .open()
            .inspect_err(|_| _ = trampoline.close(process, true).or_log("undo a patch"))?;
        log.add(process.pid, EngineEvent::Patched(number));
        Ok(number)
    }

    /// Stops the forks that still count in a killed recorder's arena, where their tables bear no
    /// pid and would pass for the process's own.
    fn evict_others(&self, process: &Running, id: u32) -> Result<()> {
        let own = address(process, id)?;
        let shares = |&pid: &u32| {
            segment::namespace(pid).is_ok_and(|theirs| theirs == own.0)
                && writable_segment(pid).is_ok_and(|segment| segment == Some(id))
        };
        if process.is_foreign() {
            for pid in process::all().filter(|&pid| pid != process.pid).filter(shares) {
                Running::find(pid, &self.files)
                    .and_then(|other| self.leave(&other, None))
                    .or_log("stop an old agent");
            }
        }
        Ok(())
    }

    fn build(&self, process: &Running, trampoline: &Trampoline, shield: Shield) -> Result<Arena> {
        let status = Status::of(process.tid)?;
        let (_, user) = status.ids("Uid").context("it has ended")?;
        let secret = sys::random::<[u64; 2]>()?;
        let (capacity, view_bytes) = sizes(process, &status, user)?;
        let foreign = process.is_foreign().into();
        let relays = process.space.drives_profiler().into();
        let shares_tls = process.files().any(|code| code.intentions().may_share_tls).into();
        let create = || {
            let arena = |segment_bytes: u64| {
                let (view_bytes, pid) = (view_bytes.min(segment_bytes), status.inner_pid());
                let welcome = Welcome {
                    secret: secret[0],
                    segment_bytes,
                    view_bytes,
                    pid,
                    foreign,
                    relays,
                    shares_tls,
                };
                Segment::create(segment_bytes as usize, user, 0o600, bytemuck::bytes_of(&welcome))
            };
            let arena = arena(capacity).or_else(|_| arena(SMALL_SEGMENT.min(capacity)))?;
            let config = Config { secret: bytemuck::cast(secret), ..bytemuck::Zeroable::zeroed() };
            let us = nix::unistd::geteuid().as_raw();
            let mode = if us == user { 0o500 } else { 0o555 };
            Ok((
                Segment::create(
                    symbols::ALL.size as usize,
                    us,
                    mode,
                    &agent::configured(&config)[..symbols::CODE.size as usize],
                )?,
                arena,
            ))
        };
        let (agent, memory) =
            segment::beside(process.tid, create).context("cannot make shared memory for it")?;
        let is_large = (memory.capacity() as u64 > SMALL_SEGMENT).into();
        let recording =
            Recording { secret: secret[0], is_large, arena: memory.id + 1, agent: agent.id + 1 };
        let claim = Claim::segment(process.tid, memory.id).context(TAKEN)?;
        let arena =
            Arena::new(address(process, memory.id)?, memory, Some(agent), claim, process.pid)?;
        trampoline.write(process, recording, shield)?;
        Ok(arena)
    }

    /// Whether the agent is in, or has yet to be sent for. Fails if calls don't reach it. If it is in,
    /// calls are given the shortest way to it.
    pub fn has_arrived(&self, process: &Running) -> Result<bool, Gap> {
        // A process in the middle of an exec or an exit has nothing to find.
        let Some(trampoline) = self.trampoline(process).or_log("check on an agent") else {
            return Ok(false);
        };
        match (trampoline.slot(), trampoline.failure()) {
            _ if trampoline.takes_mcount && !trampoline.is_open => Err(Gap::Unpatched),
            (_, Some(error)) => Err(Gap::NoArena(Cause::errno(error))),
            (slot, None) => {
                trampoline.take_shortcut(process).or_log("go round glibc's mcount");
                Ok(slot.is_ok_and(|slot| slot.entry != 0))
            }
        }
    }

    /// Where the kernel would put a uprobe on the process's loader.
    pub fn loader_entry(&self, process: &Running) -> Option<u64> {
        self.trampoline(process).ok()?.loader_entry()
    }

    /// If a uprobe has come to be at that address, takes it out again.
    pub fn restore_loader_jump(&self, pid: u32, entry: u64) -> Result<()> {
        let read = |tid| Memory::open(tid).ok()?.read::<u8>(entry).ok();
        if read(pid).or_else(|| read(process::live_thread(pid)?)) != Some(BREAKPOINT) {
            return Ok(());
        }
        let trampoline = self.trampoline(&Running::find(pid, &self.files)?)?;
        ensure!(
            trampoline.is_open || trampoline.slot()?.orders != 0,
            "it has executed another program"
        );
        trampoline.open()
    }

    /// Gives the process its own mcount back, and has it take out its stubs.
    pub fn leave(&self, process: &Running, summons: Option<&Summons>) -> Result<()> {
        let patient = self.patient(process)?;
        let is_patched = live::send_off(&patient, summons);
        patient.trampoline.close(process, *is_patched.as_ref().unwrap_or(&true))?;
        is_patched.map(drop)
    }

    /// Logs the calls of ended processes, or of all. `users` has a process for each arena that
    /// is still needed.
    pub fn collect(&mut self, scan: Scan, users: &HashMap<u32, Vec<u32>>, log: &mut Log) {
        self.arenas.retain(|&number, arena| {
            let users = users.get(&number).map_or(&[][..], Vec::as_slice);
            let is_orphaned = !users.contains(&arena.owner);
            if !is_orphaned && arena.is_resting(scan, users) {
                arena.attend();
            } else {
                arena.collect(number, scan > Scan::Ended || is_orphaned, log);
            }
            if let (true, Some(&next)) = (is_orphaned, users.first()) {
                arena.owner = next;
            }
            !users.is_empty()
        });
    }
}

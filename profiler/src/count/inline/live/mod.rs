//! Stubs in processes that were running already.
//!
//! We put the stubs into segments and write *orders*, which say what the process is to have. Its own agent maps them
//! and patches the code, once a bell has brought a thread there. It takes them out when our lease on its arena ends.

mod bells;
mod entry;
mod orders;
mod patient;
mod summons;

use std::collections::{HashMap, VecDeque};
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Weak};

use anyhow::{Result, anyhow, bail, ensure};
pub use entry::EntryWait;
use orders::{Given, Identity, StubSegment};
pub use patient::Patient;
pub use summons::{Arrival, Summons, send_off};

use super::counters::Counters;
use super::shortcut::permanent;
use crate::count::Log;
use crate::instrument::abi::{ASKERS, Header, PAGE};
use crate::instrument::live_abi::Row;
use crate::instrument::stubs::{Plan, Plans, Purpose, Wanted};
use crate::profile::ElfAddr;
use crate::replay::{Cause, EngineEvent, Gap};
use crate::sys::lease::{Lease, Offsets};
use crate::sys::memory::Shared;
use crate::sys::segment::Segment;
use crate::sys::{self};
use crate::target::files::{Code, Files};
use crate::target::process;
use crate::target::running::Running;
use crate::target::space::Mapping;

/// Threads and children can begin at this rate between two of our ticks.
const TABLES_AHEAD: usize = 1024;

/// What an arena has if its processes have stubs.
pub struct Tenancy {
    /// `None` once the recording has ended.
    lease: Option<Lease>,
    secret: u64,
    /// The arena is small, since its process must not be given much memory.
    is_frugal: bool,
    pub counters: Counters,
    /// The latest orders, which must last until their processes have read them.
    recent: VecDeque<Arc<Given>>,
}

impl Tenancy {
    /// How far ahead of the tables in use the arena's limit is to be, for the sake of those for the stubs.
    pub fn credit(&self) -> usize {
        TABLES_AHEAD * self.counters.layout.pages as usize * PAGE
    }

    /// From this moment, no stub counts.
    pub fn end(&mut self) {
        self.lease = None;
    }

    /// Gives `answer` each pid that waits for orders, as its own namespace has that. They go on when it returns.
    pub fn answer(&mut self, mut answer: impl FnMut(&mut Tenancy, u64, u32)) {
        let Some(lease) = self.lease.take() else { return };
        let askers = (0..ASKERS).map(|index| offset_of!(Header, askers) + index * size_of::<u32>());
        lease.answer(askers, |pid| answer(self, lease.value, pid));
        self.lease = Some(lease);
    }

    pub fn lease(&self) -> Option<u64> {
        self.lease.as_ref().map(|lease| lease.value)
    }
}

/// A file that is to have stubs.
pub struct Wish {
    text: Mapping,
    plan: Result<Arc<Plan>, Cause>,
    /// It has calls to count, and not only the start of an exception or a `longjmp`.
    is_essential: bool,
}

pub struct LiveStubs {
    pub plans: Arc<Plans>,
    files: Files,
    /// The two ends of the way by which leases tell of questions.
    alarm: Arc<UnixDatagram>,
    listener: UnixDatagram,
    /// A server's workers have their code at one address, and so share their stubs.
    segments: HashMap<Identity, Weak<StubSegment>>,
}

/// Why an agent could not put stubs in.
pub fn explain(error: i32) -> Cause {
    match error {
        Row::CHANGED_CODE => Cause(
            "its code is not as its file has it, as when it has a breakpoint or a probe".into(),
        ),
        libc::ETIMEDOUT => Cause("arcprof was stopped or stalled while it loaded a plugin".into()),
        libc::EACCES | libc::EPERM => {
            Cause(format!("it may not change its own code: {}", Cause::errno(error).0))
        }
        _ => Cause(format!("it could not map them: {}", Cause::errno(error).0)),
    }
}

fn report(pid: u32, code: &Code, outcome: Result<(), Cause>, log: &mut Log) {
    log.add(pid, EngineEvent::Stubbed(code.id, outcome.map_err(Gap::NoStubs)));
}

impl LiveStubs {
    pub fn new(plans: &Arc<Plans>, files: &Files) -> Result<LiveStubs> {
        sys::ticks::prepare();
        let (alarm, listener) = UnixDatagram::pair()?;
        alarm.set_nonblocking(true)?;
        listener.set_nonblocking(true)?;
        let (plans, files) = (Arc::clone(plans), files.clone());
        Ok(LiveStubs { plans, files, alarm: Arc::new(alarm), listener, segments: HashMap::new() })
    }

    /// It can be read while a process waits for orders.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }

    /// Whether any has asked since the last time.
    pub fn has_questions(&self) -> bool {
        std::iter::from_fn(|| self.listener.recv(&mut [0]).ok()).take(ASKERS).count() > 0
    }

    pub fn rent(&self, arena: &mut Segment, is_frugal: bool) -> Result<Tenancy> {
        let offsets = Offsets {
            lease: offset_of!(Header, lease),
            questions: offset_of!(Header, questions),
            pulse: offset_of!(Header, pulse),
        };
        arena.set_word(offset_of!(Header, plugin_error), 0);
        arena.set_word(offset_of!(Header, last_arrival), 0);
        arena.set_word(offset_of!(Header, has_faulty_arrival), 0);
        for index in (0..ASKERS).step_by(2) {
            arena.set_word(offset_of!(Header, askers) + index * size_of::<u32>(), 0);
        }
        Ok(Tenancy {
            lease: Some(Lease::take(arena.first_page()?, offsets, Arc::clone(&self.alarm))?),
            secret: arena.word(offset_of!(Header, welcome.secret)),
            is_frugal,
            counters: Counters::default(),
            recent: VecDeque::new(),
        })
    }

    fn plan(&self, text: &Mapping) -> Result<Arc<Plan>, Cause> {
        let plan = self.plans.make(&text.code).map_err(Cause)?;
        match &plan.obstacle {
            Some(why) => Err(Cause(why.clone())),
            None if !text.is_whole() => Err(Cause("its code is mapped in several parts".into())),
            None => Ok(plan),
        }
    }

    /// The plan for each file of the process that is to have stubs.
    pub fn wishes(&self, process: &Running) -> Vec<Wish> {
        // V8 maps a piece of its program again.
        let is_whole = |code: &Code| {
            process.space.mappings().any(|text| text.code == *code && text.is_whole())
        };
        let wanted =
            process.space.mappings().filter(|text| self.plans.wanted(&text.code) != Wanted::None);
        let wanted = wanted.filter(|text| text.is_whole() || !is_whole(&text.code));
        let wish = |text: &Mapping| Wish {
            text: text.clone(),
            plan: self.plan(text),
            is_essential: self.plans.is_essential_to(&text.code),
        };
        wanted.map(wish).collect()
    }

    /// Whether a page that had patches is its file's again, as after `MADV_DONTNEED`.
    pub fn has_lost_patches(&self, patient: &Patient, lease: u64) -> Result<bool> {
        let is_whole = |row: &Row| row.error == 0;
        if !patient.is_on(lease)? || patient.is_busy()? || !patient.rows()?.iter().all(is_whole) {
            return Ok(false);
        }
        // A plugin may have been loaded a moment ago.
        for text in permanent(patient.process).into_iter().filter(|text| text.is_whole()) {
            let Some(plan) = self.plans.get(text.code.id) else { continue };
            let changed = patient.memory().changed_pages(&text.addresses);
            let is_lost = |start: u32| {
                let address = text.runtime(ElfAddr(start.into()));
                address.is_some_and(|address| {
                    changed.get((address.0 - text.addresses.start) as usize / PAGE) == Some(&false)
                })
            };
            let mut entries = plan.patches.iter().filter(|patch| patch.purpose == Purpose::Entry);
            if plan.obstacle.is_none() && entries.any(|patch| is_lost(patch.start())) {
                return Ok(process::has_memory(patient.process.pid) && patient.is_on(lease)?);
            }
        }
        Ok(false)
    }

    /// Fails if stubs could harm the process, or would give nothing of what is asked for.
    pub fn check(&self, process: &Running) -> Result<()> {
        for code in process.files() {
            if let Some(how) = code.meddling {
                bail!("{} rules stubs out, since {how}", code.name());
            }
            ensure!(
                !(self.plans.time_any() && code.intentions().may_share_tls),
                "{} may make threads that stubs can't tell apart",
                code.name()
            );
        }
        let mut refusal = None;
        for Wish { text, plan, .. } in
            self.wishes(process).into_iter().filter(|wish| wish.is_essential)
        {
            let why = match plan {
                Ok(plan) if !plan.patches.is_empty() && plan.measures_any() => return Ok(()),
                Ok(plan) => match plan.verdicts.iter().find_map(|verdict| verdict.refusal) {
                    Some(why) => format!(
                        "no function that is asked for can be patched. Of the first, {}",
                        why.words()
                    ),
                    None => continue,
                },
                Err(Cause(why)) => why,
            };
            refusal.get_or_insert(anyhow!("{} can get no stubs, since {why}", text.code.name()));
        }
        refusal.map_or(Ok(()), Err)
    }
}

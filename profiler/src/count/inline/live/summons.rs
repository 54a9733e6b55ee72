//! Getting a thread of a running process to its agent, without stopping or waking any.
//!
//! A sleeping thread gets bells on its way out of its system call, so it comes before it calls anything. For a
//! thread that runs, we try bells in some functions at a time until one rings.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::offset_of;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::super::shortcut::permanent;
use super::orders::{Given, Stock};
use super::{EntryWait, Patient, Tenancy, explain, report};
use crate::count::Log;
use crate::instrument::abi::Header;
use crate::instrument::bells::{self, Wiring};
use crate::instrument::live_abi::{MOST_BELLS, ON_HOLD, Row};
use crate::instrument::stubs::Plans;
use crate::profile::RuntimeAddr;
use crate::replay::{Cause, EngineEvent, Gap, Note};
use crate::sys::memory::Shared;
use crate::sys::segment::Segment;
use crate::target::space::Mapping;
use crate::target::{asleep, process};

/// How long an attach waits for a process that runs.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long each set of bells is given to ring, and the end of a recording waits for the stubs to be out.
const ROUND: Duration = Duration::from_millis(15);
const GLANCE: Duration = Duration::from_micros(250);
/// Few busy programs go for long without one of these.
const COMMON: [&str; 12] = [
    "epoll_wait",
    "poll",
    "read",
    "write",
    "recv",
    "send",
    "malloc",
    "free",
    "clock_gettime",
    "gettimeofday",
    "pthread_mutex_lock",
    "syscall",
];

/// How many of a sleeping thread's frames can get bells.
const MOST_FRAMES: usize = 4;

/// The stack pointer and the instruction pointer of each thread, by its id. One that can run has `None`.
type Sleepers = BTreeMap<u32, Option<(u64, u64)>>;

#[derive(PartialEq)]
pub enum Arrival {
    Awaited,
    Over,
    /// It has come, and could put none of the stubs in that count.
    InVain(Cause),
}

/// Orders that a process has yet to carry out.
pub struct Summons {
    pub stock: Stock,
    lease: u64,
    given: Option<Arc<Given>>,
    bells: Vec<Wiring>,
    /// How many functions have had their turn.
    tried: usize,
    /// The process's CPU time when it was last seen to sleep with its bells in place.
    cpu_ns: Option<u64>,
    /// The same for each thread that may get past them.
    unguarded: Vec<(u32, Option<u64>)>,
    /// It has run without its stubs since the recording began.
    is_late: bool,
    /// As it was when it got its bells.
    inner_pid: u32,
    has_handlers: bool,
}

fn sleepers(patient: &Patient) -> Sleepers {
    process::threads(patient.process.pid)
        .filter(|&tid| process::is_live(tid))
        .map(|tid| (tid, asleep::pointers(tid)))
        .collect()
}

/// Gives bells to the frames of sleeping threads.
struct SleeperBells<'a> {
    patient: &'a Patient<'a>,
    files: Vec<&'a Mapping>,
    list: &'a mut Vec<Wiring>,
    /// The addresses that have got their bells.
    wired: BTreeMap<u64, WiredFrame>,
}

#[derive(Clone, Copy)]
struct WiredFrame {
    /// A thread that goes on there is sure to meet a bell in that function.
    is_sure: bool,
    bytes: Option<u64>,
}

impl SleeperBells<'_> {
    fn wire_frame(&mut self, text: &Mapping, address: u64) -> WiredFrame {
        *self.wired.entry(address).or_insert_with(|| {
            let linked = text.place(RuntimeAddr(address)).address;
            let (bells, mut is_sure) = bells::for_sleeper(&text.code, linked);
            for bell in bells {
                is_sure &= self.patient.wire(self.list, text, bell);
            }
            let bytes = text.code.cfi().rule_at(linked).and_then(|rule| rule.frame_bytes());
            WiredFrame { is_sure, bytes }
        })
    }

    /// Goes up a thread's stack to the first frame that is sure to ring. Returns whether the thread gets there before
    /// it leaves glibc, or the function in which it sleeps.
    ///
    /// Since glibc 2.41, the first frame has no room in most sleeps of a program with threads.
    fn wire_stack(&mut self, (mut top, mut address): (u64, u64)) -> Option<bool> {
        let mut is_in_glibc = true;
        for depth in 0..MOST_FRAMES {
            let text = *self.files.iter().find(|text| text.addresses.contains(&address))?;
            is_in_glibc &= text.code.has_runtime();
            let frame = self.wire_frame(text, address);
            if frame.is_sure {
                return Some(depth == 0 || is_in_glibc);
            }
            top = top.checked_add(frame.bytes?)?;
            address = self.patient.memory().read(top.checked_sub(8)?).ok()?;
        }
        None
    }
}

/// Adds the bells for these threads. Returns those that are sure to meet one in time.
fn wire_sleepers(patient: &Patient, sleepers: &Sleepers, list: &mut Vec<Wiring>) -> BTreeSet<u32> {
    let files = permanent(patient.process);
    let mut bells = SleeperBells { patient, files, list, wired: BTreeMap::new() };
    let mut guarded = BTreeSet::new();
    for (&tid, pointers) in sleepers {
        if pointers.and_then(|pointers| bells.wire_stack(pointers)) == Some(true) {
            guarded.insert(tid);
        }
    }
    guarded
}

impl Summons {
    pub fn new(stock: Stock, lease: u64) -> Summons {
        Summons {
            stock,
            lease,
            given: None,
            bells: Vec::new(),
            tried: 0,
            cpu_ns: None,
            unguarded: Vec::new(),
            is_late: false,
            inner_pid: 0,
            has_handlers: false,
        }
    }

    /// Adds bells in glibc's busiest functions the first time, and in the next of the program's own.
    fn wire_busy(&mut self, patient: &Patient, list: &mut Vec<Wiring>) {
        let files = permanent(patient.process);
        let add = |list: &mut Vec<Wiring>, text: &Mapping, function: u64| {
            for bell in bells::in_function(&text.code, function) {
                _ = patient.wire(list, text, bell);
            }
        };
        for text in files
            .iter()
            .filter(|text| self.tried == 0 && text.code.has_runtime() && !text.code.is_loader())
        {
            let common = text.code.symbols().iter().filter(|symbol| {
                text.code.symbols().names_of(symbol).any(|name| COMMON.contains(&name))
            });
            for symbol in common {
                let own = bells::in_function(&text.code, symbol.addresses.start)
                    .into_iter()
                    .filter(|bell| !matches!(bell, bells::Bell::Call { .. }));
                own.take(4).for_each(|bell| _ = patient.wire(list, text, bell));
            }
        }
        let is_counted =
            |text: &Mapping| self.stock.essential.iter().any(|(_, code)| *code == text.code);
        let mut functions = Vec::new();
        for text in files.into_iter().filter(|text| {
            Plans::concern(&text.code) && (is_counted(text) || text.code == patient.process.program)
        }) {
            // The hooked functions are not as their file has them.
            let hooked = Vec::from_iter(
                text.code.runtime_functions().cloned().chain(text.code.start_up_function()),
            );
            let free = text
                .code
                .cfi()
                .functions()
                .filter(|function| !hooked.iter().any(|hooked| hooked.start == function.start));
            functions.extend(free.map(|function| (text, function.start)));
        }
        // A large prime spreads each round over all the code.
        const STRIDE: usize = 1_000_003;
        for _ in 0..functions.len().min(8 * MOST_BELLS) {
            if list.len() == MOST_BELLS {
                break;
            }
            let (text, start) = functions[self.tried % functions.len() * STRIDE % functions.len()];
            add(list, text, start);
            self.tried += 1;
        }
    }

    /// Puts in the bells for the threads as they are now. Returns whether all of them sleep.
    fn ring(&mut self, patient: &Patient, tenancy: &mut Tenancy) -> Result<bool> {
        if let Some(given) = &self.given {
            patient.hold(given.word | ON_HOLD)?;
            if patient.is_on(self.lease)? {
                return patient.set_orders(given.word).map(|()| false);
            }
            patient.remove(self.bells.iter())?;
        }
        let before = sleepers(patient);
        let (all_sleep, mut list) = (before.values().all(Option::is_some), Vec::new());
        let guarded = wire_sleepers(patient, &before, &mut list);
        if !all_sleep {
            self.wire_busy(patient, &mut list);
        }
        // The agent hears of the bells first, so that it can take them out if we are killed.
        let given = self.given.insert(tenancy.give(patient.process, &self.stock, &list)?);
        patient.hold(given.word | ON_HOLD)?;
        self.bells = list;
        patient.place(&self.bells)?;
        patient.set_orders(given.word)?;

        let pid = patient.process.pid;
        let unguarded = before.keys().filter(|tid| !guarded.contains(tid));
        self.unguarded = unguarded.map(|&tid| (tid, process::cpu_ns(pid, tid))).collect();
        self.cpu_ns = process::total_cpu_ns(pid);
        let status = process::Status::of(patient.process.tid)?;
        (self.inner_pid, self.has_handlers) = (status.inner_pid(), status.has_own_handlers());
        Ok(all_sleep && sleepers(patient) == before)
    }

    /// Whether it has carried out the orders. Fails if it can't load the agent.
    fn has_come(&self, patient: &Patient) -> Result<bool> {
        if let Some(error) = patient.trampoline.failure() {
            bail!("it could not map the inline engine's memory: {}", Cause::errno(error).0);
        }
        patient.is_on(self.lease)
    }

    /// Gives the orders, and waits until they have been carried out or every thread sleeps. Fails if nothing counts.
    pub fn begin(
        &mut self,
        patient: &Patient,
        tenancy: &mut Tenancy,
        has_history: bool,
        log: &mut Log,
    ) -> Result<Arrival> {
        let given = tenancy.give(patient.process, &self.stock, &[])?;
        // The loader brings the agent in for a plugin, and a child of a process with these orders has them already.
        if self.stock.is_empty() || patient.is_on(self.lease)? {
            return patient.set_orders(given.word).map(|()| Arrival::Over);
        }
        patient.hold(given.word | ON_HOLD)?;
        patient.forget_lateness()?;
        if has_history {
            patient.remove_leftovers()?;
        }
        let began = Instant::now();
        loop {
            let all_sleep = self.ring(patient, tenancy)?;
            let rung = Instant::now();
            while !self.has_come(patient)?
                && (patient.is_busy()? && began.elapsed() < 2 * PATIENCE
                    || !all_sleep && rung.elapsed() < ROUND)
            {
                std::thread::sleep(GLANCE);
            }
            if self.has_come(patient)? {
                return self.report(patient, log).map(|()| Arrival::Over);
            } else if all_sleep || began.elapsed() > PATIENCE {
                self.is_late = !all_sleep;
                return Ok(Arrival::Awaited);
            }
        }
    }

    /// The same for a new program that waits for us, and so needs no bell.
    pub fn begin_at_entry(
        &mut self,
        patient: &Patient,
        tenancy: &mut Tenancy,
        wait: &EntryWait,
        log: &mut Log,
    ) -> Result<Arrival> {
        patient.set_orders(tenancy.give(patient.process, &self.stock, &[])?.word)?;
        wait.call(patient.ringer().plain)?;
        while !self.has_come(patient)? {
            if wait.is_overdue() {
                log.miss(patient.process.pid, Gap::Late);
                return self.begin(patient, tenancy, false, log);
            }
            std::thread::sleep(GLANCE);
        }
        self.report(patient, log).map(|()| Arrival::Over)
    }

    /// Tells the model of the files that the agent could not patch. Fails if that is all of them.
    fn report(&self, patient: &Patient, log: &mut Log) -> Result<()> {
        let (rows, mut failures) = (patient.rows()?, Vec::new());
        for (key, code) in &self.stock.essential {
            let row = rows.iter().find(|row| row.key == *key);
            if !row.is_some_and(|row| row.state == Row::PATCHED || row.error == 0) {
                let why = explain(row.map_or(libc::ENOSPC, |row| row.error));
                report(patient.process.pid, code, Err(why.clone()), log);
                failures.push(format!("{} can get no stubs, since {}", code.name(), why.0));
            }
        }
        // An agent that may not change code can't take the bells out either.
        if let (false, Some(given)) = (failures.is_empty(), &self.given) {
            patient.hold(given.word | ON_HOLD)?;
            patient.remove(self.bells.iter())?;
            patient.set_orders(given.word)?;
        }
        match failures.first().filter(|_| failures.len() == self.stock.essential.len()) {
            Some(first) => bail!("{first}"),
            None => Ok(()),
        }
    }

    /// Whether there can be any news.
    pub fn has_run(&self, pid: u32) -> bool {
        self.is_late || process::total_cpu_ns(pid) != self.cpu_ns
    }

    /// For a process that [has run](Summons::has_run) since it was left asleep.
    pub fn follow_up(
        &mut self,
        patient: &Patient,
        tenancy: &mut Tenancy,
        log: &mut Log,
    ) -> Result<Arrival> {
        let (pid, began) = (patient.process.pid, Instant::now());
        // A thread that has just woken may be on its way.
        while !self.is_late
            && !self.has_come(patient)?
            && began.elapsed() < PATIENCE / 4
            && sleepers(patient).values().any(Option::is_none)
        {
            std::thread::sleep(GLANCE);
        }
        if !self.has_come(patient)? && !patient.is_busy()? {
            log.miss(pid, Gap::Late);
            self.is_late = !self.ring(patient, tenancy)?;
        }
        if !self.has_come(patient)? {
            return Ok(Arrival::Awaited);
        }
        let has_slipped_by =
            self.unguarded.iter().any(|&(tid, cpu_ns)| process::cpu_ns(pid, tid) != cpu_ns);
        if self.is_late || has_slipped_by || patient.status()?.was_late != 0 {
            log.miss(pid, Gap::Late);
        } else if self.has_handlers {
            log.add(pid, EngineEvent::Noted(Note::CountedFromWaking));
        }
        Ok(match self.report(patient, log) {
            Ok(()) => Arrival::Over,
            Err(error) => Arrival::InVain(Cause::of(error)),
        })
    }

    /// For a process that has ended, or has executed another program, before we saw it come.
    pub fn give_up(&self, arena: &mut Segment, pid: u32, log: &mut Log) {
        let has_come = arena.word(offset_of!(Header, last_arrival)) == u64::from(self.inner_pid);
        let may_have_run_uncounted = self.is_late
            || !self.unguarded.is_empty()
            || arena.word(offset_of!(Header, has_faulty_arrival)) != 0
            || self.has_handlers && !has_come;
        let event = if may_have_run_uncounted {
            EngineEvent::Missed(Gap::EndedUnseen)
        } else if self.has_handlers {
            EngineEvent::Noted(Note::CountedFromWaking)
        } else {
            return;
        };
        log.add(pid, event);
    }
}

/// Withdraws a process's orders, and our bells if it has yet to come. Returns whether it still has patches. If so,
/// its first thread to wake or to meet one takes them all out.
pub fn send_off(patient: &Patient, summons: Option<&Summons>) -> Result<bool> {
    if patient.trampoline.params().is_none()
        || patient.trampoline.slot()?.orders == 0 && !patient.is_patched()?
    {
        return Ok(false);
    }
    patient.hold(0)?;
    patient.remove(summons.iter().flat_map(|summons| &summons.bells))?;
    let began = Instant::now();
    while patient.is_patched()?
        && began.elapsed() < ROUND
        && sleepers(patient).values().any(Option::is_none)
    {
        std::thread::sleep(GLANCE);
    }
    patient.hold(0)?;
    if !patient.is_patched()? {
        return Ok(false);
    }
    let mut list = Vec::new();
    patient.remove_leftovers()?;
    wire_sleepers(patient, &sleepers(patient), &mut list);
    patient.leave_bells(&list)?;
    patient.place(&list)?;
    patient.hold(0)?;
    let is_patched = patient.is_patched()?;
    if !is_patched {
        patient.remove(list.iter())?;
    }
    Ok(is_patched)
}

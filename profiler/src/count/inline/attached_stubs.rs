//! The part of the inline engine that gives running processes their stubs.

use std::os::fd::BorrowedFd;

use anyhow::{Context, Result};

use super::attached::{Address, AttachedAgents, address};
use super::live::{Arrival, LiveStubs, Patient, Summons, Tenancy};
use super::trampoline::Trampoline;
use crate::count::Log;
use crate::replay::{Cause, Gap};
use crate::sys::memory::Shared;
use crate::target::files::{Code, Files};
use crate::target::process::{self, Status};
use crate::target::running::Running;
use crate::target::space::writable_segment;

/// What came of giving a process its orders.
pub struct Ordered {
    /// Unless it has carried them out.
    pub summons: Option<Summons>,
    /// It has mappings whose meaning has only now become known.
    pub has_old_stubs: bool,
}

/// The process that has this arena, and knows itself by this pid.
fn find_asker(arena: &Address, inner_pid: u32, files: &Files) -> Option<Running> {
    let as_asker = |pid: u32| {
        Status::of(pid)
            .ok()
            .filter(|status| status.pid() == pid && status.inner_pid() == inner_pid)?;
        let process = Running::find(pid, files).ok()?;
        let id = writable_segment(process.tid).ok()??;
        (address(&process, id).ok()? == *arena).then_some(process)
    };
    as_asker(inner_pid).or_else(|| process::all().find_map(as_asker))
}

fn order_for_plugin(
    process: &Running,
    agent: &Code,
    stubs: &mut LiveStubs,
    tenancy: &mut Tenancy,
    lease: u64,
    log: &mut Log,
) -> Result<()> {
    let patient = Patient { process, trampoline: Trampoline::find(process, agent, false)? };
    let stock = stubs.stock(&patient, tenancy, lease, log)?;
    patient.set_orders(tenancy.give(process, &stock, &[])?.word)
}

impl AttachedAgents {
    /// Fails if the process is to get no stubs. This makes its plans.
    pub fn check_stubs(&self, process: &Running) -> Result<()> {
        self.stubs.check(process)
    }

    /// For a process that has been [entered](AttachedAgents::enter). `has_history` says that an earlier recorder had.
    pub fn order_stubs(
        &mut self,
        process: &Running,
        arena: u32,
        has_history: bool,
        log: &mut Log,
    ) -> Result<Ordered> {
        let patient = self.patient(process)?;
        let arena = self.arenas.get_mut(&arena).context("it has no arena")?;
        let is_frugal = (arena.tables.memory.capacity() as u64) < super::CAPACITY / 64;
        let tenancy = match &mut arena.tenancy {
            Some(tenancy) => tenancy,
            vacant => vacant.insert(self.stubs.rent(&mut arena.tables.memory, is_frugal)?),
        };
        let lease = tenancy.lease().context("the recording has ended")?;
        let mut summons = Summons::new(self.stubs.stock(&patient, tenancy, lease, log)?, lease);
        arena.attend();
        let tenancy = arena.tenancy.as_mut().context("it has no arena")?;
        let arrival = match self.entries.get(&process.pid) {
            Some(wait) => summons.begin_at_entry(&patient, tenancy, wait, log),
            None => summons.begin(&patient, tenancy, has_history, log),
        };
        if arrival.is_err() {
            let _ = super::live::send_off(&patient, Some(&summons));
        }
        let has_old_stubs = summons.stock.has_old_stubs;
        Ok(Ordered { summons: (arrival? == Arrival::Awaited).then_some(summons), has_old_stubs })
    }

    /// Whether an earlier recorder has been in the process.
    pub fn has_history(&self, process: &Running) -> bool {
        self.trampoline(process).is_ok_and(|trampoline| trampoline.params().is_some())
    }

    /// For a process that was left asleep with its orders, and has run since.
    pub fn follow_summons(
        &mut self,
        process: &Running,
        arena: u32,
        summons: &mut Summons,
        log: &mut Log,
    ) -> Result<Arrival> {
        // After an exec it has no trampoline, so a bell would lead nowhere.
        let patient = self.patient(process).ok();
        let Some(patient) = patient.filter(|patient| patient.trampoline.params().is_some()) else {
            self.give_up_summons(process.pid, arena, summons, log);
            return Ok(Arrival::Over);
        };
        let tenancy = self.arenas.get_mut(&arena).and_then(|arena| arena.tenancy.as_mut());
        summons.follow_up(&patient, tenancy.context("it has no arena")?, log)
    }

    /// For one that no longer runs the program for which it had them.
    pub fn give_up_summons(&mut self, pid: u32, arena: u32, summons: &Summons, log: &mut Log) {
        if let Some(arena) = self.arenas.get_mut(&arena) {
            summons.give_up(&mut arena.tables.memory, pid, log);
        }
    }

    /// Whether the process has discarded code that led to its stubs.
    pub fn has_lost_patches(&self, process: &Running, arena: u32) -> bool {
        let lease = self.arenas.get(&arena).and_then(|arena| arena.tenancy.as_ref()?.lease());
        let look = |lease| self.stubs.has_lost_patches(&self.patient(process)?, lease);
        lease.is_some_and(|lease| look(lease).unwrap_or(false))
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.stubs.descriptor()
    }

    /// Gives orders to the processes that wait with new plugins, if `is_served` says so of their pids. Returns those.
    pub fn serve(&mut self, is_served: impl Fn(u32) -> bool, log: &mut Log) -> Vec<Running> {
        let mut served = Vec::new();
        if !self.stubs.has_questions() {
            return served;
        }
        for arena in self.arenas.values_mut() {
            let Some(tenancy) = &mut arena.tenancy else { continue };
            tenancy.answer(|tenancy, lease, inner_pid| {
                let asker = find_asker(&arena.address, inner_pid, &self.files);
                let Some(process) = asker.filter(|process| is_served(process.pid)) else { return };
                match order_for_plugin(&process, &self.agent, &mut self.stubs, tenancy, lease, log)
                {
                    Ok(()) => served.push(process),
                    Err(error) if process::has_memory(process.pid) => {
                        log.miss(process.pid, Gap::NoStubs(Cause::of(error)))
                    }
                    Err(_) => {}
                }
            });
            arena.attend();
        }
        served
    }

    /// From this moment no stub counts, in any process.
    pub fn end_leases(&mut self) {
        self.arenas.values_mut().filter_map(|arena| arena.tenancy.as_mut()).for_each(Tenancy::end);
    }
}

//! Reading and writing what a running process's agent knows of its stubs. Whatever it says affects only itself.

use std::mem::offset_of;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::super::trampoline::Trampoline;
use crate::instrument::abi::EntrySlot;
use crate::instrument::agent::symbols;
use crate::instrument::bells::{Ringer, Wiring};
use crate::instrument::live_abi::{MOST_FILES, Row, Status};
use crate::target::memory::Memory;
use crate::target::running::Running;

/// How long a thread that is patching may be kept from a CPU.
const PATIENCE: Duration = Duration::from_secs(5);

/// A process that has the trampoline.
pub struct Patient<'a> {
    pub process: &'a Running,
    pub trampoline: Trampoline,
}

impl Patient<'_> {
    pub fn memory(&self) -> &Memory {
        &self.trampoline.memory
    }

    pub fn ringer(&self) -> Ringer {
        Ringer {
            plain: self.trampoline.address_of(symbols::TRAMPOLINE_BELL),
            comparing: self.trampoline.address_of(symbols::TRAMPOLINE_WAKING_BELL),
        }
    }

    fn status_at(&self) -> Result<Option<u64>> {
        let agent = self.trampoline.slot()?.agent;
        Ok((agent != 0).then(|| agent.wrapping_add(symbols::LIVE.address)))
    }

    /// All zero while it has no agent.
    pub fn status(&self) -> Result<Status> {
        Ok(self
            .status_at()?
            .map_or(Ok(bytemuck::Zeroable::zeroed()), |address| self.memory().read(address))?)
    }

    pub fn rows(&self) -> Result<Vec<Row>> {
        let status = self.status()?;
        let mut rows =
            vec![bytemuck::Zeroable::zeroed(); MOST_FILES.min(status.row_count as usize)];
        self.memory().read_into(status.rows, bytemuck::cast_slice_mut(&mut rows))?;
        Ok(rows)
    }

    /// Whether it has carried out orders under this lease.
    pub fn is_on(&self, lease: u64) -> Result<bool> {
        let status = self.status()?;
        Ok(status.lease == lease && status.is_on != 0)
    }

    pub fn is_busy(&self) -> Result<bool> {
        let lock = self.status()?.lock;
        Ok(lock != 0 && self.memory().read::<u32>(lock)? != 0)
    }

    pub fn is_patched(&self) -> Result<bool> {
        Ok(self.is_busy()? || self.rows()?.iter().any(|row| row.state != Row::IDLE))
    }

    pub fn set_orders(&self, word: u64) -> Result<()> {
        self.memory()
            .write(self.trampoline.slot + offset_of!(EntrySlot, orders) as u64, &word.to_le_bytes())
    }

    /// Gives it orders by which it may patch nothing, and waits for any thread that is still at earlier ones. Until
    /// the next orders, we can then change code without meeting its stores.
    pub fn hold(&self, word: u64) -> Result<()> {
        self.set_orders(word)?;
        let began = Instant::now();
        while self.is_busy()? {
            ensure!(
                began.elapsed() < PATIENCE,
                "one of its threads was stopped while it changed the stubs"
            );
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(())
    }

    fn set_status(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.status_at()?.map_or(Ok(()), |address| {
            self.memory().write(address.wrapping_add(offset as u64), bytes)
        })
    }

    pub fn forget_lateness(&self) -> Result<()> {
        self.set_status(offset_of!(Status, was_late), &0_u32.to_le_bytes())
    }

    /// Tells the agent of bells that it is to take out when we are gone.
    pub fn leave_bells(&self, bells: &[Wiring]) -> Result<()> {
        let bells = Vec::from_iter(bells.iter().map(|wiring| wiring.bell));
        self.set_status(offset_of!(Status, bell_count), &0_u64.to_le_bytes())?;
        self.set_status(offset_of!(Status, bells), bytemuck::cast_slice(&bells))?;
        self.set_status(offset_of!(Status, bell_count), &(bells.len() as u64).to_le_bytes())
    }
}

//! The agent's file, and the places in it.

use anyhow::{Context, Result};

use super::abi::Config;
use crate::elf::AGENT;
use crate::profile::ElfAddr;
use crate::target::space::Space;

static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent.so"));
/// The name of the file in memory from which a launched program loads it.
pub const FILE_NAME: &str = match super::abi::AGENT_NAME.to_str() {
    Ok(name) => name,
    Err(_) => unreachable!(),
};

#[derive(Clone, Copy)]
pub struct Symbol {
    pub address: u64,
    pub size: u64,
}

/// `build.rs` lists these from the linked agent. `CODE` starts at address 0, and zeroed memory
/// follows it up to the end of `ALL`.
#[allow(dead_code, reason = "only the agent itself uses some of them")]
pub mod symbols {
    use super::Symbol;
    include!(concat!(env!("OUT_DIR"), "/agent_symbols.rs"));
}

const _: () = assert!(symbols::CONFIG.size == size_of::<Config>() as u64);

impl Symbol {
    pub fn bytes(self) -> &'static [u8] {
        &LIBRARY[self.address as usize..][..self.size as usize]
    }

    /// How far into `function` this label is.
    pub const fn offset_in(self, function: Symbol) -> u64 {
        self.address - function.address
    }
}

/// The whole file, with this configuration.
pub fn configured(config: &Config) -> Vec<u8> {
    let mut bytes = LIBRARY.to_vec();
    bytes[symbols::CONFIG.address as usize..][..size_of::<Config>()]
        .copy_from_slice(bytemuck::bytes_of(config));
    bytes
}

/// Where a process has it.
pub fn base_in(space: &Space) -> Result<u64> {
    let loaded = space.mappings().find(|mapping| mapping.code.path == AGENT);
    Ok(loaded.and_then(|mapping| mapping.runtime(ElfAddr(0))).context("the agent is not mapped")?.0)
}

/// Whether this address in the agent belongs to the counting of a call.
pub fn is_counting(ElfAddr(address): ElfAddr) -> bool {
    use symbols::*;
    let counting =
        [MCOUNT, FENTRY, STATIC_MCOUNT, STATIC_FENTRY, ATTACHED, RELAY, NEAR_MISS, COUNT_SLOWLY];
    let others = [START_TIMER, STOP_TIMER, STOP_TIMER_ELSEWHERE, ESCAPE, NEW_CALLER, REGION];
    let live = [LIVE_COUNT, LIVE_PREPARE, LIVE_IDLE_COUNT, LIVE_ESCAPE];
    let live_timing = [LIVE_START_TIMER, LIVE_STOP_TIMER, LIVE_STOP_TIMER_ELSEWHERE];
    counting
        .iter()
        .chain(&others)
        .chain(&live)
        .chain(&live_timing)
        .any(|function| address.wrapping_sub(function.address) < function.size)
}

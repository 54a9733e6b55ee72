//! The agent's file, made ready for one recording.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol};

use super::abi::{Config, PAGE};
use crate::profile::ElfAddr;
use crate::sys::memory::{check_wipe_on_fork, constant_file};
use crate::target::files::{Code, Files};
use crate::target::space::Space;

static LIBRARY: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/agent.so"));
const NAME: &str = "arcprof-agent";

pub struct Agent {
    pub file: File,
    pub code: Code,
    /// Its code starts at address 0, and zeroed memory follows it up to `size`.
    pub code_size: u64,
    pub size: u64,
    pub config_at: u64,
    symbols: HashMap<&'static str, Range<u64>>,
}

fn configured(at: u64, config: &Config) -> Vec<u8> {
    let mut bytes = LIBRARY.to_vec();
    bytes[at as usize..][..size_of::<Config>()].copy_from_slice(bytemuck::bytes_of(config));
    bytes
}

/// Why the calls of a process that has this file never reach glibc's mcount, if they don't.
pub fn diversion(code: &Code) -> Option<String> {
    if code.path == format!("/memfd:{NAME}") {
        return Some("it was started by `arcprof record`, which has all its calls".into());
    }
    let is_foreign = code.defines_counter && code.path != crate::elf::AGENT;
    is_foreign.then(|| format!("{} has taken over its mcount", code.name()))
}

impl Agent {
    pub fn new(config: &Config, files: &Files) -> Result<Agent> {
        // A child would count in its parent's tables.
        check_wipe_on_fork().context("it needs MADV_WIPEONFORK, which came with Linux 4.14")?;
        let elf = object::File::parse(LIBRARY)?;
        let section = elf.section_by_name(".config").and_then(|section| section.file_range());
        let (config_at, _) = section.context("the agent has no .config")?;
        let file = constant_file(NAME, &configured(config_at, config))?;
        let code = files.open(file.try_clone()?, crate::elf::AGENT.into())?;
        files.alias(&format!("/memfd:{NAME}"), file.metadata()?.ino(), &code);
        files.alias(crate::elf::AGENT, 0, &code);
        let ends: Vec<_> = (elf.segments())
            .map(|segment| (segment.address() + segment.size()).next_multiple_of(PAGE as u64))
            .collect();
        let symbols = elf.symbols().filter_map(|symbol| {
            Some((symbol.name().ok()?, symbol.address()..symbol.address() + symbol.size()))
        });
        Ok(Agent {
            file,
            code,
            code_size: ends[0],
            size: ends[ends.len() - 1],
            config_at,
            symbols: symbols.collect(),
        })
    }

    /// All of it that is not zeros, with another configuration.
    pub fn image(&self, config: &Config) -> Vec<u8> {
        let mut bytes = configured(self.config_at, config);
        bytes.truncate(self.code_size as usize);
        bytes
    }

    /// Where a process has it.
    pub fn base_in(&self, space: &Space) -> Result<u64> {
        let loaded = space.mappings().find(|mapping| mapping.code == self.code);
        Ok(loaded.and_then(|it| it.runtime(ElfAddr(0))).context("the agent is not mapped")?.0)
    }

    pub fn address_of(&self, symbol: &str) -> u64 {
        self.symbols[symbol].start
    }

    /// The address of its first program header of this type.
    pub fn program_header(&self, kind: u32) -> Option<u64> {
        let elf = ElfFile64::<LittleEndian>::parse(LIBRARY).ok()?;
        let (headers, first) =
            (elf.elf_program_headers(), elf.elf_header().e_phoff.get(LittleEndian));
        let index = headers.iter().position(|header| header.p_type.get(LittleEndian) == kind)?;
        Some(first + size_of_val(&headers[..index]) as u64)
    }

    /// How far into one of its functions a label is.
    pub fn offset_in(&self, function: &str, label: &str) -> u64 {
        self.address_of(label) - self.address_of(function)
    }

    /// The machine code of one of its functions.
    pub fn code_of(&self, symbol: &str) -> &'static [u8] {
        let Range { start, end } = self.symbols[symbol];
        &LIBRARY[start as usize..end as usize]
    }
}

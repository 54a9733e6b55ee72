//! Where the probes go, and putting them there.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result, ensure};
use perf_event::Counter;

use crate::profile::{ElfAddr, FileOffset};
use crate::sys::bpf::{self, Kind, Programs, abi};
use crate::sys::perf;
use crate::target::files::Code;
use crate::target::space::Space;

/// The probes of one process.
#[derive(Default)]
pub struct Probes {
    files: Vec<Code>,
    links: Vec<OwnedFd>,
    events: Vec<Counter>,
}

impl Probes {
    /// Whether every call of mcount in this address space meets a probe.
    pub fn counts_in(&self, space: &Space) -> bool {
        let mut counters =
            space.mappings().filter(|it| it.code.runtime("_mcount").is_some()).peekable();
        counters.peek().is_some() && counters.all(|mapping| self.files.contains(&mapping.code))
    }
}

pub struct Prober {
    program: OwnedFd,
    /// The kernel has `uprobe_multi` links.
    multi: bool,
}

/// Each place to probe in a part of glibc, and its kind.
fn sites(code: &Code) -> Result<Vec<(FileOffset, u64)>> {
    let mut sites = Vec::new();
    // The kernel emulates a direct call, and would single-step the first instruction, 15 times slower.
    for (name, kind) in [("_mcount", abi::MCOUNT), ("__fentry__", abi::FENTRY)] {
        if let Some(function) = code.runtime(name) {
            let call = code.first_direct_call(function);
            sites.push((
                call.with_context(|| format!("{name} in {} is not glibc's", code.path))?,
                kind,
            ));
        }
    }
    let entries = [
        ("moncontrol", abi::MONCONTROL),
        ("__monstartup", abi::MONSTARTUP),
        ("_mcleanup", abi::MCLEANUP),
        ("_dl_debug_state", abi::LOADER),
    ];
    for (name, kind) in entries {
        sites.extend(code.runtime(name).map(|function| (ElfAddr(function.start), kind)));
    }
    Ok(sites.into_iter().filter_map(|(site, kind)| Some((code.offset_of(site)?, kind))).collect())
}

fn event(code: &Code, FileOffset(offset): FileOffset, tid: u32) -> Result<Counter> {
    let file = code.file().with_context(|| format!("{} has changed", code.path))?;
    perf::uprobe(file, offset, tid)
}

impl Prober {
    pub fn load(programs: &Programs) -> Result<Prober> {
        match programs.load("count", Kind::Uprobe { multi: true }) {
            Ok(program) if bpf::has_multi_links(&program) => Ok(Prober { program, multi: true }),
            _ => Ok(Prober {
                program: programs.load("count", Kind::Uprobe { multi: false })?,
                multi: false,
            }),
        }
    }

    pub fn add(&self, probes: &mut Probes, code: &Code, pid: u32, serial: u32) -> Result<()> {
        if probes.files.contains(code) {
            return Ok(());
        }
        let cookie = |kind| u64::from(serial) << abi::KIND_BITS | kind;
        let sites = sites(code)?;
        if !self.multi {
            for (offset, kind) in sites {
                let event = event(code, offset, pid)?;
                probes.links.push(bpf::link_perf_event(&self.program, &event, cookie(kind))?);
                probes.events.push(event);
            }
        } else if !sites.is_empty() {
            let sites: Vec<_> =
                sites.iter().map(|&(offset, kind)| (offset.0, cookie(kind))).collect();
            let file = code.file().with_context(|| format!("{} has changed", code.path))?;
            let link = bpf::link_uprobes(&self.program, file, pid, &sites);
            probes.links.push(link.with_context(|| format!("cannot probe {}", code.path))?);
        }
        probes.files.push(code.clone());
        Ok(())
    }

    /// Keeps the probes in place for as long as this thread lives, by events that run nothing.
    pub fn anchor(&self, probes: &mut Probes, tid: u32) -> Result<()> {
        ensure!(
            self.multi,
            "its main thread ended first, which uprobes can follow from Linux 6.10"
        );
        let mut events = Vec::new();
        for code in &probes.files {
            for (offset, _) in sites(code)? {
                events.push(event(code, offset, tid)?);
            }
        }
        self.remove(Probes {
            events: std::mem::replace(&mut probes.events, events),
            ..Probes::default()
        });
        Ok(())
    }

    /// The kernel takes tens of milliseconds over each, so this does not wait.
    pub fn remove(&self, probes: Probes) {
        for link in probes.links {
            let _ = std::thread::Builder::new().spawn(move || drop(link));
        }
        for event in probes.events {
            let _ = std::thread::Builder::new().spawn(move || drop(event));
        }
    }
}

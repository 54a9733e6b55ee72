//! Probes that belong to one process.
//!
//! Before Linux 6.10, perf events take the place of `uprobe_multi` links. Those have no cookies before 5.15,
//! so each event gets a copy of the program with its cookie built in.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use perf_event::Counter;

use super::shadow_stack;
use crate::instrument::sites::Site;
use crate::profile::{ElfAddr, FileOffset};
use crate::sys::bpf::abi::Cookie;
use crate::sys::bpf::{self, Kind, Programs};
use crate::sys::{OrLog, perf};
use crate::target::files::Code;

/// The kernel takes a tenth of a second to remove each probe that is a perf event.
const MOST_EVENTS: usize = 500;

/// The probes of one process in one file.
pub struct Probes {
    pub code: Code,
    offsets: Vec<FileOffset>,
    links: Vec<OwnedFd>,
    events: Vec<Counter>,
}

/// Closes descriptors without waiting for the kernel to remove their probes.
fn close_later(descriptors: impl Send + 'static) {
    std::thread::Builder::new().spawn(move || drop(descriptors)).or_log("start a thread");
}

impl Drop for Probes {
    fn drop(&mut self) {
        if !self.links.is_empty() || !self.events.is_empty() {
            close_later((std::mem::take(&mut self.links), std::mem::take(&mut self.events)));
        }
    }
}

impl Probes {
    pub fn addresses(&self) -> impl Iterator<Item = ElfAddr> {
        self.offsets.iter().filter_map(|&offset| self.code.address_of(offset))
    }

    fn events_on(&self, tid: u32) -> Result<Vec<Counter>> {
        let file = self.code.file().with_context(|| format!("{} has changed", self.code.path))?;
        self.offsets.iter().map(|offset| perf::uprobe(file, offset.0, tid)).collect()
    }
}

fn check_events(code: &Code, count: usize, reason: &str) -> Result<()> {
    ensure!(
        count <= MOST_EVENTS,
        "removing {count} probes from {} would take {} seconds, because {reason}\n  Choose at most \
         {MOST_EVENTS} functions with --count, or leave it out to count them all.",
        code.name(),
        count / 9
    );
    Ok(())
}

pub struct Prober {
    programs: Arc<Programs>,
    name: &'static str,
    /// The program, if the kernel has `uprobe_multi` links.
    multi: Option<OwnedFd>,
}

impl Prober {
    pub fn load(programs: &Arc<Programs>, name: &'static str) -> Result<Prober> {
        let multi = programs.load(name, Kind::UprobeMulti).or_log("use uprobe_multi links");
        let multi = multi.filter(bpf::has_multi_links);
        if multi.is_none() {
            // So that a refusal comes now, and not once the program runs.
            programs.load(name, Kind::Uprobe(Cookie::default()))?;
        }
        Ok(Prober { programs: Arc::clone(programs), name, multi })
    }

    /// Refuses more probes than could be removed in a minute.
    pub fn check(&self, code: &Code, sites: &[Site]) -> Result<()> {
        let single = if self.multi.is_some() { 0 } else { sites.len() };
        check_events(code, single, "Linux before 6.10 takes them one by one")
    }

    /// `tid` is a thread of the process that is alive.
    pub fn place(
        &self,
        code: &Code,
        sites: &[Site],
        (pid, tid): (u32, u32),
        serial: u32,
    ) -> Result<Probes> {
        tracing::debug!(pid, file = ?code.path, sites = sites.len(), "placing uprobes");
        self.check(code, sites)?;
        shadow_stack::check(sites, tid)?;
        let offsets = sites.iter().map(|site| site.offset).collect();
        let mut probes =
            Probes { code: code.clone(), offsets, links: Vec::new(), events: Vec::new() };
        let cookies = sites.iter().map(|site| Cookie { serial, ..site.cookie });
        let Some(program) = &self.multi else {
            probes.events = probes.events_on(tid)?;
            self.programs.attach(self.name, probes.events.iter_mut().zip(cookies))?;
            return Ok(probes);
        };
        if !sites.is_empty() {
            let file = code.file().with_context(|| format!("{} has changed", code.path))?;
            let sites: Vec<_> = sites.iter().map(|site| site.offset.0).zip(cookies).collect();
            let link = bpf::link_uprobes(program, file, pid, &sites);
            probes.links.push(link.with_context(|| format!("cannot probe {}", code.path))?);
            if tid != pid {
                self.anchor(&mut probes, tid)?;
            }
        }
        Ok(probes)
    }

    /// Keeps the probes in place for as long as this thread lives, by events that run nothing.
    pub fn anchor(&self, probes: &mut Probes, tid: u32) -> Result<()> {
        ensure!(
            self.multi.is_some(),
            "its main thread ended first, which uprobes can follow from Linux 6.10"
        );
        check_events(&probes.code, probes.offsets.len(), "its main thread has ended")?;
        let events = probes.events_on(tid)?;
        close_later(std::mem::replace(&mut probes.events, events));
        Ok(())
    }
}

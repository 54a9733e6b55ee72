//! Where in a file the probes go.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};

use super::stubs::{End, Plans, TimedCalls, ends_of_calls};
use super::{Selected, Selector, TimedFunctions};
use crate::elf::{EntryProbe, Glibc, Return, Symbol};
use crate::profile::{ElfAddr, FileOffset};
use crate::sys::bpf::abi::{self, Cookie};
use crate::target::files::{Code, CodeId, Files};

#[derive(Clone, Copy)]
pub struct Site {
    pub offset: FileOffset,
    pub cookie: Cookie,
    /// Its instruction is a `call`.
    pub is_call: bool,
}

/// The functions of `--count`.
pub(super) struct Chosen {
    selector: Selector,
    /// Functions without `-pg` are among them.
    takes_any: bool,
    by_file: Mutex<HashMap<CodeId, Arc<Probed>>>,
}

/// Those of them in one file that have probes, in order of address.
#[derive(Default)]
struct Probed {
    functions: Vec<Selected>,
    /// Those that match, and have no instruction that runs once for each call.
    left_out: Vec<Selected>,
    sites: Arc<[Site]>,
    /// Uprobes have been asked for, so that stubs need not count them all.
    has_probes: AtomicBool,
}

/// Which calls to count: all, or those of some functions.
#[derive(Clone, Default)]
pub struct FunctionFilter {
    chosen: Option<Arc<Chosen>>,
    pub plans: Arc<Plans>,
    pub timed: Arc<TimedFunctions>,
}

fn site(code: &Code, address: ElfAddr, kind: u8) -> Option<Site> {
    let cookie = Cookie { kind, ..Cookie::default() };
    Some(Site { offset: code.offset_of(address)?, cookie, is_call: false })
}

/// A probe that does nothing, on a call.
pub fn idle(code: &Code, call: ElfAddr) -> Option<Site> {
    Some(Site { is_call: true, ..site(code, call, abi::IDLE)? })
}

fn start_of(code: &Code, function: Glibc, kind: u8) -> Option<Site> {
    site(code, ElfAddr(code.runtime(function)?.start), kind)
}

/// Where glibc switches profiling on and off.
pub fn switches(code: &Code) -> impl Iterator<Item = Site> {
    let functions = [
        (Glibc::Moncontrol, abi::MONCONTROL),
        (Glibc::Monstartup, abi::MONSTARTUP),
        (Glibc::Mcleanup, abi::MCLEANUP),
    ];
    functions.into_iter().filter_map(|(name, kind)| start_of(code, name, kind))
}

/// The probe that meets each call of a function once. Its cookie says where the return address is.
fn entry(code: &Code, entry: &EntryProbe) -> Option<Site> {
    let (kind, caller) = match entry.caller {
        Return::OnStack(above) => (abi::ON_STACK, above),
        Return::InFrame => (abi::IN_FRAME, 8),
    };
    let callee = entry.callee.0.wrapping_sub(entry.probe.0) as u16;
    let cookie = Cookie { kind, caller, callee, serial: 0 };
    Some(Site { offset: code.offset_of(entry.probe)?, cookie, is_call: entry.is_call })
}

/// For each timed function of a file, the probe at its entry and then those where its calls end. A function that
/// can't be probed has none.
pub fn timers(code: &Code, timed: &TimedFunctions) -> Vec<Vec<Site>> {
    let functions = timed.of(code);
    if functions.is_empty() {
        return Vec::new();
    }
    let starts = Vec::from_iter(functions.iter().map(|timed| timed.symbol.addresses.start));
    let probes = |(Selected { symbol: function, .. }, ends): (&Selected, Vec<End>)| {
        let first =
            code.entry(function.addresses.clone()).or_else(|| code.plain_entry(function))?;
        timed.add_probe(code, first.probe);
        let mut start = entry(code, &first)?;
        if ends.iter().any(|end| end.address == first.probe.0 && end.kind == abi::AT_RETURN) {
            start.cookie.kind = abi::AT_ONCE;
            return Some(vec![start]);
        }
        let ends = ends.into_iter().filter_map(|End { address, kind, is_call }| {
            timed.add_probe(code, ElfAddr(address));
            Some(Site { is_call, ..site(code, ElfAddr(address), kind)? })
        });
        Some([start].into_iter().chain(ends).collect())
    };
    functions
        .iter()
        .zip(ends_of_calls(code, &starts))
        .map(|function| probes(function).unwrap_or_default())
        .collect()
}

/// The probes by which timers hear of exceptions and `longjmp`.
pub fn escapes(code: &Code, timed: &TimedFunctions) -> Vec<Site> {
    let escapes =
        timed.escapes(code).into_iter().inspect(|&address| timed.add_probe(code, address));
    escapes.filter_map(|address| site(code, address, abi::ESCAPE)).collect()
}

impl Chosen {
    fn find(&self, code: &Code) -> Probed {
        let (mut functions, mut left_out, mut sites) = (Vec::new(), Vec::new(), Vec::new());
        for function in self.selector.select(code) {
            let found = match code.entry(function.symbol.addresses.clone()) {
                None if self.takes_any => code.plain_entry(&function.symbol),
                with_mcount => with_mcount,
            };
            if let Some(site) = found.and_then(|found| entry(code, &found)) {
                sites.push(site);
                functions.push(function);
            } else if self.takes_any {
                left_out.push(function);
            }
        }
        Probed { functions, left_out, sites: sites.into(), ..Probed::default() }
    }

    /// Where those of a file begin, in order.
    pub(super) fn starts(&self, code: &Code) -> Vec<u64> {
        self.of(code).functions.iter().map(|function| function.symbol.addresses.start).collect()
    }

    fn of(&self, code: &Code) -> Arc<Probed> {
        if !(code.instrumented || self.takes_any && Plans::concern(code)) {
            return Arc::default();
        }
        let mut known = self.by_file.lock().unwrap_or_else(PoisonError::into_inner);
        Arc::clone(known.entry(code.id).or_insert_with(|| Arc::new(self.find(code))))
    }
}

impl FunctionFilter {
    /// Counts all calls of `-pg` code, and those that these plans are for.
    pub fn with(plans: Plans) -> FunctionFilter {
        FunctionFilter { chosen: None, plans: Arc::new(plans), timed: Arc::default() }
    }

    /// Counts some functions. Those without `-pg` are chosen only if `program` has none with it that is.
    pub fn at<'a>(
        selector: Selector,
        mut program: impl Iterator<Item = &'a Code>,
    ) -> FunctionFilter {
        let mut chosen = Chosen { selector, takes_any: false, by_file: Mutex::default() };
        chosen.takes_any =
            !program.any(|code| code.instrumented && !chosen.find(code).sites.is_empty());
        FunctionFilter { chosen: Some(Arc::new(chosen)), ..FunctionFilter::default() }
    }

    /// Has stubs count in running processes: the chosen functions, and those that these plans are for.
    pub fn by_live_stubs(self, plans: Plans) -> FunctionFilter {
        FunctionFilter { plans: Arc::new(plans.for_running(self.chosen.clone())), ..self }
    }

    /// Whether a chosen function was left to stubs, and could get none.
    fn is_refused(&self, code: &Code, probed: &Probed, start: u64) -> bool {
        !probed.has_probes.load(Ordering::Relaxed)
            && self.plans.get(code.id).is_some_and(|plan| !plan.counts(start))
    }

    /// Drops what it knows of the files that have been closed.
    pub fn forget_closed(&self, files: &Files) {
        let is_open = |id| files.is_open(id);
        self.plans.retain(is_open);
        self.timed.retain(is_open);
        if let Some(chosen) = &self.chosen {
            chosen
                .by_file
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .retain(|&id, _| is_open(id));
        }
    }

    pub fn is_all(&self) -> bool {
        self.chosen.is_none()
    }

    /// The functions of a file that `--count` or `--latency` has chosen. One that both have is there twice.
    pub fn selected(&self, code: &Code) -> Vec<Selected> {
        let mut functions = self.timed.of(code).to_vec();
        functions.retain(|function| self.can_time(code, &function.symbol));
        if let Some(chosen) = &self.chosen {
            let probed = chosen.of(code);
            let is_counted = |function: &&Selected| {
                !self.is_refused(code, &probed, function.symbol.addresses.start)
            };
            functions.extend(probed.functions.iter().filter(is_counted).cloned());
        }
        functions
    }

    /// The functions of a file that `--count` has chosen in vain.
    pub fn uncounted(&self, code: &Code) -> Vec<Selected> {
        let Some(chosen) = &self.chosen else { return Vec::new() };
        let probed = chosen.of(code);
        let is_refused =
            |function: &&Selected| self.is_refused(code, &probed, function.symbol.addresses.start);
        probed.functions.iter().filter(is_refused).chain(&probed.left_out).cloned().collect()
    }

    /// False if stubs were to time the function and can't, and no uprobe does.
    pub fn can_time(&self, code: &Code, function: &Symbol) -> bool {
        let is_refused = self.plans.get(code.id).is_some_and(|plan| {
            plan.timers.iter().any(|timer| {
                timer.start == function.addresses.start && timer.timed_calls == TimedCalls::None
            })
        });
        !is_refused || self.timed.is_probed(code, function)
    }

    /// Whether a pattern of `--count` has found a function that can be counted, in any file so far.
    pub fn has_found(&self, pattern: &String) -> bool {
        let Some(chosen) = &self.chosen else { return false };
        let known = chosen.by_file.lock().unwrap_or_else(PoisonError::into_inner);
        let mut functions = known.values().flat_map(|probed| &probed.functions);
        functions.any(|function| function.patterns.contains(pattern))
    }

    /// Whether a thread at this address is entering or leaving the probe in a chosen or a timed function.
    pub fn is_at_probe(&self, code: &Code, address: ElfAddr) -> bool {
        // The kernel leaves the thread after the breakpoint, or after the push that it has emulated.
        const LONGEST_PUSH: u64 = 2;
        let is_here = |site: &Site| {
            code.offset_of(address)
                .is_some_and(|at| at.0.wrapping_sub(site.offset.0) <= LONGEST_PUSH)
        };
        self.chosen
            .as_ref()
            .is_some_and(|chosen| chosen.of(code).has_probes.load(Ordering::Relaxed))
            && self.counters(code).is_ok_and(|sites| sites.iter().any(is_here))
            || self.timed.is_at_probe(code, address)
    }

    /// Whether the file has a function whose calls are wanted.
    pub fn wants(&self, code: &Code) -> bool {
        match self.chosen {
            Some(_) => self.counts_at(code) || self.needs_stubs(code),
            None => code.instrumented || self.needs_stubs(code),
        }
    }

    /// Whether some of those calls can be counted only by stubs.
    pub fn needs_stubs(&self, code: &Code) -> bool {
        self.plans.is_essential_to(code)
    }

    pub fn times(&self, code: &Code) -> bool {
        !self.timed.of(code).is_empty()
    }

    /// Whether mcount or a probe of `--count` counts this function.
    pub fn counts(&self, code: &Code, function: &Symbol) -> bool {
        let Some(chosen) = &self.chosen else {
            return code.calls_counter(function.addresses.clone());
        };
        let start = |probed: &Selected| probed.symbol.addresses.start;
        let probed = chosen.of(code);
        probed.functions.binary_search_by_key(&function.addresses.start, start).is_ok()
            && !self.is_refused(code, &probed, function.addresses.start)
    }

    /// Whether the file has a place at which calls are counted.
    pub fn counts_at(&self, code: &Code) -> bool {
        self.counters(code).is_ok_and(|sites| !sites.is_empty())
    }

    /// The places at which calls are counted.
    pub fn counters(&self, code: &Code) -> Result<Arc<[Site]>> {
        match &self.chosen {
            Some(chosen) => Ok(Arc::clone(&chosen.of(code).sites)),
            None if !code.has_mcount() => Ok(Arc::default()),
            None => {
                let site = code.mcount_probe().and_then(|place| site(code, place, abi::MCOUNT));
                Ok([site.with_context(|| format!("mcount in {} is not glibc's", code.path))?]
                    .into())
            }
        }
    }

    /// The places at which calls are counted, and at which the loader reports.
    pub fn sites(&self, code: &Code) -> Result<Vec<Site>> {
        let mut sites = self.counters(code)?.to_vec();
        if let Some(chosen) = &self.chosen {
            chosen.of(code).has_probes.store(true, Ordering::Relaxed);
        }
        sites.extend(start_of(code, Glibc::DebugState, abi::LOADER));
        Ok(sites)
    }
}

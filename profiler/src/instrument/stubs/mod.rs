//! Stubs, which count the calls of a launched program's functions, with or without `-pg`.
//!
//! A direct call, or a tail call, goes to a stub that knows both ends of its arc. That adds one to a
//! counter, runs a copy of the callee's *opening*, and goes on in the callee. Every other way into the
//! function meets a patch in that opening, which leads to a search of the thread's hash table.
//!
//! A library's call of its own function through the PLT gets a stub too, which first checks the GOT slot.

mod assemble;
mod background;
mod births;
mod cache;
mod copies;
mod detours;
mod live;
mod load;
mod opening;
mod patching;
mod piece;
mod plan;
mod planner;
mod returns;
mod stored;
mod survey;
#[cfg(test)]
mod tests;
mod timers;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

pub use copies::{Ledger, Totals, Word};
pub use live::Request;
pub use load::{Claimed, Setting, Stubs, served_by};
pub use patching::Patching;
pub use plan::{Plan, Purpose, Verdict, Wanted};
pub use returns::{End, ends_of_calls};
pub use timers::TimedCalls;

use super::sites::Chosen;
use super::{RegionFunctions, TimedFunctions};
use crate::elf::AGENT;
use crate::profile::{Choice, ElfAddr};
use crate::sys::OrLog;
use crate::target::files::{Code, CodeId};

/// A file's plan, or why its process can have no stubs at all.
pub type Outcome = Result<Arc<Plan>, String>;

/// `request` tells the plan from the others that the file can have.
fn recall_or_make(
    code: &Code,
    request: &[u64],
    make: impl FnOnce() -> anyhow::Result<Plan>,
) -> anyhow::Result<Plan> {
    let Some(entry) =
        cache::CacheSlot::of(code, request).or_log("use the cache of plans").flatten()
    else {
        return make();
    };
    if let Some(plan) = entry.read().or_log(format_args!("recall the plan for {}", code.path)) {
        return Ok(plan);
    }
    let plan = make()?;
    if plan.obstacle.is_none() && code.file().is_some() {
        entry.write(&plan).or_log(format_args!("keep the plan for {}", code.path));
    }
    Ok(plan)
}

/// The plans of one recording, each made once.
#[derive(Default)]
pub struct Plans {
    /// The files that are counted although they were not built with `-pg`.
    modules: Option<Choice>,
    timed: Arc<TimedFunctions>,
    /// The instructions of those files are counted too.
    pub counts_instructions: bool,
    pub regions: Arc<RegionFunctions>,
    /// They are for running processes.
    is_live: bool,
    /// The functions of `--count`, in those.
    chosen: Option<Arc<Chosen>>,
    made: Mutex<HashMap<CodeId, Arc<OnceLock<Outcome>>>>,
    background: OnceLock<background::Background>,
}

impl Plans {
    pub fn new(patterns: &[String], timed: Arc<TimedFunctions>) -> Plans {
        Plans {
            modules: (!patterns.is_empty()).then(|| Choice::new(patterns)),
            timed,
            ..Plans::default()
        }
    }

    pub(super) fn for_running(self, chosen: Option<Arc<Chosen>>) -> Plans {
        Plans { is_live: true, chosen, ..self }
    }

    fn chosen_in(&self, code: &Code) -> Vec<u64> {
        self.chosen
            .iter()
            .filter(|_| Plans::concern(code))
            .flat_map(|chosen| chosen.starts(code))
            .collect()
    }

    fn make_live(&self, code: &Code, timed: timers::Timed) -> anyhow::Result<Plan> {
        const LIVE: u64 = u64::MAX;
        let (counts_all, uses_mcount) = (self.wanted(code) == Wanted::All, self.chosen.is_none());
        let is_kept =
            counts_all && uses_mcount && timed.starts.is_empty() && timed.escapes.is_empty();
        let request = Request { counts_all, chosen: self.chosen_in(code), uses_mcount, timed };
        let make = || Plan::live(code, &request);
        // A plan from the cache stays mapped for good, which a daemon can't afford.
        let is_kept = is_kept && !self.are_made_in_background();
        if is_kept { recall_or_make(code, &[LIVE], make) } else { make() }
    }

    /// Whether any file's functions may be copied whole.
    pub fn copy_any(&self) -> bool {
        self.counts_instructions || !self.regions.patterns.is_empty()
    }

    /// What a file's copies are for, if it has any. A region can end only in a copy, so with regions every counted
    /// file has them.
    fn order(&self, code: &Code) -> Option<copies::Order> {
        let is_named = self.modules.as_ref().is_some_and(|choice| choice.has_module(&code.path));
        let functions = self.regions.of(code);
        let order = copies::Order {
            counts_instructions: self.counts_instructions && is_named,
            watches_regions: !self.regions.patterns.is_empty(),
            regions: functions.iter().map(|region| region.symbol.addresses.start).collect(),
        };
        let is_counted = is_named || code.instrumented || !order.regions.is_empty();
        let has_copies = order.counts_instructions || order.watches_regions && is_counted;
        (has_copies && Plans::concern(code)).then_some(order)
    }

    /// The instruction that a patch at this address stands for, if that is on an island or is a spare.
    pub fn door_of(&self, file: CodeId, ElfAddr(address): ElfAddr) -> Option<ElfAddr> {
        if !(self.copy_any() || self.is_live && self.are_essential()) {
            return None;
        }
        let plan = self.get(file)?;
        if self.is_live {
            return plan.hop_to(address).map(ElfAddr);
        }
        plan.ledger.as_ref()?.door_of(address).map(ElfAddr)
    }

    /// Whether the user has asked for anything that only stubs can do.
    pub fn are_essential(&self) -> bool {
        self.modules.is_some() || self.time_any() || self.chosen.is_some()
    }

    /// Whether any of that is in this file.
    pub fn is_essential_to(&self, code: &Code) -> bool {
        self.are_essential()
            && (self.wanted(code) == Wanted::All
                || !self.timed.of(code).is_empty()
                || !self.chosen_in(code).is_empty())
    }

    pub fn time_any(&self) -> bool {
        !self.timed.patterns.is_empty()
    }

    /// Whether stubs ever go into this file, or need to know what it does.
    pub fn concern(code: &Code) -> bool {
        code.path.starts_with('/')
            && code.path != AGENT
            && !code.is_loader()
            && !code.is_unreadable()
    }

    pub fn wanted(&self, code: &Code) -> Wanted {
        match &self.modules {
            _ if !Plans::concern(code) => Wanted::None,
            Some(choice) if choice.has_module(&code.path) => Wanted::All,
            _ if self.copy_any() && self.order(code).is_some() => Wanted::All,
            _ if !self.timed.of(code).is_empty() => Wanted::WithMcount,
            _ if !self.chosen_in(code).is_empty() => Wanted::WithMcount,
            _ if code.instrumented && !self.is_live || !self.timed.escapes(code).is_empty() => {
                Wanted::WithMcount
            }
            _ => Wanted::None,
        }
    }

    fn cell(&self, id: CodeId) -> Arc<OnceLock<Outcome>> {
        Arc::clone(self.made.lock().unwrap_or_else(PoisonError::into_inner).entry(id).or_default())
    }

    pub fn make(&self, code: &Code) -> Outcome {
        match self.background.get() {
            Some(background) => background.wait_for(self, code),
            None => self.make_here(code),
        }
    }

    /// Drops the plans of the other files.
    pub fn retain(&self, keep: impl Fn(CodeId) -> bool) {
        self.made.lock().unwrap_or_else(PoisonError::into_inner).retain(|&id, _| keep(id));
    }

    fn make_here(&self, code: &Code) -> Outcome {
        let make = || {
            let timed = timers::Timed {
                starts: self
                    .timed
                    .of(code)
                    .iter()
                    .map(|timed| timed.symbol.addresses.start)
                    .collect(),
                escapes: self.timed.escapes(code).iter().map(|escape| escape.0).collect(),
            };
            let wanted = self.wanted(code);
            let plan = match self.order(code) {
                _ if self.is_live => self.make_live(code, timed),
                Some(order) => recall_or_make(code, &order.words(), || Plan::copying(code, &order)),
                None if timed.starts.is_empty() && timed.escapes.is_empty() => {
                    recall_or_make(code, &[wanted as u64], || Plan::of(code, wanted))
                }
                None => Plan::timing(code, wanted, &timed),
            };
            plan.map(Arc::new).map_err(|error| format!("{error:#}"))
        };
        self.cell(code.id).get_or_init(make).clone()
    }

    /// If it has been made.
    pub fn get(&self, id: CodeId) -> Option<Arc<Plan>> {
        let made = self.made.lock().unwrap_or_else(PoisonError::into_inner);
        made.get(&id)?.get()?.clone().ok()
    }
}

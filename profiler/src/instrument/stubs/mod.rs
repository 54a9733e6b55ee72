//! Stubs, which count the calls of a launched program's functions, with or without `-pg`.
//!
//! A direct call, or a tail call, goes to a stub that knows both ends of its arc. That adds one to a
//! counter, runs a copy of the callee's *opening*, and goes on in the callee. Every other way into the
//! function meets a patch in that opening, which leads to a search of the thread's hash table.

mod assemble;
mod births;
mod cache;
mod detours;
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

pub use load::{Claimed, Setting, Stubs, served_by};
pub use patching::Patching;
pub use plan::{Plan, Verdict, Wanted};
pub use returns::{End, ends_of_calls};
pub use timers::Reach;

use super::TimedFunctions;
use crate::elf::AGENT;
use crate::profile::Choice;
use crate::sys::OrLog;
use crate::target::files::{Code, CodeId};

/// A file's plan, or why its process can have no stubs at all.
pub type Outcome = Result<Arc<Plan>, String>;

fn recall_or_make(code: &Code, wanted: Wanted) -> anyhow::Result<Plan> {
    let Some(entry) = cache::Entry::of(code, wanted).or_log("use the cache of plans").flatten()
    else {
        return Plan::of(code, wanted);
    };
    if let Some(plan) = entry.read().or_log(format_args!("recall the plan for {}", code.path)) {
        return Ok(plan);
    }
    let plan = Plan::of(code, wanted)?;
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
    made: Mutex<HashMap<CodeId, Arc<OnceLock<Outcome>>>>,
}

impl Plans {
    pub fn new(patterns: &[String], timed: Arc<TimedFunctions>) -> Plans {
        Plans {
            modules: (!patterns.is_empty()).then(|| Choice::new(patterns)),
            timed,
            made: Mutex::default(),
        }
    }

    /// Whether the user has asked for anything that only stubs can do.
    pub fn are_essential(&self) -> bool {
        self.modules.is_some() || self.time_any()
    }

    /// Whether any of that is in this file.
    pub fn is_essential_to(&self, code: &Code) -> bool {
        self.are_essential()
            && (self.wanted(code) == Wanted::All || !self.timed.of(code).is_empty())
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
            _ if !self.timed.of(code).is_empty() => Wanted::WithMcount,
            _ if code.instrumented || !self.timed.escapes(code).is_empty() => Wanted::WithMcount,
            _ => Wanted::None,
        }
    }

    fn cell(&self, id: CodeId) -> Arc<OnceLock<Outcome>> {
        Arc::clone(self.made.lock().unwrap_or_else(PoisonError::into_inner).entry(id).or_default())
    }

    pub fn make(&self, code: &Code) -> Outcome {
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
            let plan = match timed.starts.is_empty() && timed.escapes.is_empty() {
                true => recall_or_make(code, self.wanted(code)),
                false => Plan::timing(code, self.wanted(code), &timed),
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

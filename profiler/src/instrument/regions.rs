//! The functions of `--region`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;

use super::selection::refuse_unmatched;
use super::stubs::Plans;
use super::{Selected, Selector};
use crate::target::files::{Code, CodeId};

pub struct RegionFunctions {
    pub patterns: Vec<String>,
    selector: Selector,
    by_file: Mutex<HashMap<CodeId, Arc<[Selected]>>>,
}

impl RegionFunctions {
    pub fn new(patterns: &[String], demangle: fn(&str) -> String) -> RegionFunctions {
        let selector = Selector::new(patterns, demangle);
        RegionFunctions { patterns: patterns.into(), selector, by_file: Mutex::default() }
    }

    /// The regions' functions in a file, in order of address.
    pub fn of(&self, code: &Code) -> Arc<[Selected]> {
        if self.patterns.is_empty() || !Plans::concern(code) {
            return Arc::default();
        }
        let mut by_file = self.by_file.lock().unwrap_or_else(PoisonError::into_inner);
        Arc::clone(by_file.entry(code.id).or_insert_with(|| self.selector.select(code).into()))
    }

    /// Fails if a pattern has matched nothing in the files so far.
    pub fn check_matched(&self) -> Result<()> {
        let by_file = self.by_file.lock().unwrap_or_else(PoisonError::into_inner);
        let functions = || by_file.values().flat_map(|functions| functions.iter());
        let is_idle =
            |pattern: &&String| !functions().any(|found| found.patterns.contains(pattern));
        refuse_unmatched("--region", self.patterns.iter().filter(is_idle))
    }
}

impl Default for RegionFunctions {
    fn default() -> RegionFunctions {
        RegionFunctions::new(&[], str::to_owned)
    }
}

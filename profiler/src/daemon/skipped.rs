//! The programs that pass the filters, and get no profile because they have no calls to count.

use std::collections::{BTreeMap, BTreeSet};

use tracing::info;

/// Without `match`, nearly every program on the machine is one.
const MOST_KEPT: usize = 1000;
const MOST_LOGGED: usize = 20;

#[derive(Default)]
pub struct Skipped {
    paths: BTreeSet<String>,
    logged: usize,
}

impl Skipped {
    /// `programs` says of each path whether it is profiled.
    pub fn update(&mut self, programs: BTreeMap<&str, bool>) {
        for (program, is_profiled) in programs {
            if is_profiled {
                // It has loaded a library whose calls are counted.
                self.paths.remove(program);
            } else if self.paths.len() < MOST_KEPT && !self.paths.contains(program) {
                self.paths.insert(program.into());
                self.log(program);
            }
        }
    }

    fn log(&mut self, program: &str) {
        self.logged += 1;
        if self.logged <= MOST_LOGGED {
            info!(?program, "skipped, as it has no -pg code; programs = \"all\" would profile it");
        } else if self.logged == MOST_LOGGED + 1 {
            info!("more programs are skipped; `arcprof ctl status` names them");
        }
    }

    pub fn paths(&self) -> Vec<String> {
        self.paths.iter().cloned().collect()
    }

    pub fn clear(&mut self) {
        *self = Skipped::default();
    }
}

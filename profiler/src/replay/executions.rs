//! What the copies of functions have counted, and in which regions.

use rustc_hash::FxHashMap;

use super::{Measurements, Model};
use crate::profile::{RegionId, Series, ThreadId};
use crate::target::files::CodeId;
use crate::target::space::Place;

/// A place at which a signal has met a thread.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Departure {
    /// Of the instruction that was next.
    pub address: u32,
    /// Where the thread was among the stubs, or 0 if it was at that instruction itself.
    pub offset: u32,
}

/// The new counts of one file's copies, in one thread and region.
pub struct Executions {
    pub tid: u32,
    pub file: CodeId,
    /// The functions of the regions that were open, from the outermost in.
    pub regions: Vec<Place>,
    /// Stretches of the file's [ledger](crate::instrument::stubs::Ledger), with what their counters have gained.
    pub stretches: Vec<(u32, u64)>,
    /// How often threads have left the code there. It is negative for those that have gone on from there.
    pub departures: Vec<(Departure, i128)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ExecutionKey {
    pub thread: ThreadId,
    pub region: Option<RegionId>,
    pub file: CodeId,
}

/// The sum of those.
#[derive(Clone, Default)]
pub struct Executed {
    /// Each reading adds one, and now and then they are joined.
    pub stretches: Vec<Series>,
    pub departures: FxHashMap<Departure, i128>,
}

/// A region that has been entered.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RegionKey {
    pub function: Place,
    pub outer: Option<RegionId>,
}

impl Measurements {
    /// The innermost of these regions.
    pub(super) fn region(&mut self, functions: &[Place]) -> Option<RegionId> {
        let mut outer = None;
        for &function in functions {
            outer = Some(RegionId::at(self.regions.insert_full(RegionKey { function, outer }).0));
        }
        outer
    }
}

impl Model {
    pub(super) fn on_executions(&mut self, pid: u32, new: Executions) {
        /// A process can write anything into its counters.
        const MOST: u64 = 1 << 52;
        const MOST_READINGS: usize = 16;
        let program = self.program(pid).clone();
        let thread = self.counting_row(&program, new.tid);
        let region = self.measurements.region(&new.regions);
        let key = ExecutionKey { thread, region, file: new.file };
        let Executed { stretches, departures } =
            self.measurements.executions.entry(key).or_default();
        let gained =
            new.stretches.into_iter().map(|(stretch, times)| (stretch.into(), times.min(MOST)));
        stretches.push(gained.collect());
        if stretches.len() > MOST_READINGS {
            *stretches = vec![stretches.iter().flat_map(Series::iter).collect()];
        }
        for (place, times) in new.departures {
            let sum = departures.entry(place).or_default();
            *sum += times;
            if *sum == 0 {
                departures.remove(&place);
            }
        }
    }
}

//! The eBPF maps in which arcs are counted.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use aya::maps::{Array, HashMap, IterableMap, MapData, PerCpuHashMap, RingBuf};
use rustc_hash::FxHashMap;

use crate::count::{Log, Scan};
use crate::profile::RuntimeAddr;
use crate::replay::{EngineEvent, RawArc, WHOLE_RUN};
use crate::sys::bpf::abi::{self, ArcKey, Notice};
use crate::sys::bpf::{self, Programs};

/// Reading the maps walks every bucket, so ended processes wait this long for each other.
pub const SWEEP_NS: u64 = 1_000_000_000;

pub fn programs(more: &[(&str, u32)]) -> Result<Arc<Programs>> {
    // Entries that are allocated in advance take 80 bytes each, and those of `ARCS` 8 more for each CPU.
    let (arcs, spill) =
        if bpf::allocates_lazily() { (1 << 20, 1 << 20) } else { (1 << 14, 1 << 19) };
    Programs::new(&[&[("ARCS", arcs), ("SPILL", spill), ("NOTICES", 4 << 20)], more].concat())
        .map(Arc::new)
}

pub struct ArcMaps {
    arcs: PerCpuHashMap<MapData, ArcKey, u64>,
    spill: HashMap<MapData, ArcKey, u64>,
    losses: Array<MapData, u64>,
    notices: RingBuf<MapData>,
    /// The calls of each arc that have been read already.
    taken: FxHashMap<ArcKey, u64>,
    lost: u64,
    /// How many arcs had ever been made when the maps were last walked, if `taken` has them all.
    made: Option<u64>,
}

impl ArcMaps {
    pub fn of(programs: &Programs) -> Result<ArcMaps> {
        Ok(ArcMaps {
            arcs: programs.map("ARCS")?,
            spill: programs.map("SPILL")?,
            losses: programs.map("LOSSES")?,
            notices: programs.map("NOTICES")?,
            taken: FxHashMap::default(),
            lost: 0,
            made: None,
        })
    }

    pub fn next_notice(&mut self) -> Option<Notice> {
        Some(bytemuck::pod_read_unaligned(&self.notices.next()?))
    }

    pub fn has_lost_notices(&self) -> Result<bool> {
        Ok(self.losses.get(&abi::LOST_NOTICES, 0)? != 0)
    }

    /// Every arc's calls. Until a new arc is made, looking up the known ones is quicker than a walk.
    fn totals(
        &mut self,
        scan: Scan,
        is_idle: impl Fn(&ArcKey) -> bool,
    ) -> Result<FxHashMap<ArcKey, u64>> {
        const MOST_LOOKUPS: usize = 4096;
        let made = self.losses.get(&abi::ARCS_MADE, 0)?;
        let known = || self.taken.keys().filter(|key| !is_idle(key));
        if scan == Scan::Slice && self.made == Some(made) && known().count() <= MOST_LOOKUPS {
            let total = |key: &ArcKey| {
                let by_cpu = self.arcs.get(key, 0).map_or(0, |calls| calls.iter().sum());
                (*key, by_cpu + self.spill.get(key, 0).unwrap_or(0))
            };
            return Ok(known().map(total).collect());
        }
        let mut totals = FxHashMap::<ArcKey, u64>::default();
        for map in [self.arcs.map(), self.spill.map()] {
            bpf::read_all(map, |key, calls| *totals.entry(key).or_default() += calls)?;
        }
        self.made = totals.values().all(|&total| total > 0).then_some(made);
        Ok(totals)
    }

    /// The calls since the last time, by the `process` and `map_version` of their keys.
    pub fn read(&mut self, scan: Scan, log: &mut Log) -> Result<BTreeMap<(u32, u32), Vec<RawArc>>> {
        self.read_unless(scan, log, |_| false)
    }

    /// The same, where some arcs are known to have had no call.
    pub fn read_unless(
        &mut self,
        scan: Scan,
        log: &mut Log,
        is_idle: impl Fn(&ArcKey) -> bool,
    ) -> Result<BTreeMap<(u32, u32), Vec<RawArc>>> {
        let totals = self.totals(scan, is_idle)?;
        let mut found = BTreeMap::<_, Vec<_>>::new();
        // An arc that has 0 is about to get its first call, and so must not be forgotten.
        for (key, total) in totals.into_iter().filter(|&(_, total)| total > 0) {
            if let calls @ 1.. = total.saturating_sub(self.taken.insert(key, total).unwrap_or(0)) {
                let (caller, callee) = (RuntimeAddr(key.caller), RuntimeAddr(key.callee));
                let arc = RawArc { tid: 0, caller, callee, calls };
                found.entry((key.process, key.map_version)).or_default().push(arc);
            }
        }
        let lost = self.losses.get(&abi::LOST_CALLS, 0)?;
        if let calls @ 1.. = lost - std::mem::replace(&mut self.lost, lost) {
            log.add(WHOLE_RUN, EngineEvent::Overflowed(calls));
        }
        Ok(found)
    }

    /// Frees the arcs that have been read, and that nothing can add to any more.
    pub fn forget(&mut self, is_over: impl Fn(&ArcKey) -> bool) {
        for (key, _) in self.taken.extract_if(|key, _| is_over(key)) {
            // The key is usually in only one of the two.
            let _ = self.arcs.remove(&key).and(self.spill.remove(&key));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.taken.is_empty()
    }
}

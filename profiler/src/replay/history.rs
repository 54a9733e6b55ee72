//! What a program has had at each address, and when.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::profile::RuntimeAddr;
use crate::target::space::{Mapping, Space};

#[derive(Clone, Default)]
pub struct MapHistory {
    /// The kernel reports no unmapping, so code stays here until other code takes its place.
    pub space: Space,
    /// By start and end: what was there until each time, in order of time.
    replaced: BTreeMap<(u64, u64), Vec<(u64, Mapping)>>,
}

/// The address meant different code at different times.
pub struct Ambiguous;

impl MapHistory {
    pub fn insert(&mut self, time: u64, mapping: Mapping) {
        for old in self.space.insert(mapping) {
            let key = (old.addresses.start, old.addresses.end);
            self.replaced.entry(key).or_default().push((time, old));
        }
    }

    /// The one mapping that the address was in at any of these times.
    pub fn at(
        &self,
        address: RuntimeAddr,
        times: &RangeInclusive<u64>,
    ) -> Result<Option<&Mapping>, Ambiguous> {
        let around =
            self.replaced.range(..=(address.0, u64::MAX)).filter(|&(&(_, end), _)| address.0 < end);
        let next = around.filter_map(|(_, old)| {
            old.get(old.partition_point(|&(time, _)| time <= *times.start()))
        });
        match next.min_by_key(|(time, _)| time) {
            Some((time, _)) if time <= times.end() => Err(Ambiguous),
            Some((_, mapping)) => Ok(Some(mapping)),
            None => Ok(self.space.at(address)),
        }
    }

    pub fn has_past(&self) -> bool {
        !self.replaced.is_empty()
    }

    pub fn forget_before(&mut self, time: u64) {
        self.replaced.retain(|_, old| {
            old.retain(|(until, _)| *until >= time);
            !old.is_empty()
        });
    }
}

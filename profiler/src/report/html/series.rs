//! Amounts by slice of time, as the page gets them.

use serde::ser::{Serialize, SerializeSeq, Serializer};

/// Pairs of a key and an amount. They may come in any order until it is [tidied](Series::tidy).
#[derive(Default)]
pub struct Series(Vec<(u64, u64)>);

impl Series {
    pub fn add(&mut self, key: u64, amount: u64) {
        match self.0.last_mut() {
            Some(last) if last.0 == key => last.1 = last.1.saturating_add(amount),
            _ if amount > 0 => self.0.push((key, amount)),
            _ => {}
        }
    }

    /// Puts the keys in order, and joins each `step` of them into one. Returns how many are left.
    pub fn tidy(&mut self, step: u64) -> usize {
        let mut entries = std::mem::take(&mut self.0);
        entries.sort_unstable();
        for (key, amount) in entries {
            self.add(key / step, amount);
        }
        self.0.len()
    }
}

/// One flat list, with each key as its distance from the one before, which compresses well.
impl Serialize for Series {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut list = to.serialize_seq(None)?;
        let mut before = 0;
        for &(key, amount) in &self.0 {
            list.serialize_element(&(key - before))?;
            list.serialize_element(&amount)?;
            before = key;
        }
        list.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joining_slices_keeps_their_sum() {
        let mut series = Series::default();
        for (key, amount) in [(5, 1), (0, 2), (5, 4), (1, 8), (3, 0)] {
            series.add(key, amount);
        }
        assert_eq!(series.tidy(1), 3);
        assert_eq!(serde_json::to_string(&series).unwrap(), "[0,2,1,8,4,5]");
        assert_eq!(series.tidy(2), 2);
        assert_eq!(serde_json::to_string(&series).unwrap(), "[0,10,2,5]");
    }
}

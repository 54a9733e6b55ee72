//! The time axis of a recording, whose slices grow as it goes on.

use prost::encoding::{decode_varint, encode_varint};

use crate::profile::Series;

/// The length of a short recording's slices. A longer one's are a power of two times that.
const SHORTEST_NS: u64 = 100_000_000;
const MOST: u64 = 128;

#[derive(Clone, Copy, Default)]
pub struct Axis {
    pub began: u64,
    /// The latest time that has been put on it.
    reached: u64,
}

impl Axis {
    pub fn from(began: u64) -> Axis {
        Axis { began, reached: began }
    }

    pub fn reach(&mut self, time: u64) {
        self.reached = self.reached.max(time);
    }

    pub fn slice_ns(&self) -> u64 {
        SHORTEST_NS * (self.reached - self.began).div_ceil(MOST * SHORTEST_NS).next_power_of_two()
    }

    /// How long after the start the slice with this time in it begins.
    pub fn start_at(&self, time: u64) -> u64 {
        time.saturating_sub(self.began) / self.slice_ns() * self.slice_ns()
    }

    /// When the slice with this time in it ends.
    pub fn end_at(&self, time: u64) -> u64 {
        self.began + self.start_at(time) + self.slice_ns()
    }
}

/// Amounts by the start of their slice. Slices that have been joined since are added up only now and then.
#[derive(Clone, Default)]
pub struct Sliced {
    /// Pairs of varints, since every arc and stack has one of these. Each start is in units of the shortest slice.
    earlier: Vec<u8>,
    /// Apart, so that a row with one slice needs no memory of its own.
    latest: (u64, u64),
}

impl Sliced {
    pub fn add(&mut self, axis: &Axis, time: u64, amount: u64) {
        let start = axis.start_at(time);
        if start != self.latest.0 {
            let old = std::mem::replace(&mut self.latest, (start, 0));
            self.make_room(axis);
            self.keep(old);
        }
        self.latest.1 = self.latest.1.saturating_add(amount);
    }

    fn keep(&mut self, (start, amount): (u64, u64)) {
        if amount > 0 {
            for number in [start / SHORTEST_NS, amount] {
                encode_varint(number, &mut self.earlier);
            }
        }
    }

    /// Before a long list would grow, adds up the slices that have been joined.
    fn make_room(&mut self, axis: &Axis) {
        const LONGEST_PAIR: usize = 20;
        let length = self.earlier.len();
        if length as u64 >= MOST && length + LONGEST_PAIR > self.earlier.capacity() {
            let joined = Series::from_iter(
                self.iter().map(|(start, amount)| (axis.start_at(axis.began + start), amount)),
            );
            self.earlier.clear();
            joined.iter().for_each(|pair| self.keep(pair));
            self.earlier.reserve_exact(self.earlier.len() / 4 + LONGEST_PAIR);
        }
    }

    /// Adds to its latest slice, or takes from the latest that have any.
    pub fn correct(&mut self, by: i128) {
        let size = by.unsigned_abs().min(u64::MAX.into()) as u64;
        if by >= 0 {
            self.latest.1 = self.latest.1.saturating_add(size);
            return;
        }
        let (mut left, slices) = (self.total().saturating_sub(size), Vec::from_iter(self.iter()));
        *self = Sliced::default();
        for (start, amount) in slices {
            self.keep((start, amount.min(left)));
            left = left.saturating_sub(amount);
        }
    }

    /// Adds the length of a stretch of time to the slices that it lies in.
    pub fn spread(&mut self, axis: &Axis, mut since: u64, until: u64) {
        while since < until {
            let end = axis.end_at(since).min(until);
            self.add(axis, since, end - since);
            since = end;
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, u64)> {
        let mut bytes = &self.earlier[..];
        // prost would allocate an error at the end.
        let mut number =
            move || if bytes.is_empty() { None } else { decode_varint(&mut bytes).ok() };
        let pair = move || Some((number()? * SHORTEST_NS, number()?));
        std::iter::from_fn(pair).chain([self.latest]).filter(|&(_, amount)| amount > 0)
    }

    pub fn total(&self) -> u64 {
        self.iter().fold(0, |sum, (_, amount)| amount.saturating_add(sum))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn slices_double_whenever_there_would_be_more_than_128() {
        let length = |elapsed| {
            let mut axis = Axis::from(7);
            axis.reach(7 + elapsed);
            axis.slice_ns() / SHORTEST_NS
        };
        let lengths = [0, 128 * SHORTEST_NS, 128 * SHORTEST_NS + 1, 600 * SECOND].map(length);
        assert_eq!(lengths, [1, 1, 2, 64]);
    }

    #[test]
    fn a_day_of_amounts_stays_small_and_in_its_place() {
        let (mut axis, mut sliced) = (Axis::from(0), Sliced::default());
        for second in 0..86_400 {
            axis.reach(second * SECOND);
            sliced.add(&axis, second * SECOND, 1);
        }
        assert!(sliced.earlier.capacity() <= 1024);
        // Slices are now 819.2 s long.
        let first: u64 = sliced
            .iter()
            .filter(|&(start, _)| start < axis.slice_ns())
            .map(|(_, amount)| amount)
            .sum();
        assert_eq!((first, sliced.total()), (820, 86_400));
    }

    #[test]
    fn a_stretch_is_shared_among_its_slices() {
        let (axis, mut sliced) = (Axis::from(0), Sliced::default());
        sliced.spread(&axis, SHORTEST_NS - 3, 2 * SHORTEST_NS + 4);
        let parts = [(0, 3), (SHORTEST_NS, SHORTEST_NS), (2 * SHORTEST_NS, 4)];
        assert_eq!(Vec::from_iter(sliced.iter()), parts);
    }
}

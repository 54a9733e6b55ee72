//! Amounts by key, such as calls by slice of time, packed so that a day of profiles fits in memory.

use prost::encoding::{decode_varint, encode_varint};

/// Pairs of varints: how far a key is past the one before, less one, and its amount.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Series(pub Vec<u8>);

impl Series {
    /// Each key that has an amount, in rising order.
    pub fn iter(&self) -> impl Iterator<Item = (u64, u64)> {
        self.entries().map_while(|entry| entry)
    }

    /// The sum of the amounts, or `None` if it is malformed, or has a key past `last`.
    pub(super) fn checked_sum(&self, last: u64) -> Option<u64> {
        self.entries().try_fold(0_u64, |sum, entry| {
            let (key, amount) = entry?;
            sum.checked_add(amount).filter(|_| key <= last)
        })
    }

    fn entries(&self) -> impl Iterator<Item = Option<(u64, u64)>> {
        let (mut bytes, mut next) = (&self.0[..], 0_u64);
        std::iter::from_fn(move || {
            (!bytes.is_empty()).then(|| {
                let key = next.checked_add(decode_varint(&mut bytes).ok()?)?;
                next = key.checked_add(1)?;
                Some((key, decode_varint(&mut bytes).ok()?))
            })
        })
    }
}

/// The keys may come in any order, and more than once.
impl FromIterator<(u64, u64)> for Series {
    fn from_iter<T: IntoIterator<Item = (u64, u64)>>(entries: T) -> Series {
        let mut entries = Vec::from_iter(entries.into_iter().filter(|&(_, amount)| amount > 0));
        entries.sort_unstable();
        let (mut bytes, mut next) = (Vec::new(), 0);
        for same in entries.chunk_by(|one, other| one.0 == other.0) {
            encode_varint(same[0].0 - next, &mut bytes);
            encode_varint(
                same.iter().fold(0, |sum, (_, amount)| amount.saturating_add(sum)),
                &mut bytes,
            );
            next = same[0].0.saturating_add(1);
        }
        Series(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_come_back_in_order_and_added_up() {
        let series = Series::from_iter([(300, 1), (0, 7), (5, 0), (300, 1 << 40), (1, 2)]);
        assert_eq!(Vec::from_iter(series.iter()), [(0, 7), (1, 2), (300, (1 << 40) + 1)]);
        assert_eq!(series.checked_sum(300), Some((1 << 40) + 10));
        assert_eq!(series.checked_sum(299), None);
    }

    #[test]
    fn a_key_without_its_amount_is_malformed() {
        assert_eq!(Series(vec![0, 7, 3]).checked_sum(9), None);
    }
}

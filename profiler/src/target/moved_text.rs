//! Recognizing a file's code in anonymous memory. Programs put a copy in its place to get huge pages.

use std::ops::Range;

use super::files::Code;

const PAGE: u64 = 4096;
/// Segments that are aligned for huge pages lie at most this far apart.
pub const MOST_GAP: u64 = 4 << 20;

/// A mapping of some part of a file, next to the anonymous one.
pub struct Neighbour {
    pub start: u64,
    pub offset: u64,
    pub is_executable: bool,
    pub code: Code,
}

impl Neighbour {
    /// What was added to the file's addresses, if its code then belongs at these.
    pub fn bias_for(&self, addresses: &Range<u64>) -> Option<u64> {
        let segments = &self.code.segments;
        let own = segments.iter().find(|segment| {
            let end =
                segment.offset.0.saturating_add(segment.addresses.end - segment.addresses.start);
            segment.executable == self.is_executable
                && (segment.offset.0 / PAGE * PAGE..end).contains(&self.offset)
        })?;
        let linked = own.addresses.start.wrapping_sub(own.offset.0).wrapping_add(self.offset);
        let bias = self.start.wrapping_sub(linked);
        let (start, end) = (addresses.start.wrapping_sub(bias), addresses.end.wrapping_sub(bias));
        let is_inside = segments.first()?.addresses.start / PAGE * PAGE <= start
            && end <= segments.last()?.zeroed_end.checked_next_multiple_of(PAGE)?;
        let has_code = segments.iter().any(|segment| {
            segment.executable && start < segment.addresses.end && segment.addresses.start < end
        });
        (is_inside && has_code).then_some(bias)
    }
}

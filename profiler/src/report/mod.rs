//! Reports, for people and for scripts.

pub mod json;
pub mod overview;
mod table;
pub mod text;
pub mod words;

use crate::analysis::{Selection, Split, Totals};
use crate::profile::{Profile, ThreadId};

/// What a report is about.
pub struct View<'a> {
    pub profile: &'a Profile,
    pub selection: Selection,
    pub split: Option<Split>,
    pub inlines: bool,
}

impl View<'_> {
    fn totals(&self) -> Totals {
        Totals::of(self.profile, &self.selection, self.inlines)
    }

    /// The totals of each part of a split, with a thread of that part.
    fn parts(&self, by: Split) -> impl Iterator<Item = (ThreadId, Totals)> {
        let parts = self.selection.split(self.profile, by);
        parts.map(|(head, part)| (head, Totals::of(self.profile, &part, self.inlines)))
    }
}

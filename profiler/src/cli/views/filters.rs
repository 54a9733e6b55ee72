//! The options that choose what a view is about. Every command that shows a profile has them.

use crate::analysis::{Filter, Selection, Steering};
use crate::profile::Profile;

#[derive(clap::Args)]
pub struct Filters {
    #[command(flatten)]
    pub filter: Filter,
    #[command(flatten)]
    pub steering: Steering,
    /// Only the N costliest functions, or rows of each list
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    top: Option<u32>,
    /// Leave nothing out for being small
    #[arg(long, conflicts_with = "top")]
    pub all: bool,
}

impl Filters {
    /// How many rows to show, in a view that has room for `usual`.
    pub fn top_or(&self, usual: usize) -> usize {
        if self.all { usize::MAX } else { self.top.map_or(usual, |top| top as usize) }
    }

    pub fn has_top(&self) -> bool {
        self.top.is_some()
    }

    /// Applies `--top`, for a view that does not rank its rows itself.
    pub fn cut(&self, selection: Selection, profile: &Profile, inlines: bool) -> Selection {
        match self.top {
            Some(top) => selection.costliest(profile, top as usize, inlines),
            None => selection,
        }
    }
}

//! Reports, for people and for scripts.

pub mod annotate;
pub mod diff;
pub mod dot;
pub mod flamegraph;
pub mod html;
pub mod json;
pub mod layout;
mod listing;
mod names;
pub mod overview;
pub mod source;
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
        self.totals_of(&self.selection)
    }

    fn totals_of(&self, part: &Selection) -> Totals {
        Totals::of(self.profile, part, self.inlines)
    }

    /// The command of its first run.
    fn command(&self) -> String {
        let first = self.selection.threads(self.profile).next();
        let run = first.map_or(&self.profile.runs[0], |id| &self.profile[self.profile.run_of(id)]);
        run.command.join(" ")
    }

    /// The title of the part of a split that has this thread.
    fn title_of(&self, head: ThreadId, by: Split) -> String {
        let thread = &self.profile[head];
        let process = &self.profile[thread.process];
        let mut title = format!("Process {} ({})", process.pid, process.name);
        if by == Split::Thread {
            title += &format!(", thread {} ({})", thread.tid, thread.name);
        }
        title
    }

    /// The parts of its split, or else the whole, each with its title.
    fn sections(&self) -> impl Iterator<Item = (String, Selection)> {
        let whole = || (format!("Profile of {}", self.command()), self.selection.clone());
        let parts = self.split.into_iter().flat_map(move |by| {
            let parts = self.selection.split(self.profile, by);
            parts.map(move |(head, part)| (self.title_of(head, by), part))
        });
        self.split.is_none().then(whole).into_iter().chain(parts)
    }
}

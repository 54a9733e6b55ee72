//! Reports, for people and for scripts.

mod aliases;
pub mod annotate;
mod commands;
pub mod diff;
pub mod dot;
pub mod flamegraph;
pub mod html;
pub mod json;
pub mod layout;
mod listing;
pub mod markup;
mod names;
pub mod overview;
mod services;
pub mod shorten;
pub mod source;
mod table;
pub mod text;
pub mod tree;
mod unit;
pub mod when;
pub mod words;

use std::collections::BTreeSet;

use commands::Commands;
use indexmap::IndexSet;

use crate::analysis::{Selection, Split, Totals};
use crate::profile::{Profile, RunId, ThreadId};

/// How many programs a title names.
const PROGRAMS: usize = 3;

/// The command of some runs if they share one, and otherwise their programs.
fn subject(profile: &Profile, runs: &[RunId]) -> String {
    let commands = IndexSet::<_>::from_iter(runs.iter().map(|&id| &profile[id].command));
    let programs = commands.iter().filter_map(|command| command.first()?.rsplit('/').next());
    let programs = Vec::from_iter(BTreeSet::from_iter(programs));
    match (commands.first(), &programs[..]) {
        (Some(only), _) if commands.len() == 1 => only.join(" "),
        (_, [only]) => format!("{} commands of {only}", commands.len()),
        (_, all) if all.len() <= PROGRAMS => format!("{} programs: {}", all.len(), all.join(", ")),
        (_, all) => format!("{} programs: {}, …", all.len(), all[..PROGRAMS].join(", ")),
    }
}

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

    /// What ran.
    fn command(&self) -> String {
        subject(self.profile, &self.selection.runs(self.profile))
    }

    /// The title of the part of a split that has this thread.
    fn title_of(&self, head: ThreadId, by: Split, commands: &Commands) -> String {
        let thread = &self.profile[head];
        let process = &self.profile[thread.process];
        if let Some(title) = services::title(by, process) {
            return title;
        }
        let mut title =
            format!("Process {} ({})", process.pid, commands.after(&process.name, process));
        if process.parent_pid != 0 {
            title += &format!(", child of {}", process.parent_pid);
        }
        if by == Split::Thread {
            title += &format!(", thread {} ({})", thread.tid, thread.name);
        }
        title
    }

    /// The parts of its split, or else the whole, each with its title.
    fn sections(&self) -> impl Iterator<Item = (String, Selection)> {
        let whole = || (format!("Profile of {}", self.command()), self.selection.clone());
        let parts = self.split.into_iter().flat_map(move |by| {
            let commands = Commands::new(self.profile);
            let parts = self.selection.split(self.profile, by);
            parts.map(move |(head, part)| (self.title_of(head, by, &commands), part))
        });
        self.split.is_none().then(whole).into_iter().chain(parts)
    }
}

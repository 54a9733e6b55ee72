//! Standing in for GNU gprof, and reading the files that glibc writes for it.
//!
//! A [`Gmon`](crate::format::gmon::Gmon) holds addresses. A [`Table`] divides them into rows,
//! [`Figures`] are what gprof computes for those, and [`text`] lays them out as gprof does.

pub mod doubts;
mod figures;
mod import;
mod omissions;
pub mod ordering;
mod program;
mod spec;
mod table;
mod tally;
pub mod text;
mod unexecuted;

pub use figures::Figures;
pub use import::import;
pub use omissions::{clone_warning, omissions};
pub use program::Program;
pub use spec::{Choices, Spec};
pub use table::Table;
pub use tally::Tally;
pub use unexecuted::UnexecutedLines;

use crate::symbolize::Style;

/// What gprof's options say about the figures and their layout.
#[derive(Default)]
pub struct Settings {
    pub flat: Choices,
    pub graph: Choices,
    /// Whose time the call graph counts.
    pub time: Choices,
    pub counts: Choices,
    pub source: Choices,
    /// The callers and callees of arcs to leave out.
    pub deleted_arcs: Vec<(Spec, Spec)>,
    pub brief: bool,
    pub by_line: bool,
    pub no_static: bool,
    pub only_functions: bool,
    pub unused: bool,
    pub static_calls: bool,
    pub style: Style,
    pub full_paths: bool,
    pub file_names: bool,
    pub all_lines: bool,
    pub min_count: u64,
    pub table_length: usize,
    pub width: usize,
}

impl Settings {
    /// Every symspec that was given.
    pub fn specs(&self) -> impl Iterator<Item = &Spec> {
        let choices = [&self.flat, &self.graph, &self.time, &self.counts, &self.source];
        let chosen =
            choices.into_iter().flat_map(|choice| choice.included.iter().chain(&choice.excluded));
        chosen.chain(self.deleted_arcs.iter().flat_map(|(from, to)| [from, to]))
    }
}

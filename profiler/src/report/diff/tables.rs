//! The changes in time, in calls and in latency, as tables of text.

use anstyle::Style;

use super::{count_cells, rank_by_time};
use crate::analysis::diff::{Change, Comparison, Times};
use crate::report::layout::{BETTER, FAINT, WORSE};
use crate::report::shorten::Shortener;
use crate::report::table::{Label, Table};
use crate::report::words::{calls, latency, marked, percent, seconds};

/// How many callers are listed under a function, unless every row is asked for.
const CALLERS: usize = 3;

pub fn direction(is_more: bool) -> Style {
    if is_more { WORSE } else { BETTER }
}

pub struct Tables<'a> {
    comparison: &'a Comparison,
    /// In order, and each once.
    names: Vec<&'a str>,
    shortener: Shortener<'a>,
    top: usize,
}

impl<'a> Tables<'a> {
    pub fn new(comparison: &'a Comparison, top: usize) -> Self {
        let changes = comparison.functions.iter();
        let callers = changes.clone().flat_map(|change| &change.callers).map(|(name, _)| &**name);
        let mut names = Vec::from_iter(changes.map(|change| &*change.name).chain(callers));
        names.sort_unstable();
        names.dedup();
        let shortener = Shortener::new(names.iter().map(|&name| (name, false)));
        Tables { comparison, names, shortener, top }
    }

    fn name(&self, name: &str) -> Label<'_> {
        let among = self.names.binary_search(&name).ok().map(|at| (&self.shortener, at));
        Label { among, ..Label::plain(name) }
    }

    fn label(&self, change: &Change) -> Label<'_> {
        // A function that is not counted may only have been missed by the samples.
        let state = match change.seen {
            _ if change.calls.change().is_none() => None,
            [true, true] => None,
            [true, false] => Some("gone"),
            [false, _] => Some("new"),
        };
        let module = change.has_namesake.then_some(&*change.module);
        let words = Vec::from_iter(module.into_iter().chain(state)).join(", ");
        let after = if words.is_empty() { words } else { format!(" ({words})") };
        Label { after, needs_after: change.has_namesake, ..self.name(&change.name) }
    }

    pub fn time(&self, as_shares: bool) -> Table<'_, 5> {
        let [old, new] =
            if as_shares { ["old self", "new self"] } else { ["old self s", "new self s"] };
        let mut table = Table::new([old, new, "change", "±", "of total"], "function");
        let figure = |value: f64| if as_shares { percent(value, 1.0) } else { seconds(value) };
        let cell = |times: Times, is_estimate| {
            let sign = if times.change() < 0.0 { '-' } else { '+' };
            let figure = marked(format!("{sign}{}", figure(times.change().abs())), is_estimate);
            if times.is_within_error() { format!("({figure})") } else { figure + " " }
        };
        let times = |change: &Change| if as_shares { change.shares } else { change.seconds };
        let timed =
            self.comparison.functions.iter().filter_map(|change| Some((change, times(change)?)));
        // Without a time or a count of its own, a function such as libc's start says nothing new.
        let mut rows = Vec::from_iter(timed.filter(|(change, [own, total])| {
            own.values != [0.0; 2] || !total.is_within_error() && change.calls.0 != [None; 2]
        }));
        rows.sort_by_key(|&(_, times)| rank_by_time(Some(times)));
        for &(change, [own, total]) in rows.iter().take(self.top) {
            let style = match (own.is_within_error(), total.is_within_error()) {
                (false, _) => direction(own.change() > 0.0),
                (true, false) => Style::new(),
                (true, true) => FAINT,
            };
            let [old, new] = own.values.map(figure);
            let total = cell(total, self.comparison.is_estimated());
            let cells = [old, new, cell(own, false), figure(own.error), total];
            table.row(cells, self.label(change).styled(style));
        }
        table.rest("", rows.len(), self.top);
        table
    }

    pub fn calls(&self, changed: &[&Change]) -> Table<'_, 4> {
        let mut table = Table::new(["old calls", "new calls", "change", ""], "function");
        let room = if self.top == usize::MAX { self.top } else { CALLERS };
        for change in changed.iter().take(self.top) {
            let style = direction(change.calls.change() > Some(0));
            table.row(count_cells(change.calls), self.label(change).styled(style));
            let callers = Vec::from_iter(
                change.callers.iter().filter(|(_, counts)| counts.change() != Some(0)),
            );
            for (name, counts) in callers.iter().take(room) {
                let label = Label { before: "  <- ", style: FAINT, ..self.name(name) };
                table.row(count_cells(*counts), label);
            }
            table.rest("  <- ", callers.len(), room);
        }
        table.rest("", changed.len(), self.top);
        table
    }

    pub fn latency(&self, timed: &[&Change]) -> Table<'_, 6> {
        let mut table = Table::new(["", "timed", "median", "90%", "99%", "longest"], "function");
        for change in timed.iter().take(self.top) {
            let sides = change.latency.each_ref().map(Option::as_ref);
            let figures = sides.map(|side| side?.figures());
            for (at, side) in ["old", "new"].into_iter().enumerate() {
                let count = calls(sides[at].map(|timed| timed.histogram.calls()));
                let [p50, p90, p99, longest] =
                    figures[at].map_or(["-"; 4].map(String::from), |all| all.map(latency));
                let label = if at == 0 { self.label(change) } else { Label::default() };
                table.row([side.into(), count, p50, p90, p99, longest], label);
            }
            if let [Some(old), Some(new)] = figures {
                let growth =
                    |at: usize| format!("{:+.0}%", 100.0 * (new[at] / old[at].max(1e-9) - 1.0));
                let [p50, p90, p99, longest] = std::array::from_fn(growth);
                table.row(
                    ["change".into(), String::new(), p50, p90, p99, longest],
                    Label::default(),
                );
            }
        }
        table.rest("", timed.len(), self.top);
        table
    }
}

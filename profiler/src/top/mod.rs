//! The live view: what is shown, and what each key does.

mod draw;
mod rates;

use std::cmp::Reverse;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::widgets::TableState;
use rates::{Cost, Name, Rates};

use crate::profile::Profile;

#[derive(Clone, Copy, Default, PartialEq)]
enum Order {
    Calls,
    #[default]
    Own,
    Total,
    Name,
}

#[derive(Default)]
pub struct Top {
    title: String,
    latest: Rates,
    since_start: Rates,
    shows_all_time: bool,
    /// What stays on the screen while the view is paused.
    frozen: Option<Rates>,
    order: Order,
    search: String,
    is_typing: bool,
    /// The functions that match the search, in order.
    rows: Vec<(Name, Cost)>,
    /// Once a key has chosen a function, it stays chosen wherever its row moves.
    chosen: Option<Name>,
    table: TableState,
    page: usize,
    pub has_ended: bool,
}

impl Top {
    pub fn new(title: String) -> Top {
        Top { title, ..Top::default() }
    }

    /// Takes in what has happened since the last profile.
    pub fn add(&mut self, profile: &Profile) {
        self.since_start.add(profile);
        // A note is given once, and holds from then on.
        self.latest = Rates { notes: self.since_start.notes.clone(), ..Rates::default() };
        // A timed function keeps its row through a second in which no call returned.
        let timed = self.since_start.latencies.keys();
        self.latest.latencies = timed.map(|name| (name.clone(), Default::default())).collect();
        self.latest.add(profile);
        self.arrange();
    }

    /// Shows all the time since the start, as there will be no more.
    pub fn end(&mut self) {
        self.has_ended = true;
        self.shows_all_time = true;
        self.frozen = None;
        self.arrange();
    }

    fn rates(&self) -> &Rates {
        match &self.frozen {
            Some(frozen) => frozen,
            None if self.shows_all_time => &self.since_start,
            None => &self.latest,
        }
    }

    fn matches(&self, name: &Name) -> bool {
        let search = self.search.to_lowercase();
        [&name.function, &name.module].iter().any(|text| text.to_lowercase().contains(&search))
    }

    fn arrange(&mut self) {
        let all = self.rates().functions.iter().filter(|(name, _)| self.matches(name));
        let mut rows: Vec<_> = all.map(|(name, cost)| (name.clone(), *cost)).collect();
        // The chosen function keeps a row through a second in which it did nothing.
        if let Some((name, cost)) =
            self.chosen.as_ref().and_then(|name| self.since_start.functions.get_key_value(name))
            && self.matches(name)
            && !self.rates().functions.contains_key(name)
        {
            rows.push((name.clone(), Cost { calls: cost.calls.and(Some(0)), ..Cost::default() }));
        }
        rows.sort_by_cached_key(|(name, cost)| {
            // The bits of a float that is not negative sort as it does.
            let calls = cost.calls.unwrap_or(0);
            let own = cost.own_seconds.to_bits();
            let total = cost.total_seconds.to_bits();
            let figures = match self.order {
                Order::Calls => [calls, own, total],
                Order::Own => [own, calls, total],
                Order::Total => [total, own, calls],
                Order::Name => [0; 3],
            };
            (Reverse(figures), name.clone())
        });
        let index = rows.iter().position(|(name, _)| Some(name) == self.chosen.as_ref());
        self.table.select((!rows.is_empty()).then(|| index.unwrap_or(0)));
        self.rows = rows;
    }

    fn step(&mut self, by: isize) {
        let index = self.table.selected().unwrap_or(0).saturating_add_signed(by);
        self.chosen = self.rows.get(index).or(self.rows.last()).map(|(name, _)| name.clone());
    }

    /// Returns false for a key that quits.
    pub fn on_key(&mut self, key: KeyEvent) -> bool {
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Esc => (self.search, self.is_typing) = Default::default(),
            KeyCode::Enter => self.is_typing = false,
            KeyCode::Backspace if self.is_typing => drop(self.search.pop()),
            KeyCode::Char(letter) if self.is_typing => self.search.push(letter),
            KeyCode::Char('q') => return false,
            KeyCode::Char('/') => (self.search, self.is_typing) = (String::new(), true),
            KeyCode::Char('c') => self.order = Order::Calls,
            KeyCode::Char('s') => self.order = Order::Own,
            KeyCode::Char('t') => self.order = Order::Total,
            KeyCode::Char('n') => self.order = Order::Name,
            KeyCode::Char('a') => (self.shows_all_time, self.frozen) = (!self.shows_all_time, None),
            KeyCode::Char(' ') => self.frozen = self.frozen.is_none().then(|| self.rates().clone()),
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::PageUp => self.step(-(self.page as isize)),
            KeyCode::PageDown => self.step(self.page as isize),
            KeyCode::Home => self.chosen = None,
            KeyCode::End => self.step(isize::MAX),
            _ => {}
        }
        self.arrange();
        true
    }
}

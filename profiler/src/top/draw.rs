//! Drawing the live view.

use std::cmp::Reverse;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table, TableState};

use super::rates::{Name, Rates};
use super::{Order, Top};
use crate::profile::printable;
use crate::report::shorten::Shortener;
use crate::report::words::{abridge, grouped, if_known, latency, percent, quantity, shorten};

const CALLS: u16 = 13;
const SHARE: u16 = 7;
const DURATION: u16 = 8;
const MOST_NOTE_LINES: usize = 4;

impl Rates {
    fn per_second(&self, calls: Option<u64>) -> String {
        match calls.map(|calls| calls as f64 / self.wall_seconds) {
            None => "-".into(),
            Some(rate) if rate > 0.0 && rate < 9.95 => format!("{rate:.1}"),
            Some(rate) => grouped(rate.round() as u64),
        }
    }

    /// Of one CPU.
    fn share(&self, seconds: f64) -> String {
        percent(seconds, self.wall_seconds)
    }

    /// For a time that only samples can tell.
    fn sampled_share(&self, seconds: f64) -> String {
        if_known(self.share(seconds), self.has_sampler)
    }
}

#[derive(Clone, Copy)]
enum Neighbours {
    Callers,
    Callees,
}

fn right(text: String) -> Line<'static> {
    Line::from(text).right_aligned()
}

impl Top {
    pub fn draw(&mut self, frame: &mut Frame) {
        let (area, summary) = (frame.area(), self.summary(frame.area().width));
        let neighbours = if area.height < 16 { 0 } else { (area.height / 3).min(12) };
        let timed = match self.rates().latencies.len() {
            0 => 0,
            count => count.min(usize::from(area.height / 5).max(1)) as u16 + 2,
        };
        let [head, latencies, body, related, foot] = Layout::vertical([
            Length(summary.len() as u16),
            Length(timed),
            Fill(1),
            Length(neighbours),
            Length(1),
        ])
        .areas(area);
        frame.render_widget(Paragraph::new(summary), head);
        self.draw_latencies(frame, latencies);
        self.draw_functions(frame, body);
        if let Some((name, _)) = self.table.selected().and_then(|index| self.rows.get(index)) {
            let [callers, callees] = Layout::horizontal([Fill(1); 2]).spacing(2).areas(related);
            self.draw_neighbours(frame, callers, Neighbours::Callers, name);
            self.draw_neighbours(frame, callees, Neighbours::Callees, name);
        }
        frame.render_widget(self.keys(), foot);
    }

    fn summary(&self, width: u16) -> Vec<Line<'static>> {
        let rates = self.rates();
        let span = match (self.has_ended, self.frozen.is_some(), self.shows_all_time) {
            (true, ..) => "ENDED; average over all",
            (_, true, _) => "PAUSED;",
            (_, _, true) => "average over all",
            _ => "last",
        };
        let span = format!("  {span} {:.1} s", rates.wall_seconds);
        let title = abridge(&self.title, usize::from(width).saturating_sub(span.len()));
        let mut lines = vec![Line::from(vec![title.bold(), span.into()])];
        if rates.wall_seconds == 0.0 {
            return [lines, vec!["Measuring…".into(), Line::default()]].concat();
        }
        let engines = Vec::from_iter(rates.engines.iter().cloned()).join(" and ");
        let calls: Span = match (rates.calls, rates.per_second(rates.calls)) {
            (None, _) => "calls not counted".into(),
            (_, rate) if rates.misses_calls => {
                format!("at least {rate} calls/s; some NOT counted").bold()
            }
            (_, rate) => format!("{rate} calls/s, exact ({engines})").into(),
        };
        let cpu = rates.share(rates.cpu_seconds);
        let unsampled = rates.share(rates.unsampled_seconds);
        let counting = rates.sampled_share(rates.overhead_seconds);
        lines.push(
            vec![format!("CPU {cpu} (counting {counting}, unsampled {unsampled})  ").into(), calls]
                .into(),
        );
        let lost = (rates.lost_samples > 0)
            .then(|| format!("Lost {}.", quantity(rates.lost_samples, "sample")));
        let notes = printable(
            &Vec::from_iter(lost.into_iter().chain(rates.notes.iter().cloned())).join(" "),
        );
        let notes =
            textwrap::wrap(&notes, usize::from(width)).into_iter().filter(|line| !line.is_empty());
        lines.extend(notes.take(MOST_NOTE_LINES).map(|line| line.into_owned().italic().into()));
        lines.push(Line::default());
        lines
    }

    /// The timed functions that match the search, with the slowest 99th percentile first.
    fn draw_latencies(&self, frame: &mut Frame, area: Rect) {
        let rates = self.rates();
        let mut all = Vec::from_iter(rates.latencies.iter().filter(|(name, _)| self.matches(name)));
        all.sort_by_cached_key(|(_, calls)| Reverse(calls.percentile(99).map(f64::to_bits)));
        let room = usize::from(area.width.saturating_sub(CALLS + 4 * DURATION + 10));
        let shown = usize::from(area.height.saturating_sub(2));
        let names = Shortener::new(all.iter().map(|(name, _)| (&*name.function, false)));
        let rows = all.iter().enumerate().take(shown).map(|(at, (_, calls))| {
            let figure = |percent| calls.percentile(percent).map_or("-".into(), latency);
            let figures = [rates.per_second(Some(calls.calls()))]
                .into_iter()
                .chain([50, 90, 99, 100].map(figure));
            Row::new(figures.map(right).chain([names.fit(at, room, false).into()]))
        });
        let headings =
            ["timed/s", "median", "90%", "99%", "longest"].map(|heading| right(heading.into()));
        let last = match all.len() {
            count if count > shown => format!("latency of {shown} of {count} functions"),
            _ => "latency of".into(),
        };
        let widths = [Length(CALLS)].into_iter().chain([Length(DURATION); 4]).chain([Fill(1)]);
        let header = Row::new(headings.into_iter().chain([last.into()])).bold();
        frame.render_widget(Table::new(rows, widths).header(header).column_spacing(2), area);
    }

    fn draw_functions(&mut self, frame: &mut Frame, area: Rect) {
        // Only the rows in sight are made, as there may be tens of thousands.
        self.page = usize::from(area.height.saturating_sub(1)).max(1);
        let selected = self.table.selected().unwrap_or(0);
        let first = self.table.offset().clamp(selected.saturating_sub(self.page - 1), selected);
        *self.table.offset_mut() = first;

        let (rates, module) = (self.rates(), (area.width / 5).min(24));
        let room = usize::from(area.width.saturating_sub(CALLS + 2 * SHARE + module + 8));
        let in_sight = self.rows.iter().skip(first).take(self.page);
        let names = Shortener::new(in_sight.clone().map(|(name, _)| (&*name.function, false)));
        let rows = in_sight.enumerate().map(|(at, (name, cost))| {
            Row::new([
                right(rates.per_second(cost.calls)),
                right(rates.sampled_share(cost.own_seconds)),
                right(rates.sampled_share(cost.total_seconds)),
                names.fit(at, room, false).into(),
                abridge(&name.module, module.into()).dim().into(),
            ])
        });
        let heading =
            |text: &str, order| format!("{}{text}", if self.order == order { "▼" } else { "" });
        let header = Row::new([
            right(heading("calls/s", Order::Calls)),
            right(heading("self", Order::Own)),
            right(heading("total", Order::Total)),
            heading("function", Order::Name).into(),
            "module".into(),
        ]);
        let table = Table::new(
            rows,
            [Length(CALLS), Length(SHARE), Length(SHARE), Fill(1), Length(module)],
        )
        .header(header.bold())
        .column_spacing(2)
        .row_highlight_style(Style::new().reversed());
        let mut state =
            TableState::new().with_selected(self.table.selected().map(|index| index - first));
        frame.render_stateful_widget(table, area, &mut state);
    }

    fn draw_neighbours(&self, frame: &mut Frame, area: Rect, side: Neighbours, name: &Name) {
        let rates = self.rates();
        let title = match side {
            Neighbours::Callers => "Callers of",
            Neighbours::Callees => "Called by",
        };
        let mut others = Vec::new();
        for ((caller, callee), cost) in &rates.arcs {
            let (own_end, other_end) = match side {
                Neighbours::Callers => (callee, caller),
                Neighbours::Callees => (caller, callee),
            };
            if own_end == name {
                others.push((other_end, cost));
            }
        }
        others.sort_by_key(|&(name, cost)| {
            (Reverse((cost.total_seconds.to_bits(), cost.calls)), name)
        });
        let room = usize::from(area.width.saturating_sub(CALLS + SHARE + 2));
        let in_sight = others.iter().take(area.height.into());
        let names = Shortener::new(in_sight.clone().map(|(other, _)| (&*other.function, false)));
        let rows = in_sight.enumerate().map(|(at, (_, cost))| {
            let name = names.fit(at, room, false).into();
            Row::new([
                right(rates.per_second(cost.calls)),
                right(rates.sampled_share(cost.total_seconds)),
                name,
            ])
        });
        let name = shorten(&name.function, usize::from(area.width).saturating_sub(title.len() + 8));
        let block = Block::new()
            .borders(Borders::TOP)
            .title(format!("{title} {name} ({}) ", others.len()).bold());
        frame.render_widget(
            Table::new(rows, [Length(CALLS), Length(SHARE), Fill(1)]).block(block),
            area,
        );
    }

    fn keys(&self) -> Line<'static> {
        let search = printable(&self.search);
        match (self.is_typing, search.is_empty()) {
            (true, _) => format!("/{search}▏  Enter keep  Esc clear").into(),
            (false, false) => {
                format!("Only \"{search}\"  Esc clear  ↑↓ select  c s t n sort  q quit")
                    .reversed()
                    .into()
            }
            (false, true) => {
                "↑↓ select  c s t n sort  / search  a since start  Space pause  q quit"
                    .reversed()
                    .into()
            }
        }
    }
}

//! Source lines, with their time and the calls that they make.

use std::io::{self, Write};

use anstyle::Style;
use rustc_hash::FxHashMap;
use serde_json::json;
use unicode_width::UnicodeWidthChar;

use super::layout::{CALL, FAINT, Layout, heat};
use super::listing::{Passage, passages};
use super::names::Names;
use super::source::Sources;
use super::words::{abridge, calls, if_known, marked, percent, quantity, seconds};
use super::{View, json, overview};
use crate::analysis::lines::{LineTotals, Site, lines};
use crate::analysis::{FunctionTotals, Totals};
use crate::profile::{FunctionId, Profile};

/// The functions that a selection shows, the costliest first, with their lines.
pub struct Annotation<'a> {
    profile: &'a Profile,
    totals: Totals,
    functions: Vec<FunctionTotals>,
    /// How many more functions there were.
    left_out: usize,
    lines: FxHashMap<FunctionId, Vec<LineTotals>>,
}

impl<'a> Annotation<'a> {
    pub fn new(view: &View<'a>, top: usize) -> Self {
        let (profile, selection) = (view.profile, &view.selection);
        // A function's time includes the code inlined into it, and that code can be asked for too.
        let mut totals = Totals::of(profile, selection, false);
        let inlined = Totals::of(profile, selection, true).functions.into_iter();
        let mut functions = std::mem::take(&mut totals.functions);
        // Hiding can make inlined code a function of its own in both.
        functions.retain(|row| !profile[row.id].inlined);
        functions.extend(inlined.filter(|row| profile[row.id].inlined));
        functions.sort_by(|a, b| b.self_seconds.total_cmp(&a.self_seconds));
        let left_out = functions.len().saturating_sub(top);
        functions.truncate(top);

        let wanted: Vec<_> = functions.iter().map(|row| row.id).collect();
        let lines = lines(profile, selection, &totals, &wanted);
        Annotation { profile, totals, functions, left_out, lines }
    }

    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    fn passages(&self, sources: &mut Sources, id: FunctionId) -> Vec<Passage<'_>> {
        passages(self.profile, sources, id, self.lines.get(&id).map_or(&[], Vec::as_slice))
    }

    /// What to do about a function that has no lines.
    fn advice(&self) -> &'static str {
        let mut runs = self.totals.runs.iter().map(|&id| &self.profile[id]);
        // A launch has an exit status. Nothing tells the daemon's runs from those of `record -p`.
        let may_be_daemons = runs.all(|run| run.exit_status.is_none() && !run.estimated);
        match may_be_daemons && self.profile.sources.is_empty() {
            true => {
                "The profile has no source lines at all. The daemon keeps them only with its \
                 setting `source-lines`, and `arcprof symbolize` can add them afterwards."
            }
            false => "The profile has no source lines for it. Build it with -g, and record again.",
        }
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = overview::warnings(self.profile, &self.totals);
        if self.totals.metric.has_waits() {
            warnings.push(format!("These seconds are of {}.", self.totals.metric.noun()));
        }
        if self.totals.is_estimated {
            warnings.push(
                "glibc keeps a call's place only to two words, so its line may be an earlier one."
                    .into(),
            );
        }
        warnings
    }

    pub fn write_text(
        &self,
        out: &mut dyn Write,
        sources: &mut Sources,
        layout: Layout,
        context: u32,
    ) -> io::Result<()> {
        let names = &Names::new(self.profile);
        for (index, function) in self.functions.iter().enumerate() {
            if index > 0 {
                writeln!(out)?;
            }
            let passages = self.passages(sources, function.id);
            Sheet::new(self, function, names, layout).write(out, &passages, context)?;
        }
        let more = (self.left_out > 0)
            .then(|| format!("… {} more (--all)", quantity(self.left_out as u64, "function")));
        more.iter().try_for_each(|more| writeln!(out, "\n{more}"))?;
        for warning in self.warnings() {
            overview::write_fact(out, layout.width, "Note", &warning)?;
        }
        Ok(())
    }

    pub fn write_json(&self, out: &mut dyn Write, sources: &mut Sources) -> io::Result<()> {
        let profile = self.profile;
        let site = |site: &Site| {
            json!({
                "callee": profile[site.callee].name,
                "inlined": profile[site.callee].inlined,
                "through": site.through.map(|id| &profile[id].name),
                "calls": site.calls,
                "seconds": site.seconds,
            })
        };
        let line = |passage: &Passage, row: &LineTotals| {
            json!({
                "function": profile[passage.function].name,
                "file": passage.file.path,
                "line": row.line.number,
                "text": passage.file.line(row.line.number),
                "warning": passage.file.warning,
                "self_seconds": row.self_seconds,
                "self_samples": row.self_samples,
                "total_seconds": row.total_seconds,
                "calls": Vec::from_iter(row.sites.iter().map(site)),
            })
        };
        let function = |row: &FunctionTotals| {
            let passages = self.passages(sources, row.id);
            let lines = passages.iter().flat_map(|it| it.lines.iter().map(|row| line(it, row)));
            json!({
                "name": profile[row.id].name,
                "module": profile[profile[row.id].module].name(),
                "inlined": profile[row.id].inlined,
                "calls": row.calls,
                "self_seconds": row.self_seconds,
                "total_seconds": row.total_seconds,
                "lines": Vec::from_iter(lines),
            })
        };
        let report = json!({
            "schema": 1,
            "metric": self.totals.metric.name(),
            "samples": self.totals.samples,
            "calls_exact": self.totals.is_exact(profile),
            "estimated": self.totals.is_estimated,
            "notes": self.warnings(),
            "functions": Vec::from_iter(self.functions.iter().map(function)),
        });
        json::pretty(out, &report)
    }
}

/// One function as text.
struct Sheet<'a> {
    all: &'a Annotation<'a>,
    function: &'a FunctionTotals,
    names: &'a Names<'a>,
    layout: Layout,
    /// Of the columns of self time, total time, calls and line numbers.
    widths: [usize; 4],
}

/// The calls of inlined code are under its own lines. So many are also where it was inlined.
const INLINED_SITES: usize = 5;
const INLINED: &str = "Inlined into it: ";
const HEADINGS: [&str; 4] = ["self s", "total s", "calls", "line"];

/// Cuts off the end of a line that is wider than `room`.
fn clipped(text: &str, room: usize) -> String {
    let mut used = 0;
    let mut ends = text.char_indices().map(|(at, character)| {
        used += character.width().unwrap_or(0);
        (at, used)
    });
    let Some((cut, width)) = ends.find(|&(_, used)| used >= room) else { return text.into() };
    if width == room && ends.next().is_none() {
        text.into()
    } else {
        format!("{}…", &text[..cut])
    }
}

impl<'a> Sheet<'a> {
    fn new(
        all: &'a Annotation,
        function: &'a FunctionTotals,
        names: &'a Names,
        layout: Layout,
    ) -> Self {
        let mut sheet = Sheet { all, function, names, layout, widths: HEADINGS.map(str::len) };
        for row in all.lines.get(&function.id).into_iter().flatten() {
            let sites: Vec<_> = row.sites.iter().map(|site| sheet.site_cells(site)).collect();
            for cells in sites.into_iter().chain([sheet.cells(row.line.number, Some(row))]) {
                sheet.widths = std::array::from_fn(|at| sheet.widths[at].max(cells[at].len()));
            }
        }
        sheet
    }

    fn time(time: f64) -> String {
        if time > 0.0 { seconds(time) } else { String::new() }
    }

    fn inclusive(&self, figure: String) -> String {
        marked(figure, self.all.totals.is_estimated)
    }

    fn cells(&self, number: u32, row: Option<&LineTotals>) -> [String; 4] {
        let (own, total) = row.map_or((0.0, 0.0), |row| (row.self_seconds, row.total_seconds));
        [Self::time(own), self.inclusive(Self::time(total)), String::new(), number.to_string()]
    }

    fn site_cells(&self, site: &Site) -> [String; 4] {
        [String::new(), self.inclusive(Self::time(site.seconds)), calls(site.calls), String::new()]
    }

    /// The columns that are left for source text.
    fn room(&self) -> usize {
        self.layout.width.saturating_sub(self.widths.iter().map(|width| width + 2).sum()).max(16)
    }

    fn row(
        &self,
        out: &mut dyn Write,
        cells: [String; 4],
        text: &str,
        style: Style,
    ) -> io::Result<()> {
        let style = self.layout.style(style);
        let cells = cells.iter().zip(self.widths).map(|(cell, width)| format!("{cell:>width$}  "));
        let line = String::from_iter(cells) + &clipped(text, self.room());
        writeln!(out, "{style}{}{style:#}", line.trim_end())
    }

    fn write(&self, out: &mut dyn Write, passages: &[Passage], context: u32) -> io::Result<()> {
        let (function, layout, cpu) =
            (self.function, self.layout, self.all.totals.program_seconds());
        let mut fact = Vec::from_iter(function.calls.map(|calls| quantity(calls, "call")));
        let has_times = self.all.totals.has_times();
        let time =
            |time| if_known(format!("{} s ({})", seconds(time), percent(time, cpu)), has_times);
        fact.push(format!("self {}", time(function.self_seconds)));
        fact.push(format!("total {}", self.inclusive(time(function.total_seconds))));
        layout.title(out, &self.names.label("", function.id).fit(layout.width))?;
        writeln!(out, "  {}", fact.join(", "))?;
        if passages.is_empty() {
            overview::write_fact(out, layout.width, "Warning", self.all.advice())?;
        }
        passages.iter().try_for_each(|passage| self.write_passage(out, passage, context))
    }

    fn write_passage(
        &self,
        out: &mut dyn Write,
        passage: &Passage,
        context: u32,
    ) -> io::Result<()> {
        let width = self.layout.width;
        writeln!(out)?;
        if passage.function != self.function.id {
            let name = self.names.short(passage.function, width - INLINED.len());
            self.layout.title(out, &format!("{INLINED}{name}"))?;
        }
        writeln!(out, "{}", abridge(&passage.file.path, width))?;
        if let Some(warning) = passage.warning() {
            overview::write_fact(out, width, "Warning", &warning)?;
        }
        self.row(out, HEADINGS.map(String::from), "", FAINT)?;
        let mut next = None;
        for number in passage.spans(context).into_iter().flatten() {
            if next.replace(number.saturating_add(1)).is_some_and(|next| next != number) {
                self.row(out, ["", "", "", "⋮"].map(String::from), "", FAINT)?;
            }
            let row = passage.at(number);
            let share = row.map_or(0.0, |row| row.self_seconds / self.function.self_seconds);
            let text = if number == 0 {
                Some("[code with no line]".into())
            } else {
                passage.file.line(number)
            };
            self.row(out, self.cells(number, row), &text.unwrap_or_default(), heat(share))?;
            row.iter().try_for_each(|row| self.write_sites(out, &row.sites))?;
        }
        Ok(())
    }

    fn write_sites(&self, out: &mut dyn Write, sites: &[Site]) -> io::Result<()> {
        let mut inlined = 0;
        for site in sites {
            let mut label = self.names.label("  -> ", site.callee);
            label.needs_after |= site.through.is_some();
            if let Some(through) = site.through {
                inlined += 1;
                let room = self.room() / 2 - " (via )".len();
                label.after = format!(" (via {})", self.names.short(through, room));
            }
            if site.through.is_none() || inlined <= INLINED_SITES {
                self.row(out, self.site_cells(site), &label.fit(self.room()), CALL)?;
            }
        }
        if inlined > INLINED_SITES {
            let rest = format!("  -> … {} more from inlined code, below", inlined - INLINED_SITES);
            self.row(out, Default::default(), &rest, FAINT)?;
        }
        Ok(())
    }
}

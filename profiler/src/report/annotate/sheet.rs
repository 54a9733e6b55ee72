//! One function's source as text.

use std::io::{self, Write};

use super::Annotation;
use super::grid::Grid;
use crate::analysis::FunctionTotals;
use crate::analysis::lines::{LineTotals, Site};
use crate::profile::{INSTRUCTIONS, MeasureId};
use crate::report::layout::{CALL, FAINT, Layout, heat};
use crate::report::listing::Passage;
use crate::report::names::Names;
use crate::report::overview;
use crate::report::unit::Unit;
use crate::report::words::{abridge, calls, grouped, marked};

/// The calls of inlined code are under its own lines. So many are also where it was inlined.
const INLINED_SITES: usize = 5;
const INLINED: &str = "Inlined into it: ";

/// Self cost, total cost, the amount of a measure, executions, calls and the line's number.
type Cells = [String; 6];

pub struct Sheet<'a> {
    all: &'a Annotation<'a>,
    function: &'a FunctionTotals,
    names: &'a Names<'a>,
    layout: Layout,
    unit: Unit<'a>,
    /// The one that is shown beside time.
    measure: Option<MeasureId>,
    has_executions: bool,
    grid: Grid<6>,
}

impl<'a> Sheet<'a> {
    pub fn new(
        all: &'a Annotation,
        function: &'a FunctionTotals,
        names: &'a Names,
        layout: Layout,
    ) -> Self {
        let (profile, totals) = (all.profile, &all.totals);
        let unit = Unit::of(profile, totals.metric);
        let measure = totals.main_measure().filter(|measure| {
            totals.metric.measure().is_none() && measure.covers(profile, &profile[function.id])
        });
        let instructions = totals.measure_named(profile, INSTRUCTIONS);
        let has_executions =
            instructions.is_some_and(|measure| measure.covers(profile, &profile[function.id]));
        let headings = [
            unit.heading("self"),
            unit.heading("total"),
            measure.map(|measure| profile[measure.id].noun()).unwrap_or_default(),
            if has_executions { "ran" } else { "" }.into(),
            "calls".into(),
            "line".into(),
        ];
        let (measure, grid) = (measure.map(|measure| measure.id), Grid::new(headings, layout));
        let mut sheet = Sheet { all, function, names, layout, unit, measure, has_executions, grid };
        for row in all.lines.get(&function.id).into_iter().flatten() {
            sheet.grid.widen(&sheet.cells(row.line.number, Some(row)));
            for site in &row.sites {
                sheet.grid.widen(&sheet.site_cells(site));
            }
        }
        sheet
    }

    fn cost(&self, cost: f64) -> String {
        if cost > 0.0 { self.unit.figure(cost) } else { String::new() }
    }

    fn inclusive(&self, cost: f64) -> String {
        marked(self.cost(cost), self.all.totals.has_estimates())
    }

    fn cells(&self, number: u32, row: Option<&LineTotals>) -> Cells {
        let mut cells = Cells::default();
        cells[5] = number.to_string();
        let Some(row) = row else { return cells };
        let count = |count: u64| if count > 0 { grouped(count) } else { String::new() };
        cells[0] = self.cost(row.self_cost);
        cells[1] = self.inclusive(row.total_cost);
        cells[2] = count(self.measure.map_or(0, |id| row.amounts[id.index()]));
        cells[3] = count(if self.has_executions { row.executions } else { 0 });
        cells
    }

    fn site_cells(&self, site: &Site) -> Cells {
        let mut cells = Cells::default();
        (cells[1], cells[4]) = (self.inclusive(site.cost), calls(site.calls));
        cells
    }

    pub fn write(&self, out: &mut dyn Write, passage: &Passage, context: u32) -> io::Result<()> {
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
        self.grid.write_headings(out)?;
        let mut next = None;
        for number in passage.spans(context).into_iter().flatten() {
            if next.replace(number.saturating_add(1)).is_some_and(|next| next != number) {
                self.grid.write_row(out, ["", "", "", "", "", "⋮"].map(String::from), "", FAINT)?;
            }
            let row = passage.at(number);
            let share = row.map_or(0.0, |row| row.self_cost / self.function.self_cost);
            let text = if number == 0 {
                Some("[code with no line]".into())
            } else {
                passage.file.line(number)
            };
            self.grid.write_row(
                out,
                self.cells(number, row),
                &text.unwrap_or_default(),
                heat(share),
            )?;
            row.iter().try_for_each(|row| self.write_sites(out, &row.sites))?;
        }
        Ok(())
    }

    fn write_sites(&self, out: &mut dyn Write, sites: &[Site]) -> io::Result<()> {
        let (grid, mut inlined) = (&self.grid, 0);
        for site in sites {
            let mut label = self.names.label("  -> ", site.callee);
            label.needs_after |= site.through.is_some();
            if let Some(through) = site.through {
                inlined += 1;
                let room = grid.room() / 2 - " (via )".len();
                label.after = format!(" (via {})", self.names.short(through, room));
            }
            if site.through.is_none() || inlined <= INLINED_SITES {
                grid.write_row(out, self.site_cells(site), &label.fit(grid.room()), CALL)?;
            }
        }
        if inlined > INLINED_SITES {
            let rest = format!("  -> … {} more from inlined code, below", inlined - INLINED_SITES);
            grid.write_row(out, Cells::default(), &rest, FAINT)?;
        }
        Ok(())
    }
}

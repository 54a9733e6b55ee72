//! One function's instructions as text, under their source lines.

use std::io::{self, Write};

use anstyle::Style;

use super::grid::Grid;
use crate::analysis::assembly::AssemblyRow;
use crate::profile::{ModuleId, SourcePlace, printable};
use crate::report::layout::{CALL, FAINT, Layout, heat};
use crate::report::overview;
use crate::report::source::Sources;
use crate::report::words::{grouped, seconds};

fn cells(row: &AssemblyRow) -> [String; 5] {
    let time = |time: f64| if time > 0.0 { seconds(time) } else { String::new() };
    let has_run = row.executions != Some(0);
    [
        time(row.self_seconds),
        time(row.total_seconds),
        row.executions.map(grouped).unwrap_or_default(),
        row.taken.filter(|_| has_run).map(grouped).unwrap_or_default(),
        format!("{:x}", row.instruction.address.0),
    ]
}

/// `file.c:12  x += y;`
fn source_line(place: &SourcePlace, text: Option<String>) -> String {
    let name = place.path.rsplit('/').next().unwrap_or_default();
    let mut line = format!("{}:{}", printable(name), place.line);
    if let Some(text) = text {
        line += &format!("  {}", text.trim_start());
    }
    if let Some(inlined) = &place.inlined {
        line += &format!("  (inlined from {})", printable(inlined));
    }
    line
}

pub fn write(
    out: &mut dyn Write,
    rows: &[AssemblyRow],
    module: ModuleId,
    sources: &mut Sources,
    layout: Layout,
) -> io::Result<()> {
    let is_counted = rows.iter().any(|row| row.executions.is_some());
    let [executions, taken] = if is_counted { ["executions", "taken"] } else { [""; 2] };
    let headings = ["self s", "total s", executions, taken, "address"].map(String::from);
    let mut grid = Grid::new(headings, layout);
    rows.iter().for_each(|row| grid.widen(&cells(row)));

    for warning in sources.warnings_about(rows.iter().map(|row| &row.instruction), module) {
        overview::write_fact(out, layout.width, "Warning", &warning)?;
    }
    writeln!(out)?;
    grid.write_headings(out)?;
    let own: f64 = rows.iter().map(|row| row.self_seconds).sum();
    let mut last = None;
    for row in rows {
        let place = row.instruction.source.as_ref();
        if std::mem::replace(&mut last, place) != place {
            let line = place.map_or("[code with no line]".into(), |place| {
                source_line(place, sources.get_path(&place.path, module).line(place.line))
            });
            grid.write_across(out, &line, CALL)?;
        }
        let style: Style =
            if row.executions == Some(0) { FAINT } else { heat(row.self_seconds / own) };
        grid.write_row(out, cells(row), &printable(&row.instruction.text), style)?;
    }
    Ok(())
}

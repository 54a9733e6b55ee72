//! Basic-block records for the lines that never ran.
//!
//! A profile has only the instructions that ran. gprof's `-x` gives a line without a record the count of the line
//! above, so the others need a record of 0.

use std::collections::HashMap;
use std::ops::Range;

use super::{Program, Settings, Table};
use crate::format::gmon::Gmon;
use crate::profile::{ElfAddr, ModuleId, Profile};
use crate::symbolize::Lines;

/// Reads each module's lines once, however many files are written for it.
pub struct UnexecutedLines<'a> {
    profile: &'a Profile,
    /// The addresses of each line in the functions that ran.
    lines: HashMap<ModuleId, Vec<Range<u64>>>,
}

fn read_lines(profile: &Profile, module: ModuleId) -> Option<Vec<Range<u64>>> {
    let program = Program::open(profile[module].path.as_ref()).ok()?;
    if program.image.build_id != profile[module].build_id {
        return None;
    }
    let mut table = Table::of_program(&program, &Settings::default()).ok()?;
    let mut has_run = vec![false; table.rows.len()];
    for &id in profile.blocks.iter().filter_map(|block| block.locations.first()) {
        if profile[profile[id].function].module == module
            && let Some(row) = table.find(profile[id].address.0)
        {
            has_run[row] = true;
        }
    }
    table.split(&program, &mut Lines::default(), |row| has_run[row]);
    let rows = (0..table.rows.len()).filter(|&row| table.rows[row].is_line);
    Some(rows.map(|row| table.addresses(row)).collect())
}

impl<'a> UnexecutedLines<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        UnexecutedLines { profile, lines: HashMap::new() }
    }

    /// Adds none if the module's file is gone or has been rebuilt.
    pub fn add_to(&mut self, mut gmon: Gmon, module: ModuleId) -> Gmon {
        if gmon.blocks.is_empty() {
            return gmon;
        }
        let lines = self
            .lines
            .entry(module)
            .or_insert_with(|| read_lines(self.profile, module).unwrap_or_default());
        for &Range { start, end } in lines.iter() {
            if gmon.blocks.range(ElfAddr(start)..ElfAddr(end)).next().is_none() {
                gmon.blocks.insert(ElfAddr(start), 0);
            }
        }
        gmon
    }
}

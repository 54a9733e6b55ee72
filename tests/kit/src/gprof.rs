//! Asking GNU gprof.

use std::collections::BTreeMap;

use crate::Folder;

/// A line of gprof's flat profile.
#[derive(Clone, Copy, Debug, Default)]
pub struct GprofRow {
    /// Self time.
    pub seconds: f64,
    /// Without the calls that a function makes to itself.
    pub calls: u64,
}

impl Folder {
    /// The flat profile of `gprof ARGUMENTS`, by function.
    #[track_caller]
    pub fn gprof(&self, arguments: &str) -> BTreeMap<String, GprofRow> {
        let text = self.run(&format!("gprof -b -p {arguments}")).out;
        let row = |line: &str| {
            let words: Vec<_> = line.split_whitespace().collect();
            let seconds = words.get(2)?.parse().ok()?;
            let calls = words.get(3)?.parse().unwrap_or(0);
            Some((words.last()?.to_string(), GprofRow { seconds, calls }))
        };
        text.lines().filter_map(row).collect()
    }
}

//! The source text that the page holds: that around the costliest lines.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;

use super::weights::Weight;
use crate::profile::{Line, ModuleId, Profile, SourceId, printable};
use crate::report::View;
use crate::report::source::Sources;

/// How many lines are shown on each side of a measured one.
pub const CONTEXT: u32 = 8;

/// A function, and its lines as function, file and number.
pub type LocationRow = (u32, Vec<(u32, usize, u32)>);

#[derive(Serialize)]
pub struct File {
    path: String,
    warning: Option<String>,
    lines: BTreeMap<u32, String>,
}

/// A source file counts once for each module, since it may have changed between their builds.
#[derive(Default)]
struct Files(IndexSet<(SourceId, ModuleId), FxBuildHasher>);

impl Files {
    fn index(&mut self, line: &Line, module: ModuleId) -> usize {
        self.0.insert_full((line.source, module)).0
    }

    fn read(&self, profile: &Profile, sources: &mut Sources, wanted: &[(usize, u32)]) -> Vec<File> {
        let unread = |&(source, _): &(SourceId, _)| File {
            path: printable(&profile[source]),
            warning: None,
            lines: BTreeMap::new(),
        };
        let mut files = Vec::from_iter(self.0.iter().map(unread));
        for lines in wanted.chunk_by(|one, other| one.0 == other.0) {
            let (index, last) = lines[lines.len() - 1];
            let (file, text) = (&mut files[index], sources.get(self.0[index].0, self.0[index].1));
            file.path = printable(&text.path);
            file.warning = text.warning_up_to(last);
            for &(_, number) in lines.iter().filter(|&&(_, number)| number > 0) {
                for near in number.saturating_sub(CONTEXT)..=number.saturating_add(CONTEXT) {
                    if !file.lines.contains_key(&near) {
                        file.lines.extend(text.line(near).map(|text| (near, text)));
                    }
                }
            }
        }
        files
    }
}

/// Every location, and the files that those refer to, with the text of at most `room` measured lines.
pub fn of(
    view: &View,
    weights: &[Option<Weight>],
    sources: &mut Sources,
    room: usize,
) -> (Vec<LocationRow>, Vec<File>) {
    let (profile, mut files) = (view.profile, Files::default());
    let (mut rows, mut by_line) = (Vec::new(), FxHashMap::<_, Weight>::default());
    for (location, weight) in profile.locations.iter().zip(weights) {
        let mut lines = Vec::new();
        let mut holders =
            location.lines.iter().map(|line| line.function).chain([location.function]);
        let is_shown = holders.any(|id| view.selection.shows(id));
        for line in location.lines.iter().filter(|_| weight.is_some()) {
            let file = files.index(line, profile[location.function].module);
            lines.push((line.function.0, file, line.number));
            if is_shown {
                let most = by_line.entry((file, line.number)).or_default();
                *most = weight.unwrap_or_default().max(*most);
            }
        }
        rows.push((location.function.0, lines));
    }
    let mut ranked = Vec::from_iter(by_line);
    ranked.sort_unstable_by_key(|&(line, weight)| (Reverse(weight), line));
    let mut wanted = Vec::from_iter(ranked.into_iter().take(room).map(|(line, _)| line));
    wanted.sort_unstable();
    (rows, files.read(profile, sources, &wanted))
}

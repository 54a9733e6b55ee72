//! The sets of threads that the page lets its reader choose from.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use crate::analysis::Selection;
use crate::profile::{Profile, ThreadId};
use crate::report::View;
use crate::report::words::{quantity, seconds};

pub struct Choice {
    /// Its heading in the menu. The whole has none.
    pub group: &'static str,
    pub label: String,
    threads: Vec<ThreadId>,
    by_thread: bool,
}

impl Choice {
    pub fn selection(&self, view: &View) -> Selection {
        let mut selection = view.selection.clone();
        if !self.group.is_empty() {
            let chosen = selection.chosen.insert(vec![false; view.profile.threads.len()]);
            self.threads.iter().for_each(|id| chosen[id.index()] = true);
            selection.by_thread |= self.by_thread;
        }
        selection
    }
}

/// A way to divide threads: it gives each its part's number, if that has one, and its name.
type Division = fn(&Profile, ThreadId) -> (Option<u32>, String);

/// With their headings, and whether they pick threads one by one.
const DIVISIONS: [(&str, bool, Division); 4] = [
    ("Processes", false, |profile, id| {
        let process = &profile[profile[id].process];
        (Some(profile[id].process.0), format!("{}, pid {}", process.name, process.pid))
    }),
    ("Threads", true, |profile, id| {
        (Some(id.0), format!("{}, tid {}", profile[id].name, profile[id].tid))
    }),
    ("Processes of one name", false, |profile, id| {
        (None, profile[profile[id].process].name.clone())
    }),
    ("Threads of one name", true, |profile, id| (None, profile[id].name.clone())),
];

/// The whole and then its parts, the costliest first, at most `room` from each division. Also
/// returns how many there could have been.
pub fn choices(view: &View, room: usize) -> (Vec<Choice>, usize) {
    let profile = view.profile;
    let all: Vec<_> = view.selection.threads(profile).collect();
    let real =
        |ids: &[ThreadId]| Vec::from_iter(ids.iter().copied().filter(|&id| profile[id].tid != 0));
    let cpu_ns = |ids: &[ThreadId]| ids.iter().map(|&id| profile[id].cpu_ns).sum::<u64>();
    let mut seen = FxHashSet::from_iter([real(&all), Vec::new()]);
    let (mut choices, mut possible) = (Vec::new(), 1);
    for (group, by_thread, divide) in DIVISIONS {
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for id in if by_thread { real(&all) } else { all.clone() } {
            parts.entry(divide(profile, id)).or_default().push(id);
        }
        let mut parts: Vec<_> =
            parts.into_iter().filter(|(_, ids)| seen.insert(real(ids))).collect();
        parts.sort_by_key(|(_, ids)| Reverse(cpu_ns(ids)));
        possible += parts.len();
        choices.extend(parts.into_iter().take(room).map(|((number, mut name), threads)| {
            if number.is_none() {
                name += &format!(", {}", quantity(real(&threads).len() as u64, "thread"));
            }
            let label = format!("{name}: {} s", seconds(cpu_ns(&threads) as f64 / 1e9));
            Choice { group, label, threads, by_thread }
        }));
    }
    choices.sort_by_key(|choice| Reverse(cpu_ns(&choice.threads)));
    let label = "All processes and threads".into();
    choices.insert(0, Choice { group: "", label, threads: all, by_thread: false });
    (choices, possible)
}

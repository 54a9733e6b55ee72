//! Which services the daemon's processes belong to.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use super::layout::Layout;
use super::table::{Label, Table};
use super::words::{grouped, percent, seconds};
use crate::analysis::{Selection, Split};
use crate::profile::{Process, Profile, Service};

/// The title of the part of a split by service that has this process.
pub fn title(by: Split, process: &Process) -> Option<String> {
    let kind = clap::ValueEnum::to_possible_value(&by)?;
    Some(match by.service_of(process)? {
        "" => format!("Processes with no {}", kind.get_name()),
        name => format!("Processes of {} {name}", kind.get_name()),
    })
}

#[derive(Default)]
struct Usage<'a> {
    cpu_ns: u64,
    /// By pid, and by when each was first seen.
    processes: BTreeSet<(u32, u64)>,
    names: BTreeSet<&'a str>,
}

/// A table of the services, if there are several.
pub fn write(
    out: &mut dyn Write,
    profile: &Profile,
    selection: &Selection,
    layout: Layout,
) -> io::Result<()> {
    const MOST_NAMES: usize = 3;
    let mut by_cgroup = BTreeMap::<&str, Usage>::new();
    for id in selection.threads(profile) {
        let process = &profile[profile[id].process];
        if let Some(cgroup) = process.service().cgroup() {
            let usage = by_cgroup.entry(cgroup).or_default();
            usage.cpu_ns += profile[id].cpu_ns;
            usage.processes.insert((process.pid, process.first_seen_unix_ns));
            usage.names.insert(&process.name);
        }
    }
    if by_cgroup.len() < 2 {
        return Ok(());
    }
    let mut rows = Vec::from_iter(by_cgroup);
    rows.sort_by_key(|(_, usage)| Reverse(usage.cpu_ns));
    let whole = rows.iter().map(|(_, usage)| usage.cpu_ns).sum::<u64>() as f64 / 1e9;
    let mut table = Table::new(["CPU", "CPU s", "processes"], "unit, container or cgroup");
    for (cgroup, Usage { cpu_ns, processes, names }) in rows.iter().take(layout.top) {
        let (own, mut label) = (*cpu_ns as f64 / 1e9, Label::plain(Service(cgroup).title()));
        let more = (names.len() > MOST_NAMES).then_some("…");
        let names = Vec::from_iter(names.iter().copied().take(MOST_NAMES).chain(more));
        label.after = format!(" ({})", names.join(", "));
        table.row([percent(own, whole), seconds(own), grouped(processes.len() as u64)], label);
    }
    table.rest("", rows.len(), layout.top);
    layout.heading(out, "Services")?;
    table.write(out, layout)
}

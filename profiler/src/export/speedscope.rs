//! speedscope's format, with a line of time for each thread.
//!
//! A profile knows the slice of each sample, and not its moment. So each slice has its stacks side by
//! side, in the order of their names, and then a gap for the rest of its time.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use serde::Serialize;
use serde_json::json;

use super::{OVERHEAD, path};
use crate::analysis::{Selection, Split};
use crate::profile::{Profile, Stack, printable};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Thread {
    r#type: &'static str,
    name: String,
    unit: &'static str,
    start_value: u64,
    end_value: u64,
    /// Indices of frames, from the outermost. A gap has none.
    samples: Vec<Vec<usize>>,
    weights: Vec<u64>,
}

impl Thread {
    fn add(&mut self, frames: Vec<usize>, nanoseconds: u64) {
        if nanoseconds > 0 {
            self.end_value = self.end_value.saturating_add(nanoseconds);
            self.samples.push(frames);
            self.weights.push(nanoseconds);
        }
    }
}

struct Writer<'a> {
    profile: &'a Profile,
    inlines: bool,
    origin_unix_ns: u64,
    frames: IndexSet<&'a str, FxBuildHasher>,
}

impl<'a> Writer<'a> {
    /// The start of each slice that a stack is in, and its nanoseconds there.
    fn pieces(&self, stack: &Stack, seconds: f64) -> impl Iterator<Item = (u64, u64)> {
        let run = &self.profile[self.profile.run_of(stack.thread)];
        let start = run.started_unix_ns.saturating_sub(self.origin_unix_ns);
        let each =
            1e9 * seconds / stack.slices.iter().map(|(_, amount)| amount).sum::<u64>() as f64;
        let piece = move |(slice, amount)| {
            (start + slice * run.slice_ns, (each * amount as f64).round() as u64)
        };
        stack.slices.iter().map(piece)
    }

    fn thread(&mut self, name: String, part: &Selection) -> Thread {
        let profile = self.profile;
        let cpu =
            part.cpu_stacks(profile).filter(|_| part.metric.has_cpu()).map(|row| (row, false));
        let waits = part.waits(profile).filter(|_| part.metric.has_waits()).map(|row| (row, true));
        let (mut paths, mut pieces) =
            (IndexSet::<Vec<&'a str>, FxBuildHasher>::default(), Vec::new());
        for ((_, stack, seconds), is_wait) in cpu.chain(waits) {
            let names = if stack.kind.overhead {
                vec![OVERHEAD]
            } else {
                path(profile, stack, is_wait, self.inlines)
            };
            let (index, _) = paths.insert_full(names);
            pieces.extend(self.pieces(stack, seconds).map(|(start, time)| (start, index, time)));
        }
        pieces.sort_by_key(|&(start, index, _)| (start, &paths[index]));

        let mut thread =
            Thread { r#type: "sampled", name, unit: "nanoseconds", ..Thread::default() };
        for same in pieces.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let (start, index, _) = same[0];
            thread.add(Vec::new(), start.saturating_sub(thread.end_value));
            let frames = paths[index].iter().map(|name| self.frames.insert_full(name).0).collect();
            thread.add(frames, same.iter().fold(0, |sum, piece| piece.2.saturating_add(sum)));
        }
        thread
    }
}

/// The busiest thread comes first. Runs that have no timeline are left out.
pub fn encode(profile: &Profile, selection: &Selection, inlines: bool) -> Vec<u8> {
    let origin_unix_ns = selection.origin_unix_ns(profile);
    let mut writer = Writer { profile, inlines, origin_unix_ns, frames: IndexSet::default() };
    let mut parts = Vec::from_iter(selection.split(profile, Split::Thread));
    let cpu_ns = |part: &Selection| part.threads(profile).map(|id| profile[id].cpu_ns).sum::<u64>();
    parts.sort_by_cached_key(|(_, part)| std::cmp::Reverse(cpu_ns(part)));
    let threads = parts.iter().map(|(head, part)| {
        let thread = &profile[*head];
        let name =
            format!("{}, pid {}, tid {}", thread.name, profile[thread.process].pid, thread.tid);
        writer.thread(printable(&name), part)
    });
    let threads = Vec::from_iter(threads.filter(|thread| thread.end_value > 0));
    #[derive(Serialize)]
    struct File {
        #[serde(flatten)]
        head: serde_json::Value,
        profiles: Vec<Thread>,
    }
    let frames = Vec::from_iter(writer.frames.iter().map(|name| json!({"name": printable(name)})));
    let head = json!({
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "exporter": "arcprof",
        "name": selection.metric.noun(profile),
        "shared": {"frames": frames},
    });
    if threads.is_empty() {
        Vec::new()
    } else {
        serde_json::to_vec(&File { head, profiles: threads }).expect("its keys are text")
    }
}

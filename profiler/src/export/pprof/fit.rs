//! Fitting a document to a collector's limits, by giving up one kind of detail after another.
//!
//! Samples are only ever added together, so the totals never change.

use rustc_hash::FxHashMap;

use super::cheapest::Ranking;
use super::draft::Draft;
use super::limits::{Limits, label_sets};
use super::messages::Document;
use crate::export::TRUNCATED;

/// The detail that all samples lose alike, beginning with what is missed least.
const STEPS: [fn(&mut Draft); 8] = [
    cut_deep_stacks,
    |draft| drop_labels(draft, &["region"], "regions were merged"),
    |draft| drop_labels(draft, &["tid"], "threads of the same name in a process were merged"),
    |draft| drop_labels(draft, &["thread"], "the threads of each process were merged"),
    |draft| drop_labels(draft, &["pid"], "processes of the same name were merged"),
    merge_services_if_too_many,
    merge_processes_if_too_many,
    drop_addresses,
];

pub fn fit(document: Document, limits: Limits) -> Document {
    if limits.admit(&document) {
        return document;
    }
    let mut draft = Draft::new(document, limits);
    drop_excess_comments(&mut draft);
    for step in STEPS {
        step(&mut draft);
        draft.merge_equal_samples();
        if let Some(document) = draft.fitted() {
            return document;
        }
    }
    let ranking = Ranking::of(draft.clone());
    if let Some(document) = ranking.without_cheapest_callers() {
        return document;
    }
    // The names of processes are given up only if that saves every function.
    merge_processes(&mut draft);
    draft.merge_equal_samples();
    let with_all_functions =
        draft.fitted().or_else(|| Ranking::of(draft).without_cheapest_callers());
    with_all_functions.unwrap_or_else(|| ranking.without_cheapest_functions())
}

/// Each process can add notes to a recording, and they must leave room for the samples.
fn drop_excess_comments(draft: &mut Draft) {
    let (tables, mut bytes) = (&mut draft.tables, 0);
    let has_room = |comment: &&u64| {
        bytes += tables.string(**comment).len();
        bytes <= draft.limits.bytes / 32
    };
    let kept = tables.comments.iter().take_while(has_room).count();
    let dropped = tables.comments.split_off(kept).len();
    if dropped > 0 {
        draft.note(&format!("{dropped} notes were left out"));
    }
}

/// Pyroscope would cut off the innermost frames, and so give their time to another function.
fn cut_deep_stacks(draft: &mut Draft) {
    let (depth, truncated) = (draft.limits.depth, draft.placeholder(TRUNCATED));
    let mut is_any_cut = false;
    for sample in draft.samples.iter_mut().filter(|sample| sample.locations.len() > depth) {
        sample.locations.truncate(depth - 1);
        sample.locations.push(truncated);
        is_any_cut = true;
    }
    if is_any_cut {
        draft.note(&format!("stacks of more than {depth} frames lost their outermost callers"));
    }
}

fn drop_labels(draft: &mut Draft, keys: &[&str], effect: &str) {
    let mut is_any_dropped = false;
    for sample in &mut draft.samples {
        let before = sample.labels.len();
        sample.labels.retain(|label| !keys.contains(&draft.tables.string(label.key)));
        is_any_dropped |= sample.labels.len() < before;
    }
    if is_any_dropped {
        draft.note(&format!("{effect}, and no sample has a `{}` label", keys.join("` or `")));
    }
}

fn merge_services(draft: &mut Draft) {
    drop_labels(draft, &["cgroup", "unit", "container"], "services were merged");
}

fn merge_processes(draft: &mut Draft) {
    merge_services(draft);
    drop_labels(draft, &["process", "host"], "all processes were merged");
}

fn has_too_many_labels(draft: &Draft) -> bool {
    let sets = label_sets(&draft.samples);
    let values = sets.iter().copied().flatten().map(|label| draft.tables.string(label.text));
    let bytes: usize = values.map(str::len).sum();
    sets.len() * draft.tables.sample_types.len() > draft.limits.series
        || bytes > draft.limits.bytes / 4
}

fn merge_services_if_too_many(draft: &mut Draft) {
    if has_too_many_labels(draft) {
        merge_services(draft);
    }
}

/// No later step makes the labels fewer, so they must fit now.
fn merge_processes_if_too_many(draft: &mut Draft) {
    if has_too_many_labels(draft) {
        merge_processes(draft);
    }
}

/// Inlined functions keep their frames, so that no time moves from one function to another.
fn drop_addresses(draft: &mut Draft) {
    let mut firsts = FxHashMap::default();
    let mut new_ids = Vec::with_capacity(draft.tables.locations.len());
    for location in &mut draft.tables.locations {
        location.address = 0;
        location.lines.iter_mut().for_each(|line| line.number = 0);
        let functions: Vec<_> = location.lines.iter().map(|line| line.function).collect();
        new_ids.push(*firsts.entry((location.mapping, functions)).or_insert(location.id));
    }
    for id in draft.samples.iter_mut().flat_map(|sample| &mut sample.locations) {
        *id = new_ids[*id as usize - 1];
    }
    draft.note("the addresses and source lines of each function were merged");
}

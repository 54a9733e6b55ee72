//! Making a document of some samples, with only the rows that they use and with names that are
//! short enough.

use std::hash::BuildHasher;

use indexmap::IndexSet;
use prost::Message;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::limits::Limits;
use super::messages::{Document, Function, Location, Mapping, Sample};

/// The lengths are few and fixed, so that a function tends to keep its name between scrapes.
const NAME_BYTES: [usize; 6] = [usize::MAX, 4096, 1024, 256, 128, 64];

/// The comment for something that was given up.
pub fn note(loss: &str) -> String {
    format!("To fit a collector's limits, {loss}.")
}

/// Names are shortened until the document fits, or until they take only half of its room.
pub fn prune(
    tables: &Document,
    samples: Vec<Sample>,
    loss: Option<String>,
    limits: Limits,
) -> Document {
    let used = used_rows(tables, samples);
    let build = |names: Names| {
        let mut document = with_strings(used.clone(), tables, names, limits);
        if let Some(loss) = &loss {
            document.add_comment(note(loss));
        }
        document
    };
    let mut names = Names { bytes: usize::MAX, has_symbols: true };
    for shorter in NAME_BYTES.map(|bytes| Names { bytes, has_symbols: false }) {
        let size = names.size(&used.functions, tables, limits);
        if size <= limits.bytes {
            let document = build(names);
            if size <= limits.bytes / 2 || document.encoded_len() <= limits.bytes {
                return document;
            }
        }
        names = shorter;
    }
    build(names)
}

/// How much is kept of the names and source files of functions.
#[derive(Clone, Copy)]
struct Names {
    bytes: usize,
    /// The mangled symbol is kept beside the name.
    has_symbols: bool,
}

impl Names {
    fn size(self, functions: &[Function], tables: &Document, limits: Limits) -> usize {
        let strings = |function: &Function| [function.name, function.source, self.symbol(function)];
        let strings: FxHashSet<_> = functions.iter().flat_map(strings).collect();
        let most = self.bytes.min(limits.string_bytes);
        strings.into_iter().map(|index| tables.string(index).len().min(most)).sum()
    }

    fn symbol(self, function: &Function) -> u64 {
        if self.has_symbols { function.symbol } else { 0 }
    }
}

/// The old ids of the rows that are kept, in the order of their new ones.
#[derive(Default)]
struct Kept(IndexSet<u64, FxBuildHasher>);

impl Kept {
    fn renumber(&mut self, id: &mut u64) {
        *id = self.0.insert_full(*id).0 as u64 + 1;
    }

    fn rows<T: Clone>(self, table: &[T], with_id: impl Fn(u64, T) -> T) -> Vec<T> {
        (1..).zip(self.0).map(|(new, old)| with_id(new, table[old as usize - 1].clone())).collect()
    }
}

/// The result has no strings yet, and still refers to those of `tables`.
fn used_rows(tables: &Document, mut samples: Vec<Sample>) -> Document {
    let [mut locations, mut functions, mut mappings] = <[Kept; 3]>::default();
    for id in samples.iter_mut().flat_map(|sample| &mut sample.locations) {
        locations.renumber(id);
    }
    let mut locations = locations.rows(&tables.locations, |id, row| Location { id, ..row });
    // The program's mapping stays the first.
    mappings.0.extend(tables.mappings.first().map(|mapping| mapping.id));
    for location in &mut locations {
        location.lines.iter_mut().for_each(|line| functions.renumber(&mut line.function));
        if location.mapping != 0 {
            mappings.renumber(&mut location.mapping);
        }
    }
    Document {
        samples,
        locations,
        functions: functions.rows(&tables.functions, |id, row| Function { id, ..row }),
        mappings: mappings.rows(&tables.mappings, |id, row| Mapping { id, ..row }),
        strings: Vec::new(),
        sample_types: tables.sample_types.clone(),
        period_type: tables.period_type.clone(),
        comments: tables.comments.clone(),
        ..*tables
    }
}

/// Gives the document the strings of `tables` that it refers to.
fn with_strings(
    mut document: Document,
    tables: &Document,
    names: Names,
    limits: Limits,
) -> Document {
    // Each is an old index and the bytes that are kept of it.
    let mut kept = IndexSet::<_, FxBuildHasher>::from_iter([(0, 0)]);
    let mut keep = |index: &mut u64, most: usize| {
        let bytes = tables.string(*index).len().min(most).min(limits.string_bytes);
        *index = kept.insert_full((*index, bytes)).0 as u64;
    };
    // Labels come first, since they are the most frequent and a low index takes fewer bytes.
    for label in document.samples.iter_mut().flat_map(|sample| &mut sample.labels) {
        keep(&mut label.key, usize::MAX);
        keep(&mut label.text, limits.label_bytes);
    }
    let types = document.sample_types.iter_mut().chain(&mut document.period_type);
    (types.flat_map(|kind| [&mut kind.name, &mut kind.unit]))
        .chain(
            document
                .mappings
                .iter_mut()
                .flat_map(|mapping| [&mut mapping.path, &mut mapping.build_id]),
        )
        .chain(&mut document.comments)
        .chain([&mut document.default_sample_type])
        .for_each(|index| keep(index, usize::MAX));
    for function in &mut document.functions {
        function.symbol = names.symbol(function);
        for index in [&mut function.name, &mut function.symbol, &mut function.source] {
            keep(index, names.bytes);
        }
    }

    let texts = kept.iter().map(|&(index, bytes)| (tables.string(index), bytes));
    document.strings = texts.clone().map(|(text, bytes)| shorten(text, bytes)).collect();
    if !names.has_symbols {
        document.add_comment(note("mangled symbols were left out"));
    }
    let shortened = texts.filter(|&(text, bytes)| text.len() > bytes);
    if let Some(least) = shortened.map(|(_, bytes)| bytes).min() {
        document.add_comment(note(&format!("long names were shortened to {least} bytes")));
    }
    document
}

/// Replaces the middle of a longer text by a hash of it all, so that names stay different.
fn shorten(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.into();
    }
    let middle = format!("…{:012x}…", FxBuildHasher.hash_one(text) >> 16);
    let each_end = bytes.saturating_sub(middle.len()) / 2;
    let head = &text[..text.floor_char_boundary(each_end)];
    let tail = &text[text.ceil_char_boundary(text.len() - each_end)..];
    [head, &middle, tail].concat()
}

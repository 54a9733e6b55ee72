//! pprof's `profile.proto`, gzipped.
//!
//! A stack is a sample with CPU time or waiting. An arc is a sample of two frames with calls, so that a
//! function's flat value is its calls, and an edge's value is the arc's. An amount of a measure is a sample of
//! one frame.

mod cheapest;
mod draft;
mod fit;
mod limits;
mod messages;
mod prune;
#[cfg(test)]
mod tests;
mod writer;

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use crate::analysis::Metric;
use crate::profile::Profile;
use limits::Limits;
use messages::Document;

/// It has all that was measured. `metric` is the one that pprof shows first.
pub fn encode(profile: &Profile, metric: Metric) -> Vec<u8> {
    compress(&writer::document(profile, metric))
}

/// Like [`encode`], with the same totals, but with no more detail than a collector accepts.
pub fn encode_scrape(profile: &Profile) -> Vec<u8> {
    compress(&fit::fit(writer::document(profile, Metric::Cpu), Limits::COLLECTORS))
}

fn compress(document: &Document) -> Vec<u8> {
    let mut compressor = GzEncoder::new(Vec::new(), Compression::fast());
    let written = compressor.write_all(&document.encode_to_vec());
    written.and_then(|()| compressor.finish()).expect("writing to memory does not fail")
}

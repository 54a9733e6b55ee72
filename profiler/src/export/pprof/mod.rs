//! pprof's `profile.proto`, gzipped.
//!
//! A stack is a sample with CPU time. An arc is a sample of two frames with calls, so that a
//! function's flat value is its calls, and an edge's value is the arc's.

mod messages;
mod writer;

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use crate::profile::Profile;
use messages::Document;

pub fn encode(profile: &Profile) -> Vec<u8> {
    compress(&writer::document(profile))
}

fn compress(document: &Document) -> Vec<u8> {
    let mut compressor = GzEncoder::new(Vec::new(), Compression::fast());
    let written = compressor.write_all(&document.encode_to_vec());
    written.and_then(|()| compressor.finish()).expect("writing to memory does not fail")
}

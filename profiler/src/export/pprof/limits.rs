//! What a collector of profiles accepts.

use prost::Message;
use rustc_hash::FxHashSet;

use super::messages::{Document, Label, Sample};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub samples: usize,
    /// The size of the whole document, before it is compressed.
    pub bytes: usize,
    /// The locations of one sample.
    pub depth: usize,
    /// Each different set of labels makes one for each sample type.
    pub series: usize,
    pub label_bytes: usize,
    pub string_bytes: usize,
}

impl Limits {
    /// Pyroscope's defaults. Parca's only limit is 32 MB for a message.
    pub const COLLECTORS: Limits = Limits {
        // max_profile_stacktrace_samples
        samples: 16_000,
        // max_profile_size_bytes is 4 MiB, but the rate limiter never passes more than its
        // ingestion_burst_size_mb of 2. That includes the scraper's own labels, which may take 90 KiB.
        bytes: 2_000_000,
        // max_profile_stacktrace_depth
        depth: 1000,
        // max_global_series_per_tenant
        series: 5000,
        // max_label_value_length
        label_bytes: 2048,
        // max_profile_symbol_value_length
        string_bytes: 65_535,
    };

    pub fn admit(&self, document: &Document) -> bool {
        if !self.may_admit(&document.samples) {
            return false;
        }
        let sets = label_sets(&document.samples);
        let mut values = sets.iter().copied().flatten().map(|label| document.string(label.text));
        sets.len() * document.sample_types.len() <= self.series
            && values.all(|value| value.len() <= self.label_bytes)
            && document.samples.iter().all(|sample| sample.locations.len() <= self.depth)
            && document.strings.iter().all(|text| text.len() <= self.string_bytes)
            && document.encoded_len() <= self.bytes
    }

    /// A quick test that rules out what is far too large.
    pub fn may_admit(&self, samples: &[Sample]) -> bool {
        self.most_of(samples) == samples.len()
    }

    /// No more of the first samples than this can fit, since a frame takes at least a byte.
    pub fn most_of(&self, samples: &[Sample]) -> usize {
        let mut frames = 0;
        let has_room = |sample: &&Sample| {
            frames += sample.locations.len();
            frames <= self.bytes
        };
        samples.iter().take(self.samples).take_while(has_room).count()
    }
}

pub fn label_sets(samples: &[Sample]) -> FxHashSet<&[Label]> {
    samples.iter().map(|sample| &sample.labels[..]).collect()
}

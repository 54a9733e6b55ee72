//! What a recording measures of time: its slices, `--waits` and `--latency`.

mod latency;
mod slices;
mod waits;

use crate::support::*;

fn numbers(text: &str) -> Vec<f64> {
    text.split_whitespace().map(|word| word.parse().unwrap()).collect()
}

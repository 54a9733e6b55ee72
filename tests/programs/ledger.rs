//! Sorts, formats, hashes and unwinds, in the same way on every run.

use std::collections::BTreeMap;
use std::hint::black_box;

trait Entry {
    fn amount(&self) -> u64;
}

impl Entry for u64 {
    fn amount(&self) -> u64 {
        *self % 1009
    }
}

impl Entry for String {
    fn amount(&self) -> u64 {
        self.bytes().map(u64::from).sum()
    }
}

fn main() {
    let mut entries: Vec<Box<dyn Entry>> = Vec::new();
    for number in 0..black_box(3000_u64) {
        match number % 3 {
            0 => entries.push(Box::new(format!("{:.2} {number:x}", number as f64 / 7.0))),
            _ => entries.push(Box::new(number * 7919)),
        }
    }
    entries.sort_by_key(|entry| entry.amount());
    let mut sums = BTreeMap::<u64, u64>::new();
    for entry in &entries {
        *sums.entry(entry.amount() % 97).or_default() += entry.amount();
    }
    let unwound = std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(black_box(1))));
    println!("{} {}", sums.values().sum::<u64>(), unwound.is_err());
}

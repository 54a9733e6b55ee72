//! gmon.out for one module, written so that GNU gprof shows true counts and seconds.
//!
//! gprof adds up repeated records in wider integers than the file has, so a count past 32 bits, or
//! a bin past 16, is split over several.

use std::collections::BTreeMap;

use crate::profile::{ElfAddr, Location, ModuleId, Profile};

const HISTOGRAM: u8 = 0;
const ARC: u8 = 1;
/// The only bin width that gprof attributes exactly.
const BIN: u64 = 2;
/// Bins this near each other share a record, since gprof walks all symbols for each record.
const JOINED_GAP: u64 = 4096;

pub fn encode(profile: &Profile, module: ModuleId) -> Vec<u8> {
    let mut file = b"gmon".to_vec();
    file.extend(1_u32.to_le_bytes());
    file.extend([0; 12]);
    write_histogram(&mut file, profile, module);
    write_arcs(&mut file, profile, module);
    file
}

/// Whether gprof drops this symbol, and charges its time and calls to the one before.
pub fn is_misread(symbol: &str) -> bool {
    let known = |part: &str| part == "clone" || part == "constprop" || part.parse::<u32>().is_ok();
    !symbol.split('.').skip(1).all(known)
}

/// A bin that straddles two functions goes to the later one, so a last byte moves back.
fn bin_of(profile: &Profile, location: &Location) -> u64 {
    let function = &profile[location.function];
    let ElfAddr(address) = location.address;
    let straddles =
        address % BIN == 0 && address.wrapping_sub(function.start.0) + 1 == function.size;
    let bin = address / BIN;
    if straddles && function.size > 1 { bin.saturating_sub(1) } else { bin }
}

fn write_histogram(file: &mut Vec<u8>, profile: &Profile, module: ModuleId) {
    let budgets = profile.budgets(None);
    let mut seconds = BTreeMap::<u64, f64>::new();
    for stack in profile.stacks.iter().filter(|stack| !stack.kind.overhead) {
        let location = &profile[profile[stack.leaf].location];
        if profile[location.function].module == module {
            let scale = budgets[profile.run_of(stack.thread).index()].seconds_per_ns();
            *seconds.entry(bin_of(profile, location)).or_default() +=
                stack.nanoseconds as f64 * scale;
        }
    }
    // With no histogram at all, gprof prints -nan.
    if seconds.is_empty() {
        seconds.insert(profile[module].anchor.0 / BIN, 0.0);
    }

    // gprof's own bins have 32 bits.
    let fullest = seconds.values().fold(1.0, |most: f64, &bin| most.max(bin));
    let frequency = profile.runs.iter().map(|run| run.frequency).max().unwrap_or(0);
    let rate = frequency.min((f64::from(u32::MAX - 1) / fullest) as u32).max(1);

    // Rounding the running total keeps every function within one tick of the truth.
    let (mut exact, mut written) = (0.0, 0);
    let ticks: Vec<(u64, u64)> = (seconds.into_iter())
        .map(|(bin, seconds)| {
            exact += seconds * f64::from(rate);
            let before = std::mem::replace(&mut written, exact.round() as u64);
            (bin, (written - before).min(u32::MAX.into()))
        })
        .collect();

    for range in ticks.chunk_by(|a, b| b.0 - a.0 <= JOINED_GAP / BIN) {
        let (first, end) = (range[0].0, range[range.len() - 1].0 + 1);
        let most = range.iter().map(|&(_, ticks)| ticks).max().unwrap_or(0);
        for done in (0..most.max(1)).step_by(u16::MAX.into()) {
            file.push(HISTOGRAM);
            file.extend((first * BIN).to_le_bytes());
            file.extend(end.wrapping_mul(BIN).to_le_bytes());
            file.extend(((end - first) as u32).to_le_bytes());
            file.extend(rate.to_le_bytes());
            file.extend(b"seconds\0\0\0\0\0\0\0\0s");
            let mut bins = vec![0_u16; (end - first) as usize];
            for &(bin, ticks) in range {
                let rest = ticks.saturating_sub(done);
                bins[(bin - first) as usize] = rest.try_into().unwrap_or(u16::MAX);
            }
            file.extend(bins.into_iter().flat_map(u16::to_le_bytes));
        }
    }
}

fn write_arcs(file: &mut Vec<u8>, profile: &Profile, module: ModuleId) {
    let anchor = profile[module].anchor;
    let inside = |id| {
        let location: &Location = &profile[id];
        (profile[location.function].module == module).then_some(location.address)
    };
    let mut arcs = BTreeMap::<(ElfAddr, ElfAddr), u64>::new();
    for arc in &profile.arcs {
        if let Some(callee) = inside(arc.callee) {
            // gprof would drop an arc from outside, and its count with it.
            *arcs.entry((inside(arc.caller).unwrap_or(anchor), callee)).or_default() += arc.count;
        }
    }
    // With no arc at all, gprof refuses to run.
    if arcs.is_empty() {
        arcs.insert((anchor, anchor), 0);
    }
    for ((caller, callee), count) in arcs {
        for done in (0..count.max(1)).step_by(u32::MAX as usize) {
            file.push(ARC);
            file.extend(caller.0.to_le_bytes());
            file.extend(callee.0.to_le_bytes());
            file.extend(u32::try_from(count - done).unwrap_or(u32::MAX).to_le_bytes());
        }
    }
}

//! Bencher's JSON, which it calls BMF: `{"BENCHMARK": {"MEASURE": {"value": NUMBER}}}`.
//!
//! The whole run is a benchmark, and so is each region.

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value, json};

use crate::analysis::{Selection, Totals, regions};
use crate::profile::{Profile, describe_failures};

/// The hexadecimal digits that cargo puts after the name of a test or a benchmark.
const CARGO_HASH: usize = 16;

/// The same for each build of the program, and in whatever folder.
fn program_name(profile: &Profile) -> &str {
    let path = profile.runs.first().and_then(|run| run.command.first());
    let name = path.and_then(|path| path.rsplit('/').next()).unwrap_or("program");
    match name.rsplit_once('-') {
        Some((stem, hash)) if hash.len() == CARGO_HASH && u64::from_str_radix(hash, 16).is_ok() => {
            stem
        }
        _ => name,
    }
}

fn benchmark(profile: &Profile, calls: Option<u64>, amounts: &[Option<u64>]) -> Value {
    let names = profile.measures.iter().map(|measure| measure.name.replace('_', "-"));
    let mut measures = Map::new();
    for (name, &amount) in names.zip(amounts).chain([("calls".into(), &calls)]) {
        measures.extend(amount.map(|amount| (name, json!({"value": amount}))));
    }
    measures.into()
}

/// The format has no room for a warning, and too low a count would pass for a gain, so that is an error.
/// `is_whole` is false for a profile that has been cut down to some regions, whose total is no benchmark.
pub fn encode(profile: &Profile, is_whole: bool) -> Result<Vec<u8>> {
    let selection = Selection::default();
    let totals = Totals::of(profile, &selection, false);
    if let Some(failure) = describe_failures(profile.runs.iter()) {
        bail!("a run that failed is no benchmark\n  {failure}");
    }
    for measure in totals.measures.iter().filter(|measure| measure.total.is_some()) {
        let noun = profile[measure.id].noun();
        ensure!(
            measure.is_exact,
            "the profile did not count all {noun}\n  `arcprof report` on it says why."
        );
    }
    let has_calls = totals.is_exact(profile);
    ensure!(
        has_calls || totals.main_measure().is_some(),
        "the profile has no exact counts, which this format needs\n  Record it with --instructions."
    );

    let (program, mut benchmarks) = (program_name(profile), Map::new());
    if is_whole {
        let amounts = Vec::from_iter(totals.measures.iter().map(|measure| measure.total));
        benchmarks.insert(
            program.into(),
            benchmark(profile, totals.calls.filter(|_| has_calls), &amounts),
        );
    }
    for region in regions::totals(profile, &selection, &totals) {
        let measures = benchmark(profile, region.calls.filter(|_| has_calls), &region.amounts);
        benchmarks.insert(format!("{program}/{}", region.name), measures);
    }
    Ok(format!("{:#}\n", Value::from(benchmarks)).into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::generate::counted_loop;

    #[test]
    fn the_run_and_each_region_are_benchmarks_whose_names_survive_a_rebuild() {
        let mut profile = counted_loop(10);
        profile.runs[0].command = vec!["target/release/deps/walk-0123456789abcdef".into()];
        let found: Value = serde_json::from_slice(&encode(&profile, true).unwrap()).unwrap();
        assert_eq!(found["walk"]["instructions"]["value"], 8 + 3 * 410);
        let region = json!({"instructions": {"value": 34}, "taken-branches": {"value": 9}, "calls": {"value": 2}});
        assert_eq!(found["walk/measured"], region);
    }

    #[test]
    fn counts_that_may_be_too_low_are_refused() {
        let [mut lossy, mut killed] = [10, 10].map(counted_loop);
        lossy.runs[0].amounts_missing = true;
        killed.runs[0].signal = Some(9);
        assert!(encode(&lossy, true).is_err() && encode(&killed, true).is_err());
    }
}

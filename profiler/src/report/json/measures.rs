//! The fields that are named after a profile's measures, and its regions.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::analysis::{Selection, Totals, regions};
use crate::profile::{FunctionId, INSTRUCTIONS, Profile};

pub type Fields = Map<String, Value>;

/// A field for each measure, from its index. That of instructions is there in any case, and null if the
/// profile does not declare them.
pub fn fields<T: Into<Value>>(
    profile: &Profile,
    prefix: &str,
    amount: impl Fn(usize) -> T,
) -> Fields {
    let mut fields = Fields::from_iter([(format!("{prefix}{INSTRUCTIONS}"), Value::Null)]);
    for (index, measure) in profile.measures.iter().enumerate() {
        fields.insert(format!("{prefix}{}", measure.name), amount(index).into());
    }
    fields
}

pub fn of_function(profile: &Profile, totals: &Totals, id: FunctionId) -> Fields {
    fields(profile, "self_", |index| totals.measures[index].of(profile, id))
}

/// Each measure's total, and whether that is exact.
pub fn of_whole(profile: &Profile, totals: &Totals) -> Fields {
    let mut fields = fields(profile, "", |index| totals.measures[index].total);
    fields.insert(format!("{INSTRUCTIONS}_exact"), false.into());
    for measure in &totals.measures {
        fields.insert(format!("{}_exact", profile[measure.id].name), measure.is_exact.into());
    }
    fields
}

#[derive(Serialize)]
pub struct MeasureRow<'a> {
    name: &'a str,
    unit: &'a str,
    uncounted_seconds: Option<f64>,
}

pub fn declared<'a>(profile: &'a Profile, totals: &Totals) -> Vec<MeasureRow<'a>> {
    let rows = totals.measures.iter().map(|measure| MeasureRow {
        name: &profile[measure.id].name,
        unit: &profile[measure.id].unit,
        uncounted_seconds: measure.total.map(|_| measure.uncounted_seconds),
    });
    rows.collect()
}

#[derive(Serialize)]
pub struct RegionRow {
    name: String,
    calls: Option<u64>,
    #[serde(flatten)]
    amounts: Fields,
}

pub fn region_rows(profile: &Profile, selection: &Selection, totals: &Totals) -> Vec<RegionRow> {
    let rows = regions::totals(profile, selection, totals).into_iter().map(|region| RegionRow {
        amounts: fields(profile, "", |index| region.amounts[index]),
        name: region.name,
        calls: region.calls,
    });
    rows.collect()
}

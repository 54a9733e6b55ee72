//! The calls and the durations of the named functions, as Prometheus's series.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::time::{Duration, Instant};

use crate::recording::{BUCKETS_NS, Owner, Tallies, Tally};

/// A function that is only counted has one series, and a timed one has 26. So there are at most 3,526.
const MOST_FUNCTIONS: usize = 1000;
const MOST_TIMED: usize = 100;
/// A series ends this long after its program has.
const LIFE: Duration = Duration::from_secs(3600);
const MOST_LABEL_BYTES: usize = 512;
/// Stands for the functions that found no room.
const OTHERS: &str = "[other]";

const CALLS: &str = "arcprof_function_calls_total";
const DURATION: &str = "arcprof_function_duration_seconds";

#[derive(Clone)]
struct Total {
    tally: Tally,
    /// When a process last had the function.
    seen: Instant,
}

#[derive(Clone, Default)]
pub struct Series {
    totals: BTreeMap<Owner, Total>,
    others: Tally,
}

/// Two names that differ only past the limit stay different.
fn shorten(name: &mut String) {
    if name.len() > MOST_LABEL_BYTES {
        let ending = format!("…{:08x}", crc32fast::hash(name.as_bytes()));
        name.truncate(name.floor_char_boundary(MOST_LABEL_BYTES - ending.len()));
        name.push_str(&ending);
    }
}

/// Every label that has a value, without the braces.
fn labels(Owner { function, module, program, unit, container }: &Owner) -> String {
    let all = [
        ("function", function),
        ("module", module),
        ("program", program),
        ("unit", unit),
        ("container", container),
    ];
    let mut labels = Vec::new();
    for (name, value) in all.into_iter().filter(|(_, value)| !value.is_empty()) {
        let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        labels.push(format!("{name}=\"{value}\""));
    }
    labels.join(",")
}

impl Series {
    pub fn add(&mut self, news: Tallies, now: Instant) {
        self.totals.retain(|_, total| now.saturating_duration_since(total.seen) < LIFE);
        let mut timed = self.totals.values().filter(|total| total.tally.is_timed).count();
        // Functions that have calls get the room first.
        let (called, idle): (Vec<_>, Vec<_>) =
            news.into_iter().partition(|(_, tally)| tally.calls > 0);
        for (mut owner, tally) in called.into_iter().chain(idle) {
            shorten(&mut owner.function);
            let known = self.totals.get(&owner);
            let is_newly_timed = tally.is_timed && known.is_none_or(|total| !total.tally.is_timed);
            if known.is_none() && self.totals.len() >= MOST_FUNCTIONS
                || is_newly_timed && timed >= MOST_TIMED
            {
                self.others.add(&tally);
                continue;
            }
            timed += usize::from(is_newly_timed);
            let total =
                self.totals.entry(owner).or_insert(Total { tally: Tally::default(), seen: now });
            total.tally.add(&tally);
            total.seen = now;
        }
    }
}

fn write_histogram(out: &mut Formatter, labels: &str, tally: &Tally) -> fmt::Result {
    let mut calls = 0_u64;
    for (index, &more) in tally.buckets.iter().enumerate() {
        calls = calls.saturating_add(more);
        let end = BUCKETS_NS.get(index).map_or("+Inf".into(), |&ns| (ns as f64 / 1e9).to_string());
        writeln!(out, "{DURATION}_bucket{{{labels},le=\"{end}\"}} {calls}")?;
    }
    writeln!(out, "{DURATION}_sum{{{labels}}} {}", tally.timed_ns as f64 / 1e9)?;
    writeln!(out, "{DURATION}_count{{{labels}}} {calls}")
}

/// In Prometheus's text format.
impl Display for Series {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let mut rows =
            Vec::from_iter(self.totals.iter().map(|(owner, total)| (labels(owner), &total.tally)));
        if self.others != Tally::default() {
            rows.push((
                labels(&Owner { function: OTHERS.into(), ..Owner::default() }),
                &self.others,
            ));
        }
        if !rows.is_empty() {
            writeln!(out, "# HELP {CALLS} Calls of a function that count or latency names.")?;
            writeln!(out, "# TYPE {CALLS} counter")?;
        }
        for (labels, tally) in &rows {
            writeln!(out, "{CALLS}{{{labels}}} {}", tally.calls)?;
        }
        rows.retain(|(_, tally)| tally.is_timed);
        if !rows.is_empty() {
            writeln!(
                out,
                "# HELP {DURATION} Wall time of the calls of a function that latency names."
            )?;
            writeln!(out, "# TYPE {DURATION} histogram")?;
        }
        rows.iter().try_for_each(|(labels, tally)| write_histogram(out, labels, tally))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn news(names: impl IntoIterator<Item = String>, is_timed: bool) -> Tallies {
        let mut tally = Tally { calls: 2, is_timed, ..Tally::default() };
        tally.buckets[1] = 2 * u64::from(is_timed);
        names.into_iter().map(|function| (Owner { function, ..Owner::default() }, tally)).collect()
    }

    fn values(series: &Series, start: &str) -> Vec<f64> {
        let text = series.to_string();
        let lines = text.lines().filter(|line| line.starts_with(start));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
    }

    #[test]
    fn past_the_bound_calls_go_to_one_series_until_old_ones_have_ended() {
        let (mut series, now) = (Series::default(), Instant::now());
        series.add(news((0..500).map(|number| format!("timed{number}")), true), now);
        series.add(news((0..5000).map(|number| format!("counted{number}")), false), now);
        assert_eq!(values(&series, "arcprof").len(), 3526);
        assert_eq!(values(&series, CALLS).iter().sum::<f64>(), 11_000.0);
        assert_eq!(values(&series, &format!("{DURATION}_count")).iter().sum::<f64>(), 1000.0);

        series.add(news(["late".into()], false), now + LIFE);
        assert_eq!(values(&series, CALLS), [2.0, 9000.0]);
    }

    #[test]
    fn a_name_stays_inside_its_label() {
        let mut series = Series::default();
        let long = |ending| format!("{}{ending}", "é".repeat(1000));
        series.add(news(["a\"} 1\nb\\".into(), long(1), long(2)], false), Instant::now());
        let text = series.to_string();
        assert!(text.contains(r#"{function="a\"} 1\nb\\"} 2"#), "{text}");
        assert_eq!(values(&series, CALLS), [2.0; 3]);
        assert!(text.lines().all(|line| line.len() < MOST_LABEL_BYTES + 50));
    }
}

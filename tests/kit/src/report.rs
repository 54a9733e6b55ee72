//! Recording, and reading arcprof's JSON report.

use serde_json::Value;

use crate::Folder;

/// The output of `arcprof report --format json`.
pub struct Report {
    /// All of it.
    pub json: Value,
    /// What the program printed, if this came from [`Folder::record`].
    pub out: String,
}

/// Records again, a few times at most, if samples have missed a fifth of the time and the report says so. A thread that
/// shares its CPU can run mostly between the ticks. A sampler that is at fault misses as much each time.
pub fn undisturbed(record: impl Fn() -> Report) -> Report {
    const MORE_TRIES: usize = 4;
    for _ in 0..MORE_TRIES {
        let report = record();
        if report.number("unsampled_seconds") <= report.number("cpu_seconds") / 5.0 {
            return report;
        }
    }
    record()
}

impl Folder {
    /// Runs `arcprof record -o run.arcprof ARGUMENTS`, which must succeed.
    #[track_caller]
    pub fn record(&self, arguments: &str) -> Report {
        let ran = self.run(&format!("arcprof record -o run.arcprof {arguments}"));
        Report { out: ran.out, ..self.report("run.arcprof") }
    }

    /// Reads profiles, and checks that their seconds add up.
    #[track_caller]
    pub fn report(&self, arguments: &str) -> Report {
        let text = self.run(&format!("arcprof report --format json {arguments}")).out;
        let report = Report { json: serde_json::from_str(&text).unwrap(), out: String::new() };
        let own: f64 =
            report.rows("functions").filter_map(|row| row["self_seconds"].as_f64()).sum();
        let others = ["overhead_seconds", "unsampled_seconds", "hidden_seconds"];
        let parts = own + others.map(|field| report.number(field)).iter().sum::<f64>();
        assert!((parts - report.number("cpu_seconds")).abs() < 1e-6, "the seconds do not add up");
        report
    }
}

impl Report {
    /// The calls of each part, in a report that is split.
    pub fn calls_by_part(&self) -> Vec<u64> {
        self.rows("parts").map(|part| part["calls"].as_u64().unwrap()).collect()
    }

    /// The entries of one of its lists.
    pub fn rows(&self, list: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.json[list].as_array().unwrap().iter()
    }

    /// One of its figures.
    pub fn number(&self, field: &str) -> f64 {
        self.json[field].as_f64().unwrap()
    }

    /// Its notes, as one text.
    pub fn notes(&self) -> String {
        self.rows("notes").filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
    }

    /// The row of a function, or null.
    pub fn function(&self, name: &str) -> &Value {
        self.rows("functions").find(|row| row["name"] == name).unwrap_or(&Value::Null)
    }

    /// The row of an arc, or null.
    pub fn arc(&self, caller: &str, callee: &str) -> &Value {
        let has_these_ends = |row: &&Value| row["caller"] == caller && row["callee"] == callee;
        self.rows("arcs").find(has_these_ends).unwrap_or(&Value::Null)
    }

    /// What helps to explain a figure that is wrong.
    fn circumstances(&self) -> String {
        format!("{} {}", self.json["runs"], self.notes())
    }

    /// The calls of all functions of this name. `None` if none of them has a row with a count.
    pub fn calls_if_counted(&self, name: &str) -> Option<u64> {
        let rows = self.rows("functions").filter(|row| row["name"] == name);
        rows.filter_map(|row| row["calls"].as_u64()).reduce(|sum, calls| sum + calls)
    }

    /// The calls of all functions of this name, of which one must have a row with a count.
    #[track_caller]
    pub fn calls(&self, name: &str) -> u64 {
        self.expect_present(name);
        let Some(calls) = self.calls_if_counted(name) else {
            panic!("the calls of {name} were not counted: {}", self.circumstances())
        };
        calls
    }

    /// One of the times of a function, which must have a row.
    #[track_caller]
    pub fn seconds(&self, name: &str, field: &str) -> f64 {
        self.expect_present(name);
        self.function(name)[field].as_f64().expect("a function has no such time")
    }

    #[track_caller]
    fn expect_present(&self, name: &str) {
        let is_present = !self.function(name).is_null();
        assert!(is_present, "{name} is not in the report: {}", self.circumstances());
    }

    /// Asserts that these functions have no row, so that they were neither called nor sampled.
    #[track_caller]
    pub fn expect_absent(&self, names: &[&str]) -> &Self {
        for name in names {
            let row = self.function(name);
            assert!(row.is_null(), "{name} is in the report: {row} {}", self.circumstances());
        }
        self
    }

    /// Asserts these counts, and that the report calls its counts exact. Each function must have a
    /// row, so one that never ran is for [`Report::expect_absent`].
    #[track_caller]
    pub fn expect_calls(&self, expected: &[(&str, u64)]) -> &Self {
        let mut found = Vec::new();
        for &(name, _) in expected {
            found.push((name, self.calls(name)));
        }
        assert_eq!(found, expected, "{}", self.circumstances());
        assert_eq!(self.json["calls_exact"], true, "{}", self.circumstances());
        self
    }

    /// Asserts the time under each function, within what sampling a busy machine allows. In an
    /// emulator, the samples themselves take much of that time, so only its rough size is known.
    #[track_caller]
    pub fn expect_seconds(&self, expected: &[(&str, f64)]) -> &Self {
        let share = if crate::is_emulated() { 0.7 } else { 0.15 };
        // A thread that shares its CPU can run mostly between the ticks, where timers don't see it.
        let is_by_timers = self.json["runs"][0]["sampler"] == "timer";
        let unseen = if is_by_timers { self.number("unsampled_seconds") } else { 0.0 };
        for &(name, truth) in expected {
            let (found, margin) = (self.seconds(name, "total_seconds"), 0.03 + share * truth);
            let least = truth - margin - unseen.clamp(0.0, truth / 4.0);
            let is_near = (least..=truth + margin).contains(&found);
            let (unsampled, runs) = (&self.json["unsampled_seconds"], &self.json["runs"]);
            assert!(
                is_near,
                "{found} s under {name}, not {truth}; {unsampled} s unsampled: {runs}"
            );
        }
        self
    }
}

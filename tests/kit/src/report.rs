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
        let is_it = |row: &&Value| row["caller"] == caller && row["callee"] == callee;
        self.rows("arcs").find(is_it).unwrap_or(&Value::Null)
    }

    /// The calls of all functions of this name.
    pub fn calls(&self, name: &str) -> u64 {
        let rows = self.rows("functions").filter(|row| row["name"] == name);
        rows.filter_map(|row| row["calls"].as_u64()).sum()
    }

    /// One of a function's times, which is 0 if it has no row.
    pub fn seconds(&self, name: &str, field: &str) -> f64 {
        self.function(name)[field].as_f64().unwrap_or(0.0)
    }

    /// Asserts these counts, and that the report calls its counts exact.
    #[track_caller]
    pub fn expect_calls(&self, expected: &[(&str, u64)]) -> &Self {
        let found: Vec<_> = expected.iter().map(|&(name, _)| (name, self.calls(name))).collect();
        assert_eq!(found, expected, "{} {}", self.json["runs"], self.notes());
        assert_eq!(self.json["calls_exact"], true, "{} {}", self.json["runs"], self.notes());
        self
    }

    /// Asserts the time under each function, within what sampling a busy machine allows. In an
    /// emulator, the samples themselves take much of that time, so only its rough size is known.
    #[track_caller]
    pub fn expect_seconds(&self, expected: &[(&str, f64)]) -> &Self {
        let share = if std::env::var_os("ARCPROF_EMULATED").is_some() { 0.7 } else { 0.15 };
        for &(name, truth) in expected {
            let found = self.seconds(name, "total_seconds");
            let is_near = (found - truth).abs() <= 0.03 + share * truth;
            assert!(is_near, "{found} s under {name}, not {truth}: {}", self.json["runs"]);
        }
        self
    }
}

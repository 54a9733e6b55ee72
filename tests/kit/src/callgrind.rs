//! callgrind's count of each function's instructions, to hold arcprof's against.

use std::collections::BTreeMap;

use crate::{Folder, Report};

/// How two counts of one program's functions compare.
#[derive(Debug, Default)]
pub struct Agreement {
    /// How many functions have the same count.
    pub equal: usize,
    /// The symbol of each that has not, with arcprof's count and callgrind's.
    pub different: Vec<(String, u64, u64)>,
    /// Those that only callgrind has counted.
    pub uncounted: Vec<String>,
}

impl Folder {
    /// Runs a command under callgrind. Returns the instructions of each function in the file of this name.
    pub fn instructions_by_callgrind(&self, file: &str, command: &str) -> BTreeMap<String, u64> {
        let options =
            "--separate-recs=1 --skip-plt=no --demangle=no --compress-strings=no --compress-pos=no";
        // Valgrind ends a program that glibc's timer interrupts after its profiler has stopped.
        self.attempt(&format!(
            "trap '' PROF; valgrind --tool=callgrind {options} --callgrind-out-file=truth {command}"
        ));
        let (mut function, mut is_own, mut is_call) = ("", false, false);
        let text = std::fs::read_to_string(self.path("truth")).unwrap();
        let mut counts = BTreeMap::new();
        for line in text.lines() {
            let cost = line.split_once(' ').filter(|(place, _)| place.parse::<u32>().is_ok());
            if let Some((_, cost)) = cost.filter(|_| is_own && !is_call) {
                *counts.entry(function.to_owned()).or_default() += cost.parse::<u64>().unwrap();
            }
            is_call = line.starts_with("calls=");
            match line.split_once('=') {
                Some(("ob", path)) => is_own = path.ends_with(&format!("/{file}")),
                Some(("fn", name)) => function = name,
                _ => {}
            }
        }
        counts
    }

    /// The functions of a program that have a repeated string instruction. callgrind counts each of its turns.
    pub fn functions_with_rep(&self, program: &str) -> Vec<String> {
        let search = r#"/>:$/ { name = substr($2, 2, length($2) - 3) } /\trep[nz]* (movs|stos|cmps|scas)/ { print name }"#;
        let names =
            self.run(&format!("objdump -d --no-show-raw-insn {program} | awk '{search}'")).out;
        names.lines().map(String::from).collect()
    }
}

impl Report {
    /// Holds the instructions of one file's functions against these.
    pub fn compare_instructions(&self, file: &str, truth: &BTreeMap<String, u64>) -> Agreement {
        let mut ours = BTreeMap::<&str, u64>::new();
        let is_own = |path: &str| path.rsplit('/').next() == Some(file);
        for row in self.rows("functions").filter(|row| row["module"].as_str().is_some_and(is_own)) {
            let Some(count) = row["self_instructions"].as_u64() else { continue };
            let aliases = row["aliases"].as_array().into_iter().flatten();
            for symbol in aliases.chain([&row["symbol"]]).filter_map(|name| name.as_str()) {
                *ours.entry(symbol).or_default() += count;
            }
        }
        let mut agreement = Agreement::default();
        for (symbol, &theirs) in truth {
            match ours.get(&**symbol) {
                Some(&count) if count == theirs => agreement.equal += 1,
                Some(&count) => agreement.different.push((symbol.clone(), count, theirs)),
                None => agreement.uncounted.push(symbol.clone()),
            }
        }
        agreement
    }

    /// The instructions of a function, in a report that calls them exact.
    #[track_caller]
    pub fn instructions(&self, name: &str) -> u64 {
        assert_eq!(self.json["instructions_exact"], true, "{}", self.notes());
        let count = self.function(name)["self_instructions"].as_u64();
        count.unwrap_or_else(|| panic!("{name} has no instructions: {}", self.notes()))
    }
}

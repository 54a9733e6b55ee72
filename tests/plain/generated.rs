//! Stubs, timers and copies in generated programs, held against the program alone and against callgrind.
//!
//! `ARCPROF_SEEDS=100..200` tries other programs.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::*;

const COMPILERS: [&str; 2] = ["gcc", "clang-19"];
const LINKERS: [&str; 4] = ["bfd", "lld", "mold", "gold"];
const FLAGS: [&str; 11] = [
    "-O2",
    "-Os -mcmodel=large",
    "-O1 -fno-pie -no-pie",
    "-O2 -pg",
    "-O3 -fcf-protection=full -fno-plt",
    "-O0",
    "-Oz -fno-asynchronous-unwind-tables",
    "-O2 -fPIC -ffunction-sections -Wl,--gc-sections",
    "-Os -pg -mfentry -fno-pie -no-pie",
    "-O2 -falign-functions=1 -fno-omit-frame-pointer",
    "-O2 -static",
];

/// Knuth's linear congruential generator.
struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) % limit
    }
}

/// csmith makes no `switch`. These have holes, cases that fall through, and tail calls, and run before `main`.
fn switches(dice: &mut Dice) -> String {
    let mut text =
        String::from("unsigned pick_0(unsigned kind, unsigned x) { return x + kind; }\n");
    let mut calls = String::new();
    for function in 1..8 {
        writeln!(text, "unsigned pick_{function}(unsigned kind, unsigned x) {{ switch (kind) {{")
            .unwrap();
        for case in 0..6 + dice.below(20) {
            let number = dice.below(100);
            let body = match dice.below(8) {
                0 => continue,
                1 => "return x;".into(),
                2 => format!("return pick_0({number}, x);"),
                3 => format!("x = pick_0(x, {number}); break;"),
                4 => format!("x *= {number};"),
                5 => format!("x ^= {number};"),
                6 => "x = ~x;".into(),
                _ => "x *= x;".into(),
            };
            writeln!(text, "case {case}: {body}").unwrap();
            writeln!(calls, "kind = {case}, x += pick_{function}(kind, x);").unwrap();
        }
        let rest =
            if dice.below(2) == 0 { "break; default: __builtin_unreachable();" } else { ";" };
        writeln!(text, "{rest} }} return x; }}").unwrap();
    }
    let start = "__attribute__((constructor)) void pick_all(void) { volatile unsigned kind, x = 1;";
    format!("{text}{start}\n{calls}printf(\"%u\\n\", x); }}\n")
}

fn is_generated(name: &str) -> bool {
    ["func_", "safe_", "pick_"].iter().any(|start| name.starts_with(start))
}

/// By function, for those that were generated. callgrind must have run.
fn calls_by_callgrind(folder: &Folder) -> BTreeMap<String, u64> {
    let (mut callee, mut calls) = ("", BTreeMap::new());
    let truth = std::fs::read_to_string(folder.path("truth")).unwrap();
    for line in truth.lines() {
        match line.split_once('=') {
            Some(("cfn", name)) => callee = name,
            Some(("calls", numbers)) => {
                let count: u64 = numbers.split(' ').next().unwrap().parse().unwrap();
                *calls.entry(callee.to_owned()).or_default() += count;
            }
            _ => {}
        }
    }
    calls.retain(|name, _| is_generated(name) && !name.contains(".cold"));
    calls
}

#[derive(Debug, Default)]
struct Tally {
    called: u64,
    counted: u64,
    timed: u64,
    partly_timed: u64,
    copied: usize,
    not_copied: usize,
}

fn compare(seed: u64, tally: &mut Tally) {
    let (folder, choice) = (folder(), seed as usize);
    let (compiler, flags) = (COMPILERS[choice % 2], FLAGS[choice % FLAGS.len()]);
    let build = format!("{compiler} {flags} -fuse-ld={}", LINKERS[choice / 2 % LINKERS.len()]);
    let source = folder.run(&format!("csmith --seed {seed} --max-funcs 8 --max-block-depth 3")).out;
    folder.write("program.c", source + &switches(&mut Dice(seed)));
    folder.run(&format!("{build} -w -fno-inline -I/usr/include/csmith program.c -o program"));
    // Some of csmith's programs never end.
    let alone = folder.attempt("prlimit --cpu=1 ./program");
    if alone.status != 0 {
        return;
    }
    let mut instructions = folder.instructions_by_callgrind("program", "./program");
    let with_rep = folder.functions_with_rep("program");
    instructions.retain(|name, _| is_generated(name) && !with_rep.contains(name));
    let truth = calls_by_callgrind(&folder);
    let timing = "--count-in program --latency '{func,pick}_*'";
    for options in ["--count-all", timing, "--count-in program --instructions"] {
        let report = folder.record(&format!("{options} prlimit --cpu=20 ./program"));
        let case = format!("seed {seed}, {build}, {options}");
        assert_eq!(
            (&report.out, &report.json["calls_exact"]),
            (&alone.out, &true.into()),
            "{case}"
        );
        if options.ends_with("--instructions") {
            let agreement = report.compare_instructions("program", &instructions);
            assert!(agreement.different.is_empty(), "{agreement:?}, {case}");
            // Only the dense tables of `switches` may have no copy.
            let is_switch = |name: &String| name.starts_with("pick_");
            assert!(agreement.uncounted.iter().all(is_switch), "{agreement:?}, {case}");
            tally.copied += agreement.equal;
            tally.not_copied += agreement.uncounted.len();
        }
        for (name, &calls) in &truth {
            tally.called += 1;
            let Some(counted) = report.calls_if_counted(name) else { continue };
            assert_eq!(counted, calls, "{name}, {case}");
            tally.counted += 1;
            if let Some(timed) = report.function(name)["latency"]["calls"].as_u64() {
                assert!(timed <= calls, "{name}, {case}");
                tally.timed += 1;
                tally.partly_timed += u64::from(timed < calls);
            }
        }
    }
}

#[test]
fn generated_programs_run_as_they_do_alone_and_have_the_calls_that_callgrind_sees() {
    let seeds = std::env::var("ARCPROF_SEEDS").unwrap_or("1..23".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let mut tally = Tally::default();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        compare(seed, &mut tally);
    }
    assert!(tally.counted * 100 > tally.called * 90, "{tally:?}");
    assert!(tally.not_copied * 5 < tally.copied, "{tally:?}");
    assert!(tally.partly_timed * 4 < tally.timed, "{tally:?}");
}

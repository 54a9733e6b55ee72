//! Reports, annotated source and merges.

use super::*;

#[test]
fn a_line_has_the_count_that_its_loop_gives_it() {
    let folder = with_sieve("-O0");
    let executions = |options: &str, words: &str| {
        let shown = json(&folder, &format!("annotate {options} scan old"));
        let number = line_with(&folder, "src/sieve.c", words);
        let mut lines = shown["functions"][0]["lines"].as_array().unwrap().iter();
        lines.find(|line| line["line"] == number).map(|line| line["executions"].as_u64().unwrap())
    };
    assert_eq!(executions("", "TURNS times"), Some(4400));
    assert_eq!(executions("", "TURNS / 4 times"), Some(1100));
    assert_eq!(executions("--region bench_scan", "TURNS / 4 times"), Some(1000));
    assert_eq!(executions("", "never").unwrap_or(0), 0);
}

#[test]
fn the_assembly_has_objdumps_instructions_with_or_without_counts() {
    let folder = with_sieve("-O2");
    folder.run("arcprof record --count-in sieve -o timed ./sieve 4000");
    let listing = folder.run("objdump -d --no-show-raw-insn --disassemble=scan sieve").out;
    let address = |line: &str| u64::from_str_radix(line.split_once(":\t")?.0.trim(), 16).ok();
    for file in ["old", "timed"] {
        let shown = json(&folder, &format!("annotate --asm scan {file}"));
        let rows = shown["functions"][0]["assembly"].as_array().unwrap();
        assert!(
            rows.iter()
                .map(|row| row["address"].as_u64().unwrap())
                .eq(listing.lines().filter_map(address))
        );
        let call =
            rows.iter().find(|row| row["text"].as_str().unwrap().contains("<rare>")).unwrap();
        assert_eq!(call["executions"].as_u64(), (file == "old").then_some(1100));
    }
    folder.run("mv sieve moved && gcc -g -O1 src/sieve.c -o sieve");
    assert_says(&folder.attempt("arcprof annotate --asm scan old").err, "has been rebuilt");
    assert_says(&folder.run("arcprof annotate --asm --exe moved scan old").out, "<rare>");
}

#[test]
fn a_merge_adds_up_counts_and_keeps_regions_apart() {
    let folder = with_sieve("-O2");
    record(&folder, "new", "./sieve 8000");
    folder.run("arcprof merge -o sum old new && arcprof merge --region bench_scan -o part sum");
    let [old, new, sum] = ["old", "new", "sum"].map(|file| folder.report(file));
    assert_eq!(executed(&sum, "scan"), executed(&old, "scan") + executed(&new, "scan"));
    assert_eq!(sum.json["instructions_exact"], true);
    for part in ["--region bench_scan sum", "part"] {
        folder.report(part).expect_calls(&[("rare", 3000), ("scan", 2)]).expect_absent(&["pick"]);
    }
}

#[test]
fn every_view_takes_instructions_for_its_metric() {
    let folder = with_sieve("-O2");
    for format in ["text", "tree", "dot", "flamegraph"] {
        let text =
            folder.run(&format!("arcprof report --metric instructions --format {format} old")).out;
        assert!(text.contains("pick") && text.contains("bench_other"), "{text}");
    }
    assert_eq!(folder.report("--metric instructions old").json["functions"][0]["name"], "pick");
    let window = folder.report("--from 0s old");
    assert!(window.json["instructions"].is_null());
    assert_says(&window.notes(), "not kept by time");
}

/// The sample is of `sieve 4000`, as `with_sieve` records it.
#[test]
fn a_profile_with_measures_opens_whole() {
    let folder = folder();
    let report = folder.report("--region bench_scan src/../samples/version-1-measures.arcprof");
    report.expect_calls(&[("rare", 1000), ("scan", 1)]);
    // A load, an addition, a store and a return.
    assert_eq!(executed(&report, "rare"), 4 * 1000);
    let older = folder.report("src/../samples/version-1.arcprof");
    assert!(older.json["instructions"].is_null() && older.json["instructions_exact"] == false);
}

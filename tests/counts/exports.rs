//! Each format, by its own reader.

use super::*;

#[test]
fn callgrind_annotate_has_the_counts_of_callgrinds_own_run() {
    let folder = with_sieve("-O2");
    folder.run("arcprof export --format callgrind --metric instructions -o ours old");
    folder.run("valgrind -q --tool=callgrind --callgrind-out-file=theirs ./sieve 4000");
    let [ours, theirs] = ["ours", "theirs"].map(|file| {
        let ran = folder
            .run(&format!("callgrind_annotate --threshold=100 --show-percs=no --show=Ir {file}"));
        assert_eq!(ran.err, "");
        ran.out
    });
    for words in ["sieve.c:scan ", "sieve.c:pick ", "sieve.c:rare ", "/* TURNS times */"] {
        let [ours, theirs] = [&ours, &theirs].map(|text| {
            let line =
                text.lines().find(|line| line.contains(words)).unwrap_or_else(|| panic!("{text}"));
            line.split_whitespace().next()
        });
        assert_eq!(ours, theirs, "{words}");
    }
}

#[test]
fn gprof_shows_how_often_each_line_ran() {
    let folder = with_sieve("-O0");
    for gprof in
        ["gprof -b -l -A -x sieve", "arcprof gprof -l -A -x sieve", "arcprof gprof -l -A -x old"]
    {
        let text = folder.run(gprof).out;
        assert_says(&text, "4400 -> sink += turn;");
        assert_says(&text, "1100 -> rare();");
        assert_says(&text, "##### -> abort();");
    }
    let inside = folder.run("arcprof gprof -l -A --region bench_scan old").out;
    assert_says(&inside, "1000 -> rare();");
    assert_eq!(folder.run("arcprof gprof -l -C sieve").out, folder.run("gprof -l -C sieve").out);
}

#[test]
fn bolt_takes_every_branch_and_its_program_still_works() {
    let folder = with_sieve("-O2 -Wl,--emit-relocs");
    folder.run("arcprof export --format bolt -o data old");
    // The `switch` has five cases in its table, and each has an eighth of the calls.
    let cases = "awk '$2 == \"pick/1\" && $5 == $2 && $8 == 100000' data | wc -l";
    assert_eq!(folder.run(cases).out.trim(), "5");
    let ran = folder.run(
        "llvm-bolt-16 sieve -o faster -data data -reorder-blocks=ext-tsp -print-profile-stats",
    );
    let log = ran.out + &ran.err;
    assert!(log.contains("have non-empty execution profile") && !log.contains("stale"), "{log}");
    assert_says(&log, "reordering modified layout");
    assert_eq!(folder.attempt("./faster 4000 7").status, 7);

    folder.run("arcprof record -o timed ./sieve 4");
    assert_says(
        &folder.attempt("arcprof export --format bolt timed").err,
        "Record it with --instructions",
    );
}

#[test]
fn bencher_gets_the_run_and_each_region() {
    let folder = with_sieve("-O2");
    let benchmarks: Value = folder.run("arcprof export --format bencher old").out.parse().unwrap();
    assert_eq!(
        benchmarks["sieve"]["instructions"]["value"],
        folder.report("old").json["instructions"]
    );
    assert_eq!(benchmarks["sieve/bench_scan"]["calls"]["value"], 2 + 1000);
    assert_eq!(benchmarks["sieve/bench_other"]["calls"]["value"], 1 + 800_000);
}

//! The manual's recipes for CI, run as they are written.

use arcprof_testkit::Ran;

use super::*;

const CRATE: &str = r#"
#[inline(never)]
fn bench_checksum(bytes: &[u8]) -> u64 {
    let mut sum = 0_u64;
    for turn in 0..std::hint::black_box(100_000) {
        sum = sum.rotate_left(5) ^ u64::from(bytes[turn % bytes.len()]); // the loop
    }
    sum
}

fn main() {
    let bytes = Vec::from_iter((0..=255).cycle().take(1000));
    println!("{}", bench_checksum(std::hint::black_box(&bytes)));
}
"#;

/// The manual's block of code that has these words.
fn block(words: &str) -> String {
    let manual =
        std::fs::read_to_string(arcprof_testkit::root().join("docs/instructions.md")).unwrap();
    let block = manual.split("```").skip(1).step_by(2).find(|block| block.contains(words)).unwrap();
    block.split_once('\n').unwrap().1.into()
}

/// Commits the folder `project`, with the script that has these lines to build its benchmark.
fn commit(folder: &Folder, build: &str) {
    let script = block("git worktree add");
    let example = script.lines().find(|line| line.starts_with("build()")).unwrap();
    folder.write("project/instructions.sh", script.replace(example, build.trim()));
    folder.run("cd project && git init -q && git add .");
    for message in ["base", "change"] {
        folder.run(&format!(
            "git -C project -c user.name=a -c user.email=a@b commit -q --allow-empty -m {message}"
        ));
    }
}

/// Runs the job's last step on the project as it is now, against its commit.
fn job(folder: &Folder) -> Ran {
    let workflow = block("GITHUB_STEP_SUMMARY");
    let step = workflow.lines().filter_map(|line| line.split_once("run: ")).next_back().unwrap().1;
    folder.attempt(&format!(
        "export GITHUB_STEP_SUMMARY=$PWD/summary TMPDIR=$PWD && unset CARGO_TARGET_DIR && : > summary && cd project && {step}"
    ))
}

#[test]
fn the_recipe_for_make_fails_only_for_a_longer_loop() {
    let folder = folder();
    folder.run("mkdir project && cp src/known.h project && sed 's/strtol(argv.1., NULL, 10)/100000/' src/sieve.c > project/bench.c");
    folder.write("project/Makefile", "CFLAGS = -O2 -g\nbench: bench.c\n");
    let script = block("git worktree add");
    commit(&folder, script.lines().find(|line| line.starts_with("build()")).unwrap());
    let ran = job(&folder);
    assert_eq!(ran.status, 0, "{}", ran.err);
    assert_says(&folder.run("cat summary").out, "**Check:** passed");

    folder.run("sed -i 's/(100000)/(102000)/' project/bench.c");
    let ran = job(&folder);
    assert_eq!(ran.status, 3, "{}", ran.err);
    assert_says(&ran.err, "in the region bench_scan");
}

/// `ARCPROF_REPEATS` says how often the unchanged crate is checked.
#[test]
fn the_recipe_for_cargo_fails_only_for_a_loop_that_is_2_percent_longer() {
    let folder = folder();
    folder.run("mkdir -p project/src project/examples && : > project/src/lib.rs");
    folder.write("project/Cargo.toml", "[package]\nname = \"sums\"\nedition = \"2021\"\n");
    folder.write("project/examples/bench.rs", CRATE);
    commit(&folder, &block("cargo build"));
    for _ in 0..std::env::var("ARCPROF_REPEATS").map_or(1, |repeats| repeats.parse().unwrap()) {
        let ran = job(&folder);
        assert_eq!(ran.status, 0, "{}", ran.err);
    }

    folder.write("project/examples/bench.rs", CRATE.replace("100_000", "102_000"));
    let ran = job(&folder);
    assert_eq!(ran.status, 3, "{}", ran.err);
    assert_says(&ran.err, "in the region bench::bench_checksum");
    assert_says(
        &ran.err,
        &format!("bench.rs:{}:", line_with(&folder, "project/examples/bench.rs", "the loop")),
    );
}

//! The time and memory that reports and merges take as their input grows.

use anyhow::{Result, ensure};
use arcprof_testkit::Folder;
use xshell::Shell;

use super::median;
use crate::system;

const CHROMIUM: &str = "chromium --headless --disable-gpu --disable-quic --no-first-run \
    --disable-background-networking --disable-component-update --disable-sync \
    --user-data-dir=chromium --window-size=1440,900 --screenshot=shot.png";
const COUNT_READERS: [&str; 6] = [
    "report --metric instructions",
    "annotate --asm main",
    "diff --fail-on-instructions 1",
    "export --format callgrind",
    "export --format gmon",
    "export --format bolt",
];
/// Each is a recording of its own, and they are taken in turn to make up a merge's files.
const RECORDINGS: usize = 100;

fn reports(folder: &Folder, rounds: u32) {
    for functions in [7_000, 70_000] {
        folder.build_many(functions, 1);
        folder.run(&format!("arcprof record --no-gmon -o {functions} ./many"));
        folder.run(&format!(
            "mv many many.{functions} &&
             arcprof record --no-gmon --instructions --region visit -o counted.{functions} ./many.{functions}"
        ));
    }
    println!("\n| command | 7,000 functions | 70,000 | ratio |\n|---|--:|--:|--:|");
    let row = |name: &str, [small, large]: [f64; 2]| {
        println!("| {name} | {small:.2} s | {large:.2} s | {:.1} |", large / small);
    };
    for view in ["report", "report --all", "report --format json", "report --format html", "diff"] {
        let command = |size| {
            let files = if view == "diff" { format!("{size} {size}") } else { format!("{size}") };
            format!("arcprof {view} {files} > /dev/null")
        };
        row(&format!("`{view}`"), median(folder, rounds, [7_000, 70_000].map(command)));
    }
    for view in COUNT_READERS {
        let command = |size| {
            let files =
                format!(" counted.{size}").repeat(if view.starts_with("diff") { 2 } else { 1 });
            format!("arcprof {view}{files} > /dev/null")
        };
        row(
            &format!("`{view}`, with instructions"),
            median(folder, rounds, [7_000, 70_000].map(command)),
        );
    }

    folder.run(
        "arcprof report -o 7000.html 7000 && arcprof report -o 70000.html 70000 && : > 0.html",
    );
    let sandbox = if system::is_root() { "--no-sandbox" } else { "" };
    let show = |size| format!("{CHROMIUM} {sandbox} {size}.html");
    let [empty, small, large] = median(folder, rounds, [0, 7_000, 70_000].map(show));
    row(&format!("Chromium, which takes {empty:.2} s for an empty page"), [small, large]);
}

fn splits(folder: &Folder, rounds: u32) {
    folder.build("churn", "");
    for count in [2_000, 20_000] {
        folder.run(&format!("arcprof record --no-gmon -o forks.{count} ./churn forks {count}"));
    }
    let command = |count| format!("arcprof report --split process forks.{count} > /dev/null");
    let [few, many] = median(folder, rounds, [2_000, 20_000].map(command));
    println!("\n`report --split process`: {few:.2} s for 2,000 processes, {many:.2} s for 20,000");
}

fn merges(folder: &Folder, rounds: u32) -> Result<()> {
    folder.build_lua("lua", "-pg");
    for number in 0..RECORDINGS {
        folder.run(&format!("arcprof record --no-gmon -o lua.{number} ./lua src/workload.lua 150"));
    }
    let calls = folder.report("lua.0").calls("luaV_execute");
    println!("\n| Lua profiles | `merge` | memory | size of the sum |\n|--:|--:|--:|--:|");
    for count in [100, 1000, 4000] {
        let files: String =
            (0..count).map(|number| format!(" lua.{}", number % RECORDINGS)).collect();
        let [seconds] = median(
            folder,
            rounds,
            [format!("env time -f %M -o memory arcprof merge -o sum {files}")],
        );
        ensure!(
            folder.report("sum").calls("luaV_execute") == count as u64 * calls,
            "the merge lost calls"
        );
        let memory: f64 = folder.run("cat memory").out.trim().parse()?;
        let size = folder.path("sum").metadata()?.len() as f64;
        println!(
            "| {count} | {seconds:.2} s | {:.0} MiB | {:.1} MiB |",
            memory / 1024.0,
            size / 1024.0 / 1024.0
        );
    }
    Ok(())
}

pub fn run(folder: &Folder, rounds: u32) -> Result<()> {
    system::install(&Shell::new()?, &[("chromium", "chromium"), ("time", "/usr/bin/time")])?;
    reports(folder, rounds);
    splits(folder, rounds);
    merges(folder, rounds)
}

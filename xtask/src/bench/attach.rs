//! How soon an attached recording begins, and what the target notices of it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use arcprof_testkit::{Folder, Puppet, Talk};

use super::middle;
use crate::system;

/// A recorder, and the seconds until it said `recording`.
pub fn attach(folder: &Folder, options: &str, pid: u32) -> (Talk, f64) {
    let began = Instant::now();
    let mut recorder =
        Talk::start(folder, &format!("arcprof record -q -o run.arcprof {options} -p {pid} 2>&1"));
    recorder.hear_until("recording");
    (recorder, began.elapsed().as_secs_f64())
}

fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

fn pauses(folder: &Folder, rounds: u32) {
    folder.build("pauses", "");
    println!(
        "\n| 100 threads | until `recording` | longest call | longest oversleep |\n|---|--:|--:|--:|"
    );
    for engine in ["", "auto", "inline", "uprobe"] {
        let round = |_| {
            let mut target = Talk::start(folder, "./pauses");
            target.hear();
            target.ask("");
            let recorder = (!engine.is_empty())
                .then(|| attach(folder, &format!("--engine {engine}"), target.pid()));
            std::thread::sleep(Duration::from_millis(500));
            let start = recorder.map_or(0.0, |(mut recorder, start)| {
                recorder.interrupt();
                start
            });
            let longest: Vec<f64> = target.ask("").split(' ').flat_map(str::parse).collect();
            [1e3 * start, longest[0] / 1e3, longest[1] / 1e3]
        };
        let all: Vec<_> = (0..rounds).map(round).collect();
        let [start, call, sleep] =
            [0, 1, 2].map(|at| middle(all.iter().map(|times| times[at]).collect()));
        let name = if engine.is_empty() { "not attached" } else { engine };
        println!("| {name} | {start:.0} ms | {call:.2} ms | {sleep:.2} ms |");
    }
}

fn speed(folder: &Folder, rounds: u32) {
    let mut puppet = Puppet::start(folder.build("puppet", ""), "./puppet");
    let pid = puppet.pid;
    let mut time = || {
        (0..rounds).map(|_| seconds(|| puppet.obey("call 50000000"))).fold(f64::INFINITY, f64::min)
    };
    let before = time();
    let (mut recorder, _) = attach(folder, "", pid);
    let during = time();
    recorder.interrupt();
    println!(
        "\nA call loop over its time before: {:.2} while attached, {:.2} afterwards.",
        during / before,
        time() / before
    );
}

fn many_sites(folder: &Folder, rounds: u32) {
    folder.build_many(70_000, 1);
    folder.write("hold.c", "#include <unistd.h>\n__attribute__((constructor)) static void hold(void) { write(1, \"ok\\n\", 3); pause(); }");
    let target =
        Puppet::start(folder.also("gcc -c hold.c && gcc -g -pg many.s hold.o -o many"), "./many");
    let cycle =
        |_| seconds(|| attach(folder, "--engine uprobe --count 'f*'", target.pid).0.interrupt());
    println!(
        "70,000 sites attached and detached: {:.2} s.",
        middle((0..rounds).map(cycle).collect())
    );
}

pub fn run(folder: &Folder, rounds: u32) -> Result<()> {
    ensure!(system::is_root(), "this benchmark needs root");
    pauses(folder, rounds);
    speed(folder, rounds);
    many_sites(folder, rounds);
    Ok(())
}

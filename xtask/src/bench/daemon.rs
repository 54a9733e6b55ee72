//! What the daemon costs the machine and its programs.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use arcprof_testkit::{Folder, Puppet, Talk, kilobytes};

use super::median;
use crate::system;

fn start(folder: &Folder) -> Talk {
    let line =
        "arcprof daemon --output-dir out --socket sock --interval 2s --match \"$PWD/in/*\" 2>&1";
    let mut daemon = Talk::start(folder.also("rm -rf out"), line);
    daemon.hear_until("ready");
    daemon
}

/// With that of the threads that have ended.
pub fn cpu_seconds(folder: &Folder, daemon: &Talk) -> f64 {
    let line =
        format!("getconf CLK_TCK; sed 's/.*) //' /proc/{}/stat | cut -d' ' -f12,13", daemon.pid());
    let numbers =
        Vec::from_iter(folder.run(&line).out.split_whitespace().flat_map(str::parse::<f64>));
    (numbers[1] + numbers[2]) / numbers[0]
}

/// The daemon's share of a core, and its memory, over some seconds.
fn rest(folder: &Folder, daemon: &Talk) -> String {
    let (before, wait) = (cpu_seconds(folder, daemon), 30);
    std::thread::sleep(Duration::from_secs(wait));
    let share = 100.0 * (cpu_seconds(folder, daemon) - before) / wait as f64;
    format!("{share:.2}% of a core, {} MiB", kilobytes(daemon.pid(), "VmRSS") / 1024)
}

fn expect(folder: &Folder, mut daemon: Talk, function: &str, calls: u64) -> Result<()> {
    daemon.interrupt();
    let report = folder.report("out");
    let is_exact = report.calls(function) == calls && report.json["calls_exact"] == true;
    ensure!(
        is_exact,
        "{} calls of {function}, not {calls}: {}",
        report.calls(function),
        report.notes()
    );
    Ok(())
}

pub fn run(folder: &Folder, rounds: u32) -> Result<()> {
    ensure!(system::is_root(), "this benchmark needs root");
    folder.build("calls", "").build("puppet", "").run("mkdir in && cp calls puppet in");

    let daemon = start(folder);
    println!("\nIdle: {}.", rest(folder, &daemon));
    let [watched, alone] =
        median(folder, rounds, ["in/calls 300000000".into(), "./calls 300000000".into()]);
    println!("A busy process over its time unwatched: {:.2}.", watched / alone);
    expect(folder, daemon, "leaf", 300_000_000 * u64::from(rounds))?;

    let daemon = start(folder);
    println!("\n| short processes | daemon's memory | added to each |\n|--:|--:|--:|");
    let batch = |program| {
        let began = Instant::now();
        folder.run(&format!("for i in $(seq 2000); do {program} 50; done"));
        began.elapsed().as_secs_f64() / 2000.0
    };
    for done in (2000..=10_000).step_by(2000) {
        let added = batch("in/calls") - batch("./calls");
        println!(
            "| {done} | {} MiB | {:.2} ms |",
            kilobytes(daemon.pid(), "VmRSS") / 1024,
            1e3 * added
        );
    }
    expect(folder, daemon, "leaf", 500_000)?;

    let daemon = start(folder);
    let mut puppets: Vec<_> = (0..200).map(|_| Puppet::start(folder, "in/puppet")).collect();
    puppets.iter_mut().for_each(|puppet| puppet.obey("call 100000"));
    println!("\n200 live processes, at rest: {}.", rest(folder, &daemon));
    puppets.iter_mut().for_each(|puppet| puppet.obey("call 1000000"));
    expect(folder, daemon, "step", 200 * 1_100_000)
}

//! What stubs cost in a running process, beside uprobes and bpftrace.

use std::time::Instant;

use anyhow::{Result, ensure};
use arcprof_testkit::{Folder, Puppet, Talk};

use super::attach::attach;
use super::middle;
use crate::system;

const BY_STUBS: u32 = 50_000_000;
const BY_UPROBES: u32 = 200_000;

pub fn run(folder: &Folder, rounds: u32) -> Result<()> {
    ensure!(system::is_root(), "this benchmark needs root");
    folder.run("gcc -O2 -DPLAIN -pthread src/puppet.c -o puppet -ldl");
    let mut puppet = Puppet::start(folder, "./puppet");
    let pid = puppet.pid;
    let mut row = |name: &str, calls: u32| {
        let round = |_| {
            let began = Instant::now();
            puppet.obey(&format!("call {calls}"));
            1e9 * began.elapsed().as_secs_f64() / f64::from(calls)
        };
        println!("| {name} | {:.1} ns |", middle((0..rounds).map(round).collect()));
    };
    println!("\n| A running program without `-pg` | a call |\n|---|--:|");
    row("before", BY_STUBS);
    for option in ["--count", "--latency"] {
        for (engine, calls) in [("inline", BY_STUBS), ("uprobe", BY_UPROBES)] {
            let (mut recorder, _) =
                attach(folder, &format!("--engine {engine} {option} step"), pid);
            row(&format!("`{option}`, {engine}"), calls);
            recorder.interrupt();
        }
    }
    for (name, probes) in [
        ("bpftrace, counting", "u:./puppet:step { @calls = count() }"),
        (
            "bpftrace, timing",
            "u:./puppet:step { @began[tid] = nsecs } ur:./puppet:step { @ns = hist(nsecs - @began[tid]) }",
        ),
    ] {
        let script = format!("{probes} i:ms:500 /!@said/ {{ @said = 1; printf(\"ready\\n\") }}");
        let mut tracer = Talk::start(folder, &format!("bpftrace -B line -e '{script}' -p {pid}"));
        tracer.hear_until("ready");
        row(name, BY_UPROBES);
        tracer.interrupt();
    }
    row("afterwards", BY_STUBS);
    Ok(())
}

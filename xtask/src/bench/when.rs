//! What `--latency` and `--waits` cost, beside the tools that people use for the same.

use anyhow::{Result, ensure};
use arcprof_testkit::{Folder, Talk};

use super::attach::attach;
use super::record::recording;
use super::servers::ask_redis;
use super::{median, middle};
use crate::system;

pub const TOOLS: [(&str, &str); 4] = [
    ("uftrace", "/usr/bin/uftrace"),
    ("linux-perf", "/usr/bin/perf"),
    ("redis-server", "/usr/bin/redis-server"),
    ("redis-tools", "/usr/bin/redis-benchmark"),
];

fn timed_call(folder: &Folder, rounds: u32) {
    const CALLS: u32 = 10_000_000;
    folder.build("calls", "").run("gcc -O2 -pthread src/calls.c -o calls.plain");
    let uftrace = |calls| {
        format!("rm -rf uftrace.data*; uftrace record --no-libcall --no-event ./calls {calls}")
    };
    let ours = |calls| recording("--no-gmon --latency leaf", &format!("./calls {calls}"));
    let commands =
        [format!("./calls.plain {CALLS}"), ours(CALLS), ours(1), uftrace(CALLS), uftrace(1)];
    let [plain, ours, our_start, theirs, their_start] = median(folder, rounds, commands);
    let [ours, theirs] = [ours - our_start, theirs - their_start]
        .map(|seconds| 1e9 * (seconds - plain) / f64::from(CALLS));
    println!(
        "A timed call takes {ours:.0} ns more, and with uftrace {theirs:.0} ns: {:.2}.",
        ours / theirs
    );
}

fn ping_pong(folder: &Folder, rounds: u32) {
    folder.run("gcc -O2 -pthread src/ping_pong.c -o ping_pong");
    // On one CPU, each switch costs what it takes, and no time is spent waking another.
    let load = "taskset -c 0 ./ping_pong 300000";
    let perf =
        |how| format!("perf record -q -N -e context-switches -c 1 {how} -o perf.data {load}");
    let commands =
        [load.into(), recording("--no-gmon --waits", load), perf("-g"), perf("--call-graph dwarf")];
    let [alone, ours, pointers, copies] = median(folder, rounds, commands);
    println!(
        "A ping-pong over its time alone: {:.2} with --waits, {:.2} with perf -g, {:.2} with perf's copies of the stack.",
        ours / alone,
        pointers / alone,
        copies / alone
    );
}

fn redis(folder: &Folder, rounds: u32) {
    let mut server =
        Talk::start(folder, "taskset -c 0 redis-server --port 0 --unixsocket redis.sock --save ''");
    server.hear_until("ready to accept");
    let rate = |options: &str| {
        let (mut recorder, _) =
            attach(folder, &format!("--no-gmon --engine none {options}"), server.pid());
        let [rate, _] = ask_redis(folder, "taskset -c 1 redis-benchmark -s redis.sock", 100_000);
        recorder.interrupt();
        rate
    };
    // Many short turns share the machine's changes of speed, and a third run shows what noise is left.
    let turns = Vec::from_iter((0..10 * rounds).map(|_| ["--waits", "", ""].map(rate)));
    let [ratio, noise] =
        [0, 2].map(|other| middle(turns.iter().map(|rates| rates[1] / rates[other]).collect()));
    println!(
        "Redis takes {ratio:.3} of its time without --waits, and {noise:.3} when nothing is changed."
    );
}

pub fn run(folder: &Folder, rounds: u32) -> Result<()> {
    ensure!(system::is_root(), "this benchmark needs root");
    timed_call(folder, rounds);
    ping_pong(folder, rounds);
    redis(folder, rounds);
    Ok(())
}

//! What stubs cost in a running process, beside uprobes and bpftrace.

use std::time::Instant;

use anyhow::{Result, ensure};
use arcprof_testkit::{Folder, Puppet, Talk};

use super::attach::attach;
use super::middle;
use super::record::counted;
use super::servers::{self, REDIS_BENCHMARK, ask_postgres, ask_redis};
use crate::system;

const BY_STUBS: u32 = 50_000_000;
const BY_UPROBES: u32 = 200_000;

fn one_call(folder: &Folder, rounds: u32) {
    folder.run("gcc -O2 -DPLAIN -pthread src/puppet.c -o puppet -ldl");
    let mut puppet = Puppet::start(folder, "./puppet");
    let pid = puppet.pid;
    let row = |puppet: &mut Puppet, name: &str, calls: u32| {
        let round = |_| {
            let began = Instant::now();
            puppet.obey(&format!("call {calls}"));
            1e9 * began.elapsed().as_secs_f64() / f64::from(calls)
        };
        println!("| {name} | {:.1} ns |", middle((0..rounds).map(round).collect()));
    };
    println!("\n| A running program without `-pg` | a call |\n|---|--:|");
    row(&mut puppet, "before", BY_STUBS);
    for option in ["--count", "--latency"] {
        for (engine, calls) in [("inline", BY_STUBS), ("uprobe", BY_UPROBES)] {
            let (mut recorder, _) =
                attach(folder, &format!("--engine {engine} {option} step"), pid);
            row(&mut puppet, &format!("`{option}`, {engine}"), calls);
            recorder.interrupt();
            // It takes its stubs out as it wakes.
            puppet.obey("call 1");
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
        row(&mut puppet, name, BY_UPROBES);
        tracer.interrupt();
    }
    row(&mut puppet, "afterwards", BY_STUBS);
}

/// Prints the speed of a process whose every function is counted, over its speed just before.
fn whole_program(
    folder: &Folder,
    rounds: u32,
    (name, options, pid): (&str, &str, u32),
    mut speed: impl FnMut() -> f64,
) -> Result<()> {
    // Many short turns share the machine's changes of speed.
    let (mut kept, mut noise) = (Vec::new(), Vec::new());
    for _ in 0..3 * rounds {
        let [earlier, before] = [speed(), speed()];
        let (mut recorder, _) = attach(folder, options, pid);
        kept.push(speed() / before);
        recorder.interrupt();
        noise.push(before / earlier);
    }
    let millions = counted(folder)?.1 / 1_000_000;
    println!("| {name} | {millions} million | **{:.2}** | {:.2} |", middle(kept), middle(noise));
    Ok(())
}

/// The milliseconds of Redis's slowest answer while `work` is done.
fn slowest_answer(folder: &Folder, work: impl FnOnce()) -> f64 {
    let client = format!("{REDIS_BENCHMARK} -c 1");
    std::thread::scope(|scope| {
        let asking = scope.spawn(|| ask_redis(folder, &client, 100_000)[1]);
        work();
        asking.join().expect("redis-benchmark has failed")
    })
}

fn programs(folder: &Folder, rounds: u32) -> Result<()> {
    println!("\n| every function counted | calls | speed kept | noise |\n|---|--:|--:|--:|");
    let [mut postgres, mut redis] = servers::start(folder, "");
    let target = ("Redis", "--count-in redis-server", redis.pid());
    whole_program(folder, rounds, target, || ask_redis(folder, REDIS_BENCHMARK, 200_000)[0])?;
    let target = ("PostgreSQL", "--children --count-in postgres", postgres.pid());
    whole_program(folder, rounds, target, || ask_postgres(folder, "-c 2 -T 2"))?;

    folder.build_lua("lua", "");
    let script =
        r#"for _ in io.lines() do loadfile("src/workload.lua")(300) print("done") io.flush() end"#;
    folder.write("serve.lua", script);
    let mut lua = Talk::start(folder, "./lua serve.lua 1");
    whole_program(folder, rounds, ("Lua", "--count-in lua", lua.pid()), || {
        let began = Instant::now();
        lua.say("\n");
        lua.hear_until("done");
        1.0 / began.elapsed().as_secs_f64()
    })?;

    let visit = || attach(folder, "--count-in redis-server", redis.pid()).0.interrupt();
    let alone = middle((0..rounds).map(|_| slowest_answer(folder, || ())).collect());
    let visited = middle((0..rounds).map(|_| slowest_answer(folder, visit)).collect());
    println!(
        "\nRedis's slowest answer takes {alone:.1} ms, and {visited:.1} ms with an attach and a detach."
    );
    postgres.interrupt();
    redis.interrupt();
    Ok(())
}

pub fn run(folder: &Folder, rounds: u32) -> Result<()> {
    ensure!(system::is_root(), "this benchmark needs root");
    one_call(folder, rounds);
    programs(folder, rounds)
}

//! Other profilers on the same loads: how much slower, how large a file, how wrong a count.

use anyhow::Result;
use arcprof_testkit::Folder;

use super::record::recording;
use super::{loads, median};

struct Peer {
    name: &'static str,
    /// The program that it needs.
    tool: &'static str,
    /// From a program and its arguments.
    command: fn(&str, &str) -> String,
    output: &'static str,
    /// From a program and one of its functions.
    calls: fn(&Folder, &str, &str) -> Option<u64>,
}

fn uftrace_calls(folder: &Folder, _: &str, function: &str) -> Option<u64> {
    let table = folder.run("uftrace report --no-pager -f call").out;
    table.lines().find_map(|line| line.trim().strip_suffix(function)?.trim().parse().ok())
}

fn callgrind_calls(folder: &Folder, _: &str, function: &str) -> Option<u64> {
    let text = std::fs::read_to_string(folder.path("callgrind.out")).ok()?;
    let (mut callee, mut sum) = ("", 0);
    for (key, value) in text.lines().filter_map(|line| line.split_once('=')) {
        match key {
            "cfn" => callee = value,
            "calls" if callee == function => sum += value.split(' ').next()?.parse::<u64>().ok()?,
            _ => {}
        }
    }
    Some(sum)
}

const PEERS: [Peer; 7] = [
    Peer {
        name: "arcprof --patch-code",
        tool: "sh",
        command: |program, size| {
            recording("--no-gmon --patch-code", &format!("./{program} {size}"))
        },
        output: "run.arcprof",
        calls: |folder, _, function| Some(folder.report("run.arcprof").calls(function)),
    },
    Peer {
        name: "arcprof --count-in",
        tool: "sh",
        command: |program, size| {
            recording(
                &format!("--no-gmon --count-in {program}"),
                &format!("./{program}.plain {size}"),
            )
        },
        output: "run.arcprof",
        calls: |folder, _, function| Some(folder.report("run.arcprof").calls(function)),
    },
    Peer {
        name: "glibc and gprof",
        tool: "gprof",
        command: |program, size| format!("./{program} {size}"),
        output: "gmon.out",
        calls: |folder, program, function| Some(folder.gprof(program).get(function)?.calls),
    },
    Peer {
        name: "uftrace",
        tool: "uftrace",
        command: |program, size| {
            format!(
                "rm -rf uftrace.data*; uftrace record --no-libcall --no-event ./{program} {size}"
            )
        },
        output: "uftrace.data",
        calls: uftrace_calls,
    },
    Peer {
        name: "uftrace -P .",
        tool: "uftrace",
        command: |program, size| {
            format!(
                "rm -rf uftrace.data*; uftrace record -P . --no-libcall --no-event ./{program}.plain {size}"
            )
        },
        output: "uftrace.data",
        calls: uftrace_calls,
    },
    Peer {
        name: "callgrind",
        tool: "valgrind",
        command: |program, size| {
            let options =
                "--separate-recs=1 --compress-strings=no --callgrind-out-file=callgrind.out";
            format!("valgrind --tool=callgrind {options} ./{program}.plain {size}")
        },
        output: "callgrind.out",
        calls: callgrind_calls,
    },
    Peer {
        name: "perf record",
        tool: "perf",
        command: |program, size| {
            format!("perf record -g -N -e cpu-clock -F 1000 -o perf.data ./{program}.plain {size}")
        },
        output: "perf.data",
        calls: |_, _, _| None,
    },
];

pub fn run(folder: &Folder, rounds: u32) -> Result<()> {
    loads::build_small(folder);
    let lua = "src/workload.lua 80";
    // With one thread, glibc drops nothing.
    let truth = folder.also(&format!("./lua {lua}")).gprof("lua")["luaD_precall"].calls;
    for (name, program, size, function, truth) in [
        ("call loop, 8 threads", "calls", "3000000 8", "leaf", 24_000_000),
        ("Lua", "lua", lua, "luaD_precall", truth),
    ] {
        println!(
            "\n| {name} | slowdown | file | error in the calls of `{function}` |\n|---|--:|--:|--:|"
        );
        for peer in &PEERS {
            if which::which(peer.tool).is_err() {
                println!("| {} | not installed | | |", peer.name);
                continue;
            }
            let [plain, theirs] = median(
                folder,
                rounds,
                [format!("./{program}.plain {size}"), (peer.command)(program, size)],
            );
            let bytes =
                folder.run(&format!("du -sh --apparent-size {} | cut -f1", peer.output)).out;
            let error = |calls| format!("{:+.1}%", 100.0 * (calls as f64 / truth as f64 - 1.0));
            let calls = (peer.calls)(folder, program, function);
            let error = calls.map_or("no counts".into(), |calls| {
                if calls == truth { "none".into() } else { error(calls) }
            });
            println!("| {} | {:.1} | {} | {error} |", peer.name, theirs / plain, bytes.trim());
        }
    }
    Ok(())
}

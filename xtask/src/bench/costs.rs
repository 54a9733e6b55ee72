//! What a recording costs besides counting: its start and end, sampling, uprobes, and memory.

use anyhow::{Context, Result, ensure};
use arcprof_testkit::Folder;

use super::record::{counted, recording};
use super::{loads, median, timings};
use crate::system;

fn fixed(folder: &Folder, rounds: u32) {
    folder.build("abnormal_end", "").build_many(70_000, 1);
    println!("\n| program (best / median) | alone | recorded |\n|---|--:|--:|");
    for (name, command) in [
        ("a 0.3 s run", "./abnormal_end return"),
        ("70,000 functions, with debug information", "./many"),
    ] {
        let [ours, alone] = timings(folder, rounds, [recording("", command), command.into()])
            .map(|[best, median]| format!("{best:.3} / {median:.3} s"));
        println!("| {name} | {alone} | {ours} |");
    }
}

fn sampling(folder: &Folder, rounds: u32) -> Result<()> {
    folder.run("gcc -O2 src/gaps.c -o gaps");
    let mut ways = vec![("alone", "./gaps".into()), ("`arcprof record`", recording("", "./gaps"))];
    // With no stacks to copy, this is what the machine takes for the timer itself.
    if which::which("perf").is_ok() {
        let bare = "perf record -q -N -e cpu-clock -F 1000 -o perf.data ./gaps";
        ways.push(("`perf record`, without stacks", bare.into()));
    }
    let mut least = vec![f64::INFINITY; ways.len()];
    for _ in 0..3 * rounds {
        for (least, (_, command)) in least.iter_mut().zip(&ways) {
            *least = least.min(100.0 * folder.run(command).out.trim().parse::<f64>()?);
        }
    }
    println!("\n| a spinning thread | interrupted for |\n|---|--:|");
    for ((name, _), least) in ways.iter().zip(least) {
        println!("| {name} | {least:.2}% |");
    }
    Ok(())
}

/// The CPU time that one command writes to `ours`, over what the other writes to `theirs`. They run
/// at once on one core, so that both meet the same noise.
fn side_by_side(folder: &Folder, rounds: u32, [one, other]: [String; 2]) -> Result<f64> {
    folder.write("both", format!("{one} & {other} && wait $!"));
    let mut sums = [0.0; 2];
    for _ in 0..rounds {
        folder.run("taskset -c 0 sh both");
        for (sum, file) in sums.iter_mut().zip(["ours", "theirs"]) {
            let text = std::fs::read_to_string(folder.path(file))?;
            *sum += text.split_whitespace().map(str::parse::<f64>).sum::<Result<f64, _>>()?;
        }
    }
    Ok(sums[0] / sums[1])
}

fn uprobes(folder: &Folder, rounds: u32) -> Result<()> {
    let libc = folder
        .run("gcc -O2 src/empty_probe.c -o empty_probe && gcc -print-file-name=libc.so.6")
        .out;
    // arcprof probes the first branch of the function that mcount calls.
    let first = |options: String, mnemonic: &str| {
        let code =
            folder.run(&format!("objdump -d --no-show-raw-insn {options} {}", libc.trim())).out;
        let lines =
            code.lines().map(|line| Vec::from_iter(line.split_whitespace().map(String::from)));
        let mut instructions = lines.filter(|words| words.len() > 2);
        instructions.find(|words| words[1].starts_with(mnemonic)).context("mcount is not glibc's")
    };
    let inner = u64::from_str_radix(&first("--disassemble=_mcount".into(), "call")?[2], 16)?;
    let branch = first(format!("--start-address={inner} --stop-address={}", inner + 64), "j")?;
    // glibc's code is at the same offsets in its file as in memory.
    let empty = format!("./empty_probe {} 0x{}", libc.trim(), branch[0].trim_end_matches(':'));
    println!(
        "\n| load | calls | `uprobe` over glibc | start and end | a call | over an empty eBPF program |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    for (name, program, size) in
        [("call loop", "./calls", 1_000_000), ("Lua", "./lua src/workload.lua", 4)]
    {
        let (command, ours) =
            (format!("{program} {size}"), |command: &str| recording("--engine uprobe", command));
        let [fixed, whole, glibc] = median(
            folder,
            rounds,
            [ours(&format!("{program} 0")), ours(&command), command.clone()],
        );
        let (_, calls) = counted(folder)?;
        let timed = |file, command| format!("env time -f '%U %S' -o {file} {command}");
        let both =
            [ours(&timed("ours", command.clone())), timed("theirs", format!("{empty} {command}"))];
        println!(
            "| {name} | {calls} | {:.0} | {:.0} ms | {:.0} ns | {:.2} |",
            whole / glibc,
            fixed * 1e3,
            (whole - fixed) * 1e9 / calls as f64,
            side_by_side(folder, rounds, both)?
        );
    }
    Ok(())
}

fn scale(folder: &Folder) -> Result<()> {
    println!("\n| load | wall time | peak memory | profile |\n|---|--:|--:|--:|");
    let row = |name: &str, command: &str| {
        let [seconds] =
            median(folder, 1, [format!("env time -f %M -o memory {}", recording("", command))]);
        let memory: u64 = folder.run("cat memory").out.trim().parse()?;
        let size = folder.path("run.arcprof").metadata()?.len();
        println!("| {name} | {seconds:.2} s | {} MiB | {} KiB |", memory / 1024, size / 1024);
        counted(folder).map(drop)
    };
    row("Lua", "./lua src/workload.lua 600")?;
    row("Lua, ten times as long", "./lua src/workload.lua 6000")?;
    for sites in [100, 1000] {
        folder.build_many(1000, sites);
        row(&format!("{} arcs", 1000 * sites), "./many")?;
    }
    folder.build("puppet", "");
    for threads in [400, 4000] {
        folder.write("orders", format!("idle {threads}\nwake 100000\n"));
        row(&format!("{threads} threads"), "./puppet < orders")?;
    }
    Ok(())
}

pub fn run(folder: &Folder, rounds: u32) -> Result<()> {
    ensure!(system::is_root(), "this benchmark needs root");
    loads::build_small(folder);
    fixed(folder, rounds);
    sampling(folder, rounds)?;
    uprobes(folder, rounds)?;
    scale(folder)
}

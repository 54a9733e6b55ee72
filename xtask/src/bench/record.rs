//! The wall time of a whole `arcprof record`, over that of the same binary with glibc's mcount.

use anyhow::{Context, Result, ensure};
use arcprof_testkit::Folder;

use super::best;
use crate::system;

struct Load {
    name: &'static str,
    program: &'static str,
    /// The arguments, and smaller ones for the uprobe engine.
    sizes: [&'static str; 2],
}

const LOADS: [Load; 3] = [
    Load { name: "call loop", program: "calls", sizes: ["300000000", "10000000"] },
    Load { name: "call loop, 8 threads", program: "calls", sizes: ["20000000 8", "1000000 8"] },
    Load { name: "Lua", program: "lua", sizes: ["src/workload.lua 600", "src/workload.lua 32"] },
];

fn calls(folder: &Folder, engine: &str) -> Result<u64> {
    let report = folder.report(&format!("{engine}.arcprof"));
    ensure!(report.json["calls_exact"] == true, "the {engine} engine lost calls");
    report.json["calls"].as_u64().context("no calls were counted")
}

pub fn run(folder: &Folder, rounds: u32) -> Result<()> {
    folder.build("calls", "").run("gcc -O2 -pthread src/calls.c -o calls.plain");
    folder.build_lua("lua", "-pg");
    folder.build_lua("lua.plain", "");
    let sudo = if system::is_root() { "" } else { "sudo" };
    let record = |engine, command: &str| {
        format!("bin/arcprof record --engine {engine} -o {engine}.arcprof -- {command}")
    };

    println!(
        "\n| load | calls | glibc | without -pg | `auto` | `none` |\n|---|--:|--:|--:|--:|--:|"
    );
    for Load { name, program, sizes: [size, _] } in LOADS {
        let command = format!("./{program} {size}");
        let commands = [
            record("auto", &command),
            record("none", &command),
            format!("./{program}.plain {size}"),
            command,
        ];
        let [auto, none, plain, glibc] = best(folder, rounds, commands);
        let [plain, auto, none] = [plain, auto, none].map(|seconds| seconds / glibc);
        println!(
            "| {name} | {} | {glibc:.2} s | {plain:.2} | **{auto:.2}** | {none:.2} |",
            calls(folder, "auto")?
        );
    }

    println!("\n| load | calls | `uprobe` over glibc | wall time a call |\n|---|--:|--:|--:|");
    for Load { name, program, sizes: [_, size] } in LOADS {
        let command = format!("./{program} {size}");
        let [uprobe, glibc] =
            best(folder, rounds, [format!("{sudo} {}", record("uprobe", &command)), command]);
        let calls = calls(folder, "uprobe")?;
        println!(
            "| {name} | {calls} | {:.0} | {:.0} ns |",
            uprobe / glibc,
            uprobe * 1e9 / calls as f64
        );
    }
    Ok(())
}

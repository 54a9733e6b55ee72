//! Fuzzing the parsers, from real files. The corpus and the findings are kept in `target/fuzz`.

use anyhow::Result;
use arcprof_testkit::{Folder, tool};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::system;

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Parser {
    Profile,
    Gmon,
    Counters,
    Prologue,
    Planner,
    Dwarf,
    Symbol,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// How long each parser is fuzzed
    #[arg(long, default_value_t = 300)]
    seconds: u32,
    /// Which to fuzz [default: all]
    parsers: Vec<Parser>,
}

/// Puts sound inputs into a new folder `seeds`.
fn sow(folder: &Folder, parser: Parser) {
    folder.run("rm -rf seeds && mkdir seeds");
    let script = match parser {
        // gzip inflates the payload, and then misses a trailer.
        Parser::Profile => {
            r"arcprof record -q -F 50 -o seeds/file ./fork_workers && arcprof merge --exe fork_workers -o old gmon.out &&
              arcprof record -q -F 50 --no-gmon --instructions --count-in fork_workers --region crunch -o counted ./fork_workers &&
              for file in seeds/file old counted; do
                { printf '\37\213\10\0\0\0\0\0\0\0'; tail -c +33 $file; } | gzip -d > seeds/payload-${file##*/}
              done; test -s seeds/payload-old"
        }
        Parser::Gmon => {
            "arcprof record -q --instructions --gmon seeds/ours ./fork_workers && ./fork_workers && mv gmon.out seeds"
        }
        // One page that is ready, and a slot with calls.
        Parser::Counters => {
            r"printf '\1\0\0\0\1\0\0\0\1\0\0\0\1\12\0\377\7\0\0\0\0\0\0\0' > seeds/table"
        }
        Parser::Prologue => {
            "for flags in -O0 -mfentry '-fno-pie -no-pie' '-fno-plt -fcf-protection'; do
               gcc -O2 -pg -Wl,-z,noseparate-code $flags src/live_regs.c -o \"seeds/$flags\" || exit
             done; llvm-objcopy-19 --strip-sections seeds/-O0 seeds/sectionless"
        }
        Parser::Planner => {
            "for flags in -O0 -Os '-O2 -pg' '-O2 -fno-pie -no-pie' '-O3 -fno-plt -fcf-protection'; do
               gcc -Wl,-z,noseparate-code $flags src/work.c -o \"seeds/$flags\" || exit
             done"
        }
        Parser::Dwarf => {
            "for flags in -gdwarf-4 -gdwarf-5 -gz -gsplit-dwarf -flto; do
               gcc -O2 -g -Wl,-z,noseparate-code $flags src/inlined.c -o seeds/$flags || exit
             done; rm seeds/*.dwo"
        }
        Parser::Symbol => {
            r"g++ -std=c++20 -c src/modern.cpp && nm -j modern.o | awk 'NR % 9 == 0' > symbols &&
              echo _D3std4conv__T2toTiZ__TQjTAyaVki5ZQwMxFNaNfQqDFZvZi mesh__Oadd__2 >> symbols &&
              for symbol in $(cat symbols); do printf %s $symbol > $(mktemp -p seeds); done"
        }
    };
    folder.run(script);
}

pub fn run(shell: &Shell, Arguments { seconds, parsers }: &Arguments) -> Result<()> {
    let (tools, store) = (tool("cargo-fuzz"), system::target_folder(shell).join("fuzz"));
    cmd!(shell, "cargo install --quiet --locked --root {tools} cargo-fuzz --version=^0.13")
        .run()?;
    system::install(shell, &[("llvm-19", "llvm-objcopy-19")])?;
    let folder = system::folder_with_arcprof(shell)?;
    folder.build("fork_workers", "");
    for &parser in if parsers.is_empty() { Parser::value_variants() } else { parsers } {
        sow(&folder, parser);
        let (name, seconds) = (format!("{parser:?}").to_lowercase(), seconds.to_string());
        let (corpus, seeds) = (shell.create_dir(store.join(&name))?, folder.path("seeds"));
        // Sanitizers need nightly Rust, and the parsers have no unsafe code. Overflows are checked.
        cmd!(
            shell,
            "{tools}/bin/cargo-fuzz fuzz run --sanitizer none {name} {corpus} {seeds} --
             -max_total_time={seconds} -timeout=10 -artifact_prefix={store}/{name}-"
        )
        .env("FUZZ_PROGRAM", folder.path("fork_workers"))
        .run()?;
    }
    Ok(())
}

//! What BOLT gains on SQLite from a profile that `export --format bolt` has written.

use anyhow::Result;
use arcprof_testkit::Folder;
use xshell::Shell;

use super::{middle, side_by_side};
use crate::system;

const ARCHIVE: &str = "/usr/lib/x86_64-linux-gnu/libsqlite3.a";

pub fn run(folder: &Folder, rounds: u32) -> Result<()> {
    system::install(&Shell::new()?, &[("bolt-16", "llvm-bolt-16"), ("libsqlite3-dev", ARCHIVE)])?;
    folder.run(&format!(
        "gcc -O2 -Wl,--emit-relocs src/sqlite_main.c {ARCHIVE} -lm -o sqlite &&
         arcprof record --no-gmon --instructions --count-in sqlite -o run.arcprof ./sqlite 20000 &&
         arcprof export --format bolt -o data run.arcprof &&
         llvm-bolt-16 sqlite -o faster -data data -reorder-blocks=ext-tsp -reorder-functions=hfsort -split-functions"
    ));
    let ratios = (0..rounds).map(|_| side_by_side(folder, "./faster 200000", "./sqlite 200000"));
    println!("\nAfter BOLT, SQLite takes {:.2} times its CPU time", middle(ratios.collect()));
    Ok(())
}

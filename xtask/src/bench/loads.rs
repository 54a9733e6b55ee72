//! The programs that the benchmarks profile. Each is built with `-pg`, and as `NAME.plain` without.

use anyhow::Result;
use arcprof_testkit::{Folder, programs, tool};
use xshell::{Shell, cmd};

/// These crates ship the sources of SQLite and LevelDB.
const MANIFEST: &str = r#"
[package]
name = "loads"
edition = "2024"
[lib]
path = "none"
[dependencies]
leveldb-sys = "=2.0.9"
libsqlite3-sys = "=0.41.0"
[workspace]
"#;

pub fn build_small(folder: &Folder) {
    folder.build("calls", "").run("gcc -O2 -pthread src/calls.c -o calls.plain");
    folder.build_lua("lua", "-pg");
    folder.build_lua("lua.plain", "");
}

/// They take minutes to compile, so they are kept in `target/tools`.
pub fn build_large(folder: &Folder) -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(shell.create_dir(tool("loads"))?);
    if !shell.path_exists("vendor") {
        shell.write_file("Cargo.toml", MANIFEST)?;
        cmd!(shell, "cargo vendor --quiet --respect-source-config").ignore_stdout().run()?;
    }
    let leveldb = "vendor/leveldb-sys/deps/leveldb-1.22";
    let driver = programs().join("sqlite_main.c");
    let mut sources = Vec::new();
    for part in ["db", "table", "util"] {
        sources.extend(shell.read_dir(format!("{leveldb}/{part}"))?);
    }
    let others = ["_test.cc", "_windows.cc", "leveldbutil.cc", "testharness.cc"];
    sources.retain(|path| {
        path.to_str().is_some_and(|name| {
            name.ends_with(".cc") && !others.iter().any(|end| name.ends_with(end))
        })
    });
    let sources = &sources;
    for (ending, flag) in [("", Some("-pg")), (".plain", None)] {
        let (sqlite, bench) = (format!("sqlite{ending}"), format!("leveldb{ending}"));
        if !shell.path_exists(&sqlite) {
            cmd!(shell, "gcc -O2 -g {flag...} vendor/libsqlite3-sys/sqlite3/sqlite3.c {driver} -lm -o {sqlite}").run()?;
        }
        if !shell.path_exists(&bench) {
            let flags = [
                "-O2",
                "-g",
                "-DNDEBUG",
                "-DLEVELDB_PLATFORM_POSIX",
                "-DLEVELDB_IS_BIG_ENDIAN=0",
                "-pthread",
            ];
            cmd!(
                shell,
                "g++ {flags...} {flag...} -I{leveldb} -I{leveldb}/include {sources...} -o {bench}"
            )
            .quiet()
            .run()?;
        }
        shell.copy_file(sqlite, folder.path(""))?;
        shell.copy_file(bench, folder.path(""))?;
    }
    Ok(())
}

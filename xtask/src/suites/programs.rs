//! The programs whose tests are run, and how each is built.

use std::path::PathBuf;

use anyhow::Result;
use arcprof_testkit::{root, tool};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use super::ways::Way;
use crate::{downloads, system};

/// The scripts know the tests of the versions in this release.
const RELEASE: &str = "bookworm";

#[derive(Clone, Copy, ValueEnum)]
pub enum Program {
    /// C++ with threads
    Leveldb,
    /// C with forks, execs, pipes and plugins
    Gawk,
    /// OCaml 5, whose fibers have tiny stacks
    Ocaml,
    /// .NET, which copies and patches its own functions
    Dotnet,
    /// A Java virtual machine, which handles its own faults
    Java,
}

pub struct Suite {
    pub name: &'static str,
    /// The sources and what was built from them, by a path without links, as `--match` needs.
    pub folder: PathBuf,
    /// Takes that folder and one for logs. For each test it prints `passed`, `failed` or `skipped`,
    /// a space and the name.
    pub script: PathBuf,
    pub ways: &'static [Way],
}

fn script(name: &str) -> PathBuf {
    root().join(format!("xtask/src/suites/{name}.sh"))
}

/// A language's compiler and runtime as conda-forge has built them, without `-pg`.
fn runtime(shell: &Shell, name: &'static str, packages: &[&str]) -> Result<Suite> {
    let folder = tool(name);
    if !folder.join("conda-meta/history").exists() {
        cmd!(shell, "micromamba create -qy -p {folder} -c conda-forge {packages...}").run()?;
    }
    let ways = &[Way::Alone, Way::Counted, Way::Timed, Way::Copied];
    Ok(Suite { name, folder: folder.canonicalize()?, script: script(name), ways })
}

pub fn build(shell: &Shell, program: Program) -> Result<Suite> {
    let (name, packages, build): (_, &[system::Package], _) = match program {
        Program::Ocaml => return runtime(shell, "ocaml", &["ocaml=5.3", "gcc_impl_linux-64"]),
        Program::Dotnet => return runtime(shell, "dotnet", &["dotnet-sdk=8", "dotnet-runtime=8"]),
        Program::Java => return runtime(shell, "java", &["openjdk=21"]),
        Program::Leveldb => (
            "leveldb",
            &[
                ("cmake", "cmake"),
                ("libgtest-dev", "/usr/include/gtest/gtest.h"),
                ("libgmock-dev", "/usr/include/gmock/gmock.h"),
                ("libbenchmark-dev", "/usr/include/benchmark/benchmark.h"),
            ],
            "CFLAGS='-O2 -pg' CXXFLAGS='-O2 -pg' \
             cmake -B build -DCMAKE_CXX_STANDARD=17 -DLEVELDB_BUILD_BENCHMARKS=OFF \
             && make -s -C build -j$(nproc)",
        ),
        Program::Gawk => (
            "gawk",
            &[
                ("libmpfr-dev", "/usr/include/mpfr.h"),
                ("locales-all", "/usr/lib/locale/ja_JP.utf8"),
            ],
            // Debian's sources lack the manual, so `doc` can't be made.
            "./configure --quiet CFLAGS='-O2 -pg' && make -s -j$(nproc) -C support \
             && make -s -j$(nproc) gawk && make -s -j$(nproc) -C extension",
        ),
    };
    system::install(shell, system::COMPILER_AND_GPROF)?;
    system::install(shell, &[("make", "make"), ("dpkg-dev", "dpkg-source")])?;
    system::install(shell, packages)?;
    Ok(Suite {
        name,
        folder: downloads::built_source(shell, RELEASE, name, build)?.canonicalize()?,
        script: script(name),
        ways: &[Way::Alone, Way::Launched, Way::Patched, Way::Counted, Way::Copied, Way::Daemon],
    })
}

//! The programs whose tests are run, and how each is built.

use std::path::PathBuf;

use anyhow::Result;
use arcprof_testkit::root;
use clap::ValueEnum;
use xshell::Shell;

use crate::{downloads, system};

/// The scripts know the tests of the versions in this release.
const RELEASE: &str = "bookworm";

#[derive(Clone, Copy, ValueEnum)]
pub enum Program {
    /// C++ with threads
    Leveldb,
    /// C with forks, execs, pipes and plugins
    Gawk,
}

pub struct Suite {
    pub name: &'static str,
    /// The sources and what was built from them, by a path without links, as `--match` needs.
    pub folder: PathBuf,
    /// Takes that folder and one for logs. For each test it prints `passed`, `failed` or `skipped`,
    /// a space and the name.
    pub script: PathBuf,
}

pub fn build(shell: &Shell, program: Program) -> Result<Suite> {
    let (name, packages, build): (_, &[system::Package], _) = match program {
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
        script: root().join(format!("xtask/src/suites/{name}.sh")),
    })
}

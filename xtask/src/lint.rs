//! Formatters, linters and type checkers.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::system::{self, Package};

const PACKAGES: &[Package] = &[
    ("clang-format-19", "clang-format-19"),
    ("clang-tidy-19", "clang-tidy-19"),
    ("lua-check", "luacheck"),
    ("shellcheck", "shellcheck"),
    ("npm", "npm"),
    ("mypy", "mypy"),
    ("pyflakes3", "pyflakes3"),
    ("libperl-critic-perl", "perlcritic"),
];
const FROM_NPM: [&str; 2] = ["@biomejs/biome@2.6.11", "typescript@7.1.2"];

/// The scripts and styles of the page and the flame graph.
fn web(shell: &Shell) -> Result<()> {
    let folder = arcprof_testkit::tool("npm");
    cmd!(shell, "npm install --silent --no-audit --prefix {folder} --save-exact {FROM_NPM...}")
        .run()?;
    let programs = folder.join("node_modules/.bin");
    let _inside = shell.push_dir("profiler/src/report/web");
    cmd!(shell, "{programs}/biome ci --error-on-warnings .").run()?;
    Ok(cmd!(shell, "{programs}/tsc --project .").run()?)
}

pub fn run(shell: &Shell) -> Result<()> {
    system::install(shell, &[PACKAGES, system::TEST_PACKAGES].concat())?;
    crate::imports::check(shell)?;
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "rustfmt --check --edition 2024 profiler/agent/lib.rs").run()?;
    cmd!(shell, "cargo check --locked --workspace --all-targets").run()?;
    cmd!(shell, "cargo clippy --locked --workspace --all-targets -- -D warnings").run()?;
    // --all-targets leaves out the tests that do not run by default.
    cmd!(shell, "cargo clippy --locked --workspace --test vm --test systems -- -D warnings")
        .run()?;
    let scripts = ["postinst", "prerm", "postrm"].map(|name| format!("packaging/debian/{name}"));
    let suites = ["gawk", "leveldb"].map(|name| format!("xtask/src/suites/{name}.sh"));
    cmd!(shell, "shellcheck .ci/run tests/systems/bin/gcc {scripts...} {suites...}").run()?;
    cmd!(shell, "protoc --descriptor_set_out=/dev/null profiler/src/format/profile.proto").run()?;
    web(shell)?;

    let programs = shell.read_dir(arcprof_testkit::programs())?;
    let ending_in = |ending| {
        Vec::from_iter(
            programs
                .iter()
                .filter(|path| path.extension().is_some_and(|extension| extension == ending)),
        )
    };
    let [c, cpp, headers, fortran, lua, python, perl] =
        ["c", "cpp", "h", "f90", "lua", "py", "pl"].map(ending_in);
    let trial = shell.current_dir().join("profiler/trial/trial.c");
    let c = [c, vec![&trial]].concat();
    let (c, cpp, scratch) = (&c, &cpp, shell.create_temp_dir()?);
    let (scratch, lua_sources) = (scratch.path(), arcprof_testkit::lua_sources());
    cmd!(shell, "clang-format-19 --dry-run --Werror {c...} {cpp...} {headers...}").quiet().run()?;
    let mpi = cmd!(shell, "mpicc --showme:compile").read()?;
    let flags = &Vec::from_iter(mpi.split_whitespace().chain(["-Wall", "-Werror", "-DWORK=work"]));
    cmd!(shell, "gcc -fsyntax-only -fopenmp {flags...} -I{lua_sources} {c...}").quiet().run()?;
    // clang has no nested functions.
    let portable = c.iter().filter(|path| !path.ends_with("live_regs.c"));
    cmd!(shell, "clang-tidy-19 --quiet {portable...} -- {flags...} -I{lua_sources}")
        .quiet()
        .run()?;
    cmd!(shell, "clang-tidy-19 --quiet {cpp...} -- -std=c++20 -Wall -Werror").run()?;
    cmd!(shell, "gfortran -fsyntax-only -std=f2018 -Wall -Wextra -Werror -J{scratch} {fortran...}")
        .run()?;
    let python = &python;
    cmd!(shell, "pyflakes3 {python...}").run()?;
    cmd!(shell, "mypy --strict --cache-dir {scratch} {python...}").run()?;
    cmd!(shell, "perlcritic {perl...}").run()?;
    Ok(cmd!(shell, "luacheck --std lua54 {lua...}").run()?)
}

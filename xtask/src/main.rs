//! `cargo xtask`: everything that a developer runs. Each task gets what it needs by itself.

mod bench;
mod demo;
mod dist;
mod downloads;
mod ebpf;
mod fuzz;
mod imports;
mod installs;
mod lint;
mod matrix;
mod qemu;
mod suites;
mod system;
mod tools;
mod vm;

use anyhow::Result;
use clap::Parser;
use xshell::{Shell, cmd};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Profile a threaded example, and show the result beside gprof's
    Demo,
    /// Run every test, through sudo because many of them need root
    Test {
        /// For `cargo test`, such as a part of a test's name
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Install arcprof from git, from its crates and from its Debian package, and run each
    InstallTest,
    /// Test the portable executable with other glibcs, and with other kernels in QEMU
    Matrix(matrix::Arguments),
    /// Test the Debian package on Linux 6.1, in QEMU
    VmTest {
        /// Parts of the names of ordinary tests to run there [default: a choice of them]
        filters: Vec<String>,
    },
    /// Run real programs' own tests alone, launched and under the daemon, and compare the results
    Suites(suites::Arguments),
    /// Fuzz the parsers
    Fuzz(fuzz::Arguments),
    /// Build the portable executable and the Debian package, into target/dist
    Dist,
    /// Measure speed and memory
    Bench(bench::Arguments),
    /// Run the formatters and linters of every language, and check the imports
    Lint,
    /// Rebuild the eBPF object that arcprof embeds
    BuildEbpf {
        /// Fail if it is stale, and leave it as it is
        #[arg(long)]
        check: bool,
    },
}

fn test(shell: &Shell, arguments: &[String]) -> Result<()> {
    system::install(shell, system::TEST_PACKAGES)?;
    system::install_cross_tools(shell)?;
    tools::install(shell)?;
    let mut cargo = cmd!(shell, "cargo test --locked --no-fail-fast {arguments...}")
        .env("RUST_TEST_THREADS", system::test_threads().to_string());
    if !system::is_root() {
        cargo = cargo.env(
            "CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER",
            "sudo --preserve-env=PATH,HOME,CARGO_HOME,RUSTUP_HOME,RUST_TEST_THREADS",
        );
    }
    // The tests of unprivileged use are written for the kernel's default, which some distributions raise.
    let _default = system::Setting::change(shell, "kernel.perf_event_paranoid", "2")?;
    Ok(cargo.run()?)
}

/// `cargo run` describes this package in variables that ring's build script watches. Passed on, they would
/// have a task and a plain `cargo build` rebuild each other's work.
#[allow(unsafe_code)]
fn forget_own_package() {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in
        names.filter(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        // SAFETY: there is only one thread so far.
        unsafe { std::env::remove_var(name) };
    }
}

fn main() -> Result<()> {
    forget_own_package();
    let shell = &Shell::new()?;
    shell.change_dir(arcprof_testkit::root());
    match Task::parse() {
        Task::Demo => demo::run(shell),
        Task::Test { arguments } => test(shell, &arguments),
        Task::Bench(arguments) => bench::run(shell, &arguments),
        Task::InstallTest => installs::test(shell),
        Task::Matrix(arguments) => matrix::run(shell, &arguments),
        Task::VmTest { filters } => vm::test(shell, &filters),
        Task::Suites(arguments) => suites::run(shell, &arguments),
        Task::Fuzz(arguments) => fuzz::run(shell, &arguments),
        Task::Dist => dist::build(shell).map(drop),
        Task::Lint => lint::run(shell),
        Task::BuildEbpf { check } => ebpf::build(shell, check),
    }
}

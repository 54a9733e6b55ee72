//! Running a choice of the tests with other glibcs, and on other kernels.
//!
//! Each glibc is tested on this machine first. That also builds the tests' programs, which a virtual
//! machine would take too long over, so `tests/systems/bin/gcc` keeps them for it.

mod choice;
mod guest;

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use choice::{GLIBCS, KERNELS, KNOWN_GOOD, Release, UNSTABLE};
use xshell::{Shell, cmd};

use crate::downloads::{self, Glibc, Source};
use crate::{dist, system};

#[derive(clap::Args)]
pub struct Arguments {
    /// Such as glibc-2.17 or linux-5.10 [default: those of CI]
    systems: Vec<String>,
    /// Test every system
    #[arg(long, conflicts_with = "systems")]
    all: bool,
    /// Run the ordinary tests that have this in their names, in place of the usual choice
    #[arg(long, value_name = "NAME")]
    test: Vec<String>,
}

/// The executables, and the tests that they are to run.
struct Suite {
    arcprof: PathBuf,
    ordinary: PathBuf,
    systems: PathBuf,
    /// Has a folder for the programs of each glibc.
    builds: PathBuf,
    tests: Vec<String>,
}

impl Suite {
    fn chosen<'a>(&'a self, usual: &[&'a str]) -> Vec<&'a str> {
        if self.tests.is_empty() {
            usual.into()
        } else {
            self.tests.iter().map(|test| &**test).collect()
        }
    }

    /// What makes the tests use this glibc.
    fn environment(&self, version: &str, glibc: &Glibc) -> Vec<String> {
        let [libraries, libgcc] = [&glibc.libraries, &glibc.libgcc[0]].map(|path| path.display());
        let first = arcprof_testkit::root().join("tests/systems/bin");
        vec![
            format!("PATH={}:/usr/sbin:/usr/bin", first.display()),
            format!("ARCPROF_UNDER_TEST={}", self.arcprof.display()),
            format!("ARCPROF_BUILDS={}", self.builds.join(version).display()),
            format!("ARCPROF_GLIBC={libraries}"),
            format!("ARCPROF_LIBGCC={libgcc}"),
            format!("ARCPROF_GLIBC_OPTIONS={}", glibc.options().join(" ")),
            format!("ARCPROF_LUA={}", arcprof_testkit::lua_sources().display()),
        ]
    }

    /// A name that matches no test would pass unnoticed.
    fn check_names(&self, shell: &Shell) -> Result<()> {
        let all = shell.cmd(&self.ordinary).arg("--list").quiet().read()?;
        let known = |name: &&str| all.contains(name);
        let unknown: Vec<_> =
            self.chosen(&choice::all_tests()).into_iter().filter(|test| !known(test)).collect();
        ensure!(unknown.is_empty(), "there are no tests named {unknown:?}");
        Ok(())
    }

    fn test_glibc(
        &self,
        shell: &Shell,
        version: &str,
        glibc: &Glibc,
        tests: &[&str],
    ) -> Result<()> {
        shell.create_dir(self.builds.join(version))?;
        let run = |executable: &Path, tests: &[&str]| {
            let command = system::as_root(shell, "env").args(self.environment(version, glibc));
            let threads = format!("--test-threads={}", system::test_threads());
            command.arg(executable).arg(threads).args(tests).quiet().run()
        };
        let results = [run(&self.ordinary, &self.chosen(tests)), run(&self.systems, &["glibc::"])];
        ensure!(results.iter().all(Result::is_ok), "the tests failed");
        Ok(())
    }
}

/// Anyone may run what is below this, wherever the checkout is.
fn public_copy(shell: &Shell, glibc: Glibc, folder: &Path) -> Result<Glibc> {
    let [libraries, libgcc] = ["glibc", "libgcc"].map(|name| folder.join(name));
    for (from, to) in [(&glibc.libraries, &libraries), (&glibc.libgcc[0], &libgcc)] {
        shell.create_dir(to)?;
        let is_needed = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.split_once(".so.").is_some_and(|(stem, _)| choice::LIBRARIES.contains(&stem))
        };
        let files = shell.read_dir(from)?.into_iter().filter(is_needed);
        cmd!(shell, "cp -L {files...} {to}").quiet().run()?;
    }
    cmd!(shell, "chmod -R a+rX {folder}").quiet().run()?;
    Ok(glibc.running_from(libraries, libgcc))
}

/// Whether a failure with these packages may be a new one's doing, and not ours.
fn is_untried(packages: &str) -> bool {
    !KNOWN_GOOD.iter().any(|known| packages.contains(known))
}

/// How one system has fared.
struct Verdict {
    line: String,
    is_failure: bool,
}

impl Verdict {
    /// `test` sets its argument to whether a failure is to be excused.
    fn of(name: &str, mut is_excused: bool, test: impl FnOnce(&mut bool) -> Result<()>) -> Verdict {
        println!("\n===== {name}");
        let began = Instant::now();
        let result = test(&mut is_excused);
        let words = match &result {
            Ok(()) => "ok".into(),
            Err(error) if is_excused => {
                format!("WARNING, with packages newer than we know: {error:#}")
            }
            Err(error) => format!("FAILED: {error:#}"),
        };
        let line = format!("{name:<24}{:>4} s  {words}", began.elapsed().as_secs());
        Verdict { line, is_failure: result.is_err() && !is_excused }
    }
}

/// Boots as many at a time as there are CPUs. A glibc is `None` if it could not be fetched.
fn test_kernels(suite: &Suite, kernels: &[(&choice::Kernel, Option<Glibc>)]) -> Vec<Verdict> {
    let (queue, fetching) = (Mutex::new(kernels.iter()), Mutex::new(()));
    let test = |(kernel, glibc): &(&choice::Kernel, Option<Glibc>)| {
        Verdict::of(kernel.name, kernel.suite == UNSTABLE, |is_excused| {
            let (shell, glibc) = (Shell::new()?, glibc.as_ref().context("its glibc is missing")?);
            let fetched = {
                let _turn = fetching.lock();
                downloads::kernel(&shell, kernel.suite)?
            };
            *is_excused &= is_untried(&fetched.packages) || is_untried(&glibc.packages);
            guest::test(&shell, suite, kernel, &fetched.image, glibc)
        })
    };
    let work = || Vec::from_iter(std::iter::from_fn(|| queue.lock().ok()?.next()).map(test));
    std::thread::scope(|scope| {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let workers = Vec::from_iter((0..cpus).map(|_| scope.spawn(work)));
        workers
            .into_iter()
            .flat_map(|worker| worker.join().expect("a worker has panicked"))
            .collect()
    })
}

pub fn run(shell: &Shell, arguments: &Arguments) -> Result<()> {
    let names = GLIBCS
        .iter()
        .map(|glibc| format!("glibc-{}", glibc.version))
        .chain(KERNELS.iter().map(|kernel| kernel.name.into()));
    let names: Vec<_> = names.collect();
    for name in &arguments.systems {
        ensure!(
            names.contains(name),
            "there is no system {name}; choose from {}",
            names.join(", ")
        );
    }
    let is_chosen = |name: &str, by_default| match &arguments.systems[..] {
        [] => by_default || arguments.all,
        systems => systems.iter().any(|system| system == name),
    };
    system::install(shell, &[guest::PACKAGES, system::TEST_PACKAGES].concat())?;
    let scratch = shell.create_temp_dir()?;
    let scratch = scratch.path();
    let suite = Suite {
        arcprof: dist::portable(shell)?,
        ordinary: system::build_test(shell, "end_to_end")?[0].clone(),
        systems: system::build_test(shell, "systems")?[0].clone(),
        builds: scratch.join("builds"),
        tests: arguments.test.clone(),
    };
    suite.check_names(shell)?;
    let _default = system::Setting::change(shell, "kernel.perf_event_paranoid", "2")?;

    let (mut verdicts, mut to_boot) = (Vec::new(), Vec::new());
    for &Release { version, source, is_in_ci } in GLIBCS {
        let has_it = |kernel: &&choice::Kernel| {
            kernel.glibc == version && is_chosen(kernel.name, kernel.is_in_ci)
        };
        let kernels: Vec<_> = KERNELS.iter().filter(has_it).collect();
        let (name, is_unstable) = (format!("glibc-{version}"), source == Source::Debian(UNSTABLE));
        if kernels.is_empty() && !is_chosen(&name, is_in_ci) {
            continue;
        }
        let tests = kernels.iter().flat_map(|kernel| kernel.tests.concat());
        let tests: Vec<_> = choice::OF_GLIBC.iter().copied().chain(tests).collect();
        let mut glibc = None;
        verdicts.push(Verdict::of(&name, is_unstable, |is_excused| {
            let fetched = downloads::glibc(shell, version, source)?;
            *is_excused &= is_untried(&fetched.packages);
            let glibc = glibc.insert(public_copy(shell, fetched, &scratch.join(&name))?);
            suite.test_glibc(shell, version, glibc, &tests)
        }));
        to_boot.extend(kernels.into_iter().map(|kernel| (kernel, glibc.clone())));
    }
    verdicts.extend(test_kernels(&suite, &to_boot));
    println!();
    verdicts.iter().for_each(|verdict| println!("{}", verdict.line));
    let failures = verdicts.iter().filter(|verdict| verdict.is_failure).count();
    ensure!(failures == 0, "the tests failed on {failures} of these systems");
    Ok(())
}

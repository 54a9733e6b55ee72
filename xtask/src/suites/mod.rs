//! Holds real programs' own tests to the same results with arcprof as without it.

mod programs;
mod ways;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use arcprof_testkit::Folder;
use clap::ValueEnum;
use xshell::Shell;

use crate::system;
use programs::Program;
use ways::Run;

#[derive(clap::Args)]
pub struct Arguments {
    /// Whose tests to run [default: all]
    programs: Vec<Program>,
    /// The arcprof to try [default: a release build]
    #[arg(long, value_name = "PATH")]
    arcprof: Option<PathBuf>,
}

fn print_table(suites: &[(&str, Vec<Run>)]) {
    println!("\n| program | way | passed | failed | skipped | seconds | calls | exact |");
    println!("|---|---|--:|--:|--:|--:|--:|---|");
    for (name, runs) in suites {
        for run in runs {
            let [passed, failed, skipped] =
                ["passed", "failed", "skipped"].map(|result| run.count(result));
            let calls = run.calls().map_or("-".into(), |calls| calls.to_string());
            let exact = match &run.report {
                Some(report) if report.json["calls_exact"] == true => "yes",
                Some(_) => "no",
                None => "-",
            };
            let (way, seconds) = (run.way.name(), run.seconds);
            println!(
                "| {name} | {way} | {passed} | {failed} | {skipped} | {seconds:.1} | {calls} | {exact} |"
            );
        }
    }
    println!();
}

/// Prints each test that did not pass every time, and arcprof's notes. Returns the number of faults.
fn compare(name: &str, runs: &[Run]) -> usize {
    let mut faults = 0;
    for test in BTreeSet::from_iter(runs.iter().flat_map(|run| run.results.keys())) {
        let first = runs[0].result(test);
        if runs.iter().any(|run| run.result(test) != first) {
            let each = runs.iter().map(|run| format!("{} ({})", run.result(test), run.way.name()));
            println!("{name}: {test} DIFFERS: {}", Vec::from_iter(each).join(", "));
            faults += 1;
        } else if first != "passed" {
            println!("{name}: {test} {first} in every way");
        }
    }
    for run in runs {
        let way = run.way.name();
        if let Some(report) = &run.report {
            report.notes().lines().for_each(|note| println!("{name} ({way}): note: {note}"));
        }
        if run.count("passed") == 0 {
            println!("{name} ({way}): NO TEST PASSED");
            faults += 1;
        }
        if run.calls() == Some(0) {
            println!("{name} ({way}): NO CALL WAS COUNTED");
            faults += 1;
        }
    }
    faults
}

pub fn run(shell: &Shell, Arguments { programs, arcprof }: &Arguments) -> Result<()> {
    ensure!(system::is_root(), "this task needs root, for the daemon");
    let programs = if programs.is_empty() { Program::value_variants() } else { programs };
    let arcprof = match arcprof {
        Some(path) => path.canonicalize().with_context(|| format!("no {}", path.display()))?,
        None => system::release_build(shell)?,
    };
    let logs = system::target_folder(shell).join("suites");

    let mut suites = Vec::new();
    for &program in programs {
        let suite = programs::build(shell, program)?;
        shell.remove_path(logs.join(suite.name))?;
        let mut runs = Vec::new();
        for &way in suite.ways {
            eprintln!("Testing {} ({})", suite.name, way.name());
            let logs = shell.create_dir(logs.join(suite.name).join(way.name()))?;
            runs.push(ways::run(&Folder::new(&arcprof), &suite, way, &logs));
        }
        suites.push((suite.name, runs));
    }

    print_table(&suites);
    let faults: usize = suites.iter().map(|(name, runs)| compare(name, runs)).sum();
    ensure!(faults == 0, "{faults} of the checks failed\n  The logs are in {}.", logs.display());
    println!("Every test has the same result in every way.");
    Ok(())
}

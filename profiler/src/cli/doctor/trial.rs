//! Recording `trial/trial.c`, whose true profile is known, as a user would.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::analysis::{FunctionTotals, Selection, Totals};
use crate::count::Engine;
use crate::format::native;
use crate::profile::Profile;

const FILES: [(&str, &[u8]); 3] = [
    ("trial", include_bytes!(concat!(env!("OUT_DIR"), "/trial"))),
    ("red", include_bytes!(concat!(env!("OUT_DIR"), "/red"))),
    ("blue", include_bytes!(concat!(env!("OUT_DIR"), "/blue"))),
];
const LEAF_CALLS: [(&str, u64); 1] = [("leaf", 1000)];
const PROFILE: &str = "trial.arcprof";

/// A temporary folder with the program and its plugins.
pub struct Trial {
    folder: TempDir,
    arcprof: PathBuf,
}

fn figure(profile: &Profile, function: &str, of: impl Fn(&FunctionTotals) -> u64) -> u64 {
    let totals = Totals::of(profile, &Selection::default(), false);
    totals.functions.iter().filter(|row| profile[row.id].name == function).map(of).sum()
}

fn check_calls(profile: &Profile, truth: &[(&str, u64)]) -> Result<()> {
    let run = &profile.runs[0];
    ensure!(!run.calls_missing, "{}", run.notes.join(" "));
    for &(function, calls) in truth {
        let counted = figure(profile, function, |row| row.calls.unwrap_or(0));
        ensure!(counted == calls, "it counted {counted} of {calls} calls. {}", run.notes.join(" "));
    }
    Ok(())
}

impl Trial {
    pub fn prepare() -> Result<Trial> {
        let folder = tempfile::Builder::new().prefix("arcprof-doctor-").tempdir()?;
        for (name, bytes) in FILES {
            let path = folder.path().join(name);
            fs::write(&path, bytes)?;
            fs::set_permissions(&path, PermissionsExt::from_mode(0o700))?;
        }
        let trial = Trial { folder, arcprof: std::env::current_exe()? };
        let status = trial.command(trial.program()).arg("calls").status()?;
        ensure!(status.success(), "it ended with {status}");
        Ok(trial)
    }

    fn program(&self) -> PathBuf {
        self.folder.path().join("trial")
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).stdin(Stdio::null());
        command
    }

    fn recorder(&self, engine: Engine) -> Command {
        let mut command = self.command(&self.arcprof);
        command.args(["record", "-q", "--no-gmon", "-o", PROFILE, "--engine", &engine.name()]);
        command.stderr(Stdio::piped());
        command
    }

    /// The profile that a recorder has left, or else its complaint.
    fn outcome(&self, status: ExitStatus, said: &str) -> Result<Profile> {
        match said.split_once("error: ") {
            _ if status.success() => native::decode(File::open(self.folder.path().join(PROFILE))?),
            Some((_, error)) => {
                bail!("{}", error.trim().replace(".\n", "\n").replace("\n  ", ". "))
            }
            None => bail!("it ended with {status}. {}", said.trim()),
        }
    }

    fn record(&self, engine: Engine, words: &[&str]) -> Result<Profile> {
        let ran = self.recorder(engine).arg(self.program()).args(words).output()?;
        self.outcome(ran.status, &String::from_utf8_lossy(&ran.stderr))
    }

    pub fn launch(&self, engine: Engine) -> Result<()> {
        check_calls(&self.record(engine, &["calls"])?, &LEAF_CALLS)
    }

    pub fn exec(&self, engine: Engine) -> Result<()> {
        check_calls(&self.record(engine, &["exec"])?, &LEAF_CALLS)
    }

    pub fn plugins(&self, engine: Engine) -> Result<()> {
        let profile = self.record(engine, &["plugins", "./red", "./blue"])?;
        check_calls(&profile, &[("red", 111), ("blue", 222)])
    }

    pub fn attach(&self, engine: Engine) -> Result<()> {
        let mut command = self.command(self.program());
        let mut target =
            command.arg("wait").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        target.stdout.take().context("it has no output")?.read_exact(&mut [0])?;
        let mut recorder = self.recorder(engine).args(["-p", &target.id().to_string()]).spawn()?;
        let mut messages = BufReader::new(recorder.stderr.take().context("it has no output")?);
        let mut said = String::new();
        while !said.contains("arcprof: recording") && messages.read_line(&mut said)? > 0 {}
        // This closes its input.
        let status = target.wait()?;
        messages.read_to_string(&mut said)?;
        let profile = self.outcome(recorder.wait()?, &said)?;
        ensure!(status.success(), "the process ended with {status}");
        check_calls(&profile, &LEAF_CALLS)
    }

    /// `sampler` is a value of `--sampler`.
    pub fn sample(&self, sampler: &str) -> Result<()> {
        let mut recorder = self.recorder(Engine::None);
        let ran = recorder.args(["--sampler", sampler]).arg(self.program()).arg("spin").output()?;
        let profile = self.outcome(ran.status, &String::from_utf8_lossy(&ran.stderr))?;
        ensure!(
            figure(&profile, "spin", |row| row.total_samples) > 0,
            "a busy function got no samples. {}",
            profile.runs[0].notes.join(" ")
        );
        Ok(())
    }
}

//! `arcprof record`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::output::Output;
use super::{complain, gmon, typed, width_of};
use crate::analysis::{Selection, Totals};
use crate::count::Engine;
use crate::format::{self, native};
use crate::profile::{ModuleId, Profile};
use crate::recording::{Options, Recording};
use crate::report::overview;
use crate::report::words::{percent, shorten};
use crate::sys;

#[derive(clap::Args)]
#[command(override_usage = "arcprof record [OPTIONS] -- COMMAND...")]
pub struct Arguments {
    /// The profile. %p is the pid, %h the host and %% a percent sign [default: PROGRAM.PID.arcprof]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The file for gprof, with the same placeholders [default: gmon.out]
    #[arg(long, value_name = "FILE")]
    gmon: Option<PathBuf>,
    /// Write no file for gprof
    #[arg(long, conflicts_with = "gmon")]
    no_gmon: bool,
    /// Samples per CPU second
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=50_000))]
    frequency: u32,
    /// How calls are counted
    #[arg(long, default_value = "auto")]
    engine: Engine,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    /// The program and its arguments
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn expand(pattern: &Path, pid: u32) -> Result<PathBuf> {
    let (mut bytes, mut path) = (pattern.as_os_str().as_bytes().iter(), Vec::new());
    while let Some(&byte) = bytes.next() {
        match (byte == b'%').then(|| bytes.next()) {
            None => path.push(byte),
            Some(Some(b'%')) => path.push(b'%'),
            Some(Some(b'p')) => path.extend(pid.to_string().bytes()),
            Some(Some(b'h')) => path.extend(sys::host_name().bytes()),
            Some(_) => bail!(
                "{} has an unknown placeholder\n  Write %p for the pid, %h for the host, or %% for a percent sign.",
                pattern.display()
            ),
        }
    }
    Ok(OsString::from_vec(path).into())
}

/// `PROGRAM.PID.arcprof`, with a number added if a run in an earlier container had that pid too.
fn unused_name(program: &Path, pid: u32) -> PathBuf {
    let stem =
        Path::new(program.file_name().unwrap_or_default()).with_added_extension(pid.to_string());
    let name = |number| match number {
        1 => stem.with_added_extension("arcprof"),
        _ => stem.with_added_extension(format!("{number}.arcprof")),
    };
    (1..).map(name).find(|path| path.symlink_metadata().is_err()).unwrap_or_default()
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let Arguments { output, gmon, no_gmon, frequency, engine, quiet, command } = arguments;
    let Some(program) = command.first().map(PathBuf::from) else {
        bail!(
            "no command to profile\n  Give it after two dashes: arcprof record -- ./program ARGUMENTS"
        )
    };
    let recording = Recording::prepare(command, Options { frequency, engine })?;
    let pid = recording.pid();
    let path =
        output.map_or_else(|| Ok(unused_name(&program, pid)), |pattern| expand(&pattern, pid))?;
    let output = Output::check(path, "-o")?;
    let gmon_path = expand(gmon.as_deref().unwrap_or("gmon.out".as_ref()), pid)?;
    let gmon_output = (!no_gmon).then(|| Output::check(gmon_path, GMON_OPTIONS)).transpose()?;
    for taken in [Some(&program), gmon_output.as_ref().map(|gmon| &gmon.path)].into_iter().flatten()
    {
        ensure!(
            output.is_stream() || std::path::absolute(taken)? != std::path::absolute(&output.path)?,
            "the profile would replace {}\n  Choose another name with -o.",
            taken.display()
        );
    }

    let save = |profile: &Profile| output.write(&native::encode(profile)?);
    let mut warned = false;
    let profile = recording.run(|so_far| {
        if !output.is_stream()
            && let Err(error) = save(so_far)
            && !std::mem::replace(&mut warned, true)
        {
            complain("warning", &error.context("no checkpoint"));
        }
    })?;
    profile.validate()?;
    save(&profile).map_err(|error| rescue(&profile, &program, pid, error))?;
    let written =
        gmon_output.map(|output| write_gmon(&profile, &output, gmon.is_some())).transpose()?;
    if !quiet {
        let _ = summarize(&profile, &output.path, &written.unwrap_or_default());
    }
    Ok(profile.runs[0].exit_status.unwrap_or(0) as u8)
}

const GMON_OPTIONS: &str = "--gmon, or give --no-gmon";

/// A run can take days, so its profile goes to the temporary folder rather than nowhere.
fn rescue(profile: &Profile, program: &Path, pid: u32, error: anyhow::Error) -> anyhow::Error {
    let save = || {
        let name = unused_name(program, pid).to_string_lossy().into_owned();
        let mut file =
            tempfile::Builder::new().prefix("rescued-").suffix(&format!("-{name}")).tempfile()?;
        file.write_all(&native::encode(profile)?)?;
        anyhow::Ok(file.keep()?.1)
    };
    match save() {
        Ok(path) => anyhow::anyhow!("{error:#}\n  The profile is in {} instead.", path.display()),
        Err(_) => error,
    }
}

fn write_gmon(profile: &Profile, main: &Output, always: bool) -> Result<Vec<(ModuleId, PathBuf)>> {
    let mut files = gmon::files(profile, &main.path, always);
    files.retain(|(_, path)| *path == main.path || !main.is_stream());
    for (module, path) in &files {
        Output::check(path.clone(), GMON_OPTIONS)?
            .write(&format::gmon::encode(profile, *module))?;
    }
    Ok(files)
}

fn summarize(profile: &Profile, path: &Path, gmon_files: &[(ModuleId, PathBuf)]) -> io::Result<()> {
    const SHOWN: usize = 3;
    let (mut text, width) = (Vec::new(), width_of(io::stderr()));
    let totals = Totals::of(profile, &Selection::default(), false);
    writeln!(text, "arcprof: wrote {}", typed(path))?;
    overview::write(&mut text, profile, &totals, width)?;
    let hottest =
        totals.functions.iter().take(SHOWN).filter(|row| row.self_samples > 0).map(|row| {
            format!(
                "{} {}",
                shorten(&profile[row.id].name, 40),
                percent(row.self_seconds, totals.cpu_seconds)
            )
        });
    if let hottest @ [_, ..] = &hottest.collect::<Vec<_>>()[..] {
        overview::write_fact(&mut text, width, "Hottest", &hottest.join(", "))?;
    }
    if let Some(caveat) = gmon::caveat(profile).filter(|_| !gmon_files.is_empty()) {
        overview::write_fact(&mut text, width, "Note", &caveat)?;
    }
    writeln!(text, "Next: arcprof report {}", typed(path))?;
    let here = std::env::current_dir().unwrap_or_default();
    for (module, gmon) in gmon_files.iter().take(SHOWN) {
        let binary = Path::new(&profile[*module].path);
        writeln!(
            text,
            "  or: gprof {} {}",
            typed(binary.strip_prefix(&here).unwrap_or(binary)),
            typed(gmon)
        )?;
    }
    if let more @ 1.. = gmon_files.len().saturating_sub(SHOWN) {
        writeln!(text, "      and {more} more, one for each -pg module")?;
    }
    // In one piece, so that the summaries of MPI ranks don't mix.
    io::stderr().write_all(&text)
}

//! `arcprof export`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::input::Contents;
use super::output::{Output, print, remark};
use super::typed;
use super::views::{Filters, Input};
use crate::analysis::{Filter, Selection, drop_calls_outside};
use crate::export::{self, callgrind, folded, pprof, speedscope};
use crate::format::gmon::{Gmon, main_module, symbols};
use crate::gprof::{Program, clone_warning, omissions};
use crate::profile::Profile;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// For GNU gprof, about one program or library
    Gmon,
    /// For `go tool pprof`, and services that take its format
    Pprof,
    /// For KCachegrind and callgrind_annotate
    Callgrind,
    /// For flame graph tools
    Folded,
    /// For speedscope, with a timeline of each thread
    Speedscope,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// The tool that is to read it
    #[arg(long)]
    format: Format,
    /// Write to this file, and not to standard output
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// With gmon, also write the table for `gprof -S`, which names compiler clones
    #[arg(long, value_name = "FILE")]
    symbols: Option<PathBuf>,
    /// What is exported, or shown first where a format has room for all: cpu, wait, wall, or a count such as instructions
    #[arg(long, default_value = "cpu")]
    metric: String,
    /// With folded or speedscope, give inlined code frames of its own, as pprof always does
    #[arg(long)]
    inlines: bool,
    #[command(flatten)]
    input: Input,
}

impl Arguments {
    fn misuse(&self) -> Option<&'static str> {
        let is_binary = matches!(self.format, Format::Gmon | Format::Pprof);
        if self.symbols.is_some() && self.format != Format::Gmon {
            Some("--symbols goes with --format gmon")
        } else if self.inlines && matches!(self.format, Format::Gmon | Format::Callgrind) {
            Some("--inlines goes with --format folded, speedscope or pprof")
        } else if self.metric != "cpu" && self.format == Format::Gmon {
            Some("a gmon file holds only CPU time, so --metric goes with the other formats")
        } else if self.symbols.is_some() && self.symbols == self.output {
            Some("--symbols and -o name the same file")
        } else if is_binary && self.output.is_none() && io::stdout().is_terminal() {
            Some("this format is not text, so name a file with -o")
        } else {
            None
        }
    }

    /// An export holds less than its source, so it must never replace one.
    fn destination(&self, path: &Option<PathBuf>, option: &'static str) -> Result<Option<Output>> {
        let Some(path) = path else { return Ok(None) };
        ensure!(
            !(Contents::is_profile(path) || self.input.reader.reads(&self.input.files, path)),
            "{option} would replace {}, which is a profile or an input\n  Choose another name.",
            path.display()
        );
        Output::check(path.clone(), option).map(Some)
    }

    /// Here `--module` says which module the file is about.
    fn gmon(
        &self,
        profile: Profile,
        table: Option<Output>,
        notes: &mut Vec<String>,
    ) -> Result<Vec<u8>> {
        let Filters { filter, .. } = &self.input.filters;
        let allowed = filter.modules(&profile);
        let others = Filter { modules: Vec::new(), ..filter.clone() }.select(&profile, false)?;
        let profile = &self.input.filters.cut(others, &profile, false).narrow(profile);
        let module = main_module(profile, |id| allowed[id.index()])
            .context("the profile has no program or library")?;

        notes.extend(profile_notes(profile));
        notes.extend(omissions(profile, module));
        let rest = profile.modules.iter().enumerate().filter(|it| it.0 != module.index());
        let rest: Vec<_> = rest.filter(|it| it.1.instrumented).map(|it| &*it.1.path).collect();
        if !rest.is_empty() {
            let rest = rest.join(", ");
            notes.push(format!("A gmon file holds one module. --module chooses among: {rest}"));
        }
        let mut gmon = Gmon::of(profile, module);
        // Only a gmon file can be from another machine, and its program has just been read.
        if profile.runs.iter().all(|run| run.estimated)
            && let Ok(program) = Program::open(profile[module].path.as_ref())
        {
            gmon.machine = program.machine();
        }
        let file = gmon.bytes_within_limit()?;
        let mut command = "gprof".to_owned();
        if let Some(table) = table {
            table.write(&symbols::encode(&symbols::of(profile, module)))?;
            command += &format!(" -S{}", typed(&table.path));
        } else if let Some(caveat) = clone_warning(profile) {
            notes.push(caveat + " --symbols writes a table that puts gprof right.");
        }
        if let Some(path) = &self.output {
            let binary = typed(profile[module].path.as_ref());
            notes.push(format!("Read it with: {command} {binary} {}", typed(path)));
        }
        Ok(file)
    }
}

/// What was wrong with a gmon file has been said as it was read.
fn profile_notes(profile: &Profile) -> Vec<String> {
    if profile.runs.iter().all(|run| run.estimated) { Vec::new() } else { export::notes(profile) }
}

pub fn run(arguments: Arguments) -> Result<u8> {
    if let Some(misuse) = arguments.misuse() {
        remark("error", misuse);
        return Ok(2);
    }
    let output = arguments.destination(&arguments.output, "-o")?;
    let table = arguments.destination(&arguments.symbols, "--symbols")?;
    let inlines = arguments.inlines || arguments.format == Format::Pprof;
    let (mut profile, selection) = arguments.input.read(inlines, &arguments.metric)?;
    let (metric, noun) = (selection.metric, selection.metric.noun(&profile));

    let mut notes = Vec::new();
    let file = if arguments.format == Format::Gmon {
        selection.focus.iter().for_each(|focus| drop_calls_outside(&mut profile, focus));
        arguments.gmon(profile, table, &mut notes)?
    } else {
        let Arguments { input: Input { filters, .. }, format, .. } = &arguments;
        let selection = filters.cut(selection, &profile, inlines);
        let profile = &selection.narrow(profile);
        notes.extend(profile_notes(profile));
        if profile.runs.iter().any(|run| run.estimated) {
            let is_shared = *format == Format::Callgrind;
            notes.push(if is_shared { callgrind::ESTIMATED } else { export::LEAVES }.into());
        }
        match format {
            Format::Callgrind => callgrind::encode(profile, metric)?,
            Format::Folded => {
                notes.extend(metric.measure().map(|_| export::SHARED.into()));
                folded::encode(profile, inlines, metric)
            }
            Format::Speedscope => {
                ensure!(
                    metric.measure().is_none(),
                    "{noun} are not kept by time, which this format needs\n  speedscope also opens `--format folded`."
                );
                ensure!(
                    profile.runs.iter().all(|run| run.slice_ns > 0),
                    "the profile has a run with no timeline, as a gmon file or an older arcprof's \
                     has\n  speedscope also opens `--format folded`, which needs none."
                );
                let Selection { metric, window, .. } = selection;
                let all = Selection { metric, window, ..Selection::default() };
                speedscope::encode(profile, &all, inlines)
            }
            _ => pprof::encode(profile, metric),
        }
    };
    if file.is_empty() {
        notes.push(format!("There is no {noun} here, so there are no stacks."));
    }
    match output {
        Some(output) => output.write(&file)?,
        None => print(|out| out.write_all(&file))?,
    }
    notes.iter().for_each(|note| remark("note", note));
    Ok(0)
}

//! `arcprof export`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::input::Contents;
use super::output::{Output, print, remark};
use super::typed;
use super::views::{Filters, Input};
use crate::analysis::assembly::Costs;
use crate::analysis::{Filter, Selection, Totals, drop_calls_outside};
use crate::export::{self, bencher, bolt, callgrind, folded, pprof, speedscope};
use crate::format::gmon::{Gmon, main_module, symbols};
use crate::gprof::{Program, UnexecutedLines, clone_warning, omissions};
use crate::profile::{INSTRUCTIONS, Profile};
use crate::symbolize::Disassembler;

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
    /// For `llvm-bolt -data`: the branches of one program or library, from `record --instructions`
    Bolt,
    /// For `bencher run --adapter json`: the counts of the run and of each region
    Bencher,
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
        let has_only_counts = matches!(self.format, Format::Bolt | Format::Bencher);
        let Filters { filter, steering, .. } = &self.input.filters;
        if self.symbols.is_some() && self.format != Format::Gmon {
            Some("--symbols goes with --format gmon")
        } else if self.inlines
            && !matches!(self.format, Format::Folded | Format::Speedscope | Format::Pprof)
        {
            Some("--inlines goes with --format folded, speedscope or pprof")
        } else if self.metric != "cpu" && self.format == Format::Gmon {
            Some("a gmon file holds only CPU time, so --metric goes with the other formats")
        } else if self.metric != "cpu" && has_only_counts {
            Some("this format has all the counts and no time, so --metric goes with the others")
        } else if has_only_counts && !steering.focus.is_empty() {
            Some(
                "--focus needs stacks, and counts have none. Record with --region, and give --region here",
            )
        } else if self.format == Format::Bolt
            && (!steering.hide.is_empty()
                || !filter.functions.is_empty()
                || self.input.filters.has_top())
        {
            Some(
                "BOLT needs all of a file's code, so --hide, --function and --top go with the other formats",
            )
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
        let rest = profile.modules.iter().enumerate().filter(|&(index, _)| index != module.index());
        let rest: Vec<_> =
            rest.filter(|(_, other)| other.instrumented).map(|(_, other)| &*other.path).collect();
        if !rest.is_empty() {
            let rest = rest.join(", ");
            notes.push(format!("A gmon file holds one module. --module chooses among: {rest}"));
        }
        let mut gmon = UnexecutedLines::new(profile).add_to(Gmon::of(profile, module), module);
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

    /// Here too `--module` says which module the file is about.
    fn bolt(&self, profile: Profile, notes: &mut Vec<String>) -> Result<Vec<u8>> {
        let filter = &self.input.filters.filter;
        let allowed = filter.modules(&profile);
        let profile = &filter.select_threads(&profile)?.narrow(profile);
        let totals = Totals::of(profile, &Selection::default(), false);
        let counted = totals.measure_named(profile, INSTRUCTIONS).context(
            "the profile has no counts of instructions, which BOLT needs\n  Record it with --instructions, and choose no window.",
        )?;
        let mut modules = Vec::from_iter(counted.modules().filter(|id| allowed[id.index()]));
        modules.sort_by_key(|&id| (Some(id) != profile.program(), id));
        let &module = modules.first().context("no instructions were counted in that module")?;

        let disassembler = Disassembler::new(profile, &self.input.reader.exe).without_lines();
        let symbols = disassembler.symbols(module)?;
        let name = profile[module].name();
        ensure!(
            !symbols.is_empty(),
            "{name} has no symbols, which BOLT needs\n  Name the file as it was before strip, with --exe."
        );
        let costs = Costs::of(profile, &Selection::default(), &totals);
        let mut functions = Vec::new();
        for row in totals.functions.iter().filter(|row| profile[row.id].module == module) {
            if counted.of(profile, row.id) > Some(0) && profile[row.id].size > 0 {
                functions.push(costs.rows(row.id, disassembler.instructions(row.id)?));
            }
        }
        notes.extend(export::notes_on_counts(profile));
        if let Some(path) = &self.output {
            let (binary, data) = (typed(profile[module].path.as_ref()), typed(path));
            notes.push(format!(
                "Use it with: llvm-bolt {binary} -o OUT -data {data} -reorder-blocks=ext-tsp -split-functions"
            ));
        }
        Ok(bolt::encode(profile, module, &functions, symbols))
    }

    /// The formats that hold all modules.
    fn convert(
        &self,
        profile: Profile,
        selection: Selection,
        inlines: bool,
        notes: &mut Vec<String>,
    ) -> Result<Vec<u8>> {
        let (metric, noun) = (selection.metric, selection.metric.noun(&profile));
        let selection = self.input.filters.cut(selection, &profile, inlines);
        let profile = &selection.narrow(profile);
        if self.format == Format::Bencher {
            notes.extend(export::notes_on_counts(profile));
            return bencher::encode(profile, self.input.reader.regions.is_empty());
        }
        notes.extend(profile_notes(profile));
        if profile.runs.iter().any(|run| run.estimated) {
            let is_shared = self.format == Format::Callgrind;
            notes.push(if is_shared { callgrind::ESTIMATED } else { export::LEAVES }.into());
        }
        let file = if self.format == Format::Callgrind {
            callgrind::encode(profile, metric)?
        } else if self.format == Format::Folded {
            notes.extend(metric.measure().map(|_| export::SHARED.into()));
            folded::encode(profile, inlines, metric)
        } else if self.format == Format::Speedscope {
            ensure!(
                metric.measure().is_none(),
                "{noun} are not kept by time, which this format needs\n  speedscope also opens `--format folded`."
            );
            ensure!(
                profile.runs.iter().all(|run| run.slice_ns > 0),
                "the profile has a run with no timeline, as a gmon file or an older arcprof's \
                 has\n  speedscope also opens `--format folded`, which needs none."
            );
            let all = Selection { metric, window: selection.window, ..Selection::default() };
            speedscope::encode(profile, &all, inlines)
        } else {
            pprof::encode(profile, metric)
        };
        if file.is_empty() {
            notes.push(format!("There is no {noun} here, so there are no stacks."));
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
    let mut notes = Vec::new();
    let file = match arguments.format {
        Format::Gmon => {
            selection.focus.iter().for_each(|focus| drop_calls_outside(&mut profile, focus));
            arguments.gmon(profile, table, &mut notes)?
        }
        Format::Bolt => arguments.bolt(profile, &mut notes)?,
        Format::Pprof
        | Format::Callgrind
        | Format::Folded
        | Format::Speedscope
        | Format::Bencher => arguments.convert(profile, selection, inlines, &mut notes)?,
    };
    match output {
        Some(output) => output.write(&file)?,
        None => print(|out| out.write_all(&file))?,
    }
    notes.iter().for_each(|note| remark("note", note));
    Ok(0)
}

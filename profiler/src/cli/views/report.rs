//! `arcprof report`.

use anyhow::{Result, ensure};

use super::destination::Destination;
use super::{Input, SourceFolders};
use crate::analysis::{Split, TailCalls};
use crate::report::layout::Layout;
use crate::report::source::Sources;
use crate::report::{View, dot, flamegraph, html, json, text, tree};
use crate::symbolize::Disassembler;

/// The rows of a list of the text, the rows of a tree, and the functions of a call graph.
const ROWS: usize = 20;
const BRANCHES: usize = 60;
const NODES: usize = 30;
/// The columns of a name in a picture.
const NAME_WIDTH: usize = 40;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// The flat profile, the call graph and the threads
    Text,
    /// The call tree, the costliest branch first
    Tree,
    /// Every figure, for scripts
    Json,
    /// One page with tables, pictures and source, which needs no network
    Html,
    /// A flame graph, as SVG
    Flamegraph,
    /// The call graph, for graphviz
    Dot,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// What to write [default: by the ending of OUT, or else text]
    #[arg(long)]
    format: Option<Format>,
    #[command(flatten)]
    destination: Destination,
    /// What is sorted and drawn: cpu, wait, wall, or a count such as instructions
    #[arg(long, default_value = "cpu", overrides_with = "metric")]
    metric: String,
    /// One report for each process, thread or service
    #[arg(long, value_name = "BY")]
    split: Option<Split>,
    /// Show inlined code as functions of its own
    #[arg(long)]
    inlines: bool,
    #[command(flatten)]
    sources: SourceFolders,
    /// Put no source text and no machine code into the page
    #[arg(long, conflicts_with = "source_dir")]
    no_source: bool,
    #[command(flatten)]
    input: Input,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let Arguments { destination, split, inlines, .. } = &arguments;
    let filters = &arguments.input.filters;
    let format = arguments.format.unwrap_or(match destination.extension() {
        Some("json") => Format::Json,
        Some("html") => Format::Html,
        Some("svg") => Format::Flamegraph,
        Some("dot" | "gv") => Format::Dot,
        _ => Format::Text,
    });
    for (markup, ending) in [(Format::Html, "html"), (Format::Flamegraph, "svg")] {
        ensure!(
            format != markup || !destination.is_terminal(),
            "this format is for a browser, and not for a terminal\n  Give -o profile.{ending}."
        );
    }
    let sink = destination.open()?;
    let (ref profile, mut selection) = arguments.input.read(*inlines, &arguments.metric)?;
    if !matches!(format, Format::Text | Format::Tree | Format::Dot) {
        selection = filters.cut(selection, profile, *inlines);
    }
    let view = &View { profile, selection, split: *split, inlines: *inlines };
    let width = if destination.wide { usize::MAX } else { NAME_WIDTH };
    let picture = Layout { width, top: filters.top_or(NODES), has_colour: false };
    let disassembler = Disassembler::new(profile, &arguments.input.reader.exe);
    let disassemble = |function| disassembler.instructions(function);
    let mut sources = Sources::none(profile);
    if !arguments.no_source {
        sources = arguments.sources.of(profile)?;
        sources.disassemble = Some(&disassemble);
    }
    let tail_calls = || {
        let disassembler = Disassembler::new(profile, &arguments.input.reader.exe).without_lines();
        TailCalls::of(profile, *inlines, |id| disassembler.instructions(id).unwrap_or_default())
    };
    sink.write(|out| match format {
        Format::Text => {
            let rerun = arguments.input.rerun(profile);
            text::write(out, view, destination.layout(filters.top_or(ROWS)), &rerun, &tail_calls())
        }
        Format::Tree => tree::write(out, view, destination.layout(filters.top_or(BRANCHES))),
        Format::Json => json::write(out, view),
        Format::Html => html::write(out, view, sources, picture, &tail_calls()),
        Format::Flamegraph => flamegraph::write(out, view, picture),
        Format::Dot => dot::write(out, view, picture, &tail_calls()),
    })?;
    Ok(0)
}

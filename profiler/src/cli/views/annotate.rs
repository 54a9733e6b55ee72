//! `arcprof annotate`.

use anyhow::{Result, ensure};

use super::destination::Destination;
use super::{Input, SourceFolders, TextOrJson};
use crate::cli::symbolize::InPassing;
use crate::profile::Module;
use crate::report::View;
use crate::report::annotate::Annotation;
use crate::symbolize::Disassembler;

/// How many of the functions that match are shown as text.
const FUNCTIONS: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// A name, a symbol, or a glob such as 'lua*'
    function: String,
    /// For people, or for scripts
    #[arg(long, default_value = "text")]
    format: TextOrJson,
    /// What the lines show: cpu, wait, wall, or a count such as instructions
    #[arg(long, default_value = "cpu")]
    metric: String,
    /// Show its instructions under their source lines, from the binary
    #[arg(long)]
    asm: bool,
    /// How many lines to show on each side of one that has time or calls
    #[arg(short = 'C', long, value_name = "N", default_value_t = 3)]
    context: u32,
    #[command(flatten)]
    sources: SourceFolders,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    input: Input,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let Arguments { function, format, destination, .. } = arguments;
    let mut input = arguments.input;
    let sink = destination.open()?;
    input.filters.filter.functions.insert(0, function.clone());
    let (mut reading, servers) = (input.reader.sum(&input.files)?, InPassing::new(false));
    if let Some(servers) = &servers {
        reading.profile = servers.complete_function(reading.profile, &function)?;
    }
    let (ref profile, selection) = input.select(reading, true, &arguments.metric)?;
    let view = View { profile, selection, split: None, inlines: true };
    let layout = destination.layout(input.filters.top_or(format.rows(FUNCTIONS)));
    let mut annotation = match format {
        TextOrJson::Text => Annotation::new(&view, layout.top),
        TextOrJson::Json => Annotation::with_times(&view, layout.top),
    };
    ensure!(
        !annotation.is_empty(),
        "no function {function} was called or sampled in what the other options leave"
    );
    let fetch = |module: &Module, path: &str| servers.as_ref()?.source(&module.build_id, path);
    let disassembler = Disassembler::new(profile, &input.reader.exe);
    let disassemble = |function| disassembler.instructions(function);
    let sources = &mut arguments.sources.of(profile)?;
    sources.fetch = Some(&fetch);
    sources.disassemble = Some(&disassemble);
    if arguments.asm {
        annotation.add_assembly(sources)?;
    }
    sink.write(|out| match format {
        TextOrJson::Text => annotation.write_text(out, sources, layout, arguments.context),
        TextOrJson::Json => annotation.write_json(out, sources),
    })?;
    Ok(0)
}

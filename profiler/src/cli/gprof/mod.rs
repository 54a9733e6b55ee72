//! `arcprof gprof`, which is also what a link named gprof runs.

mod load;
mod options;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use load::Inputs;
use options::Options;

use super::complain;
use super::output::Output;
use super::output::{print, remark};
use crate::format::gmon::symbols;
use crate::gprof::ordering::{self, FileMap};
use crate::gprof::text::{self, Listing, Text};
use crate::gprof::{Figures, Settings, Spec, Table, Tally};
use crate::profile::printable;
use crate::symbolize::Lines;
use crate::sys::open_regular;

/// For an `@FILE`, a symbol table or a source file.
const MAX_TEXT: u64 = 256 << 20;
pub const HELP: &str = include_str!("help.txt");

/// gprof's arguments, if this process is to stand in for it.
pub fn arguments() -> Option<Vec<OsString>> {
    let mut words = std::env::args_os();
    let program = PathBuf::from(words.next()?);
    // A toolchain's may have a prefix, as in x86_64-linux-gnu-gprof.
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    (name.rsplit('-').next() == Some("gprof") || words.next()? == "gprof").then(|| words.collect())
}

fn read_small(path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(MAX_TEXT + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_TEXT, "it is past the limit of 256 MiB");
        Ok(bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The parts of the text that are to be printed.
struct Parts {
    flat: bool,
    graph: bool,
    counts: bool,
    source: bool,
}

impl Parts {
    fn choose(options: &Options, inputs: &Inputs) -> Result<Parts> {
        let asked = [options.flat, options.graph, options.counts, options.source];
        let has_order = options.function_order || options.file_order.is_some();
        let is_default =
            !(asked.contains(&Some(true)) || options.sum || options.file_info || has_order);
        let has_blocks = !inputs.sum.blocks.is_empty();
        let (has_time, has_calls) = (inputs.sum.rate != 0, !inputs.sum.arcs.is_empty());
        let parts = Parts {
            flat: options.flat.unwrap_or(is_default && has_time),
            graph: options.graph.unwrap_or(is_default && has_calls),
            counts: options.counts.unwrap_or(is_default && has_blocks && !has_time && !has_calls),
            source: options.source == Some(true),
        };
        let name = inputs.files[0].0.display();
        ensure!(has_time || !parts.flat, "{name} has no histogram, so there is no flat profile");
        let no_calls = format!(
            "{name} has no calls. The code must be compiled with -pg, as well as linked with it."
        );
        ensure!(has_calls || !(parts.graph || has_order), no_calls);
        if !has_calls && is_default {
            remark("warning", &no_calls);
        }
        if has_blocks && (parts.counts || parts.source) && !options.settings.by_line {
            remark("note", &format!("{name} has counts of basic blocks, which -l shows."));
        }
        Ok(parts)
    }
}

fn read_map(path: &Path) -> Result<FileMap> {
    let text = String::from_utf8_lossy(&read_small(path)?).into_owned();
    FileMap::parse(&text).with_context(|| format!("cannot read the map {}", path.display()))
}

fn table(
    options: &Options,
    inputs: &Inputs,
    parts: &Parts,
    map: Option<&FileMap>,
) -> Result<Table> {
    let settings = &options.settings;
    let mut table = match (&options.symbols, &inputs.program) {
        (Some(path), _) => {
            let text = String::from_utf8_lossy(&read_small(path)?).into_owned();
            let table =
                symbols::decode(&text).and_then(|symbols| Table::of_symbols(symbols, settings));
            table.with_context(|| format!("cannot read the symbols in {}", path.display()))?
        }
        (None, Some(program)) => Table::of_program(program, settings)?,
        (None, None) => {
            let symbols = inputs.symbols.iter().map(|(&address, name)| (address, &**name, false));
            Table::of_symbols(symbols, settings)?
        }
    };
    map.iter().for_each(|map| map.join_rows(&mut table));
    let Settings { by_line, file_names, static_calls, no_static, unused, .. } = *settings;
    let Some(program) = &inputs.program else {
        ensure!(
            !(by_line || file_names || static_calls || no_static || unused || parts.source),
            "-l, -A, -a, -c, -z and --inline-file-names need the program, which is gone or has been \
             rebuilt\n  Name it before the profile."
        );
        return Ok(table);
    };

    let mut lines = Lines::default();
    let needs_all = by_line || file_names || parts.counts || parts.source;
    let needs_all = needs_all || settings.specs().any(Spec::needs_sources);
    if needs_all || parts.graph && options.symbols.is_none() {
        table.find_sources(program, &mut lines, !needs_all);
    }
    if static_calls && program.x86_bits().is_none() {
        remark("warning", "-c finds calls only in x86 code, so it has no effect.");
    }
    let has_lines = table.rows.iter().any(|row| row.source.is_some());
    if by_line && has_lines {
        let used = Tally::of(&inputs.sum, &table, Some(program), &Settings::default()).used();
        table.split(program, &mut lines, |row| unused || parts.source || used[row]);
    }
    if needs_all {
        lines.notes().for_each(|note| remark("warning", &note));
    }
    // With faulty debug information, the functions' own rows are still right.
    let has_enough =
        !(by_line || parts.source) || has_lines || lines.fault(&program.image).is_some();
    ensure!(
        has_enough || !lines.has_read(&program.image),
        "the debug information of {} gives no line numbers, which -l and -A need\n  \
         It is damaged or incomplete. Build the program again, with -g for every file.",
        program.name
    );
    ensure!(
        has_enough,
        "{} has no line numbers, which -l and -A need\n  Compile it with -g.",
        program.name
    );
    Ok(table)
}

/// A listing's file: where it was compiled, or else by any end of its path in one of the folders.
fn find_source(listing: &Listing, options: &Options, inputs: &Inputs) -> Option<Vec<u8>> {
    let path = Path::new(listing.path);
    let more = std::env::var_os("GPROF_PATH");
    let more = more.iter().flat_map(std::env::split_paths);
    let folders: Vec<_> = options.folders.iter().cloned().chain(more).chain([".".into()]).collect();
    let parts: Vec<_> = path.iter().filter(|part| *part != "/").collect();
    let ends = (0..parts.len()).map(|skipped| PathBuf::from_iter(&parts[skipped..]));
    let elsewhere = ends.flat_map(|end| folders.iter().map(move |folder| folder.join(&end)));
    let Some(found) = [path.into()]
        .into_iter()
        .chain(elsewhere)
        .find(|candidate| open_regular(candidate).is_ok())
    else {
        remark("warning", &format!("cannot find {}. -I names folders to look in.", listing.path));
        return None;
    };
    let changed = |path: &Path| path.metadata().and_then(|metadata| metadata.modified()).ok();
    if changed(&found) > changed(inputs.program.as_ref()?.image.path.as_ref()) {
        let text =
            format!("{} is newer than the program, so its lines may have moved.", found.display());
        remark("warning", &text);
    }
    read_small(&found).map_err(|error| complain("warning", &error)).ok()
}

/// The annotated files for standard output. With `-y` they are written instead.
fn annotate(text: &Text, options: &Options, inputs: &Inputs) -> Result<Vec<u8>> {
    let (mut out, mut separate) = (Vec::new(), BTreeMap::<_, Vec<u8>>::new());
    for listing in text.listings() {
        let Some(source) = find_source(&listing, options, inputs) else { continue };
        let name = listing.path.rsplit('/').next().unwrap_or_default();
        // Files of one name in several folders follow each other.
        let out = if options.separate_files { separate.entry(name).or_default() } else { &mut out };
        let gap = if out.is_empty() { "" } else { "\n\x0c\n" };
        if !(options.separate_files && out.is_empty()) {
            writeln!(out, "{gap}*** File {}:", printable(listing.path))?;
        }
        text.annotate(out, &listing, &source)?;
    }
    for (name, bytes) in separate {
        write_here(&format!("{name}-ann"), &bytes)?;
    }
    Ok(out)
}

fn write_here(name: &str, bytes: &[u8]) -> Result<()> {
    Output::check(name.into(), "cd")?.write(bytes)
}

type Page<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

fn report(options: &Options) -> Result<()> {
    let inputs = &Inputs::read(options)?;
    let (parts, settings) = (Parts::choose(options, inputs)?, &options.settings);
    let map = options.file_order.as_deref().map(read_map).transpose()?;
    let table = &table(options, inputs, &parts, map.as_ref())?;
    for spec in settings.specs().filter(|spec| !spec.rows(table).contains(&true)) {
        remark(
            "warning",
            &format!("no function or line matches `{}`, so it has no effect.", spec.0),
        );
    }
    if options.sum {
        write_here("gmon.sum", &inputs.sum.bytes_within_limit()?)?;
    }
    let tally = Tally::of(&inputs.sum, table, inputs.program.as_ref(), settings);
    let text = Text { table, figures: &Figures::of(tally, table, settings), settings };
    let annotated = if parts.source { annotate(&text, options, inputs)? } else { Vec::new() };

    let file_info = |out: &mut dyn Write| {
        let mut files = inputs.files.iter();
        files
            .try_for_each(|(path, records)| text::file_info(out, &path.to_string_lossy(), *records))
    };
    let pages: [(bool, Page); 5] = [
        (options.file_info, &file_info),
        (parts.flat, &|out| text.flat(out)),
        (parts.graph, &|out| text.graph(out)),
        (parts.counts, &|out| text.counts(out)),
        (!annotated.is_empty(), &|out| out.write_all(&annotated)),
    ];
    let order = match &map {
        Some(map) => map.order(table, text.figures),
        None if options.function_order => ordering::functions(table, text.figures),
        None => Vec::new(),
    };
    print(|out| {
        let wanted = pages.iter().filter(|&&(is_wanted, _)| is_wanted);
        for (number, (_, page)) in wanted.enumerate() {
            out.write_all(if number == 0 { b"" } else { b"\x0c\n" })?;
            page(out)?;
        }
        order.iter().try_for_each(|name| writeln!(out, "{}", printable(name)))
    })
}

pub fn run(words: Vec<OsString>) -> Result<u8> {
    match Options::parse(words) {
        Err(error) => {
            let error = anyhow::anyhow!("{error:#}\n  `arcprof gprof --help` lists the options.");
            complain("error", &error);
            return Ok(2);
        }
        Ok(Options { help: true, .. }) => print(|out| out.write_all(HELP.as_bytes()))?,
        Ok(Options { version: true, .. }) => {
            print(|out| writeln!(out, "gprof (arcprof) {}", env!("CARGO_PKG_VERSION")))?;
        }
        Ok(options) => report(&options)?,
    }
    Ok(0)
}

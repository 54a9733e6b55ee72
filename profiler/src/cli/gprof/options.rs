//! GNU gprof's command line.
//!
//! clap can't read it: in `-pmain` the symspec belongs to the option, and in `-p main` it does not.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use crate::analysis::Steering;
use crate::cli::input::{Bounds, moment};
use crate::gprof::{Choices, Settings, Spec};
use crate::symbolize::Style;

#[derive(Clone, Copy, PartialEq)]
enum Value {
    None,
    /// Only in the same word.
    Optional,
    Required,
}

/// Each option's letter, long name and value. One that has no letter gets a digit here.
const OPTIONS: &[(u8, &str, Value)] = &[
    (b'a', "no-static", Value::None),
    (b'A', "annotated-source", Value::Optional),
    (b'b', "brief", Value::None),
    (b'B', "", Value::Optional),
    (b'c', "static-call-graph", Value::None),
    (b'C', "exec-counts", Value::Optional),
    (b'd', "debug", Value::Optional),
    (b'D', "ignore-non-functions", Value::None),
    (b'e', "", Value::Required),
    (b'E', "", Value::Required),
    (b'f', "", Value::Required),
    (b'F', "", Value::Required),
    (b'h', "help", Value::None),
    (b'i', "file-info", Value::None),
    (b'I', "directory-path", Value::Required),
    (b'J', "no-annotated-source", Value::Optional),
    (b'k', "", Value::Required),
    (b'l', "line", Value::None),
    (b'L', "print-path", Value::None),
    (b'm', "min-count", Value::Required),
    (b'n', "time", Value::Required),
    (b'N', "no-time", Value::Required),
    (b'O', "file-format", Value::Required),
    (b'p', "flat-profile", Value::Optional),
    (b'P', "no-flat-profile", Value::Optional),
    (b'q', "graph", Value::Optional),
    (b'Q', "no-graph", Value::Optional),
    (b'r', "function-ordering", Value::None),
    (b'R', "file-ordering", Value::Required),
    (b's', "sum", Value::None),
    (b'S', "external-symbol-table", Value::Required),
    (b't', "table-length", Value::Required),
    (b'T', "traditional", Value::None),
    (b'v', "version", Value::None),
    (b'w', "width", Value::Required),
    (b'x', "all-lines", Value::None),
    (b'y', "separate-files", Value::None),
    (b'z', "display-unused-functions", Value::None),
    (b'Z', "no-exec-counts", Value::Optional),
    (b'1', "demangle", Value::Optional),
    (b'2', "no-demangle", Value::None),
    (b'3', "inline-file-names", Value::None),
];

/// arcprof's own. They must be written in full, so that gprof's can be cut as short as ever.
const OWN_OPTIONS: [(u8, &str); 5] =
    [(b'5', "region"), (b'6', "from"), (b'7', "to"), (b'8', "focus"), (b'9', "hide")];

/// The most `@FILE`s that are read, which ends those that name each other.
const MAX_FILES: usize = 100;

/// A part of the text is `None` until an option asks for it or against it.
#[derive(Default)]
pub struct Options {
    pub settings: Settings,
    pub flat: Option<bool>,
    pub graph: Option<bool>,
    pub counts: Option<bool>,
    pub source: Option<bool>,
    pub file_info: bool,
    pub sum: bool,
    pub function_order: bool,
    /// The map of `-R`.
    pub file_order: Option<PathBuf>,
    pub separate_files: bool,
    pub help: bool,
    pub version: bool,
    pub folders: Vec<PathBuf>,
    pub symbols: Option<PathBuf>,
    /// The program, and then the profiles.
    pub files: Vec<PathBuf>,
    pub regions: Vec<String>,
    pub bounds: Bounds,
    pub steering: Steering,
}

/// Puts the words of each `@FILE` in its place.
fn expand(words: Vec<OsString>) -> Result<VecDeque<OsString>> {
    let (mut pending, mut expanded, mut files) = (VecDeque::from(words), VecDeque::new(), 0);
    while let Some(word) = pending.pop_front() {
        let Some(path) = word.as_bytes().strip_prefix(b"@").map(OsStr::from_bytes) else {
            expanded.push_back(word);
            continue;
        };
        files += 1;
        ensure!(
            files <= MAX_FILES,
            "more than {MAX_FILES} @FILEs: {} names itself",
            word.display()
        );
        let text = super::read_small(path.as_ref())?;
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        let text: Vec<_> = text.iter().copied().filter(|&byte| byte != b'\r').collect();
        let inner = shlex::bytes::split(&text)
            .with_context(|| format!("{} has a quote that is not closed", path.display()))?;
        inner.into_iter().rev().for_each(|word| pending.push_front(OsString::from_vec(word)));
    }
    Ok(expanded)
}

/// A long option may be cut short for as long as no other starts the same way.
fn long_option(name: &str) -> Result<(u8, Value)> {
    if let Some(&(letter, _)) = OWN_OPTIONS.iter().find(|&&(_, long)| long == name) {
        return Ok((letter, Value::Required));
    }
    let fitting: Vec<_> =
        OPTIONS.iter().filter(|(_, long, _)| !name.is_empty() && long.starts_with(name)).collect();
    match (fitting.iter().find(|(_, long, _)| *long == name), &fitting[..]) {
        (Some(&&(letter, _, value)), _) | (None, &[&(letter, _, value)]) => Ok((letter, value)),
        (None, []) => bail!("unknown option --{name}"),
        (None, several) => {
            let names: Vec<_> = several.iter().map(|&&(_, long, _)| long).collect();
            bail!("--{name} could be --{}", names.join(" or --"))
        }
    }
}

/// `-p` and `-pSPEC` ask for a part. `-PSPEC` does too, and `-P` alone is against it.
fn choose(part: &mut Option<bool>, choices: &mut Choices, includes: bool, spec: Option<Spec>) {
    *part = Some(includes || spec.is_some());
    let specs = if includes { &mut choices.included } else { &mut choices.excluded };
    specs.extend(spec);
}

impl Options {
    pub fn parse(words: Vec<OsString>) -> Result<Options> {
        let settings = Settings { table_length: 10, width: 80, ..Settings::default() };
        let (mut options, mut words) = (Options { settings, ..Options::default() }, expand(words)?);
        while let Some(word) = words.pop_front() {
            match word.as_bytes() {
                b"--" => options.files.extend(words.drain(..).map(PathBuf::from)),
                [b'-', b'-', rest @ ..] => {
                    let mut halves = rest.splitn(2, |&byte| byte == b'=');
                    let name = String::from_utf8_lossy(halves.next().unwrap_or_default());
                    options.take(
                        &format!("--{name}"),
                        long_option(&name)?,
                        halves.next(),
                        &mut words,
                    )?;
                }
                [b'-', letters @ ..] if !letters.is_empty() => {
                    options.take_letters(letters, &mut words)?
                }
                _ => options.files.push(word.into()),
            }
        }
        ensure!(
            !options.function_order || options.file_order.is_none(),
            "give only one of -r and -R"
        );
        Ok(options)
    }

    fn take_letters(&mut self, letters: &[u8], words: &mut VecDeque<OsString>) -> Result<()> {
        for (at, letter) in letters.iter().enumerate() {
            let name = format!("-{}", letter.escape_ascii());
            let known =
                OPTIONS.iter().find(|(short, ..)| short == letter && letter.is_ascii_alphabetic());
            let &(_, _, value) = known.with_context(|| format!("unknown option {name}"))?;
            let rest =
                Some(&letters[at + 1..]).filter(|rest| value != Value::None && !rest.is_empty());
            self.take(&name, (*letter, value), rest, words)?;
            if rest.is_some() {
                break;
            }
        }
        Ok(())
    }

    fn take(
        &mut self,
        name: &str,
        (letter, kind): (u8, Value),
        attached: Option<&[u8]>,
        words: &mut VecDeque<OsString>,
    ) -> Result<()> {
        let value = match (kind, attached) {
            (Value::None, Some(_)) => bail!("{name} takes no value"),
            (Value::Required, None) => {
                Some(words.pop_front().with_context(|| format!("{name} needs a value"))?)
            }
            _ => attached.map(|bytes| OsStr::from_bytes(bytes).to_owned()),
        };
        self.apply(name, letter, value)
    }

    fn apply(&mut self, name: &str, letter: u8, value: Option<OsString>) -> Result<()> {
        let text = value.as_deref().unwrap_or_default().to_string_lossy().into_owned();
        let spec = value.as_ref().map(|_| Spec(text.clone()));
        let number = |most: u64| {
            let number = text.parse().ok().filter(|&number| number <= most);
            number.with_context(|| format!("{name} needs a number up to {most}, not `{text}`"))
        };
        let set = &mut self.settings;
        match letter {
            b'p' | b'P' => choose(&mut self.flat, &mut set.flat, letter == b'p', spec),
            b'q' | b'B' | b'Q' => choose(&mut self.graph, &mut set.graph, letter != b'Q', spec),
            b'C' | b'Z' => choose(&mut self.counts, &mut set.counts, letter == b'C', spec),
            b'A' | b'J' => choose(&mut self.source, &mut set.source, letter == b'A', spec),
            b'e' | b'E' | b'f' | b'F' | b'n' | b'N' => {
                let includes = b"fFn".contains(&letter);
                for (letters, choices) in [(b"eEfF", &mut set.graph), (b"EFnN", &mut set.time)] {
                    choose(
                        &mut None,
                        choices,
                        includes,
                        spec.clone().filter(|_| letters.contains(&letter)),
                    );
                }
            }
            b'k' => {
                let (from, to) = text.split_once('/').context("-k needs CALLER/CALLEE")?;
                set.deleted_arcs.push((Spec(from.into()), Spec(to.into())));
            }
            b'a' => set.no_static = true,
            b'b' => set.brief = true,
            b'c' => set.static_calls = true,
            b'D' => set.only_functions = true,
            b'l' => set.by_line = true,
            b'L' => set.full_paths = true,
            b'x' => set.all_lines = true,
            b'z' => set.unused = true,
            b'm' => set.min_count = number(u64::MAX)?,
            b't' => set.table_length = number(u32::MAX.into())? as usize,
            b'w' => set.width = number(u16::MAX.into())?.max(1) as usize,
            b'1' => {
                set.style = match &*text {
                    "" | "auto" | "gnu-v3" | "rust" => Style::Auto,
                    "dlang" => Style::D,
                    "gnat" => Style::Ada,
                    "none" => Style::None,
                    _ => bail!(
                        "{name}={text} is not supported: only auto, gnu-v3, rust, dlang and gnat are"
                    ),
                }
            }
            b'2' => set.style = Style::None,
            b'3' => set.file_names = true,
            b'5' => self.regions.push(text),
            b'6' => self.bounds.from = Some(moment(&text).context(name.to_owned())?),
            b'7' => self.bounds.to = Some(moment(&text).context(name.to_owned())?),
            b'8' => self.steering.focus.push(text),
            b'9' => self.steering.hide.push(text),
            b'i' => self.file_info = true,
            b's' => self.sum = true,
            b'r' => self.function_order = true,
            b'R' => self.file_order = value.map(PathBuf::from),
            b'y' => self.separate_files = true,
            b'h' => self.help = true,
            b'v' => self.version = true,
            b'I' => self.folders.extend(value.iter().flat_map(std::env::split_paths)),
            b'S' => self.symbols = value.map(PathBuf::from),
            b'O' => ensure!(
                ["auto", "magic", "4.4bsd"].contains(&&*text),
                "{name} {text} is not supported: only the formats of glibc and 4.4BSD are"
            ),
            _ => bail!("{name} is an option of GNU gprof that arcprof does not have"),
        }
        Ok(())
    }
}

//! Whether a program's functions and lines will have names, and what would give them some.

use super::Finding;
use super::Verdict::{Limited, Works};
use crate::cli::typed;
use crate::elf::{Image, has_build_id};
use crate::profile::{ElfAddr, printable};
use crate::symbolize::Lines;
use crate::sys::open_regular;

/// At so many functions, spread over the program, the debug information is tried.
const TRIALS: usize = 64;
/// How many of the files in the program's folder are looked at.
const NEIGHBOURS: usize = 2000;

/// What to do about a debug file that is not found.
fn remedy(code: &Image) -> String {
    let program = std::path::Path::new(&code.path);
    let link = |file: &std::path::Path| {
        format!("objcopy --add-gnu-debuglink={} {}", typed(file), typed(program))
    };
    let folder = program.parent().and_then(|folder| folder.read_dir().ok());
    let mut neighbours =
        folder.into_iter().flatten().flatten().take(NEIGHBOURS).map(|entry| entry.path());
    let is_its_own = |path: &std::path::PathBuf| {
        let file = open_regular(path).ok().filter(|file| has_build_id(file, &code.build_id));
        file.and_then(|file| Image::open_for_names(file, String::new()).ok())
            .is_some_and(|image| image.has_symbols())
    };
    let own = (!code.build_id.is_empty()).then(|| neighbours.find(is_its_own)).flatten();
    let stranger = code.debug_paths().into_iter().find(|path| path.is_file());
    match (own, stranger, code.debuglink()) {
        (Some(file), _, None) => format!(
            "Its debug file is there, but it has no debuglink to that. Run: {}",
            link(&file)
        ),
        (Some(file), _, Some((name, _))) => {
            format!(
                "Its debuglink names {name}, but its debug file is {}. Rename that.",
                typed(&file)
            )
        }
        (None, Some(file), None) if code.build_id.is_empty() => {
            format!(
                "It has no build-id and no debuglink. If {} is its debug file, run: {}",
                typed(&file),
                link(&file)
            )
        }
        (None, Some(file), _) => format!("{} is not the debug file of this build.", typed(&file)),
        (None, None, None) if code.build_id.is_empty() => {
            format!(
                "It has no build-id, so name its debug file by a debuglink: {}",
                link("FILE".as_ref())
            )
        }
        (None, None, link) => format!(
            "Put its debug file beside it as {}, or in a folder named by ARCPROF_DEBUG_DIRS, or set DEBUGINFOD_URLS.",
            link.map_or(format!("{}.debug", code.name()), |(name, _)| name)
        ),
    }
}

pub fn examine(code: &Image) -> Finding {
    if code.is_go
        && !code.has_symbols()
        && code.symbols().iter().any(|symbol| symbol.name.starts_with("runtime."))
    {
        let words = "It is stripped. Its Go functions have their names from the runtime's table, but no source lines.";
        return (Limited, words.into());
    }
    if !code.has_symbols() {
        return (
            Limited,
            printable(&format!(
                "It is stripped, so functions are named by address. {}",
                remedy(code)
            )),
        );
    }
    if !code.has_debug_info() && code.debug_file().is_none() {
        return (Limited, "It has no debug information, so --inlines shows nothing. Add -g to the compiler's flags.".into());
    }
    let mut lines = Lines::default();
    let step = code.symbols().iter().count().div_ceil(TRIALS).max(1);
    for symbol in code.symbols().iter().step_by(step) {
        lines.at(code, ElfAddr(symbol.addresses.start));
    }
    let note = lines.notes().next();
    note.map_or((Works, "It has symbols and debug information.".into()), |note| {
        (Limited, printable(&note))
    })
}

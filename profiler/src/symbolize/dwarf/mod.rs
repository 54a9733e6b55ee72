//! One program's DWARF, in however many files it is.

mod sections;
mod split;
mod supplement;

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use anyhow::Result;
use gimli::DwarfPackage;
use sections::{Reader, with_sections};
use supplement::Link;

use super::Servers;
use crate::elf::Stamp;
use crate::profile::ElfAddr;
use crate::sys::open_regular;

/// The path of a line whose file is not known.
const NO_FILE: &str = "[unknown]";

#[derive(Clone, PartialEq)]
pub struct SourceLine {
    /// The symbol of the inlined function that the line is in.
    pub inlined: Option<String>,
    pub path: String,
    pub number: u32,
}

/// Why lines or inlined functions are missing. A cause comes before its effects in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Rewritten,
    NoSupplement(PathBuf),
    NoSplitFile(PathBuf),
    Damaged(String),
}

pub type Faults = BTreeSet<Fault>;

impl Fault {
    /// With its remedy. Only the profile of a file with a build-id can be completed later.
    pub fn describe(&self, has_build_id: bool) -> String {
        let step = if has_build_id { "run `arcprof symbolize`" } else { "record again" };
        let missing = |path: &Path| {
            format!(
                "{} is missing or from another build. Put it beside the program, and {step}",
                path.display()
            )
        };
        match self {
            Fault::Rewritten => "its debug information was rewritten while in use".into(),
            Fault::NoSupplement(path) => format!("dwz's file {}", missing(path)),
            Fault::NoSplitFile(path) => missing(path),
            Fault::Damaged(why) => format!("its debug information is damaged ({why})"),
        }
    }
}

pub struct Dwarf {
    context: Context<Reader>,
    sections: Arc<gimli::Dwarf<Reader>>,
    /// Whether every unit can be read, once that has mattered.
    soundness: OnceCell<gimli::Result<()>>,
    packages: Vec<DwarfPackage<Reader>>,
    programs: Vec<PathBuf>,
    /// The files that are mapped, each as it was then.
    files: Vec<(File, Stamp)>,
}

impl Dwarf {
    /// `programs` are the paths of the binary that the file describes, beside which its parts may be.
    pub fn open(
        file: File,
        programs: Vec<PathBuf>,
        servers: Option<&Servers>,
        faults: &mut Faults,
    ) -> Result<Dwarf> {
        let load = |sections: &sections::Sections| gimli::Dwarf::load(|id| sections.get(id));
        let (mut dwarf, link) =
            with_sections(&file, |sections| Ok((load(sections)?, Link::of(sections)?)))?;
        let mut files = Vec::new();
        if let Some(link) = link {
            match link.find(&file).or_else(|| servers?.debug_file(&link.id, "dwz's file")) {
                Some(found) => {
                    dwarf.set_sup(with_sections(&found, load)?);
                    files.push(found);
                }
                None => _ = faults.insert(Fault::NoSupplement(link.path)),
            }
        }
        let mut packages = Vec::new();
        let paths =
            BTreeSet::from_iter(programs.iter().flat_map(|program| split::package_paths(program)));
        for found in paths.into_iter().filter_map(|path| open_regular(&path).ok()) {
            packages.extend(with_sections(&found, split::package));
            files.push(found);
        }
        let stamped = |file: File| file.metadata().map(|metadata| (file, Stamp::of(&metadata)));
        let files = files.into_iter().chain([file]).map(stamped).collect::<Result<_, _>>()?;
        #[allow(clippy::arc_with_non_send_sync, reason = "addr2line takes nothing else")]
        let sections = Arc::new(dwarf);
        let (context, soundness) = (Context::from_arc_dwarf(sections.clone())?, OnceCell::new());
        Ok(Dwarf { context, sections, soundness, packages, programs, files })
    }

    /// If so, it must not be read again: what a mapped file has lost is a fatal fault to touch.
    pub fn is_rewritten(&self) -> bool {
        let is_same = |(file, then): &(File, Stamp)| {
            file.metadata().is_ok_and(|now| Stamp::of(&now) == *then)
        };
        !self.files.iter().all(is_same)
    }

    /// addr2line passes over a unit that it can't read, as if its code had been built without `-g`.
    fn check_units(&self) -> gimli::Result<()> {
        *self.soundness.get_or_init(|| {
            let mut headers = self.sections.units();
            while let Some(header) = headers.next()? {
                self.sections.unit(header)?;
            }
            Ok(())
        })
    }

    fn split_unit(&self, request: &SplitDwarfLoad<Reader>) -> Option<gimli::Dwarf<Reader>> {
        let mut packages = self.packages.iter();
        let packed =
            packages.find_map(|package| package.find_cu(request.dwo_id, &request.parent).ok()?);
        packed.or_else(|| self.programs.iter().find_map(|program| split::find(program, request)))
    }

    /// From the innermost inlined function outwards. One that has no name is left to its caller.
    pub fn lines(&self, address: ElfAddr, faults: &mut Faults) -> Result<Vec<SourceLine>> {
        // A damaged gmon file can give any address, and the last would overflow in addr2line.
        let mut lookup = self.context.find_frames(address.0.min(u64::MAX - 1));
        let mut frames = loop {
            match lookup {
                LookupResult::Output(frames) => break frames?,
                LookupResult::Load { load, continuation } => {
                    let unit = self.split_unit(&load);
                    if unit.is_none() {
                        faults.insert(Fault::NoSplitFile(split::recorded_path(&load)));
                    }
                    lookup = continuation.resume(unit.map(Arc::new));
                }
            }
        };
        let mut lines = Vec::new();
        while let Some(addr2line::Frame { function, location, .. }) = frames.next()? {
            if lines.is_empty() && location.as_ref().is_some_and(|location| location.file.is_none())
            {
                faults.insert(Fault::Damaged("a line is in a file that is not listed".into()));
            }
            let place =
                location.and_then(|location| Some((location.file?, location.line.unwrap_or(0))));
            let (path, number) = place.unwrap_or((NO_FILE, 0));
            let inlined = function.map(|name| String::from_utf8_lossy(&name.name).into_owned());
            lines.push(SourceLine { inlined, path: path.into(), number });
        }
        let Some(holder) = lines.pop() else { return Ok(self.check_units().map(|()| lines)?) };
        let depth = lines.len();
        lines.retain(|line| line.inlined.as_ref().is_some_and(|name| !name.is_empty()));
        if lines.len() < depth {
            faults.insert(Fault::Damaged("an inlined function has no name".into()));
        }
        if !lines.is_empty() || holder.path != NO_FILE {
            lines.push(SourceLine { inlined: None, ..holder });
        }
        Ok(lines)
    }
}

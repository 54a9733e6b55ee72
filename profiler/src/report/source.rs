//! Finding source files, and judging whether they are still what was compiled.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use object::Object;
use object::read::ReadCache;
use rustc_hash::FxHashMap;

use crate::profile::{FunctionId, Instruction, Module, ModuleId, Profile, SourceId, printable};

const MAX_BYTES: u64 = 64 << 20;
const TAB: usize = 8;

pub struct SourceFile {
    /// Where it was found, or else where it was when it was compiled.
    pub path: String,
    lines: Vec<String>,
    /// Why it is not shown, or may not be what was compiled.
    pub warning: Option<String>,
}

impl SourceFile {
    pub fn last_number(&self) -> u32 {
        self.lines.len() as u32
    }

    /// What to say to a reader of its lines up to this one.
    pub fn warning_up_to(&self, number: u32) -> Option<String> {
        let shorter = "The source is shorter than it was, so these are not the lines that ran.";
        self.warning.clone().or((number > self.last_number()).then(|| shorter.into()))
    }

    /// A line as it is safe to show, counting from 1.
    pub fn line(&self, number: u32) -> Option<String> {
        let line = self.lines.get((number as usize).checked_sub(1)?)?;
        let mut shown = String::new();
        for (index, cell) in line.trim_end().split('\t').enumerate() {
            let gap = if index == 0 { 0 } else { TAB - shown.chars().count() % TAB };
            shown += &(" ".repeat(gap) + &printable(cell));
        }
        Some(shown)
    }
}

/// When a module was built, as far as can be told.
#[derive(Clone, Copy)]
enum Age {
    /// The binary that ran is still there, and was written then.
    Built(SystemTime),
    /// It first ran then. `is_replaced` says that another build now has its path.
    Ran { at: Option<SystemTime>, is_replaced: bool },
}

/// Gets a copy of a module's source file, by the path that the compiler recorded.
pub type Fetch<'a> = &'a dyn Fn(&Module, &str) -> Option<PathBuf>;

/// Gets a function's instructions from its binary. The error is a sentence for the reader.
pub type Disassemble<'a> = &'a dyn Fn(FunctionId) -> Result<Vec<Instruction>>;

pub struct Sources<'a> {
    pub disassemble: Option<Disassemble<'a>>,
    /// For the files that are not on this machine.
    pub fetch: Option<Fetch<'a>>,
    profile: &'a Profile,
    /// Where to look before the place that the compiler recorded.
    folders: &'a [PathBuf],
    is_wanted: bool,
    ages: FxHashMap<ModuleId, Age>,
    files: FxHashMap<(String, ModuleId), Rc<SourceFile>>,
}

/// The time of the file at the module's path, if it is the same build.
fn built(module: &Module) -> Option<SystemTime> {
    // A profile may name anything, and opening a pipe would never return.
    let metadata = std::fs::metadata(&module.path).ok().filter(|metadata| metadata.is_file())?;
    let file = ReadCache::new(File::open(&module.path).ok()?);
    let build_id = object::File::parse(&file).ok()?.build_id().ok()?;
    metadata.modified().ok().filter(|_| build_id.unwrap_or_default() == module.build_id)
}

fn age(profile: &Profile, id: ModuleId) -> Age {
    let module = &profile[id];
    let users = profile
        .processes
        .iter()
        .filter(|process| process.executables.contains(&id) || process.counted.contains(&id));
    let first = users.map(|process| profile[process.run].started_unix_ns).min();
    let first = first.or(profile.runs.iter().map(|run| run.started_unix_ns).min());
    let at = first.filter(|&ns| ns > 0).map(|ns| SystemTime::UNIX_EPOCH + Duration::from_nanos(ns));
    // With no build-id, only its time tells that a binary is the one that ran.
    let is_same =
        |built: &SystemTime| !module.build_id.is_empty() || at.is_none_or(|at| *built <= at);
    let ran = || Age::Ran { at, is_replaced: Path::new(&module.path).is_file() };
    built(module).filter(is_same).map_or_else(ran, Age::Built)
}

fn read(path: &Path, age: Age) -> Result<SourceFile> {
    let metadata = path.metadata()?;
    ensure!(metadata.len() <= MAX_BYTES, "it is larger than the limit of 64 MiB");
    // The files of /proc claim to be empty, and some never end.
    let bytes = if metadata.len() == 0 { Vec::new() } else { std::fs::read(path)? };
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n");
    let lines = text.trim_start_matches('\u{feff}').split_terminator(['\n', '\r']);
    let changed = metadata.modified()?;
    let doubt = match age {
        Age::Built(built) => (changed > built).then_some("The source is newer than the binary"),
        Age::Ran { at: Some(at), .. } if changed > at => {
            Some("The source is newer than the recording")
        }
        Age::Ran { is_replaced, .. } => {
            is_replaced.then_some("The binary has been rebuilt since it ran")
        }
    };
    let warning = doubt.map(|doubt| format!("{doubt}, so these may not be the lines that ran."));
    Ok(SourceFile {
        path: path.to_string_lossy().into(),
        lines: lines.map(String::from).collect(),
        warning,
    })
}

impl<'a> Sources<'a> {
    pub fn new(profile: &'a Profile, folders: &'a [PathBuf]) -> Self {
        Sources {
            disassemble: None,
            fetch: None,
            profile,
            folders,
            is_wanted: true,
            ages: FxHashMap::default(),
            files: FxHashMap::default(),
        }
    }

    /// Reads no file.
    pub fn none(profile: &'a Profile) -> Self {
        Sources { is_wanted: false, ..Sources::new(profile, &[]) }
    }

    /// Tries ever shorter ends of the path in the folders, and then the path itself.
    fn find(&self, recorded: &Path) -> Option<PathBuf> {
        let parts: Vec<_> = recorded.strip_prefix("/").unwrap_or(recorded).iter().collect();
        let ends = (0..parts.len()).map(|skipped| PathBuf::from_iter(&parts[skipped..]));
        let moved = ends.flat_map(|end| self.folders.iter().map(move |folder| folder.join(&end)));
        moved.chain([recorded.into()]).find(|path| path.is_file())
    }

    /// The error is a sentence for the reader.
    pub fn instructions(&self, function: FunctionId) -> Result<Vec<Instruction>> {
        self.disassemble.context("The code was left out by --no-source.")?(function)
    }

    /// The doubts about the source files of these instructions, each after its file's path.
    pub fn warnings_about<'b>(
        &mut self,
        code: impl Iterator<Item = &'b Instruction>,
        module: ModuleId,
    ) -> indexmap::IndexSet<String> {
        let mut warnings = indexmap::IndexSet::new();
        for place in code.filter_map(|instruction| instruction.source.as_ref()) {
            let file = self.get_path(&place.path, module);
            // A library's headers are often not installed, which hardly matters between instructions.
            if let Some(warning) = &file.warning
                && (place.inlined.is_none() || file.last_number() > 0)
            {
                warnings.insert(format!("{}: {warning}", file.path));
            }
        }
        warnings
    }

    /// A file that was compiled into this module.
    pub fn get(&mut self, source: SourceId, module: ModuleId) -> Rc<SourceFile> {
        let profile = self.profile;
        self.get_path(&profile[source], module)
    }

    /// The same, by the path that the compiler recorded.
    pub fn get_path(&mut self, recorded: &str, module: ModuleId) -> Rc<SourceFile> {
        let key = (recorded.to_owned(), module);
        if let Some(file) = self.files.get(&key) {
            return file.clone();
        }
        let unseen =
            |why| SourceFile { path: recorded.into(), lines: Vec::new(), warning: Some(why) };
        let age = *self.ages.entry(module).or_insert_with(|| age(self.profile, module));
        let file = match self.find(Path::new(recorded)) {
            _ if !self.is_wanted => unseen("The source was left out by --no-source.".into()),
            // It was fetched by build-id, so it is what was compiled.
            None if let Some(copy) =
                self.fetch.and_then(|fetch| fetch(&self.profile[module], recorded))
                && let Ok(file) = read(&copy, Age::Ran { at: None, is_replaced: false }) =>
            {
                SourceFile { path: recorded.into(), ..file }
            }
            None => unseen("The source is missing. If it has moved, give --source-dir.".into()),
            Some(path) => read(&path, age)
                .unwrap_or_else(|error| unseen(format!("The source can't be read: {error}."))),
        };
        self.files.entry(key).or_insert(Rc::new(file)).clone()
    }
}

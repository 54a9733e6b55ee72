//! One file, which is a profile or a gmon file.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::cli::output::remark;
use crate::format::gmon::{self, Gmon, Records};
use crate::format::native;
use crate::gprof::doubts::{self, Doubt};
use crate::gprof::{Program, import};
use crate::profile::{Profile, Run};
use crate::sys::open_regular;

const PROFILE_START: &[u8; 4] = b"ARCP";

pub enum Contents {
    Profile(Box<Profile>),
    Gmon(Gmon, Records),
}

impl Contents {
    /// `expects_gmon` decides whose error a file gets that is neither.
    pub fn read(path: &Path, expects_gmon: bool) -> Result<Contents> {
        let read = || {
            let (mut file, mut start) = (File::open(path)?, Vec::new());
            let length = Some(file.metadata()?)
                .filter(|metadata| metadata.is_file())
                .map(|metadata| metadata.len());
            file.by_ref().take(4).read_to_end(&mut start)?;
            let whole = start.chain(file);
            if start == gmon::MAGIC || expects_gmon && start != PROFILE_START {
                gmon::decode(whole, length).map(|(gmon, records)| Contents::Gmon(gmon, records))
            } else {
                native::decode(whole).map(|profile| Contents::Profile(profile.into()))
            }
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn is_profile(path: &Path) -> bool {
        let mut start = [0; 4];
        let read = open_regular(path).and_then(|mut file| file.read_exact(&mut start));
        read.is_ok() && start == *PROFILE_START
    }
}

/// Says what can be seen to be wrong in a gmon file, and returns it.
pub fn warn_of_doubts(path: &Path, gmon: &Gmon, program: Option<&Program>) -> Vec<Doubt> {
    let mut doubts = program.map(|program| doubts::of(gmon, program)).unwrap_or_default();
    for doubt in &mut doubts {
        doubt.text = format!("{} {}", path.display(), doubt.text);
        remark("warning", &doubt.text);
    }
    doubts
}

/// A gmon file as a profile of whichever program it fits best.
pub fn convert(path: &Path, gmon: &Gmon, programs: &[Program]) -> Result<Profile> {
    let program = match programs {
        [only] => only,
        _ => programs
            .iter()
            .min_by_key(|program| doubts::misfit(gmon, program))
            .context("it is a gmon file, which has no names\n  Give its program with --exe.")?,
    };
    let doubts = warn_of_doubts(path, gmon, Some(program));
    let blocks = (!gmon.blocks.is_empty()).then(|| {
        format!(
            "{} has counts of basic blocks, which only `arcprof gprof -l` shows.",
            path.display()
        )
    });
    let written = path.metadata().map_or(0, |metadata| metadata.mtime().unsigned_abs());
    let run = Run {
        started_unix_ns: written.saturating_mul(1_000_000_000),
        calls_missing: doubts.iter().any(|doubt| doubt.loses_calls),
        notes: doubts.into_iter().map(|doubt| doubt.text).chain(blocks).collect(),
        ..Run::default()
    };
    import(gmon, program, run)
}

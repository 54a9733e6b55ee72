//! Reading the profiles that a command is given.

mod contents;
mod period;
mod time;
mod window;

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
pub use contents::{Contents, warn_of_doubts};
use period::Period;
pub use window::{Bound, Bounds, moment};

use super::typed;
use crate::analysis::regions::RegionFilter;
use crate::analysis::{PeriodFilter, Window};
use crate::format::find::{Listing, NoProfile, file_id, newest_profile};
use crate::gprof::Program;
use crate::profile::{Merger, Profile};

pub const USUAL_GMON: &str = "gmon.out";

/// The options that say how files are read.
#[derive(clap::Args)]
pub struct Reader {
    #[command(flatten)]
    period: Period,
    #[command(flatten)]
    pub bounds: Bounds,
    /// Only what was counted in this region of `record --region`; may be repeated
    #[arg(long = "region", value_name = "GLOB")]
    pub regions: Vec<String>,
    /// The program that a gmon.out came from, or a binary that has moved; may be repeated
    #[arg(long, value_name = "PROGRAM")]
    pub exe: Vec<PathBuf>,
    #[arg(skip)]
    programs: OnceCell<Vec<Program>>,
}

/// The sum of some profiles, and the part of their time that it has been cut down to.
pub struct ProfileSum {
    pub profile: Profile,
    pub window: Option<Window>,
}

/// Adds up profiles. One alone needs no merging.
#[derive(Default)]
struct Sum {
    first: Option<Profile>,
    merger: Option<Merger>,
}

impl Sum {
    fn add(&mut self, profile: Profile) -> Result<()> {
        if self.first.is_none() && self.merger.is_none() {
            self.first = Some(profile);
        } else {
            let merger = self.merger.get_or_insert_default();
            self.first.take().into_iter().chain([profile]).for_each(|profile| merger.add(profile));
        }
        Ok(())
    }

    fn finish(self) -> Result<Profile> {
        let merged = || self.merger.unwrap_or_default().finish();
        self.first.map_or_else(merged, Ok).context("cannot add up the profiles")
    }
}

/// Adds where the daemon's profiles are, if this machine has any.
fn point_to_daemon(error: anyhow::Error) -> anyhow::Error {
    match error.is::<NoProfile>().then(crate::daemon::usual_folder).flatten() {
        Some(folder) => anyhow!(
            "{error}\n  Or read the daemon's: sudo arcprof report --from '5m ago' {}",
            typed(&folder)
        ),
        None => error,
    }
}

impl Reader {
    fn read(&self, path: &Path) -> Result<Profile> {
        match Contents::read(path, !self.exe.is_empty())? {
            Contents::Profile(profile) => Ok(*profile),
            Contents::Gmon(gmon, _) => contents::convert(path, &gmon, self.programs()?)
                .with_context(|| format!("cannot read {}", path.display())),
        }
    }

    fn programs(&self) -> Result<&[Program]> {
        if let Some(programs) = self.programs.get() {
            return Ok(programs);
        }
        let programs = self.exe.iter().map(|path| Program::open(path)).collect::<Result<_>>()?;
        Ok(self.programs.get_or_init(|| programs))
    }

    /// Whether one of the files that are read goes by this path too.
    pub fn reads(&self, files: &[PathBuf], path: &Path) -> bool {
        let usual = (files.is_empty() && !self.exe.is_empty()).then(|| PathBuf::from(USUAL_GMON));
        let mut read = files.iter().chain(&self.exe).chain(&usual);
        path.is_file() && read.any(|file| file_id(file) == file_id(path))
    }

    pub fn takes_every_run(&self) -> bool {
        self.period.is_open()
    }

    /// No file stands for the newest here, with a period for this folder, and with `--exe` for
    /// gmon.out.
    pub fn files(&self, named: &[PathBuf]) -> Result<Vec<PathBuf>> {
        Ok(match named {
            [] if !self.exe.is_empty() => vec![USUAL_GMON.into()],
            [] if self.period.is_open() => vec![newest_profile()?],
            [] => vec![".".into()],
            named => named.to_vec(),
        })
    }

    /// Visits the chosen runs of each file in turn, and fails if there are none.
    fn each_whole(
        &self,
        listing: Listing,
        mut period: PeriodFilter,
        mut visit: impl FnMut(Profile) -> Result<()>,
    ) -> Result<()> {
        let mut regions = RegionFilter::new(&self.regions);
        for file in listing.into_files() {
            match self.read(&file.path) {
                // The daemon deletes its oldest files as it goes.
                Err(_) if file.folder.is_some() && !file.path.exists() => {}
                profile => {
                    if let Some(profile) = period.pass(profile?) {
                        visit(regions.pass(profile)?)?;
                    }
                }
            }
        }
        period.finish()?;
        regions.finish()
    }

    /// Visits what is within the bounds, of the chosen runs of each file. Of the daemon's files, it
    /// opens only those that it needs. Bounds that depend on when other files were recorded need
    /// them all, so those then come as one sum.
    pub fn each(
        &self,
        files: &[PathBuf],
        bounds: Bounds,
        visit: &mut dyn FnMut(Profile) -> Result<()>,
    ) -> Result<Option<Window>> {
        let mut period = self.period.filter()?;
        let listing = self.files(files).and_then(|files| Listing::of(&files));
        let mut listing =
            if files.is_empty() { listing.map_err(point_to_daemon)? } else { listing? };
        if let Some(starts) = listing.narrow(&self.period.range()).starts() {
            [starts.start, starts.end].into_iter().for_each(|start| period.pass_over(start));
        }
        if bounds.are_open() || listing.is_empty() {
            return self.each_whole(listing, period, visit).map(|()| None);
        }
        let lifetime = || self.period.is_open().then(|| listing.lifetime()).flatten();
        let Some(times) = bounds.if_absolute().or_else(|| Some(bounds.in_recording(&lifetime()?)))
        else {
            let mut sum = Sum::default();
            self.each_whole(listing, period, |profile| sum.add(profile))?;
            let profile = sum.finish()?;
            let mut filter = bounds.in_recording(&profile.lifetime()).filter();
            filter.pass(profile)?.map_or(Ok(()), visit)?;
            return filter.finish().map(Some);
        };
        let (mut filter, outside) = (times.filter(), listing.narrow(&times.range()));
        // If nothing is left, the error says when the recording was.
        let passed = if listing.is_empty() { outside.lifetime() } else { outside.starts() };
        passed.into_iter().for_each(|span| filter.pass_over(span));
        if listing.is_empty() {
            filter.pass(Profile::default())?;
        } else {
            let cut = |profile| filter.pass(profile)?.map_or(Ok(()), &mut *visit);
            self.each_whole(listing, period, cut)?;
        }
        let is_recent = files.iter().any(|file| file.is_dir()) && times.range().end == u64::MAX;
        filter.finish().map(Some).map_err(|error| {
            if !is_recent {
                return error;
            }
            anyhow!("{error:#}\n  A daemon writes at the end of each interval, or at `arcprof ctl snapshot`.")
        })
    }

    /// The sum of what [`Reader::each`] visits. Its notes say which slices it has.
    pub fn sum_within(&self, files: &[PathBuf], bounds: Bounds) -> Result<ProfileSum> {
        let mut sum = Sum::default();
        let window = self.each(files, bounds, &mut |profile| sum.add(profile))?;
        let mut profile = sum.finish()?;
        if let Some(note) = window.as_ref().map(Window::note) {
            profile.runs.iter_mut().for_each(|run| run.notes.insert(0, note.clone()));
        }
        Ok(ProfileSum { profile, window })
    }

    pub fn sum(&self, files: &[PathBuf]) -> Result<ProfileSum> {
        self.sum_within(files, self.bounds)
    }
}

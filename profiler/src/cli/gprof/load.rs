//! Reading and adding up the files that `arcprof gprof` is given.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::options::Options;
use crate::analysis::regions::RegionFilter;
use crate::analysis::{Selection, drop_calls_outside};
use crate::cli::input::{Contents, USUAL_GMON, warn_of_doubts};
use crate::cli::output::remark;
use crate::export::notes;
use crate::format::gmon::{self, Gmon, Records, main_module, symbols};
use crate::gprof::{Program, UnexecutedLines, omissions};
use crate::profile::{Merger, Module, Profile};

pub struct Inputs {
    /// `None` if only arcprof's profiles were named, and their program is gone or rebuilt.
    pub program: Option<Program>,
    /// The functions that those profiles know.
    pub symbols: BTreeMap<u64, String>,
    pub sum: Gmon,
    pub files: Vec<(PathBuf, Records)>,
}

fn is_build_of(module: &Module, program: &Program) -> bool {
    module.build_id == program.image.build_id
        && (!module.build_id.is_empty() || module.name() == program.image.name())
}

impl Inputs {
    fn add(&mut self, gmon: Gmon, path: &Path) -> Result<()> {
        self.sum.add(gmon).with_context(|| format!("cannot add {} to the sum", path.display()))
    }

    /// Takes what a gmon file can hold of the program's part in a profile.
    fn add_profile(&mut self, profile: &Profile, path: &Path) -> Result<()> {
        let is_wanted =
            |id| self.program.as_ref().is_none_or(|program| is_build_of(&profile[id], program));
        let Some(module) = main_module(profile, is_wanted) else {
            bail!(
                "{} has nothing from this build of {}\n  Leave the program out, and the profile's \
                 own names are used.",
                path.display(),
                self.program.as_ref().map_or("a program", |program| &program.name)
            );
        };
        if self.program.is_none() {
            let recorded = Program::open(profile[module].path.as_ref()).ok();
            let is_same = |program: &Program| {
                !program.image.build_id.is_empty() && is_build_of(&profile[module], program)
            };
            self.program = recorded.filter(is_same);
            self.symbols = symbols::of(profile, module);
        }
        for note in notes(profile).iter().chain(&omissions(profile, module)) {
            remark("note", note);
        }
        self.add(UnexecutedLines::new(profile).add_to(Gmon::of(profile, module), module), path)
    }

    pub fn read(options: &Options) -> Result<Inputs> {
        // The program's own symbols describe the files, unless a table takes their place.
        let (trusts_program, counts_records) = (options.symbols.is_none(), options.file_info);
        let Options { bounds, steering, regions, .. } = options;
        let is_whole = bounds.are_open()
            && regions.is_empty()
            && steering.focus.is_empty()
            && steering.hide.is_empty();
        let files = &options.files[..];
        let (program, files) = match files {
            [first, ..] if Contents::is_profile(first) => (None, files),
            [first, rest @ ..] => (Some(Program::open(first)?), rest),
            [] => (Some(Program::open("a.out".as_ref())?), files),
        };
        let files = if files.is_empty() { &[PathBuf::from(USUAL_GMON)] } else { files };
        let mut inputs =
            Inputs { program, symbols: BTreeMap::new(), sum: Gmon::default(), files: Vec::new() };
        let mut profiles = None::<(Merger, &Path)>;
        for path in files {
            let records = match (Contents::read(path, true)?, &inputs.program) {
                (Contents::Profile(profile), _) => {
                    let module = main_module(&profile, |_| true).filter(|_| counts_records);
                    let file = module.map(|id| Gmon::of(&profile, id).bytes_within_limit());
                    profiles.get_or_insert_with(|| (Merger::default(), path)).0.add(*profile);
                    file.map(|file| gmon::decode(&file?[..], None))
                        .transpose()?
                        .unwrap_or_default()
                        .1
                }
                (Contents::Gmon(..), _) if !is_whole => bail!(
                    "{} is a gmon file, which has no timeline and no stacks\n  --from, --to, \
                     --region, --focus and --hide need a profile from `arcprof record`.",
                    path.display()
                ),
                (Contents::Gmon(..), None) => {
                    bail!("{} is a gmon file, so its program must come first", path.display())
                }
                (Contents::Gmon(gmon, records), Some(program)) => {
                    warn_of_doubts(path, &gmon, Some(program).filter(|_| trusts_program));
                    inputs.add(gmon, path)?;
                    records
                }
            };
            inputs.files.push((path.clone(), records));
        }
        if let Some((profiles, first)) = profiles {
            let mut regions = RegionFilter::new(regions);
            let mut sum = regions.pass(profiles.finish().context("cannot add up the profiles")?)?;
            regions.finish()?;
            if !bounds.are_open() {
                let mut filter = bounds.in_recording(&sum.lifetime()).filter();
                sum = filter.pass(sum)?.unwrap_or_default();
                remark("note", &filter.finish()?.note());
            }
            steering.check(&[&sum])?;
            if let Some(focus) = steering.apply(&mut sum, &Selection::default(), false) {
                drop_calls_outside(&mut sum, &focus);
            }
            inputs.add_profile(&sum, first)?;
        }
        if let Some(program) = &inputs.program {
            inputs.sum.machine = program.machine();
        }
        Ok(inputs)
    }
}

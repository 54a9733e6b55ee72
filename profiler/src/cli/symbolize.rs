//! `arcprof symbolize`, and the use that other commands make of debuginfod servers.

use std::io::Write;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::complain;
use super::input::Contents;
use super::output::{print, remark};
use crate::analysis::is_named;
use crate::elf::Image;
use crate::format::find::{Listing, newest_profile};
use crate::format::native;
use crate::profile::{Choice, Profile, printable};
use crate::recording::TICK;
use crate::report::words::quantity;
use crate::symbolize::{Completer, Gain, Occasion, Servers, Want, demangle, worth_fetching};
use crate::sys::{OrLog, draft, open_regular};

#[derive(clap::Args)]
pub struct Arguments {
    /// A debug file, or a program or library as it was before strip; may be repeated
    #[arg(long, value_name = "FILE")]
    debug_file: Vec<PathBuf>,
    /// The profiles to change, or folders of them [default: the newest in this folder]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
}

/// The servers of `DEBUGINFOD_URLS`, for a command that goes on whether or not they help.
pub struct InPassing(Arc<Servers>);

impl InPassing {
    pub fn new(is_quiet: bool) -> Option<InPassing> {
        let servers = Servers::from_environment(Occasion::InPassing { is_quiet });
        let servers = servers.map_err(|error| complain("warning", &error)).ok()??;
        Some(InPassing(servers.into()))
    }

    /// `wants` has an entry for each module.
    fn complete(&self, profile: Profile, wants: &[Want]) -> Result<Profile> {
        let completed = Completer::new(Vec::new(), Some(self.0.clone())).complete(profile, wants);
        warn_of_problems(&self.0);
        Ok(completed?.0)
    }

    /// Gets the names and lines that matter, unless the user interrupts. Signals must be blocked.
    pub fn complete_recording(self, profile: Profile) -> Profile {
        let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
        let Ok(signals) = SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK) else {
            return profile;
        };
        // The signals that are still pending were meant to end the recording.
        while let Ok(Some(_)) = signals.read_signal() {}
        let ((result, inbox), copy) = (mpsc::channel(), profile.clone());
        let fetch = move || {
            let wants = worth_fetching(&copy, true);
            result.send(self.complete(copy, &wants)).is_ok()
        };
        std::thread::Builder::new().spawn(fetch).or_log("start a thread");
        loop {
            match inbox.recv_timeout(TICK) {
                Ok(Ok(completed)) => return completed,
                Err(RecvTimeoutError::Timeout) if matches!(signals.read_signal(), Ok(None)) => {}
                _ => break,
            }
        }
        remark("warning", "names were not fetched. `arcprof symbolize` can add them later.");
        profile
    }

    /// Gets the names that matter, and then the lines of the files that have such a function.
    pub fn complete_function(&self, profile: Profile, pattern: &str) -> Result<Profile> {
        let wants = worth_fetching(&profile, false);
        let (profile, choice) = (self.complete(profile, &wants)?, Choice::new(&[pattern.into()]));
        let mut wants = vec![Want::Nothing; profile.modules.len()];
        let matches =
            Vec::from_iter(profile.functions.iter().map(|function| is_named(&choice, function)));
        // An inlined function has no row until its lines are there.
        let is_known = matches.contains(&true);
        for at in profile.locations.iter().filter(|at| at.lines.is_empty()) {
            let module = profile[at.function].module;
            let is_own = profile[module].instrumented || profile.program() == Some(module);
            if matches[at.function.index()] || !is_known && is_own {
                wants[module.index()] = Want::NamesAndLines;
            }
        }
        self.complete(profile, &wants)
    }

    pub fn source(&self, build_id: &[u8], path: &str) -> Option<PathBuf> {
        let found = self.0.source(build_id, path);
        warn_of_problems(&self.0);
        found
    }
}

/// Returns whether there were any.
fn warn_of_problems(servers: &Servers) -> bool {
    let problems = servers.take_problems();
    problems.iter().for_each(|problem| remark("warning", problem));
    !problems.is_empty()
}

/// Puts the profile in place of a file in one step, with that file's owner and mode.
fn replace(path: &Path, profile: &Profile) -> Result<()> {
    let path = &path.canonicalize()?;
    let (old, mut new) = (path.metadata()?, draft(path, 0o600)?);
    // Only root can give a file away.
    let _ = fchown(new.as_file(), Some(old.uid()), Some(old.gid()));
    new.set_permissions(old.permissions())?;
    new.write_all(&native::encode(profile)?)?;
    // The newest profile and the daemon's oldest are known by this time.
    new.set_modified(old.modified()?)?;
    Ok(new.commit()?)
}

fn describe(gain: &Gain, has_servers: bool) -> Option<String> {
    let count = |number: usize, what| (number > 0).then(|| quantity(number as u64, what));
    let why = match &gain.module.build_id[..] {
        [] => "it has no build-id by which to know its debug file".into(),
        _ if gain.named + gain.located > 0 => "its debug file has no symbol for them".into(),
        _ if has_servers => format!("no symbols were found for build-id {}", gain.module.build()),
        _ => "no debug file is here, and DEBUGINFOD_URLS is not set".into(),
    };
    let parts = [
        count(gain.named, "function").map(|functions| format!("named {functions}")),
        count(gain.located, "instruction").map(|instructions| format!("found the lines of {instructions}")),
        count(gain.nameless, "function").map(|functions| format!("{functions} left without a name, since {why}")),
        gain.fault.clone(),
        (gain.lacked_lines && gain.module.build_id.is_empty()).then(|| {
            "its missing lines can't be added without a build-id. Link it with -Wl,--build-id, and record again".into()
        }),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    (!parts.is_empty()).then(|| printable(&format!("{}: {}", gain.module.name(), parts.join("; "))))
}

/// Returns what each module has gained, and whether the file has changed.
fn symbolize(path: &Path, completer: &mut Completer) -> Result<(Vec<Gain>, bool)> {
    let is_stream = path.metadata().is_ok_and(|metadata| !metadata.is_file());
    ensure!(!is_stream, "cannot change {}: it is not a regular file", path.display());
    let Contents::Profile(old) = Contents::read(path, false)? else {
        bail!(
            "{} is a gmon file, which has no room for names\n  Make a profile of it: arcprof merge --exe PROGRAM -o FILE {0}",
            path.display()
        )
    };
    let (mut profile, gains) =
        completer.complete(Profile::clone(&old), &vec![Want::NamesAndLines; old.modules.len()])?;
    // An older arcprof spelled some names otherwise, or left them mangled.
    for function in &mut profile.functions {
        let name = demangle(&function.symbol);
        if name != function.symbol {
            function.name = name;
        }
    }
    let has_changed = profile != *old;
    if has_changed {
        replace(path, &profile).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok((gains, has_changed))
}

pub fn run(Arguments { debug_file, files }: Arguments) -> Result<u8> {
    let mut unused = Vec::new();
    for path in &debug_file {
        let open = || {
            let id = Image::open_for_names(open_regular(path)?, String::new())?.build_id;
            ensure!(
                !id.is_empty(),
                "it has no build-id, so nothing shows which file it belongs to"
            );
            Ok(id)
        };
        unused.push((path, open().with_context(|| format!("cannot use {}", path.display()))?));
    }
    let files = if files.is_empty() { vec![newest_profile()?] } else { files };
    let paths = Vec::from_iter(Listing::of(&files)?.into_files().map(|file| file.path));
    let servers = Servers::from_environment(Occasion::Asked)?.map(Arc::new);
    let mut completer = Completer::new(debug_file.clone(), servers.clone());
    let mut has_failed = false;
    for path in paths {
        let result = symbolize(&path, &mut completer);
        has_failed |= servers.as_deref().is_some_and(warn_of_problems) | result.is_err();
        let Ok((gains, has_changed)) = result.map_err(|error| complain("error", &error)) else {
            continue;
        };
        unused.retain(|(_, id)| gains.iter().all(|gain| gain.module.build_id != *id));
        print(|out| {
            let verdict = if has_changed { "updated" } else { "nothing to add" };
            writeln!(out, "{}: {verdict}", printable(&path.to_string_lossy()))?;
            let mut lines = gains.iter().filter_map(|gain| describe(gain, servers.is_some()));
            lines.try_for_each(|line| writeln!(out, "  {line}"))
        })?;
    }
    for (path, _) in &unused {
        remark("warning", &format!("{} is not from a build that was profiled.", path.display()));
    }
    Ok(u8::from(has_failed || !unused.is_empty()))
}

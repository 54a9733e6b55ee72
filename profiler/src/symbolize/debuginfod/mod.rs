//! Fetching debug files and sources by build-id, from debuginfod servers.

mod cache;
mod download;
mod settings;

use std::collections::HashSet;
use std::fs::File;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use cache::Cache;
use download::{Client, seconds};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use settings::{Urls, limit};
use tracing::warn;

use crate::elf::{has_build_id, has_names, hex};
use crate::sys::{draft, open_regular, path_of};

const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

/// Who is waiting for the files.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// Someone has asked for just that, so a server is asked again for what it lately lacked.
    Asked,
    /// A command that has another job.
    InPassing { is_quiet: bool },
    /// Nobody: a thread of the daemon's fetches them for later profiles.
    Background,
}

#[derive(Default)]
struct State {
    /// The time that all downloads so far have taken.
    spent: Duration,
    /// The servers that could not be reached, and are not tried again.
    failed: HashSet<String>,
    /// The places in the cache for which they have been asked.
    asked: HashSet<PathBuf>,
    /// The user has been told of the servers that need their signatures checked.
    has_told_of_signatures: bool,
    problems: Vec<String>,
}

pub struct Servers {
    urls: Urls,
    cache: Cache,
    client: Client,
    occasion: Occasion,
    /// For all downloads together.
    time_limit: Duration,
    /// Takes the build-ids that the cache lacks, in place of a download.
    background: Option<mpsc::SyncSender<(Vec<u8>, String)>>,
    state: Mutex<State>,
}

/// A URL without any password in it.
fn shown(url: &str) -> &str {
    url.rsplit('@').next().unwrap_or(url)
}

/// A source's path as a server knows it: absolute, and with no `.` or `..`.
fn normalized(source: &str) -> Option<String> {
    let mut path = PathBuf::new();
    for part in Path::new(source).components() {
        if part == Component::ParentDir { _ = path.pop() } else { path.push(part) }
    }
    path.to_str().filter(|path| path.starts_with('/')).map(String::from)
}

impl Servers {
    /// The servers in `DEBUGINFOD_URLS`, if it names any.
    pub fn from_environment(occasion: Occasion) -> Result<Option<Servers>> {
        let text = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
        let urls = Urls::of(&Vec::from_iter(text.split_whitespace().map(String::from)));
        (urls != Urls::default()).then(|| Servers::new(urls, occasion)).transpose()
    }

    fn new(urls: Urls, occasion: Occasion) -> Result<Servers> {
        let usual = if matches!(occasion, Occasion::InPassing { .. }) { 60 } else { 1800 };
        let mut state = State::default();
        let headers = settings::headers().unwrap_or_else(|error| {
            state.problems.push(format!("{error:#}."));
            Vec::new()
        });
        Ok(Servers {
            urls,
            cache: Cache::of_user(),
            client: Client::new(headers)?,
            occasion,
            time_limit: seconds(limit("DEBUGINFOD_MAXTIME")?.unwrap_or(usual)),
            background: None,
            state: Mutex::new(state),
        })
    }

    /// These never wait for the network: a thread fetches what the cache lacks, for the next time.
    pub fn in_background(urls: Vec<String>) -> Result<Servers> {
        let (wishes, inbox) = mpsc::sync_channel::<(Vec<u8>, String)>(64);
        let fetcher = Servers::new(Urls::of(&urls), Occasion::Background)?;
        std::thread::Builder::new().name("debuginfod".into()).spawn(move || {
            let mut last = Vec::new();
            for (build_id, name) in inbox {
                fetcher.debug_file(&build_id, &name);
                let problems = std::mem::take(&mut *fetcher.state()).problems;
                for problem in problems.iter().filter(|problem| !last.contains(*problem)) {
                    warn!("{problem}");
                }
                last = problems;
            }
        })?;
        Ok(Servers {
            background: Some(wishes),
            ..Servers::new(Urls::of(&urls), Occasion::Background)?
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What has gone wrong since the last call, in sentences.
    pub fn take_problems(&self) -> Vec<String> {
        std::mem::take(&mut self.state().problems)
    }

    /// The file with this build-id. `name` is for messages.
    pub fn debug_file(&self, build_id: &[u8], name: &str) -> Option<File> {
        let place = self.cache.place(build_id, None);
        let check = |file: &File| {
            ensure!(has_build_id(file, build_id), "what it sent is not a file with that build-id");
            ensure!(has_names(file), "what it sent has neither symbols nor debug information");
            Ok(())
        };
        let cached = || open_regular(&place).ok().filter(|file| check(file).is_ok());
        if build_id.is_empty() {
            return None;
        }
        cached().or_else(|| match &self.background {
            Some(wishes) => wishes.try_send((build_id.into(), name.into())).ok().and(None),
            None => {
                self.fetch(&format!("{}/debuginfo", hex(build_id)), &place, name, &check);
                cached()
            }
        })
    }

    /// A copy of one of a build's source files.
    pub fn source(&self, build_id: &[u8], path: &str) -> Option<PathBuf> {
        let path = normalized(path).filter(|_| !build_id.is_empty())?;
        let place = self.cache.place(build_id, Some(&path));
        let is_cached = || place.metadata().is_ok_and(|metadata| metadata.len() > 0);
        if !is_cached() {
            let request =
                format!("{}/source{}", hex(build_id), utf8_percent_encode(&path, ESCAPED));
            self.fetch(&request, &place, path.rsplit('/').next()?, &|_| Ok(()));
        }
        is_cached().then_some(place)
    }

    /// Fills a place in the cache from the first server that has the right file.
    fn fetch(&self, request: &str, place: &Path, name: &str, check: &dyn Fn(&File) -> Result<()>) {
        let state = &mut *self.state();
        let is_known_miss = self.occasion != Occasion::Asked && self.cache.is_recent_miss(place);
        if is_known_miss || !state.asked.insert(place.into()) {
            return;
        }
        let mut misses = 0;
        for url in &self.urls.usable {
            if state.failed.contains(url) || state.spent >= self.time_limit {
                continue;
            }
            let (began, time) = (Instant::now(), self.time_limit - state.spent);
            let address = format!("{}/buildid/{request}", url.trim_end_matches('/'));
            let result = self.download(&address, place, name, time, check);
            state.spent += began.elapsed();
            let error = match result {
                Ok(true) => return,
                Ok(false) => {
                    misses += 1;
                    continue;
                }
                Err(_) if state.spent >= self.time_limit => anyhow!(
                    "the time limit of {} s has passed. Run `arcprof symbolize` with a higher DEBUGINFOD_MAXTIME",
                    self.time_limit.as_secs()
                ),
                Err(error) => error,
            };
            if error
                .downcast_ref()
                .is_some_and(|cause| !matches!(cause, ureq::Error::StatusCode(_)))
            {
                state.failed.insert(url.clone());
            }
            state.problems.push(format!("cannot fetch {name} from {}: {error:#}.", shown(url)));
        }
        if let Some(url) = self.urls.enforcing.first() {
            // No miss is marked, since that would keep gdb from asking this server.
            if !std::mem::replace(&mut state.has_told_of_signatures, true) {
                state.problems.push(format!(
                    "{} was not asked for {name}: it comes after ima:enforcing, and arcprof can't check \
                     signatures. elfutils' `debuginfod-find debuginfo FILE` can, and arcprof uses what that fetches.",
                    shown(url)
                ));
            }
        } else if misses == self.urls.usable.len() {
            // Without this mark, the servers are only asked again.
            let _ = draft(place, 0o600).and_then(|empty| empty.commit());
        }
    }

    fn download(
        &self,
        address: &str,
        place: &Path,
        name: &str,
        time: Duration,
        check: &dyn Fn(&File) -> Result<()>,
    ) -> Result<bool> {
        let folder = place.parent().unwrap_or(place);
        let file = std::fs::create_dir_all(folder).and_then(|()| draft(place, 0o600));
        let file = file.with_context(|| {
            format!(
                "cannot write to {} (DEBUGINFOD_CACHE_PATH chooses another cache)",
                folder.display()
            )
        })?;
        let is_shown =
            matches!(self.occasion, Occasion::Asked | Occasion::InPassing { is_quiet: false });
        if !self.client.get(address, time, is_shown.then_some(name), file.as_file())? {
            return Ok(false);
        }
        check(&File::open(path_of(file.as_file()))?)?;
        file.commit()?;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_is_asked_for_by_its_plain_absolute_path() {
        assert_eq!(normalized("/build/obj/../src/./a.c").as_deref(), Some("/build/src/a.c"));
        assert_eq!(normalized("/../../etc/a.c").as_deref(), Some("/etc/a.c"));
        assert_eq!(normalized("src/a.c"), None);
    }
}

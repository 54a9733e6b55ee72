//! Which processes the daemon profiles.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use globset::{Glob, GlobMatcher};

use crate::target::process::{self, Status};

/// A glob for the paths of programs, in which `*` matches `/` too.
#[derive(Clone)]
pub struct Pattern {
    glob: GlobMatcher,
    /// Every match is in this folder, or with `is_deep` below it.
    pub folder: PathBuf,
    pub is_deep: bool,
}

impl FromStr for Pattern {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Pattern> {
        ensure!(
            text.starts_with(['/', '*']),
            "it must match a whole path, so begin it with / or */"
        );
        let wildcard = text.find(['*', '?', '[', '{', '\\']);
        // The kernel gives a program's path with every link followed.
        let fixed = wildcard.map_or(text.len(), |at| text[..at].rfind('/').unwrap_or(0));
        let (start, rest) = text.split_at(fixed);
        let real = Path::new(start).ancestors().find_map(|known| {
            Some(known.canonicalize().ok()?.join(Path::new(start).strip_prefix(known).ok()?))
        });
        let start: PathBuf = real.unwrap_or_default().components().collect();
        let rest = if wildcard.is_none() && start.is_dir() { "/*" } else { rest };
        let glob = globset::escape(start.to_string_lossy().trim_end_matches('/')) + rest;
        let folder = Path::new("/").join(if rest.is_empty() {
            start.parent().unwrap_or(&start)
        } else {
            &start
        });
        Ok(Pattern { glob: Glob::new(&glob)?.compile_matcher(), folder, is_deep: !rest.is_empty() })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct User(pub u32);

impl FromStr for User {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<User> {
        let by_name = || Some(nix::unistd::User::from_name(text).ok()??.uid.as_raw());
        text.parse()
            .ok()
            .or_else(by_name)
            .map(User)
            .with_context(|| format!("there is no user {text}"))
    }
}

/// A process must pass each of the lists that is not empty.
#[derive(Clone)]
pub struct Filter {
    pub patterns: Vec<Pattern>,
    pub users: Vec<User>,
    pub cgroups: Vec<PathBuf>,
}

/// The watchdog and the timer guard must work whatever becomes of the recorder, which waits for the guard's exec.
fn is_our_helper(pid: u32, program: &str) -> bool {
    static OURS: LazyLock<Option<String>> =
        LazyLock::new(|| process::executable_path(std::process::id()).ok());
    let program = program.strip_suffix(" (deleted)").unwrap_or(program);
    OURS.as_deref() == Some(program)
        && Status::of(pid).is_ok_and(|status| status.parent() == std::process::id())
}

impl Filter {
    /// `None` if that depends on the process, and it has ended.
    pub fn takes(&self, pid: u32, program: &str) -> Option<bool> {
        let has_user = || Some(self.users.contains(&User(Status::of(pid).ok()?.ids("Uid")?.0)));
        let has_cgroup = || {
            let is_inside = |own: &PathBuf| {
                self.cgroups.iter().any(|cgroup| own.starts_with(Path::new("/").join(cgroup)))
            };
            Some(process::cgroups(process::live_thread(pid)?).ok()?.iter().any(is_inside))
        };
        Some(
            (self.patterns.is_empty()
                || self.patterns.iter().any(|pattern| pattern.glob.is_match(program)))
                && (self.users.is_empty() || has_user()?)
                && (self.cgroups.is_empty() || has_cgroup()?)
                && !is_our_helper(pid, program),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_knows_the_folder_that_holds_its_matches() {
        for (text, folder, matching, other) in [
            ("/no/such/*", "/no/such", "/no/such/deep/a", "/no/suchlike/a"),
            ("/no/such/a?/b", "/no/such", "/no/such/a1/b", "/no/such/a1/c"),
            ("/no/such/a", "/no/such", "/no/such/a", "/no/such/ab"),
            ("*/server", "/", "/any/where/server", "/any/observer"),
            ("/*", "/", "/a", "a"),
            ("/proc/self/root/no/*", "/no", "/no/a", "/proc/self/root/no/a"),
        ] {
            let pattern: Pattern = text.parse().unwrap();
            assert_eq!(pattern.folder, Path::new(folder), "{text}");
            assert!(pattern.glob.is_match(matching) && !pattern.glob.is_match(other), "{text}");
        }
    }
}

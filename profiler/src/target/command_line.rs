//! A process's arguments, or the title that it has written over them.

use std::fs::{self, File};
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use super::{memory, process};
use crate::sys;

/// The most bytes that are kept, with one between each two words.
const LIMIT: usize = 4096;
/// Ends the last word that is kept of a longer line.
const CUT: char = '…';

/// Shared, since each fork starts with its parent's.
pub type Words = Arc<[String]>;

/// What `/proc` showed for a pid.
pub struct CommandLine {
    pub words: Words,
    /// When the reading began.
    pub since: u64,
    /// The process that had the pid was born at this time, or up to a clock tick later.
    pub born: u64,
    /// Only the daemon asks for it.
    pub cgroup: Option<Arc<str>>,
}

impl CommandLine {
    /// For a process that has yet to run any of its program's code.
    pub fn at_start(pid: u32) -> Option<CommandLine> {
        let since = sys::now();
        let line = read(pid)?;
        let words = split(line.strip_suffix('\0').unwrap_or(&line));
        Some(CommandLine { words, since, born: 0, cgroup: None })
    }

    /// For one that may have set a title, or have ended and left its pid to another.
    pub fn of(pid: u32, with_cgroup: bool) -> Option<CommandLine> {
        let since = sys::now();
        // First, since a process that is ending loses its line before its cgroup.
        let cgroup = with_cgroup.then(|| process::cgroup(pid)).flatten();
        let line = read(pid).or_else(|| read(process::live_thread(pid)?))?;
        Some(CommandLine { words: split(without_padding(&line)), since, born: birth(pid)?, cgroup })
    }

    /// Whether it differs from these words by no more than arguments that look like a title's padding.
    pub fn repeats(&self, words: &[String]) -> bool {
        without_padding(&words.join("\0")) == self.words.join("\0")
    }
}

/// A title is filled up to the length of the arguments, with zeros or with spaces.
fn without_padding(line: &str) -> &str {
    line.trim_end_matches(['\0', ' '])
}

/// `None` for a thread that has ended, or is in the middle of an exec.
fn read(tid: u32) -> Option<String> {
    let mut bytes = Vec::with_capacity(2 * LIMIT);
    let file = File::open(format!("/proc/{tid}/cmdline")).ok()?;
    // Enough to tell a line that goes on from one that is only padded.
    file.take(2 * LIMIT as u64).read_to_end(&mut bytes).ok()?;
    (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

fn birth(pid: u32) -> Option<u64> {
    let ticks = process::Stat::of(pid)?.birth()?;
    let now = sys::now();
    let uptime = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?).as_nanos() as u64;
    let age = uptime.saturating_sub(ticks * (1_000_000_000 / procfs::ticks_per_second()));
    Some(now.saturating_sub(age))
}

/// `line` has a zero between each two words.
fn split(line: &str) -> Words {
    let mut kept = line.to_owned();
    if line.len() > LIMIT {
        kept.truncate(line.floor_char_boundary(LIMIT - CUT.len_utf8()));
        kept.push(CUT);
    }
    kept.split('\0').map(String::from).collect()
}

/// As much of these words as is kept.
pub fn within_limit(words: &[String]) -> Words {
    if words.is_empty() { Words::default() } else { split(&words.join("\0")) }
}

/// The arguments of the exec that a thread is held in. A short program is over before `/proc` can be asked.
pub fn of_held_exec(tid: u32) -> Option<Words> {
    let call = fs::read_to_string(format!("/proc/{tid}/syscall")).ok()?;
    let mut fields = call.split_whitespace();
    let place = match fields.next()?.parse().ok()? {
        libc::SYS_execve => 1,
        libc::SYS_execveat => 2,
        _ => return None,
    };
    let list = u64::from_str_radix(fields.nth(place)?.strip_prefix("0x")?, 16).ok()?;
    let (mut words, mut length) = (Vec::new(), 0);
    for pointer in memory::copy(tid, list, 8 * (LIMIT + 2))?.as_chunks().0 {
        let address = u64::from_le_bytes(*pointer);
        if address == 0 || length > LIMIT + 1 {
            break;
        }
        let bytes = memory::copy(tid, address, LIMIT + 2 - length)?;
        let word = bytes.split(|&byte| byte == 0).next()?;
        length += word.len() + 1;
        words.push(String::from_utf8_lossy(word).into_owned());
    }
    Some(within_limit(&words))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_cut_only_past_the_limit_and_between_characters() {
        let fitting = ["a".into(), "b".repeat(LIMIT - 2)];
        assert_eq!(*within_limit(&fitting), fitting);
        let cut = within_limit(&["a".into(), "é".repeat(LIMIT), "lost".into()]);
        assert_eq!(*cut, ["a".into(), "é".repeat((LIMIT - 5) / 2) + "…"]);
    }
}

//! `/tmp/perf-PID.map`, in which a runtime names the code that it generates: a line for each piece,
//! with its start and its size in hexadecimal. Anyone may have written it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat, openat2};

use super::process::Status;
use crate::sys::{self, reopen_regular};

const MOST_BYTES: u64 = 256 << 20;
const LONGEST_NAME: usize = 1024;
/// Files and processes get their times from coarse clocks.
const CLOCK_GRAIN: Duration = Duration::from_millis(50);
const PLACE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// How a program began. Its process has the same file before and after.
#[derive(Clone, Copy)]
pub struct Exec {
    pub time: u64,
    /// An earlier program of the process is known to have generated code.
    pub follows_generator: bool,
}

/// The time of day at a moment of the recorder's clock.
fn time_of_day(time: u64) -> SystemTime {
    SystemTime::now() - Duration::from_nanos(sys::now().saturating_sub(time))
}

/// Where one program's file is. It can be read after the process has ended.
pub struct PerfMap {
    /// The process's `/tmp`, unless that is ours.
    folder: Option<File>,
    /// As the process knows it.
    inner_pid: u32,
    user: u32,
    started: SystemTime,
    exec: Option<Exec>,
    /// When another program got its pid.
    replaced: OnceLock<u64>,
}

/// The names of some addresses.
#[derive(Default)]
pub struct Names {
    pub by_address: HashMap<u64, String>,
    /// One of them has had another name before.
    pub is_ambiguous: bool,
}

fn entry(line: &[u8]) -> Option<(std::ops::Range<u64>, &[u8])> {
    let mut fields = line.splitn(3, |&byte| byte == b' ');
    let mut number = || {
        let digits = str::from_utf8(fields.next()?).ok()?;
        u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()
    };
    let (start, size) = (number()?, number()?);
    let name = fields.next()?.trim_ascii();
    (!name.is_empty())
        .then_some((start..start.checked_add(size)?, &name[..name.len().min(LONGEST_NAME)]))
}

/// Each address gets the last name that the text gives it.
fn look_up(text: &[u8], mut nameless: BTreeSet<u64>) -> Names {
    /// At most this many earlier lines are compared for one address, which bounds the work that a file can cause.
    const MOST_COMPARED: u32 = 64;
    let (mut names, mut compared) = (Names::default(), BTreeMap::new());
    // The last line may be half written.
    let lines = text.rsplit(|&byte| byte == b'\n').skip(1);
    for (addresses, name) in lines.filter_map(entry) {
        let name = String::from_utf8_lossy(name);
        let compare = |address: &u64, times: &mut u32| {
            names.is_ambiguous |= names.by_address[address] != name;
            *times += 1;
            *times == MOST_COMPARED
        };
        compared.extract_if(addresses.clone(), compare).for_each(drop);
        for address in nameless.extract_if(addresses, |_| true) {
            names.by_address.insert(address, name.to_string());
            compared.insert(address, 0);
        }
    }
    names
}

impl PerfMap {
    /// A process that has ended is taken to have been like us, and to have started at `first_seen`.
    pub fn of(pid: u32, tid: u32, first_seen: u64, exec: Option<Exec>) -> PerfMap {
        let of_living = || {
            let status = Status::of(tid).ok()?;
            let root = File::open(format!("/proc/{tid}/root")).ok()?;
            let folder =
                File::from(openat2(root, "tmp", PLACE, Mode::empty(), ResolveFlags::IN_ROOT).ok()?);
            let identity = |metadata: io::Result<std::fs::Metadata>| {
                metadata.ok().map(|metadata| (metadata.dev(), metadata.ino()))
            };
            let is_ours = identity(folder.metadata()) == identity(std::fs::metadata("/tmp"));
            let ticks = procfs::process::Process::new(pid as i32).ok()?.stat().ok()?.starttime;
            let start = Duration::from_millis(1000 * ticks / procfs::ticks_per_second());
            let uptime = Duration::from(nix::time::ClockId::CLOCK_BOOTTIME.now().ok()?);
            Some(PerfMap {
                folder: (!is_ours).then_some(folder),
                inner_pid: status.inner_pid(),
                user: status.ids("Uid")?.1,
                started: SystemTime::now() - uptime.saturating_sub(start),
                exec,
                replaced: OnceLock::new(),
            })
        };
        of_living().unwrap_or_else(|| PerfMap {
            folder: None,
            inner_pid: pid,
            user: nix::unistd::geteuid().as_raw(),
            started: time_of_day(first_seen),
            exec,
            replaced: OnceLock::new(),
        })
    }

    /// Another program has had the pid, and so the file, since this time.
    pub fn end_at(&self, time: u64) {
        self.replaced.get_or_init(|| time);
    }

    /// Its lines have no times, so a file that another program may have written to is of no use.
    /// A file's times may be early, and are never late.
    fn check_author(&self, file: &std::fs::Metadata) -> Result<()> {
        let (latest, created) = (file.modified()? + CLOCK_GRAIN, file.created().ok());
        ensure!(
            self.replaced.get().is_none_or(|&time| latest < time_of_day(time)),
            "a later program with the same pid, as after an exec, may have written them"
        );
        let Some(Exec { time, follows_generator }) = self.exec else { return Ok(()) };
        let began = time_of_day(time);
        let is_inherited = match created {
            _ if follows_generator => created.is_none_or(|created| created < began),
            Some(created) => (self.started..began).contains(&(created + CLOCK_GRAIN)),
            None => false,
        };
        ensure!(
            !is_inherited && latest >= began,
            "the program that the process ran before an exec may have written them"
        );
        Ok(())
    }

    pub fn path(&self) -> String {
        format!("/tmp/perf-{}.map", self.inner_pid)
    }

    /// `None` if there is no such file. The error says why one is not to be trusted.
    pub fn names(&self, addresses: BTreeSet<u64>) -> Result<Option<Names>> {
        let (path, flags) = (self.path(), PLACE | OFlags::NOFOLLOW);
        let place = match &self.folder {
            Some(folder) => openat(folder, path.trim_start_matches("/tmp/"), flags, Mode::empty()),
            None => rustix::fs::open(path, flags, Mode::empty()),
        };
        let place = match place {
            Err(rustix::io::Errno::NOENT) => return Ok(None),
            place => File::from(place?),
        };
        let file = place.metadata()?;
        ensure!(file.is_file() && file.nlink() == 1, "it is a link, or not a regular file");
        ensure!(
            [self.user, 0].contains(&file.uid()),
            "it belongs to another user than the process"
        );
        ensure!(file.modified()? + CLOCK_GRAIN >= self.started, "it is older than the process");
        ensure!(file.len() <= MOST_BYTES, "it is past the limit of 256 MiB");
        let mut text = Vec::new();
        reopen_regular(&place)?.take(MOST_BYTES).read_to_end(&mut text)?;
        self.check_author(&place.metadata()?)?;
        Ok(Some(look_up(&text, addresses)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sound_lines_name_their_addresses_and_the_others_are_passed_over() {
        let text = b"10 8 JS:*add app.js:3\nnonsense\n\n0x20 0x8 caf\xe9\r\n30 8\n\
                     30 ffffffffffffffff wraps\n40 8 half writ";
        let names = look_up(text, [0xf, 0x10, 0x17, 0x18, 0x20, 0x30, 0x40].into());
        let truth = [(0x10, "JS:*add app.js:3"), (0x17, "JS:*add app.js:3"), (0x20, "caf\u{fffd}")];
        assert_eq!(names.by_address, truth.map(|(at, name)| (at, name.into())).into());
        assert!(!names.is_ambiguous);
    }

    #[test]
    fn an_address_that_is_used_again_has_its_last_name_and_is_in_doubt() {
        let names = look_up(b"10 8 old\n14 8 new\n", [0x10, 0x14].into());
        assert_eq!((&*names.by_address[&0x10], &*names.by_address[&0x14]), ("old", "new"));
        assert!(
            names.is_ambiguous && !look_up(b"10 8 same\n10 8 same\n", [0x10].into()).is_ambiguous
        );
        assert!(look_up(b"10 8 old\n10 8 new\n10 8 new\n", [0x10].into()).is_ambiguous);
    }
}

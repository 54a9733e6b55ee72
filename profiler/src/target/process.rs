//! What `/proc` says about a process.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::resource::Resource;
use procfs::process::{Limit, LimitValue, Limits};

use super::files::{Code, Files};
use crate::sys::{self, path_of};

/// `/proc/TID/status`. procfs can't be used, as it refuses a name that is not UTF-8.
pub struct Status(String);

impl Status {
    pub fn of(tid: u32) -> io::Result<Status> {
        let bytes = sys::read_proc(format!("/proc/{tid}/status"))?;
        Ok(Status(String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub fn field(&self, key: &str) -> &str {
        let value = self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(":\t"));
        value.unwrap_or_default()
    }

    fn numbers(&self, key: &str) -> impl Iterator<Item = u32> {
        self.field(key).split_whitespace().filter_map(|number| number.parse().ok())
    }

    pub fn name(&self) -> &str {
        self.field("Name")
    }

    pub fn pid(&self) -> u32 {
        self.number("Tgid")
    }

    pub fn parent(&self) -> u32 {
        self.number("PPid")
    }

    /// The first number of a field, such as `Seccomp`, or 0.
    pub fn number(&self, key: &str) -> u32 {
        self.numbers(key).next().unwrap_or(0)
    }

    pub fn has_ended(&self) -> bool {
        self.field("State").starts_with(['Z', 'X'])
    }

    /// The thread's id in its own pid namespace.
    pub fn inner_tid(&self) -> u32 {
        self.numbers("NSpid").last().or_else(|| self.numbers("Pid").next()).unwrap_or(0)
    }

    /// Its process's id there.
    pub fn inner_pid(&self) -> u32 {
        self.numbers("NStgid").last().unwrap_or_else(|| self.pid())
    }

    /// The real and effective ids of `Uid` or `Gid`.
    pub fn ids(&self, key: &str) -> Option<(u32, u32)> {
        let mut ids = self.numbers(key);
        ids.next().zip(ids.next())
    }

    pub fn handles(&self, signal: i32) -> bool {
        self.has_signal("SigCgt", signal)
    }

    /// glibc handles signals 32 and 33 for itself.
    pub fn has_own_handlers(&self) -> bool {
        (1..=64).any(|signal| !matches!(signal, 32 | 33) && self.handles(signal))
    }

    fn has_signal(&self, key: &str, signal: i32) -> bool {
        self.signals(key) >> (signal - 1) & 1 != 0
    }

    /// A set such as `SigBlk`, whose lowest bit is signal 1.
    fn signals(&self, key: &str) -> u64 {
        u64::from_str_radix(self.field(key), 16).unwrap_or(0)
    }

    /// Whether the process would not even have been woken by the signal, had it not been traced.
    pub fn ignores(&self, signal: i32) -> bool {
        let by_default =
            matches!(signal, libc::SIGCHLD | libc::SIGCONT | libc::SIGURG | libc::SIGWINCH);
        self.has_signal("SigIgn", signal) || by_default && !self.handles(signal)
    }

    /// Whether the thread is about to take this signal.
    pub fn is_due(&self, signal: i32) -> bool {
        let is_pending = self.has_signal("SigPnd", signal) || self.has_signal("ShdPnd", signal);
        is_pending && !self.has_signal("SigBlk", signal)
    }

    pub fn has_ignored_signal_pending(&self) -> bool {
        (1..=64).any(|signal| self.is_due(signal) && self.ignores(signal))
    }
}

/// `/proc/TID/stat`, from the end of the name on. It is read at each exec, and procfs would parse every field.
pub struct Stat(String);

impl Stat {
    pub fn of(tid: u32) -> Option<Stat> {
        let bytes = sys::read_proc(format!("/proc/{tid}/stat")).ok()?;
        Some(Stat(String::from_utf8_lossy(&bytes).rsplit_once(')')?.1.into()))
    }

    /// By its number in proc(5), where the name is the second.
    fn field(&self, number: usize) -> Option<u64> {
        self.0.split_ascii_whitespace().nth(number - 3)?.parse().ok()
    }

    /// In clock ticks since the machine's start.
    pub fn birth(&self) -> Option<u64> {
        self.field(22)
    }

    /// Its stack pointer at its exec.
    pub fn first_stack_pointer(&self) -> Option<u64> {
        self.field(28)
    }

    /// Where `brk` begins to give it memory.
    pub fn heap_start(&self) -> Option<u64> {
        self.field(47)
    }
}

fn numbered_entries(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn threads(pid: u32) -> impl Iterator<Item = u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

pub fn has_one_thread(tid: u32) -> bool {
    // A folder has two links, and one for each folder in it.
    fs::metadata(format!("/proc/{tid}/task")).is_ok_and(|folder| folder.nlink() == 3)
}

pub fn all() -> impl Iterator<Item = u32> {
    numbered_entries("/proc")
}

pub fn name(tid: u32) -> String {
    let line = sys::read_proc(format!("/proc/{tid}/comm")).unwrap_or_default();
    String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(&line)).into_owned()
}

pub fn is_live(tid: u32) -> bool {
    Status::of(tid).is_ok_and(|status| !status.has_ended())
}

pub fn has_memory(pid: u32) -> bool {
    threads(pid).any(|tid| Status::of(tid).is_ok_and(|status| status.number("VmSize") != 0))
}

/// The main thread, or another if that has ended: `/proc` shows little through an ended one.
pub fn live_thread(pid: u32) -> Option<u32> {
    threads(pid).find(|&tid| is_live(tid))
}

pub fn descriptors(pid: u32) -> impl Iterator<Item = u32> {
    numbered_entries(&format!("/proc/{pid}/fd"))
}

/// Our id for the thread that knows itself as `inner_tid`.
pub fn find_thread(pid: u32, inner_pid: u32, inner_tid: u32) -> Option<u32> {
    // The two are the same unless the process is in a pid namespace of its own.
    let is_its_own =
        || inner_tid == pid || Path::new(&format!("/proc/{pid}/task/{inner_tid}")).exists();
    if pid == inner_pid && is_its_own() {
        return Some(inner_tid);
    }
    let has_that_id = |&tid: &u32| {
        Status::of(tid).is_ok_and(|status| (status.pid(), status.inner_tid()) == (pid, inner_tid))
    };
    threads(pid).find(has_that_id)
}

/// Orphans are among them, since arcprof adopts those.
pub fn is_descendant(pid: u32) -> bool {
    let parent_of = |&pid: &u32| Some(Status::of(pid).ok()?.parent());
    // A reused pid could close a loop.
    std::iter::successors(parent_of(&pid), parent_of)
        .take(10_000)
        .any(|ancestor| ancestor == std::process::id())
}

/// Each comes after its parent. arcprof itself and what it has started are never among another's.
pub fn descendants(ancestors: &[u32]) -> Vec<u32> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for pid in all().filter(|&pid| pid != std::process::id()) {
        if let Ok(status) = Status::of(pid) {
            children.entry(status.parent()).or_default().push(pid);
        }
    }
    let (mut found, mut next) = (ancestors.to_vec(), 0);
    while let Some(pid) = found.get(next) {
        let new = children.remove(pid).unwrap_or_default();
        found.extend(new.into_iter().filter(|pid| !ancestors.contains(pid)));
        next += 1;
    }
    found.split_off(ancestors.len())
}

pub fn exists(pid: u32) -> bool {
    let pid = nix::unistd::Pid::from_raw(pid as i32);
    nix::sys::signal::kill(pid, None) != Err(nix::errno::Errno::ESRCH)
}

/// The program that the thread runs.
pub fn open_executable(tid: u32, files: &Files) -> anyhow::Result<Code> {
    files.open_at(format!("/proc/{tid}/exe").as_ref(), executable_path(tid)?)
}

pub fn executable_path(tid: u32) -> io::Result<String> {
    let path = fs::read_link(format!("/proc/{tid}/exe"))?.to_string_lossy().into_owned();
    Ok(path.strip_suffix(" (deleted)").map(String::from).unwrap_or(path))
}

/// The file that the thread would find at this path.
fn open_inside(tid: u32, path: &Path, files: &Files) -> Option<Code> {
    use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
    let (root, flags) =
        (File::open(format!("/proc/{tid}/root")).ok()?, OFlags::PATH | OFlags::CLOEXEC);
    let place = openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT).ok()?;
    let path = fs::read_link(path_of(&place)).ok()?.to_string_lossy().into_owned();
    files.open(sys::reopen_regular(&place.into()).ok()?, path).ok()
}

/// The folder of a file, as the thread knows it. After a chroot, the kernel gives us paths from outside.
fn folder_inside(tid: u32, code: &Code) -> PathBuf {
    let root = fs::read_link(format!("/proc/{tid}/root")).unwrap_or_default();
    let folder = Path::new(&code.path).parent().unwrap_or(&root);
    folder.strip_prefix(&root).unwrap_or(folder).into()
}

/// The libc beside the loader that the thread would get for this program, and then that loader.
pub fn glibc_for(program: &Code, tid: u32, files: &Files) -> Vec<Code> {
    let loader = program.interpreter.as_deref().and_then(|path| open_inside(tid, path, files));
    let Some(loader) = loader else { return Vec::new() };
    let libc = open_inside(tid, &folder_inside(tid, &loader).join("libc.so.6"), files);
    libc.into_iter().chain([loader]).collect()
}

/// The program, and the libraries that the thread will most likely load with it. Only the loader knows for sure.
pub fn files_for(program: &Code, libc: &Code, tid: u32, files: &Files) -> Vec<Code> {
    const MOST_LOOKUPS: usize = 2048;
    let (mut found, mut names) = (vec![program.clone()], HashSet::new());
    let (system, mut next, mut lookups) = (folder_inside(tid, libc), 0, 0..MOST_LOOKUPS);
    while let Some(code) = found.get(next).cloned() {
        next += 1;
        let own = code.run_path.split(':').filter(|folder| !folder.is_empty());
        let mut folders = Vec::from_iter(own.map(|folder| {
            match folder.strip_prefix("$ORIGIN").or_else(|| folder.strip_prefix("${ORIGIN}")) {
                Some(rest) => folder_inside(tid, &code).join(rest.trim_start_matches('/')),
                None => folder.into(),
            }
        }));
        folders.extend([system.clone(), "/usr/local/lib".into(), "/usr/lib".into()]);
        for name in code.needed.iter().filter(|name| names.insert(name.to_string())) {
            let mut places = folders.iter().zip(&mut lookups).map(|(folder, _)| folder.join(name));
            found.extend(places.find_map(|place| open_inside(tid, &place, files)));
        }
    }
    found
}

/// The thread's place in each hierarchy.
pub fn cgroups(tid: u32) -> io::Result<Vec<PathBuf>> {
    let bytes = sys::read_proc(format!("/proc/{tid}/cgroup"))?;
    Ok(String::from_utf8_lossy(&bytes)
        .lines()
        .filter_map(|line| Some(line.splitn(3, ':').nth(2)?.into()))
        .collect())
}

/// Its place in the hierarchy that tells services apart: the unified one, or else systemd's or the scheduler's.
fn service_cgroup(lines: &str) -> &str {
    for wanted in ["", "name=systemd", "cpu"] {
        for line in lines.lines() {
            let mut fields = line.splitn(3, ':').skip(1);
            if let (Some(controllers), Some(path)) = (fields.next(), fields.next())
                && controllers.split(',').any(|controller| controller == wanted)
                && path != "/"
            {
                return path;
            }
        }
    }
    "/"
}

pub fn cgroup(tid: u32) -> Option<Arc<str>> {
    let bytes = sys::read_proc(format!("/proc/{tid}/cgroup")).ok()?;
    Some(service_cgroup(&String::from_utf8_lossy(&bytes)).into())
}

pub fn command_line(tid: u32) -> Vec<String> {
    let bytes = sys::read_proc(format!("/proc/{tid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect()
}

/// The variables that it was started with, each ended by a zero.
pub fn environment(tid: u32) -> Vec<u8> {
    sys::read_proc(format!("/proc/{tid}/environ")).unwrap_or_default()
}

fn soft_limit(tid: u32, resource: Resource, which: fn(Limits) -> Limit) -> u64 {
    // This is twenty times as quick, but is refused for another user's process.
    if let Ok(limit) = sys::soft_limit(tid, resource) {
        return limit;
    }
    let limits = procfs::process::Process::new(tid as i32).and_then(|process| process.limits());
    match limits.map(|limits| which(limits).soft_limit) {
        Ok(LimitValue::Value(most)) => most,
        Ok(LimitValue::Unlimited) | Err(_) => u64::MAX,
    }
}

/// In bytes, as `ulimit -v` sets it.
pub fn address_space_limit(tid: u32) -> u64 {
    soft_limit(tid, Resource::RLIMIT_AS, |limits| limits.max_address_space)
}

/// As `ulimit -i` sets it.
pub fn pending_signal_limit(tid: u32) -> u64 {
    soft_limit(tid, Resource::RLIMIT_SIGPENDING, |limits| limits.max_pending_signals)
}

/// glibc switches it on only after the loader has mapped the libraries, and only if it is asked to.
fn has_or_asks_for_shadow_stack(features: &str, environment: &[u8]) -> bool {
    let mut variables = environment.split(|&byte| byte == 0).map(String::from_utf8_lossy);
    let asks = |tunables: &str| tunables.split([':', '=', ',']).any(|word| word == "SHSTK");
    features.split_whitespace().any(|feature| feature == "shstk")
        || variables.any(|variable| variable.strip_prefix("GLIBC_TUNABLES=").is_some_and(asks))
}

pub fn may_have_shadow_stack(tid: u32) -> bool {
    Status::of(tid).is_ok_and(|status| {
        has_or_asks_for_shadow_stack(status.field("x86_Thread_features"), &environment(tid))
    })
}

/// The addresses that its heap and its stack may grow into, and those that nothing may be mapped at.
pub fn reserved_addresses(tid: u32) -> Option<Vec<Range<u64>>> {
    const LOWEST: u64 = 1 << 20;
    const HEAP_BYTES: u64 = 3 << 29;
    const STACK_BYTES: Range<u64> = 1 << 27..1 << 40;
    let stat = Stat::of(tid)?;
    let heap = stat.heap_start()?;
    let stack = soft_limit(tid, Resource::RLIMIT_STACK, |limits| limits.max_stack_size)
        .saturating_add(STACK_BYTES.start);
    let stack = stat.first_stack_pointer()?.saturating_sub(stack.min(STACK_BYTES.end));
    Some(vec![0..LOWEST, heap..heap + HEAP_BYTES, stack..u64::MAX / 2])
}

/// The CPU time of a process, with that of its ended threads.
pub fn total_cpu_ns(pid: u32) -> Option<u64> {
    /// The kernel's `CPUCLOCK_SCHED`. `clock_getcpuclockid` gives the same id, by one more system call.
    const BY_SCHEDULER: i32 = 2;
    let pid = i32::try_from(pid).ok().filter(|pid| (1..1 << 28).contains(pid))?;
    let clock = nix::time::ClockId::from_raw(!pid << 3 | BY_SCHEDULER);
    Some(std::time::Duration::from(clock.now().ok()?).as_nanos() as u64)
}

/// The CPU time that a live thread has used.
pub fn cpu_ns(pid: u32, tid: u32) -> Option<u64> {
    let thread = procfs::process::Process::new(pid as i32).ok()?.task_from_tid(tid as i32).ok()?;
    let in_ticks = || {
        let stat = thread.stat().ok()?;
        Some((stat.utime + stat.stime) * (1_000_000_000 / procfs::ticks_per_second()))
    };
    thread.schedstat().map(|stats| stats.sum_exec_runtime).ok().or_else(in_ticks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_is_found_in_either_version_of_cgroups() {
        assert_eq!(service_cgroup("0::/a:b.service\n"), "/a:b.service");
        assert_eq!(service_cgroup("2:cpu,cpuacct:/c\n1:name=systemd:/s\n0::/\n"), "/s");
        assert_eq!(service_cgroup("3:cpuset:/x\n2:cpu,cpuacct:/c\n1:name=systemd:/\n"), "/c");
    }

    #[test]
    fn a_shadow_stack_is_seen_once_it_is_on_and_when_glibc_is_asked_for_one() {
        assert!(has_or_asks_for_shadow_stack("shstk wrss ", b""));
        assert!(has_or_asks_for_shadow_stack(
            "",
            b"A=1\0GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX2,SHSTK:b=2\0"
        ));
        assert!(!has_or_asks_for_shadow_stack(
            "",
            b"GLIBC_TUNABLES=glibc.cpu.hwcaps=-SHSTK\0WORD=SHSTK\0"
        ));
    }
}

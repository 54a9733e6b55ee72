//! The system calls that need `unsafe`, behind safe functions.

#![allow(unsafe_code)]

pub mod account;
pub mod bpf;
pub mod calendar;
pub mod lease;
pub mod memory;
pub mod perf;
pub mod segment;
pub mod shared_bytes;
pub mod signals;
pub mod socket;
pub mod spawn;
pub mod ticks;
pub mod timers;
pub mod tracefs;
pub mod wait;

use std::fmt::Display;
use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use atomic_write_file::AtomicWriteFile;
use atomic_write_file::unix::OpenOptionsExt as _;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::{ClockId, clock_gettime};
use rustix::thread::{CapabilitySet, capabilities};

/// For a step that may fail without changing any result.
pub trait OrLog<T> {
    /// Shows the error under `ARCPROF_LOG=debug`, after the word "cannot" and `attempt`.
    fn or_log(self, attempt: impl Display) -> Option<T>;
}

impl<T, E: Display> OrLog<T> for Result<T, E> {
    fn or_log(self, attempt: impl Display) -> Option<T> {
        self.inspect_err(|error| tracing::debug!("cannot {attempt}: {error:#}")).ok()
    }
}

/// Nanoseconds on the clock that perf and eBPF use, which no time namespace shifts.
pub fn now() -> u64 {
    local_now().wrapping_add_signed(-clock_offset())
}

/// Nanoseconds since 1970.
pub fn unix_now() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

/// How far ahead of [`now`] our time namespace is.
pub fn clock_offset() -> i64 {
    static OFFSET: LazyLock<i64> = LazyLock::new(|| {
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let monotonic =
            offsets.split_whitespace().skip(1).map_while(|word| word.parse::<i64>().ok());
        monotonic.zip([1_000_000_000, 1]).map(|(amount, unit)| amount * unit).sum()
    });
    *OFFSET
}

/// Nanoseconds on the monotonic clock, as we and our children read it.
pub fn local_now() -> u64 {
    let time = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has a monotonic clock");
    Duration::from(time).as_nanos() as u64
}

/// The CPU time of the calling thread.
pub fn own_cpu_ns() -> u64 {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID)
        .map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

/// Whether the vDSO reads the clock by itself. With other sources it makes a system call.
pub fn is_clock_in_vdso() -> bool {
    static IS_IT: LazyLock<bool> = LazyLock::new(|| {
        let path = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
        let known = ["tsc", "kvm-clock", "hyperv_clocksource_tsc_page"];
        std::fs::read_to_string(path).is_ok_and(|source| known.contains(&source.trim()))
    });
    *IS_IT
}

/// Whether programs may set `%gs` without a system call, as they can from Linux 5.9.
pub fn has_fsgsbase() -> bool {
    const HWCAP2_FSGSBASE: u64 = 2;
    // SAFETY: it only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_HWCAP2) & HWCAP2_FSGSBASE != 0 }
}

pub fn random<T: bytemuck::Pod>() -> io::Result<T> {
    let mut value = T::zeroed();
    File::open("/dev/urandom")?.read_exact(bytemuck::bytes_of_mut(&mut value))?;
    Ok(value)
}

/// Lets arcprof open as many descriptors as it may. Returns the soft and hard limits that it had.
pub fn raise_descriptor_limit() -> io::Result<(u64, u64)> {
    let (soft, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    Ok((soft, most))
}

/// For what can't be found out by trying. A vendor's kernel may have more than its version says.
pub fn is_linux_from(major: u8, minor: u8) -> bool {
    procfs::KernelVersion::current()
        .is_ok_and(|kernel| (kernel.major, kernel.minor) >= (major, minor))
}

/// Whether we have any of these.
pub fn has_capability(any: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|ours| ours.effective.intersects(any))
}

pub fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

/// A path that opens the same file again, even if it has been deleted.
pub fn path_of(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// Opens a regular file. A pipe or a device is never opened, whenever it takes the file's place.
pub fn open_regular(path: &Path) -> io::Result<File> {
    reopen_regular(&OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path)?)
}

/// The same for the file that any descriptor stands for.
pub fn reopen_regular(place: &File) -> io::Result<File> {
    if place.metadata()?.is_file() {
        // A lease would make a plain open wait.
        OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path_of(place))
    } else {
        Err(io::Error::other("it is not a regular file"))
    }
}

/// A file of `/proc`. Those have no size, so `fs::read` would ask for a few bytes at a time.
pub fn read_proc(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(8 << 10);
    io::Read::read_to_end(&mut io::Read::take(File::open(path)?, u64::MAX), &mut bytes)?;
    Ok(bytes)
}

/// The soft limit of another process.
pub fn soft_limit(tid: u32, resource: nix::sys::resource::Resource) -> io::Result<u64> {
    let mut limits = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the kernel fills in that one structure.
    check(unsafe { libc::prlimit(tid as i32, resource as _, std::ptr::null(), &mut limits) })?;
    Ok(limits.rlim_cur)
}

/// Has the calling thread run before all ordinary ones, or makes it ordinary again.
pub fn set_real_time(is_on: bool) -> io::Result<()> {
    let policy = if is_on { libc::SCHED_FIFO } else { libc::SCHED_OTHER };
    let priority = libc::sched_param { sched_priority: is_on.into() };
    // SAFETY: the kernel only reads that one structure.
    check(unsafe { libc::sched_setscheduler(0, policy, &priority) }).map(drop)
}

/// The folder for the user's caches.
pub fn cache_home() -> PathBuf {
    let chosen = std::env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty());
    chosen.map_or_else(|| std::env::home_dir().unwrap_or_default().join(".cache"), PathBuf::from)
}

/// A file that has no name until it is committed, and then replaces whatever has this one.
pub fn draft(path: &Path, mode: u32) -> io::Result<AtomicWriteFile> {
    AtomicWriteFile::options().mode(mode).preserve_mode(false).preserve_owner(false).open(path)
}

/// For the descriptor of a fanotify group that another process has sent.
pub fn as_fanotify(group: std::os::fd::OwnedFd) -> nix::sys::fanotify::Fanotify {
    // SAFETY: the caller has it from such a group.
    unsafe { nix::sys::fanotify::Fanotify::from_owned_fd(group) }
}

/// Whether the file gives capabilities to the process that executes it.
pub fn has_capabilities(file: &File) -> bool {
    let name = c"security.capability".as_ptr();
    // SAFETY: with a size of 0, the call only asks how long the value is.
    unsafe { libc::fgetxattr(file.as_raw_fd(), name, std::ptr::null_mut(), 0) > 0 }
}

fn check<T: PartialOrd + Default>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

//! System calls, made directly: they leave `errno` alone and are no cancellation points.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::abi::{PAGE, RT_SIGPROCMASK};

pub const READ: usize = 0;
pub const CLOSE: usize = 3;
pub const MMAP: usize = 9;
pub const MPROTECT: usize = 10;
pub const MUNMAP: usize = 11;
pub const BRK: usize = 12;
pub const MREMAP: usize = 25;
pub const RT_SIGRETURN: usize = 15;
const MINCORE: usize = 27;
pub const MADVISE: usize = crate::abi::MADVISE as usize;
pub const SHMAT: usize = 30;
pub const SOCKET: usize = 41;
pub const CONNECT: usize = 42;
pub const SENDMSG: usize = 46;
pub const RECVMSG: usize = 47;
pub const SHUTDOWN: usize = 48;
pub const EXECVE: usize = 59;
pub const SHMDT: usize = 67;
pub const FCNTL: usize = 72;
pub const FTRUNCATE: usize = 77;
pub const PRCTL: usize = 157;
pub const PPOLL: usize = 271;
pub const SET_ROBUST_LIST: usize = 273;
pub const GET_ROBUST_LIST: usize = 274;
pub const GETPID: usize = 39;
pub const ARCH_PRCTL: usize = 158;
pub const GETTID: usize = 186;
pub const TIMER_CREATE: usize = 222;
pub const TIMER_SETTIME: usize = 223;
pub const TIMER_DELETE: usize = 226;
pub const CLOCK_GETTIME: usize = 228;
pub const TGKILL: usize = 234;
pub const PROCESS_VM_READV: usize = 310;
const PRLIMIT: usize = 302;
pub const OPENAT: usize = 257;

pub const EPERM: isize = 1;
pub const EINTR: isize = 4;
pub const E2BIG: isize = 7;
pub const EBADF: isize = 9;
pub const EAGAIN: isize = 11;
pub const ENOMEM: isize = 12;
pub const EFAULT: isize = 14;
pub const EINVAL: isize = 22;
pub const EMFILE: isize = 24;
pub const EIDRM: isize = 43;
pub const AT_FDCWD: usize = -100_isize as usize;
pub const O_CLOEXEC: usize = 0o2000000;
pub const PROT_READ_WRITE: usize = 3;
/// Either drops the changes to private pages. The second is for locked ones too.
pub const MADV_DONTNEED: [usize; 2] = [4, 24];
pub const MADV_DONTDUMP: usize = 16;
pub const MADV_WIPEONFORK: usize = 18;

/// The agent's system calls have numbers below this.
pub const NUMBERS: usize = 320;
/// A bit for each call that a seccomp filter of the program's may not allow.
static FORBIDDEN: [AtomicU64; NUMBERS / 64] = [const { AtomicU64::new(0) }; NUMBERS / 64];

pub fn forbid(number: usize) {
    if let Some(word) = FORBIDDEN.get(number / 64) {
        word.fetch_or(1 << (number % 64), SeqCst);
    }
}

/// Returns the kernel's result, a negated error number on failure. A call that has been forbidden is not made.
///
/// # Safety
/// The arguments must be valid for the call.
#[inline(always)]
pub unsafe fn call<const N: usize>(number: usize, arguments: [usize; N]) -> isize {
    if FORBIDDEN.get(number / 64).is_some_and(|word| word.load(Relaxed) >> (number % 64) & 1 != 0) {
        return -EPERM;
    }
    // SAFETY: the caller vouches for the arguments.
    unsafe { call_for_program(number, arguments) }
}

/// Makes a call that the program has asked for, whatever its filter says of that.
///
/// # Safety
/// The arguments must be valid for the call.
#[inline(always)]
pub unsafe fn call_for_program<const N: usize>(number: usize, arguments: [usize; N]) -> isize {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result;
    // SAFETY: this is the kernel's calling convention, and the caller vouches for the arguments.
    unsafe {
        core::arch::asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") argument(0),
            in("rsi") argument(1),
            in("rdx") argument(2),
            in("r10") argument(3),
            in("r8") argument(4),
            in("r9") argument(5),
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// Like [`call`], but tries again after a signal. An error is a positive number.
///
/// # Safety
/// The arguments must be valid for the call.
pub unsafe fn attempt<const N: usize>(
    number: usize,
    arguments: [usize; N],
) -> Result<usize, isize> {
    loop {
        // SAFETY: the caller vouches for the arguments.
        let result = unsafe { call(number, arguments) };
        if result != -EINTR {
            return usize::try_from(result).map_err(|_| result.wrapping_neg());
        }
    }
}

/// Like [`attempt`], where the error does not matter.
///
/// # Safety
/// The arguments must be valid for the call.
pub unsafe fn persist<const N: usize>(number: usize, arguments: [usize; N]) -> Option<usize> {
    // SAFETY: the caller vouches for the arguments.
    unsafe { attempt(number, arguments) }.ok()
}

/// A descriptor that is closed when dropped.
pub struct Fd(pub usize);

impl Drop for Fd {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { call(CLOSE, [self.0]) };
    }
}

/// `path` is only handed to the kernel, so it may be any address.
pub fn open(folder: usize, path: usize, flags: usize) -> Option<Fd> {
    // SAFETY: openat writes no memory.
    unsafe { persist(OPENAT, [folder, path, flags | O_CLOEXEC]) }.map(Fd)
}

/// Passes each byte of a file to `visit`. `path` is a C string.
#[inline(never)]
pub fn read_file(path: *const u8, visit: &mut impl FnMut(u8)) -> Option<()> {
    let file = open(AT_FDCWD, path as usize, 0)?;
    let mut buffer = [0_u8; 128];
    loop {
        // SAFETY: the buffer has that length.
        match unsafe { persist(READ, [file.0, buffer.as_mut_ptr() as usize, buffer.len()]) }? {
            0 => return Some(()),
            length => buffer.iter().take(length).for_each(|&byte| visit(byte)),
        }
    }
}

/// Maps the start of a file that the recorder has too, and keeps it out of core dumps.
pub fn share(file: &Fd, length: usize) -> Result<usize, isize> {
    const MAP_SHARED: usize = 1;
    // SAFETY: this makes a new mapping, and advises on that alone.
    unsafe {
        let base = attempt(MMAP, [0, length, PROT_READ_WRITE, MAP_SHARED, file.0])?;
        call(MADVISE, [base, length, MADV_DONTDUMP]);
        Ok(base)
    }
}

/// Maps private memory, for which the kernel is to use no huge pages.
pub fn map_stack(bytes: usize) -> Option<usize> {
    const MAP_PRIVATE_ANONYMOUS_STACK: usize = 0x2_0022;
    // SAFETY: this makes a new mapping.
    unsafe { persist(MMAP, [0, bytes, PROT_READ_WRITE, MAP_PRIVATE_ANONYMOUS_STACK, usize::MAX]) }
}

/// Whether the page at this address is in memory.
pub fn is_resident(page: usize) -> bool {
    let mut flags = 0_u8;
    // SAFETY: the kernel writes one byte for the one page.
    unsafe { call(MINCORE, [page, 1, &raw mut flags as usize]) };
    flags & 1 != 0
}

/// The kernel reads the mask before it refuses this way of changing it.
pub fn is_readable(page: usize) -> bool {
    // SAFETY: nothing is written or changed.
    page != 0 && unsafe { call(RT_SIGPROCMASK as usize, [usize::MAX, page, 0, 8]) } != -EFAULT
}

/// The program's memory at this address, unless the kernel would find some of it unreadable.
///
/// # Safety
/// Any bytes must be a valid `T`, and they must stay mapped for `'a`.
pub unsafe fn borrow<'a, T>(address: usize, count: usize) -> Option<&'a [T]> {
    let end = address.checked_add(count.checked_mul(size_of::<T>())?)?;
    let mut page = address & !(PAGE - 1);
    while page < end && is_readable(page) {
        page += PAGE;
    }
    let is_valid = page >= end && address != 0 && (address as *const T).is_aligned();
    // SAFETY: each page has been checked, and the caller vouches for the rest.
    is_valid.then(|| unsafe { core::slice::from_raw_parts(address as *const T, count) })
}

/// 0 if that is forbidden.
pub fn getpid() -> u32 {
    // SAFETY: it takes no arguments.
    unsafe { call(GETPID, []) }.max(0) as u32
}

/// 0 if that is forbidden.
pub fn gettid() -> u32 {
    // SAFETY: it takes no arguments.
    unsafe { call(GETTID, []) }.max(0) as u32
}

/// The base of `%fs`, which can be asked for while it is still 0.
pub fn thread_pointer() -> usize {
    const ARCH_GET_FS: usize = 0x1003;
    let mut base = 0_usize;
    // SAFETY: the kernel writes one word.
    unsafe { call(ARCH_PRCTL, [ARCH_GET_FS, &raw mut base as usize]) };
    base
}

pub type ClockGettime = unsafe extern "C" fn(usize, *mut [u64; 2]) -> i32;

pub const CLOCK_MONOTONIC: usize = 1;

/// 0 if the clock can't be read.
pub fn nanoseconds(clock: usize) -> u64 {
    let mut time = [0_u64; 2];
    // SAFETY: the kernel writes two words.
    unsafe { call(CLOCK_GETTIME, [clock, &raw mut time as usize]) };
    time[0] * 1_000_000_000 + time[1]
}

/// By a system call, unless the vDSO's function is given.
pub fn monotonic_microseconds(vdso: Option<ClockGettime>) -> u64 {
    let Some(clock_gettime) = vdso else { return nanoseconds(CLOCK_MONOTONIC) / 1000 };
    let mut time = [0_u64; 2];
    // SAFETY: it writes two words.
    unsafe { clock_gettime(CLOCK_MONOTONIC, &raw mut time) };
    time[0] * 1_000_000 + time[1] / 1000
}

/// As `ulimit -v` sets it, in bytes.
pub fn address_space_limit() -> usize {
    const RLIMIT_AS: usize = 9;
    let mut limits = [usize::MAX; 2];
    // SAFETY: the kernel writes the two limits.
    unsafe { call(PRLIMIT, [0, RLIMIT_AS, 0, &raw mut limits as usize]) };
    limits[0]
}

pub fn sleep_a_millisecond() {
    let mut left = [0, 1_000_000_usize];
    // SAFETY: that is a `timespec`, in which the kernel keeps the time that is left.
    unsafe { persist(PPOLL, [0, 0, &raw mut left as usize]) };
}

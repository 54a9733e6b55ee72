//! Whether the agent may go into a running process. It makes system calls, and changes code that a debugger watches.

use std::cell::LazyCell;

use anyhow::{Result, bail, ensure};

use crate::sys::bpf::SeccompReader;
use crate::target::process;
use crate::target::running::Running;

macro_rules! calls {
    ($($name:ident)*) => { &[$((libc::$name, stringify!($name)),)*] };
}

/// All that the trampoline and the agent can make there.
const SYSTEM_CALLS: &[(libc::c_long, &str)] = calls!(
    SYS_shmat SYS_shmdt SYS_mmap SYS_munmap SYS_mremap SYS_mprotect SYS_madvise SYS_mincore SYS_arch_prctl SYS_prctl
    SYS_getpid SYS_gettid SYS_clock_gettime SYS_prlimit64 SYS_ppoll SYS_nanosleep SYS_futex SYS_rt_sigprocmask
    SYS_openat SYS_read SYS_close
);

/// With `reads_filters`, a seccomp filter that is known to allow all those calls is no obstacle.
pub fn check(process: &Running, reads_filters: bool) -> Result<()> {
    const HARM: &str = "might kill it for the inline engine's system calls";
    if let Some(code) = process.files().find(|code| code.intentions().may_confine) {
        bail!("{} may yet add a seccomp filter, which {HARM}", code.name());
    }
    let reader = LazyCell::new(|| reads_filters.then(SeccompReader::open).flatten());
    for (tid, status) in process.threads() {
        let tracer = status.number("TracerPid");
        if status.number("Seccomp") != 0 {
            match reader.as_ref().and_then(|reader| reader.first_in_doubt(tid, SYSTEM_CALLS)) {
                Some(None) => {}
                Some(Some(call)) => bail!(
                    "it has a seccomp filter, which {HARM}, such as {}",
                    call.trim_start_matches("SYS_")
                ),
                None => ensure!(!process::is_live(tid), "it has a seccomp filter, which {HARM}"),
            }
        }
        ensure!(tracer == 0, "it is being traced by process {tracer}");
    }
    Ok(())
}

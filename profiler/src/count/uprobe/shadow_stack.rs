//! Keeping probes off the `call` instructions of a process that has a shadow stack.
//!
//! The kernel carries out a probed call itself. Before Linux 7.2 it leaves the return address off the
//! shadow stack, so the process is killed when the callee returns.

use anyhow::{Result, ensure};

use crate::instrument::sites::Site;
use crate::sys;
use crate::target::process::{self, Status};

/// glibc switches it on only after the loader has mapped the libraries, and only if it is asked to.
fn has_or_will_have(features: &str, environment: &[u8]) -> bool {
    let mut variables = environment.split(|&byte| byte == 0).map(String::from_utf8_lossy);
    let asks = |tunables: &str| tunables.split([':', '=', ',']).any(|word| word == "SHSTK");
    features.split_whitespace().any(|feature| feature == "shstk")
        || variables.any(|it| it.strip_prefix("GLIBC_TUNABLES=").is_some_and(asks))
}

/// Refuses probes that would kill the thread's process.
pub fn check(sites: &[Site], tid: u32) -> Result<()> {
    if sites.iter().any(|site| site.is_call) && !sys::is_linux_from(7, 2) {
        let status = Status::of(tid)?;
        ensure!(
            !has_or_will_have(status.field("x86_Thread_features"), &process::environment(tid)),
            "it has a shadow stack, and before Linux 7.2 a uprobe on a call would crash it"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shadow_stack_is_seen_once_it_is_on_and_when_glibc_is_asked_for_one() {
        assert!(has_or_will_have("shstk wrss ", b""));
        assert!(has_or_will_have("", b"A=1\0GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX2,SHSTK:b=2\0"));
        assert!(!has_or_will_have("", b"GLIBC_TUNABLES=glibc.cpu.hwcaps=-SHSTK\0WORD=SHSTK\0"));
    }
}

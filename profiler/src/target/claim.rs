//! Keeping two recorders from counting in one place, where each would take calls from the other.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// The name of an abstract socket, which the kernel frees however its holder ends.
pub struct Claim {
    _socket: UnixDatagram,
}

impl Claim {
    /// `None` if another has it. `id` means something in the thread's namespace of this kind.
    fn take(tid: u32, kind: &str, id: u32) -> Option<Claim> {
        let namespace = std::fs::read_link(format!("/proc/{tid}/ns/{kind}")).unwrap_or_default();
        let name = SocketAddr::from_abstract_name(format!("arcprof-{}-{id}", namespace.display()));
        Some(Claim { _socket: UnixDatagram::bind_addr(&name.ok()?).ok()? })
    }

    pub fn process(pid: u32) -> Option<Claim> {
        Claim::take(std::process::id(), "pid", pid)
    }

    /// For the segment that this thread knows by `id`.
    pub fn segment(tid: u32, id: u32) -> Option<Claim> {
        Claim::take(tid, "ipc", id)
    }
}

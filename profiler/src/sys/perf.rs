//! What perf-event2 does not wrap.

use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStringExt;

use perf_event::events::Software;
use perf_event::{Builder, Counter};

/// A uprobe at an offset in the file, scoped to one thread's address space.
pub fn uprobe(file: &File, offset: u64, tid: u32) -> anyhow::Result<Counter> {
    let path = CString::new(super::path_of(file).into_os_string().into_vec())?;
    let mut builder = Builder::new(Software::DUMMY);
    let attributes = builder.attrs_mut();
    attributes.type_ =
        std::fs::read_to_string("/sys/bus/event_source/devices/uprobe/type")?.trim().parse()?;
    (attributes.config, attributes.config1, attributes.config2) = (0, path.as_ptr() as u64, offset);
    let built = builder.observe_pid(tid as i32).include_kernel().enabled(true).build();
    built.map_err(|error| match error.kind() {
        std::io::ErrorKind::PermissionDenied => {
            anyhow::anyhow!("a single uprobe needs CAP_SYS_ADMIN: {error}")
        }
        _ => error.into(),
    })
}

/// Has an event write to the ring of another on the same CPU.
pub fn share_ring(event: &Counter, owner: &Counter) -> std::io::Result<()> {
    const SET_OUTPUT: libc::Ioctl = 0x2405;
    // SAFETY: the argument is a descriptor, and no address.
    super::check(unsafe { libc::ioctl(event.as_raw_fd(), SET_OUTPUT, owner.as_raw_fd()) }).map(drop)
}

/// Waits until one of the descriptors can be read, or for that long. Returns false once one has hung up.
pub fn wait(descriptors: &[RawFd], most: std::time::Duration) -> bool {
    let watch = |&fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    let mut polled: Vec<_> = descriptors.iter().map(watch).collect();
    // SAFETY: the array has that length.
    unsafe {
        libc::poll(polled.as_mut_ptr(), polled.len() as libc::nfds_t, most.as_millis() as i32)
    };
    polled.iter().all(|each| each.revents & !libc::POLLIN == 0)
}

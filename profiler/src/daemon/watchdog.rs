//! A second process, which lets every exec through the gate for as long as the daemon is stopped.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::fanotify::Fanotify;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};

use crate::sys::{self, socket, spawn};
use crate::target::process::Status;

/// How often it looks at the daemon, and how often while that is stopped.
const LOOK_MS: u16 = 500;
const LOOK_AGAIN_MS: u16 = 50;
/// An answer names an exec by its reader's descriptor. Neither the gate's thread nor we have higher ones.
const MOST_DESCRIPTORS: i32 = 512;
const FAN_ALLOW: i32 = 1;

/// It ends with the last copy of this.
pub struct Watchdog(OwnedFd);

impl Watchdog {
    /// Must come before any thread is started.
    pub fn start() -> io::Result<Watchdog> {
        let (ours, theirs) =
            socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        let daemon = std::process::id();
        spawn::apart(c"exec-watchdog", ours, || watch(daemon, &theirs)).map(Watchdog)
    }

    /// Gives it the fanotify group that holds execs from now on, or none.
    pub fn set(&self, group: Option<BorrowedFd>) -> io::Result<()> {
        socket::send(&self.0, &[0], group)
    }
}

fn watch(daemon: u32, orders: &OwnedFd) {
    let (mut group, mut is_stopped) = (None::<Fanotify>, false);
    loop {
        let inputs = [orders.as_fd()]
            .into_iter()
            .chain(group.iter().filter(|_| is_stopped).map(AsFd::as_fd));
        let mut inputs = Vec::from_iter(inputs.map(|input| PollFd::new(input, PollFlags::POLLIN)));
        let has_order = poll(&mut inputs, if is_stopped { LOOK_AGAIN_MS } else { LOOK_MS }).is_ok()
            && inputs[0].any() == Some(true);
        if has_order {
            match socket::receive(orders) {
                Ok((bytes, new)) if !bytes.is_empty() => group = new.map(sys::as_fanotify),
                _ => return,
            }
        }
        is_stopped =
            Status::of(daemon).is_ok_and(|status| status.field("State").starts_with(['T', 't']));
        if let Some(group) = group.as_ref().filter(|_| is_stopped) {
            let_all_go(group);
        }
    }
}

/// The daemon may have read some events before it was stopped, so every possible one is answered.
fn let_all_go(group: &Fanotify) {
    let _files = group.read_events();
    for descriptor in 0..MOST_DESCRIPTORS {
        // This fails for each number that is no event's.
        let _ = nix::unistd::write(group, bytemuck::bytes_of(&[descriptor, FAN_ALLOW]));
    }
}

//! Messages with a descriptor, over Unix sockets that never block.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::sys::socket::{
    self, AddressFamily, Backlog, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag,
    SockType, UnixAddr, sockopt,
};

const FLAGS: SockFlag = SockFlag::SOCK_CLOEXEC.union(SockFlag::SOCK_NONBLOCK);

pub fn listen(abstract_name: &[u8]) -> io::Result<OwnedFd> {
    let listener = socket::socket(AddressFamily::Unix, SockType::SeqPacket, FLAGS, None)?;
    socket::bind(listener.as_raw_fd(), &UnixAddr::new_abstract(abstract_name)?)?;
    socket::listen(&listener, Backlog::MAXCONN)?;
    Ok(listener)
}

/// A connection, and the pid of the process that made it.
pub fn accept(listener: &OwnedFd) -> io::Result<(OwnedFd, u32)> {
    // SAFETY: the descriptor is new, so nothing else owns it.
    let connection = unsafe { OwnedFd::from_raw_fd(socket::accept4(listener.as_raw_fd(), FLAGS)?) };
    let pid = socket::getsockopt(&connection, sockopt::PeerCredentials)?.pid();
    Ok((connection, pid as u32))
}

pub fn receive(connection: &OwnedFd) -> io::Result<(Vec<u8>, Option<OwnedFd>)> {
    let (mut bytes, mut control) = (vec![0; 256], nix::cmsg_space!(RawFd));
    let mut parts = [IoSliceMut::new(&mut bytes)];
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let message =
        socket::recvmsg::<()>(connection.as_raw_fd(), &mut parts, Some(&mut control), flags)?;
    let mut descriptors = Vec::new();
    for control in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(received) = control {
            // SAFETY: the kernel has just made these descriptors for us.
            descriptors.extend(received.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
        }
    }
    let length = message.bytes;
    bytes.truncate(length);
    Ok((bytes, descriptors.pop()))
}

pub fn send(connection: &OwnedFd, bytes: &[u8], file: Option<BorrowedFd>) -> io::Result<()> {
    let descriptor = file.map(|file| [file.as_raw_fd()]);
    let control = descriptor.as_ref().map(|descriptor| ControlMessage::ScmRights(descriptor));
    let (parts, flags) = ([IoSlice::new(bytes)], MsgFlags::MSG_NOSIGNAL);
    socket::sendmsg::<()>(connection.as_raw_fd(), &parts, control.as_slice(), flags, None)?;
    Ok(())
}

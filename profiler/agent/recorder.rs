//! Asking the recorder something. Each question has a connection of its own, so the agent keeps
//! no descriptor open, and a recorder that has died just means no answer.

use core::sync::atomic::{AtomicU32, AtomicU64};
use core::sync::atomic::Ordering::Relaxed;

use crate::abi::{Config, Reply, Request};
use crate::mappings::SNAPSHOT;
use crate::sys::{self, Fd};

#[used]
#[unsafe(link_section = ".config")]
#[unsafe(export_name = "arcprof_config")]
static CONFIG: Config = Config {
    socket: [0; 32],
    secret: [0; 16],
    segment: 0,
    foreign: 0,
    pid: 0,
    segment_bytes: 0,
    view_bytes: 0,
};

pub fn config() -> Config {
    // SAFETY: it is a static. The read is volatile because the recorder changed the file.
    unsafe { core::ptr::read_volatile(&raw const CONFIG) }
}

/// Whether the agent came in by the trampoline, and so has no recorder to talk to.
pub fn is_attached() -> bool {
    config().segment_bytes != 0
}

/// The recorder's number for this program's arena.
pub static ARENA: AtomicU32 = AtomicU32::new(0);

pub fn request(kind: u32) -> Request {
    let (arena, snapshot) = (ARENA.load(Relaxed), SNAPSHOT.load(Relaxed));
    Request { kind, arena, snapshot, ..Request::default() }
}

/// The process's seccomp filters when the agent started.
static FILTERS: AtomicU64 = AtomicU64::new(0);

const AF_UNIX: usize = 1;
const SOCK_SEQPACKET: usize = 5;
const MSG_NOSIGNAL: usize = 0x4000;
const MSG_CMSG_CLOEXEC: usize = 0x4000_0000;

#[repr(C)]
struct Address {
    family: u16,
    abstract_marker: u8,
    name: [u8; 32],
}

/// A control message of level `SOL_SOCKET` and type `SCM_RIGHTS`, with one descriptor.
#[repr(C)]
struct Rights {
    length: usize,
    level: i32,
    kind: i32,
    descriptor: i32,
}

const RIGHTS_LENGTH: usize = core::mem::offset_of!(Rights, descriptor) + size_of::<i32>();

/// `struct msghdr`.
#[repr(C)]
struct Message {
    name: [usize; 2],
    parts: *const [usize; 2],
    part_count: usize,
    control: *mut Rights,
    control_length: usize,
    flags: i32,
}

/// Collects the digits of the lines of a status file that begin with some key, four bits for each.
/// The value starts at 1, so that leading zeros count.
struct Digits {
    key: &'static [u8],
    matched: usize,
    value: u64,
}

impl Digits {
    fn take(&mut self, byte: u8) {
        match self.key.get(self.matched) {
            _ if byte == b'\n' => self.matched = 1,
            Some(&wanted) => self.matched = if byte == wanted { self.matched + 1 } else { 0 },
            None if byte.is_ascii_digit() => self.value = self.value << 4 | u64::from(byte - b'0'),
            None => {}
        }
    }
}

/// A number that changes when the thread adds a seccomp filter.
fn filters() -> Option<u64> {
    const FILTERED_BUT_NOT_COUNTED: u64 = 0x12;
    let mut seccomp = Digits { key: b"\nSeccomp", matched: 0, value: 1 };
    let mut no_new_privileges = Digits { key: b"\nNoNewPrivs", ..seccomp };
    sys::read_file(c"/proc/thread-self/status", |byte| {
        seccomp.take(byte);
        no_new_privileges.take(byte);
    })?;
    // Linux before 5.9 does not show a second filter, but a user must set no_new_privs to add one.
    let is_unsure = seccomp.value == FILTERED_BUT_NOT_COUNTED;
    Some(if is_unsure { no_new_privileges.value << 32 } else { seccomp.value })
}

pub fn remember_filters() {
    FILTERS.store(filters().unwrap_or(0), Relaxed);
}

/// False once the program has added a seccomp filter, which may kill it for opening a socket.
pub fn is_safe_to_ask() -> bool {
    filters() == Some(FILTERS.load(Relaxed))
}

/// Sends a request, with a descriptor if given, and waits for the reply and its descriptor.
pub fn ask(mut request: Request, descriptor: Option<usize>) -> Option<(Reply, Option<Fd>)> {
    (request.pid, request.tid) = (sys::getpid(), sys::gettid());
    let config = config();
    let address = Address { family: AF_UNIX as u16, abstract_marker: 0, name: config.socket };
    let address_length = core::mem::offset_of!(Address, name) + config.socket.len();
    let mut reply = Reply::default();
    let mut rights = Rights {
        length: RIGHTS_LENGTH,
        level: 1,
        kind: 1,
        descriptor: descriptor.unwrap_or(0) as i32,
    };
    let question = [&raw const request as usize, size_of::<Request>()];
    let answer = [&raw mut reply as usize, size_of::<Reply>()];
    let mut message = Message {
        name: [0; 2],
        parts: &raw const question,
        part_count: 1,
        control: &raw mut rights,
        control_length: descriptor.map_or(0, |_| RIGHTS_LENGTH),
        flags: 0,
    };
    // SAFETY: every address is that of a live local, with its true length.
    let length = unsafe {
        let socket = Fd(sys::persist(sys::SOCKET, [AF_UNIX, SOCK_SEQPACKET | sys::O_CLOEXEC])?);
        sys::persist(sys::CONNECT, [socket.0, &raw const address as usize, address_length])?;
        sys::persist(sys::SENDMSG, [socket.0, &raw const message as usize, MSG_NOSIGNAL])?;
        message.parts = &raw const answer;
        message.control_length = RIGHTS_LENGTH;
        sys::persist(sys::RECVMSG, [socket.0, &raw mut message as usize, MSG_CMSG_CLOEXEC])?
    };
    let received = (message.control_length != 0).then(|| Fd(rights.descriptor as usize));
    let genuine = u128::from_ne_bytes(reply.secret) == u128::from_ne_bytes(config.secret);
    (length == size_of::<Reply>() && genuine).then_some((reply, received))
}

pub fn report_failure(kind: u32, error: isize) {
    ask(Request { error: error as i32, ..request(kind) }, None);
}

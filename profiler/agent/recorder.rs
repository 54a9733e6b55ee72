//! Asking the recorder something. Each contact has a connection of its own, so the agent keeps
//! no descriptor open, and a recorder that has died or is stopped just means no answer.
//!
//! Each question has a password. The recorder makes each write to the process from a mapped file that the
//! agent empties when it gives up waiting, so a write that comes too late fails. An agent that had no room for
//! that file's descriptor can't give up.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use crate::abi::{Config, Reply, Request, STUBS, WILL_WRITE};
use crate::mappings::SNAPSHOT;
use crate::sys::{self, Fd};
use crate::{arena, status};

/// The agent looks this often at a recorder that keeps it waiting.
const PAUSE_NS: usize = 100_000_000;
/// It waits for so many of those in which the recorder sleeps, and for so many in all. One that runs may be reading
/// a huge program.
const MOST_IDLE_PAUSES: u32 = 200;
const MOST_PAUSES: u32 = 6000;

#[used]
#[unsafe(link_section = ".config")]
#[unsafe(export_name = "arcprof_config")]
static CONFIG: Config =
    Config { socket: [0; 32], secret: [0; 16], password: [0; 16], status: [0; 32] };

fn config() -> &'static Config {
    // The recorder has changed the file, so the compiler must not know what is there.
    core::hint::black_box(&CONFIG)
}

/// The agent came in by the trampoline, and so has no recorder to talk to.
pub static IS_ATTACHED: AtomicBool = AtomicBool::new(false);

pub fn is_attached() -> bool {
    IS_ATTACHED.load(Relaxed)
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
const SOCK_SEQPACKET_NONBLOCK: usize = 0o4005;
const POLLIN: u32 = 1;
const POLLRDHUP: u32 = 0x2000;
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

pub fn remember_filters() {
    const PR_GET_SECCOMP: usize = 21;
    // SAFETY: this changes nothing. It is far quicker than the status file, but can't tell one filter from two.
    let has_none = unsafe { sys::call(sys::PRCTL, [PR_GET_SECCOMP]) } == 0;
    FILTERS
        .store(if has_none { status::NO_FILTER } else { status::filters().unwrap_or(0) }, Relaxed);
}

pub fn began_without_filter() -> bool {
    FILTERS.load(Relaxed) == status::NO_FILTER
}

/// False once the program has added a seccomp filter, which may kill it for opening a socket.
pub fn is_safe_to_ask() -> bool {
    status::filters() == Some(FILTERS.load(Relaxed))
}

pub struct Connection {
    socket: Fd,
    pauses: u32,
    idle_pauses: u32,
    was_stopped: bool,
}

impl Connection {
    /// Waits for one of these events, or else for a pause. Returns false once it is time to give up.
    #[inline(never)]
    fn wait(&mut self, events: u32) -> bool {
        let (mut poll, mut left) = ([self.socket.0 as u32, events], [0, PAUSE_NS]);
        let arguments = [&raw mut poll as usize, (events != 0).into(), &raw mut left as usize];
        // SAFETY: these are one `pollfd` and a `timespec`, in which the kernel keeps the time that is left.
        match unsafe { sys::persist(sys::PPOLL, arguments) } {
            Some(0) => self.pauses += 1,
            result => return result.is_some(),
        }
        // After Ctrl-Z and `fg`, we may run a moment before the recorder does.
        let state = status::state(config().status.as_ptr());
        let is_stopped = state == b'T';
        self.idle_pauses += u32::from(state != b'R');
        let stays_stopped = core::mem::replace(&mut self.was_stopped, is_stopped) && is_stopped;
        let is_over =
            stays_stopped || self.idle_pauses >= MOST_IDLE_PAUSES || self.pauses >= MOST_PAUSES;
        if let Some(header) = arena::header().filter(|_| is_over) {
            header.gave_up.store(header.clock.load(Relaxed).wrapping_add(1), Relaxed);
        }
        !is_over
    }

    #[inline(never)]
    fn connect(&self) -> Result<usize, isize> {
        let address = Address { family: AF_UNIX as u16, abstract_marker: 0, name: config().socket };
        let length = core::mem::offset_of!(Address, name) + address.name.len();
        // SAFETY: the address has that length.
        unsafe { sys::attempt(sys::CONNECT, [self.socket.0, &raw const address as usize, length]) }
    }

    /// Sends or receives one message, and a descriptor with it.
    ///
    /// # Safety
    /// `part` must be an address and a length that the system call may use.
    #[inline(never)]
    unsafe fn transfer(
        &self,
        number: usize,
        part: [usize; 2],
        descriptor: &mut Option<usize>,
    ) -> Result<usize, isize> {
        let is_receiving = number == sys::RECVMSG;
        let sent = descriptor.unwrap_or(0) as i32;
        let mut rights = Rights { length: RIGHTS_LENGTH, level: 1, kind: 1, descriptor: sent };
        let mut message = Message {
            name: [0; 2],
            parts: &raw const part,
            part_count: 1,
            control: &raw mut rights,
            control_length: if is_receiving || descriptor.is_some() { RIGHTS_LENGTH } else { 0 },
            flags: 0,
        };
        let flags = if is_receiving { MSG_CMSG_CLOEXEC } else { MSG_NOSIGNAL };
        // SAFETY: the caller vouches for the part, and the rest are live locals.
        let length =
            unsafe { sys::attempt(number, [self.socket.0, &raw mut message as usize, flags]) }?;
        *descriptor = (message.control_length != 0).then_some(rights.descriptor as usize);
        Ok(length)
    }

    /// The recorder hangs up once it finds that it can't reply, and so after its last write.
    #[inline(never)]
    fn wait_for_hang_up(&self) {
        let mut poll = [self.socket.0 as u32, 0];
        // SAFETY: this is one `pollfd`.
        unsafe { sys::persist(sys::PPOLL, [&raw mut poll as usize, 1]) };
    }

    /// Returns the reply's descriptor, if the reply comes. `sign` is the event that tells of it.
    fn hear(&mut self, reply: &mut Reply, sign: u32) -> Option<Option<Fd>> {
        const SHUT_RD: usize = 0;
        let (part, mut source) = ([&raw mut *reply as usize, size_of::<Reply>()], None::<Fd>);
        let (mut is_shut, mut may_be_written_to) = (false, false);
        loop {
            let mut descriptor = None;
            // SAFETY: any bytes are a valid reply, and the other calls take no address.
            unsafe {
                match (self.transfer(sys::RECVMSG, part, &mut descriptor), descriptor.map(Fd)) {
                    (Ok(length), file) if length == size_of::<Reply>() => return Some(file),
                    (Ok(length), file) if length == WILL_WRITE.len() => {
                        (source, may_be_written_to) = (file, true)
                    }
                    (Err(sys::EAGAIN), _) if !is_shut && self.wait(sign) => {}
                    // The recorder can then send no more, and so knows what we have heard.
                    (Err(sys::EAGAIN), _) if !is_shut => {
                        sys::call(sys::SHUTDOWN, [self.socket.0, SHUT_RD]);
                        is_shut = true;
                    }
                    (Ok(0), _) if may_be_written_to && source.is_none() => {
                        self.wait_for_hang_up();
                        return None;
                    }
                    _ => {
                        sys::call(sys::FTRUNCATE, [source?.0, 0]);
                        return None;
                    }
                }
            }
        }
    }

    #[inline(never)]
    pub fn open() -> Option<Connection> {
        // One wait is enough, for a program and all its forks, until the recorder shows that it runs again.
        if arena::header().is_some_and(|header| {
            header.gave_up.load(Relaxed) == header.clock.load(Relaxed).wrapping_add(1)
        }) {
            return None;
        }
        let kind = SOCK_SEQPACKET_NONBLOCK | sys::O_CLOEXEC;
        // SAFETY: this only makes a descriptor.
        let socket = Fd(unsafe { sys::persist(sys::SOCKET, [AF_UNIX, kind]) }?);
        let mut connection = Connection { socket, pauses: 0, idle_pauses: 0, was_stopped: false };
        while let Err(error) = connection.connect() {
            if error != sys::EAGAIN || !connection.wait(0) {
                return None;
            }
        }
        Some(connection)
    }

    /// Sends a request, with a descriptor if given, and waits for the reply. Returns its descriptor. Only a step
    /// about stubs can be followed by another request.
    #[inline(never)]
    pub fn ask(
        &mut self,
        mut request: Request,
        mut file: Option<usize>,
        reply: &mut Reply,
    ) -> Option<Option<Fd>> {
        (request.password, request.pid, request.tid) =
            (config().password, sys::getpid(), sys::gettid());
        let question = [&raw const request as usize, size_of::<Request>()];
        // SAFETY: the request has that length.
        unsafe { self.transfer(sys::SENDMSG, question, &mut file) }.ok()?;
        // The recorder hangs up after any other reply, so the notice of its writes need not wake us.
        let received = self.hear(reply, if request.kind == STUBS { POLLIN } else { POLLRDHUP })?;
        (self.pauses, self.idle_pauses, self.was_stopped) = (0, 0, false);
        (u128::from_ne_bytes(reply.secret) == u128::from_ne_bytes(config().secret))
            .then_some(received)
    }
}

/// For a contact that has one request.
pub fn ask(request: Request, file: Option<usize>, reply: &mut Reply) -> Option<Option<Fd>> {
    Connection::open()?.ask(request, file, reply)
}

/// For a request whose reply has nothing in it but a descriptor, if that.
#[inline(never)]
pub fn ask_for_file(request: Request) -> Option<Fd> {
    ask(request, None, &mut Reply::default())?
}

pub fn report_failure(kind: u32, error: isize) {
    ask_for_file(Request { error: error as i32, ..request(kind) });
}

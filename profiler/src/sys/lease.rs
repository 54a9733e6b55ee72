//! A word in shared memory that the kernel changes when arcprof ends, however that happens.
//!
//! It is a robust futex, which a thread of its own holds. That thread also waits for the questions of the processes
//! that share the memory, which have no other way to wake us.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use super::check;
use super::segment::FirstPage;

const PULSE: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 10_000_000 };
/// A process that asks without a pause can't keep us busy.
const LEAST_PAUSE: Duration = Duration::from_micros(200);

/// Where the words are, in the first page of a segment.
#[derive(Clone, Copy)]
pub struct Offsets {
    /// 64 bits, of which the low half is the futex. The high half goes up with each lease.
    pub lease: usize,
    /// A futex that goes up with each question.
    pub questions: usize,
    /// It goes up for as long as a question is open.
    pub pulse: usize,
}

struct Shared {
    page: FirstPage,
    offsets: Offsets,
    /// A `robust_list_head` with an empty list, whose pending entry is the lease.
    list: [AtomicUsize; 3],
    answered: AtomicU32,
    is_over: AtomicBool,
}

pub struct Lease {
    pub value: u64,
    shared: Arc<Shared>,
    holder: Option<JoinHandle<()>>,
}

fn futex(word: &AtomicU32, operation: i32, value: u32, timeout: Option<&libc::timespec>) {
    let timeout = timeout.map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: waiting and waking only read the word and the timeout.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, timeout) };
}

impl Shared {
    /// Has the calling thread hold the lease, in place of glibc's robust mutexes, of which it uses none.
    fn hold(&self) -> io::Result<u64> {
        let lease: &AtomicU64 = self.page.word(self.offsets.lease);
        let [next, _, pending] = &self.list;
        next.store(self.list.as_ptr() as usize, SeqCst);
        pending.store(lease.as_ptr() as usize, SeqCst);
        // SAFETY: the list and the page outlive the thread, which is joined before they are freed.
        check(unsafe {
            libc::syscall(libc::SYS_set_robust_list, self.list.as_ptr(), size_of_val(&self.list))
        })?;
        let serial = (lease.load(SeqCst) >> 32).wrapping_add(1);
        let value = serial << 32 | nix::unistd::gettid().as_raw() as u64;
        lease.store(value, SeqCst);
        Ok(value)
    }

    fn listen(&self, alarm: &UnixDatagram) {
        let questions = self.page.half_word(self.offsets.questions);
        let mut heard = self.answered.load(SeqCst);
        while !self.is_over.load(SeqCst) {
            let asked = questions.load(SeqCst);
            if std::mem::replace(&mut heard, asked) != asked {
                let _ = alarm.send(&[0]);
                std::thread::sleep(LEAST_PAUSE);
            }
            let is_open = asked != self.answered.load(SeqCst);
            self.page.half_word(self.offsets.pulse).fetch_add(is_open.into(), SeqCst);
            futex(questions, libc::FUTEX_WAIT, asked, is_open.then_some(&PULSE));
        }
    }
}

impl Lease {
    /// `alarm` gets a byte for each question, and must not block.
    pub fn take(page: FirstPage, offsets: Offsets, alarm: Arc<UnixDatagram>) -> io::Result<Lease> {
        const STACK_BYTES: usize = 64 << 10;
        let answered = AtomicU32::new(page.half_word(offsets.questions).load(SeqCst));
        let shared = Arc::new(Shared {
            page,
            offsets,
            answered,
            list: Default::default(),
            is_over: AtomicBool::new(false),
        });
        let (sender, receiver) = mpsc::channel();
        let theirs = Arc::clone(&shared);
        let holder = std::thread::Builder::new()
            .name("lease".into())
            .stack_size(STACK_BYTES)
            .spawn(move || {
                let _ = sender.send(theirs.hold());
                theirs.listen(&alarm);
            })?;
        let mut lease = Lease { value: 0, shared, holder: Some(holder) };
        lease.value = receiver.recv().map_err(io::Error::other)??;
        Ok(lease)
    }

    /// If there are new questions: gives `answer` each word at these offsets that is not zero, and then zeroes that and
    /// wakes whoever waits on it.
    pub fn answer(&self, offsets: impl Iterator<Item = usize>, mut answer: impl FnMut(u32)) {
        let Shared { page, answered, .. } = &*self.shared;
        let asked = page.half_word(self.shared.offsets.questions).load(SeqCst);
        if asked == answered.load(SeqCst) {
            return;
        }
        for word in offsets.map(|offset| page.half_word(offset)) {
            if let asker @ 1.. = word.load(SeqCst) {
                answer(asker);
                let _ = word.compare_exchange(asker, 0, SeqCst, SeqCst);
                futex(word, libc::FUTEX_WAKE, i32::MAX as u32, None);
            }
        }
        answered.store(asked, SeqCst);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(holder) = self.holder.take() else { return };
        let questions = self.shared.page.half_word(self.shared.offsets.questions);
        self.shared.is_over.store(true, SeqCst);
        // A process could put the old number back, and so have one wake-up come to nothing.
        while !holder.is_finished() {
            questions.fetch_add(1, SeqCst);
            futex(questions, libc::FUTEX_WAKE, i32::MAX as u32, None);
            std::thread::sleep(LEAST_PAUSE / 4);
        }
        let _ = holder.join();
    }
}

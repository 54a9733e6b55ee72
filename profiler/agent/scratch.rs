//! Memory that is needed until an exec.
//!
//! The stack may be tiny, so it is mapped. But what a vfork child maps stays in its parent. So such a
//! child holds its loan as a robust futex, which the kernel releases at the exec, and the next borrower
//! unmaps it.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use crate::sys;

const FUTEX_TID_MASK: u32 = (1 << 30) - 1;

struct Loan {
    /// A `robust_list_head`.
    list: [AtomicUsize; 3],
    borrower: AtomicU32,
    address: AtomicUsize,
    length: AtomicUsize,
}

// SAFETY: every field is an atomic, for which zero is valid.
static LOANS: [Loan; 256] = unsafe { core::mem::zeroed() };

pub struct Scratch {
    loan: &'static Loan,
    has_list: bool,
}

impl Loan {
    fn unmap(&self) {
        if let address @ 1.. = self.address.swap(0, SeqCst) {
            // SAFETY: whoever borrowed that mapping has done with it.
            unsafe { sys::call(sys::MUNMAP, [address, self.length.load(Relaxed)]) };
        }
    }

    /// Makes this the thread's robust list, unless it has one. Then it is glibc's, and no vfork child.
    fn enlist(&self) -> bool {
        let (mut present, mut size) = (0_usize, 0_usize);
        let [next, _, pending] = &self.list;
        next.store(&raw const self.list as usize, Relaxed);
        pending.store(&raw const self.borrower as usize, Relaxed);
        let list = [&raw const self.list as usize, size_of_val(&self.list)];
        // SAFETY: the kernel writes two words, and later only to `borrower`.
        unsafe {
            sys::call(sys::GET_ROBUST_LIST, [0, &raw mut present as usize, &raw mut size as usize])
                == 0
                && present == 0
                && sys::call(sys::SET_ROBUST_LIST, list) == 0
        }
    }
}

impl Scratch {
    #[inline(never)]
    pub fn borrow(length: usize) -> Option<Scratch> {
        const MAP_PRIVATE_ANONYMOUS: usize = 0x22;
        let tid = sys::gettid();
        let if_free = |owner: u32| (owner & FUTEX_TID_MASK == 0).then_some(tid);
        let loan = LOANS
            .iter()
            .find(|loan| loan.borrower.fetch_update(SeqCst, SeqCst, if_free).is_ok())?;
        loan.unmap();
        let scratch = Scratch { loan, has_list: loan.enlist() };
        let request = [0, length, sys::PROT_READ_WRITE, MAP_PRIVATE_ANONYMOUS, usize::MAX];
        loan.length.store(length, Relaxed);
        // SAFETY: this makes a new mapping.
        loan.address.store(unsafe { sys::persist(sys::MMAP, request) }?, SeqCst);
        Some(scratch)
    }

    pub fn start(&self) -> *mut u8 {
        self.loan.address.load(Relaxed) as *mut u8
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.loan.unmap();
        if self.has_list {
            // SAFETY: the thread had no list before.
            unsafe { sys::call(sys::SET_ROBUST_LIST, [0, size_of_val(&self.loan.list)]) };
        }
        self.loan.borrower.store(0, SeqCst);
    }
}

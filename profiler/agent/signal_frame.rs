//! What the kernel puts on a stack when it delivers a signal.

use core::ops::Range;
use core::sync::atomic::AtomicI32;

use crate::sample_abi::REGISTERS;
use crate::threads::Stack;

/// glibc's `SIGSETXID`. A program can't block it, wait for it or handle it through glibc, whose own helper threads
/// leave it open too.
pub const TIMER_SIGNAL: usize = 33;
/// `SIGILL`, `SIGBUS`, `SIGFPE` and `SIGSEGV`.
pub const FAULTS: [usize; 4] = [4, 7, 8, 11];
/// What a function may use below its stack pointer.
pub const RED_ZONE: usize = crate::abi::RED_ZONE_BYTES;

/// `siginfo_t`, with the fields of a timer's signal.
#[repr(C)]
pub struct Details {
    pub number: u32,
    error: u32,
    code: i32,
    padding: u32,
    timer: u32,
    /// How many more periods have passed. Once they have been sampled, we make it one of the two below.
    pub overrun: AtomicI32,
    rest: [u64; 13],
}

pub const SAMPLED: i32 = -1;
/// The tick has met the thread in its own code, and so in no system call.
pub const SAMPLED_IN_USER: i32 = -2;

/// `struct sigcontext`, up to the address of the vector registers.
#[repr(C)]
pub struct Registers {
    pub r8_to_r15: [usize; 8],
    pub rdi: usize,
    pub rsi: usize,
    pub rbp: usize,
    pub rbx: usize,
    pub rdx: usize,
    pub rax: usize,
    pub rcx: usize,
    pub rsp: usize,
    pub rip: usize,
    pub flags: usize,
    segments_and_fault: [usize; 5],
    vectors: usize,
}

/// `struct rt_sigframe`. A handler begins with its stack pointer here, and the vector registers are above it.
#[repr(C)]
pub struct Frame {
    pub restorer: usize,
    /// The `ucontext_t` begins here.
    pub context_flags: usize,
    link: usize,
    /// The thread's alternate stack, as the kernel has it.
    pub stack: Stack,
    pub registers: Registers,
    /// The kernel reserves eight words here, and ignores them. These are for `copies.rs`.
    pub notes: [usize; 5],
    reserved: [usize; 3],
    pub mask: u64,
    pub details: Details,
}

const _: () = assert!(size_of::<Frame>() == 440);

impl Registers {
    pub fn by_dwarf_number(&self) -> [u64; REGISTERS] {
        let [r8, r9, r10, r11, r12, r13, r14, r15] = self.r8_to_r15;
        let Registers { rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, rip, .. } = *self;
        [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip]
            .map(|value| value as u64)
    }

    /// Whether the thread has last come back from a `syscall` instruction that ends at this address. That leaves
    /// the address in `%rcx`, and the flags in `%r11`.
    pub fn follow_system_call(&self, end: usize) -> bool {
        let [_, _, _, r11, ..] = self.r8_to_r15;
        self.rcx == end && r11 == self.flags
    }
}

impl Frame {
    pub fn address(&self) -> usize {
        &raw const *self as usize
    }

    pub fn is_of_timer(&self) -> bool {
        const SI_TIMER: i32 = -2;
        self.details.number as usize == TIMER_SIGNAL && self.details.code == SI_TIMER
    }

    /// Whether the kernel has sent it for the instruction at which the thread is.
    pub fn is_of_fault(&self) -> bool {
        FAULTS.contains(&(self.details.number as usize)) && self.details.code > 0
    }

    /// Whether it is a fault for an instruction that could not be fetched.
    pub fn is_of_missing_code(&self) -> bool {
        const SIGBUS_SEGV: [u32; 2] = [7, 11];
        const LONGEST_INSTRUCTION: usize = 15;
        // SAFETY: `si_addr` is the third word of the details.
        let address = unsafe { (&raw const self.details).cast::<usize>().add(2).read() };
        self.is_of_fault()
            && SIGBUS_SEGV.contains(&self.details.number)
            && address.wrapping_sub(self.registers.rip) < LONGEST_INSTRUCTION
    }

    /// Has it say that the fault's instruction is at this address.
    pub fn move_fault(&mut self, address: usize) {
        // That is where `si_addr` is, which for some faults is the instruction's.
        let place = (&raw mut self.details).cast::<usize>().wrapping_add(2);
        // SAFETY: it is an aligned word of the details.
        unsafe {
            if place.read() == self.registers.rip {
                place.write(address);
            }
        }
        self.registers.rip = address;
    }

    /// The frame whose address `signals.s` had noted when this signal came, if that is in this part of a stack.
    pub fn noted_frame(&self, stack: Range<usize>) -> Option<&'static Frame> {
        const XMM15_AT: usize = 400;
        let vectors_at = self.registers.vectors - self.address();
        // SAFETY: the kernel has saved at least the legacy area there.
        let address = unsafe { ((self.registers.vectors + XMM15_AT) as *const usize).read() };
        let fits = stack.contains(&address) && stack.contains(&(address + vectors_at));
        // SAFETY: it is aligned as this one is, and in a stack of ours.
        let frame = (fits && address % 64 == self.address() % 64)
            .then(|| unsafe { &*(address as *const Frame) })?;
        (frame.registers.vectors == address + vectors_at).then_some(frame)
    }

    /// Has the thread go on at the start of the handler for this other frame.
    pub fn return_to_handler(&mut self, handler: usize, earlier: &Frame) {
        let registers = &mut self.registers;
        (registers.rip, registers.rsp, registers.rax) = (handler, earlier.address(), 0);
        registers.rdi = earlier.details.number as usize;
        registers.rsi = &raw const earlier.details as usize;
        registers.rdx = &raw const earlier.context_flags as usize;
    }

    fn vector_bytes(&self) -> usize {
        const LEGACY_BYTES: usize = 512;
        const EXTENSION_AT: usize = 464;
        const FP_XSTATE_MAGIC1: u32 = 0x4650_5853;
        // SAFETY: the kernel has saved at least the legacy area there.
        match unsafe { ((self.registers.vectors + EXTENSION_AT) as *const [u32; 2]).read() } {
            [FP_XSTATE_MAGIC1, bytes] => bytes as usize,
            _ => LEGACY_BYTES,
        }
    }

    /// Where the kernel puts a frame of this one's size, on a stack that is free below `top`.
    pub fn place_below(&self, top: usize) -> usize {
        let vectors = top.wrapping_sub(self.vector_bytes()) & !63;
        vectors.wrapping_sub(self.registers.vectors - self.address())
    }

    /// Makes a frame at this address that has the signal of `cause`, and that returns to where this one does.
    ///
    /// # Safety
    /// The address must be from [`Frame::place_below`], and the memory there must be free.
    pub unsafe fn copy_to(&self, address: usize, cause: &Frame) -> &'static mut Frame {
        let vectors_at = self.registers.vectors - self.address();
        // SAFETY: the caller vouches for the room.
        let copy = unsafe {
            (address as *mut u8)
                .copy_from_nonoverlapping(self.address() as _, vectors_at + self.vector_bytes());
            let copy = &mut *(address as *mut Frame);
            (&raw mut copy.details).copy_from_nonoverlapping(&raw const cause.details, 1);
            copy
        };
        copy.restorer = cause.restorer;
        copy.registers.vectors = address + vectors_at;
        copy
    }
}

//! Finding out what a program is about to forbid itself, so that the agent is never the one to offend.

use crate::abi::{PRCTL, SECCOMP};
use crate::sys;

/// `struct sock_filter`.
#[repr(C)]
pub struct Instruction {
    code: u16,
    if_true: u8,
    if_false: u8,
    constant: u32,
}

pub enum Confinement<'a> {
    Filter(&'a [Instruction]),
    /// It allows none of the agent's system calls, nor reading the time-stamp counter.
    Strict,
    /// It only forbids reading that counter.
    NoTicks,
}

/// Whether the filter allows this call, whatever its arguments are and wherever it is made.
fn allows(filter: &[Instruction], number: u32) -> bool {
    const LOAD: u16 = 0x20;
    const AND: u16 = 0x54;
    const JUMP: u16 = 0x05;
    const IF_EQUAL: u16 = 0x15;
    const IF_ABOVE: u16 = 0x25;
    const IF_AT_LEAST: u16 = 0x35;
    const IF_ANY_BIT: u16 = 0x45;
    const RETURN: u16 = 0x06;
    const NUMBER_AT: u32 = 0;
    const ARCHITECTURE_AT: u32 = 4;
    const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
    const SECCOMP_RET_ALLOW: u32 = 0x7fff_0000;
    let (mut next, mut value) = (0, 0);
    // Every jump goes forward.
    while let Some(&Instruction { code, if_true, if_false, constant }) = filter.get(next) {
        let branch = |is_true| usize::from(if is_true { if_true } else { if_false });
        next += 1;
        match (code, constant) {
            (LOAD, NUMBER_AT) => value = number,
            (LOAD, ARCHITECTURE_AT) => value = AUDIT_ARCH_X86_64,
            (AND, _) => value &= constant,
            (JUMP, _) => next += constant as usize,
            (IF_EQUAL, _) => next += branch(value == constant),
            (IF_ABOVE, _) => next += branch(value > constant),
            (IF_AT_LEAST, _) => next += branch(value >= constant),
            (IF_ANY_BIT, _) => next += branch(value & constant != 0),
            (RETURN, _) => return constant & 0xffff_0000 == SECCOMP_RET_ALLOW,
            _ => return false,
        }
    }
    false
}

impl Confinement<'_> {
    /// `None` for any other call, and for one that the kernel will refuse, as libseccomp's probes are.
    pub fn asked_by(number: u32, &[first, second, third, ..]: &[usize; 6]) -> Option<Self> {
        const PR_SET_SECCOMP: u32 = 22;
        const PR_SET_TSC: u32 = 26;
        const PR_TSC_SIGSEGV: u32 = 2;
        const MODE_STRICT: u32 = 1;
        const MODE_FILTER: u32 = 2;
        const SET_MODE_STRICT: u32 = 0;
        const SET_MODE_FILTER: u32 = 1;
        match (number, first as u32, second as u32) {
            (PRCTL, PR_SET_TSC, PR_TSC_SIGSEGV) => Some(Confinement::NoTicks),
            (PRCTL, PR_SET_SECCOMP, MODE_STRICT) | (SECCOMP, SET_MODE_STRICT, 0) => {
                Some(Confinement::Strict)
            }
            // SAFETY: the kernel is about to read this `sock_fprog` and its instructions too.
            (PRCTL, PR_SET_SECCOMP, MODE_FILTER) | (SECCOMP, SET_MODE_FILTER, _) => unsafe {
                let &[length, instructions] = sys::borrow::<usize>(third, 2)? else { return None };
                let filter = sys::borrow(instructions, usize::from(length as u16))?;
                (!filter.is_empty()).then_some(Confinement::Filter(filter))
            },
            _ => None,
        }
    }

    pub fn forbids_ticks(&self) -> bool {
        match self {
            Confinement::Filter(_) => false,
            Confinement::Strict | Confinement::NoTicks => true,
        }
    }

    pub fn forbids(&self, number: usize) -> bool {
        match self {
            Confinement::Filter(filter) => !allows(filter, number as u32),
            Confinement::Strict => true,
            Confinement::NoTicks => false,
        }
    }

    /// Keeps the agent from making what is forbidden, in all threads and in later children.
    pub fn impose(&self) {
        for number in 0..sys::NUMBERS {
            if self.forbids(number) {
                sys::forbid(number);
            }
        }
        // The agent must leave no descriptor open.
        if self.forbids(sys::CLOSE) {
            sys::forbid(sys::OPENAT);
            sys::forbid(sys::SOCKET);
        }
    }
}

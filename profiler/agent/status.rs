//! Reading `/proc`, a byte at a time and with next to no stack.

use crate::sys;

/// Picks out what follows some key in the lines of a status file.
struct Field {
    key: &'static [u8],
    matched: usize,
}

impl Field {
    /// Whether this byte, the next of the file, is in the rest of such a line.
    fn has(&mut self, byte: u8) -> bool {
        match self.key.get(self.matched) {
            _ if byte == b'\n' => self.matched = 1,
            Some(&wanted) => self.matched = if byte == wanted { self.matched + 1 } else { 0 },
            None => return true,
        }
        false
    }
}

/// What [`filters`] gives for a thread that has none.
pub const NO_FILTER: u64 = 1;

/// A number that changes when the thread adds a seccomp filter.
#[inline(never)]
pub fn filters() -> Option<u64> {
    const FILTERED_BUT_NOT_COUNTED: u64 = 0x12;
    // Each has four bits for each digit, and starts at 1 so that leading zeros count.
    let (mut seccomp, mut no_new_privileges) = (1_u64, 1_u64);
    let mut fields = [&b"\nSeccomp"[..], b"\nNoNewPrivs"].map(|key| Field { key, matched: 0 });
    sys::read_file(c"/proc/thread-self/status".as_ptr().cast(), &mut |byte| {
        for (field, value) in fields.iter_mut().zip([&mut seccomp, &mut no_new_privileges]) {
            if field.has(byte) && byte.is_ascii_digit() {
                *value = *value << 4 | u64::from(byte - b'0');
            }
        }
    })?;
    Some(match seccomp {
        // Linux before 5.9 does not show a second filter, but a user must set no_new_privs to add one.
        FILTERED_BUT_NOT_COUNTED => no_new_privileges << 32,
        only_zeros if only_zeros.is_power_of_two() => NO_FILTER,
        digits => digits,
    })
}

/// The letter for the state of the process that has this status file, or 0.
pub fn state(path: *const u8) -> u8 {
    let (mut field, mut letter) = (Field { key: b"\nState:\t", matched: 0 }, 0);
    sys::read_file(path, &mut |byte| {
        if field.has(byte) && letter == 0 {
            letter = byte;
        }
    });
    letter
}

/// These fields of our own `stat`, which are numbered from 1.
pub fn read_stat<const N: usize>(numbers: [usize; N]) -> Option<[usize; N]> {
    let (mut values, mut number) = ([0_usize; N], 0);
    sys::read_file(c"/proc/self/stat".as_ptr().cast(), &mut |byte| match byte {
        // The second field is the name, in brackets. It is too short to reach a wanted one.
        b')' => number = 2,
        b' ' => number += 1,
        b'0'..=b'9' => {
            for (value, _) in values.iter_mut().zip(numbers).filter(|&(_, wanted)| wanted == number)
            {
                *value = *value * 10 + usize::from(byte - b'0');
            }
        }
        _ => {}
    })?;
    Some(values)
}

/// Whether a debugger or another tracer has the calling thread.
pub fn is_traced() -> bool {
    let (mut field, mut is_traced) = (Field { key: b"\nTracerPid:\t", matched: 0 }, false);
    sys::read_file(c"/proc/thread-self/status".as_ptr().cast(), &mut |byte| {
        is_traced |= field.has(byte) && byte != b'0';
    });
    is_traced
}

/// A line of the process's `maps`.
#[derive(Clone, Copy, Default)]
pub struct Area {
    pub start: u64,
    pub end: u64,
    pub inode: u64,
    pub is_writable: bool,
    pub is_private_code: bool,
}

pub fn for_each_area(mut visit: impl FnMut(Area)) -> Option<()> {
    const ACCESS: usize = 2;
    const INODE: usize = 5;
    let (mut fields, mut at) = ([0_u64; INODE + 1], 0);
    sys::read_file(c"/proc/thread-self/maps".as_ptr().cast(), &mut |byte| match byte {
        b'\n' => {
            let [.., read, write, execute, sharing] = fields[ACCESS].to_be_bytes();
            visit(Area {
                start: fields[0],
                end: fields[1],
                inode: fields[INODE],
                is_writable: write == b'w',
                is_private_code: [read, execute, sharing] == *b"rxp",
            });
            (fields, at) = ([0; INODE + 1], 0);
        }
        b'-' if at == 0 => at = 1,
        b' ' => at += 1,
        _ if at == ACCESS => fields[ACCESS] = fields[ACCESS] << 8 | u64::from(byte),
        _ => {
            let radix = if at == INODE { 10 } else { 16 };
            if let (Some(field), Some(digit)) =
                (fields.get_mut(at), char::from(byte).to_digit(radix))
            {
                *field = field.wrapping_mul(radix.into()).wrapping_add(digit.into());
            }
        }
    })
}

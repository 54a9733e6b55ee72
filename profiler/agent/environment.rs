//! The two variables that bring the agent into a dynamic program.
//!
//! They are added at the exec's system call, and taken out again before the new program runs. No
//! program sees them, and a cleared environment makes no difference.

use core::ptr::null;

use crate::abi::{MARKER, PAGE, PRELOAD_PATH};
use crate::scratch::Scratch;
use crate::status;
use crate::sys::{self, Fd};

const LD_PRELOAD: &str = "LD_PRELOAD=";

/// An array of C strings, all of which can be read.
#[derive(Clone, Copy)]
pub struct Strings<'a>(&'a [*const u8]);

/// The bytes of a C string. The reads are volatile, or the compiler would call libc's `strlen`.
///
/// # Safety
/// `string` must be a C string that outlives the iterator.
unsafe fn bytes(string: *const u8) -> impl Iterator<Item = u8> {
    // SAFETY: reading stops at the terminator.
    (0..).map(move |at| unsafe { string.add(at).read_volatile() }).take_while(|&byte| byte != 0)
}

impl<'a> Strings<'a> {
    /// `None` where an exec would fail with `EFAULT`, or might.
    ///
    /// # Safety
    /// The memory must stay as it is for `'a`.
    #[inline(never)]
    pub unsafe fn at(array: usize) -> Option<Strings<'a>> {
        if array == 0 {
            return Some(Strings(&[]));
        }
        let check = |address: usize, known: &mut usize| {
            let page = address & !(PAGE - 1);
            (page == *known || sys::is_readable(page)).then(|| *known = page)
        };
        let (mut of_array, mut of_text, mut count) = (1, 1, 0);
        let array = Some(array as *const *const u8).filter(|array| array.is_aligned())?;
        // SAFETY: each page is checked before it is read.
        unsafe {
            loop {
                check(array.add(count) as usize, &mut of_array)?;
                let mut next = array.add(count).read();
                if next.is_null() {
                    return Some(Strings(core::slice::from_raw_parts(array, count)));
                }
                while check(next as usize, &mut of_text).map(|()| next.read_volatile())? != 0 {
                    next = next.add(1);
                }
                count += 1;
            }
        }
    }

    /// The rest of the last one that begins so.
    #[inline(never)]
    pub fn after(self, start: &str) -> Option<*const u8> {
        let begins = |&&string: &&*const u8| {
            // SAFETY: each is a C string.
            let mut rest = unsafe { bytes(string) };
            start.bytes().all(|wanted| rest.next() == Some(wanted))
        };
        self.0.iter().rev().find(begins).map(|string| string.wrapping_add(start.len()))
    }

    /// The descriptor's number, if they end in the variables of this or another arcprof.
    pub fn marker(self) -> Option<*const u8> {
        Strings(core::slice::from_ref(self.0.last()?)).after(MARKER)
    }

    /// A copy that ends in our two. The loader obeys the last `LD_PRELOAD`, so the program's own stays
    /// as it is and ours repeats it.
    #[inline(never)]
    pub fn with_agent(self, first_library: &[u8; 32], descriptor: usize) -> Option<Scratch> {
        const MOST_OWN_TEXT: usize = 128;
        let theirs = self.after(LD_PRELOAD).unwrap_or(c"".as_ptr().cast());
        let text_at = (self.0.len() + 3) * size_of::<usize>();
        // SAFETY: the scratch memory is aligned and zeroed, and is sized for these pointers and this text.
        unsafe {
            let scratch = Scratch::borrow(text_at + bytes(theirs).count() + MOST_OWN_TEXT)?;
            let preload = scratch.start().add(text_at);
            let mut end = append(preload, LD_PRELOAD.bytes());
            end = append(end, first_library.iter().copied().take_while(|&byte| byte != 0));
            end = append(append(append(end, *b":"), bytes(theirs)), *b":");
            let marker = append_number(append(end, PRELOAD_PATH.bytes()), descriptor).add(1);
            append_number(append(marker, MARKER.bytes()), descriptor);
            let array = scratch.start().cast::<*const u8>();
            array.copy_from_nonoverlapping(self.0.as_ptr(), self.0.len());
            array.add(self.0.len()).cast::<[*const u8; 3]>().write([preload, marker, null()]);
            Some(scratch)
        }
    }
}

/// Returns the new end.
///
/// # Safety
/// There must be room.
unsafe fn append(end: *mut u8, text: impl IntoIterator<Item = u8>) -> *mut u8 {
    // SAFETY: the caller vouches for the room.
    text.into_iter().fold(end, |end, byte| unsafe {
        end.write_volatile(byte);
        end.add(1)
    })
}

/// # Safety
/// As for [`append`].
unsafe fn append_number(end: *mut u8, number: usize) -> *mut u8 {
    let digit = |place| b'0' + (number.checked_div(10_usize.pow(place)).unwrap_or(0) % 10) as u8;
    // SAFETY: the caller vouches for the room.
    unsafe { append(end, (0..number.checked_ilog10().unwrap_or(0) + 1).rev().map(digit)) }
}

/// Takes the two variables out again. Returns the descriptor that they name.
///
/// # Safety
/// `array` must be the one that the kernel put on the stack.
pub unsafe fn restore(array: *mut *const u8) -> Option<Fd> {
    const AT_IGNORE: usize = 1;
    // SAFETY: the caller vouches for the array. Only its last two entries and its null change, and
    // the text of those two, which the kernel has put side by side.
    unsafe {
        let strings = Strings::at(array as usize)?;
        let (digits, &[ref kept @ .., preload, _]) = (strings.marker()?, strings.0) else {
            return None;
        };
        let descriptor =
            bytes(digits).fold(0, |number, digit| number * 10 + usize::from(digit % 16));
        let end = digits as usize + bytes(digits).count() + 1;
        // Some programs look for the auxiliary vector behind the null, so the gap becomes an entry
        // of it that means nothing.
        array.add(kept.len()).cast::<[usize; 3]>().write([0, AT_IGNORE, 0]);
        erase(preload as usize, end);
        Some(Fd(descriptor))
    }
}

/// Takes this text out of `/proc/self/environ`. A kernel without `CONFIG_CHECKPOINT_RESTORE` goes on
/// showing it, as zeros.
///
/// # Safety
/// Nothing may need the text, and no other thread may run.
unsafe fn erase(start: usize, end: usize) -> Option<()> {
    const PR_SET_MM: usize = 35;
    const PR_SET_MM_MAP: usize = 14;
    /// No auxiliary vector, and no new executable.
    const NOTHING_ELSE: usize = (u32::MAX as usize) << 32;
    // The start and end of code, data, heap, stack, arguments and environment, as `prctl_mm_map` has them.
    let mut map = status::read_stat([26, 27, 45, 46, 47, 47, 28, 48, 49, 50, 51, 99, 99])?;
    if map[10] != end || !(map[9]..end).contains(&start) {
        return None;
    }
    // SAFETY: the caller vouches for the text, and the map is as it was but for its end.
    unsafe {
        (start as *mut u8).write_bytes(0, end - start);
        (map[5], map[10], map[12]) = (sys::call(sys::BRK, [0]) as usize, start, NOTHING_ELSE);
        sys::persist(
            sys::PRCTL,
            [PR_SET_MM, PR_SET_MM_MAP, &raw const map as usize, size_of_val(&map)],
        )?;
    }
    Some(())
}

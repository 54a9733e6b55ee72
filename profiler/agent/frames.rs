//! Showing the program's own unwinder the tables for our code.
//!
//! An unwinder asks `_dl_find_object` or `dl_iterate_phdr`. Those know nothing of the stubs, nor of an
//! agent that the loader has not loaded, so the recorder sends the questions here.

use core::ffi::c_char;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::abi::{AGENT_NAME, StubFile};
use crate::stubs::{self, HEADER_WORDS, PT_GNU_EH_FRAME_READ, PT_LOAD_READ_EXECUTE};
use crate::{live_files, sys};

unsafe extern "C" {
    static __ehdr_start: u8;
    static arcprof_text_end: u8;
    static arcprof_eh_frame_hdr: u8;
}

/// The loader has loaded the agent, and so lists it.
pub static IS_PRELOADED: AtomicBool = AtomicBool::new(false);

/// The start of `struct dl_find_object`.
#[repr(C)]
pub struct Found {
    flags: u64,
    addresses: [usize; 2],
    link_map: usize,
    eh_frame_hdr: usize,
}

/// `struct dl_phdr_info`.
#[repr(C)]
pub struct Object {
    base: usize,
    name: *const c_char,
    headers: usize,
    header_count: usize,
    /// We don't offer these. With them, libgcc would fill a cache that only the loader's lock guards.
    later_fields: [usize; 4],
}

type FindObject = unsafe extern "C" fn(usize, *mut Found) -> i32;
type Visit = unsafe extern "C" fn(*const Object, usize, usize) -> i32;
type Iterate = unsafe extern "C" fn(Visit, usize) -> i32;

/// The agent's code, which begins with its ELF header.
pub fn text() -> Range<usize> {
    &raw const __ehdr_start as usize..&raw const arcprof_text_end as usize
}

/// # Safety
/// As for `_dl_find_object`, which `original` must be.
pub unsafe extern "C" fn find_object(
    address: usize,
    found: *mut Found,
    original: FindObject,
) -> i32 {
    // SAFETY: the caller vouches for the function, and `found` is its to fill.
    unsafe {
        let status = original(address, found);
        if status == 0 {
            if let Some(rules) = live_files::rules_for_spare(address as u64) {
                (*found).eh_frame_hdr = rules;
            }
            return 0;
        }
        let agent = (text(), &raw const arcprof_eh_frame_hdr as usize);
        let stubs =
            stubs::all().map(|mapped| mapped.file()).map(|StubFile { start, bytes, .. }| {
                (start as usize..start as usize + bytes as usize, start as usize)
            });
        let ours = stubs.chain([agent]).find(|(code, _)| code.contains(&address));
        let Some((Range { start, end }, eh_frame_hdr)) = ours else { return status };
        // Callers expect a link map, so they get glibc's.
        let status = original(original as usize, found);
        *found = Found { flags: 0, addresses: [start, end], eh_frame_hdr, ..*found };
        status
    }
}

/// Shows an object of ours that has two program headers: for its code, and for its unwind tables.
///
/// # Safety
/// `visit` and `data` must be as for `dl_iterate_phdr`.
unsafe fn show(visit: Visit, data: usize, base: usize, headers: usize) -> i32 {
    let name = AGENT_NAME.as_ptr();
    let object = Object { base, name, headers, header_count: 2, later_fields: [0; 4] };
    // SAFETY: the caller vouches for the function.
    unsafe { visit(&raw const object, core::mem::offset_of!(Object, later_fields), data) }
}

/// An unwinder stops at the first object that has its address, and a spare's own file has no rules for that. So if it
/// seeks a spare, it is shown that alone, before the rest. libgcc and libunwind keep the address that they seek in
/// the first word of `data`, on their stack. No other caller has a reason to hold that of a spare there.
///
/// # Safety
/// As for [`show`].
#[inline(never)]
unsafe fn show_sought_spare(visit: Visit, data: usize) -> Option<i32> {
    const NEAR_BYTES: usize = 2048;
    let mut headers = [[0; HEADER_WORDS]; 2];
    let is_near = data.wrapping_sub(&raw const headers as usize) < NEAR_BYTES;
    if !is_near || live_files::ROWS_USED.load(SeqCst) == 0 {
        return None;
    }
    // SAFETY: any bytes are valid for it. It may lie just past the end of a stack.
    let sought = *unsafe { sys::borrow::<u64>(data, 1) }?.first()?;
    let rules = live_files::rules_for_spare(sought)? as u64;
    headers = [
        [PT_LOAD_READ_EXECUTE, 0, sought, sought, 1, 1, 0],
        [PT_GNU_EH_FRAME_READ, 0, rules, rules, 0, 0, 0],
    ];
    // SAFETY: the caller vouches for the rest.
    Some(unsafe { show(visit, data, 0, &raw const headers as usize) })
}

/// Ours come last, since callers take the first object for the program.
///
/// # Safety
/// As for `dl_iterate_phdr`, which `original` must be.
pub unsafe extern "C" fn iterate_phdr(visit: Visit, data: usize, original: Iterate) -> i32 {
    const ELF_HEADER_BYTES: usize = 64;
    // `link.ld` puts the code's header and that of the unwind tables first.
    let agent =
        (!IS_PRELOADED.load(Relaxed)).then(|| (text().start, text().start + ELF_HEADER_BYTES));
    let stubs =
        stubs::all().map(|mapped| (mapped.start.load(SeqCst), &raw const mapped.headers as usize));
    // SAFETY: the caller vouches for both functions.
    unsafe {
        let shown = show_sought_spare(visit, data).filter(|&result| result != 0);
        let mut result = shown.unwrap_or_else(|| original(visit, data));
        for (base, headers) in agent.into_iter().chain(stubs).filter(|&(base, _)| base != 0) {
            if result == 0 {
                result = show(visit, data, base, headers);
            }
        }
        result
    }
}

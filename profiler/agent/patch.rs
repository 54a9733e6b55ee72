//! Patching a launched process from inside: its hooks if the recorder may not write to it, and the way to a large
//! file's stubs, since that costs half of what the recorder's writes do.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use crate::abi::{self, Patch, Reply, StubFile, StubPatch};
use crate::process::PROCESS;
use crate::sys::{self, Fd};
use crate::{edits, recorder};

/// The start and the end of the code that is being patched. The end is 0 if there is none.
static OPEN: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

fn close() {
    if let end @ 1.. = OPEN[1].load(SeqCst) {
        let _ = edits::set_writable(OPEN[0].load(SeqCst)..end, false);
        OPEN[1].store(0, SeqCst);
    }
}

/// For a new thread or process. A child may have been forked while another thread was patching.
pub fn on_birth() {
    if OPEN[1].load(SeqCst) != 0 && PROCESS.has_patched.load(SeqCst) == 0 {
        close();
    }
}

/// Makes all the patches that are in this file, or none. No thread runs their code yet.
#[inline(never)]
pub fn lead_to(stubs: &StubFile, file: &Fd, count: usize) -> Result<(), isize> {
    const PROT_READ: usize = 1;
    const MAP_PRIVATE_POPULATE: usize = 0x8002;
    /// The pages of so many stay in the processor's cache.
    const AT_ONCE: usize = 2048;
    // A filter may kill a process that makes its code writable.
    if !recorder::began_without_filter() {
        return Err(sys::EPERM);
    }
    let text = stubs.text_start..stubs.text_start + u64::from(stubs.text_bytes);
    let place = |patch: &StubPatch| stubs.bias.wrapping_add(patch.address.into());
    let bytes = count * size_of::<StubPatch>();
    // SAFETY: the file is sealed, and any bytes are a valid patch. The recorder vouches for their addresses.
    unsafe {
        let list = sys::attempt(sys::MMAP, [0, bytes, PROT_READ, MAP_PRIVATE_POPULATE, file.0])?;
        PROCESS.has_patched.store(1, SeqCst);
        OPEN[0].store(text.start, SeqCst);
        OPEN[1].store(text.end, SeqCst);
        let opened = edits::set_writable(text, true);
        if opened.is_ok() {
            for some in core::slice::from_raw_parts(list as *const StubPatch, count).chunks(AT_ONCE)
            {
                edits::populate(some.iter().map(place));
                some.iter().for_each(|patch| write(place(patch) as *mut u8, patch));
            }
        }
        close();
        sys::call(sys::MUNMAP, [list, bytes]);
        opened.map(drop)
    }
}

/// Two stores that overlap take less time than a loop whose length the processor can't foresee.
///
/// # Safety
/// The memory must be writable, and no thread may be running it.
unsafe fn write(place: *mut u8, patch: &StubPatch) {
    // SAFETY: the caller vouches for the memory, and the recorder for the length.
    unsafe {
        let bytes = patch.bytes.as_ptr();
        place.copy_from_nonoverlapping(bytes, 2);
        if let Some(last) = usize::from(patch.length).checked_sub(4) {
            place.add(last).copy_from_nonoverlapping(bytes.add(last), 4);
        }
    }
}

/// Returns false if that has failed.
pub fn apply_if_asked(reply: &Reply) -> bool {
    if reply.has_patches == 0 {
        return true;
    }
    let applied = recorder::ask_for_file(recorder::request(abi::PATCHES)).map(|file| apply(&file));
    if let error @ 1.. = applied.unwrap_or(sys::EBADF) {
        recorder::report_failure(abi::PATCHES_FAILED, error);
    }
    applied == Some(0)
}

/// Returns an error number, or 0.
fn apply(file: &Fd) -> isize {
    let (mut patch, size) = (Patch::default(), size_of::<Patch>());
    // SAFETY: any bytes are a valid patch. The recorder vouches for its addresses, and that no
    // thread runs the code there yet.
    unsafe {
        while sys::persist(sys::READ, [file.0, &raw mut patch as usize, size]) == Some(size) {
            let protect = |more: usize| {
                let (start, length) = (patch.mapping_start as usize, patch.mapping_bytes as usize);
                sys::call(sys::MPROTECT, [start, length, patch.protection as usize | more])
            };
            // Code stays executable throughout: a security module might not let it become so again.
            if let error @ ..0 = protect(sys::PROT_READ_WRITE) {
                return -error;
            }
            for (at, &byte) in patch.bytes.iter().take(patch.length as usize).enumerate() {
                (patch.address as *mut u8).add(at).write_volatile(byte);
            }
            protect(0);
        }
    }
    0
}

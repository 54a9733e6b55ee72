//! Patching this process from inside, where the recorder may not write to it.

use crate::abi::{self, Patch, Reply};
use crate::recorder;
use crate::sys::{self, Fd};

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

//! Changing code that other threads may be running.
//!
//! Each change is one store within one line of the cache, so a thread fetches the old instruction or the new one.
//! `/proc/PID/mem` gives no such promise for more than a byte. The caller holds the lock of `live.rs`.

use core::ops::Range;

use crate::abi::PAGE;
use crate::live_abi::{Edit, LINE, Text};
use crate::status::{self, Area};
use crate::sys;

const MOST_AREAS: usize = 4096;
const PROT_READ_EXEC: usize = 5;

#[derive(Clone, Copy)]
struct CodeArea {
    area: Area,
    /// We have made it writable.
    is_open: bool,
}

/// The process's private mappings of code. Zero is valid for it.
pub struct Areas {
    /// False without `/proc`.
    are_known: bool,
    count: usize,
    all: [CodeArea; MOST_AREAS],
}

/// For a whole mapping of code. It stays executable throughout: a security module might not let it become so again.
pub fn set_writable(Range { start, end }: Range<u64>, is_writable: bool) -> Result<usize, isize> {
    let protection = PROT_READ_EXEC | if is_writable { sys::PROT_READ_WRITE } else { 0 };
    // SAFETY: the mapping is code, and stays so.
    unsafe {
        sys::attempt(sys::MPROTECT, [start as usize, end.wrapping_sub(start) as usize, protection])
    }
}

impl Areas {
    pub fn read(&mut self) {
        // A child may have been forked while another thread was patching.
        self.close();
        let (all, mut count) = (&mut self.all, 0_usize);
        let read = status::for_each_area(|area| {
            let is_generated = area.inode == 0 && area.is_writable;
            if area.is_private_code && !is_generated {
                if let Some(place) = all.get_mut(count) {
                    *place = CodeArea { area, is_open: false };
                }
                count += 1;
            }
        });
        self.are_known = read.is_some() && count <= MOST_AREAS;
        self.count = if self.are_known { count } else { 0 };
    }

    fn overlapping(&mut self, text: Text) -> impl Iterator<Item = &mut CodeArea> {
        let all = self.all.iter_mut().take(self.count);
        all.filter(move |code| code.area.start < text.end && text.start < code.area.end)
    }

    /// Whether all these addresses are code, and if there is an inode, of that file.
    pub fn have(&mut self, text: Text, inode: Option<u64>) -> bool {
        if !self.are_known {
            let is_readable = |address: u64| sys::is_readable(address as usize & !(PAGE - 1));
            return is_readable(text.start) && is_readable(text.end.wrapping_sub(1));
        }
        let mut reached = text.start;
        for CodeArea { area, .. } in self.overlapping(text) {
            if area.start <= reached && inode.is_none_or(|inode| inode == area.inode) {
                reached = area.end;
            }
        }
        reached >= text.end
    }

    /// Whether none of these addresses is code any more.
    pub fn lack(&mut self, text: Text) -> bool {
        if self.are_known {
            self.overlapping(text).next().is_none()
        } else {
            !sys::is_readable(text.start as usize)
        }
    }

    /// Makes code that we [have](Areas::have) writable, until [`Areas::close`]. Whole mappings are changed, since
    /// a part would stay split off for good.
    pub fn open(&mut self, text: Text) -> Result<(), isize> {
        if !self.are_known {
            self.close();
            let area = Area { start: text.start, end: text.end, ..Area::default() };
            (self.all[0], self.count) = (CodeArea { area, is_open: false }, 1);
        }
        for code in self.overlapping(text).filter(|code| !code.area.is_writable && !code.is_open) {
            // This comes first, for the sake of a child that another thread forks meanwhile.
            code.is_open = true;
            let opened = set_writable(code.area.start..code.area.end, true);
            code.is_open = opened.is_ok();
            opened?;
        }
        Ok(())
    }

    pub fn close(&mut self) {
        for code in self.all.iter_mut().take(self.count).filter(|code| code.is_open) {
            let _ = set_writable(code.area.start..code.area.end, false);
            code.is_open = false;
        }
    }
}

/// Has the kernel make each run of these addresses' pages writable at once, which is quicker than a fault for each.
/// Linux before 5.14 can't.
pub fn populate(addresses: impl Iterator<Item = u64>) {
    const MADV_POPULATE_WRITE: usize = 23;
    let advise = |Range { start, end }: Range<usize>| {
        // SAFETY: no byte changes.
        unsafe { sys::call(sys::MADVISE, [start, end.wrapping_sub(start), MADV_POPULATE_WRITE]) };
    };
    let mut run = None::<Range<usize>>;
    for page in addresses.map(|address| address as usize & !(PAGE - 1)) {
        run.take_if(|run| page < run.start || run.end < page).map(advise);
        let run = run.get_or_insert(page..page);
        run.end = run.end.max(page + PAGE);
    }
    run.map(advise);
}

fn word([a, b, c, d, e, f, g]: [u8; 7]) -> u64 {
    u64::from_le_bytes([a, b, c, d, e, f, g, 0])
}

/// An edit, at its place in the process. That must be code which is mapped.
pub struct Placed {
    pub address: u64,
    mask: u64,
    pub old: u64,
    pub new: u64,
}

impl Placed {
    pub fn new(text: Text, edit: &Edit) -> Placed {
        Placed {
            address: text.start.wrapping_add(edit.at.into()),
            mask: (1 << (8 * (edit.length & 7))) - 1,
            old: word(edit.old),
            new: word(edit.new),
        }
    }

    /// The eight bytes within its line that hold it, and how many bits into those it begins.
    fn window(&self) -> (*mut u64, u32) {
        let start = self.address.min((self.address | (LINE - 1)) - 7);
        (start as *mut u64, 8 * (self.address - start) as u32)
    }

    pub fn read(&self) -> u64 {
        let (window, shift) = self.window();
        // SAFETY: the line is mapped.
        (unsafe { window.read_unaligned() } >> shift) & self.mask
    }

    /// Returns false, and changes nothing, unless the bytes are `from`. The code must be [open](Areas::open).
    pub fn exchange(&self, from: u64, to: u64) -> bool {
        let (window, shift) = self.window();
        // SAFETY: the line is mapped.
        let mut seen = unsafe { window.read_unaligned() };
        while (seen >> shift) & self.mask == from {
            let (expected, wanted) = (seen, seen ^ ((from ^ to) << shift));
            // SAFETY: the recorder vouches that the program is whole with either instruction.
            unsafe {
                core::arch::asm!(
                    "lock cmpxchg [{window}], {wanted}",
                    window = in(reg) window,
                    wanted = in(reg) wanted,
                    inout("rax") seen,
                    options(nostack),
                );
            }
            if seen == expected {
                return true;
            }
        }
        false
    }

    /// Puts the old bytes back. Returns false if that must wait.
    pub fn undo(&self) -> bool {
        const BREAKPOINT: u64 = 0xcc;
        const FIRST_BYTE: u64 = 0xff;
        let now = self.read();
        if now == self.old || self.exchange(self.new, self.old) || (now ^ self.new) > FIRST_BYTE {
            return true;
        }
        // Another tool has the first byte. A debugger will put back ours, but for a uprobe the kernel puts
        // back the file's, which needs the file's other bytes after it.
        if now & FIRST_BYTE == BREAKPOINT && status::is_traced() {
            return false;
        }
        self.exchange(now, self.old & !FIRST_BYTE | now & FIRST_BYTE)
    }
}

//! Bytes that gimli's readers share, whether mapped from a file or decompressed.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::rc::Rc;

use memmap2::{Mmap, MmapOptions};

#[derive(Clone, Debug)]
pub struct SharedBytes(Rc<Storage>);

#[derive(Debug)]
enum Storage {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

impl SharedBytes {
    /// The caller must stop reading once the file has been rewritten.
    pub fn map(file: &File) -> io::Result<SharedBytes> {
        // SAFETY: the file holds debug information, which a build replaces and does not change.
        let map = unsafe { MmapOptions::new().map_copy_read_only(file) }?;
        Ok(SharedBytes(Rc::new(Storage::Mapped(map))))
    }

    pub fn own(bytes: Vec<u8>) -> SharedBytes {
        SharedBytes(Rc::new(Storage::Owned(bytes)))
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.0 {
            Storage::Mapped(map) => map,
            Storage::Owned(bytes) => bytes,
        }
    }
}

// SAFETY: the bytes never move, and they live for as long as any clone does.
unsafe impl gimli::StableDeref for SharedBytes {}
// SAFETY: a clone has the same bytes.
unsafe impl gimli::CloneStableDeref for SharedBytes {}

//! How a program's unwinder reaches the two functions of glibc's that find unwind tables.
//!
//! Each link is one pointer, or the operand of one call.

use anyhow::{Context, Result};
use iced_x86::Instruction;

use crate::elf::{Glibc, Image, Linking};
use crate::profile::ElfAddr;
use crate::target::space::{Mapping, Space};

/// In the order of [`Originals::lookups`](super::abi::Originals::lookups).
pub const NAMES: [Glibc; 2] = [Glibc::FindObject, Glibc::IteratePhdr];

/// Bytes that say where a function is.
pub struct Link {
    pub address: u64,
    /// What they are added to.
    origin: u64,
    /// The instruction whose operand they are, unless they are a pointer.
    pub call: Option<ElfAddr>,
}

impl Link {
    fn pointer(address: u64, origin: u64) -> Link {
        Link { address, origin, call: None }
    }

    /// Where it leads, given the eight bytes at its address.
    pub fn target(&self, word: u64) -> u64 {
        self.origin.wrapping_add(if self.call.is_some() { word as i32 as u64 } else { word })
    }

    /// The bytes by which it would lead there.
    pub fn to(&self, target: u64) -> Option<Vec<u8>> {
        if self.call.is_some() {
            crate::x86::distance(self.origin, target).map(Vec::from)
        } else {
            Some(target.wrapping_sub(self.origin).to_le_bytes().into())
        }
    }
}

/// Where those functions begin in a static program, whose calls of them the hooks patch.
pub fn wrapped(image: &Image) -> impl Iterator<Item = u64> {
    let functions = NAMES.into_iter().filter(|_| image.linking == Linking::Static);
    functions.filter_map(|name| Some(image.runtime(name)?.start))
}

/// The direct calls of a function in a static program.
pub fn calls(program: &Mapping, function: Glibc) -> Vec<Link> {
    let link = |call: Instruction| {
        let end = program.runtime(ElfAddr(call.next_ip()))?.0;
        Some(Link { address: end - 4, origin: end, call: Some(ElfAddr(call.ip())) })
    };
    program.code.branches_to(function).into_iter().filter_map(link).collect()
}

/// libc's `_dl_find_object` only jumps to the loader's, by this pointer. `read` reads the process's memory.
pub fn find_object_pointer(libc: &Mapping, read: impl Fn(u64) -> Option<u64>) -> Option<Link> {
    let (pointer, offset) = libc.code.find_object_slot()?;
    Some(Link::pointer(read(libc.runtime(pointer)?.0)?.wrapping_add(offset), 0))
}

/// For each of [`NAMES`], every link that may lead to it.
pub fn links(
    space: &Space,
    glibc: &Mapping,
    read: impl Fn(u64) -> Option<u64>,
) -> Result<[Vec<Link>; 2]> {
    if glibc.code.linking == Linking::Static {
        return Ok(NAMES.map(|name| calls(glibc, name)));
    }
    let [find_object, iterate] = NAMES;
    let pointer = || find_object_pointer(glibc, read).context("its _dl_find_object is not glibc's");
    let pointer = glibc.code.runtime(find_object).map(|_| pointer()).transpose()?;
    // The symbol comes first. It serves the files that have yet to be loaded, or to look it up.
    let base = glibc.runtime(ElfAddr(0)).context("its glibc can't be read")?.0;
    let symbols = glibc.code.exported_at(iterate);
    let mut links =
        Vec::from_iter(symbols.map(|symbol| Link::pointer(base.wrapping_add(symbol.0), base)));
    for file in space.mappings().filter(|mapping| mapping.code.imports(iterate)) {
        let slots = file.code.slots_of(iterate).filter_map(|slot| file.runtime(slot));
        links.extend(slots.map(|slot| Link::pointer(slot.0, 0)));
    }
    Ok([pointer.into_iter().collect(), links])
}

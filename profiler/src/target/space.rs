//! A process's executable mappings.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use super::files::{ANONYMOUS, Code, CodeId, Files, is_anonymous};
use super::moved_text::{MOST_GAP, Neighbour};
use crate::profile::{ElfAddr, FileOffset, RuntimeAddr};

/// An instruction, wherever it was loaded.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub code: CodeId,
    pub address: ElfAddr,
}

#[derive(Clone, PartialEq)]
pub struct Mapping {
    pub addresses: Range<u64>,
    pub code: Code,
    /// What was added to the linked addresses. `None` where there is no file to compare with.
    bias: Option<u64>,
    /// It is a copy of the file's code, in anonymous memory or in a scratch file.
    pub is_moved: bool,
}

impl Mapping {
    pub fn new(addresses: Range<u64>, FileOffset(offset): FileOffset, code: Code) -> Mapping {
        let end = offset.saturating_add(addresses.end - addresses.start);
        let segment = code.segments.iter().find(|segment| {
            let length = segment.addresses.end - segment.addresses.start;
            segment.executable
                && segment.offset.0 < end
                && offset < segment.offset.0.saturating_add(length)
        });
        let bias = segment.map(|segment| {
            let linked =
                segment.addresses.start.wrapping_sub(segment.offset.0).wrapping_add(offset);
            addresses.start.wrapping_sub(linked)
        });
        Mapping { addresses, code, bias, is_moved: false }
    }

    pub fn start(&self) -> RuntimeAddr {
        RuntimeAddr(self.addresses.start)
    }

    /// Whether it has all of its file's main segment of code, as the loader maps it. V8 maps a piece of its program again.
    pub fn is_whole(&self) -> bool {
        let has = |address| {
            self.runtime(ElfAddr(address)).is_some_and(|it| self.addresses.contains(&it.0))
        };
        self.code
            .main_code()
            .is_some_and(|it| has(it.addresses.start) && has(it.addresses.end.wrapping_sub(1)))
    }

    /// Whether it is anonymous memory, or a file that is no program or library, such as a memfd.
    pub fn may_be_copy(&self) -> bool {
        self.code.path == ANONYMOUS || self.code.is_unreadable()
    }

    pub fn is_same_code(&self, other: &Mapping) -> bool {
        self.code == other.code && self.bias == other.bias
    }

    pub fn place(&self, RuntimeAddr(address): RuntimeAddr) -> Place {
        let address = match self.bias {
            Some(bias) => address.wrapping_sub(bias),
            // A process names the code that it generates by where that runs.
            None if self.code.path == ANONYMOUS => address,
            None => 0,
        };
        Place { code: self.code.id, address: ElfAddr(address) }
    }

    pub fn runtime(&self, ElfAddr(address): ElfAddr) -> Option<RuntimeAddr> {
        Some(RuntimeAddr(address.wrapping_add(self.bias?)))
    }

    /// The address of `length` bytes at its end that nothing uses.
    pub fn slack(&self, length: u64) -> Option<u64> {
        let segment = self.code.segments.iter().rfind(|segment| segment.executable)?;
        let used = self.runtime(ElfAddr(segment.addresses.end))?;
        self.addresses.end.checked_sub(length).filter(|&start| start >= used.0)
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Space {
    by_start: BTreeMap<u64, Mapping>,
}

/// The range, file offset, inode and name in a line of `/proc/PID/maps`, if it has this access.
/// procfs can't be used, as it refuses a name that is not UTF-8.
fn mapping_with<'a>(wanted: &str, line: &'a [u8]) -> Option<(Range<u64>, u64, u64, &'a [u8])> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok();
    let (range, access, offset, _, inode) = (field()?, field()?, field()?, field()?, field()?);
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = range.split_once('-').filter(|_| access.contains(wanted))?;
    let name = fields.next().unwrap_or_default().trim_ascii_start();
    Some((hex(start)?..hex(end)?, hex(offset)?, inode.parse().ok()?, name))
}

/// The id of a segment of arcprof's that the thread may write to.
pub fn writable_segment(tid: u32) -> io::Result<Option<u32>> {
    let text = std::fs::read(format!("/proc/{tid}/maps"))?;
    let mut shared = text.split(|&b| b == b'\n').filter_map(|line| mapping_with("rw-s", line));
    let ours =
        shared.find(|(.., name)| crate::sys::segment::is_ours(&String::from_utf8_lossy(name)));
    Ok(ours.map(|(_, _, id, _)| id as u32))
}

/// The addresses that a process has mapped, or that its heap and its stack may grow into, in order.
pub fn taken_addresses(tid: u32, heap_start: u64) -> io::Result<Vec<Range<u64>>> {
    const LOWEST: u64 = 1 << 20;
    const HEAP_BYTES: u64 = 3 << 29;
    const STACK_BYTES: u64 = 1 << 27;
    let text = std::fs::read(format!("/proc/{tid}/maps"))?;
    let mut taken = vec![0..LOWEST, heap_start..heap_start + HEAP_BYTES];
    for (range, _, _, name) in text.split(|&b| b == b'\n').filter_map(|line| mapping_with("", line))
    {
        taken.push(if name == b"[stack]" {
            range.start.saturating_sub(STACK_BYTES)..u64::MAX / 2
        } else {
            range
        });
    }
    taken.sort_by_key(|range| range.start);
    Ok(taken)
}

/// The file whose code belongs at these addresses, by the nearest of `lines` that has another file.
fn moved_from<'a>(
    (addresses, own_name): (&Range<u64>, &[u8]),
    lines: impl Iterator<Item = &'a &'a [u8]>,
    (tid, files): (u32, &Files),
) -> Option<Mapping> {
    // There may be a gap, or another piece of the copy, in between.
    let mut parsed = lines.take(3).filter_map(|line| Some((*line, mapping_with("", line)?)));
    let is_file = |name: &[u8]| {
        name.starts_with(b"/") && name != own_name && !is_anonymous(&String::from_utf8_lossy(name))
    };
    let (line, (range, offset, inode, name)) = parsed.find(|(_, (.., name))| is_file(name))?;
    let gap =
        addresses.start.saturating_sub(range.end).max(range.start.saturating_sub(addresses.end));
    (gap <= MOST_GAP && mapping_with("p", line).is_some()).then_some(())?;
    let code = files.mapped(tid, (range.start, range.end), name, inode, 0);
    let is_executable = mapping_with("x", line).is_some();
    let neighbour = Neighbour { start: range.start, offset, is_executable, code };
    let bias = Some(neighbour.bias_for(addresses)?);
    Some(Mapping { addresses: addresses.clone(), code: neighbour.code, bias, is_moved: true })
}

impl Space {
    /// The process's mappings as they are now. `tid` is any of its threads that is still alive.
    pub fn read(tid: u32, files: &Files) -> io::Result<Space> {
        let text = std::fs::read(format!("/proc/{tid}/maps"))?;
        let mut space = Space::default();
        let lines = Vec::from_iter(text.split(|&b| b == b'\n'));
        for (index, line) in lines.iter().enumerate() {
            let Some((range, offset, inode, name)) = mapping_with("x", line) else { continue };
            let code = files.mapped(tid, (range.start, range.end), name, inode, 0);
            let moved = || {
                moved_from((&range, name), lines[..index].iter().rev(), (tid, files))
                    .or_else(|| moved_from((&range, name), lines[index + 1..].iter(), (tid, files)))
            };
            let plain = Mapping::new(range.clone(), FileOffset(offset), code);
            // A patch in a shared and writable file would reach other processes.
            let is_exposed = plain.code.path != ANONYMOUS && mapping_with("wxs", line).is_some();
            space.insert(match plain.may_be_copy().then(moved).flatten() {
                Some(copy) if !is_exposed => copy,
                None if mapping_with("s", line).is_some() => {
                    Mapping { code: files.shared(plain.code), ..plain }
                }
                _ => plain,
            });
        }
        if space.by_start.is_empty() { Err(io::ErrorKind::NotFound.into()) } else { Ok(space) }
    }

    /// Adds a mapping in place of whatever was there. Returns the pieces of other code that it replaces.
    pub fn insert(&mut self, mapping: Mapping) -> Vec<Mapping> {
        let Range { start, end } = mapping.addresses;
        let before = self.by_start.range(..end).rev().map(|(_, old)| old);
        let covered: Vec<_> = before.take_while(|old| old.addresses.end > start).cloned().collect();
        let mut replaced = Vec::new();
        for old in covered {
            self.by_start.remove(&old.addresses.start);
            for addresses in [old.addresses.start..start, end..old.addresses.end] {
                if !addresses.is_empty() {
                    self.by_start.insert(addresses.start, Mapping { addresses, ..old.clone() });
                }
            }
            if !old.is_same_code(&mapping) {
                let addresses = old.addresses.start.max(start)..old.addresses.end.min(end);
                replaced.push(Mapping { addresses, ..old });
            }
        }
        self.by_start.insert(start, mapping);
        replaced
    }

    pub fn at(&self, RuntimeAddr(address): RuntimeAddr) -> Option<&Mapping> {
        let (_, mapping) = self.by_start.range(..=address).next_back()?;
        mapping.addresses.contains(&address).then_some(mapping)
    }

    pub fn mappings(&self) -> impl Iterator<Item = &Mapping> + Clone {
        self.by_start.values()
    }

    /// Whether the same code is loaded at the same place here.
    pub fn has(&self, other: &Mapping) -> bool {
        let here = self.at(other.start());
        here.is_some_and(|here| here.is_same_code(other))
    }

    pub fn drives_profiler(&self) -> bool {
        self.mappings().any(|mapping| mapping.code.drives_profiler())
    }

    pub fn is_instrumented(&self) -> bool {
        self.mappings().any(|mapping| mapping.code.instrumented)
    }
}

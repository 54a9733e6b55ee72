//! A process's executable mappings.
//!
//! If the loader has only added libraries, the maps are read only as far as those, and snapshots share their
//! memory. So a load costs the same however many came before.

use std::io;
use std::ops::Range;

use immutable_chunkmap::map::Map;

use super::area::{Area, lines_up_to, parse_all};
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
            self.runtime(ElfAddr(address)).is_some_and(|loaded| self.addresses.contains(&loaded.0))
        };
        self.code.main_code().is_some_and(|segment| {
            has(segment.addresses.start) && has(segment.addresses.end.wrapping_sub(1))
        })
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

    /// The addresses of its whole file, with that file's data.
    pub fn extent(&self) -> Option<Range<u64>> {
        let segments = self.code.segments.iter();
        let low = segments.clone().map(|segment| segment.addresses.start).min()?;
        let high = segments.map(|segment| segment.zeroed_end).max()?;
        Some(self.runtime(ElfAddr(low))?.0..self.runtime(ElfAddr(high))?.0)
    }

    /// The address of `length` bytes at its end that nothing uses.
    pub fn slack(&self, length: u64) -> Option<u64> {
        let segment = self.code.segments.iter().rfind(|segment| segment.executable)?;
        let used = self.runtime(ElfAddr(segment.addresses.end))?;
        self.addresses.end.checked_sub(length).filter(|&start| start >= used.0)
    }
}

/// Copies share most of their memory, so that one can be kept for each plugin that a process loads.
#[derive(Clone, Default, PartialEq)]
pub struct Space {
    by_start: Map<u64, Mapping, 16>,
}

/// A process's mappings, and how they differ from those that it had.
pub struct Update {
    pub space: Space,
    pub added: Vec<Mapping>,
    pub has_removed: bool,
}

/// The id of a segment of arcprof's that the thread may write to.
pub fn writable_segment(tid: u32) -> io::Result<Option<u32>> {
    let is_ours = |area: &&Area| {
        area.is("rw-s") && crate::sys::segment::is_ours(&String::from_utf8_lossy(area.name))
    };
    Ok(parse_all(&lines_up_to(tid, u64::MAX)?).iter().find(is_ours).map(|area| area.inode as u32))
}

/// The name and the inode of the segment of stubs that a process has at this address.
pub fn segment_at(tid: u32, start: u64) -> io::Result<Option<(String, u64)>> {
    let lines = lines_up_to(tid, u64::MAX)?;
    let area = parse_all(&lines).into_iter().find(|area| area.addresses.start == start);
    let found =
        area.map(|area| (String::from_utf8_lossy(area.name).replace(" (deleted)", ""), area.inode));
    Ok(found.filter(|(name, _)| crate::sys::segment::has_stubs(name)))
}

/// All the addresses that a process has mapped.
pub fn taken_addresses(tid: u32) -> io::Result<Vec<Range<u64>>> {
    Ok(parse_all(&lines_up_to(tid, u64::MAX)?).into_iter().map(|area| area.addresses).collect())
}

/// The file whose code belongs where `copy` is, by the nearest of `others` that has another file.
fn moved_from<'a>(
    copy: &Area,
    others: impl Iterator<Item = &'a Area<'a>>,
    tid: u32,
    files: &Files,
) -> Option<Mapping> {
    let is_file = |Area { name, .. }: &&Area| {
        name.starts_with(b"/")
            && *name != copy.name
            && !is_anonymous(&String::from_utf8_lossy(name))
    };
    // There may be a gap, or another piece of the copy, in between.
    let file = others.take(3).find(is_file)?;
    let (addresses, Range { start, end }) = (copy.addresses.clone(), file.addresses.clone());
    let gap = addresses.start.saturating_sub(end).max(start.saturating_sub(addresses.end));
    if gap > MOST_GAP || !file.is("p") {
        return None;
    }
    let code = files.mapped(tid, file, 0);
    let neighbour = Neighbour { start, offset: file.offset, is_executable: file.is("x"), code };
    let bias = Some(neighbour.bias_for(&addresses)?);
    Some(Mapping { addresses, code: neighbour.code, bias, is_moved: true })
}

impl Space {
    /// The process's mappings as they are now. `tid` is any of its threads that is still alive.
    pub fn read(tid: u32, files: &Files) -> io::Result<Space> {
        Ok(Space::default().update(tid, files, None)?.space)
    }

    /// The same for a process that had these when its loader last ran. With `newest`, nothing has changed beyond
    /// the file that has that address. The kernel puts a new library below the others, so little is then read.
    pub fn update(&self, tid: u32, files: &Files, newest: Option<u64>) -> io::Result<Update> {
        let lines = lines_up_to(tid, newest.unwrap_or(u64::MAX))?;
        let areas = parse_all(&lines);
        let end = areas.last().ok_or(io::ErrorKind::NotFound)?.addresses.end;
        let mut now = Space::default();
        for index in 0..areas.len() {
            if let Some(mapping) = self.mapping_at(&areas, index, tid, files) {
                now.by_start.insert_cow(mapping.addresses.start, mapping);
            }
        }
        let end = if newest.is_some() { end } else { u64::MAX };
        let mut update = Update { space: self.clone(), added: Vec::new(), has_removed: false };
        for (start, old) in self.by_start.range(..end) {
            if now.by_start.get(start) != Some(old) {
                update.space.by_start.remove_cow(start);
                update.has_removed |= !now.has(old);
            }
        }
        for (start, new) in &now.by_start {
            if self.by_start.get(start) != Some(new) {
                update.space.insert(new.clone());
                update.added.extend((!self.has(new)).then(|| new.clone()));
            }
        }
        Ok(update)
    }

    /// What one of the areas stands for, if it is code.
    fn mapping_at(&self, areas: &[Area], index: usize, tid: u32, files: &Files) -> Option<Mapping> {
        let area = areas.get(index).filter(|area| area.is("x"))?;
        let Area { ref addresses, offset, inode, .. } = *area;
        let is_same = |old: &&Mapping| {
            old.addresses == *addresses && inode != 0 && old.code.stamp().inode() == inode
        };
        let code = match self.by_start.get(&addresses.start).filter(is_same) {
            Some(old) => old.code.clone(),
            None => files.mapped(tid, area, 0),
        };
        let moved = || {
            moved_from(area, areas[..index].iter().rev(), tid, files)
                .or_else(|| moved_from(area, areas[index + 1..].iter(), tid, files))
        };
        let plain = Mapping::new(addresses.clone(), FileOffset(offset), code);
        // A patch in a shared and writable file would reach other processes.
        let is_exposed = plain.code.path != ANONYMOUS && area.is("wxs");
        Some(match plain.may_be_copy().then(moved).flatten() {
            Some(copy) if !is_exposed => copy,
            None if area.is("s") => Mapping { code: files.shared(plain.code), ..plain },
            _ => plain,
        })
    }

    /// Adds a mapping in place of whatever was there. Returns the pieces of other code that it replaces.
    pub fn insert(&mut self, mapping: Mapping) -> Vec<Mapping> {
        let Range { start, end } = mapping.addresses;
        let before = self.by_start.range(..end).rev().map(|(_, old)| old);
        let covered: Vec<_> = before.take_while(|old| old.addresses.end > start).cloned().collect();
        let mut replaced = Vec::new();
        for old in covered {
            self.by_start.remove_cow(&old.addresses.start);
            for addresses in [old.addresses.start..start, end..old.addresses.end] {
                if !addresses.is_empty() {
                    self.by_start.insert_cow(addresses.start, Mapping { addresses, ..old.clone() });
                }
            }
            if !old.is_same_code(&mapping) {
                let addresses = old.addresses.start.max(start)..old.addresses.end.min(end);
                replaced.push(Mapping { addresses, ..old });
            }
        }
        self.by_start.insert_cow(start, mapping);
        replaced
    }

    pub fn at(&self, RuntimeAddr(address): RuntimeAddr) -> Option<&Mapping> {
        let (_, mapping) = self.by_start.range(..=address).next_back()?;
        mapping.addresses.contains(&address).then_some(mapping)
    }

    pub fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.by_start.into_iter().map(|(_, mapping)| mapping)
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

//! The lines of `/proc/PID/maps`. procfs can't be used, as it refuses a name that is not UTF-8.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;

/// One mapping, as the kernel describes it.
pub struct Area<'a> {
    pub addresses: Range<u64>,
    /// Four letters, such as `r-xp`.
    pub access: &'a str,
    pub offset: u64,
    pub device: u64,
    pub inode: u64,
    pub name: &'a [u8],
}

impl Area<'_> {
    pub fn parse(line: &[u8]) -> Option<Area<'_>> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = field()?.split_once('-')?;
        let (access, offset) = (field()?, hex(field()?)?);
        let (major, minor) = field()?.split_once(':')?;
        Some(Area {
            addresses: hex(start)?..hex(end)?,
            access,
            offset,
            device: libc::makedev(hex(major)? as u32, hex(minor)? as u32),
            inode: field()?.parse().ok()?,
            name: fields.next().unwrap_or_default().trim_ascii_start(),
        })
    }

    /// Whether its access has these letters in a row.
    pub fn is(&self, letters: &str) -> bool {
        self.access.contains(letters)
    }
}

/// The lines up to the end of the file that has this address. The kernel makes them as they are read.
pub fn lines_up_to(tid: u32, address: u64) -> io::Result<Vec<Vec<u8>>> {
    let (mut lines, mut last_inode) = (Vec::new(), None);
    for line in BufReader::new(File::open(format!("/proc/{tid}/maps"))?).split(b'\n') {
        let line = line?;
        if address != u64::MAX
            && let Some(area) = Area::parse(&line)
        {
            if area.addresses.start <= address {
                last_inode = Some(area.inode);
            } else if last_inode != Some(area.inode) {
                break;
            }
        }
        lines.push(line);
    }
    Ok(lines)
}

pub fn parse_all(lines: &[Vec<u8>]) -> Vec<Area<'_>> {
    lines.iter().filter_map(|line| Area::parse(line)).collect()
}

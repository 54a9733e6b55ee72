//! Keeping probes off instructions that a running process does not have as their file has them.
//!
//! The kernel takes a probed instruction from the file. Some versions then run that in place of the changed one,
//! and others leave the probe out and report no error.

use anyhow::{Result, ensure};

use crate::instrument::sites::Site;
use crate::target::files::Code;
use crate::target::memory;
use crate::target::running::Running;
use crate::x86::BREAKPOINT;

/// The kernel turns the probe of any tool on this instruction into a call.
const LONG_NOP: [u8; 5] = [0x0f, 0x1f, 0x44, 0x00, 0x00];

/// Refuses probes that would miss calls, or change what the process does.
pub fn check(process: &Running, code: &Code, sites: &[Site]) -> Result<()> {
    let Some(text) = process.space.mappings().find(|text| text.code == *code) else {
        return Ok(());
    };
    for linked in sites.iter().filter_map(|site| code.address_of(site.offset)) {
        let original = code.read(linked.0..linked.0 + LONG_NOP.len() as u64);
        let now = text.runtime(linked).and_then(|place| memory::copy(process.tid, place.0, 1));
        ensure!(
            now.is_none_or(|now| original.starts_with(&now) || now == [BREAKPOINT])
                || original == LONG_NOP,
            "its code at {}+{:#x} is not as the file has it, so a uprobe there could miss calls\n  A process that \
             slept at the end of an earlier recording keeps its stubs until it wakes.",
            code.name(),
            linked.0
        );
    }
    Ok(())
}

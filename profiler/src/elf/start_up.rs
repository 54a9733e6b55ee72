//! A large function of glibc's that has returned for good before the program begins.

use std::ops::Range;

use iced_x86::Instruction;

use super::{Glibc, Image, Linking};

impl Image {
    /// The loader's `_dl_start`, which has no symbol, or a static program's `_dl_non_dynamic_init`. Both
    /// have returned by the time that glibc sets `program_invocation_name`.
    pub fn start_up_function(&self) -> Option<Range<u64>> {
        let find = || {
            let start = match self.linking {
                Linking::Static => {
                    self.find_symbols(&["_dl_non_dynamic_init"]).into_values().next()?.start
                }
                Linking::Glibc | Linking::Other => {
                    self.runtime(Glibc::DebugState)?;
                    let mut entry =
                        self.instructions(self.entry_point..u64::MAX).into_iter().take(4);
                    entry.find(Instruction::is_call_near)?.near_branch_target()
                }
            };
            Some(self.cfi().function_at(start)?.addresses)
                .filter(|function| function.start == start)
        };
        self.start_up.get_or_init(|| self.has_runtime().then(find).flatten()).clone()
    }
}

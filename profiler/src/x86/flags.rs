//! Whether the status flags hold a value that is still needed.
//!
//! The ABI gives them up at each call. But handwritten code may pass a value in them, and clang's outliner keeps
//! them across a call of the code that it has factored out.

use iced_x86::{Decoder, FlowControl, OpKind, RflagsBits};

const STATUS: u32 =
    RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::CF | RflagsBits::PF;
/// Ordinary code overwrites them within ten.
const MOST_INSTRUCTIONS: u32 = 256;

/// What becomes of the flags that an instruction begins with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Overwritten,
    /// Some may be intact when its function returns.
    Returned,
    Read,
}

struct Walk<F> {
    code_at: F,
    instructions_left: u32,
    is_read: bool,
}

impl<'a, F: Fn(u64) -> Decoder<'a>> Walk<F> {
    /// Follows every path from this address while any of these flags is intact. Returns those that may be so at
    /// a `ret`.
    fn follow(&mut self, address: u64, mut intact: u32) -> u32 {
        let mut returned = 0;
        for instruction in (self.code_at)(address) {
            let Some(left) = self.instructions_left.checked_sub(1) else {
                return returned | intact;
            };
            self.instructions_left = left;
            let (flow, target) = (instruction.flow_control(), instruction.near_branch_target());
            let is_direct = instruction.op0_kind() == OpKind::NearBranch64;
            // A system call only passes them on.
            self.is_read |= instruction.rflags_read() & intact != 0 && flow != FlowControl::Call;
            intact &= !instruction.rflags_modified();
            if intact == 0 || self.is_read {
                break;
            }
            match flow {
                FlowControl::Next => {}
                FlowControl::Return => return returned | intact,
                FlowControl::Call if is_direct => intact = self.follow(target, intact),
                FlowControl::ConditionalBranch => returned |= self.follow(target, intact),
                FlowControl::UnconditionalBranch => return returned | self.follow(target, intact),
                // Code that is reached through a pointer or the PLT has to keep to the ABI.
                _ => break,
            }
        }
        returned
    }
}

/// `code_at` decodes from an address on.
pub fn fate_of_flags<'a>(address: u64, code_at: impl Fn(u64) -> Decoder<'a>) -> Fate {
    let mut walk = Walk { code_at, instructions_left: MOST_INSTRUCTIONS, is_read: false };
    let returned = walk.follow(address, STATUS);
    if walk.is_read {
        Fate::Read
    } else if returned != 0 {
        Fate::Returned
    } else {
        Fate::Overwritten
    }
}

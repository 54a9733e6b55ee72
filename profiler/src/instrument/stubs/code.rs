//! The stubs' machine code, and what each of its instructions stands for.

use std::mem::offset_of;
use std::ops::Range;

use anyhow::{Context, Result};

use super::{Stubs, TOO_FAR, offset_of};
use crate::elf::{LONGEST_PROLOGUE, Opening, STUBS};
use crate::instrument::abi::{self, PROLOGUE_AT, STUB_BYTES, Tickets};
use crate::instrument::agent::{self, symbols};
use crate::instrument::x86::{BREAKPOINT, CALL, IDLE_PREFIX, JUMP, distance, near};
use crate::profile::{ElfAddr, RuntimeAddr};
use crate::target::space::{Mapping, Space};

const _: () = assert!(PROLOGUE_AT + LONGEST_PROLOGUE + 5 == STUB_BYTES);

/// Fills in the bytes that come before `end`.
fn fill<const N: usize>(code: &mut [u8], end: u64, bytes: [u8; N]) {
    code[end as usize - N..end as usize].copy_from_slice(&bytes);
}

impl Stubs {
    /// What the agent maps. `tickets` is where each thread has those, from its thread pointer.
    pub fn code(&self, space: &Space, tickets: i32) -> Result<Vec<u8>> {
        let ticket = |field: usize| tickets.wrapping_add(field as i32).to_le_bytes();
        let to_key = |end| distance(end, self.start + self.bytes() as u64).context(TOO_FAR);
        let mut bytes = Vec::with_capacity(self.bytes());

        bytes.extend(symbols::NEAR_MCOUNT.bytes());
        let [ticket_at, key_at, mcount_at] =
            [symbols::NEAR_TICKET_AT, symbols::NEAR_KEY_AT, symbols::NEAR_MCOUNT_AT]
                .map(|label| label.offset_in(symbols::NEAR_MCOUNT));
        let mcount = agent::base_in(space)? + symbols::MCOUNT.address;
        fill(&mut bytes, ticket_at, ticket(offset_of!(Tickets, hashed)));
        fill(&mut bytes, key_at, to_key(self.start + key_at)?);
        fill(&mut bytes, mcount_at, mcount.to_le_bytes());

        let ((base, text), pattern) = (self.original()?, symbols::STUB.bytes());
        let [function_at, ticket_at, key_at, counter_at] = [
            symbols::STUB_FUNCTION_AT,
            symbols::STUB_TICKET_AT,
            symbols::STUB_KEY_AT,
            symbols::STUB_COUNTER_AT,
        ]
        .map(|label| label.offset_in(symbols::STUB));
        for (number, call) in self.calls().iter().enumerate() {
            let Opening { prologue, resumes } = &call.callee;
            bytes.extend(pattern);
            bytes.extend(&text[(prologue.start - base) as usize..(prologue.end - base) as usize]);
            bytes.extend(near(JUMP, self.start + bytes.len() as u64, resumes.0).context(TOO_FAR)?);
            bytes.resize(offset_of(number + 1) as usize, BREAKPOINT);
            let (at, stub) =
                (self.start + offset_of(number), &mut bytes[offset_of(number) as usize..]);
            fill(stub, function_at, distance(at + function_at, prologue.start).context(TOO_FAR)?);
            fill(stub, ticket_at, ticket(offset_of!(Tickets, dense)));
            fill(stub, key_at, to_key(at + key_at)?);
            fill(stub, counter_at, (8 * number as u32).to_le_bytes());
        }
        bytes.resize(self.bytes(), BREAKPOINT);
        Ok(bytes)
    }

    /// Where the program's code is, that code as its file has it, and as it is with its calls diverted.
    pub fn diverted_text(&self) -> Result<(RuntimeAddr, Vec<u8>, Vec<u8>)> {
        let (base, original) = self.original()?;
        let (mut text, entry) = (original.clone(), symbols::STUB_ENTRY.offset_in(symbols::STUB));
        let direct = self.calls().iter().enumerate().map(|(number, call)| {
            (call.returns_to.0 - 5..call.returns_to.0, offset_of(number) + entry)
        });
        // The near mcount is at the start of the file.
        let of_mcount = self.text.code.calls().of_mcount.iter().map(|it| (it.clone(), 0));
        for (Range { start, end }, to) in direct.chain(of_mcount) {
            let call = &mut text[(start - base) as usize..(end - base) as usize];
            let (padding, call) = call.split_at_mut(call.len() - 5);
            padding.fill(IDLE_PREFIX);
            call.copy_from_slice(&near(CALL, end - 5, self.start + to).context(TOO_FAR)?);
        }
        Ok((self.runtime(ElfAddr(base)), original, text))
    }
}

/// The point in a function that an instruction of its stub stands for.
pub struct Origin<'a> {
    pub text: &'a Mapping,
    pub address: RuntimeAddr,
    pub is_counting: bool,
    /// How much more the stub has on the stack.
    pub pushed: u64,
}

impl<'a> Origin<'a> {
    /// `None` if `at`, which is in `mapping`, is in no stub.
    pub fn of(space: &'a Space, mapping: &Mapping, at: RuntimeAddr) -> Option<Self> {
        let stubs = Some(mapping).filter(|it| it.code.path == STUBS)?;
        let text = space.mappings().take_while(|&it| it != stubs).last()?;
        let offset = (at.0 - stubs.addresses.start).checked_sub(offset_of(0))? as usize;
        let (call, offset) =
            (text.code.calls().direct.get(offset / STUB_BYTES)?, offset % STUB_BYTES);
        let address =
            call.callee.prologue.start.checked_add(offset.saturating_sub(PROLOGUE_AT) as u64)?;
        Some(Origin {
            text,
            address: text.runtime(ElfAddr(address))?,
            is_counting: offset < PROLOGUE_AT,
            pushed: 8 * (abi::PUSHED >> offset & 1),
        })
    }
}

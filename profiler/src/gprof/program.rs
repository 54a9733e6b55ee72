//! The executable that a gmon file is about, and the calls in its machine code.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use iced_x86::{Decoder, DecoderOptions, Instruction};
use object::{Architecture, Object, ObjectSymbol};

use crate::elf::{Foreign, Image};
use crate::format::gmon::{Machine, Origin};
use crate::profile::ElfAddr;
use crate::sys::open_regular;

pub struct Program {
    pub image: Image,
    /// The path as it was given.
    pub name: String,
    /// Each executable segment, with its address.
    code: Vec<(u64, Vec<u8>)>,
}

impl Program {
    pub fn open(path: &Path) -> Result<Program> {
        let name = path.display().to_string();
        let open = || {
            let file = open_regular(path)?;
            let length = file.metadata()?.len();
            let image = Image::open_for_names(file, path.canonicalize()?.display().to_string())?;
            let segments = image.segments.iter().filter(|segment| segment.executable);
            let code = segments.map(|segment| {
                let Range { start, end } = segment.addresses;
                (start, image.read(start..end.min(start.saturating_add(length))))
            });
            anyhow::Ok(Program { code: code.collect(), image, name: name.clone() })
        };
        open().with_context(|| format!("cannot read the program {name}"))
    }

    /// How its gmon files have their numbers.
    pub fn machine(&self) -> Machine {
        let of = |foreign: Foreign| Machine {
            is_narrow: !foreign.is_64,
            is_big_endian: foreign.is_big_endian,
        };
        self.image.foreign.map(of).unwrap_or_default()
    }

    /// glibc rounds a caller's return address down to a multiple of this.
    pub fn caller_grain(&self) -> u64 {
        2 * self.machine().address_bytes() as u64
    }

    /// The mode in which its code runs, if that is x86 code. No other is decoded.
    pub fn x86_bits(&self) -> Option<u32> {
        match self.image.foreign.map(|foreign| foreign.architecture) {
            None | Some(Architecture::X86_64_X32) => Some(64),
            Some(Architecture::I386) => Some(32),
            Some(_) => None,
        }
    }

    /// Whether it imports such a symbol, or holds one that it has linked statically.
    pub fn links(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        let imports = |elf: &object::File| {
            elf.dynamic_symbols().any(|symbol| symbol.name().is_ok_and(&is_wanted))
        };
        self.image.with_any_elf(imports).unwrap_or(false)
            || self.image.symbols().iter().any(|symbol| is_wanted(&symbol.name))
    }

    /// The code from an address to the end of its segment.
    fn code_from(&self, address: u64) -> &[u8] {
        for (start, bytes) in &self.code {
            if let Some(offset) =
                address.checked_sub(*start).filter(|&offset| offset < bytes.len() as u64)
            {
                return &bytes[offset as usize..];
            }
        }
        &[]
    }

    pub fn is_code(&self, address: u64) -> bool {
        !self.code_from(address).is_empty()
    }

    fn code_in(&self, addresses: &Range<u64>) -> &[u8] {
        let code = self.code_from(addresses.start);
        &code[..addresses.end.saturating_sub(addresses.start).min(code.len() as u64) as usize]
    }

    pub fn instructions(&self, addresses: Range<u64>) -> impl Iterator<Item = Instruction> {
        let (code, start) = (self.code_in(&addresses), addresses.start);
        let decoder =
            self.x86_bits().map(|bits| Decoder::with_ip(bits, code, start, DecoderOptions::NONE));
        decoder.into_iter().flatten()
    }

    /// The addresses at which an instruction may begin. On other machines, that is every even one.
    pub fn instruction_starts(&self, addresses: Range<u64>) -> Vec<u64> {
        let end = addresses.start.saturating_add(self.code_in(&addresses).len() as u64);
        match self.x86_bits() {
            Some(_) => self.instructions(addresses).map(|instruction| instruction.ip()).collect(),
            None => (addresses.start..end).step_by(2).collect(),
        }
    }

    /// Where the direct call goes that would return to this address.
    fn direct_call_before(&self, address: u64) -> Option<u64> {
        self.x86_bits()?;
        let &[0xe8, a, b, c, d, ..] = self.code_from(address.checked_sub(5)?) else { return None };
        Some(address.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))
    }

    /// Whether the bytes before an address are one of the ways to call mcount.
    pub fn follows_call(&self, address: u64) -> bool {
        let before = |length| self.code_from(address.wrapping_sub(length));
        self.direct_call_before(address).is_some()
            || self.x86_bits().is_some()
                && (matches!(before(6), [0xff, 0x15 | 0x90..=0x97, ..])
                    || matches!(before(3), [0x41, 0xff, 0xd2 | 0xd3, ..]))
    }

    /// An address inside the call that an arc stands for, if that can be told. glibc's own is only
    /// near it, and may be in the function before or after.
    pub fn call_site(&self, origin: Origin, caller: ElfAddr, callee_start: u64) -> Option<ElfAddr> {
        if origin == Origin::Arcprof || !caller.0.is_multiple_of(self.caller_grain()) {
            return Some(caller);
        }
        let mut returns = caller.0..caller.0.saturating_add(self.caller_grain());
        let found = returns.find(|&at| self.direct_call_before(at) == Some(callee_start))?;
        Some(ElfAddr(found - 1))
    }
}

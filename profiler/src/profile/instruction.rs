//! Machine code as the views show it. A profile does not hold it: it is read from the binary.

use super::ElfAddr;

#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    pub address: ElfAddr,
    pub length: u64,
    /// In Intel's syntax, with the names of the functions that it refers to.
    pub text: String,
    pub flow: Flow,
    /// Where an indirect jump can go, if its table could be read.
    pub cases: Vec<ElfAddr>,
    pub source: Option<SourcePlace>,
}

impl Instruction {
    pub fn end(&self) -> ElfAddr {
        ElfAddr(self.address.0.saturating_add(self.length))
    }
}

/// Where the processor goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Next,
    /// To this address, or to the next instruction.
    Branch(ElfAddr),
    Jump(ElfAddr),
    IndirectJump,
    Call,
    /// A return or a trap.
    Stop,
}

/// The innermost source line of an instruction.
#[derive(Clone, Debug, PartialEq)]
pub struct SourcePlace {
    pub path: String,
    pub line: u32,
    /// The name of the inlined function that the line is in.
    pub inlined: Option<String>,
}

/// An entry of the binary's symbol table.
pub struct ElfSymbol {
    pub address: ElfAddr,
    pub name: String,
    pub is_local: bool,
    pub is_function: bool,
}

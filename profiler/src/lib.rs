//! Exact call counts and CPU time for unmodified programs, with or without `gcc -pg`.
//!
//! The command line is the interface. docs/architecture.md describes the modules.

mod analysis;
mod cli;
mod count;
mod daemon;
mod elf;
mod export;
mod format;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzz;
mod gprof;
mod instrument;
mod profile;
mod recording;
mod replay;
mod report;
mod sample;
mod symbolize;
mod sys;
mod target;
mod top;
mod unwind;
mod x86;

pub use cli::main;

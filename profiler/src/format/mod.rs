//! Profiles as bytes. docs/formats.md specifies both formats.

pub mod gmon;
pub mod native;
mod wire;

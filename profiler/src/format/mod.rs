//! Profiles as bytes. docs/formats.md specifies both formats.

pub mod find;
pub mod gmon;
pub mod interval;
mod limits;
pub mod native;
pub mod wire;

//! The profiled processes: starting them, following them, and what they have mapped.

pub mod asleep;
pub mod claim;
pub mod command;
pub mod files;
pub mod gmon_prefix;
pub mod job;
pub mod memory;
pub mod process;
pub mod running;
pub mod space;
pub mod trace;
mod wakeups;

//! The profiled processes: starting them, following them, and what they have mapped.

pub mod area;
pub mod asleep;
pub mod claim;
pub mod command;
pub mod command_line;
pub mod files;
pub mod gmon_prefix;
pub mod held_exec;
pub mod job;
pub mod memory;
mod moved_text;
pub mod perf_map;
pub mod process;
pub mod running;
pub mod space;
pub mod stack_watch;
pub mod stale_timer;
pub mod trace;
mod wakeups;

//! arcprof as users run it, on programs whose true profile is known. `cargo xtask test` runs these.

mod attach;
mod bad_input;
mod builds;
mod capacity;
mod classic_failures;
mod control_flow;
mod daemon;
mod doctor;
mod endings;
mod export;
mod gprof;
mod harmless;
mod lua;
mod manual;
mod modules;
mod names;
mod outputs;
mod privileges;
mod processes;
mod reports;
mod stubs;
mod support;
mod time;
mod views;

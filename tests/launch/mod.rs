//! `arcprof record -- COMMAND`.

mod builds;
mod capacity;
mod classic_failures;
mod clusters;
mod control_flow;
mod endings;
mod harmless;
mod honest;
mod lua;
mod modules;
mod names;
mod privileges;
mod processes;
mod stubs;
mod time;
mod without_threads;

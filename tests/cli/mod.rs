//! What every command shares: its messages, its output files and its manual. Also `doctor`.

mod bad_input;
mod doctor;
mod manual;
mod outputs;

//! Run by `cargo xtask fuzz`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| arcprof::fuzz::planner(bytes));

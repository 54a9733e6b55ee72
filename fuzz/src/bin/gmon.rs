//! Run by `cargo xtask fuzz`, which builds the program that the files are about.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    arcprof::fuzz::gmon(bytes, std::env::var_os("FUZZ_PROGRAM").unwrap().as_ref());
});

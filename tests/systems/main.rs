//! What only `cargo xtask matrix` can test. It runs these beside a choice of the ordinary tests.
//!
//! A virtual machine has no compiler, so these build only what one of those builds too.

mod glibc;
mod kernel;
mod read_only;
mod stock;
#[path = "../support.rs"]
#[allow(dead_code, reason = "much of it is for the other tests")]
mod support;

use support::*;

const FAMILY: [(&str, u64); 3] = [("step", 2000), ("in_child", 55), ("in_exec", 14)];

/// A folder with `solo`, and the orders that give it a `FAMILY`.
fn machine(parameter: &str) -> Folder {
    assert_booted_with(parameter);
    let folder = public_folder();
    folder.also("gcc -O2 -g -pg src/solo.c -o solo ").write("orders", "f\ne\n");
    folder
}

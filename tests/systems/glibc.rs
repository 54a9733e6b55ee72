//! With the glibc in `ARCPROF_GLIBC`.

use crate::support::*;

#[test]
fn the_portable_executable_does_everything_where_there_is_no_other_glibc() {
    needs_root();
    let libraries = std::env::var("ARCPROF_GLIBC").expect("run `cargo xtask matrix`");
    let loader = "ld-linux-x86-64.so.2";
    let inside = format!(
        "mount --bind {libraries}/{loader} /lib64/{loader} && LD_LIBRARY_PATH={libraries} arcprof doctor"
    );
    let text = folder().run(&format!("unshare --mount sh -c '{inside}'")).out;
    assert_eq!(text.matches("  ok  ").count(), 8, "{text}");
}

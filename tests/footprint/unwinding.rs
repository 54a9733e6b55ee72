//! An unwind succeeds from every instruction of ours.

use super::*;

#[test]
fn a_backtrace_reaches_main_from_every_instruction_of_ours() {
    for flags in ["", "-static", "-mfentry -static-libgcc"] {
        let folder = with_program("unwound", flags);
        assert_eq!(folder.run("./unwound").out, "0 0\n", "{flags}");
        for way in [Way::Launched, Way::Patched, Way::Sampled, Way::Attached] {
            let out = run(&folder, way, "./unwound").out;
            let (ours, failures) = out.split_once(' ').unwrap();
            assert!(
                ours.parse::<u32>().unwrap() > 500 && failures == "0",
                "{flags} {way:?}: {out}"
            );
        }
    }
}

#[test]
fn exceptions_from_a_signal_handler_pass_through_the_counter() {
    let folder = folder();
    for build in [
        "g++",
        "g++ -static",
        "g++ -static-libgcc -static-libstdc++",
        "g++ -static -Wl,--eh-frame-hdr",
    ] {
        folder.run(&format!("{build} -O2 -pg -fnon-call-exceptions src/timeouts.cpp -o timeouts"));
        for way in [Way::Launched, Way::Patched, Way::Attached, Way::Daemon] {
            assert_eq!(run(&folder, way, "./timeouts").out, "100", "{build} {way:?}");
        }
    }
}

#[test]
fn libunwind_finds_the_agent_too() {
    // It calls only dl_iterate_phdr, which the loader binds before the attach or after.
    for binding in ["1", ""] {
        // It can't get through vfork, even glibc's own, which keeps its return address in a register.
        let folder =
            with_program("unwound", "-DWITHOUT_VFORK -Dbacktrace=unw_backtrace -l:libunwind.so.8");
        for way in [Way::Launched, Way::Patched, Way::Sampled, Way::Attached] {
            let out = run(&folder, way, &format!("env LD_BIND_NOW={binding} ./unwound")).out;
            assert!(out.ends_with(" 0") && out != "0 0", "{binding} {way:?}: {out}");
        }
    }
}

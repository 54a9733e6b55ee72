//! Shared libraries and plugins.

use crate::support::*;

fn with_plugins(host_flags: &str) -> Folder {
    let folder = folder();
    build_plugins(&folder);
    folder.run(&format!("gcc -O2 {host_flags} src/plugin_host.c -o host -ldl"));
    folder
}

#[test]
fn a_library_is_counted_and_gets_a_gmon_file_of_its_own() {
    needs_root();
    let folder = folder();
    folder.run("gcc -O2 -g -pg -fPIC -shared -DLIB src/shared_lib.c -o libwork.so");
    folder.build("shared_lib", "-L. -lwork '-Wl,-rpath,$ORIGIN'");
    for engine in ENGINES {
        let report = folder.record(&format!("--engine {engine} ./shared_lib"));
        report.expect_seconds(&[("lib_heavy", 0.54), ("exe_light", 0.06)]);
        assert_eq!(report.arc("main", "lib_heavy")["calls"], 6);
        assert_eq!(report.function("lib_heavy")["module"], "libwork.so");

        assert_eq!(folder.gprof("shared_lib")["exe_callback"].calls, 6);
        let library = folder.gprof("libwork.so gmon.out.libwork.so")["lib_heavy"];
        assert_eq!(library.calls, 6);
        assert_near(library.seconds, report.seconds("lib_heavy", "self_seconds"), 0.011);
    }
}

#[test]
fn two_plugins_at_one_address_are_kept_apart() {
    needs_root();
    let folder = with_plugins("-pg");
    for engine in ENGINES {
        let report = folder
            .record(&format!("--engine {engine} ./host plain ./red.so 10 ./blue.so 30 ./red.so 5"));
        let addresses: Vec<_> = report.out.lines().collect();
        assert_eq!(addresses[0], addresses[1], "the loader did not reuse the address");
        report
            .expect_calls(&[("red", 15), ("blue", 30)])
            .expect_seconds(&[("red", 0.15), ("blue", 0.3)]);
        assert_eq!(folder.gprof("blue.so gmon.out.blue.so")["blue"].calls, 30);
    }
}

#[test]
fn plugins_are_counted_however_a_plain_host_loads_them() {
    needs_root();
    let folder = with_plugins("");
    for engine in ENGINES {
        for how in ["plain", "deep", "namespace"] {
            let report =
                folder.record(&format!("--engine {engine} ./host {how} ./red.so 2 ./blue.so 3"));
            report.expect_calls(&[("red", 2), ("blue", 3)]);
        }
    }
}

//! A program without libpthread, whose main thread has no id before glibc 2.34.

use crate::support::*;

fn with_solo(flags: &str) -> Folder {
    let folder = public_folder();
    folder.run(&format!("gcc -O2 -g -pg src/solo.c -o solo {flags}"));
    folder
}

/// The main thread has made these calls, and is known by its id.
#[track_caller]
fn expect_main_thread(report: &Report, calls: u64) {
    let main = report.rows("threads").max_by_key(|row| row["calls"].as_u64()).unwrap();
    assert_eq!((&main["tid"], &main["calls"]), (&main["pid"], &calls.into()));
}

#[test]
fn a_launched_one_is_counted_by_thread_with_no_system_call() {
    for flags in ["", "-static"] {
        let report = with_solo(flags).also("printf 'f\\ns\\n' > orders").record("./solo < orders");
        assert_eq!(report.out, "ok\n".repeat(3), "{flags}");
        expect_main_thread(report.expect_calls(&[("step", 3000), ("in_child", 55)]), 3001);
    }
}

#[test]
fn a_dynamic_one_has_stubs() {
    let report =
        folder().also("gcc -O2 -pg src/own_code.c -o own_code").record("--patch-code ./own_code");
    assert_eq!(report.expect_calls(&[("probe", 1000)]).out, "diverted\n");
}

#[test]
fn a_running_one_is_counted_by_thread_with_no_system_call() {
    for flags in ["", "-static"] {
        let folder = with_solo(flags);
        let mut solo = Puppet::start(&folder, "./solo");
        let mut record = |orders| window(&folder, "--engine inline", &mut solo, orders);
        record("f").expect_calls(&[("step", 1000), ("in_child", 55)]);
        record("r; r").expect_calls(&[("step", 2000), ("in_child", 100)]);
        expect_main_thread(record("c; s").expect_calls(&[("step", 3000)]), 3000);
    }
}

#[test]
fn a_family_is_counted_for_any_user_and_behind_a_shell() {
    needs_root();
    for (flags, user, engine) in [
        ("", AS_NOBODY, "auto"),
        ("-static", AS_NOBODY, "auto"),
        ("", "", "auto"),
        ("", "", "uprobe"),
    ] {
        let folder = with_solo(flags);
        folder.write("orders", "f\ne\n");
        let record = format!("arcprof record -F 200 --engine {engine} -o run.arcprof");
        let ran = folder.run(&format!("{user} {record} sh -c './solo < orders; true'"));
        assert_eq!(ran.out, "ok\n".repeat(3), "{flags} {user} {engine}");
        let report = folder.report("run.arcprof");
        report.expect_calls(&[("step", 2000), ("in_child", 55), ("in_exec", 14)]);
    }
}

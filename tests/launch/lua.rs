//! A real program, against glibc's own counts.

use std::collections::BTreeMap;

use crate::support::*;

/// Records Lua in each of these ways, as each of these users.
fn compare_with_glibc(recorders: &[(&str, &str)]) {
    let folder = public_folder();
    // Without clones, gprof has a row for every function. An old glibc drops the calls of a main
    // that has been moved ahead of the start-up code.
    folder.build_lua(
        "lua",
        "-pg -fno-ipa-sra -fno-ipa-cp -fno-partial-inlining -fno-reorder-blocks-and-partition \
         -fno-reorder-functions",
    );
    let counts = || -> BTreeMap<_, _> {
        // glibc drops the call of main, which comes from outside the program.
        let rows =
            folder.gprof("lua").into_iter().filter(|(name, row)| row.calls > 0 && name != "main");
        rows.map(|(name, row)| (name, row.calls)).collect()
    };
    let printed = folder.run("cp src/workload.lua . && ./lua workload.lua 2").out;
    let glibc = counts();
    assert!(glibc.len() > 300);

    for (user, engine) in recorders {
        let record = format!("{user} arcprof record --engine {engine} -o run.arcprof");
        assert_eq!(folder.run(&format!("rm gmon.out; {record} ./lua workload.lua 2")).out, printed);
        assert_eq!(counts(), glibc, "{engine}");
        let report = folder.report("run.arcprof");
        for (name, &calls) in &glibc {
            let to_itself = report.arc(name, name)["calls"].as_u64().unwrap_or(0);
            assert_eq!(report.calls(name) - to_itself, calls, "{name}, by {engine}");
        }
    }
}

#[test]
fn a_user_gets_glibcs_counts_for_lua() {
    compare_with_glibc(&[(unprivileged(), "auto")]);
}

#[test]
fn so_do_uprobes() {
    needs_root();
    compare_with_glibc(&[("", "uprobe")]);
}

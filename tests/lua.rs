//! A real program, against glibc's own counts.

use std::collections::BTreeMap;

use crate::support::*;

#[test]
fn every_count_in_lua_equals_glibcs() {
    let folder = folder();
    // Without clones, gprof has a row for every function.
    folder.build_lua(
        "lua",
        "-pg -fno-ipa-sra -fno-ipa-cp -fno-partial-inlining -fno-reorder-blocks-and-partition",
    );
    let counts = || -> BTreeMap<_, _> {
        // glibc drops the call of main, which comes from outside the program.
        let rows =
            folder.gprof("lua").into_iter().filter(|(name, row)| row.calls > 0 && name != "main");
        rows.map(|(name, row)| (name, row.calls)).collect()
    };
    let printed = folder.run("./lua src/workload.lua 2").out;
    let glibc = counts();
    assert!(glibc.len() > 300);

    for engine in ENGINES {
        let report = folder.record(&format!("--engine {engine} ./lua src/workload.lua 2"));
        assert_eq!(report.out, printed);
        assert_eq!(counts(), glibc, "{engine}");
        for (name, &calls) in &glibc {
            let to_itself = report.arc(name, name)["calls"].as_u64().unwrap_or(0);
            assert_eq!(report.calls(name) - to_itself, calls, "{name}, by {engine}");
        }
    }
}

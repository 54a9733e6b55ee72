//! `-r` and `-R`, which suggest an order for the linker.

use std::collections::HashSet;

use super::*;
use crate::support::*;

#[test]
fn functions_come_in_gprofs_order() {
    let folder = folder();
    for seed in 1..=6 {
        folder.run_graph(seed, 60, "");
        assert_same_as(&folder, "gprof", "-r graph");
    }
    assert_same_as(&folder, "gprof", "-p --function-ordering graph");
}

/// Where a program has 80 functions or more, gprof lists the most called first. It forgets the last of those.
#[test]
fn a_large_program_has_each_function_once_and_otherwise_gprofs_order() {
    let folder = folder();
    for seed in 1..=4 {
        folder.run_graph(seed, 500, "");
        let [ours, theirs] =
            [OURS, "gprof"].map(|gprof| folder.run(&format!("{gprof} -r graph")).out);
        let mut known = HashSet::new();
        let theirs = Vec::from_iter(theirs.lines().filter(|&name| known.insert(name)));
        assert_eq!(Vec::from_iter(ours.lines().filter(|name| known.contains(name))), theirs);
        assert_eq!(
            ours.lines().filter(|name| name.starts_with('f') && name != &"frame_dummy").count(),
            500
        );
    }
}

#[test]
fn object_files_come_in_gprofs_order() {
    let folder = folder();
    folder.run_graph(2, 40, "");
    // Each function gets a file of its own, and one file has only data.
    folder.run(
        "sed -i 's/^static //' graph.c && grep '^void f.*;$' graph.c > all.h &&
         grep -v '^void f.*;$' graph.c | csplit -szf part -b %02d.c - '/^void f[0-9]*[0-7](/' '{*}' &&
         echo 'int datum = 1;' > part99.c && gcc -pg -include all.h -c part*.c && gcc -pg part*.o -o parts &&
         ./parts && nm --extern-only --defined-only -v --print-file-name part*.o > map",
    );
    // Unless its memory comes zeroed, gprof 2.40 can list a file twice.
    let gprof = "MALLOC_PERTURB_=255 GLIBC_TUNABLES=glibc.malloc.tcache_count=0 gprof";
    assert_same_as(&folder, gprof, "-R map parts");
    assert_same_as(&folder, gprof, "-q --file-ordering map parts");
    let files = folder.run(&format!("{OURS} -R map parts | sort")).out;
    assert_eq!(files, folder.run("ls part*.o").out);

    folder.write("map", "part00.o:0 T f0\nnonsense\n");
    assert_says(&folder.attempt(&format!("{OURS} -R map parts")).err, "line 2 is not");
    assert_eq!(folder.attempt(&format!("{OURS} -r -R map parts")).status, 2);
}

//! By GNU gprof, both the installed one and 2.46.

use super::*;

fn gprofs() -> impl Iterator<Item = String> {
    ["gprof".into()].into_iter().chain(conda_tool("x86_64-conda-linux-gnu-gprof"))
}

#[test]
fn the_symbol_table_makes_gprof_name_clones() {
    let (folder, report) = exported("clone_names", "gmon --symbols table");
    for gprof in gprofs() {
        let rows = folder.flat_profile(&gprof, "-Stable clone_names out");
        for (name, calls) in [("fold.isra.0", 30), ("scale.constprop.0", 20), ("main", 1)] {
            assert_eq!(rows[name].calls, calls);
            assert_near(rows[name].seconds, report.seconds(name, "self_seconds"), 0.007);
        }
    }
    assert_says(&folder.run("arcprof export --format gmon -o out").err, "--symbols writes a table");
}

#[test]
fn one_thread_is_exported_with_its_call_from_outside() {
    let folder = folder();
    let report = folder.build("calls", "").record("./calls 1000 3");
    let tid = &report.rows("threads").find(|row| row["calls"] == 1001).unwrap()["tid"];
    let said = folder.run("arcprof export --format gmon -o all").err;
    assert_says(&said, "The 4 threads are added up");
    assert_says(&said, "_init stands for the callers outside calls, which made 4 calls");
    folder.run(&format!("arcprof export --format gmon --thread {tid} -o one"));
    for gprof in gprofs() {
        for (file, threads) in [("all", 3), ("one", 1)] {
            let rows = folder.flat_profile(&gprof, &format!("calls {file}"));
            assert_eq!((rows["loop"].calls, rows["leaf"].calls), (threads, 1000 * threads));
        }
    }
}

#[test]
fn a_process_or_a_library_gets_a_file_of_its_own() {
    let folder = folder();
    folder.write("lib.c", "void inner(void) {}\nvoid outer(void) { inner(); inner(); }");
    folder.write("host.c", "void outer(void);\nint main(void) { outer(); }");
    folder.run("gcc -pg -fPIC -shared lib.c -o libtwo.so && gcc -pg host.c ./libtwo.so -o host");
    folder.build("calls", "").record("sh -c './host; ./calls 7; ./host'");
    let said = folder.run("arcprof export --format gmon -o first").err;
    assert_says(&said, "lacks 15 calls to other modules");
    assert_says(&said, "--module chooses among");
    folder.run("arcprof export --format gmon --module libtwo -o library");
    folder.run("arcprof export --format gmon --process calls -o process");
    for gprof in gprofs() {
        assert_eq!(folder.flat_profile(&gprof, "host first")["main"].calls, 2);
        assert_eq!(folder.flat_profile(&gprof, "calls process")["leaf"].calls, 7);
        let rows = folder.flat_profile(&gprof, "libtwo.so library");
        assert_eq!((rows["outer"].calls, rows["inner"].calls), (2, 4));
    }
    assert_eq!(folder.run("arcprof gprof libtwo.so library").err, "");
}

#[test]
fn time_in_libc_is_said_to_be_left_out() {
    let (folder, _) = exported("libc_time", "gmon");
    assert_says(&folder.run("arcprof export --format gmon -o out").err, "s in other modules");
}

#[test]
fn glibcs_own_file_comes_through_with_its_figures() {
    let folder = folder();
    folder.run_graph(4, 40, "");
    folder.run("arcprof export --format gmon --exe graph -o out");
    let (before, after) = (folder.gprof("graph"), folder.gprof("graph out"));
    for (name, row) in before.iter().filter(|(_, row)| row.calls > 0) {
        assert_eq!(after[name].calls, row.calls);
        assert_near(after[name].seconds, row.seconds, 0.021);
    }
}

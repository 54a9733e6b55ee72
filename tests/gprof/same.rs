//! On a sound file, the text is GNU gprof's.

use super::*;
use crate::support::*;

#[test]
fn generated_call_graphs_give_gprofs_figures() {
    let folder = folder();
    let mut cycles = 0;
    for seed in 1..=12 {
        folder.run_graph(seed, 60, if seed % 2 == 0 { "" } else { "-no-pie" });
        for options in ["", "-z", "-Ef7 -Ef20", "-Ff14", "-a"] {
            assert_same_figures(&folder, &format!("{options} graph"));
        }
        cycles += folder.run("gprof -b graph").out.matches("as a whole").count();
    }
    assert!(cycles > 24, "only {cycles} cycles");
}

#[test]
fn each_option_does_what_gprofs_does() {
    let folder = folder();
    folder.run_graph(3, 40, "");
    folder.run("nm graph | grep ' [Tt] ' > symbols");
    let options = "-p|-q|-P|-Q|-B|-p -P|-P -Q|-pf7 -pf9 -pf14 -pf21|-Pf7|-Pf7 -q|-qf14|-Qf7|\
        -pgraph.c|-qgraph.c:f14|-q:f14|-Qgraph.c:41|-ef7|-f f14|-nf14|-N f7|-k main/f7|-k graph.c/f9|\
        -C|-Cf7|-Zf7|-A|-Af7|-Jf7|-A -t 3|-A -t0|-l -p|-l -C|-l -A|-l -A -x|-L|-w 40|-w200|-i|\
        -i -p|-A -C -p -q|-zp|-Ssymbols|-O magic|--inline-file-names|--flat-profile --graph=f14|\
        --no-flat|--no-time f7 --width=120 --print-path|--no-static --display-unused|--exec-counts";
    let newer = conda_tool("x86_64-conda-linux-gnu-gprof");
    for gprof in ["gprof"].into_iter().chain(newer.as_deref()) {
        for options in options.split('|') {
            assert_same_as(&folder, gprof, &format!("{options} graph"));
        }
        assert_same_as(&folder, gprof, "graph gmon.out gmon.out");
    }
}

/// Lines that never ran take up indices in gprof's text.
#[test]
fn the_call_graph_by_line_has_gprofs_arcs() {
    let folder = folder();
    folder.run_graph(5, 40, "");
    let arcs =
        |gprof| folder.run(&format!("{gprof} -b -l -q graph | sed 's/ *\\[[0-9]*\\] */ /g'")).out;
    assert_eq!(arcs(OURS), arcs("gprof"));
    assert!(arcs(OURS).contains("main (graph.c:"));
}

#[test]
fn lua_gives_gprofs_figures() {
    let folder = folder();
    folder.build_lua(
        "lua",
        "-pg -fno-ipa-sra -fno-ipa-cp -fno-partial-inlining -fno-reorder-blocks-and-partition",
    );
    assert_eq!(folder.run(&format!("./lua src/workload.lua 60 && {OURS} lua")).err, "");
    // Chance can give one function every sample, or a share such as 6.25% that may round either way.
    let (mut gmon, addresses) = (folder.gmon("gmon.out"), folder.addresses("lua"));
    gmon.clear_bins();
    let called = folder.gprof("lua").into_iter().filter(|(_, row)| row.calls > 1000);
    for ((name, _), ticks) in called.zip((1..8).cycle()) {
        gmon.set_bin(addresses[&name] + 8, ticks);
    }
    folder.write("gmon.out", gmon.0);
    for options in ["", "-z", "-a", "-A", "-FluaV_execute", "-EluaH_get"] {
        assert_same_figures(&folder, &format!("{options} lua"));
    }
}

#[test]
fn a_static_program_gives_gprofs_figures_without_mcount() {
    let folder = folder();
    folder.build("calls", "-static").run("./calls 30000000");
    let figures = |gprof| {
        let rows = folder.flat_profile(gprof, "calls").into_iter();
        Vec::from_iter(rows.map(|(name, row)| (name, row.calls, row.seconds)))
    };
    assert_eq!(figures(OURS), figures("gprof"));
    assert!(folder.report("--exe calls").number("overhead_seconds") > 0.0);
}

#[test]
fn cpp_names_are_demangled_unless_that_is_turned_off() {
    let folder = folder();
    folder.write(
        "a.cpp",
        "namespace n { int f(long) { return 0; } }\nint main() { return n::f(1); }",
    );
    folder.run("g++ -pg a.cpp && ./a.out");
    for options in ["", "--no-demangle", "--demangle=gnu-v3", "-p_ZN1n1fEl"] {
        assert_same_as(&folder, "gprof", options);
    }
    for spec in ["n::f", "n::f(long)"] {
        assert!(!folder.run(&format!("{OURS} '-P{spec}'")).out.contains("n::f"));
    }
}

#[test]
fn each_style_of_demangling_is_gprofs() {
    let folder = folder();
    let symbols =
        ["_Z4showRSo", "_D4mesh6refineFiAyaZv", "mesh__Oadd__2", "_ada_solver", "__mesh_MOD_f"];
    let define = |symbol| format!("void {symbol}(void) {{}}\n");
    let calls = symbols.map(|symbol| format!("{symbol}();")).concat();
    folder.write("a.c", format!("{}int main() {{ {calls} }}", symbols.map(define).concat()));
    folder.run("gcc -pg a.c && ./a.out");
    for style in ["auto", "gnu-v3", "dlang", "gnat", "none"] {
        assert_same_as(&folder, "gprof", &format!("--demangle={style}"));
    }
}

#[test]
fn gprof2dot_draws_the_same_picture_from_both_texts() {
    let (folder, Some(gprof2dot)) = (folder(), conda_tool("gprof2dot")) else { return };
    folder.run_graph(3, 40, "");
    let picture = |gprof| folder.run(&format!("{gprof} graph 2> warnings | {gprof2dot} -n0 -e0"));
    let (ours, theirs) = (picture(OURS), picture("gprof"));
    assert_eq!((&ours.out, &ours.err), (&theirs.out, &theirs.err));
    assert!(ours.out.matches("->").count() > 40);
}

//! Every address gets its own function's name.

use crate::support::*;

#[test]
fn compiler_clones_are_functions_of_their_own() {
    let folder = folder();
    let ran = folder.build("clone_names", "").run("arcprof record -o run.arcprof ./clone_names");
    assert_says(&ran.err, "or: arcprof gprof clone_names gmon.out");
    assert!(!ran.err.contains("compiler clones"), "{}", ran.err);
    let ran = folder.run("arcprof record -o run.arcprof --gmon gmon.out ./clone_names");
    assert_says(&ran.err, "gprof charges compiler clones such as fold.isra.0");
    let report = folder.report("run.arcprof");
    report.expect_calls(&[("fold.isra.0", 30), ("scale.constprop.0", 20)]);
    report.expect_absent(&["never_called"]);
    report.expect_seconds(&[("fold.isra.0", 0.3), ("scale.constprop.0", 0.2)]);
}

#[test]
fn cold_parts_and_inlined_code_are_named() {
    let folder = folder();
    let report = folder.build("parts", "").record("./parts");
    report.expect_seconds(&[("split.cold", 0.2), ("holder", 0.2)]);
    report.expect_absent(&["kernel"]);

    let inlines = folder.report("--inlines run.arcprof");
    inlines.expect_seconds(&[("kernel", 0.2), ("holder", 0.2)]);
    assert!(inlines.seconds("holder", "self_seconds") < 0.01);
    assert_eq!(inlines.arc("kernel", "helper")["calls"], 1);
    assert!(inlines.function("kernel")["calls"].is_null());
}

#[test]
fn plt_entries_are_named() {
    let folder = folder();
    for flags in ["", "-fcf-protection -Wl,-z,ibtplt", "-fuse-ld=lld", "-fuse-ld=mold"] {
        folder.build("in_plt", &format!("-fno-builtin -Wl,-z,norelro {flags}"));
        let report = folder.record("./in_plt");
        report.expect_seconds(&[("labs@plt", 0.2), ("main", 0.2)]);
        assert_eq!(report.function("labs@plt")["aliases"], serde_json::json!([]));
    }
}

#[test]
fn the_vdso_is_named() {
    let report = folder().build("libc_time", "-fno-builtin").record("./libc_time");
    let in_vdso = report.rows("functions").filter(|row| row["module"] == "[vdso]");
    let names: Vec<_> = in_vdso.map(|row| row["name"].as_str().unwrap()).collect();
    assert!(names.contains(&"clock_gettime"), "{names:?}");
}

#[test]
fn a_stripped_program_is_named_from_its_debug_file() {
    let folder = folder();
    let by_build_id = "id=$(readelf -n parts | sed -n 's/.*Build ID: \\(..\\)/\\1\\//p') && \
        mkdir -p debug/.build-id/$(dirname $id) && mv parts.debug debug/.build-id/$id.debug";
    let by_link = "objcopy --add-gnu-debuglink=parts.debug parts";
    for (flags, place) in
        [("", by_build_id), ("-static", by_build_id), ("-Wl,--build-id=none", by_link)]
    {
        folder
            .build("parts", flags)
            .run(&format!("objcopy --only-keep-debug parts parts.debug && strip parts && {place}"));
        folder.run("ARCPROF_DEBUG_DIRS=debug arcprof record -o run.arcprof ./parts");
        let report = folder.report("--inlines run.arcprof");
        report.expect_calls(&[("helper", 2)]).expect_seconds(&[("kernel", 0.2)]);
    }
}

#[test]
fn a_function_without_a_symbol_is_not_charged_to_its_neighbour() {
    let folder = folder();
    let table = folder.build("caller_share", "").run("nm caller_share").out;
    let address = table.lines().find_map(|line| line.strip_suffix(" T scan")).unwrap();
    folder.run("strip -N scan caller_share");
    let name = format!("caller_share+0x{}", address.trim_start_matches('0'));
    let report = folder.record("./caller_share");
    report.expect_calls(&[(&name, 100), ("bulk", 1), ("probe", 1)]).expect_seconds(&[(&name, 0.4)]);
}

#[test]
fn a_program_that_is_deleted_or_replaced_keeps_its_names() {
    let folder = folder();
    folder.build("calls", "").build("caller_share", "");
    let report =
        folder.record("sh -c 'cp calls x && ./x 5 && rm x && cp caller_share x && ./x && rm x'");
    report.expect_calls(&[("leaf", 5), ("scan", 100)]).expect_seconds(&[("scan", 0.4)]);
}

#[test]
fn a_pattern_that_finds_nothing_is_not_said_to_have_been_counted() {
    needs_root();
    let folder = folder();
    let report = folder.build("calls", "").record("--count leaf --count lief ./calls 5");
    assert_says(&folder.run("arcprof report run.arcprof").out, "that match leaf, exact");
    report.expect_calls(&[("leaf", 5)]);
    assert_says(&report.notes(), "Only calls of leaf were counted");
    assert_says(&report.notes(), "No function that can be counted matches --count lief.");
}

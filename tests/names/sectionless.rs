//! A file that has no section headers is read by its segments.

use crate::support::*;

/// Zeroes `e_shoff`, `e_shnum` and `e_shstrndx`, as `sstrip` does.
pub fn drop_section_headers(folder: &Folder, name: &str) {
    let mut bytes = std::fs::read(folder.path(name)).unwrap();
    bytes[40..48].fill(0);
    bytes[60..64].fill(0);
    folder.write(name, bytes);
}

#[test]
fn a_program_without_section_headers_has_names_stacks_and_counts() {
    let folder = folder();
    for flags in
        ["", "-no-pie -Wl,--hash-style=sysv,-z,noseparate-code", "-fuse-ld=lld", "-fuse-ld=mold"]
    {
        folder.run(&format!("gcc -O2 -rdynamic {flags} src/caller_share.c -o program"));
        drop_section_headers(&folder, "program");
        let report = folder.record("--count-in program ./program");
        report.expect_calls(&[("scan", 100), ("bulk", 1), ("probe", 1)]);
        report.expect_seconds(&[("scan", 0.4), ("main", 0.4)]);
    }
}

#[test]
fn a_pg_program_without_section_headers_is_counted_and_its_plt_is_named() {
    let folder = folder();
    for flags in ["", "-fno-pie -no-pie", "-fno-pie -no-pie -fcf-protection -Wl,-z,ibtplt"] {
        drop_section_headers(folder.build("calls", &format!("-rdynamic {flags}")), "calls");
        folder.record("./calls 700").expect_calls(&[("leaf", 700)]);
    }
    drop_section_headers(folder.build("in_plt", "-fno-builtin -Wl,-z,norelro"), "in_plt");
    folder.record("./in_plt").expect_seconds(&[("labs@plt", 0.2)]);
}

#[test]
fn code_whose_functions_cannot_be_found_is_not_said_to_have_no_calls() {
    let folder = folder();
    for flags in ["", "-fno-pie -no-pie"] {
        folder.run(&format!(
            "gcc -O2 -s -fno-asynchronous-unwind-tables {flags} src/twins.c -o program"
        ));
        let expect_doubt = || {
            let report = folder.record("--count-in program ./program");
            assert_ne!(report.json["calls_exact"], true);
            assert_says(&report.notes(), "neither symbols nor unwind tables");
        };
        expect_doubt();
        drop_section_headers(&folder, "program");
        expect_doubt();
    }
}

#[test]
fn a_library_of_data_alone_casts_no_doubt_on_the_counts() {
    let folder = folder();
    folder.write("data.c", "int table[9] = {1};");
    folder.run("gcc -shared -s data.c -o libdata.so");
    folder.run("gcc -O2 src/twins.c -Wl,--no-as-needed ./libdata.so -o program");
    folder.record("--count-in program --count-in libdata ./program").expect_calls(&[("leaf", 600)]);
}

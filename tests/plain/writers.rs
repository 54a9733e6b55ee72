//! Who patches a launched program's files, and when. A large file's patches are made by the agent where that may.

use nix::sys::signal::SIGSTOP;

use super::*;

/// `large.c` has thousands of calls. As a program, it prints the access of each of its mappings.
fn with_large_source() -> Folder {
    let folder = public_folder();
    let each = |text: &dyn Fn(u32) -> String| String::from_iter((0..3000).map(text));
    let functions = each(&|n| format!("void f{n}(void) {{ total += {n}; step(); }}\n"));
    let calls = each(&|n| format!("f{n}(); "));
    folder.write(
        "large.c",
        format!(
            r#"#include <stdio.h>
            #include <string.h>
            volatile long total;
            void step(void) {{ total++; }}
            {functions}
            __asm__(".text; .skip 8 << 20, 0xcc");
            int main(void) {{
              {calls}
              char line[999];
              FILE *maps = fopen("/proc/self/maps", "r");
              while (fgets(line, sizeof line, maps))
                if (strstr(line, "/large")) printf("%.5s", strchr(line, ' '));
              printf(" %ld\n", total);
            }}"#
        ),
    );
    folder
}

/// With the plugins `red.so` and `blue.so`, whose entries call the function of that name.
fn with_host(folder: Folder) -> Folder {
    folder.run("gcc -O2 -pthread src/unseen_plugin.c -o host -ldl");
    for name in ["red", "blue"] {
        folder.run(&format!("gcc -fPIC -shared -DUNITS=0 -DWORK={name} src/plugin.c -o {name}.so"));
    }
    folder
}

#[test]
fn a_large_program_is_counted_whoever_writes_its_patches() {
    let folder = with_large_source();
    folder.run("gcc large.c -o large && gcc -O2 src/sandbox.c -o sandbox");
    let alone = folder.run("./large").out;
    for options in ["--count-in large", "--count-in large --instructions"] {
        let record = format!("env ARCPROF_LOG=debug arcprof record -q -o run.arcprof {options} --");
        for (command, is_refused) in [
            (record.clone(), false),
            (format!("./sandbox rwx {record}"), true),
            // Writable code counts as data.
            (format!("{record} prlimit --data=6000000"), true),
        ] {
            let ran = folder.run(&format!("{command} ./large"));
            assert_eq!(ran.out, alone, "{command}");
            assert_eq!(ran.err.contains("its agent may not patch it"), is_refused, "{command}");
            folder.report("run.arcprof").expect_calls(&[("step", 3000), ("f0", 1), ("f2999", 1)]);
        }
    }
}

#[test]
fn a_child_that_is_forked_while_a_plugin_is_patched_has_no_writable_code() {
    let folder = with_host(with_large_source());
    folder.run("gcc -fPIC -shared large.c -o large.so");
    assert_eq!(folder.record("--count-in large.so ./host forks ./large.so").out, "0\n");
}

#[test]
fn a_plugin_that_was_loaded_while_the_recorder_was_stopped_is_never_patched() {
    let folder = with_host(public_folder());
    for options in ["", "--instructions"] {
        let record = format!("arcprof record -q -o run.arcprof --count-in '*.so' {options}");
        let mut talk = Talk::start(&folder, &format!("{record} ./host loads ./red.so ./blue.so"));
        talk.hear();
        talk.signal(SIGSTOP);
        talk.ask("");
        resume(&talk);
        assert_eq!(talk.ask(""), "whole", "{options}");
        assert_eq!(talk.finish(), Some(0));
        let report = folder.report("run.arcprof");
        assert_eq!((report.calls("blue"), &report.json["calls_exact"]), (5, &false.into()));
    }
}

#[test]
fn a_file_that_the_program_has_mapped_itself_is_never_patched() {
    let report =
        with_host(public_folder()).record("--count-in '*.so' ./host maps ./red.so ./blue.so");
    assert_eq!((&*report.out, report.calls("blue")), ("whole\n", 5));
    assert_says(&report.notes(), "may have been running before arcprof heard of it");
}

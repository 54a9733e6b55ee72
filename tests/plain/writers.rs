//! A large file's patches are made by the agent where that may, and otherwise by the recorder.

use super::*;

/// A program with thousands of patches. It prints the access of each of its mappings.
fn with_large_program() -> Folder {
    let folder = public_folder();
    let each = |text: &dyn Fn(u32) -> String| String::from_iter((0..3000).map(text));
    let functions = each(&|n| format!("void f{n}(void) {{ total += {n}; step(); }}\n"));
    let calls = each(&|n| format!("f{n}(); "));
    folder.write(
        "large.c",
        format!(
            "#include <stdio.h>
            #include <string.h>
            volatile long total;
            void step(void) {{ total++; }}
            {functions}
            __asm__(\".text; .skip 8 << 20, 0xcc\");
            int main(void) {{
              {calls}
              char line[999];
              FILE *maps = fopen(\"/proc/self/maps\", \"r\");
              while (fgets(line, sizeof line, maps))
                if (strstr(line, \"/large\")) printf(\"%.5s\", strchr(line, ' '));
              printf(\" %ld\\n\", total);
            }}"
        ),
    );
    folder.run("gcc large.c -o large && gcc -O2 src/sandbox.c -o sandbox");
    folder
}

#[test]
fn a_large_program_is_counted_whoever_writes_its_patches() {
    let folder = with_large_program();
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

//! Plans that are kept between runs, and programs with very many plugins or threads.

use super::*;

const PLANS: &str = "bin/cache/arcprof/plans";

/// Records a program whose calls of glibc are known, and returns whether glibc's plan had to be made.
#[track_caller]
fn makes_a_plan(folder: &Folder) -> bool {
    let ran =
        folder.run("ARCPROF_LOG=debug arcprof record --count-in libc.so.6 -o run.arcprof ./sorts");
    folder.report("run.arcprof").expect_calls(&[("qsort", 7)]);
    ran.err.lines().any(|line| line.contains("making the plan") && line.contains("libc.so.6"))
}

fn with_sorts() -> Folder {
    let folder = public_folder();
    folder.write(
        "sorts.c",
        "#include <stdlib.h>\nint main(void) { for (int i = 0; i < 7; i++) qsort(&i, 1, 4, 0); }",
    );
    folder.run("gcc -w sorts.c -o sorts");
    folder
}

#[test]
fn a_plan_is_made_once_and_again_if_the_cache_is_damaged() {
    let folder = with_sorts();
    assert!(makes_a_plan(&folder) && !makes_a_plan(&folder));
    for damage in ["truncate -s 100000", "truncate -s 0", "sed -i 's/\\xcc\\xcc/\\xc3\\xc3/'"] {
        folder.run(&format!("LC_ALL=C {damage} {PLANS}/*"));
        assert!(makes_a_plan(&folder) && !makes_a_plan(&folder), "{damage}");
    }
    folder.run(&format!("rm -r {PLANS} && touch {PLANS}"));
    assert!(makes_a_plan(&folder));
}

#[test]
fn no_plan_is_used_that_another_user_could_have_written() {
    needs_root();
    let folder = with_sorts();
    for change in ["chown 65534 {}/*", "chmod g+w {}/*", "chown 65534 {}", "chmod o+w {}"] {
        assert!(makes_a_plan(folder.also("rm -rf bin/cache")));
        assert!(makes_a_plan(folder.also(&change.replace("{}", PLANS))), "{change}");
    }
    // As under sudo, with another user's home.
    assert!(makes_a_plan(folder.also("rm -r bin/cache/* && chown 65534 bin/cache")));
    assert_eq!(folder.run("ls bin/cache").out, "");
}

#[test]
fn a_file_that_keeps_its_inode_its_size_its_time_and_its_build_id_gets_a_new_plan() {
    let folder = folder();
    let functions = String::from_iter((0..3000).map(|number| {
        format!("__attribute__((noipa)) int f{number}(int x) {{ return x * {number} + 1; }}\n")
    }));
    for (name, callee) in [("first", "f100"), ("second", "f200")] {
        folder.write("many.c", format!("{functions}int main(void) {{ return !{callee}(0); }}"));
        folder.run(&format!("gcc many.c -Wl,--build-id=0x0123456789abcdef -o {name}"));
    }
    folder.run("cp first many");
    wait_until(|| {
        folder.record("--count-in many ./many").expect_calls(&[("f100", 1)]);
        folder.run(&format!("find {PLANS} -size +100k 2>/dev/null; true")).out.contains("plans/")
    });
    folder.run("touch -r many first && cat second > many && touch -r first many && sleep 2");
    folder.record("--count-in many ./many").expect_calls(&[("f200", 1)]).expect_absent(&["f100"]);
}

#[test]
fn each_of_hundreds_of_plugins_is_counted_also_after_others_were_unloaded() {
    let folder = folder();
    folder.write("plugin.c", "int enter(int x) { return x * 3 + 1; }");
    folder.write(
        "host.c",
        r#"#include <dlfcn.h>
#include <stdio.h>
int main(void) {
  for (int i = 0; i < 400; i++) {
    char path[20];
    sprintf(path, "./p%d.so", i);
    void *plugin = dlopen(path, RTLD_NOW);
    for (int call = 0; call <= i; call++) ((int (*)(int))dlsym(plugin, "enter"))(i);
    if (i % 7 == 0) dlclose(plugin);
  }
}"#,
    );
    for (flags, options) in
        [("", "--count-all"), ("-pg", ""), ("-pg", "--patch-code --sampler timer")]
    {
        folder.run(&format!(
            "gcc host.c -o host -ldl && gcc -O2 {flags} -shared -fPIC plugin.c -o p.so && \
             for i in $(seq 0 399); do cp p.so p$i.so; echo $i >> p$i.so; done"
        ));
        let report = folder.record(&format!("--no-gmon {options} ./host"));
        let entries = report.rows("functions").filter(|row| row["name"] == "enter");
        let calls: u64 = entries.filter_map(|row| row["calls"].as_u64()).sum();
        assert_eq!(
            (calls, &report.json["calls_exact"]),
            (400 * 401 / 2, &true.into()),
            "{options}"
        );
    }
}

#[test]
fn past_a_million_arcs_the_counts_of_new_processes_are_added_up_and_none_is_lost() {
    let folder = folder();
    folder.write(
        "a.c",
        "#include <stdio.h>\n#include <unistd.h>\n#include \"src/known.h\"
         KEEP void leaf(void) { __asm__ volatile(\".rept 5; inc %%eax; .endr\" ::: \"eax\"); }
         KEEP void all(void) { __asm__ volatile(\".rept 100000; call leaf; .endr\" ::: \"eax\"); }
         int main(void) { all(); printf(\"%d\\n\", getpid()); }",
    );
    folder.run("gcc -O2 -fcf-protection=none -mno-red-zone a.c -o a");
    let script = "for i in $(seq 14); do ./a; done";
    let report = folder.record(&format!("--no-gmon --instructions --count-in a sh -c '{script}'"));
    report.expect_calls(&[("leaf", 1_400_000), ("main", 14)]);
    assert_eq!(report.function("leaf")["self_instructions"], 6 * 1_400_000);
    assert_says(&report.notes(), "listed under the first process");
    let pids = Vec::from_iter(report.out.lines());
    let of = |pid: &str| folder.report(&format!("--process {pid} run.arcprof"));
    assert_eq!(of(pids[0]).calls("leaf"), 100_000);
    assert!(of(pids[13]).json["calls"].is_null());
}

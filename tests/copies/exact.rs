//! Counts that are known by construction.

use super::*;

#[test]
fn instructions_are_exact_in_threads_and_children_however_the_program_is_built() {
    let folder = public_folder();
    for (flags, options) in [
        ("", ""),
        ("-fno-pie -no-pie", "--count-in turns --sampler timer"),
        ("-pg", "--count-in turns"),
        ("-static", ""),
    ] {
        folder.run(&format!("rm -f run.arcprof; gcc -O2 -pthread {flags} src/turns.c -o turns"));
        let record = format!("arcprof record -o run.arcprof --no-gmon --instructions {options}");
        folder.run(&format!("{} {record} -- sh -c './turns 40000 8 fork'", unprivileged()));
        let report = folder.report("run.arcprof");
        assert_eq!(report.instructions("walk"), 9 * walk(40_000) + walk(400), "{flags}");
        report.expect_calls(&[("walk", 10), ("measured", 9)]);
    }
}

#[test]
fn instructions_stop_where_a_program_is_killed_or_faults() {
    let folder = with_plain("turns", "");
    let record = |ending: &str, status| {
        let options = "-o run.arcprof --instructions --count-in turns";
        let ran =
            folder.attempt(&format!("ulimit -c 0; arcprof record {options} ./turns 8 1 {ending}"));
        assert_eq!(ran.status, status, "{}", ran.err);
        folder.report("run.arcprof")
    };
    assert_eq!(record("kill", 137).instructions("walk"), walk(8) + walk(400));
    let crashed = record("crash", 139);
    assert_eq!(
        [crashed.instructions("crash"), crashed.instructions("walk")],
        [2, walk(8) + walk(400)]
    );
    crashed.expect_calls(&[("crash", 1), ("walk", 2)]);
    // With no stack left, no handler can see the fault.
    let overflowed = record("overflow", 139);
    assert_eq!(overflowed.json["instructions_exact"], false);
    assert_says(&overflowed.notes(), "a fault ended the program");
}

#[test]
fn a_handler_that_leaves_at_any_instruction_of_a_copy_leaves_the_counts_exact() {
    let folder = with_plain("every_step", "");
    for (options, stride) in [("", 1), ("--region compare", 53)] {
        let report = folder.record(&format!(
            "--instructions --count-in every_step {options} ./every_step {stride}"
        ));
        let printed =
            Vec::from_iter(report.out.split_whitespace().map(|word| word.parse().unwrap()));
        let [tally, entered, 11, 0_u64] = printed[..] else { panic!("{}", report.out) };
        let (mut tallied, mut entries) = (0, 0);
        for function in ["subject", "compare", "leaf"] {
            let shown =
                folder.run(&format!("arcprof annotate --asm --format json {function} run.arcprof"));
            let json: serde_json::Value = serde_json::from_str(&shown.out).unwrap();
            for row in json["functions"][0]["assembly"].as_array().unwrap() {
                let text = row["text"].as_str().unwrap();
                let times = row["executions"].as_u64().unwrap();
                tallied += if text.starts_with("inc") { times } else { 0 };
                entries += if function == "leaf" && text.starts_with("add") { times } else { 0 };
            }
        }
        assert_eq!([tallied, entries], [tally, entered], "{options}");
        assert!(report.calls("leaf") >= entered);
    }
}

#[test]
fn plugins_at_one_address_keep_their_own_instructions() {
    let folder = with_plain("plugin_host", "-ldl");
    for (name, turns) in [("short", 10), ("long", 1000)] {
        let code = format!("mov ${turns}, %ecx; 1: dec %ecx; jnz 1b; ret");
        folder.write(
            "work.s",
            format!(
                ".globl entry; .type {name}, @function; .type entry, @function
            entry: .cfi_startproc; jmp {name}; .cfi_endproc; .size entry, . - entry; .p2align 4
            {name}: .cfi_startproc; {code}; .cfi_endproc; .size {name}, . - {name}
            .section .note.GNU-stack, \"\", @progbits\n"
            ),
        );
        folder.run(&format!("gcc -shared work.s -o {name}.so"));
    }
    let report =
        folder.record("--instructions ./plugin_host plain ./short.so 3 ./long.so 5 ./short.so 4");
    assert_eq!([report.instructions("short"), report.instructions("long")], [7 * 22, 5 * 2002]);
    report.expect_calls(&[("short", 7), ("long", 5), ("entry", 12)]);
}

#[test]
fn a_function_that_can_have_no_copy_has_no_count_and_its_time_is_said_to_be_uncounted() {
    let folder = folder();
    folder.write(
        "data.c",
        r#"__asm__(".type spin, @function; spin: .cfi_startproc; mov 2f(%rip), %ecx; 1: dec %ecx; jnz 1b\n"
          "ret; 2: .long 400000000; .cfi_endproc; .size spin, . - spin");
        void spin(void);
        int main(void) { spin(); return 0; }"#,
    );
    let report =
        folder.also("gcc -O2 data.c -o data").record("--instructions --count-in data ./data");
    assert!(
        report.instructions("main") > 0 && report.function("spin")["self_instructions"].is_null()
    );
    let uncounted = report.json["measures"][0]["uncounted_seconds"].as_f64().unwrap();
    assert!(uncounted >= 0.99 * report.seconds("spin", "self_user_seconds") && uncounted > 0.0);
}

#[test]
fn a_program_begins_at_the_same_addresses_whatever_its_environment() {
    let folder = folder();
    folder.write(
        "places.c",
        r#"#include <stdio.h>
        #include <stdlib.h>
        int main(int count, char **) { printf("%p %p %p %p\n", &count, main, malloc(1), stdout); }"#,
    );
    folder.run("gcc -std=c2x places.c -o places");
    let places = |variables: &str, option: &str| {
        let options = "-o run.arcprof --instructions --count-in places";
        folder.run(&format!("env {variables} arcprof record {options} {option} ./places")).out
    };
    let first = places("", "");
    if folder.report("run.arcprof").notes().contains("random addresses") {
        assert_ne!(folder.attempt("setarch -R true").status, 0);
        return;
    }
    for variables in ["A=1", "A=1 B=22", "A=$(seq -s. 999)"] {
        assert_eq!(places(variables, ""), first, "{variables}");
    }
    assert_ne!(places("", "--random-addresses"), first);
}

#[test]
fn what_glibc_loads_by_itself_is_counted_too() {
    let folder = folder();
    folder.write(
        "loads.c",
        r#"#include <iconv.h>
        #include <pthread.h>
        int main(void) { iconv_open("UTF-16", "UTF-8"); pthread_exit(0); }"#,
    );
    let report = folder.also("gcc -pthread loads.c -o loads").record("--instructions ./loads");
    assert!(report.instructions("_Unwind_ForcedUnwind") > 0);
}

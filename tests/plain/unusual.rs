//! Code that compilers and runtimes seldom make, and that a patch could harm or miscount.

use super::*;

#[test]
fn a_function_that_the_program_copies_is_left_as_it_is() {
    let folder = folder();
    for build in ["gcc -O2", "gcc -O2 -fno-pie -no-pie", "clang-19 -O2"] {
        folder.run(&format!("{build} src/templates.c -o templates"));
        let report = folder.record("--count-all --latency measured ./templates");
        assert_eq!(report.expect_calls(&[("run", 4)]).out, "10 20 30 40\n", "{build}");
    }
    assert_says(&folder.attempt("arcprof doctor ./templates").out, "may copy its code");
}

#[test]
fn registers_and_flags_that_are_live_across_a_call_keep_their_values() {
    let folder = folder();
    folder.run("gcc -DLIBRARY -shared -Wl,-z,now src/conventions.c -o libr11.so");
    folder.run("gcc -O2 src/conventions.c ./libr11.so -o conventions");
    for options in ["", "--latency is_even --latency outlined --latency forwards"] {
        let report = folder.record(&format!("--count-all {options} ./conventions"));
        assert_eq!(report.out, "500 500 7000\n", "{options}");
        report.expect_calls(&[("in_flags", 1000), ("by_r11", 1000), ("takes_r11", 1000)]);
    }
}

#[test]
fn no_call_is_counted_twice_whatever_the_form_of_the_call_of_mcount() {
    let folder = folder();
    for build in [
        "clang-19 -fuse-ld=mold",
        "clang-19 -mcmodel=large",
        "clang-19 -fuse-ld=lld -Wl,-z,retpolineplt",
        "gcc -mcmodel=large -fcf-protection=full",
    ] {
        folder.run(&format!("{build} -O2 -pg -pthread src/calls.c -o calls"));
        for options in ["--count-in calls", "--latency leaf"] {
            let report = folder.record(&format!("{options} ./calls 1000"));
            assert_eq!(report.calls("leaf"), 1000, "{build} {options}");
        }
    }
}

#[test]
fn an_abandoned_call_is_not_timed_to_the_return_of_another() {
    needs_root();
    let folder = with_plain("abandoned", "");
    for engine in ENGINES {
        let report = folder.record(&format!("--engine {engine} --latency timed ./abandoned"));
        let timed = &report.expect_calls(&[("timed", 1)]).function("timed")["latency"]["calls"];
        assert_eq!(timed, 0, "{engine}");
    }
}

#[test]
fn an_ifunc_is_counted_and_timed_under_its_own_name() {
    needs_root();
    let folder = folder();
    folder.write(
        "chosen.c",
        "#include <string.h>
        volatile long sink;
        __attribute__((target_clones(\"avx2\", \"default\"))) long triple(long x) { return 3 * x; }
        int main(int, char **words) {
          for (int i = 0; i < 500; i++) sink += strspn(words[0], \"./\") + triple(i); }",
    );
    for flags in ["", "-fno-pie -no-pie"] {
        folder.run(&format!("gcc -std=c2x -O2 -fno-builtin {flags} chosen.c"));
        for option in ["--count", "--latency"] {
            let report = folder.record(&format!("{option} strspn {option} triple ./a.out"));
            report.expect_calls(&[("strspn", 500)]);
            let clones =
                report.rows("functions").filter(|row| row["name"].to_string().contains("triple"));
            assert_eq!(clones.filter_map(|row| row["calls"].as_u64()).sum::<u64>(), 500);
        }
    }
}

#[test]
fn every_option_finds_a_function_by_the_same_names() {
    needs_root();
    let folder = folder();
    folder.write(
        "names.cpp",
        "#include <string>
        #include \"src/known.h\"
        volatile int sink;
        namespace { KEEP void work(int by) { sink += by; } }
        struct F { KEEP void operator()() const { sink++; } };
        static __attribute__((noinline)) void fold(int by, int unused) { sink += by; }
        extern \"C\" KEEP void first() { sink += 2; }
        extern \"C\" void second() __attribute__((alias(\"first\")));
        template <class T> KEEP std::string mine(T) { return {}; }
        int main() { for (int i = 0; i < 9; i++) work(i), F()(), fold(i, i), second(), mine(i); }",
    );
    folder.run("g++ -O2 names.cpp -o names");
    for pattern in ["(anonymous namespace)::work", "F::operator()", "fold", "second", "mine"] {
        for option in ["--count", "--latency"] {
            let report = folder.record(&format!("{option} '{pattern}' ./names"));
            assert_eq!(report.json["calls"], 9, "{option} {pattern}");
        }
        if pattern != "second" {
            let listed = folder.report(&format!("--function '{pattern}' run.arcprof"));
            assert!(listed.rows("functions").any(|row| row["calls"] == 9), "{pattern}");
        }
    }
    let listed = folder.attempt("arcprof report --module names --function 'std::*' run.arcprof");
    assert_eq!(listed.status, 1, "{}", listed.out);
}

/// The host calls `is_9` of `many.c` 30 times.
fn build_host_and_plugin(folder: &Folder) {
    folder.write(
        "host.c",
        "#include <dlfcn.h>
        int main(void) {
          int (*is_9)(int) = dlsym(dlopen(\"./many.so\", RTLD_NOW), \"is_9\");
          for (int i = 0; i < 30; i++) is_9(i); }",
    );
    folder.run("gcc -O2 -shared -fPIC many.c -o many.so && gcc -O2 host.c -o host");
}

#[test]
fn a_plugin_with_more_call_sites_than_counters_is_counted_and_timed() {
    let folder = folder();
    folder.write(
        "many.c",
        r#"__attribute__((visibility("protected"))) int is_9(int x) { return x * 1000 > 9; }
        void unused(void) { __asm__(".rept 300000; call is_9; .endr"); }"#,
    );
    build_host_and_plugin(&folder);
    let report = folder.record("--count-all --latency is_9 ./host");
    assert_eq!(report.expect_calls(&[("is_9", 30)]).function("is_9")["latency"]["calls"], 30);
}

#[test]
fn a_plugin_with_too_many_timed_functions_takes_no_count_away() {
    let folder = folder();
    let functions =
        (0..70).map(|number| format!("int is_{number}(int x) {{ return x > {number}; }}\n"));
    folder.write("many.c", String::from_iter(functions));
    build_host_and_plugin(&folder);
    let ran = folder.attempt("arcprof record -o run.arcprof --count-all --latency 'is_*' ./host");
    assert_says(&ran.err, "--latency matches 70 functions");
    folder.report("run.arcprof").expect_calls(&[("is_9", 30), ("main", 1)]);
}

#[test]
fn a_program_without_pg_that_only_links_monstartup_is_counted() {
    let folder = with_plain("calls", "-Wl,-u,monstartup,-u,_mcleanup");
    let report = folder.record("--count-all ./calls 50");
    assert!(!report.expect_calls(&[("leaf", 50)]).notes().contains("monstartup"));
}

#[test]
fn the_check_of_calls_names_what_only_one_side_could_count() {
    let folder = folder();
    // `pushf` reads the flags, so that build of `rare` can't be counted.
    folder.write(
        "rare.c",
        "#include \"src/known.h\"
        KEEP void rare(void) { __asm__ volatile(CODE); }
        KEEP void common(void) { __asm__ volatile(\"xor %%eax, %%eax; nop; nop\" ::: \"eax\"); }
        int main(int count, char **words) { rare(); for (int i = 0; i < count; i++) common(); }",
    );
    for (name, code, words) in [("old", "pushf; popf", ""), ("new", "", ""), ("more", "", "x")] {
        folder.run(&format!("gcc -O2 '-DCODE=\"{code}\"' rare.c -o rare"));
        folder.run(&format!("arcprof record -o {name} --count-in rare ./rare {words}"));
    }
    for (sides, status) in [("old new", 0), ("new old", 0), ("old more", 3)] {
        let ran = folder.attempt(&format!("arcprof diff --fail-on-calls 5 {sides}"));
        assert_eq!(ran.status, status, "{sides}: {}", ran.err);
        assert_says(&ran.err, "1 function, which the check leaves out: rare");
    }
}

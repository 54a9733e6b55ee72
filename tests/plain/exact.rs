//! A function is counted on every way in, or not at all.

use super::*;

#[test]
fn every_kind_of_build_is_exact_without_pg() {
    let folder = folder();
    for compiler in ["gcc", "clang-19"] {
        for flags in [
            "-O0",
            "-O2",
            "-Os",
            "-O2 -fno-pie -no-pie",
            "-O2 -static",
            "-O2 -static-pie",
            "-O2 -fcf-protection=full -fno-plt",
            "-O2 -fpatchable-function-entry=5",
            "-O2 -fno-asynchronous-unwind-tables",
            "-O2 -Wl,-z,noseparate-code",
            "-O2 -DBY_POINTER",
        ] {
            folder.run(&format!("{compiler} {flags} -pthread src/calls.c -o calls"));
            let report = folder.record("--count-in calls ./calls 2000 4");
            report.expect_calls(&[("main", 1), ("loop", 4), ("leaf", 8000)]);
            assert_eq!(report.arc("loop", "leaf")["calls"], 8000, "{compiler} {flags}");
        }
    }
    assert_eq!(folder.gprof("calls")["leaf"].calls, 8000);
}

#[test]
fn cpp_fortran_rust_and_stripped_programs_are_counted() {
    let folder = folder();
    folder.run("g++ -O2 -std=c++20 src/shapes.cpp -o shapes");
    let report = folder.record("--count-all ./shapes");
    assert_eq!(report.expect_calls(&[("geometry::Grid<int>::check(int)", 100)]).out, "50\n");

    folder.run("gfortran -O2 -fno-inline -fno-ipa-cp -fno-ipa-sra src/mesh.f90 -o mesh");
    folder.record("--count-all ./mesh").expect_calls(&[("mesh::refine", 250)]);

    let rust = "#[inline(never)] fn step(n: u32) { assert!(std::hint::black_box(n) % 10 != 0) }
        fn main() { std::panic::set_hook(Box::new(|_| {}));
            let caught = (0..50).filter(|&n| std::panic::catch_unwind(|| step(n)).is_err());
            println!(\"{}\", caught.count()) }";
    folder.write("rust.rs", rust);
    let report = folder
        .also(&format!("\"$(dirname {})/rustc\" -O rust.rs", env!("CARGO")))
        .record("--count-all ./rust");
    assert_eq!(report.expect_calls(&[("rust::step", 50)]).out, "5\n");

    let report =
        folder.also("gcc -O2 -s -pthread src/calls.c -o bare").record("--count-in bare ./bare 777");
    assert_eq!(report.rows("functions").filter(|row| row["calls"] == 777).count(), 1);
}

#[test]
fn a_family_without_pg_is_counted_in_all_its_files() {
    for flags in ["", "-static"] {
        let folder = with_plain("forks", flags);
        for how in ["fork", "raw", "vfork", "thread"] {
            let report = folder.record(&format!("--count-all sh -c './forks {how}; true'"));
            report.expect_calls(&[("step", 5_000_000)]);
            let parts = folder.report("--split process --function step run.arcprof");
            let steps = parts.rows("parts").flat_map(|part| part["functions"].as_array().unwrap());
            let mut steps = Vec::from_iter(
                steps.filter_map(|row| row["calls"].as_u64()).filter(|&calls| calls > 0),
            );
            steps.sort();
            assert_eq!(steps, [2_000_000, 3_000_000], "{how} {flags}");
        }
    }
}

#[test]
fn threads_and_signal_handlers_lose_no_call_without_pg() {
    let report =
        with_plain("threads_and_signals", "").record("--count-all ./threads_and_signals 2000000");
    let ticks: u64 = report.out.trim().parse().unwrap();
    report.expect_calls(&[("step", 16_000_000 + ticks)]);
    assert_eq!(report.arc("worker", "step")["calls"], 16_000_000);
}

#[test]
fn a_process_that_is_made_by_a_system_call_of_the_programs_own_has_its_own_counts() {
    let folder = folder();
    folder.write(
        "own.c",
        "#include \"src/known.h\"
        #include <sys/wait.h>
        KEEP void step(void) { BARRIER(); }
        KEEP long ask(long number) {
          __asm__ volatile(\"syscall\" : \"+a\"(number) :: \"rcx\", \"r11\", \"memory\");
          return number; }
        int main(void) {
          long second, first = ask(57);
          __asm__ volatile(\"syscall\" : \"=a\"(second) : \"a\"(57) : \"rcx\", \"r11\", \"memory\");
          for (int i = 0; i < 20000000; i++) step();
          while (wait(0) > 0); }",
    );
    for flags in ["-O0", "-O2", "-O2 -pg"] {
        let report = folder.also(&format!("gcc {flags} own.c")).record("--count-in a.out ./a.out");
        report.expect_calls(&[("step", 80_000_000)]);
        assert!(
            folder
                .report("--split process run.arcprof")
                .calls_by_part()
                .iter()
                .all(|calls| calls / 1000 == 20_000)
        );
    }
}

#[test]
fn plugins_without_pg_are_counted_and_leave_no_stubs_behind() {
    let folder = with_plain("puppet", "-DPLAIN");
    for name in ["red", "blue"] {
        folder.run(&format!(
            "gcc -O2 -fPIC -shared -DUNITS=0 -DWORK={name} src/plugin.c -o {name}.so"
        ));
    }
    for options in ["--count-all", "--count-in red --count-in blue"] {
        folder.write("orders", "idle 2\nflip 150\nrun grep -c stubs /proc/$PPID/maps >&2\n");
        let ran =
            folder.run(&format!("arcprof record -q -o run.arcprof {options} ./puppet < orders"));
        assert!(ran.err.trim().parse::<u32>().unwrap() <= 4, "{}", ran.err);
        folder.report("run.arcprof").expect_calls(&[("red", 150), ("blue", 300), ("entry", 450)]);
    }
}

#[test]
fn the_callers_of_malloc_are_known_also_beside_a_pg_program_and_without_root() {
    let (folder, user) = (public_folder(), unprivileged());
    folder.write(
        "list.c",
        "#include \"src/known.h\"
        #include <stdlib.h>
        KEEP void build(void) { for (int i = 0; i < 1000; i++) { void *volatile it = malloc(40); free(it); } }
        int main(void) { build(); }",
    );
    for flags in ["", "-pg"] {
        folder.run(&format!("gcc -O2 {flags} list.c && {user} arcprof record --no-gmon -o run.arcprof --count-in libc ./a.out"));
        let report = folder.report("run.arcprof");
        assert_eq!(
            (&report.arc("build", "malloc")["calls"], &report.json["calls_exact"]),
            (&1000.into(), &true.into())
        );
        assert_eq!(report.calls_if_counted("build"), (flags == "-pg").then_some(1));
    }
}

#[test]
fn a_function_is_not_taken_for_a_template_because_of_its_neighbour() {
    let folder = folder();
    // lld puts `_init` straight after the last function.
    folder.run("clang-19 -O2 -pthread -fuse-ld=lld src/calls.c -o calls");
    folder.record("--count-in calls ./calls 9").expect_calls(&[("main", 1)]);
    folder.write(
        "place.c",
        "__attribute__((noipa)) int before(int value) { return value * 1000 + 7; }
        __attribute__((noipa)) long place(void) { return (char *)place - (char *)before; }
        int main(void) { return !before(1) || !place(); }",
    );
    folder.run("gcc -O2 -fno-toplevel-reorder place.c -o place");
    folder.record("--count-in place ./place").expect_calls(&[("before", 1)]);
}

#[test]
fn awkward_openings_are_counted_rightly_or_not_at_all() {
    let folder = with_plain("awkward", "");
    let report = folder.record("--count-all ./awkward");
    assert_eq!(report.out, folder.run("./awkward").out);
    let counted = [
        "loops_to_start",
        "loops_into_start",
        "calls_at_once",
        "near_tail",
        "after_data",
        "only_called",
    ];
    report.expect_calls(&counted.map(|name| (name, 200))).expect_calls(&[("landing", 400)]);
    assert_eq!(report.arc("near_tail", "landing")["calls"], 200);
    let doctor = folder.attempt("arcprof doctor --function '*' awkward").out;
    for (name, why) in [
        ("one_byte", "shorter than a jump"),
        ("entered_late", "a jump leads into"),
        ("takes_carry", "flags"),
    ] {
        assert_eq!(report.calls_if_counted(name), None, "{name}");
        assert!(
            doctor.split("limited").any(|finding| finding.contains(name)
                && finding.split_whitespace().collect::<Vec<_>>().join(" ").contains(why)),
            "{name}: {doctor}"
        );
    }
}

#[test]
fn a_tail_call_has_its_true_caller_with_or_without_pg() {
    let folder = folder();
    folder.write(
        "hop.c",
        "#include \"src/known.h\"
        KEEP int landing(int n) { BARRIER(); return n * 77; }
        __asm__(\".skip 200, 0x90\");
        KEEP int hop(int n) { return landing(n * 1000); }
        int main(void) { for (int i = 0; i < 30; i++) hop(i); }",
    );
    for (flags, options) in [("-pg", "--patch-code"), ("", "--count-all")] {
        let report = folder
            .also(&format!("gcc -O2 -fno-toplevel-reorder {flags} hop.c"))
            .record(&format!("{options} ./a.out"));
        assert_eq!(
            report.expect_calls(&[("hop", 30), ("landing", 30)]).arc("hop", "landing")["calls"],
            30
        );
    }
}

#[test]
fn a_librarys_calls_through_its_plt_follow_whoever_has_the_symbol() {
    let folder = folder();
    folder.write("inner.c", "int inner(void) { return 1; }\nint outer(void) { int sum = 0; for (int i = 0; i < 10; i++) sum += inner(); return sum; }");
    folder.write("main.c", "int outer(void);\n#ifdef OWN\nint inner(void) { return 2; }\n#endif\nint main(void) { return outer(); }");
    for flags in ["", "-fno-plt", "-pg -fcf-protection"] {
        for (own, status, module) in [("", 10, "libinner.so"), ("-DOWN", 20, "a.out")] {
            folder.run(&format!("gcc -O2 {flags} -fPIC -shared inner.c -o libinner.so && gcc -O2 {own} main.c ./libinner.so"));
            assert_eq!(
                folder.attempt("arcprof record -o run.arcprof --count-all ./a.out").status,
                status
            );
            folder.report(&format!("--module {module} run.arcprof")).expect_calls(&[("inner", 10)]);
        }
    }
}

#[test]
fn moncontrol_pauses_code_without_pg_too() {
    let report = with_plain("paused", "").record("--count-all ./paused");
    report.expect_calls(&[("measured", 20)]).expect_absent(&["warm_up"]);
}

#[test]
fn a_chosen_function_without_pg_is_counted_launched_and_running() {
    needs_root();
    for flags in ["-DPLAIN", "-DPLAIN -fcf-protection -static"] {
        let folder = with_plain("puppet", flags);
        let mut puppet = Puppet::start(&folder, "./puppet");
        let report = window(&folder, "--count step", &mut puppet, "threads 25");
        assert_eq!(report.expect_calls(&[("step", 100)]).arc("steps", "step")["calls"], 100);
        folder
            .also("echo call 9 > orders")
            .record("--count step ./puppet < orders")
            .expect_calls(&[("step", 9)]);
    }
}

#[test]
fn a_table_that_leads_back_to_the_start_makes_no_call_and_a_packed_pointer_hides_none() {
    for flags in ["", "-no-pie -fno-pie", "-no-pie -fno-pie -Os -fno-toplevel-reorder"] {
        let report = with_plain("tables", flags).record("--count-in tables ./tables");
        report.expect_calls(&[("scan", 10), ("run", 1000)]);
        let same = report.rows("functions").filter(|row| row["name"] == "same");
        assert!(same.filter_map(|row| row["calls"].as_u64()).all(|calls| calls == 101), "{flags}");
    }
}

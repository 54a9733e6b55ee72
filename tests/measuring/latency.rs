//! `--latency`.

use super::*;

/// Each function of timed.cpp, with its calls and how many of those return.
const TRUTH: [(&str, u64, u64); 15] = [
    ("t_plain", 20, 20),
    ("t_early", 20, 20),
    ("t_recursive", 100, 100),
    ("t_tail", 20, 20),
    ("t_library_tail", 20, 20),
    ("t_pointer_tail", 20, 20),
    ("t_by_pointer", 20, 20),
    ("t_switch", 20, 20),
    ("t_throws", 20, 10),
    ("t_jumps", 20, 10),
    ("t_yields", 22, 20),
    ("t_floats", 1, 1),
    ("t_looks", 1, 1),
    ("t_threaded", 80, 80),
    ("t_exits", 1, 0),
];

/// The functions that are `excused` may have calls that were not timed.
#[track_caller]
fn expect_timed(report: &Report, build: &str, excused: &[&str]) {
    for (name, calls, returned) in TRUTH {
        let latency = &report.expect_calls(&[(name, calls)]).function(name)["latency"];
        let timed = latency["calls"].as_u64().unwrap();
        let is_right = timed == returned || timed < returned && excused.contains(&name);
        assert!(is_right, "{build}: {timed} calls of {name} were timed. {}", report.notes());
        let median = latency["p50_seconds"].as_f64();
        assert!(timed == 0 || median > Some(0.000198), "{build}: {name} took {median:?}");
    }
}

#[test]
fn every_call_that_returns_is_timed_and_the_program_sees_no_change() {
    let folder = public_folder();
    for compiler in [
        "g++ -O2",
        "g++ -O0",
        "g++ -Os",
        "g++ -O2 -pg",
        "g++ -O0 -pg",
        "g++ -O2 -pg -mfentry",
        "g++ -O2 -static",
        "g++ -O2 -no-pie -fno-pie",
        "g++ -O2 -fcf-protection -fno-plt",
        "clang++-19 -O2",
    ] {
        let alone =
            folder.run(&format!("{compiler} -g -pthread src/timed.cpp -o timed && ./timed")).out;
        let line = format!(
            "{} arcprof record --no-gmon -o run.arcprof --latency 't_*' ./timed",
            unprivileged()
        );
        assert_eq!(folder.run(&line).out, alone, "{compiler}");
        expect_timed(&folder.report("run.arcprof"), compiler, &[]);
    }
}

#[test]
fn timing_goes_with_counting_everything_and_with_uprobes() {
    needs_root();
    let folder = folder();
    let alone = folder.run("g++ -O2 -g -pthread src/timed.cpp -o timed && ./timed").out;
    for (options, excused) in [("--count-all", &[][..]), ("--engine uprobe", &["t_by_pointer"])] {
        let report = folder.record(&format!("{options} --latency 't_*' ./timed"));
        assert_eq!(report.out, alone);
        expect_timed(&report, options, excused);
    }
}

#[test]
fn a_running_program_is_timed_by_uprobes() {
    needs_root();
    let folder = folder();
    for flags in ["", "-pg"] {
        let alone =
            folder.run(&format!("g++ -O2 {flags} -pthread src/timed.cpp -o timed && ./timed")).out;
        let mut program = Talk::start(&folder, "./timed wait");
        program.hear_until("ready");
        let mut recorder =
            attach(&folder, "arcprof record --engine uprobe --latency 't_*'", program.pid());
        assert_eq!([program.ask(""), program.hear()].join("\n"), alone.trim());
        assert_eq!((program.finish(), recorder.finish()), (Some(0), Some(0)));
        let report = folder.report("run.arcprof");
        expect_timed(&report, flags, &["t_by_pointer"]);
        assert_says(&report.notes(), "timed by uprobes");
    }
}

#[test]
fn a_running_programs_calls_are_timed_in_each_thread() {
    needs_root();
    let folder = folder();
    let mut puppet = Puppet::start(folder.build("puppet", ""), "./puppet");
    let report =
        window(&folder, "--latency step --latency burn", &mut puppet, "threads 50; spin 2");
    report.expect_calls(&[("step", 200), ("steps", 4), ("burn", 1)]);
    assert_eq!(report.function("step")["latency"]["calls"], 200);
    assert!(report.function("burn")["latency"]["slowest"][0]["seconds"].as_f64() > Some(0.02));
}

#[test]
fn the_time_of_the_probes_is_not_given_to_the_program() {
    needs_root();
    let folder = folder();
    let mut puppet = Puppet::start(folder.build("puppet", ""), "./puppet");
    let report = window(&folder, "--engine uprobe --latency step", &mut puppet, "call 50000");
    assert!(
        report.number("overhead_seconds") > 0.8 * report.number("cpu_seconds"),
        "{}",
        report.json
    );
}

#[test]
fn real_programs_give_their_usual_output_while_many_functions_are_timed() {
    let folder = folder();
    for (pattern, command) in
        [("PyDict_*", "/usr/bin/python3 src/workload.py"), ("Perl_sv_set*", "perl src/workload.pl")]
    {
        let report = folder.record(&format!("--latency '{pattern}' {command}"));
        assert_eq!(report.out, folder.run(command).out, "{pattern}");
        let timed =
            Vec::from_iter(report.rows("functions").filter(|row| !row["latency"].is_null()));
        assert!(timed.iter().any(|row| row["latency"]["calls"].as_u64() > Some(100)), "{pattern}");
        assert!(timed.iter().all(|row| row["latency"]["calls"].as_u64() <= row["calls"].as_u64()));
    }
}

#[test]
fn no_call_is_ended_by_another_functions_return_or_by_a_childs() {
    needs_root();
    let folder = folder();
    for flags in ["", "-static", "-D_FORTIFY_SOURCE=2"] {
        folder.run(&format!("g++ -O2 {flags} src/untimely.cpp -o untimely"));
        for engine in ENGINES {
            let report = folder.record(&format!(
                "--engine {engine} --latency failing --latency forking ./untimely"
            ));
            report.expect_calls(&[("failing", 4), ("forking", 4)]);
            let timed =
                ["failing", "forking"].map(|name| &report.function(name)["latency"]["calls"]);
            assert_eq!(timed, [0, 4], "{flags} {engine}");
        }
    }
}

#[test]
fn percentiles_and_the_slowest_calls_are_what_the_program_saw() {
    let folder = folder();
    folder.run("gcc -O2 src/lengths.c -o lengths");
    let report = folder.record("--latency request ./lengths");
    let (latency, printed) = (&report.function("request")["latency"], numbers(&report.out));
    let calls = printed.as_chunks::<3>().0;
    let [inner, outer] = [1, 2].map(|column| {
        let mut lengths = Vec::from_iter(calls.iter().map(|call| call[column]));
        lengths.sort_by(f64::total_cmp);
        lengths
    });
    let is_between = |found: &serde_json::Value, rank: usize| {
        (0.98 * inner[rank]..1.02 * outer[rank]).contains(&found.as_f64().unwrap())
    };
    for (field, rank) in [("p50", 499), ("p90", 899), ("p99", 989), ("max", 999)] {
        assert!(is_between(&latency[format!("{field}_seconds")], rank), "{field}: {latency}");
    }
    let slowest = latency["slowest"].as_array().unwrap();
    assert_eq!(slowest.len(), 10);
    for (call, rank) in slowest.iter().zip((0..1000).rev()) {
        assert!(is_between(&call["seconds"], rank), "{call}");
    }
    let longest = calls.iter().max_by(|one, other| one[1].total_cmp(&other[1])).unwrap();
    let began = report.json["runs"][0]["started_unix_seconds"].as_f64().unwrap();
    assert_near(began + slowest[0]["start_seconds"].as_f64().unwrap(), longest[0], 0.02);
}

#[test]
fn functions_of_libraries_plugins_and_children_are_timed() {
    let folder = folder();
    folder.build("puppet", "");
    build_quick_plugins(&folder);
    folder.write("script", "fork 5\nplugin ./red.so 7\nthreads 3\n");
    let report = folder.record("--latency step --latency red ./puppet < script");
    for (name, calls) in [("step", 12 * 5 + 4 * 3), ("red", 7)] {
        assert_eq!(report.expect_calls(&[(name, calls)]).function(name)["latency"]["calls"], calls);
    }
}

#[test]
fn a_pattern_that_matches_nothing_or_too_much_is_refused() {
    let folder = folder();
    folder.build("calls", "").build("puppet", "");
    for (arguments, words) in [
        ("--latency leaf --latency 'lief*' ./calls 1", "no function matches --latency lief*"),
        ("--latency '*' ./calls 1", "at most 64 can be timed"),
        ("--latency leaf --keep-code ./calls 1", "cannot be used with"),
    ] {
        let ran = folder.attempt(&format!("arcprof record -o run.arcprof {arguments}"));
        assert_says(&ran.err, words);
        assert!(ran.status != 0 && !folder.path("run.arcprof").exists());
    }
    // What a shell will run is known only afterwards.
    let ran = folder.attempt("arcprof record -o run.arcprof --latency lief sh -c './calls 5'");
    assert_says(&ran.err, "no function matches --latency lief");
    assert_ne!(ran.status, 0);
    folder.report("run.arcprof").expect_calls(&[("leaf", 5)]);

    needs_to_attach();
    let puppet = Puppet::start(&folder, "./puppet");
    let ran = folder.attempt(&format!("arcprof record --latency lief -p {}", puppet.pid));
    assert_says(&ran.err, "no function matches --latency lief");
}

#[test]
fn a_cpp_function_is_found_without_its_types_and_outer_scopes() {
    needs_root();
    let folder = folder();
    folder.write(
        "a.cpp",
        "namespace { int hidden(int x) { return x + 1; } }
         namespace shop { template <class T> struct Till { template <class U> T add(U x) { return x; } }; }
         template <class T> T parse(T x) { return x; }
         int other(int x) { return x; }
         int main() { for (int i = 0; i < 7; i++) other(hidden(shop::Till<int>().add(parse(0L)))); }",
    );
    folder.run("g++ -O0 a.cpp -o a");
    for options in ["", "--count 'other*'"] {
        let report = folder
            .record(&format!("{options} --latency hidden --latency Till::add --latency parse ./a"));
        let timed = report.rows("functions").filter(|row| !row["latency"].is_null());
        let calls = Vec::from_iter(timed.flat_map(|row| [&row["calls"], &row["latency"]["calls"]]));
        assert_eq!(calls, [7; 6], "{options}");
    }
}

#[test]
fn a_function_is_timed_by_any_of_its_names_even_if_it_only_returns() {
    needs_root();
    let folder = folder();
    for flags in ["-fcf-protection=none", "-fcf-protection"] {
        folder.run(&format!("gcc -O2 {flags} src/idle_calls.c -o idle_calls"));
        for engine in ENGINES {
            let report =
                folder.record(&format!("--engine {engine} --latency other_name ./idle_calls"));
            let latency = &report.expect_calls(&[("idle", 20)]).function("idle")["latency"];
            assert_eq!(latency["calls"], 20, "{flags} {engine}");
            assert!(latency["p50_seconds"].as_f64() < Some(0.002), "{flags} {engine}: {latency}");
        }
    }
}

#[test]
fn a_function_that_is_timed_by_another_name_has_a_count_beside_the_chosen_ones() {
    needs_root();
    let folder = folder();
    for flags in ["", "-pg"] {
        folder.run(&format!("gcc -O2 {flags} src/idle_calls.c -o idle_calls"));
        let report = folder.record("--count rest --latency other_name ./idle_calls");
        report.expect_calls(&[("idle", 20), ("rest", 20)]);
        assert_says(&folder.run("arcprof report run.arcprof").out, "40 of the functions");
    }
}

#[test]
fn the_namesake_of_such_a_function_has_a_count_only_if_it_was_chosen() {
    needs_root();
    let folder = folder();
    folder.write(
        "namesake.c",
        "#include \"src/known.h\"
         static KEEP void idle(void) { SPIN(10); }
         __attribute__((destructor)) void finish(void) { idle(); BARRIER(); }",
    );
    folder.build("idle_calls", "namesake.c");
    for (chosen, namesake) in [("rest", None), ("'id*'", Some(1))] {
        let report = folder.record(&format!("--count {chosen} --latency other_name ./idle_calls"));
        let rows = report.rows("functions").filter(|row| row["name"] == "idle");
        let calls = Vec::from_iter(rows.map(|row| row["calls"].as_u64()));
        assert_eq!(calls, [namesake, Some(20)], "{chosen}");
    }
}

#[test]
fn a_function_that_could_not_be_timed_is_not_said_to_have_had_no_call() {
    let folder = folder();
    folder.run("gcc -O2 -fsanitize=address src/idle_calls.c -o idle_calls");
    let notes = folder.record("--latency idle ./idle_calls").notes();
    assert_says(&notes, "No call was timed");
    folder.run("gcc -O2 src/idle_calls.c -o idle_calls");
    let notes = folder.record("--latency idle ./idle_calls none").notes();
    assert_says(&notes, "No function that --latency matches was called");
}

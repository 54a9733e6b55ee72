//! Runtimes with signals, stacks and generated code of their own.

use super::*;

/// The share of the CPU time that is under functions with this in their names.
fn share(report: &Report, name: &str) -> f64 {
    let rows = report.rows("functions").filter(|row| row["name"].as_str().unwrap().contains(name));
    let most = rows.filter_map(|row| row["total_seconds"].as_f64()).fold(0.0, f64::max);
    most / report.number("cpu_seconds")
}

/// For a program that prints its pid, and leaves the names of its code in /tmp.
fn record_with_perf_map(folder: &Folder, command: &str) -> Report {
    let report = folder.record(&format!("--sampler timer {command}"));
    std::fs::remove_file(format!("/tmp/perf-{}.map", report.out.trim())).unwrap();
    report
}

#[test]
fn timers_sample_rust_which_still_reports_an_overflow_of_its_stack() {
    let folder = folder();
    folder.write(
        "a.rs",
        "#[inline(never)] fn churn() { for n in 0..500_000_000_u64 { std::hint::black_box(n); } }
         fn descend(depth: u64) -> u64 { std::hint::black_box(descend(std::hint::black_box(depth + 1))) + 1 }
         fn main() { std::thread::spawn(|| { churn(); descend(0) }).join().unwrap(); }",
    );
    folder.run("rustc -O -A warnings a.rs");
    let ran = folder.attempt("ulimit -c 0; arcprof record --sampler timer -o run.arcprof ./a");
    assert_eq!(ran.status, 128 + libc::SIGABRT);
    assert_says(&ran.err, "has overflowed its stack");
    assert!(share(&folder.report("run.arcprof"), "churn") > 0.7);
}

#[test]
fn timers_sample_cpp_that_throws_from_its_signal_handlers() {
    let folder = container();
    folder.run("g++ -O2 -pg -fnon-call-exceptions src/timeouts.cpp -o timeouts");
    assert_eq!(record(&folder, "./timeouts").out, "100\n");
}

#[test]
fn timers_sample_python_whose_own_profiling_timer_goes_on() {
    let folder = container();
    folder.write(
        "a.py",
        "import faulthandler, signal\nfaulthandler.enable()\nticks = []\n\
         signal.signal(signal.SIGPROF, lambda *_: ticks.append(0))\n\
         signal.setitimer(signal.ITIMER_PROF, 0.01, 0.01)\n\
         while len(ticks) < 50: sum(range(1000))\n\
         signal.setitimer(signal.ITIMER_PROF, 0)\n",
    );
    assert!(share(&record(&folder, "/usr/bin/python3 a.py"), "PyEval_EvalCode") > 0.6);
}

#[test]
fn timers_sample_the_code_that_node_generates() {
    let folder = folder();
    folder.write(
        "a.js",
        "function churn() { let x = 0; for (let i = 0; i < 1e7; i++) x = (x * 31 + i) | 0; return x; }
         while (process.cpuUsage().user < 1e6) churn();
         console.log(process.pid);",
    );
    assert!(share(&record_with_perf_map(&folder, "node --perf-basic-prof a.js"), "churn") > 0.6);
}

#[test]
fn timers_sample_the_code_that_java_generates() {
    let folder = folder();
    folder.write(
        "A.java",
        "public class A {
           static int churn(int x) { for (int i = 0; i < 1000000; i++) x = x * 31 + (i ^ x >> 3); return x; }
           public static void main(String[] words) {
             int x = 1;
             for (int round = 0; round < 1000; round++) x = churn(x);
             // Its handler of SIGSEGV makes this exception.
             try { words = x == 7 ? words : null; x = words.length; }
             catch (NullPointerException expected) { System.out.println(ProcessHandle.current().pid()); }
           }
         }",
    );
    folder.run("javac A.java");
    let options = "-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:CompileCommand=quiet \
                   -XX:CompileCommand=dontinline,A::churn";
    assert!(share(&record_with_perf_map(&folder, &format!("java {options} A")), "A.churn") > 0.5);
}

#[test]
fn timers_leave_go_alone_and_say_so() {
    let Some(go) = conda_tool("go") else { return };
    let folder = container();
    folder.write("a.go", "package main\n// int seven(void) { return 7; }\nimport \"C\"\nfunc main() { print(C.seven()) }\n");
    folder.write("b.go", "package main\nfunc main() {}\n");
    let cache = arcprof_testkit::tool("go-cache");
    let go = format!("CC=gcc GOCACHE='{}' HOME=$PWD {go} build", cache.display());
    folder.run(&format!("CGO_ENABLED=1 {go} -o with_c a.go && CGO_ENABLED=0 {go} -o pure b.go"));
    let notes = record(&folder, "sh -c './with_c; ./pure'").notes();
    assert_says(&notes, "with pure, with_c: it is written in Go");
    assert_says(&record(&folder, "./with_c").notes(), "Calls may be missing");
}

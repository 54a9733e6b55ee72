//! Stubs in running processes.

use std::os::unix::fs::FileExt;

use super::*;

const EVERYTHING: &str = "arcprof record --no-gmon --count-all --latency 'work_*'";

fn cycles() -> Option<usize> {
    std::env::var("ARCPROF_CYCLES").ok().map(|cycles| cycles.parse().unwrap())
}

fn with_plain_puppet() -> Folder {
    let folder = public_folder();
    folder.run("gcc -O2 -DPLAIN -pthread src/puppet.c -o puppet -ldl");
    folder
}

/// The first bytes of a function of a program that is not position-independent.
fn opening(folder: &Folder, pid: u32, name: &str) -> [u8; 4] {
    let line = folder.run(&format!("nm /proc/{pid}/exe | grep ' {name}$'")).out;
    let (mut bytes, address) = ([0; 4], u64::from_str_radix(&line[..16], 16).unwrap());
    let memory = std::fs::File::open(format!("/proc/{pid}/mem")).unwrap();
    memory.read_exact_at(&mut bytes, address).unwrap();
    bytes
}

/// Builds a program that prints "ok" at its start and for each line of input, and counts it for one such line.
#[track_caller]
fn record_one_round(folder: &Folder, name: &str) -> Report {
    folder.run(&format!("gcc -O2 {name}.c -o {name}"));
    let mut target = Talk::start(folder, &format!("./{name}"));
    target.hear();
    let mut recorder = attach(folder, &format!("arcprof record --count-in {name}"), target.pid());
    assert_eq!(target.ask(""), "ok");
    recorder.interrupt();
    folder.report("run.arcprof")
}

#[test]
fn stubs_count_threads_and_forks_of_a_sleeping_process_each_time() {
    let folder = with_plain_puppet();
    let mut puppet = Puppet::start(&folder, "./puppet");
    for options in ["--count-in puppet", "--count step", "--count-all", "--latency step"] {
        let options = format!("--engine inline {options}");
        window(&folder, &options, &mut puppet, "call 7; threads 100; fork 10")
            .expect_calls(&[("step", 527)]);
        puppet.obey("call 1000");
    }
}

#[test]
fn uprobes_wait_until_a_sleeping_process_has_taken_its_stubs_out() {
    needs_root();
    let folder = with_plain_puppet();
    let mut puppet = Puppet::start(&folder, "./puppet");
    for options in ["--engine uprobe --count step", "--engine uprobe --latency step"] {
        window(&folder, "--count step", &mut puppet, "call 7");
        let ran =
            folder.attempt(&format!("arcprof record {options} --duration 1s -p {}", puppet.pid));
        assert_eq!(ran.status, 125, "{}", ran.err);
        assert_says(&ran.err, "keeps its stubs until it wakes");
        puppet.obey("call 1");
        window(&folder, options, &mut puppet, "call 9").expect_calls(&[("step", 9)]);
    }
}

#[test]
fn a_plugin_gets_stubs_before_its_first_call() {
    let folder = with_plain_puppet();
    folder.write("red.c", "int total; void entry(void) { total++; }");
    let mut puppet =
        Puppet::start(folder.also("gcc -O2 -fPIC -shared red.c -o red.so"), "./puppet");
    window(&folder, "--count-all", &mut puppet, "plugin ./red.so 5; plugin ./red.so 6")
        .expect_calls(&[("entry", 11)]);
}

#[test]
fn a_plugin_that_count_in_names_is_timed_though_it_comes_later() {
    let folder = with_plain_puppet();
    folder.write("red.c", "int total; void entry(void) { total++; }");
    let mut puppet =
        Puppet::start(folder.also("gcc -O2 -fPIC -shared red.c -o red.so"), "./puppet");
    let report =
        window(&folder, "--count-in red --latency entry", &mut puppet, "plugin ./red.so 5");
    assert_eq!(report.function("entry")["latency"]["calls"], 5);
}

#[test]
fn a_function_is_chosen_by_its_name_with_its_place() {
    let folder = with_plain_puppet();
    let line = folder.run("nm puppet | grep ' step$'").out;
    let place = format!("puppet+{:#x}", u64::from_str_radix(&line[..16], 16).unwrap());
    let mut puppet = Puppet::start(&folder, "./puppet");
    for pattern in ["step (puppet)".into(), format!("step ({place})"), place] {
        window(&folder, &format!("--count '{pattern}'"), &mut puppet, "call 7")
            .expect_calls(&[("step", 7)]);
    }
}

#[test]
fn a_chosen_function_with_no_room_for_a_patch_is_named() {
    let folder = public_folder();
    folder.run("gcc -O2 src/work.c src/no_room.s -o work");
    let mut puppet = Puppet::start(&folder, "./work");
    let report = window(&folder, "--count parse --count cramped", &mut puppet, "call 7");
    assert_says(&report.expect_calls(&[("parse", 7)]).notes(), "Calls of cramped were NOT counted");
}

#[test]
fn a_running_programs_handler_sees_its_own_address_for_a_fault() {
    let folder = public_folder();
    for flags in ["-O2", "-O0", "-O2 -fno-pie -no-pie", "-O2 -fPIC -Wl,--no-relax"] {
        folder.run(&format!("gcc {flags} src/own_faults.c -o own_faults"));
        let mut target = Talk::start(&folder, "./own_faults again");
        target.hear();
        for options in ["--count-all", "--count-all --latency left --latency skipped"] {
            let mut recorder = attach(&folder, &format!("arcprof record {options}"), target.pid());
            assert_eq!(target.ask(""), "0 5 7 1", "{flags} {options}");
            recorder.interrupt();
            let report = folder.report("run.arcprof");
            report.expect_calls(&[("zero", 1)]);
            assert!(report.function("left")["calls"].is_null(), "{flags} {options}");
        }
    }
}

#[test]
fn a_running_programs_call_is_counted_though_a_fault_ends_it_at_once() {
    let folder = public_folder();
    folder.write(
        "probe.c",
        r#"#include <setjmp.h>
        #include <signal.h>
        #include <stdio.h>
        long peek(long *place) { return *place + 0x12345678; }
        long (*volatile probe)(long *) = peek, readable;
        sigjmp_buf back;
        void on_fault(int number) { siglongjmp(back, 1); }
        int main(void) {
          signal(SIGSEGV, on_fault), setlinebuf(stdout);
          do {
            for (volatile int i = 0; i < 100; i++) if (!sigsetjmp(back, 1)) probe(i % 2 ? &readable : 0);
            puts("ok");
          } while (getchar() != EOF); }"#,
    );
    record_one_round(&folder, "probe").expect_calls(&[("peek", 100), ("on_fault", 50)]);
}

#[test]
fn a_search_of_the_libraries_may_carry_the_address_of_a_guard_page() {
    let folder = public_folder();
    folder.write(
        "search.c",
        r#"#define _GNU_SOURCE
        #include <link.h>
        #include <stdio.h>
        #include <sys/mman.h>
        #include <ucontext.h>
        char *stack;
        int visit(struct dl_phdr_info *object, size_t bytes, void *data) { return 1; }
        void search(void) { dl_iterate_phdr(visit, stack + 65536); }
        int main(void) {
          stack = mmap(0, 2 * 65536, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
          mprotect(stack, 65536, PROT_READ | PROT_WRITE), setlinebuf(stdout);
          do {
            ucontext_t inner, outer;
            getcontext(&inner);
            inner.uc_stack = (stack_t){stack, 0, 65536}, inner.uc_link = &outer;
            makecontext(&inner, search, 0), swapcontext(&outer, &inner);
            puts("ok");
          } while (getchar() != EOF); }"#,
    );
    record_one_round(&folder, "search");
}

#[test]
fn the_code_is_put_back_even_if_the_recorder_is_killed() {
    let folder = public_folder();
    folder.run("gcc -O2 -DPLAIN -no-pie -pthread src/puppet.c -o puppet -ldl");
    let mut puppet = Puppet::start(&folder, "./puppet");
    let original = opening(&folder, puppet.pid, "step");
    for signal in ["INT", "KILL"] {
        let mut recorder = attach(&folder, "arcprof record --count step", puppet.pid);
        puppet.obey("call 1");
        assert_ne!(opening(&folder, puppet.pid, "step"), original);
        folder.run(&format!("kill -{signal} {}", recorder.pid()));
        recorder.finish();
        puppet.obey("call 1");
        assert_eq!(opening(&folder, puppet.pid, "step"), original, "{signal}");
    }
}

#[test]
fn stubs_outlive_recorders_amid_threads_signals_exceptions_and_forks() {
    let folder = public_folder();
    folder.run("g++ -O2 -pthread src/turmoil.cpp -o turmoil");
    let mut target = Talk::start(&folder, "./turmoil");
    target.hear();
    for cycle in 0..cycles().unwrap_or(6) {
        let command = if cycle % 8 == 0 {
            EVERYTHING
        } else {
            "arcprof record --no-gmon --engine inline --count-in turmoil --latency 'work_*'"
        };
        let mut recorder = attach(&folder, command, target.pid());
        if cycle % 2 == 0 {
            recorder.interrupt();
        } else {
            folder.run(&format!("kill -KILL {}", recorder.pid()));
            recorder.finish();
            // This one is killed on its way in.
            let (delay, pid) = (1 + cycle * 7 % 150, target.pid());
            folder.attempt(&format!("timeout -s KILL 0.{delay:03} {command} -o x -p {pid}"));
        }
        assert_eq!(target.ask(""), "ok", "cycle {cycle}");
    }
}

#[test]
fn a_thread_may_be_at_any_instruction_as_stubs_come_and_go() {
    let folder = public_folder();
    folder.run("gcc -O2 src/patch_states.c -o patch_states");
    let mut target = Talk::start(&folder, "./patch_states");
    target.hear();
    let pid = target.pid();
    let record = || attach(&folder, "arcprof record --engine inline --latency 'work_*'", pid);
    let steps_in = |answer: String| -> usize {
        let (steps, failures) = answer.trim().split_once(' ').unwrap();
        assert_eq!(failures, "0");
        steps.parse().unwrap()
    };
    let plain = steps_in(target.ask("0"));
    let mut recorder = record();
    let patched = steps_in(target.ask("0"));
    recorder.interrupt();
    assert!(patched > plain);
    let stride = if cycles().is_some() { 1 } else { patched.div_ceil(25) };
    for (turn, step) in (1..patched).step_by(stride).enumerate() {
        assert_eq!(target.ask(&(1 + turn % (plain - 1)).to_string()), "paused");
        let mut recorder = record();
        steps_in(target.ask(""));
        // A call that is not among the slowest takes fewer steps.
        let answer = target.ask(&step.to_string());
        recorder.interrupt();
        steps_in(if answer == "paused" { target.ask("") } else { answer });
    }
}

#[test]
fn a_seccomp_filter_that_allows_the_agents_calls_does_not_rule_out_stubs() {
    needs_root();
    let folder = with_plain_puppet();
    folder.run("gcc src/sandbox.c -o sandbox");
    let mut puppet = Puppet::start(&folder, "./sandbox socket ./puppet");
    window(&folder, "--count-in puppet", &mut puppet, "threads 10").expect_calls(&[("step", 40)]);
}

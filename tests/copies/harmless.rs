//! Copies leave the program as it was.

use super::*;

#[test]
fn programs_that_depend_on_their_addresses_registers_or_stacks_run_in_copies_as_they_do_alone() {
    let folder = folder();
    folder.run("gcc -DLIBRARY -shared -Wl,-z,now src/conventions.c -o libr11.so");
    for build in [
        "gcc -O2 src/own_faults.c",
        "gcc -O2 src/awkward.c",
        "gcc -O2 src/conventions.c ./libr11.so",
        "gcc -O2 src/templates.c",
        "gcc -O2 src/tiny_stack.c",
        "g++ -O2 -fnon-call-exceptions src/timeouts.cpp",
        "gfortran -O2 src/mesh.f90",
    ] {
        let alone = folder.also(build).run("./a.out");
        let report = folder.record("--instructions ./a.out");
        assert_eq!(
            (&report.out, &report.json["instructions_exact"]),
            (&alone.out, &true.into()),
            "{build}"
        );
    }
}

#[test]
fn cleanups_run_when_a_thread_is_cancelled_at_any_instruction_of_a_copy() {
    let folder = folder();
    for build in ["g++ -O0", "g++ -O2 -DBY_POINTER"] {
        folder.run(&format!("{build} -pthread src/stepped.c -o stepped"));
        let out = folder.record("--instructions --count-in stepped ./stepped exit").out;
        assert!(out.ends_with(" 0\n"), "{build}: {out}");
    }
}

#[test]
fn a_handlers_backtrace_is_the_same_in_copies_and_the_default_actions_read_as_ever() {
    let folder = folder();
    folder.write(
        "trace.c",
        r#"#include <execinfo.h>
        #include <signal.h>
        #include <stdio.h>
        #include <stdlib.h>
        void on_signal(int number) {
          void *frames[32];
          int count = backtrace(frames, 32);
          /* The second is the way out of the handler. */
          for (int i = 0; i < count; i++) printf("%lx\n", i == 1 ? 0 : (long)frames[i] % 4096);
          exit(0);
        }
        int main(int count, char **words) {
          printf("%p %p\n", signal(SIGABRT, on_signal), signal(SIGSEGV, on_signal));
          printf("%d\n", signal(SIGSEGV, SIG_DFL) == on_signal);
          printf("%p\n", signal(SIGSEGV, on_signal));
          return count > 1 ? abort(), 0 : atoi(words[1]); }"#,
    );
    folder.run("gcc -O2 trace.c -o trace");
    for command in ["./trace", "./trace abort"] {
        assert_eq!(
            folder.record(&format!("--instructions {command}")).out,
            folder.run(command).out
        );
    }
}

#[test]
fn a_program_that_patches_itself_gets_its_own_code_back_from_the_copies() {
    let folder = with_plain("mock", "");
    folder.run("gcc -O2 -shared -fPIC -DWAY=BY_GLIBC src/mocker.c -o mocker.so");
    let report = folder.record("--instructions --count-in mock ./mock");
    assert_eq!((&*report.out, &report.json["instructions_exact"]), ("1 2\n", &false.into()));
}

#[test]
fn a_program_is_whole_wherever_the_recorder_dies_as_it_patches_for_copies() {
    let folder = folder();
    folder.run("gcc -O2 -shared -fPIC src/dying_writer.c -o dying.so");
    folder.run("gcc -O2 src/sandbox.c -o sandbox");
    let command =
        "perl -e 'printf \"%.2f %s\\n\", 7 / 3, join \",\", sort map { $_ * 7 % 10 } 1..9'";
    let alone = folder.run(command).out;
    // In this sandbox, the agent leaves all the patches to the recorder. Outside, it makes most itself.
    for (setting, step) in [("./sandbox rwx env LAST_WRITE", 3), ("env LAST_MESSAGE", 1)] {
        let dies_at = |last: &usize| {
            let record = "LD_PRELOAD=./dying.so arcprof record -q -o run.arcprof --instructions";
            let ran = folder.attempt(&format!("{setting}={last} {record} {command}"));
            assert_eq!(ran.out, alone, "{setting}={last}: {}", ran.err);
            ran.status == 137
        };
        let deaths = (1..60).step_by(step).take_while(dies_at).count();
        assert!(deaths >= 10, "{setting}: {deaths}");
    }
}

#[test]
fn a_handler_may_have_its_thread_call_a_function_and_go_on_from_where_it_was() {
    let folder = folder();
    folder.write(
        "preempted.c",
        r#"#define _GNU_SOURCE
        #include <signal.h>
        #include <stdio.h>
        #include <sys/time.h>
        #include <ucontext.h>
        volatile long kept, turns, is_away;
        extern char pushed[], noted[], end[];
        __asm__(".text; .cfi_startproc; pushed: ret $128; noted: jmp *kept(%rip); end: .cfi_endproc");
        char stack[1 << 16];
        __attribute__((noipa)) long step(long x) { return x * 3 + (x >> 7); }
        void on_signal(int number, siginfo_t *details, void *context) {
          greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
          if (is_away || turns == 200) return;
          is_away = 1, turns++;
          kept = registers[REG_RIP];
          if (WAY == pushed) *(long *)(registers[REG_RSP] -= 136) = kept;
          registers[REG_RIP] = (long)WAY;
        }
        int main(void) {
          sigaltstack(&(stack_t){stack, 0, sizeof stack}, 0);
          sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK}, 0);
          setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, 0);
          for (long x = 1; turns < 200; is_away = 0) x = step(step(x & 0xffff));
          puts("done"); }"#,
    );
    for way in ["pushed", "noted"] {
        folder.run(&format!("gcc -O2 -DWAY={way} preempted.c -o preempted"));
        let report = folder.record("--instructions --count-in preempted ./preempted");
        assert_eq!((&*report.out, &report.json["instructions_exact"]), ("done\n", &false.into()));
    }
}

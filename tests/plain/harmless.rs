//! Stubs in every file leave the program as it was.

use super::*;

#[test]
fn a_backtrace_reaches_main_from_every_instruction_of_any_stub() {
    for flags in ["", "-static"] {
        let folder = with_plain("unwound", &format!("-DWITHOUT_PAUSE {flags}"));
        let report =
            folder.also("cp /bin/true unfit && chmod 644 unfit").record("--count-all ./unwound");
        let (ours, failures) =
            report.expect_calls(&[("leaf", 8)]).out.trim().split_once(' ').unwrap();
        assert!(ours.parse::<u32>().unwrap() > 500 && failures == "0", "{flags}: {}", report.out);
    }
}

#[test]
fn cleanups_run_when_a_thread_is_cancelled_at_any_instruction_of_a_stub() {
    let folder = folder();
    for build in ["g++ -O0", "g++ -O2", "g++ -O2 -DBY_POINTER", "clang++-19 -xc++ -O2 -DBY_POINTER"]
    {
        folder.run(&format!("{build} -pthread src/stepped.c -o stepped"));
        let out = folder.record("--count-in stepped ./stepped exit").out;
        assert!(out.ends_with(" 0\n") && out != "0 0\n", "{build}: {out}");
    }
}

#[test]
fn a_handler_sees_the_programs_own_address_for_a_fault_in_a_stub() {
    for flags in ["", "-static"] {
        let report = with_plain("own_faults", flags).record("--count-all ./own_faults");
        report.expect_calls(&[("left", 1), ("skipped", 1), ("retried", 1), ("trapped", 1)]);
        assert_eq!(report.out, "0 5 7 1\n", "{flags}");
    }
}

#[test]
fn a_program_that_discards_its_code_is_said_to_have_missing_calls() {
    let folder = folder();
    folder.write(
        "discard.c",
        r#"#include <sys/mman.h>
        __attribute__((noipa)) int step(int value) { return value * 1000 + 1; }
        int main(void) {
          step(1);
          madvise((void *)((long)step & -4096), 4096, MADV_DONTNEED);
          return step(2) != 2001; }"#,
    );
    for flags in ["", "-static"] {
        folder.run(&format!("gcc -O2 {flags} discard.c -o discard"));
        let report = folder.record("--count-in discard ./discard");
        assert_eq!(report.json["calls_exact"], false, "{flags}");
    }
}

#[test]
fn a_new_arc_is_counted_on_a_stack_that_has_no_room_to_spare() {
    let report = with_plain("tiny_stack", "").record("--count-all ./tiny_stack");
    assert_eq!(report.expect_calls(&[("first", 1), ("second", 1)]).out, "0 bytes changed\n");
}

#[test]
fn a_fault_in_a_moved_instruction_can_be_caught() {
    let folder = folder();
    folder.write(
        "fault.cpp",
        "#include <csignal>
        [[gnu::noipa]] int load(int *from) { return *from * 1000; }
        int main() {
          struct sigaction action = {};
          action.sa_handler = [](int) { throw 1; };
          action.sa_flags = SA_NODEFER;
          sigaction(SIGSEGV, &action, nullptr);
          int caught = 0;
          for (int i = 0; i < 20; i++) try { load(nullptr); } catch (int) { caught++; }
          return caught != 20; }",
    );
    folder
        .also("g++ -O2 -fnon-call-exceptions fault.cpp")
        .record("--count-all ./a.out")
        .expect_calls(&[("load(int*)", 20)]);
}

#[test]
fn a_program_that_patches_itself_gets_its_own_code_back_and_the_report_says_so() {
    // A copy keeps its stubs, so only a call by a pointer meets the program's patch there.
    for (way, flags) in
        [("BY_GLIBC", ""), ("BY_SYSCALL", ""), ("BY_PROC", ""), ("IN_A_COPY", "-DBY_POINTER")]
    {
        let folder = with_plain("mock", flags);
        folder.run(&format!("gcc -O2 -shared -fPIC -DWAY={way} src/mocker.c -o mocker.so"));
        let report = folder.record("--count-in mock ./mock");
        assert_eq!((&*report.out, &report.json["calls_exact"]), ("1 2\n", &false.into()), "{way}");
        assert_says(&report.notes(), "discarded its code or made it writable");
    }
}

#[test]
fn a_plugin_that_is_loaded_with_the_last_free_descriptor_runs() {
    let folder = folder();
    folder.write(
        "last.c",
        "#include <dlfcn.h>
        #include <unistd.h>
        int main(void) {
          int last = 0;
          for (int next; (next = dup(2)) >= 0;) last = next;
          close(last);
          return ((int (*)(void))dlsym(dlopen(\"./own.so\", RTLD_NOW), \"entry\"))(); }",
    );
    folder.run("gcc -O2 last.c && gcc -O2 -fPIC -shared -Dmain=entry src/own_code.c -o own.so");
    let report = folder.record("--count-all sh -c 'ulimit -n 50; exec ./a.out'");
    assert_eq!((&*report.out, &report.json["calls_exact"]), ("direct\n", &false.into()));
}

#[test]
fn a_cold_part_that_only_a_table_leads_to_keeps_its_red_zone() {
    let folder = folder();
    for flags in ["-pie -fpie", "-no-pie -fno-pie"] {
        folder.run(&format!(
            "rm -f *.gcda && gcc -O2 {flags} -fprofile-generate src/tables.c && ./a.out train"
        ));
        folder.run(&format!(
            "gcc -O2 {flags} -fprofile-use src/tables.c && nm a.out | grep run.cold && strip a.out"
        ));
        assert_eq!(folder.record("--count-in a.out ./a.out").out, folder.run("./a.out").out);
    }
}

#[test]
fn a_program_that_takes_gs_for_itself_keeps_its_data() {
    let folder = folder();
    folder.write(
        "gs.c",
        "#include \"src/known.h\"
        #include <unistd.h>
        static char data[1 << 20];
        KEEP void step(void) { BARRIER(); }
        int main(void) {
          step();
          syscall(158, 0x1001, data);
          step();
          for (int i = 0; i < sizeof data; i++) if (data[i]) return 1; }",
    );
    assert_eq!(
        folder.also("gcc -O2 gs.c").record("--count-all ./a.out").json["calls_exact"],
        false
    );
    folder.also("gcc -O2 -pg gs.c").record("./a.out").expect_calls(&[("step", 2)]);
}

#[test]
fn go_and_sanitizers_are_left_alone() {
    let folder = with_plain("calls", "-fsanitize=address");
    assert_says(&folder.record("--count-in calls ./calls 5").notes(), "it has a sanitizer");
    let Some(go) = conda_tool("go") else { return };
    let report = folder.record(&format!("--count-all {go} version"));
    assert_eq!(report.out, folder.run(&format!("{go} version")).out);
    assert_ne!(report.json["calls_exact"], true);
}

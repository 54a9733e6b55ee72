//! The program notices nothing.

use super::*;

/// Plays scenes of `unbothered.c`, which must see nothing wrong, and be sampled to their end.
#[track_caller]
fn assert_unbothered(scenes: &[&str]) {
    let folder = container();
    for flags in ["", "-static"] {
        folder.run(&format!("gcc -O2 -g -pthread {flags} src/unbothered.c -o unbothered -lrt"));
        for scene in scenes {
            let report = undisturbed(|| {
                let report = record(&folder, &format!("./unbothered {scene}"));
                assert_eq!(report.out, "0 wrong\n", "{scene} {flags}");
                report
            });
            report.expect_seconds(&[("afterwards", 0.2)]);
        }
    }
}

#[test]
fn timers_interrupt_no_system_call_and_restart_none() {
    assert_unbothered(&["system_calls", "interruption", "calls_not_yet_made"]);
}

#[test]
fn timers_do_not_end_a_sleep_that_a_stop_has_broken() {
    assert_unbothered(&["stops"]);
}

#[test]
fn timers_leave_cancellation_and_setgid_alone() {
    assert_unbothered(&["cancellation"]);
}

#[test]
fn timers_leave_the_programs_handlers_their_thread_stack_and_registers() {
    assert_unbothered(&["own_profiler", "alternate_stack", "stack_overflow", "actions"]);
}

#[test]
fn no_handler_runs_on_the_timers_stack_or_takes_it_to_another_thread() {
    assert_unbothered(&["two_signals", "migration"]);
}

#[test]
fn a_program_can_neither_block_the_timers_signal_nor_lose_its_handler() {
    assert_unbothered(&["full_masks", "cleared_handlers"]);
}

#[test]
fn a_program_that_sets_handlers_by_itself_has_no_timers() {
    let folder = container();
    let raw =
        r#"asm volatile("syscall" : "=a"(r) : "a"(13), "D"(10), "S"(0), "d"(0) : "rcx", "r11")"#;
    folder.write("raw.c", format!("int main(void) {{ long r; {raw}; return 0; }}"));
    for flags in ["", "-static"] {
        folder.run(&format!("gcc -O2 {flags} raw.c -o raw"));
        assert_says(&record(&folder, "./raw").notes(), "sets signal handlers without glibc");
    }
}

#[test]
fn timers_need_no_room_on_a_fibers_stack_and_end_with_their_threads() {
    assert_unbothered(&["small_stack", "ended_threads"]);
}

#[test]
fn a_child_that_asks_to_be_traced_gets_no_timers_signal() {
    assert_unbothered(&["tracing"]);
}

#[test]
fn timers_leave_the_program_room_for_its_own_pending_signals() {
    needs_root();
    let folder = container();
    folder.run("gcc -O2 -g -pthread src/unbothered.c -o unbothered");
    // The limit is on all of a user's processes, so this one is no other test's.
    let user = "setpriv --reuid=61234 --regid=61234 --clear-groups";
    folder.run(&format!(
        "{user} arcprof record --sampler timer -o run.arcprof prlimit --sigpending=100 ./unbothered many_threads > out"
    ));
    assert_eq!(folder.run("cat out").out, "0 wrong\n");
    assert_says(&folder.report("run.arcprof").notes(), "ulimit -i");
}

#[test]
fn no_program_dies_of_a_timer_at_its_exec() {
    let script = "for i in $(seq 100); do env env true || exit; done; echo done";
    assert_eq!(record(&container(), &format!("sh -c '{script}'")).out, "done\n");
}

#[test]
fn timers_go_on_under_a_later_filter_that_allows_them_and_stop_for_one_that_does_not() {
    let folder = container();
    folder.build("confined", "");
    for way in ["prctl", "syscall", "strict"] {
        // A process that has a filter can't enter strict mode.
        let report = folder.record(&format!("--sampler timer ./confined {way}"));
        assert_eq!(report.out, "done\n", "{way}");
        assert_says(&report.notes(), "added a seccomp filter");
    }
    let report = record(&folder, "./confined syscall lenient");
    assert!(!report.expect_calls(&[("work", 4)]).notes().contains("seccomp"));
    let parts = folder.report("--split process run.arcprof");
    assert!(parts.rows("parts").all(|part| part["samples"].as_u64() > Some(0)));
}

#[test]
fn timers_end_no_wait_of_io_urings() {
    let folder = folder();
    for flags in ["", "-DRAW"] {
        folder.run(&format!("gcc -O2 {flags} src/ring_waits.c -o ring_waits"));
        let report = folder.record("--sampler timer ./ring_waits");
        assert_eq!(report.out, "0\n", "{flags}: \"none\" means that this machine has no io_uring");
        assert_eq!(report.number("samples") == 0.0, flags == "-DRAW");
        assert_eq!(report.notes().contains("calls io_uring without glibc"), flags == "-DRAW");
    }
}

#[test]
fn a_program_outlives_a_recorder_that_is_killed_while_timers_run() {
    let folder = folder();
    folder.build("puppet", "");
    let mut puppet = Puppet::start(&folder, "arcprof record -q --sampler timer ./puppet");
    puppet.obey("spin 5");
    puppet.talk.signal(nix::sys::signal::Signal::SIGKILL);
    // That is more than the outbox holds.
    puppet.obey("spin 80; threads 100; fork 10; spin 5");
}

#[test]
fn a_program_that_gdb_starts_is_not_sampled_and_stops_for_no_signal() {
    let folder = folder();
    folder.build("caller_share", "");
    let report = folder.record("--sampler timer gdb -nx -batch -ex run ./caller_share");
    assert_says(&report.out, "exited normally");
    assert_says(&report.notes(), "a debugger or another tracer");
}

#[test]
fn gdb_can_attach_to_a_program_that_timers_sample() {
    needs_to_attach();
    let folder = folder();
    folder.build("puppet", "");
    let mut puppet = Puppet::start(&folder, "arcprof record -q --sampler timer ./puppet");
    let pid = puppet.pid;
    let commands = "-ex 'break burn' -ex 'echo ready\\n' -ex continue -ex finish -ex backtrace";
    let mut gdb = Talk::start(&folder, &format!("gdb -nx -batch -p {pid} {commands} 2>&1"));
    gdb.hear_until("ready");
    puppet.obey("spin 20");
    let said = gdb.hear_until("detached");
    assert!(said.contains("Breakpoint 1, burn") && said.contains("main"), "{said}");
    assert!(!said.contains("received signal"), "{said}");
}

#[test]
fn a_program_that_the_agent_cannot_enter_is_named_with_the_reason() {
    let folder = container();
    folder.build("calls", "-static -s").run("musl-gcc -O2 src/calls.c -o with_musl");
    let notes = record(&folder, "sh -c './calls 1; ./with_musl 1'").notes();
    assert_says(&notes, "no samples in a process with calls: it is static, and is stripped");
    assert_says(&notes, "no samples in a process with with_musl: it is not linked with glibc");
}

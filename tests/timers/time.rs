//! The time is true, and in the right thread, stack and slice.

use super::*;

fn thread<'a>(report: &'a Report, name: &str) -> &'a serde_json::Value {
    report.rows("threads").find(|thread| thread["name"] == name).expect("a thread has that name")
}

#[test]
fn threads_that_block_every_signal_get_their_time_by_timers() {
    let folder = container();
    for (flags, options) in [("-pg", ""), ("-pg -static", "-F 100"), ("", "--count-all")] {
        folder.run(&format!("gcc -O2 -g -pthread {flags} src/thread_time.c -o thread_time"));
        let report = undisturbed(|| record(&folder, &format!("{options} ./thread_time")));
        let truth = [("mixer", 0.2), ("physics", 0.4), ("render", 0.6)];
        report.expect_calls(&[("render", 1)]).expect_seconds(&truth);
        for (name, seconds) in truth {
            assert_near(thread(&report, name)["cpu_seconds"].as_f64().unwrap(), seconds, 0.05);
        }
    }
}

#[test]
fn children_and_their_programs_are_sampled_by_timers_and_gprof_reads_the_result() {
    let folder = container();
    folder.build("fork_workers", "").build("spawner", "");
    let report = undisturbed(|| record(&folder, "sh -c './fork_workers; ./spawner thread; true'"));
    report.expect_calls(&[("prepare", 10), ("crunch", 30), ("after", 7)]);
    report.expect_seconds(&[("prepare", 0.1), ("crunch", 0.3), ("after", 0.07)]);
    let in_threads: f64 =
        report.rows("threads").filter_map(|row| row["cpu_seconds"].as_f64()).sum();
    assert_near(in_threads, report.number("cpu_seconds"), 0.1 * in_threads);
    assert_near(
        folder.gprof("fork_workers")["crunch"].seconds,
        report.seconds("crunch", "self_seconds"),
        0.011,
    );
}

#[test]
fn a_spawned_child_has_its_parent_and_a_thread_that_never_runs_has_its_name() {
    let folder = container();
    folder.write(
        "quiet.c",
        r#"#define _GNU_SOURCE
        #include <pthread.h>
        #include <stdlib.h>
        #include <unistd.h>
        static void *rest(void *unused) { for (;;) pause(); }
        int main(void) {
          pthread_t thread;
          pthread_create(&thread, 0, rest, 0);
          pthread_setname_np(thread, "logger");
          return system("exec sleep 1"); }"#,
    );
    folder.run("gcc -O2 -pthread quiet.c -o quiet");
    let report = record(&folder, "--waits ./quiet");
    assert_eq!(thread(&report, "sleep")["parent_pid"], thread(&report, "logger")["pid"]);
}

#[test]
fn timers_see_system_time_at_the_call_that_spent_it() {
    let folder = container();
    let report = undisturbed(|| record(folder.build("system_time", ""), "./system_time"));
    report.expect_seconds(&[("reader", 0.3)]);
    assert!(report.number("system_seconds") > 0.8 * report.seconds("reader", "total_seconds"));
}

#[test]
fn threads_shorter_than_a_tick_get_their_time() {
    let folder = container();
    let report = record(folder.build("short_threads", ""), "./short_threads");
    // The scheduler of a busy machine runs new threads straight after a tick, and so before the next.
    let (seen, all) = (report.seconds("task", "total_seconds"), report.number("cpu_seconds"));
    let is_told = report.notes().contains("only between the kernel's ticks");
    assert!(seen > 0.5 * all || seen > 0.0 && is_told, "{seen} of {all}");
    assert_eq!(report.rows("threads").count(), 2001);
}

#[test]
fn the_rate_and_the_error_are_those_of_the_samples_that_timers_took() {
    let folder = container();
    let report = record(folder.build("caller_share", ""), "-F 20000 ./caller_share");
    let rate = report.json["runs"][0]["frequency"].as_f64().unwrap();
    assert!([100.0, 250.0, 300.0, 1000.0].contains(&rate), "{rate}");
    assert!(report.number("samples") <= 1.5 * rate * report.number("cpu_seconds"));
    // Nearly all the samples are in scan.
    let [seconds, error] =
        ["self_seconds", "self_error_seconds"].map(|field| report.seconds("scan", field));
    assert!(error >= 1.95 * seconds / report.number("samples").sqrt(), "{error} of {seconds}");
    report.expect_seconds(&[("bulk", 0.4)]);
}

#[test]
fn timers_give_whole_stacks_even_where_a_process_may_not_read_itself() {
    let folder = container();
    folder.build("libc_time", "").build("thread_time", "");
    for sandbox in ["", "./sandbox peeks"] {
        for (program, root) in [("libc_time", "main"), ("thread_time", "render")] {
            let line =
                format!("{sandbox} arcprof record --sampler timer -o run.arcprof ./{program}");
            let report = folder.also(&line).report("run.arcprof");
            assert!(report.seconds(root, "total_seconds") > 0.1, "{line}");
            assert!(report.number("truncated_seconds") < 0.02, "{line}");
        }
    }
}

#[test]
fn timers_follow_frame_pointers_past_the_copy_of_the_stack() {
    let folder = container();
    let report = undisturbed(|| record(folder.build("deep", ""), "./deep 50"));
    report.expect_seconds(&[("bottom", 0.2), ("main", 0.2)]);
}

#[test]
fn plugins_at_one_address_keep_their_own_time_by_timers() {
    let folder = container();
    build_plugins(folder.build("plugin_host", ""));
    let report = undisturbed(|| record(&folder, "./plugin_host plain ./red.so 10 ./blue.so 30"));
    report
        .expect_calls(&[("red", 10), ("blue", 30)])
        .expect_seconds(&[("red", 0.1), ("blue", 0.3)]);
}

#[test]
fn with_no_engine_timers_still_sample_and_nothing_is_counted() {
    let folder = container();
    let report =
        undisturbed(|| record(folder.build("caller_share", ""), "--engine none ./caller_share"));
    report.expect_seconds(&[("bulk", 0.4)]);
    assert_eq!(
        (&report.json["calls"], report.calls_if_counted("bulk")),
        (&serde_json::Value::Null, None)
    );
}

#[test]
fn a_program_in_its_own_pid_namespace_is_sampled_by_timers() {
    needs_root();
    let folder = folder();
    let report = undisturbed(|| {
        folder.build("fork_workers", "").record("--sampler timer unshare -fp ./fork_workers")
    });
    report.expect_seconds(&[("prepare", 0.1), ("crunch", 0.3)]);
    assert!(report.rows("threads").all(|thread| thread["pid"].as_u64() > Some(1)));
}

#[test]
fn without_perf_each_threads_waits_and_time_add_up_to_its_life() {
    let folder = container();
    let report = record(&folder, "--waits sleep 1");
    let wall = report.json["runs"][0]["wall_seconds"].as_f64().unwrap();
    let sleeper = thread(&report, "sleep");
    let waited = sleeper["wait_seconds"].as_f64().unwrap();
    assert!((0.99..=wall).contains(&waited), "{waited} of {wall}");
    let without_stack = report.function("[no stack]")["wait_seconds"].as_f64().unwrap_or(0.0);
    assert!(waited - without_stack > 0.5, "{without_stack} of {waited}");
    assert_says(&report.notes(), "Without perf, each thread's waiting");
}

#[test]
fn a_running_process_has_its_waits_without_perf() {
    let folder = container();
    let mut puppet = Puppet::start(folder.build("puppet", ""), "./puppet");
    folder.run(&format!(
        "./sandbox perf arcprof record --waits -d 1s -o run.arcprof -p {}",
        puppet.pid
    ));
    puppet.obey("spin 1");
    let report = folder.report("run.arcprof");
    assert!(report.seconds("main", "wait_seconds") > 0.5, "{}", report.json);
}

#[test]
fn an_option_that_needs_perf_is_named() {
    let folder = container();
    for (line, words) in [
        ("./sandbox perf arcprof record --sampler perf touch ran", "--sampler perf needs perf"),
        ("arcprof record --sampler timer --kernel-stacks touch ran", "--kernel-stacks needs perf"),
        ("arcprof record --sampler timer -p $$", "can't go with -p"),
    ] {
        let ran = folder.attempt(line);
        assert_eq!(ran.status, 125, "{line}");
        assert_says(&ran.err, words);
    }
    assert!(!folder.path("ran").exists());
}

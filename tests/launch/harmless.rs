//! The program runs as it would without arcprof.

use crate::support::*;

#[test]
fn a_program_inherits_exactly_what_it_would_have() {
    needs_root();
    let folder = folder();
    let setting = "trap '' PIPE HUP; ulimit -Sn 123; exec 7</dev/null; env LD_PRELOAD=libm.so.6";
    for flags in ["", "-static"] {
        folder.build("surroundings", flags);
        for command in ["./surroundings", "sh -c './surroundings; true'"] {
            let alone = folder.run(&format!("{setting} {command}")).out;
            for engine in ["inline", "uprobe", "none"] {
                let watched =
                    folder.run(&format!("{setting} arcprof record --engine {engine} -- {command}"));
                assert_eq!(watched.out, alone, "{command} {flags}, by {engine}");
            }
        }
    }
}

#[test]
fn a_librarys_constructor_sees_nothing_of_ours_and_its_children_are_counted() {
    let folder = folder();
    folder.build("calls", "").run("gcc -O2 -fPIC -shared src/constructor.c -o libearly.so");
    // An old libpthread has its own constructor run first, in place of the agent's.
    folder.build("surroundings", "-Wl,--no-as-needed -L. -learly -lpthread '-Wl,-rpath,$ORIGIN'");
    let alone = folder.run("./surroundings").out;
    assert_eq!(folder.record("./surroundings").expect_calls(&[("leaf", 30)]).out, alone);
}

#[test]
fn the_standard_streams_are_the_programs() {
    let ran = folder().run("echo in | arcprof record -q -- sh -c 'cat; echo err >&2'");
    assert_eq!((&*ran.out, &*ran.err), ("in\n", "err\n"));
}

#[test]
fn the_inline_engine_interrupts_no_system_call() {
    let report = folder().build("eintr_poll", "").record("./eintr_poll mask");
    assert_eq!(report.out, "interrupted=0\n");
    report.expect_seconds(&[("chunk", 0.4)]);
}

#[test]
fn glibcs_timer_does_not_kill_the_next_program() {
    let folder = folder();
    folder.run("gcc -O2 -pg src/sandbox.c -o launcher && gcc -O2 src/caller_share.c -o plain");
    assert_eq!(folder.attempt("./launcher perf ./plain").status, 128 + libc::SIGPROF);
    folder.record("./launcher perf ./plain").expect_seconds(&[("scan", 0.4)]);
}

#[test]
fn a_sandbox_that_kills_for_a_socket_is_not_provoked() {
    needs_root();
    let folder = folder();
    folder.build("calls", "").run("gcc -O2 src/sandbox.c -o sandbox");
    let report = folder.record("./sandbox socket ./calls 100");
    assert_eq!(report.json["calls_exact"], false);
    assert_says(&report.notes(), "Calls in calls were not all counted");
    folder.record("--engine uprobe ./sandbox socket ./calls 100").expect_calls(&[("leaf", 100)]);
}

#[test]
fn a_bystander_is_neither_counted_nor_sampled() {
    needs_root();
    let folder = folder();
    folder.build("calls", "").build("hot_spot", "");
    let _bystanders =
        ["./calls 99999999999", "./hot_spot 60000"].map(|line| Talk::start(&folder, line));
    for engine in ENGINES {
        let report = folder.record(&format!("--engine {engine} sh -c './calls 50; sleep 0.3'"));
        report.expect_calls(&[("leaf", 50)]).expect_absent(&["stuck"]);
    }
}

#[test]
fn signals_that_the_program_ignores_neither_end_its_wait_nor_prolong_it_for_ever() {
    needs_root();
    let folder = folder();
    folder.build("patient", "");
    for engine in ENGINES {
        assert_eq!(folder.record(&format!("--engine {engine} ./patient")).out, "0\n");
    }
}

#[test]
fn a_later_seccomp_filter_kills_nothing_for_the_agents_calls() {
    let folder = folder();
    for flags in ["", "-static"] {
        folder.build("confined", flags);
        for (options, way) in [("", "prctl"), ("", "syscall"), ("--count-all", "syscall")] {
            let report = folder.record(&format!("{options} ./confined {way}"));
            assert_eq!(report.out, "done\n", "{flags} {options} {way}");
            // Without that instruction, stubs need a system call for each child, which is forbidden.
            if options.is_empty() || folder.attempt("grep -q fsgsbase /proc/cpuinfo").status == 0 {
                report.expect_calls(&[("work", 4)]);
            } else {
                assert_says(&report.notes(), "because of a seccomp filter");
            }
        }
    }
}

#[test]
fn strict_mode_stops_the_timing_of_calls_and_not_the_program() {
    let report = folder().build("confined", "").record("--latency work ./confined strict");
    assert_eq!((&*report.out, &report.json["calls_exact"]), ("done\n", &false.into()));
}

#[test]
fn a_debugger_and_arcprof_both_hear_of_each_plugin() {
    let folder = folder();
    folder.write("plugin.c", "int enter(int x) { return x + 1; }");
    folder.write(
        "host.c",
        "#include <dlfcn.h>
         int main(int count, char **paths) {
           for (int i = 1; i < count; i++) {
             void *plugin = dlopen(paths[i], RTLD_NOW);
             for (int call = 0; call < 3; call++) ((int (*)(int))dlsym(plugin, \"enter\"))(i);
             dlclose(plugin);
           }
         }",
    );
    folder.run("gcc -pg host.c -o host -ldl && gcc -pg -shared -fPIC plugin.c -o one.so");
    folder.run("gcc -pg -shared -fPIC -O1 plugin.c -o two.so");
    let report = folder.record(
        "gdb -nx -q -batch -ex 'set breakpoint pending on' -ex 'break enter' -ex 'ignore 1 100' \
         -ex run -ex 'info breakpoints' --args ./host ./one.so ./two.so",
    );
    assert_says(&report.out, "already hit 6 times");
    let rows = report.rows("functions").filter(|row| row["name"] == "enter");
    assert_eq!(Vec::from_iter(rows.map(|row| row["calls"].as_u64())), [Some(3); 2]);
}

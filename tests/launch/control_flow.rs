//! Programs that do more than call and return.

use crate::support::*;

#[test]
fn exceptions_and_cpp_coroutines_are_counted() {
    needs_root();
    let folder = folder();
    folder.run("g++ -std=c++20 -O2 -g -pg src/shapes.cpp -o shapes");
    for engine in ENGINES {
        let report = folder.record(&format!("--engine {engine} ./shapes"));
        assert_eq!(report.out, "50\n");
        report.expect_calls(&[("geometry::Guard::~Guard()", 100), ("produce(int)", 10)]);
    }
}

#[test]
fn longjmp_swapcontext_and_tail_calls_are_counted() {
    needs_root();
    let folder = folder();
    folder.build("jumps", "");
    for engine in ENGINES {
        let report = folder.record(&format!("--engine {engine} ./jumps"));
        report.expect_calls(&[("leap", 100), ("in_coroutine", 20), ("hop", 30), ("landing", 30)]);
        report.expect_seconds(&[("coroutine", 0.2)]);
        assert!(report.number("truncated_seconds") < 0.02);
        assert_eq!(report.arc("main", "landing")["calls"], 30, "as docs/accuracy.md says");
    }
}

#[test]
fn nested_and_realigned_functions_keep_their_registers_and_callers() {
    needs_root();
    let folder = folder();
    for flags in ["-O0", "-O2", "-mfentry", "-mfentry -static", "-mstackrealign"] {
        folder.build("live_regs", flags);
        for engine in ENGINES {
            let report = folder.record(&format!("--engine {engine} ./live_regs"));
            assert_eq!(report.out, "ok\n");
            report.expect_calls(&[("eight", 1000), ("varargs", 1000)]);
            assert_eq!(report.arc("main", "realigned")["calls"], 1000, "{flags}, by {engine}");
            assert_eq!(report.arc("outer", "inner.0")["calls"], 1000, "{flags}, by {engine}");
        }
    }
}

#[test]
fn an_openmp_region_is_a_function_of_its_own() {
    needs_root();
    let folder = folder();
    folder.build("openmp", "-fopenmp");
    for engine in ENGINES {
        let report = folder.record(&format!("--engine {engine} ./openmp"));
        report
            .expect_calls(&[("main._omp_fn.0", 4), ("cell", 40)])
            .expect_seconds(&[("cell", 0.4)]);
    }
}

#[test]
fn moncontrol_pauses_calls_and_time() {
    needs_root();
    let folder = folder();
    for flags in ["", "-static"] {
        folder.build("paused", flags);
        for engine in ENGINES {
            let report = folder.record(&format!("--engine {engine} ./paused"));
            report
                .expect_calls(&[("measured", 20)])
                .expect_seconds(&[("measured", 0.2)])
                .expect_absent(&["warm_up"]);
            assert_near(report.number("paused_seconds"), 0.3, 0.07);
        }
    }
}

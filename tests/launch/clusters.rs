//! MPI, and programs that are bound to some CPUs.

use crate::support::*;

const MPIRUN: &str = "mpirun --allow-run-as-root --oversubscribe --mca btl self,vader --mca pml ob1 \
                      --mca oob_tcp_if_include lo";

fn cpus() -> usize {
    let cpus = std::thread::available_parallelism().unwrap().get();
    assert!(cpus > 1, "this test needs two CPUs");
    cpus
}

#[test]
fn mpi_ranks_add_up_in_one_report() {
    needs_root();
    let folder = folder();
    folder.run("mpicc -O2 -g -pg src/solver.c -o solver");
    for engine in ENGINES {
        let ran = folder.run(&format!(
            "{MPIRUN} -n 4 arcprof record --engine {engine} -o '{engine}.%h.%p.arcprof' -- ./solver"
        ));
        assert_eq!(ran.out, "1000\n");
        let report = folder.report(&format!("{engine}.$(uname -n).*.arcprof"));
        report.expect_calls(&[("relax", 1000), ("main", 4)]);
        assert_eq!(report.rows("runs").count(), 4);
    }
}

#[test]
fn every_rank_is_sampled_within_a_small_limit_on_locked_memory() {
    needs_root();
    let folder = public_folder();
    folder.build("fork_workers", "");
    // No other test has this user, and so none takes from its pool.
    let user = "prlimit --memlock=65536 setpriv --reuid=54321 --regid=54321 --clear-groups";
    let ranks = 4 * cpus();
    for binding in ["hwthread:overload-allowed", "none"] {
        let record = "arcprof record -q --no-gmon -o 'rank.%p.arcprof' -- ./fork_workers";
        folder
            .run(&format!("rm -f rank.*; {MPIRUN} --bind-to {binding} -n {ranks} {user} {record}"));
        let profiles = folder.run("ls rank.*").out;
        assert_eq!(profiles.lines().count(), ranks);
        for profile in profiles.lines() {
            folder
                .report(profile)
                .expect_calls(&[("crunch", 30)])
                .expect_seconds(&[("crunch", 0.3)]);
        }
    }
}

#[test]
fn a_rank_has_rings_only_on_its_own_cpus() {
    let folder = folder();
    let rings = |binding| {
        let count = "sh -c 'grep -c perf_event /proc/$PPID/maps'";
        let line =
            format!("{MPIRUN} --bind-to {binding} -n 2 arcprof record -q -o /dev/null {count}");
        folder.run(&line).out
    };
    assert_eq!(rings("hwthread"), "3\n3\n");
    assert_eq!(rings("none"), format!("{}\n", 3 * cpus()).repeat(2));
}

#[test]
fn a_program_that_leaves_its_cpus_is_still_sampled_and_a_rank_that_does_is_reported() {
    needs_root();
    let (folder, last) = (public_folder(), cpus() - 1);
    folder.build("fork_workers", "");
    for user in ["", AS_NOBODY] {
        let record = |setting| {
            let record = format!("arcprof record -o run.arcprof taskset -c {last} ./fork_workers");
            folder.run(&format!("{setting} taskset -c 0 {user} {record}"));
            folder.report("run.arcprof")
        };
        let alone = record("");
        alone.expect_calls(&[("crunch", 30)]).expect_seconds(&[("crunch", 0.3)]);
        assert!(!alone.notes().contains("affinity"));
        let rank = record("OMPI_COMM_WORLD_LOCAL_SIZE=2");
        assert_eq!((rank.calls("crunch"), &rank.json["calls_exact"]), (30, &false.into()));
        assert_says(&rank.notes(), "changed its affinity");
        assert_near(rank.number("unsampled_seconds"), 0.4, 0.06);
    }
}

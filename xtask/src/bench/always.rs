//! What it costs to leave the daemon on with `programs = "all"`, beside `perf record -a -g`.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use arcprof_testkit::{Cgroup, Folder, Puppet, Talk, kilobytes};

use super::daemon::cpu_seconds;
use super::median;
use super::servers::{self, PGBENCH, REDIS_BENCHMARK};
use crate::system;

const IDLE_PROCESSES: usize = 500;
const MINUTE: Duration = Duration::from_secs(60);
const MINUTES_IN_A_DAY: u32 = 24 * 60;

/// A shell's loop, which ends with all that it has started when this is dropped.
struct Load(Talk);

impl Load {
    fn start(folder: &Folder, wrapper: &str, line: &str) -> Load {
        folder.write("load", "while :; do eval \"$1\" > /dev/null 2>&1 || sleep 1; done");
        Load(Talk::start(folder, &format!("{wrapper} sh load '{line}'")))
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        if let Some(group) = rustix::process::Pid::from_raw(self.0.pid() as i32) {
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
    }
}

/// Its share of all CPUs in the next minutes, and its peak memory so far.
fn watch(folder: &Folder, profiler: &Talk, minutes: u32) -> String {
    let cpus = std::thread::available_parallelism().map_or(1, usize::from) as f64;
    let (before, began) = (cpu_seconds(folder, profiler), Instant::now());
    std::thread::sleep(minutes * MINUTE);
    let share = (cpu_seconds(folder, profiler) - before) / began.elapsed().as_secs_f64() / cpus;
    let [now, peak] = ["VmRSS", "VmHWM"].map(|field| kilobytes(profiler.pid(), field) / 1024);
    format!("{:.2}% | {now} MiB | {peak} MiB", 100.0 * share)
}

fn mebibytes(folder: &Folder, files: &str) -> Result<f64> {
    let sizes = folder.run(&format!("du -ck {files} | tail -1 | cut -f1")).out;
    Ok(sizes.trim().parse::<f64>()? / 1024.0)
}

/// Fills each program's folder with a day of older files.
fn add_a_day(folder: &Folder) -> Result<()> {
    let times = (1..=MINUTES_IN_A_DAY).map(|back| SystemTime::now() - (60 + back) * MINUTE);
    let seconds = times
        .map(|time| Ok(format!("@{}\n", time.duration_since(SystemTime::UNIX_EPOCH)?.as_secs())));
    folder.write("times", seconds.collect::<Result<String>>()?);
    let names = folder.run("date -u -f times +%FT%H%M%S.000000Z.arcprof").out;
    for program in folder.path("out").read_dir()? {
        let program = program?.path();
        let Some(file) = program.read_dir()?.next() else { continue };
        let old = program.join("old");
        std::fs::copy(file?.path(), &old)?;
        std::fs::File::open(&old)?.set_modified(SystemTime::now() - 60 * MINUTE)?;
        names.lines().try_for_each(|name| std::fs::hard_link(&old, program.join(name)))?;
    }
    Ok(())
}

/// The builds and restarts go on for as many minutes as there are rounds.
pub fn run(folder: &Folder, rounds: u32) -> Result<()> {
    ensure!(system::is_root(), "this benchmark needs root");
    // The cgroup keeps perf to the benchmark's own processes.
    let cgroup = Cgroup::create();
    let inside = &cgroup.enter("load");
    let mut servers = servers::start(folder, inside);
    folder.run(
        "mkdir in/gcc && cp $(gcc -print-prog-name=cc1) /usr/bin/as in/gcc && gcc -O2 src/work.c -o in/work",
    );
    let idle = format!("{inside} in/work");
    let _idle = Vec::from_iter((0..IDLE_PROCESSES).map(|_| Puppet::start(folder, &idle)));
    let line =
        "arcprof daemon --programs all --output-dir out --socket sock --match \"$PWD/in/*\" 2>&1";
    let mut daemon = Talk::start(folder, line);
    daemon.hear_until("ready");
    println!(
        "\n| With {IDLE_PROCESSES} processes | Of the machine | Memory | Its peak | Files for a day |"
    );
    println!("|---|--:|--:|--:|--:|");
    println!("| All idle | {} | |", watch(folder, &daemon, 1));

    let clients = [
        format!("{PGBENCH} -c 4 -T 60 postgres"),
        format!("{REDIS_BENCHMARK} -t set,get,lpush,lpop,sadd -r 10000 -q"),
    ];
    let loads = clients.map(|line| Load::start(folder, inside, &line));
    let files_for_a_day = |minutes: u32| {
        folder.run("arcprof ctl snapshot --socket sock");
        let before = mebibytes(folder, "out")?;
        let figures = watch(folder, &daemon, minutes);
        folder.run("arcprof ctl snapshot --socket sock");
        let size = (mebibytes(folder, "out")? - before) * f64::from(MINUTES_IN_A_DAY / minutes);
        anyhow::Ok(format!("{figures} | {size:.0} MiB"))
    };
    println!("| PostgreSQL and Redis fill every CPU | {} |", files_for_a_day(5)?);
    add_a_day(folder)?;
    let [seconds] = median(folder, 3, ["arcprof report --from '5m ago' out".into()]);

    let only_ours = cgroup.name().display();
    let line = format!("perf record -q -a -g -F 100 -e cpu-clock -G {only_ours} -o perf.data");
    let mut perf = Talk::start(folder, &line);
    let figures = watch(folder, &perf, 1);
    perf.signal(arcprof_testkit::Signal::SIGINT);
    perf.finish();
    let size = mebibytes(folder, "perf.data")? * f64::from(MINUTES_IN_A_DAY);
    println!("| The same for `perf record -a -g -F 100` | {figures} | {size:.0} MiB |");
    drop(loads);

    let churn = [
        "gcc -Bin/gcc -O2 src/work.c -o in/built && in/built 1 && rm in/built",
        &format!(
            "{PGBENCH} -C -S -T 5 postgres; timeout 1 in/redis-server --port 0 --unixsocket other; :"
        ),
    ];
    let loads = churn.map(|line| Load::start(folder, inside, line));
    for minute in 1..=rounds {
        println!("| Builds and restarts, minute {minute} | {} | |", watch(folder, &daemon, 1));
    }
    drop(loads);
    daemon.interrupt();
    servers.iter_mut().for_each(Talk::interrupt);
    println!(
        "\nFive minutes of a day's folder are reported in {seconds:.2} s, while every CPU is busy."
    );
    Ok(())
}

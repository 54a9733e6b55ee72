//! What a start, a process, a thread and a plugin cost.

use arcprof_testkit::Folder;

use super::middle;

struct Usage {
    seconds: f64,
    mebibytes: f64,
}

/// The median CPU time and peak memory of a command. `before` runs ahead of each round.
fn usage(folder: &Folder, rounds: u32, before: &str, command: &str) -> Usage {
    let (mut seconds, mut mebibytes) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        folder.also(before).run(&format!(
            "bash -c 'TIMEFORMAT=\"%3U %3S\"; time /usr/bin/time -o peak -f %M {command} >/dev/null 2>&1' 2>used"
        ));
        let sum = |name| -> f64 {
            let text = std::fs::read_to_string(folder.path(name)).unwrap_or_default();
            text.split_whitespace().filter_map(|word| word.parse::<f64>().ok()).sum()
        };
        seconds.push(sum("used"));
        mebibytes.push(sum("peak") / 1024.0);
    }
    Usage { seconds: middle(seconds), mebibytes: middle(mebibytes) }
}

/// How much of the cost of stubs is the kernel's copying, which no change to arcprof could save. The commands take
/// turns, since the price of a new page drifts.
fn floors(folder: &Folder, rounds: u32, record: &str, loads: &[(&str, &str)]) {
    folder.run("gcc -O2 -shared -fPIC src/floor.c -o floor.so");
    println!(
        "\n| CPU time over that with no option | copying alone | `--count-all` |\n|---|--:|--:|"
    );
    for (name, command) in loads {
        let (mut copied, mut counted) = (Vec::new(), Vec::new());
        for _ in 0..3 * rounds {
            let [sampling, copying, counting] =
                ["", "env FLOOR_IS_FIRST=1 LD_PRELOAD=./floor.so", "--count-all"].map(|words| {
                    usage(folder, 1, "true", &format!("{record} {words} {command}")).seconds
                });
            copied.push(copying / sampling);
            counted.push(counting / sampling);
        }
        println!("| {name} | {:.1} | {:.1} |", middle(copied), middle(counted));
    }
}

pub fn run(folder: &Folder, rounds: u32) {
    const COLD: &str = "rm -rf bin/cache";
    folder.write("plugin.c", "int enter(int x) { return x * 3 + 1; }");
    folder.write("execs.sh", "for i in $(seq 500); do /bin/true; done");
    folder.run(
        "gcc -O2 -pthread src/many.c -o many -ldl && gcc -O2 -shared -fPIC plugin.c -o p.so && \
         for i in $(seq 1000); do cp p.so p$i.so; done",
    );
    let record = "arcprof record --no-gmon -o run.arcprof";
    println!(
        "\n| load | alone | no option | `--count-all` | its first run | `perf record -g` | cachegrind |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    let loads = [
        ("`python3 -c pass`", "/usr/bin/python3 -c pass"),
        ("`clang --version`", "clang-19 --version"),
        ("500 execs of `/bin/true`", "sh execs.sh"),
        ("100 plugins", "./many plugins 100"),
        ("1,000 plugins", "./many plugins 1000"),
        ("2,000 idle threads", "./many threads 2000"),
        ("5,000 forks in turn", "./many forks 5000"),
    ];
    for (name, command) in loads {
        let perf = "perf record -g -N -e cpu-clock -F 1000 -o perf.data";
        // It takes a tenth of a second for each process, and allows 500 threads.
        let cachegrind =
            "valgrind --tool=cachegrind --cache-sim=no --cachegrind-out-file=/dev/null";
        let suits_cachegrind =
            !["execs", "threads", "forks"].iter().any(|word| command.contains(word));
        print!("| {name} |");
        for (tool, before, is_run) in [
            ("", "true", true),
            (record, "true", true),
            (&format!("{record} --count-all"), &*format!("{record} --count-all {command}"), true),
            (&format!("{record} --count-all"), COLD, true),
            (perf, "true", which::which("perf").is_ok()),
            (cachegrind, "true", suits_cachegrind && which::which("valgrind").is_ok()),
        ] {
            if is_run {
                let Usage { seconds, mebibytes } =
                    usage(folder, rounds, before, &format!("{tool} {command}"));
                print!(" {seconds:.2} s, {mebibytes:.0} MiB");
            }
            print!(" |");
        }
        println!();
    }
    floors(folder, rounds, record, &loads[..2]);
}

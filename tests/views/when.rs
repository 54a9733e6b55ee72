//! Windows of time, waits and latencies.

use super::*;
use crate::support::*;

/// Records `burst`, and returns the seconds after its start at which its spikes began and ended.
fn record_burst(folder: &Folder, options: &str) -> (Report, [f64; 2]) {
    let report = folder.build("burst", "").record(&format!("{options} ./burst"));
    let start = report.json["runs"][0]["started_unix_seconds"].as_f64().unwrap();
    let times =
        Vec::from_iter(report.out.split_whitespace().map(|word| word.parse::<f64>().unwrap()));
    (report, [times[0] - start, times[1] - start])
}

/// The commands that a report suggests, each on a line of its own.
fn suggestions(text: &str) -> Vec<&str> {
    text.lines().filter_map(|line| line.trim().strip_prefix("arcprof report ")).collect()
}

#[test]
fn every_reader_shows_only_the_window() {
    let folder = folder();
    let (_, [began, ended]) = record_burst(&folder, "");
    let window = format!("--from {:.3}s --to {:.3}s", began - 0.1, ended + 0.1);
    let part = folder.report(&format!("{window} run.arcprof"));
    part.expect_calls(&[("spike", 30)])
        .expect_absent(&["steady"])
        .expect_seconds(&[("spike", 0.3)]);
    assert_says(&part.notes(), "slices of 0.100 s");
    assert_near(part.json["window"]["start_seconds"].as_f64().unwrap(), began - 0.15, 0.051);
    assert_eq!(part.json["timeline"][0]["start_seconds"], part.json["window"]["start_seconds"]);

    for reader in [
        "report",
        "report --format dot",
        "annotate --format json 's*'",
        "export --format folded",
        "gprof -b",
    ] {
        let ran = folder.run(&format!("arcprof {reader} {window} run.arcprof"));
        assert!(ran.out.contains("spike") && !ran.out.contains("steady"), "{reader}: {}", ran.out);
        assert_says(&(ran.out + &ran.err), "of the recording is here");
    }
    let ran = folder.run(&format!("arcprof merge -o part {window} run.arcprof"));
    assert_says(&ran.err, "of the recording is here");
    assert_eq!(folder.report("part").json["functions"], part.json["functions"]);
}

#[test]
fn the_report_points_at_a_burst_with_a_command_that_shows_it() {
    let folder = folder();
    record_burst(&folder, "");
    folder.run("mkdir runs && cp run.arcprof runs");
    for (files, form) in [("run.arcprof", "s --to "), ("runs", "Z --to ")] {
        let text = folder.run(&format!("arcprof report {files}")).out;
        assert_says(&text, "spike used");
        let commands = suggestions(&text);
        assert!(
            commands.iter().all(|command| command.contains(form) && command.ends_with(files)),
            "{text}"
        );
        let shows_it = |command: &&str| {
            let part = folder.report(command);
            part.calls_if_counted("spike") >= Some(15) && part.function("steady").is_null()
        };
        assert!(commands.iter().any(shows_it), "{text}");
    }
}

#[test]
fn a_folder_is_one_line_of_time() {
    let folder = folder();
    let (first, _) = record_burst(&folder, "");
    folder.run("mkdir runs && mv run.arcprof runs/z.arcprof");
    let (second, [began, ended]) = record_burst(&folder, "");
    folder.run("mv run.arcprof runs/a.arcprof && arcprof merge -o sum runs");
    let [first, second] =
        [first, second].map(|report| report.json["runs"][0]["started_unix_seconds"].as_f64());
    let later = second.unwrap() - first.unwrap();
    let window = format!("--from {:.3} --to {:.3}", later + began - 0.1, later + ended + 0.1);
    for files in ["runs", "sum"] {
        folder
            .report(&format!("{window} {files}"))
            .expect_calls(&[("spike", 30)])
            .expect_absent(&["steady"]);
        let whole = folder.report(files);
        for field in ["calls", "cpu_seconds"] {
            let sum = whole.rows("timeline").map(|slice| slice[field].as_f64().unwrap()).sum();
            assert_near(sum, whole.number(field), 1e-6);
        }
    }
}

#[test]
fn diff_compares_two_windows_of_one_recording() {
    let folder = folder();
    let (_, [began, ended]) = record_burst(&folder, "");
    let (before, after) = (began - 0.15, ended + 0.1);
    let windows = format!("--old-to {before:.3} --new-from {before:.3} --new-to {after:.3}");
    let changes = &json(&folder, &format!("diff {windows} run.arcprof"))["functions"];
    assert_eq!(entry(changes, "name", "spike")["calls"]["change"], 30);
    assert_eq!(entry(changes, "name", "steady")["calls"]["change"], -10);
    assert_eq!(folder.attempt("arcprof diff run.arcprof").status, 2);
}

#[test]
fn what_a_profile_cannot_answer_is_said_plainly() {
    let folder = folder();
    folder.build("calls", "").record("./calls 10");
    folder.run("cp src/../samples/version-1.arcprof old");
    for (arguments, words) in [
        ("report --from 1h run.arcprof", "outside the recording"),
        ("report --to 2001-01-01T00:00:00Z run.arcprof", "outside the recording"),
        ("report --from 2s --to 1s run.arcprof", "--from is not before --to"),
        ("report --metric wait run.arcprof", "Record it with --waits"),
        ("report --from 0.1s old", "has no timeline"),
        ("export --format speedscope old", "no timeline"),
        ("gprof --to 1s calls gmon.out", "has no timeline"),
    ] {
        let ran = folder.attempt(&format!("arcprof {arguments}"));
        assert_eq!(ran.status, 1, "{arguments}");
        assert_says(&ran.err, words);
    }
    assert_says(&folder.run("arcprof report old").out, "no timeline");
    let old = folder.report("old");
    assert!(old.json["timeline"].is_null() && old.function("crunch")["wait_seconds"].is_null());
    assert_says(
        &folder.run("arcprof report old run.arcprof").out,
        "1 of these 2 runs have no timeline",
    );
}

#[test]
fn the_metric_chooses_the_time_of_every_view() {
    needs_root();
    let folder = folder();
    let (report, _) = record_burst(&folder, "--waits");
    let waited = report.seconds("rest", "wait_seconds");
    assert_near(waited - report.seconds("rest", "preempted_seconds"), 0.8, 0.1);
    for view in
        ["report", "report --format tree", "report --format dot", "report --format flamegraph"]
    {
        let text = folder.run(&format!("arcprof {view} --metric wait run.arcprof")).out;
        assert!(text.contains("rest") && text.contains(&format!("{waited:.3}")), "{view}: {text}");
    }
    let wall = report.number("cpu_seconds") + report.number("wait_seconds");
    for (metric, truth) in [("wait", report.number("wait_seconds")), ("wall", wall)] {
        let text = folder
            .run(&format!("arcprof export --format folded --metric {metric} run.arcprof"))
            .out;
        let microseconds =
            text.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        assert_near(microseconds.sum::<f64>() / 1e6, truth, 0.001);
        assert!(text.lines().any(|line| line.contains(";rest;") && line.contains(";[blocked] ")));
    }
    folder.run("arcprof merge -o sum run.arcprof");
    let sorted = folder.report("--metric wait sum");
    // On a busy machine, a function that computes can wait longer for a CPU than this one sleeps.
    let waits = sorted.rows("functions").map(|row| row["self_wait_seconds"].as_f64().unwrap());
    assert!(waits.is_sorted_by(|earlier, later| earlier >= later));
    assert!(sorted.seconds("clock_nanosleep", "self_wait_seconds") > 0.7);
    assert_eq!(sorted.function("spike"), report.function("spike"));
}

#[test]
fn the_options_beside_a_slow_call_show_it() {
    let folder = folder();
    let (report, _) = record_burst(&folder, "--latency rest --latency spike");
    let text = folder.run("arcprof report run.arcprof").out;
    let row = text.lines().find(|line| line.ends_with(" rest")).unwrap();
    let row = Vec::from_iter(row.split_whitespace());
    assert_eq!([row[0], row[1], row[3]], ["2", "0", "ms"]);
    assert_near(row[2].parse().unwrap(), 450.0, 58.0);

    let slowest = text.lines().skip_while(|line| *line != "Slowest calls of rest").nth(2).unwrap();
    let options = &slowest[slowest.find("--from").unwrap()..];
    let part = folder.report(&format!("--from 0 run.arcprof {options}"));
    let [found, whole] = [&part, &report].map(|report| &report.function("rest")["latency"]);
    assert_eq!((&found["calls"], &found["slowest"][0]), (&1.into(), &whole["slowest"][0]));
}

#[test]
fn a_sum_keeps_latencies_and_diff_compares_them() {
    let folder = folder();
    folder.write(
        "naps.c",
        "#include <stdlib.h>
         #include <unistd.h>
         void nap(int microseconds) { usleep(microseconds); }
         void quit(void) { exit(0); }
         int main(int count, char **words) {
           for (int i = 0; i < atoi(words[1]); i++) nap(atoi(words[2]));
           quit();
         }",
    );
    let record = "arcprof record --latency nap --latency quit";
    folder.run(&format!(
        "gcc -pg naps.c && {record} -o old ./a.out 20 1000 && {record} -o new ./a.out 5 100000"
    ));
    folder.run("arcprof merge -o sum old new");
    let sum = folder.report("sum");
    let seconds = |value: &Value| value.as_f64().unwrap();
    let (nap, quit) = (&sum.function("nap")["latency"], &sum.function("quit")["latency"]);
    assert_eq!([&nap["calls"], &quit["calls"], &quit["untimed_calls"]], [25, 0, 2]);
    assert!(seconds(&nap["p50_seconds"]) < 0.05 && seconds(&nap["p90_seconds"]) > 0.098, "{nap}");
    assert!(quit["p50_seconds"].is_null());
    assert_says(&folder.run("arcprof report sum").out, "Counted and not timed: 2 calls");

    let diff = json(&folder, "diff old new");
    let latency = &entry(&diff["functions"], "name", "nap")["latency"];
    assert!(
        seconds(&latency["new"]["p50_seconds"]) > 2.0 * seconds(&latency["old"]["p50_seconds"])
    );
    assert_says(
        &folder.run("arcprof diff old new").out,
        "timed median 90% 99% longest function old 20 ",
    );
}

#[test]
fn a_window_is_a_repeat_only_of_what_it_overlaps() {
    let folder = folder();
    record_burst(&folder, "");
    folder.run("arcprof merge -o early --to 300ms run.arcprof && arcprof merge -o late --from 300ms run.arcprof");
    assert!(!folder.report("early late").notes().contains("more than once"));
    for files in ["late run.arcprof", "run.arcprof late"] {
        assert_says(&folder.report(files).notes(), "more than once");
    }
}

#[test]
fn a_window_has_no_time_per_call_for_a_few_calls() {
    let folder = folder();
    record_burst(&folder, "");
    let per_call = |options: &str, name: &str| {
        let text =
            folder.run(&format!("arcprof report {options} --function {name} run.arcprof")).out;
        let row = text
            .lines()
            .find(|line| line.contains('%') && line.ends_with(&format!("  {name}")))
            .unwrap();
        row.split_whitespace().nth_back(1) != Some("-")
    };
    assert_eq!([per_call("", "main"), per_call("--to 200ms", "main")], [true, false]);
    assert!(per_call("--from 100ms", "spike"));
}

#[test]
fn a_window_leaves_out_the_short_processes_that_waited_elsewhere() {
    needs_root();
    let folder = folder();
    folder.record("--waits sh -c 'sleep 1; for i in $(seq 50); do /bin/true; done'");
    let window = folder.report("--from 100ms --to 800ms run.arcprof");
    assert!(window.rows("threads").all(|thread| thread["name"] != "true"), "{}", window.json);
}

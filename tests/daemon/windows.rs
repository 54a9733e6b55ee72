//! Asking the daemon's folder what happened at some time.

use super::*;

#[test]
fn a_window_takes_a_time_of_day_or_a_time_ago_and_opens_only_its_own_files() {
    let folder = with_programs();
    let daemon = start(&folder, "");
    let (zone, mut files, mut times) = ("TZ=XYZ-5:30", Vec::new(), Vec::new());
    for calls in [1, 20, 300, 4000, 50_000] {
        // The slice of time that a bound is in must have no call.
        let line = format!("sleep 0.2; {zone} date +%T.%N; sleep 0.2; ./calls {calls}");
        times.push(folder.run(&line).out.trim().to_owned());
        files.push(snapshot(&folder));
    }
    stop(&folder, daemon);
    let leaf = |arguments: &str| {
        let text = folder.run(&format!("{zone} arcprof report --format json {arguments}")).out;
        Report { json: serde_json::from_str(&text).unwrap(), out: String::new() }.calls("leaf")
    };
    let middle = format!("--from {} --to {}", times[2], times[3]);
    assert_eq!(leaf(&format!("{middle} {}", files.concat())), 300);
    assert_eq!(leaf("--from '1h ago' --to now out"), 54_321);
    assert_eq!(leaf(&format!("--since {} out", times[2])), 54_000);
    assert_says(&folder.attempt("arcprof report --to '1h ago' out").err, "outside the recording");
    assert_says(&folder.attempt("arcprof report --until 1h out").err, "no run started");

    folder.run(&format!(
        "for file in {} {} {}; do echo damaged > $file; done",
        files[0], files[1], files[4]
    ));
    assert_eq!(leaf(&format!("{middle} out")), 300);
    for reader in ["annotate leaf", "export --format folded", "merge -o sum", "diff out"] {
        folder.run(&format!("{zone} arcprof {reader} {middle} out"));
    }
    assert_says(&folder.attempt("arcprof report out").err, "not an arcprof profile");
}

#[test]
fn a_report_with_no_file_points_to_the_daemons_folder() {
    let folder = with_programs();
    // The default socket, in a /run of its own.
    let line =
        "mount -t tmpfs none /run && exec arcprof daemon --output-dir out --match \"$PWD/*\"";
    let mut daemon = start_as(&folder, &format!("unshare --mount sh -c '{line}'"));
    let beside = format!("nsenter --mount --wd --target {}", daemon.pid());
    let refusal = folder.attempt(&format!("{beside} arcprof report")).err;
    assert_says(&refusal, &format!("report --from '5m ago' {}", folder.path("out").display()));
    daemon.interrupt();
}

//! Folded stacks, read as flame graph tools read them.

use super::*;

/// The seconds in the stacks that have these frames.
fn seconds(text: &str, frames: &str) -> f64 {
    let lines = text.lines().map(|line| line.rsplit_once(' ').unwrap());
    let through = lines.filter(|(stack, _)| format!(";{stack};").contains(frames));
    through.map(|(_, count)| count.parse::<u64>().unwrap()).sum::<u64>() as f64 / 1e6
}

#[test]
fn folded_stacks_add_up_to_the_reports_times() {
    let (folder, report) = exported("parts", "folded");
    let text = folder.run("cat out").out;
    assert_near(seconds(&text, ";"), report.number("cpu_seconds"), 1e-4);
    assert_near(seconds(&text, ";main;holder;"), report.seconds("holder", "total_seconds"), 1e-4);
    assert_eq!(seconds(&text, ";kernel;"), 0.0);

    let inlined = folder.run("arcprof export --format folded --inlines").out;
    assert_near(seconds(&inlined, ";holder;kernel;"), 0.2, 0.06);
    let chosen = folder.run("arcprof export --format folded --function holder").out;
    assert_near(seconds(&chosen, ";"), report.seconds("holder", "total_seconds"), 1e-4);
}

#[test]
fn an_odd_name_stays_one_frame() {
    let text = exported_with_odd_name("folded").run("cat out").out;
    assert_near(seconds(&text, ";main;(1) a:b\\nfn=c;scan;"), 0.4, 0.05);
}

//! Where a figure could mislead, the page says why, in words that are on the screen.

use super::{figure, read, record_office, select};
use crate::support::*;

#[test]
fn a_slow_call_a_thread_and_a_focus_say_what_their_figures_include() {
    needs_root();
    let folder = folder();
    record_office(&folder, "--waits --latency office::serve");
    read(&folder, "", |page| {
        for (width, height) in [(1280, 720), (800, 600)] {
            page.resize(width, height);
            page.open("page.html#view=latency");
            assert!(page.is_whole("#slowest small:last-child", "tid "));
            page.click("#slowest button:nth-of-type(2)", "");
            assert_says(&page.text("#caveat"), "Other calls are included");
            assert!(page.is_whole("#caveat", ""));

            page.point_at("#plot", "");
            assert_says(&page.text("#readout"), "blocked");
            let overlap = "[...document.querySelectorAll('#readout > *')].some(it =>
                it.scrollWidth > it.clientWidth + 1)";
            assert!(page.is_whole("#readout", "") && page.evaluate(overlap) == false);
        }
        page.press("4");
        assert_says(&page.text("#run"), "Only clerk, tid");
        assert!(!page.text("#run").contains("The whole recording"));
        page.press("5");
        assert_says(&page.text("#latency"), "include the calls outside the focus");

        assert_eq!(page.text("#metric [aria-pressed=true]"), "Wall");
        for _ in 0..3 {
            page.click(".chip:last-child button", "");
        }
        assert_eq!(page.text("#chips"), "");
        assert_eq!(page.text("#metric [aria-pressed=true]"), "CPU");
        assert!(
            page.is_whole("#views button", "Latency")
                && page.is_in_sight("#views button", "Latency")
        );

        // As in a window in which only quick calls returned.
        page.evaluate_with("import {measured} from '#data'", "measured.slowCalls.length = 0");
        page.drag("#plot", 0.0, 1.005);
        assert_says(&page.text("#slowest"), "keeps only each thread's ten slowest calls");
    });
}

#[test]
fn tail_calls_hidden_callers_and_a_gmon_files_guesses_are_marked() {
    let folder = folder();
    let report = folder.build("errands", "").record("--no-gmon --patch-code ./errands");
    let text = folder.run("arcprof report --all").out;
    let row = |ending: &str| {
        let row = text.lines().find(|line| line.ends_with(ending));
        row.unwrap_or_else(|| panic!("no {ending:?} in {text}")).to_owned()
    };
    assert_says(&row("<- main (by tail call)"), "- <- main");
    assert_says(&row("<- hop"), "10 <- hop");
    assert_eq!(text.matches("(by tail call)").count(), 2, "{text}");
    assert_says(&text, "counted under the function that made it");
    assert!(!row("  landing").contains('≥'));
    assert_says(&folder.run("arcprof report --format dot").out, "by tail call");

    // mcount counts hop and landing at one call site, as it would two calls through a pointer.
    folder.run("arcprof record --no-gmon -o plain.arcprof ./errands");
    folder.run("arcprof report -o plain.html plain.arcprof && rm plain.arcprof");
    folder.run("./errands && arcprof report -o gmon.html --exe errands gmon.out");
    let picture = folder.run("arcprof report --format flamegraph --exe errands gmon.out").out;
    assert_says(&picture, "stands by itself");
    read(&folder, "", |page| {
        page.press("2");
        assert_says(&page.text(".edge.tail"), "by tail call");
        assert!(!page.texts(".edge text").contains(&"0×".into()));
        select(page, "landing");
        assert_says(&page.text("#callers"), "tail call main");
        assert_says(&page.text("#callers"), "10 hop");
        for file in ["plain.html", "page.html"] {
            page.open(file);
            for (name, jumps) in
                [("hop", true), ("wipe", true), ("landing", false), ("left", false)]
            {
                select(page, name);
                assert_eq!(page.text("#detail dl").contains("end in a tail call"), jumps, "{name}");
            }
        }

        page.press("y");
        select(page, "main");
        let caller = page.text("#callers tbody tr");
        assert_says(&caller, "1 [hidden code]");
        let seconds = caller.split(' ').next().unwrap().parse().unwrap();
        assert_near(seconds, report.seconds("main", "total_seconds"), 0.0006);

        page.open("gmon.html");
        assert_says(&page.text("#tiles"), "most calls from ping");
        select(page, "ping");
        assert_says(&page.text("#callees"), "in cycle 10 pong");
        assert_says(&page.text("#detail dl"), "in a cycle of 2");
        select(page, "main");
        let listed = page.texts("#detail .figure").remove(1);
        let listed = listed.split(' ').nth(1).unwrap();
        assert_says(&page.text("#flame .notice"), &format!("main has {listed} s there"));
    });
}

#[test]
fn a_spike_and_a_lull_are_named_and_a_stall_leads_to_its_wait_and_its_call() {
    needs_root();
    let folder = folder();
    folder.build("burst", "").record("--waits --latency rest ./burst");
    let text = folder.run("arcprof report").out;
    let unusual = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("  Unusual")));
    read(&folder, "", |page| {
        let buttons = page.texts("#unusual button");
        assert_eq!((buttons.len(), page.texts("#axis i").len()), (unusual.len(), unusual.len()));
        for (button, line) in buttons.iter().zip(&unusual) {
            let seconds = |text: &str| {
                Vec::from_iter(text.split(' ').filter_map(|word| word.parse::<f64>().ok()))
            };
            for (shown, written) in seconds(button).into_iter().zip(seconds(line)) {
                assert_near(shown, written, 0.051);
            }
        }
        // A busy machine spreads the spike, but leaves the rests.
        if buttons.iter().any(|button| button.starts_with("Spike in spike")) {
            page.click("#unusual button", "Spike");
            assert!(figure(page, "Total") > 0.1 && page.text("#detail h2") == "spike");
        }

        let call = page.evaluate_with("import {measured} from '#data'", "measured.slowCalls[0]");
        let start = call["start"].as_f64().unwrap();
        page.open(&format!("page.html#from={}&to={}", start + 0.15, start + 0.25));
        assert_says(&page.text("#caveat"), "was waiting in rest");
        assert_says(&page.text("#caveat"), "A call of rest was under way");
        page.click("#caveat button", "Show Wait");
        assert_says(&page.text(".bars"), "[blocked]");
        page.back();
        page.press("5");
        assert_says(&page.text("#latency"), "No timed call returned here");
        page.click("#caveat button", "Show the call");
        assert_says(&page.text("#chips"), "Focus rest");
    });
}

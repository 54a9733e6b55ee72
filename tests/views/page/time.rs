//! The timeline, waits, and the latency of calls.

use super::{HEADING, NAMES, figure, read, record_office, select};
use crate::support::*;

/// The start, the end and the calls of each slice.
fn slices(report: &Report) -> Vec<[f64; 3]> {
    let fields = ["start_seconds", "end_seconds", "calls"];
    report.rows("timeline").map(|row| fields.map(|field| row[field].as_f64().unwrap())).collect()
}

#[test]
fn every_view_follows_a_drag_across_the_timeline_and_the_keyboard() {
    let folder = folder();
    let slices = slices(&record_office(&folder, ""));
    // The 15 calls of review are the last, and a rest comes before them.
    let calls_from = |first: usize| slices[first..].iter().map(|slice| slice[2]).sum::<f64>();
    let first = (0..slices.len()).rfind(|&first| calls_from(first) >= 15.0).unwrap() - 1;
    let end = slices[slices.len() - 1][1];
    read(&folder, "", |page| {
        assert_eq!(page.texts("#threads b").len(), 3);
        page.drag("#plot", slices[first][0].midpoint(slices[first][1]) / end, 1.005);
        assert_eq!((&*page.text(HEADING), figure(page, "Calls")), ("office::review()", 15.0));
        assert_eq!(page.texts("#tiles b")[1], calls_from(first).to_string());
        for (key, view) in [("1", "#flame"), ("2", "#graph"), ("l", "#lines"), ("f", NAMES)] {
            page.press(key);
            let text = page.text(view);
            assert!(text.contains("review") && !text.contains("draft"), "{view}: {text}");
        }
        // Its share is drawn in the total and in the lane of its own thread, and only after the rest.
        let edges = page.evaluate(
            "[...document.querySelectorAll('#lanes .selected')].map(path => [...Array(400).keys()]
                .findIndex(x => path.isPointInFill(new DOMPoint(x / 4, 99.5)))).filter(x => x >= 0)",
        );
        let [in_total, edge]: [f64; 2] = serde_json::from_value(edges).unwrap();
        assert!(in_total == edge && edge / 400.0 >= slices[first][0] / end);

        let dragged = page.text("#chips");
        // Three keys changed the view, and the whole drag was one step.
        page.evaluate("history.go(-4)");
        page.wait_for("!document.querySelector('.chip')");
        assert_says(&page.text(NAMES), "draft");
        page.press("w End");
        (first + 1..slices.len()).for_each(|_| page.press("Shift+ArrowLeft"));
        assert_eq!(page.text("#chips"), dragged);
        page.press("Escape");
        assert_eq!(page.text("#chips"), "");
    });
}

#[test]
fn a_pause_between_runs_takes_little_of_the_timeline() {
    let folder = folder();
    folder.build("ladder", "").build("recursion", "").run(
        "mkdir all && arcprof record -o all/1.arcprof ./ladder && sleep 1 \
         && arcprof record -o all/2.arcprof ./recursion",
    );
    read(&folder, "all", |page| {
        let ([left, _, width, _], pause) = (page.place("#plot", ""), page.place(".pause", ""));
        assert!(pause[2] < 0.06 * width);
        page.drag("#plot", (pause[0] + pause[2] + 2.0 - left) / width, 1.005);
        assert!(!page.text(NAMES).contains("descend"));
        select(page, "bottom");
        assert_eq!(figure(page, "Calls"), 20.0);
    });
}

#[test]
fn waiting_is_shown_where_it_was_and_starts_as_the_metric_says() {
    needs_root();
    let folder = folder();
    record_office(&folder, "--waits");
    read(&folder, "--metric wait", |page| {
        assert_eq!(page.text("#metric [aria-pressed=true]"), "Wait");
        assert_says(&page.text(".bars"), "[blocked]");
        select(page, "office::rest");
        assert!(figure(page, "Blocked") > 0.3 && figure(page, "Total") > 0.3);
        assert_near(
            figure(page, "Total"),
            figure(page, "Blocked") + figure(page, "Preempted"),
            0.0016,
        );
        // It never blocks, though it may have to wait for a CPU.
        select(page, "office::review");
        assert!(figure(page, "Blocked") < 0.03);
        page.click("#metric button", "Wall");
        assert!(figure(page, "Total") > 0.1);
        select(page, "office::rest");
        page.press("m");
        assert!(figure(page, "Total") < 0.03);
    });
}

#[test]
fn one_click_shows_what_the_slowest_call_was_doing() {
    needs_root();
    let folder = folder();
    let report = record_office(&folder, "--waits --latency office::serve");
    let latency = &report.function("office::serve(int)")["latency"];
    read(&folder, "", |page| {
        page.press("5");
        let shown = page.texts("#percentiles tbody td");
        assert_eq!(shown[..2], ["20", "0"]);
        for (text, field) in shown[2..].iter().zip(["p50", "p90", "p99", "max"]) {
            let (number, unit) = text.split_once(' ').unwrap();
            let unit = if unit == "ms" { 1e-3 } else { 1.0 };
            let truth = latency[format!("{field}_seconds")].as_f64().unwrap();
            assert_eq!(number.replace('.', "").len(), 3, "{text}");
            assert_near(number.parse::<f64>().unwrap() * unit, truth, 0.0051 * truth);
        }
        let in_bars = "[...document.querySelectorAll('#histogram div')]
            .reduce((sum, it) => sum + parseInt(it.title), 0)";
        assert_eq!(page.evaluate(in_bars), 20);
        assert_eq!(page.texts("#slowest button").len(), 10);

        page.click("#slowest button", "");
        assert_says(&page.text("#chips"), "clerk, tid");
        assert_says(&page.text(".bars"), "office::nap");
        assert!(page.is_in_sight("#call", "") && figure(page, "Blocked") > 0.2);
        assert!(!page.text(NAMES).contains("draft") && !page.text(NAMES).contains("tidy"));
    });
}

#[test]
fn an_old_profile_says_that_it_has_no_timeline() {
    let folder = folder();
    read(&folder, "src/../samples/version-1.arcprof", |page| {
        assert_says(&page.text("#timeless"), "This profile has no timeline");
        assert!(page.texts("#plot, #metric").is_empty());
        let names = page.texts(NAMES);
        page.open("page.html#from=1&to=2&metric=wait&view=latency");
        assert!(!names.is_empty() && page.texts(NAMES) == names);
    });
}

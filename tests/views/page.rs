//! The page, as a reader uses it in Chromium.

use serde_json::json;

use super::browser::Browser;
use super::{HOSTILE, record_hostile};
use crate::support::*;

const NAMES: &str = "#functions .rows .name";

fn open(folder: &Folder, options: &str) -> Browser {
    folder.run(&format!("arcprof report -o page.html {options}"));
    Browser::open(folder, "page.html")
}

#[test]
fn the_keyboard_leads_from_the_hottest_line_to_its_main_caller() {
    let folder = folder();
    let report = folder.build("caller_share", "").record("./caller_share");
    let mut page = open(&folder, "");
    assert_says(&page.text("#tiles"), "Hottest line caller_share.c:4");

    page.press("l ArrowDown");
    assert_says(&page.text("#source .marked"), "4 KEEP void scan(long units) { SPIN(units); }");
    let seconds = report.arc("bulk", "scan")["seconds"].as_f64().unwrap();
    let callers = page.texts("#callers tbody tr");
    assert_near(callers[0].split(' ').next().unwrap().parse().unwrap(), seconds, 0.00051);
    assert!(callers[0].ends_with(" 1 bulk") && callers[1].ends_with(" 99 probe"), "{callers:?}");

    page.press("c");
    assert_eq!(page.text("#detail h2"), "bulk");
    assert_says(&page.text("#source .site"), "1 → scan");
    page.evaluate("history.back()");
    page.wait_for("document.querySelector('#detail h2').textContent == 'scan'");
}

#[test]
fn the_table_is_sorted_and_searched() {
    let folder = folder();
    folder.build("sites", "").record("./sites 1000");
    let mut page = open(&folder, "");
    assert_eq!(page.texts(NAMES)[0], "first");
    page.click("#functions .head button", "Calls");
    assert_says(&page.texts("#functions .rows .row")[0], "9,000");
    assert_eq!(page.texts(NAMES)[0], "leaf");

    page.press("/ S E C O Enter");
    assert_eq!(page.texts(NAMES), ["second"]);
    assert_says(&page.text("#callees"), "6,000 leaf");
    page.press("Escape");
    assert_eq!(page.texts(NAMES)[0], "leaf");
}

#[test]
fn the_flame_graph_is_as_wide_as_the_time_and_zooms() {
    let folder = folder();
    folder.build("workloads", "").record("./workloads 1 60");
    let mut page = open(&folder, "");
    let share = |page: &mut Browser, name| {
        page.place(".bars div", name)[2] / page.place(".bars div", "main")[2]
    };
    assert_near(share(&mut page, "steady"), 0.25, 0.06);

    page.click(".bars div", "steady");
    assert_eq!((share(&mut page, "steady"), &*page.text("#detail h2")), (1.0, "steady"));
    page.press("Escape");
    assert_near(share(&mut page, "grows"), 0.75, 0.06);
    page.press("ArrowDown ArrowDown ArrowDown ArrowDown ArrowDown Enter");
    assert_eq!((share(&mut page, "grows"), &*page.text("#detail h2")), (1.0, "grows"));
}

#[test]
fn the_call_graph_has_callers_above_and_a_count_on_each_arrow() {
    let folder = folder();
    folder.build("caller_share", "").record("./caller_share");
    let mut page = open(&folder, "");
    page.press("2");
    let [main, bulk, probe, scan] =
        ["main", "bulk", "probe", "scan"].map(|it| page.place(".node", it));
    assert!(main[1] < bulk[1] && bulk[1] < scan[1] && probe[1] < scan[1]);
    assert!(bulk[0] + bulk[2] < probe[0] || probe[0] + probe[2] < bulk[0]);
    assert_says(&page.text(".edge"), "99×");

    page.click(".node", "probe");
    page.click("#tools button", "Around");
    let nodes = page.texts(".node text:first-of-type");
    assert!(nodes.contains(&"main".into()) && !nodes.contains(&"bulk".into()), "{nodes:?}");
}

#[test]
fn a_chosen_thread_or_process_has_only_its_own_figures() {
    let folder = folder();
    folder.build("calls", "").build("thread_time", "").record("sh -c './thread_time; ./calls 7 3'");
    let mut page = open(&folder, "");
    page.press("t p h y");
    assert_eq!(page.texts(NAMES)[0], "physics thread_time");
    assert!(!page.text(NAMES).contains("render"));
    assert_near(page.texts("#tiles b")[0].trim_end_matches(" s").parse().unwrap(), 0.4, 0.08);

    page.evaluate(
        "scope.value = [...scope.options].find(it => it.text.startsWith('calls, pid')).value;
         scope.dispatchEvent(new Event('change'))",
    );
    // main, three threads, and seven calls in each.
    assert_eq!(page.texts("#tiles b")[1], "25");
}

#[test]
fn what_was_not_measured_is_said_and_an_empty_view_is_no_error() {
    let folder = folder();
    folder.build("calls", "-g0").record("./calls 5");
    folder.run("arcprof record --engine none -o none.arcprof ./calls 5");
    let mut page = open(&folder, "run.arcprof none.arcprof");
    assert_says(&page.text("#tiles"), "some were NOT counted");
    assert_says(&page.text("#warnings"), "did not count calls that others did");
    page.press("2 l f / l e a f Enter 3");
    assert_says(&page.text("#source"), "Build it with -g");
    page.press("4");
    assert_says(&page.text("#run"), "Lost nothing");
    assert_says(&page.text("#run"), "./calls 5");
}

#[test]
fn it_follows_the_systems_theme_until_told_otherwise() {
    let folder = folder();
    folder.build("calls", "").record("./calls 5");
    let mut page = open(&folder, "");
    let is_dark = "getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 64";
    assert_eq!(page.evaluate(is_dark), false);
    let dark = json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]});
    page.send("Emulation.setEmulatedMedia", dark);
    assert_eq!(page.evaluate(is_dark), true);
    page.press("d");
    assert_eq!(page.evaluate(is_dark), false);
}

#[test]
fn names_and_source_stay_text() {
    let folder = folder();
    record_hostile(&folder);
    folder.run("mkdir other");
    folder.write("other/caller_share.c", format!("<!-- <script> {HOSTILE}\n").repeat(20));
    let mut page = open(&folder, "--wide --source-dir other");
    assert_eq!(page.texts(NAMES)[0], HOSTILE);
    assert_says(&page.text("h1"), HOSTILE);
    for (key, view) in [("1", "#flame"), ("2", "#graph .node"), ("3", "#source"), ("4", "#run")] {
        page.press(key);
        assert_says(&page.text(view), HOSTILE);
        assert_eq!(page.evaluate("document.images.length"), 0);
    }
}

#[test]
fn source_can_be_left_out() {
    let folder = folder();
    folder.build("caller_share", "").record("./caller_share");
    let has_source = |option| {
        folder.run(&format!("arcprof report --format html {option}")).out.contains("SPIN(units)")
    };
    assert_eq!([has_source(""), has_source("--no-source")], [true, false]);
}

#[test]
fn every_one_of_70000_functions_can_be_reached() {
    let folder = folder();
    folder.build_many(70_000, 1);
    folder.record("--no-gmon ./many");
    let mut page = open(&folder, "");
    assert!(page.texts(NAMES).len() < 100);
    page.press("/ f 6 9 9 9 9 Enter");
    assert_eq!(page.text("#detail h2"), "f69999");
    page.press("c 2 3 Escape f End");
    assert_eq!(page.texts("#functions [aria-selected=true]").len(), 1);
    page.press("/ v i s i t Enter");
    assert_says(&page.text("#callees"), "70,000 callees");
}

//! Getting to a figure and back: the lanes, the history, hiding, searching, and small screens.

use super::{HEADING, NAMES, figure, read, select};
use crate::support::*;
use crate::views::browser::Browser;

const TOP_BAR: &str = ".bars div:first-child";

fn idle_threads_share_a_lane_below_the_total(page: &mut Browser) {
    let lanes = page.texts("#threads > *");
    assert_eq!(lanes.len(), 3, "{lanes:?}");
    assert_eq!([&lanes[0], &lanes[2]], ["All 13 threads", "▸ 12 other threads"]);
    page.click("#threads button", "▸");
    assert_eq!(page.texts("#threads > *").len(), 14);
    while page.evaluate("document.activeElement.id") != "plot" {
        page.press("Tab");
    }
    assert!(
        page.is_in_sight("#threads > *", "▾ All") && page.is_in_sight("#threads > *", "errands")
    );
    let ([.., strip], [.., lane]) = (page.place("#strip", ""), page.place("#threads > *", ""));
    assert_eq!(strip % lane, 0.0);

    page.press("ArrowRight ArrowRight");
    assert_says(&page.text("#readout"), "0.1 s to 0.2 s CPU 0.");
}

fn back_undoes_one_step(page: &mut Browser) {
    let hottest = page.text(HEADING);
    page.click(NAMES, "landing");
    page.click(NAMES, "main_chore");
    page.press("ArrowDown ArrowDown /");
    page.write("left");
    page.back();
    assert!(page.texts(NAMES).len() > 5);
    for earlier in ["main_chore", "landing", &hottest] {
        page.back();
        assert_eq!(page.text(HEADING), earlier);
    }

    page.click(".bars div", "landing");
    page.press("/");
    page.write("pong");
    page.click("#tools button", "Next match");
    page.back();
    page.back();
    assert_says(&page.text(TOP_BAR), "landing");
}

fn what_is_hidden_comes_back_singly(page: &mut Browser) {
    select(page, "memset");
    page.click("#detail button", "Hide library");
    assert!(!page.text(NAMES).contains("libc.so") && page.text(NAMES).contains("landing"));
    select(page, "landing");
    page.double_click("#detail button", "Hide");
    assert_eq!(page.texts(".chip"), ["Hidden libc.so.6 ×", "Hidden landing ×"]);
    for name in ["left", "right"] {
        select(page, name);
        page.press("h");
    }
    page.ask(".chip", "Hidden left", "it => it.lastChild.click()");
    assert!(page.text(NAMES).contains("left") && !page.text(NAMES).contains("right"));

    page.press("/");
    page.write("right");
    assert_says(&page.text("#unlisted"), "1 hidden function");
    page.click("#unlisted button", "Show right");
    assert_eq!(page.texts(NAMES), ["right"]);
}

fn a_search_takes_regular_expressions_and_prefers_a_whole_name(page: &mut Browser) {
    for (search, found) in [("left|right", 2), ("^p[io]ng$", 2), ("^main_", 1), ("(a+)+$", 0)] {
        page.press("/");
        page.write(search);
        assert_eq!(page.texts(NAMES).len(), found, "{search}");
        assert_eq!(page.text("#unlisted").contains("malloc|free"), found == 0);
        page.press("Escape");
    }
    select(page, "main");
    assert_eq!(page.text(HEADING), "main");

    page.double_click(".bars div", "left");
    assert_says(&page.text(TOP_BAR), "left");
}

fn results_stay_in_sight(page: &mut Browser) {
    for width in [1280, 1366] {
        page.resize(width, 720);
        assert!(page.is_in_sight("#functions .head button", "Per call"));
    }
    page.resize(800, 600);
    page.click(NAMES, "landing");
    assert_near(figure(page, "Per call"), 10.0, 5.0);
    assert!(page.is_in_sight("#callers .link", "") && page.is_in_sight(".bars .selected", ""));

    select(page, "main");
    page.press("3");
    let place = "document.querySelector('#source').scrollTop";
    page.evaluate(&format!("{place} = 7"));
    page.resize(820, 600);
    assert_eq!(page.evaluate(place), 7);

    page.press("1 d");
    assert_eq!(page.ask(".bars span", "", "it => getComputedStyle(it).opacity"), "1");
}

#[test]
fn every_figure_can_be_reached_and_every_step_undone() {
    let folder = folder();
    folder.build("errands", "").record("./errands");
    folder.run("arcprof report -o flame.svg");
    read(&folder, "", |page| {
        for check in [
            idle_threads_share_a_lane_below_the_total,
            back_undoes_one_step,
            what_is_hidden_comes_back_singly,
            a_search_takes_regular_expressions_and_prefers_a_whole_name,
            results_stay_in_sight,
        ] {
            page.open("page.html");
            check(page);
        }

        page.open("flame.svg#search=left|right");
        assert_says(&page.text("#found"), "2 bars");
        page.click(".bar text", "left");
        assert_says(&page.text("#found"), "1 bar,");
        assert_says(&page.text("#found"), "(100.0% of this zoom). Outside the zoom: 1");
    });
}

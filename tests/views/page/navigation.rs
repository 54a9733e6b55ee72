//! The address, the keyboard, searching, and staying in sight on a small screen.

use super::{HEADING, NAMES, read, select};
use crate::support::*;

const TOP_BAR: &str = ".bars div:first-child";

#[test]
fn what_was_chosen_comes_back_with_the_address_and_with_the_back_button() {
    let folder = folder();
    folder.build("ladder", "").record("./ladder");
    read(&folder, "", |page| {
        page.click(".bars div", "landing");
        let zoomed = page.address_with("zoom");
        page.click(".bars div", "step_left");
        assert_says(&page.text(TOP_BAR), "step_left");
        page.evaluate("history.back()");
        page.wait_for(&format!("location.hash == {zoomed:?}"));
        page.wait_for("document.querySelector('.bars div').textContent.startsWith('landing')");

        page.press("2");
        page.click("#tools button", "Around");
        page.click("#functions .head button", "Function");
        let (nodes, names) = (page.texts(".node"), page.texts(NAMES));
        let address = page.address_with("functions=");
        page.open(&format!("page.html{address}"));
        assert_eq!((page.texts(".node"), page.texts(NAMES)), (nodes, names));
        assert_eq!(page.text("#tools [aria-pressed=true]"), "Around");
        page.press("1");
        assert_says(&page.text(TOP_BAR), "landing");
    });
}

#[test]
fn a_search_in_a_deep_zoom_shows_its_matches_with_their_number_and_time() {
    let folder = folder();
    let report = folder.build("ladder", "").record("./ladder");
    let seconds = |name| report.seconds(name, "total_seconds");
    read(&folder, "", |page| {
        page.click(".bars div", "landing");
        page.press("/");
        page.write("step_*");
        assert_eq!(page.texts(NAMES).len(), 2);
        assert!(
            page.is_in_sight(".found", "step_left") && page.is_in_sight(".found", "step_right")
        );
        let result = page.text("#pointed");
        let time = result.strip_prefix("Found 2 functions in 2 bars, with ").expect(&result);
        let time = time.split(' ').next().unwrap().parse().unwrap();
        assert_near(time, seconds("step_left") + seconds("step_right"), 0.0006);

        page.press("Escape /");
        page.write("aside");
        assert!(page.is_in_sight(".found", "aside"));
        page.press("Escape");
        assert_says(&page.text(TOP_BAR), "landing");
        // The callers of a zoomed bar are drawn in full colour.
        assert_eq!(page.ask(".trail div", "descend", "it => getComputedStyle(it).opacity"), "1");
    });
}

#[test]
fn the_keys_search_a_view_that_fills_the_page_and_escape_leaves_everything() {
    let folder = folder();
    folder.build("thread_time", "").record("./thread_time");
    read(&folder, "", |page| {
        // As shortcuts, these letters would leave the full view, and change the metric.
        page.press("x /");
        page.write("mixer");
        page.press("Enter");
        assert!(page.is_in_sight(".found", "mixer") && page.texts(NAMES).is_empty());
        page.press("Escape");
        assert!(page.texts(".found").is_empty());

        page.press("t Escape f");
        assert!(page.texts(NAMES).len() > 2);
        select(page, "render");
        page.press("1");
        assert_says(&page.text(".bars .cursor"), "render");
        page.press("ArrowUp ArrowDown Enter");
        assert_eq!(page.text(HEADING), "render");
    });
}

#[test]
fn on_a_narrow_screen_the_selected_row_stays_in_sight() {
    let folder = folder();
    folder.build("ladder", "").record("./ladder");
    read(&folder, "", |page| {
        page.resize(800, 600);
        page.press("3 f");
        for _ in 0..4 {
            page.press("ArrowDown");
            assert!(page.is_in_sight("#functions [aria-selected=true]", ""));
        }
        assert_eq!(page.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
    });
}

#[test]
fn a_method_is_found_by_the_name_that_is_shown_and_a_pattern_may_have_spaces() {
    let folder = folder();
    super::record_office(&folder, "");
    read(&folder, "", |page| {
        // The pointer stays over the graph while that is drawn anew.
        page.click(".bars div", "all");
        for (search, functions) in [("Cabinet::tidy", 2), ("office::Cabinet<int, 1*", 1)] {
            page.press("/");
            page.write(search);
            assert_eq!(page.texts(NAMES).len(), functions, "{search}");
            page.wait_for_frame();
            page.wait_for_frame();
            assert_says(&page.text("#pointed"), "Found ");
            page.press("Escape");
        }
    });
}

#[test]
fn back_returns_to_the_zoom_that_a_step_has_left() {
    let folder = folder();
    folder.build("ladder", "").record("./ladder");
    read(&folder, "", |page| {
        // It has twice the time of `aside`, which is therefore on its right.
        page.click(".bars div", "descend");
        page.press("1 ArrowRight");
        assert_says(&page.text(TOP_BAR), "aside");
        page.evaluate("history.back()");
        page.wait_for(&format!(
            "document.querySelector({TOP_BAR:?}).textContent.startsWith('descend')"
        ));
    });
}

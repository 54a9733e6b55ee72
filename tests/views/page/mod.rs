//! The page, as a reader uses it in Chromium and in Firefox.

mod basics;
mod caveats;
mod figures;
mod measures;
mod navigation;
mod reach;
mod steering;
mod time;

use super::browser::{Browser, in_browsers};
use crate::support::{Folder, Report};

const NAMES: &str = "#functions .rows .name";
const HEADING: &str = "#detail h2";

/// Makes the page with these options, and runs the test in each browser.
fn read(folder: &Folder, options: &str, test: impl FnMut(&mut Browser)) {
    folder.run(&format!("arcprof report -o page.html {options}"));
    in_browsers(folder, "page.html", test);
}

/// Without optimisation, so that the standard library's functions stay functions.
fn record_office(folder: &Folder, options: &str) -> Report {
    folder.run("g++ -O0 -g -pg -pthread src/office.cpp -o office");
    folder.record(&format!("{options} ./office"))
}

/// Selects the first function that a search finds, and ends the search.
fn select(page: &mut Browser, search: &str) {
    page.press("/");
    page.write(search);
    page.press("Enter Escape");
}

/// One of the selected function's figures, as far as it is a number.
#[track_caller]
fn figure(page: &mut Browser, term: &str) -> f64 {
    let all = page.texts("#detail .figure");
    let text =
        all.iter().find_map(|line| line.strip_prefix(term)).unwrap_or_else(|| panic!("{all:?}"));
    text.split_whitespace().next().unwrap().replace(',', "").parse().unwrap()
}

/// The place in the menu of the first process or thread whose entry starts so.
fn scope(page: &mut Browser, start: &str) -> String {
    page.ask("#scope option", start, "it => it.value").as_str().unwrap().into()
}

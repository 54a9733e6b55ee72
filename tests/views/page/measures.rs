//! Instructions and regions.

use super::figures::{compare, compare_instructions, ids, number};
use super::{HEADING, NAMES, figure, read, select};
use crate::support::*;
use crate::views::browser::Browser;
use crate::views::json;

const FUNCTIONS: [&str; 5] = ["main", "request", "walk", "even", "odd"];

fn record_tally(folder: &Folder) -> Report {
    folder.run("gcc -O1 -g src/tally.c -o tally");
    folder.record("--instructions --region request --region warm_up ./tally")
}

/// The sum of the first figure marked `~` in each of a function's rows, before the text's call graph.
fn estimate_in(text: &str, name: &str) -> f64 {
    let mut sum = 0.0;
    for line in text.lines().take_while(|line| !line.starts_with("Call graph")) {
        let mut counts = line.split_whitespace().filter(|word| !word.ends_with('%'));
        if line.ends_with(&format!("  {name}"))
            && let Some(figure) = counts.find_map(|word| word.strip_prefix('~'))
        {
            sum += figure.replace(',', "").parse::<f64>().unwrap();
        }
    }
    sum
}

/// Holds the counts at this address, and the estimates from them, against the reports with these options.
fn compare_counts(folder: &Folder, page: &mut Browser, address: &str, options: &str) {
    println!("{address} against {options}");
    page.open(&format!("page.html#metric=instructions&{address}"));
    let found = page.evaluate_with(
        "import {barsOf} from '#bars'; import {figures} from '#state'",
        "{
            total: figures.whole, calls: figures.calls,
            rows: Object.fromEntries(figures.functions.map(({id, total, calls}) =>
                [id, {total, calls, own: figures.costs.of(id)}])),
            bars: barsOf(figures).map(({id, cost}) => ({id, cost})),
        }",
    );
    let report = folder.report(&format!("{options} run.arcprof"));
    assert_eq!(found["total"], report.json["instructions"]);
    assert_eq!(found["calls"], report.json["calls"]);
    let [flat, tree] = ["text", "tree"].map(|format| {
        let options = format!("--metric instructions --all --wide --format {format} {options}");
        folder.run(&format!("arcprof report {options} run.arcprof")).out
    });
    for truth in report.rows("functions") {
        let row = &found["rows"][truth["id"].to_string()];
        assert_eq!(row["own"], truth["self_instructions"], "{truth}");
        assert_eq!(row["calls"], truth["calls"], "{truth}");
        let name = truth["name"].as_str().unwrap();
        if FUNCTIONS.contains(&name) {
            // The caller of a region has nothing of its own in it, and so no row in the flat profile.
            if number(row, "own") > 0.0 {
                assert_near(number(row, "total"), estimate_in(&flat, name), 0.51);
            }
            let bars = found["bars"].as_array().unwrap().iter();
            let drawn = bars.filter(|bar| bar["id"] == truth["id"]).map(|bar| number(bar, "cost"));
            // Both leave out the narrowest branches.
            let narrow = 2.0 + 1e-4 * number(&found, "total");
            assert_near(drawn.sum(), estimate_in(&tree, name), narrow);
        }
    }
}

fn compare_lines(folder: &Folder, page: &mut Browser, id: &str, arguments: &str) {
    let found = page.evaluate_with(
        "import {linesOf} from '#lines'; import {figures} from '#state'",
        &format!("Object.fromEntries(linesOf(figures, {id}).map(line => [line.number, line]))"),
    );
    let annotated = json(folder, &format!("annotate -C 0 {arguments}"));
    for truth in annotated["functions"][0]["lines"].as_array().unwrap() {
        let line = &found[truth["line"].to_string()];
        assert_eq!(line["amount"], truth["self_instructions"], "{truth}");
        assert_eq!(line["executions"], truth["executions"], "{truth}");
    }
}

#[test]
fn instructions_and_regions_add_up_as_in_the_report() {
    let folder = folder();
    let report = record_tally(&folder);
    let [walk, odd] = ["walk", "odd"].map(|wanted| ids(&report, |name| name == wanted));
    read(&folder, "", |page| {
        for (address, options) in [
            (String::new(), ""),
            (format!("hide={walk}.{odd}"), "--hide walk --hide odd"),
            (format!("region=1&hide={walk}"), "--region request --hide walk"),
        ] {
            compare_counts(&folder, page, &address, options);
        }
        for (address, options) in [("", ""), ("region=1", "--region request")] {
            compare(&folder, page, address, &format!("{options} run.arcprof"));
            compare_lines(&folder, page, &walk, &format!("{options} walk"));
            compare_instructions(&folder, page, &walk, &format!("{options} walk"));
        }
        // The costliest region is the first, and only this one has samples.
        compare(&folder, page, "region=0", "--region warm_up run.arcprof");
    });
}

#[test]
fn a_region_has_the_counts_of_its_lines_and_a_window_says_why_it_has_none() {
    let folder = folder();
    record_tally(&folder);
    read(&folder, "", |page| {
        assert_says(&page.text("#functions .head"), "Instructions");
        select(page, "walk");
        page.press("3");
        assert_says(&page.text("#source"), "5,400 9 sum += i;");

        page.press("4");
        page.click("#run button", "request");
        assert_eq!((&*page.text(HEADING), figure(page, "Calls")), ("walk", 5.0));
        assert!(!page.text(NAMES).contains("warm_up"));
        page.click("#metric button", "Instructions");
        assert_eq!(page.texts(NAMES)[0], "walk");
        assert_says(&page.text("#warnings"), "Figures marked ~ are estimates");
        page.press("1");
        assert_says(&page.text(".bars"), "request ~");
        page.press("a");
        // The branch at the loop's end is taken in all but the last turn of each call.
        assert_says(&page.text("#assembly"), "5,000 4,995");

        page.drag("#plot", 0.0, 1.005);
        assert_eq!(page.text("#metric [aria-pressed=true]"), "CPU");
        assert_says(&page.text("#caveat"), "Instructions are not kept by time");
        assert!(!page.text("#functions .head").contains("Instructions"));
        page.click(".chip:last-child button", "");
        assert_eq!(page.text("#metric [aria-pressed=true]"), "Instructions");
    });
}

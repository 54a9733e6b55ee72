//! Focusing, hiding and choosing threads, and the names that those views show.

use std::collections::BTreeSet;

use super::{HEADING, NAMES, figure, read, record_office, select};
use crate::support::*;

#[test]
fn one_click_leaves_only_my_code_and_another_only_a_functions_time() {
    let folder = folder();
    let report = record_office(&folder, "");
    let tidy = "office::Cabinet<int, 100000>::tidy()";
    let compared = report.calls("office::precedes(int, int)");
    read(&folder, "", |page| {
        assert_says(&page.text(NAMES), "std::");
        page.click("#mine", "");
        let names = page.texts(NAMES);
        let count = |part: &str| names.iter().filter(|name| name.contains(part)).count();
        assert_eq!(
            ["office::", "std::", "__gnu_cxx", "libc.so"].map(count),
            [9, 0, 0, 0],
            "{names:?}"
        );
        select(page, "Cabinet<int");
        let own = report.seconds(tidy, "total_seconds")
            - report.seconds("office::precedes(int, int)", "total_seconds");
        assert_near(figure(page, "Self"), own, 0.0031);
        select(page, "precedes");
        assert_eq!(figure(page, "Calls"), compared as f64);
        let callers = page.texts("#callers tbody .name");
        assert!(
            callers.len() == 2 && callers.iter().all(|caller| caller.contains("Cabinet::tidy")),
            "{callers:?}"
        );

        select(page, "office::clerk");
        page.click("#detail button", "Focus");
        assert_says(&page.texts(".bars div")[1], "office::clerk");
        assert_says(&page.text("#detail dl"), "(100.0%)");
        assert!(page.text(NAMES).contains("serve") && !page.text(NAMES).contains("draft"));
        select(page, "office::serve");
        page.press("h");
        assert_says(&page.texts(NAMES)[0], "office::clerk");
        page.click(".chip:last-child button", "");
        assert_says(&page.texts(NAMES)[0], "office::serve");
    });
}

#[test]
fn shares_are_of_the_programs_time_and_the_overhead_is_beside_them() {
    let folder = folder();
    let report = folder.build("calls", "").record("./calls 50000000");
    let overhead = report.number("overhead_seconds");
    assert!(overhead > 0.2 * report.number("cpu_seconds"));
    read(&folder, "", |page| {
        let tile = page.text("#tiles > :first-child");
        let numbers = Vec::from_iter(tile.split(' ').filter_map(|word| word.parse::<f64>().ok()));
        assert_near(numbers[0], report.number("cpu_seconds") - overhead, 0.0006);
        assert_near(numbers[1], overhead, 0.0006);
        let all = page.ask(".bars div", "all", "it => it.title.match(/([\\d.]+)%/)[1]");
        let share: f64 = all.as_str().unwrap().parse().unwrap();
        assert_near(share, 100.0 * (1.0 - report.number("unsampled_seconds") / numbers[0]), 1.0);
    });
}

#[test]
fn choosing_a_thread_keeps_the_selection_and_the_time_of_what_ran_only_there() {
    let folder = folder();
    record_office(&folder, "");
    read(&folder, "", |page| {
        select(page, "Cabinet<int");
        let (name, total) = (page.text(HEADING), figure(page, "Total"));
        page.click("#threads button", "clerk");
        assert!(!page.text(NAMES).contains("draft"));
        assert_eq!((page.text(HEADING), figure(page, "Total")), (name, total));
    });
}

#[test]
fn a_label_keeps_its_class_and_method_and_is_no_other_functions() {
    let folder = folder();
    record_office(&folder, "");
    read(&folder, "", |page| {
        select(page, "__normal_iterator<int* operator++");
        assert_says(&page.text(HEADING), "__normal_iterator::operator++");
        assert!(page.place(HEADING, "")[3] < 30.0);
        assert!(
            page.is_in_sight("#detail h2 .kind", "") && page.is_in_sight("#detail h2 .method", "")
        );
        let is_cut = "[...document.querySelectorAll('#detail h2 :is(.kind, .method)')]
            .some(it => it.scrollWidth > it.clientWidth)";
        assert_eq!(page.evaluate(is_cut), false);

        let labels = page.evaluate_with(
            "import {about} from '#data'; import {parts} from '#names'; import {figures} from '#state'",
            "figures.functions.filter(it => it.calls).map(it => parts(about(it.id).short))
                .map(it => it.kind + it.method + it.number)",
        );
        let labels: Vec<String> = serde_json::from_value(labels).unwrap();
        assert_eq!(labels.iter().filter(|label| label.starts_with("Cabinet::tidy #")).count(), 2);
        assert_eq!(BTreeSet::from_iter(&labels).len(), labels.len(), "{labels:?}");
    });
}

#[test]
fn children_are_told_from_their_parent() {
    let folder = folder();
    let report = folder.build("fork_workers", "").record("./fork_workers");
    let parent =
        report.rows("threads").filter_map(|thread| thread["pid"].as_u64()).min_by_key(|&pid| {
            // Only the parent calls it.
            folder.report(&format!("--process {pid} run.arcprof")).function("prepare").is_null()
        });
    read(&folder, "", |page| {
        let lanes = page.texts("#threads button");
        let child = format!("child of {}", parent.unwrap());
        assert_eq!(
            (lanes.len(), lanes.iter().filter(|lane| lane.ends_with(&child)).count()),
            (4, 3)
        );
        assert_eq!(
            page.ask("#scope", "", &format!("it => it.textContent.split({child:?}).length")),
            4
        );
    });
}

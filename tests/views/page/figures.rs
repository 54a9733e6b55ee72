//! The page adds up its own figures. They must be those of `report` and `annotate`.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{read, record_office, scope};
use crate::support::*;
use crate::views::browser::Browser;
use crate::views::json;

const IMPORTS: &str = "import {instructionsOf} from '#assembly'; import {linesOf} from '#lines';
    import {figures} from '#state'";
const FIGURES: &str = "{
    cpu: figures.cpu, inFunctions: figures.times.cpu, calls: figures.calls, samples: figures.samples,
    overhead: figures.overhead,
    functions: figures.functions,
    arcs: figures.arcs,
}";

pub fn number(row: &Value, field: &str) -> f64 {
    row[field].as_f64().unwrap_or(0.0)
}

#[track_caller]
fn assert_same(found: f64, truth: f64, what: impl std::fmt::Display) {
    assert!((found - truth).abs() < 1e-5, "{what}: the page has {found}, and not {truth}");
}

/// Shows this address, and holds its figures against the report with these options.
///
/// A report values samples by the CPU time of what it is about, and the page by that of the whole
/// recording. So for a thread or a window, one factor near 1 lies between them.
pub fn compare(folder: &Folder, page: &mut Browser, address: &str, options: &str) {
    println!("{address} against {options}");
    page.open(&format!("page.html#{address}"));
    let (found, report) = (page.evaluate_with(IMPORTS, FIGURES), folder.report(options));
    let own = report.rows("functions").map(|row| number(row, "self_seconds")).sum::<f64>();
    let (reported, shown) = (own + report.number("hidden_seconds"), number(&found, "inFunctions"));
    let factor = if reported == shown { 1.0 } else { reported / shown };
    let is_part = address.contains("scope") || address.contains("from");
    assert_near(factor, 1.0, if is_part { 0.3 } else { 1e-5 });
    let is_focused = address.contains("focus");
    if !is_focused {
        assert_same(number(&found, "cpu"), report.number("cpu_seconds"), "CPU time");
    }
    assert_eq!(found["samples"], report.json["samples"]);
    assert_eq!(found["calls"], report.json["calls"]);
    assert_same(factor * number(&found, "overhead"), report.number("overhead_seconds"), "overhead");

    let by = |list: &str, key: &[&str]| {
        let key =
            |row: &Value| Vec::from_iter(key.iter().map(|field| row[field].as_u64().unwrap()));
        BTreeMap::from_iter(found[list].as_array().unwrap().iter().map(|row| (key(row), row)))
    };
    // The stand-in for hidden code has the same id in both.
    let (mut functions, mut arcs) = (by("functions", &["id"]), by("arcs", &["caller", "callee"]));
    let (has_cpu, has_waits) = (!address.contains("=wait"), address.contains("metric"));
    for truth in report.rows("functions") {
        let Some(row) = functions.remove(&vec![truth["id"].as_u64().unwrap()]) else {
            let time = number(truth, "total_seconds") + number(truth, "wait_seconds");
            assert!(is_focused && time == 0.0, "the page lacks {truth}");
            continue;
        };
        assert_eq!(row["calls"], truth["calls"], "{truth}");
        assert_same(factor * number(row, "cpu"), number(truth, "total_seconds"), truth);
        assert_same(factor * number(row, "system"), number(truth, "system_seconds"), truth);
        assert_same(number(row, "preempted"), number(truth, "preempted_seconds"), truth);
        let waited = number(row, "blocked") + number(row, "preempted");
        assert_same(waited, number(truth, "wait_seconds"), truth);
        let own = [(has_cpu, "self_seconds", factor), (has_waits, "self_wait_seconds", 1.0)];
        let own = own
            .iter()
            .filter(|(is_shown, ..)| *is_shown)
            .map(|(_, field, scale)| number(truth, field) / scale);
        assert_same(number(row, "own"), own.sum(), truth);
    }
    assert!(functions.is_empty(), "only the page has {functions:?}");
    for truth in report.rows("arcs") {
        let ends = ["caller_id", "callee_id"].map(|end| truth[end].as_u64().unwrap());
        let Some(arc) = arcs.remove(&ends[..]) else {
            assert!(is_focused && number(truth, "seconds") == 0.0, "the page lacks {truth}");
            continue;
        };
        assert_eq!(arc["calls"], truth["calls"], "{truth}");
        if !has_waits {
            assert_same(factor * number(arc, "cost"), number(truth, "seconds"), truth);
        }
    }
    // The report's arcs are those of CPU time, and the page's are also those of waits.
    assert!(arcs.values().all(|arc| has_waits || number(arc, "cost") == 0.0), "{arcs:?}");
}

/// The ids of the functions whose names pass, as an address has them.
pub fn ids(report: &Report, passes: impl Fn(&str) -> bool) -> String {
    let rows = report.rows("functions").filter(|row| passes(row["name"].as_str().unwrap()));
    Vec::from_iter(rows.map(|row| row["id"].to_string())).join(".")
}

#[test]
fn a_window_a_metric_a_thread_a_focus_and_hiding_combine_as_in_the_report() {
    needs_root();
    let folder = folder();
    let report = record_office(&folder, "--waits");
    let clerk = ids(&report, |name| name.starts_with("office::clerk"));
    let starting = ids(&report, |name| name.starts_with("__libc_start") || name == "_start");
    let sorting = ids(&report, |name| name.contains("std::") && name.contains("sort"));
    let hidden = report
        .rows("functions")
        .filter(|row| sorting.split('.').any(|id| row["id"].as_u64() == id.parse().ok()));
    let hiding = String::from_iter(hidden.map(|row| format!("--hide {} ", row["symbol"])));
    // Late enough for the clerk to have begun, however busy the machine is.
    let slices = Vec::from_iter(report.rows("timeline"));
    let to = number(slices[slices.len() / 2], "end_seconds");
    read(&folder, "", |page| {
        let thread = scope(page, "clerk");
        let choices = [
            (format!("scope={thread}"), "--thread clerk".to_owned()),
            (format!("from=0.1&to={to}"), format!("--from 100ms --to {}ms", (to * 1e3).round())),
            (format!("focus={clerk}"), "--focus office::clerk".into()),
            (format!("hide={sorting}"), hiding.clone()),
            ("metric=wall".into(), String::new()),
            ("metric=wait".into(), String::new()),
            (format!("hide={starting}"), "--hide '__libc_start*' --hide _start".into()),
        ];
        let singles = (0..choices.len()).map(|at| vec![at]);
        for picked in singles.chain([vec![], vec![0, 1, 2, 4], vec![0, 2, 3, 5]]) {
            let address = Vec::from_iter(picked.iter().map(|&at| &*choices[at].0)).join("&");
            let options = Vec::from_iter(picked.iter().map(|&at| &*choices[at].1)).join(" ");
            compare(&folder, page, &address, &format!("{options} run.arcprof"));
        }
    });
}

#[test]
fn recursion_inlining_several_runs_filters_and_gmon_files_add_up_as_in_the_report() {
    let folder = folder();
    folder.build("recursion", "").build("fork_workers", "").build("inlined", "");
    folder.run("mkdir all && for it in recursion fork_workers inlined; do arcprof record --no-gmon -o all/$it.arcprof ./$it || exit; done");
    folder.run("./inlined && mv gmon.out inlined.gmon && ./recursion");
    let reports = [
        "all",
        "--inlines all",
        "--function 'b*' all",
        "--focus even --hide odd --from 100ms all",
        "--exe recursion gmon.out",
        "--exe recursion gmon.out all",
        "--inlines --exe inlined inlined.gmon",
    ];
    read(&folder, "all", |page| {
        for options in reports {
            folder.run(&format!("arcprof report -o page.html {options}"));
            compare(&folder, page, "", options);
        }
    });
}

#[test]
fn lines_and_instructions_add_up_as_in_annotate() {
    let folder = folder();
    let report = folder.build("sites", "").record("./sites 1000");
    read(&folder, "", |page| {
        for name in ["first", "second", "main"] {
            let id = ids(&report, |function| function == name);
            let found = page.evaluate_with(
                IMPORTS,
                &format!(
                    "linesOf(figures, {id}).map(it => ({{...it, sites: [...it.sites.values()]}}))"
                ),
            );
            compare_instructions(&folder, page, &id, name);
            let annotated = json(&folder, &format!("annotate -C 0 {name}"));
            let lines = annotated["functions"][0]["lines"].as_array().unwrap();
            assert!(!lines.is_empty());
            for truth in lines {
                let is_same_line = |line: &&Value| line["number"] == truth["line"];
                let line =
                    found.as_array().unwrap().iter().find(is_same_line).expect("a line is missing");
                assert_same(number(line, "own"), number(truth, "self_seconds"), truth);
                assert_same(number(&line["total"], "cost"), number(truth, "total_seconds"), truth);
                let calls =
                    truth["calls"].as_array().unwrap().iter().map(|row| number(row, "calls"));
                assert_eq!(number(&line["total"], "calls"), calls.sum::<f64>(), "{truth}");
            }
        }
    });
}

/// Holds the instructions of a function, in what the page shows, against `annotate --asm` with these options.
pub fn compare_instructions(folder: &Folder, page: &mut Browser, id: &str, arguments: &str) {
    let found = page.evaluate_with(IMPORTS, &format!("instructionsOf({id})"));
    let annotated = json(folder, &format!("annotate --asm {arguments}"));
    let truths = annotated["functions"][0]["assembly"].as_array().unwrap();
    assert!(!truths.is_empty() && truths.len() == found.as_array().unwrap().len());
    for (row, truth) in found.as_array().unwrap().iter().zip(truths) {
        assert_eq!(row["address"], format!("{:x}", truth["address"].as_u64().unwrap()));
        for field in ["text", "executions", "taken"] {
            assert_eq!(row[field], truth[field], "{truth}");
        }
        assert_same(number(row, "own"), number(truth, "self_seconds"), truth);
    }
}

#[test]
fn a_forks_time_is_not_in_its_parents_time_per_call() {
    let folder = folder();
    let id = ids(&folder.build("fork_workers", "").record("./fork_workers"), |function| {
        function == "main"
    });
    read(&folder, "", |page| {
        let main = page.evaluate_with(IMPORTS, &format!("figures.perCall(figures.rows.get({id}))"));
        assert_near(main.as_f64().unwrap(), 0.1, 0.05);
    });
}

#[test]
fn the_selected_function_has_its_system_time() {
    needs_root();
    let folder = folder();
    let id = ids(&folder.build("system_time", "").record("./system_time"), |function| {
        function == "reader"
    });
    read(&folder, "", |page| {
        compare(&folder, page, &format!("selected={id}"), "run.arcprof");
        let figures = page.evaluate("document.querySelector('#detail dl').textContent");
        assert_says(figures.as_str().unwrap(), "System0.");
    });
}

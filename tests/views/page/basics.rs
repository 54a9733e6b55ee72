//! The lists, the pictures and the source.

use super::{NAMES, read, scope};
use crate::support::*;
use crate::views::browser::{Browser, in_browsers_of_theme};
use crate::views::{HOSTILE, record_hostile};

#[test]
fn the_keyboard_leads_from_the_hottest_line_to_its_main_caller() {
    let folder = folder();
    let report = folder.build("caller_share", "").record("./caller_share");
    read(&folder, "", |page| {
        assert_says(&page.text("#tiles"), "Hottest line caller_share.c:4");

        page.press("l ArrowDown");
        assert_says(&page.text("#source .marked"), "4 KEEP void scan(long units) { SPIN(units); }");
        let seconds = report.arc("bulk", "scan")["seconds"].as_f64().unwrap();
        let callers = page.texts("#callers tbody tr");
        assert_near(callers[0].split(' ').next().unwrap().parse().unwrap(), seconds, 0.00051);
        assert!(
            callers[0].ends_with(" 1 bulk") && callers[1].ends_with(" 99 probe"),
            "{callers:?}"
        );

        page.click("#callers th button", "Calls");
        assert_eq!(page.texts("#callers tbody .name"), ["probe", "bulk"]);

        page.press("a");
        assert_says(&page.text("#assembly .from"), "caller_share.c:4 KEEP void scan");
        assert!(page.is_in_sight("#assembly .marked .number", ""));
        assert!(page.texts("#assembly .code").contains(&"ret".into()));

        page.press("3 c");
        assert_eq!(page.text("#detail h2"), "bulk");
        assert_says(&page.text("#source .site"), "1 → scan");
        page.evaluate("history.back()");
        page.wait_for("document.querySelector('#detail h2').textContent == 'scan'");
    });
}

#[test]
fn the_table_is_sorted_and_searched() {
    let folder = folder();
    folder.build("sites", "").record("./sites 1000");
    read(&folder, "", |page| {
        assert_eq!(page.texts(NAMES)[0], "first");
        page.click("#functions .head button", "Calls");
        assert_says(&page.texts("#functions .rows .row")[0], "9,000");
        assert_eq!(page.texts(NAMES)[0], "leaf");

        page.press("/ S E C O Enter");
        assert_eq!(page.texts(NAMES), ["second"]);
        assert_says(&page.text("#callees"), "6,000 leaf");
        page.press("Escape");
        assert_eq!(page.texts(NAMES)[0], "leaf");
    });
}

#[test]
fn the_flame_graph_is_as_wide_as_the_time_and_zooms() {
    let folder = folder();
    folder.build("workloads", "").record("./workloads 1 60");
    read(&folder, "", |page| {
        let share = |page: &mut Browser, name| {
            page.place(".bars div", name)[2] / page.place(".bars", "")[2]
        };
        assert_near(share(page, "steady"), 0.25, 0.06);

        page.click(".bars div", "steady");
        assert_eq!((share(page, "steady"), &*page.text("#detail h2")), (1.0, "steady"));
        page.press("Escape");
        assert_near(share(page, "grows"), 0.75, 0.06);
        page.press("ArrowLeft Enter");
        assert_eq!((share(page, "grows"), &*page.text("#detail h2")), (1.0, "grows"));
    });
}

#[test]
fn the_call_graph_has_callers_above_and_a_count_on_each_arrow() {
    let folder = folder();
    folder.build("caller_share", "").record("./caller_share");
    read(&folder, "", |page| {
        page.press("2");
        let [main, bulk, probe, scan] =
            ["main", "bulk", "probe", "scan"].map(|name| page.place(".node", name));
        assert!(main[1] < bulk[1] && bulk[1] < scan[1] && probe[1] < scan[1]);
        assert!(bulk[0] + bulk[2] < probe[0] || probe[0] + probe[2] < bulk[0]);
        assert_says(&page.text(".edge"), "99×");
        // As it is drawn, whatever the picture's scale.
        let size = "it => parseFloat(getComputedStyle(it).fontSize) * it.getScreenCTM().a";
        assert!(page.ask(".edge text", "99×", size).as_f64().unwrap() >= 11.0);

        page.click(".node", "probe");
        page.click("#tools button", "Around");
        let nodes = page.texts(".node text:first-of-type");
        assert!(nodes.contains(&"main".into()) && !nodes.contains(&"bulk".into()), "{nodes:?}");
    });
}

#[test]
fn a_chosen_thread_or_process_has_only_its_own_figures() {
    let folder = folder();
    folder.build("calls", "").build("thread_time", "").record("sh -c './thread_time; ./calls 7 3'");
    read(&folder, "", |page| {
        page.press("t p h y");
        assert_eq!(page.texts(NAMES)[0], "physics thread_time");
        assert!(!page.text(NAMES).contains("render"));
        assert_near(page.texts("#tiles b")[0].trim_end_matches(" s").parse().unwrap(), 0.4, 0.08);

        let process = scope(page, "calls, pid");
        page.open(&format!("page.html#scope={process}"));
        // main, three threads, and seven calls in each.
        assert_eq!(page.texts("#tiles b")[1], "25");
    });
}

#[test]
fn what_was_not_measured_is_said_and_an_empty_view_is_no_error() {
    let folder = folder();
    folder.build("calls", "-g0").record("./calls 5");
    folder.run("arcprof record --engine none -o none.arcprof ./calls 5");
    read(&folder, "run.arcprof none.arcprof", |page| {
        assert_says(&page.text("#tiles"), "some were NOT counted");
        assert_says(&page.text("#warnings"), "did not count calls that others did");
        page.press("2 l f / l e a f Enter 3");
        assert_says(&page.text("#source"), "Build it with -g");
        page.press("4");
        assert_says(&page.text("#run"), "Lost nothing");
        assert_says(&page.text("#run"), "./calls 5");
    });
}

#[test]
fn it_follows_the_systems_theme_until_told_otherwise() {
    let folder = folder();
    folder.build("calls", "").record("./calls 5");
    folder.run("arcprof report -o page.html");
    let is_dark = "getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 64";
    in_browsers_of_theme(&folder, "page.html", true, |page| {
        assert_eq!(page.evaluate(is_dark), true);
        page.press("d");
        assert_eq!(page.evaluate(is_dark), false);
        let address = page.address_with("theme");
        page.open(&format!("page.html{address}"));
        assert_eq!(page.evaluate(is_dark), false);
    });
}

#[test]
fn names_and_source_stay_text() {
    let folder = folder();
    record_hostile(&folder);
    folder.run("mkdir other");
    folder.write("other/caller_share.c", format!("<!-- <script> {HOSTILE}\n").repeat(20));
    read(&folder, "--wide --source-dir other", |page| {
        assert_eq!(page.texts(NAMES)[0], HOSTILE);
        assert_says(&page.text("h1"), HOSTILE);
        let views = [
            ("1", "#flame"),
            ("2", "#graph .node"),
            ("3", "#source"),
            ("a", "#assembly"),
            ("4", "#run"),
        ];
        for (key, view) in views {
            page.press(key);
            assert_says(&page.text(view), HOSTILE);
            assert_eq!(page.evaluate("document.images.length"), 0);
        }
        let markup = "<img/src=x/onerror=alert(1)>";
        let keys =
            ["search", "hide", "zoom", "theme", "metric", "focus", "from", "functions", "view"];
        page.open(&format!("page.html#{}", keys.map(|key| format!("{key}={markup}")).join("&")));
        assert_eq!(
            (page.texts(NAMES), page.evaluate("document.images.length")),
            (vec![HOSTILE.into()], 0.into())
        );
    });
}

#[test]
fn source_and_machine_code_can_be_left_out() {
    let folder = folder();
    folder.build("caller_share", "").record("./caller_share");
    let has_source = |option| {
        folder.run(&format!("arcprof report --format html {option}")).out.contains("SPIN(units)")
    };
    assert_eq!([has_source(""), has_source("--no-source")], [true, false]);
    // Instructions and their lines are in the part that is compressed.
    read(&folder, "--no-source", |page| {
        page.press("a");
        assert_eq!(page.text("#assembly"), "The code was left out by --no-source.");
        let rows =
            "Object.values(measured.listings).flatMap(({rows, places}) => [...rows, ...places])";
        assert_eq!(
            page.evaluate_with("import {measured} from '#data'", &format!("{rows}.length")),
            0
        );
    });
}

#[test]
fn every_one_of_70000_functions_can_be_reached() {
    let folder = folder();
    folder.build_many(70_000, 1);
    folder.record("--no-gmon ./many");
    read(&folder, "", |page| {
        assert!(page.texts(NAMES).len() < 100);
        page.press("/ f 6 9 9 9 9 Enter");
        assert_eq!(page.text("#detail h2"), "f69999");
        page.press("c 2 3 Escape f End");
        assert_eq!(page.texts("#functions [aria-selected=true]").len(), 1);
        page.press("/ v i s i t Enter");
        assert_says(&page.text("#callees"), "70,000 callees");
    });
}

#[test]
fn a_detour_is_as_thick_as_its_time() {
    let folder = folder();
    folder.build("ladder", "").record("./ladder");
    read(&folder, "--function main --function 'step_*' --function aside --top 4", |page| {
        page.press("2");
        // A direct call with a third of the time, and two detours with as much.
        let widths = "[...document.querySelectorAll('.edge .line')].map(it => +it.getAttribute('stroke-width'))";
        let widths: Vec<f64> = serde_json::from_value(page.evaluate(widths)).unwrap();
        assert_eq!((widths.len(), page.texts(".detour").len()), (3, 2));
        widths.iter().for_each(|&width| assert_near(width, widths[0], 0.6));
    });
}

#[test]
fn a_cycle_of_a_gmon_file_is_one_bar_and_no_call_is_invented() {
    let folder = folder();
    folder.run_graph(3, 40, "-O0");
    let report = folder.report("--exe graph gmon.out");
    read(&folder, "--exe graph gmon.out", |page| {
        assert_says(&page.text("#timeline"), "This profile has no timeline");
        assert_eq!(page.ask("#mine", "", "it => it.disabled"), true);
        assert_says(&page.text(".bars"), "[cycle of");
        let pairs = page.evaluate_with(
            "import {barsOf, nameOf} from '#bars'; import {figures} from '#state'",
            "barsOf(figures).filter(it => it.id >= 0 && it.parent.id >= 0)
                .map(it => [it.parent, it].map(bar => nameOf(bar, 'name')))",
        );
        let pairs: Vec<[String; 2]> = serde_json::from_value(pairs).unwrap();
        assert!(!pairs.is_empty());
        for [caller, callee] in pairs {
            assert!(!report.arc(&caller, &callee).is_null(), "{caller} never called {callee}");
        }
    });
}

//! The flame graph and the call graph, as browsers and graphviz draw them.

use serde_json::Value;

use super::browser::{Browser, in_browsers};
use super::{HOSTILE, record_hostile};
use crate::support::*;

/// The lines of text that graphviz draws for each node, and for each edge after its ends' names.
fn drawn(folder: &Folder, options: &str) -> [Vec<Vec<String>>; 2] {
    let ran = folder.run(&format!("arcprof report --format dot {options} | dot -Tjson"));
    assert_eq!(ran.err, "");
    let graph: Value = serde_json::from_str(&ran.out).unwrap();
    let all = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let texts = |object: &Value| -> Vec<String> {
        all(&object["_ldraw_"])
            .iter()
            .filter_map(|step| Some(step["text"].as_str()?.trim().into()))
            .collect()
    };
    let nodes: Vec<_> = all(&graph["objects"]).iter().map(texts).collect();
    let edge = |edge: &Value| {
        let ends =
            ["tail", "head"].map(|end| nodes[edge[end].as_u64().unwrap() as usize][0].clone());
        ends.into_iter().chain(texts(edge)).collect()
    };
    let edges = all(&graph["edges"]).iter().map(edge).collect();
    [nodes, edges]
}

#[test]
fn graphviz_draws_each_call_with_its_count() {
    let folder = folder();
    folder.build("caller_share", "").record("./caller_share");
    let [_, edges] = drawn(&folder, "");
    for (caller, callee, calls) in [("probe", "scan", "99 calls"), ("main", "bulk", "1 call")] {
        let edge = edges.iter().find(|edge| edge[..2] == [caller, callee]).unwrap();
        assert_eq!(edge.last().unwrap(), calls);
    }
    let [nodes, _] = drawn(&folder, "--function probe");
    assert_eq!(
        Vec::from_iter(nodes.iter().map(|node| &node[0]).filter(|name| *name != "scan")),
        ["probe", "main"]
    );
}

#[test]
fn a_pruned_graph_keeps_the_hottest_function_and_the_way_to_it() {
    let folder = folder();
    folder.build("caller_share", "").record("./caller_share");
    let [_, edges] = drawn(&folder, "--top 2");
    assert_eq!(edges, [["main", "scan"]]);

    folder.build_many(3000, 1);
    folder.record("./many");
    assert_eq!(drawn(&folder, "")[0].len(), 30);
}

#[test]
fn the_flame_graph_is_as_wide_as_the_time_and_zooms() {
    let folder = folder();
    folder.build("workloads", "").record("./workloads 1 60");
    folder.run("arcprof report -o flame.svg");
    let width = |picture: &mut Browser, name: &str| {
        let bar = format!(
            "[...document.querySelectorAll('.bar')].find(it => it.textContent.startsWith('{name}:'))"
        );
        picture.evaluate(&format!("{bar}.width.baseVal.value / innerWidth")).as_f64().unwrap()
    };
    in_browsers(&folder, "flame.svg", |picture| {
        assert_near(width(picture, "grows"), 0.75, 0.06);
        assert_near(width(picture, "steady"), 0.25, 0.06);
        picture.click(".bar text", "steady");
        let address = picture.address_with("zoom");
        picture.open(&format!("flame.svg{address}"));
        assert_near(width(picture, "steady"), 1.0, 0.001);
        assert_near(width(picture, "grows"), 0.0, 0.001);
        picture.click("button", "Zoom out");
        assert_near(width(picture, "grows"), 0.75, 0.06);
    });
}

#[test]
fn the_flame_graph_is_searched_and_its_labels_fit_their_bars() {
    let folder = folder();
    folder.run("g++ -O0 -g -pg -pthread src/office.cpp -o office");
    let report = folder.record("./office");
    folder.run("arcprof report -o flame.svg");
    let overflowing = "[...document.querySelectorAll('.bar:not(.aside)')].filter(bar => {
        const text = bar.querySelector('text');
        return text.textContent && text.getComputedTextLength() + 4 > bar.width.baseVal.value;
    }).map(bar => bar.textContent)";
    in_browsers(&folder, "flame.svg", |picture| {
        assert_eq!(picture.evaluate(overflowing), serde_json::json!([]));
        picture.press("/");
        picture.write("office::re*w");
        let seconds = report.seconds("office::review()", "total_seconds");
        let found = picture.text("#found");
        let time = found.strip_prefix("1 bar, ").and_then(|rest| rest.split(' ').next());
        assert_near(time.expect(&found).parse().unwrap(), seconds, 0.0006);
        assert_eq!(picture.texts(".found text"), ["office::review()"]);
        picture.press("Escape");
        assert!(picture.texts(".found").is_empty());
    });
}

#[test]
fn a_tall_flame_graph_opens_on_its_wide_bars() {
    let folder = folder();
    folder.build("spire", "").record("./spire");
    folder.run("arcprof report -o flame.svg");
    in_browsers(&folder, "flame.svg", |picture| {
        assert!(picture.is_in_sight(".bar text", "main"));
    });
}

#[test]
fn a_flame_graph_is_filtered_and_split() {
    let folder = folder();
    folder.build("thread_time", "").record("./thread_time");
    let picture =
        |options| folder.run(&format!("arcprof report --format flamegraph {options}")).out;
    for filter in ["--thread mixer", "--function mixer"] {
        assert_eq!(
            [">mixer<", ">render<"].map(|name| picture(filter).contains(name)),
            [true, false]
        );
    }
    assert!(!picture("--top 2").contains(">mixer<"));
    assert_says(&picture("--split thread"), "(physics): 0.");
}

#[test]
fn names_stay_text_in_both() {
    let folder = folder();
    record_hostile(&folder);
    assert_eq!(drawn(&folder, "--wide")[0][0][0], HOSTILE);
    folder.run("arcprof report --wide -o flame.svg");
    in_browsers(&folder, "flame.svg", |picture| {
        assert!(picture.texts(".bar text").contains(&HOSTILE.into()))
    });
}

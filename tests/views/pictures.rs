//! The flame graph and the call graph, as Chromium and graphviz draw them.

use serde_json::Value;

use super::browser::Browser;
use super::{HOSTILE, record_hostile};
use crate::support::*;

/// The lines of text that graphviz draws for each node, and for each edge after its ends' names.
fn drawn(folder: &Folder, options: &str) -> [Vec<Vec<String>>; 2] {
    let ran = folder.run(&format!("arcprof report --format dot {options} | dot -Tjson"));
    assert_eq!(ran.err, "");
    let graph: Value = serde_json::from_str(&ran.out).unwrap();
    let all = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let texts = |it: &Value| -> Vec<String> {
        all(&it["_ldraw_"])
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
        Vec::from_iter(nodes.iter().map(|node| &node[0]).filter(|it| *it != "scan")),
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
    let mut picture = Browser::open(&folder, "flame.svg");
    let width = |picture: &mut Browser, name: &str| {
        let bar = format!(
            "[...document.querySelectorAll('.bar')].find(it => it.textContent.startsWith('{name}:'))"
        );
        picture.evaluate(&format!("{bar}.width.baseVal.value / innerWidth")).as_f64().unwrap()
    };
    assert_near(width(&mut picture, "grows"), 0.75, 0.06);
    assert_near(width(&mut picture, "steady"), 0.25, 0.06);
    picture.click(".bar text", "steady");
    assert_near(width(&mut picture, "steady"), 1.0, 0.001);
    assert_near(width(&mut picture, "grows"), 0.0, 0.001);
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
    assert!(Browser::open(&folder, "flame.svg").texts(".bar text").contains(&HOSTILE.into()));
}

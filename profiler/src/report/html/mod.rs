//! The report as one page that needs nothing else.
//!
//! Every figure is computed here, once for each choice of threads that the page offers. Its
//! scripts, in `../web`, only sort and draw them. `data.js` has the types of what they get.

mod figures;
mod scopes;

use std::io::{self, Write};

use askama::Template;
use figures::{Excerpts, Figures};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::View;
use super::flamegraph::TRUNCATED;
use super::layout::Layout;
use super::names::Names;
use super::source::Sources;
use super::words::{abridge, shorten};
use crate::profile::{Function, FunctionId, Module, Run, printable};

/// Once their figures take this many bytes, no more processes or threads are offered.
const BUDGET: usize = 16 << 20;
/// The most processes, or threads, or names of either, to choose from.
const CHOICES: usize = 100;
const RUNS: usize = 100;

macro_rules! modules {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../web/", $name, ".js")))),*]
    };
}

const MODULES: [(&str, &str); 13] = modules![
    "data", "detail", "dom", "flame", "graph", "grid", "layers", "lists", "main", "run", "source",
    "state", "words"
];
const STYLES: [&str; 3] = [
    include_str!("../web/page.css"),
    include_str!("../web/tables.css"),
    include_str!("../web/pictures.css"),
];

#[derive(Template)]
#[template(path = "page.html")]
struct Page {
    title: String,
    imports: String,
    profile: String,
    scopes: Vec<String>,
}

/// JSON that can't end the `script` element that it is in.
fn embedded(value: &impl Serialize) -> io::Result<String> {
    Ok(serde_json::to_string(value)?.replace('<', "\\u003c"))
}

/// The import map that lets the scripts be modules, and still be inside the page.
fn imports() -> io::Result<String> {
    let mut imports = Map::new();
    for (name, code) in MODULES {
        let Ok(code) = askama::filters::urlencode_strict(code);
        imports.insert(
            format!("#{name}"),
            format!("data:text/javascript;charset=utf-8,{code}").into(),
        );
    }
    embedded(&json!({"imports": imports}))
}

fn describe_run(run: &Run) -> Value {
    json!({
        "command": printable(&run.command.join(" ")),
        "host": printable(&run.host),
        "started": run.started_unix_ns / 1_000_000,
        "wall": run.wall_ns as f64 / 1e9,
        "status": run.exit_status,
    })
}

fn describe_module(module: &Module) -> Value {
    json!({"path": printable(&module.path), "build": module.build(), "own": module.instrumented})
}

pub fn write(out: &mut dyn Write, view: &View, sources: Sources, layout: Layout) -> io::Result<()> {
    let (profile, is_all) = (view.profile, layout.top == usize::MAX);
    let mut excerpts = Excerpts::new(sources);
    let (choices, possible) = scopes::choices(view, if is_all { usize::MAX } else { CHOICES });
    let (mut scopes, mut offered, mut bytes) = (Vec::new(), Vec::new(), 0);
    for choice in &choices {
        if bytes > BUDGET && !is_all {
            break;
        }
        let figures = embedded(&Figures::of(view, &choice.selection(view), &mut excerpts, layout))?;
        bytes += figures.len();
        scopes.push(figures);
        offered.push(json!({"group": choice.group, "label": printable(&choice.label)}));
    }

    let names = Names::new(profile);
    let name = |(index, function): (usize, &Function)| {
        let name = printable(&function.name);
        let unless_same = |other: String| if other == name { String::new() } else { other };
        let short = unless_same(shorten(&function.name, layout.width));
        let symbol = unless_same(printable(&function.symbol));
        (name, short, symbol, printable(&names.qualifier(FunctionId::at(index))), function.module.0)
    };
    #[derive(Serialize)]
    struct Whole {
        names: Vec<(String, String, String, String, u32)>,
        #[serde(flatten)]
        rest: Value,
    }
    let whole = Whole {
        names: profile.functions.iter().enumerate().map(name).collect(),
        rest: json!({
            "modules": Vec::from_iter(profile.modules.iter().map(describe_module)),
            "files": excerpts.files(),
            "runs": Vec::from_iter(profile.runs.iter().take(RUNS).map(describe_run)),
            "moreRuns": profile.runs.len().saturating_sub(RUNS),
            "moreScopes": possible - offered.len(),
            "scopes": offered,
            "truncated": TRUNCATED,
        }),
    };
    let title = abridge(&view.command(), 200);
    Page { title, imports: imports()?, profile: embedded(&whole)?, scopes }.write_into(out)
}

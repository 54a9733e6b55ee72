//! By speedscope, in Chromium.

use super::*;

/// Its pictures need WebGL, which SwiftShader gives without a GPU.
const CHROMIUM: &str = "chromium --headless --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --user-data-dir=chromium \
    --use-angle=swiftshader --enable-unsafe-swiftshader --window-size=4000,400 \
    --virtual-time-budget=5000 --dump-dom";
/// Leaves each label that is drawn in the document, with its place.
const EAVESDROP: &str = "CanvasRenderingContext2D.prototype.fillText = (text, x) =>
    document.body.append(document.createComment(`drew ${text} ${x} `));";

/// Virtual time can run out before a busy machine has drawn a frame, but not before a timer has fired.
const FRAMES: &str =
    "requestAnimationFrame = draw => setTimeout(draw, 16); cancelAnimationFrame = clearTimeout;";

/// The document of one of speedscope's views of `out`.
fn view(folder: &Folder, name: &str) -> String {
    let page = arcprof_testkit::tool("speedscope/node_modules/speedscope/dist/release/index.html");
    assert!(page.exists(), "speedscope is missing: `cargo xtask test` installs it");
    let file = folder.run("base64 -w0 out").out;
    folder.write(
        "load.js",
        format!("{EAVESDROP}\n{FRAMES}\nspeedscope.loadFileFromBase64('out', '{file}');"),
    );
    let sandbox = if nix::unistd::geteuid().is_root() { "--no-sandbox" } else { "" };
    let address = format!("file://{}#localProfilePath=$PWD/load.js&view={name}", page.display());
    folder.run(&format!("{CHROMIUM} {sandbox} \"{address}\"")).out
}

#[test]
fn speedscope_draws_a_function_when_it_ran_and_has_its_time() {
    needs_root();
    let folder = folder();
    let report = folder.build("burst", "").record("--waits ./burst");
    // Wall time leaves no gaps, so bars have room for their labels however busy the machine is.
    folder.run("arcprof export --format speedscope --metric wall -o out");
    let start = report.json["runs"][0]["started_unix_seconds"].as_f64().unwrap();
    let began = report.out.split(' ').next().unwrap().parse::<f64>().unwrap() - start;
    let chart = view(&folder, "time-ordered");
    let places = |label: &str| {
        let rests = chart
            .split("<!--drew ")
            .filter_map(|drawn| drawn.strip_prefix(label)?.strip_prefix(' '));
        Vec::from_iter(rests.map(|rest| rest.split(' ').next().unwrap().parse::<f64>().unwrap()))
    };
    let first = places("spike").into_iter().fold(f64::MAX, f64::min);
    let rests = places("rest");
    assert!(rests.iter().any(|&x| x < first) && rests.iter().any(|&x| x > first), "{chart}");
    // The label of a mark on the axis ends where that is.
    let second = places("1.00s").last().unwrap() + 35.0;
    assert_near(first / second, began, 0.2);

    let table = view(&folder, "sandwich");
    let row = table.split("<tr").find(|row| row.contains(">spike<")).unwrap();
    let seconds = |cell: &str| match cell.split_once('s')?.0 {
        figure if figure.ends_with('m') => {
            Some(figure.trim_end_matches('m').parse::<f64>().ok()? / 1e3)
        }
        figure => figure.parse().ok(),
    };
    let truth = report.seconds("spike", "total_seconds") + report.seconds("spike", "wait_seconds");
    assert_near(row.split('>').find_map(seconds).unwrap(), truth, 0.006);
}

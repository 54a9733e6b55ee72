//! The command lines and titles that tell processes of one name apart.

use std::collections::BTreeSet;

use serde_json::json;

use super::HOSTILE;
use super::browser::in_browsers;
use crate::support::*;

const TITLES: &str = "./titles reader writer padding";

fn commands(report: &Report) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for row in report.rows("threads") {
        let words: Vec<String> = serde_json::from_value(row["command"].clone()).unwrap();
        all.insert(words.join("|"));
    }
    all
}

#[track_caller]
fn expect_titles(report: &Report) {
    let truth = ["./titles|reader|writer|padding", "server: reader", "server: writer"];
    assert_eq!(commands(report), truth.map(String::from).into());
    assert_eq!(report.rows("threads").count(), 4);
}

#[test]
fn short_processes_are_told_apart_by_a_word_in_the_middle_of_a_long_line() {
    let folder = folder();
    folder.build("calls", "").run("gcc src/sandbox.c -o sandbox");
    let same = "-Dsame ".repeat(40);
    folder.write("job", format!("for n in lexer parser; do ./calls 1 0 {same} $n.c {same}; done"));
    for confinement in ["", "./sandbox perf"] {
        folder.run(&format!("{confinement} arcprof record -o run.arcprof sh job"));
        let same = "|-Dsame".repeat(40);
        let all = commands(&folder.report("run.arcprof"));
        let text = folder.run("arcprof report run.arcprof").out;
        let split = folder.run("arcprof report --split process run.arcprof").out;
        for name in ["lexer.c", "parser.c"] {
            assert!(all.contains(&format!("./calls|1|0{same}|{name}{same}")), "{all:?}");
            assert!(text.contains(&format!("  calls {name}\n")), "{text}");
            assert_says(&split, &format!("(calls {name})"));
            assert_says(&split, &format!("-Dsame {name} -Dsame"));
        }
    }
}

#[test]
fn empty_arguments_are_kept_and_a_line_past_4_kib_is_cut() {
    let folder = folder();
    folder.build("caller_share", "");
    for options in ["", "--engine none"] {
        let report = folder.record(&format!("{options} ./caller_share '' 'a b' ''"));
        assert_eq!(report.json["threads"][0]["command"], json!(["./caller_share", "", "a b", ""]));
    }
    let report = folder.record(&format!("./caller_share {} lost", "x".repeat(9000)));
    let kept = "x".repeat(4096 - "./caller_share …".len()) + "…";
    assert_eq!(report.json["threads"][0]["command"], json!(["./caller_share", kept]));
}

#[test]
fn the_titles_of_idle_children_are_found_in_a_launch() {
    let folder = folder();
    folder.build("titles", "");
    let mut talk = Talk::start(&folder, &format!("arcprof record -q -o run.arcprof {TITLES}"));
    assert_eq!(talk.hear(), "ok");
    wait_until(|| {
        folder.path("run.arcprof").exists() && commands(&folder.report("run.arcprof")).len() == 3
    });
    drop(talk.child.stdin.take());
    assert_eq!(talk.finish(), Some(0));
    expect_titles(&folder.report("run.arcprof"));
    assert_says(&folder.run("arcprof report run.arcprof").out, "titles server: reader");
}

#[test]
fn titles_are_found_in_running_processes() {
    let folder = folder();
    let mut server = Talk::start(folder.build("titles", ""), TITLES);
    assert_eq!(server.hear(), "ok");
    attach(&folder, "arcprof record --children", server.pid()).interrupt();
    expect_titles(&folder.report("run.arcprof"));
}

#[test]
fn the_daemon_has_titles_and_the_arguments_of_short_programs_for_root_alone() {
    let folder = public_folder();
    folder.build("titles", "").build("calls", "");
    let daemon = start_as(&folder, DAEMON);
    let mut server = Talk::start(&folder, TITLES);
    assert_eq!(server.hear(), "ok");
    folder.run("./calls 1 0 first; ./calls 1 0 second");
    let all = commands(&stop(&folder, daemon));
    assert!(all.contains("./calls|1|0|first") && all.contains("./calls|1|0|second"), "{all:?}");
    expect_titles(&folder.report("out/titles-*"));
    assert_eq!(folder.run("find out -perm /077").out, "");
}

#[test]
fn arguments_stay_text_and_out_of_exports() {
    let folder = folder();
    folder.write("name", format!("\x1b[2J{HOSTILE}"));
    folder.write("job", "./calls 1 0 \"$(cat name)\"; ./calls 1 0 secret; :");
    folder.build("calls", "").record("sh job");
    for options in ["", "--split thread", "--format dot --split process", "--format json"] {
        let text = folder.run(&format!("arcprof report {options}")).out;
        assert!(text.contains("[2J") && !text.contains('\x1b'), "{text}");
    }
    for format in ["pprof", "speedscope", "callgrind", "folded"] {
        folder.run(&format!("arcprof export --format {format} -o export run.arcprof"));
        assert_eq!(folder.attempt("gzip -dcf export | grep -ac secret").out, "0\n", "{format}");
    }
    folder.run("arcprof report -o page.html");
    in_browsers(&folder, "page.html", |page| {
        let menu = page.evaluate("document.querySelector('#scope').textContent");
        let menu = menu.as_str().unwrap();
        assert_says(menu, "calls secret, pid");
        assert_says(menu, "calls \\u{1b}[2J</");
        assert_eq!(page.evaluate("document.images.length"), 0);
    });
}

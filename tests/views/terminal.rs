//! Where the views write.

use crate::support::*;

const VIEWS: [&str; 3] = ["report", "annotate scan", "diff run.arcprof run.arcprof"];

#[test]
fn there_is_colour_only_on_a_terminal_and_it_changes_no_word() {
    let folder = folder();
    folder.build("caller_share", "").record("./caller_share");
    for view in VIEWS {
        let on_terminal = |setting: &str| {
            let line = format!(
                "COLUMNS=80 TERM=xterm NO_COLOR= script -qec '{setting} arcprof {view}' /dev/null"
            );
            folder.run(&line).out.replace('\r', "")
        };
        let (plain, coloured) = (folder.run(&format!("arcprof {view}")).out, on_terminal(""));
        assert!(coloured.contains("\x1b[") && !plain.contains('\x1b'));
        let pieces = coloured.split('\x1b').skip(1).map(|piece| piece.split_once('m').unwrap().1);
        assert_eq!(String::from_iter(pieces), plain);
        assert_eq!(plain.lines().find(|line| line.chars().count() > 80), None);
        assert_eq!(on_terminal("NO_COLOR=1"), plain);
        assert_eq!(folder.run(&format!("arcprof {view} --color always")).out, coloured);
    }
}

#[test]
fn a_closed_pipe_is_no_error_and_a_full_disk_is_one() {
    let folder = folder();
    folder.build("caller_share", "").record("./caller_share");
    for view in
        VIEWS.into_iter().chain(["report --format html", "report --format dot -o /dev/stdout"])
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran = folder.command(&format!("arcprof {view}")).stdout(writer).output().unwrap();
        assert_eq!((ran.status.code(), &ran.stderr[..]), (Some(0), &b""[..]), "{view}");
        assert_says(&folder.attempt(&format!("arcprof {view} > /dev/full")).err, "No space left");
    }
}

#[test]
fn a_report_never_replaces_a_profile() {
    let folder = folder();
    folder.build("calls", "").record("./calls 5");
    for profile in ["run.arcprof", "gmon.out"] {
        assert_says(&folder.attempt(&format!("arcprof report -o {profile}")).err, "is a profile");
    }
    folder.report("run.arcprof").expect_calls(&[("leaf", 5)]);
}

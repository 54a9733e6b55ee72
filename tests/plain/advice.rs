//! What a user who has counted nothing is told.

use super::*;

#[test]
fn a_recording_that_counted_nothing_and_the_doctor_name_the_flag() {
    for (flags, cause) in
        [("", "built with -pg"), ("-pg -mnop-mcount -fno-pie -no-pie", "-mnop-mcount")]
    {
        let folder = with_plain("calls", flags);
        for text in [folder.record("./calls 9").notes(), folder.attempt("arcprof doctor calls").out]
        {
            assert_says(&text, cause);
            assert_says(&text, "--count-in calls");
        }
        folder.record("--count-in calls ./calls 9").expect_calls(&[("leaf", 9)]);
    }
}

#[test]
fn a_program_for_musl_is_not_sent_to_flags_that_cannot_help() {
    let folder = folder();
    folder.run("musl-gcc -O2 src/calls.c -o calls");
    for text in [folder.record("./calls 9").notes(), folder.attempt("arcprof doctor calls").out] {
        assert_says(&text, "such as musl");
    }
    assert_says(&folder.record("--count-all ./calls 9").notes(), "not linked with glibc");
}

#[test]
fn a_static_program_without_symbols_is_left_alone_and_the_report_says_why() {
    assert_says(
        &with_plain("calls", "-static -s").record("--count-all ./calls 9").notes(),
        "static and stripped",
    );
}

#[test]
fn a_module_that_never_ran_and_a_wrong_combination_are_pointed_out() {
    let folder = with_plain("calls", "");
    assert_says(&folder.record("--count-in clals ./calls 9").notes(), "matches --count-in clals");
    for (options, why) in [
        ("--engine uprobe ./calls 9", "need the inline engine"),
        ("--keep-code ./calls 9", "cannot be used with"),
    ] {
        assert_says(&folder.attempt(&format!("arcprof record --count-all {options}")).err, why);
    }
}

#[test]
fn a_command_that_is_a_link_is_counted_by_its_own_name() {
    let folder = folder();
    folder.run("gcc -O2 src/calls.c -o calls && ln -s calls server");
    for pattern in ["server", "./server", "calls"] {
        let report = folder.record(&format!("--count-in {pattern} ./server 5"));
        assert!(!report.expect_calls(&[("leaf", 5)]).notes().contains("matches"), "{pattern}");
    }
}

#[test]
fn the_advice_names_the_files_that_had_the_time() {
    let folder = with_plain("caller_share", "");
    folder.run("gcc -O2 -fPIC -shared -Dmain=work src/caller_share.c -o libwork.so");
    folder.write("front.c", "int work(void); int main(void) { return work(); }");
    folder.run("gcc front.c ./libwork.so -o front");
    assert_says(&folder.record("./front").notes(), "give --count-in libwork.so or");
    folder.record("--count-in libwork.so ./front").expect_calls(&[("scan", 100)]);

    let notes = folder.record("sh -c './caller_share; ./front; ./front; :'").notes();
    assert_says(&notes, "give --count-in libwork.so --count-in caller_share or");

    folder.run("musl-gcc -O2 src/caller_share.c -o other");
    assert_says(&folder.record("sh -c './other; :'").notes(), "other is not linked with glibc");
}

//! Fetching from a server of the test's own, on loopback.

use std::net::TcpListener;

use super::*;

const ID: &str = "0123456789abcdef0123456789abcdef01234567";
const DEBUG_FILE: &str = "served/buildid/0123456789abcdef0123456789abcdef01234567/debuginfo";
const CACHE: &str = "NO_PROXY=127.0.0.1 DEBUGINFOD_CACHE_PATH=cache";

/// Builds `inlined` from a copy of its source, and moves its debug information to the server.
fn with_stripped_program() -> Folder {
    let folder = folder();
    folder.run(&format!(
        "mkdir 'my code' && cp src/inlined.c src/known.h 'my code' &&
         gcc -O2 -g -pg -Wl,--build-id=0x{ID} 'my code/inlined.c' -o inlined"
    ));
    strip_into(&folder, DEBUG_FILE);
    folder
}

/// Returns the server, and its address.
fn serve(folder: &Folder, key: &str) -> (Talk, String) {
    let mut server = Talk::start(folder, &format!("python3 src/file_server.py {key} 2>/dev/null"));
    let scheme = if key.is_empty() { "http" } else { "https" };
    let url = format!("{scheme}://127.0.0.1:{}", server.hear().trim());
    (server, url)
}

fn arcprof(urls: &str) -> String {
    format!("{CACHE} DEBUGINFOD_URLS='{urls}' arcprof")
}

fn requests(folder: &Folder) -> usize {
    folder.attempt("cat requests").out.lines().filter(|line| line.contains(ID)).count()
}

#[test]
fn symbolize_fetches_once_into_elfutils_cache() {
    let folder = with_stripped_program();
    let (_server, url) = serve(&folder, "");
    folder.record("./inlined").expect_absent(&["holder"]);
    folder.run("rm inlined && cp run.arcprof copy.arcprof");
    for profile in ["run.arcprof", "copy.arcprof"] {
        folder.run(&format!("{} symbolize {profile}", arcprof(&format!("{url}/empty {url}/"))));
        expect_inlines(&folder, profile);
    }
    folder.run(&format!("cmp cache/{ID}/debuginfo {DEBUG_FILE}"));
    assert_eq!(requests(&folder), 2);
}

#[test]
fn record_fetches_the_debug_file_and_dwzs_file() {
    let folder = with_stripped_program();
    folder.run(&format!(
        "cp {DEBUG_FILE} twin && dwz -m common -M /nowhere/common {DEBUG_FILE} twin &&
         place=served/buildid/$(readelf -n common | sed -n 's/.*Build ID: //p') &&
         mkdir $place && mv common $place/debuginfo"
    ));
    let (_server, url) = serve(&folder, "");
    let ran = folder.run(&format!("{} record -o run.arcprof ./inlined", arcprof(&url)));
    assert_says(&ran.err, "Hottest holder");
    expect_inlines(&folder, "run.arcprof");
}

#[test]
fn annotate_fetches_lines_and_source_and_leaves_the_profile() {
    let folder = with_stripped_program();
    let (_server, url) = serve(&folder, "");
    folder.record("./inlined");
    folder.run(&format!(
        "place=served/buildid/{ID}/source$PWD && mkdir -p $place && mv 'my code' $place"
    ));
    for (function, line) in [("holder", "cool();"), ("hot", "static inline")] {
        let ran = folder.run(&format!("{} annotate {function} run.arcprof", arcprof(&url)));
        assert_says(&ran.out, line);
        assert!(!ran.out.contains("newer"), "{}", ran.out);
    }
    folder.report("run.arcprof").expect_absent(&["holder"]);
}

#[test]
fn a_wrong_or_oversized_file_is_refused_and_not_kept() {
    let folder = with_stripped_program();
    let (_server, url) = serve(&folder, "");
    folder.record("./inlined");
    for (setup, words) in [
        ("DEBUGINFOD_MAXSIZE=100".into(), "past the limit of 100 bytes"),
        ("DEBUGINFOD_MAXTIME=soon".into(), "DEBUGINFOD_MAXTIME must be a whole number"),
        (format!("gcc -g src/inlined.c -o {DEBUG_FILE} &&"), "not a file with that build-id"),
    ] {
        let ran = folder.attempt(&format!("{setup} {} symbolize run.arcprof", arcprof(&url)));
        assert_says(&ran.err, words);
        assert_eq!((ran.status, &*folder.run(&format!("ls -A cache/{ID}")).out), (1, ""));
    }
    folder.report("run.arcprof").expect_absent(&["holder"]);
}

#[test]
fn a_miss_is_remembered_except_by_symbolize() {
    let folder = with_stripped_program();
    let (_server, url) = serve(&folder, "");
    let record = format!("{} record -o run.arcprof ./inlined", arcprof(&url));
    folder.run(&format!("mv served later && {record} && mv later served && {record}"));
    assert_eq!(requests(&folder), 1);
    expect_inlines(folder.also(&format!("{} symbolize", arcprof(&url))), "run.arcprof");
}

#[test]
fn a_server_that_never_answers_costs_only_the_names() {
    let folder = with_stripped_program();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let arcprof = arcprof(&format!("http://user:secret@{}", silent.local_addr().unwrap()));
    let ran = folder.attempt(&format!(
        "DEBUGINFOD_MAXTIME=1 {arcprof} record -o run.arcprof sh -c './inlined; exit 3'"
    ));
    assert_says(&ran.err, "the time limit of 1 s has passed");
    assert!(ran.status == 3 && !ran.err.contains("secret"), "{ran:?}");
    assert_eq!(folder.report("run.arcprof").json["calls"], 11);
}

#[test]
fn ctrl_c_ends_a_download_and_the_recording_is_whole() {
    let folder = with_stripped_program();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let arcprof = arcprof(&format!("http://{}", silent.local_addr().unwrap()));
    let mut recorder =
        Talk::start(&folder, &format!("env {arcprof} record -o run.arcprof ./inlined 2>&1"));
    let _request = silent.accept().unwrap();
    recorder.signal(nix::sys::signal::Signal::SIGINT);
    recorder.hear_until("`arcprof symbolize` can add them later");
    assert_eq!(recorder.finish(), Some(0));
    assert_eq!(folder.report("run.arcprof").json["calls"], 11);
    assert!(folder.path("gmon.out").exists());
}

#[test]
fn tls_needs_a_certificate_that_the_system_trusts() {
    let folder = with_stripped_program();
    folder.run(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
           -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout key -out trusted &&
         cat trusted >> key",
    );
    let (_server, url) = serve(&folder, "key");
    folder.record("./inlined");
    assert_says(&folder.attempt(&format!("{} symbolize", arcprof(&url))).err, "certificate");
    folder.run(&format!("SSL_CERT_FILE=trusted {} symbolize", arcprof(&url)));
    expect_inlines(&folder, "run.arcprof");
}

#[test]
fn the_daemon_fetches_only_if_its_own_settings_say_so() {
    let folder = with_stripped_program();
    let (_server, url) = serve(&folder, "");
    let daemon = start_as(&folder, &format!("env {CACHE} DEBUGINFOD_URLS={url} {DAEMON}"));
    stop(folder.also("./inlined"), daemon).expect_absent(&["holder"]);
    assert_eq!(requests(&folder), 0);

    let daemon = start_as(&folder, &format!("env {CACHE} {DAEMON} --debuginfod {url}"));
    folder.run("./inlined && arcprof ctl snapshot --socket sock");
    wait_until(|| folder.path(&format!("cache/{ID}/debuginfo")).exists());
    assert_eq!(stop(folder.also("./inlined"), daemon).calls("holder"), 10);
}

#[test]
fn a_stripped_file_is_refused_and_the_next_server_is_asked() {
    let folder = with_stripped_program();
    let (_server, url) = serve(&folder, "");
    folder.record("./inlined");
    folder.run(&format!("install -D inlined served/bare/buildid/{ID}/debuginfo"));
    let ran = folder.attempt(&format!("{} symbolize", arcprof(&format!("{url}/bare"))));
    assert_says(&ran.err, "neither symbols nor debug information");
    assert_eq!(folder.run(&format!("ls -A cache/{ID}")).out, "");
    folder.attempt(&format!("{} symbolize", arcprof(&format!("{url}/bare {url}"))));
    expect_inlines(folder.also(&format!("cmp cache/{ID}/debuginfo {DEBUG_FILE}")), "run.arcprof");
}

#[test]
fn a_folder_and_a_bare_host_serve_too_and_a_negative_timeout_is_none() {
    let folder = with_stripped_program();
    let (_server, url) = serve(&folder, "");
    folder.record("./inlined");
    folder.run("ln -s served 'my files'");
    let files = format!("file://{0}/none file://{0}/my%20files", folder.path("").display());
    for urls in [&*files, url.trim_start_matches("http://")] {
        folder.run("rm -rf cache && cp run.arcprof copy.arcprof");
        folder.run(&format!("DEBUGINFOD_TIMEOUT=-1 {} symbolize copy.arcprof", arcprof(urls)));
        expect_inlines(&folder, "copy.arcprof");
    }
    assert_eq!(requests(&folder), 1);
}

#[test]
fn the_headers_of_a_file_go_with_each_request() {
    let folder = with_stripped_program();
    let (_server, url) = serve(&folder, "");
    folder.record("./inlined");
    folder.write("headers", "\nX-Token: sesame\n");
    folder.run(&format!("DEBUGINFOD_HEADERS_FILE=headers {} symbolize", arcprof(&url)));
    assert_says(&folder.run("cat requests").out, &format!("{ID}/debuginfo sesame"));
    let ran = folder.attempt(&format!("DEBUGINFOD_HEADERS_FILE=lost {} symbolize", arcprof(&url)));
    assert_says(&ran.err, "cannot read lost (DEBUGINFOD_HEADERS_FILE)");
}

#[test]
fn a_server_whose_signatures_must_be_checked_is_not_asked() {
    let folder = with_stripped_program();
    let (_server, url) = serve(&folder, "");
    folder.record("./inlined");
    let ran = folder.attempt(&format!("{} symbolize", arcprof(&format!("ima:enforcing {url}"))));
    assert_says(&ran.err, "arcprof can't check signatures");
    assert_eq!((ran.status, requests(&folder)), (1, 0));
    assert!(!folder.path(&format!("cache/{ID}/debuginfo")).exists());

    let urls = format!("ima:enforcing {url}/signed ima:ignore {url}");
    folder.attempt(&format!("{} symbolize", arcprof(&urls)));
    expect_inlines(&folder, "run.arcprof");
    assert_eq!(requests(&folder), 1);
}

//! What the tests share.

use std::io::Write;
use std::time::{Duration, Instant};

pub use arcprof_testkit::{AS_NOBODY, Folder, Puppet, Report, Talk};

pub const ENGINES: [&str; 2] = ["inline", "uprobe"];

fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Begins each test that uses uprobes, namespaces or a second user, so that it fails with its reason.
#[track_caller]
pub fn needs_root() {
    assert!(is_root(), "this test needs root: run `cargo xtask test`");
}

/// Where Yama is on, only root may attach to a process that is not its own descendant.
#[track_caller]
pub fn needs_to_attach() {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    if scope.is_ok_and(|scope| scope.trim() != "0") {
        needs_root();
    }
}

/// Runs the rest of a command line with no privilege, whoever runs the tests.
pub fn unprivileged() -> &'static str {
    if is_root() { AS_NOBODY } else { "" }
}

pub fn folder() -> Folder {
    Folder::new(std::env::var("ARCPROF_UNDER_TEST").unwrap_or(env!("CARGO_BIN_EXE_arcprof").into()))
}

/// A folder whose arcprof any user can run, wherever the checkout is.
pub fn public_folder() -> Folder {
    let folder = folder();
    folder.run("cp bin/arcprof bin/copy && mv bin/copy bin/arcprof");
    folder
}

#[track_caller]
pub fn assert_near(found: f64, truth: f64, within: f64) {
    assert!((found - truth).abs() <= within, "{found} is not {truth} ± {within}");
}

/// Compares without regard to where lines were wrapped.
#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    let flowed = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(flowed.contains(words), "no {words:?} in:\n{text}");
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(60), "waited in vain");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Waits until no thread of a process has anything left to do, however little CPU time it gets.
#[track_caller]
pub fn wait_until_asleep(pid: u32) {
    let is_asleep = |thread: std::io::Result<std::fs::DirEntry>| {
        let status = std::fs::read_to_string(thread.unwrap().path().join("status"));
        status.is_ok_and(|status| status.contains("(sleeping)"))
    };
    wait_until(|| std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().all(is_asleep));
}

/// Lets a stopped recorder go on, and waits until it has done the work that was due.
#[track_caller]
pub fn resume(recorder: &Talk) {
    recorder.signal(nix::sys::signal::SIGCONT);
    // Its timers come round within this time.
    std::thread::sleep(Duration::from_millis(300));
    wait_until_asleep(recorder.pid());
}

/// Starts a recorder, and waits until it counts. `command` is all that comes before the pid.
pub fn attach(folder: &Folder, command: &str, pid: u32) -> Talk {
    needs_to_attach();
    let mut recorder = Talk::start(folder, &format!("{command} -o run.arcprof -p {pid} 2>&1"));
    recorder.hear_until("recording");
    recorder
}

/// Records the puppet while it obeys these commands.
#[track_caller]
pub fn window(folder: &Folder, options: &str, puppet: &mut Puppet, commands: &str) -> Report {
    let mut recorder = attach(folder, &format!("arcprof record {options}"), puppet.pid);
    puppet.obey(commands);
    recorder.interrupt();
    folder.report("run.arcprof")
}

pub const DAEMON: &str = "arcprof daemon --output-dir out --socket sock --match \"$PWD/*\"";

/// Runs a line that starts a daemon, and waits until that is ready.
#[track_caller]
pub fn start_as(folder: &Folder, line: &str) -> Talk {
    needs_root();
    let mut daemon = Talk::start(folder, &format!("{line} 2>&1"));
    daemon.hear_until("ready");
    daemon
}

/// What the folder's daemon says of itself.
pub fn status(folder: &Folder) -> serde_json::Value {
    serde_json::from_str(&folder.run("arcprof ctl status --socket sock --format json").out).unwrap()
}

/// All that is in the output folder, once the daemon has stopped.
#[track_caller]
pub fn stop(folder: &Folder, mut daemon: Talk) -> Report {
    daemon.interrupt();
    folder.report("out")
}

pub fn build_plugins(folder: &Folder) {
    build_red_and_blue(folder, "-fPIC -shared src/plugin.c", ".so");
}

/// Ones that take no time.
pub fn build_quick_plugins(folder: &Folder) {
    build_red_and_blue(folder, "-fPIC -shared -DUNITS=0 src/plugin.c", ".so");
}

/// Two files that differ in the name of one function.
pub fn build_red_and_blue(folder: &Folder, source: &str, ending: &str) {
    for name in ["red", "blue"] {
        folder.run(&format!("gcc -O2 -g -pg -DWORK={name} {source} -o {name}{ending}"));
    }
}

/// For a test that changes the kernel's settings, or needs it to have been booted in some way.
#[allow(dead_code, reason = "the ordinary tests have no use for it")]
pub fn assert_booted_with(parameter: &str) {
    needs_root();
    let boot = std::fs::read_to_string("/proc/cmdline").unwrap();
    assert!(boot.contains(parameter), "this test runs only in a virtual machine of `cargo xtask`");
}

/// A program from conda-forge. Without it a test says so and passes, except in CI.
pub fn conda_tool(name: &str) -> Option<String> {
    let path = arcprof_testkit::tool("conda/bin").join(name);
    let lack = format!("{name} is missing: install micromamba, and run `cargo xtask test`");
    if !path.exists() {
        assert!(std::env::var_os("CI").is_none(), "{lack}");
        // Past the capture of a passing test's output.
        std::io::stderr().write_all(format!("NOT TESTED: {lack}\n").as_bytes()).unwrap();
    }
    path.exists().then(|| path.display().to_string())
}

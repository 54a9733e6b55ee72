//! What the tests share.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};

pub use arcprof_testkit::Folder;

pub const ENGINES: [&str; 2] = ["inline", "uprobe"];
/// Runs the rest of a command line as a user with no privilege.
pub const AS_NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

pub fn folder() -> Folder {
    assert!(nix::unistd::geteuid().is_root(), "these tests need root: run `cargo xtask test`");
    Folder::new(env!("CARGO_BIN_EXE_arcprof"))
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

/// A command in a process group of its own, that a test talks to line by line.
pub struct Talk {
    pub child: Child,
    output: BufReader<ChildStdout>,
}

impl Talk {
    pub fn start(folder: &Folder, line: &str) -> Talk {
        let mut command = folder.command(&format!("exec {line}"));
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn().unwrap();
        Talk { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn hear(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim().into()
    }

    pub fn say(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub fn ask(&mut self, line: &str) -> String {
        self.say(&format!("{line}\n"));
        self.hear()
    }

    /// Waits for a line with these words, and returns all up to there.
    #[track_caller]
    pub fn hear_until(&mut self, words: &str) -> String {
        let mut text = String::new();
        while !text.contains(words) {
            assert!(self.output.read_line(&mut text).unwrap() > 0, "no {words:?} in:\n{text}");
        }
        text
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Ends it as Ctrl-C would, which must succeed.
    #[track_caller]
    pub fn interrupt(&mut self) {
        self.signal(nix::sys::signal::Signal::SIGINT);
        let rest = std::io::read_to_string(&mut self.output).unwrap();
        assert_eq!(self.finish(), Some(0), "{rest}");
    }

    pub fn signal(&self, signal: nix::sys::signal::Signal) {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    /// Closes its input, and returns its exit status.
    pub fn finish(&mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Talk {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// `tests/programs/puppet.c`, which does as it is told.
pub struct Puppet {
    pub talk: Talk,
    /// As we know it, which is not the shell's if a wrapper has forked.
    pub pid: u32,
}

impl Puppet {
    pub fn start(folder: &Folder, line: &str) -> Puppet {
        let mut talk = Talk::start(folder, line);
        assert_eq!(talk.hear(), "ok");
        let children = format!("/proc/{0}/task/{0}/children", talk.pid());
        let pid = std::fs::read_to_string(children)
            .unwrap_or_default()
            .trim()
            .parse()
            .unwrap_or(talk.pid());
        Puppet { talk, pid }
    }

    /// Takes commands with semicolons between them.
    #[track_caller]
    pub fn obey(&mut self, commands: &str) {
        for command in commands.split("; ") {
            assert_eq!(self.talk.ask(command), "ok", "{command}");
        }
    }

    pub fn proc(&self, file: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{file}", self.pid)).unwrap()
    }

    /// Whether its mcount is as the file has it.
    pub fn is_untouched(&mut self) -> bool {
        self.talk.ask("untouched") == "ok"
    }
}

/// A program from conda-forge. Without it a test says so and passes, except in CI.
pub fn conda_tool(name: &str) -> Option<String> {
    let path = arcprof_testkit::tool("conda/bin").join(name);
    let lack = format!("{name} is missing: install micromamba, and run `cargo xtask test`");
    if !path.exists() {
        assert!(std::env::var_os("CI").is_none(), "{lack}");
        writeln!(std::io::stderr(), "NOT TESTED: {lack}").unwrap();
    }
    path.exists().then(|| path.display().to_string())
}

//! Commands that run while a test goes on.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Stdio};

use crate::Folder;

/// A command in a process group of its own, that a test talks to line by line.
pub struct Talk {
    /// The shell, which has become the command.
    pub child: Child,
    output: BufReader<ChildStdout>,
}

impl Talk {
    /// Starts it.
    pub fn start(folder: &Folder, line: &str) -> Talk {
        let mut command = folder.command(&format!("exec {line}"));
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn().unwrap();
        Talk { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// Its next line.
    pub fn hear(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim().into()
    }

    /// Writes to its input.
    pub fn say(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// Says a line, and hears one.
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

    /// Its pid.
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

    /// Sends it a signal.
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
    /// Its input and output.
    pub talk: Talk,
    /// As we know it, which is not the shell's if a wrapper has forked.
    pub pid: u32,
}

impl Puppet {
    /// Starts it, and waits for its first word.
    pub fn start(folder: &Folder, line: &str) -> Puppet {
        let mut talk = Talk::start(folder, line);
        assert_eq!(talk.hear(), "ok");
        let children = format!("/proc/{0}/task/{0}/children", talk.pid());
        let children = std::fs::read_to_string(children).unwrap_or_default();
        // A recorder has a child of its own after the program.
        let pid = children.split_whitespace().next().map_or(talk.pid(), |pid| pid.parse().unwrap());
        Puppet { talk, pid }
    }

    /// Takes commands with semicolons between them.
    #[track_caller]
    pub fn obey(&mut self, commands: &str) {
        for command in commands.split("; ") {
            assert_eq!(self.talk.ask(command), "ok", "{command}");
        }
    }

    /// One of its files in `/proc`.
    pub fn proc(&self, file: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{file}", self.pid)).unwrap()
    }

    /// Whether its mcount is as the file has it.
    pub fn is_untouched(&mut self) -> bool {
        self.talk.ask("untouched") == "ok"
    }
}

/// A figure from a process's `status`, such as `VmRSS`.
pub fn kilobytes(pid: u32, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

//! A temporary folder, and commands that run in it. Whatever fails panics.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    /// As a shell reports it.
    pub status: i32,
    /// Its standard output.
    pub out: String,
    /// Its standard error.
    pub err: String,
}

/// Has `tests/programs` as `src`, and arcprof first on its `PATH`.
pub struct Folder(TempDir);

impl Folder {
    /// A folder that any user may use.
    pub fn new(arcprof: impl AsRef<Path>) -> Folder {
        let folder = Folder(tempfile::Builder::new().prefix("arcprof-").tempdir().unwrap());
        std::fs::set_permissions(folder.path(""), PermissionsExt::from_mode(0o777)).unwrap();
        std::fs::create_dir(folder.path("bin")).unwrap();
        std::os::unix::fs::symlink(arcprof, folder.path("bin/arcprof")).unwrap();
        std::os::unix::fs::symlink(crate::programs(), folder.path("src")).unwrap();
        folder
    }

    /// A path inside it.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Makes a file in it.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// A shell command, not yet started.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new("env");
        // A shell has its background jobs ignore these, and nohup the last.
        command.args(["--default-signal=INT,QUIT,HUP", "sh"]);
        let path = format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        command.args(["-c", line]).current_dir(self.path("")).stdin(Stdio::null());
        command.env("PATH", path).env("LC_ALL", "C").env_remove("COLUMNS");
        command.env_remove("DEBUGINFOD_URLS").env_remove("GMON_OUT_PREFIX");
        command.env("XDG_CACHE_HOME", self.path("bin/cache"));
        command.env_remove("SUDO_UID").env_remove("SUDO_GID");
        command
    }

    /// Runs a shell command, which may fail.
    pub fn attempt(&self, line: &str) -> Ran {
        let output = self.command(line).output().unwrap();
        Ran {
            status: output
                .status
                .code()
                .or(output.status.signal().map(|signal| 128 + signal))
                .unwrap(),
            out: String::from_utf8_lossy(&output.stdout).into_owned(),
            err: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// Runs a shell command, which must succeed.
    #[track_caller]
    pub fn run(&self, line: &str) -> Ran {
        let ran = self.attempt(line);
        let hint =
            if ran.status == 127 { "\n`cargo xtask test` installs missing tools." } else { "" };
        assert!(
            ran.status == 0,
            "`{line}` gave status {}:\n{}{}{hint}",
            ran.status,
            ran.out,
            ran.err
        );
        ran
    }

    /// Runs a step of a test's set-up.
    #[track_caller]
    pub fn also(&self, line: &str) -> &Self {
        self.run(line);
        self
    }

    /// Compiles `NAME.c` to `NAME` with `gcc -O2 -g -pg` and these further flags.
    #[track_caller]
    pub fn build(&self, name: &str, flags: &str) -> &Self {
        self.run(&format!("gcc -O2 -g -pg -pthread src/{name}.c -o {name} {flags}"));
        self
    }
}

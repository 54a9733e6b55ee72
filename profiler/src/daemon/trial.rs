//! Trying a file's plan in a process of its own, before the daemon makes it.
//!
//! Any user can craft the code that is planned. A thread can't be stopped, and shares the daemon's memory. The
//! kernel holds a process to its limits, and a file that has passed takes the daemon no more than it took there.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::resource::{Resource, setrlimit};

use crate::recording::{Choices, Machine};
use crate::sys::{self, OrLog};
use crate::target::files::{Code, Files};

/// The hidden command that runs [`serve`].
pub const COMMAND: &str = "plan-trial";

const MOST_CODE_BYTES: u64 = 128 << 20;
const MOST_MEMORY_BYTES: u64 = 1 << 30;
const MOST_CPU_SECONDS: u64 = 20;
/// For a file whose reading hangs.
const PATIENCE_MS: u16 = 60_000;

/// Fails if planning the file would take too much, with a clause that says so.
pub fn run(code: &Code, choices: &Choices) -> Result<()> {
    let bytes = code.main_code().map_or(0, |code| code.addresses.end - code.addresses.start);
    ensure!(bytes <= MOST_CODE_BYTES, "it has more than the daemon's limit of 128 MiB of code");
    let (end, lifeline) = io::pipe()?;
    let mut child = Command::new("/proc/self/exe")
        .arg0("arcprof")
        .args([COMMAND, &code.path, &serde_json::to_string(choices)?])
        .stdin(code.file().context("it has changed")?.try_clone()?)
        .stdout(lifeline)
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .context("the daemon could not start its planner")?;
    while poll(&mut [PollFd::new(end.as_fd(), PollFlags::POLLIN)], PATIENCE_MS)
        == Err(nix::Error::EINTR)
    {}
    // One that has closed its files has its status already.
    child.kill().or_log("end a planner");
    ensure!(
        child.wait()?.success(),
        "planning its stubs failed, or took more than the daemon's limits of 20 s and 1 GiB"
    );
    Ok(())
}

/// The trial's process. Its input is the file.
pub fn serve() -> Result<()> {
    let limits = [
        (Resource::RLIMIT_CPU, MOST_CPU_SECONDS),
        (Resource::RLIMIT_DATA, MOST_MEMORY_BYTES),
        (Resource::RLIMIT_CORE, 0),
    ];
    for (resource, most) in limits {
        // This fails only if the limit is lower already.
        setrlimit(resource, most, most).or_log("set a limit");
    }
    sys::memory::survive_truncation()?;
    let mut words = std::env::args().skip(2);
    let (path, choices) = words.next().zip(words.next()).context("it has too few arguments")?;
    let file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let code = Files::default().open(file, path)?;
    let plans = Machine::plans_for(serde_json::from_str(&choices)?)?;
    plans.make_in_background(Box::new(|_| Ok(())));
    ensure!(plans.wait_until_ready([&code], Duration::from_secs(3600)), "it has not ended");
    Ok(())
}

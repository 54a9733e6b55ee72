//! Running tests in QEMU, by software emulation and with no network.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::system::Package;

pub const QEMU: Package = ("qemu-system-x86", "qemu-system-x86_64");
/// The line that a guest writes on its console once all has gone well.
pub const PASSED: &str = "All tests in the virtual machine passed.";

pub struct Machine<'a> {
    /// Begins each line of its console.
    pub name: &'a str,
    /// With several, QEMU now and then runs code that another has just rewritten, and the kernel dies of
    /// an `int3` of its own.
    pub cpus: u32,
    pub kernel: &'a Path,
    pub initrd: &'a Path,
    pub disk: Option<&'a Path>,
    /// For the kernel's command line.
    pub parameters: &'a str,
    /// As `timeout` takes it.
    pub patience: &'a str,
}

impl Machine<'_> {
    /// Shows the console, and fails unless the guest says that it has passed.
    pub fn run(&self, shell: &Shell) -> Result<()> {
        let Machine { name, cpus, kernel, initrd, disk, parameters, patience } = self;
        let cpus = cpus.to_string();
        // Tests that change a machine look for `arcprof.test`.
        let boot =
            format!("console=ttyS0 quiet panic=-1 mitigations=off arcprof.test {parameters}");
        let drive =
            disk.map(|disk| format!("file={},format=raw,if=virtio,cache=unsafe", disk.display()));
        let drive = drive.iter().flat_map(|drive| ["-drive", drive]);
        let mut machine = Command::from(cmd!(
            shell,
            "timeout --foreground {patience} qemu-system-x86_64 -accel tcg -smp {cpus} -m 2G -nic none
             -display none -serial stdio -no-reboot -kernel {kernel} -initrd {initrd} -append {boot}
             {drive...}"
        ))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()?;
        let mut has_passed = false;
        for line in BufReader::new(machine.stdout.take().context("it has no console")?).split(b'\n')
        {
            let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
            println!("{name}: {line}");
            has_passed |= line == PASSED;
        }
        ensure!(machine.wait()?.success() && has_passed, "the tests in the virtual machine failed");
        Ok(())
    }
}

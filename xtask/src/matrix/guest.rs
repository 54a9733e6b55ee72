//! A virtual machine with nothing but the tests, their programs and a few of this machine's tools.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use super::Suite;
use super::choice::Kernel;
use crate::downloads::Glibc;
use crate::qemu::{Machine, PASSED, QEMU};
use crate::system::Package;

pub const PACKAGES: &[Package] = &[QEMU, ("cpio", "cpio")];
const TOOLS: &str = "sh env cat chmod chown cp date dmesg find gprof grep head id ln ls md5sum mkdir \
                     mkfifo mount mv nm prlimit rm sed seq setpriv sleep strace taskset timeout touch true uname unshare";

/// Copies files to the paths that they have here, with the libraries of those that are `programs`.
fn copy(shell: &Shell, root: &Path, programs: &[PathBuf], others: &[PathBuf]) -> Result<()> {
    let listing = cmd!(shell, "ldd {programs...}").quiet().read()?;
    let words =
        listing.split_whitespace().filter(|word| word.starts_with('/') && !word.ends_with(':'));
    let libraries = std::collections::BTreeSet::from_iter(words);
    Ok(cmd!(shell, "cp -rL --parents {libraries...} {programs...} {others...} {root}")
        .quiet()
        .run()?)
}

pub fn test(
    shell: &Shell,
    suite: &Suite,
    kernel: &Kernel,
    image: &Path,
    glibc: &Glibc,
) -> Result<()> {
    let scratch = shell.create_temp_dir()?;
    let (root, initrd) = (&scratch.path().join("root"), &scratch.path().join("initrd"));
    for folder in ["dev", "etc", "proc", "run", "sys", "tmp", "usr/bin"] {
        shell.create_dir(root.join(folder))?;
    }
    std::os::unix::fs::symlink("usr/bin", root.join("bin"))?;
    let tools = TOOLS.split_whitespace().map(|name| Path::new("/usr/bin").join(name));
    let ours = [&suite.arcprof, &suite.ordinary, &suite.systems].map(PathBuf::clone);
    let others = [
        arcprof_testkit::programs(),
        arcprof_testkit::lua_sources(),
        arcprof_testkit::root().join("tests/systems/bin"),
        suite.builds.join(kernel.glibc),
        glibc.libraries.clone(),
        glibc.libgcc[0].clone(),
    ];
    copy(shell, root, &Vec::from_iter(tools.chain(ours)), &others)?;
    shell.write_file(root.join("etc/passwd"), "root:x:0:0::/:/bin/sh\n")?;

    let variables = suite.environment(kernel.glibc, glibc).join("' '");
    let (ordinary, systems) = (suite.ordinary.display(), suite.systems.display());
    let tests = suite.chosen(&kernel.tests.concat()).join(" ");
    // Only the usual tests build the programs that these need.
    let [stock, own_tests] = [&["stock::"], kernel.own_tests]
        .map(|names| if suite.tests.is_empty() { names.join(" ") } else { "--list".into() });
    // With TOMOYO, which Debian has, an old kernel can't do `fexecve` unless there is a /dev/fd.
    let init = format!(
        "#!/bin/sh
         export '{variables}' TERM=dumb TMPDIR=/run ARCPROF_CYCLES=6 ARCPROF_EMULATED=1
         mount -t proc - /proc; mount -t sysfs - /sys; mount -t devtmpfs - /dev; mount -t tmpfs - /run
         ln -s /proc/self/fd /dev/fd; uname -r
         '{systems}' {stock}; status=$?
         echo 2 > /proc/sys/kernel/perf_event_paranoid
         '{ordinary}' {tests} || status=1
         '{systems}' --test-threads=1 {own_tests} && test $status = 0 &&
           ! dmesg | grep -A30 -e WARNING: -e BUG: && echo {PASSED}
         sleep 0.2; echo b > /proc/sysrq-trigger"
    );
    shell.write_file(root.join("init"), init)?;
    let _inside = shell.push_dir(root);
    cmd!(shell, "chmod 755 . init").quiet().run()?;
    let files = cmd!(shell, "find .").quiet().read()?;
    cmd!(shell, "cpio --quiet -o -H newc -R 0:0 -F {initrd}").stdin(files).quiet().run()?;
    Machine {
        name: kernel.name,
        cpus: 1,
        kernel: image,
        initrd,
        disk: None,
        parameters: kernel.parameters,
        patience: "15m",
    }
    .run(shell)
}

//! Testing the Debian package on Debian 12's own kernel, in QEMU with no network and no KVM.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::qemu::{Machine, PASSED, QEMU};
use crate::system::{self, Package, as_root, build_test};

const PACKAGES: &[Package] =
    &[("mmdebstrap", "mmdebstrap"), QEMU, ("e2fsprogs", "/sbin/mkfs.ext4")];
const GUEST: &str = "linux-image-cloud-amd64,systemd-sysv,gcc,libc6-dev,make,procps,sudo,man-db";
/// The ordinary tests that run there too. The rest need more tools, real speed or Linux 6.12.
const ORDINARY: &[&str] = &[
    "calls_from_threads_and_signal_handlers",
    "each_process_has_only_its_own_calls",
    "a_dynamic_program_is_counted_however_it_is_started",
    "two_plugins_at_one_address",
    "a_child_never_counts_in_its_parents_table",
    "a_program_is_counted_without_stubs",
    "a_program_inherits_exactly",
    "a_launched_programs_children_and_libraries",
    "a_program_whose_file_was_replaced",
    "a_killed_daemon",
    "short_processes_are_counted",
    "a_program_that_has_yet_to_load_glibc",
    "signals_that_the_program_ignores",
    "a_later_recorder_adds_nothing",
    "a_busy_process_moves_to_the_inline_engine",
];

/// Puts the package, the tests and a script that runs them into the guest's files.
fn furnish(shell: &Shell, root: &Path, filters: &[String]) -> Result<()> {
    let [ordinary, arcprof] = build_test(shell, "end_to_end")?;
    let [own, _] = build_test(shell, "vm")?;
    let (package, programs) = (crate::dist::build(shell)?, arcprof_testkit::programs());
    let filters = if filters.is_empty() { ORDINARY.join(" ") } else { filters.join(" ") };
    // The tests know arcprof and their programs by the paths that those have here.
    let script = format!(
        "exec > /dev/ttyS0 2>&1; set -x; uname -r; mkdir -p '{folder}' '{parent}'
         ln -s /usr/bin/arcprof '{arcprof}'; ln -s /test/programs '{programs}'
         dpkg --install /test/package.deb || exit
         export TERM=dumb; /test/ordinary {filters}; status=$?
         /test/own --test-threads=1 && test $status = 0 || exit
         set +x; echo {PASSED}",
        folder = arcprof.with_file_name("").display(),
        parent = programs.with_file_name("").display(),
        arcprof = arcprof.display(),
        programs = programs.display(),
    );
    let scratch = shell.create_temp_dir()?;
    let test = &scratch.path().join("test");
    shell.write_file(test.join("run"), script)?;
    for (file, name) in
        [(ordinary, "ordinary"), (own, "own"), (package, "package.deb"), (programs, "programs")]
    {
        cmd!(shell, "cp -r {file} {test}/{name}").run()?;
    }
    as_root(shell, "rm").arg("-rf").arg(root.join("test")).run()?;
    Ok(as_root(shell, "cp").arg("-r").args([test, root]).run()?)
}

pub fn test(shell: &Shell, filters: &[String]) -> Result<()> {
    system::install(shell, PACKAGES)?;
    let folder = shell.create_dir(system::target_folder(shell).join("vm"))?;
    let (root, disk) = (&folder.join("root"), &folder.join("disk"));
    if !root.join("vmlinuz").exists() {
        as_root(shell, "mmdebstrap")
            .args(["--variant=apt", "--include", GUEST, "bookworm"])
            .arg(root)
            .run()?;
    }
    furnish(shell, root, filters)?;
    shell.write_file(disk, "")?;
    as_root(shell, "/sbin/mkfs.ext4").args(["-q", "-d"]).args([root, disk]).arg("4G").run()?;

    let parameters = "root=/dev/vda rw systemd.run=\"/bin/sh /test/run\" \
                      systemd.run_success_action=poweroff-force systemd.run_failure_action=poweroff-force";
    let (kernel, initrd) = (&root.join("vmlinuz"), &root.join("initrd.img"));
    Machine {
        name: "debian",
        cpus: 2,
        kernel,
        initrd,
        disk: Some(disk),
        parameters,
        patience: "1h",
    }
    .run(shell)
}

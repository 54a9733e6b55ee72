//! Installs arcprof in each way that users do, and runs it with the sources gone.

use std::path::Path;

use anyhow::{Result, ensure};
use arcprof_testkit::Folder;
use xshell::{Shell, cmd};

use crate::{dist, system};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const DEMANGLERS: &str = "arcprof-demangle";
/// The crates that are published.
const PACKAGES: [&str; 4] = ["--package", DEMANGLERS, "--package", "arcprof"];

/// The packaged arcprof expects its demanglers in the registry, where this version of them may not be yet. This
/// takes their source and checksum out of its lock file, and returns the setting that gives their unpacked crate.
fn stand_in_for_registry(shell: &Shell, arcprof: &Path, demanglers: &Path) -> Result<String> {
    let (path, name) = (arcprof.join("Cargo.lock"), format!("name = \"{DEMANGLERS}\""));
    let (mut lock, mut is_theirs) = (String::new(), false);
    for line in shell.read_file(&path)?.lines() {
        if line.starts_with("name = ") {
            is_theirs = line == name;
        }
        if !(is_theirs && (line.starts_with("source = ") || line.starts_with("checksum = "))) {
            lock.extend([line, "\n"]);
        }
    }
    shell.write_file(path, lock)?;
    Ok(format!("patch.crates-io.{DEMANGLERS}.path='{}'", demanglers.display()))
}

fn try_out(shell: &Shell, prefix: &Path) -> Result<()> {
    let programs = shell.read_dir(prefix.join("bin"))?;
    ensure!(programs == [prefix.join("bin/arcprof")], "it installed {programs:?}");
    let folder = Folder::new(&programs[0]);
    folder.build("calls", "");
    for engine in ["inline", "uprobe"] {
        let sudo = if system::is_root() { "" } else { "sudo" };
        folder.run(&format!(
            "{sudo} bin/arcprof record -o run.arcprof --engine {engine} ./calls 700"
        ));
        folder.report("run.arcprof").expect_calls(&[("leaf", 700)]);
    }
    folder.run("arcprof report -o page.html run.arcprof");
    println!("Both engines count with {}.", programs[0].display());
    Ok(())
}

pub fn test(shell: &Shell) -> Result<()> {
    system::install(shell, &[system::COMPILER_AND_GPROF, &[("git", "git")]].concat())?;
    let (scratch, target) = (shell.create_temp_dir()?, system::target_folder(shell));
    let [clone, from_git, from_crate, from_deb] =
        &["clone", "git", "crate", "deb"].map(|name| scratch.path().join(name));
    let package = dist::build(shell)?;
    cmd!(shell, "dpkg-deb --extract {package} {from_deb}").run()?;
    try_out(shell, &from_deb.join("usr"))?;

    // A repository of the files as they are now, committed or not.
    let files = cmd!(shell, "git ls-files -z").output()?.stdout;
    shell.create_dir(clone)?;
    cmd!(shell, "xargs -0 cp --parents --no-dereference -t {clone}").stdin(files).run()?;
    {
        let _inside = shell.push_dir(clone);
        cmd!(shell, "git init --quiet").run()?;
        cmd!(shell, "git add --all --force").run()?;
        cmd!(shell, "git -c user.name=xtask -c user.email= commit --quiet -m Snapshot").run()?;
        cmd!(shell, "cargo package --locked --no-verify {PACKAGES...} --target-dir {clone}/target")
            .run()?;
    }
    // Cargo would take the checkout's own build for the clone's. The dependencies may stay.
    cmd!(shell, "cargo clean --release {PACKAGES...}").run()?;
    let _outside = shell.push_dir(scratch.path());
    let (name, demanglers) = (format!("arcprof-{VERSION}"), format!("{DEMANGLERS}-{VERSION}"));
    for name in [&name, &demanglers] {
        cmd!(shell, "tar -xf {clone}/target/package/{name}.crate").run()?;
    }
    let demanglers = scratch.path().join(demanglers);
    let patch = stand_in_for_registry(shell, Path::new(&name), &demanglers)?;
    // The package above is optimised. These two show that the sources are whole, which needs no such wait.
    let quick = "profile.release.package.arcprof.opt-level=0";
    let install = || cmd!(shell, "cargo install --locked --target-dir {target} --config {quick}");
    install()
        .arg(format!("--git=file://{}", clone.display()))
        .args(["arcprof", "--root"])
        .arg(from_git)
        .run()?;
    install().args(["--config", &patch, "--path", &name, "--root"]).arg(from_crate).run()?;
    [clone, Path::new(&name), &demanglers]
        .into_iter()
        .try_for_each(|sources| shell.remove_path(sources))?;
    [from_git, from_crate].into_iter().try_for_each(|prefix| try_out(shell, prefix))
}

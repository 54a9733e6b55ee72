//! The portable executable, and the Debian package that holds it.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::downloads::{self, Source};
use crate::system;

const OLDEST_GLIBC: &str = "2.17";
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// A mode, a file of the checkout, and where it goes.
const FILES: [(&str, &str, &str); 8] = [
    ("644", "packaging/arcprof.service", "lib/systemd/system/arcprof.service"),
    ("644", "packaging/daemon.toml", "etc/arcprof/daemon.toml"),
    ("644", "README.md", "usr/share/doc/arcprof/README.md"),
    ("644", "LICENSE-MIT", "usr/share/doc/arcprof/copyright"),
    ("644", "packaging/debian/conffiles", "DEBIAN/conffiles"),
    ("755", "packaging/debian/postinst", "DEBIAN/postinst"),
    ("755", "packaging/debian/prerm", "DEBIAN/prerm"),
    ("755", "packaging/debian/postrm", "DEBIAN/postrm"),
];
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/arcprof"),
    ("zsh", "usr/share/zsh/vendor-completions/_arcprof"),
    ("fish", "usr/share/fish/vendor_completions.d/arcprof.fish"),
];

/// Builds the executable that runs with any glibc from the oldest on, and returns its path.
///
/// Rust code asks for no version of a symbol, so only the last link differs from a release build.
pub fn portable(shell: &Shell) -> Result<PathBuf> {
    system::install(shell, system::COMPILER_AND_GPROF)?;
    let target = system::target_folder(shell);
    let glibc = downloads::glibc(shell, OLDEST_GLIBC, Source::Conda)?;
    // Rust asks for the shared unwinder, which a small system may lack.
    let unwinder = target.join("static-unwinder");
    shell.write_file(unwinder.join("libgcc_s.so"), "INPUT(-lgcc_eh)\n")?;
    let options = [format!("-L{}", unwinder.display())].into_iter().chain(glibc.options());
    let options = options.map(|option| format!("-Clink-arg={option}"));
    cmd!(shell, "cargo rustc --release --locked --package arcprof --bin arcprof -- {options...}")
        .quiet()
        .run()?;
    let portable = target.join("dist/arcprof");
    cmd!(shell, "install -D --strip {target}/release/arcprof {portable}").run()?;

    let loader = glibc.libraries.join("ld-linux-x86-64.so.2");
    let found = cmd!(shell, "{loader} --inhibit-cache --library-path").arg(&glibc.libraries);
    let found = found.arg("--list").arg(&portable).quiet().read()?;
    let is_glibcs =
        |line: &str| line.contains(&*glibc.libraries.to_string_lossy()) || !line.contains('/');
    ensure!(found.lines().all(is_glibcs), "it needs more than glibc {OLDEST_GLIBC}:\n{found}");
    Ok(portable)
}

/// Builds both, and returns the package's path.
pub fn build(shell: &Shell) -> Result<PathBuf> {
    system::install(shell, &[("dpkg", "dpkg-deb")])?;
    let built = portable(shell)?;
    let scratch = shell.create_temp_dir()?;
    let tree = &scratch.path().join("arcprof");
    let arcprof = &tree.join("usr/bin/arcprof");
    cmd!(shell, "install -D {built} {arcprof}").run()?;
    for (mode, from, to) in FILES {
        cmd!(shell, "install -D -m {mode} {from} {tree}/{to}").quiet().run()?;
    }
    cmd!(shell, "cp -r docs LICENSE-APACHE {tree}/usr/share/doc/arcprof").run()?;
    for (name, place) in COMPLETIONS {
        shell.write_file(
            tree.join(place),
            cmd!(shell, "{arcprof} completions {name}").output()?.stdout,
        )?;
    }
    let pages = shell.create_dir(tree.join("usr/share/man/man1"))?;
    cmd!(shell, "{arcprof} manual {pages}").run()?;
    cmd!(shell, "gzip -9nr {pages}").run()?;

    let control = shell.read_file("packaging/debian/control")?;
    let folder = shell.create_dir(system::target_folder(shell).join("dist"))?;
    let size = cmd!(shell, "du -sk {tree}").read()?;
    let size = size.split('\t').next().unwrap_or_default();
    let control = format!(
        "{control}Version: {VERSION}\nInstalled-Size: {size}\nDepends: libc6 (>= {OLDEST_GLIBC})\n"
    );
    shell.write_file(tree.join("DEBIAN/control"), control)?;

    let package = folder.join(format!("arcprof_{VERSION}_amd64.deb"));
    cmd!(shell, "chmod -R u=rwX,go=rX {tree}").run()?;
    cmd!(shell, "dpkg-deb --root-owner-group --build {tree} {package}").run()?;
    Ok(package)
}

//! The Debian package.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::system;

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

/// Returns the package's path.
pub fn build(shell: &Shell) -> Result<PathBuf> {
    system::install(shell, &[("dpkg-dev", "dpkg-shlibdeps"), ("binutils", "strip")])?;
    let built = system::release_build(shell)?;
    let scratch = shell.create_temp_dir()?;
    let tree = &scratch.path().join("debian/arcprof");
    let arcprof = &tree.join("usr/bin/arcprof");
    cmd!(shell, "install -D --strip {built} {arcprof}").run()?;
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
    let _inside = shell.push_dir(scratch.path());
    // dpkg-shlibdeps wants that file to be there, and needs nothing from it.
    shell.write_file("debian/control", "")?;
    let found = cmd!(shell, "dpkg-shlibdeps -O {arcprof}").read()?;
    let libraries = found.strip_prefix("shlibs:Depends=").context("no library was found")?;
    let size = cmd!(shell, "du -sk {tree}").read()?;
    let size = size.split('\t').next().unwrap_or_default();
    let control =
        format!("{control}Version: {VERSION}\nInstalled-Size: {size}\nDepends: {libraries}\n");
    shell.write_file(tree.join("DEBIAN/control"), control)?;

    let package = folder.join(format!("arcprof_{VERSION}_amd64.deb"));
    cmd!(shell, "chmod -R u=rwX,go=rX {tree}").run()?;
    cmd!(shell, "dpkg-deb --root-owner-group --build {tree} {package}").run()?;
    Ok(package)
}

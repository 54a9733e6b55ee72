//! Other people's readers of arcprof's files, fetched into `target/tools` for the tests.

use anyhow::Result;
use arcprof_testkit::tool;
use xshell::{Shell, cmd};

const FROM_CONDA_FORGE: [&str; 3] = ["go-nocgo", "binutils_impl_linux-64=2.46", "gprof2dot"];

pub fn install(shell: &Shell) -> Result<()> {
    // Unpacked and not installed, since installing it would start a server.
    if !tool("debian/usr/bin/promtool").exists() {
        let scratch = shell.create_temp_dir()?;
        let _inside = shell.push_dir(scratch.path());
        let download = || cmd!(shell, "apt-get download -q prometheus").run();
        download().or_else(|_| {
            crate::system::as_root(shell, "apt-get").args(["update", "-q"]).run()?;
            download()
        })?;
        let (package, folder) = (shell.read_dir(".")?, tool("debian"));
        shell.create_dir(&folder)?;
        cmd!(shell, "dpkg-deb --extract {package...} {folder}").run()?;
    }
    let folder = tool("speedscope");
    if !folder.join("node_modules/speedscope").exists() {
        cmd!(shell, "npm install --silent --no-audit --prefix {folder} speedscope@1.25.0").run()?;
    }
    let folder = tool("conda");
    if which::which("micromamba").is_err() {
        eprintln!("warning: without micromamba, the tests with {FROM_CONDA_FORGE:?} can't run");
    } else if !folder.join("bin/pprof").exists() {
        cmd!(shell, "micromamba create -qy -p {folder} -c conda-forge {FROM_CONDA_FORGE...}")
            .run()?;
        // `go tool pprof` would build this, in each of the tests that start at once.
        cmd!(shell, "{folder}/bin/go build -o {folder}/bin/pprof cmd/pprof")
            .env("GOCACHE", tool("go-cache"))
            .env("CGO_ENABLED", "0")
            .run()?;
    }
    Ok(())
}

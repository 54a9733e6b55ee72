//! Getting the machine ready: packages, root, and a build of arcprof.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use arcprof_testkit::Folder;
use xshell::{Cmd, Shell, cmd};

/// A Debian package, and a command or a path that shows it to be there.
pub type Package = (&'static str, &'static str);

pub const COMPILER_AND_GPROF: &[Package] = &[("build-essential", "g++"), ("binutils", "gprof")];
pub const TEST_PACKAGES: &[Package] = &[
    ("build-essential", "g++"),
    ("binutils", "gprof"),
    ("make", "make"),
    ("clang-19", "clang-19"),
    ("libunwind8", "/usr/lib/x86_64-linux-gnu/libunwind.so.8"),
    ("gfortran", "gfortran"),
    ("musl-tools", "musl-gcc"),
    ("python3", "/usr/bin/python3"),
    ("git", "/usr/bin/git"),
    ("xz-utils", "xz"),
    ("openssl", "openssl"),
    ("nodejs", "node"),
    ("npm", "npm"),
    ("openmpi-bin", "mpirun"),
    ("libopenmpi-dev", "/usr/lib/x86_64-linux-gnu/openmpi/include/mpi.h"),
    ("util-linux", "setpriv"),
    ("bsdutils", "script"),
    ("strace", "strace"),
    ("gdb", "gdb"),
    ("default-jdk-headless", "javac"),
    ("tmux", "tmux"),
    ("curl", "curl"),
    ("graphviz", "dot"),
    ("protobuf-compiler", "protoc"),
    ("valgrind", "callgrind_annotate"),
    ("chromium", "chromium"),
    ("firefox-esr", "firefox-esr"),
    ("dwz", "dwz"),
    ("csmith", "csmith"),
    ("libcsmith-dev", "/usr/include/csmith/csmith.h"),
    ("libgmp-dev", "/usr/lib/x86_64-linux-gnu/libgmp.so"),
    ("golang-go", "/usr/bin/go"),
    ("lld", "ld.lld"),
    ("mold", "mold"),
    ("bolt-16", "llvm-bolt-16"),
    ("llvm-19", "llvm-dwp-19"),
    ("libgphobos3", "/usr/lib/x86_64-linux-gnu/libgphobos.so.3"),
    ("libgnat-12", "/usr/lib/x86_64-linux-gnu/libgnat-12.so"),
];

/// For programs of other machines. What these recommend would register emulators with the kernel.
const CROSS_PACKAGES: &[Package] = &[
    ("libc6-dev-i386", "/usr/lib32/gcrt1.o"),
    ("lib32gcc-12-dev", "/usr/lib/gcc/x86_64-linux-gnu/12/32/libgcc.a"),
    ("qemu-user", "qemu-arm"),
    ("gcc-arm-linux-gnueabihf", "arm-linux-gnueabihf-gcc"),
    ("libc6-dev-armhf-cross", "/usr/arm-linux-gnueabihf/lib/gcrt1.o"),
    ("gcc-powerpc-linux-gnu", "powerpc-linux-gnu-gcc"),
    ("libc6-dev-powerpc-cross", "/usr/powerpc-linux-gnu/lib/gcrt1.o"),
    ("binutils-powerpc64-linux-gnu", "powerpc64-linux-gnu-gprof"),
    ("libc6-dev-ppc64-cross", "/usr/powerpc64-linux-gnu/lib/gcrt1.o"),
    ("libgcc-12-dev-ppc64-cross", "/usr/lib/gcc-cross/powerpc64-linux-gnu/12/libgcc.a"),
];

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn as_root<'a>(shell: &'a Shell, program: &str) -> Cmd<'a> {
    if is_root() { shell.cmd(program) } else { cmd!(shell, "sudo {program}") }
}

pub fn install(shell: &Shell, packages: &[Package]) -> Result<()> {
    install_with(shell, packages, &[])
}

pub fn install_cross_tools(shell: &Shell) -> Result<()> {
    install_with(shell, CROSS_PACKAGES, &["--no-install-recommends"])
}

fn install_with(shell: &Shell, packages: &[Package], options: &[&str]) -> Result<()> {
    let is_there =
        |sign: &str| which::which(sign).is_ok() || sign.starts_with('/') && shell.path_exists(sign);
    let missing: Vec<_> =
        packages.iter().filter(|(_, sign)| !is_there(sign)).map(|(name, _)| name).collect();
    if missing.is_empty() {
        return Ok(());
    }
    ensure!(
        which::which("apt-get").is_ok(),
        "install your system's equivalents of Debian's {missing:?}"
    );
    as_root(shell, "apt-get").args(["update", "-q"]).run()?;
    let install = ["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-qy"];
    Ok(as_root(shell, "env").args(install).args(options).args(missing).run()?)
}

pub fn target_folder(shell: &Shell) -> PathBuf {
    shell.current_dir().join(shell.var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Builds arcprof, and returns its path.
pub fn release_build(shell: &Shell) -> Result<PathBuf> {
    cmd!(shell, "cargo build --release --locked").run()?;
    Ok(target_folder(shell).join("release/arcprof"))
}

/// Builds a test of arcprof's, and returns its executable and the arcprof that it calls.
pub fn build_test(shell: &Shell, name: &str) -> Result<[PathBuf; 2]> {
    let log = cmd!(
        shell,
        "cargo test --locked --no-run --message-format json-render-diagnostics --test {name}"
    )
    .read()?;
    let executable = |target: &str| {
        let messages = log.lines().filter_map(|line| line.parse::<serde_json::Value>().ok());
        let mut of_target = messages.filter(|message| message["target"]["name"] == target);
        of_target
            .find_map(|message| message["executable"].as_str().map(PathBuf::from))
            .context("cargo built nothing")
    };
    Ok([executable(name)?, executable("arcprof")?])
}

/// A temporary folder with a release build of arcprof on its `PATH`.
pub fn folder_with_arcprof(shell: &Shell) -> Result<Folder> {
    install(shell, COMPILER_AND_GPROF)?;
    Ok(Folder::new(release_build(shell)?))
}

/// How many tests run at a time. They spend much of their time waiting, so that is more than there are CPUs.
pub fn test_threads() -> usize {
    2 * std::thread::available_parallelism().map_or(1, usize::from)
}

/// A kernel setting, which is put back when this is dropped.
pub struct Setting<'a> {
    restore: Option<Cmd<'a>>,
}

impl<'a> Setting<'a> {
    pub fn change(shell: &'a Shell, name: &str, value: &str) -> Result<Setting<'a>> {
        let old = shell.read_file(format!("/proc/sys/{}", name.replace('.', "/")))?;
        let set = |value: &str| as_root(shell, "sysctl").arg(format!("{name}={value}"));
        if old.trim() == value {
            return Ok(Setting { restore: None });
        }
        set(value).run()?;
        Ok(Setting { restore: Some(set(old.trim())) })
    }
}

impl Drop for Setting<'_> {
    fn drop(&mut self) {
        let _ = self.restore.take().map(|restore| restore.run());
    }
}

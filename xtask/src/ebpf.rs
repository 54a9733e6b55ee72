//! Compiling `profiler-ebpf` on stable Rust. The tools for it are kept under `target/`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::system;

const OBJECT: &str = "profiler/src/sys/bpf/programs.o";
/// The object's bytes depend on the compiler, and bpf-linker on that compiler's LLVM.
const RUST: &str = "1.95.0";
const LINKER: [&str; 5] = [
    "bpf-linker",
    "--version=0.13.0",
    "--no-default-features",
    "--features",
    "llvm-22,no-llvm-linking",
];
const LIBRARY_SOURCES: &str = "lib/rustlib/src/rust/library";

/// Builds bpf-linker against rustc's own LLVM.
fn linker(shell: &Shell, tools: &Path, sysroot: &Path) -> Result<PathBuf> {
    let linker = tools.join("bin/bpf-linker");
    if !linker.exists() {
        let libraries = sysroot.join("lib");
        let is_llvm = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("libLLVM.so."))
        };
        let llvm = shell
            .read_dir(&libraries)?
            .into_iter()
            .find(is_llvm)
            .context("rustc has no shared LLVM")?;
        cmd!(shell, "ln -sf {llvm} {tools}/libLLVM.so").run()?;
        let flags = [
            format!("-L{}", tools.display()),
            "-Clink-arg=-lLLVM".into(),
            format!("-Clink-arg=-Wl,-rpath,{}", libraries.display()),
        ];
        cmd!(shell, "cargo install --root {tools} {LINKER...}")
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            .run()?;
    }
    Ok(linker)
}

/// The sources of `core`, from rustup or else from conda-forge.
fn library_sources(shell: &Shell, tools: &Path, sysroot: &Path) -> Result<PathBuf> {
    let conda = tools.join("rust-src");
    let find = || {
        [sysroot, &conda]
            .into_iter()
            .map(|root| root.join(LIBRARY_SOURCES))
            .find(|path| path.exists())
    };
    if find().is_none() && cmd!(shell, "rustup component add rust-src").run().is_err() {
        cmd!(shell, "micromamba create -qy -p {conda} -c conda-forge --no-deps rust-src={RUST}")
            .run()?;
    }
    find().context("rust-src is missing")
}

pub fn build(shell: &Shell, check: bool) -> Result<()> {
    let version = cmd!(shell, "rustc --version").read()?;
    ensure!(
        version.contains(RUST),
        "the eBPF object is built with Rust {RUST}: run `cargo +{RUST} xtask build-ebpf`"
    );
    let sysroot = PathBuf::from(cmd!(shell, "rustc --print sysroot").read()?);
    let target = system::target_folder(shell);
    let tools = shell.create_dir(target.join("ebpf-tools"))?;
    let linker = linker(shell, &tools, &sysroot)?;
    let sources = library_sources(shell, &tools, &sysroot)?;

    let build = "--package arcprof-ebpf --lib --crate-type cdylib --profile ebpf --target bpfel-unknown-none".split(' ');
    cmd!(shell, "cargo rustc --locked {build...} -Zbuild-std=core")
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", sources)
        .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", linker)
        .env("RUSTFLAGS", "--cfg bpf_target_arch=\"x86_64\" -Ctarget-cpu=v3")
        .run()?;
    let built =
        shell.read_binary_file(target.join("bpfel-unknown-none/ebpf/libarcprof_ebpf.so"))?;
    if built != shell.read_binary_file(OBJECT)? {
        ensure!(!check, "{OBJECT} is stale: run `cargo xtask build-ebpf`");
        shell.write_file(OBJECT, built)?;
    }
    Ok(())
}

//! Builds the agent, the small library that the inline engine puts into a profiled process, and the
//! program that `arcprof doctor` tries things on.

use std::collections::BTreeMap;
use std::env;
use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::read::elf::ElfFile64;
use object::{LittleEndian as Le, Object, ObjectSegment, ObjectSymbol};

fn main() {
    println!("cargo::rerun-if-changed=agent");
    println!("cargo::rerun-if-changed=trial");
    println!("cargo::rustc-check-cfg=cfg(agent)");
    let target = env::var("TARGET").expect("cargo sets TARGET");
    assert!(
        target.starts_with("x86_64-") && target.contains("-linux-"),
        "arcprof runs on x86_64 Linux only, not on {target}"
    );
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    build_agent(&target, &out);
    list_symbols(&out).expect("the agent is an ELF file");
    build_trial(&out);
}

fn cc() -> Command {
    Command::new(env::var_os("RUSTC_LINKER").unwrap_or_else(|| "cc".into()))
}

fn build_agent(target: &str, out: &Path) {
    let object = out.join("agent.o");

    // Under `cargo clippy` the wrapper is clippy, which then lints the agent too.
    let mut compiler = ["RUSTC_WORKSPACE_WRAPPER", "RUSTC"]
        .into_iter()
        .filter_map(env::var_os)
        .filter(|word| !word.is_empty());
    run(Command::new(compiler.next().expect("cargo sets RUSTC"))
        .args(compiler)
        .args(["agent/lib.rs", "--crate-name=agent", "--crate-type=staticlib", "--edition=2024"])
        .args(["--target", target, "--emit=obj", "-Copt-level=2", "-Clto", "-Ccodegen-units=1"])
        .args(["-Cpanic=abort", "-Cforce-unwind-tables", "-Crelocation-model=pie", "--cfg=agent"])
        // Full RELRO would send calls of memset through a GOT, which nobody fills in a static program.
        .arg("-Crelro-level=partial")
        .arg("-o")
        .arg(&object));

    run(cc()
        .args(["-shared", "-nostdlib", "-Wl,-T,agent/link.ld,--version-script=agent/exports.map"])
        .arg("-Wl,-Bsymbolic,--gc-sections,--build-id,--eh-frame-hdr,--hash-style=both")
        .arg("-Wl,-z,defs,-z,initfirst,-z,noexecstack,-z,norelro,-init=arcprof_preloaded")
        .arg(&object)
        .arg("-o")
        .arg(out.join("agent.so")));
}

/// Writes a constant for each place in the agent, so that naming one which it lacks fails to compile.
fn list_symbols(out: &Path) -> Result<(), Box<dyn Error>> {
    let bytes = std::fs::read(out.join("agent.so"))?;
    let agent = ElfFile64::<Le>::parse(&*bytes)?;
    let mut places = BTreeMap::new();
    for symbol in agent.symbols().filter(|symbol| !symbol.is_undefined()) {
        if let Some(name) = symbol.name()?.strip_prefix("arcprof_") {
            places.insert(name, (symbol.address(), symbol.size()));
        }
    }
    for symbol in
        agent.dynamic_symbols().filter(|symbol| !symbol.is_undefined() && symbol.size() > 0)
    {
        places.insert(symbol.name()?.trim_matches('_'), (symbol.address(), symbol.size()));
    }
    let ends =
        agent.segments().map(|segment| (segment.address() + segment.size()).next_multiple_of(4096));
    places.extend(["code", "all"].into_iter().zip(ends.map(|end| (0, end))));

    let mut text = String::new();
    for (name, (address, size)) in places {
        let name = name.to_uppercase();
        writeln!(
            text,
            "pub const {name}: Symbol = Symbol {{ address: {address}, size: {size} }};"
        )?;
    }
    Ok(std::fs::write(out.join("agent_symbols.rs"), text)?)
}

fn build_trial(out: &Path) {
    // It links against an empty libc, so that it needs no version of this machine's symbols.
    let libc = out.join("libc.so.6");
    let empty = ["-shared", "-nostdlib", "-Wl,-soname,libc.so.6", "-xc", "/dev/null", "-o"];
    run(cc().args(empty).arg(&libc));
    for (name, flag) in
        [("trial", "-Wl,-e,_start"), ("red", "-DPLUGIN=red"), ("blue", "-DPLUGIN=blue")]
    {
        run(cc()
            .args(["-O1", "-pg", "-fPIC", "-ffreestanding", "-fno-stack-protector", "-Wall"])
            .args(["-shared", "-nostdlib", "-Wl,--no-as-needed,--build-id", flag, "trial/trial.c"])
            .arg(&libc)
            .arg("-o")
            .arg(out.join(name)));
    }
}

fn run(command: &mut Command) {
    let status = command.status().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(status.success(), "{command:?} failed");
}

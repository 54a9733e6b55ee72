//! `arcprof doctor`: finds out what works by trying it.

mod binary;
mod machine;
mod names;
mod trial;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use trial::Trial;

use super::{typed, width_of};
use crate::report::overview::write_fact;
use crate::target::files::Files;

#[derive(clap::Args)]
#[command(after_help = "The status is 1 if `arcprof record` could not give both calls and time.")]
pub struct Arguments {
    /// A program or a library to examine
    binary: Option<PathBuf>,
    /// Say whether --count-in would count these of its functions, and why not; may be repeated
    #[arg(long, value_name = "GLOB", requires = "binary")]
    function: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Works,
    Limited,
    /// A profile would lack its calls or its time.
    Fails,
}
use Verdict::{Fails, Limited, Works};

type Finding = (Verdict, String);

const ALLOW_PTRACE: &str = "Run: sudo sysctl kernel.yama.ptrace_scope=1 (from 3, that takes a reboot), or in a container: docker run --cap-add SYS_PTRACE";

pub fn run(arguments: Arguments) -> Result<u8> {
    let program =
        arguments.binary.map(|path| binary::open(&path, &Files::default())).transpose()?;
    let trial = Trial::prepare().map_err(|error| {
        anyhow!(
            "cannot run a trial program in {}: {error:#}\n  Set TMPDIR to a folder in which you may \
             write and run programs.",
            std::env::temp_dir().display()
        )
    })?;
    let mut findings = machine::try_features(&trial);
    let refusal = machine::tracing_refusal()?;
    findings.push(machine::static_programs(refusal.as_ref()));
    let kernel = nix::sys::utsname::uname()?.release().to_string_lossy().into_owned();
    let mut sections =
        vec![(format!("Linux {kernel}, as user {}", nix::unistd::geteuid()), findings)];
    sections.extend(program.map(|program| {
        (
            typed(program.code.path.as_ref()),
            binary::examine(&program, refusal.is_none(), &arguments.function),
        )
    }));

    let (mut text, width) = (Vec::new(), width_of(io::stdout()));
    for (title, findings) in &sections {
        writeln!(text, "{title}")?;
        for (verdict, finding) in findings {
            let heading = match verdict {
                Works => "ok",
                Limited => "limited",
                Fails => "FAILS",
            };
            write_fact(&mut text, width, heading, finding)?;
        }
    }
    let _ = io::stdout().write_all(&text);
    Ok(sections
        .iter()
        .flat_map(|(_, findings)| findings)
        .any(|(verdict, _)| *verdict == Fails)
        .into())
}

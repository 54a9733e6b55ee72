//! `arcprof doctor`: finds out what works by trying it.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{typed, width_of};
use crate::count::inline::{self, Route};
use crate::count::uprobe::{Aim, Uprobes};
use crate::elf::Linking;
use crate::format::gmon::is_misread;
use crate::report::overview::write_fact;
use crate::report::words::quantity;
use crate::sample::{self, Reach, Sampler, Subject};
use crate::sys::signals::Signals;
use crate::sys::{open_regular, spawn};
use crate::target::command::{Command, Program};
use crate::target::files::Files;
use crate::target::trace::Tracer;

#[derive(clap::Args)]
#[command(after_help = "The status is 1 if `arcprof record` could not give both calls and time.")]
pub struct Arguments {
    /// A program or a library to examine
    binary: Option<PathBuf>,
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

/// What we may do to a child of ours.
struct Rights {
    write_memory: io::Result<()>,
    trace: io::Result<()>,
}

impl Rights {
    fn try_out() -> Result<Rights> {
        let child = spawn::suspended(c"/", &[], &[], None, Signals::take_over()?.inherited, None)?;
        Ok(Rights {
            write_memory: crate::target::memory::Memory::open(child.pid).map(drop),
            trace: Tracer::default().seize(child.pid, false),
        })
    }
}

const ALLOW_PTRACE: &str = "Run: sudo sysctl kernel.yama.ptrace_scope=1, or in a container: docker run --cap-add SYS_PTRACE";

fn inline_engine(rights: &Rights, files: &Files) -> Finding {
    match (inline::Inline::new(files, false), &rights.write_memory, &rights.trace) {
        (Err(error), ..) => (Fails, format!("The inline engine: {error:#}")),
        (_, Err(error), _) => (
            Limited,
            format!(
                "The inline engine counts a dynamic program, but not the programs that it starts: {error}. {ALLOW_PTRACE}"
            ),
        ),
        (_, _, Err(error)) => (
            Limited,
            format!(
                "The inline engine can't enter static programs: ptrace: {error}. {ALLOW_PTRACE}"
            ),
        ),
        _ => (Works, "The inline engine counts calls, in dynamic and static programs.".into()),
    }
}

fn uprobe_engine(rights: &Rights, files: &Files) -> Finding {
    match (Uprobes::load(files, &Aim::default()), &rights.trace) {
        (Err(error), _) => {
            let why = format!("{error:#}").replace("\n  ", ": ");
            (
                Limited,
                format!("arcprof {why} To have them, run: sudo arcprof record --engine uprobe"),
            )
        }
        (_, Err(error)) => (
            Limited,
            format!("The uprobe engine can't follow a program: ptrace: {error}. {ALLOW_PTRACE}"),
        ),
        _ => (Works, "The uprobe engine counts calls.".into()),
    }
}

fn sampling() -> Finding {
    match Sampler::open(1000, Subject::Child).map(|sampler| sampler.reach) {
        Ok(Reach::Everything) => {
            (Works, "Sampling sees user time, system time and short threads.".into())
        }
        Ok(Reach::LongThreads) => (
            Limited,
            "Sampling misses threads shorter than a period. To see them, run: sudo arcprof record"
                .into(),
        ),
        Ok(Reach::UserTime) => (
            Limited,
            "Sampling misses system time and threads shorter than a period. For both, run: sudo \
             arcprof record. For system time alone: sudo sysctl kernel.perf_event_paranoid=1"
                .into(),
        ),
        Err(error) => (Fails, format!("No time can be sampled: {}", sample::explain(&error))),
    }
}

fn counting(program: &Program) -> Finding {
    let code = &program.code;
    let functions =
        code.symbols().iter().filter(|it| code.calls_counter(it.addresses.clone())).count();
    match (code.instrumented, code.linking) {
        (true, _) if functions == 0 => (Works, "It was built with -pg.".into()),
        (true, _) => (Works, format!("It was built with -pg: mcount is called by {}.", quantity(functions as u64, "function"))),
        (_, Linking::Static) if !code.has_symbols() => (Fails,
            "It is static and stripped, so mcount can't be found. Build it with -pg, and keep its symbols or its debug file.".into()),
        _ => (Fails, "It was not built with -pg, so its own calls can't be counted. Add -pg to the compiler's flags: make CFLAGS='-O2 -g -pg'".into()),
    }
}

fn examine(program: &Program, rights: &Rights) -> Vec<Finding> {
    let code = &program.code;
    let mut findings = vec![counting(program)];
    findings.extend(match Route::of(Some(program)) {
        _ if !code.instrumented => None,
        Route::Inject if rights.trace.is_err() => {
            Some((Fails, format!("It is static, and entering it needs ptrace. {ALLOW_PTRACE}")))
        }
        Route::Inject => {
            Some((Works, "It is static. The inline engine enters it by ptrace.".into()))
        }
        Route::Preload { .. } => {
            Some((Works, "It is dynamic. The inline engine is preloaded into it.".into()))
        }
        Route::None if !program.privileged => {
            Some((Works, "It is a library, counted in the program that loads it.".into()))
        }
        Route::None if nix::unistd::geteuid().is_root() => Some((
            Limited,
            "It changes its privileges, so only the slow uprobe engine can count it.".into(),
        )),
        Route::None => Some((
            Fails,
            "It changes its privileges, so only root can profile it: sudo arcprof record".into(),
        )),
    });
    findings.push(match (code.has_symbols(), code.has_debug_info() || code.debug_file().is_some()) {
        (false, _) => (Limited,
            "It is stripped, so functions are named by address. Put its debug file beside it, or in a folder named by ARCPROF_DEBUG_DIRS.".into()),
        (_, false) => (Limited, "It has no debug information, so --inlines shows nothing. Add -g to the compiler's flags.".into()),
        _ => (Works, "It has symbols and debug information.".into()),
    });
    let mut clones = code
        .symbols()
        .iter()
        .filter(|it| is_misread(&it.name) && code.calls_counter(it.addresses.clone()));
    findings.extend(clones.next().map(|clone| {
        (Limited, format!("gprof charges compiler clones such as {} to the function before them. Use: arcprof report", clone.name))
    }));
    findings
}

/// A library need not be executable, and a bare name may be a command.
fn open(binary: &Path, files: &Files) -> Result<Program> {
    let failed = |why: String| anyhow::anyhow!("cannot examine {}: {why}", binary.display());
    match open_regular(binary) {
        Ok(file) => Program::of(file, std::process::id(), files)
            .map_err(|error| failed(format!("{error:#}"))),
        Err(error) => {
            let found = Command::find(vec![binary.into()], None, files)
                .ok()
                .and_then(|command| command.program);
            found.ok_or_else(|| failed(error.to_string()))
        }
    }
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let files = Files::default();
    let program = arguments.binary.map(|binary| open(&binary, &files)).transpose()?;
    let rights = Rights::try_out()?;
    let kernel = nix::sys::utsname::uname()?.release().to_string_lossy().into_owned();
    let machine = vec![inline_engine(&rights, &files), uprobe_engine(&rights, &files), sampling()];
    let mut sections =
        vec![(format!("Linux {kernel}, as user {}", nix::unistd::geteuid()), machine)];
    sections.extend(program.map(|it| (typed(it.code.path.as_ref()), examine(&it, &rights))));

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

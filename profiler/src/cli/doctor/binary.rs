//! What can be counted in one program or library.

use std::path::Path;

use anyhow::Result;

use super::Verdict::{Fails, Limited, Works};
use super::{ALLOW_PTRACE, Finding};
use crate::count::inline::Route;
use crate::elf::Linking;
use crate::format::gmon::is_misread;
use crate::report::words::quantity;
use crate::sys::open_regular;
use crate::target::command::{Command, Program};
use crate::target::files::Files;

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

pub fn examine(program: &Program, may_trace: bool) -> Vec<Finding> {
    let code = &program.code;
    let mut findings = vec![counting(program)];
    findings.extend(match Route::of(Some(program)) {
        _ if !code.instrumented => None,
        Route::Inject if !may_trace => {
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
pub fn open(binary: &Path, files: &Files) -> Result<Program> {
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

//! What can be counted in one program or library.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::Verdict::{Fails, Limited, Works};
use super::{ALLOW_PTRACE, Finding};
use crate::count::inline::Route;
use crate::elf::{Glibc, Linking};
use crate::format::gmon::is_misread;
use crate::instrument::stubs::{Plan, Verdict, Wanted};
use crate::profile::{Choice, ElfAddr, printable};
use crate::report::words::quantity;
use crate::symbolize::demangle;
use crate::sys::open_regular;
use crate::target::command::{Command, Program};
use crate::target::files::{Code, Files};

fn counting(program: &Program) -> Finding {
    let code = &program.code;
    let functions =
        code.symbols().iter().filter(|symbol| code.calls_counter(symbol.addresses.clone())).count();
    match (code.instrumented, code.linking) {
        (true, _) if functions == 0 => (Works, "It was built with -pg.".into()),
        (true, _) => (Works, format!("It was built with -pg: mcount is called by {}.", quantity(functions as u64, "function"))),
        _ if code.is_go => (Fails,
            "It is written in Go, whose runtime walks its own stacks, so --count-in can't count its calls.".into()),
        (_, Linking::Static) if !code.has_symbols() => (Fails,
            "It is static and stripped, so arcprof can't find what it must patch. Keep its symbols or its debug file.".into()),
        (_, Linking::Other) if code.interpreter.is_some() => (Fails,
            "It is not linked with glibc, but with another C library such as musl, so neither -pg nor --count-in can count its calls. As root, --count GLOB counts chosen functions.".into()),
        _ if code.imports(Glibc::Monstartup) => (Fails,
            format!("It was linked with -pg, but none of its functions calls mcount, as with -mnop-mcount. To count its calls, give: --count-in {}", code.name())),
        _ => (Fails, format!("It was not built with -pg, so its calls are counted only if you ask: arcprof record --count-in {}", code.name())),
    }
}

/// What `--count-in` would count. All the functions that match `named` get their verdict.
fn stubs(code: &Code, named: &[String]) -> Vec<Finding> {
    const EXAMPLES: usize = 3;
    let no_stubs =
        |why| vec![(Limited, format!("It gets no stubs, so --count-in can't count it: {why}."))];
    let plan = match Plan::of(code, Wanted::All) {
        Err(why) => return no_stubs(format!("{why:#}")),
        Ok(Plan { obstacle: Some(why), .. }) => return no_stubs(why),
        Ok(plan) if plan.verdicts.is_empty() => return Vec::new(),
        Ok(plan) => plan,
    };
    let (choice, mut refused, mut counted) =
        (Choice::new(named), BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for &Verdict { start, refusal } in &plan.verdicts {
        if refusal.is_none() && named.is_empty() {
            continue;
        }
        let function = code.function_at(ElfAddr(start));
        let mut symbols = function.iter().flat_map(|function| code.symbols().names_of(function));
        let asked_as = symbols.find(|symbol| choice.has_function(symbol, &demangle(symbol)));
        let own = function.as_ref().map_or("", |function| &function.name);
        let (name, is_named) = (demangle(asked_as.unwrap_or(own)), asked_as.is_some());
        match refusal {
            Some(refusal) => refused.entry(refusal).or_default().push((is_named, printable(&name))),
            None => counted.extend(is_named.then(|| printable(&name))),
        }
    }
    let (all, left) = (plan.verdicts.len(), refused.values().map(Vec::len).sum::<usize>());
    let share = 100.0 * (all - left) as f64 / all as f64;
    let mut findings = vec![(
        Works,
        format!(
            "--count-in counts {} of its {} without -pg ({share:.1}%).",
            all - left,
            quantity(all as u64, "function")
        ),
    )];
    findings.extend(
        (!counted.is_empty()).then(|| (Works, format!("Among those: {}.", counted.join(", ")))),
    );
    for (refusal, mut names) in refused {
        // Those that the user has named come first, and are all shown.
        names.sort_by_key(|&(is_named, _)| !is_named);
        let shown = names.iter().filter(|&&(is_named, _)| is_named).count().max(EXAMPLES);
        let examples = Vec::from_iter(names.iter().take(shown).map(|(_, name)| &**name)).join(", ");
        let more = match names.len().saturating_sub(shown) {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        findings
            .push((Limited, format!("Not counted, since {}: {examples}{more}.", refusal.words())));
    }
    findings
}

pub fn examine(program: &Program, may_trace: bool, named: &[String]) -> Vec<Finding> {
    let code = &program.code;
    let mut findings = vec![counting(program)];
    if (!code.instrumented || !named.is_empty())
        && (Route::of(Some(program)) != Route::None
            || code.interpreter.is_none() && code.linking == Linking::Other)
    {
        findings.extend(stubs(code, named));
    }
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
    findings.push(super::names::examine(code));
    let mut clones = code
        .symbols()
        .iter()
        .filter(|symbol| is_misread(&symbol.name) && code.calls_counter(symbol.addresses.clone()));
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

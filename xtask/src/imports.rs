//! Holds the modules to the one-way flow that docs/architecture.md gives.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;
use xshell::Shell;

const MANUAL: &str = "docs/architecture.md";
const SOURCES: &str = "profiler/src";

/// Each module, and those that it may import. They must all come before it, so there is no cycle.
fn rules(manual: &str) -> Result<Vec<(&str, Vec<&str>)>> {
    let table = manual.lines().skip_while(|line| !line.contains("| Imports |")).skip(2);
    let mut rules: Vec<(&str, Vec<&str>)> = Vec::new();
    for row in table.take_while(|line| line.starts_with('|')) {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let above: Vec<_> = rules.iter().map(|&(module, _)| module).collect();
        let imports = match cells[2] {
            "Any above" => above.clone(),
            names => names.split([',', ' ']).filter(|name| !name.is_empty()).collect(),
        };
        ensure!(
            imports.iter().all(|name| above.contains(name)),
            "{MANUAL}: {} imports a later row",
            cells[1]
        );
        rules.push((cells[1].trim_matches('`'), imports));
    }
    Ok(rules)
}

/// The manual lists the agent's files, each of which may import only earlier ones.
fn check_agent(shell: &Shell, manual: &str) -> Result<()> {
    let list = manual.split_once("lint` checks: ").and_then(|(_, rest)| rest.split('.').next());
    let order: Vec<_> =
        list.context("no order of the agent's files")?.split('`').skip(1).step_by(2).collect();
    for path in shell.read_dir("profiler/agent")? {
        let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".rs"));
        let Some(name) = name.filter(|&name| name != "lib") else { continue };
        let at = order.iter().position(|&file| file == name);
        let later = &order[at.with_context(|| format!("{MANUAL} lacks the agent's {name}"))? + 1..];
        for import in shell.read_file(&path)?.split("crate::").skip(1) {
            let end = if import.starts_with('{') { '}' } else { ':' };
            let names = import.split([end, ';']).next().unwrap_or_default();
            let found = names.split(['{', ',']).map(str::trim).find(|name| later.contains(name));
            ensure!(found.is_none(), "the agent's {name} imports {found:?}, which comes later");
        }
    }
    Ok(())
}

pub fn check(shell: &Shell) -> Result<()> {
    let (manual, sources) = (shell.read_file(MANUAL)?, shell.current_dir().join(SOURCES));
    check_agent(shell, &manual)?;
    let rules = rules(&manual)?;
    for entry in WalkDir::new(&sources) {
        let entry = entry?;
        let file = entry.path().strip_prefix(&sources)?;
        let module = file.iter().next().and_then(|first| Path::new(first).file_stem()?.to_str());
        let is_rust = file.extension().is_some_and(|ending| ending == "rs");
        let Some(module) = module.filter(|name| is_rust && !["lib", "main"].contains(name)) else {
            continue;
        };
        let rule = rules.iter().find(|(name, _)| *name == module);
        let (_, allowed) = rule.with_context(|| format!("{MANUAL} has no row for {module}"))?;
        let depth = file.iter().count() - usize::from(file.ends_with("mod.rs"));
        let text = shell.read_file(entry.path())?;
        // The tests at its end may use anything.
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
        let climb = "super::".repeat(depth);
        for path in code.split("crate::").skip(1).chain(code.split(&climb).skip(1)) {
            let name =
                path.split(|letter: char| !letter.is_alphanumeric()).next().unwrap_or_default();
            ensure!(
                name == module || allowed.contains(&name),
                "{SOURCES}/{} imports `{name}`, which {MANUAL} does not allow",
                file.display()
            );
        }
    }
    Ok(())
}

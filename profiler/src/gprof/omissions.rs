//! What a gmon file leaves out of a profile, and what GNU gprof will misread in it.

use crate::analysis::{HIDDEN, Selection, Totals};
use crate::format::gmon::is_misread;
use crate::profile::{LocationId, ModuleId, Profile};
use crate::report::words::quantity;

/// A warning about the functions that gprof has no row for, if they matter.
pub fn clone_warning(profile: &Profile) -> Option<String> {
    let callees = profile.arcs.iter().map(|arc| arc.callee);
    let leaves = profile.stacks.iter().map(|stack| profile[stack.leaf].location);
    let mut functions = callees.chain(leaves).map(|id| &profile[profile[id].function]);
    let is_clone =
        |symbol: &str| !symbol.starts_with('.') && !symbol.contains("+0x") && is_misread(symbol);
    let clone = functions
        .find(|function| profile[function.module].instrumented && is_clone(&function.symbol))?;
    Some(format!(
        "gprof charges compiler clones such as {} to the function before them. arcprof's own \
         report does not.",
        clone.symbol
    ))
}

/// What the module's gmon file leaves out of a profile.
pub fn omissions(profile: &Profile, module: ModuleId) -> Vec<String> {
    let totals = Totals::of(profile, &Selection::default(), false);
    let outside = totals.functions.iter().filter(|row| profile[row.id].module != module);
    let elsewhere: f64 = outside.clone().map(|row| row.self_cost).sum();
    let calls: u64 = outside.filter_map(|row| row.calls).sum();
    let name = profile[module].name();

    let mut notes = Vec::new();
    let times = [
        (elsewhere, "in other modules"),
        (totals.overhead_seconds, "spent counting calls"),
        (totals.unsampled_seconds, "that no sample saw"),
    ];
    let times = times.into_iter().filter(|&(seconds, _)| seconds >= 0.0005);
    let times: Vec<_> = times.map(|(seconds, what)| format!("{seconds:.3} s {what}")).collect();
    if !times.is_empty() {
        let (all, times) = (totals.cpu_seconds, times.join(", "));
        notes
            .push(format!("Of {all:.3} s of CPU time, gprof's view of {name} leaves out {times}."));
    }
    if calls > 0 {
        notes.push(format!("It also lacks {} to other modules.", quantity(calls, "call")));
    }
    let is_inside = |id: LocationId| profile[profile[id].function].module == module;
    let entering =
        profile.arcs.iter().filter(|arc| is_inside(arc.callee) && !is_inside(arc.caller));
    if let calls @ 1.. = entering.map(|arc| arc.count).sum() {
        let calls = quantity(calls, "call");
        let hidden = if profile.functions.iter().any(|function| function.name == HIDDEN) {
            " and in hidden code"
        } else {
            ""
        };
        notes.push(format!(
            "_init stands for the callers outside {name}{hidden}, which made {calls}."
        ));
    }
    if let threads @ 2.. = totals.thread_count(profile) {
        notes.push(format!("The {} are added up.", quantity(threads as u64, "thread")));
    }
    if profile.runs.iter().any(|run| !run.estimated) {
        notes.push(
            "gprof's format has no stacks, so callers' times are estimated from their numbers of \
             calls. `arcprof report` shows them as measured."
                .into(),
        );
    }
    notes
}

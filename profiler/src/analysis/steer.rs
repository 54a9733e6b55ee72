//! `--focus` and `--hide`, which change a profile before any view sees it.

use std::sync::Arc;

use anyhow::{Result, ensure};
use rustc_hash::FxHashSet;

use super::select::idle_notes;
use super::{Selection, Totals, hide};
use crate::profile::{Choice, Profile};

#[derive(Clone, Default, clap::Args)]
pub struct Steering {
    /// Only the time with this function on the stack; may be repeated
    #[arg(long, value_name = "GLOB")]
    pub focus: Vec<String>,
    /// Charge these functions to the nearest caller that is shown, as in 'std::*'; may be repeated
    #[arg(long, value_name = "GLOB")]
    pub hide: Vec<String>,
}

/// By function, whether a pattern matches it.
pub fn matching(profile: &Profile, patterns: &[String]) -> Vec<bool> {
    let choice = Choice::new(patterns);
    profile.functions.iter().map(|function| choice.has_any_name(function)).collect()
}

/// The error for patterns that match nothing.
fn unmatched(option: &str, patterns: &[String]) -> String {
    format!(
        "{option} {} matches no function that was called or sampled here\n  A pattern must match \
         the whole name, as in '*part*'. `arcprof report --all` lists the functions.",
        patterns.join(" or ")
    )
}

/// For gprof, which shares a function's time among all its callers by their calls. It would give some of the
/// time in `focus` to those that were outside it, so their arcs are left out.
pub fn drop_calls_outside(profile: &mut Profile, focus: &[bool]) {
    let totals = Totals::of(profile, &Selection::default(), false);
    let seen = totals.arcs.iter().filter(|arc| arc.cost > 0.0 && arc.calls > Some(0));
    let seen = FxHashSet::from_iter(seen.map(|arc| (arc.caller, arc.callee)));
    let callees = FxHashSet::from_iter(
        seen.iter().map(|&(_, callee)| callee).filter(|id| !focus[id.index()]),
    );
    let Profile { arcs, locations, .. } = profile;
    arcs.retain(|arc| {
        let [caller, callee] = [arc.caller, arc.callee].map(|id| locations[id.index()].function);
        !callees.contains(&callee) || seen.contains(&(caller, callee))
    });
    let note = "A function with time in the focus keeps only the calls from the callers that were sampled there.";
    profile.add_notes(&[note.into()]);
}

impl Steering {
    /// Fails if an option matches nothing in any of the profiles, or cannot be applied to one.
    pub fn check(&self, profiles: &[&Profile]) -> Result<()> {
        for (option, patterns) in [("--focus", &self.focus), ("--hide", &self.hide)] {
            if !patterns.is_empty() {
                ensure!(
                    profiles.iter().flat_map(|profile| &profile.runs).all(|run| !run.estimated),
                    "{option} needs stacks, and a gmon file has none\n  Use --function, or record \
                     the program with arcprof."
                );
                let is_matched = |profile: &&Profile| matching(profile, patterns).contains(&true);
                ensure!(profiles.iter().any(is_matched), unmatched(option, patterns));
            }
        }
        Ok(())
    }

    /// Changes the profile, and says how in its notes. Returns the functions in focus, if any are.
    /// `chosen` has the threads that will be shown, and `inlines` whether inlined code will be.
    pub fn apply(
        &self,
        profile: &mut Profile,
        chosen: &Selection,
        inlines: bool,
    ) -> Option<Arc<[bool]>> {
        let is_matched = |one: &[String]| matching(profile, one).contains(&true);
        let mut notes = idle_notes("--focus", &self.focus, "function", is_matched);
        notes.extend(idle_notes("--hide", &self.hide, "function", is_matched));
        let focus = (!self.focus.is_empty()).then(|| matching(profile, &self.focus));
        if let Some(focus) = &focus {
            let whole = Totals::of(profile, chosen, false).program_cost();
            Selection::keep_stacks(profile, |id| focus[id.index()]);
            notes.push(format!(
                "Only the time with {} on the stack is here, out of the program's {whole:.3} s of \
                 {}. Counts of calls stay those of the whole {}{}.",
                self.focus.join(" or "),
                chosen.metric.noun(profile),
                if chosen.window.is_some() { "window" } else { "run" },
                if profile.timings.is_empty() { "" } else { ", and so do latencies" }
            ));
            if let Some(measure) = profile.measures.first().filter(|_| !profile.amounts.is_empty())
            {
                let noun = measure.noun();
                notes.push(format!("So do {noun}. `record --region` keeps counts apart."));
            }
            let mut matched =
                profile.functions.iter().zip(focus).filter(|&(_, &is_in_focus)| is_in_focus);
            if !inlines && focus.contains(&true) && matched.all(|(function, _)| function.inlined) {
                notes.push(
                    "The focus is on inlined code, whose time is shown as that of the functions that \
                     hold it. `arcprof report --inlines` gives it rows of its own."
                        .into(),
                );
            }
        }
        if !self.hide.is_empty() {
            hide(profile, &matching(profile, &self.hide), inlines);
            notes.push(format!(
                "The time of {} is charged to the nearest caller that is shown, and calls of those \
                 functions are left out.",
                self.hide.join(" and ")
            ));
        }
        profile.add_notes(&notes);
        focus.map(|mut focus| {
            focus.resize(profile.functions.len(), false);
            focus.into()
        })
    }
}

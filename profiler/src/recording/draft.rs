//! Profiles that have yet to be symbolized, and the thread that does that.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::fileless::{KernelPart, kernel_addresses};
use super::{Options, advice, naming, notes, only_callers};
use crate::instrument::FunctionFilter;
use crate::profile::Profile;
use crate::replay::{Measurements, Scope};
use crate::symbolize::Lines;
use crate::sys;
use crate::target::files::{Code, Files};
use crate::target::space::Place;

/// The time between checkpoints doubles from the first of these to the second.
const CHECKPOINT_NS: (u64, u64) = (2_000_000_000, 60_000_000_000);
/// How soon a draft is made only to read its debug information, which the end then need not wait for.
const READ_AHEAD_NS: u64 = 200_000_000;

#[derive(Clone)]
pub struct Draft {
    measurements: Measurements,
    /// Held, so that they stay open.
    images: Vec<Code>,
    filter: FunctionFilter,
    /// Calls were counted from the start of each process, and none was lost.
    has_all_calls: bool,
    kernel: Option<Arc<KernelPart>>,
}

impl Draft {
    pub(super) fn new(
        mut measurements: Measurements,
        options: &Options,
        scope: Scope,
        filter: &FunctionFilter,
        files: &Files,
    ) -> Draft {
        let images: Vec<_> = measurements.files().into_iter().map(|id| files.get(id)).collect();
        if options.has_stubs() {
            super::twice::keep_one_count(&mut measurements, files);
        }
        super::timed::sum_up(&mut measurements, filter, &images);
        super::regions::sum_up(&mut measurements, &filter.plans, &images);
        notes::sum_up(&mut measurements, options, scope, filter, &images);
        let has_all_calls = scope == Scope::Launched
            && !measurements.run.calls_missing
            && measurements.run.lost_calls == 0;
        Draft { measurements, images, filter: filter.clone(), has_all_calls, kernel: None }
    }

    /// The paths of its files that were built with `-pg`.
    pub fn built_with_pg(&self) -> Vec<String> {
        self.images.iter().filter(|code| code.instrumented).map(|code| code.path.clone()).collect()
    }

    /// Saves each of them from reading the kernel's symbols again.
    pub fn name_kernel_once(drafts: Vec<&mut Draft>, with_lines: bool) {
        let of_draft = |draft: &&mut Draft| kernel_addresses(&draft.measurements, &draft.images);
        let addresses = BTreeSet::from_iter(drafts.iter().flat_map(of_draft));
        if !addresses.is_empty() {
            let kernel = Arc::new(KernelPart::read(addresses, with_lines));
            drafts.into_iter().for_each(|draft| draft.kernel = Some(Arc::clone(&kernel)));
        }
    }

    pub fn finish(mut self, lines: &mut Lines) -> Profile {
        if self.kernel.is_none() {
            Draft::name_kernel_once(vec![&mut self], lines.is_wanted());
        }
        let kernel = self.kernel.as_deref();
        let remedies = advice::for_truncated_stacks(&self.measurements, &self.images);
        let mut profile =
            naming::into_profile(self.measurements, &self.images, &self.filter, kernel, lines);
        super::regions::note_inlined(&mut profile, &self.filter.plans);
        let is_cut = profile.stacks.iter().chain(&profile.waits).any(|stack| stack.kind.truncated);
        let may_pause = |code: &Code| code.may_pause() || code.drives_profiler();
        if is_cut && self.has_all_calls && !self.images.iter().any(may_pause) {
            only_callers::complete_stacks(&mut profile);
        }
        if advice::is_much_truncated(&profile) {
            profile.add_notes(&remedies);
        }
        profile
    }

    fn read_ahead(&self, lines: &mut Lines) {
        const STRIDE: u64 = 1024;
        self.images.iter().for_each(|image| lines.check(image));
        let images: FxHashMap<_, _> = self.images.iter().map(|code| (code.id, code)).collect();
        let mut seen = FxHashSet::default();
        for (Place { code, address }, _) in self.measurements.places() {
            if seen.insert((code, address.0 / STRIDE)) {
                lines.at(images[&code], address);
            }
        }
    }
}

enum Purpose {
    ReadAhead,
    Checkpoint,
    Last,
}

/// Takes a recording's drafts, now and then.
pub struct Checkpoints {
    drafts: mpsc::SyncSender<(Draft, Purpose)>,
    has_read_ahead: bool,
    last: u64,
    interval: u64,
}

impl Checkpoints {
    /// For a recording whose profile takes long to make, as one with a row for each instruction does.
    pub fn begin_later(&mut self) {
        self.interval *= 4;
    }

    /// Takes a draft if one is due, and says whether it was.
    pub fn offer(&mut self, draft: impl FnOnce() -> Draft) -> bool {
        let elapsed = sys::now() - self.last;
        let purpose = if elapsed >= self.interval {
            (self.last, self.interval) = (sys::now(), (2 * self.interval).min(CHECKPOINT_NS.1));
            Purpose::Checkpoint
        } else if elapsed >= READ_AHEAD_NS && !self.has_read_ahead {
            Purpose::ReadAhead
        } else {
            return false;
        };
        self.has_read_ahead = true;
        // If the writer is still busy with the last one, the next will do.
        let _ = self.drafts.try_send((draft(), purpose));
        true
    }
}

/// Runs `record`, and gives `save` its checkpoints on another thread: symbolizing a large program
/// takes seconds, in which its processes must not wait for us.
pub fn with_checkpoints(
    mut save: impl FnMut(&Profile) + Send,
    record: impl FnOnce(&mut Checkpoints) -> Result<Draft>,
) -> Result<Profile> {
    let (drafts, inbox) = mpsc::sync_channel::<(Draft, Purpose)>(0);
    let write = move || {
        let mut lines = Lines::default();
        for (draft, purpose) in inbox {
            match purpose {
                Purpose::ReadAhead => draft.read_ahead(&mut lines),
                Purpose::Checkpoint => save(&draft.finish(&mut lines)),
                Purpose::Last => return Some(draft.finish(&mut lines)),
            }
        }
        None
    };
    std::thread::scope(|scope| {
        let writer =
            std::thread::Builder::new().name("writer".into()).spawn_scoped(scope, write)?;
        let mut checkpoints = Checkpoints {
            drafts,
            has_read_ahead: false,
            last: sys::now(),
            interval: CHECKPOINT_NS.0,
        };
        let sent = record(&mut checkpoints)
            .map(|draft| drop(checkpoints.drafts.send((draft, Purpose::Last))));
        drop(checkpoints);
        sent?;
        writer.join().ok().flatten().context("cannot make the profile")
    })
}

//! Making plans on other threads, for a recorder that must not be held up by any one file.

use std::collections::{HashSet, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use super::{Outcome, Plans, Wanted};
use crate::sys::OrLog;
use crate::target::files::{Code, CodeId};

/// So that one slow file keeps no other waiting.
const MOST_WORKERS: usize = 2;
const MOST_WAITING: usize = 256;
/// How long [`Plans::make`] waits for a plan that nobody had asked for, as that of a plugin.
const PATIENCE: Duration = Duration::from_millis(250);

/// Fails, with the reason, if a file is not to be planned.
pub type Trial = Box<dyn Fn(&Code) -> Result<(), String> + Send + Sync>;

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Code>,
    /// Those, and the ones that are being planned.
    begun: HashSet<CodeId>,
    workers: usize,
}

pub(super) struct Background {
    plans: Weak<Plans>,
    trial: Trial,
    queue: Mutex<Queue>,
    progress: Condvar,
}

impl Background {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn begin(&self, code: &Code) {
        let mut queue = self.queue();
        if queue.waiting.len() < MOST_WAITING && queue.begun.insert(code.id) {
            queue.waiting.push_back(code.clone());
        }
        if queue.workers < MOST_WORKERS.min(queue.begun.len()) {
            let (plans, thread) = (self.plans.upgrade(), std::thread::Builder::new());
            let started =
                thread.name("planner".into()).spawn(move || plans.as_deref().and_then(work));
            queue.workers += usize::from(started.or_log("start a thread").is_some());
        }
    }

    /// A worker ends when it gets none.
    fn next(&self) -> Option<Code> {
        let mut queue = self.queue();
        let code = queue.waiting.pop_front();
        queue.workers -= usize::from(code.is_none());
        code
    }

    pub(super) fn wait_for(&self, plans: &Plans, code: &Code) -> Outcome {
        plans.wait_until_ready([code], PATIENCE);
        let outcome = plans.cell(code.id).get().cloned();
        outcome.unwrap_or_else(|| Err("its stubs were not planned in time".into()))
    }
}

fn work(plans: &Plans) -> Option<()> {
    let background = plans.background.get()?;
    loop {
        let code = background.next()?;
        let plan = || (background.trial)(&code).and_then(|()| plans.make_here(&code));
        let outcome = catch_unwind(AssertUnwindSafe(plan));
        let _ =
            plans.cell(code.id).set(outcome.unwrap_or_else(|_| Err("it broke the planner".into())));
        background.queue().begun.remove(&code.id);
        background.progress.notify_all();
    }
}

impl Plans {
    /// From now on each plan is made on another thread, and only once its file has passed the trial.
    pub fn make_in_background(self: &Arc<Plans>, trial: Trial) {
        let (plans, queue, progress) = (Arc::downgrade(self), Mutex::default(), Condvar::new());
        let _ = self.background.set(Background { plans, trial, queue, progress });
    }

    pub fn are_made_in_background(&self) -> bool {
        self.background.get().is_some()
    }

    fn lacks(&self, code: &Code) -> bool {
        self.wanted(code) != Wanted::None && self.cell(code.id).get().is_none()
    }

    /// Whether [`Plans::make`] has nothing to wait for in these files. It begins what is lacking.
    pub fn are_ready<'a>(&self, files: impl IntoIterator<Item = &'a Code>) -> bool {
        let Some(background) = self.background.get() else { return true };
        let mut are_ready = true;
        for code in files.into_iter().filter(|code| self.lacks(code)) {
            background.begin(code);
            are_ready = false;
        }
        are_ready
    }

    /// Returns whether they are.
    pub fn wait_until_ready<'a>(
        &self,
        files: impl IntoIterator<Item = &'a Code> + Clone,
        patience: Duration,
    ) -> bool {
        if let Some(background) = self.background.get().filter(|_| !self.are_ready(files.clone())) {
            let is_pending = |queue: &mut Queue| {
                files.clone().into_iter().any(|code| queue.begun.contains(&code.id))
            };
            drop(background.progress.wait_timeout_while(background.queue(), patience, is_pending));
        }
        self.are_ready(files)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::elf::Image;
    use crate::target::files::Files;

    #[test]
    fn a_file_that_hangs_or_breaks_the_planner_keeps_no_other_waiting() {
        let (files, plans) =
            (Files::default(), Arc::new(Plans::new(&["*".into()], Arc::default())));
        let [slow, fatal, refused] = ["/slow", "/fatal", "/refused"]
            .map(|path| files.add(Image::made_up(path, false, false)));
        let (release, released) = mpsc::channel::<()>();
        let released = Mutex::new(released);
        plans.make_in_background(Box::new(move |code| {
            assert_ne!(code.path, "/fatal");
            if code.path == "/slow" {
                let _ = released.lock().unwrap().recv();
            }
            Err("no".into())
        }));
        assert_eq!(plans.make(&slow).err().unwrap(), "its stubs were not planned in time");
        assert!(plans.wait_until_ready([&fatal, &refused], Duration::from_secs(60)));
        assert_eq!(plans.make(&fatal).err().unwrap(), "it broke the planner");
        drop(release);
        assert!(plans.wait_until_ready([&slow], Duration::from_secs(60)));
        assert_eq!(plans.make(&slow).err().unwrap(), "no");
    }
}

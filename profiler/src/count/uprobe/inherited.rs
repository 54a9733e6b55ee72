//! Probes that pass to every new thread and child, and last through an exec, with no help from us.
//!
//! The kernel runs a tracefs probe's program in each process that has a perf event on it, and it
//! copies such events at a fork.
//!
//! The probe stays in a process while some event was made for one of its threads (`hw.target`). But at
//! a context switch the kernel may swap the inherited events of two related threads, so the one that
//! ends first can free the other's. From Linux 6.12, `PERF_SAMPLE_READ` forbids that swap. Before, only
//! an event that is not inherited does. We say that it *pins* the thread's events to it. That thread's
//! children are then swapped neither with it nor with each other.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use perf_event::events::{Software, Tracepoint};
use perf_event::{Builder, Counter, SampleFlag};

use super::shadow_stack;
use crate::instrument::sites::Site;
use crate::sys::bpf::Programs;
use crate::sys::tracefs::{Definition, Tracefs};
use crate::target::files::{Code, CodeId};
use crate::target::process;

/// The kernel takes a tenth of a second to remove each, and adds an event for each to every thread.
pub const MOST_SITES: usize = 8;
/// An exec waits while probes are removed, so those of a file that may run again are kept.
const IDLE: Duration = Duration::from_secs(600);
const MOST_IDLE_FILES: usize = 64;

/// A probe with its program, and as yet in no process but ours. The fields close in this order.
struct Armed {
    _event: Counter,
    definition: Definition,
}

struct File {
    code: Code,
    probes: Vec<Armed>,
}

/// One file's probes, in a process and all that it goes on to start.
pub struct InheritedEvents {
    _events: Vec<Counter>,
    _file: Arc<File>,
}

pub struct InheritedProbes {
    programs: Arc<Programs>,
    name: &'static str,
    tracefs: Arc<Tracefs>,
    /// Whether the kernel can be told not to swap events. Otherwise each child must be pinned in turn.
    pub forbids_swaps: bool,
    /// Each with when it was last placed.
    files: HashMap<CodeId, (Arc<File>, Instant)>,
    disarming: Vec<JoinHandle<()>>,
}

fn heritable(builder: &mut Builder, forbids_swaps: bool) -> io::Result<Counter> {
    let flags = if forbids_swaps { SampleFlag::TID | SampleFlag::READ } else { SampleFlag::TID };
    builder.inherit(true).sample(flags).build()
}

/// With `dormant`, the kernel leaves alone the code that the thread has mapped already.
fn event(definition: &Definition, dormant: bool) -> Builder<'static> {
    let mut builder = Builder::new(Tracepoint::with_id(definition.id));
    builder.include_kernel().enable_on_exec(dormant);
    builder
}

impl InheritedProbes {
    pub fn new(programs: &Arc<Programs>, name: &'static str) -> Result<InheritedProbes> {
        let try_out = |forbids_swaps| heritable(&mut Builder::new(Software::DUMMY), forbids_swaps);
        try_out(false)?;
        Ok(InheritedProbes {
            programs: Arc::clone(programs),
            name,
            tracefs: Tracefs::open()?,
            forbids_swaps: try_out(true).is_ok(),
            files: HashMap::new(),
            disarming: Vec::new(),
        })
    }

    fn arm(&mut self, code: &Code, sites: &[Site]) -> Result<Arc<File>> {
        if let Some((file, used)) = self.files.get_mut(&code.id) {
            *used = Instant::now();
            return Ok(Arc::clone(file));
        }
        let opened = code.file().with_context(|| format!("{} has changed", code.path))?;
        let arm = |site: &Site| {
            let definition = self.tracefs.define(opened, site.offset.0)?;
            let mut event = event(&definition, true).build()?;
            self.programs.attach(self.name, [(&mut event, site.cookie)])?;
            anyhow::Ok(Armed { _event: event, definition })
        };
        let probes = sites.iter().map(arm).collect::<Result<_, _>>()?;
        let file = Arc::new(File { code: code.clone(), probes });
        self.files.insert(code.id, (Arc::clone(&file), Instant::now()));
        Ok(file)
    }

    pub fn place(
        &mut self,
        code: &Code,
        sites: &[Site],
        pid: u32,
        dormant: bool,
    ) -> Result<InheritedEvents> {
        tracing::debug!(pid, file = ?code.path, dormant, "placing uprobes that children inherit");
        shadow_stack::check(sites, pid)?;
        let file = self.arm(code, sites)?;
        let (mut events, mut seen) = (Vec::new(), HashSet::new());
        // Each round finds the threads that were started by one that had no events yet.
        for _ in 0..4 {
            for tid in process::threads(pid).filter(|&tid| seen.insert(tid)) {
                let pin = || Builder::new(Software::DUMMY).observe_pid(tid as i32).build();
                let probe = |Armed { definition, .. }: &Armed| {
                    heritable(
                        event(definition, dormant).observe_pid(tid as i32),
                        self.forbids_swaps,
                    )
                };
                let pin = (!self.forbids_swaps).then(pin);
                for event in pin.into_iter().chain(file.probes.iter().map(probe)) {
                    match event {
                        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => break,
                        event => events.push(event?),
                    }
                }
            }
        }
        Ok(InheritedEvents { _events: events, _file: file })
    }

    /// Removes the probes of files that have been rewritten in place, which no process may still
    /// have: the kernel would go on emulating the instructions that used to be there.
    pub fn disarm_changed(&mut self) {
        self.files.retain(|_, (file, _)| file.code.file().is_some());
    }

    /// Removes the probes of the files that no process has had for a while, without waiting.
    pub fn disarm_unused(&mut self) {
        let is_crowded = self.files.len() > MOST_IDLE_FILES;
        let is_idle = |_: &CodeId, (file, used): &mut (Arc<File>, Instant)| {
            let is_deleted = || {
                file.code.file().is_none_or(|opened| {
                    opened.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
                })
            };
            Arc::strong_count(file) == 1 && (is_crowded || used.elapsed() > IDLE || is_deleted())
        };
        let idle: Vec<_> = self.files.extract_if(is_idle).collect();
        if !idle.is_empty() {
            self.disarming.retain(|thread| !thread.is_finished());
            self.disarming.extend(std::thread::Builder::new().spawn(move || drop(idle)));
        }
    }
}

impl Drop for InheritedProbes {
    fn drop(&mut self) {
        self.disarming.drain(..).for_each(|thread| drop(thread.join()));
        self.tracefs.sweep();
    }
}

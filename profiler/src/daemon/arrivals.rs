//! What the recorder does about the programs that come through the exec gate.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::exec_gate::{Hold, Need, Sequel, Ticket};
use crate::elf::{Linking, Stamp};
use crate::recording::{Awaited, Machine};
use crate::sys::{OrLog, open_regular, path_of};
use crate::target::command::Program;
use crate::target::files::Code;
use crate::target::held_exec::HeldExec;
use crate::target::process;

/// How soon we look again at a program that waits for its loader to finish, or for its plans.
const LOADER_GLANCE: Duration = Duration::from_micros(200);
const PLANNER_GLANCE: Duration = Duration::from_millis(2);
/// We write to a process's stack only while it is sure to be held for this much longer.
const MARGIN: Duration = Duration::from_millis(500);

/// An exec that waits for the plans of its files.
struct Unplanned {
    pid: u32,
    hold: Hold,
    libc: Code,
    files: Vec<Code>,
}

#[derive(Default)]
pub struct Arrivals(Vec<Unplanned>);

impl Arrivals {
    pub fn on_exec(&mut self, machine: &mut Machine, ticket: Ticket) {
        if Instant::now() < ticket.hold.deadline {
            self.prepare(machine, ticket).or_log("prepare for an exec");
        }
    }

    fn prepare(&mut self, machine: &mut Machine, ticket: Ticket) -> Result<()> {
        let (Ticket { exec, file, mut hold }, files) = (ticket, machine.recorder.files.clone());
        let file = open_regular(&file)?;
        if Stamp::of(&file.metadata()?) != exec.stamp {
            // It has been let go, and another exec has its descriptor.
            return Ok(());
        }
        // A script goes on to its interpreter. The kernel also asks before it maps a program's loader.
        let code = files.open(file.try_clone()?, exec.path.clone());
        let Some(code) = code.ok().filter(|code| !code.is_loader()) else {
            hold.sequel = Sequel::Remember(exec.stamp, Need::Nothing);
            return Ok(());
        };
        let (plans, glibc) = (machine.plans(), process::glibc_for(&code, exec.tid, &files));
        let libc =
            glibc.iter().find(|libc| libc.has_mcount() && code.linking == Linking::Glibc).cloned();
        let mut all = Vec::new();
        if let Some(libc) = libc.as_ref().filter(|_| plans.are_made_in_background()) {
            all = process::files_for(&code, libc, exec.tid, &files);
        }
        let needs_stubs = all.iter().any(|file| plans.is_essential_to(file));
        let mut counters = Awaited::default();
        if !needs_stubs && !machine.counts_in(&code) {
            let need = if machine.samples_all() { Need::Samples } else { Need::Nothing };
            hold.sequel = Sequel::Remember(exec.stamp, need);
            if !machine.samples_all() {
                return Ok(());
            }
        } else if !Program::of(file, exec.tid, &files)?.privileged {
            // The kernel takes our events out of a process that gains privileges, so that is caught later.
            counters = Awaited { probes: code.instrumented || !needs_stubs, stubs: needs_stubs };
        }
        machine.expect(&exec, code, glibc, counters)?;
        if let Some(libc) = libc.filter(|_| counters.stubs) {
            self.0.push(Unplanned { pid: exec.pid, hold, libc, files: all });
        }
        Ok(())
    }

    /// Lets go of the programs that are ready. Returns how soon that is due again.
    pub fn attend(&mut self, machine: &mut Machine) -> Duration {
        self.0.retain_mut(|Unplanned { pid, hold, libc, files }| {
            let is_ready = machine.plans().are_ready(&*files);
            if let Some(file) = libc.file().filter(|_| is_ready) {
                hold.sequel = Sequel::AwaitLoader { pid: *pid, libc: path_of(file) };
            }
            !is_ready && Instant::now() < hold.deadline
        });
        let counters = &mut machine.recorder.counters;
        counters.attend_entries();
        if counters.has_entries() {
            LOADER_GLANCE
        } else if self.0.is_empty() {
            Duration::MAX
        } else {
            PLANNER_GLANCE
        }
    }
}

pub fn on_loading(machine: &mut Machine, pid: u32, hold: Hold) {
    if Instant::now() + MARGIN < hold.deadline {
        machine.recorder.counters.hold_at_entry(pid).or_log("hold a program at its entry");
    }
}

pub fn on_passed(machine: &mut Machine, exec: &HeldExec) {
    let files = &machine.recorder.files;
    // If it has not run for an interval or two, it has been closed.
    let reopen = || {
        let places = [format!("/proc/{}/exe", exec.pid), exec.path.clone()];
        let is_it = |place: &&String| {
            std::fs::metadata(place).is_ok_and(|file| Stamp::of(&file) == exec.stamp)
        };
        files.open_at(places.iter().find(is_it)?.as_ref(), exec.path.clone()).ok()
    };
    let followed = match files.with_stamp(exec.stamp).or_else(reopen) {
        Some(code) => machine.expect(exec, code, Vec::new(), Awaited::default()),
        None => machine.recorder.follow(exec.pid),
    };
    followed.or_log("follow an exec");
}

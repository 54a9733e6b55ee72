//! What the engines' findings mean for the processes.

use std::sync::Arc;

use super::{Life, Timeline};
use crate::count::{Engine, EngineEvent, Finding, FollowUp, Layout, RawArc};
use crate::profile::{ProcessId, RuntimeAddr};
use crate::target::space::Space;

/// A process that we did not launch may have this many distinct arcs in one profile.
const MOST_ARCS: usize = 1 << 21;

impl Timeline {
    pub(super) fn on_finding(&mut self, Finding { pid, fact, .. }: Finding) {
        let is_known = self.lives.contains_key(&pid) || self.is_launched();
        match fact {
            EngineEvent::Started(program) => {
                // The kernel reports nothing about a set-user-ID program, or without perf.
                let (now, id) = (&self.life(pid).0.now, program.as_ref().map(|code| code.id));
                if now.engine.is_some() || now.program.is_some() && now.program != id {
                    self.exec(pid);
                }
                program.into_iter().for_each(|code| self.set_program(pid, code.id, &code.path));
            }
            EngineEvent::Found { program, path, space, threads } => {
                self.set_program(pid, program.id, &path);
                let (life, process) = self.life(pid);
                (life.now.unwanted, process.path) = (false, Some(path));
                space.mappings().for_each(|mapping| self.life(pid).0.map(mapping));
                threads.into_iter().for_each(|(tid, name)| self.rename(pid, tid, name));
            }
            EngineEvent::Expected(expected) => self.life(pid).0.expected = Some(Arc::new(expected)),
            EngineEvent::Probed(probed) => {
                let probes = &mut self.life(pid).0.probes;
                probes.extend((!probes.contains(&probed)).then_some(probed));
            }
            EngineEvent::Pinned => self.families.on_pinned(pid),
            EngineEvent::LoaderHooked(is_hooked) => {
                self.life(pid).0.now.is_loader_unhooked = !is_hooked
            }
            EngineEvent::Lent(arena) => self.life(pid).0.now.arena = Some(arena),
            EngineEvent::Covered { engine, name, space, only } => {
                let (life, process) = self.life(pid);
                space.mappings().for_each(|mapping| life.map(mapping));
                life.now.engine = Some(engine);
                if let Some(only) = only {
                    life.now.only.get_or_insert_default().extend(only);
                }
                process.engines.insert(engine);
                if process.name.is_empty() {
                    self.rename(pid, pid, name);
                }
            }
            EngineEvent::Calls(layout, arcs) => self.on_calls(pid, layout, arcs),
            _ if !is_known => {}
            EngineEvent::Dismissed => self.life(pid).0.now.unwanted = true,
            EngineEvent::Switched { on } => self.life(pid).0.now.paused = !on,
            EngineEvent::EpochEnded { epoch, by_exec } => {
                let Life { now, before_exec, epochs, .. } = self.life(pid).0;
                let space = if by_exec { before_exec } else { &now.space };
                epochs.pop_if(|(_, last)| Arc::ptr_eq(last, space));
                epochs.push((epoch, Arc::clone(space)));
            }
            EngineEvent::Calling { .. } if self.lives[&pid].now.unwanted => {
                self.sight(pid, FollowUp::Unwanted)
            }
            EngineEvent::Calling { busy } => {
                self.sightings.extend(busy.then_some((pid, FollowUp::Busy)))
            }
            EngineEvent::Note { text, misses_calls } => {
                self.life(pid).1.notes.insert(text, misses_calls);
            }
        }
    }

    /// The process that made some calls, what it had mapped then, and what it had last.
    fn maker(&mut self, pid: u32, layout: Layout) -> Option<(ProcessId, [Arc<Space>; 2])> {
        let (life, space) = match layout {
            Layout::Known(space) => (&*self.life(pid).0, space),
            Layout::Epoch(epoch) => {
                let life = &*self.life(pid).0;
                let ended = life.epochs.get(life.epochs.partition_point(|&(last, _)| last < epoch));
                // The kernel tells of an exec before the engine has ended the epoch and taken over.
                let open =
                    if life.now.engine.is_some() { &life.now.space } else { &life.before_exec };
                (life, Arc::clone(ended.map_or(open, |(_, space)| space)))
            }
            Layout::Since { time, arena } => {
                let mut former = self.former.get(&pid).into_iter().flatten();
                let then = former.find(|&&(until, _)| until > time).map(|(_, life)| life);
                let life = then.or(self.lives.get(&pid)).filter(|life| !life.now.unwanted)?;
                let life = Some(life).filter(|life| arena.is_none() || life.now.arena == arena)?;
                let engine = if arena.is_some() { Engine::Inline } else { Engine::Uprobe };
                self.measurements.processes[life.id.index()].engines.insert(engine);
                (life, Arc::clone(&life.now.space))
            }
        };
        Some((life.id, [space, Arc::clone(&life.now.space)]))
    }

    fn on_calls(&mut self, pid: u32, layout: Layout, arcs: Vec<RawArc>) {
        let Some((id, spaces)) = self.maker(pid, layout) else { return };
        let (unknown, most) =
            (self.nowhere("[unknown]"), if self.is_launched() { usize::MAX } else { MOST_ARCS });
        let place = |RuntimeAddr(after_call)| {
            let call = RuntimeAddr(after_call.wrapping_sub(1));
            let mapping = spaces.iter().find_map(|space| space.at(call));
            mapping.map_or(unknown, |mapping| mapping.place(call))
        };
        for arc in arcs {
            let key = (self.thread_in(id, arc.tid), place(arc.caller), place(arc.callee));
            let (arcs, process) =
                (&mut self.measurements.arcs, &mut self.measurements.processes[id.index()]);
            if process.arcs >= most && !arcs.contains_key(&key) {
                process.notes.insert(
                    format!("A process had more than {most} arcs, and the rest were not counted."),
                    true,
                );
                continue;
            }
            let calls = arcs.entry(key).or_default();
            process.arcs += usize::from(*calls == 0);
            *calls = calls.saturating_add(arc.calls);
            process.counted.insert(key.2.code);
        }
    }
}

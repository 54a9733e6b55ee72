//! What we hold in one process. Whether its calls are counted is the model's business.

use std::sync::Arc;

use crate::count::inline::Summons;
use crate::count::uprobe::Placement;
use crate::replay::Cause;
use crate::target::claim::Claim;
use crate::target::files::Code;
use crate::target::running::PidFd;

pub struct Handles {
    pub pidfd: PidFd,
    pub ended: Option<u64>,
    /// perf has told of the end of its main thread.
    pub may_have_ended: bool,
    pub placements: Vec<Arc<Placement>>,
    pub arena: Option<u32>,
    /// With an arena: the address in its loader that leads to the agent.
    pub loader_entry: Option<u64>,
    /// When we last began to open its trampoline.
    pub entered: u64,
    /// The trampoline is open, and the agent has not been seen to be in.
    pub awaits_agent: bool,
    /// Its CPU time when its agent was last looked for.
    pub checked_at_cpu_ns: Option<u64>,
    /// Why the inline engine must stay out of its present program.
    pub refusal: Option<anyhow::Error>,
    /// Its present program has orders for stubs.
    pub has_stubs: bool,
    /// If it was asleep, and has yet to carry those out.
    pub summons: Option<Summons>,
    /// Why that program has no stubs, though it may have the agent.
    pub no_stubs: Option<Cause>,
    pub claim: Option<Claim>,
    /// We have taken the probes out of its present program, and the kernel will not put them back.
    pub is_unprobed: bool,
}

impl Handles {
    pub fn new(pid: u32) -> Handles {
        Handles {
            pidfd: PidFd::of(pid),
            loader_entry: None,
            entered: 0,
            has_stubs: false,
            summons: None,
            no_stubs: None,
            checked_at_cpu_ns: None,
            may_have_ended: false,
            is_unprobed: false,
            ended: None,
            placements: Vec::new(),
            arena: None,
            awaits_agent: false,
            refusal: None,
            claim: None,
        }
    }

    /// For a process that no longer has the inline engine.
    pub fn forget_agent(&mut self) {
        (self.arena, self.awaits_agent, self.has_stubs) = (None, false, false);
        (self.summons, self.no_stubs) = (None, None);
    }

    pub fn has(&self, code: &Code) -> bool {
        self.placements.iter().any(|placement| placement.code == *code)
    }
}

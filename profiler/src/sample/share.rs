//! Which CPUs get rings, and how large those are.
//!
//! Rings are locked memory. The kernel takes that first from a pool that all of a user's processes
//! share, and only then from each one's own limit. So the first ranks of a parallel job must leave the
//! others their part of the pool.

use std::io;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::Pid;
use rustix::thread::CapabilitySet;

use super::plan::{Plan, SMALL_RING, SMALLEST_RING, Subject};

/// The rings of samples on all CPUs together, unless that would make each too small or too large.
const MACHINE_BYTES: usize = 64 << 20;

/// How launchers say how many ranks run on this machine: Open MPI, MPICH and Intel MPI, MVAPICH,
/// Cray's PALS, and Slurm, which writes a list such as `128(x3),64`.
const LOCAL_RANKS: [&str; 5] = [
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "PALS_LOCAL_SIZE",
    "SLURM_STEP_TASKS_PER_NODE",
];

/// What one recorder has of the machine.
pub struct Share {
    pub online: Vec<u32>,
    /// The CPUs on which the recorded processes may run at first.
    pub own: Vec<u32>,
    /// The CPUs to which they could move by changing their affinity.
    pub spare: Vec<u32>,
    /// How many recorders like this one the machine has.
    ranks: usize,
    pool_bytes: usize,
    limit_bytes: usize,
}

fn most_ranks(list: &str) -> Option<usize> {
    list.split(',').filter_map(|item| item.split('(').next()?.trim().parse().ok()).max()
}

/// The CPUs of this thread, and those that its cpuset would let it have.
fn affinities() -> Option<[CpuSet; 2]> {
    let us = Pid::from_raw(0);
    let widen = move || {
        let (own, mut all) = (sched_getaffinity(us)?, CpuSet::new());
        (0..CpuSet::count()).try_for_each(|cpu| all.set(cpu))?;
        sched_setaffinity(us, &all)?;
        nix::Result::Ok([own, sched_getaffinity(us)?])
    };
    std::thread::Builder::new().spawn(widen).ok()?.join().ok()?.ok()
}

impl Share {
    pub fn find(subject: Subject) -> io::Result<Share> {
        let online = aya::util::online_cpus().map_err(|(_, error)| error)?;
        // A launched program inherits our affinity. A running one has its own.
        let is_child = subject == Subject::Child;
        let (own, spare) = match is_child.then(affinities).flatten() {
            Some([own, widest]) => {
                let has = |set: CpuSet, cpu: u32| set.is_set(cpu as usize) == Ok(true);
                online.iter().filter(|&&cpu| has(widest, cpu)).partition(|&&cpu| has(own, cpu))
            }
            None => (online.clone(), Vec::new()),
        };
        let ranks = LOCAL_RANKS.iter().find_map(|name| most_ranks(&std::env::var(name).ok()?));
        let may_lock_all = crate::sys::has_capability(CapabilitySet::IPC_LOCK);
        let limit = if may_lock_all { u64::MAX } else { getrlimit(Resource::RLIMIT_MEMLOCK)?.0 };
        Ok(Share {
            ranks: ranks.filter(|_| is_child).unwrap_or(1).max(1),
            pool_bytes: online.len() * 1024 * super::setting("mlock_kb").unwrap_or(0) as usize,
            limit_bytes: limit as usize,
            online,
            own,
            spare,
        })
    }

    /// The most that this recorder may lock, so that every other can have as much: an equal part of
    /// the pool, or else no more than its own limit, which needs no pool.
    fn budget(&self) -> usize {
        let recorders = self.ranks.max(self.online.len() / self.own.len().max(1));
        (self.pool_bytes / recorders).max(self.limit_bytes)
    }

    /// The plan with the largest rings that are useful and within the budget.
    pub fn fit(&self, mut plan: Plan) -> Plan {
        let cpus = self.online.len();
        let alone = (MACHINE_BYTES / cpus.next_power_of_two()).clamp(512 << 10, 8 << 20);
        let ranks_on_each = self.ranks.min(1 << 16).saturating_mul(self.own.len()).div_ceil(cpus);
        plan.ring_bytes = (alone / ranks_on_each.next_power_of_two()).max(SMALL_RING);
        while plan.ring_bytes > SMALLEST_RING
            && self.own.len() * plan.locked_bytes() > self.budget()
        {
            plan.ring_bytes /= 2;
        }
        plan
    }

    /// Small rings for the spare CPUs. A rank stays where its launcher has put it, and gets none.
    pub fn fit_spare(&self, plan: Plan) -> Option<Plan> {
        let small = Plan { ring_bytes: SMALL_RING.min(plan.ring_bytes), ..plan };
        let total = self.own.len() * plan.locked_bytes() + self.spare.len() * small.locked_bytes();
        (self.ranks == 1 && total <= self.budget()).then_some(small)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample::Visibility;

    const USUAL_LIMIT: usize = 8 << 20;
    const OLD_LIMIT: usize = 64 << 10;

    fn share(online: u32, own: u32, ranks: usize, limit_bytes: usize) -> (Share, Plan) {
        let share = Share {
            online: (0..online).collect(),
            own: (0..own).collect(),
            spare: (own..online).collect(),
            ranks,
            pool_bytes: online as usize * (516 << 10),
            limit_bytes,
        };
        let plan = share.fit(Plan::new(Subject::Child, Visibility::UserTime, 1_000_000));
        (share, plan)
    }

    #[test]
    fn ranks_on_256_cpus_lock_what_the_manual_says() {
        for (own, limit, kib) in [
            (1, USUAL_LIMIT, 588),
            (1, usize::MAX, 588),
            (1, OLD_LIMIT, 300),
            (128, USUAL_LIMIT, 5632),
            (256, USUAL_LIMIT, 7168),
            (256, usize::MAX, 11264),
        ] {
            let (share, plan) = share(256, own, 256, limit);
            assert_eq!(own as usize * plan.locked_bytes(), kib << 10, "{own} CPUs, limit {limit}");
            assert!(share.fit_spare(plan).is_none());
        }
    }

    #[test]
    fn the_kernel_grants_the_rings_of_the_last_rank_too() {
        for (online, own, ranks) in
            [(2, 1, 8), (2, 2, 16), (64, 4, 16), (128, 1, 256), (256, 8, 32)]
        {
            for limit in [0, OLD_LIMIT, USUAL_LIMIT] {
                let (share, plan) = share(online, own, ranks, limit);
                let each = own as usize * plan.locked_bytes();
                let left_in_pool = share.pool_bytes.saturating_sub((ranks - 1) * each);
                assert!(each <= left_in_pool + limit, "{ranks} ranks on {own} of {online} CPUs");
            }
        }
    }

    #[test]
    fn a_pinned_program_that_is_no_rank_may_move() {
        let (share, plan) = share(64, 1, 1, USUAL_LIMIT);
        assert!(share.fit_spare(plan).is_some());
    }

    #[test]
    fn slurms_list_gives_its_largest_node() {
        assert_eq!(["8", "64(x3),128,2", "many"].map(most_ranks), [Some(8), Some(128), None]);
    }
}

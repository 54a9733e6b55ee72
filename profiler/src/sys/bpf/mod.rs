//! Loading the eBPF programs and their maps.

pub mod abi;
mod btf;
mod cookie;
mod raw;
mod seccomp;

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, Map, MapData, MapError};
use aya_obj::generated::BPF_F_NO_PREALLOC;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use perf_event::Counter;
pub use raw::{Kind, has_multi_links, link_uprobes, read_all};
use rustix::thread::CapabilitySet;
pub use seccomp::SeccompReader;

use super::has_capability;

/// Built from `profiler-ebpf` by `cargo xtask build-ebpf`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("programs.o");

// SAFETY: each of these is `repr(C)`, of integers, with no padding.
unsafe impl aya::Pod for abi::Identity {}
// SAFETY: as above.
unsafe impl aya::Pod for abi::Process {}
// SAFETY: as above.
unsafe impl aya::Pod for abi::ArcKey {}
// SAFETY: as above.
unsafe impl bytemuck::Zeroable for abi::Notice {}
// SAFETY: as above.
unsafe impl bytemuck::AnyBitPattern for abi::Notice {}
// SAFETY: as above.
unsafe impl aya::Pod for abi::PidLayout {}
// SAFETY: as above.
unsafe impl aya::Pod for abi::TimerLayout {}
// SAFETY: as above.
unsafe impl aya::Pod for abi::Waiter {}
// SAFETY: as above.
unsafe impl aya::Pod for abi::WaitStack {}
// SAFETY: as above.
unsafe impl bytemuck::Zeroable for abi::WaitStack {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for abi::WaitStack {}

/// Whether eBPF can tell our pid for a process in another pid namespace than ours.
pub fn knows_every_pid() -> bool {
    const FIRST_NAMESPACE: u64 = 0xefff_fffc;
    std::fs::metadata("/proc/self/ns/pid").is_ok_and(|ours| ours.ino() == FIRST_NAMESPACE)
}

impl abi::Identity {
    /// `inner_pid` is the number that the process knows itself by.
    pub fn of(pid: u32, inner_pid: u32) -> std::io::Result<Self> {
        let namespace = std::fs::metadata(format!("/proc/{pid}/ns/pid"))?;
        let (major, minor) = (libc::major(namespace.dev()), libc::minor(namespace.dev()));
        // The kernel compares with its own encoding of the device, not with stat's.
        let namespace_device = u64::from(major) << 20 | u64::from(minor);
        Ok(Self { namespace_device, namespace_inode: namespace.ino(), pid: inner_pid.into() })
    }
}

const KERNEL_TYPES: &str = "/sys/kernel/btf/vmlinux";

impl abi::PidLayout {
    /// `None` if the kernel was built without type information.
    pub fn of_kernel() -> Option<Self> {
        let file = std::fs::read(KERNEL_TYPES).ok()?;
        let types = btf::Btf::parse(&file)?;
        Some(Self {
            thread_pid: types.offset_of("task_struct", "thread_pid")?.into(),
            group_leader: types.offset_of("task_struct", "group_leader")?.into(),
            level: types.offset_of("pid", "level")?.into(),
            numbers: types.offset_of("pid", "numbers")?.into(),
            home_level: 0,
        })
    }
}

impl abi::TimerLayout {
    /// `None` if the kernel was built without type information.
    pub fn of_kernel() -> Option<Self> {
        let file = std::fs::read(KERNEL_TYPES).ok()?;
        let types = btf::Btf::parse(&file)?;
        // `ITIMER_PROF` is the first of this array.
        let timers = types.offset_of("signal_struct", "it")?;
        Some(Self {
            signal: types.offset_of("task_struct", "signal")?.into(),
            expires: (timers + types.offset_of("cpu_itimer", "expires")?).into(),
            interval: (timers + types.offset_of("cpu_itimer", "incr")?).into(),
        })
    }
}

/// Whether a probe's program may allocate a map's entries as it needs them. Before Linux 6.1 that
/// could deadlock, so the verifier refuses it or raises a warning, on which some machines panic.
pub fn allocates_lazily() -> bool {
    super::is_linux_from(6, 1)
}

/// Before Linux 5.11, maps and programs count as locked memory, even for root. This lifts that limit
/// for a moment, so that no program that we start inherits the change.
fn with_unlimited_locking<T>(work: impl FnOnce() -> T) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let set = |(soft, hard)| setrlimit(Resource::RLIMIT_MEMLOCK, soft, hard);
    let Ok(before @ (_, hard)) = getrlimit(Resource::RLIMIT_MEMLOCK) else { return work() };
    // If both fail, the kernel's answer to `work` says whether that matters.
    let _ = set((RLIM_INFINITY, RLIM_INFINITY)).or_else(|_| set((hard, hard)));
    let result = work();
    let _ = set(before);
    result
}

/// The error of a process that has no capability for eBPF.
#[derive(Debug)]
pub struct Unprivileged;

impl std::fmt::Display for Unprivileged {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("eBPF needs CAP_BPF or CAP_SYS_ADMIN")
    }
}

/// One set of maps, and the programs that use them.
pub struct Programs {
    object: aya_obj::Object,
    maps: HashMap<String, MapData>,
}

impl Programs {
    /// Creates the maps, with these many entries for those that will be used.
    pub fn new(sizes: &[(&str, u32)]) -> Result<Programs> {
        // An old kernel would make maps for any user, out of the locked memory that rings need.
        ensure!(has_capability(CapabilitySet::BPF | CapabilitySet::SYS_ADMIN), Unprivileged);
        let mut object = aya_obj::Object::parse(OBJECT)?;
        let mut definitions = std::mem::take(&mut object.maps);
        let mut maps = HashMap::new();
        for (name, definition) in &mut definitions {
            if let Some(&(_, entries)) = sizes.iter().find(|(sized, _)| sized == name) {
                definition.set_max_entries(entries);
            }
            if let (aya_obj::Map::Legacy(map), false) = (&mut *definition, allocates_lazily()) {
                map.def.map_flags &= !BPF_F_NO_PREALLOC;
            }
            let map = with_unlimited_locking(|| MapData::create(definition.clone(), name, None))
                .map_err(|error| match error {
                    MapError::CreateError { io_error, .. } => anyhow::Error::from(io_error),
                    other => other.into(),
                });
            maps.insert(name.clone(), map.context("cannot create an eBPF map")?);
        }
        let code: HashSet<_> = object.functions.keys().map(|&(section, _)| section).collect();
        let created = definitions.iter().map(|(name, definition)| {
            (name.as_str(), maps[name].fd().as_fd().as_raw_fd(), definition)
        });
        object.relocate_maps(created, &code)?;
        object.relocate_calls(&code)?;
        let programs = Programs { object, maps };
        if !knows_every_pid() {
            let us = std::process::id();
            programs.map::<Array<_, _>>("HOME")?.set(0, abi::Identity::of(us, us)?, 0)?;
        }
        Ok(programs)
    }

    /// Runs the programs that are named by the prefix and these tracepoints, until the result is dropped.
    pub fn trace(&self, prefix: &str, names: &[&CStr]) -> Result<Vec<OwnedFd>> {
        let link = |name: &&CStr| {
            let program = self.load(&[prefix, name.to_str()?].concat(), Kind::RawTracepoint)?;
            Ok(raw::link_tracepoint(&program, name)?)
        };
        names.iter().map(link).collect()
    }

    pub fn load(&self, name: &str, kind: Kind) -> Result<OwnedFd> {
        let program = &self.object.programs[name];
        let code = &self.object.functions[&program.function_key()].instructions;
        let code = match kind {
            Kind::Uprobe(cookie) => &cookie.built_into(code)?,
            Kind::UprobeMulti | Kind::PerfEvent | Kind::RawTracepoint => code,
        };
        with_unlimited_locking(|| raw::load(kind, code, &program.license))
            .with_context(|| format!("the kernel refused the eBPF program `{name}`"))
    }

    /// Has each uprobe's perf event run the program with its cookie, for as long as the event lasts.
    pub fn attach<'a>(
        &self,
        name: &str,
        events: impl IntoIterator<Item = (&'a mut Counter, abi::Cookie)>,
    ) -> Result<()> {
        let mut copies = HashMap::new();
        for (event, cookie) in events {
            let copy = match copies.entry(cookie) {
                Entry::Occupied(copy) => copy.into_mut(),
                Entry::Vacant(place) => place.insert(self.load(name, Kind::Uprobe(cookie))?),
            };
            event.set_bpf(copy.as_raw_fd())?;
        }
        Ok(())
    }

    pub fn descriptor_of(&self, name: &str) -> Result<OwnedFd> {
        let map = self.maps.get(name).with_context(|| format!("no eBPF map {name}"))?;
        Ok(map.fd().as_fd().try_clone_to_owned()?)
    }

    pub fn map<T: TryFrom<Map, Error = MapError>>(&self, name: &str) -> Result<T> {
        let map = MapData::from_fd(self.descriptor_of(name)?)?;
        Ok(Map::from_map_data(map)?.try_into()?)
    }
}

#[cfg(test)]
mod tests {
    use super::OBJECT;

    #[test]
    fn the_programs_have_no_atomic_operation_that_linux_before_5_12_refuses() {
        /// The opcodes for 32 and 64 bits. An operand of 0 makes them plain additions.
        const ATOMIC: [u8; 2] = [0xc3, 0xdb];
        let object = aya_obj::Object::parse(OBJECT).unwrap();
        let code = object.functions.values().flat_map(|function| &function.instructions);
        let atomic = code.filter(|instruction| ATOMIC.contains(&instruction.code));
        let operations =
            std::collections::BTreeSet::from_iter(atomic.map(|instruction| instruction.imm));
        assert_eq!(operations, [0].into());
    }
}

//! Loading the eBPF programs and their maps.

pub mod abi;
mod raw;

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use aya::maps::{Array, Map, MapData, MapError};
pub use raw::{Kind, has_multi_links, link_perf_event, link_uprobes, read_all};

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

impl abi::Cookie {
    fn bits(self) -> u64 {
        // SAFETY: it is `repr(C)`, of integers, with no padding.
        unsafe { std::mem::transmute(self) }
    }
}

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

/// One set of maps, and the programs that use them.
pub struct Programs {
    object: aya_obj::Object,
    maps: HashMap<String, MapData>,
}

impl Programs {
    /// Creates the maps, with these many entries for those that will be used.
    pub fn new(sizes: &[(&str, u32)]) -> Result<Programs> {
        let mut object = aya_obj::Object::parse(OBJECT)?;
        let mut definitions = std::mem::take(&mut object.maps);
        let mut maps = HashMap::new();
        for (name, definition) in &mut definitions {
            if let Some(&(_, entries)) = sizes.iter().find(|(sized, _)| sized == name) {
                definition.set_max_entries(entries);
            }
            let map =
                MapData::create(definition.clone(), name, None).map_err(|error| match error {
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
        let home = maps.get("HOME").context("no eBPF map HOME")?;
        if !knows_every_pid() {
            let us = std::process::id();
            let home = MapData::from_fd(home.fd().as_fd().try_clone_to_owned()?)?;
            Array::try_from(Map::Array(home))?.set(0, abi::Identity::of(us, us)?, 0)?;
        }
        Ok(Programs { object, maps })
    }

    /// Runs the programs that are named after these tracepoints, until the result is dropped.
    pub fn trace(&self, names: &[&CStr]) -> Result<Vec<OwnedFd>> {
        let link = |name: &&CStr| {
            Ok(raw::link_tracepoint(&self.load(name.to_str()?, Kind::RawTracepoint)?, name)?)
        };
        names.iter().map(link).collect()
    }

    /// Must come before the program's maps are taken.
    pub fn load(&self, name: &str, kind: Kind) -> Result<OwnedFd> {
        let program = &self.object.programs[name];
        let code = &self.object.functions[&program.function_key()].instructions;
        raw::load(kind, code, &program.license)
            .with_context(|| format!("the kernel refused the eBPF program `{name}`"))
    }

    pub fn take<T: TryFrom<Map, Error = MapError>>(&mut self, name: &str) -> Result<T> {
        let map = self.maps.remove(name).with_context(|| format!("no eBPF map {name}"))?;
        Ok(Map::from_map_data(map)?.try_into()?)
    }
}

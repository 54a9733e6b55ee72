//! The bpf commands that aya 0.14 lacks: `uprobe_multi` links, and reading a map in batches.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;

use aya::maps::MapData;
use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn, bpf_prog_type};

use super::abi::{ArcKey, Cookie};
use crate::sys::{check, path_of};

#[derive(Clone, Copy)]
pub enum Kind {
    /// For `uprobe_multi` links, which give each probe its cookie.
    UprobeMulti,
    /// For perf events that all have this cookie. Linux before 5.15 can't give them one.
    Uprobe(Cookie),
    PerfEvent,
    RawTracepoint,
}

const MULTI: u32 = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;

fn attributes() -> bpf_attr {
    // SAFETY: it is a union of integers.
    unsafe { std::mem::zeroed() }
}

/// # Safety
/// The addresses in `attributes` must be valid for the command.
unsafe fn bpf(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<i32> {
    let size = size_of::<bpf_attr>();
    // SAFETY: the caller vouches for the attributes.
    check(unsafe { libc::syscall(libc::SYS_bpf, command as u32, attributes, size) } as i32)
}

/// # Safety
/// As for [`bpf`], and the command must return a descriptor.
unsafe fn create(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for both.
    unsafe { bpf(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

pub(super) fn load(kind: Kind, code: &[bpf_insn], license: &CStr) -> io::Result<OwnedFd> {
    let mut attributes = attributes();
    let (kind, attachment) = match kind {
        Kind::UprobeMulti => (bpf_prog_type::BPF_PROG_TYPE_KPROBE, MULTI),
        Kind::Uprobe(_) => (bpf_prog_type::BPF_PROG_TYPE_KPROBE, 0),
        Kind::PerfEvent => (bpf_prog_type::BPF_PROG_TYPE_PERF_EVENT, 0),
        Kind::RawTracepoint => (bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT, 0),
    };
    // SAFETY: the code and the licence outlive the call.
    unsafe {
        let load = &mut attributes.__bindgen_anon_3;
        (load.prog_type, load.expected_attach_type) = (kind as u32, attachment);
        (load.insns, load.insn_cnt) = (code.as_ptr() as u64, code.len() as u32);
        load.license = license.as_ptr() as u64;
        // The verifier gives up whenever a signal is pending, as it is after Ctrl-Z.
        let mut load = || create(bpf_cmd::BPF_PROG_LOAD, &mut attributes);
        (0..5).fold(load(), |result, _| match result {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => load(),
            result => result,
        })
    }
}

/// Runs a program for a raw tracepoint once, in this thread, and returns its result.
pub(super) fn run(program: &OwnedFd, arguments: &[u64]) -> io::Result<u32> {
    let mut attributes = attributes();
    attributes.test.prog_fd = program.as_raw_fd() as u32;
    attributes.test.ctx_in = arguments.as_ptr() as u64;
    attributes.test.ctx_size_in = size_of_val(arguments) as u32;
    // SAFETY: the arguments outlive the call, which fills in the result.
    unsafe { bpf(bpf_cmd::BPF_PROG_TEST_RUN, &mut attributes).map(|_| attributes.test.retval) }
}

fn link_multi(
    program: &OwnedFd,
    path: &CStr,
    pid: u32,
    sites: &[(u64, Cookie)],
) -> io::Result<OwnedFd> {
    let (offsets, cookies): (Vec<u64>, Vec<u64>) =
        sites.iter().map(|&(offset, cookie)| (offset, cookie.bits())).unzip();
    let mut attributes = attributes();
    // SAFETY: the path and both arrays outlive the call.
    unsafe {
        let link = &mut attributes.link_create;
        (link.__bindgen_anon_1.prog_fd, link.attach_type) = (program.as_raw_fd() as u32, MULTI);
        let multi = &mut link.__bindgen_anon_3.uprobe_multi;
        (multi.path, multi.pid, multi.cnt) = (path.as_ptr() as u64, pid, sites.len() as u32);
        (multi.offsets, multi.cookies) = (offsets.as_ptr() as u64, cookies.as_ptr() as u64);
        create(bpf_cmd::BPF_LINK_CREATE, &mut attributes)
    }
}

/// Runs the program at each (offset, cookie) of the file, in one process.
pub fn link_uprobes(
    program: &OwnedFd,
    file: impl AsFd,
    pid: u32,
    sites: &[(u64, Cookie)],
) -> io::Result<OwnedFd> {
    link_multi(program, &CString::new(path_of(file).into_os_string().into_vec())?, pid, sites)
}

/// Whether `uprobe_multi` links exist and see every thread, given a program loaded for them.
/// The first kernels that had them saw only the main thread; the fix also refuses a negative pid.
pub fn has_multi_links(program: &OwnedFd) -> bool {
    // The root folder is no file to probe, so nothing is ever attached.
    let error =
        |pid| link_multi(program, c"/", pid, &[(0, Cookie::default())]).err()?.raw_os_error();
    error(0) == Some(libc::EBADF) && error(u32::MAX) == Some(libc::EINVAL)
}

pub(super) fn link_tracepoint(program: &OwnedFd, name: &CStr) -> io::Result<OwnedFd> {
    let mut attributes = attributes();
    attributes.raw_tracepoint.name = name.as_ptr() as u64;
    attributes.raw_tracepoint.prog_fd = program.as_raw_fd() as u32;
    // SAFETY: the name outlives the call.
    unsafe { create(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &mut attributes) }
}

/// Visits every arc of a hash map of counters, with its sum over the CPUs.
pub fn read_all(map: &MapData, mut visit: impl FnMut(ArcKey, u64)) -> anyhow::Result<()> {
    const BATCH: usize = 4096;
    let info = map.info()?;
    anyhow::ensure!((info.key_size() as usize, info.value_size()) == (size_of::<ArcKey>(), 8));
    let cpus = match info.map_type()? {
        aya::maps::MapType::PerCpuHash => aya::util::nr_cpus().map_err(|(_, error)| error)?,
        _ => 1,
    };
    let (mut keys, mut values) = (vec![ArcKey::default(); BATCH], vec![0_u64; BATCH * cpus]);
    let mut cursor = 0_u64;
    loop {
        let mut attributes = attributes();
        // SAFETY: both arrays have room for a batch of this map's entries, as checked above.
        let (result, count) = unsafe {
            let batch = &mut attributes.batch;
            (batch.map_fd, batch.count) = (map.fd().as_fd().as_raw_fd() as u32, BATCH as u32);
            (batch.in_batch, batch.out_batch) = (&raw mut cursor as u64, &raw mut cursor as u64);
            (batch.keys, batch.values) = (keys.as_mut_ptr() as u64, values.as_mut_ptr() as u64);
            (bpf(bpf_cmd::BPF_MAP_LOOKUP_BATCH, &mut attributes), attributes.batch.count)
        };
        let finished = match result {
            Err(error) if error.raw_os_error() == Some(libc::ENOENT) => true,
            other => other.map(|_| false)?,
        };
        for (key, values) in keys.iter().zip(values.chunks(cpus)).take(count as usize) {
            visit(*key, values.iter().sum());
        }
        if finished {
            return Ok(());
        }
    }
}

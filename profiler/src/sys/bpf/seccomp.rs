//! Which system calls a thread's seccomp filters are sure to allow.
//!
//! ptrace shows a filter only while its thread is stopped. But from Linux 5.11 the kernel keeps a bit for each call that
//! all of a thread's filters allow, whatever its arguments, and root can have an eBPF program read those bits.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};

use aya_obj::generated::bpf_func_id::{BPF_FUNC_get_current_task, BPF_FUNC_probe_read_kernel};
use aya_obj::generated::{BPF_ALU64, BPF_CALL, BPF_DW, BPF_JMP, BPF_K, BPF_LDX, BPF_STX, bpf_insn};

use super::btf::Btf;
use super::raw::{self, Kind};
use super::{KERNEL_TYPES, with_unlimited_locking};

const BPF_X: u32 = 0x08;
const BPF_MEM: u32 = 0x60;
const BPF_ADD: u32 = 0x00;
const BPF_RSH: u32 = 0x70;
const BPF_MOV: u32 = 0xb0;
const BPF_JEQ: u32 = 0x10;
const BPF_EXIT: u32 = 0x90;
const FRAME: u8 = 10;

fn instruction(code: u32, to: u8, from: u8, off: i16, imm: i32) -> bpf_insn {
    bpf_insn {
        code: code as u8,
        _bitfield_align_1: [],
        _bitfield_1: bpf_insn::new_bitfield_1(to, from),
        off,
        imm,
    }
}

/// Its arguments are an address and a shift. It returns the word there, or 0 if there is none, shifted right. For address 0,
/// that word is the address of the calling thread's `task_struct`.
fn program() -> Vec<bpf_insn> {
    let load = |to, from, offset| instruction(BPF_LDX | BPF_MEM | BPF_DW, to, from, offset, 0);
    let call = |helper| instruction(BPF_JMP | BPF_CALL, 0, 0, 0, helper as i32);
    let read = [
        instruction(BPF_ALU64 | BPF_MOV | BPF_X, 1, FRAME, 0, 0),
        instruction(BPF_ALU64 | BPF_ADD | BPF_K, 1, 0, 0, -8),
        instruction(BPF_ALU64 | BPF_MOV | BPF_K, 2, 0, 0, 8),
        instruction(BPF_ALU64 | BPF_MOV | BPF_X, 3, 6, 0, 0),
        call(BPF_FUNC_probe_read_kernel),
    ];
    let before = [
        load(6, 1, 0),
        load(7, 1, 8),
        call(BPF_FUNC_get_current_task),
        instruction(BPF_STX | BPF_MEM | BPF_DW, FRAME, 0, -8, 0),
        instruction(BPF_JMP | BPF_JEQ | BPF_K, 6, 0, read.len() as i16, 0),
    ];
    let after = [
        load(0, FRAME, -8),
        instruction(BPF_ALU64 | BPF_RSH | BPF_X, 0, 7, 0, 0),
        instruction(BPF_JMP | BPF_EXIT, 0, 0, 0, 0),
    ];
    [&before[..], &read, &after].concat()
}

/// Offsets in the kernel's structures, or between two of their members.
struct Layout {
    /// From a task to its array of open files, by one pointer after another.
    to_files: [u64; 3],
    inode_of_file: u64,
    pid_from_inode: u64,
    tasks_of_pid: u64,
    link_in_task: u64,
    pid_of_task: u64,
    filter_of_task: u64,
    bits_in_filter: u64,
}

impl Layout {
    fn of_kernel() -> Option<Layout> {
        let file = std::fs::read(KERNEL_TYPES).ok()?;
        let types = Btf::parse(&file)?;
        let at = |structure, member| types.offset_of(structure, member).map(u64::from);
        Some(Layout {
            to_files: [
                at("task_struct", "files")?,
                at("files_struct", "fdt")?,
                at("fdtable", "fd")?,
            ],
            inode_of_file: at("file", "f_inode")?,
            pid_from_inode: at("proc_inode", "pid")?.wrapping_sub(at("proc_inode", "vfs_inode")?),
            tasks_of_pid: at("pid", "tasks")?,
            link_in_task: at("task_struct", "pid_links")?,
            pid_of_task: at("task_struct", "thread_pid")?,
            filter_of_task: at("task_struct", "seccomp")? + at("seccomp", "filter")?,
            bits_in_filter: at("seccomp_filter", "cache")? + at("action_cache", "allow_native")?,
        })
    }
}

pub struct SeccompReader {
    program: OwnedFd,
    layout: Layout,
}

impl SeccompReader {
    /// `None` without root, or on a kernel that keeps no such bits or does not describe its types.
    pub fn open() -> Option<SeccompReader> {
        let program =
            with_unlimited_locking(|| raw::load(Kind::RawTracepoint, &program(), c"Dual MIT/GPL"))
                .ok()?;
        Some(SeccompReader { program, layout: Layout::of_kernel()? })
    }

    fn word(&self, address: u64) -> Option<u64> {
        let half =
            |shift: u64| Some(u64::from(raw::run(&self.program, &[address, shift]).ok()?) << shift);
        Some(half(0)? | half(32)?)
    }

    fn pointer(&self, base: u64, offset: u64) -> Option<u64> {
        self.word(base.wrapping_add(offset)).filter(|&address| address != 0)
    }

    /// The thread is found by way of its folder in `/proc`, which we hold open, so pid namespaces make no difference.
    fn filter_of(&self, folder: &File) -> Option<u64> {
        let layout = &self.layout;
        let files = layout
            .to_files
            .iter()
            .try_fold(self.word(0)?, |base, &offset| self.pointer(base, offset))?;
        let file = self.pointer(files, 8 * folder.as_raw_fd() as u64)?;
        let pid = self.pointer(self.pointer(file, layout.inode_of_file)?, layout.pid_from_inode)?;
        let task = self.pointer(pid, layout.tasks_of_pid)?.wrapping_sub(layout.link_in_task);
        self.pointer(task, layout.filter_of_task)
            .filter(|_| self.pointer(task, layout.pid_of_task) == Some(pid))
    }

    /// The first of these calls that the thread's filters may refuse, or `Some(None)` if they allow all. `None` if that
    /// can't be told.
    pub fn first_in_doubt<'a>(
        &self,
        tid: u32,
        calls: &[(libc::c_long, &'a str)],
    ) -> Option<Option<&'a str>> {
        let folder = File::open(format!("/proc/{tid}")).ok()?;
        let (filter, mut in_doubt) = (self.filter_of(&folder)?, None);
        for &(number, name) in calls.iter().rev() {
            let bits = self.word(filter + self.layout.bits_in_filter + number as u64 / 64 * 8)?;
            in_doubt = (bits >> (number % 64) & 1 == 0).then_some(name).or(in_doubt);
        }
        // Nothing on the way has been freed meanwhile if it leads to the same filter again.
        (self.filter_of(&folder)? == filter).then_some(in_doubt)
    }
}

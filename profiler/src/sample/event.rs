//! The kernel's records, as events that own their data.

use std::ops::Range;

use perf_event::data::{self, Record};

use crate::profile::FileOffset;

/// The sixteen general registers and the instruction pointer.
pub const REGISTERS: usize = 17;
/// Those registers, by perf's numbers: ax, bx, cx, dx, si, di, bp, sp, ip, and r8 to r15.
pub(super) const REGISTER_MASK: u64 = 0xff_01ff;
/// Where each of DWARF's registers is among them.
const DWARF_ORDER: [usize; REGISTERS] = [0, 3, 2, 1, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 8];

pub struct Event {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub what: PerfEvent,
}

pub enum PerfEvent {
    Sampled(Box<Sample>),
    /// Code was mapped.
    Mapped(Mmap),
    Named {
        name: String,
        by_exec: bool,
    },
    /// A new thread, which is a new process too if `pid` is not `parent_pid`.
    Born {
        parent_pid: u32,
        parent_tid: u32,
        /// The arena of the parent's program. An agent tells of a birth late, when the parent may run another.
        arena: Option<u32>,
    },
    Exited,
    /// More of a launched thread's time. perf tells of that on each CPU, once the thread has exited.
    ThreadTime {
        cpu_ns: u64,
    },
    Wait(WaitEvent),
}

/// News of a thread's time off the CPU. Each pair is of time blocked, and of time waiting for a CPU.
pub enum WaitEvent {
    /// From eBPF: these amounts ended at these times. They are a long wait's own, or stand for many short ones.
    Ended {
        ends: [u64; 2],
        amounts: [u64; 2],
        stack: Option<Box<Sample>>,
    },
    /// From eBPF: the wait in which the thread was found or born ended at this time.
    FirstRun {
        since: u64,
    },
    /// From eBPF, for a profile: the thread's present wait if it has one, and its unreported short ones.
    Surveyed {
        since: Option<u64>,
        woken: Option<u64>,
        sums: [u64; 2],
        stack: Option<Box<Sample>>,
    },
    /// From perf, which tells of every switch and has no stacks.
    Left {
        preempted: bool,
    },
    CameBack,
    /// From /proc: the thread has had this stack from this time until now.
    Peeked {
        since: u64,
        stack: Box<Sample>,
    },
}

pub struct Mmap {
    pub addresses: Range<u64>,
    pub offset: FileOffset,
    /// The path, as the process sees it.
    pub name: Vec<u8>,
    pub device: u64,
    pub inode: u64,
    pub is_shared: bool,
}

/// A thread's state in user space.
#[derive(Default)]
pub struct Sample {
    pub in_kernel: bool,
    /// It stands for so many periods before its own too, which the thread has spent in one system call.
    pub earlier_periods: u64,
    /// It stands for this much more time than its periods.
    pub correction_ns: i64,
    /// Of its registers, only the stack pointer and the instruction pointer are known.
    pub is_peeked: bool,
    /// By DWARF's numbers. A thread that is exiting has none.
    pub registers: Option<[u64; REGISTERS]>,
    /// The memory from the stack pointer up.
    pub stack: Vec<u8>,
    /// The instruction pointer, and the return addresses that the kernel found by frame pointers.
    pub chain: Vec<u64>,
    /// The same inside the kernel, if that was asked for.
    pub kernel_chain: Vec<u64>,
}

impl Sample {
    /// Of a sleeping thread, as /proc shows it.
    pub fn peeked(stack_pointer: u64, instruction_pointer: u64, stack: Vec<u8>) -> Sample {
        let mut registers = [0; REGISTERS];
        (registers[7], registers[16]) = (stack_pointer, instruction_pointer);
        Sample { is_peeked: true, registers: Some(registers), stack, ..Sample::default() }
    }

    fn new(sample: &data::Sample, misc: u16) -> Sample {
        const CPU_MODE: u16 = 7;
        const USER: u16 = 2;
        /// Entries from here up mark a change of context.
        const CONTEXT_MARKS: u64 = -4095_i64 as u64;
        let registers = sample.regs_user().filter(|user| user.regs.len() == REGISTERS);
        const IN_KERNEL: u64 = -128_i64 as u64;
        const IN_USER: u64 = -512_i64 as u64;
        let chain = |context: u64| {
            let entries = sample.callchain().unwrap_or_default().iter().copied();
            let entries = entries.skip_while(|&entry| entry != context).skip(1);
            entries.take_while(|&entry| entry < CONTEXT_MARKS).collect()
        };
        Sample {
            in_kernel: misc & CPU_MODE != USER,
            earlier_periods: 0,
            correction_ns: 0,
            is_peeked: false,
            registers: registers.map(|user| DWARF_ORDER.map(|index| user.regs[index])),
            stack: sample.stack_user().unwrap_or_default().to_vec(),
            chain: chain(IN_USER),
            kernel_chain: chain(IN_KERNEL),
        }
    }
}

impl Event {
    /// The parser refuses a sample that has no registers, as that of an exiting thread has.
    pub(super) fn exiting(raw: &perf_event::Record) -> Option<Event> {
        const SAMPLE: u32 = 9;
        let sample = Sample { in_kernel: true, ..Sample::default() };
        Event::with_ids_first(raw, PerfEvent::Sampled(sample.into())).filter(|_| raw.ty() == SAMPLE)
    }

    /// The parser refuses these records too, which have nothing but their ids and their time.
    pub(super) fn switch(raw: &perf_event::Record) -> Option<Event> {
        const SWITCH: u32 = 14;
        const OUT: u16 = 1 << 13;
        const PREEMPTED: u16 = 1 << 14;
        let what = match (raw.ty(), raw.misc()) {
            (SWITCH, misc) if misc & OUT != 0 => {
                WaitEvent::Left { preempted: misc & PREEMPTED != 0 }
            }
            (SWITCH, _) => WaitEvent::CameBack,
            _ => return None,
        };
        Event::with_ids_first(raw, PerfEvent::Wait(what))
    }

    fn with_ids_first(raw: &perf_event::Record, what: PerfEvent) -> Option<Event> {
        let [ids, time]: [u64; 2] = bytemuck::pod_read_unaligned(raw.to_contiguous().get(..16)?);
        Some(Event { time, pid: ids as u32, tid: (ids >> 32) as u32, what })
    }

    pub(super) fn new(raw: &perf_event::Record, parsed: Record) -> Option<Event> {
        const COMM_EXEC: u16 = 1 << 13;
        let (pid, tid, what) = match parsed {
            Record::Sample(sample) => {
                let what = PerfEvent::Sampled(Box::new(Sample::new(&sample, raw.misc())));
                return Some(Event {
                    time: sample.time()?,
                    pid: sample.pid()?,
                    tid: sample.tid()?,
                    what,
                });
            }
            Record::Mmap2(map) => {
                let what = PerfEvent::Mapped(Mmap {
                    addresses: map.addr..map.addr.saturating_add(map.len),
                    offset: FileOffset(map.pgoff),
                    device: libc::makedev(map.maj().unwrap_or(0), map.min().unwrap_or(0)),
                    inode: map.ino().unwrap_or(0),
                    is_shared: map.flags & nix::libc::MAP_SHARED as u32 != 0,
                    name: map.filename.into_owned(),
                });
                (map.pid, map.tid, what)
            }
            Record::Comm(comm) => {
                let name = String::from_utf8_lossy(&comm.comm).into_owned();
                (
                    comm.pid,
                    comm.tid,
                    PerfEvent::Named { name, by_exec: raw.misc() & COMM_EXEC != 0 },
                )
            }
            Record::Fork(fork) => (
                fork.pid,
                fork.tid,
                PerfEvent::Born { parent_pid: fork.ppid, parent_tid: fork.ptid, arena: None },
            ),
            Record::Exit(exit) => (exit.pid, exit.tid, PerfEvent::Exited),
            Record::Read(read) => {
                (read.pid, read.tid, PerfEvent::ThreadTime { cpu_ns: read.values.value() })
            }
            _ => return None,
        };
        // Every other record ends with its time, which the parser drops.
        let time = u64::from_ne_bytes(*raw.to_contiguous().last_chunk()?);
        Some(Event { time, pid, tid, what })
    }
}

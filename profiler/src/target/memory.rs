//! Reading and writing another process's memory, code included, without stopping it.

use std::fs::{File, OpenOptions};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Duration;
use std::{fmt, io};

use anyhow::anyhow;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};

use super::{process, trace};

/// Far longer than a CPU can hold a stale instruction.
const SETTLE: Duration = Duration::from_micros(50);

/// An address, and the bytes for it.
pub type Write<'a> = (u64, &'a [u8]);

/// Writes bytes at an address.
pub type Pen<'a> = dyn FnMut(u64, &[u8]) -> io::Result<()> + 'a;
/// Makes some writes, in order.
pub type Script<'a> = dyn Fn(&mut Pen) -> io::Result<()> + Sync + 'a;

/// The kernel lets nobody write to the code of another process, unless that is stopped.
#[derive(Debug)]
pub struct CodeIsReadOnly;

impl fmt::Display for CodeIsReadOnly {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(
            "the kernel forbids writing to a running process's code (proc_mem.force_override=never)",
        )
    }
}

impl std::error::Error for CodeIsReadOnly {}

/// The memory of one program. Nothing is written once its process has executed another.
pub struct Memory {
    tid: u32,
    file: File,
}

/// As much of these bytes of a thread's memory as is mapped.
pub fn copy(tid: u32, address: u64, length: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length];
    let theirs = RemoteIoVec { base: address as usize, len: length };
    let ours = &mut [io::IoSliceMut::new(&mut bytes)];
    let length = process_vm_readv(trace::thread(tid), ours, &[theirs]).ok()?;
    bytes.truncate(length);
    Some(bytes)
}

fn is_refusal(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EIO)
}

impl Memory {
    /// `tid` is a thread of the process that is alive.
    pub fn open(tid: u32) -> anyhow::Result<Memory> {
        Memory::of_thread(tid).map_err(|error| {
            let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
            match scope.as_deref().map(str::trim) {
                Ok(scope @ ("1" | "2" | "3"))
                    if error.kind() == io::ErrorKind::PermissionDenied =>
                {
                    anyhow!(
                        "its memory may not be opened while kernel.yama.ptrace_scope is {scope}, and not 0"
                    )
                }
                _ => anyhow!("cannot open its memory: {error}"),
            }
        })
    }

    fn of_thread(tid: u32) -> io::Result<Memory> {
        let file = OpenOptions::new().read(true).write(true).open(format!("/proc/{tid}/mem"))?;
        Ok(Memory { tid, file })
    }

    pub fn read<T: bytemuck::Pod>(&self, address: u64) -> io::Result<T> {
        let mut value = T::zeroed();
        self.read_into(address, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
    }

    pub fn read_into(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(bytes, address)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> anyhow::Result<()> {
        self.write_steps(&[vec![(address, bytes)]])
    }

    /// Writes at each address in turn, even where the process itself may not. Every CPU sees one step
    /// before the next begins.
    pub fn write_steps(&self, steps: &[Vec<Write>]) -> anyhow::Result<()> {
        self.write_by(&|pen| {
            for (index, step) in steps.iter().filter(|step| !step.is_empty()).enumerate() {
                if index > 0 {
                    std::thread::sleep(SETTLE);
                }
                step.iter().try_for_each(|&(address, bytes)| pen(address, bytes))?;
            }
            Ok(())
        })
    }

    /// The same for writes that are made as they are worked out. The script may have to begin again.
    pub fn write_by(&self, script: &Script) -> anyhow::Result<()> {
        let mut last = 0;
        let written = script(&mut |address, bytes| {
            last = address;
            self.file.write_all_at(bytes, address)
        });
        match written {
            // From Linux 7.1, only a tracer may write to read-only pages.
            Err(error) if is_refusal(&error) => self.write_as_tracer(script, last),
            result => Ok(result?),
        }
    }

    /// Which of these pages may differ from their file, since they have been written to.
    pub fn changed_pages(&self, addresses: &Range<u64>) -> Vec<bool> {
        const PAGE: u64 = 4096;
        const IS_OF_FILE: u64 = 1 << 61;
        const IS_SWAPPED: u64 = 1 << 62;
        const IS_PRESENT: u64 = 1 << 63;
        let mut entries = vec![0_u64; ((addresses.end - addresses.start) / PAGE) as usize];
        let read = File::open(format!("/proc/{}/pagemap", self.tid)).and_then(|map| {
            map.read_exact_at(bytemuck::cast_slice_mut(&mut entries), addresses.start / PAGE * 8)
        });
        let is_own = |entry: u64| entry & (IS_PRESENT | IS_SWAPPED) != 0 && entry & IS_OF_FILE == 0;
        entries.into_iter().map(|entry| read.is_err() || is_own(entry)).collect()
    }

    fn write_as_tracer(&self, script: &Script, refused: u64) -> anyhow::Result<()> {
        let mut failure = io::Error::from(io::ErrorKind::NotFound);
        for tid in self.threads_to_trace() {
            let Ok(traced) = Memory::of_thread(tid) else { continue };
            // Our first descriptor reads nothing after an exec, so this shows that the addresses still hold.
            self.read::<u8>(refused)?;
            let write = || script(&mut |address, bytes| traced.file.write_all_at(bytes, address));
            match trace::briefly(tid, write) {
                Ok(()) => return Ok(()),
                // A thread that has begun to end has no memory.
                Err(error) if is_refusal(&error) && process::executable_path(tid).is_ok() => {
                    return Err(CodeIsReadOnly.into());
                }
                Err(error) => failure = error,
            }
        }
        Err(anyhow!(
            "it can't be traced, without which this kernel lets no code be written: {failure}"
        ))
    }

    /// A signal that a process ignores still wakes it, if the thread that the signal is addressed to
    /// is traced. That is nearly always the main thread, so some others come first.
    fn threads_to_trace(&self) -> impl Iterator<Item = u32> {
        let mut threads = process::threads(self.tid);
        let main = threads.next();
        threads.take(8).chain(main)
    }
}

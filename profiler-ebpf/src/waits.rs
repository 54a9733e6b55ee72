//! The time that the wanted threads spend off the CPU.
//!
//! A stack can be read only as its thread leaves the CPU, and the length of the wait is known only when it
//! comes back. So each thread's latest stack is kept here, and sent to the recorder if the wait was long or
//! its turn has come.

use core::ffi::c_void;
use core::mem::offset_of;
use core::ptr::{read_volatile, write_volatile};

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{
    BPF_F_NO_PREALLOC, BPF_F_USER_STACK, BPF_NOEXIST, BPF_RB_AVAIL_DATA, BPF_RB_NO_WAKEUP,
};
use aya_ebpf::helpers::bpf_get_current_task;
use aya_ebpf::helpers::generated::{
    bpf_get_stack, bpf_probe_read_kernel, bpf_probe_read_user, bpf_ringbuf_output,
};
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{Array, HashMap, PerCpuArray, RingBuf};
use aya_ebpf::programs::RawTracePointContext;

use crate::abi::{self, WAIT_PAGES, Wait, WaitStack, Waiter};
use crate::arcs::{add_to, now};
use crate::filter::is_wanted;
use crate::nested::{descendant_ids, learn_home_level};

const PAGE: u64 = 4096;
const FIRST_PERIOD_NS: u64 = 32_000;

/// Both by the address of the task.
#[map]
static WAITERS: HashMap<u64, Waiter> = HashMap::with_max_entries(1, 0);
#[map]
static WAIT_STACKS: HashMap<u64, WaitStack> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
static BLANK_STACK: Array<WaitStack> = Array::with_max_entries(1, 0);
#[map]
static WAIT_CELLS: Array<u64> = Array::with_max_entries(4, 0);
#[map]
static WAITS: RingBuf = RingBuf::with_byte_size(4096, 0);
/// When each CPU last switched.
#[map]
static SWITCHED: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

/// Finds the registers of user space at the top of the kernel's stack, which needs no type information.
/// The context is on that stack.
#[inline(always)]
fn save_registers(context: *mut c_void, saved: &mut WaitStack) -> bool {
    const KERNEL_STACK: u64 = 4 * PAGE;
    const USER_CODE: u16 = 0x33;
    const USER_DATA: u16 = 0x2b;
    // SAFETY: both are of a map's value. The verifier lets a pointer be a number once it has been there.
    let within = unsafe {
        write_volatile(&mut saved.chain_bytes, context as u64);
        read_volatile(&saved.chain_bytes)
    };
    let top = (within | (KERNEL_STACK - 1)) + 1;
    let (to, size) = (&mut saved.registers, size_of::<[u64; 21]>());
    // A kernel that is built for FRED leaves 16 bytes free.
    [0, 16].into_iter().any(|padding| {
        let from = (top - padding - size as u64) as *const c_void;
        // SAFETY: the helper checks the address, and fills that many bytes.
        unsafe { bpf_probe_read_kernel(to.as_mut_ptr().cast(), size as u32, from) };
        to[17] as u16 == USER_CODE && to[20] as u16 == USER_DATA
    })
}

#[inline(always)]
fn save_stack(context: *mut c_void, saved: &mut WaitStack) {
    let has_registers = save_registers(context, saved);
    // SAFETY: both are of a map's value. Plain stores would become a loop over their bytes.
    unsafe {
        write_volatile(&mut saved.chain_bytes, 0);
        write_volatile(&mut saved.stack_bytes, 0);
    }
    if !has_registers {
        return;
    }
    let (frame, top) = (saved.registers[4], saved.registers[19]);
    let mut length = PAGE - top % PAGE;
    for _ in 0..WAIT_PAGES {
        // SAFETY: it is of a map's value. Read from there, its bounds are checked in a way that every verifier follows.
        let done = unsafe { read_volatile(&saved.stack_bytes) };
        if done > (WAIT_PAGES as u64 - 1) * PAGE || top + done == saved.unreadable {
            return;
        }
        // SAFETY: the helper checks the address, and there is room for a page more.
        let error = unsafe {
            let to = saved.stack.as_mut_ptr().add(done as usize);
            bpf_probe_read_user(to.cast(), length as u32, (top + done) as *const c_void)
        };
        if error != 0 {
            saved.unreadable = if done == 0 { 0 } else { top + done };
            return;
        }
        (saved.stack_bytes, length) = (done + length, PAGE);
    }
    // Following a register that is no frame pointer would cost a fault.
    if frame.wrapping_sub(top) < 8 << 20 {
        let (to, size) = (saved.chain.as_mut_ptr().cast(), size_of_val(&saved.chain) as u32);
        // SAFETY: the helper fills that many bytes at most.
        let bytes = unsafe { bpf_get_stack(context, to, size, BPF_F_USER_STACK.into()) };
        saved.chain_bytes = bytes.max(0) as u64;
    }
}

#[inline(always)]
fn send(wait: &Wait) {
    if wait.pid != 0 && WAITS.output::<Wait>(wait, BPF_RB_NO_WAKEUP.into()).is_ok() {
        return;
    }
    let cell = if wait.pid == 0 { abi::NAMELESS_WAITS } else { abi::LOST_WAITS };
    let amount = wait.amounts[0] + wait.amounts[1];
    // LLVM turns the addition of a constant zero into an atomic `or`, which Linux before 5.12 refuses.
    if amount != 0 {
        add_to(WAIT_CELLS.get_ptr_mut(cell), amount);
    }
}

/// Leaves the last part of the ring to the waits that come without a stack.
#[inline(always)]
fn send_with_stack(task: u64, wait: &Wait) -> Option<()> {
    const FULL: u64 = 12 << 20;
    // SAFETY: a map's value lives until the program returns.
    let saved = unsafe { &mut *WAIT_STACKS.get_ptr_mut(task)? };
    if wait.pid == 0 || WAITS.query(BPF_RB_AVAIL_DATA.into()) > FULL {
        return None;
    }
    saved.wait = *wait;
    // SAFETY: it is of that value. An old verifier forgets the bound unless the number is read just before.
    let bytes = unsafe { read_volatile(&saved.stack_bytes) };
    if bytes > size_of_val(&saved.stack) as u64 {
        return None;
    }
    let (ring, size) = (&raw const WAITS, offset_of!(WaitStack, stack) as u64 + bytes);
    // SAFETY: the value has that many bytes.
    let error = unsafe {
        bpf_ringbuf_output(
            ring as *mut c_void,
            (&raw mut *saved).cast(),
            size,
            BPF_RB_NO_WAKEUP.into(),
        )
    };
    (error == 0).then_some(())
}

/// Tells the recorder when the present thread got the CPU, if that is its first news of it.
#[inline(always)]
fn introduce(task: u64, time: u64, switched: u64) {
    if WAITERS.get_ptr(task).is_none() {
        let (pid, tid) = descendant_ids();
        send(&Wait { time, pid, tid, first_run: switched | 1, ..Wait::default() });
        let waiter = Waiter { period: FIRST_PERIOD_NS, pid, tid, ..Waiter::default() };
        if WAITERS.insert(task, waiter, 0).is_err() {
            add_to(WAIT_CELLS.get_ptr_mut(abi::LOST_WAITS), 1);
        }
    }
}

/// `woken` is what the kernel says of the thread's state, as [`Waiter::woken`] has it.
#[inline(always)]
fn leave(context: *mut c_void, task: u64, [time, switched, woken]: [u64; 3]) -> Option<()> {
    let waiter = match WAITERS.get_ptr_mut(task) {
        Some(waiter) => waiter,
        None if is_wanted() => {
            introduce(task, time, switched);
            WAITERS.get_ptr_mut(task)?
        }
        None => return None,
    };
    // SAFETY: a map's value lives until the program returns.
    let waiter = unsafe { &mut *waiter };
    end_unseen_wait(task, waiter, time);
    // An exec can give a thread another id.
    (waiter.pid, waiter.tid) = descendant_ids();
    (waiter.since, waiter.woken) = (time, woken);
    let saved = WAIT_STACKS.get_ptr_mut(task).or_else(|| {
        let _ = WAIT_STACKS.insert(task, BLANK_STACK.get(0)?, BPF_NOEXIST.into());
        WAIT_STACKS.get_ptr_mut(task)
    });
    // SAFETY: as above.
    save_stack(context, unsafe { &mut *saved? });
    Some(())
}

/// Some kernels keep a switch from eBPF, so a running thread may still have a wait. That had ended when the
/// thread was woken or sampled, or else by now.
#[inline(always)]
fn end_unseen_wait(task: u64, waiter: &mut Waiter, time: u64) {
    let is_known = (waiter.since + 1..time).contains(&waiter.woken);
    come_back(task, waiter, if is_known { waiter.woken } else { time }, time);
}

/// For a sample of the present thread.
#[inline(always)]
pub fn on_seen_running(task: u64) {
    // SAFETY: a map's value lives until the program returns.
    if let Some(waiter) = WAITERS.get_ptr_mut(task).map(|it| unsafe { &mut *it })
        && waiter.since != 0
        && (waiter.woken <= waiter.since || waiter.woken == u64::MAX)
    {
        waiter.woken = now();
    }
}

/// How much a wait of this length is to stand for. A short one goes into the sum, and stands for a period
/// whenever that has one.
#[inline(always)]
fn share(length: u64, sum: &mut u64, period: u64) -> u64 {
    if length >= period {
        return length;
    }
    let amount = if *sum + length >= period { period } else { 0 };
    *sum = *sum + length - amount;
    amount
}

/// Ends the thread's wait at `time`, if it has one.
#[inline(always)]
fn come_back(task: u64, waiter: &mut Waiter, time: u64, now: u64) -> Option<()> {
    let since = Some(core::mem::take(&mut waiter.since)).filter(|&since| since != 0)?;
    // A thread that nobody has woken could run all along.
    let woken = waiter.woken.max(since).min(time);
    let period = waiter.period.min(*WAIT_CELLS.get(abi::WAIT_PERIOD)?);
    let amounts = [
        share(woken.saturating_sub(since), &mut waiter.sums[0], period),
        share(time - woken, &mut waiter.sums[1], period),
    ];
    let (pid, tid) = (waiter.pid, waiter.tid);
    let wait = Wait { time: now, ends: [woken, time], amounts, pid, tid, first_run: 0 };
    if wait.amounts[0] | wait.amounts[1] != 0 {
        waiter.period = 2 * period;
        if send_with_stack(task, &wait).is_none() {
            if pid != 0 {
                add_to(WAIT_CELLS.get_ptr_mut(abi::BARE_WAITS), wait.amounts[0] + wait.amounts[1]);
            }
            send(&wait);
        }
    }
    Some(())
}

#[inline(always)]
fn switch(context: &RawTracePointContext, is_blocked: bool) -> Option<()> {
    let (time, next) = (now(), context.arg(2));
    learn_home_level();
    // SAFETY: a map's value lives until the program returns.
    unsafe {
        let switched = SWITCHED.get_ptr_mut(0)?.replace(time);
        leave(
            context.as_ptr(),
            context.arg(1),
            [time, switched, if is_blocked { u64::MAX } else { 0 }],
        );
        come_back(next, &mut *WAITERS.get_ptr_mut(next)?, time, time)
    }
}

#[raw_tracepoint]
fn waits_sched_switch(context: RawTracePointContext) {
    let (is_preempted, state) = (context.arg::<u64>(0) as u8 != 0, context.arg::<u64>(3) as u32);
    switch(&context, !is_preempted && state != 0);
}

/// Before Linux 5.18 the tracepoint lacks the state, and only a wake-up shows that the thread was blocked.
#[raw_tracepoint]
fn stateless_sched_switch(context: RawTracePointContext) {
    switch(&context, false);
}

#[raw_tracepoint]
fn waits_sched_waking(context: RawTracePointContext) {
    if let Some(waiter) = WAITERS.get_ptr_mut(context.arg::<u64>(0)) {
        // SAFETY: a map's value lives until the program returns.
        unsafe { (*waiter).woken = now() };
    }
}

#[raw_tracepoint]
fn waits_sched_process_exit(_: RawTracePointContext) {
    // SAFETY: it takes no arguments.
    let (task, time) = (unsafe { bpf_get_current_task() }, now());
    if let (true, Some(&switched)) = (is_wanted(), SWITCHED.get(0)) {
        introduce(task, time, switched);
    }
    if let Some(waiter) = WAITERS.get_ptr_mut(task) {
        // SAFETY: a map's value lives until the program returns.
        let waiter = unsafe { &mut *waiter };
        end_unseen_wait(task, waiter, time);
        let (amounts, pid, tid) = (core::mem::take(&mut waiter.sums), waiter.pid, waiter.tid);
        send(&Wait { time, ends: [time; 2], amounts, pid, tid, first_run: 0 });
    }
}

#[raw_tracepoint]
fn waits_sched_process_free(context: RawTracePointContext) {
    let task = context.arg::<u64>(0);
    let _ = (WAITERS.remove(task), WAIT_STACKS.remove(task));
}

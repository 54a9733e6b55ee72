//! Sampling by a CPU-time timer for each thread, for where perf is refused.
//!
//! A timer runs on the thread's *tick* clock, to which the kernel adds a whole tick whenever one meets the thread.
//! Its first period has a random length. So each period stands for as much time as any other, however short the
//! thread is and whatever the tick rate. Such a timer fires only on the way back to user code.
//!
//! The signal is 33 and not 32, since glibc's helper thread for timers waits for 32, and cancellation unwinds
//! through its handler.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};

use crate::abi::{PRCTL, SIGALTSTACK};
use crate::outbox::{self, Cell};
use crate::process::PROCESS;
use crate::sample_abi::{Head, Kind, News, Obstacle, STACK_BYTES, SampleHead};
use crate::signal_frame::{Frame, Registers, SAMPLED, SAMPLED_IN_USER, TIMER_SIGNAL};
use crate::threads::{self, Thread};
use crate::{identity, stack_copy, status, sys};

/// What a thread must be allowed to call, in order to be sampled and to end cleanly.
pub const SYSTEM_CALLS: [usize; 7] = [
    sys::RT_SIGRETURN,
    sys::CLOCK_GETTIME,
    sys::GETPID,
    sys::GETTID,
    sys::TIMER_SETTIME,
    sys::TIMER_DELETE,
    SIGALTSTACK as usize,
];
/// After so many samples that nobody reads, the recorder is taken to be dead.
const MOST_UNHEARD: u64 = 10_000;

/// No timer is to be made any more, in this process or in its children.
static IS_STOPPED: AtomicBool = AtomicBool::new(false);
/// The program may know of the timers' stacks, and its handlers are to run on those.
pub static IS_EXPOSED: AtomicBool = AtomicBool::new(false);
/// Unlike [`PROCESS`], a forked child inherits this.
static LAST_PID: AtomicU32 = AtomicU32::new(0);

/// A thread's CPU clocks.
#[derive(Clone, Copy)]
enum Clock {
    Ticks = 0,
    UserTicks = 1,
    Exact = 2,
}

impl Clock {
    /// 0 stands for the calling thread.
    fn id(self, tid: u32) -> usize {
        const OF_THREAD: u32 = 4;
        (!tid << 3 | OF_THREAD | self as u32) as i32 as usize
    }
}

pub fn is_on() -> bool {
    outbox::head().is_some()
}

/// False in a child that shares its parent's memory, as after `vfork`, and so its parent's variables.
pub fn is_own_memory() -> bool {
    let (owner, pid) = (PROCESS.owner.load(Relaxed), sys::getpid());
    owner == pid || owner == 0 || pid == 0
}

/// Whether the timers that the variables tell of are the calling process's.
fn has_timers() -> bool {
    let owner = PROCESS.owner.load(Relaxed);
    is_on() && owner != 0 && owner == sys::getpid()
}

fn news(what: u32, tid: u32, is_caller: bool) -> News {
    const PR_GET_NAME: usize = 16;
    let mut news = News {
        time: sys::nanoseconds(sys::CLOCK_MONOTONIC),
        cpu_ns: sys::nanoseconds(Clock::Exact.id(tid)),
        ticks_ns: sys::nanoseconds(Clock::Ticks.id(tid)),
        pid: identity::visible(PROCESS.owner.load(Relaxed)),
        what,
        tid,
        ..News::default()
    };
    if is_caller {
        // SAFETY: the kernel writes sixteen bytes.
        unsafe { sys::call(PRCTL as usize, [PR_GET_NAME, news.name.as_mut_ptr() as usize]) };
    }
    news
}

/// Returns the id of a timer for the calling thread, which has yet to be set.
fn create_timer(tid: u32) -> Option<usize> {
    const SIGEV_THREAD_ID: u32 = 4;
    let (mut event, mut timer) = ([0_u32; 16], 0_u32);
    (event[2], event[3], event[4]) = (TIMER_SIGNAL as u32, SIGEV_THREAD_ID, tid);
    let arguments = [Clock::Ticks.id(0), &raw const event as usize, &raw mut timer as usize];
    // SAFETY: these are a `sigevent` and a timer's id.
    unsafe { sys::persist(sys::TIMER_CREATE, arguments) }?;
    Some(timer as usize)
}

fn delete_timer(timer: usize) {
    // SAFETY: the timer is ours.
    unsafe { sys::call(sys::TIMER_DELETE, [timer]) };
}

fn set_timer(timer: usize, first_ns: u64, period_ns: u64) -> Option<()> {
    const SECOND: u64 = 1_000_000_000;
    let setting = [period_ns / SECOND, period_ns % SECOND, first_ns / SECOND, first_ns % SECOND];
    // SAFETY: that is an `itimerspec`.
    unsafe { sys::persist(sys::TIMER_SETTIME, [timer, 0, &raw const setting as usize]) }.map(drop)
}

fn start_timer(timer: usize) -> Option<()> {
    const SCATTER: u64 = 0x9E37_79B9_7F4A_7C15;
    let period_ns = outbox::head()?.period_ns.load(Relaxed);
    let chance = sys::nanoseconds(sys::CLOCK_MONOTONIC).wrapping_mul(SCATTER) >> 32;
    set_timer(timer, 1 + (chance.wrapping_mul(period_ns) >> 32), period_ns)
}

fn arm(head: &Head, thread: &Thread, tid: u32) -> Option<()> {
    head.timers_left.fetch_update(Relaxed, Relaxed, |left| (left > 0).then(|| left - 1)).ok()?;
    let mut timer = create_timer(tid)?;
    // A program may delete or set a timer that it has never made, whose id is then 0.
    if timer == 0 {
        delete_timer(timer);
        timer = create_timer(tid)?;
    }
    thread.user_ns.store(sys::nanoseconds(Clock::UserTicks.id(0)) as usize, Relaxed);
    thread.timer.store(timer + 1, SeqCst);
    if IS_STOPPED.load(SeqCst) {
        disarm(thread);
        return Some(());
    }
    start_timer(timer)
}

fn disarm(thread: &Thread) {
    if let (timer @ 1.., Some(head)) = (thread.timer.swap(0, SeqCst), outbox::head()) {
        delete_timer(timer - 1);
        head.timers_left.fetch_add(1, Relaxed);
    }
}

/// Tells of the calling thread, which is new, and starts its timer.
#[inline(never)]
fn begin(thread: Option<&Thread>, first_news: News) {
    let (Some(head), tid) = (outbox::head(), first_news.tid) else { return };
    outbox::send(first_news);
    if thread.and_then(|thread| arm(head, thread, tid)).is_none() {
        outbox::report(Obstacle::NoRoom);
    }
}

fn adopt(tid: u32, stack_top: usize, stack_reach: usize) -> Option<&'static Thread> {
    let thread = Thread::adopt(tid)?;
    thread.stack_top.store(stack_top, Relaxed);
    thread.stack_reach.store(stack_reach, Relaxed);
    Some(thread)
}

/// Notes whose memory this is. Returns whose it was before a fork.
pub fn claim_process(pid: u32) -> u32 {
    PROCESS.owner.store(pid, Relaxed);
    LAST_PID.swap(pid, Relaxed)
}

/// For a new program, once the outbox is open and the signal has its handler.
pub fn start() {
    const START_OF_STACK: usize = 28;
    /// The kernel maps nothing this close below the first stack.
    const GAP_BYTES: usize = 64 << 20;
    let (pid, [stack_top]) = (sys::getpid(), status::read_stat([START_OF_STACK]).unwrap_or([0]));
    claim_process(pid);
    threads::open();
    begin(adopt(pid, stack_top, GAP_BYTES), news(News::STARTED, pid, true));
}

/// For the first instructions of a new thread or process. `take_signal` gives the timers' signal its handler.
#[inline(never)]
pub fn on_birth(take_signal: impl FnOnce() -> Option<()>) {
    /// More than the agent's frames take, between the thread's first stack pointer and here.
    const OWN_FRAMES: usize = 1024;
    let (pid, tid, owner) = (sys::getpid(), sys::gettid(), PROCESS.owner.load(Relaxed));
    let is_fork = owner == 0 && pid == tid;
    let parent = if is_fork { claim_process(pid) } else { pid };
    if !is_on() {
        return;
    }
    let inherited = is_fork.then(|| Thread::adopt_after_fork(tid)).flatten();
    if IS_STOPPED.load(SeqCst) {
        return;
    }
    if !is_fork && owner != pid {
        // It shares its parent's memory, as after vfork, and gets no timer until it calls exec.
        if pid == tid {
            let born = news(News::BORN, tid, true);
            outbox::send(News { pid: identity::visible(pid), detail: owner, cpu_ns: 0, ..born });
        }
        return;
    }
    let inherited = inherited.filter(|_| take_signal().is_some());
    let stack_top = &raw const parent as usize + OWN_FRAMES;
    let thread = if is_fork { inherited } else { adopt(tid, stack_top, STACK_BYTES) };
    begin(thread, News { detail: parent, ..news(News::BORN, tid, true) });
}

/// For a thread that is about to end.
#[inline(never)]
pub fn on_thread_exit() {
    if has_timers() {
        let tid = sys::gettid();
        if let Some(thread) = threads::find(tid) {
            disarm(thread);
            thread.release();
        }
        outbox::send(news(News::ENDED, tid, true));
    }
}

/// Tells of every thread, since they are about to end, or may be. The first is what to say of the caller.
#[inline(never)]
pub fn before_leaving(of_caller: u32, of_others: u32) {
    if has_timers() {
        let caller = sys::gettid();
        for (tid, _) in threads::all().filter(|&(tid, _)| tid != caller) {
            outbox::send(news(of_others, tid, false));
        }
        outbox::send(news(of_caller, caller, true));
    }
}

/// Takes the place of glibc's `_exit`, up to its system call.
pub extern "C" fn on_process_exit() {
    before_leaving(News::ENDED, News::ENDED);
}

/// Deletes all the timers of the process, for good.
#[inline(never)]
pub fn stop(obstacle: Option<Obstacle>) {
    if has_timers() && !IS_STOPPED.swap(true, SeqCst) {
        if let Some(obstacle) = obstacle {
            outbox::report(obstacle);
        }
        threads::all().for_each(|(_, thread)| disarm(thread));
    }
}

/// Stops the timers of a process that will no longer go through our hooks for all its signals.
pub fn expose(obstacle: Option<Obstacle>) {
    stop(obstacle);
    IS_EXPOSED.store(true, SeqCst);
}

/// After [`stop`], gives the other threads time to return from a signal that they have had already.
pub fn wait_for_handlers() {
    const MOST_PAUSES: usize = 100;
    if !has_timers() || threads::all().nth(1).is_none() {
        return;
    }
    for _ in 0..MOST_PAUSES {
        let was_quiet = threads::all().all(|(_, thread)| thread.cell.load(SeqCst) == 0);
        sys::sleep_a_millisecond();
        if was_quiet {
            return;
        }
    }
}

/// For a thread whose alternate stack is no longer ours, or is about not to be.
pub fn give_up_thread() {
    if let Some(thread) = threads::find(sys::gettid()).filter(|_| has_timers()) {
        outbox::report(Obstacle::OwnStack);
        disarm(thread);
    }
}

/// Runs `work` while the calling thread's timer stands still.
#[inline(never)]
pub fn pause(work: impl FnOnce() -> isize) -> Option<isize> {
    let thread = threads::find(sys::gettid()).filter(|_| has_timers())?;
    let timer = thread.timer.load(SeqCst).checked_sub(1)?;
    set_timer(timer, 0, 0);
    let result = work();
    // Otherwise it has been deleted meanwhile, and its id may be another's.
    if thread.timer.load(SeqCst) == timer + 1 {
        start_timer(timer);
    }
    Some(result)
}

/// Whether the recorder still wants this process's samples. If not, they are stopped.
fn is_wanted(head: &Head, pid: u32) -> bool {
    if head.is_closed.load(Relaxed) != 0 {
        stop(None);
    } else if head.dismissed.iter().any(|dismissed| dismissed.load(Relaxed) == u64::from(pid)) {
        stop(Some(Obstacle::Traced));
    } else if head.unheard.load(Relaxed) > MOST_UNHEARD {
        stop(Some(Obstacle::Unheard));
    }
    !IS_STOPPED.load(Relaxed)
}

/// Takes the sample that a timer's signal is for, of a thread that has these registers.
///
/// Another signal may make the thread leave this at any instruction, and call it again for the same frame.
pub fn take(timer: &Frame, registers: &Registers, thread: &Thread) {
    let (Some(head), pid) = (outbox::head(), PROCESS.owner.load(Relaxed)) else { return };
    let Ok(overrun) = u32::try_from(timer.details.overrun.load(SeqCst)) else { return };
    if !is_wanted(head, pid) {
        return;
    }
    let user_ns = sys::nanoseconds(Clock::UserTicks.id(0)) as usize;
    let new_user_ns = user_ns.wrapping_sub(thread.user_ns.load(Relaxed));
    let is_in_kernel = new_user_ns == 0 || registers.follow_system_call(registers.rip);
    let news = news(if is_in_kernel { News::IN_KERNEL } else { News::IN_USER }, thread.tid(), true);
    let kernel_ns = (news.ticks_ns as usize).wrapping_sub(user_ns);
    let has_met_kernel = is_in_kernel || kernel_ns != thread.kernel_ns.load(Relaxed);
    // A long system call has many periods. User code has them only if it has kept the signal blocked, and
    // then it was somewhere else.
    let user_periods = (new_user_ns as u64).checked_div(head.period_ns.load(Relaxed)).unwrap_or(0);
    let periods = overrun.saturating_sub(user_periods.saturating_sub(1) as u32) + 1;

    let unfinished = thread.cell.load(Relaxed).checked_sub(1);
    let unfinished = unfinished.map(|index| Cell { kind: Kind::Sample, index });
    let cell = unfinished.or_else(|| Cell::claim(Kind::Sample));
    if let Some(cell) = cell {
        thread.cell.store(cell.index + 1, SeqCst);
        // SAFETY: the cell is ours, and has these two parts.
        let (sample, stack) = unsafe {
            let sample = cell.address() as *mut SampleHead;
            (&mut *sample, &mut *sample.add(1).cast::<[u8; STACK_BYTES]>())
        };
        sample.news = News { detail: periods, ..news };
        sample.registers = registers.by_dwarf_number();
        stack_copy::fill((sample, stack), registers, thread);
    } else {
        head.unheard.fetch_add(1, Relaxed);
    }
    timer.details.overrun.store(if has_met_kernel { SAMPLED } else { SAMPLED_IN_USER }, SeqCst);
    thread.kernel_ns.store(kernel_ns, Relaxed);
    thread.user_ns.store(user_ns, Relaxed);
    thread.cell.store(0, SeqCst);
    if let Some(cell) = cell {
        cell.send();
    }
}

//! The agent: the code that the inline engine runs inside a profiled process.
//!
//! It counts calls in memory shared with the recorder, and tells the recorder when the process
//! loads a library or executes a program. It may run in a signal handler, in a vfork child or
//! before libc is set up, so it uses no library, no allocator and no lock, and it cannot panic.
//! `link.ld` refuses a build that a static program could not load.
//!
//! Its modules import each other in one direction only, which docs/architecture.md gives.

#![no_std]
#![deny(clippy::undocumented_unsafe_blocks)]

mod abi;
mod arena;
mod births;
mod copies;
mod edits;
mod environment;
mod exec;
mod faults;
mod frames;
mod gs;
mod handlers;
mod identity;
mod live;
#[allow(dead_code, reason = "only the recorder tells some kinds of edit apart")]
mod live_abi;
mod live_files;
mod live_loader;
mod live_tables;
mod loader;
mod mappings;
mod outbox;
mod patch;
mod process;
mod recorder;
mod regions;
mod restart;
mod rows;
mod sample_abi;
mod sampling;
mod scratch;
mod seccomp;
mod side_stacks;
mod signal_frame;
mod signals;
mod stack_copy;
mod start;
mod status;
mod stubs;
mod sys;
mod system_calls;
mod table;
mod tcb;
mod threads;
mod timing;

use core::mem::offset_of;

use abi::{EntrySlot, Originals, Slot, TrampolineParams};

// The assembly has these offsets built in.
const _: () = assert!(offset_of!(Slot, callee) == 0 && offset_of!(Slot, caller) == 8);
const _: () = assert!(offset_of!(Slot, calls) == 16 && size_of::<Slot>() == 24);
const _: () = assert!(size_of::<abi::Table>() == 128);
const _: () = assert!(offset_of!(process::Process, directory) == 0);

core::arch::global_asm!(
    include_str!("count.s"),
    include_str!("hooks.s"),
    include_str!("system_calls.s"),
    include_str!("signals.s"),
    include_str!("trampoline.s"),
    include_str!("stubs.s"),
    include_str!("timing.s"),
    include_str!("copies.s"),
    include_str!("live.s"),
    include_str!("entry.s"),
    entry_rounds = const live_abi::ENTRY_ROUNDS,
    entry_round_ns = const live_abi::ENTRY_ROUND_NS,
    detour = sym rows::DETOUR,
    directory = const process::DIRECTORY,
    process = sym process::PROCESS,
    main_tcb = const offset_of!(abi::Table, main_tcb),
    main = const offset_of!(process::Process, main),
    paused = sym rows::PAUSED,
    tls_ready = sym tcb::IS_READY,
    count = sym start::count,
    side_stacks_are_open = sym side_stacks::ARE_OPEN,
    side_stacks = sym side_stacks::START,
    side_stacks_taken = sym side_stacks::TAKEN,
    side_stack_count = const side_stacks::COUNT,
    side_stack_log2 = const side_stacks::BYTES_LOG2,
    alternate_stacks = sym side_stacks::ALTERNATE,
    handling_threads = const side_stacks::HANDLING_THREADS,
    tid = const tcb::TID_AT,
    tid_shift = const rows::TID_SHIFT,
    owner = const offset_of!(abi::Table, owner),
    mask = const offset_of!(abi::Table, mask),
    slots = const size_of::<abi::Table>(),
    scatter = const table::SCATTER,
    mix = const table::MIX,
    relocated = sym start::relocated,
    preloaded = sym start::preloaded,
    injected = sym start::injected,
    loader_event = sym loader::report,
    switch = sym rows::switch,
    vfork_enter = sym rows::vfork_enter,
    vfork_leave = sym rows::vfork_leave,
    original_inner_mcount = const offset_of!(Originals, inner_mcount),
    original_monstartup = const offset_of!(Originals, monstartup),
    original_moncontrol = const offset_of!(Originals, moncontrol),
    original_mcleanup = const offset_of!(Originals, mcleanup),
    original_debug_state = const offset_of!(Originals, debug_state),
    original_lookups = const offset_of!(Originals, lookups),
    original_vforks = const offset_of!(Originals, vforks),
    originals_bytes = const size_of::<Originals>(),
    intercept = sym system_calls::intercept,
    watched = sym system_calls::WATCHED,
    watched_numbers = const system_calls::NUMBERS,
    execve = const abi::EXECVE,
    clone3 = const abi::CLONE3,
    thunks = const abi::THUNK_BLOCKS * abi::THUNKS_IN_BLOCK,
    thunk_bytes = const abi::THUNK_BYTES,
    way_back = const abi::THUNK_WAY_BACK,
    thunk_code = const abi::THUNK_CODE,
    way_of_birth = const system_calls::WAY_OF_BIRTH,
    deliver = sym signals::deliver,
    signal_details = const offset_of!(signal_frame::Frame, details),
    signal_context = const offset_of!(signal_frame::Frame, context_flags),
    on_process_exit = sym sampling::on_process_exit,
    exit_group = const abi::EXIT_GROUP,
    exit = const abi::EXIT,
    find_object = sym frames::find_object,
    iterate_phdr = sym frames::iterate_phdr,
    arrive = sym start::arrive,
    attached_loader_event = sym loader::stamp,
    slot = const offset_of!(TrampolineParams, slot),
    inner_mcount = const offset_of!(TrampolineParams, inner_mcount),
    lookups = const offset_of!(TrampolineParams, lookups),
    params_bytes = const size_of::<TrampolineParams>(),
    code_size = const offset_of!(TrampolineParams, code_size),
    size = const offset_of!(TrampolineParams, size),
    own_offset = const offset_of!(TrampolineParams, own_offset),
    secret_at = const offset_of!(TrampolineParams, secret_at),
    secret = const offset_of!(TrampolineParams, recording.secret),
    agent_id = const offset_of!(TrampolineParams, recording.agent),
    agent = const offset_of!(EntrySlot, agent),
    entry = const offset_of!(EntrySlot, entry),
    failure_name = const i64::from_le_bytes(abi::FAILURE_NAME),
    eidrm = const sys::EIDRM,
    error = const offset_of!(EntrySlot, error),
    failed = const offset_of!(EntrySlot, failed),
    room = const offset_of!(abi::Table, room),
    from_stub = const start::FROM_STUB,
    caller_below = const abi::CALLER_BELOW,
    on_zero = sym births::on_zero,
    vfork = const abi::VFORK,
    granule = const abi::GRANULE,
    first = const offset_of!(abi::Origins, first),
    pushed = const offset_of!(abi::Origins, pushed),
    distances = const offset_of!(abi::Origins, distances),
    open_calls = sym timing::OPEN_CALLS,
    escapes = sym timing::ESCAPES,
    escapers = const timing::ESCAPERS,
    page = const offset_of!(abi::Table, page),
    open_mask = sym timing::MASK,
    timer_below = const abi::TIMER_BELOW,
    return_below = const abi::RETURN_BELOW,
    timer_floor = const offset_of!(abi::Timer, floor),
    timer_slowest = const offset_of!(abi::Timer, slowest),
    timer_buckets = const offset_of!(abi::Timer, buckets),
    slowest = const abi::SLOWEST,
    bucket_bits = const abi::BUCKET_BITS,
    bucket_count = const abi::BUCKETS,
    caller_mask = const abi::CALLER_MASK,
    increment_bytes = const abi::INCREMENT_BYTES,
    tag_shift = const abi::TAG_SHIFT,
    interrupt = sym copies::interrupt,
    resume = sym copies::resume,
    signal_registers = const offset_of!(signal_frame::Frame, registers),
    orders = const offset_of!(EntrySlot, orders),
    page_bytes = const abi::PAGE,
    live_lease = sym live::LEASE,
    live_tables = sym live_tables::TABLES,
    live_prepare = sym live::prepare,
    status_lease = const offset_of!(live_abi::Status, lease),
    links_lease = const offset_of!(live_abi::Links, lease),
    links_expected = const offset_of!(live_abi::Links, expected),
    links_directory = const offset_of!(live_abi::Links, directory),
    links_count = const offset_of!(live_abi::Links, count),
    links_prepare = const offset_of!(live_abi::Links, prepare),
    options(att_syntax),
);

core::arch::global_asm!(include_str!("memory.s"), options(att_syntax));

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn the_agent_must_not_be_able_to_panic() -> !;
    }
    // Nothing defines this, so the link fails if a panic is reachable.
    the_agent_must_not_be_able_to_panic()
}

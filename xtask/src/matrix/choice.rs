//! The systems of the matrix, and the tests that each runs.

use crate::downloads::Source::{self, Conda, Debian};

/// Its packages change from day to day.
pub const UNSTABLE: &str = "sid";
/// Its packages that have passed. With any others, a failure is only a warning.
pub const KNOWN_GOOD: [&str; 2] = ["linux-binary-7.2.13+deb14", "libc6_2.43-7_"];

pub struct Release {
    pub version: &'static str,
    pub source: Source,
    /// To keep CI short, some are tested only when they are asked for.
    pub is_in_ci: bool,
}

/// The ordinary tests have this machine's own.
pub const GLIBCS: &[Release] = &[
    Release { version: "2.17", source: Conda, is_in_ci: true },
    Release { version: "2.28", source: Conda, is_in_ci: true },
    Release { version: "2.31", source: Debian("bullseye"), is_in_ci: false },
    Release { version: "2.34", source: Conda, is_in_ci: false },
    Release { version: "2.39", source: Conda, is_in_ci: false },
    Release { version: "2.41", source: Debian("trixie"), is_in_ci: true },
    Release { version: "newest", source: Debian(UNSTABLE), is_in_ci: true },
];
/// Those of a glibc's and a compiler's that the programs need.
pub const LIBRARIES: [&str; 8] =
    ["ld-linux-x86-64", "libc", "libdl", "libm", "libpthread", "librt", "libutil", "libgcc_s"];

pub struct Kernel {
    pub name: &'static str,
    pub suite: &'static str,
    pub parameters: &'static str,
    pub glibc: &'static str,
    pub is_in_ci: bool,
    /// Parts of the names of ordinary tests, and of those in `tests/systems`.
    pub tests: &'static [&'static [&'static str]],
    pub own_tests: &'static [&'static str],
}

const FULL: Kernel = Kernel {
    name: "",
    suite: "",
    parameters: "",
    glibc: "",
    is_in_ci: true,
    tests: &[LAUNCHING, ON_ANY_KERNEL, TIMERS, LUA],
    own_tests: &["glibc::", "kernel::"],
};

const AT_THE_ENDS: &[&[&str]] = &[LAUNCHING, ON_ANY_KERNEL, TIMERS, LUA, LATE_HOOKS];

pub const KERNELS: &[Kernel] = &[
    Kernel { name: "linux-5.10", suite: "bullseye", glibc: "2.17", tests: AT_THE_ENDS, ..FULL },
    Kernel { name: "linux-6.1", suite: "bookworm", glibc: "2.28", is_in_ci: false, ..FULL },
    // This has what Linux 7.1 made the default, in a suite that stands still.
    Kernel {
        name: "linux-6.12",
        suite: "trixie",
        parameters: "proc_mem.force_override=ptrace",
        glibc: "2.41",
        is_in_ci: false,
        ..FULL
    },
    Kernel {
        name: "linux-6.12-read-only",
        suite: "trixie",
        parameters: "proc_mem.force_override=never",
        glibc: "2.41",
        tests: &[LAUNCHING],
        own_tests: &["read_only::"],
        ..FULL
    },
    Kernel { name: "linux-newest", suite: UNSTABLE, glibc: "newest", tests: AT_THE_ENDS, ..FULL },
];

pub const OF_GLIBC: &[&str] = &[
    "a_dynamic_program_is_counted_however_it_is_started",
    "a_static_program_is_counted_however_it_is_started",
    "plugins_are_counted_however_a_plain_host_loads_them",
    "calls_from_threads_and_signal_handlers",
    "a_program_inherits_exactly",
    "moncontrol_pauses",
    "a_c_program_can_unwind",
    "a_child_never_counts_in_its_parents_table",
    "without_threads::",
    "a_librarys_constructor",
    "each_window_has_its_own_calls",
    "later_plugins_at_one_address",
    "a_vfork_child_that_makes_the_first_call",
    "a_child_that_confines_itself",
    "a_sandbox_that_kills_for_a_socket",
    "a_busy_process_moves_to_the_inline_engine",
    "the_plugins_of_a_process_that_has_moved",
    "short_processes_are_counted",
    "a_library_of_a_new_program_is_counted",
    "plugins_that_alternate_quickly",
    "a_program_that_has_cut_itself_off",
    "a_program_with_no_room_for_the_counter",
    "a_backtrace_reaches_main",
    "no_hook_takes_more",
    "spawning_with_a_large_environment",
    "threads_that_have_ended_keep_no_memory",
    "a_program_that_keeps_a_gmon_file",
    "the_start_files_alone",
    "a_family_without_pg",
    "threads_and_signal_handlers_lose_no_call",
    "plugins_without_pg",
    "functions_of_libraries_plugins_and_children_are_timed",
    "a_user_gets_each_threads_total",
    "calls_go_straight_to_the_agent",
    "a_later_seccomp_filter_kills_nothing",
    "threads_that_block_every_signal_get_their_time",
    "timers_interrupt_no_system_call",
    "timers_do_not_end_a_sleep",
    "no_handler_runs_on_the_timers_stack",
    "a_handler_sees_the_programs_own_address",
    "timers_leave_cancellation",
    "timers_leave_the_programs_handlers",
    "timers_need_no_room",
    "timers_go_on_under_a_later_filter",
    "a_child_that_asks_to_be_traced",
    "plugins_at_one_address_keep_their_own_time",
    "a_child_maps_none_of_its_siblings_tables",
    "a_thread_that_a_programs_own_instruction_makes",
    "instructions_are_exact_in_threads_and_children",
    "a_handlers_backtrace_is_the_same_in_copies",
    "stubs_count_threads_and_forks",
    "a_thread_may_be_at_any_instruction",
    "a_large_program_is_counted_whoever",
    "a_plugin_that_was_loaded_while_the_recorder",
];

const LAUNCHING: &[&str] =
    &["a_family_is_counted", "two_plugins_at_one_address", "the_rate_and_the_error_are_those"];

const TIMERS: &[&str] = &[
    "threads_that_block_every_signal_get_their_time",
    "timers_interrupt_no_system_call",
    "timers_leave_the_programs_handlers",
    "timers_need_no_room",
    "no_program_dies_of_a_timer",
    "a_program_can_neither_block_the_timers_signal",
    "without_perf_each_threads_waits",
];

const ON_ANY_KERNEL: &[&str] = &[
    "without_threads::",
    "a_program_inherits_exactly",
    "calls_from_threads_and_signal_handlers",
    "later_plugins_at_one_address",
    "uprobes_for_one_process_do_not_mix_up",
    "a_user_attaches_to_their_own_process",
    "a_later_recorder_adds_nothing",
    "a_busy_target_outlives_recorders",
    "stubs_count_threads_and_forks",
    "the_code_is_put_back_even_if",
    "a_launched_programs_children_and_libraries",
    "the_plugins_of_a_process_that_has_moved",
    "attach::honest::plugins_that_alternate_quickly",
    "an_agent_that_fails_to_load",
    "children_that_run_already",
    "no_hook_takes_more",
    "spawning_with_a_large_environment",
    "a_launched_program_goes_on_while",
    "programs_start_while_the_daemon",
    "running_new_and_short_programs_are_sampled",
    "no_cut_makes_a_gap",
    "a_stopped_recorder_holds_up_no_exec",
    "threads_and_signal_handlers_lose_no_call",
    "a_program_that_patches_itself",
    "short_waits_count_as_much",
    "a_thread_that_sleeps_throughout",
    "a_running_programs_calls_are_timed",
    "a_function_is_timed_by_any_of_its_names",
    "instructions_stop_where_a_program_is_killed",
    "a_regions_instructions_leave_out",
    "a_large_program_is_counted_whoever",
    "calls_go_straight_to_the_agent",
];

/// Some glibcs in between have no part with hooks that a program can load with one descriptor.
const LATE_HOOKS: &[&str] = &["no_write_comes_late"];

const LUA: &[&str] = &["a_user_gets_glibcs_counts_for_lua"];

pub fn all_tests() -> Vec<&'static str> {
    [OF_GLIBC, &AT_THE_ENDS.concat()].concat()
}

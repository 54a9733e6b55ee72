//! The names of glibc's that arcprof hooks or looks for.

/// Why a name matters.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// `-pg` makes a function call it.
    Counter,
    /// An engine takes it over or watches it, so no stub may patch it.
    Hooked,
    /// It only matters which files refer to it.
    Imported,
}

macro_rules! table {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $role:ident;)*) => {
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        pub enum Glibc {
            $($(#[$doc])* $variant,)*
        }

        impl Glibc {
            pub(super) const NAMES: &[&str] = &[$($name,)*];

            pub fn named(name: &str) -> Option<Glibc> {
                match name {
                    $($name => Some(Glibc::$variant),)*
                    _ => None,
                }
            }

            fn role(self) -> Role {
                [$(Role::$role,)*][self as usize]
            }
        }
    };
}

table! {
    Mcount = "_mcount", Counter;
    McountAlias = "mcount", Counter;
    Fentry = "__fentry__", Counter;
    /// Only a static program has a symbol for it.
    InnerMcount = "__mcount_internal", Hooked;
    /// The name by which the start files call it.
    Monstartup = "__monstartup", Hooked;
    /// The name by which a program does.
    MonstartupAlias = "monstartup", Imported;
    Mcleanup = "_mcleanup", Hooked;
    Moncontrol = "moncontrol", Hooked;
    Execve = "execve", Hooked;
    Exit = "_exit", Hooked;
    Vfork = "vfork", Hooked;
    Clone = "clone", Hooked;
    Madvise = "madvise", Hooked;
    Mprotect = "mprotect", Hooked;
    Syscall = "syscall", Hooked;
    DebugState = "_dl_debug_state", Hooked;
    FindObject = "_dl_find_object", Hooked;
    IteratePhdr = "dl_iterate_phdr", Hooked;
    RDebug = "_r_debug", Hooked;
    /// Before glibc 2.34, this makes libpthread known, which has system calls of its own.
    PthreadStart = "__pthread_initialize_minimal", Hooked;
    Dlopen = "dlopen", Imported;
    Dlsym = "dlsym", Imported;
    Mlockall = "mlockall", Imported;
    Prctl = "prctl", Imported;
    Sigaction = "sigaction", Imported;
    ProgramName = "program_invocation_name", Imported;
}

impl Glibc {
    pub fn name(self) -> &'static str {
        Glibc::NAMES[self as usize]
    }

    pub fn is_counter(self) -> bool {
        self.role() == Role::Counter
    }

    pub(super) fn is_hooked(self) -> bool {
        self.role() != Role::Imported
    }
}

/// Whether `-pg` makes a function call this name.
pub fn is_counter(name: &str) -> bool {
    Glibc::named(name).is_some_and(Glibc::is_counter)
}

/// Whether a static program's function is glibc's. This knows only those that make a hooked call.
pub fn is_glibcs(function: &str) -> bool {
    const PLAIN_NAMES: [&str; 13] = [
        "_Fork",
        "allocate_stack",
        "clone3",
        "create_thread",
        "do_system",
        "execveat",
        "fexecve",
        "fork",
        "generic_start_main",
        "pthread_create",
        "ptrace",
        "sigaltstack",
        "start_thread",
    ];
    // gcc puts a suffix on a clone or a part, and C keeps names with two underscores for the library.
    let name = function.split('.').next().unwrap_or_default();
    name.starts_with("__") || PLAIN_NAMES.contains(&name) || Glibc::named(name).is_some()
}

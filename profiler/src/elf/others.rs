//! Whether a file can bring in code that it was not linked with.

use object::{Object, ObjectSymbol};

use super::Image;

impl Image {
    /// Whether it may load a plugin or execute a program.
    pub fn may_run_other_files(&self) -> bool {
        const STARTERS: [&str; 14] = [
            "execl",
            "execle",
            "execlp",
            "execv",
            "execve",
            "execveat",
            "execvp",
            "execvpe",
            "fexecve",
            "popen",
            "posix_spawn",
            "posix_spawnp",
            "system",
            "wordexp",
        ];
        let search = |elf: &super::Elf| {
            elf.symbols().chain(elf.dynamic_symbols()).any(|symbol| {
                let name = symbol.name().unwrap_or_default();
                // Every static program has glibc's dlopen.
                STARTERS.contains(&name)
                    || symbol.is_undefined() && matches!(name, "dlopen" | "dlmopen")
            })
        };
        self.is_loader() || self.with_elf(search).unwrap_or(true)
    }
}

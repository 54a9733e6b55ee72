//! What a file's code does with a few of glibc's functions.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use object::{Object, ObjectSymbol};

use super::system_call::shares_tls;
use super::{Glibc, Image, Linking, has_own_constant, is_glibcs};
use crate::profile::ElfAddr;
use crate::x86::{constant_in, decode};

/// The start files of `-pg` refer to each of these once.
const OF_PROFILER: [Glibc; 2] = [Glibc::Monstartup, Glibc::Mcleanup];
/// These are hooked at their callers in a static program.
const WRAPPED: [Glibc; 3] = [Glibc::Moncontrol, Glibc::FindObject, Glibc::IteratePhdr];
const PIECE_BYTES: u64 = 1 << 20;
/// A made-up file could have one at every byte.
const MOST_CANDIDATES: usize = 10_000;

/// An address by which a file can name a function: its start, its PLT entry or its GOT slot.
#[derive(Clone, Copy)]
struct Target {
    function: Glibc,
    address: u64,
}

struct Reference {
    function: Glibc,
    /// The instructions of the function that has it, of which it is the last.
    code: Vec<Instruction>,
    /// It is in glibc's part of a static program.
    is_glibcs: bool,
}

impl Reference {
    fn branch(&self) -> Option<Instruction> {
        self.code.last().copied().filter(|last| last.op0_kind() == OpKind::NearBranch64)
    }

    /// The constant that a call passes in this register.
    fn argument(&self, register: Register) -> Option<u32> {
        let (call, before) = self.code.split_last()?;
        let is_call = matches!(call.mnemonic(), Mnemonic::Call | Mnemonic::Jmp);
        constant_in(register, before).filter(|_| is_call)
    }
}

#[derive(Default)]
pub struct References {
    /// The direct calls and jumps of a static program, each with its function.
    branches: Vec<(Glibc, Instruction)>,
    drives_profiler: bool,
    may_pause: bool,
}

/// What a process may yet do that the agent hears of only if it has launched that process.
#[derive(Clone, Copy)]
pub struct Intentions {
    /// To add a seccomp filter.
    pub may_confine: bool,
    /// To make a thread with no thread-local storage of its own.
    pub may_share_tls: bool,
}

fn refers_to(instruction: &Instruction, target: u64) -> bool {
    let is_immediate =
        matches!(instruction.op1_kind(), OpKind::Immediate32 | OpKind::Immediate32to64);
    instruction.near_branch_target() == target
        || instruction.is_ip_rel_memory_operand() && instruction.ip_rel_memory_address() == target
        || is_immediate && u64::from(instruction.immediate32()) == target
}

impl Image {
    fn targets(&self, functions: &[Glibc]) -> Vec<Target> {
        let mut targets = Vec::new();
        for &function in functions.iter().filter(|&&function| {
            self.imports(function) || self.is_loader() && self.runtime(function).is_some()
        }) {
            let entry = || {
                Some(self.symbols().named(&format!("{}@plt", function.name()))?.addresses.clone())
            };
            let start = self.runtime(function).or_else(entry).map(|addresses| addresses.start);
            for address in self.slots_of(function).map(|slot| slot.0).chain(start) {
                targets.push(Target { function, address });
            }
        }
        targets
    }

    /// Each four bytes of code that could be an operand for one of these.
    fn operands_for(&self, targets: &[Target]) -> Vec<(u64, Target)> {
        let mut found = Vec::new();
        let Some(lowest) = targets.iter().map(|target| target.address).min() else { return found };
        let span = targets.iter().map(|target| target.address - lowest).max().unwrap_or(0);
        for text in self.segments.iter().filter(|segment| segment.executable) {
            for start in text.addresses.clone().step_by(PIECE_BYTES as usize) {
                let end = text.addresses.end.min(start.saturating_add(PIECE_BYTES + 3));
                let bytes = self.read(start..end);
                if bytes.is_empty() {
                    break;
                }
                for (at, &operand) in (start..).zip(bytes.array_windows()) {
                    let value = i64::from(i32::from_le_bytes(operand));
                    for address in [(at + 4).wrapping_add_signed(value), value as u64] {
                        if address.wrapping_sub(lowest) <= span && found.len() < MOST_CANDIDATES {
                            let target = targets.iter().find(|target| target.address == address);
                            found.extend(target.map(|&target| (at, target)));
                        }
                    }
                }
            }
        }
        found
    }

    /// This decodes only the functions that have such an operand.
    fn references_to(&self, functions: &[Glibc]) -> impl Iterator<Item = Reference> {
        self.operands_for(&self.targets(functions)).into_iter().filter_map(|(at, target)| {
            let caller = self.function_at(ElfAddr(at))?;
            let start = caller.addresses.start;
            if caller.name.ends_with("@plt") || at.wrapping_sub(start) >= PIECE_BYTES {
                return None;
            }
            let code = Vec::from_iter(decode(&self.read(start..at + 4), start));
            let is_glibcs = self.linking == Linking::Static && is_glibcs(&caller.name);
            let is_true = refers_to(code.last()?, target.address);
            is_true.then_some(Reference { function: target.function, code, is_glibcs })
        })
    }

    fn references(&self) -> &References {
        self.references.get_or_init(|| {
            let is_static = self.linking == Linking::Static;
            let wanted = [&OF_PROFILER[..], if is_static { &WRAPPED } else { &[] }].concat();
            let mut found = References {
                may_pause: !is_static && self.imports(Glibc::Moncontrol),
                ..References::default()
            };
            let mut counts = [0; OF_PROFILER.len()];
            for reference @ Reference { function, is_glibcs, .. } in self.references_to(&wanted) {
                if let Some(index) = OF_PROFILER.iter().position(|&known| known == function) {
                    counts[index] += 1;
                }
                if let Some(branch) = reference.branch() {
                    found.branches.push((function, branch));
                    found.may_pause |= function == Glibc::Moncontrol && !is_glibcs;
                }
            }
            let has_start_files = || {
                if is_static {
                    !self.find_symbols(&["__gmon_start__"]).is_empty()
                } else {
                    self.imports(Glibc::Monstartup)
                }
            };
            let most = counts.into_iter().max().unwrap_or(0);
            found.drives_profiler = most > 1
                || most == 1 && !has_start_files()
                || self.imports(Glibc::MonstartupAlias)
                || self.looks_up_profiler();
            found
        })
    }

    fn looks_up_profiler(&self) -> bool {
        let has_name = |function: Glibc| {
            self.file().is_some_and(|file| has_own_constant(file, function.name()))
        };
        self.instrumented
            && self.imports(Glibc::Dlsym)
            && (has_name(Glibc::Mcleanup) || has_name(Glibc::MonstartupAlias))
    }

    /// Whether its own code starts glibc's profiler, or has that write its file.
    pub fn drives_profiler(&self) -> bool {
        self.references().drives_profiler
    }

    /// Whether code that is not glibc's calls `moncontrol`.
    pub fn may_pause(&self) -> bool {
        self.references().may_pause
    }

    /// In a static program or the loader: the direct calls and jumps to this function. Each ends in a 32-bit distance.
    pub fn branches_to(&self, wanted: Glibc) -> Vec<Instruction> {
        if wanted == Glibc::DebugState {
            // This is asked only under a debugger, and so is not looked for with the others.
            return self
                .references_to(&[wanted])
                .filter_map(|reference| reference.branch())
                .collect();
        }
        let branches = self.references().branches.iter();
        branches.filter(|(function, _)| *function == wanted).map(|&(_, branch)| branch).collect()
    }

    pub fn intentions(&self) -> Intentions {
        *self.intentions.get_or_init(|| {
            let mut found = Intentions {
                // That library chooses the number of its system call as it runs.
                may_confine: self.answers_to("libseccomp.so")
                    || self.makes_own_call(libc::SYS_seccomp),
                may_share_tls: self.clones_without_tls(),
            };
            let calls = self.references_to(&[Glibc::Clone, Glibc::Prctl, Glibc::Syscall]);
            for call in calls.filter(|call| !call.is_glibcs) {
                let first = call.argument(Register::RDI).map(i64::from);
                if call.function == Glibc::Clone {
                    found.may_share_tls |= shares_tls(call.argument(Register::RDX));
                } else if call.function == Glibc::Prctl {
                    found.may_confine |= first == Some(libc::PR_SET_SECCOMP.into());
                } else {
                    found.may_confine |= first == Some(libc::SYS_seccomp);
                    // Without a stack of its own it is a fork, as in libsystemd.
                    found.may_share_tls |= first == Some(libc::SYS_clone)
                        && call.argument(Register::RDX) != Some(0)
                        && shares_tls(call.argument(Register::RSI));
                }
            }
            found
        })
    }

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

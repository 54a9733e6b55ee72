//! Where a file's code refers to a few of glibc's functions.

use iced_x86::{Instruction, OpKind};

use super::{Image, Linking, has_own_constant};
use crate::profile::ElfAddr;
use crate::x86::decode;

/// The start files of `-pg` refer to each of these once.
const OF_PROFILER: [&str; 2] = ["__monstartup", "_mcleanup"];
const OTHERS: [&str; 5] = ["clone", "moncontrol", "mprotect", "_dl_find_object", "dl_iterate_phdr"];
const PIECE_BYTES: u64 = 1 << 20;
/// A made-up file could have one at every byte.
const MOST_CANDIDATES: usize = 1000;

#[derive(Default)]
pub struct References {
    found: Vec<(&'static str, Instruction)>,
    drives_profiler: bool,
}

fn refers_to(instruction: &Instruction, target: u64) -> bool {
    let is_immediate =
        matches!(instruction.op1_kind(), OpKind::Immediate32 | OpKind::Immediate32to64);
    instruction.near_branch_target() == target
        || instruction.is_ip_rel_memory_operand() && instruction.ip_rel_memory_address() == target
        || is_immediate && u64::from(instruction.immediate32()) == target
}

impl Image {
    /// The addresses by which it can name those functions.
    fn targets(&self) -> Vec<(&'static str, u64)> {
        if self.linking == Linking::Static {
            let names = OF_PROFILER.into_iter().chain(OTHERS);
            return names.filter_map(|name| Some((name, self.runtime(name)?.start))).collect();
        }
        let of = |name: &'static str| {
            let stub = self.symbols().named(&format!("{name}@plt")).map(|it| it.addresses.start);
            self.symbols().slots_of(name).map(|slot| slot.0).chain(stub).map(move |it| (name, it))
        };
        OF_PROFILER.into_iter().filter(|name| self.imports(name)).flat_map(of).collect()
    }

    /// Finds each four bytes that could be such an operand, and decodes only the functions that have those.
    fn find_references(&self) -> Vec<(&'static str, Instruction)> {
        let (targets, mut candidates) = (self.targets(), Vec::new());
        let lowest = targets.iter().map(|it| it.1).min().unwrap_or(0);
        let span = targets.iter().map(|it| it.1 - lowest).max();
        let texts = self.segments.iter().filter(|it| it.executable && span.is_some());
        for text in texts.map(|it| &it.addresses) {
            for start in text.clone().step_by(PIECE_BYTES as usize) {
                let bytes = self.read(start..text.end.min(start.saturating_add(PIECE_BYTES + 3)));
                if bytes.is_empty() {
                    break;
                }
                for (offset, &operand) in bytes.array_windows().enumerate() {
                    let (at, value) =
                        (start + offset as u64, i64::from(i32::from_le_bytes(operand)));
                    for target in [(at + 4).wrapping_add_signed(value), value as u64] {
                        if Some(target.wrapping_sub(lowest)) <= span
                            && candidates.len() < MOST_CANDIDATES
                        {
                            candidates.extend(
                                targets.iter().find(|it| it.1 == target).map(|&it| (at, it)),
                            );
                        }
                    }
                }
            }
        }
        let confirm = |(at, (name, target)): (u64, (&'static str, u64))| {
            let function = self.function_at(ElfAddr(at)).filter(|it| !it.name.ends_with("@plt"))?;
            let start = Some(function.addresses.start)
                .filter(|start| at.wrapping_sub(*start) < PIECE_BYTES)?;
            let bytes = self.read(start..at + 4);
            let last = decode(&bytes, start).into_iter().last()?;
            refers_to(&last, target).then_some((name, last))
        };
        candidates.into_iter().filter_map(confirm).collect()
    }

    fn references(&self) -> &References {
        self.references.get_or_init(|| {
            let found = self.find_references();
            let count = |name| found.iter().filter(|it| it.0 == name).count();
            let (most, is_static) =
                (OF_PROFILER.map(count).into_iter().max(), self.linking == Linking::Static);
            let has_start_files = || match is_static {
                true => !self.find_symbols(&["__gmon_start__"]).is_empty(),
                false => self.imports("__monstartup"),
            };
            let looks_up = |name| self.file().is_some_and(|file| has_own_constant(file, name));
            let drives_profiler = self.imports("monstartup")
                || self.imports("dlsym") && ["_mcleanup", "monstartup"].into_iter().any(looks_up)
                || most > Some(1)
                || most == Some(1) && !has_start_files();
            References { found, drives_profiler }
        })
    }

    /// Whether its own code starts glibc's profiler, or has that write its file.
    pub fn drives_profiler(&self) -> bool {
        self.references().drives_profiler
    }

    /// Whether code that is not glibc's calls this function of glibc's.
    pub fn uses(&self, name: &str) -> bool {
        const GLIBCS_OWN: [&str; 8] = [
            "monstartup",
            "pthread_create",
            "allocate_stack",
            "sysmalloc",
            "new_heap",
            "alloc_new_heap",
            "grow_heap",
            "heap_trim",
        ];
        let is_glibcs = |caller: &str| {
            caller.starts_with('_') && !caller.starts_with("_Z")
                || GLIBCS_OWN.iter().any(|it| caller.starts_with(it))
        };
        match self.linking {
            Linking::Static => self
                .branches_to(name)
                .any(|at| self.function_at(at).is_none_or(|it| !is_glibcs(&it.name))),
            _ => self.imports(name),
        }
    }

    /// In a static program: where each direct call or jump to this function has its operand.
    pub fn branches_to(&self, name: &str) -> impl Iterator<Item = ElfAddr> {
        let found = self.references().found.iter().filter(move |it| it.0 == name);
        let branches = found.filter(|(_, it)| it.op0_kind() == OpKind::NearBranch64);
        branches.map(|(_, it)| ElfAddr(it.next_ip() - 4))
    }

    /// Where its dynamic symbol table has the address of a function that it defines.
    pub fn exported_at(&self, name: &str) -> Vec<ElfAddr> {
        use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, elf::Sym64};
        let (size, value) =
            (size_of::<Sym64<LittleEndian>>(), std::mem::offset_of!(Sym64<LittleEndian>, st_value));
        let places = self.with_elf(|elf| {
            let table = elf.section_by_name(".dynsym")?.address();
            let symbols =
                elf.dynamic_symbols().filter(|it| !it.is_undefined() && it.name() == Ok(name));
            Some(
                symbols
                    .map(|it| ElfAddr(table.wrapping_add((it.index().0 * size + value) as u64)))
                    .collect(),
            )
        });
        places.flatten().unwrap_or_default()
    }
}

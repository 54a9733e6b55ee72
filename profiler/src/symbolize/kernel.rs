//! The names and source lines of the running kernel's code, which blazesym finds.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use blazesym::MaybeDefault;
use blazesym::symbolize::source::{self, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};
use object::LittleEndian as Le;
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::NoteIterator;

use super::{Named, SourceLine};
use crate::elf::{Image, debug_roots, has_build_id, paths_by_build_id};
use crate::sys::open_regular;

pub const KALLSYMS: &str = "/proc/kallsyms";
/// kallsyms gives no sizes, and leaves out some generated code. No function is larger than this.
const MOST_BYTES: usize = 64 << 10;
/// The module that blazesym gives to an eBPF program.
const EBPF: &str = "[bpf]";

pub struct Kernel {
    kallsyms: PathBuf,
    /// Where `_stext` is in memory, which differs at each boot.
    text_start: u64,
}

/// What is known of some addresses.
#[derive(Default)]
pub struct KernelNames {
    pub by_address: HashMap<u64, Named>,
    /// Why source lines are missing that should be there.
    pub fault: Option<anyhow::Error>,
}

fn running_build_id() -> Option<Vec<u8>> {
    let bytes = std::fs::read("/sys/kernel/notes").ok()?;
    let mut notes = NoteIterator::<FileHeader64<Le>>::new(Le, 4, &bytes).ok()?;
    while let Some(note) = notes.next().ok()? {
        if note.name() == ELF_NOTE_GNU && note.n_type(Le) == NT_GNU_BUILD_ID {
            return Some(note.desc().into());
        }
    }
    None
}

/// The running kernel's `vmlinux`. A file's name is no proof that it is that build, so the build-id decides.
fn installed_debug_file() -> Option<PathBuf> {
    let build_id = running_build_id()?;
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").ok()?;
    let release = release.trim();
    let mut paths = paths_by_build_id(&build_id);
    for root in debug_roots().into_iter().chain(["/".into()]) {
        paths.push(root.join(format!("boot/vmlinux-{release}")));
        paths.push(root.join(format!("lib/modules/{release}/vmlinux")));
        paths.push(root.join(format!("lib/modules/{release}/build/vmlinux")));
    }
    paths
        .into_iter()
        .find(|path| open_regular(path).is_ok_and(|file| has_build_id(&file, &build_id)))
}

/// From the innermost inlined function outwards. blazesym lists them the other way.
fn lines_of(symbol: &Sym) -> Option<Vec<SourceLine>> {
    let line = |place: &CodeInfo, inlined: Option<String>| SourceLine {
        inlined,
        path: place.to_path().to_string_lossy().into_owned(),
        number: place.line.unwrap_or(0),
    };
    let mut lines = Vec::new();
    for function in symbol.inlined.iter().rev() {
        lines.push(line(function.code_info.as_ref()?, Some(function.name.to_string())));
    }
    lines.push(line(symbol.code_info.as_ref()?, None));
    Some(lines)
}

/// The lines of each address, in their order.
fn read_lines(source: &Source, addresses: Input<&[u64]>) -> Result<Vec<Vec<SourceLine>>> {
    let read = || {
        let symbolizer = Symbolizer::builder().enable_demangling(false).build();
        let mut lines = Vec::new();
        for found in symbolizer.symbolize(source, addresses)? {
            lines.push(found.as_sym().and_then(lines_of).unwrap_or_default());
        }
        Ok(lines)
    };
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(anyhow!("it broke the parser")))
}

impl KernelNames {
    fn add_lines(&mut self, addresses: &[u64], lines: Vec<Vec<SourceLine>>) {
        for (address, lines) in addresses.iter().zip(lines) {
            if let Some(named) = self.by_address.get_mut(address) {
                named.lines = lines;
            }
        }
    }
}

impl Kernel {
    /// Fails if this user can't see the kernel's addresses.
    pub fn running() -> Result<Kernel> {
        Kernel::listed_in(KALLSYMS.as_ref())
    }

    fn listed_in(kallsyms: &Path) -> Result<Kernel> {
        let unreadable = || format!("cannot read {}", kallsyms.display());
        let mut text_start = 0;
        for line in BufReader::new(File::open(kallsyms).with_context(unreadable)?).lines() {
            let line = line.with_context(unreadable)?;
            if let Some((address, _kind)) =
                line.strip_suffix(" _stext").and_then(|rest| rest.split_once(' '))
            {
                text_start = u64::from_str_radix(address, 16).with_context(unreadable)?;
                break;
            }
        }
        ensure!(
            text_start != 0,
            "{} hides the kernel's addresses\n  Run arcprof with sudo, and with kernel.kptr_restrict below 2.",
            kallsyms.display()
        );
        Ok(Kernel { kallsyms: kallsyms.into(), text_start })
    }

    /// Names always come from kallsyms, which also has the modules and the eBPF programs. So they are the same
    /// with and without a debug file.
    fn list(&self) -> Source<'static> {
        Source::Kernel(source::Kernel {
            kallsyms: MaybeDefault::Some(self.kallsyms.clone()),
            vmlinux: MaybeDefault::None,
            ..Default::default()
        })
    }

    pub fn names(&self, addresses: BTreeSet<u64>, with_lines: bool) -> Result<KernelNames> {
        let debug_file = with_lines.then(installed_debug_file).flatten();
        self.look_up(&Vec::from_iter(addresses), with_lines, debug_file.as_deref())
    }

    fn look_up(
        &self,
        addresses: &[u64],
        with_ebpf_lines: bool,
        debug_file: Option<&Path>,
    ) -> Result<KernelNames> {
        let symbolizer =
            Symbolizer::builder().enable_code_info(false).enable_demangling(false).build();
        let symbols = symbolizer.symbolize(&self.list(), Input::AbsAddr(addresses))?;
        let (mut names, mut in_ebpf) = (KernelNames::default(), Vec::new());
        for (&address, found) in addresses.iter().zip(&symbols) {
            let Some(symbol) = found.as_sym().filter(|symbol| symbol.offset < MOST_BYTES) else {
                continue;
            };
            if symbol.module.as_deref().is_some_and(|module| module == EBPF) {
                in_ebpf.push(address);
            }
            names.by_address.insert(address, Named::without_lines(symbol.name.to_string()));
        }
        // The kernel has a program's lines only while it is loaded, and only if it came with BTF.
        if with_ebpf_lines
            && !in_ebpf.is_empty()
            && let Ok(lines) = read_lines(&self.list(), Input::AbsAddr(&in_ebpf))
        {
            names.add_lines(&in_ebpf, lines);
        }
        if let Some(path) = debug_file {
            let added = self.add_lines_from(path, addresses, &mut names);
            names.fault = added.with_context(|| format!("cannot read {}", path.display())).err();
        }
        Ok(names)
    }

    /// blazesym's own way to a `vmlinux` needs `/proc/modules`, which a kernel without modules lacks. So it is
    /// given the file as it would be any other, with the addresses as they were linked.
    fn add_lines_from(
        &self,
        path: &Path,
        addresses: &[u64],
        names: &mut KernelNames,
    ) -> Result<()> {
        let image = Image::open_for_names(open_regular(path)?, path.display().to_string())?;
        let bounds = image.find_symbols(&["_stext", "_etext"]);
        let start = bounds.get("_stext").context("it has no symbol _stext")?.start;
        let end = bounds.get("_etext").context("it has no symbol _etext")?.start;
        let (mut in_memory, mut as_linked) = (Vec::new(), Vec::new());
        for &address in addresses {
            let linked = address.wrapping_sub(self.text_start).wrapping_add(start);
            if (start..end).contains(&linked) {
                in_memory.push(address);
                as_linked.push(linked);
            }
        }
        let file = Source::Elf(source::Elf::new(path));
        names.add_lines(&in_memory, read_lines(&file, Input::VirtOffset(&as_linked))?);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use arcprof_testkit::Folder;

    use super::*;

    const LIST: &str = "1000 T _stext\n1100 T memcpy\n1100 T __memcpy\n2000 t ext4_read\t[ext4]\n\
                        3000 t bpf_prog_0123456789abcdef_filter\t[bpf]\n";

    fn kernel_with(folder: &Folder, list: &str) -> Result<Kernel> {
        folder.write("kallsyms", list);
        Kernel::listed_in(&folder.path("kallsyms"))
    }

    #[test]
    fn the_kernel_its_modules_and_ebpf_programs_have_names() {
        let folder = Folder::new("arcprof");
        let addresses = [0xfff, 0x1900, 0x2000, 0x3010, 0x9_0000];
        let names = kernel_with(&folder, LIST).unwrap().look_up(&addresses, false, None).unwrap();
        let found = addresses.map(|at| names.by_address.get(&at).map(|named| &*named.symbol));
        let program = "bpf_prog_0123456789abcdef_filter";
        assert_eq!(found, [None, Some("memcpy"), Some("ext4_read"), Some(program), None]);
    }

    #[test]
    fn a_list_of_zeros_is_refused() {
        let refusal = kernel_with(&Folder::new("arcprof"), "0000 T _stext\n").err().unwrap();
        assert!(refusal.to_string().contains("hides the kernel's addresses"));
    }

    #[test]
    fn a_debug_file_gives_lines_and_inlined_functions_wherever_the_kernel_was_loaded() {
        let folder = Folder::new("arcprof");
        let source = "static inline void poke(volatile int *at) {\n*at = 1; }\n\
                      void vfs_poke(int *at) {\npoke(at); }\n";
        folder.write("kernel.c", source);
        folder.run(
            "gcc -O2 -g -fcf-protection=none -nostdlib -static kernel.c -o vmlinux \
             -Wl,-e,vfs_poke,--defsym,_stext=vfs_poke,--defsym,_etext=vfs_poke+16",
        );
        let list = "ffffffff9a000000 T vfs_poke\nffffffff9a000000 T _stext\nffffffff9a000100 t in_module\t[m]\n";
        let kernel = kernel_with(&folder, list).unwrap();
        let addresses = [0xffff_ffff_9a00_0000, 0xffff_ffff_9a00_0100];
        let names = kernel.look_up(&addresses, false, Some(&folder.path("vmlinux"))).unwrap();
        let [own, of_module] = addresses.map(|address| &names.by_address[&address]);
        let lines =
            Vec::from_iter(own.lines.iter().map(|line| (line.inlined.as_deref(), line.number)));
        assert_eq!((&*own.symbol, lines), ("vfs_poke", vec![(Some("poke"), 2), (None, 4)]));
        assert!(own.lines[0].path.ends_with("/kernel.c") && of_module.lines.is_empty());

        let names = kernel.look_up(&addresses, false, Some(&folder.path("kernel.c"))).unwrap();
        assert!(names.fault.is_some() && names.by_address.len() == 2);
    }
}

//! What arcprof needs to know about an executable or a library.

mod cfi;
mod code;
mod debug_file;
mod debug_frame;
mod foreign;
mod frame;
mod glibc;
mod go;
mod ifunc;
mod landing_pads;
mod limits;
mod mcount;
mod plt;
mod prologue;
mod reach;
mod references;
mod sectionless;
mod start_up;
mod symbols;
mod system_call;

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use anyhow::{Context, Result, bail, ensure};
pub use cfi::{Cfi, Rule};
pub use debug_file::{debug_roots, has_build_id, has_names, hex, paths_by_build_id};
use foreign::parse_any;
pub use foreign::{Foreign, code_address, described_code, is_code};
pub use glibc::{Glibc, is_counter, is_glibcs};
use object::read::elf::{Dyn, ElfFile64, ProgramHeader};
use object::{LittleEndian as Le, Object, ObjectSection, ObjectSymbol, elf};
pub use prologue::{EntryProbe, Return};
pub use reach::{Call, CallReach, Reachability};
use rustc_hash::FxHashMap;
pub use symbols::{Symbol, Symbols};
pub use system_call::{Room, SystemCall};

use crate::profile::{ElfAddr, FileOffset};
use crate::sys::memory::with_contents;
pub use crate::x86::{Exit, Exits, Resume};

type Elf<'data> = ElfFile64<'data, Le>;

/// The path that arcprof's own agent goes by.
pub const AGENT: &str = "[arcprof]";
/// How the names of files of stubs begin.
pub const STUBS: &str = "[stubs]";

/// By these a file can patch code unseen, or use `%gs`. Sanitizers do both.
const MEDDLING: [(&str, &str); 5] = [
    ("pkey_mprotect", "it may make code writable by pkey_mprotect"),
    ("arch_prctl", "it may take %gs by arch_prctl"),
    ("__asan_init", "it has a sanitizer"),
    ("__tsan_init", "it has a sanitizer"),
    ("__msan_init", "it has a sanitizer"),
];

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Linking {
    /// glibc's loader starts it, or it is that loader.
    Glibc,
    Static,
    /// A library, a program for another C library, or no file at all.
    #[default]
    Other,
}

pub struct Segment {
    pub addresses: Range<u64>,
    pub offset: FileOffset,
    /// Zeroed memory follows it up to here.
    pub zeroed_end: u64,
    pub executable: bool,
    pub writable: bool,
}

/// Tells a file from a later one with the same name or inode.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Stamp([u64; 5]);

impl Stamp {
    pub fn inode(self) -> u64 {
        self.0[1]
    }

    pub fn of(file: &Metadata) -> Stamp {
        Stamp([file.dev(), file.ino(), file.len(), file.mtime() as u64, file.mtime_nsec() as u64])
    }
}

/// An ELF file, held open so that deleting or replacing it changes nothing.
#[derive(Default)]
pub struct Image {
    pub path: String,
    file: Option<File>,
    /// If the file has no section headers: a copy that has, from which its tables are read.
    with_sections: Option<Vec<u8>>,
    stamp: Stamp,
    pub build_id: Vec<u8>,
    pub segments: Vec<Segment>,
    pub linking: Linking,
    /// Its machine, if that is not x86_64. Only [`Image::open_for_names`] opens such a file.
    pub foreign: Option<Foreign>,
    entry_point: u64,
    /// What it takes from glibc.
    imports: Vec<Glibc>,
    /// The path of its loader.
    pub interpreter: Option<PathBuf>,
    pub needed: Vec<String>,
    /// The folders in which it has the loader look for those, with colons between them.
    pub run_path: String,
    /// The addresses of `_init` and `_fini`, which the loader calls.
    pub init_and_fini: Vec<u64>,
    /// Some of it was compiled with `-pg`.
    pub instrumented: bool,
    /// It is not glibc, and offers an mcount of its own.
    pub defines_counter: bool,
    /// It checks for leaks at exit by tracing itself.
    pub traces_itself: bool,
    /// It has a sanitizer's runtime.
    pub is_sanitizer: bool,
    /// How it is `MEDDLING`.
    pub meddling: Option<&'static str>,
    /// The loader writes to its code.
    pub has_text_relocations: bool,
    pub is_go: bool,
    /// Where it has glibc's own functions and variables.
    runtime: FxHashMap<Glibc, Range<u64>>,
    /// What [`Image::room_at`] has found, since each new process asks again.
    rooms: Mutex<FxHashMap<Range<u64>, u64>>,
    symbols: OnceLock<Symbols>,
    cfi: OnceLock<Cfi>,
    debug_frames: OnceLock<debug_frame::DebugFrames>,
    references: OnceLock<references::References>,
    links: OnceLock<plt::Links>,
    start_up: OnceLock<Option<Range<u64>>>,
    own_calls: OnceLock<Vec<SystemCall>>,
    intentions: OnceLock<references::Intentions>,
    system_calls: OnceLock<Vec<SystemCall>>,
}

fn parse(bytes: &[u8]) -> Result<Elf<'_>> {
    match object::FileKind::parse(bytes) {
        Ok(object::FileKind::Elf64) => {}
        Ok(object::FileKind::Elf32) => bail!("it is a 32-bit ELF file"),
        _ => bail!("it is not an ELF file"),
    }
    let elf = Elf::parse(bytes).context("it is a damaged or big-endian ELF file")?;
    let architecture = elf.architecture();
    ensure!(architecture == object::Architecture::X86_64, "it is built for {architecture:?}");
    Ok(elf)
}

fn build_id<'a>(elf: &impl Object<'a>) -> Vec<u8> {
    elf.build_id().ok().flatten().filter(|id| id.len() <= 256).unwrap_or_default().to_vec()
}

/// Whether a `-pg` file's constants hold this text. Those of a static program are glibc's too, and don't count.
pub fn has_own_constant(file: &File, text: &str) -> bool {
    let search = |bytes: &[u8]| {
        let elf = parse(bytes).ok()?;
        elf.dynamic_symbols()
            .find(|symbol| symbol.is_undefined() && symbol.name().is_ok_and(is_counter))?;
        memchr::memmem::find(elf.section_by_name(".rodata")?.data().ok()?, text.as_bytes())
    };
    with_contents(file, search).is_ok_and(|found| found.is_some())
}

impl Image {
    /// Stands for code that has no file, or none that can be read.
    pub fn missing(path: String) -> Image {
        Image { path, ..Image::default() }
    }

    /// Whether it stands for a file that could not be read.
    pub fn is_unreadable(&self) -> bool {
        self.segments.is_empty() && self.path.starts_with('/')
    }

    /// One with 64 KiB of code, and no file.
    #[cfg(test)]
    pub fn made_up(path: &str, instrumented: bool, has_mcount: bool) -> Image {
        let (addresses, offset) = (0..1 << 16, FileOffset(0));
        let text =
            Segment { addresses, offset, zeroed_end: 1 << 16, executable: true, writable: false };
        let runtime = has_mcount.then_some((Glibc::Mcount, 0..1)).into_iter().collect();
        Image { segments: vec![text], instrumented, runtime, ..Image::missing(path.into()) }
    }

    pub fn open(file: File, path: String) -> Result<Image> {
        let stamp = Stamp::of(&file.metadata()?);
        let mut image = Image { path, stamp, ..Image::default() };
        with_contents(&file, |bytes| {
            let elf = parse(bytes)?;
            let Some(copy) = sectionless::with_sections(&elf)? else {
                return image.read_headers(&elf);
            };
            image.read_headers(&parse(&copy)?)?;
            image.with_sections = Some(copy);
            Ok(())
        })??;
        image.file = Some(file);
        if image.linking == Linking::Static {
            image.read_static_runtime();
        }
        if image.instrumented {
            // Now, while the file is surely the one that runs.
            image.symbols();
        }
        Ok(image)
    }

    fn read_headers(&mut self, elf: &Elf) -> Result<()> {
        limits::check(elf)?;
        self.build_id = build_id(elf);
        self.entry_point = elf.entry();
        let mut interpreter = None;
        for header in elf.elf_program_headers() {
            interpreter = interpreter.or(header.interpreter(Le, elf.data())?);
            if header.p_type(Le) == elf::PT_LOAD {
                let start = header.p_vaddr(Le);
                let executable = header.p_flags(Le) & elf::PF_X != 0;
                let writable = header.p_flags(Le) & elf::PF_W != 0;
                self.segments.push(Segment {
                    addresses: start..start.saturating_add(header.p_filesz(Le)),
                    offset: FileOffset(header.p_offset(Le)),
                    zeroed_end: start.saturating_add(header.p_memsz(Le)),
                    executable,
                    writable,
                });
            }
        }

        let mut own_name = None;
        let sections = elf.elf_section_table();
        if let Some((entries, strings)) = sections.dynamic(Le, elf.data())? {
            let strings = sections.strings(Le, elf.data(), strings)?;
            for entry in entries.iter().take(4096) {
                let text = || {
                    entry
                        .string(Le, strings)
                        .map(|bytes| String::from_utf8_lossy(&bytes[..bytes.len().min(4096)]))
                };
                match entry.d_tag(Le) {
                    elf::DT_NEEDED => self.needed.push(text()?.into_owned()),
                    elf::DT_RPATH | elf::DT_RUNPATH => self.run_path = text()?.into_owned(),
                    elf::DT_SONAME => own_name = Some(text()?),
                    elf::DT_INIT | elf::DT_FINI => self.init_and_fini.push(entry.d_val(Le)),
                    elf::DT_TEXTREL => self.has_text_relocations = true,
                    _ => {}
                }
            }
        }
        self.is_go = [".gopclntab", ".go.buildinfo", ".note.go.buildid"]
            .iter()
            .any(|name| elf.section_by_name(name).is_some());

        self.interpreter = interpreter.map(|path| std::ffi::OsStr::from_bytes(path).into());
        const LOADER: &str = "ld-linux-x86-64.so.2";
        self.linking = match (interpreter, own_name.as_deref()) {
            (Some(path), _) if path.ends_with(LOADER.as_bytes()) => Linking::Glibc,
            (None, Some(LOADER)) => Linking::Glibc,
            (None, None) if self.needed.is_empty() && elf.entry() != 0 => Linking::Static,
            _ => Linking::Other,
        };
        let is_glibc =
            matches!(own_name.as_deref(), Some(LOADER | "libc.so.6" | "libpthread.so.0"));
        for symbol in elf.dynamic_symbols() {
            let name = symbol.name().unwrap_or_default();
            let meddling = MEDDLING.iter().find(|&&(known, _)| !is_glibc && known == name);
            self.meddling = self.meddling.or(meddling.map(|&(_, meddling)| meddling));
            self.traces_itself |= matches!(name, "__asan_init" | "__lsan_init");
            if symbol.is_undefined() {
                self.instrumented |= is_counter(name);
                self.imports.extend(Glibc::named(name));
            } else if is_glibc {
                let addresses = symbol.address()..symbol.address().saturating_add(symbol.size());
                self.runtime.extend(Glibc::named(name).map(|known| (known, addresses)));
            } else {
                self.defines_counter |= is_counter(name);
                self.is_sanitizer |= name == "__sanitizer_set_report_path";
            }
        }
        Ok(())
    }

    fn read_static_runtime(&mut self) {
        // These are linked in whether or not the program calls them.
        const ALWAYS: [Glibc; 3] = [Glibc::Dlopen, Glibc::Dlsym, Glibc::MonstartupAlias];
        for (name, addresses) in self.find_symbols(Glibc::NAMES) {
            self.runtime.extend(Glibc::named(&name).map(|known| (known, addresses)));
        }
        // Without glibc's inner half, a function of that name is the program's own business.
        self.instrumented = self.runtime.contains_key(&Glibc::InnerMcount);
        self.runtime.retain(|symbol, _| self.instrumented || !symbol.is_counter());
        self.imports.extend(self.runtime.keys().filter(|symbol| !ALWAYS.contains(symbol)));
    }

    /// The addresses of those of these symbols that the file, or its debug file, defines.
    pub fn find_symbols(&self, names: &[&str]) -> HashMap<String, Range<u64>> {
        let mut found = HashMap::new();
        self.with_symbol_tables(|elf| {
            for symbol in elf.symbols().filter(|symbol| !symbol.is_undefined()) {
                if let Some(name) = symbol.name().ok().filter(|name| names.contains(name)) {
                    let end = symbol.address().saturating_add(symbol.size());
                    found.insert(name.to_owned(), symbol.address()..end);
                }
            }
        });
        found
    }

    /// Lends its file, if that is for x86_64.
    fn with_elf<T>(&self, read: impl FnOnce(&Elf) -> T) -> Option<T> {
        self.with_tables(|bytes| parse(bytes).ok().map(|elf| read(&elf)))?
    }

    /// Lends the bytes in which to look for sections.
    fn with_tables<T>(&self, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        match &self.with_sections {
            Some(copy) => Some(read(copy)),
            None => self.with_bytes(read),
        }
    }

    /// Whether it is loaded where it was linked for, so that a constant can be an address in it.
    pub fn is_fixed(&self) -> bool {
        self.segments.iter().all(|segment| segment.addresses.start != 0)
    }

    /// The largest of its segments of code. Few files have more than one.
    pub fn main_code(&self) -> Option<&Segment> {
        self.segments
            .iter()
            .filter(|segment| segment.executable)
            .max_by_key(|segment| segment.addresses.end - segment.addresses.start)
    }

    /// Lends all the bytes of its file.
    pub fn with_bytes<T>(&self, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        with_contents(self.file()?, read).ok()
    }

    /// `None` if there is none, or if it has been rewritten in place.
    pub fn file(&self) -> Option<&File> {
        let unchanged =
            |file: &&File| file.metadata().is_ok_and(|now| Stamp::of(&now) == self.stamp);
        self.file.as_ref().filter(unchanged)
    }

    /// The last part of its path.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Whether a file that needs this library means this one, whose own name may have more of the version.
    pub fn answers_to(&self, needed: &str) -> bool {
        self.name()
            .strip_prefix(needed)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    /// Whether it, or its debug file, has a full symbol table.
    pub fn has_symbols(&self) -> bool {
        let mut found = false;
        self.with_symbol_tables(|elf| found |= elf.symbol_table().is_some());
        found
    }

    pub fn stamp(&self) -> Stamp {
        self.stamp
    }

    pub fn has_debug_info(&self) -> bool {
        self.with_any_elf(|elf| elf.has_debug_symbols()).unwrap_or(false)
    }

    pub fn imports(&self, symbol: Glibc) -> bool {
        self.imports.contains(&symbol)
    }

    pub fn runtime(&self, symbol: Glibc) -> Option<Range<u64>> {
        self.runtime.get(&symbol).cloned()
    }

    /// The functions of glibc's that an engine takes over or looks for.
    pub fn runtime_functions(&self) -> impl Iterator<Item = &Range<u64>> {
        self.runtime.iter().filter(|(symbol, _)| symbol.is_hooked()).map(|(_, addresses)| addresses)
    }

    /// Whether it is glibc's loader.
    pub fn is_loader(&self) -> bool {
        self.linking == Linking::Glibc && self.interpreter.is_none()
    }

    /// Whether the call that its entry point begins with returns to this address.
    pub fn is_first_return(&self, address: ElfAddr) -> bool {
        /// Room for `endbr64`, a `mov` and the call.
        const MOST_BYTES: u64 = 16;
        address.0.wrapping_sub(self.entry_point) <= MOST_BYTES && self.follows_call(address)
    }

    /// Whether it holds glibc's own mcount.
    pub fn has_mcount(&self) -> bool {
        self.runtime.contains_key(&Glibc::Mcount)
    }

    pub fn has_runtime(&self) -> bool {
        self.runtime_functions().next().is_some()
    }

    pub fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| Symbols::read(self))
    }

    pub fn cfi(&self) -> &Cfi {
        self.cfi.get_or_init(|| self.with_elf(Cfi::read).unwrap_or_default())
    }

    pub fn offset_of(&self, ElfAddr(address): ElfAddr) -> Option<FileOffset> {
        let segment = self.segments.iter().find(|segment| segment.addresses.contains(&address))?;
        Some(FileOffset(segment.offset.0.checked_add(address - segment.addresses.start)?))
    }

    pub fn address_of(&self, FileOffset(offset): FileOffset) -> Option<ElfAddr> {
        self.segments.iter().filter(|segment| segment.executable).find_map(|segment| {
            let address =
                segment.addresses.start.checked_add(offset.checked_sub(segment.offset.0)?)?;
            segment.addresses.contains(&address).then_some(ElfAddr(address))
        })
    }

    /// The bytes at these addresses, or none if they can't be read.
    pub fn read(&self, addresses: Range<u64>) -> Vec<u8> {
        let mut bytes = vec![0; addresses.end.saturating_sub(addresses.start) as usize];
        let place = self.file().zip(self.offset_of(ElfAddr(addresses.start)));
        let length = place.and_then(|(file, offset)| file.read_at(&mut bytes, offset.0).ok());
        bytes.truncate(length.unwrap_or(0));
        bytes
    }
}

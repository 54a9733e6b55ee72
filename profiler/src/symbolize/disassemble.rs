//! A function's instructions, from the binary that was profiled.

use std::cell::{RefCell, RefMut};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use iced_x86::FlowControl;
use object::{Object, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;

use super::{Lines, demangle};
use crate::elf::Image;
use crate::profile::{
    ElfAddr, ElfSymbol, Flow, Function, FunctionId, Instruction, ModuleId, Profile, SourcePlace,
};
use crate::sys::open_regular;
use crate::x86;

const MOST_BYTES: u64 = 64 << 20;
const MOST_CASES: u64 = 1 << 16;

pub struct Disassembler<'a> {
    profile: &'a Profile,
    /// Files that the user has named, in case a binary has moved.
    given: &'a [PathBuf],
    images: RefCell<FxHashMap<ModuleId, Option<Image>>>,
    lines: RefCell<Lines>,
}

fn flow_of(instruction: &iced_x86::Instruction) -> Flow {
    let target = ElfAddr(instruction.near_branch_target());
    match instruction.flow_control() {
        FlowControl::ConditionalBranch => Flow::Branch(target),
        FlowControl::UnconditionalBranch => Flow::Jump(target),
        FlowControl::IndirectBranch => Flow::IndirectJump,
        FlowControl::Call if !instruction.is_call_near() => Flow::Next,
        FlowControl::Call | FlowControl::IndirectCall => Flow::Call,
        FlowControl::Return | FlowControl::Exception => Flow::Stop,
        FlowControl::Next | FlowControl::Interrupt | FlowControl::XbeginXabortXend => Flow::Next,
    }
}

/// `<name+0x10>` for an address in another function.
fn name_of(image: &Image, function: &Function, address: u64) -> Option<String> {
    let is_own = address.wrapping_sub(function.start.0) < function.size;
    if is_own && address != function.start.0 {
        return None;
    }
    let symbol = image.function_at(ElfAddr(address))?;
    Some(match address.checked_sub(symbol.addresses.start)? {
        0 => format!("<{}>", demangle(&symbol.name)),
        offset => format!("<{}+{offset:#x}>", demangle(&symbol.name)),
    })
}

fn text_of(image: &Image, function: &Function, instruction: &iced_x86::Instruction) -> String {
    let mut words = vec![x86::text(instruction)];
    if instruction.is_ip_rel_memory_operand() {
        let address = instruction.ip_rel_memory_address();
        words.push(format!(" # {address:x}"));
        words.extend(name_of(image, function, address));
    } else if let target @ 1.. = instruction.near_branch_target() {
        words.extend(name_of(image, function, target));
    }
    words.join(" ")
}

/// The entries of the table that the jump at this index reads, if the code says where and how long that is.
fn cases(image: &Image, code: &[iced_x86::Instruction], index: usize) -> Option<Vec<ElfAddr>> {
    const ENTRY_BYTES: usize = 4;
    if code[index].flow_control() != FlowControl::IndirectBranch {
        return None;
    }
    let dispatch = x86::dispatch(code, index)?;
    let table = dispatch.table?;
    let entries = dispatch.entries.filter(|&entries| entries <= MOST_CASES)?;
    let bytes = image.read(table..table.checked_add(entries * ENTRY_BYTES as u64)?);
    Some(x86::table_targets(table, &bytes, ENTRY_BYTES).map(ElfAddr).collect())
}

impl<'a> Disassembler<'a> {
    pub fn new(profile: &'a Profile, given: &'a [PathBuf]) -> Self {
        let lines = RefCell::new(Lines::asking(None, given.into()));
        Disassembler { profile, given, images: RefCell::default(), lines }
    }

    /// Finds no source lines, and so is faster.
    pub fn without_lines(self) -> Self {
        Disassembler { lines: RefCell::new(Lines::none()), ..self }
    }

    /// The file at this path, if it is the build that ran.
    fn open(&self, id: ModuleId, path: &Path) -> Option<Image> {
        let (module, file) = (&self.profile[id], open_regular(path).ok()?);
        let written = file.metadata().ok()?.modified().ok()?;
        let image = Image::open_for_names(file, path.to_string_lossy().into()).ok()?;
        // With no build-id, only its name and its time tell.
        let mut runs = self.profile.runs.iter();
        let is_unchanged = image.name() == module.name()
            && runs.all(|run| {
                run.estimated || written <= UNIX_EPOCH + Duration::from_nanos(run.started_unix_ns)
            });
        let is_same =
            image.build_id == module.build_id && (!module.build_id.is_empty() || is_unchanged);
        is_same.then_some(image)
    }

    fn image(&self, id: ModuleId) -> Result<RefMut<'_, Image>> {
        let recorded = &self.profile[id].path;
        let find = || {
            let mut paths = self.given.iter().map(PathBuf::as_path).chain([recorded.as_ref()]);
            paths.find_map(|path| self.open(id, path))
        };
        let image = RefMut::filter_map(self.images.borrow_mut(), |images| {
            images.entry(id).or_insert_with(find).as_mut()
        });
        image.ok().with_context(|| {
            format!("{recorded} is gone, or has been rebuilt. Name the build that ran with --exe.")
        })
    }

    /// What the file's own symbol table defines, in its order.
    pub fn symbols(&self, module: ModuleId) -> Result<Vec<ElfSymbol>> {
        let read = |elf: &object::File| {
            let defined = elf.symbols().filter(|symbol| symbol.section_index().is_some());
            Vec::from_iter(defined.map(|symbol| ElfSymbol {
                address: ElfAddr(symbol.address()),
                name: String::from_utf8_lossy(symbol.name_bytes().unwrap_or_default()).into(),
                is_local: symbol.is_local(),
                is_function: symbol.kind() == SymbolKind::Text,
            }))
        };
        Ok(self.image(module)?.with_any_elf(read).unwrap_or_default())
    }

    /// The error is a sentence for the reader of a view.
    pub fn instructions(&self, id: FunctionId) -> Result<Vec<Instruction>> {
        let function = &self.profile[id];
        let module = &self.profile[function.module];
        ensure!(
            !function.inlined,
            "Its instructions are in the functions that it was inlined into."
        );
        ensure!(!module.path.starts_with('['), "Its code was in no file.");
        ensure!(function.size > 0, "Nothing says where its code ends.");
        ensure!(function.size <= MOST_BYTES, "Its code is past the limit of 64 MiB.");
        let image = &*self.image(function.module)?;
        ensure!(image.foreign.is_none(), "Only x86_64 code can be shown.");
        let bytes = image.read(function.start.0..function.start.0.saturating_add(function.size));
        ensure!(bytes.len() as u64 == function.size, "{} does not hold its code.", image.path);

        let mut lines = self.lines.borrow_mut();
        let mut instructions = Vec::new();
        let code = Vec::from_iter(x86::decode(&bytes, function.start.0));
        for (index, decoded) in code.iter().enumerate() {
            let address = ElfAddr(decoded.ip());
            let innermost = lines.at(image, address).into_iter().next();
            instructions.push(Instruction {
                address,
                length: decoded.len() as u64,
                text: text_of(image, function, decoded),
                flow: flow_of(decoded),
                cases: cases(image, &code, index).unwrap_or_default(),
                source: innermost.filter(|line| line.number != 0).map(|line| SourcePlace {
                    path: line.path,
                    line: line.number,
                    inlined: line.inlined.as_deref().map(demangle),
                }),
            });
        }
        Ok(instructions)
    }
}

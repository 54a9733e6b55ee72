//! Each parser that we wrote, with all that trusts its result. No bytes may make one of these
//! panic, hang or exhaust memory.

use std::io::sink;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::analysis::diff::{Checks, Comparison};
use crate::analysis::regions::RegionFilter;
use crate::analysis::{Filter, Metric, Selection, Split, Steering, WindowFilter};
use crate::count::Log;
use crate::count::inline::Arena;
use crate::elf::{Glibc, Image};
use crate::export::{bencher, callgrind, folded, pprof, speedscope};
use crate::format::{gmon, native};
use crate::gprof::text::Text;
use crate::gprof::{Figures, Program, Settings, Table, Tally, doubts, import, ordering};
use crate::instrument::abi::FIRST_TABLE;
use crate::instrument::stubs::{Plan, Request, Wanted};
use crate::profile::{ElfAddr, MeasureId, Merger, ModuleId, Profile, Run};
use crate::report::annotate::Annotation;
use crate::report::layout::Layout;
use crate::report::markup::{Document, Markup};
use crate::report::source::Sources;
use crate::report::when::Rerun;
use crate::report::{View, diff, dot, flamegraph, html, json, text, tree};
use crate::symbolize::{Lines, Style, demangle};
use crate::sys;

fn show(profile: &Profile, inlines: bool, metric: Metric) {
    let (out, layout) = (&mut sink(), Layout { width: 80, top: 20, has_colour: false });
    let split = inlines.then_some(Split::Thread);
    let selection = Selection::default().with_metric(profile, metric).unwrap_or_default();
    let metric = selection.metric;
    let view = &View { profile, selection, split, inlines };
    let annotation = Annotation::new(view, layout.top);
    let tail_calls = &crate::analysis::TailCalls::of(profile, inlines, |_| Vec::new());
    let written = [
        text::write(out, view, layout, &Rerun::default(), tail_calls),
        tree::write(out, view, layout),
        json::write(out, view),
        html::write(out, view, Sources::none(profile), layout, tail_calls),
        flamegraph::write(out, view, layout),
        dot::write(out, view, layout, tail_calls),
        annotation.write_text(out, &mut Sources::none(profile), layout, 3),
        callgrind::encode(profile, Metric::Wall).map(drop),
    ];
    assert!(written.iter().all(Result::is_ok), "{written:?}");
    drop((folded::encode(profile, inlines, Metric::Wall), pprof::encode(profile, Metric::Cpu)));
    drop(speedscope::encode(profile, &Selection::default(), inlines));
    drop((folded::encode(profile, inlines, metric), bencher::encode(profile, true)));
    for module in (0..profile.modules.len()).map(ModuleId::at).take(2) {
        drop(gmon::Gmon::of(profile, module).bytes_within_limit());
    }
}

fn compare(old: &Profile, new: &Profile, inlines: bool) {
    let sides = [(old.clone(), None), (new.clone(), None)];
    let Ok(comparison) = &Comparison::of(sides, &Filter::default(), &Steering::default(), inlines)
    else {
        return;
    };
    let checks = &Checks {
        calls: comparison.check_calls(0.0, 0).ok(),
        instructions: comparison.check_instructions(0.0).ok(),
    };
    let layout = Layout { width: 80, top: 20, has_colour: false };
    for markup in [Markup::Text, Markup::Markdown] {
        diff::write(
            &mut Document { out: &mut sink(), layout, markup },
            comparison,
            checks,
            inlines,
        )
        .unwrap();
    }
    diff::write_json(&mut sink(), comparison, layout.top, checks).unwrap();
    diff::failures(checks);
}

/// A profile's file, or its payload alone, since no mutation finds the right checksum.
pub fn profile(bytes: &[u8]) {
    let file = native::wrap(bytes).unwrap_or_else(|_| bytes.to_vec());
    let Ok(profile) = native::decode(&file[..]) else { return };
    assert_eq!(native::decode(&native::encode(&profile).unwrap()[..]).unwrap(), profile);
    let inlines = bytes.len().is_multiple_of(2);
    show(&profile, inlines, Metric::Cpu);
    compare(&profile, &profile, inlines);
    if let Some(last) = profile.measures.len().checked_sub(1) {
        let mut part = RegionFilter::new(&["*[a-m0]".into()])
            .pass(profile.clone())
            .unwrap_or_else(|_| profile.clone());
        compare(&part, &profile, inlines);
        let steering = Steering { hide: vec!["[a-f]*".into()], ..Steering::default() };
        steering.apply(&mut part, &Selection::default(), inlines);
        show(&part, inlines, Metric::Measure(MeasureId::at(last)));
    }
    let from = profile.lifetime().start.saturating_add(profile.runs[0].wall_ns / 2);
    if let Ok(Some(mut part)) = WindowFilter::new(Some(from), None).pass(profile.clone()) {
        let steering = Steering { focus: vec!["*[a-m]".into()], hide: vec!["[a-f]*".into()] };
        steering.apply(&mut part, &Selection::default(), true);
        show(&part, true, Metric::Cpu);
    }
    let mut merger = Merger::default();
    [profile.clone(), profile].into_iter().for_each(|part| merger.add(part));
    merger.finish().iter().for_each(|sum| sum.validate().unwrap());
}

/// A gmon file, for the program at this path.
pub fn gmon(bytes: &[u8], program: &std::path::Path) {
    let Ok((gmon, _)) = gmon::decode(bytes, Some(bytes.len() as u64)) else { return };
    let program = &Program::open(program).unwrap();
    let settings =
        &Settings { width: 80, static_calls: true, by_line: true, ..Settings::default() };
    let table = &Table::of_program(program, settings).unwrap();
    let figures = &Figures::of(Tally::of(&gmon, table, Some(program), settings), table, settings);
    let text = Text { table, figures, settings };
    text.flat(&mut sink()).and_then(|()| text.graph(&mut sink())).unwrap();
    text.counts(&mut sink()).unwrap();
    assert_eq!(ordering::functions(table, figures).len(), table.rows.len());
    drop((doubts::of(&gmon, program), gmon.bytes_within_limit()));
    if let Ok(profile) = import(&gmon, program, Run::default()) {
        profile.validate().unwrap();
        show(&profile, false, Metric::Cpu);
        compare(&profile, &profile, false);
    }
}

/// What a program writes into its counters. Every 12 bytes are a page, a word in it, whether the
/// recorder looks next, and a value.
pub fn counters(bytes: &[u8]) {
    let (mut arena, log) = (Arena::create(1, 1, Arc::default()).unwrap(), &mut Log::default());
    let memory = arena.lend().unwrap();
    for &[page, low, high, looks, ref value @ ..] in bytes.as_chunks::<12>().0 {
        let page = page.checked_sub(1).map_or(0, |page| FIRST_TABLE + 4096 * usize::from(page));
        let word = usize::from(u16::from_le_bytes([low, high]) % 512);
        memory.write_all_at(value, (page + 8 * word) as u64).unwrap();
        if looks >= 250 {
            arena.collect(looks.is_multiple_of(2), log);
        }
    }
    arena.collect(true, log);
}

/// An ELF file: its headers, its symbols, its unwind tables, and the code of each function.
pub fn prologue(bytes: &[u8]) {
    let file = sys::memory::constant_file("fuzz", bytes).unwrap();
    let Ok(image) = Image::open(file, String::new()) else { return };
    if let Ok(plan) = Plan::of(&image, Wanted::All) {
        assert!(plan.patches.iter().all(|patch| (patch.stub as usize) < plan.assembly.code.len()));
    }
    image.find_object_slot();
    image.system_calls();
    image.drives_profiler();
    image.exported_at(Glibc::IteratePhdr).count();
    image.intentions();
    image.start_up_function();
    for function in image.symbols().iter().map(|symbol| &symbol.addresses) {
        if let Some(entry) = image.entry(function.clone()) {
            // The probe's cookie has 16 bits for the distance.
            assert!(u16::try_from(entry.callee.0.wrapping_sub(entry.probe.0)).is_ok());
        }
        image.mcount_probe();
        image.empty_return(function.clone());
        image.room_at(function.clone());
        image.function_at(ElfAddr(function.end));
        image.cfi().plain_rules(function.start);
        image.unwind_rule(ElfAddr(function.start));
        let resume = crate::elf::Resume { address: function.end, is_after_call: true };
        image.exits(resume);
        image.frame_bytes(resume);
        image.call_before(ElfAddr(function.end));
        image.reach_of_call(ElfAddr(function.start));
    }
}

/// An ELF file, through every planner of stubs. The daemon plans what any user has written.
pub fn planner(bytes: &[u8]) {
    let file = sys::memory::constant_file("fuzz", bytes).unwrap();
    let Ok(image) = Image::open(file, "/fuzz".into()) else { return };
    let starts = Vec::from_iter(image.symbols().iter().map(|symbol| symbol.addresses.start));
    let every = |step: usize| Vec::from_iter(starts.iter().copied().step_by(step).take(64));
    let request = |counts_all, chosen, starts, escapes| {
        let mut request =
            Request { counts_all, chosen, uses_mcount: counts_all, ..Request::default() };
        (request.timed.starts, request.timed.escapes) = (starts, escapes);
        request
    };
    let requests = [
        request(true, Vec::new(), Vec::new(), Vec::new()),
        request(true, Vec::new(), every(1), Vec::new()),
        request(false, every(2), every(3), every(5)),
    ];
    let launched = Plan::timing(&image, Wanted::All, &requests[1].timed);
    let live = requests.iter().map(|request| Plan::live(&image, request));
    for plan in live.chain([launched]).flatten().filter(|plan| plan.obstacle.is_none()) {
        let code = image.main_code().map_or(0..0, |code| code.addresses.clone());
        for patch in plan.patches.iter() {
            assert!((patch.stub as usize) < plan.assembly.code.len());
            assert!(code.start <= patch.start().into() && u64::from(patch.end) <= code.end);
        }
    }
}

/// An ELF file for any machine: its symbols, and the lines of each function.
pub fn dwarf(bytes: &[u8]) {
    let file = sys::memory::constant_file("fuzz", bytes).unwrap();
    let Ok(image) = Image::open_for_names(file, String::new()) else { return };
    let mut lines = Lines::default();
    for function in image.symbols().iter().map(|symbol| &symbol.addresses) {
        for address in function.clone().step_by(5).take(100).map(ElfAddr) {
            let found = lines.at(&image, address);
            assert!(
                found
                    .iter()
                    .rev()
                    .enumerate()
                    .all(|(depth, line)| line.inlined.is_some() == (depth > 0))
            );
        }
    }
    assert!(lines.notes().count() <= 1);
}

/// A symbol, in any language.
pub fn symbol(bytes: &[u8]) {
    let symbol = String::from_utf8_lossy(bytes);
    drop((demangle(&symbol), Style::Auto.apply(&symbol), Style::Ada.apply(&symbol)));
}

/// Inputs that once broke a parser.
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_changed_byte_of_a_profile_with_measures_and_regions_is_fatal() {
        let whole = crate::format::wire::encode(crate::profile::generate::counted_loop(1000));
        for at in 0..whole.len() {
            profile(&[&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat());
        }
    }

    #[test]
    fn no_changed_byte_of_debug_information_is_fatal() {
        use object::{Object, ObjectSection};
        let folder = arcprof_testkit::Folder::new("unused");
        folder.run("gcc -O2 -g src/inlined.c -o inlined");
        let whole = std::fs::read(folder.path("inlined")).unwrap();
        let elf = object::File::parse(&whole[..]).unwrap();
        let sections =
            elf.sections().filter(|section| section.name().unwrap().starts_with(".debug_"));
        let places = sections
            .filter_map(|section| section.file_range())
            .flat_map(|(start, size)| start..start + size);
        let mut tried = 0;
        for (at, byte) in places.flat_map(|at| [0, 0x7f, 0xff].map(|byte| (at as usize, byte))) {
            dwarf(&[&whole[..at], &[byte], &whole[at + 1..]].concat());
            tried += 1;
        }
        assert!(tried > 3000);
    }

    /// `ARCPROF_MUTANTS` says how many to try.
    #[test]
    fn no_changed_code_breaks_a_planner() {
        use object::{Object, ObjectSection};
        let folder = arcprof_testkit::Folder::new("unused");
        folder.run("gcc -O2 -Wl,-z,noseparate-code src/work.c -o work");
        let whole = std::fs::read(folder.path("work")).unwrap();
        let elf = object::File::parse(&whole[..]).unwrap();
        let parts = [".text", ".text", ".text", ".eh_frame", ".symtab"]
            .map(|name| elf.section_by_name(name).unwrap().file_range().unwrap());
        let mutants = std::env::var("ARCPROF_MUTANTS").map_or(1000, |text| text.parse().unwrap());
        let mut chance = 1_u64;
        for _ in 0..mutants {
            let mut bytes = whole.clone();
            for (start, size) in parts.into_iter().cycle().take(1 + (chance >> 60) as usize) {
                chance = chance.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                bytes[(start + (chance >> 33) % size) as usize] = (chance >> 20) as u8;
            }
            planner(&bytes);
        }
    }

    #[test]
    fn a_function_that_ends_at_the_last_address_has_no_padding() {
        let folder = arcprof_testkit::Folder::new("unused");
        folder.write("f.s", ".globl f\n.type f, @function\nf: ret\n.size f, -1\n");
        folder.run("gcc -shared -nostdlib f.s -o f.so");
        let bytes = std::fs::read(folder.path("f.so")).unwrap();
        prologue(&bytes);
        let image =
            Image::open(sys::memory::constant_file("f", &bytes).unwrap(), String::new()).unwrap();
        let function = image.symbols().named("f").unwrap().addresses.clone();
        assert_eq!(
            (function.end, image.room_at(function.clone())),
            (u64::MAX, u64::MAX - function.start)
        );
    }

    #[test]
    fn a_table_that_claims_gigabytes_is_reported_and_not_read() {
        use std::os::unix::fs::MetadataExt;

        use crate::replay::{EngineEvent, Gap, Timed};
        let (mut arena, mut log) = (Arena::create(1, 1, Arc::default()).unwrap(), Log::default());
        let (memory, pages_and_ready) = (arena.lend().unwrap(), [1_u32 << 19, 1]);
        memory.write_all_at(bytemuck::bytes_of(&pages_and_ready), FIRST_TABLE as u64).unwrap();
        arena.collect(true, &mut log);
        let is_damage = |timed: &Timed| matches!(timed.event, EngineEvent::Missed(Gap::Damaged));
        assert!(log.0.iter().any(is_damage) && memory.metadata().unwrap().blocks() < 10_000);
    }
}

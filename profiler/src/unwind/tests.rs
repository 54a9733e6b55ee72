//! The unwinder on saved registers and stacks, for the code in `tests.s`.

use std::collections::HashMap;
use std::fs::File;
use std::process::Command;

use object::{Object, ObjectSymbol};

use super::*;
use crate::target::files::{ANONYMOUS, Files};

const STACK: u64 = 0x7000_0000;
const GENERATED: u64 = 0x6000_0000;
/// A word that is no address of anything.
const JUNK: u64 = 0x1234;
const AX: usize = 0;

struct Program {
    labels: HashMap<String, u64>,
    space: Space,
}

/// A thread at a label, with these words on its stack.
struct Thread {
    registers: [u64; REGISTERS],
    words: Vec<u64>,
}

/// What was found for a thread.
#[derive(Debug, PartialEq)]
struct Found {
    /// For the leaf its own address, and for each caller the return address.
    addresses: Vec<u64>,
    is_whole: bool,
}

/// The address of a word on the stack.
fn slot(index: u64) -> u64 {
    STACK + 8 * index
}

impl Program {
    fn build(is_stripped: bool) -> Program {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("code.s"), include_str!("tests.s")).unwrap();
        let script = "gcc -nostdlib -static -no-pie code.s -o named && strip named -o stripped";
        let built = Command::new("sh").args(["-c", script]).current_dir(&folder).status();
        assert!(built.unwrap().success());
        let named = std::fs::read(folder.path().join("named")).unwrap();
        let mut labels = HashMap::new();
        for symbol in object::File::parse(&*named).unwrap().symbols() {
            labels.insert(symbol.name().unwrap().to_owned(), symbol.address());
        }
        let (files, name) = (Files::default(), if is_stripped { "stripped" } else { "named" });
        let code = files.open(File::open(folder.path().join(name)).unwrap(), name.into()).unwrap();
        let (text, mut space) = (code.main_code().unwrap(), Space::default());
        space.insert(Mapping::new(text.addresses.clone(), text.offset, code.clone()));
        let generated = GENERATED..GENERATED + 4096;
        space.insert(Mapping::new(
            generated,
            crate::profile::FileOffset(0),
            files.nameless(ANONYMOUS),
        ));
        Program { labels, space }
    }

    fn with_and_without_symbols() -> [Program; 2] {
        [Program::build(false), Program::build(true)]
    }

    fn at(&self, label: &str) -> u64 {
        self.labels[label]
    }

    /// A thread under `framed`, whose frame follows these words and the return address.
    fn under_framed(&self, label: &str, own_words: &[u64], returns_to: &str) -> Thread {
        let rest = [self.at(returns_to), JUNK, JUNK, 0, self.at("in_start")];
        let mut thread = self.thread(label, &[own_words, &rest].concat());
        thread.registers[BP] = slot(own_words.len() as u64 + 3);
        thread
    }

    fn thread(&self, label: &str, words: &[u64]) -> Thread {
        let mut registers = [JUNK; REGISTERS];
        (registers[SP], registers[IP]) = (STACK, self.at(label));
        Thread { registers, words: words.to_vec() }
    }

    fn unwind_sample(&self, unwinder: &mut Unwinder, sample: &Sample) -> Found {
        let (beyond, mut places) = (Beyond { tid: 1, readings: &|_| Vec::new() }, Vec::new());
        let kind = unwinder.unwind(sample, &self.space, false, &beyond, &mut places);
        let mut addresses = Vec::from_iter(places.iter().map(|place| place.address.0 + 1));
        addresses[0] -= 1;
        Found { addresses, is_whole: !kind.truncated }
    }

    fn unwind(&self, thread: &Thread) -> Found {
        self.unwind_sample(&mut Unwinder::new(&FunctionFilter::default()), &thread.sample())
    }

    fn stack(&self, labels: &[&str], is_whole: bool) -> Found {
        Found { addresses: labels.iter().map(|label| self.at(label)).collect(), is_whole }
    }

    #[track_caller]
    fn expect_under_framed(&self, label: &str, own_words: &[u64], returns_to: &str) {
        let found = self.unwind(&self.under_framed(label, own_words, returns_to));
        assert_eq!(found, self.stack(&[label, returns_to, "in_start"], true), "at {label}");
    }
}

impl Thread {
    fn sample(&self) -> Sample {
        let stack = self.words.iter().flat_map(|word| word.to_le_bytes()).collect();
        Sample { registers: Some(self.registers), stack, ..Sample::default() }
    }
}

#[test]
fn a_leaf_with_no_rule_keeps_its_caller() {
    for program in Program::with_and_without_symbols() {
        for call in ["after_leaf", "after_forwarder", "after_pointer", "after_ambiguous"] {
            program.expect_under_framed("in_leaf", &[], call);
        }
    }
}

#[test]
fn a_return_address_that_an_earlier_indirect_call_has_left_is_not_taken_for_the_caller() {
    for program in Program::with_and_without_symbols() {
        let stale = program.at("after_pointer");
        program.expect_under_framed("in_switcher", &[stale], "after_switcher");
        let found =
            program.unwind(&program.under_framed("in_dropper", &[stale; 3], "after_dropper"));
        assert_eq!(found, program.stack(&["in_dropper"], false));
    }
}

#[test]
fn a_frame_pointer_that_assembly_has_saved_and_reused_is_restored() {
    for program in Program::with_and_without_symbols() {
        program.expect_under_framed("saver", &[], "after_saver");
        program.expect_under_framed("saver_after_push", &[JUNK], "after_saver");
        program.expect_under_framed("saver_after_pop", &[JUNK], "after_saver");
        let own_words = [program.at("after_pointer"), JUNK, JUNK, slot(8), JUNK];
        let mut thread = program.under_framed("in_saver", &own_words, "after_saver");
        thread.registers[BP] = JUNK;
        let truth = program.stack(&["in_saver", "after_saver", "in_start"], true);
        assert_eq!(program.unwind(&thread), truth);
    }
}

#[test]
fn a_realigned_stack_is_followed_through_its_saved_pointer() {
    for program in Program::with_and_without_symbols() {
        program.expect_under_framed("aligner", &[], "after_aligner");
        program.expect_under_framed("in_aligner", &[0, slot(6), 0, 0, 0, 0], "after_aligner");
        let mut thread = program.under_framed("aligner_before_store", &[0, 0], "after_aligner");
        thread.registers[AX] = slot(2);
        let truth = program.stack(&["aligner_before_store", "after_aligner", "in_start"], true);
        assert_eq!(program.unwind(&thread), truth);
    }
}

#[test]
fn a_switch_is_not_taken_for_a_tail_call() {
    for program in Program::with_and_without_symbols() {
        program.expect_under_framed("in_switcher", &[JUNK], "after_switcher");
    }
}

#[test]
fn each_instruction_of_a_lazy_plt_has_its_caller() {
    for program in Program::with_and_without_symbols() {
        program.expect_under_framed("lazy_entry", &[], "after_lazy_entry");
        program.expect_under_framed("lazy_push", &[], "after_lazy_entry");
        program.expect_under_framed("plt_head", &[0], "after_lazy_entry");
        program.expect_under_framed("plt_head_jump", &[JUNK, 0], "after_lazy_entry");
    }
}

#[test]
fn a_function_that_never_returns_is_read_from_its_entry_or_else_ends_the_stack() {
    let [named, stripped] = Program::with_and_without_symbols();
    // The stale word would be the return address of the function that comes next in the file.
    named.expect_under_framed("in_quitter", &[named.at("after_pointer")], "after_quitter");
    let stale = [stripped.at("after_pointer")];
    let found = stripped.unwind(&stripped.under_framed("in_quitter", &stale, "after_quitter"));
    assert_eq!(found, stripped.stack(&["in_quitter"], false));
}

#[test]
fn the_frame_pointer_never_skips_a_caller() {
    let program = Program::build(true);
    for outer_call in ["in_start", "in_start_by_pointer"] {
        let mut thread = program.under_framed("spinner", &[], "after_spinner");
        *thread.words.last_mut().unwrap() = program.at(outer_call);
        let mut unwinder = Unwinder::new(&FunctionFilter::default());
        let found = program.unwind_sample(&mut unwinder, &thread.sample());
        assert_eq!(found, program.stack(&["spinner"], false));
        assert!(matches!(unwinder.truncation, Some(Truncation::NoRule(_))));
    }
}

#[test]
fn a_call_of_another_function_is_no_caller() {
    for program in Program::with_and_without_symbols() {
        let found = program.unwind(&program.under_framed("in_leaf", &[], "after_saver"));
        assert_eq!(found, program.stack(&["in_leaf"], false));
    }
}

#[test]
fn a_rule_that_leads_to_no_return_address_gives_way_to_the_code() {
    for program in Program::with_and_without_symbols() {
        program.expect_under_framed("in_liar", &[program.at("in_framed")], "after_liar");
    }
}

#[test]
fn a_word_in_the_red_zone_is_found_in_the_frame_unless_there_are_two() {
    let program = Program::build(true);
    program.expect_under_framed("in_hider", &[JUNK, slot(3), JUNK], "after_hider");
    let own_words = [slot(2), slot(3), program.at("after_hider")];
    let found = program.unwind(&program.under_framed("in_hider", &own_words, "after_hider"));
    assert_eq!(found, program.stack(&["in_hider"], false));
}

#[test]
fn a_stack_ends_at_the_frame_that_a_handler_on_another_stack_has_interrupted() {
    let program = Program::build(false);
    for other_stack in [STACK - (1 << 20), STACK + (1 << 20)] {
        let words = [program.at("in_restorer"), other_stack, program.at("liar")];
        let mut unwinder = Unwinder::new(&FunctionFilter::default());
        let sample = program.thread("in_leaf", &words).sample();
        let found = program.unwind_sample(&mut unwinder, &sample);
        assert_eq!((found.addresses.len(), found.is_whole), (3, false));
        assert!(unwinder.truncation == Some(Truncation::OtherStack));
    }
}

#[test]
fn a_return_address_that_was_planted_starts_a_whole_stack() {
    for program in Program::with_and_without_symbols() {
        let found = program.unwind(&program.thread("in_leaf", &[program.at("context_end"), JUNK]));
        assert_eq!(found, program.stack(&["in_leaf", "context_end"], true));
        let found = program.unwind(&program.thread("in_leaf", &[program.at("saver"), JUNK]));
        assert_eq!(found, program.stack(&["in_leaf"], false));
    }
}

#[test]
fn a_trampoline_of_pythons_is_passed_whether_or_not_it_saves_the_frame_pointer() {
    let program = Program::build(false);
    for saves in [false, true] {
        let own_words = [GENERATED + 6, if saves { slot(5) } else { JUNK }];
        let mut thread = program.under_framed("in_evaluator", &own_words, "after_pointer");
        if saves {
            thread.registers[BP] = slot(1);
        }
        let mut truth = program.stack(&["in_evaluator", "after_pointer", "in_start"], true);
        truth.addresses.insert(1, GENERATED + 6);
        assert_eq!(program.unwind(&thread), truth);
    }
}

#[test]
fn generated_code_with_no_frame_pointer_ends_the_stack() {
    let program = Program::build(false);
    let thread = program.under_framed("in_leaf", &[GENERATED + 6, JUNK], "after_pointer");
    let mut unwinder = Unwinder::new(&FunctionFilter::default());
    let found = program.unwind_sample(&mut unwinder, &thread.sample());
    assert_eq!(
        found,
        Found { addresses: vec![program.at("in_leaf"), GENERATED + 6], is_whole: false }
    );
    assert!(unwinder.truncation == Some(Truncation::GeneratedCode));
}

#[test]
fn the_kernels_walk_goes_on_where_the_copy_ends() {
    let program = Program::build(false);
    let mut sample = program.under_framed("in_leaf", &[], "after_leaf").sample();
    sample.stack.truncate(16);
    sample.chain = vec![program.at("in_leaf"), program.at("in_start")];
    let found = program.unwind_sample(&mut Unwinder::new(&FunctionFilter::default()), &sample);
    assert_eq!(found, program.stack(&["in_leaf", "after_leaf", "in_start"], true));
}

#[test]
fn the_frame_pointer_of_a_sleeping_thread_is_worked_out_from_the_code() {
    let program = Program::build(false);
    let stack = program.under_framed("in_leaf", &[], "after_leaf").sample().stack;
    let sample = Sample::peeked(STACK, program.at("in_leaf"), stack);
    let found = program.unwind_sample(&mut Unwinder::new(&FunctionFilter::default()), &sample);
    assert_eq!(found, program.stack(&["in_leaf", "after_leaf", "in_start"], true));
}

//! The functions that `--count` or `--latency` names, and that get no count or no times.

use crate::instrument::FunctionFilter;
use crate::replay::Note;
use crate::symbolize::demangle;
use crate::target::files::Code;

/// What is to be said of those in one file.
pub fn notes(filter: &FunctionFilter, code: &Code) -> Vec<Note> {
    let mut notes = Vec::new();
    let uncounted = filter.uncounted(code);
    if !uncounted.is_empty() {
        let names = uncounted.iter().map(|function| demangle(&function.symbol.name));
        notes.push(Note::ChosenInVain(names.collect()));
    }
    for function in filter.timed.of(code).iter() {
        if !filter.can_time(code, &function.symbol) {
            notes.push(Note::NotTimed(demangle(&function.symbol.name)));
        }
    }
    if let Some(matches) = filter.timed.too_many_in(code) {
        notes.push(Note::TooManyTimed(code.name().into(), matches));
    }
    notes
}

//! The functions and the modules, as the page knows them.

use serde::Serialize;
use serde::ser::Serializer;

use super::labels::Labels;
use super::mine;
use crate::analysis::HIDDEN;
use crate::profile::{FunctionId, Profile, printable};
use crate::report::View;

/// The bits of [`Function::flags`], which `data.js` reads.
const INSTRUMENTED: u8 = 1;
const LISTED: u8 = 2;
const MINE: u8 = 4;
const IN_FOCUS: u8 = 8;
const INLINED: u8 = 16;

#[derive(Default)]
pub struct Function {
    pub name: String,
    /// Empty if it is the name, and so is the symbol.
    label: String,
    symbol: String,
    qualifier: String,
    module: u32,
    flags: u8,
    /// The names and the symbols of the other functions at its address.
    aliases: Vec<String>,
}

/// As a list, since there may be very many.
impl Serialize for Function {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let Function { name, label, symbol, qualifier, module, flags, aliases } = self;
        (name, label, symbol, qualifier, module, flags, aliases).serialize(to)
    }
}

fn flag(bit: u8, is_set: bool) -> u8 {
    if is_set { bit } else { 0 }
}

/// They end with the stand-in for hidden code.
pub fn functions(view: &View, width: usize) -> Vec<Function> {
    let View { profile, selection, .. } = view;
    let (labels, mine) = (Labels::new(profile, width), mine::of(profile));
    let mut rows = Vec::with_capacity(profile.functions.len() + 1);
    for (index, function) in profile.functions.iter().enumerate() {
        let (id, name) = (FunctionId::at(index), printable(&function.name));
        let unless_same = |other: String| if other == name { String::new() } else { other };
        let aliases = function.aliases.iter().flat_map(|alias| [&alias.name, &alias.symbol]);
        let mut aliases = Vec::from_iter(aliases.map(|text| printable(text)));
        aliases.dedup();
        rows.push(Function {
            label: unless_same(labels.of(id).text()),
            symbol: unless_same(printable(&function.symbol)),
            qualifier: printable(&labels.names.qualifier(id)),
            module: function.module.0,
            flags: flag(INSTRUMENTED, function.instrumented)
                | flag(LISTED, selection.shows(id))
                | flag(MINE, mine[index])
                | flag(IN_FOCUS, selection.focus.as_ref().is_some_and(|focus| focus[index]))
                | flag(INLINED, function.inlined),
            aliases,
            name,
        });
    }
    let flags = MINE | flag(LISTED, selection.functions.is_none());
    rows.push(Function { name: HIDDEN.into(), flags, ..Function::default() });
    rows
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Module {
    path: String,
    build: String,
    /// Whether its calls were counted.
    own: bool,
    is_program: bool,
}

pub fn modules(profile: &Profile) -> Vec<Module> {
    let programs = mine::programs(profile);
    let modules = profile.modules.iter().enumerate().map(|(index, module)| Module {
        path: printable(&module.path),
        build: module.build(),
        own: module.instrumented,
        is_program: programs.contains(&index),
    });
    modules.collect()
}

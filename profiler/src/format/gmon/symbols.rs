//! The symbol table that `gprof -S` takes: lines such as `0000000000001130 T main`, as from `nm`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use crate::profile::{ModuleId, Profile};

/// The functions that a module's gmon file refers to, by address.
pub fn of(profile: &Profile, module: ModuleId) -> BTreeMap<u64, String> {
    let mut table = BTreeMap::new();
    let mut end = profile[module].anchor.0;
    for location in &profile.locations {
        let function = &profile[location.function];
        if function.module == module {
            // Code with no symbol has no start either.
            let start = if function.size == 0 { location.address } else { function.start }.0;
            table.entry(start).or_insert_with(|| function.symbol.clone());
            end = end.max(start.saturating_add(function.size)).max(location.address.0);
        }
    }
    table.entry(profile[module].anchor.0).or_insert_with(|| "_init".into());
    // gprof takes a function to end where the next begins.
    table.entry(end.saturating_add(16)).or_insert_with(|| "etext".into());
    table
}

/// Every symbol is marked as global, since gprof drops the local ones that have a dot.
pub fn encode(table: &BTreeMap<u64, String>) -> Vec<u8> {
    let line = |(address, name): (&u64, &String)| {
        let name = name.replace(|letter: char| letter.is_whitespace() || letter.is_control(), "_");
        // gprof reads a line into 1024 bytes.
        format!("{address:016x} T {}\n", &name[..name.floor_char_boundary(1000)])
    };
    table.iter().map(line).collect::<String>().into_bytes()
}

/// The address and the name of each symbol in code, and whether it is local.
pub fn decode(text: &str) -> Result<Vec<(u64, &str, bool)>> {
    let mut symbols = Vec::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let mut words = line.split_whitespace();
        // nm gives an undefined symbol no address.
        let (Some(address), Some(kind), Some(name)) = (words.next(), words.next(), words.next())
        else {
            continue;
        };
        let address = u64::from_str_radix(address.trim_start_matches("0x"), 16)
            .ok()
            .with_context(|| format!("line {number} does not start with an address"))?;
        if let "T" | "t" | "W" = kind {
            symbols.push((address, name, kind == "t"));
        }
    }
    ensure!(!symbols.is_empty(), "it has no line such as `0000000000001130 T main`");
    Ok(symbols)
}

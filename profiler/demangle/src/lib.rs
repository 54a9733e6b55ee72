//! Symbols as their programmers wrote them, in the spelling of GNU's `c++filt` and gprof.
//!
//! Any text is safe to give. A symbol that is malformed, or nests or grows without end, stays as it is.
//!
//! These are the distinct symbols that GNU `c++filt` 2.40 demangles in Debian 12's files, and what becomes of
//! them. The tests hold the last column to one in a thousand.
//!
//! | Symbols of | Number | `cpp_demangle` 0.6 refuses | It spells otherwise | This crate does either |
//! |---|--:|--:|--:|--:|
//! | `libstdc++.a` of gcc 12 | 8,025 | 470 | 498 | 0 |
//! | The libraries of LLVM and clang 19 | 85,198 | 0 | 7,352 | 0 |
//! | arcprof's `tests/programs/modern.cpp`, by g++ | 788 | 74 | 201 | 0 |

mod ada;
mod cpp;
mod cursor;
mod d;
#[cfg(test)]
mod tests;

/// The values of gprof's `--demangle`.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Style {
    /// C++ and Rust.
    #[default]
    Auto,
    /// D alone.
    D,
    /// Ada alone. Any other symbol is put in angle brackets.
    Ada,
    /// Symbols stay as they are.
    None,
}

fn rust(symbol: &str) -> Option<String> {
    let name = rustc_demangle::try_demangle(symbol).ok()?;
    // A C++ name with no parameters is valid in Rust's old scheme too, but has no hash to drop.
    let short = format!("{name:#}");
    (symbol.starts_with("_R") || short != name.to_string()).then_some(short)
}

/// A compiler's clone has its function's name and a suffix, which is spelled as in C++.
fn d_or_its_clone(symbol: &str) -> Option<String> {
    let Some((function, suffix)) = symbol.split_once('.') else { return d::demangle(symbol) };
    Some(format!("{} [clone .{suffix}]", d::demangle(function)?))
}

fn fortran(symbol: &str) -> Option<String> {
    let (module, procedure) = symbol.strip_prefix("__")?.split_once("_MOD_")?;
    Some(format!("{}::{procedure}", module.replace('.', "::")))
}

/// The name for reports, in any language that a symbol tells by itself. Ada's look like C's.
pub fn demangle(symbol: &str) -> String {
    if let Some(target) = symbol.strip_suffix("@plt").filter(|target| !target.ends_with("@plt")) {
        return demangle(target) + "@plt";
    }
    rust(symbol)
        .or_else(|| cpp::demangle(symbol, false))
        .or_else(|| d_or_its_clone(symbol))
        .or_else(|| fortran(symbol))
        .unwrap_or_else(|| symbol.into())
}

impl Style {
    /// The name that GNU gprof shows.
    pub fn apply(self, symbol: &str) -> String {
        // On 64-bit PowerPC, the symbol of a function's code begins with a dot.
        let (dots, bare) = symbol.split_at(symbol.len() - symbol.trim_start_matches('.').len());
        let name = match self {
            Style::Auto => rust(bare).or_else(|| cpp::demangle(bare, true)),
            Style::D => d::demangle(bare),
            Style::Ada => ada::demangle(bare)
                .or_else(|| Some(format!("<{}>", bare.strip_prefix("_ada_").unwrap_or(bare)))),
            Style::None => None,
        };
        name.map_or_else(|| symbol.into(), |name| format!("{dots}{name}"))
    }
}

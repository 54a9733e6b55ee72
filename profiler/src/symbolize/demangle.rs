//! Symbols as C++, Rust and Fortran programmers wrote them.

fn rust(symbol: &str) -> Option<String> {
    let name = rustc_demangle::try_demangle(symbol).ok()?;
    // A C++ name with no parameters is valid in Rust's old scheme too, but has no hash to drop.
    let short = format!("{name:#}");
    (symbol.starts_with("_R") || short != name.to_string()).then_some(short)
}

fn cpp(symbol: &str) -> Option<String> {
    // A plain name such as `f` would read as a type.
    cpp_demangle::Symbol::new(symbol.starts_with("_Z").then_some(symbol)?).ok()?.demangle().ok()
}

fn fortran(symbol: &str) -> Option<String> {
    let (module, procedure) = symbol.strip_prefix("__")?.split_once("_MOD_")?;
    Some(format!("{module}::{procedure}"))
}

pub fn demangle(symbol: &str) -> String {
    if let Some(target) = symbol.strip_suffix("@plt") {
        return demangle(target) + "@plt";
    }
    rust(symbol)
        .or_else(|| cpp(symbol))
        .or_else(|| fortran(symbol))
        .unwrap_or_else(|| symbol.into())
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn each_language_gets_its_own_spelling() {
        for (symbol, name) in [
            ("_Z4scanl", "scan(long)"),
            ("_Z4foldi.isra.0", "fold(int) [clone .isra.0]"),
            ("_ZN4grid4stepEv@plt", "grid::step()@plt"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_RNvCs1234_5crate4work", "crate::work"),
            ("__mesh_MOD_refine", "mesh::refine"),
            ("f", "f"),
            ("fold.isra.0", "fold.isra.0"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }
}

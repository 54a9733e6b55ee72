use arcprof_testkit::Folder;

use super::{Style, demangle};

#[test]
fn each_language_gets_its_own_spelling() {
    for (symbol, name) in [
        ("_Z4scanl", "scan(long)"),
        ("_Z4foldi.isra.0", "fold(int) [clone .isra.0]"),
        ("_ZN4grid4stepEv@plt", "grid::step()@plt"),
        ("_ZSt10_ConstructIiJEEvPT_DpOT0_", "void std::_Construct<int>(int*)"),
        ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
        ("_RNvCs1234_5mixer4work", "mixer::work"),
        ("__mesh_MOD_refine", "mesh::refine"),
        ("__mesh.inner_MOD_refine", "mesh::inner::refine"),
        ("_D4mesh6refineFiAyaZv", "mesh.refine(int, immutable(char)[])"),
        ("_D4mesh6refineFiZv.part.0", "mesh.refine(int) [clone .part.0]"),
        ("_DYNAMIC", "_DYNAMIC"),
        ("mesh__refine", "mesh__refine"),
        ("f", "f"),
        ("fold.isra.0", "fold.isra.0"),
    ] {
        assert_eq!(demangle(symbol), name);
    }
}

/// Holds the symbols that `listing` prints against c++filt's names for them, and returns how many
/// there are. Where c++filt gives up, we need not.
#[track_caller]
fn compare(folder: &Folder, listing: &str, options: &str, ours: impl Fn(&str) -> String) -> usize {
    let symbols =
        folder.run(&format!("{listing} | sed 's/.* //; s/@.*//' | sort -u | tee symbols")).out;
    let names = folder.run(&format!("c++filt --no-recurse-limit {options} < symbols")).out;
    let pairs =
        Vec::from_iter(symbols.lines().zip(names.lines()).filter(|(symbol, name)| symbol != name));
    let wrong = Vec::from_iter(pairs.iter().filter(|(symbol, name)| ours(symbol) != *name));
    let example = wrong
        .iter()
        .min_by_key(|(symbol, _)| symbol.len())
        .map(|(symbol, name)| (symbol, name, ours(symbol)));
    assert!(
        wrong.len() <= pairs.len() / 1000,
        "{} of {} differ: {example:#?}",
        wrong.len(),
        pairs.len()
    );
    pairs.len()
}

#[test]
fn the_names_in_libstdcxx_and_llvm_are_cxxfilts() {
    let folder = Folder::new("unused");
    let standard = "nm --quiet $(g++ -print-file-name=libstdc++.a) | grep ' _Z'";
    assert!(compare(&folder, standard, "", demangle) > 5000);
    assert!(compare(&folder, standard, "--no-verbose", |symbol| Style::Auto.apply(symbol)) > 5000);
    let llvm = "nm -D $(ldd $(command -v clang-19) | grep -o '/[^ ]*lib\\(LLVM\\|clang\\)[^ ]*') | grep ' _Z'";
    assert!(compare(&folder, llvm, "", demangle) > 50_000);
}

#[test]
fn the_names_in_a_modern_program_are_cxxfilts() {
    let folder = Folder::new("unused");
    for compiler in ["g++", "clang++-19"] {
        let listing =
            format!("{compiler} -std=c++20 -c src/modern.cpp && nm modern.o | grep ' _Z'");
        assert!(compare(&folder, &listing, "", demangle) > 400);
        let symbols = folder.run("cat symbols").out;
        assert_eq!(symbols.lines().find(|symbol| demangle(symbol) == *symbol), None);
    }
}

#[test]
fn the_names_in_the_libraries_of_d_and_ada_are_gnus() {
    let folder = Folder::new("unused");
    for (library, name, style) in
        [("gphobos.so.3", "dlang", Style::D), ("gnat-12.so", "gnat", Style::Ada)]
    {
        let listing = format!("nm -D --defined-only /usr/lib/x86_64-linux-gnu/lib{library}");
        assert!(
            compare(&folder, &listing, &format!("-s {name}"), |symbol| style.apply(symbol))
                > 10_000
        );
    }
}

#[test]
fn a_symbol_that_nests_or_grows_without_end_stays_as_it_is() {
    let digit = |number| char::from_digit(number, 36).unwrap().to_ascii_uppercase();
    let doubling: String = (0..35).map(|level| format!("S_IS{0}_S{0}_E", digit(level))).collect();
    for symbol in [
        format!("_Z1f{}i", "P".repeat(100_000)),
        format!("_Z1fI{}", "J".repeat(100_000)),
        format!("_Z{}", "Z".repeat(100_000)),
        format!("_ZN{}E", "1a".repeat(100_000)),
        format!("_Z1f1aIiE{doubling}"),
        "_Z1fIT_EvT_".into(),
        format!("_D1fF{}iZv", "P".repeat(100_000)),
        "_D1fFPQbZv".into(),
    ] {
        assert!(demangle(&symbol) == symbol, "{}", &symbol[..10]);
    }
}

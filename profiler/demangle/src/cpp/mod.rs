//! C++ names, as the Itanium ABI mangles them and as GNU's tools spell them.
//!
//! The parser makes a [`tree`], and the printer walks it. The grammar is in section 5.1 of the ABI.

mod declarators;
mod expressions;
mod names;
mod parser;
mod print;
mod tree;
mod types;

use parser::Parser;

/// `is_brief` has `std::string` and the streams keep their short names, as gprof and nm do.
pub fn demangle(symbol: &str, is_brief: bool) -> Option<String> {
    // Old compilers wrote no end to the scope of a dependent name. Only a failure tells which it is.
    let parse = |ends_scopes| Parser::new(symbol, is_brief, ends_scopes).symbol();
    let (nodes, root) = parse(true).or_else(|| parse(false))?;
    print::print(&nodes, root)
}

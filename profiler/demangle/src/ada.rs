//! Ada's names as GNAT encodes them: in lower case, with `__` for a dot and capitals for marks.

use super::cursor::Cursor;

const OPERATORS: &[(&str, &str)] = &[
    ("Oabs", "abs"),
    ("Oadd", "+"),
    ("Oand", "and"),
    ("Oconcat", "&"),
    ("Odivide", "/"),
    ("Oeq", "="),
    ("Oexpon", "**"),
    ("Oge", ">="),
    ("Ogt", ">"),
    ("Ole", "<="),
    ("Olt", "<"),
    ("Omod", "mod"),
    ("Omultiply", "*"),
    ("One", "/="),
    ("Onot", "not"),
    ("Oor", "or"),
    ("Orem", "rem"),
    ("Osubtract", "-"),
    ("Oxor", "xor"),
];
/// What the compiler makes for a type or a package. Nothing after one of these is shown.
const GENERATED: &[(&str, &str)] = &[
    ("DF", ".Finalize"),
    ("DA", ".Adjust"),
    ("___elabb", "'Elab_Body"),
    ("___elabs", "'Elab_Spec"),
    ("___size", "'Size"),
    ("___alignment", "'Alignment"),
    ("___assign", ".\":=\""),
];
const STREAMS: &[(&str, &str)] =
    &[("SR", "'Read"), ("SW", "'Write"), ("SI", "'Input"), ("SO", "'Output")];

fn word(input: &mut Cursor) -> Option<String> {
    if let Some(sign) = input.choose(OPERATORS) {
        return Some(format!("\"{sign}\""));
    }
    let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    let mut word =
        String::from(input.peek().is_ascii_lowercase().then(|| input.take_while(is_plain))?);
    while input.0.strip_prefix('_').is_some_and(|rest| rest.starts_with(is_plain)) {
        input.eat("_");
        word.extend(["_", input.take_while(is_plain)]);
    }
    Some(word)
}

/// Steps over the mark of something that is declared in a package's body.
fn skip_nesting(input: &mut Cursor) {
    if input.eat("X") {
        input.take_while(|letter| letter == 'b' || letter == 'n');
    }
}

/// Whether only what tells overloaded or nested subprograms apart is left.
fn is_ending(mut input: Cursor) -> bool {
    if input.eat("_E") || input.eat("_B") {
        input.digits();
        return input.0 == "s";
    }
    if input.eat("__") {
        input.take_while(|letter| letter.is_ascii_digit() || letter == '_');
        skip_nesting(&mut input);
    }
    input.0.is_empty() || input.eat(".") && input.number().is_some() && input.0.is_empty()
}

/// `None` for a symbol that is not a subprogram's.
pub fn demangle(symbol: &str) -> Option<String> {
    let (mut input, mut name) = (Cursor(symbol), String::new());
    input.eat("_ada_");
    if !input.peek().is_ascii_lowercase() {
        return None;
    }
    loop {
        name += &word(&mut input)?;
        // The body of a task, and the two forms of a protected subprogram.
        if ["TKB", "P", "N"].contains(&input.0) {
            return Some(name);
        }
        if !input.eat("TK__") {
            skip_nesting(&mut input);
            name += input.choose(STREAMS).unwrap_or_default();
            if let Some(ending) = input.choose(GENERATED) {
                return Some(name + ending);
            }
            match input.0.strip_prefix("__").map(Cursor) {
                Some(rest) if !rest.peek().is_ascii_digit() => input = rest,
                _ => return is_ending(input).then_some(name),
            }
        }
        name.push('.');
    }
}

//! D's names, by the section "Name Mangling" of its specification, as GNU's tools spell them.

mod types;
mod values;

use super::cursor::{Cursor, MAX_DEPTH, MAX_LENGTH};

/// Data that the compiler makes for a scope.
const GENERATED: &[(&str, &str)] = &[
    ("6__initZ", "initializer for "),
    ("6__vtblZ", "vtable for "),
    ("7__ClassZ", "ClassInfo for "),
    ("11__InterfaceZ", "Interface for "),
    ("12__ModuleInfoZ", "ModuleInfo for "),
];
const TEMPLATE_STARTS: &[&str] = &["__T", "__U"];

struct Parser<'a> {
    symbol: &'a str,
    input: Cursor<'a>,
    depth: usize,
    /// How much has been written, in all the parts that were tried.
    work: usize,
}

pub fn demangle(symbol: &str) -> Option<String> {
    if symbol == "_Dmain" {
        return Some("D main".into());
    }
    let mut parser = Parser { symbol, input: Cursor(symbol), depth: 0, work: 0 };
    parser.declaration().filter(|_| parser.input.0.is_empty())
}

impl<'a> Parser<'a> {
    /// Every recursion of the grammar passes through here.
    fn nested(&mut self, rule: impl FnOnce(&mut Self) -> Option<String>) -> Option<String> {
        self.depth += 1;
        let text = (self.depth < MAX_DEPTH && self.work < 16 * MAX_LENGTH).then(|| rule(self));
        self.depth -= 1;
        self.work += 16 + text.iter().flatten().map(String::len).sum::<usize>();
        text?.filter(|text| text.len() < MAX_LENGTH)
    }

    /// Where the back reference that comes next points, and what follows it.
    fn reference(&self) -> Option<(Cursor<'a>, Cursor<'a>)> {
        let mut rest = self.input;
        rest.expect("Q")?;
        let high = rest.take_while(|letter| letter.is_ascii_uppercase());
        let low = rest.take(1).filter(|letter| letter.as_bytes()[0].is_ascii_lowercase())?;
        let distance = high.bytes().chain(low.bytes()).try_fold(0_usize, |sum, digit| {
            sum.checked_mul(26)?.checked_add(usize::from(digit.to_ascii_lowercase() - b'a'))
        })?;
        let start = self.symbol.len().checked_sub(self.input.0.len().checked_add(distance)?)?;
        Some((Cursor(self.symbol.get(start..)?), rest))
    }

    /// Applies a rule where the back reference that comes next points.
    fn again(&mut self, rule: impl FnOnce(&mut Self) -> Option<String>) -> Option<String> {
        let (earlier, rest) = self.reference()?;
        self.input = earlier;
        let text = self.nested(rule);
        self.input = rest;
        text
    }

    /// A name with its type, of which only a function's parameters are shown.
    fn declaration(&mut self) -> Option<String> {
        self.input.expect("_D")?;
        let name = self.qualified_name(true)?;
        if !self.input.eat("Z") {
            self.type_()?;
        }
        Some(name)
    }

    fn is_at_name(&self) -> bool {
        let start = self.reference().map_or(self.input, |(earlier, _)| earlier);
        start.peek().is_ascii_digit() || self.input.is_at(TEMPLATE_STARTS)
    }

    fn qualified_name(&mut self, shows_qualifiers: bool) -> Option<String> {
        let mut parts = Vec::new();
        while parts.is_empty() || self.is_at_name() {
            // An anonymous scope.
            if !self.input.take_while(|digit| digit == '0').is_empty() {
                continue;
            }
            if let Some(&(code, words)) =
                GENERATED.iter().find(|(code, _)| self.input.is_at(&[code]))
            {
                self.input.take(code.len() - 1);
                return Some(format!("{words}{}", parts.join(".")));
            }
            let mut part = self.nested(Self::identifier)?;
            // A function's parameters are part of its name only if more follows them.
            let before = self.input;
            match self.own_parameters(shows_qualifiers).filter(|_| !self.input.0.is_empty()) {
                Some(parameters) => part += &parameters,
                None => self.input = before,
            }
            parts.push(part);
        }
        Some(parts.join("."))
    }

    fn own_parameters(&mut self, shows_qualifiers: bool) -> Option<String> {
        let qualifiers = if self.input.eat("M") { self.qualifiers() } else { String::new() };
        let parameters = self.signature()?.parameters;
        Some(if shows_qualifiers { parameters + &qualifiers } else { parameters })
    }

    fn identifier(&mut self) -> Option<String> {
        if self.input.peek() == b'Q' {
            return self.again(Self::identifier);
        }
        if self.input.eat("10__postblitMFZ") {
            return Some("this(this)".into());
        }
        let length = self.input.number();
        if self.input.is_at(TEMPLATE_STARTS) {
            return self.template();
        }
        match self.input.take(length.filter(|&length| length > 0)?)? {
            "__ctor" => Some("this".into()),
            "__dtor" => Some("~this".into()),
            // It tells apart what has one name in one function.
            name if name
                .strip_prefix("__S")
                .is_some_and(|number| number.parse::<u32>().is_ok()) =>
            {
                self.nested(Self::identifier)
            }
            name => Some(name.into()),
        }
    }

    fn template(&mut self) -> Option<String> {
        self.input.take(3);
        let (name, mut arguments) = (self.nested(Self::identifier)?, Vec::new());
        while !self.input.eat("Z") {
            // It matches a specialization.
            self.input.eat("H");
            arguments.push(match self.input.take(1)? {
                "T" => self.type_()?,
                "V" => self.typed_value()?,
                "S" => self.nested(Self::symbol_argument)?,
                "X" => self.input.number().and_then(|length| self.input.take(length))?.into(),
                _ => return None,
            });
        }
        Some(format!("{name}!({})", arguments.join(", ")))
    }

    fn symbol_argument(&mut self) -> Option<String> {
        // Old compilers put its length first.
        let mut ahead = self.input;
        ahead.digits();
        if ahead.eat("_D") && (ahead.peek().is_ascii_digit() || ahead.peek() == b'Q') {
            self.input.digits();
            return self.declaration();
        }
        self.qualified_name(false)
    }
}

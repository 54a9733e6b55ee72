//! The grammar of types.

use super::parser::Parser;
use super::tree::Piece::{self, Text};
use super::tree::{Id, Node, Signature};

const BUILTIN: &[(&str, &str)] = &[
    ("i", "int"),
    ("v", "void"),
    ("c", "char"),
    ("m", "unsigned long"),
    ("b", "bool"),
    ("j", "unsigned int"),
    ("l", "long"),
    ("d", "double"),
    ("f", "float"),
    ("h", "unsigned char"),
    ("a", "signed char"),
    ("s", "short"),
    ("t", "unsigned short"),
    ("x", "long long"),
    ("y", "unsigned long long"),
    ("n", "__int128"),
    ("o", "unsigned __int128"),
    ("e", "long double"),
    ("g", "__float128"),
    ("w", "wchar_t"),
    ("z", "..."),
    ("Dn", "decltype(nullptr)"),
    ("Da", "auto"),
    ("Dc", "decltype(auto)"),
    ("Du", "char8_t"),
    ("Ds", "char16_t"),
    ("Di", "char32_t"),
    ("Dh", "half"),
    ("Df", "decimal32"),
    ("Dd", "decimal64"),
    ("De", "decimal128"),
    ("DF16b", "std::bfloat16_t"),
    ("DF16_", "_Float16"),
    ("DF32_", "_Float32"),
    ("DF64_", "_Float64"),
    ("DF128_", "_Float128"),
    ("DF32x", "_Float32x"),
    ("DF64x", "_Float64x"),
];

const FUNCTION_STARTS: &[&str] = &["F", "Do", "DO", "Dw", "Dx"];

impl<'a> Parser<'a> {
    /// In the order in which they are printed.
    pub fn cv_qualifiers(&mut self) -> Vec<&'static str> {
        let all = [("r", " restrict"), ("V", " volatile"), ("K", " const")];
        let found = all.map(|(code, word)| self.input.eat(code).then_some(word));
        found.into_iter().rev().flatten().collect()
    }

    pub fn reference_qualifier(&mut self) -> Option<Piece<'a>> {
        self.input.choose(&[("R", " &"), ("O", " &&")]).map(Text)
    }

    pub fn type_(&mut self) -> Option<Id> {
        if let Some(name) = self.input.choose(BUILTIN) {
            return Some(self.add(Node::Builtin(name)));
        }
        let found = if self.input.peek() == b'S' && !self.input.is_at(&["St"]) {
            let known = self.substitution(false)?;
            if self.input.peek() != b'I' {
                return Some(known);
            }
            self.nested(|this| this.with_arguments(known))?
        } else {
            self.nested(Self::compound_type)?
        };
        self.substitutions.push(found);
        Some(found)
    }

    fn compound_type(&mut self) -> Option<Id> {
        let qualifiers = self.cv_qualifiers();
        if self.input.is_at(FUNCTION_STARTS) {
            return self.function_type(qualifiers);
        }
        if !qualifiers.is_empty() {
            let inner = self.type_()?;
            let qualify = |inner, word| self.add(Node::Qualified(inner, word));
            return Some(qualifiers.into_iter().fold(inner, qualify));
        }
        if self.input.is_at(&["Dt", "DT"]) {
            return self.decltype();
        }
        // `struct`, `union` or `enum` was written before a dependent name.
        if self.input.eat("Ts") || self.input.eat("Tu") || self.input.eat("Te") {
            return self.name();
        }
        if self.input.peek() == b'T' {
            return self.parameter_type();
        }
        let node = if self.input.eat("P") {
            Node::Pointer(self.type_()?)
        } else if let Some(sign) = self.input.choose(&[("R", "&"), ("O", "&&")]) {
            Node::Reference(self.type_()?, sign)
        } else if self.input.eat("M") {
            Node::MemberPointer(self.type_()?, self.type_()?)
        } else if self.input.eat("Dp") {
            Node::Expansion(self.type_()?)
        } else if self.input.eat("A") {
            let length = if self.input.eat("_") { None } else { Some(self.dimension()?) };
            Node::Array(self.type_()?, length)
        } else if self.input.eat("Dv") {
            self.input.eat("_");
            let length = Piece::Node(self.dimension()?);
            Node::Extended(self.type_()?, self.phrase([Text("__vector("), length, Text(")")]))
        } else if let Some(start) = self.input.choose(&[("DB", ""), ("DU", "unsigned ")]) {
            let bits = Piece::Node(self.dimension()?);
            Node::Phrase(vec![Text(start), Text("_BitInt("), bits, Text(")")])
        } else if let Some(word) = self.input.choose(&[("C", "_Complex"), ("G", "_Imaginary")]) {
            Node::Extended(self.type_()?, self.add(Node::Name(word)))
        } else if self.input.eat("u") {
            let name = self.source_name()?;
            return self.with_arguments(name);
        } else if !self.input.is_at(&["Ut", "Ul"]) && self.input.eat("U") {
            let word = self.source_name()?;
            let word = self.with_arguments(word)?;
            Node::Extended(self.type_()?, word)
        } else {
            return self.name();
        };
        Some(self.add(node))
    }

    /// A number or an expression, and the `_` after it.
    fn dimension(&mut self) -> Option<Id> {
        let length = match self.input.digits() {
            "" => self.expression()?,
            digits => self.add(Node::Name(digits)),
        };
        self.input.expect("_").map(|()| length)
    }

    pub fn decltype(&mut self) -> Option<Id> {
        self.input.take(2)?;
        let value = Piece::Node(self.expression()?);
        self.input.expect("E")?;
        Some(self.phrase([Text("decltype ("), value, Text(")")]))
    }

    fn parameter_type(&mut self) -> Option<Id> {
        let parameter = self.template_parameter()?;
        if self.input.peek() != b'I' {
            return Some(parameter);
        }
        let (input, known) = (self.input, self.substitutions.len());
        self.substitutions.push(parameter);
        let template = self.with_arguments(parameter);
        // A conversion's own arguments come last, so these are `T`'s only if more follow.
        if self.is_in_conversion && self.input.peek() != b'I' {
            self.input = input;
            self.substitutions.truncate(known);
            return Some(parameter);
        }
        template
    }

    fn function_type(&mut self, cv: Vec<&'static str>) -> Option<Id> {
        let mut qualifiers = Vec::new();
        if self.input.eat("Do") {
            qualifiers.push(Text(" noexcept"));
        } else if self.input.eat("DO") {
            qualifiers.extend([Text(" noexcept("), Piece::Node(self.expression()?), Text(")")]);
            self.input.expect("E")?;
        } else if self.input.eat("Dw") {
            let thrown = Piece::List(self.until("E", Self::type_)?);
            qualifiers.extend([Text(" throw("), thrown, Text(")")]);
        }
        if self.input.eat("Dx") {
            qualifiers.insert(0, Text(" transaction_safe"));
        }
        qualifiers.extend(cv.into_iter().map(Text));
        self.input.expect("F")?;
        // It has C's linkage.
        self.input.eat("Y");
        let (result, parameters) = (Some(self.type_()?), self.parameters()?);
        qualifiers.extend(self.reference_qualifier());
        self.input.expect("E")?;
        Some(self.add(Node::FunctionType(Signature { result, parameters, qualifiers })))
    }
}

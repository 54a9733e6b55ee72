//! The grammar of names: scopes, operators, lambdas, templates and substitutions.

use super::expressions::OPERATORS;
use super::parser::Parser;
use super::tree::Piece::{self, Number, Text};
use super::tree::{Id, Node};

/// Each abbreviation's brief name, its full one, and that of its constructor.
const STANDARD: &[(&str, [&str; 3])] = &[
    ("a", ["std::allocator", "std::allocator", "allocator"]),
    ("b", ["std::basic_string", "std::basic_string", "basic_string"]),
    (
        "s",
        [
            "std::string",
            "std::basic_string<char, std::char_traits<char>, std::allocator<char> >",
            "basic_string",
        ],
    ),
    ("i", ["std::istream", "std::basic_istream<char, std::char_traits<char> >", "basic_istream"]),
    ("o", ["std::ostream", "std::basic_ostream<char, std::char_traits<char> >", "basic_ostream"]),
    (
        "d",
        ["std::iostream", "std::basic_iostream<char, std::char_traits<char> >", "basic_iostream"],
    ),
];

/// How the declarations of a template's parameters begin.
const DECLARATIONS: &[&str] = &["Ty", "Tn", "Tt", "Tp", "Tk"];

impl<'a> Parser<'a> {
    pub fn name(&mut self) -> Option<Id> {
        let (name, qualifiers) = self.qualified_name()?;
        Some(self.with_qualifiers(name, qualifiers))
    }

    pub fn with_qualifiers(&mut self, name: Id, qualifiers: Vec<Piece<'a>>) -> Id {
        if qualifiers.is_empty() {
            name
        } else {
            self.add(Node::Phrase([vec![Piece::Node(name)], qualifiers].concat()))
        }
    }

    /// A name, and the qualifiers that it has if it is a member function's.
    pub fn qualified_name(&mut self) -> Option<(Id, Vec<Piece<'a>>)> {
        if self.input.eat("N") {
            let mut qualifiers = Vec::from_iter(self.cv_qualifiers().into_iter().map(Text));
            qualifiers.extend(self.reference_qualifier());
            // C++23's explicit `this` is shown as the first parameter.
            self.input.eat("H");
            return Some((self.scopes(true)?, qualifiers));
        }
        if self.input.eat("Z") {
            return self.nested(Self::local_name);
        }
        let is_known = self.input.peek() == b'S' && !self.input.is_at(&["St"]);
        let name = if is_known {
            self.substitution(false)?
        } else {
            let scope = self.input.eat("St").then(|| self.add(Node::Name("std")));
            self.member(scope)?
        };
        if self.input.peek() == b'I' && !is_known {
            self.substitutions.push(name);
        }
        Some((self.with_arguments(name)?, Vec::new()))
    }

    /// The parts of a nested name, and the `E` after them.
    pub fn scopes(&mut self, remembers: bool) -> Option<Id> {
        let mut name = None;
        loop {
            let is_known = self.input.is_at(&["S", "M"]);
            name = match name {
                // It says that a lambda is in the initializer of the member before it.
                _ if self.input.eat("M") => name,
                None if self.input.eat("St") => Some(self.add(Node::Name("std"))),
                None if self.input.is_at(&["S"]) => Some(self.substitution(true)?),
                None if self.input.is_at(&["T"]) => Some(self.template_parameter()?),
                None if self.input.is_at(&["Dt", "DT"]) => Some(self.decltype()?),
                Some(template) if self.input.is_at(&["I"]) => Some(self.with_arguments(template)?),
                scope => Some(self.member(scope)?),
            };
            if self.input.eat("E") {
                return name;
            }
            self.substitutions.extend(name.filter(|_| remembers && !is_known));
        }
    }

    fn local_name(&mut self) -> Option<(Id, Vec<Piece<'a>>)> {
        let mut function = self.encoding(false)?;
        self.input.expect("E")?;
        if let Node::Function(_, signature) = &mut self.nodes[function] {
            signature.result = None;
        }
        if self.input.eat("d") {
            let number = Number(self.index()? + 1);
            function =
                self.phrase([Piece::Node(function), Text("::{default arg#"), number, Text("}")]);
        }
        let (name, qualifiers) = if self.input.eat("s") {
            (self.add(Node::Name("string literal")), Vec::new())
        } else {
            self.qualified_name()?
        };
        self.discriminator();
        Some((self.add(Node::Local(function, name)), qualifiers))
    }

    /// It tells apart what has one name in one function, and is not shown.
    fn discriminator(&mut self) {
        let mut ahead = self.input;
        let is_long = ahead.eat("__");
        if (is_long || ahead.eat("_")) && ahead.number().is_some() {
            if is_long {
                ahead.eat("_");
            }
            self.input = ahead;
        }
    }

    pub fn identifier(&mut self) -> Option<&'a str> {
        let length = self.input.number().filter(|&length| length > 0)?;
        let name = self.input.take(length)?;
        Some(if name.starts_with("_GLOBAL__N") { "(anonymous namespace)" } else { name })
    }

    pub fn source_name(&mut self) -> Option<Id> {
        self.class = self.identifier()?;
        Some(self.add(Node::Name(self.class)))
    }

    /// A name that has no scope of its own, in this one.
    pub fn member(&mut self, scope: Option<Id>) -> Option<Id> {
        // It marks a friend that is defined inside its class.
        if scope.is_some() {
            self.input.eat("F");
        }
        let mut module = Vec::new();
        while self.input.eat("W") {
            let separator = if self.input.eat("P") { ":" } else { "." };
            module.extend((!module.is_empty()).then_some(Text(separator)));
            module.push(Text(self.identifier()?));
            let so_far = self.add(Node::Phrase(module.clone()));
            self.substitutions.push(so_far);
        }
        let mut name = self.unqualified_name()?;
        if !module.is_empty() {
            name = self.add(Node::Phrase([vec![Piece::Node(name), Text("@")], module].concat()));
        }
        let name = self.with_tags(name)?;
        Some(scope.map_or(name, |scope| self.add(Node::Scoped(scope, name))))
    }

    fn with_tags(&mut self, mut name: Id) -> Option<Id> {
        while self.input.eat("B") {
            let tag = Text(self.identifier()?);
            let pieces = vec![Piece::Node(name), Text("[abi:"), tag, Text("]")];
            name = match self.nodes[name] {
                Node::Structor(..) | Node::Conversion(_) => {
                    let text = self.add(Node::Phrase(pieces));
                    self.add(Node::Structor(text))
                }
                _ => self.add(Node::Phrase(pieces)),
            };
        }
        Some(name)
    }

    fn unqualified_name(&mut self) -> Option<Id> {
        if self.input.peek().is_ascii_digit() {
            return self.source_name();
        }
        if self.input.eat("L") {
            let name = self.source_name();
            self.discriminator();
            return name;
        }
        if self.input.eat("DC") {
            let names = Piece::List(self.until("E", Self::source_name)?);
            return Some(self.phrase([Text("["), names, Text("]")]));
        }
        if self.input.eat("Ut") {
            let number = Number(self.index()? + 1);
            return Some(self.phrase([Text("{unnamed type#"), number, Text("}")]));
        }
        if self.input.eat("Ul") {
            return self.nested(Self::lambda);
        }
        let Some(sign) = self.input.choose(&[("C", ""), ("D", "~")]) else {
            return self.operator_name();
        };
        let is_inherited = self.input.eat("I");
        self.input.take(1).filter(|kind| "012345".contains(kind))?;
        if is_inherited {
            self.type_()?;
        }
        let class = Some(self.class).filter(|class| !class.is_empty())?;
        let text = self.phrase([Text(sign), Text(class)]);
        Some(self.add(Node::Structor(text)))
    }

    fn operator_name(&mut self) -> Option<Id> {
        self.input.eat("on");
        if self.input.eat("cv") {
            let outer = std::mem::replace(&mut self.is_in_conversion, true);
            let target = self.type_()?;
            self.is_in_conversion = outer;
            return Some(self.add(Node::Conversion(target)));
        }
        if self.input.eat("li") {
            let suffix = Text(self.identifier()?);
            return Some(self.phrase([Text("operator\"\" "), suffix]));
        }
        let (sign, _) = self.input.choose(OPERATORS)?;
        let gap = if sign.starts_with(char::is_alphabetic) { " " } else { "" };
        Some(self.phrase([Text("operator"), Text(gap), Text(sign.trim_end())]))
    }

    fn lambda(&mut self) -> Option<Id> {
        let mut declared = Vec::new();
        while self.input.is_at(DECLARATIONS) {
            declared.push(self.declaration()?);
        }
        let parameters = self.parameters()?;
        self.input.expect("E")?;
        let number = self.index()? + 1;
        Some(self.add(Node::Lambda(declared, parameters, number)))
    }

    /// The kind of one of a template's parameters.
    fn declaration(&mut self) -> Option<Id> {
        self.nested(|this| match this.input.take(2)? {
            "Ty" => Some(this.add(Node::Name("typename"))),
            "Tk" => this.name(),
            "Tn" => this.type_(),
            "Tt" => {
                let inner = Piece::List(this.until("E", Self::declaration)?);
                Some(this.phrase([Text("template<"), inner, Text("> class")]))
            }
            "Tp" => {
                let each = Piece::Node(this.declaration()?);
                Some(this.phrase([each, Text("...")]))
            }
            _ => None,
        })
    }

    /// Like [`Parser::index`], in base 36.
    pub fn sequence(&mut self) -> Option<usize> {
        let digits =
            self.input.take_while(|letter| letter.is_ascii_digit() || letter.is_ascii_uppercase());
        self.input.expect("_")?;
        match digits {
            "" => Some(0),
            _ => Some(u32::from_str_radix(digits, 36).ok()? as usize + 1),
        }
    }

    pub fn substitution(&mut self, is_scope: bool) -> Option<Id> {
        self.input.expect("S")?;
        let Some([brief, full, class]) = self.input.choose(STANDARD) else {
            let index = self.sequence()?;
            return self.substitutions.get(index).copied();
        };
        self.class = class;
        let has_structor = is_scope && self.input.is_at(&["C", "D"]);
        let name = self.phrase([Text(if self.is_brief && !has_structor { brief } else { full })]);
        let tagged = self.with_tags(name)?;
        self.substitutions.extend((tagged != name).then_some(tagged));
        Some(tagged)
    }

    pub fn template_parameter(&mut self) -> Option<Id> {
        self.input.expect("T")?;
        // Its level, among templates that nest.
        if self.input.eat("L") {
            self.index()?;
        }
        let index = self.index()?;
        Some(self.add(Node::Parameter(index)))
    }

    /// The name with the template's arguments that follow it, if any do.
    pub fn with_arguments(&mut self, name: Id) -> Option<Id> {
        if !self.input.eat("I") {
            return Some(name);
        }
        let arguments = self.arguments()?;
        Some(self.add(Node::Template(name, arguments)))
    }

    /// Up to an `E`.
    pub fn arguments(&mut self) -> Option<Vec<Id>> {
        let outer = (self.class, std::mem::take(&mut self.is_in_conversion));
        let mut arguments = Vec::new();
        while !self.input.eat("E") {
            if self.input.eat("Q") {
                self.expression()?;
            } else if self.input.is_at(DECLARATIONS) {
                self.declaration()?;
            } else {
                arguments.push(self.argument()?);
            }
        }
        (self.class, self.is_in_conversion) = outer;
        Some(arguments)
    }

    pub fn argument(&mut self) -> Option<Id> {
        if self.input.eat("X") {
            let value = self.expression()?;
            self.input.expect("E").map(|()| value)
        } else if self.input.eat("J") || self.input.eat("I") {
            let members = self.nested(Self::arguments)?;
            Some(self.add(Node::Pack(members)))
        } else if self.input.peek() == b'L' {
            self.expression()
        } else {
            self.type_()
        }
    }
}

//! The grammar of expressions, which templates have in their arguments and in `decltype`.

use Form::*;

use super::parser::Parser;
use super::tree::Piece::{self, List, Number, Operand, Text};
use super::tree::{Id, Node};

/// How an operator is written with its operands.
#[derive(Clone, Copy)]
pub enum Form {
    Prefix,
    /// `++` and `--`, which may come first or last.
    Step,
    Infix,
    Address,
    Call,
    Subscript,
    Conditional,
    New,
    /// Its operand is a type.
    OfType,
    Cast,
    Nullary,
}

pub const OPERATORS: &[(&str, (&str, Form))] = &[
    ("aS", ("=", Infix)),
    ("cl", ("()", Call)),
    ("ix", ("[]", Subscript)),
    ("eq", ("==", Infix)),
    ("ne", ("!=", Infix)),
    ("lt", ("<", Infix)),
    ("gt", (">", Infix)),
    ("le", ("<=", Infix)),
    ("ge", (">=", Infix)),
    ("ss", ("<=>", Infix)),
    ("pl", ("+", Infix)),
    ("mi", ("-", Infix)),
    ("ml", ("*", Infix)),
    ("dv", ("/", Infix)),
    ("rm", ("%", Infix)),
    ("an", ("&", Infix)),
    ("or", ("|", Infix)),
    ("eo", ("^", Infix)),
    ("ls", ("<<", Infix)),
    ("rs", (">>", Infix)),
    ("pL", ("+=", Infix)),
    ("mI", ("-=", Infix)),
    ("mL", ("*=", Infix)),
    ("dV", ("/=", Infix)),
    ("rM", ("%=", Infix)),
    ("aN", ("&=", Infix)),
    ("oR", ("|=", Infix)),
    ("eO", ("^=", Infix)),
    ("lS", ("<<=", Infix)),
    ("rS", (">>=", Infix)),
    ("aa", ("&&", Infix)),
    ("oo", ("||", Infix)),
    ("cm", (",", Infix)),
    ("dt", (".", Infix)),
    ("pt", ("->", Infix)),
    ("ds", (".*", Infix)),
    ("pm", ("->*", Infix)),
    ("ps", ("+", Prefix)),
    ("ng", ("-", Prefix)),
    ("de", ("*", Prefix)),
    ("co", ("~", Prefix)),
    ("nt", ("!", Prefix)),
    ("ad", ("&", Address)),
    ("pp", ("++", Step)),
    ("mm", ("--", Step)),
    ("qu", ("?", Conditional)),
    ("nw", ("new", New)),
    ("na", ("new[]", New)),
    ("dl", ("delete ", Prefix)),
    ("da", ("delete[] ", Prefix)),
    ("aw", ("co_await ", Prefix)),
    ("tw", ("throw ", Prefix)),
    ("tr", ("throw", Nullary)),
    ("sz", ("sizeof ", Prefix)),
    ("az", ("alignof ", Prefix)),
    ("te", ("typeid ", Prefix)),
    ("nx", ("noexcept ", Prefix)),
    ("st", ("sizeof ", OfType)),
    ("at", ("alignof ", OfType)),
    ("ti", ("typeid ", OfType)),
    ("sc", ("static_cast", Cast)),
    ("dc", ("dynamic_cast", Cast)),
    ("cc", ("const_cast", Cast)),
    ("rc", ("reinterpret_cast", Cast)),
];

impl<'a> Parser<'a> {
    pub fn expression(&mut self) -> Option<Id> {
        self.nested(|this| {
            if this.input.peek().is_ascii_digit() || this.input.is_at(&["on", "dn"]) {
                return this.dependent_member(None);
            }
            if this.input.peek() == b'T' {
                return this.template_parameter();
            }
            if this.input.eat("L") {
                let value = this.literal()?;
                return this.input.expect("E").map(|()| value);
            }
            if this.input.eat("sr") {
                return this.dependent_name();
            }
            let node = match this.input.choose(OPERATORS) {
                Some((sign, form)) => Node::Phrase(this.operation(sign, form)?),
                None => this.other_expression()?,
            };
            Some(this.add(node))
        })
    }

    fn operand(&mut self) -> Option<Piece<'a>> {
        self.expression().map(Operand)
    }

    fn operands(&mut self, end: &str) -> Option<Piece<'a>> {
        self.until(end, Self::expression).map(List)
    }

    fn operation(&mut self, sign: &'static str, form: Form) -> Option<Vec<Piece<'a>>> {
        let (open, close) = (Text("("), Text(")"));
        Some(match form {
            Nullary => vec![Text(sign)],
            Step if !self.input.eat("_") => vec![self.operand()?, Text(sign)],
            Prefix | Step => vec![Text(sign), self.operand()?],
            // It would seem to end the template's arguments.
            Infix if sign == ">" => vec![open, self.operand()?, Text(sign), self.operand()?, close],
            Infix => vec![self.operand()?, Text(sign), self.operand()?],
            Address => {
                let target = self.expression()?;
                let is_scoped = |name: Id| matches!(self.nodes[name], Node::Scoped(..));
                match &self.nodes[target] {
                    Node::Function(name, signature)
                        if is_scoped(*name) && signature.qualifiers.is_empty() =>
                    {
                        vec![Text(sign), Operand(*name)]
                    }
                    _ => vec![Text(sign), Operand(target)],
                }
            }
            Call => {
                let mut callee = self.expression()?;
                if let Node::Function(name, signature) = &self.nodes[callee] {
                    callee = self.with_qualifiers(*name, signature.qualifiers.clone());
                }
                vec![Operand(callee), open, self.operands("E")?, close]
            }
            Subscript => {
                vec![self.operand()?, Text("["), Piece::Node(self.expression()?), Text("]")]
            }
            Conditional => {
                vec![self.operand()?, Text("?"), self.operand()?, Text(" : "), self.operand()?]
            }
            OfType => vec![Text(sign), open, Piece::Node(self.type_()?), close],
            Cast => {
                let [target, value] = [self.type_()?, self.expression()?].map(Piece::Node);
                vec![Text(sign), Text("<"), target, Text(">("), value, close]
            }
            New => {
                let mut pieces = vec![Text("new ")];
                if !self.input.eat("_") {
                    pieces.extend([Text("("), self.operands("_")?, Text(") ")]);
                }
                pieces.push(Piece::Node(self.type_()?));
                if self.input.eat("pi") {
                    pieces.extend([open, self.operands("E")?, close]);
                } else if !self.input.eat("E") {
                    pieces.push(self.operand()?);
                }
                pieces
            }
        })
    }

    /// One that no operator function can stand for.
    fn other_expression(&mut self) -> Option<Node<'a>> {
        if self.input.eat("u") {
            let name = Piece::Node(self.source_name()?);
            return Some(Node::Phrase(vec![name, Text("("), List(self.arguments()?), Text(")")]));
        }
        Some(match self.input.take(2)? {
            "fp" => self.function_parameter()?,
            "fL" if self.input.peek().is_ascii_digit() => {
                self.input.digits();
                self.input.expect("p")?;
                self.function_parameter()?
            }
            code @ ("fl" | "fr" | "fL" | "fR") => {
                let (sign, first) = (Text(self.input.choose(OPERATORS)?.0), self.operand()?);
                let inside = match code {
                    "fl" => vec![Text("..."), sign, first],
                    "fr" => vec![first, sign, Text("...")],
                    _ => vec![first, sign.clone(), Text("..."), sign, self.operand()?],
                };
                let inside = Piece::Node(self.add(Node::Phrase(inside)));
                Node::Fold(self.phrase([Text("("), inside, Text(")")]))
            }
            code @ ("rq" | "rQ") => {
                if code == "rQ" {
                    self.until("_", Self::type_)?;
                }
                self.until("E", Self::requirement)?;
                Node::Name("requires {...}")
            }
            "sp" => Node::Expansion(self.expression()?),
            "sZ" => {
                let pack = self.expression()?;
                Node::PackSize(vec![self.add(Node::Expansion(pack))])
            }
            "sP" => Node::PackSize(self.arguments()?),
            "gs" => Node::Phrase(vec![Text("::"), Piece::Node(self.expression()?)]),
            "il" => Node::Atom(vec![Text("{"), self.operands("E")?, Text("}")]),
            "tl" => {
                let target = Piece::Node(self.type_()?);
                Node::Atom(vec![target, Text("{"), self.operands("E")?, Text("}")])
            }
            "di" => {
                let field = Piece::Node(self.source_name()?);
                Node::Phrase(vec![Text("."), field, Text("="), self.operand()?])
            }
            "dx" => {
                let index = Piece::Node(self.expression()?);
                Node::Phrase(vec![Text("["), index, Text("]="), self.operand()?])
            }
            "cv" => {
                let mut pieces = vec![Text("("), Piece::Node(self.type_()?), Text(")")];
                if self.input.eat("_") {
                    pieces.extend([Text("("), self.operands("E")?, Text(")")]);
                } else {
                    pieces.push(self.operand()?);
                }
                Node::Phrase(pieces)
            }
            _ => return None,
        })
    }

    fn requirement(&mut self) -> Option<Id> {
        if self.input.eat("T") {
            return self.type_();
        }
        self.input.take(1).filter(|kind| ["X", "Q"].contains(kind))?;
        let value = self.expression()?;
        // It must not throw, and its type must fit a concept.
        self.input.eat("N");
        if self.input.eat("R") { self.name() } else { Some(value) }
    }

    fn function_parameter(&mut self) -> Option<Node<'a>> {
        if self.input.eat("T") {
            return Some(Node::Name("this"));
        }
        self.cv_qualifiers();
        Some(Node::Atom(vec![Text("{parm#"), Number(self.index()? + 1), Text("}")]))
    }

    /// A name in a scope that depends on a template's arguments.
    fn dependent_name(&mut self) -> Option<Id> {
        let is_plain = self.ends_scopes && self.input.peek().is_ascii_digit();
        let scope = if is_plain { self.scopes(false)? } else { self.type_()? };
        self.dependent_member(Some(scope))
    }

    fn dependent_member(&mut self, scope: Option<Id>) -> Option<Id> {
        if self.input.eat("dn") {
            let class = Piece::Node(self.type_()?);
            let name = self.phrase([Text("~"), class]);
            return Some(scope.map_or(name, |scope| self.add(Node::Scoped(scope, name))));
        }
        let name = self.member(scope)?;
        self.with_arguments(name)
    }

    fn literal(&mut self) -> Option<Id> {
        if self.input.eat("_Z") || self.input.eat("Z") {
            return self.encoding(false);
        }
        let kind = self.type_()?;
        let sign = Text(if self.input.eat("n") { "-" } else { "" });
        let digits = self.input.take_while(|letter| letter != 'E');
        let name = if let Node::Builtin(name) = self.nodes[kind] { name } else { "" };
        let suffix = match (name, digits) {
            (_, "") => return Some(kind),
            ("bool", "0") => return Some(self.phrase([Text("false")])),
            ("bool", "1") => return Some(self.phrase([Text("true")])),
            ("int", _) => "",
            ("unsigned int", _) => "u",
            ("long", _) => "l",
            ("unsigned long", _) => "ul",
            ("long long", _) => "ll",
            ("unsigned long long", _) => "ull",
            // Their digits are the bytes of the number.
            ("float" | "double" | "long double" | "__float128" | "half", _) => {
                return Some(self.phrase([
                    Text("("),
                    Text(name),
                    Text(")["),
                    Text(digits),
                    Text("]"),
                ]));
            }
            _ => {
                return Some(self.phrase([
                    Text("("),
                    Piece::Node(kind),
                    Text(")"),
                    sign,
                    Text(digits),
                ]));
            }
        };
        Some(self.phrase([sign, Text(digits), Text(suffix)]))
    }
}

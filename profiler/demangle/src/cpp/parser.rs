//! The parser's state, and the outermost rules: functions, data, and what a compiler makes for them.

use super::super::cursor::{Cursor, MAX_DEPTH, MAX_LENGTH};
use super::tree::Piece::{self, Number, Text};
use super::tree::{Id, Node, Signature};

pub struct Parser<'a> {
    pub input: Cursor<'a>,
    pub nodes: Vec<Node<'a>>,
    /// What `S_`, `S0_` and so on stand for.
    pub substitutions: Vec<Id>,
    /// The name that a constructor here would have.
    pub class: &'a str,
    /// In the type of `operator T`, where arguments after `T` may be the operator's own.
    pub is_in_conversion: bool,
    pub is_brief: bool,
    pub ends_scopes: bool,
    depth: usize,
    steps: usize,
}

/// What a special name is about.
#[derive(Clone, Copy)]
enum Subject {
    Type,
    Name,
    Function,
    Argument,
    /// A function, after so many adjustments of a pointer.
    Thunk(usize),
}

const SPECIAL: &[(&str, (&str, Subject))] = &[
    ("TV", ("vtable for ", Subject::Type)),
    ("TT", ("VTT for ", Subject::Type)),
    ("TI", ("typeinfo for ", Subject::Type)),
    ("TS", ("typeinfo name for ", Subject::Type)),
    ("TF", ("typeinfo fn for ", Subject::Type)),
    ("TH", ("TLS init function for ", Subject::Name)),
    ("TW", ("TLS wrapper function for ", Subject::Name)),
    ("TA", ("template parameter object for ", Subject::Argument)),
    ("Tc", ("covariant return thunk to ", Subject::Thunk(2))),
    ("GV", ("guard variable for ", Subject::Name)),
    ("GA", ("hidden alias for ", Subject::Function)),
    ("GTt", ("transaction clone for ", Subject::Function)),
    ("GTn", ("non-transaction clone for ", Subject::Function)),
];

impl<'a> Parser<'a> {
    pub fn new(symbol: &'a str, is_brief: bool, ends_scopes: bool) -> Self {
        Parser {
            input: Cursor(symbol),
            nodes: Vec::new(),
            substitutions: Vec::new(),
            class: "",
            is_in_conversion: false,
            is_brief,
            ends_scopes,
            depth: 0,
            steps: 0,
        }
    }

    pub fn add(&mut self, node: Node<'a>) -> Id {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub fn phrase<const N: usize>(&mut self, pieces: [Piece<'a>; N]) -> Id {
        self.add(Node::Phrase(pieces.into()))
    }

    /// Every recursion of the grammar passes through here.
    pub fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        (self.depth, self.steps) = (self.depth + 1, self.steps + 1);
        let found = (self.depth < MAX_DEPTH && self.steps < MAX_LENGTH).then(|| rule(self));
        self.depth -= 1;
        found?
    }

    /// Repeats a rule up to `end`, and steps over that.
    pub fn until(&mut self, end: &str, rule: fn(&mut Self) -> Option<Id>) -> Option<Vec<Id>> {
        let mut found = Vec::new();
        while !self.input.eat(end) {
            found.push(rule(self)?);
        }
        Some(found)
    }

    /// `_` is 0, `0_` is 1, and so on.
    pub fn index(&mut self) -> Option<usize> {
        let index = self.input.number().map_or(0, |number| number + 1);
        self.input.expect("_").map(|()| index)
    }

    /// All of the symbol, with the suffixes of a compiler's clones.
    pub fn symbol(mut self) -> Option<(Vec<Node<'a>>, Id)> {
        self.input.expect("_Z")?;
        let mut pieces = vec![Piece::Node(self.encoding(true)?)];
        while !self.input.0.is_empty() {
            let mut ahead = self.input;
            ahead.expect(".")?;
            if ahead.take_while(|letter| letter.is_ascii_alphanumeric() || letter == '_').is_empty()
            {
                return None;
            }
            while ahead.0.strip_prefix('.').is_some_and(|rest| Cursor(rest).peek().is_ascii_digit())
            {
                ahead.eat(".");
                ahead.digits();
            }
            let suffix = self.input.take(self.input.0.len() - ahead.0.len())?;
            pieces.extend([Text(" [clone "), Text(suffix), Text("]")]);
        }
        let root = self.add(Node::Phrase(pieces));
        Some((self.nodes, root))
    }

    pub fn encoding(&mut self, is_outermost: bool) -> Option<Id> {
        self.nested(|this| {
            if this.input.is_at(&["T", "G"]) {
                return this.special_name();
            }
            let (name, qualifiers) = this.qualified_name()?;
            if matches!(this.input.peek(), 0 | b'E' | b'.') {
                return Some(this.with_qualifiers(name, qualifiers));
            }
            let result = if this.has_result(name) { Some(this.type_()?) } else { None };
            // It would read as the result of the function that this one is declared in.
            let result =
                result.filter(|_| is_outermost || !matches!(this.nodes[name], Node::Local(..)));
            let signature = Signature { result, parameters: this.parameters()?, qualifiers };
            // C++20's constraints are not shown.
            if this.input.eat("Q") {
                this.expression()?;
            }
            Some(this.add(Node::Function(name, signature)))
        })
    }

    /// Only templates have their result mangled.
    fn has_result(&self, name: Id) -> bool {
        match self.nodes[name] {
            Node::Local(_, inner) => self.has_result(inner),
            Node::Template(mut last, _) => {
                while let Node::Scoped(_, inner) | Node::Local(_, inner) = self.nodes[last] {
                    last = inner;
                }
                !matches!(self.nodes[last], Node::Structor(..) | Node::Conversion(_))
            }
            _ => false,
        }
    }

    /// A function's, of which a lone `void` stands for none.
    pub fn parameters(&mut self) -> Option<Vec<Id>> {
        let mut types = vec![self.type_()?];
        while self.input.peek() != 0 && !self.input.is_at(&["E", ".", "Q", "RE", "OE"]) {
            types.push(self.type_()?);
        }
        let is_void =
            matches!(types[..], [only] if matches!(self.nodes[only], Node::Builtin("void")));
        Some(if is_void { Vec::new() } else { types })
    }

    fn offset(&mut self) -> Option<()> {
        self.input.eat("n");
        self.input.digits();
        self.input.expect("_")
    }

    fn special_name(&mut self) -> Option<Id> {
        if self.input.eat("TC") {
            let whole = self.type_()?;
            self.offset()?;
            let [part, whole] = [self.type_()?, whole].map(Piece::Node);
            return Some(self.phrase([
                Text("construction vtable for "),
                part,
                Text("-in-"),
                whole,
            ]));
        }
        if self.input.eat("GR") {
            let name = Piece::Node(self.name()?);
            let number = Number(self.sequence().unwrap_or(0));
            return Some(self.phrase([Text("reference temporary #"), number, Text(" for "), name]));
        }
        let (words, subject) = match self.input.choose(SPECIAL) {
            Some(special) => special,
            None => {
                self.input.expect("T")?;
                let is_virtual = self.input.peek() == b'v';
                let words = if is_virtual { "virtual thunk to " } else { "non-virtual thunk to " };
                (words, Subject::Thunk(1))
            }
        };
        let subject = match subject {
            Subject::Type => self.type_(),
            Subject::Name => self.name(),
            Subject::Function => self.encoding(false),
            Subject::Argument => self.argument(),
            Subject::Thunk(adjustments) => {
                for _ in 0..adjustments {
                    let offsets = self.input.choose(&[("h", 1), ("v", 2)])?;
                    (0..offsets).try_for_each(|_| self.offset())?;
                }
                self.encoding(false)
            }
        }?;
        Some(self.phrase([Text(words), Piece::Node(subject)]))
    }
}

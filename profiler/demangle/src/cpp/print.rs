//! Printing a tree. A template's parameters get their meaning only here, since one substitution can
//! stand for different types in different places.

use std::collections::HashMap;

use super::super::cursor::{MAX_DEPTH, MAX_LENGTH};
use super::tree::{Id, Node, Piece};

/// An index in [`Printer::scopes`], or `None` outside all templates.
pub type Scope = Option<usize>;

pub struct Printer<'a> {
    pub nodes: &'a [Node<'a>],
    text: String,
    /// The last byte that was written, even if it has been taken back since.
    pub last: u8,
    /// The arguments of a template, and the scope in which those are read.
    scopes: Vec<(&'a [Id], Scope)>,
    /// The arguments of the template whose name is being printed.
    own_arguments: Option<&'a [Id]>,
    /// Which member of a pack a parameter stands for. `None` is for all of them.
    member: Option<usize>,
    /// In a lambda's signature, the parameters that its own template declares.
    pub lambda: Option<&'a [Id]>,
    /// The scope in which each parameter was first printed behind a reference.
    pub first_scopes: HashMap<Id, Scope>,
    /// The nodes that are being printed, outermost first.
    pub path: Vec<Id>,
    steps: usize,
}

pub fn print(nodes: &[Node], root: Id) -> Option<String> {
    let mut printer = Printer {
        nodes,
        text: String::new(),
        last: 0,
        scopes: Vec::new(),
        own_arguments: None,
        member: Some(0),
        lambda: None,
        first_scopes: HashMap::new(),
        path: Vec::new(),
        steps: 0,
    };
    printer.print(root, None).map(|()| printer.text)
}

impl<'a> Printer<'a> {
    pub fn write(&mut self, text: &str) {
        self.text.push_str(text);
        self.last = text.bytes().last().unwrap_or(self.last);
    }

    /// Every recursion passes through here.
    pub fn inside<T>(&mut self, id: Id, visit: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.steps += 1;
        if self.path.len() > 2 * MAX_DEPTH || self.text.len().max(self.steps / 4) > MAX_LENGTH {
            return None;
        }
        self.path.push(id);
        let result = visit(self);
        self.path.pop();
        result
    }

    pub fn print(&mut self, id: Id, scope: Scope) -> Option<()> {
        self.before_name(id, scope)?;
        self.after_name(id, scope)
    }

    /// What a node stands for, which is itself unless it is a template's parameter.
    pub fn resolve(&self, mut id: Id, mut scope: Scope) -> Option<(Id, Scope)> {
        while let (&Node::Parameter(index), None) = (&self.nodes[id], self.lambda) {
            let (arguments, outer) = self.scopes[scope?];
            (id, scope) = (*arguments.get(index)?, outer);
            if let (Node::Pack(members), Some(member)) = (&self.nodes[id], self.member) {
                id = *members.get(member)?;
            }
        }
        Some((id, scope))
    }

    fn enter(&mut self, arguments: Option<&'a [Id]>, outer: Scope) -> Scope {
        let Some(arguments) = arguments else { return outer };
        self.scopes.push((arguments, outer));
        Some(self.scopes.len() - 1)
    }

    /// The scope of the signature of the function with this name.
    pub fn scope_of(&mut self, mut name: Id, outer: Scope) -> Scope {
        while let Node::Local(_, inner) = self.nodes[name] {
            name = inner;
        }
        match &self.nodes[name] {
            Node::Template(_, arguments) => self.enter(Some(arguments), outer),
            _ => outer,
        }
    }

    /// Empty packs at the end take their commas with them.
    pub fn list(&mut self, items: &[Id], scope: Scope) -> Option<()> {
        let mut end = self.text.len();
        for (index, &item) in items.iter().enumerate() {
            self.write(if index == 0 { "" } else { ", " });
            let start = self.text.len();
            self.print(item, scope)?;
            if self.text.len() > start {
                end = self.text.len();
            }
        }
        self.text.truncate(end);
        Some(())
    }

    pub fn pieces(&mut self, pieces: &[Piece], scope: Scope) -> Option<()> {
        for piece in pieces {
            match piece {
                Piece::Text(text) => self.write(text),
                Piece::Number(number) => self.write(&number.to_string()),
                Piece::Node(id) => self.print(*id, scope)?,
                Piece::Operand(id) => self.operand(*id, scope)?,
                Piece::List(items) => self.list(items, scope)?,
            }
        }
        Some(())
    }

    fn operand(&mut self, id: Id, scope: Scope) -> Option<()> {
        let is_bare = matches!(self.nodes[id], Node::Name(_) | Node::Scoped(..) | Node::Atom(_));
        self.write(if is_bare { "" } else { "(" });
        self.print(id, scope)?;
        self.write(if is_bare { "" } else { ")" });
        Some(())
    }

    /// The size of the first pack that a pattern refers to.
    fn pack_size(&mut self, id: Id, scope: Scope) -> Option<usize> {
        let Node::Parameter(index) = self.nodes[id] else {
            let mut children = self.nodes[id].children().into_iter();
            return self.inside(id, |this| children.find_map(|child| this.pack_size(child, scope)));
        };
        match &self.nodes[*self.scopes[scope?].0.get(index)?] {
            Node::Pack(members) if self.lambda.is_none() => Some(members.len()),
            _ => None,
        }
    }

    fn expansion(&mut self, pattern: Id, scope: Scope) -> Option<()> {
        let Some(size) = self.pack_size(pattern, scope) else {
            return self.pieces(&[Piece::Operand(pattern), Piece::Text("...")], scope);
        };
        let outer = self.member;
        for member in 0..size {
            self.write(if member == 0 { "" } else { ", " });
            self.member = Some(member);
            self.print(pattern, scope)?;
        }
        self.member = outer;
        Some(())
    }

    fn template(&mut self, name: Id, arguments: &'a [Id], scope: Scope) -> Option<()> {
        let outer = self.own_arguments.replace(arguments);
        self.print(name, scope)?;
        self.write(if self.last == b'<' { " <" } else { "<" });
        self.list(arguments, scope)?;
        self.write(if self.last == b'>' { " >" } else { ">" });
        self.own_arguments = outer;
        Some(())
    }

    /// The name of a parameter of a lambda's template, which the symbol does not have.
    fn lambda_parameter(&mut self, index: usize) {
        let is_type = |mut id: Id| {
            while let Node::Phrase(pieces) = &self.nodes[id]
                && let [Piece::Node(each), Piece::Text("...")] = pieces[..]
            {
                id = each;
            }
            matches!(self.nodes[id], Node::Name("typename"))
        };
        let name = match self.lambda.unwrap_or_default().get(index) {
            Some(&kind) => format!("${}{index}", if is_type(kind) { 'T' } else { 'N' }),
            None => format!("auto:{}", index + 1),
        };
        self.write(&name);
    }

    fn lambda(&mut self, declared: &'a [Id], parameters: &[Id], scope: Scope) -> Option<()> {
        let outer = self.lambda.replace(declared);
        for (index, &kind) in declared.iter().enumerate() {
            self.write(if index == 0 { "<" } else { ", " });
            self.print(kind, scope)?;
            self.write(" ");
            self.lambda_parameter(index);
        }
        self.write(if declared.is_empty() { "(" } else { ">(" });
        self.list(parameters, scope)?;
        self.write(")");
        self.lambda = outer;
        Some(())
    }

    /// Any node but those that a declarator is made of.
    pub fn plain(&mut self, id: Id, scope: Scope) -> Option<()> {
        match &self.nodes[id] {
            Node::Name(text) | Node::Builtin(text) => self.write(text),
            Node::Phrase(pieces) | Node::Atom(pieces) => self.pieces(pieces, scope)?,
            Node::Structor(name) => self.print(*name, scope)?,
            Node::Scoped(outer, inner) | Node::Local(outer, inner) => {
                self.pieces(&[Piece::Node(*outer), Piece::Text("::"), Piece::Node(*inner)], scope)?;
            }
            Node::Template(name, arguments) => self.template(*name, arguments, scope)?,
            Node::Conversion(target) => {
                let scope = self.enter(self.own_arguments, scope);
                self.pieces(&[Piece::Text("operator "), Piece::Node(*target)], scope)?;
            }
            Node::Lambda(declared, parameters, number) => {
                self.write("{lambda");
                self.lambda(declared, parameters, scope)?;
                self.write(&format!("#{number}}}"));
            }
            Node::Function(name, signature) => self.function(*name, signature, scope)?,
            Node::Parameter(index) => self.lambda_parameter(*index),
            Node::Pack(members) => self.list(members, scope)?,
            Node::Expansion(pattern) => self.expansion(*pattern, scope)?,
            Node::PackSize(arguments) => {
                let sizes = arguments.iter().map(|&argument| match self.nodes[argument] {
                    Node::Expansion(pattern) => self.pack_size(pattern, scope).unwrap_or(0),
                    _ => 1,
                });
                let size = sizes.sum::<usize>();
                self.write(&size.to_string());
            }
            Node::Fold(inner) => {
                let outer = self.member.take();
                self.print(*inner, scope)?;
                self.member = outer;
            }
            _ => return None,
        }
        Some(())
    }
}

//! Printing types, which C writes around a name: `void (*` before it, and `)(int)` after it.

use super::print::{Printer, Scope};
use super::tree::{Id, Node, Signature};

/// What a type is built on, if it binds more tightly than a pointer to it.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Plain,
    Function,
    Array,
}

impl Printer<'_> {
    /// The type that a pointer, a reference or a qualifier applies to, and the sign of a reference.
    fn target(&mut self, id: Id, mut scope: Scope) -> Option<(Id, Scope, &'static str)> {
        match self.nodes[id] {
            Node::Reference(inner, sign) => {
                // A substitution of `T&` means the `T` of the function that it was first used in.
                if matches!(self.nodes[inner], Node::Parameter(_)) && self.lambda.is_none() {
                    let first = *self.first_scopes.entry(inner).or_insert(scope);
                    let outer = self.path.split_last().map_or(&[][..], |(_, outer)| outer);
                    if !outer.contains(&id) && !outer.contains(&inner) {
                        scope = first;
                    }
                }
                // A reference to a reference collapses.
                let (resolved, its_scope) = self.resolve(inner, scope)?;
                Some(match self.nodes[resolved] {
                    Node::Reference(target, other) => (target, its_scope, sign.min(other)),
                    _ => (inner, scope, sign),
                })
            }
            Node::Pointer(inner) => Some((inner, scope, "*")),
            Node::MemberPointer(_, inner)
            | Node::Qualified(inner, _)
            | Node::Extended(inner, _) => Some((inner, scope, "")),
            _ => None,
        }
    }

    fn shape(&mut self, id: Id, scope: Scope) -> Option<Shape> {
        let (id, scope) = self.resolve(id, scope)?;
        self.inside(id, |this| match this.nodes[id] {
            Node::FunctionType(_) => Some(Shape::Function),
            Node::Array(..) => Some(Shape::Array),
            // A qualified function is in parentheses already.
            Node::Qualified(inner, _) => match this.shape(inner, scope)? {
                Shape::Array => Some(Shape::Array),
                Shape::Plain | Shape::Function => Some(Shape::Plain),
            },
            _ => Some(Shape::Plain),
        })
    }

    /// Whether some of a type comes after the name.
    fn surrounds(&mut self, id: Id, scope: Scope) -> Option<bool> {
        let (id, scope) = self.resolve(id, scope)?;
        self.inside(id, |this| match this.target(id, scope) {
            Some((inner, scope, _)) => this.surrounds(inner, scope),
            None => Some(this.shape(id, scope)? != Shape::Plain),
        })
    }

    /// Whether a type has this qualifier already, as the argument for a `const T` may.
    fn has_qualifier(&mut self, id: Id, scope: Scope, word: &str) -> Option<bool> {
        let (id, scope) = self.resolve(id, scope)?;
        self.inside(id, |this| match this.nodes[id] {
            Node::Qualified(_, own) if own == word => Some(true),
            Node::Qualified(inner, _) | Node::Array(inner, _) => {
                this.has_qualifier(inner, scope, word)
            }
            _ => Some(false),
        })
    }

    /// The shape of a node's target, if the node must be in parentheses for it.
    fn enclosure(&mut self, id: Id, inner: Id, scope: Scope) -> Option<Shape> {
        Some(match (&self.nodes[id], self.shape(inner, scope)?) {
            (Node::Qualified(..), Shape::Array) => Shape::Plain,
            (_, shape) => shape,
        })
    }

    pub fn before_name(&mut self, given: Id, scope: Scope) -> Option<()> {
        let (id, scope) = self.resolve(given, scope)?;
        self.inside(given, |this| match &this.nodes[id] {
            Node::FunctionType(signature) => this.result(signature, scope),
            Node::Array(element, _) => this.before_name(*element, scope),
            _ => match this.target(id, scope) {
                Some(target) => this.modifier(id, scope, target),
                None => this.plain(id, scope),
            },
        })
    }

    fn modifier(&mut self, id: Id, own: Scope, target: (Id, Scope, &str)) -> Option<()> {
        let (inner, scope, sign) = target;
        self.before_name(inner, scope)?;
        let joins = self.last == b' ' || !sign.is_empty() && b"(*".contains(&self.last);
        match self.enclosure(id, inner, scope)? {
            Shape::Plain => {}
            Shape::Function if joins => self.write("("),
            Shape::Function | Shape::Array => self.write(" ("),
        }
        match self.nodes[id] {
            Node::MemberPointer(class, _) => {
                self.write(if self.last == b'(' { "" } else { " " });
                self.print(class, own)?;
                self.write("::*");
            }
            Node::Qualified(_, word) => {
                if !self.has_qualifier(inner, scope, word)? {
                    self.write(word);
                }
            }
            Node::Extended(_, word) => {
                self.write(" ");
                self.print(word, own)?;
            }
            _ => self.write(sign),
        }
        Some(())
    }

    pub fn after_name(&mut self, given: Id, scope: Scope) -> Option<()> {
        let (id, scope) = self.resolve(given, scope)?;
        self.inside(given, |this| match &this.nodes[id] {
            Node::FunctionType(signature) => this.rest_of(signature, scope),
            Node::Array(element, length) => {
                this.write(if this.last == b']' { "[" } else { " [" });
                length.iter().try_for_each(|&length| this.print(length, scope))?;
                this.write("]");
                this.after_name(*element, scope)
            }
            _ => {
                let Some((inner, scope, _)) = this.target(id, scope) else { return Some(()) };
                if this.enclosure(id, inner, scope)? != Shape::Plain {
                    this.write(")");
                }
                this.after_name(inner, scope)
            }
        })
    }

    fn result(&mut self, signature: &Signature, scope: Scope) -> Option<()> {
        if let Some(result) = signature.result {
            self.before_name(result, scope)?;
            if !self.surrounds(result, scope)? {
                self.write(" ");
            }
        }
        Some(())
    }

    fn rest_of(&mut self, signature: &Signature, scope: Scope) -> Option<()> {
        self.write("(");
        self.list(&signature.parameters, scope)?;
        self.write(")");
        self.pieces(&signature.qualifiers, scope)?;
        signature.result.iter().try_for_each(|&result| self.after_name(result, scope))
    }

    pub fn function(&mut self, name: Id, signature: &Signature, outer: Scope) -> Option<()> {
        let scope = self.scope_of(name, outer);
        self.result(signature, scope)?;
        self.print(name, outer)?;
        self.rest_of(signature, scope)
    }
}

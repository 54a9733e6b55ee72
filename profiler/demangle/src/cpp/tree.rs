//! A parsed name. Nodes refer to earlier ones by index, and may share them.

pub type Id = usize;

/// A part of a node that is only text.
#[derive(Clone)]
pub enum Piece<'a> {
    Text(&'a str),
    Number(usize),
    Node(Id),
    /// In parentheses, unless it is a name.
    Operand(Id),
    /// With commas.
    List(Vec<Id>),
}

#[derive(Clone)]
pub struct Signature<'a> {
    pub result: Option<Id>,
    pub parameters: Vec<Id>,
    /// What follows the parameters, such as ` const`.
    pub qualifiers: Vec<Piece<'a>>,
}

#[derive(Clone)]
pub enum Node<'a> {
    Name(&'a str),
    Builtin(&'a str),
    /// Anything whose spelling depends on no context.
    Phrase(Vec<Piece<'a>>),
    /// A phrase that needs no parentheses as an operand.
    Atom(Vec<Piece<'a>>),
    Scoped(Id, Id),
    /// A function, and something that is declared inside it.
    Local(Id, Id),
    Template(Id, Vec<Id>),
    /// The name of a function that has no result, such as a constructor.
    Structor(Id),
    /// `operator T`.
    Conversion(Id),
    /// The parameters of its template and of its call, and its number.
    Lambda(Vec<Id>, Vec<Id>, usize),
    Function(Id, Signature<'a>),

    FunctionType(Signature<'a>),
    Pointer(Id),
    /// The text is `&` or `&&`.
    Reference(Id, &'static str),
    /// A class, and the member's type.
    MemberPointer(Id, Id),
    /// The text is ` const`, ` volatile` or ` restrict`.
    Qualified(Id, &'static str),
    /// A type, and what a vendor's extension adds after it.
    Extended(Id, Id),
    /// The type of its elements, and their number.
    Array(Id, Option<Id>),

    /// It stands for an argument of the function whose signature it is in.
    Parameter(usize),
    /// Several arguments for one parameter.
    Pack(Vec<Id>),
    /// A pattern, which is repeated for each member of a pack in it.
    Expansion(Id),
    /// `sizeof...`, of these arguments and of the packs in them.
    PackSize(Vec<Id>),
    /// The packs in it are printed whole.
    Fold(Id),
}

impl Piece<'_> {
    fn children(&self) -> &[Id] {
        match self {
            Piece::Text(_) | Piece::Number(_) => &[],
            Piece::Node(id) | Piece::Operand(id) => std::slice::from_ref(id),
            Piece::List(ids) => ids,
        }
    }
}

impl Node<'_> {
    /// The nodes in which a pack that an expansion repeats may be, from left to right.
    pub fn children(&self) -> Vec<Id> {
        let of_signature =
            |signature: &Signature| [signature.result.as_slice(), &signature.parameters].concat();
        match self {
            Node::Phrase(pieces) | Node::Atom(pieces) => {
                pieces.iter().flat_map(Piece::children).copied().collect()
            }
            Node::Scoped(first, second)
            | Node::Local(first, second)
            | Node::MemberPointer(first, second)
            | Node::Extended(first, second) => vec![*first, *second],
            Node::Template(name, arguments) => [&[*name], &arguments[..]].concat(),
            Node::Function(name, signature) => [vec![*name], of_signature(signature)].concat(),
            Node::FunctionType(signature) => of_signature(signature),
            Node::Conversion(inner)
            | Node::Pointer(inner)
            | Node::Reference(inner, _)
            | Node::Qualified(inner, _)
            | Node::Fold(inner) => vec![*inner],
            Node::Array(element, length) => [length.as_slice(), &[*element]].concat(),
            Node::Pack(members) | Node::PackSize(members) => members.clone(),
            Node::Name(_)
            | Node::Builtin(_)
            | Node::Structor(..)
            | Node::Lambda(..)
            | Node::Parameter(_)
            | Node::Expansion(_) => Vec::new(),
        }
    }
}

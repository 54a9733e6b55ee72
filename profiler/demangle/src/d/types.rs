//! The grammar of D's types.

use super::Parser;

const BASIC: &[(&str, &str)] = &[
    ("v", "void"),
    ("b", "bool"),
    ("g", "byte"),
    ("h", "ubyte"),
    ("s", "short"),
    ("t", "ushort"),
    ("i", "int"),
    ("k", "uint"),
    ("l", "long"),
    ("m", "ulong"),
    ("zi", "cent"),
    ("zk", "ucent"),
    ("f", "float"),
    ("d", "double"),
    ("e", "real"),
    ("o", "ifloat"),
    ("p", "idouble"),
    ("j", "ireal"),
    ("q", "cfloat"),
    ("r", "cdouble"),
    ("c", "creal"),
    ("a", "char"),
    ("u", "wchar"),
    ("w", "dchar"),
    ("n", "typeof(null)"),
    ("Nn", "typeof(*null)"),
];
const QUALIFIERS: &[(&str, &str)] =
    &[("x", "const"), ("y", "immutable"), ("O", "shared"), ("Ng", "inout")];
const LINKAGES: &[(&str, &str)] = &[
    ("F", ""),
    ("U", "extern(C) "),
    ("W", "extern(Windows) "),
    ("V", "extern(Pascal) "),
    ("R", "extern(C++) "),
    ("Y", "extern(Objective-C) "),
];
const ATTRIBUTES: &[(&str, &str)] = &[
    ("Na", "pure "),
    ("Nb", "nothrow "),
    ("Nc", "ref "),
    ("Nd", "@property "),
    ("Ne", "@trusted "),
    ("Nf", "@safe "),
    ("Ni", "@nogc "),
    ("Nj", "return "),
    ("Nl", "scope "),
    ("Nm", "@live "),
];
const STORAGE: &[(&str, &str)] = &[
    ("M", "scope "),
    ("Nk", "return "),
    ("I", "in "),
    ("J", "out "),
    ("K", "ref "),
    ("L", "lazy "),
];

/// A function's type, but for its result.
pub struct Signature {
    linkage: &'static str,
    attributes: String,
    /// With their parentheses.
    pub parameters: String,
}

impl Parser<'_> {
    /// Those of a member function or a delegate, each after a space.
    pub fn qualifiers(&mut self) -> String {
        std::iter::from_fn(|| self.input.choose(QUALIFIERS)).flat_map(|word| [" ", word]).collect()
    }

    pub fn signature(&mut self) -> Option<Signature> {
        let linkage = self.input.choose(LINKAGES)?;
        let attributes = std::iter::from_fn(|| self.input.choose(ATTRIBUTES)).collect();
        let mut parameters = Vec::new();
        let end = loop {
            let more = if parameters.is_empty() { "..." } else { ", ..." };
            if let Some(end) = self.input.choose(&[("Z", ""), ("X", "..."), ("Y", more)]) {
                break end;
            }
            let storage: String = std::iter::from_fn(|| self.input.choose(STORAGE)).collect();
            parameters.push(storage + &self.type_()?);
        };
        let parameters = format!("({}{end})", parameters.join(", "));
        Some(Signature { linkage, attributes, parameters })
    }

    /// All that comes before the word `function` or `delegate`.
    fn function(&mut self) -> Option<String> {
        if self.input.peek() == b'Q' {
            return self.again(Self::function);
        }
        let Signature { linkage, attributes, parameters } = self.signature()?;
        Some(format!("{linkage}{}{parameters} {attributes}", self.type_()?))
    }

    fn is_at_function(&self) -> bool {
        LINKAGES.iter().any(|(code, _)| self.input.is_at(&[code]))
    }

    pub fn type_(&mut self) -> Option<String> {
        self.nested(|this| {
            if let Some(name) = this.input.choose(BASIC) {
                return Some(name.into());
            }
            let word = this.input.choose(QUALIFIERS);
            if let Some(word) = word.or_else(|| this.input.eat("Nh").then_some("__vector")) {
                return Some(format!("{word}({})", this.type_()?));
            }
            if this.input.peek() == b'Q' {
                return this.again(Self::type_);
            }
            if this.is_at_function() {
                return Some(this.function()? + "function");
            }
            this.derived_type()
        })
    }

    fn derived_type(&mut self) -> Option<String> {
        Some(match self.input.take(1)? {
            "P" if self.is_at_function() => self.type_()?,
            "P" => self.type_()? + "*",
            "A" => self.type_()? + "[]",
            "G" => {
                let length = self.input.digits();
                format!("{}[{length}]", self.type_()?)
            }
            "H" => {
                let key = self.type_()?;
                format!("{}[{key}]", self.type_()?)
            }
            "C" | "S" | "E" | "T" => self.qualified_name(false)?,
            "D" => {
                let qualifiers = self.qualifiers();
                format!("{}delegate{qualifiers}", self.function()?)
            }
            "B" => format!("Tuple!({})", self.counted(Self::type_)?),
            _ => return None,
        })
    }

    /// A number, and so many items, which get commas.
    pub fn counted(&mut self, item: impl Fn(&mut Self) -> Option<String>) -> Option<String> {
        let items = (0..self.input.number()?).map(|_| item(self));
        Some(items.collect::<Option<Vec<_>>>()?.join(", "))
    }
}

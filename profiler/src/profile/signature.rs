//! Taking a demangled name apart, whether it is of C, C++ or Rust.

pub const ANONYMOUS: &str = "(anonymous namespace)::";
/// The longest first.
const OPERATORS: [&str; 15] =
    ["<=>", "<<=", ">>=", "->*", "()", "[]", "<<", ">>", "<=", ">=", "->", "<", ">", "\"\" ", ""];

/// A namespace, a class or a function: what stands between two `::`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Scope<'a> {
    pub stem: &'a str,
    /// Of a template. These and the parameters have their brackets.
    pub arguments: &'a str,
    pub parameters: &'a str,
    /// Such as ` const`.
    pub qualifiers: &'a str,
}

pub struct Signature<'a> {
    /// From the outermost to the function itself, so there is at least one.
    pub scopes: Vec<Scope<'a>>,
    /// All the scopes as they were written, which is the name less its return type.
    pub qualified: &'a str,
    /// What a compiler adds to the name of a copy, such as `.isra.0`, or `@plt` after a C++ name.
    pub clone: String,
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

/// The length of `operator` and any of its signs that could pass for brackets, if it starts here.
fn operator(text: &[u8], at: usize) -> Option<usize> {
    let rest = text[at..].strip_prefix(b"operator")?;
    let is_alone = (at == 0 || !is_in_word(text[at - 1]))
        && !rest.first().is_some_and(|&byte| is_in_word(byte));
    let signs = OPERATORS.iter().find(|signs| rest.starts_with(signs.as_bytes()))?;
    is_alone.then_some("operator".len() + signs.len())
}

/// Where the brackets that open here are closed. Inside other brackets, `<` may be a comparison.
pub fn past_brackets(text: &str, mut at: usize) -> Option<usize> {
    let (text, mut open) = (text.as_bytes(), Vec::new());
    loop {
        match (*text.get(at)?, open.last()) {
            (b'(', _) => open.push(b')'),
            (b'[', _) => open.push(b']'),
            (b'{', _) => open.push(b'}'),
            (b'<', None | Some(b'>')) => open.push(b'>'),
            (b'>', _) if text[..at].ends_with(b"-") => {}
            (byte, Some(&closer)) if byte == closer => drop(open.pop()),
            _ => at += operator(text, at).map_or(0, |length| length - 1),
        }
        at += 1;
        if open.is_empty() {
            return Some(at);
        }
    }
}

/// Reads a name from left to right.
struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Cursor<'a> {
    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    fn skip(&mut self, words: &str) -> bool {
        let is_there = self.rest().starts_with(words.as_bytes());
        self.at += if is_there { words.len() } else { 0 };
        is_there
    }

    /// What is in the brackets that start so, and nothing if none do.
    fn brackets(&mut self, opening: &str) -> Option<&'a str> {
        let start = self.at;
        if self.rest().starts_with(opening.as_bytes()) {
            self.at = past_brackets(self.text, start)?;
        }
        Some(&self.text[start..self.at])
    }

    fn stem(&mut self) -> Option<&'a str> {
        let start = self.at;
        let is_operator =
            operator(self.text.as_bytes(), start).inspect(|length| self.at += length).is_some();
        // The type of a conversion is part of its name.
        let is_conversion =
            is_operator && self.rest().starts_with(b" ") && !self.rest().starts_with(b" <");
        loop {
            match self.rest() {
                [b'[', b'a', b'b', b'i', b':', ..] => break,
                [b'<' | b'(', ..] if self.at == start => self.at = past_brackets(self.text, start)?,
                [b'<', ..] if is_conversion => self.at = past_brackets(self.text, self.at)?,
                [b'[' | b'{', ..] => self.at = past_brackets(self.text, self.at)?,
                [] | [b'(' | b'<', ..] => break,
                [b' ', ..] | [b':', b':', ..] if !is_conversion => break,
                _ => self.at += 1,
            }
        }
        Some(&self.text[start..self.at])
    }

    fn scope(&mut self) -> Option<Scope<'a>> {
        while self.skip(ANONYMOUS) {}
        let stem = self.stem()?;
        while !self.brackets("[abi:")?.is_empty() {}
        // `operator< <int>` needs the space, and Rust writes `size_of::<u8>`.
        if self.rest().starts_with(b" <")
            || self.rest().starts_with(b"::<") && !self.rest().starts_with(b"::<impl ")
        {
            self.at += self.rest().iter().position(|&byte| byte == b'<')?;
        }
        let (arguments, parameters) = (self.brackets("<")?, self.brackets("(")?);
        let start = self.at;
        let qualifiers = [" const", " volatile", " restrict", " &&", " &", " noexcept"];
        while !parameters.is_empty() && qualifiers.iter().any(|word| self.skip(word)) {}
        Some(Scope { stem, arguments, parameters, qualifiers: &self.text[start..self.at] })
    }

    /// A return type that points to a function or an array stands around the name: `void (*f<int>())(long)`.
    fn enter_declarators(&mut self) -> Option<()> {
        const DEEPEST: usize = 8;
        for _ in 0..DEEPEST {
            if let [b'(', b'*' | b'&', ..] = self.rest() {
                self.text = &self.text[..past_brackets(self.text, self.at)? - 1];
                self.at += 1;
                while ["*", "&", " const", " "].iter().any(|sign| self.skip(sign)) {}
            }
        }
        Some(())
    }

    /// The scopes, and the text of them all. Whatever a space or a sign follows was the return type.
    fn scopes(mut self) -> Option<(Vec<Scope<'a>>, &'a str)> {
        let (mut scopes, mut start) = (Vec::new(), 0);
        loop {
            scopes.push(self.scope()?);
            if self.rest().is_empty() {
                let has_parameters = scopes.iter().any(|scope| !scope.parameters.is_empty());
                return (start == 0 || has_parameters).then_some((scopes, &self.text[start..]));
            }
            if !self.skip("::") {
                self.at += self.rest().iter().position(|&byte| byte == b' ')? + 1;
                self.enter_declarators()?;
                (scopes, start) = (Vec::new(), self.at);
            }
        }
    }
}

impl<'a> Signature<'a> {
    /// A name that follows no grammar is one scope, and all stem.
    pub fn of(name: &'a str) -> Signature<'a> {
        let (text, clone) = match name.split_once(" [clone ") {
            Some((text, rest)) => (text, rest.replace(" [clone ", "").replace(']', "")),
            None if name.contains(['(', '<', '+', ' ', '[']) => {
                let is_suffix =
                    |word: &str| word.bytes().all(|byte| is_in_word(byte) || b".@".contains(&byte));
                let tail = name.rfind(')').unwrap_or(name.len());
                match name[tail..].find(['.', '@']).map(|at| name.split_at(tail + at)) {
                    Some((text, suffix)) if is_suffix(suffix) => (text, suffix.into()),
                    _ => (name, String::new()),
                }
            }
            None => match name.find('.').filter(|&at| at > 0) {
                Some(at) => (&name[..at], name[at..].into()),
                None => (name, String::new()),
            },
        };
        let whole = || (vec![Scope { stem: text, ..Scope::default() }], text);
        let (scopes, qualified) = Cursor { text, at: 0 }.scopes().unwrap_or_else(whole);
        Signature { scopes, qualified, clone }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::profile::generate::seeded;

    #[test]
    fn types_are_told_from_the_name() {
        for (name, bare) in [
            ("std::vector<int> const& shop::rank<int>(int) const", "shop::rank"),
            ("std::enable_if<(N>0), void>::type f<3>()", "f"),
            ("decltype ((a)->(b)) std::get<A>(A)", "std::get"),
            ("decltype(auto) std::get<A>(A)", "std::get"),
            ("bool std::operator< <char>(S<char>, S<char>)", "std::operator<"),
            ("it<int*>::operator->() const", "it::operator->"),
            ("it<&a::operator<>::operator*() const [clone .isra.0]", "it::operator*"),
            ("box::operator std::vector<int>() const", "box::operator std::vector<int>"),
            ("void (*&&std::forward<void (*)()>(T<void (*)()>::type&))()", "std::forward"),
            ("void (* const&std::get<0>(T&))(int)", "std::get"),
            ("int (&a::row<3>(int)) [3]", "a::row"),
            ("operator delete[](void*)", "operator delete[]"),
            ("ctype<char> const& std::use_facet<ctype<char>>(locale const&)@plt", "std::use_facet"),
            ("a::Scanner<char>::match(a::Token) const.part", "a::Scanner::match"),
            ("ns::(anonymous namespace)::name[abi:cxx11](int)", "ns::name"),
            (
                "a::f(int) const::{lambda(int)#1}::operator()(int) const",
                "a::f::{lambda(int)#1}::operator()",
            ),
            ("<a::B<T> as c::D>::next", "<a::B<T> as c::D>::next"),
            ("core::mem::drop::<u8>", "core::mem::drop"),
            ("operator_table", "operator_table"),
            ("libc.so.6+0x27249", "libc.so.6+0x27249"),
            ("[no stack]", "[no stack]"),
            ("two words", "two words"),
        ] {
            let stems = Vec::from_iter(Signature::of(name).scopes.iter().map(|scope| scope.stem));
            assert_eq!(stems.join("::"), bare, "{name}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, ..seeded() })]

        #[test]
        fn any_text_has_a_scope(name in r"(operator|::|\[abi:| const|[ <>(){}\[\]é.*&-]){0,12}") {
            prop_assert!(!Signature::of(&name).scopes.is_empty());
        }
    }
}

//! Reading a symbol from left to right.

/// How deep a name may nest. Symbols are untrusted, and each level takes stack.
pub const MAX_DEPTH: usize = 256;
/// How long a name may get. References to earlier parts can double its length with each few bytes.
pub const MAX_LENGTH: usize = 1 << 18;

/// What is left of a symbol.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a str);

impl<'a> Cursor<'a> {
    /// The next byte, or 0 at the end.
    pub fn peek(self) -> u8 {
        self.0.bytes().next().unwrap_or(0)
    }

    pub fn is_at(self, starts: &[&str]) -> bool {
        starts.iter().any(|start| self.0.starts_with(start))
    }

    /// Steps over this text, if it comes next.
    pub fn eat(&mut self, text: &str) -> bool {
        self.expect(text).is_some()
    }

    pub fn expect(&mut self, text: &str) -> Option<()> {
        self.0 = self.0.strip_prefix(text)?;
        Some(())
    }

    /// Steps over the first of these codes that comes next, and returns its meaning.
    pub fn choose<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        table.iter().find(|(code, _)| self.eat(code)).map(|&(_, meaning)| meaning)
    }

    pub fn take(&mut self, length: usize) -> Option<&'a str> {
        let (taken, rest) = self.0.split_at_checked(length)?;
        self.0 = rest;
        Some(taken)
    }

    pub fn take_while(&mut self, is_wanted: impl Fn(char) -> bool) -> &'a str {
        let length = self.0.find(|letter| !is_wanted(letter)).unwrap_or(self.0.len());
        self.take(length).unwrap_or_default()
    }

    pub fn digits(&mut self) -> &'a str {
        self.take_while(|letter| letter.is_ascii_digit())
    }

    pub fn number(&mut self) -> Option<usize> {
        self.digits().parse::<u32>().ok().map(|number| number as usize)
    }
}

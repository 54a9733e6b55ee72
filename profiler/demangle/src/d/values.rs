//! The values that D's templates take as arguments.

use super::Parser;

/// `kind` is the first letter of the number's type.
fn integer(digits: &str, kind: u8) -> Option<String> {
    let code = || digits.parse::<u32>().ok();
    Some(match kind {
        b'b' => (code()? != 0).to_string(),
        b'a' if (0x20..0x7f).contains(&code()?) => format!("'{}'", char::from_u32(code()?)?),
        b'a' => format!("'\\x{:02x}'", code()?),
        b'u' => format!("'\\u{:04x}'", code()?),
        b'w' => format!("'\\U{:08x}'", code()?),
        _ if digits.is_empty() => return None,
        b'h' | b't' | b'k' => format!("{digits}u"),
        b'l' => format!("{digits}L"),
        b'm' => format!("{digits}uL"),
        _ => digits.into(),
    })
}

impl Parser<'_> {
    pub fn typed_value(&mut self) -> Option<String> {
        let kind = self.reference().map_or(self.input, |(earlier, _)| earlier).peek();
        let name = self.type_()?;
        self.value(&name, kind)
    }

    fn value(&mut self, name: &str, kind: u8) -> Option<String> {
        self.nested(|this| {
            if this.input.eat("i") || this.input.peek().is_ascii_digit() {
                return integer(this.input.digits(), kind);
            }
            let member = |this: &mut Self| this.value("", 0);
            let entry = |this: &mut Self| Some(format!("{}:{}", member(this)?, member(this)?));
            Some(match this.input.take(1)? {
                "n" => "null".into(),
                "N" => format!("-{}", integer(this.input.digits(), kind)?),
                "e" => this.real()?,
                "c" => {
                    let real = this.real()?;
                    this.input.expect("c")?;
                    format!("{real}+{}i", this.real()?)
                }
                "a" => this.string()?,
                width @ ("w" | "d") => this.string()? + width,
                "A" if kind == b'H' => format!("[{}]", this.counted(entry)?),
                "A" => format!("[{}]", this.counted(member)?),
                "S" => format!("{name}({})", this.counted(member)?),
                "f" => this.declaration()?,
                _ => return None,
            })
        })
    }

    fn real(&mut self) -> Option<String> {
        if let Some(word) = self.input.choose(&[("NAN", "NaN"), ("INF", "Inf"), ("NINF", "-Inf")]) {
            return Some(word.into());
        }
        let sign = if self.input.eat("N") { "-" } else { "" };
        let (first, rest) =
            self.input.take_while(|letter| letter.is_ascii_hexdigit()).split_at_checked(1)?;
        let exponent = self.input.choose(&[("PN", "p-"), ("P", "p")])?;
        Some(format!("{sign}0x{first}.{rest}{exponent}{}", self.input.digits()))
    }

    fn string(&mut self) -> Option<String> {
        let (length, mut text) = (self.input.number()?, String::new());
        self.input.expect("_")?;
        for _ in 0..length {
            match u8::from_str_radix(self.input.take(2)?, 16).ok()? {
                byte @ b' '..=b'~' => text.push(byte.into()),
                0x0b => text += "\\v",
                0x0c => text += "\\f",
                byte => text += &byte.escape_ascii().to_string(),
            }
        }
        Some(format!("\"{text}\""))
    }
}

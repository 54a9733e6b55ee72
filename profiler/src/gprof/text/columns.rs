//! Numbers in columns. `write!` pads a byte at a time, which would be most of the whole run.

use std::io::{self, Write};

/// The digits of a number with so many decimals, at the end of a buffer.
fn digits(buffer: &mut [u8; 24], mut number: u64, decimals: usize) -> &[u8] {
    let (mut start, mut written) = (buffer.len(), 0);
    while number > 0 || written <= decimals {
        if written == decimals && decimals > 0 {
            start -= 1;
            buffer[start] = b'.';
        }
        start -= 1;
        buffer[start] = b'0' + (number % 10) as u8;
        (number, written) = (number / 10, written + 1);
    }
    &buffer[start..]
}

pub trait Columns: Write {
    fn text(&mut self, text: &str) -> io::Result<()> {
        self.write_all(text.as_bytes())
    }

    fn gap(&mut self, width: usize) -> io::Result<()> {
        const SPACES: [u8; 64] = [b' '; 64];
        let mut pieces = (0..width).step_by(SPACES.len());
        pieces.try_for_each(|done| self.write_all(&SPACES[..SPACES.len().min(width - done)]))
    }

    fn right(&mut self, bytes: &[u8], width: usize) -> io::Result<()> {
        self.gap(width.saturating_sub(bytes.len()))?;
        self.write_all(bytes)
    }

    fn number(&mut self, number: u64) -> io::Result<()> {
        self.write_all(digits(&mut [0; 24], number, 0))
    }

    /// As `" {count:width$}"`.
    fn count(&mut self, count: u64, width: usize) -> io::Result<()> {
        self.gap(1)?;
        self.right(digits(&mut [0; 24], count, 0), width)
    }

    /// As `"{sign}{count:<7}"`.
    fn second_count(&mut self, sign: &str, count: u64) -> io::Result<()> {
        let buffer = &mut [0; 24];
        let digits = digits(buffer, count, 0);
        self.text(sign)?;
        self.write_all(digits)?;
        self.gap(7_usize.saturating_sub(digits.len()))
    }

    /// As `"{number:width$.decimals$}"`, for up to two decimals.
    fn fixed(&mut self, number: f64, width: usize, decimals: usize) -> io::Result<()> {
        let scaled = number * [1.0, 10.0, 100.0][decimals];
        // Near a half, the product's own rounding could decide.
        let (whole, rest) = (scaled as u64, scaled - (scaled as u64) as f64);
        if !(0.0..1e9).contains(&scaled) || (rest - 0.5).abs() < 1e-3 {
            return write!(self, "{number:width$.decimals$}");
        }
        self.right(digits(&mut [0; 24], whole + u64::from(rest > 0.5), decimals), width)
    }

    /// As `" {number:width$.2}"`.
    fn time(&mut self, number: f64, width: usize) -> io::Result<()> {
        self.gap(1)?;
        self.fixed(number, width, 2)
    }
}

impl<W: Write + ?Sized> Columns for W {}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::profile::generate::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn columns_are_what_the_standard_formats_give(
            count: u64, shift in 0..64_u32, thousandths in 0..2000_u32, gap in 0..200_usize,
        ) {
            let count = count >> shift;
            for number in [0.0, f64::from(thousandths) / 1e3, count as f64 / 200.0] {
                let mut out = Vec::new();
                out.count(count, 7)?;
                out.second_count("/", count)?;
                out.gap(gap)?;
                out.fixed(number, 5, 1)?;
                out.time(number, 7)?;
                let truth = format!(" {count:7}/{count:<7}{:gap$}{number:5.1} {number:7.2}", "");
                prop_assert_eq!(String::from_utf8(out)?, truth);
            }
        }
    }
}

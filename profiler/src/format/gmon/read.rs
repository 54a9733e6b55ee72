//! Reading gmon.out. Memory grows with what the file holds, and never with what it claims.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Result, anyhow, bail, ensure};

use super::*;

/// The widest bin that `profil` can make.
const MAX_BIN_BYTES: u64 = UNIT << 16;
/// For the bins that have ticks, and for the arcs. glibc has room for 1 << 20 arcs.
const MAX_ENTRIES: usize = 8_000_000;

/// How many records of each kind a file has.
#[derive(Clone, Copy, Default)]
pub struct Records {
    pub histograms: u64,
    pub arcs: u64,
    pub basic_blocks: u64,
}

struct Decoder<R> {
    input: BufReader<R>,
    offset: u64,
    /// Where the file ends, if it is no pipe.
    length: Option<u64>,
    /// What is being read, and its offset.
    part: (&'static str, u64),
    filled_bins: usize,
    gmon: Gmon,
}

impl<R: Read> Decoder<R> {
    fn cut_short(&self, end: u64) -> anyhow::Error {
        let (part, start) = self.part;
        anyhow!(
            "it is cut short at offset {end}, inside the {part} at offset {start}\n  The program \
             may have been killed while writing it, or the disk may have been full."
        )
    }

    /// Fails at once if so many more bytes can't be there.
    fn expect(&self, bytes: u64) -> Result<()> {
        let ((part, start), end) = (self.part, self.offset + bytes);
        ensure!(end <= MAX_SIZE, "the {part} at offset {start} runs past the limit of 1 GiB");
        self.length.filter(|&length| length < end).map_or(Ok(()), |it| Err(self.cut_short(it)))
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.expect(N as u64)?;
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => self.cut_short(self.offset),
            _ => anyhow!("{error}, at offset {}", self.offset),
        })?;
        self.offset += N as u64;
        Ok(bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn header(&mut self) -> Result<()> {
        let start = self.input.fill_buf()?;
        ensure!(!start.is_empty(), "it is empty: there is no header at offset 0");
        let is_gmon = start.iter().zip(MAGIC).all(|(a, b)| a == b);
        ensure!(is_gmon, "it is not a gmon file or an arcprof profile, by its bytes at offset 0");
        self.bytes::<4>()?;
        match self.u32()? {
            VERSION => {}
            swapped if swapped.swap_bytes() == VERSION => {
                bail!("it is from a big-endian machine, by its version at offset 4\n  {FOREIGN}")
            }
            other => bail!("it has version {other} at offset 4, and only {VERSION} is known"),
        }
        let mark = self.bytes()?;
        let mut ours = [Origin::Arcprof, Origin::Summed].into_iter();
        self.gmon.origin = ours.find(|it| *it.mark() == mark).unwrap_or(Origin::Glibc);
        Ok(())
    }

    fn layout(&mut self) -> Result<Layout> {
        let at = self.part.1;
        let (low, high, bins, rate) = (self.u64()?, self.u64()?, self.u32()?, self.u32()?);
        // With addresses of four bytes, the name of the dimension comes eight bytes sooner.
        ensure!(
            [bins, rate].map(u32::to_le_bytes).as_flattened() != &DIMENSION[..8],
            "it is from a 32-bit program, by its histogram at offset {at}\n  {FOREIGN}"
        );
        let damaged = |how: String| anyhow!("it is damaged: the histogram at offset {at} {how}");
        let (span, bins) = (high.checked_sub(low), u64::from(bins));
        if !span.is_some_and(|span| (bins..=bins * MAX_BIN_BYTES).contains(&span)) {
            return Err(damaged(format!("has {bins} bins for addresses {low:#x} to {high:#x}")));
        }
        if !self.bytes::<16>()?.starts_with(&DIMENSION[..8]) {
            return Err(damaged("does not count seconds".into()));
        }
        match std::mem::replace(&mut self.gmon.rate, rate) {
            _ if !(1..=1_000_000_000).contains(&rate) => Err(damaged(format!("is at {rate} Hz"))),
            earlier if earlier != 0 && earlier != rate => {
                Err(damaged(format!("is at {rate} Hz, and an earlier one at {earlier} Hz")))
            }
            _ => Ok(Layout { low, high, bins }),
        }
    }

    fn histogram(&mut self) -> Result<()> {
        let given = self.layout()?;
        self.expect(2 * given.bins)?;
        let span = given.high - given.low;
        let is_fine = span <= UNIT * given.bins;
        let layout = if is_fine { Layout::EXACT } else { given };
        let mut sums = self.gmon.histograms.remove(&layout).unwrap_or_default();
        let elsewhere = self.filled_bins - sums.len() + self.gmon.histograms.len();
        for bin in 0..given.bins {
            if let ticks @ 1.. = u16::from_le_bytes(self.bytes()?) {
                let bin = if is_fine { (given.low + bin * span / given.bins) / UNIT } else { bin };
                *sums.entry(bin).or_default() += u64::from(ticks);
            }
            self.within_limit(elsewhere + sums.len(), "bins with samples")?;
        }
        self.filled_bins = elsewhere + sums.len() - self.gmon.histograms.len();
        self.gmon.histograms.insert(layout, sums);
        Ok(())
    }

    fn within_limit(&self, entries: usize, what: &str) -> Result<()> {
        let at = self.offset;
        ensure!(entries <= MAX_ENTRIES, "it passes the limit of 8 million {what} at offset {at}");
        Ok(())
    }

    fn arc(&mut self) -> Result<()> {
        let (ends, count) = ((ElfAddr(self.u64()?), ElfAddr(self.u64()?)), self.u32()?);
        *self.gmon.arcs.entry(ends).or_default() += u64::from(count);
        self.within_limit(self.gmon.arcs.len(), "arcs")
    }

    /// No compiler has written these since gcc 3.
    fn skip_basic_blocks(&mut self) -> Result<()> {
        let blocks = self.u32()?;
        self.expect(16 * u64::from(blocks))?;
        (0..blocks).try_for_each(|_| self.bytes::<16>().map(drop))
    }
}

const FOREIGN: &str = "arcprof reads only x86_64 files. Use a gprof for that architecture.";

/// `length` is that of a regular file. Every error gives an offset.
pub fn decode(input: impl Read, length: Option<u64>) -> Result<(Gmon, Records)> {
    let (input, part, gmon) = (BufReader::new(input), ("header", 0), Gmon::default());
    let mut file = Decoder { input, offset: 0, length, part, filled_bins: 0, gmon };
    file.header()?;
    let is_small = length.is_none_or(|length| length <= MAX_SIZE);
    ensure!(is_small, "it runs past offset {MAX_SIZE}, the limit of 1 GiB");
    ensure!(!file.input.fill_buf()?.is_empty(), "it has no records: it ends at offset 20");

    let mut records = Records::default();
    while !file.input.fill_buf()?.is_empty() {
        let at = file.offset;
        file.part = ("record", at);
        let [tag] = file.bytes()?;
        let (part, count, read): (_, _, fn(&mut _) -> _) = match tag {
            HISTOGRAM => ("histogram", &mut records.histograms, Decoder::histogram),
            ARC => ("arc", &mut records.arcs, Decoder::arc),
            BASIC_BLOCKS => ("block counts", &mut records.basic_blocks, Decoder::skip_basic_blocks),
            _ => bail!("it is damaged: the record at offset {at} has the unknown tag {tag}"),
        };
        file.part = (part, at);
        read(&mut file)?;
        *count += 1;
    }
    Ok((file.gmon, records))
}

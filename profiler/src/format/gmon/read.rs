//! Reading gmon.out. Memory grows with what the file holds, and never with what it claims.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::dialect::{Dialect, recognize};
use super::*;

/// The widest bin that `profil` can make.
const MAX_BIN_BYTES: u64 = UNIT << 16;
/// For the bins that have ticks, for the arcs and for the blocks. glibc has room for 1 << 20 arcs.
const MAX_ENTRIES: usize = 8_000_000;
/// How much of a file is looked at to tell its machine.
const START_BYTES: u64 = 4096;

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
    /// The sum of the blocks' counts.
    executions: u64,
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
        self.length
            .filter(|&length| length < end)
            .map_or(Ok(()), |length| Err(self.cut_short(length)))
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

    fn number<const N: usize>(&mut self) -> Result<u64> {
        self.bytes::<N>().map(|bytes| self.gmon.machine.number(&bytes))
    }

    fn u32(&mut self) -> Result<u32> {
        self.number::<4>().map(|number| number as u32)
    }

    fn address(&mut self) -> Result<u64> {
        if self.gmon.machine.is_narrow { self.number::<4>() } else { self.number::<8>() }
    }

    fn header(&mut self) -> Result<()> {
        self.bytes::<4>()?;
        let version = self.u32()?;
        ensure!(
            version == VERSION,
            "it has version {version} at offset 4, and only {VERSION} is known"
        );
        let mark = self.bytes()?;
        let mut ours = [Origin::Arcprof, Origin::Summed].into_iter();
        self.gmon.origin = ours.find(|origin| *origin.mark() == mark).unwrap_or(Origin::Glibc);
        Ok(())
    }

    fn layout(&mut self, low: u64, high: u64, bins: u32, rate: u32) -> Result<Layout> {
        let at = self.part.1;
        let damaged = |how: String| anyhow!("it is damaged: the histogram at offset {at} {how}");
        let (span, bins) = (high.checked_sub(low), u64::from(bins));
        if !span.is_some_and(|span| (bins..=bins * MAX_BIN_BYTES).contains(&span)) {
            return Err(damaged(format!("has {bins} bins for addresses {low:#x} to {high:#x}")));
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
        let (low, high) = (self.address()?, self.address()?);
        let bins = self.u32()?;
        let rate = self.u32()?;
        let (given, at) = (self.layout(low, high, bins, rate)?, self.part.1);
        let is_time = self.bytes::<16>()?.starts_with(&DIMENSION[..8]);
        ensure!(is_time, "it is damaged: the histogram at offset {at} does not count seconds");
        self.bins(given)
    }

    fn bins(&mut self, given: Layout) -> Result<()> {
        self.expect(2 * given.bins)?;
        let span = given.high - given.low;
        let is_fine = span <= UNIT * given.bins;
        let layout = if is_fine { Layout::EXACT } else { given };
        let mut sums = self.gmon.histograms.remove(&layout).unwrap_or_default();
        let elsewhere = self.filled_bins - sums.len() + self.gmon.histograms.len();
        for bin in 0..given.bins {
            if let ticks @ 1.. = self.number::<2>()? {
                let bin = if is_fine { (given.low + bin * span / given.bins) / UNIT } else { bin };
                *sums.entry(bin).or_default() += ticks;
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
        let (ends, count) = ((self.address()?, self.address()?), self.u32()?);
        self.add_arc(ends, count.into())
    }

    fn add_arc(&mut self, (caller, callee): (u64, u64), count: u64) -> Result<()> {
        *self.gmon.arcs.entry((ElfAddr(caller), ElfAddr(callee))).or_default() += count;
        self.within_limit(self.gmon.arcs.len(), "arcs")
    }

    fn basic_blocks(&mut self) -> Result<()> {
        let blocks = u64::from(self.u32()?);
        self.expect(2 * blocks * self.gmon.machine.address_bytes() as u64)?;
        for _ in 0..blocks {
            let (address, count) = (self.address()?, self.address()?);
            self.executions = self.executions.checked_add(count).with_context(|| {
                format!("it is damaged: its blocks' counts pass 64 bits at offset {}", self.offset)
            })?;
            *self.gmon.blocks.entry(ElfAddr(address)).or_default() += count;
            self.within_limit(self.gmon.blocks.len(), "basic blocks")?;
        }
        Ok(())
    }

    fn has_more(&mut self) -> Result<bool> {
        Ok(!self.input.fill_buf()?.is_empty())
    }

    fn glibc_file(&mut self) -> Result<Records> {
        self.header()?;
        ensure!(self.has_more()?, "it has no records: it ends at offset 20");
        let mut records = Records::default();
        while self.has_more()? {
            let at = self.offset;
            self.part = ("record", at);
            let [tag] = self.bytes()?;
            let (part, count, read): (_, _, fn(&mut _) -> _) = match tag {
                HISTOGRAM => ("histogram", &mut records.histograms, Self::histogram),
                ARC => ("arc", &mut records.arcs, Self::arc),
                BASIC_BLOCKS => ("block counts", &mut records.basic_blocks, Self::basic_blocks),
                _ => bail!("it is damaged: the record at offset {at} has the unknown tag {tag}"),
            };
            self.part = (part, at);
            read(self)?;
            *count += 1;
        }
        Ok(records)
    }

    fn bsd_file(&mut self) -> Result<Records> {
        (self.gmon.origin, self.part) = (Origin::Glibc, ("histogram", 0));
        let (low, high, size) = (self.address()?, self.address()?, self.u32()?);
        let (_version, rate, _spare) = (self.u32()?, self.u32()?, self.bytes::<12>()?);
        // The size includes this header.
        let layout = self.layout(low, high, size.saturating_sub(self.offset as u32) / 2, rate)?;
        self.bins(layout)?;
        let (mut records, mut calls) = (Records { histograms: 1, ..Records::default() }, 0_u64);
        while self.has_more()? {
            self.part = ("arc", self.offset);
            let (ends, count) = ((self.address()?, self.address()?), self.address()?);
            calls = calls.checked_add(count).with_context(|| {
                format!("it is damaged: its calls pass 64 bits at offset {}", self.part.1)
            })?;
            self.add_arc(ends, count)?;
            records.arcs += 1;
        }
        Ok(records)
    }
}

/// `length` is that of a regular file. Every error gives an offset.
pub fn decode(mut input: impl Read, length: Option<u64>) -> Result<(Gmon, Records)> {
    let mut start = Vec::new();
    input.by_ref().take(START_BYTES).read_to_end(&mut start)?;
    ensure!(!start.is_empty(), "it is empty: there is no header at offset 0");
    let (dialect, machine) = recognize(&start)
        .context("it is not a gmon file or an arcprof profile, by its bytes at offset 0")?;
    let is_small = length.is_none_or(|length| length <= MAX_SIZE);
    ensure!(is_small, "it runs past offset {MAX_SIZE}, the limit of 1 GiB");

    let (input, gmon) = (BufReader::new(start.chain(input)), Gmon { machine, ..Gmon::default() });
    let mut file = Decoder {
        input,
        offset: 0,
        length,
        part: ("header", 0),
        filled_bins: 0,
        executions: 0,
        gmon,
    };
    let records = if dialect == Dialect::Bsd { file.bsd_file() } else { file.glibc_file() }?;
    Ok((file.gmon, records))
}

//! A plan as the cache has it: its lists one after the other, each with its length first.

use std::borrow::Cow;
use std::io::{self, Write};

use bytemuck::{CheckedBitPattern, NoUninit};

use super::assemble::Assembly;
use super::copies::Ledger;
use super::plan::{Column, Plan, Verdict};

const ALIGNMENT: usize = 8;
const NO_REFUSAL: u32 = u32::MAX;

fn put<T: NoUninit>(out: &mut dyn Write, list: &[T]) -> io::Result<()> {
    let bytes: &[u8] = bytemuck::cast_slice(list);
    out.write_all(&bytes.len().to_le_bytes())?;
    out.write_all(bytes)?;
    out.write_all(&[0; ALIGNMENT][..bytes.len().next_multiple_of(ALIGNMENT) - bytes.len()])
}

fn take<T: CheckedBitPattern>(rest: &mut &'static [u8]) -> Option<Column<T>> {
    let length = usize::from_le_bytes(rest.split_off(..size_of::<usize>())?.try_into().ok()?);
    let padded = rest.split_off(..length.checked_next_multiple_of(ALIGNMENT)?)?;
    bytemuck::checked::try_cast_slice(&padded[..length]).ok().map(Cow::Borrowed)
}

impl Plan {
    /// For one that has no timers and no obstacle.
    pub(super) fn store(&self, out: &mut dyn Write) -> io::Result<()> {
        let Assembly { code, origins, distances, copied_jumps, counters, timers: _, is_live } =
            &self.assembly;
        put(out, &[self.entries as u32, self.has_births.into(), (*is_live).into()])?;
        put(out, code)?;
        put(out, origins)?;
        put(out, distances)?;
        put(out, copied_jumps)?;
        put(out, counters)?;
        put(out, &self.patches)?;
        put(out, &self.sites)?;
        put(
            out,
            &Vec::from_iter(
                self.hops.iter().map(|&(at, hop)| [at, u16::from_le_bytes(hop).into()]),
            ),
        )?;
        put(out, &Vec::from_iter(self.copied.iter().map(|code| [code.start, code.end])))?;
        let verdicts = self.verdicts.iter().map(|Verdict { start, refusal }| {
            [*start as u32, refusal.map_or(NO_REFUSAL, |refusal| refusal as u32)]
        });
        put(out, &Vec::from_iter(verdicts))?;
        self.ledger.as_ref().map_or(Ok(()), |ledger| ledger.store(out))
    }

    pub(super) fn restore(mut bytes: &'static [u8]) -> Option<Plan> {
        let rest = &mut bytes;
        let [entries, has_births, is_live] = take::<u32>(rest)?[..] else { return None };
        let verdict = |&[start, refusal]: &[u32; 2]| Verdict {
            start: start.into(),
            refusal: bytemuck::checked::try_cast(refusal).ok(),
        };
        Some(Plan {
            assembly: Assembly {
                code: take(rest)?,
                origins: take(rest)?,
                distances: take(rest)?,
                copied_jumps: take(rest)?,
                counters: take(rest)?,
                timers: Column::default(),
                is_live: is_live != 0,
            },
            patches: take(rest)?,
            sites: take(rest)?,
            hops: take::<[u32; 2]>(rest)?
                .iter()
                .map(|&[at, hop]| (at, (hop as u16).to_le_bytes()))
                .collect(),
            copied: take::<[u32; 2]>(rest)?.iter().map(|&[start, end]| start..end).collect(),
            verdicts: take(rest)?.iter().map(verdict).collect(),
            ledger: if rest.is_empty() { None } else { Some(Ledger::restore(rest)?) },
            entries: entries as usize,
            has_births: has_births != 0,
            ..Plan::default()
        })
    }
}

impl Ledger {
    fn store(&self, out: &mut dyn Write) -> io::Result<()> {
        let (counts, switches) = (self.counts_instructions.into(), self.switches_stacks.into());
        put(out, &[counts, switches, self.code_start, self.sidings_start])?;
        put(out, &self.stretches)?;
        put(out, &self.branches)?;
        put(out, &self.entries)?;
        put(out, &self.counters)?;
        put(out, &self.residents)?;
        put(out, &self.covered)?;
        put(out, &self.islands)
    }

    fn restore(rest: &mut &'static [u8]) -> Option<Ledger> {
        let [counts_instructions, switches_stacks, code_start, sidings_start] =
            take::<u32>(rest)?[..]
        else {
            return None;
        };
        Some(Ledger {
            counts_instructions: counts_instructions != 0,
            switches_stacks: switches_stacks != 0,
            code_start,
            sidings_start,
            stretches: take(rest)?,
            branches: take(rest)?,
            entries: take(rest)?,
            counters: take(rest)?,
            residents: take(rest)?,
            covered: take(rest)?,
            islands: take(rest)?,
        })
    }
}

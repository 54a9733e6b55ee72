//! The segment by which a running process gets a file's stubs, and the edits that lead to them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::mem::offset_of;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use super::super::load::{Stubs, fill_before};
use super::super::plan::{Plan, Purpose};
use super::super::survey::Text;
use super::rooms::HOP_BYTES;
use crate::instrument::agent::symbols;
use crate::instrument::live_abi::{Edit, LINE, Trailer};
use crate::x86::distance;

const MOST_EDIT_BYTES: u32 = 7;
const _: () = assert!(
    symbols::SPARE_RULES.size as usize <= size_of::<Trailer>() - offset_of!(Trailer, spare_rules)
);

/// Where this hop leads.
fn spare_of(&(at, [_, distance]): &(u32, [u8; 2])) -> u32 {
    (at + HOP_BYTES as u32).wrapping_add_signed((distance as i8).into())
}

/// These addresses in pieces that each fit an edit.
fn pieces(Range { mut start, end }: Range<u32>) -> impl Iterator<Item = Range<u32>> {
    std::iter::from_fn(move || {
        let next = end.min(start + MOST_EDIT_BYTES).min((start + 1).next_multiple_of(LINE as u32));
        (start < end).then(|| std::mem::replace(&mut start, next)..next)
    })
}

impl Plan {
    /// What follows the origins in the segment of a running process.
    pub(in super::super) fn trailer_bytes(&self) -> usize {
        let copied: usize = self.copied.iter().map(|code| pieces(code.clone()).count()).sum();
        size_of::<Trailer>() + size_of::<Edit>() * (copied + self.patches.len() + self.hops.len())
    }

    /// The instruction that the spare at this address stands for, if that is one.
    pub fn hop_to(&self, spare: u64) -> Option<u64> {
        let first =
            self.hops.partition_point(|hop| u64::from(hop.0) + 2 * LINE + HOP_BYTES < spare);
        let mut near =
            self.hops[first..].iter().take_while(|hop| u64::from(hop.0) <= spare + 2 * LINE);
        near.find(|hop| u64::from(spare_of(hop)) == spare).map(|hop| hop.0.into())
    }
}

impl Stubs {
    /// Tells these stubs from any that would do something else, wherever they are. It is never 0.
    pub fn key(&self) -> u64 {
        let (plan, mut hasher) = (&self.plan, DefaultHasher::new());
        for list in [&plan.assembly.code, bytemuck::cast_slice(&plan.patches)] {
            (list.len(), crc32fast::hash(list)).hash(&mut hasher);
        }
        (&plan.hops, self.claimed, &self.text.addresses, self.bias, self.text.code.stamp())
            .hash(&mut hasher);
        hasher.finish() | 1
    }

    pub fn trailer_at(&self) -> usize {
        2 * self.plan.assembly.code.len()
    }

    /// In the order in which they are to be made.
    fn edits(&self, text: Text) -> Vec<Edit> {
        let shift = self.bias.wrapping_sub(self.text.addresses.start) as u32;
        let edit = |kind, Range { start, end }: Range<u32>, new: [&[u8]; 2]| {
            let mut edit = Edit {
                at: start.wrapping_add(shift),
                length: (end - start) as u8,
                kind,
                ..Edit::default()
            };
            let old = text.bytes(start.into()..end.into());
            edit.old[..old.len()].copy_from_slice(old);
            edit.new[..new[0].len()].copy_from_slice(new[0]);
            edit.new[new[0].len()..][..new[1].len()].copy_from_slice(new[1]);
            edit
        };
        let mut by_kind: [Vec<Edit>; Edit::SITE as usize + 1] = Default::default();
        let mut add = |edit: Edit| by_kind[usize::from(edit.kind)].push(edit);
        for piece in self.plan.copied.iter().cloned().flat_map(pieces) {
            add(edit(Edit::COPIED, piece, [&[], &[]]));
        }
        let hops = FxHashMap::from_iter(self.plan.hops.iter().map(|hop| (spare_of(hop), hop)));
        for patch in self.plan.patches.iter().filter(|patch| self.applies(patch)) {
            let mut kind = match patch.purpose {
                Purpose::Birth | Purpose::Entry => Edit::ENTRY,
                Purpose::End => Edit::END,
                Purpose::Site => Edit::SITE,
            };
            if let Some((at, hop)) = hops.get(&patch.start()) {
                add(edit(kind, *at..at + HOP_BYTES as u32, [hop, &[]]));
                kind = Edit::SPARE;
            }
            add(edit(
                kind,
                patch.start()..patch.end,
                [patch.opcode(), &self.distance_of(patch).to_le_bytes()],
            ));
        }
        by_kind.concat()
    }

    fn spare_rules(&self) -> Result<Vec<u8>> {
        let (rules, text) = (symbols::SPARE_RULES, &self.text.addresses);
        let start = self.start + (self.trailer_at() + offset_of!(Trailer, spare_rules)) as u64;
        let field = start + symbols::SPARE_TEXT_AT.offset_in(rules) - 4;
        let mut bytes = rules.bytes().to_vec();
        let mut fill = |end, value: &[u8]| fill_before(&mut bytes, rules, end, value);
        fill(
            symbols::SPARE_TEXT_AT,
            &distance(field, text.start).context("its stubs are too far from it")?,
        );
        fill(symbols::SPARE_TEXT_BYTES_AT, &((text.end - text.start) as u32).to_le_bytes());
        fill(symbols::SPARE_LENGTH_AT, &(self.plan.assembly.code.len() as u32).to_le_bytes());
        // An unwinder looks up the byte before a return address.
        fill(symbols::SPARE_BIAS_AT, &(self.bias + 1).to_le_bytes());
        Ok(bytes)
    }

    /// Fills the segment, which has [`Stubs::bytes`].
    pub fn write_segment(&self, segment: &mut [u8], secret: u64) -> Result<()> {
        let code = &self.text.code;
        let edits =
            code.with_bytes(|file| Ok::<_, anyhow::Error>(self.edits(Text::of(code, file)?)));
        let edits = edits.context("its file has changed")??;
        let is_sound = |edit: &Edit| {
            let end = u64::from(edit.at) + u64::from(edit.length);
            end <= self.text.addresses.end - self.text.addresses.start
                && u64::from(edit.at) / LINE == (end - 1) / LINE
        };
        ensure!(edits.iter().all(is_sound), "a patch would lie across two lines of the cache");
        self.write_file(&mut *segment)?;
        let mut head = self.head(0);
        const { assert!(symbols::LIVE_COUNTER.size <= symbols::NEAR_COUNTER.size) };
        let counter = symbols::NEAR_COUNTER.offset_in(symbols::STUB_HEAD) as usize;
        head[counter..][..symbols::LIVE_COUNTER.size as usize]
            .copy_from_slice(symbols::LIVE_COUNTER.bytes());
        segment[..head.len()].copy_from_slice(&head);

        let count_below = |kind| edits.partition_point(|edit| edit.kind < kind) as u32;
        let mut trailer = Trailer {
            secret,
            stubs: self.description(),
            first_spare: count_below(Edit::SPARE),
            spares: count_below(Edit::END) - count_below(Edit::SPARE),
            edits: edits.len() as u32,
            is_moved: self.text.is_moved.into(),
            ..bytemuck::Zeroable::zeroed()
        };
        (&mut trailer.spare_rules[..]).write_all(&self.spare_rules()?)?;
        let mut rest = &mut segment[self.trailer_at()..];
        rest.write_all(bytemuck::bytes_of(&trailer))?;
        Ok(rest.write_all(bytemuck::cast_slice(&edits))?)
    }
}

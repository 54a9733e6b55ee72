//! The extended profile: a header, a compressed payload and a checksum of both.

use std::io::{self, BufReader, Cursor, Read, Seek, Write};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use flate2::{Compression, CrcReader};

use super::limits::{Census, MALFORMED};
use super::wire;
use crate::profile::Profile;

const MAGIC: &[u8; 8] = b"ARCPROF\0";
const VERSION: u32 = 1;
const HEADER: usize = 32;
const CHECKSUM: usize = 4;
/// For the payload, compressed or not.
const MAX_PAYLOAD: u64 = 2 << 30;

/// Writes a profile piece by piece, and keeps the compressed payload in a spool until it is whole.
pub struct Encoder<S: Write> {
    compressor: DeflateEncoder<S>,
    length: u64,
    census: Census,
}

impl<S: Read + Write + Seek> Encoder<S> {
    pub fn new(spool: S) -> Self {
        let compressor = DeflateEncoder::new(spool, Compression::fast());
        Encoder { compressor, length: 0, census: Census::default() }
    }

    /// Adds the piece's rows to the end of each table.
    pub fn add(&mut self, piece: Profile) -> Result<()> {
        self.add_payload(&wire::encode(piece))
    }

    fn add_payload(&mut self, payload: &[u8]) -> Result<()> {
        self.length += payload.len() as u64;
        ensure!(self.length <= MAX_PAYLOAD, "the profile is larger than the limit of 2 GiB");
        self.census.add(payload)?;
        Ok(self.compressor.write_all(payload)?)
    }

    pub fn finish(self, out: &mut dyn Write) -> io::Result<()> {
        let mut spool = self.compressor.finish()?;
        let required_features = 0_u32;
        let mut header = MAGIC.to_vec();
        header.extend(VERSION.to_le_bytes());
        header.extend(required_features.to_le_bytes());
        header.extend(spool.stream_position()?.to_le_bytes());
        header.extend(self.length.to_le_bytes());
        spool.rewind()?;
        let mut checked = CrcReader::new(header.chain(spool));
        io::copy(&mut checked, out)?;
        out.write_all(&checked.crc().sum().to_le_bytes())
    }
}

pub fn encode(profile: &Profile) -> Result<Vec<u8>> {
    let (mut encoder, mut file) = (Encoder::new(Cursor::new(Vec::new())), Vec::new());
    encoder.add(profile.clone())?;
    encoder.finish(&mut file)?;
    Ok(file)
}

/// Whether it starts as a profile does, arcprof's or gprof's.
pub fn is_profile(mut input: impl Read) -> bool {
    let mut start = [0; MAGIC.len()];
    input.read_exact(&mut start).is_ok() && (&start == MAGIC || start.starts_with(b"gmon\x01"))
}

/// Reads a profile, which is then known to be valid.
pub fn decode(mut input: impl Read) -> Result<Profile> {
    let mut file = Vec::new();
    input.by_ref().take(HEADER as u64).read_to_end(&mut file)?;
    match &file[..] {
        [] => bail!("it is empty"),
        start => {
            ensure!(start.iter().zip(MAGIC).all(|(a, b)| a == b), "it is not an arcprof profile")
        }
    }
    ensure!(file.len() == HEADER, "it is cut short, inside its header");
    let version = u32::from_le_bytes(file[8..12].try_into()?);
    let features = u32::from_le_bytes(file[12..16].try_into()?);
    let compressed = u64::from_le_bytes(file[16..24].try_into()?);
    let length = u64::from_le_bytes(file[24..32].try_into()?);
    ensure!(
        version == VERSION && features == 0,
        "it has format version {version} and features {features:#x}, and this arcprof reads \
         version {VERSION}\n  It is damaged, or needs a newer arcprof."
    );
    ensure!(compressed.max(length) <= MAX_PAYLOAD, "it is damaged, or past the limit of 2 GiB");

    let expected = HEADER + compressed as usize + CHECKSUM;
    input.take((expected - HEADER + 1) as u64).read_to_end(&mut file)?;
    ensure!(file.len() >= expected, "it is cut short: {} of {expected} bytes", file.len());
    ensure!(file.len() == expected, "it is damaged: it is longer than its header says");
    let (checked, checksum) = file.split_at(expected - CHECKSUM);
    ensure!(crc32fast::hash(checked).to_le_bytes() == checksum, "it is damaged: wrong checksum");

    let inflate = || DeflateDecoder::new(&checked[HEADER..]).take(length + 1);
    let mut first_pass = BufReader::with_capacity(1 << 16, inflate());
    let counted = Census::default().add(&mut first_pass);
    let unread = first_pass.get_ref().limit();
    ensure!(unread > 0, "its payload is longer than its header says");
    counted?;
    ensure!(unread == 1, "its payload is shorter than its header says");

    let mut payload = Vec::with_capacity(length as usize);
    inflate().read_to_end(&mut payload)?;
    let mut profile = wire::decode(&payload).context(MALFORMED)?;
    profile.validate()?;
    profile.list_chosen_functions()?;
    Ok(profile)
}

/// A file with this payload, and a header and a checksum that are right.
#[cfg(any(test, feature = "fuzzing"))]
pub fn wrap(payload: &[u8]) -> Result<Vec<u8>> {
    let (mut encoder, mut file) = (Encoder::new(Cursor::new(Vec::new())), Vec::new());
    encoder.add_payload(payload)?;
    encoder.finish(&mut file)?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::strategy::ValueTree;
    use proptest::test_runner::TestRunner;

    use super::*;
    use crate::profile::generate::{profiles, seeded};
    use crate::profile::{Calls, Frame, FrameId, LocationId, Merger, Series, Stack, ThreadId};

    fn refusal(profile: &Profile) -> String {
        decode(&encode(profile).unwrap()[..]).unwrap_err().to_string()
    }

    fn merged_in_pieces(parts: Vec<Profile>) -> Profile {
        let (mut merger, mut file) = (Merger::default(), Vec::new());
        let mut encoder = Encoder::new(Cursor::new(Vec::new()));
        for part in parts {
            merger.add(part);
            encoder.add(merger.drain().unwrap()).unwrap();
        }
        encoder.add(merger.finish().unwrap()).unwrap();
        encoder.finish(&mut file).unwrap();
        decode(&file[..]).unwrap()
    }

    #[test]
    fn stacks_are_kept_whole_when_a_merge_forgets_its_frames() {
        let mut profile = profiles().new_tree(&mut TestRunner::new(seeded())).unwrap().current();
        let frame = |at: u32| Frame {
            location: LocationId(at % 6),
            caller: (at / 6).checked_sub(1).map(FrameId),
        };
        profile.frames = (0..150_000).map(frame).collect();
        let (thread, leaf, kind) = (ThreadId(0), FrameId(149_999), Default::default());
        let slices = Series::from_iter([(0, 1)]);
        profile.stacks = vec![Stack { thread, leaf, kind, samples: 1, nanoseconds: 1, slices }];
        let sum = merged_in_pieces(vec![profile.clone(); 2]);
        assert_eq!((sum.frames.len(), sum.stacks.len()), (300_000, 2));
        assert!(sum.stacks.iter().all(|stack| sum.walk(stack.leaf).eq(profile.walk(leaf))));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_profile_reads_back_as_it_was_written(profile in profiles()) {
            prop_assert_eq!(decode(&encode(&profile).unwrap()[..]).unwrap(), profile);
        }

        #[test]
        fn a_merge_written_in_pieces_reads_back_as_the_whole(
            parts in prop::collection::vec(profiles(), 1..5),
        ) {
            let mut whole = Merger::default();
            parts.iter().for_each(|part| whole.add(part.clone()));
            prop_assert_eq!(merged_in_pieces(parts), whole.finish().unwrap());
        }

        #[test]
        fn a_changed_bit_or_a_cut_is_refused(
            profile in profiles(), at: prop::sample::Index, bit in 0..8_u8,
        ) {
            let mut file = encode(&profile).unwrap();
            let at = at.index(file.len());
            prop_assert!(decode(&file[..at]).is_err());
            file[at] ^= 1_u8 << bit;
            prop_assert!(decode(&file[..]).is_err());
        }

        #[test]
        fn a_sound_checksum_does_not_excuse_unsound_contents(profile in profiles()) {
            let (thread, first) = (ThreadId(0), LocationId(0));
            let (count, slices) = (u64::MAX, Series::from_iter([(0, u64::MAX)]));
            let arc = Calls { thread, caller: first, callee: first, count, slices, region: None };

            let mut dangling = profile.clone();
            dangling.arcs.push(Calls { callee: LocationId(99), ..arc.clone() });
            prop_assert!(refusal(&dangling).contains("location"));

            let mut uneven = profile.clone();
            uneven.arcs.push(Calls { count: 1, ..arc.clone() });
            prop_assert!(refusal(&uneven).contains("do not add up"));

            let mut overflowing = profile.clone();
            overflowing.arcs.extend([arc.clone(), arc]);
            prop_assert!(refusal(&overflowing).contains("64 bits"));

            let mut looping = profile;
            let caller = Some(FrameId::at(looping.frames.len()));
            looping.frames.push(Frame { location: first, caller });
            prop_assert!(refusal(&looping).contains("before its caller"));
        }
    }
}

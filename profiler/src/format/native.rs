//! The extended profile: a header, a compressed payload and a checksum of both.

use std::io::{Read, Write};

use anyhow::{Context, Result, bail, ensure};
use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;

use super::wire;
use crate::profile::Profile;

const MAGIC: &[u8; 8] = b"ARCPROF\0";
const VERSION: u32 = 1;
const HEADER: usize = 32;
const CHECKSUM: usize = 4;
/// For the payload, compressed or not. Some 100 million arcs fit.
const MAX_PAYLOAD: u64 = 2 << 30;

pub fn encode(profile: &Profile) -> Result<Vec<u8>> {
    let payload = wire::encode(profile);
    ensure!(payload.len() as u64 <= MAX_PAYLOAD, "the profile is larger than the limit of 2 GiB");
    let mut compressor = DeflateEncoder::new(Vec::new(), Compression::fast());
    compressor.write_all(&payload)?;
    let compressed = compressor.finish()?;

    let required_features = 0_u32;
    let mut file = MAGIC.to_vec();
    file.extend(VERSION.to_le_bytes());
    file.extend(required_features.to_le_bytes());
    file.extend((compressed.len() as u64).to_le_bytes());
    file.extend((payload.len() as u64).to_le_bytes());
    file.extend(compressed);
    file.extend(crc32fast::hash(&file).to_le_bytes());
    Ok(file)
}

/// Reads a profile, which is then known to be valid.
pub fn decode(mut input: impl Read) -> Result<Profile> {
    let mut file = Vec::new();
    input.by_ref().take(HEADER as u64).read_to_end(&mut file)?;
    match &file[..] {
        [] => bail!("it is empty"),
        [b'g', b'm', b'o', b'n', ..] => {
            bail!("it is a gmon file\n  Give that to gprof, and the .arcprof file to arcprof.")
        }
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

    let mut payload = Vec::new();
    DeflateDecoder::new(&checked[HEADER..]).take(length + 1).read_to_end(&mut payload)?;
    ensure!(payload.len() as u64 == length, "its payload is not as long as its header says");
    let profile = wire::decode(&payload).context("its payload is malformed")?;
    profile.validate()?;
    Ok(profile)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::profile::generate::{profiles, seeded};
    use crate::profile::{Calls, Frame, FrameId, LocationId, ThreadId};

    fn refusal(profile: &Profile) -> String {
        decode(&encode(profile).unwrap()[..]).unwrap_err().to_string()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_profile_reads_back_as_it_was_written(profile in profiles()) {
            prop_assert_eq!(decode(&encode(&profile).unwrap()[..]).unwrap(), profile);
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
            let arc = Calls { thread, caller: first, callee: first, count: u64::MAX };

            let mut dangling = profile.clone();
            dangling.arcs.push(Calls { callee: LocationId(99), count: 1, ..arc });
            prop_assert!(refusal(&dangling).contains("location"));

            let mut overflowing = profile.clone();
            overflowing.arcs.extend([arc, arc]);
            prop_assert!(refusal(&overflowing).contains("64 bits"));

            let mut looping = profile;
            let caller = Some(FrameId::at(looping.frames.len()));
            looping.frames.push(Frame { location: first, caller });
            prop_assert!(refusal(&looping).contains("before its caller"));
        }
    }
}

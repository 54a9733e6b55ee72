//! Making the same work take the same instructions, and saying what else decides their number.

use std::ffi::CString;

use crate::instrument::abi::MARKER;
use crate::profile::{Condition, Profile};
use crate::replay::Note;

/// The kernel puts a program's arguments and environment at the top of its stack. They are filled up to a multiple
/// of this, so that the stack begins at the same address whatever they are.
const START_BYTES: usize = 1 << 16;

/// Lengthens the agent's variable, which the program never sees. Returns false if it has none.
pub fn pin_stack(path: &CString, arguments: &[CString], environment: &mut [CString]) -> bool {
    const ALIGNMENT: usize = 16;
    let strings = || arguments.iter().chain(&*environment);
    let text: usize = strings().chain([path]).map(|text| text.as_bytes_with_nul().len()).sum();
    // Their number and a null after each list come with the pointers, and the kernel aligns the lot.
    let pointers = (size_of::<usize>() * (strings().count() + 3)) / ALIGNMENT * ALIGNMENT;
    let zeros = (text + pointers).next_multiple_of(START_BYTES) - text - pointers;
    let Some(marker) = environment.last_mut() else { return false };
    let Some(number) = marker.as_bytes().strip_prefix(MARKER.as_bytes()) else { return false };
    let padded = CString::new([MARKER.as_bytes(), &vec![b'0'; zeros], number].concat());
    padded.map(|padded| *marker = padded).is_ok()
}

/// What glibc goes by when it chooses among the variants of its string and maths functions.
fn processor() -> String {
    let features = [
        ("sse4.2", is_x86_feature_detected!("sse4.2")),
        ("avx", is_x86_feature_detected!("avx")),
        ("avx2", is_x86_feature_detected!("avx2")),
        ("fma", is_x86_feature_detected!("fma")),
        ("bmi2", is_x86_feature_detected!("bmi2")),
        ("avx512vl", is_x86_feature_detected!("avx512vl")),
        ("avx512bw", is_x86_feature_detected!("avx512bw")),
        ("erms", is_x86_feature_detected!("ermsb")),
        ("rtm", is_x86_feature_detected!("rtm")),
    ];
    let leaf = std::arch::x86_64::__cpuid(0);
    let vendor = [leaf.ebx, leaf.edx, leaf.ecx].map(u32::to_le_bytes).concat();
    let present = Vec::from_iter(features.into_iter().filter_map(|(name, is)| is.then_some(name)));
    format!("{} with {}", String::from_utf8_lossy(&vendor), present.join(" "))
}

/// How a command has been started.
#[derive(Clone, Copy)]
pub struct Start {
    pub wants_fixed_addresses: bool,
    pub has_fixed_addresses: bool,
    pub has_fixed_stack: bool,
    /// Of the environment that it was given.
    pub environment_bytes: usize,
}

/// Whether anything but glibc's own start has asked the kernel for random bytes, as seeded hash tables do.
fn draws_random_numbers(profile: &Profile) -> bool {
    profile.arcs.iter().any(|arc| {
        let [caller, callee] = [arc.caller, arc.callee].map(|end| &profile[profile[end].function]);
        let is_source = |(symbol, _)| matches!(symbol, "getrandom" | "getentropy");
        callee.names().any(is_source) && caller.module != callee.module
    })
}

impl Start {
    /// Tells a profile what its counts depend on.
    pub fn describe(self, profile: &mut Profile) {
        let only_program = matches!(&profile.processes[..], [first, ..] if first.executables.len() == 1)
            && profile
                .processes
                .iter()
                .all(|other| other.executables == profile.processes[0].executables);
        let environment = if self.has_fixed_stack && only_program {
            "evened out".into()
        } else {
            format!("{} bytes", self.environment_bytes)
        };
        let tunables = std::env::var("GLIBC_TUNABLES").unwrap_or_else(|_| "not set".into());
        let conditions = [
            ("the processor's features, by which glibc chooses its code", processor()),
            ("GLIBC_TUNABLES", tunables),
            ("the size of the environment", environment),
            ("their addresses", if self.has_fixed_addresses { "fixed" } else { "random" }.into()),
        ];
        let is_refused = self.wants_fixed_addresses && !self.has_fixed_addresses;
        let notes = [
            (is_refused, Note::RandomAddresses),
            (draws_random_numbers(profile), Note::RandomNumbers),
        ];
        let run = &mut profile.runs[0];
        run.conditions =
            conditions.map(|(name, value)| Condition { name: name.into(), value }).into();
        run.notes.extend(
            notes.iter().filter(|&&(applies, _)| applies).map(|(_, note)| note.to_string()),
        );
    }
}

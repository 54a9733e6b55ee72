//! The names of the running kernel's functions.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};

/// The list gives no sizes, and leaves out some generated code. No function is larger than this.
const MOST_BYTES: u64 = 64 << 10;

/// Each function's start and name, in order. The kernel shows others than root only zeros.
fn functions(text: &str) -> Vec<(u64, &str)> {
    let function = |line| {
        let mut words = str::split_ascii_whitespace(line);
        let (start, kind) = (u64::from_str_radix(words.next()?, 16).ok()?, words.next()?);
        (start != 0 && "tTwW".contains(kind)).then_some((start, words.next()?))
    };
    let mut functions = Vec::from_iter(text.lines().filter_map(function));
    // Of the names at one address, the one that people know comes last.
    functions.sort_by_key(|&(start, name)| (start, std::cmp::Reverse(name.find(|it| it != '_'))));
    functions
}

fn look_up(functions: &[(u64, &str)], addresses: BTreeSet<u64>) -> HashMap<u64, String> {
    let name = |address: u64| {
        let (start, name) = functions[..functions.partition_point(|it| it.0 <= address)].last()?;
        (address - start < MOST_BYTES).then(|| (address, (*name).into()))
    };
    addresses.into_iter().filter_map(name).collect()
}

pub fn names(addresses: BTreeSet<u64>) -> Result<HashMap<u64, String>> {
    let text = std::fs::read_to_string("/proc/kallsyms").context("cannot read /proc/kallsyms")?;
    let functions = functions(&text);
    ensure!(
        !functions.is_empty(),
        "/proc/kallsyms hides the kernel's addresses\n  Run arcprof with sudo, and with kernel.kptr_restrict below 2."
    );
    Ok(look_up(&functions, addresses))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_the_name_of_the_function_before_it() {
        let text =
            "2000 t ext4_read\t[ext4]\n1000 T memcpy\n1000 T __memcpy\n1800 D data\n0 T hidden\n";
        let names = look_up(&functions(text), [0xfff, 0x1900, 0x2000, 0x9_0000].into());
        assert_eq!(names, [(0x1900, "memcpy".into()), (0x2000, "ext4_read".into())].into());
    }
}

//! Telling processes of one name apart, by their services and the words in which their command lines differ.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};
use unicode_width::UnicodeWidthStr;

use super::words::abridge;
use crate::profile::{Process, Profile, printable};

/// The columns for those words in a title or a menu.
pub const BRIEF: usize = 40;
/// Of a word that is cut, so many characters stay before the first that differs.
const LEAD: usize = 4;

/// The processes that have one name.
#[derive(Default)]
struct Namesakes<'a> {
    commands: FxHashSet<&'a [String]>,
    /// How many of the commands have each word.
    counts: BTreeMap<&'a str, usize>,
    /// Some word is not in all of them.
    differ_in_words: bool,
    cgroups: FxHashSet<&'a str>,
}

/// A title is one argument, with spaces in it.
fn words(command: &[String]) -> impl Iterator<Item = &str> {
    command.iter().flat_map(|argument| argument.split_whitespace())
}

fn common_start<T: PartialEq>(
    one: impl Iterator<Item = T>,
    other: impl Iterator<Item = T>,
) -> usize {
    one.zip(other).take_while(|(left, right)| left == right).count()
}

impl Namesakes<'_> {
    /// Cuts a word so that the place where it parts from the most similar one stays.
    fn cut(&self, word: &str, room: usize) -> String {
        let before = self.counts.range::<str, _>((Unbounded, Excluded(word))).next_back();
        let after = self.counts.range::<str, _>((Excluded(word), Unbounded)).next();
        let mut shared = 0;
        for (other, _) in before.into_iter().chain(after) {
            shared = shared.max(common_start(word.chars(), other.chars()));
        }
        // `abridge` keeps the first third of the room, and the end.
        let skipped = if shared < room / 3 { 0 } else { shared.saturating_sub(LEAD.min(room / 6)) };
        let rest = String::from_iter(word.chars().skip(skipped));
        abridge(&if skipped > 0 { format!("…{rest}") } else { rest }, room)
    }

    /// For commands that have the same words, in another order or number.
    fn tail(&self, command: &[String], room: usize) -> String {
        let shared = self.commands.iter().map(|other| common_start(words(command), words(other)));
        let rest = Vec::from_iter(words(command).skip(shared.min().unwrap_or(0)));
        abridge(&rest.join(" "), room)
    }

    /// The rarest words get the room first, and are shown in their own order.
    fn difference(&self, command: &[String], room: usize) -> String {
        if !self.differ_in_words {
            return self.tail(command, room);
        }
        let mut own = IndexSet::<&str>::from_iter(words(command));
        own.retain(|word| self.counts[word] < self.commands.len());
        let mut by_rarity = Vec::from_iter(own.into_iter().enumerate());
        by_rarity.sort_by_key(|(_, word)| self.counts[word]);
        let (mut shown, mut left) = (BTreeMap::new(), room);
        for (place, word) in by_rarity {
            let text = printable(word);
            if text.width() <= left {
                left = left.saturating_sub(text.width() + 1);
                shown.insert(place, text);
            } else if shown.is_empty() {
                return self.cut(word, room);
            }
        }
        Vec::from_iter(shown.into_values()).join(" ")
    }
}

pub struct Commands<'a>(FxHashMap<&'a str, Namesakes<'a>>);

impl<'a> Commands<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let mut by_name = FxHashMap::<&str, Namesakes>::default();
        for process in profile.processes.iter().filter(|process| !process.command.is_empty()) {
            let namesakes = by_name.entry(&process.name).or_default();
            namesakes.cgroups.extend(process.service().cgroup());
            if namesakes.commands.insert(&process.command) {
                for word in FxHashSet::from_iter(words(&process.command)) {
                    *namesakes.counts.entry(word).or_default() += 1;
                }
            }
        }
        for namesakes in by_name.values_mut() {
            let all = namesakes.commands.len();
            namesakes.differ_in_words = namesakes.counts.values().any(|&count| count < all);
        }
        by_name.retain(|_, namesakes| namesakes.commands.len() > 1 || namesakes.cgroups.len() > 1);
        Commands(by_name)
    }

    /// What tells a process from others of its name, in so many columns. It is empty if nothing does.
    pub fn difference(&self, process: &Process, room: usize) -> String {
        let Some(namesakes) = self.0.get(&*process.name) else { return String::new() };
        if namesakes.cgroups.len() < 2 || process.cgroup.is_empty() {
            return namesakes.difference(&process.command, room);
        }
        let service = abridge(&format!("in {}", printable(&process.service().title())), room);
        match room.saturating_sub(service.width() + 1) {
            left @ LEAD.. => {
                format!("{} {service}", namesakes.difference(&process.command, left)).trim().into()
            }
            _ => service,
        }
    }

    /// The name of a process or of one of its threads, and then that.
    pub fn after(&self, name: &str, process: &Process) -> String {
        match self.difference(process, BRIEF) {
            difference if difference.is_empty() => name.into(),
            difference => format!("{name} {difference}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn differences<const N: usize>(lines: [&str; N], room: usize) -> [String; N] {
        let process = |line: &str| Process { command: vec![line.into()], ..Process::default() };
        let profile = Profile { processes: lines.map(process).into(), ..Profile::default() };
        let commands = Commands::new(&profile);
        std::array::from_fn(|at| commands.difference(&profile.processes[at], room))
    }

    #[test]
    fn only_the_words_that_differ_are_shown_and_the_rarest_come_first() {
        let lines = ["cc -Wall -g a.c -o a.c", "cc -Wall -g b.c -o b.c", "cc -g c.c -o c.c"];
        assert_eq!(differences(lines, 20), ["-Wall a.c", "-Wall b.c", "c.c"]);
        assert_eq!(differences(lines, 6), ["a.c", "b.c", "c.c"]);
        assert_eq!(differences(["cp -f a b", "cp -f b a"], 20), ["a b", "b a"]);
        assert_eq!(differences(["same one", "same one"], 20), ["", ""]);
    }

    #[test]
    fn a_long_word_keeps_the_place_where_it_differs() {
        let [one, two] = ["one", "two"].map(|name| format!("{0}/{name}/{0}", "x".repeat(50)));
        let shown = differences([&one, &two], 30);
        assert!(shown[0].contains("/one/") && shown[1].contains("/two/"), "{shown:?}");
        assert_eq!(shown[0].width(), 30);
    }
}

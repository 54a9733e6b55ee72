//! The commands that show, compare and add up profiles.

mod annotate;
mod browser;
mod commands;
mod diff;
mod estimates;
mod filters;
mod merge;
mod page;
mod pictures;
mod reports;
mod steering;
mod terminal;
mod when;

use serde_json::Value;

use crate::support::Folder;

/// A name that is markup, or a quote, or an escape, in every format.
const HOSTILE: &str = r#"</script><img/src=x/onerror=alert(1)>]]>&amp;"\N'"#;

/// Records `caller_share`, whose `scan` has been given the hostile name.
fn record_hostile(folder: &Folder) {
    folder.write("name", HOSTILE);
    folder
        .build("caller_share", "")
        .run("objcopy --redefine-sym \"scan=$(cat name)\" caller_share");
    folder.record("./caller_share \"$(cat name)\"");
}

#[track_caller]
fn json(folder: &Folder, command: &str) -> Value {
    serde_json::from_str(&folder.run(&format!("arcprof {command} --format json")).out).unwrap()
}

/// The entry of a list in which a text field has these words.
#[track_caller]
fn entry<'a>(list: &'a Value, field: &str, words: &str) -> &'a Value {
    let has_them = |row: &&Value| row[field].as_str().is_some_and(|text| text.contains(words));
    list.as_array().unwrap().iter().find(has_them).unwrap_or_else(|| panic!("no {words} in {list}"))
}

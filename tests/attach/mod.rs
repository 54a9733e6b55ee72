//! `record -p`, `--count` and `top`.

mod chosen;
mod exact;
mod harmless;
mod honest;
mod refusals;
mod sleepers;
mod stubs;
mod terminal;

use crate::support::*;

fn with_puppet(flags: &str) -> Folder {
    let folder = public_folder();
    folder.build("puppet", flags);
    folder
}

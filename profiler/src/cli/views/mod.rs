//! The commands that read profiles.

mod filters;
mod report;

use anyhow::Result;
pub use filters::Filters;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show where the time went, and who called what
    Report(report::Arguments),
}

pub fn run(command: Command) -> Result<u8> {
    match command {
        Command::Report(arguments) => report::run(arguments),
    }
}

//! `arcprof completions` and `arcprof manual`: the command line, described for other programs.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;

use super::Arguments;
use super::output::print;

#[derive(clap::Args)]
pub struct Completions {
    /// The shell that will read them
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct Manual {
    /// The folder for the pages, such as ~/.local/share/man/man1
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn completions(Completions { shell }: Completions) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "arcprof", &mut script);
    print(|out| out.write_all(&script)).map(|()| 0)
}

pub fn pages(Manual { folder }: Manual) -> Result<u8> {
    // gprof's options are not clap's, so its page has its help as it stands.
    let help = super::gprof::HELP.lines().skip(2).map(|line| format!(" {line}\n"));
    let command = Arguments::command()
        .mut_subcommand("gprof", |gprof| gprof.after_long_help(help.collect::<String>()));
    std::fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(command, &folder))
        .with_context(|| format!("cannot write to {}", folder.display()))
        .map(|()| 0)
}

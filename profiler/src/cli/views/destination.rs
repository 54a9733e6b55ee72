//! Where a view is written, and how it looks there.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ColorChoice;

use crate::cli::output::{Output, print};
use crate::cli::width_of;
use crate::format::native;
use crate::report::layout::Layout;
use crate::sys::open_regular;

#[derive(clap::Args)]
pub struct Destination {
    /// Write to this file, and not to standard output
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Never shorten a name or a line
    #[arg(long)]
    pub wide: bool,
    /// When text has colours. `auto` is on a terminal, unless NO_COLOR is set
    #[arg(long, value_name = "WHEN", default_value = "auto", alias = "colour")]
    color: ColorChoice,
}

impl Destination {
    pub fn extension(&self) -> Option<&str> {
        self.output.as_deref().and_then(Path::extension)?.to_str()
    }

    pub fn is_terminal(&self) -> bool {
        self.output.is_none() && io::stdout().is_terminal()
    }

    /// For text that has at most `top` rows in a list.
    pub fn layout(&self, top: usize) -> Layout {
        let variable = |name| std::env::var_os(name).unwrap_or_default();
        let has_colour = match self.color {
            ColorChoice::Auto => {
                self.is_terminal() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
            }
            choice => choice == ColorChoice::Always,
        };
        Layout {
            width: if self.wide { usize::MAX } else { width_of(io::stdout()) },
            top,
            has_colour,
        }
    }

    /// Fails now if writing is bound to fail later, or would destroy a profile.
    pub fn open(&self) -> Result<Sink> {
        let output = self.output.clone().map(|path| Output::check(path, "-o")).transpose()?;
        if let Some(Output { path, .. }) = output.as_ref().filter(|output| !output.is_stream()) {
            ensure!(
                !open_regular(path).is_ok_and(native::is_profile),
                "{} is a profile, which the report would replace\n  Choose another name with -o.",
                path.display()
            );
        }
        Ok(Sink(output))
    }
}

pub struct Sink(Option<Output>);

impl Sink {
    pub fn write(self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        match self.0 {
            None => print(write),
            Some(output) => output.write_with(write),
        }
    }
}

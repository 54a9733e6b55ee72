//! `arcprof top`.

use std::io::{self, IsTerminal};
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};

use super::record::Method;
use crate::recording::{Attachment, Span, TICK, Targets};
use crate::symbolize::Lines;
use crate::top::Top;

#[derive(clap::Args)]
pub struct Arguments {
    /// The process to watch; may be repeated, or a list with commas
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',', num_args = 1.., required = true)]
    pids: Vec<u32>,
    /// Also watch the descendants that are running already
    #[arg(long)]
    children: bool,
    /// How often the figures are renewed
    #[arg(long, value_name = "TIME", default_value = "1s")]
    interval: Span,
    #[command(flatten)]
    method: Method,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let options = arguments.method.options()?;
    let targets = Targets::find(&arguments.pids, arguments.children)?;
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        "top needs a terminal\n  For a file, use: arcprof record -p PID --duration 10s"
    );
    let (pid, program) = targets.first();
    let others = if arguments.pids.len() > 1 { " and others" } else { "" };
    let top = Top::new(format!("{program} (pid {pid}){others}"));
    let mut attachment = Attachment::begin(targets, &options)?;
    let shown = ratatui::try_init().and_then(|terminal| {
        // Dropping it would panic if the terminal has gone.
        let mut terminal = ManuallyDrop::new(terminal);
        let shown = show(&mut terminal, top, &mut attachment, arguments.interval.0);
        shown.and(terminal.show_cursor())
    });
    let _ = ratatui::try_restore();
    shown.context("cannot use the terminal").map(|()| 0)
}

/// Waits a tick at most. Returns false if the terminal has gone, on which crossterm would spin.
fn wait_for_key(attachment: &Attachment, is_urgent: bool) -> bool {
    let input = io::stdin();
    let mut watched = [input.as_fd(), attachment.descriptor()]
        .map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN));
    let _ = poll(&mut watched, if is_urgent { 0 } else { TICK.as_millis() as u16 });
    watched[0].revents().is_some_and(|events| PollFlags::POLLIN.contains(events))
}

fn show(
    terminal: &mut DefaultTerminal,
    mut top: Top,
    attachment: &mut Attachment,
    interval: Duration,
) -> io::Result<()> {
    let (mut lines, mut renewed, mut is_stale) = (Lines::none(), Instant::now(), true);
    while attachment.attend(Duration::ZERO) && wait_for_key(attachment, is_stale) {
        let has_ended = attachment.has_ended();
        if !top.has_ended && (has_ended || renewed.elapsed() >= interval) {
            (renewed, is_stale) = (Instant::now(), true);
            top.add(&attachment.cut().finish(&mut lines));
            if has_ended {
                top.end();
            }
        }
        // The signal for a new size is blocked, like every other.
        if std::mem::take(&mut is_stale)
            || terminal.size()? != terminal.get_frame().area().as_size()
        {
            terminal.draw(|frame| top.draw(frame))?;
        }
        if event::poll(Duration::ZERO)?
            && let Event::Key(key) = event::read()?
        {
            is_stale = true;
            if !top.on_key(key) {
                break;
            }
        }
    }
    Ok(())
}

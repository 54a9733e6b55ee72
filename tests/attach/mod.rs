//! `record -p`, `--count` and `top`.

mod chosen;
mod exact;
mod harmless;
mod refusals;
mod terminal;

use arcprof_testkit::Report;

use crate::support::*;

fn with_puppet(flags: &str) -> Folder {
    let folder = public_folder();
    folder.build("puppet", flags);
    folder
}

fn build_plugins(folder: &Folder) {
    for name in ["red", "blue"] {
        folder.run(&format!("gcc -O2 -pg -fPIC -shared -DWORK={name} src/plugin.c -o {name}.so"));
    }
}

/// `command` is all that comes before the pid.
fn attach(folder: &Folder, command: &str, pid: u32) -> Talk {
    let mut recorder = Talk::start(folder, &format!("{command} -o run.arcprof -p {pid} 2>&1"));
    recorder.hear_until("recording");
    recorder
}

/// Records the puppet while it obeys these commands.
#[track_caller]
fn window(folder: &Folder, options: &str, puppet: &mut Puppet, commands: &str) -> Report {
    let mut recorder = attach(folder, &format!("arcprof record {options}"), puppet.pid);
    puppet.obey(commands);
    recorder.interrupt();
    folder.report("run.arcprof")
}

//! The bounds in docs/footprint.md, in each way that the agent can come into a process.

mod bounds;
mod own_profile;
mod stopped;
mod unwinding;

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Launched,
    Patched,
    /// Launched, and sampled by timers.
    Sampled,
    Attached,
    Daemon,
}

/// With the file that `hooks.h` fails to execute.
fn with_program(name: &str, flags: &str) -> Folder {
    let folder = public_folder();
    folder.build(name, flags).run("cp /bin/true unfit && chmod 644 unfit");
    folder
}

/// Runs a program that can wait for a line, with the inline engine in it. The report has the one line
/// that it prints. Under the daemon, it must do its work again for each further line.
#[track_caller]
fn run(folder: &Folder, way: Way, command: &str) -> Report {
    let options = match way {
        Way::Launched => Some(""),
        Way::Patched => Some("--patch-code"),
        Way::Sampled => Some("--sampler timer"),
        Way::Attached | Way::Daemon => None,
    };
    if let Some(options) = options {
        let report = folder.record(&format!("{options} {command}"));
        return Report { out: report.out.trim().into(), ..report };
    }
    let mut target = Puppet::start(folder, &format!("{command} wait"));
    let mut recorder = match way {
        Way::Attached => attach(folder, "arcprof record --no-gmon", target.pid),
        Way::Launched | Way::Patched | Way::Sampled | Way::Daemon => {
            start_as(folder.also("rm -rf out"), DAEMON)
        }
    };
    let out = target.talk.ask("");
    if way == Way::Daemon {
        // The daemon moves a process to the inline engine only once it has seen it busy.
        wait_until(|| {
            let has_moved = status(folder)["inline_processes"] == 1;
            assert_eq!(target.talk.ask(""), out, "{command}");
            has_moved
        });
    }
    assert_eq!(target.talk.finish(), Some(0), "{way:?}: {command}");
    let report = match way {
        Way::Attached => {
            assert_eq!(recorder.finish(), Some(0));
            folder.report("run.arcprof")
        }
        Way::Launched | Way::Patched | Way::Sampled | Way::Daemon => stop(folder, recorder),
    };
    let has_inline =
        |run: &serde_json::Value| run["engines"].as_array().unwrap().contains(&"inline".into());
    assert!(report.rows("runs").any(has_inline), "{way:?}: {}", report.notes());
    Report { out, ..report }
}

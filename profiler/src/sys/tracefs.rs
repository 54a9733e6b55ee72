//! Uprobes that have a name in tracefs. Only their perf events can be inherited at a fork.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::path_of;

use super::OrLog;

const PREFIX: &str = "arcprof_";

pub struct Tracefs {
    root: OwnedFd,
    group: String,
    made: AtomicU32,
}

/// It does nothing by itself, and is removed when dropped, after the last event on it.
pub struct Definition {
    tracefs: Arc<Tracefs>,
    name: String,
    /// What perf knows it by.
    pub id: u64,
}

impl Tracefs {
    /// Where none is mounted, this makes a mount that no other process sees.
    pub fn open() -> io::Result<Arc<Tracefs>> {
        let root = match fs::exists("/sys/kernel/tracing/uprobe_events") {
            Ok(true) => File::open("/sys/kernel/tracing")?.into(),
            _ => {
                let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
                fsconfig_create(&context)?;
                fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?
            }
        };
        let group = format!("{PREFIX}{}_{:x}", std::process::id(), super::random::<u32>()?);
        let tracefs = Tracefs { root, group, made: AtomicU32::new(0) };
        tracefs.command("")?;
        Ok(Arc::new(tracefs))
    }

    fn path(&self, name: &str) -> PathBuf {
        path_of(&self.root).join(name)
    }

    fn command(&self, line: &str) -> io::Result<()> {
        OpenOptions::new().append(true).open(self.path("uprobe_events"))?.write_all(line.as_bytes())
    }

    pub fn define(self: &Arc<Self>, file: &File, offset: u64) -> io::Result<Definition> {
        let name = format!("{}/p{}", self.group, self.made.fetch_add(1, Ordering::Relaxed));
        self.command(&format!("p:{name} {}:{offset:#x}\n", path_of(file).display()))?;
        let id = fs::read_to_string(self.path(&format!("events/{name}/id")));
        let mut definition = Definition { tracefs: Arc::clone(self), name, id: 0 };
        definition.id = id?.trim().parse().map_err(io::Error::other)?;
        Ok(definition)
    }

    /// Removes the definitions of recorders that were killed, which keep their files open.
    pub fn sweep(&self) {
        let all = fs::read(self.path("uprobe_events")).unwrap_or_default();
        for line in String::from_utf8_lossy(&all).lines() {
            let name = line.split([':', ' ']).nth(1).unwrap_or_default();
            let pid = name.strip_prefix(PREFIX).and_then(|rest| rest.split('_').next());
            if pid.is_some_and(|pid| !fs::exists(format!("/proc/{pid}")).unwrap_or(true)) {
                // The kernel refuses this while anyone still uses it.
                self.command(&format!("-:{name}\n")).or_log("remove an old probe");
            }
        }
    }
}

impl Drop for Definition {
    fn drop(&mut self) {
        self.tracefs.command(&format!("-:{}\n", self.name)).or_log("remove a probe");
    }
}

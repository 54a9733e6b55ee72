//! Control groups for the processes that a test starts.

use std::path::{Path, PathBuf};

/// A new cgroup below our own. It is removed when this is dropped.
pub struct Cgroup {
    mount: PathBuf,
    top: PathBuf,
}

impl Cgroup {
    /// Makes it, which needs root.
    pub fn create() -> Cgroup {
        let mounts = std::fs::read_to_string("/proc/mounts").unwrap();
        let mount = mounts.lines().find(|line| line.contains(" cgroup2 ")).expect("no cgroup2");
        let mount = mount.split(' ').nth(1).unwrap();
        let own = std::fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = own.lines().find_map(|line| line.strip_prefix("0::")).unwrap();
        let top = tempfile::tempdir_in(format!("{mount}{own}")).unwrap().keep();
        Cgroup { mount: mount.into(), top }
    }

    /// Its path from the root of all cgroups.
    pub fn name(&self) -> &Path {
        self.top.strip_prefix(&self.mount).unwrap()
    }

    /// The start of a line that runs its rest in the cgroup of this name, below this one.
    pub fn enter(&self, name: &str) -> String {
        let folder = self.top.join(name);
        std::fs::create_dir_all(&folder).unwrap();
        format!("sh -c 'echo $$ > {}/cgroup.procs && exec \"$@\"' sh", folder.display())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for inner in self.top.read_dir().into_iter().flatten().flatten() {
            let _ = std::fs::remove_dir(inner.path());
        }
        let _ = std::fs::remove_dir(&self.top);
    }
}

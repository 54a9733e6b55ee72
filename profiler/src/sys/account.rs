//! Other users than root: the one who called sudo, and one that a program is run as.

use std::ffi::CString;
use std::fs::File;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result};
use nix::unistd::{self, Gid, Uid, User};

#[derive(Clone)]
pub struct Account {
    pub name: String,
    pub home: PathBuf,
    pub uid: Uid,
    pub gid: Gid,
    groups: Vec<Gid>,
}

impl FromStr for Account {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Account> {
        let found = text
            .parse()
            .map_or_else(|_| User::from_name(text), |uid| User::from_uid(Uid::from_raw(uid)));
        let User { name, dir: home, uid, gid, .. } =
            found?.with_context(|| format!("there is no user {text}"))?;
        let groups = unistd::getgrouplist(&CString::new(&*name)?, gid)?;
        Ok(Account { name, home, uid, gid, groups })
    }
}

impl Account {
    /// Gives up root for good. It makes only system calls, so it may follow a fork.
    pub fn assume(&self) -> nix::Result<()> {
        unistd::setgroups(&self.groups)?;
        unistd::setgid(self.gid)?;
        unistd::setuid(self.uid)
    }

    /// The environment, with the variables that say who the user is made true.
    pub fn introduce(&self, mut environment: Vec<CString>) -> Result<Vec<CString>> {
        let (name, home) = (self.name.as_bytes(), self.home.as_os_str().as_encoded_bytes());
        for (key, value) in [(&b"HOME="[..], home), (b"USER=", name), (b"LOGNAME=", name)] {
            environment.retain(|variable| !variable.as_bytes().starts_with(key));
            // In front, since the agent looks for its own variables at the end.
            environment.insert(0, CString::new([key, value].concat())?);
        }
        Ok(environment)
    }
}

/// Under sudo, makes a new file its caller's. Some filesystems have no owners to change.
pub fn give_to_caller(file: &File) {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    if let (true, Some(uid)) = (unistd::geteuid().is_root(), id("SUDO_UID")) {
        let _ = std::os::unix::fs::fchown(file, Some(uid), id("SUDO_GID"));
    }
}

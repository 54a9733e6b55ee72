//! Which service a process belongs to, as its cgroup tells.

use std::path::Path;

/// As many digits of a container's id as `docker ps` shows.
const SHORT_ID: usize = 12;
const LONG_ID: usize = 64;

/// The path of a cgroup, which is empty if it is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Service<'a>(pub &'a str);

/// The container that one folder of a cgroup's path stands for.
fn container_in(folder: &str) -> Option<&str> {
    if let Some(name) = folder.strip_prefix("lxc.payload.") {
        return Some(name);
    }
    if let Some(name) = folder.strip_prefix("systemd-nspawn@") {
        return name.strip_suffix(".service");
    }
    // conmon watches a container from outside it.
    if folder.contains("-conmon-") {
        return None;
    }
    let id = folder.strip_suffix(".scope").unwrap_or(folder).rsplit(['-', ':']).next()?;
    let is_id = id.len() == LONG_ID && id.bytes().all(|digit| digit.is_ascii_hexdigit());
    is_id.then(|| &id[..SHORT_ID])
}

impl<'a> Service<'a> {
    pub fn cgroup(self) -> Option<&'a str> {
        (!self.0.is_empty()).then_some(self.0)
    }

    /// The innermost systemd unit, apart from those that only wrap a container.
    pub fn unit(self) -> Option<&'a str> {
        let mut folders = self.0.rsplit('/').take_while(|folder| container_in(folder).is_none());
        folders.find(|folder| folder.ends_with(".service") || folder.ends_with(".scope"))
    }

    /// The short id or the name of the innermost container.
    pub fn container(self) -> Option<&'a str> {
        self.0.rsplit('/').find_map(container_in)
    }

    /// The shortest words that say which it is.
    pub fn title(self) -> String {
        match (self.unit(), self.container()) {
            (Some(unit), Some(container)) => format!("{unit} in container {container}"),
            (Some(unit), None) => unit.into(),
            (None, Some(container)) => format!("container {container}"),
            (None, None) => self.0.into(),
        }
    }

    pub fn is_below(self, cgroup: &str) -> bool {
        Path::new(self.0).starts_with(Path::new("/").join(cgroup))
    }

    /// As with systemctl, `.service` may be left off.
    pub fn is_unit(self, name: &str) -> bool {
        self.unit().is_some_and(|unit| unit == name || unit.strip_suffix(".service") == Some(name))
    }

    /// An id may be given at any length.
    pub fn is_container(self, name: &str) -> bool {
        let Some(own) = self.container() else { return false };
        let is_id = own.len() == SHORT_ID && own.bytes().all(|digit| digit.is_ascii_hexdigit());
        let is_same_id = own.starts_with(name) || name.starts_with(own) && self.0.contains(name);
        own == name || is_id && !name.is_empty() && is_same_id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

    #[test]
    fn the_paths_of_common_runtimes_give_their_unit_and_container() {
        let short = Some("0123456789ab");
        for (path, unit, container) in [
            ("/", None, None),
            ("/system.slice/system-pg.slice/pg@15-main.service", Some("pg@15-main.service"), None),
            ("/user.slice/user@1000.service/app.slice/a.service/sub", Some("a.service"), None),
            ("/system.slice/docker-ID.scope", None, short),
            ("/docker/ID", None, short),
            ("/kubepods.slice/kubepods-pod1_2.slice/cri-containerd-ID.scope", None, short),
            ("/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:ID", None, short),
            ("/machine.slice/libpod-ID.scope/container/init.scope", Some("init.scope"), short),
            ("/lxc.payload.web/system.slice/nginx.service", Some("nginx.service"), Some("web")),
            ("/machine.slice/systemd-nspawn@box.service/payload", None, Some("box")),
        ] {
            let path = path.replace("ID", ID);
            assert_eq!((Service(&path).unit(), Service(&path).container()), (unit, container));
        }
        assert_eq!(Service(&format!("/libpod-conmon-{ID}.scope")).container(), None);
    }

    #[test]
    fn a_service_answers_to_the_names_that_other_tools_take() {
        let path = format!("/system.slice/docker-{ID}.scope/redis.service");
        let service = Service(&path);
        assert!(service.is_unit("redis") && !service.is_unit("red"));
        assert!(service.is_below("system.slice") && !service.is_below("/system"));
        assert!([&ID[..4], &ID[..12], ID].iter().all(|id| service.is_container(id)));
        assert!(!service.is_container("0123456789abffff") && !service.is_container(""));
    }
}

//! Other kernels, other glibcs and sources, from Debian and conda-forge, kept in `target/tools`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use arcprof_testkit::tool;
use walkdir::WalkDir;
use xshell::{Shell, cmd};

use crate::system;

/// Where a version comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Conda,
    /// A suite of the mirror that this machine uses.
    Debian(&'static str),
}

/// The names of the Debian packages that a folder was made of.
const PACKAGES: &str = "packages.txt";

/// The folder of this name, which `fill` makes the first time. One that was left half made is redone.
fn kept(shell: &Shell, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = tool(name);
    let stamp = folder.join("complete");
    if !stamp.exists() {
        shell.remove_path(&folder)?;
        fill(&folder)?;
        shell.write_file(stamp, "")?;
    }
    Ok(folder)
}

fn from_conda(shell: &Shell, folder: &Path, packages: &[&str]) -> Result<()> {
    which::which("micromamba").context("micromamba is missing, which fetches from conda-forge")?;
    Ok(cmd!(shell, "micromamba create -qy -p {folder} -c conda-forge --no-deps {packages...}")
        .run()?)
}

/// Options that make apt see one suite alone, and leave this machine's own lists as they are.
/// `kind` is `deb` or `deb-src`.
fn apt_options(shell: &Shell, kind: &str, suite: &str) -> Result<Vec<String>> {
    let known =
        || cmd!(shell, "apt-get indextargets --format $(REPO_URI) 'Label: Debian'").quiet().read();
    if known()?.is_empty() {
        system::as_root(shell, "apt-get").args(["update", "-q"]).run()?;
    }
    let mirrors = known()?;
    let mirror = mirrors.lines().next().context("apt knows no mirror of Debian")?;
    let state = tool("systems/apt").join(kind).join(suite);
    shell.create_dir(state.join("lists/partial"))?;
    shell.write_file(state.join("sources.list"), format!("{kind} {mirror} {suite} main\n"))?;
    let state = state.display();
    let options = [
        format!("Dir::Etc::SourceList={state}/sources.list"),
        format!("Dir::State={state}"),
        format!("Dir::Cache={state}"),
        "Dir::Etc::SourceParts=-".into(),
        "Dir::State::status=/dev/null".into(),
        "Acquire::Languages=none".into(),
        // The oldest suite is no longer renewed.
        "Acquire::Check-Valid-Until=false".into(),
    ];
    let options: Vec<_> = options.iter().map(|option| format!("-o{option}")).collect();
    cmd!(shell, "apt-get -qq").args(&options).arg("update").quiet().run()?;
    Ok(options)
}

fn from_debian(shell: &Shell, folder: &Path, options: &[String], packages: &[&str]) -> Result<()> {
    let scratch = shell.create_temp_dir()?;
    let _inside = shell.push_dir(scratch.path());
    cmd!(shell, "apt-get -qq {options...} download {packages...}").quiet().run()?;
    shell.write_file(folder.join(PACKAGES), cmd!(shell, "ls").quiet().read()?)?;
    for package in shell.read_dir(".")? {
        cmd!(shell, "dpkg-deb --extract {package} {folder}").quiet().run()?;
    }
    Ok(())
}

/// The folder of a Debian source package, in which the shell command `build` has been run.
pub fn built_source(shell: &Shell, suite: &str, package: &str, build: &str) -> Result<PathBuf> {
    let folder = kept(shell, &format!("sources/{package}-{suite}"), |folder| {
        let options = apt_options(shell, "deb-src", suite)?;
        let _inside = shell.push_dir(shell.create_dir(folder)?);
        cmd!(shell, "apt-get -qq {options...} source --download-only {package}").quiet().run()?;
        cmd!(shell, "sh -c 'dpkg-source --extract *.dsc source'").quiet().run()?;
        let _inside = shell.push_dir("source");
        Ok(cmd!(shell, "sh -c {build}").run()?)
    })?;
    Ok(folder.join("source"))
}

/// The first file below `folder` whose name begins so.
fn find(folder: &Path, name: &str) -> Result<PathBuf> {
    let mut entries = WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    let found = entries.find(|entry| entry.file_name().to_string_lossy().starts_with(name));
    Ok(found.with_context(|| format!("{} has no {name}", folder.display()))?.into_path())
}

fn folder_of(folder: &Path, name: &str) -> Result<PathBuf> {
    Ok(find(folder, name)?.with_file_name(""))
}

pub struct Kernel {
    pub image: PathBuf,
    /// The names of its packages, with their versions.
    pub packages: String,
}

pub fn kernel(shell: &Shell, suite: &str) -> Result<Kernel> {
    let folder = kept(shell, &format!("systems/linux-{suite}"), |folder| {
        let options = &apt_options(shell, "deb", suite)?;
        let tree = cmd!(
            shell,
            "apt-cache {options...} depends --recurse --important linux-image-cloud-amd64"
        )
        .quiet()
        .read()?;
        // Newer suites have the image in a package of its own.
        let has_image = |name: &&str| {
            let version = ["linux-image-", "linux-binary-"]
                .iter()
                .find_map(|prefix| name.strip_prefix(prefix));
            version.is_some_and(|version| version.starts_with(|first: char| first.is_ascii_digit()))
        };
        from_debian(shell, folder, options, &Vec::from_iter(tree.lines().filter(has_image)))
    })?;
    Ok(Kernel {
        image: find(&folder, "vmlinuz")?,
        packages: shell.read_file(folder.join(PACKAGES))?,
    })
}

/// What it takes to link against one glibc, and to run with it.
#[derive(Clone)]
pub struct Glibc {
    root: PathBuf,
    /// The loader and the shared libraries.
    pub libraries: PathBuf,
    /// The start files and the archives.
    archives: PathBuf,
    /// The compiler's unwinder, in a build that needs only glibc 2.17: shared, and as an archive.
    pub libgcc: [PathBuf; 2],
    /// The names of its packages, if those are Debian's.
    pub packages: String,
}

/// Makes Debian's files work where they lie.
fn relocate(shell: &Shell, root: &Path) -> Result<()> {
    for entry in WalkDir::new(root).into_iter().flatten().filter(|entry| entry.path_is_symlink()) {
        if let Ok(inside) = entry.path().read_link()?.strip_prefix("/") {
            cmd!(shell, "ln -sfn").args([&root.join(inside), entry.path()]).quiet().run()?;
        }
    }
    for name in ["lib", "lib64"].into_iter().filter(|name| !root.join(name).exists()) {
        std::os::unix::fs::symlink(format!("usr/{name}"), root.join(name))?;
    }
    Ok(())
}

pub fn glibc(shell: &Shell, version: &str, source: Source) -> Result<Glibc> {
    let folder = kept(shell, &format!("systems/glibc-{version}"), |folder| match source {
        Source::Conda => {
            let sysroot = format!("sysroot_linux-64={version}");
            from_conda(shell, folder, &[&sysroot, "kernel-headers_linux-64"])
        }
        Source::Debian(suite) => {
            let packages = ["libc6", "libc6-dev", "linux-libc-dev"];
            from_debian(shell, folder, &apt_options(shell, "deb", suite)?, &packages)?;
            relocate(shell, folder)
        }
    })?;
    let libgcc = kept(shell, "systems/libgcc", |folder| {
        from_conda(shell, folder, &["libgcc-ng=12", "libgcc-devel_linux-64=12"])
    })?;
    let root = match source {
        Source::Conda => folder.join("x86_64-conda-linux-gnu/sysroot"),
        Source::Debian(_) => folder.clone(),
    };
    Ok(Glibc {
        libraries: folder_of(&root, "libc.so.6")?,
        archives: folder_of(&root, "gcrt1.o")?,
        libgcc: [folder_of(&libgcc, "libgcc_s.so.1")?, folder_of(&libgcc, "libgcc_eh.a")?],
        packages: shell.read_file(folder.join(PACKAGES)).unwrap_or_default(),
        root,
    })
}

impl Glibc {
    /// The same, with its shared libraries in these other folders.
    pub fn running_from(self, libraries: PathBuf, libgcc: PathBuf) -> Glibc {
        let [_, archive] = self.libgcc;
        Glibc { libraries, libgcc: [libgcc, archive], ..self }
    }

    /// The C compiler's options for using it in place of this machine's.
    pub fn options(&self) -> Vec<String> {
        let folders = [&self.archives, &self.libraries].into_iter().chain(&self.libgcc);
        let own = [
            format!("--sysroot={}", self.root.display()),
            format!("-B{}", self.archives.display()),
        ];
        own.into_iter().chain(folders.map(|folder| format!("-L{}", folder.display()))).collect()
    }
}

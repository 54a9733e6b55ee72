//! The daemon's settings, from its command line and its TOML file.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use serde::{Deserialize, Deserializer};

use super::filter::{Filter, Pattern, User};
use super::retention::Retention;
use crate::count::Engine;
use crate::recording::{Choices, Options, Programs, SamplerChoice, Span};
use crate::sys::open_regular;

pub const DEFAULT_SOCKET: &str = "/run/arcprof/control";
const PACKAGED_FILE: &str = "/etc/arcprof/daemon.toml";
const PACKAGED_FOLDER: &str = "/var/lib/arcprof";
/// While a daemon listens on the default socket, this leads to its folder.
pub const FOLDER_LINK: &str = "/run/arcprof/profiles";
const MOST_BYTES: u64 = 1 << 20;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// An address and a port, or a port on loopback.
#[derive(Clone, Copy)]
struct Address(SocketAddr);

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Address, &'static str> {
        let port = text.strip_prefix(':').unwrap_or(text).parse::<u16>();
        let address = port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse());
        address
            .map(Address)
            .map_err(|_| "write a port, or an address and a port such as 0.0.0.0:6060")
    }
}

/// The file spells these as the command line does, and may leave the quotes off a number.
macro_rules! spelled_as_arguments {
    ($($kind:ty),*) => {$(
        impl<'de> Deserialize<'de> for $kind {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let text = match toml::Value::deserialize(input)? {
                    toml::Value::String(text) => text,
                    toml::Value::Integer(number) => number.to_string(),
                    other => return Err(serde::de::Error::custom(format!("expected a string, not {other}"))),
                };
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}

spelled_as_arguments!(Span, Address, Pattern, User);

/// Each is an option and a key of the file. The option wins.
#[derive(Clone, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// The folder for the profiles
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Where `arcprof ctl` connects [default: /run/arcprof/control]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Which of the processes that pass the filters are profiled [default: pg]
    #[arg(long)]
    programs: Option<Programs>,
    /// Only programs whose path matches; may be repeated
    #[arg(long = "match", value_name = "GLOB")]
    #[serde(rename = "match")]
    patterns: Vec<Pattern>,
    /// Only processes of this user; may be repeated
    #[arg(long, value_name = "NAME|UID")]
    user: Vec<User>,
    /// Only processes in or below this cgroup, such as /system.slice; may be repeated
    #[arg(long, value_name = "PATH")]
    cgroup: Vec<PathBuf>,
    /// How much time each profile covers [default: 60s]
    #[arg(long, value_name = "TIME")]
    interval: Option<Span>,
    /// Delete profiles that are older than this [default: 7d]
    #[arg(long, value_name = "TIME")]
    max_age: Option<Span>,
    /// Delete the oldest profiles beyond this total [default: 1GiB]
    #[arg(long, value_name = "SIZE")]
    max_size: Option<ByteSize>,
    /// How calls are counted [default: auto]
    #[arg(long)]
    engine: Option<Engine>,
    /// Also count every function of this program or library, though it was not built with -pg; may be repeated
    #[arg(long, value_name = "MODULE")]
    count_in: Vec<String>,
    /// Count only these functions, with or without -pg, and give their calls in /metrics; may be repeated
    #[arg(long, value_name = "GLOB")]
    count: Vec<String>,
    /// Time every call of these functions, with or without -pg; may be repeated
    #[arg(long, value_name = "GLOB")]
    latency: Vec<String>,
    /// Samples per CPU second [default: 1000; with --programs all, 100, and less beyond 8 CPUs]
    #[arg(short = 'F', long, value_name = "HZ")]
    frequency: Option<u32>,
    /// Also measure the time that threads spend off the CPU, blocked or waiting for one
    #[arg(long)]
    waits: bool,
    /// Also record the kernel's own functions, under the system calls and faults that lead to them
    #[arg(long)]
    kernel_stacks: bool,
    /// Put source lines into the profiles, which takes reading the programs' debug information
    #[arg(long)]
    source_lines: bool,
    /// Fetch the names of stripped files from this debuginfod server; may be repeated
    #[arg(long, value_name = "URL")]
    debuginfod: Vec<String>,
    /// Serve pprof and metrics over HTTP. A port alone is on loopback
    #[arg(long, value_name = "[ADDRESS:]PORT")]
    listen: Option<Address>,
    /// A local user besides root who may fetch profiles over HTTP; may be repeated
    #[arg(long, value_name = "NAME|UID")]
    reader: Vec<User>,
}

/// What can't change while the daemon runs.
#[derive(Clone, PartialEq)]
pub struct Fixed {
    pub output_dir: PathBuf,
    pub socket: PathBuf,
    pub engine: Engine,
    pub source_lines: bool,
    pub debuginfod: Vec<String>,
    pub listen: Option<SocketAddr>,
}

/// What is measured, and how.
#[derive(Clone, PartialEq)]
pub struct Method {
    pub programs: Programs,
    pub frequency: u32,
    pub choices: Choices,
    waits: bool,
    kernel_stacks: bool,
}

impl Method {
    pub fn options(&self) -> Result<Options> {
        Ok(Options {
            sampler: SamplerChoice::Perf,
            waits: self.waits,
            kernel_stacks: self.kernel_stacks,
            ..Options::new(self.frequency, self.choices.clone())?
        })
    }
}

/// The files grow with the samples of all CPUs together, so a large machine takes fewer on each.
fn default_frequency(programs: Programs, cpus: u32) -> u32 {
    match programs {
        Programs::Pg => 1000,
        Programs::All => (800 / cpus.max(1)).clamp(10, 100),
    }
}

/// Where this machine's daemon keeps its profiles, if it has any such place.
pub fn usual_folder() -> Option<PathBuf> {
    let configured = || read(PACKAGED_FILE.as_ref()).ok()?.output_dir;
    let places = [std::fs::read_link(FOLDER_LINK).ok(), configured(), Some(PACKAGED_FOLDER.into())];
    places.into_iter().flatten().find(|place| place.is_dir())
}

#[derive(Clone)]
pub struct Config {
    pub fixed: Fixed,
    pub method: Method,
    pub filter: Filter,
    pub interval: Duration,
    pub retention: Retention,
    pub readers: Vec<User>,
}

fn read(path: &Path) -> Result<Settings> {
    let file = open_regular(path)?;
    ensure!(file.metadata()?.len() <= MOST_BYTES, "it is larger than the limit of 1 MiB");
    let text = std::io::read_to_string(file).context("it must be UTF-8")?;
    let mut settings: Settings = toml::from_str(&text).map_err(|error| {
        let at = error.span().map_or(0, |span| span.start);
        let number = text.bytes().take(at).filter(|&byte| byte == b'\n').count();
        // In a list of several lines, the key is further up.
        let lines: Vec<_> = text.lines().take(number + 1).collect();
        let key = lines
            .iter()
            .rev()
            .find_map(|line| line.split_once('='))
            .map_or("", |(key, _)| key.trim());
        let shown = lines.last().map_or("", |line| line.trim());
        match key.trim_start_matches('\u{feff}') {
            key if key.is_empty() || !shown.contains(['=', '"', ',']) => {
                anyhow!("line {}: {}\n  {shown}", number + 1, error.message())
            }
            key => anyhow!("line {}, key `{key}`: {}\n  {shown}", number + 1, error.message()),
        }
    })?;
    for place in [&mut settings.output_dir, &mut settings.socket].into_iter().flatten() {
        *place = path.parent().unwrap_or(path).join(&*place);
    }
    Ok(settings)
}

fn either<T: Clone>(given: &[T], written: Vec<T>) -> Vec<T> {
    if given.is_empty() { written } else { given.to_vec() }
}

impl Settings {
    /// Takes each setting from here if it is given, and otherwise from the file.
    pub fn resolve(&self, file: Option<&Path>) -> Result<Config> {
        let file =
            file.map(|path| read(path).with_context(|| format!("cannot read {}", path.display())));
        let file = file.transpose()?.unwrap_or_default();
        let span = |given: Option<Span>, written, seconds| {
            given.or(written).map_or(Duration::from_secs(seconds), |span| span.0)
        };
        let interval = span(self.interval, file.interval, 60);
        let programs = self.programs.or(file.programs).unwrap_or_default();
        let usual_frequency = default_frequency(programs, crate::recording::online_cpus());
        let frequency = self.frequency.or(file.frequency).unwrap_or(usual_frequency);
        ensure!(interval >= SHORTEST_INTERVAL, "`interval` must be at least 100ms");
        ensure!((1..=50_000).contains(&frequency), "`frequency` must be from 1 to 50000");
        let fixed = Fixed {
            output_dir: self.output_dir.clone().or(file.output_dir).context(
                "no folder for the profiles\n  Give --output-dir DIR, or `output-dir` in the file of --config.",
            )?,
            socket: self.socket.clone().or(file.socket).unwrap_or(DEFAULT_SOCKET.into()),
            engine: self.engine.or(file.engine).unwrap_or(Engine::Auto),
            source_lines: self.source_lines || file.source_lines,
            debuginfod: either(&self.debuginfod, file.debuginfod),
            listen: self.listen.or(file.listen).map(|address| address.0),
        };
        let method = Method {
            programs,
            frequency,
            choices: Choices {
                engine: fixed.engine,
                modules: either(&self.count_in, file.count_in),
                chosen: either(&self.count, file.count),
                latency: either(&self.latency, file.latency),
            },
            waits: self.waits || file.waits,
            kernel_stacks: self.kernel_stacks || file.kernel_stacks,
        };
        method.options()?;
        let filter = Filter {
            patterns: either(&self.patterns, file.patterns),
            users: either(&self.user, file.user),
            cgroups: either(&self.cgroup, file.cgroup),
        };
        let retention = Retention {
            max_age: span(self.max_age, file.max_age, 7 * 24 * 3600),
            max_size: self.max_size.or(file.max_size).map_or(1 << 30, |size| size.as_u64()),
        };
        Ok(Config {
            fixed,
            method,
            filter,
            interval,
            retention,
            readers: either(&self.reader, file.reader),
        })
    }
}

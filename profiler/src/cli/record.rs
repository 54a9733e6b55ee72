//! `arcprof record`.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::output::{Output, remark};
use super::symbolize::InPassing;
use super::{complain, gmon, typed, width_of};
use crate::analysis::{Selection, Totals};
use crate::count::Engine;
use crate::format::gmon::Gmon;
use crate::format::native;
use crate::profile::{ModuleId, ProcessId, Profile, printable};
use crate::recording::{
    Attachment, Choices, Copying, GmonModules, Launch, Options, SamplerChoice, Span, Targets,
};
use crate::report::overview;
use crate::report::words::{percent, shorten};
use crate::symbolize::Kernel;
use crate::sys;
use crate::sys::account::{Account, give_to_caller};
use crate::target::gmon_prefix::GmonPrefixes;

/// How calls and time are measured.
#[derive(Clone, clap::Args)]
pub struct Method {
    /// Samples per CPU second
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=50_000))]
    frequency: u32,
    /// How calls are counted
    #[arg(long, default_value = "auto")]
    engine: Engine,
    /// Count only these functions, with or without -pg, so that the others pay nothing; may be repeated
    #[arg(long, value_name = "GLOB")]
    count: Vec<String>,
    /// Also count every function of this program or library, though it was not built with -pg; may be repeated
    #[arg(long, value_name = "MODULE", conflicts_with = "count")]
    count_in: Vec<String>,
    /// The same for every program and library
    #[arg(long, conflicts_with = "count")]
    count_all: bool,
    /// Time every call of these functions, with or without -pg; may be repeated
    #[arg(long, value_name = "GLOB")]
    latency: Vec<String>,
}

impl Method {
    pub fn options(self) -> Result<Options> {
        let Method { frequency, engine, count: chosen, latency, count_in: mut modules, count_all } =
            self;
        modules.extend(count_all.then(|| "*".into()));
        Options::new(frequency, Choices { engine, modules, chosen, latency })
    }
}

#[derive(clap::Args)]
#[command(
    override_usage = "arcprof record [OPTIONS] -- COMMAND...\n       arcprof record [OPTIONS] -p PID"
)]
pub struct Arguments {
    /// Attach to this running process; may be repeated, or a list with commas
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',', num_args = 1.., conflicts_with = "command")]
    pids: Vec<u32>,
    /// With -p, also record the descendants that are running already
    #[arg(long, requires = "pids", conflicts_with = "command")]
    children: bool,
    /// With -p, stop after this long, such as 30s or 5m [default: at Ctrl-C, or when the process ends]
    #[arg(short, long, value_name = "TIME", requires = "pids", conflicts_with = "command")]
    duration: Option<Span>,
    /// The profile. %p is the pid, %h the host and %% a percent sign [default: PROGRAM.PID.arcprof]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The file for gprof, with the same placeholders [default: gmon.out, or $GMON_OUT_PREFIX.PID for each process]
    #[arg(long, value_name = "FILE")]
    gmon: Option<PathBuf>,
    /// Write no file for gprof
    #[arg(long, conflicts_with = "gmon")]
    no_gmon: bool,
    #[command(flatten)]
    method: Method,
    /// What takes the samples
    #[arg(long, default_value = "auto")]
    sampler: SamplerChoice,
    /// Count how often each instruction runs and each branch is taken: in the files of --count-in, or else in all
    #[arg(long, conflicts_with_all = ["keep_code", "count", "latency", "pids"])]
    instructions: bool,
    /// Also keep apart the counts that are made while such a function is on the thread's stack; may be repeated
    #[arg(long, value_name = "GLOB", conflicts_with_all = ["keep_code", "count", "latency", "pids"])]
    region: Vec<String>,
    /// With --instructions, keep the program's addresses random, although its counts may then vary
    #[arg(long, requires = "instructions")]
    random_addresses: bool,
    /// Also measure the time that threads spend off the CPU, blocked or waiting for one
    #[arg(long)]
    waits: bool,
    /// As root, also record the kernel's own functions, under the system calls and faults that lead to them
    #[arg(long)]
    kernel_stacks: bool,
    /// Count -pg code faster, by rewriting its calls in memory before it runs
    #[arg(long, conflicts_with_all = ["keep_code", "count", "pids"])]
    patch_code: bool,
    /// Leave the program's code as it is, which is the default
    #[arg(long, conflicts_with_all = ["latency", "count_in", "count_all"])]
    keep_code: bool,
    /// As root, run the command as this user. Under sudo: --user "$USER"
    #[arg(short, long, value_name = "NAME|UID", conflicts_with = "pids")]
    user: Option<Account>,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    /// The program and its arguments
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn expand(pattern: &Path, pid: u32) -> Result<PathBuf> {
    let (mut bytes, mut path) = (pattern.as_os_str().as_bytes().iter(), Vec::new());
    while let Some(&byte) = bytes.next() {
        match (byte == b'%').then(|| bytes.next()) {
            None => path.push(byte),
            Some(Some(b'%')) => path.push(b'%'),
            Some(Some(b'p')) => path.extend(pid.to_string().bytes()),
            Some(Some(b'h')) => path.extend(sys::host_name().bytes()),
            Some(_) => bail!(
                "{} has an unknown placeholder\n  Write %p for the pid, %h for the host, or %% for a percent sign.",
                pattern.display()
            ),
        }
    }
    Ok(OsString::from_vec(path).into())
}

/// `PROGRAM.PID.arcprof`, with a number added if a run in an earlier container had that pid too.
fn unused_name(program: &Path, pid: u32) -> PathBuf {
    let stem =
        Path::new(program.file_name().unwrap_or_default()).with_added_extension(pid.to_string());
    let name = |number| match number {
        1 => stem.with_added_extension("arcprof"),
        _ => stem.with_added_extension(format!("{number}.arcprof")),
    };
    (1..).map(name).find(|path| path.symlink_metadata().is_err()).unwrap_or_default()
}

/// The files that a recording will leave, checked before it begins.
struct Destination {
    program: PathBuf,
    pid: u32,
    output: Output,
    gmon: Option<Output>,
    /// The user has named the gmon file, and so gets it even if nothing was built with `-pg`.
    wants_gmon: bool,
    quiet: bool,
    /// It is a launch, and the user has said nothing about patching its code.
    could_patch: bool,
}

impl Destination {
    fn check(arguments: &Arguments, program: &Path, pid: u32) -> Result<Destination> {
        let Arguments { output, gmon, no_gmon, quiet, .. } = arguments;
        let path = output
            .as_ref()
            .map_or_else(|| Ok(unused_name(program, pid)), |pattern| expand(pattern, pid))?;
        let (output, wants_gmon) = (Output::check(path, "-o")?, gmon.is_some());
        let gmon_path = expand(gmon.as_deref().unwrap_or("gmon.out".as_ref()), pid)?;
        let gmon = (!no_gmon).then(|| Output::check(gmon_path, GMON_OPTIONS)).transpose()?;
        for taken in [Some(program), gmon.as_ref().map(|gmon| &*gmon.path)].into_iter().flatten() {
            ensure!(
                output.is_stream()
                    || std::path::absolute(taken)? != std::path::absolute(&output.path)?,
                "the profile would replace {}\n  Choose another name with -o.",
                taken.display()
            );
        }
        Ok(Destination {
            program: program.into(),
            pid,
            output,
            gmon,
            wants_gmon,
            quiet: *quiet,
            could_patch: false,
        })
    }

    fn save(&self, profile: &Profile) -> Result<()> {
        self.output.write(&native::encode(profile)?)
    }

    fn checkpoints(&self) -> impl FnMut(&Profile) + Send {
        let mut warned = false;
        move |so_far| {
            if !self.output.is_stream()
                && let Err(error) = self.save(so_far)
                && !std::mem::replace(&mut warned, true)
            {
                complain("warning", &error.context("no checkpoint"));
            }
        }
    }

    /// Asks any debuginfod servers for the names and lines that matter.
    fn complete(&self, profile: Profile) -> Profile {
        let Some(servers) = InPassing::new(self.quiet) else { return profile };
        // The recording must not depend on a download.
        if !self.output.is_stream() {
            let _ = self.save(&profile);
        }
        servers.complete_recording(profile)
    }

    /// `prefixes` are those of a launched command.
    fn finish(
        &self,
        profile: Profile,
        modules: &GmonModules,
        prefixes: Option<GmonPrefixes>,
    ) -> Result<u8> {
        profile.validate()?;
        let profile = &self.complete(profile);
        self.save(profile).map_err(|error| rescue(profile, &self.program, self.pid, error))?;
        let prefixes = prefixes.filter(|_| self.gmon.is_some() && !self.wants_gmon);
        let wanted = modules.in_profile(profile);
        let follows_prefix = prefixes.is_some();
        let gmon::Prefixed { files: mut written, processes, is_all } = prefixes
            .map(|prefix| gmon::write_by_prefix(profile, &wanted, &prefix))
            .unwrap_or_default();
        if let Some(gmon) = self.gmon.as_ref().filter(|_| !is_all) {
            let files = write_gmon(profile, gmon, self.wants_gmon, &wanted, &processes)?;
            if follows_prefix {
                gmon::warn_of_own_prefix(profile, &files);
            }
            written.extend(files);
        }
        if !self.quiet {
            let uses_gprof = self.wants_gmon || is_all;
            let _ = summarize(profile, &self.output.path, &written, uses_gprof, self.could_patch);
        }
        Ok(profile.runs[0].exit_status.unwrap_or(0) as u8)
    }
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let copies = arguments.instructions || !arguments.region.is_empty();
    ensure!(
        !copies || matches!(arguments.method.engine, Engine::Auto | Engine::Inline),
        "--instructions and --region need the inline engine\n  Leave out --engine {}.",
        arguments.method.engine.name()
    );
    let mut options = Options {
        patches_code: arguments.patch_code,
        sampler: arguments.sampler,
        waits: arguments.waits,
        kernel_stacks: arguments.kernel_stacks,
        copying: Copying {
            counts_instructions: arguments.instructions,
            regions: Copying::regions(&arguments.region),
            keeps_addresses_random: arguments.random_addresses,
        },
        ..arguments.method.clone().options()?
    };
    options.modules.extend((copies && options.modules.is_empty()).then(|| "*".into()));
    if arguments.pids.is_empty() && !options.chosen.is_empty() {
        ensure!(
            options.engine != Engine::Inline,
            "in a launched command --count works by uprobes, so it can't go with --engine inline\n  Leave out one of the two."
        );
        options.engine = Engine::Uprobe;
    }
    ensure!(
        !options.patches_code || matches!(options.engine, Engine::Auto | Engine::Inline),
        "--patch-code needs the inline engine\n  Leave out --engine {}.",
        options.engine.name()
    );
    if options.sampler == SamplerChoice::Timer {
        ensure!(
            arguments.pids.is_empty(),
            "timers sample only a program that arcprof starts, so --sampler timer can't go with -p\n  \
             Let arcprof start the program, or leave out --sampler."
        );
        if let Some(option) = options.needing_perf() {
            bail!(
                "{option} needs perf, so it can't go with --sampler timer\n  Leave out one of the two."
            );
        }
    }
    if options.kernel_stacks {
        Kernel::running().context("cannot record the kernel's stacks")?;
    }
    if !arguments.pids.is_empty() {
        return attach(&arguments, &options);
    }
    let Some(program) = arguments.command.first() else {
        bail!(
            "no command to profile\n  Give it after two dashes: arcprof record -- ./program ARGUMENTS\n  \
             Or attach to a running process: arcprof record -p PID"
        )
    };
    let us = nix::unistd::geteuid();
    let account = arguments.user.as_ref().filter(|account| account.uid != us);
    ensure!(
        account.is_none() || us.is_root(),
        "only root can run a command as another user\n  Run arcprof with sudo, or leave out --user."
    );
    let (timed, regions) = (Arc::clone(&options.timed), Arc::clone(&options.copying.regions));
    let could_patch = !options.has_stubs() && !arguments.keep_code;
    let launch = Launch::prepare(arguments.command.clone(), account, options)?;
    let mut destination = Destination::check(&arguments, program.as_ref(), launch.pid())?;
    destination.could_patch = could_patch;
    let (modules, prefixes) = (launch.gmon_modules(), launch.gmon_prefixes());
    let profile = launch.run(destination.checkpoints())?;
    let status = destination.finish(profile, &modules, Some(prefixes))?;
    // It holds the symbols of every file, which our exit frees far more quickly.
    std::mem::forget(modules);
    // The program's own failure comes first, and may be why its plugin or its child never ran.
    match timed.check_matched().and_then(|()| regions.check_matched()) {
        Err(error) if status == 0 => return Err(error),
        Err(error) => complain("error", &error),
        Ok(()) => {}
    }
    Ok(status)
}

fn attach(arguments: &Arguments, options: &Options) -> Result<u8> {
    let targets = Targets::find(&arguments.pids, arguments.children)?;
    let duration = arguments.duration.map(|given| given.0);
    let (pid, program) = targets.first();
    let destination = Destination::check(arguments, program.as_ref(), pid)?;
    let name = printable(&destination.program.file_name().unwrap_or_default().to_string_lossy());
    let mut attachment = Attachment::begin(targets, options)?;
    attachment.notes.iter().for_each(|note| remark("warning", &note.to_string()));
    let others = if arguments.pids.len() > 1 { " and others" } else { "" };
    let until = duration.map_or("until Ctrl-C".into(), |duration| {
        format!("for {}", humantime::format_duration(duration))
    });
    let _ = writeln!(io::stderr(), "arcprof: recording {name} (pid {pid}){others} {until}");

    // It draws itself on a terminal only.
    let timed = duration.filter(|_| !arguments.quiet);
    let bar = timed
        .map_or_else(ProgressBar::hidden, |duration| ProgressBar::new(duration.as_millis() as u64));
    bar.set_style(ProgressStyle::with_template("  {wide_bar} {percent:>3}%, {msg} left ")?);
    let profile = attachment.run(duration, destination.checkpoints(), |elapsed, news| {
        if let Some(note) = news {
            bar.suspend(|| remark("warning", &note.to_string()));
        }
        let left = timed.unwrap_or_default().saturating_sub(elapsed).as_secs_f64().ceil();
        bar.set_message(humantime::format_duration(Duration::from_secs(left as u64)).to_string());
        bar.set_position(elapsed.as_millis() as u64);
    });
    bar.finish_and_clear();
    destination.finish(profile?, &attachment.gmon_modules(), None)
}

const GMON_OPTIONS: &str = "--gmon, or give --no-gmon";

/// A run can take days, so its profile goes to the temporary folder rather than nowhere.
fn rescue(profile: &Profile, program: &Path, pid: u32, error: anyhow::Error) -> anyhow::Error {
    let save = || {
        let name = unused_name(program, pid).to_string_lossy().into_owned();
        let mut file =
            tempfile::Builder::new().prefix("rescued-").suffix(&format!("-{name}")).tempfile()?;
        give_to_caller(file.as_file());
        file.write_all(&native::encode(profile)?)?;
        anyhow::Ok(file.keep()?.1)
    };
    match save() {
        Ok(path) => anyhow::anyhow!("{error:#}\n  The profile is in {} instead.", path.display()),
        Err(_) => error,
    }
}

fn write_gmon(
    profile: &Profile,
    main: &Output,
    always: bool,
    wanted: &HashSet<ModuleId>,
    apart: &HashSet<ProcessId>,
) -> Result<Vec<(ModuleId, PathBuf)>> {
    let mut files = gmon::files(profile, &main.path, always, wanted, apart);
    files.retain(|(_, path)| *path == main.path || !main.is_stream());
    let mut unexecuted = crate::gprof::UnexecutedLines::new(profile);
    for (module, path) in &files {
        let gmon = Gmon::of_some(profile, *module, |id| !apart.contains(&id));
        Output::check(path.clone(), GMON_OPTIONS)?
            .write(&unexecuted.add_to(gmon, *module).bytes())?;
    }
    Ok(files)
}

/// Whether counting took a tenth of the CPU time, and more than making stubs would.
fn is_costly(totals: &Totals) -> bool {
    totals.overhead_seconds >= (totals.cpu_seconds / 10.0).max(0.05)
}

fn summarize(
    profile: &Profile,
    path: &Path,
    gmon_files: &[(ModuleId, PathBuf)],
    uses_gprof: bool,
    could_patch: bool,
) -> io::Result<()> {
    const SHOWN: usize = 3;
    let (mut text, width) = (Vec::new(), width_of(io::stderr()));
    let totals = Totals::of(profile, &Selection::default(), false);
    writeln!(text, "arcprof: wrote {}", typed(path))?;
    overview::write(&mut text, profile, &totals, width)?;
    let hottest =
        totals.functions.iter().take(SHOWN).filter(|row| row.self_samples > 0).map(|row| {
            format!(
                "{} {}",
                shorten(&profile[row.id].name, 40),
                percent(row.self_cost, totals.program_cost())
            )
        });
    if let hottest @ [_, ..] = &hottest.collect::<Vec<_>>()[..] {
        overview::write_fact(&mut text, width, "Hottest", &hottest.join(", "))?;
    }
    if could_patch && profile.runs[0].engines == [Engine::Inline.name()] && is_costly(&totals) {
        let advice =
            "--patch-code makes counting cheaper, by rewriting the program's calls in memory.";
        overview::write_fact(&mut text, width, "Faster", advice)?;
    }
    let caveat = crate::gprof::clone_warning(profile).filter(|_| !gmon_files.is_empty());
    if let Some(caveat) = caveat.as_ref().filter(|_| uses_gprof) {
        overview::write_fact(&mut text, width, "Note", caveat)?;
    }
    let gprof = if caveat.is_some() { "arcprof gprof" } else { "gprof" };
    writeln!(text, "Next: arcprof report {}", typed(path))?;
    let here = std::env::current_dir().unwrap_or_default();
    for (module, gmon) in gmon_files.iter().take(SHOWN) {
        let binary = Path::new(&profile[*module].path);
        writeln!(
            text,
            "  or: {gprof} {} {}",
            typed(binary.strip_prefix(&here).unwrap_or(binary)),
            typed(gmon)
        )?;
    }
    if let more @ 1.. = gmon_files.len().saturating_sub(SHOWN) {
        writeln!(text, "      and {more} more")?;
    }
    // In one piece, so that the summaries of MPI ranks don't mix.
    io::stderr().write_all(&text)
}

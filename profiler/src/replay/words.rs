//! The words for every gap and note.

use std::fmt::{Display, Formatter, Result};

use super::{Cause, Caveats, Engine, Gap, Note, Unsampled};
use crate::instrument::MOST_TIMED;
use crate::sample::timers::Obstacle;

/// How to get the time that timers can't sample.
const USE_PERF: &str = "perf can sample it, and `arcprof doctor` says how to allow that.";

/// The first few.
fn list(items: impl IntoIterator<Item: ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_at_checked(3) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => items.join(", "),
    }
}

impl Caveats {
    pub fn sentences(&self) -> impl Iterator<Item = String> {
        let gaps = self.gaps.iter().map(|(gap, names)| match gap {
            Gap::LostRegion | Gap::Diverted | Gap::UnplacedFault => {
                format!("The counts are not exact: {gap}.")
            }
            _ if names.is_empty() => format!("Calls may be missing: {gap}."),
            Gap::Contradicted => format!("Calls of {} were not counted: {gap}.", list(names)),
            _ => format!("Calls in {} were not all counted in a process: {gap}.", list(names)),
        });
        let unsampled = self.unsampled.iter().map(|(why, names)| {
            format!("Timers took no samples in a process with {}: {why}. {USE_PERF}", list(names))
        });
        self.notes.iter().map(Note::to_string).chain(unsampled).chain(gaps)
    }
}

/// A clause, in which "it" is the file.
impl Display for Unsampled {
    fn fmt(&self, out: &mut Formatter) -> Result {
        out.write_str(match self {
            Unsampled::Go => {
                "it is written in Go, whose runtime handles signals and stacks by itself"
            }
            Unsampled::IoUring => {
                "it calls io_uring without glibc, and there a timer's signal can end a wait early"
            }
            Unsampled::OwnHandlers => {
                "it sets signal handlers without glibc, and those could run on the timers' stack"
            }
            Unsampled::Traced => {
                "a debugger or another tracer has it, and would see each timer's signal"
            }
            Unsampled::ShadowStack => "it has a shadow stack",
            Unsampled::Unhooked => "glibc could not be patched",
            Unsampled::Untraceable => "it is static, and ptrace is forbidden",
            Unsampled::Privileged => "it changes its privileges",
            Unsampled::LowAddressSpaceLimit => {
                "its limit on address space (ulimit -v) leaves too little room"
            }
            Unsampled::StrippedStatic => "it is static, and is stripped or has no glibc",
            Unsampled::NotGlibc => "it is not linked with glibc",
        })
    }
}

fn why_stopped(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::Confined => "a process added a seccomp filter that may forbid them",
        Obstacle::Traced => {
            "a debugger or another tracer came, which would see each of their signals"
        }
        Obstacle::NoRoom => {
            "there were too many threads, or a limit on memory or on pending signals (ulimit -i) left no room"
        }
        Obstacle::OwnStack => {
            "a thread set its alternate signal stack without glibc, or with SS_AUTODISARM"
        }
        Obstacle::Unheard => "arcprof was stopped for a long time",
        Obstacle::Unhooked => {
            "a program made glibc's code writable or took %gs, so arcprof's patches were taken out"
        }
    }
}

/// A clause, in which "it" is the process.
impl Display for Gap {
    fn fmt(&self, out: &mut Formatter) -> Result {
        out.write_str(match self {
            Gap::NoCounter(None) => "it ended before arcprof could reach it",
            Gap::NoCounter(Some(Engine::Uprobe)) => "it was not traced, or that code ran before its probes were in",
            Gap::NoCounter(_) => {
                "the inline engine did not get in. That can't follow an exec that is made in a sandbox, \
                 with few descriptors free, by a stripped static program or without glibc. As root, try \
                 --engine uprobe"
            }
            Gap::Late => "that code was running before arcprof could count in it, so its first calls are missing",
            Gap::Unconfirmed => "the inline engine never confirmed that it had begun to count",
            Gap::Failed(Cause(why)) => why,
            Gap::NoArena(Cause(why)) => {
                return write!(out, "it could not map the inline engine's memory: {why}. As root, try --engine uprobe");
            }
            Gap::NoHooks(Cause(why)) => {
                return write!(
                    out,
                    "glibc could not be patched in a process: {why}. That concerns static programs, \
                     plugins, and the programs that it started. As root, --engine uprobe counts them"
                );
            }
            Gap::NoStubs(Cause(why)) => return write!(out, "stubs could not be put in, because {why}"),
            Gap::LoadedUnseen => "it loaded or ran code before arcprof could put stubs in",
            Gap::Undone => {
                "a program discarded its code or made it writable, took %gs, forbade itself the time-stamp counter or called \
                 moncontrol from a plugin, so its stubs were taken out, and later calls were not counted"
            }
            Gap::NotGlibc => "its program is not linked with glibc. As root, --count GLOB counts chosen functions",
            Gap::Go => "its program is written in Go, whose runtime walks its own stacks and so can't be patched",
            Gap::StrippedStatic => {
                "its program is static and stripped, or has no glibc, so arcprof can't find what it must \
                 patch. Keep its symbols or its debug file"
            }
            Gap::Unpatched => "its mcount no longer leads to the inline engine",
            Gap::Privileged => "it changes its privileges, so only root's uprobes can count in it",
            Gap::LowAddressSpaceLimit => {
                "its limit on address space (ulimit -v) leaves too little room for the inline engine. As \
                 root, try --engine uprobe"
            }
            Gap::RanUnseen => {
                "a program ran that the inline engine could not enter or follow, and without perf arcprof can't see \
                 what that loaded or started. `arcprof doctor` says how to allow perf"
            }
            Gap::UnreadableProgram => "a program could be executed but not read",
            Gap::UnreadableFile(name) => {
                return write!(out, "{name} was gone or could not be read, and no counter was ready for it");
            }
            Gap::ForeignProgram(name) => {
                return write!(
                    out,
                    "{name} is a 32-bit program, and arcprof counts only in x86_64 ones. With -pg it writes \
                     its own gmon.out, which `arcprof gprof` reads"
                );
            }
            Gap::ChildLeftOut(pid, Cause(why)) => return write!(out, "the child with pid {pid} is left out: {why}"),
            Gap::OtherRecorder => "it was started by `arcprof record`, and that recording has all its calls",
            Gap::OtherMcount(file) => return write!(out, "{file} has taken over its mcount"),
            Gap::SecondGlibc => "a process has loaded a second glibc. As root, try --engine uprobe",
            Gap::ProbesLapsed => "a main thread ended before its process, and took the uprobes with it for a moment",
            Gap::ProbesSwapped => {
                "a new process may have lost its uprobes for a moment. Before Linux 6.12 that can \
                 happen if a related thread or process ends just after its start"
            }
            Gap::ProbesMoved => "it runs a copy of the probed code in anonymous memory, which uprobes don't reach",
            Gap::ForeignPid => "uprobes can't follow a process into a new pid namespace from this one",
            Gap::Damaged => "the program overwrote the memory in which its calls were counted",
            Gap::SharedTable => "a thread or a child got no counters of its own, for want of room, because of a seccomp filter, or because generated code made it",
            Gap::LostRegion => {
                "some may be outside their region, because a thread left that without a return in code that switches \
                 stacks, as a coroutine does, or was in 32 others, or had no room for its counters"
            }
            Gap::Diverted => {
                "a signal's handler made its thread call another function, so the instructions and the call just \
                 after that may be missing"
            }
            Gap::UnplacedFault => {
                "a fault ended the program at a place that arcprof could not see, so the instructions and the \
                 call just after that may be counted once too often"
            }
            Gap::ArenaFull => "the inline engine ran out of room, and has not counted new arcs or threads since",
            Gap::TooManyArcs(most) => return write!(out, "a process had more than {most} arcs"),
            Gap::AmbiguousCode => {
                "two files had one address in turn, and the counter did not hear of the change. Their \
                 calls are under [unknown]"
            }
            Gap::UnknownCode => "some calls went to a file that arcprof could not find or read, and are under [unknown]",
            Gap::LostRecords => "the kernel did not report every fork, exec and library",
            Gap::Reloaded => "it ran while a reload changed what the daemon measures",
            Gap::EndedUnseen => "a process that slept at the attach has ended or executed another program, and nothing shows \
                that it had put its stubs in before it made any call",
            Gap::EndedWithoutPerf => "a process ended, and without perf nothing shows that it was counted to its end",
            Gap::Contradicted => {
                "samples show such calls, but none reached arcprof. Another tool may have taken over \
                 mcount. If not, please report this with ARCPROF_LOG=debug"
            }
        })
    }
}

/// Whole sentences.
impl Display for Note {
    fn fmt(&self, out: &mut Formatter) -> Result {
        out.write_str(&match self {
            Note::Checkpoint => "This is a checkpoint: the program was still running when it was written.".into(),
            Note::TargetEnded => "The recording stopped when its target ended.".into(),
            Note::StillRunning(pids) => format!("The recording ended while -pg processes still ran: {}.", list(pids)),
            Note::ChildrenLeftOut(pids) => format!(
                "The target has children that were running already, and those are not recorded: {}. \
                 To record them too, add --children.",
                list(pids)
            ),
            Note::LeftOnUprobes(Cause(why)) => format!(
                "The inline engine can't be used, because {why}. Uprobes count instead, at about a \
                 microsecond a call, which is a hundred times what glibc takes."
            ),
            Note::CountedFromWaking => "A process was asleep at the attach, and is counted from when its first system call \
                returned. If a signal's handler ran before that, its calls are left out.".into(),
            Note::UprobesCost { rate, share } => format!(
                "Uprobes are being met {rate} times a second, which takes at least {share}% of a CPU from the \
                 process. To lower that, stop arcprof and choose functions that are called less often."
            ),
            Note::OnlySampled(Cause(why)) => format!(
                "Only time is sampled, because {why}. To count calls, run arcprof with sudo, or let it \
                 start the program."
            ),
            Note::NotRestored(pid, Cause(why)) => format!(
                "Process {pid} did not get its own mcount back: {why}. It runs on unharmed, but its \
                 own gmon.out will lack its later calls."
            ),
            Note::PrivilegedParent(name) => format!(
                "{name} changes its privileges, so any calls in the programs that it started were not counted."
            ),
            Note::KeptWaiting => "arcprof was stopped or stalled for a while, and processes went on without it. \
                Programs that they started meanwhile were not counted.".into(),
            Note::CallsWithParent => "Calls that a child made in another pid namespace, under a seccomp filter, or after a vfork in a running \
                process may be listed under its parent. The totals of functions are right.".into(),
            Note::DrivesProfiler => "A program calls monstartup or _mcleanup itself. So glibc went on profiling it \
                as well, and [counting calls] includes that work.".into(),
            Note::SwitchesDropped => "moncontrol was called too often to follow, so some time may be on the \
                wrong side of a pause. Calls are not affected.".into(),
            Note::IgnoredPause => "moncontrol does not pause --instructions or --region, so all of the run is counted. \
                To count a part of it, give --region.".into(),
            Note::NoRegion(name, why) => format!("{name} could not be made a region, because {why}. Choose its caller."),
            Note::InlinedRegion(name) => format!("{name} was inlined into a caller, and what it did there is not in its region. Mark it as never to be inlined."),
            Note::RewrittenCode(name) => format!("The instructions of {name} are left out: it was rewritten during the recording."),
            Note::RandomAddresses => "The program ran at random addresses, so its instructions may not repeat exactly. \
                A container's seccomp profile may have to allow personality(ADDR_NO_RANDOMIZE).".into(),
            Note::RandomNumbers => "The program asked for random numbers, as seeded hash tables do, so its \
                instructions may not repeat exactly. Fix the seed, as with PYTHONHASHSEED or a hasher of your own.".into(),
            Note::NothingChosen => "No function that can be counted matches --count.".into(),
            Note::NoSuchModule(patterns) => format!("No program or library that ran matches --count-in {}.", patterns.join(" or ")),
            Note::StaticWithoutPg(name) => format!("Calls were not counted: {name} is static, and was stripped. Keep its \
                symbols or its debug file, and then give --count-all or build it with -pg."),
            Note::WithoutPg(names) => format!(
                "Calls were not counted: nothing that ran was built with -pg. To count them with no rebuild, \
                 give {} or --count-all.",
                count_in(names)
            ),
            Note::NopMcount(name) => format!(
                "Calls were not counted: {name} was linked with -pg, but none of its functions calls mcount, as \
                 with -mnop-mcount. To count them, give --count-in {name}."
            ),
            Note::NotGlibc(name) => format!(
                "Calls were not counted: {name} is not linked with glibc, but with another C library such as \
                 musl, so neither -pg nor --count-in can help. As root, --count GLOB counts chosen functions."
            ),
            Note::Go(name) => format!(
                "Calls were not counted: {name} is written in Go, whose runtime walks its own stacks and so can't be patched."
            ),
            Note::NotChosen(patterns) => format!("No function that can be counted matches --count {}.", patterns.join(" or ")),
            Note::OnlyChosen(patterns) => format!("Only calls of {} were counted (--count).", patterns.join(", ")),
            Note::ChosenInVain(names) => format!(
                "Calls of {} were NOT counted, though --count matches: there is no room for a patch or a probe. As \
                 root, --engine uprobe reaches most such functions.",
                list(names)
            ),
            Note::TooManyTimed(file, count) => format!(
                "Nothing in {file} was timed: --latency matches {count} of its functions, and at most \
                 {MOST_TIMED} can be. Give a narrower pattern."
            ),
            Note::ChildrenNeedPerf => "Without perf, the processes that the target started were not followed.".into(),
            Note::NoSamples(Cause(why)) => format!("No time was sampled, because {why}"),
            Note::TimersMissed => "Timers took the samples, in place of perf. They miss the start and the exit of each \
                program, the programs that arcprof can't enter, the time in io_uring_enter, and much of a thread \
                that runs only between the kernel's ticks.".into(),
            Note::TimerStopped(obstacle) => format!(
                "Some time is unsampled, because timers had to stop: {}. {USE_PERF}",
                why_stopped(*obstacle)
            ),
            Note::InStepWithTick => format!(
                "A thread wakes in step with the kernel's tick, at which timers sample. So its time may be \
                 under the wrong ones of its functions. {USE_PERF}"
            ),
            Note::NoOutbox(Cause(why)) => format!("Timers took no samples in a process: {why}."),
            Note::LostNews(count) => format!(
                "Threads and processes began and ended too quickly for {count} of those events to be kept, so \
                 some time may be under [unknown] or in no thread."
            ),
            Note::NoSystemTime => "Without root, samples miss system time and threads shorter than a sampling period. \
                The timeline only estimates when that time was spent.".into(),
            Note::NoShortThreads => "Without eBPF, samples miss threads shorter than a sampling period.".into(),
            Note::CutPastCopy => "Stacks went on beyond a sample's copy, which ends at its limit or at a page that is not in memory, \
                and some of their code keeps no frame pointer. \
                Build with -fno-omit-frame-pointer, libraries too.".into(),
            Note::CutPastChain => "Stacks were deeper than a sample's copy of them, and than its walk of frame pointers. \
                With perf, raising kernel.perf_event_max_stack makes that walk longer.".into(),
            Note::CutInGeneratedCode => "Stacks end in generated code that keeps no frame pointer. Have the runtime keep one, \
                as Java does with -XX:+PreserveFramePointer.".into(),
            Note::CutAtOtherStack => "Stacks end where a thread had changed to another stack, as for a signal's handler \
                or Go's runtime. A sample has a copy of only one stack.".into(),
            Note::CutWithNoRule(file) => format!(
                "Stacks end in {file}, where neither an unwind table nor the code shows the caller. Build it with \
                 -fasynchronous-unwind-tables, and give its assembly .cfi directives."
            ),
            Note::LateCallers(symbol) => format!(
                "Large frames put the callers of {symbol} beyond a sample's copy of the stack. They were read \
                 a moment before or after each sample, so some time may be under the wrong one of them. For \
                 exact shares, take the large variables off the stack."
            ),
            Note::NoPerfMap => "[anonymous] is generated code, and no /tmp/perf-PID.map names it. To get that \
                file, run node with --perf-basic-prof, python with -X perf, or java with -XX:+DumpPerfMapAtExit.".into(),
            Note::ReusedAddresses => "A perf map gives one address to several generated functions in turn. All \
                the time there is under the last of them.".into(),
            Note::NamesIgnored(path, Cause(why)) => format!("The names in {path} were not used: {why}."),
            Note::NoKernelLines(Cause(why)) => format!("The kernel's functions have no source lines: {why}."),
            Note::LateCpu => "A CPU came online, as they do after a suspend. Some of the time on it is \
                unsampled, or under [unknown].".into(),
            Note::MissedCpus => "The program changed its affinity, and was not sampled on its new CPUs. Start \
                arcprof with all the CPUs that the program will use.".into(),
            Note::TimedByUprobes => "Calls were timed by uprobes, which add a few microseconds to each. A call that \
                ends by a jump into another library is timed only if it was made directly, from the same file.".into(),
            Note::UnsteadyClock => "This processor's clock may not tick at one rate, so the lengths of timed calls \
                may be wrong. As root, --engine uprobe uses the kernel's clock.".into(),
            Note::NothingCalled => "No function that --latency matches was called.".into(),
            Note::NothingTimed => "No call was timed. Timing needs what counting does, so the other notes say why.".into(),
            Note::NotTimed(name) => format!(
                "{name} could not be timed, because its first instructions can't be patched or probed. Time its caller."
            ),
            Note::PartlyTimed(name) => format!(
                "Some calls of {name} may have returned unseen, as by a jump into another library, and its \
                 percentiles leave those out. Its caller may be easier to time."
            ),
            Note::WaitsWithoutRoot => "Without root and eBPF, only sleeps of more than about 50 ms have stacks, and \
                the time from a wake-up to getting a CPU counts as blocked. Each thread's total is whole. Root would \
                add the stacks of short waits, which are now under [no stack].".into(),
            Note::WaitsWithoutPerf => "Without perf, each thread's waiting is worked out from /proc twenty times a \
                second. Only sleeps of more than about 50 ms have stacks, and the others are under [no stack]. Waiting \
                for a CPU counts as blocked in a thread's last 50 ms. With perf or root, each wait would be measured.".into(),
            Note::CountsPooled => "There were too many arcs to keep apart for each thread. The counts of later threads and \
                processes are listed under the first process, and their own figures and gmon files lack them. \
                The totals are right.".into(),
            Note::TooManyStacks(most) => format!(
                "So many stacks differed that arcprof kept only their first {most} frames. Later ones that were new \
                 have their time and their own function, and are truncated."
            ),
            Note::LostSwitches => "Threads switched faster than arcprof could follow, so some waits are missing or \
                too long. As root, the kernel adds them up itself.".into(),
            Note::LostWaitStacks => "There were too many threads or waits to keep all their stacks, so some \
                waiting is under [no stack].".into(),
            Note::LostSlowCalls => "New threads made timed calls too quickly for the slowest to be listed, so \
                those lists may lack some. The percentiles have every call.".into(),
            Note::TimedInPause => "Uprobes went on timing calls while moncontrol had profiling off.".into(),
            Note::LostWaits(nanoseconds) => format!(
                "At least {:.3} s of waiting is missing: there were too many threads or waits.",
                *nanoseconds as f64 / 1e9
            ),
            Note::NestedWaits(nanoseconds) => format!(
                "At least {:.3} s of waiting is missing, of threads in a pid namespace below arcprof's. From inside a \
                 container, those can be told apart only with /sys/kernel/btf/vmlinux. Run arcprof on the host.",
                *nanoseconds as f64 / 1e9
            ),
            Note::LostRecords(count) => format!(
                "The kernel dropped {count} records of forks, exits and libraries, so some time may be \
                 under [unknown] or under the wrong name."
            ),
        })
    }
}

/// The options that choose these files, as they are typed.
fn count_in(names: &[String]) -> String {
    let mut options = Vec::new();
    for name in names {
        options.push(format!("--count-in {}", shlex::try_quote(name).unwrap_or_default()));
    }
    options.join(" ")
}

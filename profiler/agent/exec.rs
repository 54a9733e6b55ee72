//! Carrying the agent over an exec.

use core::sync::atomic::Ordering::SeqCst;

use crate::abi::{self, LOWEST_DESCRIPTOR, Reply};
use crate::environment::Strings;
use crate::scratch::Scratch;
use crate::sys::{self, Fd};
use crate::{arena, recorder};

/// Where `execve` or `execveat` has its argument vector. The environment follows it.
fn vector_at(number: usize) -> usize {
    if number == sys::EXECVE { 1 } else { 2 }
}

/// Takes no system call, and so works where the recorder can't be asked.
fn count_execs(more: i64) {
    if let Some(header) = arena::header() {
        header.execs.fetch_add(more.cast_unsigned(), SeqCst);
    }
}

/// Makes that system call in libc's place.
///
/// # Safety
/// The arguments must be the program's own.
#[inline(never)]
pub unsafe fn exec(number: usize, arguments: &[usize; 6]) -> isize {
    let run = |environment: Option<&Scratch>| {
        let mut arguments = *arguments;
        if let Some(environment) = environment {
            arguments[vector_at(number) + 1] = environment.start() as usize;
        }
        count_execs(1);
        // SAFETY: these are the program's own arguments, or an environment that we have built.
        let error = unsafe { sys::call_for_program(number, arguments) };
        count_execs(-1);
        error
    };
    let mut reply = Reply::default();
    let Some(agent) = announce(number, arguments, &mut reply) else { return run(None) };
    let with_agent =
        agent.and_then(|agent| inheritable(&agent)).and_then(|agent| match reply.preload {
            0 => Some(run(None)),
            _ => Some(run(Some(&environment(number, arguments, &reply, &agent)?))),
        });
    // Our variables may be what made the environment too large.
    let result = with_agent.filter(|&error| error != -sys::E2BIG).unwrap_or_else(|| run(None));
    recorder::ask(recorder::request(abi::EXEC_FAILED), None, &mut reply);
    result
}

/// One that preloads the agent, unless the exec is better left as it is.
#[inline(never)]
fn environment(
    number: usize,
    arguments: &[usize; 6],
    reply: &Reply,
    agent: &Fd,
) -> Option<Scratch> {
    // SAFETY: the kernel would read them too.
    let strings = |at: usize| unsafe { Strings::at(*arguments.get(at)?) };
    let variables = strings(vector_at(number) + 1)?;
    // Another arcprof is launching this program, and only one agent can count in it.
    let is_taken = variables.marker().is_some();
    // The loader would list the agent, as it does for `ldd`, and run nothing.
    let only_lists = variables.after("LD_TRACE_LOADED_OBJECTS=").is_some()
        || reply.is_loader != 0 && strings(vector_at(number))?.after("--list").is_some();
    if is_taken || only_lists {
        return None;
    }
    variables.with_agent(&reply.first_library, agent.0)
}

/// Shows the recorder the file, and returns the agent's if that is to be carried over. `None` means
/// that the recorder knows nothing of this exec.
fn announce(number: usize, arguments: &[usize; 6], reply: &mut Reply) -> Option<Option<Fd>> {
    const O_PATH: usize = 0o10000000;
    const AT_EMPTY_PATH: usize = 0x1000;
    let (folder, path, flags) = match number {
        sys::EXECVE => (sys::AT_FDCWD, arguments[0], 0),
        _ => (arguments[0], arguments[1], arguments[4]),
    };
    let opened = sys::open(folder, path, O_PATH);
    let file = match &opened {
        Some(file) => file.0,
        None if flags & AT_EMPTY_PATH != 0 => folder,
        None => return None,
    };
    if !recorder::is_safe_to_ask() {
        return None;
    }
    recorder::ask(recorder::request(abi::EXEC), Some(file), reply)
}

/// A copy that stays open over the exec.
fn inheritable(file: &Fd) -> Option<Fd> {
    const F_DUPFD: usize = 0;
    // SAFETY: this only makes a descriptor.
    let copy = |lowest| unsafe { sys::persist(sys::FCNTL, [file.0, F_DUPFD, lowest]) };
    copy(LOWEST_DESCRIPTOR as usize).or_else(|| copy(3)).map(Fd)
}

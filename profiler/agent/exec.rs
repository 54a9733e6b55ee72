//! Carrying the agent over an exec.
//!
//! Two variables are added to the environment at the system call, and taken out again before the
//! new program runs. No program sees them, and a cleared environment makes no difference.

use core::mem::MaybeUninit;
use core::ptr::null;

use crate::abi::{self, LOWEST_DESCRIPTOR, MARKER, PRELOAD_PATH};
use crate::sys::{self, Fd};
use crate::recorder;

const LD_PRELOAD: &str = "LD_PRELOAD=";

/// The bytes of a C string. The reads are volatile, or the compiler would call libc's `strlen`.
///
/// # Safety
/// `string` must be a C string that outlives the iterator.
unsafe fn bytes(string: *const u8) -> impl Iterator<Item = u8> + Clone {
    // SAFETY: reading stops at the terminator.
    (0..).map(move |at| unsafe { string.add(at).read_volatile() }).take_while(|&byte| byte != 0)
}

/// What follows `key` in `variable`, if it starts with that.
///
/// # Safety
/// `variable` must be a C string that outlives the iterator.
unsafe fn value(variable: *const u8, key: &str) -> Option<impl Iterator<Item = u8> + Clone> {
    // SAFETY: the caller vouches for the string.
    let mut rest = unsafe { bytes(variable) };
    key.bytes().all(|wanted| rest.next() == Some(wanted)).then_some(rest)
}

/// # Safety
/// `environment` must be null, or an array of C strings that ends with a null.
unsafe fn variables<'a>(environment: *const *const u8) -> &'a [*const u8] {
    if environment.is_null() {
        return &[];
    }
    // SAFETY: reading stops at the null.
    unsafe {
        let count = (0..).take_while(|&at| !environment.add(at).read().is_null()).count();
        core::slice::from_raw_parts(environment, count)
    }
}

/// Takes the two variables out again. Returns the descriptor that they name.
///
/// # Safety
/// `environment` must be the array that the kernel put on the stack.
pub unsafe fn restore_environment(environment: *mut *const u8) -> Option<Fd> {
    const AT_IGNORE: usize = 1;
    // SAFETY: the caller vouches for the array, and only its last two entries and its null change.
    unsafe {
        let [kept @ .., _, marker] = variables(environment) else { return None };
        let digits = value(*marker, MARKER)?;
        let descriptor = digits.fold(0, |number, digit| number * 10 + usize::from(digit % 16));
        // Some programs look for the auxiliary vector behind the null, so the gap becomes an entry
        // of it that means nothing.
        environment.add(kept.len()).cast::<[usize; 3]>().write([0, AT_IGNORE, 0]);
        Some(Fd(descriptor))
    }
}

/// Makes the execve or execveat system call in libc's place.
pub unsafe extern "C" fn exec(number: usize, arguments: &[usize; 6]) -> isize {
    let theirs = arguments[if number == sys::EXECVE { 2 } else { 3 }];
    let run = |environment: usize| {
        let mut arguments = *arguments;
        arguments[if number == sys::EXECVE { 2 } else { 3 }] = environment;
        // SAFETY: these are the program's own arguments, or an environment that we have built.
        unsafe { sys::call(number, arguments) }
    };
    let Some((reply, agent)) = announce(number, arguments) else { return run(theirs) };
    let mut result = None;
    if let Some(agent) = agent.and_then(|agent| inheritable(&agent)) {
        if reply.preload != 0 {
            // SAFETY: the program vouches for its environment.
            result = unsafe {
                let variables = variables(theirs as *const *const u8);
                // Another arcprof is launching this program, and only one agent can count in it.
                let is_taken = variables.last().is_some_and(|&it| value(it, MARKER).is_some());
                let preload = || with_preload(variables, &reply.first_library, agent.0, run);
                (!is_taken).then(preload).flatten().filter(|&error| error != -sys::E2BIG)
            };
        } else {
            result = Some(run(theirs));
        }
    }
    let result = result.unwrap_or_else(|| run(theirs));
    recorder::ask(recorder::request(abi::EXEC_FAILED), None);
    result
}

/// Shows the recorder the file. `None` means that the exec goes ahead untouched.
fn announce(number: usize, arguments: &[usize; 6]) -> Option<(abi::Reply, Option<Fd>)> {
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
    recorder::ask(recorder::request(abi::EXEC), Some(file))
}

/// A copy that stays open over the exec.
fn inheritable(file: &Fd) -> Option<Fd> {
    const F_DUPFD: usize = 0;
    // SAFETY: this only makes a descriptor.
    let copy = |lowest| unsafe { sys::persist(sys::FCNTL, [file.0, F_DUPFD, lowest]) };
    copy(LOWEST_DESCRIPTOR as usize).or_else(|| copy(3)).map(Fd)
}

/// Calls `run` with a copy of `variables` that ends in our two. The loader obeys the last
/// `LD_PRELOAD`, so the program's own stays as it is and ours repeats it.
///
/// # Safety
/// `variables` must be C strings.
unsafe fn with_preload(
    variables: &[*const u8],
    first_library: &[u8],
    descriptor: usize,
    run: impl Fn(usize) -> isize,
) -> Option<isize> {
    // SAFETY: the caller vouches for the strings.
    let theirs = variables.iter().rev().find_map(|&entry| unsafe { value(entry, LD_PRELOAD) });
    let digits = (0..descriptor.checked_ilog10()? + 1)
        .rev()
        .map(|place| b'0' + (descriptor.checked_div(10_usize.pow(place)).unwrap_or(0) % 10) as u8);
    let preload = (LD_PRELOAD.bytes())
        .chain(first_library.iter().copied().take_while(|&byte| byte != 0))
        .chain(*b":")
        .chain(theirs.into_iter().flatten())
        .chain(*b":")
        .chain(PRELOAD_PATH.bytes())
        .chain(digits.clone())
        .chain([0]);
    let marker_at = preload.clone().count();
    let text = preload.chain(MARKER.bytes()).chain(digits).chain([0]);
    let text_at = (variables.len() + 3) * size_of::<usize>();

    with_scratch(text_at + text.clone().count(), |scratch| {
        // SAFETY: the scratch memory is aligned, and was sized for these pointers and this text.
        unsafe {
            let strings = scratch.add(text_at);
            text.enumerate().for_each(|(at, byte)| strings.add(at).write(byte));
            let added = [strings.cast_const(), strings.add(marker_at).cast_const(), null()];
            for (at, &entry) in variables.iter().chain(&added).enumerate() {
                scratch.cast::<*const u8>().add(at).write(entry);
            }
        }
        run(scratch as usize)
    })
}

/// Lends `length` bytes. The stack is preferred: what a vfork child maps stays in its parent.
fn with_scratch<T>(length: usize, borrow: impl FnOnce(*mut u8) -> T) -> Option<T> {
    const MAP_PRIVATE_ANONYMOUS: usize = 0x22;
    let mut stack = MaybeUninit::<[usize; 400]>::uninit();
    if length <= size_of_val(&stack) {
        return Some(borrow(stack.as_mut_ptr().cast()));
    }
    let request = [0, length, sys::PROT_READ_WRITE, MAP_PRIVATE_ANONYMOUS, usize::MAX];
    // SAFETY: this makes a new mapping.
    let memory = unsafe { sys::persist(sys::MMAP, request) }?;
    let result = borrow(memory as *mut u8);
    // SAFETY: the mapping is ours, and the loan is over.
    unsafe { sys::call(sys::MUNMAP, [memory, length]) };
    Some(result)
}

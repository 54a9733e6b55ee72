//! Which launched programs the agent may sample by timers.

use super::Route;
use crate::elf::{AGENT, Linking};
use crate::instrument::thunks;
use crate::replay::Unsampled;
use crate::target::command::Program;
use crate::target::files::Code;
use crate::target::process::{self, Status};
use crate::target::space::Space;

/// Why a process that has this file can't be sampled.
pub fn ruled_out_by(file: &Code) -> Option<Unsampled> {
    if file.path == AGENT {
        None
    } else if file.is_go {
        Some(Unsampled::Go)
    } else if file.makes_own_call(libc::SYS_io_uring_enter) {
        Some(Unsampled::IoUring)
    } else if thunks::miss_handlers(file) {
        Some(Unsampled::OwnHandlers)
    } else {
        (!thunks::serve_all(file)).then_some(Unsampled::Unhooked)
    }
}

/// Why a program that waits for us at its start can't be.
pub fn ruled_out_at_start(tid: u32, space: &Space) -> Option<Unsampled> {
    if Status::of(tid).is_ok_and(|status| status.number("TracerPid") != 0) {
        return Some(Unsampled::Traced);
    }
    if process::may_have_shadow_stack(tid) {
        return Some(Unsampled::ShadowStack);
    }
    space.mappings().find_map(|mapping| ruled_out_by(&mapping.code))
}

/// Why a program can't be that the agent will get into by this route, or not at all.
pub fn ruled_out_at_exec(program: &Program, route: Option<&Route>) -> Option<Unsampled> {
    match route {
        Some(Route::Preload { .. } | Route::Inject) => None,
        None => Some(Unsampled::Untraceable),
        Some(Route::None) if program.code.is_go => Some(Unsampled::Go),
        Some(Route::None) if program.privileged => Some(Unsampled::Privileged),
        Some(Route::None) if program.has_low_address_space_limit => {
            Some(Unsampled::LowAddressSpaceLimit)
        }
        Some(Route::None) if program.code.linking == Linking::Static => {
            Some(Unsampled::StrippedStatic)
        }
        Some(Route::None) => Some(Unsampled::NotGlibc),
    }
}

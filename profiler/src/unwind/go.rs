//! The callers that a walk of frame pointers passes over in Go.
//!
//! A function with no frame leaves its caller's frame pointer in place, so the next return address of the walk is that
//! of its caller's caller. Before Go 1.21, the functions that change stacks and those of the write barrier are such.

use super::Unwinder;
use super::step::Site;
use crate::elf::Call;
use crate::profile::{ElfAddr, RuntimeAddr};
use crate::target::space::Place;

/// The start of the function that has this closure. Go names a closure of `f` as `f.func1`.
fn owner_of_closure(frameless: Site, closure: ElfAddr) -> Option<ElfAddr> {
    let code = &frameless.mapping.code;
    let closure = code.function_at(closure)?;
    let (owner, _) = closure.name.rsplit_once(".func")?;
    Some(ElfAddr(code.symbols().named(owner)?.addresses.start))
}

impl Unwinder {
    /// The function between a `frameless` one and the `outer` call. It is the one that this call names, or else the
    /// owner of the closure that runs at `inner`, and it must call the frameless function itself.
    pub(super) fn passed_over<'a>(
        &mut self,
        inner: Option<Place>,
        frameless: Site<'a>,
        outer: Site,
    ) -> Option<Site<'a>> {
        let function = match self.step(outer).call(outer) {
            Some(Call::Direct(function)) if outer.place.code == frameless.place.code => function,
            Some(Call::Direct(_) | Call::OfCounter) => return None,
            Some(Call::Indirect) | None => {
                let closure = inner.filter(|inner| inner.code == frameless.place.code)?;
                let owner = self.owners_of_closures.entry(closure);
                (*owner.or_insert_with(|| owner_of_closure(frameless, closure.address)))?
            }
        };
        let code = &frameless.mapping.code;
        let call = self.calls_of_frameless.entry((frameless.place, function));
        let call = (*call.or_insert_with(|| code.call_of(frameless.place.address, function)))?;
        let address: RuntimeAddr = frameless.mapping.runtime(call)?;
        let between = self.site(frameless.mapping, address, true);
        self.can_lead(outer, between).then_some(between)
    }
}

//! The code that a copy has beside the program's own instructions.
//!
//! An instruction is marked as counting unless the registers before it are the program's. A signal's handler is
//! shown the program's own address only for the others.

use std::sync::LazyLock;

use iced_x86::Register::{self, EAX, ECX, RAX, RCX, RSP};
use iced_x86::{ConditionCode, Instruction};

use crate::instrument::abi::{
    self, CALLER_MASK, ENTRY_BYTES, GRANULE, RED_ZONE_BYTES, RegionEvent,
};
use crate::instrument::agent::symbols;
use crate::instrument::stubs::piece::{Origin, Piece, Pushed, Target, routine};
use crate::x86::Memory::{At, Stack, Thread, ThreadIndexed};
use crate::x86::Writer;

const REGION_LIMIT: u32 = std::mem::offset_of!(abi::Table, region_limit) as u32;
/// Where a routine of the agent's finds `%rax` and `%rcx`, once its call has pushed a word.
const SAVED: [(Register, i32); 2] = [(RAX, -16), (RCX, -24)];

/// One function's copy, which begins a granule.
#[derive(Default)]
pub struct Draft {
    pub piece: Piece,
    /// Where each offset from the file's first word in a thread's table is.
    pub words: Vec<usize>,
    /// The granule of the last instruction, the origin of the first there, and what any there has pushed.
    granule: Option<(usize, u64, Pushed)>,
}

impl Draft {
    pub fn clear(&mut self) {
        self.piece.code.bytes.clear();
        self.piece.code.links.clear();
        self.piece.origins.clear();
        self.words.clear();
        self.granule = None;
    }

    pub fn len(&self) -> usize {
        self.piece.len()
    }

    /// Goes on to the next granule, if this one can't describe an instruction with this origin.
    pub fn make_way(&mut self, origin: Origin) {
        let Some((granule, first, pushed)) = self.granule else { return };
        let is_mixed =
            ![pushed, origin.pushed].contains(&Pushed::Nothing) && pushed != origin.pushed;
        let is_near = origin.address.wrapping_sub(first) < GRANULE as u64;
        if granule == self.len() / GRANULE && (!is_near || is_mixed) {
            if is_near {
                self.piece.at(Origin::at(origin.address).counting());
            }
            let bytes = GRANULE - self.len() % GRANULE;
            self.piece.code.pad(bytes);
        }
    }

    /// The writer, for one instruction that stands for `origin`.
    pub fn at(&mut self, origin: Origin) -> &mut Writer<Target> {
        self.make_way(origin);
        let now = self.len() / GRANULE;
        match &mut self.granule {
            Some((granule, _, pushed)) if *granule == now => *pushed = origin.pushed.max(*pushed),
            other => *other = Some((now, origin.address, origin.pushed)),
        }
        self.piece.at(origin)
    }

    /// Makes the last four bytes the offset of this word of the file's.
    fn end_in_word(&mut self, bytes: usize) {
        let at = self.len() - 4;
        self.piece.code.bytes[at..].copy_from_slice(&(bytes as u32).to_le_bytes());
        self.words.push(at);
    }

    pub fn increment(&mut self, origin: Origin, word: usize) {
        /// A large file has millions of these, which differ only in their word.
        static INCREMENT: LazyLock<Vec<u8>> = LazyLock::new(|| {
            let mut writer = Writer::<Target>::default();
            writer.increment(Thread(0));
            writer.bytes
        });
        self.at(origin).bytes.extend(&*INCREMENT);
        self.end_in_word(8 * word);
    }

    /// The same where the flags are live. It steps over the red zone, so a signal finds nothing to overwrite.
    /// Returns where the increment ends.
    pub fn increment_keeping_flags(&mut self, address: u64, word: usize) -> usize {
        let below = Origin { pushed: Pushed::RedZone, ..Origin::at(address).counting() };
        let red_zone = RED_ZONE_BYTES as i32;
        self.make_way(below);
        self.at(Origin::at(address)).load_address(RSP, Stack(-red_zone));
        self.at(below).store(Stack(-8), RAX);
        self.at(below).load_flags();
        self.at(below).set_al_to_overflow();
        self.increment(below, word);
        let end = self.len();
        self.at(below).set_overflow_to_al();
        self.at(below).store_flags();
        self.at(below).load(RAX, Stack(-8));
        self.at(below).load_address(RSP, Stack(red_zone));
        end
    }

    /// Calls the agent about a region. `origin` must be counting.
    pub fn tell(&mut self, origin: Origin, event: RegionEvent, function: u64) {
        for (register, place) in SAVED {
            self.at(origin).store(Stack(place), register);
        }
        self.at(origin).load_address(RAX, At(Target::Text(function)));
        self.at(origin).load_constant(ECX, event as u32);
        self.at(origin).call_by(routine(symbols::HEAD_REGION_AT));
    }

    /// Compares the stack pointer with the return address of the innermost region's function.
    pub fn compare_with_region(&mut self, origin: Origin) {
        self.at(origin).compare(Thread(REGION_LIMIT), RSP);
    }

    /// Has the agent end the regions whose return address is at the stack pointer or below.
    pub fn leave_regions(&mut self, origin: Origin) {
        self.compare_with_region(origin);
        let skip = self.branch_ahead(origin.counting(), ConditionCode::a);
        self.tell(origin.counting(), RegionEvent::Leave, origin.address);
        self.land(skip);
    }

    /// A near jump whose distance is filled in once all the code has its place.
    pub fn jump_unlinked(&mut self, origin: Origin, condition: ConditionCode) {
        self.at(origin).jump_if(condition, Target::Local(0));
        self.piece.code.links.pop();
    }

    /// A short conditional jump that [`Draft::land`] completes.
    pub fn branch_ahead(&mut self, origin: Origin, condition: ConditionCode) -> usize {
        self.at(origin).short_jump_if(condition, 0);
        self.len()
    }

    /// Has the short jump that ends there lead here.
    pub fn land(&mut self, end: usize) {
        self.piece.code.bytes[end - 1] = i8::try_from(self.len() - end).expect("it is near") as u8;
    }

    pub fn branch_back(&mut self, origin: Origin, condition: ConditionCode, to: usize) {
        self.make_way(origin);
        let distance = i8::try_from(to as isize - self.len() as isize - 2).expect("it is near");
        self.at(origin).short_jump_if(condition, distance);
    }

    /// The first half of a function's door, for a caller that is not in its place in the thread's table. If the
    /// agent gives it that place, it returns past the increment. Returns where that ends.
    pub fn count_other_caller(
        &mut self,
        function: u64,
        entry: usize,
        word: Option<usize>,
    ) -> usize {
        let origin = Origin::at(function).counting();
        // Arcs name a callee as they would a return address, by the byte after.
        self.at(origin).load_address(RAX, At(Target::Text(function + 1)));
        self.at(origin).load_constant(ECX, 0);
        self.end_in_word(entry * ENTRY_BYTES);
        self.at(origin).call_by(routine(symbols::HEAD_NEW_CALLER_AT));
        match word {
            Some(word) => self.increment(origin, word),
            None => self.at(origin).pad(abi::INCREMENT_BYTES),
        }
        self.len()
    }

    /// The second half, which looks the caller up by the low bits of its address. The places of all entries
    /// overlap, and a place's address and its caller still tell the entry. Returns where the increment ends.
    pub fn count_caller(&mut self, origin: Origin, entry: usize, other_caller: usize) -> usize {
        let counting = origin.counting();
        self.at(origin).store(Stack(SAVED[0].1), RAX);
        self.at(counting).store(Stack(SAVED[1].1), RCX);
        self.at(counting).load(RCX, Stack(0));
        self.at(counting).copy_register(EAX, ECX);
        self.at(counting).mask_eax(CALLER_MASK);
        self.at(counting).compare(ThreadIndexed(0), RCX);
        self.end_in_word(entry * ENTRY_BYTES);
        self.branch_back(counting, ConditionCode::ne, other_caller);
        self.at(counting).increment(ThreadIndexed(0));
        self.end_in_word(entry * ENTRY_BYTES + 8);
        let end = self.len();
        for (register, place) in SAVED {
            self.at(counting).load(register, Stack(place));
        }
        end
    }

    /// Pushes the return address of this call. A real call does that, so that the processor's own stack of return
    /// addresses stays in step, and mispredicts only this one return.
    pub fn push_return_address(&mut self, call: &Instruction) {
        let pushed = Origin::called_from(call).counting();
        self.at(Origin::at(call.ip())).call(Target::Local(0));
        let link = self.piece.code.links.len() - 1;
        // A call of the next instruction is not put on that stack.
        self.at(pushed).pad(1);
        self.piece.code.links[link].target = Target::Local(self.len() as u64);
        self.at(pushed).store(Stack(-8), RAX);
        self.at(pushed).load_address(RAX, At(Target::Text(call.next_ip())));
        self.at(pushed).store(Stack(0), RAX);
        self.at(pushed).load(RAX, Stack(-8));
    }
}

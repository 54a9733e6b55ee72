//! Reading the parts of running threads' stacks that samples do not reach.
//!
//! A sample is replayed long after it was taken. So a place that has been asked for twice is read
//! again and again for a while, and each later sample gets the readings from nearest its own time.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use super::memory;
use crate::sys::{self, OrLog};

const BYTES: usize = 8 << 10;
const PERIOD_NS: u64 = 2_000_000;
/// A place is read for this long after it was last asked for.
const LIFE_NS: u64 = 500_000_000;
const MOST_PLACES: usize = 32;
/// For each place. They cover the time that a sample waits to be replayed.
const MOST_READINGS: usize = 128;
/// How many of those one sample gets.
const OFFERED: usize = 8;

/// The memory from some address up, as far as it could be read.
pub type StackReading = Arc<[u8]>;

#[derive(Default)]
struct Place {
    asked: u64,
    /// Each with its time, oldest first.
    readings: VecDeque<(u64, StackReading)>,
}

#[derive(Default)]
struct State {
    /// By thread and address.
    places: HashMap<(u32, u64), Place>,
    has_reader: bool,
}

/// It has a thread only while it has places.
#[derive(Default)]
pub struct StackWatch(Arc<Mutex<State>>);

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Place {
    fn read(&mut self, (tid, address): (u32, u64)) {
        if let Some(bytes) = memory::copy(tid, address, BYTES) {
            self.readings.push_back((sys::now(), bytes.into()));
            self.readings.drain(..self.readings.len().saturating_sub(MOST_READINGS));
        }
    }
}

fn keep_reading(state: &Weak<Mutex<State>>) {
    while let Some(state) = state.upgrade() {
        std::thread::sleep(Duration::from_nanos(PERIOD_NS));
        let State { places, has_reader } = &mut *lock(&state);
        places.retain(|_, place| sys::now() - place.asked < LIFE_NS);
        for (&key, place) in places.iter_mut().filter(|(_, place)| place.readings.len() > 1) {
            place.read(key);
        }
        *has_reader = !places.is_empty();
        if !*has_reader {
            return;
        }
    }
}

impl StackWatch {
    /// Readings of a thread's memory from this address up, those from nearest `time` first.
    pub fn readings(&self, tid: u32, address: u64, time: u64) -> Vec<StackReading> {
        let State { places, has_reader } = &mut *lock(&self.0);
        if places.len() >= MOST_PLACES && !places.contains_key(&(tid, address)) {
            return Vec::new();
        }
        let place = places.entry((tid, address)).or_default();
        place.asked = sys::now();
        if place.readings.len() < OFFERED {
            place.read((tid, address));
        }
        if !*has_reader {
            let (state, thread) = (Arc::downgrade(&self.0), std::thread::Builder::new());
            let started = thread.name("stacks".into()).spawn(move || keep_reading(&state));
            *has_reader = started.or_log("start a thread").is_some();
        }
        let mut readings = Vec::from_iter(&place.readings);
        readings.sort_by_key(|(then, _)| then.abs_diff(time));
        readings.into_iter().take(OFFERED).map(|(_, reading)| Arc::clone(reading)).collect()
    }
}

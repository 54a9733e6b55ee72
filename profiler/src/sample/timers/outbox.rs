//! Reading the memory in which one program and its forks leave their samples.
//!
//! The processes can write anything there, so no length or index in it is trusted.

use std::fs::File;
use std::mem::offset_of;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use anyhow::{Context, Result};

use super::Program;
use super::abi::{self, Head, Kind, Layout, News, Obstacle, SampleHead};
use crate::sample::{Losses, Sample};
use crate::sys;
use crate::sys::memory::{Shared, SharedFile};
use crate::target::process;

const WORD: usize = size_of::<u64>();
/// Each CPU can fill these in a quarter of a second, at 250 Hz.
const SAMPLES_FOR_A_CPU: usize = 64;
const MOST_SAMPLES: usize = 1024;
const NEWS: usize = 8192;
const FRUGAL: Layout = Layout { cells: [1024, 8] };
/// A cell that has been claimed for this long was left by a thread that was killed.
const ABANDONED_NS: u64 = 10_000_000_000;

const OBSTACLES: [Obstacle; 6] = [
    Obstacle::Confined,
    Obstacle::Traced,
    Obstacle::NoRoom,
    Obstacle::OwnStack,
    Obstacle::Unheard,
    Obstacle::Unhooked,
];

pub struct Message {
    /// Its time is on our clock, and its ids are those of our pid namespace where those can be known.
    pub news: News,
    pub arena: u32,
    pub sample: Option<Box<Sample>>,
}

pub struct Outbox {
    program: Program,
    /// The first process's pid in its own namespace.
    inner_pid: u32,
    memory: SharedFile,
    layout: Layout,
    /// The limit of the first process on its user's pending signals.
    signal_limit: u64,
    created: u64,
    lost: [u64; 2],
    /// For each cell of a sample: since when every reading has found it being written.
    claimed_since: Vec<Option<u64>>,
}

impl Outbox {
    pub fn create(program: Program, period_ns: u64, cpus: usize) -> Result<Outbox> {
        let samples = MOST_SAMPLES.min(cpus * SAMPLES_FOR_A_CPU);
        let layout = if program.is_frugal { FRUGAL } else { Layout { cells: [NEWS, samples] } };
        let samples = layout.cells[Kind::Sample as usize];
        let mut memory = SharedFile::create("arcprof-samples", layout.cell(Kind::Sample, samples))
            .context("cannot make the memory for its samples")?;
        memory.set_word(offset_of!(Head, period_ns), period_ns);
        for (kind, cells) in layout.cells.into_iter().enumerate() {
            memory.set_word(offset_of!(Head, cells) + kind * WORD, cells as u64);
        }
        Ok(Outbox {
            inner_pid: process::Status::of(program.pid)?.inner_pid(),
            signal_limit: process::pending_signal_limit(program.pid),
            program,
            memory,
            layout,
            created: sys::now(),
            lost: [0; 2],
            claimed_since: vec![None; samples],
        })
    }

    /// The file for the agent to map, and its length.
    pub fn lend(&self) -> Result<(File, u64)> {
        Ok((self.memory.lend()?, self.memory.capacity() as u64))
    }

    pub fn is_in_use(&self) -> bool {
        self.memory.is_lent()
    }

    /// Leaves the programs half of their user's limit on pending signals, of which so many are taken.
    pub fn allow_timers(&mut self, pending: u64) {
        let left = (self.signal_limit / 2).saturating_sub(pending);
        self.memory.set_word(offset_of!(Head, timers_left), left);
    }

    /// Has these processes stop their timers.
    pub fn dismiss(&mut self, pids: &[u32]) {
        for index in 0..abi::MOST_DISMISSED {
            let pid = pids.get(index).copied().unwrap_or(0);
            let pid = if pid == self.program.pid { self.inner_pid } else { pid };
            self.memory.set_word(offset_of!(Head, dismissed) + index * WORD, pid.into());
        }
    }

    pub fn obstacles(&mut self) -> impl Iterator<Item = Obstacle> {
        let bits = self.memory.word(offset_of!(Head, obstacles));
        OBSTACLES.into_iter().filter(move |&obstacle| bits >> obstacle as u32 & 1 != 0)
    }

    fn copy(&mut self, offset: usize, bytes: usize) -> Vec<u8> {
        let words = self.memory.words(offset, bytes.div_ceil(WORD)).unwrap_or_default();
        let words = Vec::from_iter(words.iter().map(|word| word.load(Relaxed)));
        let mut copy = bytemuck::cast_slice(&words).to_vec();
        copy.resize(bytes, 0);
        copy
    }

    fn read<T: bytemuck::Pod>(&mut self, offset: usize) -> T {
        bytemuck::pod_read_unaligned(&self.copy(offset, size_of::<T>()))
    }

    fn sample(&mut self, offset: usize) -> Box<Sample> {
        let head: SampleHead = self.read(offset);
        let stack_bytes = abi::STACK_BYTES.min(head.stack_bytes as usize);
        Box::new(Sample {
            in_kernel: head.news.what == News::IN_KERNEL,
            registers: Some(head.registers),
            stack: self.copy(offset + size_of::<SampleHead>(), stack_bytes),
            chain: head.chain[..abi::CHAIN.min(head.chain_length as usize)].into(),
            ..Sample::default()
        })
    }

    /// In another pid namespace, forked children can't be told from threads of the first process.
    fn translate(&self, mut news: News, now: u64) -> News {
        // A process in a time namespace of its own reads another clock.
        let time = news.time.saturating_add_signed(-sys::clock_offset());
        news.time = if (self.created..now).contains(&time) { time } else { now };
        if news.pid == 0 {
            news.pid = self.program.pid;
            news.tid = if news.tid == self.inner_pid { news.pid } else { news.tid };
            news.detail = if news.what == News::BORN { news.pid } else { news.detail };
        }
        news
    }

    fn free_if_abandoned(&mut self, index: usize, state: u64) {
        let (now, since) = (sys::now(), &mut self.claimed_since[index]);
        *since = (state == abi::BEING_WRITTEN).then(|| since.unwrap_or(now));
        if since.take_if(|since| now - *since > ABANDONED_NS).is_some()
            && let Some([state]) = self.memory.words(self.layout.state(Kind::Sample, index), 1)
        {
            let _ = state.compare_exchange(abi::BEING_WRITTEN, abi::FREE, AcqRel, Relaxed);
        }
    }

    /// Takes all that is ready. Returns whether that was an eighth of what it can hold, or more.
    pub fn empty_into(&mut self, messages: &mut Vec<Message>, losses: &mut Losses) -> bool {
        let mut is_filling = false;
        for kind in [Kind::News, Kind::Sample] {
            let (cells, before) = (self.layout.cells[kind as usize], messages.len());
            let used = self.memory.word(offset_of!(Head, used) + kind as usize * WORD);
            for index in 0..cells.min(used as usize) {
                let state_at = self.layout.state(kind, index);
                let cell = self.layout.cell(kind, index);
                let state = self.memory.word(state_at);
                if let Kind::Sample = kind {
                    self.free_if_abandoned(index, state);
                }
                if state == abi::READY {
                    let sample = matches!(kind, Kind::Sample).then(|| self.sample(cell));
                    let news = self.read(cell);
                    let news = self.translate(news, sys::now());
                    messages.push(Message { news, arena: self.program.arena, sample });
                    self.memory.set_word(state_at, abi::FREE);
                }
            }
            is_filling |= 8 * (messages.len() - before) >= cells;

            let lost = self.memory.word(offset_of!(Head, lost) + kind as usize * WORD);
            let new = lost.saturating_sub(std::mem::replace(&mut self.lost[kind as usize], lost));
            let sum = match kind {
                Kind::News => &mut losses.records,
                Kind::Sample => &mut losses.samples,
            };
            *sum += new.min(u32::MAX.into());
        }
        self.memory.set_word(offset_of!(Head, unheard), 0);
        is_filling
    }
}

impl Drop for Outbox {
    /// Processes that outlive the recording then delete their timers.
    fn drop(&mut self) {
        self.memory.set_word(offset_of!(Head, is_closed), 1);
    }
}

//! Offering the tables of ended processes to those that come later.

use std::mem::offset_of;

use crate::instrument::abi::{self, Header, SPARE_SIZES, SPARES};
use crate::sys::memory::Shared;

/// The tables of one size.
#[derive(Default)]
struct Stock {
    waiting: Vec<usize>,
    /// What we have put in each cell.
    offered: Vec<Option<usize>>,
    pages: usize,
}

#[derive(Default)]
pub struct Spares([Stock; SPARE_SIZES]);

impl Spares {
    /// For a table that has been zeroed.
    pub fn add(&mut self, offset: usize, pages: usize) {
        if let Some(stock) = abi::spare_size(pages).map(|size| &mut self.0[size]) {
            stock.pages = pages;
            stock.waiting.push(offset);
        }
    }

    /// Fills the cells, and returns the offset and the pages of each table that has been taken.
    pub fn renew(&mut self, memory: &mut impl Shared) -> Vec<(usize, usize)> {
        let mut taken = Vec::new();
        for (size, Stock { waiting, offered, pages }) in self.0.iter_mut().enumerate() {
            offered.resize(offered.len().max(waiting.len().min(SPARES)), None);
            for (index, offer) in offered.iter_mut().enumerate() {
                let cell = offset_of!(Header, spares) + 8 * (size * SPARES + index);
                taken.extend(
                    offer.take_if(|_| memory.word(cell) == 0).map(|offset| (offset, *pages)),
                );
                if offer.is_none()
                    && let Some(offset) = waiting.pop()
                {
                    *offer = Some(offset);
                    memory.set_word(cell, offset as u64);
                    memory.set_word(offset_of!(Header, has_spares), 1);
                }
            }
        }
        taken
    }
}

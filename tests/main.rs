//! arcprof as users run it, on programs whose true profile is known. `cargo xtask test` runs these.

mod attach;
mod cli;
mod copies;
mod counts;
mod daemon;
mod export;
mod footprint;
mod gprof;
mod launch;
mod measuring;
mod names;
mod old_kernel;
mod plain;
mod support;
mod timers;
mod views;

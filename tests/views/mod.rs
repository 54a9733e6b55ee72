//! The commands that show, compare and add up profiles.

mod filters;

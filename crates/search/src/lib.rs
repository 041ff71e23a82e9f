//! Decides what to measure next, and what the measurements show. It does no I/O, and reads no clock.

mod algebra;
pub mod crossover;
pub mod fit;
pub mod propose;
pub mod race;
pub mod random;
pub mod statistics;

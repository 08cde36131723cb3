//! The pool's health: devices as they really behave, those that fail, the memory budget, and `provision`.

mod booting;
mod failures;
mod listings;
mod memory;
mod provision;
mod real_mac;
mod steps;

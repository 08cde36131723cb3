//! The pool's health: devices as they really behave, those that fail, the memory budget, and `provision`.

mod booting;
mod listings;
mod real_mac;
mod steps;

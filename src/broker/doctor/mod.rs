//! `doctor`: is everything in order, and if not, what mends it?
//!
//! `examine` runs the checks in order. Each other file adds one subject's checks to [`Checkup`].

mod config;
mod database;
mod examine;
mod finding;
mod listing;
mod made;
mod memory;
mod models;
mod pool;
mod queue;
mod running;
mod state;

pub use examine::examine;
pub use finding::{Checkup, Finding, Verdict};

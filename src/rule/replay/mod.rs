//! What the history says of demand, and what the rule would have made of it under other capacities.
//!
//! `demand` has the sums that need no replay. `script` turns the record into what a replay needs,
//! `pool` gives it devices, and `run` plays it through the same [`Queue`](super::Queue) that decides
//! real grants.

mod demand;
mod pool;
mod run;
mod script;

#[cfg(test)]
mod tests;

pub use demand::Demand;
pub use run::{WhatIf, replay};
pub use script::Record;

//! What any verb may do while it has the write lock. Each file adds its methods to [`Transaction`].

mod base;
mod chores;
mod devices;
mod ending;
mod facts;
mod held_up;
mod queue;

pub use base::Transaction;
pub use ending::live_claim;
pub use facts::Facts;
pub use queue::{LeaveReason, request_detail};

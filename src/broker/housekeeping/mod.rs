//! Slow work on devices: the stops that are owed, jobs that must end, and work whose process has died.

mod active;
mod chores;
mod periodic;

pub use active::ActiveChore;
pub use chores::Stop;
pub use periodic::PeriodicCheck;

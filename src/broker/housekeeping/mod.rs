//! Slow work on devices: making and deleting them, the stops that are owed, jobs that must end, and work whose process has died.

mod active;
mod chores;
mod making;
mod periodic;

pub use active::ActiveChore;
pub use chores::ChoreReport;
pub use periodic::PeriodicCheck;

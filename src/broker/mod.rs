//! The operations. Each has three steps:
//!
//! 1. **Look**, with no lock: discover devices.
//! 2. **Decide**, in one transaction: read the config, end the claims that are due, ask the rule, and write.
//! 3. **Act**, with no lock: boot, stop, erase, and wake the waiters.
//!
//! A process may die between any two steps, so nothing relies on cleaning up after itself.
//!
//! Each verb has a file. `claim` is large enough for a folder, `housekeeping` does the slow work on
//! devices that nobody holds, and `transaction` has what any verb may do while it has the lock.

mod base;
mod check;
mod claim;
mod conversation;
mod deadlocks;
mod disable;
mod discover;
mod doctor;
mod failure;
mod gc;
mod history;
mod holdings;
mod housekeeping;
mod idle;
mod list;
mod pause;
mod provision;
mod release;
mod renew;
mod revoke;
mod stats;
mod transaction;
mod view;

#[cfg(test)]
mod simulation;

pub use base::Broker;
pub use claim::{Choice, Lease};
pub use conversation::news_of_claim;
pub use discover::ListingLimit;
pub use doctor::{Checkup, Finding, Verdict, examine};
pub use gc::Collected;
pub use history::History;
pub use holdings::Holdings;
pub use pause::Paused;
pub use provision::{Provisioned, Prune};
pub use release::Released;
pub use stats::{ClassStats, Stats};
pub use view::{ClaimView, ClassView, DeviceView, Overview, WaiterView};

pub use crate::reporter::{Progress, Reporter, Silent};

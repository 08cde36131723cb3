//! The operations. Each has three steps:
//!
//! 1. **Observe**, with no lock: discover devices.
//! 2. **Decide**, in one transaction: read the config, end the claims that are due, ask the rule, and write.
//! 3. **Act**, with no lock: boot, stop, erase, and wake the waiters.
//!
//! A process may die between any two steps, so nothing relies on cleaning up after itself.
//!
//! Related verbs share a file. `claim` is large enough for a folder, `housekeeping` does the slow work on
//! devices that nobody holds, and `transaction` has what any verb may do while it has the lock.

mod base;
mod claim;
mod conversation;
mod deadlocks;
mod discover;
mod doctor;
mod gc;
mod history;
mod housekeeping;
mod list;
mod pause;
mod provision;
mod release;
mod renew;
mod sleeping_gc;
mod sweep;
mod transaction;
mod view;

#[cfg(test)]
mod simulation;

pub use self::base::Broker;
pub use self::claim::{Choice, Lease};
pub use self::conversation::{news_of_claim, note_lost_event};
pub use self::discover::ListingLimit;
pub use self::doctor::{Checkup, Finding, Verdict, examine};
pub use self::gc::Collected;
pub use self::history::{ClassStats, History, Stats};
pub use self::list::{Holding, Holdings};
pub use self::pause::Paused;
pub use self::provision::{Provisioned, Prune};
pub use self::release::Released;
pub use self::sleeping_gc::{LOCK as SLEEPING_GC_LOCK, collect_when_due};
pub use self::view::{ClaimView, ClassView, DeviceView, Overview, WaiterView};
pub use crate::reporter::{Progress, Reporter, Silent};

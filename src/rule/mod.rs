//! Who gets what, and when it ends. Nothing here touches the database, the clock or the machine.
//!
//! # The rule
//!
//! 1. Waiters are served in order. Each earlier waiter *reserves* as many free devices as it can use,
//!    with their slots and their memory, even if that is not all that it needs. A later request may
//!    move it to another device that suits it, but never leaves it with fewer.
//! 2. A request is granted when it can reserve a device for every one of its needs, and those fit:
//!    each class within its capacity, and the machine within its memory budget.
//! 3. A request *passes* an earlier waiter that can't be served until one of the request's own claims
//!    ends, whatever other claims do. Neither could move otherwise. A claim that was itself granted by
//!    passing that waiter gives no such right, so nobody starves.
//! 4. Before a grant, idle devices of ours are stopped to make room, and housekeeping that stands in
//!    the way is finished. No other housekeeping holds the request up.
//! 5. A request that can't be granted may end a claim in its way: one that has been idle for
//!    `max_idle_seconds`, or held for `max_hold_seconds`. Otherwise it waits, or is refused as busy.
//!    One that could not be granted on an empty machine is refused for good. A `take` is ahead of all
//!    others, and ends only the claim on its device, once nothing else is in its way.
//! 6. While one of its classes is paused, a request reserves nothing and ends nothing: it waits, or is
//!    busy. The exception is a holder whose live claim is from before the pause.
//! 7. In a class with no fixed pool there is always a device still to be made, which a request gets if
//!    none that was made for its workspace fits. It makes that one before it is granted, and at
//!    `max_devices` deletes another first.
//!
//! # An example
//!
//! There are two phones and a tablet, and the capacity is 3. Ann holds phone A. Bob is waiting for
//! both phones, so he reserves phone B and its slot.
//!
//! | Next request | Decision | Why |
//! |---|---|---|
//! | Cy, for any device | Grant the tablet | Bob has no use for it, and one slot is left |
//! | Cy, for a phone | Wait | Bob reserves phone B |
//! | Ann, for a phone | Grant phone B | Her claim on A blocks Bob, so she passes him |
//! | Ann again, having released A | Wait | She got B by passing Bob, who now reserves A |
//!
//! # The files
//!
//! `decide` is the rule as a whole, and gives a `decision`. `capacity` has the one sum for "does it fit", `order` says which
//! device suits a request best, `matching` seats requests on devices, and `queue` does that for the
//! waiters in order. `room` is step 4, `reclaim` step 5, `making` step 7, and `deadlock` finds waits that can't end.
//! `ending` says when a claim is over and what that leaves to do.
//! `replay` puts the requests of the history through the rule again, for `stats`.

mod capacity;
mod deadlock;
mod decide;
mod decision;
mod ending;
mod making;
mod matching;
mod order;
mod queue;
mod reclaim;
mod replay;
mod room;
mod snapshot;

#[cfg(test)]
mod tests;

pub use capacity::{Load, Shortage};
pub use deadlock::{Deadlock, deadlock_of};
pub use decide::{Ask, could_ever_meet, decide, withheld_for_good};
pub use decision::{Decision, Grant, Never, Obstacles};
pub use ending::{ClaimEnd, due, due_for_stopping, is_borrowing};
pub use making::due_for_deletion;
pub use order::Withheld;
pub use queue::Queue;
pub use reclaim::next_reclaim;
pub use replay::{Demand, Record, WhatIf, replay};
pub use snapshot::{Activity, Snapshot};

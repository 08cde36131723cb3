//! Who gets what, and when it ends. Nothing here touches the database, the clock or the machine.
//!
//! # The rule
//!
//! 1. Waiters are served in order. Each earlier waiter *reserves* as many free devices as it can use,
//!    with their slots and their memory, even if that is not all that it needs. A later request may
//!    move it to another device that suits it, but never leaves it with fewer.
//! 2. A request is granted when it can reserve a device for every one of its needs, and those fit:
//!    each class within its capacity, and the machine within its memory budget. The default budget does not
//!    bind a caller that is the only holder. Under critical memory pressure, nothing boots beside a held device.
//! 3. A request *passes* an earlier waiter that can't be served until one of the request's own claims
//!    ends, whatever other claims do. Neither could move otherwise. A claim that was itself granted by
//!    passing that waiter gives no such right, so nobody starves.
//! 4. Before a grant, idle devices of ours are stopped to make room, and housekeeping that stands in
//!    the way is finished. No other housekeeping holds the request up.
//! 5. A request that can't be granted may end a claim in its way: one that has been idle for
//!    `max_idle_seconds`, held for `max_hold_seconds`, or kept for two hours by drivers alone. Otherwise
//!    it waits, or is refused as busy. One that could not be granted on an empty machine is refused for good. A `take` is ahead of all
//!    others, and ends only the claim on its device, once nothing else is in its way.
//! 6. While one of its classes is paused, a request reserves nothing and ends nothing: it waits, or is
//!    busy. The exceptions are a `take`, and a holder whose live claim is from before the pause.
//! 7. In a class with no fixed pool there is always a device still to be made, which a request gets if
//!    none that was made for its workspace fits. It makes that one before it is granted, and at
//!    `max_devices` deletes another first.
//! 8. A claim that a stand-in made for an agent, and that nothing is driving, gives way to that agent's own
//!    requests. One that its device fits gets that device at once, so an agent never waits behind itself.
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
//! | File | Says |
//! |---|---|
//! | `decide` | The rule as a whole |
//! | `snapshot` | What the rule may know |
//! | `order` | Which devices a request may have, and which suits it best |
//! | `matching` | Which device each of several requests reserves |
//! | `queue` | Steps 1 to 3, and which waits can't end |
//! | `capacity` | Whether devices fit, and step 4 |
//! | `ending` | When a claim is over, by step 5 or by itself, and what that leaves to do |
//! | `usage` | Which programs are using a claim, and so put its end off |
//! | `making` | Step 7 |
//! | `upkeep` | What `gc` stops and deletes, and when |
//! | `replay` | What the rule would have made of the history, for `stats` |

mod capacity;
mod decide;
mod ending;
mod making;
mod matching;
mod order;
mod queue;
mod replay;
mod snapshot;
mod upkeep;
mod usage;

#[cfg(test)]
mod tests;

pub use capacity::{Load, Shortage};
pub use decide::{
    Ask, Decision, Grant, Manner, Never, Obstacles, could_ever_meet, decide, withheld_for_good,
};
pub use ending::{ClaimEnd, DRIVER_LIMIT, due, goes_by_use, is_borrowing, keep, next_reclaim};
pub use order::Withheld;
pub use queue::{Deadlock, Queue, deadlock_of};
pub use replay::{Demand, Record, WhatIf, replay};
pub use snapshot::{Activity, Snapshot};
pub use upkeep::{due_for_deletion, due_for_stopping, gc_due_in};
pub use usage::{UseQuery, Users, users};

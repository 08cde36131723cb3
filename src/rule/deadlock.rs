//! Waits that can't end: behind the caller's own claims, or behind a holder that is waiting for them.

use super::queue::{Queue, Standstill};
use super::snapshot::Snapshot;
use crate::model::{Claim, Waiter};

#[derive(Debug)]
pub struct Deadlock<'a> {
    /// The caller's claims that are part of it.
    pub own: Vec<&'a Claim>,
    /// The claims in its way whose holders are waiting too.
    pub theirs: Vec<&'a Claim>,
}

/// `queue` has the waiters that are ahead of `waiter`.
pub fn deadlock_of<'a>(queue: &Queue<'_, 'a>, waiter: &Waiter) -> Option<Deadlock<'a>> {
    if !waiter.holds {
        return None;
    }
    // A pause ends, so nobody waits for ever on account of one.
    let snapshot = &Snapshot { pauses: &[], ..queue.snapshot.clone() };
    let waiters = [waiter].into_iter().chain(snapshot.waiting_holders).chain(queue.reservers(|_| true));
    let standstill = Standstill::of(snapshot, waiters, |_| false, |_| true);
    if !standstill.has(waiter) {
        return None;
    }
    // The wait may be for something else altogether, such as a person's running simulator.
    let without_own = snapshot.with_claims(|claim| !waiter.caller.owns(claim));
    if Standstill::of(&without_own, standstill.stuck.iter().copied(), |_| false, |_| true).has(waiter) {
        return None;
    }

    let (in_the_way, _) = standstill.ahead_of(waiter).in_the_way_of(waiter);
    let (mut own, theirs): (Vec<_>, Vec<_>) =
        in_the_way.into_iter().partition(|claim| waiter.caller.owns(claim));
    if own.is_empty() {
        own.extend(standstill.snapshot.claims.iter().filter(|claim| waiter.caller.owns(claim)));
    }
    Some(Deadlock { own, theirs })
}

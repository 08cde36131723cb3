//! Waits that can't end: behind the caller's own claims, or behind a holder that is waiting for them.
//!
//! A claim ends by itself unless its owner is stuck in the queue. So begin by supposing that every
//! waiter is stuck, and let go of each one that could be granted once all other claims had ended.
//! Whoever is left is waiting for ever.

use super::queue::Queue;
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
    let mut stuck: Vec<&Waiter> = vec![waiter];
    for other in snapshot.waiting_holders.iter().chain(queue.keepers(|_| true)) {
        if stuck.iter().all(|known| known.id != other.id) {
            stuck.push(other);
        }
    }
    stuck.sort_by_key(|waiter| (waiter.rank, &waiter.id));

    let stuck = still_stuck(snapshot, stuck, waiter)?;
    // The wait may be for something else altogether, such as a person's running simulator.
    if still_stuck(&snapshot.keeping(|claim| !waiter.caller.owns(claim)), stuck.clone(), waiter).is_some() {
        return None;
    }

    let lasting = snapshot.keeping(|claim| stuck.iter().any(|waiter| waiter.caller.owns(claim)));
    let ahead = stuck.iter().filter(|other| other.is_ahead_of(waiter)).map(|&other| other.clone());
    let (in_the_way, _) = Queue::of(&lasting, ahead).in_the_way_of(waiter);
    let (mut own, theirs): (Vec<_>, Vec<_>) =
        in_the_way.into_iter().partition(|claim| waiter.caller.owns(claim));
    if own.is_empty() {
        own.extend(lasting.claims.iter().filter(|claim| waiter.caller.owns(claim)));
    }
    Some(Deadlock { own, theirs })
}

/// Those of `stuck` that would never be granted, or `None` if `waiter` is not among them.
fn still_stuck<'w>(
    snapshot: &Snapshot,
    mut stuck: Vec<&'w Waiter>,
    waiter: &Waiter,
) -> Option<Vec<&'w Waiter>> {
    loop {
        let lasting = snapshot.keeping(|claim| stuck.iter().any(|waiter| waiter.caller.owns(claim)));
        let queue_before = |at: usize| Queue::of(&lasting, stuck[..at].iter().map(|&waiter| waiter.clone()));
        match (0..stuck.len()).find(|&at| queue_before(at).offer_to(stuck[at]).is_some()) {
            Some(at) if stuck[at].id == waiter.id => return None,
            Some(at) => _ = stuck.remove(at),
            None => return Some(stuck),
        }
    }
}

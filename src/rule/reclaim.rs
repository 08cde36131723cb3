//! Taking a device back from a holder that is still there, because a request needs it.

use super::queue::Queue;
use super::snapshot::Snapshot;
use crate::model::{Awake, Claim, Holder, Waiter};

/// The idle claim to end next for `waiter`: the longest idle first, and no more than it needs.
pub fn idle_claim<'a>(
    queue: &Queue<'_, 'a>,
    waiter: &Waiter,
    in_the_way: &[&'a Claim],
    may_wait: bool,
) -> Option<&'a Claim> {
    let snapshot = queue.snapshot;
    let is_past_limit =
        |claim: &&Claim| idle_limit(snapshot, claim).is_some_and(|limit| limit <= snapshot.now.awake);
    let mut idle: Vec<_> = snapshot.claims.iter().copied().filter(is_past_limit).collect();
    idle.sort_by_key(|claim| claim.idle_from());
    let is_enough = |ended: &[&Claim]| {
        let snapshot = snapshot.with_claims(|claim| ended.iter().all(|ended| ended.id != claim.id));
        Queue::of(&snapshot, queue.seated().cloned()).offer_to(waiter).is_some()
    };
    if idle.is_empty() {
        return None;
    }
    if !is_enough(&idle) {
        // A waiter reserves what is freed for it. A request that will be refused anyway gains nothing.
        return idle
            .into_iter()
            .find(|claim| may_wait && in_the_way.iter().any(|other| other.id == claim.id));
    }
    // Spare each claim that the request can do without, beginning with the one used most lately.
    for at in (0..idle.len()).rev() {
        let spared = idle.remove(at);
        if !is_enough(&idle) {
            idle.insert(at, spared);
        }
    }
    idle.first().copied()
}

/// The oldest claim in the way that has been held past `max_hold_seconds`.
pub fn overheld_claim<'a>(
    snapshot: &Snapshot,
    waiter: &Waiter,
    in_the_way: &[&'a Claim],
) -> Option<&'a Claim> {
    // A script that waits is still using what it holds. An MCP server may have forgotten it days ago.
    let is_in_use_by_waiter = |claim: &Claim| {
        matches!(claim.holder, Holder::Process(_) | Holder::Run(_)) && waiter.caller.owns(claim)
    };
    in_the_way.iter().copied().find(|claim| {
        hold_limit(snapshot, claim).is_some_and(|limit| limit < snapshot.now.awake)
            && claim.unconfirmed_by.is_none()
            && !is_in_use_by_waiter(claim)
    })
}

/// When one of the claims next reaches a limit, so that a waiter should try again.
pub fn next_reclaim(snapshot: &Snapshot, in_the_way: &[&Claim]) -> Option<Awake> {
    let limits =
        in_the_way.iter().flat_map(|claim| [idle_limit(snapshot, claim), hold_limit(snapshot, claim)]);
    limits.flatten().filter(|&limit| limit >= snapshot.now.awake).min()
}

fn idle_limit(snapshot: &Snapshot, claim: &Claim) -> Option<Awake> {
    let idle_from = claim.idle_from().filter(|_| !snapshot.not_idle.contains(&claim.id))?;
    Some(idle_from + snapshot.config.max_idle?)
}

fn hold_limit(snapshot: &Snapshot, claim: &Claim) -> Option<Awake> {
    Some(claim.granted + snapshot.config.max_hold?)
}
